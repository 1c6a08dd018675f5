//! The register tile: up to six rows by a few vectors of columns.

use std::array;

use super::output::{Output, Place, load};
use crate::Isa;
use crate::isa::{Vectors, with_vectors};

/// The most rows in a tile.
pub(crate) const HEIGHT: usize = 6;

/// Steps of depth in one round of the inner loop.
const UNROLL: usize = 4;

/// The columns in a tile, and so in a panel of weights.
#[inline]
pub(crate) fn panel_width(isa: Isa) -> usize {
    #[inline]
    fn width<S: Vectors>(_: S) -> usize {
        panel_vectors::<S>() * S::LANES
    }
    with_vectors!(isa, simd => width(simd))
}

/// The sums take three quarters of the registers.
const fn panel_vectors<S: Vectors>() -> usize {
    S::REGISTERS * 3 / 4 / HEIGHT
}

/// A range of depth along which each of a tile's rows is contiguous. Depth in no run counts as zeros.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub rows: [*const f32; HEIGHT],
    pub first: usize,
    pub len: usize,
}

/// A block of the right operand. `start` is its first column, `skip` rows above its first row.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub start: *const f32,
    pub skip: usize,
    pub panel_stride: usize,
    pub row_stride: usize,
    /// The row stride in a last panel that lacks columns.
    pub edge_row_stride: usize,
}

/// Tiles of equal height, one below the other, across a block of the right operand.
pub(super) struct Strip<'a> {
    /// The runs of the first tile. Those of each next one lie `tile_stride` values further.
    pub runs: &'a [Run],
    pub tile_stride: usize,
    pub tiles: usize,
    pub height: usize,
    pub panels: Panels,
    /// While a row is multiplied by a panel, `prefetch_share` values of the next block are fetched.
    /// The first row's lie `prefetch_offset` values after the panel's start.
    pub prefetch_offset: usize,
    pub prefetch_share: usize,
    /// The bytes that a row fetches in [`UNROLL`] steps.
    pub prefetch_rate: usize,
    pub output: Output<'a>,
    pub first_row: usize,
    pub first_column: usize,
    pub columns: usize,
    /// Whether the output holds the sums of earlier depth, and whether no later depth follows.
    pub resume: bool,
    pub complete: bool,
}

/// Tiles of equal width, side by side.
struct Span {
    /// Counted from the strip's first.
    first_column: usize,
    tiles: usize,
    row_stride: usize,
    last_lanes: usize,
}

