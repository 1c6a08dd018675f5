//! The workers, and how a call borrows them.
//!
//! Each worker has a mailbox. A caller offers a share of its tasks to idle workers, works until no task is
//! left, withdraws the offers that nobody took, and waits only for workers that did take theirs. Nothing
//! is locked, so a `fork` can come at any moment; the child just forgets the pool.

use std::any::Any;
use std::hint::spin_loop;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::{null_mut, with_exposed_provenance};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::placement::{away_from, current_cpu};
use super::{Threads, part};

/// Keeps both halves of [`Share::claims`] from overflowing.
pub const MAX_TASKS: usize = 1 << 31;

/// Bridges the serial stretches of a model, and the gap between two calls from Python.
const SPIN_TIME: Duration = Duration::from_micros(500);

/// As much as a main thread has, since a worker may run a whole stream of a model.
const STACK_BYTES: usize = 8 << 20;

// A mailbox holds one of these, or the address of the share that is offered, or that address plus `TAKEN`.
const UNSPAWNED: usize = 0;
const IDLE: usize = 2;
const PARKED: usize = 4;
const TAKEN: usize = 1;

static POOL: AtomicPtr<Pool> = AtomicPtr::new(null_mut());

pub struct Pool {
    pub requests: AtomicUsize,
    workers: [Worker; Threads::MAX - 1],
}

/// Aligned to a pair of cache lines, which processors fetch together.
#[derive(Default)]
#[repr(align(128))]
struct Worker {
    mailbox: AtomicUsize,
    /// Where the latest offer came from.
    caller_cpu: AtomicUsize,
    thread: OnceLock<Thread>,
}

/// One thread's part of a call. All that it needs to start is in this one cache line.
#[repr(align(64))]
struct Share<'a> {
    /// How many tasks the owner has taken from the front (low half), and others from the back (high half).
    claims: AtomicU64,
    first: u32,
    len: u32,
    index: usize,
    all: *const [Share<'a>],
    task: &'a (dyn Fn(usize) + Sync),
    panic: &'a Mutex<Option<Box<dyn Any + Send>>>,
}

impl Pool {
    #[inline]
    pub fn get() -> &'static Self {
        // SAFETY: The pointer is null or that of a pool that is never freed.
        unsafe { POOL.load(Acquire).as_ref() }.unwrap_or_else(Self::create)
    }

    #[cold]
    fn create() -> &'static Self {
        #[cfg(unix)]
        {
            static IS_REGISTERED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
            extern "C" fn forget_pool() {
                POOL.store(null_mut(), Relaxed);
            }
            // Not a `Once`, which a fork could leave locked. Registering twice does no harm.
            if !IS_REGISTERED.load(Acquire) {
                // SAFETY: The handler only stores to an atomic, which is allowed in a forked child.
                unsafe { libc::pthread_atfork(None, None, Some(forget_pool)) };
                IS_REGISTERED.store(true, Release);
            }
        }
        let pool = Self { requests: 0.into(), workers: std::array::from_fn(|_| Worker::default()) };
        // Whoever loses a race to be first leaks a few kilobytes, and uses the winner's pool.
        _ = POOL.compare_exchange(null_mut(), Box::leak(Box::new(pool)), AcqRel, Acquire);
        Self::get()
    }

    /// Runs the tasks on the calling thread and on up to `width - 1` workers.
    pub fn run(&'static self, width: usize, cores: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let reach = ((width - 1) * self.requests.load(Relaxed).max(1)).min(cores - 1);
        let width = width.min(tasks);
        let panic = Mutex::new(None);
        let mut storage = [const { MaybeUninit::<Share>::uninit() }; Threads::MAX];
        let base = storage[..width].as_mut_ptr().cast::<Share>();
        let all = std::ptr::slice_from_raw_parts(base.cast_const(), width);
        for index in 0..width {
            let range = part(tasks, width, index);
            let (first, len) = (range.start as u32, range.len() as u32);
            let share = Share { claims: 0.into(), first, len, index, all, task, panic: &panic };
            // SAFETY: `base` points to room for `width` shares.
            unsafe { base.add(index).write(share) };
        }
        // SAFETY: All of them were just written.
        let shares = unsafe { &*all };
        let address = |index: usize| std::ptr::from_ref(&shares[index]).expose_provenance();

        // Nothing from here to the last `withdraw` unwinds, so the shares outlive their use by workers.
        let (mut hired, mut next, cpu) = (0_u64, 1, current_cpu().unwrap_or(usize::MAX));
        for (index, worker) in self.workers[..reach].iter().enumerate() {
            if next < width && worker.offer(address(next), cpu) {
                hired |= 1 << index;
                next += 1;
            }
        }
        shares[0].work();
        for index in 1..next {
            self.workers[hired.trailing_zeros() as usize].withdraw(address(index));
            hired &= hired - 1;
        }
        if let Some(payload) = panic.lock().unwrap_or_else(PoisonError::into_inner).take() {
            resume_unwind(payload);
        }
    }
}

