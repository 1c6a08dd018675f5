//! Shares the streams of one request between its caller and the pool's workers.
//!
//! A stream that has to wait is put aside, and its thread takes another. A thread with no stream left goes back
//! to the pool, where it can help with the kernels of those that still run.
//!
//! A failed stream keeps none of its promises, so whatever depends on it stays put aside, and is dropped when
//! nothing can run any more. The other streams stop at their next loop trip or call.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};

use hashbrown::HashMap;
use kernels::{Helpers, Threads};
use smallvec::SmallVec;
use tensor::{Error, Result, Tensor, ensure, error};

use crate::executable::Context;
use crate::future::{Cell, CellId};
use crate::machine::{Failure, Machine, Stop, Stream};
use crate::{Executable, Interrupt, Recorder};

/// How many streams of a request may have started and not ended.
pub const MAX_STREAMS: usize = 100_000;

pub(crate) struct Scheduler<'a> {
    executable: &'a Executable,
    threads: Threads,
    recorder: Option<&'a Recorder>,
    caller: Thread,
    state: Mutex<State>,
    /// Copies of what `state` tells, to look at without the lock.
    ready: AtomicUsize,
    running: AtomicUsize,
    caller_is_idle: AtomicBool,
    has_failed: AtomicBool,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Stream>,
    waiting: HashMap<CellId, SmallVec<[Stream; 1]>>,
    running: usize,
    /// Ready, waiting and running together.
    live: usize,
    results: Vec<Tensor>,
    failure: Option<Failure>,
}

/// What a running stream sees of the others.
#[derive(Clone, Copy)]
pub(crate) struct Crew<'a> {
    scheduler: &'a Scheduler<'a>,
    helpers: &'a Helpers<'a>,
}

impl<'a> Scheduler<'a> {
    pub fn run(
        executable: &'a Executable,
        context: &mut Context,
        root: Stream,
        threads: Threads,
        interrupt: Interrupt,
        recorder: Option<&'a Recorder>,
    ) -> Result<Vec<Tensor>> {
        let scheduler = Self {
            executable,
            threads,
            recorder,
            caller: thread::current(),
            state: Mutex::new(State { ready: [root].into(), live: 1, ..State::default() }),
            ready: 1.into(),
            running: 0.into(),
            caller_is_idle: false.into(),
            has_failed: false.into(),
        };
        let help = |helpers: &Helpers| {
            executable.with_context(|context| Crew { scheduler: &scheduler, helpers }.work(context, None));
        };
        threads
            .with_helpers(&help, |helpers| Crew { scheduler: &scheduler, helpers }.lead(context, interrupt));
        let state = scheduler.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        state.waiting.into_values().flatten().for_each(|stream| context.retire(stream));
        match state.failure {
            Some(failure) => Err(failure.error),
            None if state.live > 0 => Err(Self::never_kept()),
            None => Ok(state.results),
        }
    }

    pub fn never_kept() -> Error {
        error!(InvalidArgument, "the program awaits a promise that is never kept")
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn publish(&self, state: &State) {
        self.ready.store(state.ready.len(), Relaxed);
        self.running.store(state.running, Relaxed);
    }

    fn fail(&self, state: &mut State, failure: Failure) {
        if state.failure.as_ref().is_none_or(|first| failure.op_key < first.op_key) {
            state.failure = Some(failure);
        }
        self.has_failed.store(true, Relaxed);
    }

    /// Those that were put aside go first, since others may be waiting for them in turn.
    fn wake(state: &mut State, cell: &Cell) {
        state
            .waiting
            .remove(&cell.id())
            .into_iter()
            .flatten()
            .for_each(|stream| state.ready.push_front(stream));
    }
}

impl Crew<'_> {
    pub fn threads(self) -> Threads {
        self.scheduler.threads
    }

    /// Only now is another thread found for what is ready, so a stream that is about to wait keeps that work.
    #[inline]
    pub fn threads_for_kernel(self) -> Threads {
        let Scheduler { threads, caller, ready, running, caller_is_idle, .. } = self.scheduler;
        let (ready, running) = (ready.load(Relaxed), running.load(Relaxed));
        if ready > 0 && running < threads.count() {
            if caller_is_idle.load(Relaxed) { caller.unpark() } else { self.helpers.call() }
        }
        threads.shared_by(ready + running)
    }

