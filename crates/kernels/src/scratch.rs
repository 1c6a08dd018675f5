//! Memory that a thread keeps between calls.

use std::cell::Cell;
use std::thread::LocalKey;

use tensor::{DType, Result, Tensor};

const LINE: usize = 16;

/// A larger buffer is freed after use: the work on it dwarfs the allocation.
const MAX_KEPT: usize = 4 << 20;

/// Refuses scratch that a tensor could not have either, for kernels whose need is not bounded by their operands.
pub(crate) fn check_room(len: usize) -> Result<()> {
    if len > MAX_KEPT { Tensor::zeros(DType::F32, &[len]).map(drop) } else { Ok(()) }
}

/// Lends `len` stale values that start on a cache line.
pub(crate) fn with_scratch<R>(
    kept: &'static LocalKey<Cell<Vec<f32>>>,
    len: usize,
    body: impl FnOnce(&mut [f32]) -> R,
) -> R {
    let mut buffer = kept.take();
    if buffer.len() < len.saturating_add(LINE) {
        // A server survives a panic, and would not survive an abort.
        buffer = bytemuck::try_zeroed_vec(len.strict_add(LINE)).expect("memory for a kernel's scratch");
    }
    let start = buffer.as_ptr().addr().wrapping_neg() / size_of::<f32>() % LINE;
    let result = body(&mut buffer[start..][..len]);
    if len <= MAX_KEPT {
        kept.set(buffer);
    }
    result
}
