//! The layout of the right operand.

use std::ops::Range;

use super::Matrix;
use super::tile::{Panels, panel_width};
use crate::isa::{Vectors, vectorized};
use crate::{Isa, Threads};

/// A matrix cut into row-major panels of `width` columns. The last panel is padded with zeros to a multiple
/// of `lanes` columns.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub depth: usize,
    pub columns: usize,
    /// A power of two.
    pub width: usize,
    pub lanes: usize,
}

impl Layout {
    #[inline]
    pub fn for_product(isa: Isa, depth: usize, columns: usize) -> Self {
        Self::for_runs(isa, depth, columns, depth)
    }

    /// For a left operand whose rows are contiguous for `run` values at a time.
    #[inline]
    pub fn for_runs(isa: Isa, depth: usize, columns: usize, run: usize) -> Self {
        // A few columns would leave most lanes idle, so their vectors go along the depth instead.
        // Summing the lanes then costs about as much as this many steps.
        const REDUCTION_STEPS: usize = 10;
        let lanes = isa.lanes();
        if columns < lanes && columns * ((run >> lanes.ilog2()) + REDUCTION_STEPS) < run - run / 4 {
            return Self { depth, columns, width: 1, lanes: 1 };
        }
        Self { depth, columns, width: panel_width(isa), lanes }
    }

    #[inline]
    pub fn padded_columns(self) -> usize {
        (self.columns + self.lanes - 1) & !(self.lanes - 1)
    }

    #[inline]
    pub fn len(self) -> usize {
        self.depth.strict_mul(self.padded_columns())
    }

    /// The block of `packed` that starts at a row, and at a column that starts a panel.
    #[inline]
    pub(super) fn panels(self, packed: &[f32], row: usize, column: usize) -> Panels {
        Panels {
            start: packed[column * self.depth..].as_ptr(),
            skip: row,
            panel_stride: self.depth * self.width,
            row_stride: self.width,
            edge_row_stride: self.padded_columns() - (self.columns & !(self.width - 1)),
        }
    }

    pub fn pack(self, isa: Isa, threads: Threads, b: Matrix, scale: Option<&[f32]>, out: &mut [f32]) {
        assert_eq!(out.len(), self.len());
        assert!(scale.is_none_or(|scale| scale.len() == self.columns));
        // Tasks of 64 columns read whole cache lines.
        threads.for_each_chunk(out, self.depth * self.width.max(64), self.len() / 2, |first, out| {
            let first = first / self.depth;
            let columns = first..self.columns.min(first + out.len() / self.depth);
            let scale = scale.map(|scale| &scale[columns.clone()]);
            self.part(0..self.depth, columns.clone()).fill(isa, b.part(0..self.depth, columns), scale, out);
        });
    }

    #[inline]
    pub(super) fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self { depth: rows.len(), columns: columns.len(), ..self }
    }

    pub(super) fn fill(self, isa: Isa, b: Matrix, scale: Option<&[f32]>, out: &mut [f32]) {
        // A band of rows is read across all panels, so that the source is read nearly in order.
        let band = if b.column_stride == 1 && self.columns > self.width { 16 } else { self.depth.max(1) };
        for rows in ranges(0..self.depth, band) {
            for columns in ranges(0..self.columns, self.width) {
                let width = self.width.min(self.padded_columns() - columns.start);
                let out = &mut out[columns.start * self.depth + rows.start * width..][..rows.len() * width];
                copy(isa, b.part(rows.clone(), columns.clone()), out, width);
                if let Some(scale) = scale {
                    vectorized!(isa, simd => scale_columns(simd, &scale[columns], out, width));
                }
            }
        }
    }
}

