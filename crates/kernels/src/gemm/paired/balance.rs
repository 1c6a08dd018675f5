//! Scaling columns and rows to one size, and judging whether paired steps would then round as plain ones do.

use super::PERIOD;
use crate::Isa;
use crate::gemm::output::LINE_LEN;
use crate::gemm::pack::{Layout, ranges};
use crate::isa::{Vectors, vectorized};

/// With less depth or fewer columns, the work on each output or on each row outweighs the gain. That gain is
/// smaller with AVX2, whose 16 registers make tiles that are bound by loads.
fn min_side(layout: Layout) -> usize {
    if layout.lanes > 8 { 160 } else { 320 }
}

/// Sizes for which sums of fourth powers neither overflow nor vanish.
const SIZES: std::ops::Range<f32> = 1e-6..1e6;

/// The most by which the squares of spare terms may exceed those of independent values.
const MAX_SPARE: f32 = 16.0;

/// What follows the panels of weights that can be paired.
#[derive(Clone, Copy)]
pub(crate) struct Pairing<'a> {
    /// The root mean square to which each column was scaled.
    size: f32,
    /// For each column, what undoes that.
    pub scales: &'a [f32],
    /// For each column, the sum of its spare terms.
    pub(super) spares: &'a [f32],
    /// For each step, the mean square of its weights as a share of the usual.
    shares: &'a [f32],
    /// For each step, the sign of the pair that it starts, or zero.
    signs: &'a [f32],
}

/// The sums over a row or a column that tell how it would fare.
struct Sums<S: Vectors> {
    squares: S::f32s,
    /// Of a column, its magnitudes. Of a row, its squares times the shares of their weights.
    weighted: S::f32s,
    spare: S::f32s,
    spare_squares: S::f32s,
}

impl<S: Vectors> Sums<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        let zero = simd.splat_f32s(0.0);
        Self { squares: zero, weighted: zero, spare: zero, spare_squares: zero }
    }

    /// `term` times `weight` goes into the weighted sum.
    #[inline(always)]
    fn add(&mut self, simd: S, [value, next, sign]: [S::f32s; 3], term: S::f32s, weight: S::f32s) {
        let spare = simd.mul_f32s(simd.mul_f32s(value, sign), next);
        self.squares = simd.add_f32s(self.squares, simd.mul_f32s(value, value));
        self.weighted = simd.fma(term, weight, self.weighted);
        self.spare = simd.add_f32s(self.spare, spare);
        self.spare_squares = simd.fma(spare, spare, self.spare_squares);
    }
}

/// Whether large neighbors make no spare term that dwarfs the sum.
fn are_spares_small(squares: f32, spare_squares: f32, depth: usize) -> bool {
    spare_squares * 3.0 * depth as f32 <= MAX_SPARE * squares * squares
}

/// The nearest power of two, on a logarithmic scale, to a normal positive number.
#[inline(always)]
fn power_of_two(x: f32) -> f32 {
    f32::from_bits((x * std::f32::consts::SQRT_2).to_bits() & 0xff80_0000)
}

fn lengths(layout: Layout) -> [usize; 2] {
    [layout.columns, layout.depth].map(|len| len.next_multiple_of(LINE_LEN))
}

impl<'a> Pairing<'a> {
    /// The room that [`Self::write`] needs.
    #[inline]
    pub fn len(layout: Layout) -> usize {
        let has_room = layout.depth.min(layout.columns) >= min_side(layout);
        if has_room { LINE_LEN + 2 * lengths(layout).iter().sum::<usize>() } else { 0 }
    }

    #[inline]
    pub fn read(layout: Layout, values: &'a [f32]) -> Option<Self> {
        let (size, [columns, depth]) = (*values.first().filter(|&&size| size > 0.0)?, lengths(layout));
        let (by_column, by_step) = values[LINE_LEN..].split_at(2 * columns);
        let ((scales, spares), (shares, signs)) = (by_column.split_at(columns), by_step.split_at(depth));
        Some(Self { size, scales, spares, shares, signs })
    }

    /// Scales the columns of `panels`, if they can be paired, and writes what [`Self::read`] needs.
    pub fn write(isa: Isa, layout: Layout, panels: &mut [f32], out: &mut [f32]) {
        out.fill(0.0);
        if out.is_empty() || !isa.has_spare_adders() {
            return;
        }
        let ((size, rest), [columns, depth]) = (out.split_at_mut(LINE_LEN), lengths(layout));
        let (by_column, by_step) = rest.split_at_mut(2 * columns);
        let ((scales, spares), (shares, signs)) =
            (by_column.split_at_mut(columns), by_step.split_at_mut(depth));
        for period in signs[..layout.depth].chunks_exact_mut(PERIOD) {
            (period[0], period[PERIOD / 2]) = (1.0, -1.0);
        }
        vectorized!(isa, simd => if measure_columns(simd, layout, panels, signs, scales, spares) {
            size[0] = scales.iter().copied().fold(0.0, f32::max);
            scale_columns(simd, layout, panels, size[0], scales, shares);
            for (spare, &scale) in spares.iter_mut().zip(&*scales).filter(|(_, scale)| **scale > 0.0) {
                *spare = *spare / scale / scale;
            }
        });
    }

