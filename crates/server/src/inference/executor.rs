//! Chooses the thread for each piece of work.
//!
//! Handing a request to another thread, and waking the kernels' pool, costs more than a small model does. So a
//! call that has proved quick runs where its request was read, alone. All others run on threads of their own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use ferroflow::Function;
use kernels::Threads;
use tensor::{Result, Tensor, bail};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task;

use crate::limits::Charge;
use crate::servable::Servable;
use crate::{host, status};

/// A call is quick if one thread would need less than this.
const QUICK: Duration = Duration::from_micros(400);
/// It stops being quick once it has taken this long, and a loop is then given up and run again elsewhere.
const SLOW: Duration = Duration::from_millis(1);
/// Up to this many bytes are decoded or encoded in about [`QUICK`].
const QUICK_BYTES: usize = 64 << 10;

/// A function, and what is known of its cost.
pub struct Runner {
    pub function: Function,
    /// Inputs of fewer bytes than this have been quick.
    quick_below: AtomicUsize,
}

pub struct Call {
    pub runner: Arc<Runner>,
    pub inputs: Vec<Tensor>,
    /// When to give up a loop, although the caller still waits.
    pub patience: Option<Instant>,
    /// What the inputs cost, which they do until the call has really ended.
    pub held: Vec<Arc<Charge>>,
    /// Dropped last, so that it is the unloader that frees the model.
    pub servable: Arc<Servable>,
}

pub struct Executor {
    /// One fewer than the runtime has workers, so that one can always tend the connections.
    quick_turns: Semaphore,
    coding_turns: Semaphore,
    cores: usize,
}

impl Runner {
    pub fn new(function: Function) -> Arc<Self> {
        Self { function, quick_below: 0.into() }.into()
    }

    /// Gets ready for the requests that the same function of another version has had.
    pub fn learn_from(&self, other: &Self) {
        // Whatever fails here fails again for the request that needs it.
        _ = self.function.prepare_like(&other.function);
        if self.function.is_read_only() {
            self.quick_below.store(other.quick_below.load(Relaxed), Relaxed);
        }
    }
}

/// About what a request or a response holds for these tensors.
pub fn size_of_tensors(tensors: &[Tensor]) -> usize {
    let text = |tensor: &Tensor| {
        if tensor.dtype().is_plain() {
            0
        } else {
            tensor.strings().into_iter().flatten().map(<[u8]>::len).sum()
        }
    };
    tensors.iter().map(|tensor| tensor.bytes().len() + text(tensor)).sum()
}

impl Executor {
    /// For a runtime of `cores + 1` workers.
    pub fn start(cores: usize, runtime: Handle) -> Result<Arc<Self>> {
        let executor =
            Arc::new(Self { quick_turns: Semaphore::new(cores), coding_turns: Semaphore::new(cores), cores });
        let watched = executor.clone();
        // A worker that is busy for longer than foreseen may be the one that polls the sockets, while the others
        // sleep. Any new task wakes one of those.
        host::spawn("watchdog", move || {
            loop {
                thread::sleep(Duration::from_millis(20));
                if watched.quick_turns.available_permits() < cores {
                    runtime.spawn(async {});
                }
            }
        })?;
        Ok(executor)
    }

    /// Runs `work`, which decodes or encodes about so many bytes.
    pub async fn code<T>(&self, bytes: usize, work: impl FnOnce() -> T) -> T {
        if bytes <= QUICK_BYTES {
            return work();
        }
        let _turn = self.coding_turns.acquire().await;
        task::block_in_place(work)
    }

    /// A call that is not quick waits for one of the `turns`. Dropping the future stops any loop of the model.
    pub async fn run(&self, call: Call, turns: Option<&Arc<Semaphore>>) -> Result<Vec<Tensor>> {
        let bytes = size_of_tensors(&call.inputs);
        if let Some(outcome) = self.run_here(&call, bytes) {
            return outcome;
        }
        let turn = if let Some(turns) = turns { turns.clone().acquire_owned().await.ok() } else { None };
        let caller = Caller(Arc::default());
        let (has_left, speed_up) = (caller.0.clone(), self.cores.min(4) as u32);
        let work = task::spawn_blocking(move || {
            let (_turn, call, start) = (turn, call, Instant::now());
            let interrupt = || {
                if has_left.load(Relaxed) || call.patience.is_some_and(|end| Instant::now() > end) {
                    bail!(Cancelled, "the call was given up");
                }
                Ok(())
            };
            let outputs = call.runner.function.call_until(&call.inputs, &interrupt)?;
            // One that writes may wait for others, and cannot be run again.
            if start.elapsed() * speed_up < QUICK && call.runner.function.is_read_only() {
                call.runner.quick_below.fetch_max(bytes + 1, Relaxed);
            }
            Ok(outputs)
        });
        work.await.unwrap_or_else(|_| Err(status::panicked()))
    }

    fn run_here(&self, Call { runner, inputs, .. }: &Call, bytes: usize) -> Option<Result<Vec<Tensor>>> {
        let _turn =
            (bytes < runner.quick_below.load(Relaxed)).then(|| self.quick_turns.try_acquire())?.ok()?;
        let start = Instant::now();
        let interrupt =
            || if start.elapsed() > SLOW { bail!(Cancelled, "the call is not quick") } else { Ok(()) };
        let outcome = Threads::alone(|| runner.function.call_until(inputs, &interrupt));
        if start.elapsed() > SLOW {
            runner.quick_below.fetch_min(bytes, Relaxed);
        }
        Some(outcome)
            .filter(|outcome| !outcome.as_ref().is_err_and(|error| error.code() == tensor::Code::Cancelled))
    }
}

/// Tells a call that nobody waits for it any more.
struct Caller(Arc<AtomicBool>);

impl Drop for Caller {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
