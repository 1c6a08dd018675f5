//! Products that skip the zeros of the left operand, such as a ReLU leaves.
//!
//! Rows have their zeros in different places, so a tile is one row high and loads a weight for each
//! multiplication. With many rows, a block of weights therefore stays in L1 while all pass over it. The sums
//! keep their order, so they are those of the dense product.

use std::cell::Cell;
use std::ops::Range;

use super::Matrix;
use super::output::{Output, Place, load, prefetch};
use super::pack::Layout;
use super::product::{Left, Product, Right, turns_back};
use super::tile::panel_vectors;
use crate::isa::{Vectors, vectorized};
use crate::scratch::with_scratch;
use crate::threads::MIN_TASK_NANOS;
use crate::{Isa, Threads};

/// The vectors in a tile, which hide the latency of FMA.
const VECTORS: usize = 8;

/// With fewer rows than this, and more than one, bringing a block to L1 costs more than the zeros save.
const MIN_ROWS: usize = 16;

/// The rows whose partial sums are kept at one time.
const MAX_ROWS: usize = 128;

/// The rows that are looked at to judge all.
const SAMPLES: usize = 3;

thread_local! {
    static MASKS: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
}

/// The depth of a block. A row has one mask for it, and its weights take at most 24 KiB.
const fn block_depth<S: Vectors>() -> usize {
    if S::LANES > 8 { 48 } else { 64 }
}

/// A bit for each of up to 64 values that is not zero.
#[inline(always)]
fn nonzero<S: Vectors>(simd: S, values: &[f32]) -> u64 {
    let (vectors, rest) = S::as_simd_f32s(values);
    let mut mask = if rest.is_empty() { 0 } else { simd.nonzero_lanes(simd.load_first(rest)).into() };
    for &vector in vectors.iter().rev() {
        mask = mask << S::LANES | u64::from(simd.nonzero_lanes(vector));
    }
    mask
}

/// Whether [`multiply`] takes these operands, and is likely to beat the dense product.
#[inline]
pub(super) fn pays(isa: Isa, a: Matrix, layout: Layout) -> bool {
    let has_rows = a.rows == 1 || a.rows >= MIN_ROWS;
    if !has_rows || a.column_stride != 1 || layout.depth < 64 || layout.columns < VECTORS * isa.lanes() {
        return false;
    }
    let (wanted, mut samples, mut count) = (a.rows.min(SAMPLES), 0, 0);
    vectorized!(isa, simd => for sample in 0..wanted {
        let before = count;
        for values in a.row(sample * a.rows / SAMPLES).chunks(64) {
            count += nonzero(simd, values).count_ones() as usize;
        }
        // A row of padding tells nothing of the others.
        samples += usize::from(count > before);
    });
    // One row is bound by loads either way, while many would share them in a dense tile.
    count * 16 <= samples * layout.depth * if a.rows == 1 { 12 } else { 9 }
}

/// # Safety
/// [`pays`] must hold, and `packed` and `output` must fit `a` and the layout.
pub(super) unsafe fn multiply(
    isa: Isa,
    threads: Threads,
    a: Matrix,
    packed: &[f32],
    layout: Layout,
    output: Output,
) {
    let (left, right, width) = (Left::Matrix(a), Right::Packed(packed), VECTORS * layout.lanes);
    let dense = Product { isa, layout, left, right, output, first_column: 0 };
    let task = |rows: Range<usize>, columns: Range<usize>| {
        let rest = columns.end - columns.len() % width;
        let task = Task { a, packed, layout, output, rows: rows.clone(), columns: columns.start..rest };
        with_scratch(&MASKS, 2 * rows.len() * layout.depth.div_ceil(48), |masks| {
            // SAFETY: Each output is given to one task.
            vectorized!(isa, simd => unsafe { task.run(simd, bytemuck::cast_slice_mut(masks)) });
        });
        // SAFETY: As above, and a tile's width is a multiple of a panel's.
        unsafe {
            output.finish(rows.clone(), columns.start..rest);
            if rest < columns.end {
                dense.compute(rows, rest..columns.end);
            }
        }
    };
    let nanos = (a.rows + 3).saturating_mul(layout.len()) / (10 * layout.lanes);
    let (tiles, threads_worth) = (layout.columns / width, threads.count().min(nanos / MIN_TASK_NANOS).max(1));
    let (row_parts, column_parts) = match a.rows.div_ceil(MAX_ROWS) {
        parts if a.rows >= 2 * MIN_ROWS * threads_worth => (parts.next_multiple_of(threads_worth), 1),
        parts if tiles < threads_worth => (parts.max(a.rows / MIN_ROWS), tiles),
        parts => (parts, threads_worth),
    };
    let row = |part: usize| part * a.rows / row_parts;
    let column =
        |part: usize| if part == column_parts { layout.columns } else { part * tiles / column_parts * width };
    threads.for_each(row_parts * column_parts, |index| {
        let (row_part, column_part) = (index % row_parts, index / row_parts);
        task(row(row_part)..row(row_part + 1), column(column_part)..column(column_part + 1));
    });
}

