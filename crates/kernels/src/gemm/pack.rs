//! The layout of the right operand.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Matrix;
use super::tile::Panels;
use crate::isa::{Vectors, vectorized};
use crate::movement::{Axis, transpose};
use crate::packing::Geometry;
use crate::{Isa, Threads};

/// A matrix cut into row-major panels of `width` columns. The last panel is padded with zeros to a multiple
/// of `lanes` columns.
#[derive(Clone, Copy)]
pub struct Layout {
    pub depth: usize,
    pub columns: usize,
    /// A power of two.
    pub width: usize,
    pub lanes: usize,
}

impl Layout {
    #[inline]
    pub(crate) fn for_product(isa: impl Into<Geometry>, depth: usize, columns: usize) -> Self {
        Self::for_runs(isa, depth, columns, depth)
    }

    /// For a left operand whose rows are contiguous for `run` values at a time.
    #[inline]
    pub(crate) fn for_runs(isa: impl Into<Geometry>, depth: usize, columns: usize, run: usize) -> Self {
        // A few columns would leave most lanes idle, so their vectors go along the depth instead.
        // Summing the lanes then costs about as much as this many steps.
        const REDUCTION_STEPS: usize = 10;
        let Geometry { lanes, panel_width } = isa.into();
        if columns < lanes && columns * ((run >> lanes.ilog2()) + REDUCTION_STEPS) < run - run / 4 {
            return Self { depth, columns, width: 1, lanes: 1 };
        }
        Self { depth, columns, width: panel_width, lanes }
    }

    #[inline]
    pub(crate) fn padded_columns(self) -> usize {
        (self.columns + self.lanes - 1) & !(self.lanes - 1)
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.depth.strict_mul(self.padded_columns())
    }

    /// The block of `packed` that starts at a row, and at a column that starts a panel.
    #[inline]
    pub(super) fn panels(self, packed: &[f32], row: usize, column: usize) -> Panels {
        Panels {
            start: packed[column * self.depth..].as_ptr(),
            skip: row,
            panel_stride: self.depth * self.width,

            row_stride: None,
        }
    }

    /// Returns whether all that it wrote is finite.
    pub(crate) fn pack(
        self,
        isa: Isa,
        threads: Threads,
        b: Matrix,
        scale: Option<&[f32]>,
        out: &mut [f32],
    ) -> bool {
        let is_finite = AtomicBool::new(true);
        assert_eq!(out.len(), self.len());
        assert!(scale.is_none_or(|scale| scale.len() == self.columns));
        // Tasks of 64 columns read whole cache lines.
        threads.for_each_chunk(out, self.depth * self.width.max(64), self.len() / 2, |first, out| {
            let first = first / self.depth;
            let columns = first..self.columns.min(first + out.len() / self.depth);
            let scale = scale.map(|scale| &scale[columns.clone()]);
            self.part(0..self.depth, columns.clone()).fill(isa, b.part(0..self.depth, columns), scale, out);
            if !vectorized!(isa, _simd => out.iter().fold(true, |all, value| all & value.is_finite())) {
                is_finite.store(false, Relaxed);
            }
        });
        is_finite.into_inner()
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
    if source.row_stride == 1 && transpose_rows(isa, source, out, width) {
        return;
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

/// [`copy`] from a column-major source, unless it is too small for vectors.
fn transpose_rows(isa: Isa, source: Matrix, out: &mut [f32], width: usize) -> bool {
    source.assert_in_bounds();
    assert!(source.columns <= width && out.len() == source.rows * width);
    if source.columns < width {
        out.fill(0.0);
    }
    let axis = |size, strides: [usize; 2]| Axis {
        size,
        strides: strides.map(|stride| (stride * size_of::<f32>()) as isize),
    };
    let (rows, columns) = (axis(source.rows, [1, width]), axis(source.columns, [source.column_stride, 1]));
    // SAFETY: Both slices hold all rows and columns.
    unsafe {
        transpose(isa, source.data.as_ptr().cast(), out.as_mut_ptr().cast(), rows, columns, size_of::<f32>())
    }
}