    /// The scale of a row and the sum of its spare terms, unless it had better take plain steps.
    #[inline(always)]
    pub(super) fn balance<S: Vectors>(&self, simd: S, row: &[f32]) -> Option<(f32, f32)> {
        // Skipping so many zeros is faster.
        if crate::gemm::sparse::count_nonzero(simd, row) * 8 <= row.len() * 5 {
            return None;
        }
        let (mut sums, whole) = (Sums::new(simd), S::as_simd_f32s(&row[1..]).0);
        let (values, shares, signs) =
            (S::as_simd_f32s(row).0, S::as_simd_f32s(self.shares).0, S::as_simd_f32s(self.signs).0);
        for (((&next, &value), &share), &sign) in whole.iter().zip(values).zip(shares).zip(signs) {
            sums.add(simd, [value, next, sign], simd.mul_f32s(value, value), share);
        }
        let (last, rest) = (whole.len(), &row[whole.len() * S::LANES..]);
        let (value, next) = (simd.load_first(rest), simd.load_first(&rest[1..]));
        sums.add(simd, [value, next, signs[last]], simd.mul_f32s(value, value), shares[last]);

        let squares = simd.reduce_sum_f32s(sums.squares);
        let size = (squares / row.len() as f32).sqrt();
        // Large values that meet only small weights would leave their rounding errors in a small sum.
        let suits = SIZES.contains(&size)
            && simd.reduce_sum_f32s(sums.weighted) * 3.0 >= squares
            && are_spares_small(squares, simd.reduce_sum_f32s(sums.spare_squares), row.len());
        let scale = power_of_two(self.size / size);
        suits.then_some((scale, simd.reduce_sum_f32s(sums.spare) * scale * scale))
    }
}

/// Writes each column's size and the sum of its spare terms, and says whether all can be paired.
#[inline(always)]
fn measure_columns<S: Vectors>(
    simd: S,
    layout: Layout,
    panels: &[f32],
    signs: &[f32],
    sizes: &mut [f32],
    spares: &mut [f32],
) -> bool {
    let (depth, one) = (layout.depth, simd.splat_f32s(1.0));
    for columns in ranges(0..layout.padded_columns(), layout.width) {
        let panel = S::as_simd_f32s(&panels[columns.start * depth..columns.end * depth]).0;
        let stride = columns.len() / S::LANES;
        for (vector, first) in columns.step_by(S::LANES).enumerate() {
            let mut sums = Sums::new(simd);
            for (k, &sign) in signs[..depth].iter().enumerate() {
                let (value, next) =
                    (panel[k * stride + vector], panel[(k + 1).min(depth - 1) * stride + vector]);
                sums.add(simd, [value, next, simd.splat_f32s(sign)], simd.abs_f32s(value), one);
            }
            let all = [sums.squares, sums.weighted, sums.spare, sums.spare_squares];
            for lane in 0..S::LANES {
                let [squares, magnitudes, spare, spare_squares] =
                    std::array::from_fn(|sum| bytemuck::cast_slice::<_, f32>(&all)[sum * S::LANES + lane]);
                let size = (squares / depth as f32).sqrt();
                // A column of mostly zeros picks a few values, and must not feel the rounding of the others.
                let suits = SIZES.contains(&size)
                    && magnitudes >= 0.5 * size * depth as f32
                    && are_spares_small(squares, spare_squares, depth);
                if !suits && magnitudes != 0.0 {
                    return false;
                }
                (sizes[first + lane], spares[first + lane]) = (size, spare);
            }
        }
    }
    sizes.iter().any(|&size| size > 0.0)
}

/// Brings each column from its size in `scales` to about `size`, and leaves there what undoes that.
#[inline(always)]
fn scale_columns<S: Vectors>(
    simd: S,
    layout: Layout,
    panels: &mut [f32],
    size: f32,
    scales: &mut [f32],
    shares: &mut [f32],
) {
    let mut totals = vec![simd.splat_f32s(0.0); layout.depth];
    for columns in ranges(0..layout.padded_columns(), layout.width) {
        let mut factors = [0.0; 64];
        for (factor, scale) in
            factors.iter_mut().zip(&mut scales[columns.clone()]).filter(|pair| *pair.1 > 0.0)
        {
            *factor = power_of_two(size / *scale);
            *scale = factor.recip();
        }
        let panel = &mut panels[columns.start * layout.depth..columns.end * layout.depth];
        for (weights, total) in panel.chunks_exact_mut(columns.len()).zip(&mut totals) {
            for (weight, &factor) in
                S::as_mut_simd_f32s(weights).0.iter_mut().zip(S::as_simd_f32s(&factors).0)
            {
                *weight = simd.mul_f32s(*weight, factor);
                *total = simd.fma(*weight, *weight, *total);
            }
        }
    }
    for (share, total) in shares.iter_mut().zip(totals) {
        *share = simd.reduce_sum_f32s(total) / (layout.columns as f32 * size * size);
    }
}
