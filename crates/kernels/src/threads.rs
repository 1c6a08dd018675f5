//! Splitting work over the process's one pool of threads.

mod helpers;
mod placement;
mod pool;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use helpers::Helpers;
use pool::Pool;

/// A task must take this long to pay for the cache misses of handing it to another core.
pub(crate) const MIN_TASK_NANOS: usize = 2_000;

/// More tasks than threads let the others make up for a thread that is late or slow.
const TASKS_PER_THREAD: usize = 8;

thread_local!(static IS_ALONE: Cell<bool> = const { Cell::new(false) });

/// How many of the pool's threads a call may use, its own included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threads {
    limit: u16,
    /// What the streams of one request share between them. It is at least `limit`.
    team: u16,
    /// What concurrent requests share between them. It is at least `team`.
    cores: u16,
}

impl Threads {
    /// The most threads that ever work on one call. Higher limits are lowered to it.
    pub const MAX: usize = 64;

    pub const ONE: Self = Self { limit: 1, team: 1, cores: 1 };

    /// Without a limit, uses as many threads as the affinity mask and the cgroup quota allow now.
    pub fn new(limit: Option<NonZeroUsize>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(Self::MAX);
        let limit = limit.map_or(cores, NonZeroUsize::get).min(Self::MAX);
        Self { limit: limit as u16, team: limit as u16, cores: cores.max(limit) as u16 }
    }

    /// Runs `body` without the pool, whatever the limits of the calls that it makes.
    pub fn alone<R>(body: impl FnOnce() -> R) -> R {
        struct Restore(bool);
        impl Drop for Restore {
            fn drop(&mut self) {
                IS_ALONE.set(self.0);
            }
        }
        let _restore = Restore(IS_ALONE.replace(true));
        body()
    }

    #[inline]
    fn uses_pool(self) -> bool {
        self.limit > 1 && !IS_ALONE.get()
    }

    pub fn limit(self) -> usize {
        self.limit.into()
    }

    /// The threads that a call would use now: fewer than the limit while other requests are running.
    #[inline]
    pub fn count(self) -> usize {
        if !self.uses_pool() {
            return 1;
        }
        match Pool::get().requests.load(Relaxed) {
            0 | 1 => self.limit.into(),
            requests => (usize::from(self.cores) / requests).clamp(1, self.limit.into()),
        }
    }

    /// The threads for one of so many streams that run at once.
    #[inline]
    pub fn shared_by(self, streams: usize) -> Self {
        if streams < 2 { self } else { Self { limit: (self.count() / streams).max(1) as u16, ..self } }
    }

    /// Counts a request as running until the guard is dropped, so that requests divide the cores.
    #[inline]
    pub fn enter(self) -> RequestGuard {
        let requests = self.uses_pool().then(|| &Pool::get().requests);
        if let Some(requests) = requests {
            requests.fetch_add(1, Relaxed);
        }
        RequestGuard(requests)
    }

    /// Calls `task` with each index below `tasks`, and returns when all calls have.
    ///
    /// Each thread starts on its own contiguous share, the same from call to call. Tasks may all run on
    /// the calling thread, so none may wait for another. A task's panic is resumed on the calling thread.
    #[inline]
    pub fn for_each(self, tasks: usize, task: impl Fn(usize) + Sync) {
        let width = if (2..=pool::MAX_TASKS).contains(&tasks) { self.count() } else { 1 };
        if width == 1 {
            (0..tasks).for_each(task);
        } else {
            Pool::get().run(self, width, tasks, &task);
        }
    }

    /// Splits `0..units` into as many ranges as pay off, given that one core needs about `nanos` for all.
    #[inline]
    pub fn for_each_range(self, units: usize, nanos: usize, task: impl Fn(Range<usize>) + Sync) {
        let worthwhile = (nanos / MIN_TASK_NANOS).min(units);
        let width = if worthwhile < 2 { 1 } else { self.count().min(worthwhile) };
        if width > 1 {
            let tasks = width * (worthwhile / width).min(TASKS_PER_THREAD);
            Pool::get().run(self, width, tasks, &|index| task(part(units, tasks, index)));
        } else if units > 0 {
            task(0..units);
        }
    }

    /// As [`Self::for_each_range`], over chunks of `items` that start at multiples of `unit` items.
    /// `task` gets the index of a chunk's first item, and the chunk.
    #[inline]
    pub fn for_each_chunk<T: Send>(
        self,
        items: &mut [T],
        unit: usize,
        nanos: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let (len, unit) = (items.len(), unit.max(1));
        if nanos < 2 * MIN_TASK_NANOS && len > 0 {
            return task(0, items);
        }
        let base = SharedPointer(items.as_mut_ptr());
        self.for_each_range(len.div_ceil(unit), nanos, |units| {
            let (start, end) = (units.start * unit, (units.end * unit).min(len));
            // SAFETY: The ranges are disjoint and lie in `items`, which stays borrowed until all are done.
            task(start, unsafe { std::slice::from_raw_parts_mut(base.get().add(start), end - start) });
        });
    }
}

/// One of `parts` nearly equal ranges that make up `0..len`.
#[inline]
fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
    let (size, longer) = (len / parts, len % parts);
    let start = |index: usize| index * size + index.min(longer);
    start(index)..start(index + 1)
}

/// See [`Threads::enter`].
#[must_use]
pub struct RequestGuard(Option<&'static AtomicUsize>);

impl Drop for RequestGuard {
    #[inline]
    fn drop(&mut self) {
        if let Some(requests) = self.0 {
            requests.fetch_sub(1, Relaxed);
        }
    }
}

/// A pointer into an output of which each task writes its own part.
pub(crate) struct SharedPointer<T>(pub *mut T);

// SAFETY: Sharing an address is harmless; whoever dereferences it must keep to a part of their own.
unsafe impl<T: Send> Sync for SharedPointer<T> {}

impl<T> SharedPointer<T> {
    /// A method, because a closure that names the field would capture the bare pointer.
    #[inline]
    pub fn get(&self) -> *mut T {
        self.0
    }
}
