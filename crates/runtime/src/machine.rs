//! The interpreter. It runs instructions in order on the calling thread.

mod map;

use std::cell::RefCell;
use std::sync::Mutex;

use kernels::Threads;
use tensor::{DType, Recycler, Result, Tensor, bail, dispatch, ensure};

use crate::{Action, Block, Frame, Instruction, Kernel, KernelSpec, Program, Register};

/// How many concurrent requests find warm buffers. Any more allocate theirs.
const CONTEXTS: usize = 64;

/// Asked before each trip of a loop, and so cheap. An error ends the request.
pub type Interrupt<'a> = &'a dyn Fn() -> Result<()>;

/// A loaded program, which many threads may run at once.
pub struct Executable {
    program: Program<Kernel>,
    /// Only ever tried, never waited for: a lock that another thread held during a `fork` stays held.
    contexts: Box<[Mutex<Context>]>,
}

/// The state of one request, kept for the next.
#[derive(Default)]
#[repr(align(128))]
struct Context {
    registers: Vec<Tensor>,
    recycler: RefCell<Recycler>,
    moving: Vec<Tensor>,
}

impl Executable {
    pub fn load(program: Program, bind: impl Fn(&KernelSpec) -> Result<Kernel>) -> Result<Self> {
        let Program { constants, register_count, body } = program;
        let program = Program { constants, register_count, body: bind_block(body, &bind)? };
        Ok(Self { program, contexts: (0..CONTEXTS).map(|_| Mutex::default()).collect() })
    }

    /// Runs the program on arguments of the types that it was compiled for.
    pub fn run(&self, arguments: &[Tensor], threads: Threads) -> Result<Vec<Tensor>> {
        self.run_until(arguments, threads, &|| Ok(()))
    }

    pub fn run_until(
        &self,
        arguments: &[Tensor],
        threads: Threads,
        interrupt: Interrupt,
    ) -> Result<Vec<Tensor>> {
        let _request = threads.enter();
        self.run_block(&self.program.body, arguments, threads, interrupt, |result, recycler| {
            recycler.detach(result)
        })
    }

    /// Runs a block in a context of its own, whose first registers start as `arguments`.
    fn run_block(
        &self,
        block: &Block<Kernel>,
        arguments: &[Tensor],
        threads: Threads,
        interrupt: Interrupt,
        export: impl Fn(Tensor, &mut Recycler) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let (mut warm, mut cold) = (self.contexts.iter().find_map(|context| context.try_lock().ok()), None);
        let Context { registers, recycler, moving } =
            warm.as_deref_mut().unwrap_or_else(|| cold.get_or_insert_default());
        registers.resize_with(self.program.register_count, Tensor::default);
        // Clones keep the caller's tensors shared, so they are neither overwritten nor recycled.
        registers[..arguments.len()].clone_from_slice(arguments);
        let constants = &self.program.constants;
        let frame = Frame { registers, constants, operands: &[], results: &[], recycler, threads };
        let outcome = Machine { executable: self, frame, moving, interrupt }.block(block);
        let recycler = recycler.get_mut();
        registers.iter_mut().for_each(|tensor| recycler.release(std::mem::take(tensor)));
        let results = moving.drain(..).map(|result| export(result, recycler)).collect();
        outcome.and(results)
    }
}

fn bind_block(block: Block, bind: &dyn Fn(&KernelSpec) -> Result<Kernel>) -> Result<Block<Kernel>> {
    let pair =
        |[first, second]: [Block; 2]| Ok(Box::new([bind_block(first, bind)?, bind_block(second, bind)?]));
    let instructions = block.instructions.into_iter().map(|instruction| {
        let Instruction { action, operands, results, released, location } = instruction;
        let action = match action {
            Action::Kernel(spec) => Action::Kernel(bind(&spec).map_err(|error| error.at(&location))?),
            Action::If(blocks) => Action::If(pair(*blocks)?),
            Action::Case(blocks) => {
                Action::Case(blocks.into_iter().map(|block| bind_block(block, bind)).collect::<Result<_>>()?)
            }
            Action::While(blocks) => Action::While(pair(*blocks)?),
            Action::Map(blocks) => Action::Map(pair(*blocks)?),
        };
        Ok(Instruction { action, operands, results, released, location })
    });
    Ok(Block {
        instructions: instructions.collect::<Result<_>>()?,
        results: block.results,
        released: block.released,
    })
}