impl Share<'_> {
    /// Runs this share's tasks, then those that are left of the others.
    fn work(&self) {
        let work = || {
            while let Some((front, _)) = self.claim(1) {
                (self.task)((self.first + front) as usize);
            }
            // SAFETY: The shares live and die together.
            let all = unsafe { &*self.all };
            for other in all[self.index + 1..].iter().chain(&all[..self.index]) {
                // Looking first leaves the cache line of a finished share where it is.
                while other.unclaimed(other.claims.load(Relaxed)).is_some()
                    && let Some((_, back)) = other.claim(1 << 32)
                {
                    (self.task)((other.first + other.len - 1 - back) as usize);
                }
            }
        };
        if let Err(payload) = catch_unwind(AssertUnwindSafe(work)) {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
        }
    }

    fn claim(&self, step: u64) -> Option<(u32, u32)> {
        self.unclaimed(self.claims.fetch_add(step, Relaxed))
    }

    /// The two halves of `claims`, if they leave a task.
    fn unclaimed(&self, claims: u64) -> Option<(u32, u32)> {
        let (front, back) = (claims as u32, (claims >> 32) as u32);
        (front + back < self.len).then_some((front, back))
    }
}

impl Worker {
    /// Fails if the worker is busy.
    fn offer(&'static self, share: usize, cpu: usize) -> bool {
        let mut state = IDLE;
        while let Err(actual) = self.mailbox.compare_exchange(state, share, AcqRel, Relaxed) {
            if actual > PARKED {
                return false;
            }
            state = actual;
        }
        if self.caller_cpu.load(Relaxed) != cpu {
            self.caller_cpu.store(cpu, Relaxed);
        }
        if state == UNSPAWNED {
            // If this fails, the offers to this mailbox are all withdrawn, and others do the work.
            _ = thread::Builder::new()
                .name("ferroflow".into())
                .stack_size(STACK_BYTES)
                .spawn(|| self.serve());
            // It may have been put on this CPU, and can only leave once it runs.
            thread::yield_now();
        } else if state == PARKED
            && let Some(thread) = self.thread.get()
        {
            thread.unpark();
        }
        true
    }

    /// Returns once the worker will not touch the share any more.
    fn withdraw(&self, share: usize) {
        if self.mailbox.load(Acquire) == share {
            _ = self.mailbox.compare_exchange(share, IDLE, Acquire, Acquire);
        }
        let is_done = || self.mailbox.load(Acquire) != share + TAKEN;
        if !spin_until(is_done, 20 * SPIN_TIME) {
            while !is_done() {
                thread::sleep(SPIN_TIME / 5);
            }
        }
    }

    fn serve(&self) {
        self.thread.get_or_init(thread::current);
        loop {
            let caller_cpu = self.caller_cpu.load(Relaxed);
            if current_cpu() == Some(caller_cpu) {
                away_from(caller_cpu, || ());
            }
            if spin_until(|| self.mailbox.load(Relaxed) != IDLE, SPIN_TIME) {
                let share = self.mailbox.load(Relaxed);
                if share != IDLE
                    && self.mailbox.compare_exchange(share, share + TAKEN, Acquire, Relaxed).is_ok()
                {
                    // SAFETY: The caller keeps a share alive until its mailbox no longer says `TAKEN`.
                    unsafe { &*with_exposed_provenance::<Share>(share) }.work();
                    self.mailbox.store(IDLE, Release);
                }
            } else if self.mailbox.compare_exchange(IDLE, PARKED, Release, Relaxed).is_ok() {
                away_from(self.caller_cpu.load(Relaxed), || {
                    while self.mailbox.load(Relaxed) == PARKED {
                        thread::park();
                    }
                });
            }
        }
    }
}

/// Spins until `is_ready` or for about `patience`, now and then letting a waiting thread have the core.
fn spin_until(is_ready: impl Fn() -> bool, patience: Duration) -> bool {
    let mut start = None;
    loop {
        for _ in 0..1024 {
            if is_ready() {
                return true;
            }
            spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > patience {
            return false;
        }
        thread::yield_now();
    }
}
