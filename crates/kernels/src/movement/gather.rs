use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tensor::{Tensor, dispatch};

use super::BYTES_PER_NANO;
use super::runs::with_copier;
use crate::Threads;

/// Tables over this many bytes are not likely to be in cache, so rows are fetched some way ahead.
const LARGE_TABLE: usize = 256 << 10;
const AHEAD: usize = 12;

/// A source of `[batch, outer, size, inner]` elements, whose third axis is indexed.
#[derive(Clone, Copy, Debug)]
pub struct Gather {
    pub element_size: usize,
    pub batch: usize,
    pub outer: usize,
    pub size: usize,
    pub inner: usize,
}

/// The first index that is negative, or not below the size of the axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadIndex {
    /// Among all the indices, in row-major order.
    pub position: usize,
    pub value: i64,
}

/// Fills `out`, of `[batch, outer, n, inner]` elements, given `[batch, n]` indices.
///
/// # Panics
/// If the indices are not `int16`, `int32` or `int64`, or the lengths do not agree.
pub fn gather(
    threads: Threads,
    sizes: &Gather,
    source: &[u8],
    indices: &Tensor,
    out: &mut [u8],
) -> Result<(), BadIndex> {
    let row_bytes = sizes.inner * sizes.element_size;
    assert_eq!(
        Some(source.len()),
        [sizes.batch, sizes.outer, sizes.size].into_iter().try_fold(row_bytes, usize::checked_mul)
    );
    assert_eq!(
        Some(out.len()),
        [sizes.outer, indices.len()].into_iter().try_fold(row_bytes, usize::checked_mul)
    );
    dispatch!(indices.dtype(), [i16, i32, i64],
        T => gather_rows::<T>(threads, sizes, source, bytemuck::cast_slice(indices.bytes()), out),
        _ => panic!("indices cannot be {}", indices.dtype()))
}

fn gather_rows<T: Copy + Into<i64> + Sync>(
    threads: Threads,
    sizes: &Gather,
    source: &[u8],
    indices: &[T],
    out: &mut [u8],
) -> Result<(), BadIndex> {
    let Gather { batch, outer, size, .. } = *sizes;
    let row_bytes = sizes.inner * sizes.element_size;
    let bad = |position: usize| BadIndex { position, value: indices[position].into() };
    if out.is_empty() {
        let position = indices.iter().position(|&index| index.into() as u64 >= size as u64);
        return position.map_or(Ok(()), |position| Err(bad(position)));
    }
    let per_batch = if batch == 1 { indices.len() } else { indices.len() / batch };
    assert_eq!(per_batch * batch, indices.len());
    let table_bytes = size * row_bytes;

    let first_bad = AtomicUsize::new(usize::MAX);
    let nanos =
        out.len() / BYTES_PER_NANO + outer * indices.len() * if table_bytes > LARGE_TABLE { 4 } else { 1 };
    threads.for_each_chunk(out, row_bytes, nanos, |first, mut out| {
        let (mut table, mut skipped) = (0, 0);
        if first > 0 {
            (table, skipped) = (first / row_bytes / per_batch, first / row_bytes % per_batch);
        }
        while !out.is_empty() {
            let position = if batch == 1 { 0 } else { table / outer * per_batch } + skipped;
            let left = per_batch - skipped;
            let count = if left * row_bytes <= out.len() { left } else { out.len() / row_bytes };
            let rows = &source[table * table_bytes..][..table_bytes];
            if let Err(row) = look_up(rows, size, row_bytes, &indices[position..][..count], out) {
                first_bad.fetch_min(position + row, Relaxed);
                return;
            }
            (out, table, skipped) = (&mut out[count * row_bytes..], table + 1, 0);
        }
    });
    match first_bad.into_inner() {
        usize::MAX => Ok(()),
        position => Err(bad(position)),
    }
}

/// Copies the indexed rows of a table to the start of `out`, or gives the position of a bad index.
#[inline(never)]
fn look_up<T: Copy + Into<i64>>(
    table: &[u8],
    size: usize,
    row_bytes: usize,
    indices: &[T],
    out: &mut [u8],
) -> Result<(), usize> {
    assert!(table.len() == size * row_bytes && out.len() >= indices.len() * row_bytes);
    let coming = if table.len() > LARGE_TABLE { indices.get(AHEAD..).unwrap_or_default() } else { &[] };
    let row_at = |index: T| table.as_ptr().wrapping_add((index.into() as usize).wrapping_mul(row_bytes));
    // SAFETY: Each index is checked just before its row is read, and `out` has a row for each.
    unsafe {
        with_copier!(row_bytes, copy => for (position, &index) in indices.iter().enumerate() {
            if let Some(&index) = coming.get(position) {
                prefetch(row_at(index), row_bytes.min(256));
            }
            if index.into() as u64 >= size as u64 {
                return Err(position);
            }
            copy(row_at(index), out.as_mut_ptr().add(position * row_bytes), row_bytes);
        });
    }
    Ok(())
}

/// Asks for the cache lines of a run. Any address will do, since nothing is read.
#[inline(always)]
pub fn prefetch(start: *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(64) + 1 {
        let address = start.wrapping_add((line * 64).min(bytes.wrapping_sub(1)));
        #[cfg(target_arch = "x86_64")]
        // SAFETY: Every x86-64 has the instruction, and it cannot fault.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: The instruction is only a hint, and cannot fault.
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }
}
