//! Products that trade a third of their multiplications for additions, where a core has adders beside its FMA units.
//!
//! Two steps of depth need one multiplication, since `(a0 + b1)(a1 + b0) = a0 b0 + a1 b1 + a0 a1 + b0 b1`, and
//! each of the two spare terms belongs to a row or to a column alone. A plain step follows each pair, which keeps
//! both kinds of unit busy. Every other pair is negated, so that spare terms of one sign do not pile up.
//!
//! The sums round about as plain ones do only if rows and columns are of one size, so both are scaled by powers
//! of two. A row that would still lose precision takes plain steps. That depends on the row alone.

mod balance;
#[cfg(test)]
mod tests;

use std::array;
use std::cell::Cell;
use std::ops::Range;

pub(super) use balance::Pairing;

use super::Matrix;
use super::grid::gcd;
use super::output::{LINE_LEN, Output, Place, load, prefetch};
use super::pack::ranges;
use super::product::Product;
use super::sparse;
use super::tile::panel_vectors;
use crate::Threads;
use crate::isa::{Vectors, with_vectors};
use crate::scratch::with_scratch;
use crate::threads::MIN_TASK_NANOS;

/// Fewer rows are bound by the fetching of weights.
pub(super) const MIN_ROWS: usize = 12;

/// The rows in a tile. Two steps of weights and the two sums leave registers for no more.
pub(crate) const HEIGHT: usize = 4;

/// The steps after which their pattern repeats: a pair, a plain step, a negated pair and a plain step.
const PERIOD: usize = 6;

/// The rows of a task stay in L2 while the weights pass once.
const TASK_LEN: usize = 48 << 10;
const TASK_ROWS: Range<usize> = 32..128;

/// The columns that go to the epilogue's hook at once.
const FINISH_COLUMNS: usize = 256;

thread_local!(static ROWS: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

/// The most depth in a block of weights that stays in L1. It is whole periods and whole vectors.
const fn block_depth<S: Vectors>() -> usize {
    if S::LANES > 8 { 96 } else { 192 }
}

#[derive(Clone, Copy)]
struct Row {
    index: usize,
    /// A power of two that brings it to the size of the weights.
    scale: f32,
    /// The sum of its spare terms, once it is scaled.
    spare: f32,
}

/// # Safety
/// The product must be that of `a`, whose rows are contiguous, with the `panels` that `pairing` describes.
pub(super) unsafe fn multiply(
    threads: Threads,
    product: &Product,
    a: Matrix,
    panels: &[f32],
    pairing: Pairing,
) {
    let layout = product.layout;
    let nanos = a.rows.saturating_mul(layout.len()) / (6 * layout.lanes);
    let workers = threads.count().min(nanos / MIN_TASK_NANOS).max(1);
    let most_rows = (TASK_LEN / layout.depth).clamp(TASK_ROWS.start, TASK_ROWS.end);
    let row_parts = match a.rows / TASK_ROWS.start {
        parts if parts >= workers => a.rows.div_ceil(most_rows).next_multiple_of(workers),
        parts => a.rows.div_ceil(TASK_ROWS.end).max(parts),
    };
    let (tiles, all_panels) = (a.rows.div_ceil(HEIGHT), layout.columns.div_ceil(layout.width));
    let column_parts = (workers / gcd(workers, row_parts)).min(all_panels);
    let row = |part: usize| a.rows.min(part * tiles / row_parts * HEIGHT);
    let column = |part: usize| layout.columns.min(part * all_panels / column_parts * layout.width);
    threads.for_each(row_parts * column_parts, |index| {
        let (row_part, column_part) = (index % row_parts, index / row_parts);
        let (rows, columns) =
            (row(row_part)..row(row_part + 1), column(column_part)..column(column_part + 1));
        let task = Task { product, a, panels, pairing };
        // SAFETY: As the caller promised, and each output is given to one task.
        with_vectors!(product.isa, simd => unsafe { task.run(simd, rows, columns) });
    });
}

struct Task<'a> {
    product: &'a Product<'a>,
    a: Matrix<'a>,
    panels: &'a [f32],
    pairing: Pairing<'a>,
}

/// Copies of a task's rows, in whole tiles. Each block of depth holds all of them, [`block_depth`] apart.
struct Copies<'a> {
    rows: &'a [Row],
    /// So many of the first rows take paired steps.
    paired: usize,
    values: &'a [f32],
    /// The depth in use of each block but the last.
    depth: usize,
}