impl Strip<'_> {
    /// The `prefetch_rate` that spreads a panel of `width` columns over `rows` rows.
    pub fn prefetch_rate(width: usize, rows: usize) -> usize {
        (UNROLL * width * size_of::<f32>()).div_ceil(rows)
    }

    /// # Safety
    /// The runs and the panels' whole vectors must be readable, and the outputs must be this thread's.
    pub unsafe fn multiply(&self, isa: Isa) {
        // SAFETY: As the caller promised.
        with_vectors!(isa, simd => unsafe { self.multiply_spans(simd) })
    }

    /// For panels of one column each, with vectors along the depth.
    ///
    /// # Safety
    /// As [`Self::multiply`].
    pub unsafe fn multiply_columns(&self, isa: Isa) {
        // SAFETY: As the caller promised.
        with_vectors!(isa, simd => simd.enable(#[inline(always)] || unsafe {
            if self.height == 1 { self.dots::<_, 1>(simd) } else { self.dots::<_, HEIGHT>(simd) }
        }))
    }

    unsafe fn multiply_spans<S: Vectors>(&self, simd: S) {
        let panel_vectors = panel_vectors::<S>();
        // Eight independent sums hide the latency of FMA, so one or two rows take several panels at once.
        let mut vectors = [8, 4].get(self.height - 1).map_or(panel_vectors, |&vectors| vectors);
        let mut first_column = 0;
        while first_column < self.columns {
            let left = self.columns - first_column;
            let mut span = Span {
                first_column,
                tiles: left >> (vectors * S::LANES).ilog2(),
                row_stride: self.panels.row_stride,
                last_lanes: S::LANES,
            };
            if left < panel_vectors * S::LANES {
                vectors = left.div_ceil(S::LANES);
                (span.tiles, span.row_stride) = (1, self.panels.edge_row_stride);
                span.last_lanes = left - (vectors - 1) * S::LANES;
            }
            macro_rules! shapes {
                ($($rows:literal: $($vectors:literal)*;)*) => {
                    match (self.height, vectors) {
                        $($(($rows, $vectors) => if const { $rows <= 2 && $vectors != 3 || $vectors <= self::panel_vectors::<S>() } {
                            // SAFETY: The span lies in the strip.
                            simd.enable(#[inline(always)] || unsafe { self.tiles::<S, $rows, $vectors>(simd, &span) })
                        })*)*
                        _ => unreachable!("no tile has this shape"),
                    }
                };
            }
            if span.tiles > 0 {
                shapes!(1: 1 2 3 4 8; 2: 1 2 3 4; 3: 1 2 3 4; 4: 1 2 3 4; 5: 1 2 3 4; 6: 1 2 3 4;);
            }
            first_column += span.tiles * vectors * S::LANES;
            vectors /= 2;
        }
    }

    #[inline(always)]
    unsafe fn tiles<S: Vectors, const R: usize, const V: usize>(&self, simd: S, span: &Span) {
        let (panel_vectors, Panels { panel_stride, skip, .. }) = (panel_vectors::<S>(), self.panels);
        let first_panel = span.first_column / (panel_vectors * S::LANES);
        let first_weights =
            self.panels.start.wrapping_add(first_panel * panel_stride + skip * span.row_stride);
        let offsets: [usize; V] =
            array::from_fn(|v| v / panel_vectors * panel_stride + v % panel_vectors * S::LANES);
        let prefetches = (UNROLL * V * S::LANES).div_ceil(64).min(UNROLL);
        let prefetch_step = (R * self.prefetch_rate).div_ceil(prefetches).min(64);
        for tile in 0..self.tiles {
            for across in 0..span.tiles {
                let weights = first_weights.wrapping_add(across * V.div_ceil(panel_vectors) * panel_stride);
                let mut ahead = weights.wrapping_add(self.prefetch_offset + tile * R * self.prefetch_share);
                let column = self.first_column + span.first_column + across * V * S::LANES;
                let place =
                    Place { row: self.first_row + tile * R, column, rows: 0..R, last_lanes: span.last_lanes };
                let mut sums = [[simd.splat_f32s(0.0); V]; R];
                if self.resume {
                    // SAFETY: The place lies in the strip.
                    unsafe { self.output.read(simd, &place, &mut sums) };
                }
                self.output.prefetch::<S, R, V>(simd, &place);
                for run in self.runs {
                    let rows: [_; R] =
                        array::from_fn(|row| run.rows[row].wrapping_add(tile * self.tile_stride));
                    let (mut weights, mut k) = (weights.wrapping_add(run.first * span.row_stride), 0);
                    while k + UNROLL <= run.len {
                        for round in 0..UNROLL {
                            // One or two rows outrun any prefetch.
                            if R > 2 && round < prefetches {
                                simd.prefetch(ahead);
                                ahead = ahead.wrapping_byte_add(prefetch_step);
                            }
                            // SAFETY: The step lies in the run.
                            unsafe { step(simd, &mut sums, &rows, k + round, weights, &offsets) };
                            weights = weights.wrapping_add(span.row_stride);
                        }
                        k += UNROLL;
                    }
                    while k < run.len {
                        // SAFETY: The step lies in the run.
                        unsafe { step(simd, &mut sums, &rows, k, weights, &offsets) };
                        (weights, k) = (weights.wrapping_add(span.row_stride), k + 1);
                    }
                }
                // SAFETY: The place lies in the strip.
                unsafe { self.output.write(simd, &place, sums, self.complete) };
            }
        }
    }

    /// Rows past the strip's height repeat its last one, and are not stored.
    #[inline(always)]
    unsafe fn dots<S: Vectors, const R: usize>(&self, simd: S) {
        let Panels { start, skip, panel_stride, .. } = self.panels;
        for tile in 0..self.tiles {
            for column in 0..self.columns {
                let mut lanes = [[simd.splat_f32s(0.0)]; R];
                for run in self.runs {
                    let weights = start.wrapping_add(column * panel_stride + skip + run.first);
                    let rows: [_; R] = array::from_fn(|row| {
                        run.rows[row.min(self.height - 1)].wrapping_add(tile * self.tile_stride)
                    });
                    let whole = run.len - run.len % S::LANES;
                    for vector in 0..whole / S::LANES {
                        // SAFETY: The vector lies in the run.
                        unsafe { dot_step(simd, &mut lanes, &rows, weights, vector * S::LANES, S::LANES) };
                    }
                    if whole < run.len {
                        // SAFETY: So do these lanes.
                        unsafe { dot_step(simd, &mut lanes, &rows, weights, whole, run.len - whole) };
                    }
                }
                let (row, column) = (self.first_row + tile * self.height, self.first_column + column);
                let place = Place { row, column, rows: 0..self.height, last_lanes: 1 };
                let mut sums = [[simd.splat_f32s(0.0)]; R];
                if self.resume {
                    // SAFETY: The place lies in the strip.
                    unsafe { self.output.read(simd, &place, &mut sums) };
                }
                for ([sum], [lanes]) in sums.iter_mut().zip(lanes) {
                    *sum = simd.add_f32s(*sum, simd.splat_f32s(simd.reduce_sum_f32s(lanes)));
                }
                // SAFETY: The place lies in the strip.
                unsafe { self.output.write(simd, &place, sums, self.complete) };
            }
        }
    }
}

/// Adds the outer product of the rows' values at `k` and one row of weights.
#[inline(always)]
unsafe fn step<S: Vectors, const R: usize, const V: usize>(
    simd: S,
    sums: &mut [[S::f32s; V]; R],
    rows: &[*const f32; R],
    k: usize,
    weights: *const f32,
    offsets: &[usize; V],
) {
    let mut vectors = [simd.splat_f32s(0.0); V];
    for (vector, &offset) in vectors.iter_mut().zip(offsets) {
        // SAFETY: The caller's weights are readable.
        *vector = unsafe { load(simd, weights.add(offset), S::LANES) };
    }
    for (sums, row) in sums.iter_mut().zip(rows) {
        // SAFETY: So are its rows.
        let value = simd.splat_f32s(unsafe { *row.add(k) });
        for (sum, &vector) in sums.iter_mut().zip(&vectors) {
            *sum = simd.fma(value, vector, *sum);
        }
    }
}

/// Adds the products of `lanes` values from `k` on, in each row and in `weights`.
#[inline(always)]
unsafe fn dot_step<S: Vectors, const R: usize>(
    simd: S,
    sums: &mut [[S::f32s; 1]; R],
    rows: &[*const f32; R],
    weights: *const f32,
    k: usize,
    lanes: usize,
) {
    // SAFETY: The caller's weights and rows are readable.
    unsafe {
        let weights = load(simd, weights.add(k), lanes);
        for ([sum], row) in sums.iter_mut().zip(rows) {
            *sum = simd.fma(load(simd, row.add(k), lanes), weights, *sum);
        }
    }
}
