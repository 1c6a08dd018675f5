use std::cell::RefCell;

use kernels::Threads;
use smallvec::SmallVec;
use tensor::{DType, Recycler, Result, Tensor};

use crate::{Operand, Register};

/// An op with its attributes, types and instruction set settled.
pub struct Kernel(Box<Run>);

type Run = dyn Fn(&mut Frame) -> Result<()> + Send + Sync;

impl Kernel {
    pub fn new(run: impl Fn(&mut Frame) -> Result<()> + Send + Sync + 'static) -> Self {
        Self(Box::new(run))
    }

    #[inline]
    pub(crate) fn run(&self, frame: &mut Frame) -> Result<()> {
        (self.0)(frame)
    }

    /// Runs the kernel outside any program, as constant folding does.
    pub fn evaluate(
        &self,
        operands: &[Tensor],
        result_count: usize,
        threads: Threads,
    ) -> Result<Vec<Tensor>> {
        let mut registers = vec![Tensor::default(); result_count];
        self.run(&mut Frame {
            registers: &mut registers,
            constants: operands,
            operands: &(0..operands.len() as u32).map(Operand::Constant).collect::<Vec<_>>(),
            results: &(0..result_count as Register).collect::<Vec<_>>(),
            recycler: &RefCell::default(),
            threads,
        })?;
        Ok(registers)
    }
}

/// What a kernel sees of the machine during one instruction.
pub struct Frame<'a> {
    pub(crate) registers: &'a mut [Tensor],
    pub(crate) constants: &'a [Tensor],
    pub(crate) operands: &'a [Operand],
    pub(crate) results: &'a [Register],
    pub(crate) recycler: &'a RefCell<Recycler>,
    pub threads: Threads,
}

impl Frame<'_> {
    #[inline]
    pub fn input_count(&self) -> usize {
        self.operands.len()
    }

    #[inline]
    pub fn input(&self, index: usize) -> &Tensor {
        match self.operands[index] {
            Operand::Constant(constant) => &self.constants[constant as usize],
            Operand::Register(register) | Operand::LastUse(register) => &self.registers[register as usize],
        }
    }

    #[inline]
    pub fn inputs(&self, indices: std::ops::Range<usize>) -> SmallVec<[&Tensor; 32]> {
        indices.map(|index| self.input(index)).collect()
    }

    /// An input to make a view of or to overwrite. The kernel must not ask for this input again.
    #[inline]
    pub fn take(&mut self, index: usize) -> Tensor {
        match self.operands[index] {
            Operand::LastUse(register) => std::mem::take(&mut self.registers[register as usize]),
            _ => self.input(index).clone(),
        }
    }

    /// As [`Self::take`], for an input that outlasts the request. It borrows nothing and pins no larger buffer.
    pub fn keep(&mut self, index: usize) -> Result<Tensor> {
        let tensor = self.take(index);
        if tensor.is_borrowed() { tensor.duplicate() } else { self.recycler.borrow_mut().detach(tensor) }
    }

    /// Whether [`Self::take`] would give a tensor that can be overwritten.
    #[inline]
    pub fn can_overwrite(&self, index: usize) -> bool {
        matches!(self.operands[index], Operand::LastUse(_)) && self.input(index).is_writable()
    }

    /// A writable tensor with stale contents, all of which the kernel must overwrite.
    #[inline]
    pub fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.recycler.borrow_mut().allocate(dtype, shape)
    }

    /// As [`Self::allocate`], for elements that will be moved out of `source`, strings included.
    #[inline]
    pub fn allocate_like(&self, source: &Tensor, shape: &[usize]) -> Result<Tensor> {
        self.recycler.borrow_mut().allocate_like(source, shape)
    }

    /// Gives back a temporary, so that its buffer is reused.
    #[inline]
    pub fn release(&self, tensor: Tensor) {
        self.recycler.borrow_mut().release(tensor);
    }

    #[inline]
    pub fn set(&mut self, index: usize, result: Tensor) {
        self.registers[self.results[index] as usize] = result;
    }

    /// The register of a result, which holds something stale.
    #[inline]
    pub fn result(&mut self, index: usize) -> &mut Tensor {
        &mut self.registers[self.results[index] as usize]
    }

    pub(crate) fn take_all(&mut self) -> Vec<Tensor> {
        (0..self.input_count()).map(|index| self.take(index)).collect()
    }

    /// Makes an operand the result of the same index.
    #[inline]
    pub(crate) fn forward(&mut self, index: usize) {
        let source = self.input(index);
        if let Some(word) = source.word().filter(|_| source.dtype().is_plain() && source.dtype().size() <= 8)
        {
            let dtype = source.dtype();
            return self.result(index).set_word(dtype, word);
        }
        let value = self.take(index);
        let replaced = std::mem::replace(self.result(index), value);
        self.release(replaced);
    }

    #[inline]
    pub(crate) fn clear(&mut self, registers: &[Register]) {
        for &register in registers {
            self.recycler.borrow_mut().clear(&mut self.registers[register as usize]);
        }
    }

    /// Sets all results, as a kernel's last expression.
    pub fn finish_all(&mut self, results: impl IntoIterator<Item = Tensor>) -> Result<()> {
        results.into_iter().enumerate().for_each(|(index, result)| self.set(index, result));
        Ok(())
    }

    /// Sets the only result, as a kernel's last expression.
    #[inline]
    pub fn finish(&mut self, result: Tensor) -> Result<()> {
        self.set(0, result);
        Ok(())
    }
}