    pub fn spawn(self, stream: Stream) -> Result<()> {
        let mut state = self.scheduler.state();
        ensure!(
            state.live < MAX_STREAMS,
            ResourceExhausted,
            "there are more streams than the limit of {MAX_STREAMS}"
        );
        state.live += 1;
        state.ready.push_back(stream);
        self.scheduler.publish(&state);
        Ok(())
    }

    pub fn keep(self, promise: &Cell, value: Tensor) -> Result<()> {
        promise.set(value)?;
        let mut state = self.scheduler.state();
        Scheduler::wake(&mut state, promise);
        self.scheduler.publish(&state);
        Ok(())
    }

    /// The caller's part. Only its thread may ask `interrupt`, so it does that while it waits, too.
    fn lead(self, context: &mut Context, interrupt: Interrupt) {
        let scheduler = self.scheduler;
        loop {
            self.work(context, Some(interrupt));
            let state = scheduler.state();
            if state.running == 0 && state.ready.is_empty() {
                return;
            }
            scheduler.caller_is_idle.store(true, Relaxed);
            drop(state);
            self.helpers.wait_until(|| {
                if !scheduler.has_failed.load(Relaxed)
                    && let Err(error) = interrupt()
                {
                    scheduler.fail(&mut scheduler.state(), Failure { error, op_key: 0 });
                }
                let running = scheduler.running.load(Relaxed);
                running == 0 || scheduler.ready.load(Relaxed) > 0 && running < scheduler.threads.count()
            });
            scheduler.caller_is_idle.store(false, Relaxed);
        }
    }

    /// Runs streams until none is ready. `interrupt` is the caller's alone.
    fn work(self, context: &mut Context, interrupt: Option<Interrupt>) {
        let scheduler = self.scheduler;
        let was_stopped = std::cell::Cell::new(false);
        let stop_early = || {
            was_stopped.set(scheduler.has_failed.load(Relaxed));
            ensure!(!was_stopped.get(), Internal, "another stream has failed");
            interrupt.map_or(Ok(()), |interrupt| interrupt())
        };
        let Scheduler { executable, threads, .. } = *scheduler;
        let mut state = scheduler.state();
        while let Some(mut stream) = self.next(&mut state, interrupt.is_some()) {
            drop(state);
            was_stopped.set(false);
            let mut machine = Machine {
                executable,
                context,
                threads,
                interrupt: &stop_early,
                recorder: scheduler.recorder,
                crew: Some(self),
            };
            // The others would wait for ever for a thread that has unwound.
            let stop = catch_unwind(AssertUnwindSafe(|| machine.run(&mut stream))).unwrap_or_else(|_| {
                Stop::Failed(Failure { error: error!(Internal, "a kernel panicked"), op_key: 0 })
            });
            if let Stop::Waits(cell) = stop {
                state = scheduler.state();
                if cell.is_ready() {
                    state.ready.push_front(stream);
                } else {
                    state.waiting.entry(cell.id()).or_default().push(stream);
                }
            } else {
                let (handle, is_root) = (stream.handle.take(), stream.is_root);
                context.retire(stream);
                state = scheduler.state();
                state.live -= 1;
                match (stop, handle) {
                    (Stop::Failed(failure), _) if !was_stopped.get() => scheduler.fail(&mut state, failure),
                    (Stop::Returned(results), _) if is_root => state.results = results,
                    (Stop::Returned(_), Some(handle)) if handle.set(Tensor::default()).is_ok() => {
                        Scheduler::wake(&mut state, &handle);
                    }
                    _ => {}
                }
            }
            state.running -= 1;
        }
        drop(state);
        if interrupt.is_none() {
            scheduler.caller.unpark();
        }
    }

    /// A helper leaves the last stream to an idle caller, whose cache has that thread's share of the weights.
    fn next(self, state: &mut State, is_caller: bool) -> Option<Stream> {
        let scheduler = self.scheduler;
        let is_left = !is_caller
            && state.running == 0
            && state.ready.len() == 1
            && scheduler.caller_is_idle.load(Relaxed);
        let may_run = !is_left && state.running < scheduler.threads.count();
        let stream = may_run.then(|| state.ready.pop_front()).flatten();
        state.running += usize::from(stream.is_some());
        scheduler.publish(state);
        stream
    }
}
