//! The interpreter. It runs instructions in order on the calling thread.

use std::cell::RefCell;
use std::sync::Mutex;

use kernels::Threads;
use tensor::{Recycler, Result, Tensor};

use crate::{Frame, Kernel, KernelSpec, Program};

/// How many concurrent requests find warm buffers. Any more allocate theirs.
const CONTEXTS: usize = 64;

/// A loaded program, which many threads may run at once.
pub struct Executable {
    program: Program,
    /// One for each instruction.
    kernels: Vec<Kernel>,
    /// Only ever tried, never waited for: a lock that another thread held during a `fork` stays held.
    contexts: Box<[Mutex<Context>]>,
}

/// The state of one request, kept for the next.
#[derive(Default)]
#[repr(align(128))]
struct Context {
    registers: Vec<Tensor>,
    recycler: RefCell<Recycler>,
}

impl Executable {
    pub fn load(program: Program, bind: impl Fn(&KernelSpec) -> Result<Kernel>) -> Result<Self> {
        let kernels = (program.instructions.iter())
            .map(|instruction| bind(&instruction.kernel).map_err(|error| error.at(&instruction.location)))
            .collect::<Result<_>>()?;
        Ok(Self { program, kernels, contexts: (0..CONTEXTS).map(|_| Mutex::default()).collect() })
    }

    /// Runs the program on arguments of the types that it was compiled for.
    pub fn run(&self, arguments: &[Tensor], threads: Threads) -> Result<Vec<Tensor>> {
        let _request = threads.enter();
        match self.contexts.iter().find_map(|context| context.try_lock().ok()) {
            Some(mut context) => self.run_in(&mut context, arguments, threads),
            None => self.run_in(&mut Context::default(), arguments, threads),
        }
    }

    fn run_in(&self, context: &mut Context, arguments: &[Tensor], threads: Threads) -> Result<Vec<Tensor>> {
        let Context { registers, recycler } = context;
        registers.resize_with(self.program.register_count, Tensor::default);
        // Clones keep the caller's tensors shared, so they are neither overwritten nor recycled.
        registers[..arguments.len()].clone_from_slice(arguments);
        let constants = &self.program.constants;
        let mut frame = Frame { registers, constants, operands: &[], results: &[], recycler, threads };
        let results = self.interpret(&mut frame);
        registers.iter_mut().for_each(|tensor| recycler.get_mut().release(std::mem::take(tensor)));
        results
    }

    fn interpret<'a>(&'a self, frame: &mut Frame<'a>) -> Result<Vec<Tensor>> {
        for (instruction, kernel) in self.program.instructions.iter().zip(&self.kernels) {
            (frame.operands, frame.results) = (&instruction.operands, &instruction.results);
            kernel.run(frame).map_err(|error| error.at(&instruction.location))?;
            for &register in &instruction.released {
                let dead = std::mem::take(&mut frame.registers[register as usize]);
                frame.release(dead);
            }
        }
        frame.operands = &self.program.results;
        let mut results = Vec::with_capacity(frame.input_count());
        for index in 0..frame.input_count() {
            let result = frame.take(index);
            results.push(frame.recycler.borrow_mut().detach(result)?);
        }
        Ok(results)
    }
}
