//! Products of the types other than `f32`, in plain code that is vectorized for each instruction set.

use std::num::Wrapping;
use std::slice;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_traits::Num;
use tensor::{DType, Result, Tensor, bail, ensure};

use super::Batched;
use super::pack::ranges;
use crate::isa::opaque;
use crate::threads::SharedPointer;
use crate::{Isa, Threads};

/// The sums that are kept in registers.
const TILE_ROWS: usize = 4;
const TILE_COLUMNS: usize = 16;
/// The rows of a panel of `b`, which stays in L1 while those of `a` pass over it.
const PANEL_DEPTH: usize = 128;
/// The rows of `a` that pass over one panel.
const BAND_ROWS: usize = 128;

/// As [`super::multiply_batched`], for `f32`, `f64`, complex numbers and integers, which wrap.
pub fn multiply_batched_any(
    isa: Isa,
    threads: Threads,
    shape: &Batched,
    a: &Tensor,
    b: &Tensor,
    out: &mut Tensor,
) -> Result<()> {
    let dtype = out.dtype();
    ensure!(
        a.dtype() == dtype && b.dtype() == dtype,
        "cannot multiply {} by {} into {dtype}",
        a.dtype(),
        b.dtype()
    );
    let multiply = match dtype {
        DType::F32 => multiply::<f32, 1>,
        DType::F64 => multiply::<f64, 1>,
        DType::C64 => multiply::<f32, 2>,
        DType::C128 => multiply::<f64, 2>,
        // Wrapping arithmetic gives the same bits with or without a sign.
        DType::I8 | DType::U8 => multiply::<Wrapping<u8>, 1>,
        DType::I16 | DType::U16 => multiply::<Wrapping<u16>, 1>,
        DType::I32 | DType::U32 => multiply::<Wrapping<u32>, 1>,
        DType::I64 | DType::U64 => multiply::<Wrapping<u64>, 1>,
        _ => bail!("cannot multiply matrices of {dtype}"),
    };
    multiply(isa, threads, shape, a.bytes(), b.bytes(), out.bytes_mut());
    Ok(())
}

/// A complex number has two `PARTS`. Its product is a real one of twice the depth, over the rows of `b` and of `i b`.
fn multiply<T: Pod + Num + Send + Sync, const PARTS: usize>(
    isa: Isa,
    threads: Threads,
    shape: &Batched,
    a: &[u8],
    b: &[u8],
    out: &mut [u8],
) {
    let (a, b, out): (&[T], &[T], &mut [T]) = (cast_slice(a), cast_slice(b), cast_slice_mut(out));
    let Batched { rows, depth, columns, a_strides, b_strides, out_row_stride, .. } = *shape;
    let all_rows = shape.checked_count(a.len() / PARTS, b.len() / PARTS, out.len() / PARTS) * rows;
    let (out, nanos) =
        (SharedPointer(out.as_mut_ptr()), (all_rows * columns).saturating_mul(depth * PARTS * PARTS) / 16);
    // Each task packs all of `b`, which a few rows do not repay.
    let unit = if all_rows == rows {
        (rows / threads.count()).clamp(8 * TILE_ROWS, BAND_ROWS)
    } else {
        rows.clamp(1, BAND_ROWS)
    };
    threads.for_each_range(all_rows.div_ceil(unit), nanos, |units| {
        let (task, mut panel) =
            (units.start * unit..all_rows.min(units.end * unit), [[T::zero(); TILE_COLUMNS]; PANEL_DEPTH]);
        for product in task.start / rows..task.end.div_ceil(rows) {
            let [a_start, b_start, out_start] = shape.offsets(product);
            let own_rows = task.start.saturating_sub(product * rows)..rows.min(task.end - product * rows);
            let blocks = ranges(own_rows, BAND_ROWS).flat_map(|band| {
                ranges(0..depth.max(1), PANEL_DEPTH / PARTS).map(move |steps| (band.clone(), steps))
            });
            for (band, steps) in blocks {
                for own in ranges(0..columns, TILE_COLUMNS / PARTS) {
                    let panel = &mut panel[..steps.len().min(depth) * PARTS];
                    for (lines, step) in panel.as_chunks_mut::<PARTS>().0.iter_mut().zip(steps.clone()) {
                        pack(
                            lines,
                            &b[(b_start + step * b_strides[0] + own.start * b_strides[1]) * PARTS..],
                            b_strides[1],
                            own.len(),
                        );
                    }
                    for first in band.clone().step_by(TILE_ROWS) {
                        let row = |index: usize| {
                            a_start
                                + (first + index).min(band.end - 1) * a_strides[0]
                                + steps.start * a_strides[1]
                        };
                        let starts = std::array::from_fn(|index| row(index) * PARTS);
                        // SAFETY: `checked_count` found all elements of `a` within it.
                        let sums = isa.run(
                            #[inline(always)]
                            || unsafe { tile::<T, PARTS>(a, starts, a_strides[1] * PARTS, panel) },
                        );
                        for (row, sums) in (first..band.end).zip(&sums) {
                            let start = (out_start + row * out_row_stride + own.start) * PARTS;
                            // SAFETY: The row lies in the output, overlaps no other, and is this task's.
                            let results =
                                unsafe { slice::from_raw_parts_mut(out.get().add(start), own.len() * PARTS) };
                            results.iter_mut().zip(sums).for_each(|(result, &sum)| {
                                *result = if steps.start == 0 { sum } else { *result + sum }
                            });
                        }
                    }
                }
            }
        }
    });
}

#[inline(always)]
fn pack<T: Copy + Num, const PARTS: usize>(
    lines: &mut [[T; TILE_COLUMNS]; PARTS],
    row: &[T],
    stride: usize,
    count: usize,
) {
    // What lies past `count` gives sums that are not stored.
    if let (1, Some(whole)) = (stride, row.first_chunk()) {
        lines[0] = *whole;
    } else {
        (0..count * PARTS).for_each(|at| lines[0][at] = row[at / PARTS * stride * PARTS + at % PARTS]);
    }
    if let [line, turned] = &mut lines[..] {
        *turned = std::array::from_fn(|at| if at % 2 == 0 { T::zero() - line[at + 1] } else { line[at - 1] });
    }
}

/// # Safety
/// From each of the `starts`, `a` must have `PARTS` values at each `stride`, as many in all as the panel has rows.
#[inline(always)]
unsafe fn tile<T: Copy + Num, const PARTS: usize>(
    a: &[T],
    starts: [usize; TILE_ROWS],
    stride: usize,
    panel: &[[T; TILE_COLUMNS]],
) -> [[T; TILE_COLUMNS]; TILE_ROWS] {
    let mut sums = [[T::zero(); TILE_COLUMNS]; TILE_ROWS];
    for (step, line) in panel.iter().enumerate() {
        // Otherwise the compiler makes vectors along the steps or the rows, and gathers their lanes one by one.
        let offset = opaque(step / PARTS * stride + step % PARTS);
        macro_rules! rows {
            ($($row:literal)*) => {$(
                // SAFETY: As the caller promises.
                let factor = unsafe { *a.get_unchecked(starts[$row] + offset) };
                for column in 0..TILE_COLUMNS {
                    sums[$row][column] = sums[$row][column] + factor * line[column];
                }
            )*};
        }
        rows!(0 1 2 3);
    }
    sums
}
