//! The register tile: up to six rows by a few vectors of columns.

use std::array;
use std::ops::Range;

use super::Matrix;
use super::output::{LINE_LEN, Output, Place, load, prefetch};
use super::pack::Layout;
use crate::Isa;
use crate::isa::{Vectors, opaque, with_vectors};

/// The most rows in a tile.
pub(crate) const HEIGHT: usize = 6;

/// Tiles of up to this many rows are limited by loading weights, and can read them from any matrix.
pub(super) const FEW_ROWS: usize = 2;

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
pub(super) const fn panel_vectors<S: Vectors>() -> usize {
    S::REGISTERS * 3 / 4 / HEIGHT
}

/// How a tile multiplies the 32 bits in each lane, and what becomes of its sums.
pub(super) trait Multiplier<S: Vectors>: Copy {
    /// As [`Vectors::enable`].
    #[inline(always)]
    fn enable(self, simd: S, body: impl FnOnce()) {
        simd.enable(body);
    }

    fn multiply_add(self, simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s;

    /// As [`Output::prefetch`].
    #[inline(always)]
    fn prefetch<const R: usize, const V: usize>(self, simd: S, output: &Output, place: &Place) {
        output.prefetch::<S, R, V>(simd, place);
    }

    /// # Safety
    /// As [`Output::write`].
    #[inline(always)]
    unsafe fn write<const R: usize, const V: usize>(
        self,
        simd: S,
        strip: &Strip,
        place: &Place,
        sums: [[S::f32s; V]; R],
    ) {
        // SAFETY: As the caller promised.
        unsafe { strip.output.write(simd, place, sums, strip.complete) }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Floats;

impl<S: Vectors> Multiplier<S> for Floats {
    #[inline(always)]
    fn multiply_add(self, simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
        simd.fma(a, b, sum)
    }
}

/// A range of depth along which each of a tile's rows is contiguous. Depth in no run counts as zeros.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub rows: [*const f32; HEIGHT],
    pub first: usize,
    pub len: usize,
}

impl Run {
    /// The run of a tile in a matrix with contiguous rows.
    #[inline]
    pub(super) fn of_matrix(a: Matrix, first_row: usize, depth: Range<usize>) -> Self {
        let start = |row| a.data.as_ptr().wrapping_add((first_row + row) * a.row_stride + depth.start);
        Self { rows: array::from_fn(start), first: 0, len: depth.len() }
    }
}

/// What tiles fetch for later ones while they multiply. Each row has its share.
#[derive(Clone, Copy)]
pub(super) struct Prefetch {
    start: *const f32,
    row_share: usize,
    panel_stride: usize,
    /// The bytes that a row fetches in two steps of depth.
    rate: usize,
}

impl Prefetch {
    /// Stays on a valid line, since fetching from an unmapped page would walk the page tables each time.
    pub fn nothing() -> Self {
        static LINE: f32 = 0.0;
        Self { start: &LINE, row_share: 0, panel_stride: 0, rate: 0 }
    }

    /// The block of packed weights at `start`, spread over `rows` rows.
    pub fn weights(start: *const f32, layout: Layout, depth: usize, rows: usize) -> Self {
        let (row_share, panel_stride) = ((depth * layout.width).div_ceil(rows), layout.depth * layout.width);
        Self { start, row_share, panel_stride, rate: (2 * layout.width * size_of::<f32>()).div_ceil(rows) }
    }

    /// The rows of a dense `a` that come a tile later.
    pub fn rows(a: Matrix) -> Self {
        // Short rows pass so quickly that one tile ahead would be too late.
        let start = a.data.as_ptr().wrapping_add(HEIGHT * a.row_stride + 16 * LINE_LEN);
        Self { start, row_share: a.row_stride, panel_stride: 0, rate: 2 * size_of::<f32>() }
    }

    #[inline(always)]
    pub fn after_rows(self, rows: usize) -> Self {
        Self { start: self.start.wrapping_add(rows * self.row_share), ..self }
    }
}

/// A block of the right operand. `start` is its first column, `skip` rows above its first row.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub start: *const f32,
    pub skip: usize,
    pub panel_stride: usize,
    /// Given if the panels are not packed, which only tiles of [`FEW_ROWS`] allow.
    pub row_stride: Option<usize>,
}

/// Tiles of equal height, one below the other, across a block of the right operand.
pub(super) struct Strip<'a> {
    /// The runs of the first tile. Those of each next one lie `tile_stride` values further.
    pub runs: &'a [Run],
    pub tile_stride: usize,
    pub tiles: usize,
    pub height: usize,
    pub panels: Panels,
    pub prefetch: Prefetch,
    pub output: Output<'a>,
    pub first_row: usize,
    pub first_column: usize,
    pub columns: usize,
    /// Whether the output holds the sums of earlier depth, and whether no later depth follows.
    pub resume: bool,
    pub complete: bool,
    /// Whether tiles go from the last column to the first.
    pub backwards: bool,
}

/// Tiles of equal width, side by side.
struct Span {
    /// Counted from the strip's first.
    first_column: usize,
    tiles: usize,
    last_lanes: usize,
}