/// As TensorFlow reads a condition: a scalar is true unless it is zero or an empty string, and any other
/// tensor is true if it has elements.
pub fn is_true(condition: &Tensor) -> Result<bool> {
    match condition.dtype() {
        _ if condition.rank() > 0 => Ok(!condition.is_empty()),
        DType::String => Ok(condition.strings()?.any(|string| !string.is_empty())),
        dtype => dispatch!(dtype, elements,
            T => Ok(condition.values::<T>()?[0] != T::default()),
            _ => bail!("a condition cannot be a {dtype}")),
    }
}

struct Machine<'a> {
    executable: &'a Executable,
    frame: Frame<'a>,
    /// The results of the block that has just ended, on their way to their registers.
    moving: &'a mut Vec<Tensor>,
    interrupt: Interrupt<'a>,
}

impl<'a> Machine<'a> {
    fn block(&mut self, block: &'a Block<Kernel>) -> Result<()> {
        for instruction in &block.instructions {
            (self.frame.operands, self.frame.results) = (&instruction.operands, &instruction.results);
            let here = |error: tensor::Error| error.at(&instruction.location);
            match &instruction.action {
                Action::Kernel(kernel) => kernel.run(&mut self.frame).map_err(here)?,
                Action::If(blocks) => {
                    self.block(&blocks[usize::from(!is_true(self.frame.input(0)).map_err(here)?)])?;
                    self.deliver(&instruction.results);
                }
                Action::Case(blocks) => {
                    self.block(
                        &blocks[case_index(self.frame.input(0)).map_err(here)?.min(blocks.len() - 1)],
                    )?;
                    self.deliver(&instruction.results);
                }
                Action::While(blocks) => self.repeat(instruction, blocks)?,
                Action::Map(blocks) => self.map(instruction, blocks)?,
            }
            self.release(&instruction.released);
        }
        self.frame.operands = &block.results;
        self.take_operands();
        self.release(&block.released);
        Ok(())
    }

    fn repeat(
        &mut self,
        instruction: &Instruction<Kernel>,
        [condition, body]: &'a [Block<Kernel>; 2],
    ) -> Result<()> {
        self.take_operands();
        loop {
            self.deliver(&instruction.results);
            if !self.goes_on(instruction, condition)? {
                return Ok(());
            }
            self.block(body)?;
        }
    }

    fn goes_on(&mut self, instruction: &Instruction<Kernel>, condition: &'a Block<Kernel>) -> Result<bool> {
        self.block(condition)?;
        let goes_on = (self.interrupt)().and_then(|()| is_true(&self.moving[0]));
        self.moving.clear();
        goes_on.map_err(|error| error.at(&instruction.location))
    }

    fn take_operands(&mut self) {
        self.moving.extend((0..self.frame.input_count()).map(|index| self.frame.take(index)));
    }

    fn deliver(&mut self, registers: &[Register]) {
        for (&register, tensor) in registers.iter().zip(self.moving.drain(..)) {
            let replaced = std::mem::replace(&mut self.frame.registers[register as usize], tensor);
            self.frame.release(replaced);
        }
    }

    #[inline]
    fn release(&mut self, registers: &[Register]) {
        for &register in registers {
            let dead = std::mem::take(&mut self.frame.registers[register as usize]);
            self.frame.release(dead);
        }
    }
}

/// A negative index is as far out of range as any.
fn case_index(index: &Tensor) -> Result<usize> {
    ensure!(index.rank() == 0, "the branch index must be a scalar, got shape {:?}", index.shape());
    Ok(index.values::<i32>()?[0].try_into().unwrap_or(usize::MAX))
}
