//! Decides whether a call is too short to be worth releasing the GIL for.
//!
//! Input size alone cannot tell: a scalar may start a long loop. So calls are timed, and the GIL is kept only
//! after a run of quick calls, for inputs no larger than theirs.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use pyo3::Python;

/// Handing the GIL to another thread and getting it back takes longer than this.
const QUICK: Duration = Duration::from_micros(10);
const QUICK_CALLS_NEEDED: usize = 8;

/// Only read and written with the GIL held.
#[derive(Default)]
pub struct Pace {
    quick_calls: AtomicUsize,
    largest_quick_size: AtomicUsize,
}

impl Pace {
    #[inline]
    pub fn run<T: Send>(&self, py: Python, size: usize, work: impl FnOnce() -> T + Send) -> T {
        let timed = || {
            let start = Instant::now();
            (work(), start.elapsed() < QUICK)
        };
        let (calls, largest) = (self.quick_calls.load(Relaxed), self.largest_quick_size.load(Relaxed));
        let keep = calls == QUICK_CALLS_NEEDED && size <= largest;
        let (result, quick) = if keep { timed() } else { py.detach(timed) };
        if quick {
            self.record((calls + 1).min(QUICK_CALLS_NEEDED), largest.max(size));
        } else if size <= largest {
            self.record(0, 0);
        }
        result
    }

    fn record(&self, calls: usize, largest: usize) {
        self.quick_calls.store(calls, Relaxed);
        self.largest_quick_size.store(largest, Relaxed);
    }
}