impl Strip<'_> {
    /// # Safety
    /// The runs, and whole vectors of the panels of `width` columns, must be readable. The outputs must be
    /// this thread's.
    pub unsafe fn multiply(&self, isa: Isa, width: usize) {
        // SAFETY: As the caller promised.
        unsafe {
            with_vectors!(isa, simd => match (width, self.height) {
                (1, 1) => simd.enable(#[inline(always)] || self.dots::<_, 1>(simd)),
                (1, _) => simd.enable(#[inline(always)] || self.dots::<_, HEIGHT>(simd)),
                _ => self.multiply_spans(simd, Floats),
            })
        }
    }

    /// # Safety
    /// As [`Self::multiply`], for panels of the set's whole width.
    pub unsafe fn multiply_spans<S: Vectors>(&self, simd: S, multiplier: impl Multiplier<S>) {
        let panel_vectors = panel_vectors::<S>();
        // Eight independent sums hide the latency of FMA, so one or two rows take several panels at once.
        let mut vectors = [8, 4].get(self.height - 1).map_or(panel_vectors, |&vectors| vectors);
        let mut first_column = 0;
        while first_column < self.columns {
            let left = self.columns - first_column;
            let mut span =
                Span { first_column, tiles: left >> (vectors * S::LANES).ilog2(), last_lanes: S::LANES };
            if left < panel_vectors * S::LANES {
                vectors = left.div_ceil(S::LANES);
                span.tiles = 1;
                span.last_lanes = left - (vectors - 1) * S::LANES;
            }
            macro_rules! shapes {
                ($($rows:literal: $($vectors:literal)*;)*) => {
                    match (self.height, vectors) {
                        $($(($rows, $vectors) => if const { $rows <= FEW_ROWS && $vectors != 3 || $vectors <= self::panel_vectors::<S>() } {
                            // SAFETY: The span lies in the strip.
                            multiplier.enable(simd, #[inline(always)] || unsafe { self.tiles::<S, $rows, $vectors>(simd, multiplier, &span) })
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
    unsafe fn tiles<S: Vectors, const R: usize, const V: usize>(
        &self,
        simd: S,
        multiplier: impl Multiplier<S>,
        span: &Span,
    ) {
        let (panel_vectors, Panels { panel_stride, skip, .. }) = (panel_vectors::<S>(), self.panels);
        let first_panel = span.first_column / (panel_vectors * S::LANES);
        let packed_stride = V.min(panel_vectors) * S::LANES;
        let row_stride = self.panels.row_stride.filter(|_| R <= FEW_ROWS).unwrap_or(packed_stride);
        let first_weights = self.panels.start.wrapping_add(first_panel * panel_stride + skip * row_stride);
        let offsets: [usize; V] =
            array::from_fn(|v| v / panel_vectors * panel_stride + v % panel_vectors * S::LANES);
        // Low tiles come one or two to a block, so each fetches more. The lowest outrun any prefetch.
        let lines = (2 * V * S::LANES).div_ceil(LINE_LEN);
        let prefetches = if R <= FEW_ROWS { 0 } else { lines.div_ceil(if R + 1 >= HEIGHT { 4 } else { 2 }) };
        let prefetch_step = (R * self.prefetch.rate).min(prefetches * LINE_LEN * size_of::<f32>());
        for tile in 0..self.tiles {
            let row_offset = (self.first_row + tile * R) * self.output.row_stride;
            for across in 0..span.tiles {
                let across = if R <= FEW_ROWS && self.backwards { span.tiles - 1 - across } else { across };
                let weights = first_weights.wrapping_add(across * V.div_ceil(panel_vectors) * panel_stride);
                let Prefetch { start: ahead, panel_stride: ahead_stride, .. } =
                    self.prefetch.after_rows(tile * R);
                let mut ahead = ahead.wrapping_add((first_panel + across) * ahead_stride);
                let column = self.first_column + span.first_column + across * V * S::LANES;
                let place =
                    Place { offset: row_offset + column, column, rows: R, last_lanes: span.last_lanes };
                let mut sums = [[simd.splat_f32s(0.0); V]; R];
                if self.resume {
                    // SAFETY: The place lies in the strip.
                    unsafe { self.output.read(simd, &place, &mut sums) };
                }
                multiplier.prefetch::<R, V>(simd, &self.output, &place);
                for run in self.runs {
                    // The loop counts up to zero from the run's end, which saves a register and a comparison.
                    let end = opaque(tile * self.tile_stride + run.len);
                    let rows: [_; R] = array::from_fn(|row| run.rows[row].wrapping_add(end));
                    let (mut weights, mut k) =
                        (weights.wrapping_add(run.first * row_stride), -(run.len as isize));
                    if run.len % 2 == 1 {
                        // SAFETY: The step lies in the run.
                        unsafe { step(simd, multiplier, &mut sums, &rows, k, weights, &offsets) };
                        (weights, k) = (weights.wrapping_add(row_stride), k + 1);
                    }
                    while k != 0 {
                        prefetch(simd, ahead, prefetches * LINE_LEN);
                        ahead = ahead.wrapping_byte_add(prefetch_step);
                        // SAFETY: Both steps lie in the run.
                        unsafe {
                            step(simd, multiplier, &mut sums, &rows, k, weights, &offsets);
                            step(
                                simd,
                                multiplier,
                                &mut sums,
                                &rows,
                                k + 1,
                                weights.add(row_stride),
                                &offsets,
                            );
                        }
                        (weights, k) = (weights.wrapping_add(2 * row_stride), k + 2);
                    }
                }
                // SAFETY: The place lies in the strip.
                unsafe { multiplier.write(simd, self, &place, sums) };
            }
        }
    }

    /// For panels of one column, with vectors along the depth. Rows past the height repeat the last one.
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
                let place = Place {
                    offset: row * self.output.row_stride + column,
                    column,
                    rows: self.height,
                    last_lanes: 1,
                };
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
pub(super) unsafe fn step<S: Vectors, const R: usize, const V: usize>(
    simd: S,
    multiplier: impl Multiplier<S>,
    sums: &mut [[S::f32s; V]; R],
    rows: &[*const f32; R],
    k: isize,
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
        let value = simd.splat_f32s(unsafe { *row.offset(k) });
        for (sum, &vector) in sums.iter_mut().zip(&vectors) {
            *sum = multiplier.multiply_add(simd, value, vector, *sum);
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
