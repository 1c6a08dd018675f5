//! Products of one row each, as when one query attends to cached keys and values, and batches of tiny matrices.
//!
//! One row does not repay blocking. Where their right operands are interleaved, as in a cache that grows along
//! its first axis, several products advance together, so that memory is read in order.

use std::ops::Range;

use super::Batched;
use super::output::{load, store};
use super::pack::ranges;
use crate::isa::{Vectors, vectorized};
use crate::threads::{MIN_TASK_NANOS, SharedPointer};
use crate::{Isa, Threads};

/// The products that advance together.
const GROUP: usize = 16;

/// The lines of the right operand that a product reads in its turn.
const LINES: usize = 4;

/// Whether there are enough products, for their size, that none needs to be split between threads.
fn are_many(shape: &Batched, count: usize) -> bool {
    count >= if shape.depth * shape.columns <= 1 << 16 { 2 } else { 32 }
}

fn are_tiny(shape: &Batched, count: usize) -> bool {
    let &Batched { rows, depth, columns, b_strides, .. } = shape;
    count >= GROUP * 2
        && rows <= 8
        && (2..=8).contains(&depth)
        && columns <= 16
        && b_strides[0] > 1
        && b_strides[1] == 1
}

/// Whether [`multiply`] takes `count` products of this shape.
pub(super) fn pays(shape: &Batched, count: usize) -> bool {
    let &Batched { rows, depth, columns, a_strides, b_strides, .. } = shape;
    let suits = match b_strides {
        [1, _] => depth >= 8 && (columns >= LINES || are_many(shape, count)),
        [_, 1] => columns >= 8 && depth > 0 && are_many(shape, count),
        _ => false,
    };
    a_strides[1] == 1 && (rows == 1 && suits || are_tiny(shape, count))
}

/// # Safety
/// [`pays`] must hold, all elements must lie in the slices, and no two outputs may share a place.
pub(super) unsafe fn multiply(
    isa: Isa,
    threads: Threads,
    shape: &Batched,
    count: usize,
    [a, b]: [&[f32]; 2],
    out: &mut [f32],
) {
    let &Batched { rows, depth, columns, a_strides, b_strides, out_row_stride, .. } = shape;
    let (is_dots, out) = (b_strides[0] == 1, SharedPointer(out.as_mut_ptr()));
    let (lines, len, stride) =
        if is_dots { (columns, depth, b_strides[1]) } else { (depth, columns, b_strides[0]) };
    let group = if stride > len || are_tiny(shape, count) { GROUP } else { 1 };
    let turn = if stride > len { LINES } else { lines };
    let run = |own: Range<usize>, lines: Range<usize>| {
        for products in ranges(own, group) {
            let mut offsets = [[0; 3]; GROUP];
            offsets
                .iter_mut()
                .zip(products.clone())
                .for_each(|(offsets, index)| *offsets = shape.offsets(index));
            vectorized!(isa, simd => for lines in ranges(lines.clone(), turn) {
                for &[first, start, to] in &offsets[..products.len()] {
                    for index in 0..rows {
                        let (row, out) = (a[first + index * a_strides[0]..].as_ptr(), out.get().wrapping_add(to + index * out_row_stride));
                        let product = Product { row, start: b[start..].as_ptr(), stride, len, out };
                        // SAFETY: As the caller promised, and each output is in one range.
                        unsafe { if is_dots { product.dots(simd, lines.clone()) } else { product.combine(simd, lines.clone()) } }
                    }
                }
            });
        }
    };
    let nanos = (rows * depth * columns.max(8) / 8).saturating_mul(count);
    if !are_many(shape, count) {
        return threads.for_each_range(lines, nanos, |lines| run(0..count, lines));
    }
    // One share for each thread, since smaller ones would read shorter runs.
    let parts = threads.count().min(nanos / MIN_TASK_NANOS).clamp(1, count);
    threads.for_each(parts, |part| run(part * count / parts..(part + 1) * count / parts, 0..lines));
}

/// A row, and a right operand as contiguous lines of `len` values.
struct Product {
    row: *const f32,
    start: *const f32,
    stride: usize,
    len: usize,
    out: *mut f32,
}

impl Product {
    /// For lines that are columns.
    #[inline(always)]
    unsafe fn dots<S: Vectors>(&self, simd: S, lines: Range<usize>) {
        for lines in ranges(lines, LINES) {
            let (mut sums, mut starts) = ([simd.splat_f32s(0.0); LINES], [self.start; LINES]);
            for (index, start) in starts.iter_mut().enumerate() {
                *start = start.wrapping_add((lines.start + index).min(lines.end - 1) * self.stride);
            }
            let whole = self.len - self.len % S::LANES;
            // SAFETY: The vectors lie in the row and the lines, and each line has an output.
            unsafe {
                for vector in 0..whole / S::LANES {
                    self.add_lanes(simd, &mut sums, &starts, vector * S::LANES, S::LANES);
                }
                if whole < self.len {
                    self.add_lanes(simd, &mut sums, &starts, whole, self.len - whole);
                }
                for (index, sum) in sums.into_iter().enumerate() {
                    self.out.add((lines.start + index).min(lines.end - 1)).write(simd.reduce_sum_f32s(sum));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn add_lanes<S: Vectors>(
        &self,
        simd: S,
        sums: &mut [S::f32s; LINES],
        starts: &[*const f32; LINES],
        k: usize,
        lanes: usize,
    ) {
        // SAFETY: The caller's lanes are readable.
        unsafe {
            let values = load(simd, self.row.add(k), lanes);
            for (sum, start) in sums.iter_mut().zip(starts) {
                *sum = simd.fma(values, load(simd, start.add(k), lanes), *sum);
            }
        }
    }

    /// For lines that are rows. The output holds the sums of those before `lines`.
    #[inline(always)]
    unsafe fn combine<S: Vectors>(&self, simd: S, lines: Range<usize>) {
        let mut column = 0;
        while column < self.len {
            let left = self.len - column;
            // SAFETY: So many columns are left.
            column += unsafe {
                match left / S::LANES {
                    8.. => self.combine_tile::<S, 8>(simd, &lines, column, S::LANES),
                    4.. => self.combine_tile::<S, 4>(simd, &lines, column, S::LANES),
                    2.. => self.combine_tile::<S, 2>(simd, &lines, column, S::LANES),
                    _ => self.combine_tile::<S, 1>(simd, &lines, column, left.min(S::LANES)),
                }
            };
        }
    }

    /// Returns the number of columns.
    #[inline(always)]
    unsafe fn combine_tile<S: Vectors, const V: usize>(
        &self,
        simd: S,
        lines: &Range<usize>,
        column: usize,
        lanes: usize,
    ) -> usize {
        let mut sums = [simd.splat_f32s(0.0); V];
        // SAFETY: The caller's columns lie in the lines and the output.
        unsafe {
            if lines.start > 0 {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    *sum = load(simd, self.out.add(column + vector * S::LANES), lanes);
                }
            }
            for k in lines.clone() {
                let (value, line) =
                    (simd.splat_f32s(*self.row.add(k)), self.start.add(k * self.stride + column));
                for (vector, sum) in sums.iter_mut().enumerate() {
                    *sum = simd.fma(value, load(simd, line.add(vector * S::LANES), lanes), *sum);
                }
            }
            for (vector, sum) in sums.into_iter().enumerate() {
                store(simd, self.out.add(column + vector * S::LANES), lanes, sum);
            }
        }
        V * lanes
    }
}
