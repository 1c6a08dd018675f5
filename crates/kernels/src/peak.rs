//! The most that this machine can do, to set a kernel's speed beside.

use std::hint::black_box;
use std::time::Instant;

use crate::isa::{Vectors, vectorized};
use crate::{Isa, Threads};

/// Independent sums, enough to keep every FMA unit busy.
const CHAINS: usize = 12;
const STEPS: usize = 1 << 14;
/// More than any core's share of a cache.
const MEMORY_BYTES: usize = 256 << 20;
const TASKS: usize = 64;

/// Floating-point operations per second, with nothing to load.
pub fn arithmetic(isa: Isa, threads: Threads) -> f64 {
    #[inline(always)]
    fn multiply<S: Vectors>(simd: S) {
        let half = black_box(simd.splat_f32s(0.5));
        let mut sums = black_box([half; CHAINS]);
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = simd.fma(*sum, half, half);
            }
        }
        black_box(&{ sums });
    }
    let operations = TASKS * STEPS * CHAINS * 2 * isa.lanes();
    best_rate(operations, 20, || threads.for_each(TASKS, |_| vectorized!(isa, simd => multiply(simd))))
}

/// Bytes per second, read from main memory.
pub fn bandwidth(isa: Isa, threads: Threads) -> f64 {
    #[inline(always)]
    fn read(words: &[u64]) {
        black_box(words.iter().fold(0, |all, word| all | word));
    }
    let words = vec![1_u64; MEMORY_BYTES / size_of::<u64>()];
    let part = |task: usize| &words[task * words.len() / TASKS..][..words.len() / TASKS];
    best_rate(MEMORY_BYTES, 4, || threads.for_each(TASKS, |task| vectorized!(isa, _simd => read(part(task)))))
}

fn best_rate(amount: usize, tries: usize, work: impl Fn()) -> f64 {
    let rate = |_| {
        let start = Instant::now();
        work();
        amount as f64 / start.elapsed().as_secs_f64()
    };
    (0..tries).map(rate).fold(0.0, f64::max)
}
