//! A loaded program, and the state that its requests keep warm.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex};

use kernels::Threads;
use tensor::{Recycler, Result, Tensor};

use crate::machine::{Machine, Stop};
use crate::scheduler::Scheduler;
use crate::{Action, Function, Instruction, Kernel, KernelSpec, Program, Recorder};

/// How many threads at once find warm buffers. Any more allocate theirs.
const CONTEXTS: usize = 64;

/// Asked before each trip of a loop, and so cheap. An error ends the request.
pub type Interrupt<'a> = &'a dyn Fn() -> Result<()>;

/// A loaded program, which many threads may run at once.
pub struct Executable {
    pub(crate) program: Program<Kernel>,
    has_streams: bool,
    /// Only ever tried, never waited for: a lock that another thread held during a `fork` stays held.
    contexts: Box<[Mutex<Context>]>,
}

/// What one thread uses in a request, kept for the next.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Context {
    pub recycler: RefCell<Recycler>,
    /// Clear, for the next request's first stream.
    pub registers: Vec<Tensor>,
    /// For the slices that this thread runs in the midst of its request.
    pub inner: RefCell<Option<Box<Self>>>,
}

impl Executable {
    pub fn load(program: Program, bind: impl Fn(&KernelSpec) -> Result<Kernel>) -> Result<Self> {
        let bind_function = |Function { register_count, instructions, mut sources }: Function| {
            let bound = instructions.into_iter().zip(&mut sources).map(|(instruction, source)| {
                let Instruction { action, operands, results, released } = instruction;
                let action = action
                    .bind(|spec| bind(Arc::make_mut(source).kernel.insert(spec)))
                    .map_err(|error| error.at(&source.location))?;
                Ok(Instruction { action, operands, results, released })
            });
            Ok(Function { register_count, instructions: bound.collect::<Result<_>>()?, sources })
        };
        let functions: Vec<_> = program.functions.into_iter().map(bind_function).collect::<Result<_>>()?;
        let has_streams = (functions.iter().flat_map(|function| &function.instructions)).any(|instruction| {
            matches!(instruction.action, Action::Async(_) | Action::MakeFutures | Action::Map(_))
        });
        let program = Program { constants: program.constants, functions };
        Ok(Self { program, has_streams, contexts: (0..CONTEXTS).map(|_| Mutex::default()).collect() })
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
        self.run_recorded(arguments, threads, interrupt, None)
    }

    pub fn run_recorded(
        &self,
        arguments: &[Tensor],
        threads: Threads,
        interrupt: Interrupt,
        recorder: Option<&Recorder>,
    ) -> Result<Vec<Tensor>> {
        let _request = threads.enter();
        self.with_context(|context| {
            // Clones keep the caller's tensors shared, so they are neither overwritten nor recycled.
            let mut stream = context.start(&self.program, 0, arguments.iter().cloned());
            let mut results = if self.has_streams {
                Scheduler::run(self, context, stream, threads, interrupt, recorder)?
            } else {
                let stop = Machine { executable: self, context, threads, interrupt, recorder, crew: None }
                    .run(&mut stream);
                context.retire(stream);
                match stop {
                    Stop::Returned(results) => results,
                    Stop::Failed(failure) => return Err(failure.error),
                    Stop::Waits(_) => return Err(Scheduler::never_kept()),
                }
            };
            for result in &mut results {
                *result = context.recycler.get_mut().detach(std::mem::take(result))?;
            }
            Ok(results)
        })
    }

    /// A thread keeps to the contexts that it had last, whose buffers are in its cache.
    pub(crate) fn with_context<R>(&self, body: impl FnOnce(&mut Context) -> R) -> R {
        thread_local!(static LAST_USED: Cell<usize> = const { Cell::new(0) });
        let mut indices = (0..CONTEXTS).map(|step| (LAST_USED.get() + step) % CONTEXTS);
        let Some((index, mut warm)) =
            indices.find_map(|index| Some((index, self.contexts[index].try_lock().ok()?)))
        else {
            return body(&mut Context::default());
        };
        let outcome = body(&mut warm);
        LAST_USED.set(index);
        outcome
    }
}