/// Cuts `range` into pieces of `len`, of which the last may be shorter.
#[inline]
pub(crate) fn ranges(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = start..range.end.min(start + len);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

#[inline(always)]
fn scale_columns<S: Vectors>(simd: S, scale: &[f32], out: &mut [f32], width: usize) {
    if width == 1 {
        return out.iter_mut().for_each(|value| *value *= scale[0]);
    }
    for (index, scale) in scale.chunks(S::LANES).enumerate() {
        let scale = simd.load_first(scale);
        for row in out.chunks_exact_mut(width) {
            let vector = &mut S::as_mut_simd_f32s(row).0[index];
            *vector = simd.mul_f32s(*vector, scale);
        }
    }
}

/// Fills the rows of `out`, which are `width` long, with those of `source` and then zeros.
pub(super) fn copy(isa: Isa, source: Matrix, out: &mut [f32], width: usize) {
    if source.column_stride == 1 && width & (isa.lanes() - 1) == 0 {
        return vectorized!(isa, simd => copy_rows(simd, source, out, width));
    }
    #[cfg(target_arch = "x86_64")]
    if let (Some(simd), 1, 0) = (isa.avx2(), source.row_stride, width % 8) {
        return simd.enable(
            #[inline(always)]
            || transpose_rows(simd, source, out, width),
        );
    }
    for (row, out) in out.chunks_exact_mut(width).enumerate() {
        let (values, padding) = out.split_at_mut(source.columns);
        for (column, value) in values.iter_mut().enumerate() {
            *value = source.data[row * source.row_stride + column * source.column_stride];
        }
        padding.fill(0.0);
    }
}

#[inline(always)]
fn copy_rows<S: Vectors>(simd: S, source: Matrix, out: &mut [f32], width: usize) {
    for (row, out) in out.chunks_exact_mut(width).enumerate() {
        let mut values = &source.data[row * source.row_stride..][..source.columns];
        for vector in S::as_mut_simd_f32s(out).0 {
            (*vector, values) = match values.split_at_checked(S::LANES) {
                Some((first, rest)) => (S::as_simd_f32s(first).0[0], rest),
                None => (simd.load_first(values), &[][..]),
            };
        }
    }
}

/// [`copy`] from a column-major source, in squares of 8.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn transpose_rows(simd: pulp::x86::V3, source: Matrix, out: &mut [f32], width: usize) {
    use super::output::{load, store};

    source.assert_in_bounds();
    assert_eq!(out.len(), source.rows * width);
    for column in (0..width).step_by(8) {
        let columns = source.columns.saturating_sub(column);
        for row in (0..source.rows).step_by(8) {
            let from = source.data.as_ptr().wrapping_add(column * source.column_stride + row);
            let to = out.as_mut_ptr().wrapping_add(row * width + column);
            macro_rules! square {
                ($rows:expr, $columns:expr) => {{
                    let mut square = [simd.splat_f32x8(0.0); 8];
                    for (index, vector) in square.iter_mut().enumerate() {
                        if index < $columns {
                            // SAFETY: These rows of this column lie in the source.
                            *vector = unsafe { load(simd, from.add(index * source.column_stride), $rows) };
                        }
                    }
                    for (index, &vector) in transpose_square(simd, square).iter().enumerate() {
                        if index < $rows {
                            // SAFETY: The row exists, and is a multiple of 8 long.
                            unsafe { store(simd, to.add(index * width), 8, vector) };
                        }
                    }
                }};
            }
            match (source.rows - row).min(8) {
                8 if columns >= 8 => square!(8, 8),
                rows => square!(rows, columns),
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn transpose_square(simd: pulp::x86::V3, square: [pulp::f32x8; 8]) -> [pulp::f32x8; 8] {
    use std::arch::x86_64::__m256;

    let (avx, mut square): (_, [__m256; 8]) = (simd.avx, pulp::cast(square));
    // Two rounds of zips transpose each quarter, and then two of the quarters change places.
    for _ in 0..2 {
        for half in square.as_chunks_mut().0 {
            let [a, b, c, d] = *half;
            let (low, high) = (avx._mm256_unpacklo_ps(a, c), avx._mm256_unpackhi_ps(a, c));
            *half = [low, high, avx._mm256_unpacklo_ps(b, d), avx._mm256_unpackhi_ps(b, d)];
        }
    }
    for row in 0..4 {
        let (upper, lower) = (square[row], square[row + 4]);
        square[row] = avx._mm256_permute2f128_ps::<0x20>(upper, lower);
        square[row + 4] = avx._mm256_permute2f128_ps::<0x31>(upper, lower);
    }
    pulp::cast(square)
}