struct Task<'a> {
    a: Matrix<'a>,
    packed: &'a [f32],
    layout: Layout,
    output: Output<'a>,
    rows: Range<usize>,
    /// Those of whole tiles.
    columns: Range<usize>,
}

impl Task<'_> {
    /// `masks` has room for one for each row and block.
    #[inline(always)]
    unsafe fn run<S: Vectors>(&self, simd: S, masks: &mut [u64]) {
        let (depth, width) = (self.layout.depth, VECTORS * S::LANES);
        let (blocks, rows) = (depth.div_ceil(block_depth::<S>()), self.rows.len());
        for (row, masks) in self.rows.clone().zip(masks.chunks_mut(blocks)) {
            for (mask, values) in masks.iter_mut().zip(self.a.row(row).chunks(block_depth::<S>())) {
                *mask = nonzero(simd, values);
            }
        }
        let (tiles, panel_width) = (self.columns.len() / width, panel_vectors::<S>() * S::LANES);
        let (block_len, panel_stride) = (block_depth::<S>() * panel_width, panel_width * depth);
        // A copy stays in registers while the output is written.
        let (output, first_values) = (self.output, self.a.row(self.rows.start).as_ptr());
        let backwards = rows == 1 && turns_back(self.packed[self.columns.start..].as_ptr());
        for tile in 0..tiles {
            let column = self.columns.start + width * if backwards { tiles - 1 - tile } else { tile };
            let weights = self.packed[column * depth..].as_ptr();
            let place = |offset| Place { offset, column, rows: 1, last_lanes: S::LANES };
            let first_offset = self.rows.start * output.row_stride + column;
            let mut sums = [[simd.splat_f32s(0.0); VECTORS]];
            for block in 0..blocks {
                let (weights, is_last) = (weights.wrapping_add(block * block_len), block + 1 == blocks);
                let mut values = first_values.wrapping_add(block * block_depth::<S>());
                // SAFETY: Each mask's bits stand for values of its row, which have their weights, and the places
                // lie in the task.
                unsafe {
                    if rows == 1 {
                        add_steps(simd, &mut sums[0], masks[block], values, weights, panel_stride);
                        if is_last {
                            output.write(simd, &place(first_offset), sums, true);
                        }
                        continue;
                    }
                    let mut ahead = weights.wrapping_add(if is_last {
                        width * depth - block * block_len
                    } else {
                        block_len
                    });
                    let (ahead_end, mut offset) = (ahead.wrapping_add(block_len), first_offset);
                    for &mask in masks[block..].iter().step_by(blocks).take(rows) {
                        if ahead < ahead_end {
                            for panel in 0..width / panel_width {
                                prefetch(
                                    simd,
                                    ahead.wrapping_add(panel * panel_stride),
                                    block_len / MIN_ROWS,
                                );
                            }
                            ahead = ahead.wrapping_add(block_len / MIN_ROWS);
                        }
                        let mut sums = [[simd.splat_f32s(0.0); VECTORS]];
                        if block > 0 {
                            output.read(simd, &place(offset), &mut sums);
                        }
                        add_steps(simd, &mut sums[0], mask, values, weights, panel_stride);
                        output.write(simd, &place(offset), sums, is_last);
                        (values, offset) =
                            (values.wrapping_add(self.a.row_stride), offset + output.row_stride);
                    }
                }
            }
        }
    }
}

/// Adds the product of each value that has a bit in `mask` with its row of weights.
#[inline(always)]
unsafe fn add_steps<S: Vectors>(
    simd: S,
    sums: &mut [S::f32s; VECTORS],
    mut mask: u64,
    values: *const f32,
    weights: *const f32,
    panel_stride: usize,
) {
    let panel_vectors = panel_vectors::<S>();
    while mask != 0 {
        let k = mask.trailing_zeros() as usize;
        mask &= mask - 1;
        // SAFETY: The caller's values and weights are readable.
        unsafe {
            let (value, weights) =
                (simd.splat_f32s(*values.add(k)), weights.add(k * panel_vectors * S::LANES));
            for (v, sum) in sums.iter_mut().enumerate() {
                let offset = v / panel_vectors * panel_stride + v % panel_vectors * S::LANES;
                *sum = simd.fma(value, load(simd, weights.add(offset), S::LANES), *sum);
            }
        }
    }
}