impl Task<'_> {
    unsafe fn run<S: Vectors>(&self, simd: S, own: Range<usize>, columns: Range<usize>) {
        let Product { isa, layout, output, .. } = *self.product;
        let [mut rows, mut plain] = [(); 2].map(|()| Vec::with_capacity(own.len() + 2 * HEIGHT));
        simd.enable(
            #[inline(always)]
            || {
                for index in own.clone() {
                    match self.pairing.balance(simd, self.a.row(index)) {
                        Some((scale, spare)) => rows.push(Row { index, scale, spare }),
                        None => plain.push(Row { index, scale: 1.0, spare: 0.0 }),
                    }
                }
            },
        );
        if rows.is_empty() {
            // SAFETY: As the caller promised. Weights that can be paired are finite.
            return unsafe {
                match sparse::pays(isa, self.a.part(own.clone(), 0..layout.depth), layout) {
                    true => sparse::compute(self.product, self.a, self.panels, own, columns),
                    false => self.product.compute(own, columns),
                }
            };
        }
        for rows in [&mut rows, &mut plain] {
            if let Some(&last) = rows.last() {
                rows.resize(rows.len().next_multiple_of(HEIGHT), last);
            }
        }
        let paired = rows.len();
        rows.append(&mut plain);

        let (stride, blocks) = (block_depth::<S>(), layout.depth.div_ceil(block_depth::<S>()));
        let depth = layout.depth.div_ceil(blocks).next_multiple_of(8 * PERIOD);
        with_scratch(&ROWS, rows.len() * (layout.width + blocks * stride), |scratch| {
            let (sums, values) = scratch.split_at_mut(rows.len() * layout.width);
            simd.enable(
                #[inline(always)]
                || self.copy(simd, &rows, depth, values),
            );
            let copies = Copies { rows: &rows, paired, values, depth };
            for columns in ranges(columns, FINISH_COLUMNS) {
                for panel in ranges(columns.clone(), layout.width) {
                    macro_rules! widths {
                        ($($vectors:literal)*) => {
                            match panel.len().div_ceil(S::LANES) {
                                // SAFETY: The panel's outputs are this task's.
                                $($vectors => if const { $vectors <= panel_vectors::<S>() } {
                                    simd.enable(#[inline(always)] || unsafe {
                                        self.panel::<S, $vectors>(simd, &copies, panel, sums)
                                    })
                                })*
                                _ => unreachable!("no panel has this width"),
                            }
                        };
                    }
                    widths!(1 2 3 4);
                }
                // SAFETY: These are the task's outputs.
                unsafe { output.finish(own.clone(), columns) };
            }
        });
    }

    #[inline(always)]
    fn copy<S: Vectors>(&self, simd: S, rows: &[Row], depth: usize, copies: &mut [f32]) {
        for (position, row) in rows.iter().enumerate() {
            let scale = simd.splat_f32s(row.scale);
            for (block, values) in self.a.row(row.index).chunks(depth).enumerate() {
                let copy = &mut copies[(block * rows.len() + position) * block_depth::<S>()..];
                let ((vectors, rest), copy) = (S::as_simd_f32s(values), S::as_mut_simd_f32s(copy).0);
                for (to, &from) in copy.iter_mut().zip(vectors) {
                    *to = simd.mul_f32s(from, scale);
                }
                if !rest.is_empty() {
                    copy[vectors.len()] = simd.mul_f32s(simd.load_first(rest), scale);
                }
            }
        }
    }

    /// Takes all rows through one panel of `V` vectors. `partial` keeps their sums from block to block.
    #[inline(always)]
    unsafe fn panel<S: Vectors, const V: usize>(
        &self,
        simd: S,
        copies: &Copies,
        columns: Range<usize>,
        partial: &mut [f32],
    ) {
        let (output, all_depth, width) = (self.product.output, self.product.layout.depth, V * S::LANES);
        let place = |row: &Row| Place {
            offset: row.index * output.row_stride + columns.start,
            column: columns.start,
            rows: 1,
            last_lanes: columns.len() - (V - 1) * S::LANES,
        };
        let spares = S::as_simd_f32s(&self.pairing.spares[columns.start..][..width]).0;
        let partial: &mut [[[S::f32s; V]; HEIGHT]] =
            S::as_mut_simd_f32s(partial).0.as_chunks_mut().0.as_chunks_mut().0;
        let (tiles, mut values) = (copies.rows.as_chunks::<HEIGHT>().0, copies.values.as_ptr());
        for depth in ranges(0..all_depth, copies.depth) {
            let weights = self.panels[columns.start * all_depth + depth.start * width..].as_ptr();
            // The tiles share the fetching of the next block, which follows this one.
            let share = (PERIOD * width).div_ceil(tiles.len()).min(width.max(LINE_LEN));
            let mut ahead = weights.wrapping_add(depth.len() * width);
            for (index, (rows, partial)) in tiles.iter().zip(&mut *partial).enumerate() {
                let is_paired = index * HEIGHT < copies.paired;
                let mut tile = Tile { simd, sums: [[simd.splat_f32s(0.0); V]; HEIGHT], values, weights };
                if depth.start > 0 {
                    tile.sums = *partial;
                } else if is_paired {
                    for (sums, row) in tile.sums.iter_mut().zip(rows) {
                        for (sum, &spare) in sums.iter_mut().zip(spares) {
                            *sum = simd.sub_f32s(simd.splat_f32s(-row.spare), spare);
                        }
                    }
                }
                if depth.end == all_depth {
                    for row in rows {
                        output.prefetch::<S, 1, V>(simd, &place(row));
                    }
                }
                let periods = if is_paired { depth.len() / PERIOD } else { 0 };
                // SAFETY: The block has so many steps, in the copies and in the panel.
                unsafe {
                    for _ in 0..periods {
                        prefetch(simd, ahead, width);
                        ahead = ahead.wrapping_add(share);
                        tile.pair::<false>();
                        tile.step();
                        tile.pair::<true>();
                        tile.step();
                    }
                    for _ in periods * PERIOD / 2..depth.len() / 2 {
                        tile.step();
                        tile.step();
                    }
                    if depth.len() % 2 == 1 {
                        tile.step();
                    }
                }
                *partial = tile.sums;
                values = values.wrapping_add(HEIGHT * block_depth::<S>());
                if depth.end == all_depth {
                    for (row, sums) in rows.iter().zip(partial) {
                        // SAFETY: The row's place is the caller's.
                        unsafe { write(simd, &output, &place(row), *sums, row.scale) };
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn write<S: Vectors, const V: usize>(
    simd: S,
    output: &Output,
    place: &Place,
    mut sums: [S::f32s; V],
    scale: f32,
) {
    // Negating the exponent gives the reciprocal of a power of two.
    let unscale = simd.splat_f32s(f32::from_bits(2 * 1_f32.to_bits() - scale.to_bits()));
    for sum in &mut sums {
        *sum = simd.mul_f32s(*sum, unscale);
    }
    // SAFETY: As the caller promised.
    unsafe { output.write(simd, place, [sums], true) };
}

/// Sums in registers, and where their next step is.
struct Tile<S: Vectors, const V: usize> {
    simd: S,
    sums: [[S::f32s; V]; HEIGHT],
    values: *const f32,
    weights: *const f32,
}

impl<S: Vectors, const V: usize> Tile<S, V> {
    /// Takes the next `N` steps of weights, and the start of their values.
    #[inline(always)]
    unsafe fn advance<const N: usize>(&mut self) -> ([[S::f32s; V]; N], *const f32) {
        let mut weights = [[self.simd.splat_f32s(0.0); V]; N];
        for vector in weights.as_flattened_mut() {
            // SAFETY: The caller's steps exist.
            *vector = unsafe { load(self.simd, self.weights, S::LANES) };
            self.weights = self.weights.wrapping_add(S::LANES);
        }
        let values = self.values;
        self.values = values.wrapping_add(N);
        (weights, values)
    }

    #[inline(always)]
    unsafe fn step(&mut self) {
        // SAFETY: The caller's step exists.
        let (simd, ([weights], values)) = (self.simd, unsafe { self.advance() });
        for (row, sums) in self.sums.iter_mut().enumerate() {
            // SAFETY: As above.
            let value = simd.splat_f32s(unsafe { *values.add(row * block_depth::<S>()) });
            for (sum, &weight) in sums.iter_mut().zip(&weights) {
                *sum = simd.accumulate::<false>(*sum, value, weight);
            }
        }
    }

    #[inline(always)]
    unsafe fn pair<const NEGATED: bool>(&mut self) {
        // SAFETY: The caller's steps exist.
        let (simd, ([b0, b1], values)) = (self.simd, unsafe { self.advance() });
        for (row, sums) in self.sums.iter_mut().enumerate() {
            // SAFETY: As above.
            let [a0, a1]: [f32; 2] = array::from_fn(|k| unsafe { *values.add(row * block_depth::<S>() + k) });
            let (a0, a1) = (simd.splat_f32s(a0), simd.splat_f32s(a1));
            for (vector, sum) in sums.iter_mut().enumerate() {
                let (x, y) = match NEGATED {
                    true => (simd.sub_f32s(a0, b1[vector]), simd.sub_f32s(a1, b0[vector])),
                    false => (simd.add_f32s(a0, b1[vector]), simd.add_f32s(a1, b0[vector])),
                };
                *sum = simd.accumulate::<NEGATED>(*sum, x, y);
            }
        }
    }
}
