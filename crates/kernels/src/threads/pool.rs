//! The workers, and how a call borrows them.
//!
//! Each worker has a mailbox. A caller offers a share of its tasks to idle workers, works until no task is
//! left, withdraws the offers that nobody took, and waits only for workers that did take theirs. Nothing
//! is locked, so a `fork` can come at any moment; the child just forgets the pool.

use std::any::Any;
use std::hint::spin_loop;
use std::mem::MaybeUninit;
use std::ops::Range;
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
/// The mailbox of the guest, while there is none.
const CLOSED: usize = 6;

/// The last mailbox has no thread of its own. A caller that waits for its helpers serves it meanwhile.
const GUEST: usize = Threads::MAX - 1;

static POOL: AtomicPtr<Pool> = AtomicPtr::new(null_mut());

pub struct Pool {
    pub requests: AtomicUsize,
    workers: [Worker; Threads::MAX],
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
pub struct Share<'a> {
    /// How many tasks the owner has taken from the front (low half), and others from the back (high half).
    claims: AtomicU64,
    first: u32,
    /// Zero for a job, which each worker that is offered it runs once.
    len: u32,
    index: usize,
    all: *const [Share<'a>],
    task: &'a (dyn Fn(usize) + Sync),
    panic: &'a Panic,
}

/// Takes a task's panic to the calling thread.
#[derive(Default)]
pub struct Panic(Mutex<Option<Box<dyn Any + Send>>>);

impl Panic {
    pub fn resume(&self) {
        if let Some(payload) = self.0.lock().unwrap_or_else(PoisonError::into_inner).take() {
            resume_unwind(payload);
        }
    }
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
        pool.workers[GUEST].mailbox.store(CLOSED, Relaxed);
        // Whoever loses a race to be first leaks a few kilobytes, and uses the winner's pool.
        _ = POOL.compare_exchange(null_mut(), Box::leak(Box::new(pool)), AcqRel, Acquire);
        Self::get()
    }

    /// Runs the tasks on the calling thread and on up to `width - 1` workers.
    pub fn run(&'static self, threads: Threads, width: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let width = width.min(tasks);
        let panic = Panic::default();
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

        // Nothing from here to the last `withdraw` unwinds, so the shares outlive their use by workers.
        let (mut hired, mut next) = (0_u64, 1);
        for index in self.reach(threads).chain([GUEST]) {
            // SAFETY: See above.
            if next < width && unsafe { self.offer(index, &shares[next]) } {
                hired |= 1 << index;
                next += 1;
            }
        }
        shares[0].work();
        for share in &shares[1..next] {
            self.withdraw(hired.trailing_zeros() as usize, share);
            hired &= hired - 1;
        }
        panic.resume();
    }

    /// The workers that the running requests may use between them.
    pub fn reach(&self, threads: Threads) -> Range<usize> {
        0..(usize::from(threads.team - 1) * self.requests.load(Relaxed).max(1))
            .min(usize::from(threads.cores) - 1)
    }

    /// Fails if the worker is busy.
    ///
    /// # Safety
    /// After success, the share must stay alive and in place until it has been withdrawn from that worker.
    pub unsafe fn offer(&'static self, worker: usize, share: &Share) -> bool {
        self.workers[worker].offer(std::ptr::from_ref(share).expose_provenance())
    }

    /// Returns once the worker will not touch the share any more.
    pub fn withdraw(&self, worker: usize, share: &Share) {
        self.workers[worker].withdraw(std::ptr::from_ref(share).addr());
    }

    /// Serves as a worker until `is_over`, which is asked again at once when this thread is unparked.
    pub fn visit(&self, is_over: &mut dyn FnMut() -> bool) {
        let guest = &self.workers[GUEST];
        let swap = |from, to| guest.mailbox.compare_exchange(from, to, AcqRel, Acquire).is_ok();
        // Nothing unwinds while the mailbox is open, or it would stay so with nobody to serve it.
        let is_open = swap(CLOSED, IDLE);
        let has_offer = || is_open && guest.mailbox.load(Relaxed) != IDLE;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            while !is_over() {
                let mut has_news = || has_offer() || is_over();
                if !spin_until(&mut has_news, SPIN_TIME) {
                    while !has_news() {
                        thread::park_timeout(SPIN_TIME);
                    }
                }
                if has_offer() {
                    guest.take_offer();
                }
            }
        }));
        while is_open && !swap(IDLE, CLOSED) {
            guest.take_offer();
        }
        outcome.unwrap_or_else(|payload| resume_unwind(payload));
    }
}

// SAFETY: `all` is only read, and points to shares that live as long as this one.
unsafe impl Sync for Share<'_> {}

impl<'a> Share<'a> {
    pub fn job(task: &'a (dyn Fn(usize) + Sync), panic: &'a Panic) -> Self {
        Self { claims: 0.into(), first: 0, len: 0, index: 0, all: &[], task, panic }
    }

    /// Runs this share's tasks, then those that are left of the others.
    fn work(&self) {
        let work = || {
            if self.len == 0 {
                return (self.task)(0);
            }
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
            let mut first = self.panic.0.lock().unwrap_or_else(PoisonError::into_inner);
            // Dropping a later payload could unwind.
            if first.is_none() { *first = Some(payload) } else { std::mem::forget(payload) }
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
    fn offer(&'static self, share: usize) -> bool {
        let if_free = |state| (state <= PARKED).then_some(share);
        let Ok(state) = self.mailbox.fetch_update(AcqRel, Relaxed, if_free) else { return false };
        let cpu = current_cpu().unwrap_or(usize::MAX);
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

    /// Only for the thread that serves this mailbox.
    fn take_offer(&self) {
        let share = self.mailbox.load(Relaxed);
        if share != IDLE && self.mailbox.compare_exchange(share, share + TAKEN, Acquire, Relaxed).is_ok() {
            // SAFETY: The caller keeps a share alive until its mailbox no longer says `TAKEN`.
            unsafe { &*with_exposed_provenance::<Share>(share) }.work();
            self.mailbox.store(IDLE, Release);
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
                self.take_offer();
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
fn spin_until(mut is_ready: impl FnMut() -> bool, patience: Duration) -> bool {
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
