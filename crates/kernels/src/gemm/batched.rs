//! Products of two operands that are both known only at run time.

use smallvec::SmallVec;

use super::grid::Grid;
use super::output::Output;
use super::pack::Layout;
use super::product::{Left, Product, Right};
use super::{Matrix, extent, vectors};
use crate::{Isa, Threads};

/// A stride of 0 broadcasts an operand.
#[derive(Clone, Copy, Debug)]
pub struct BatchAxis {
    pub size: usize,
    pub a_stride: usize,
    pub b_stride: usize,
    pub out_stride: usize,
}

/// Products of `rows` by `depth` and `depth` by `columns` matrices. The output's columns are contiguous.
#[derive(Clone, Copy, Debug)]
pub struct Batched<'a> {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// Along rows, and along depth.
    pub a_strides: [usize; 2],
    /// Along depth, and along columns.
    pub b_strides: [usize; 2],
    pub out_row_stride: usize,
    /// Outermost first.
    pub batch: &'a [BatchAxis],
}

impl Batched<'_> {
    /// The number of products, or 0 if they have no outputs.
    ///
    /// # Panics
    /// Unless slices of these lengths hold all elements, and no two outputs share a place.
    pub(super) fn checked_count(&self, a_len: usize, b_len: usize, out_len: usize) -> usize {
        let axes = |stride: fn(&BatchAxis) -> usize, sizes: [usize; 2], strides: [usize; 2]| {
            self.batch.iter().map(move |axis| (axis.size, stride(axis))).chain(sizes.into_iter().zip(strides))
        };
        let is_dense = self.batch.is_empty() && self.out_row_stride == self.columns;
        let out_axes = || axes(|axis| axis.out_stride, [self.rows, self.columns], [self.out_row_stride, 1]);
        if extent(out_axes()) == 0 {
            return 0;
        }
        assert!(extent(axes(|axis| axis.a_stride, [self.rows, self.depth], self.a_strides)) <= a_len);
        assert!(extent(axes(|axis| axis.b_stride, [self.depth, self.columns], self.b_strides)) <= b_len);
        if is_dense {
            assert!(self.rows.strict_mul(self.columns) <= out_len);
            return 1;
        }
        let mut out_axes: SmallVec<[_; 10]> = out_axes().filter(|&(size, _)| size > 1).collect();
        out_axes.sort_unstable_by_key(|&(_, stride)| stride);
        let mut covered = 1;
        for (size, stride) in out_axes {
            assert!(stride >= covered, "the outputs overlap");
            covered = (size - 1).strict_mul(stride).strict_add(covered);
        }
        assert!(covered <= out_len);
        self.batch.iter().map(|axis| axis.size).product()
    }

    /// Where a product starts in `a`, in `b` and in the output.
    pub(super) fn offsets(&self, mut product: usize) -> [usize; 3] {
        let [mut a, mut b, mut out] = [0; 3];
        for axis in self.batch.iter().rev() {
            let index = product % axis.size;
            (a, b, out) =
                (a + index * axis.a_stride, b + index * axis.b_stride, out + index * axis.out_stride);
            product /= axis.size;
        }
        [a, b, out]
    }

    /// Turns inner batch axes that share `b` into more rows.
    fn with_merged_rows(mut self) -> Self {
        while let [outer @ .., axis] = self.batch {
            if self.rows == 1 && axis.b_stride == 0 {
                (self.a_strides[0], self.out_row_stride) = (axis.a_stride, axis.out_stride);
            }
            let continued = [self.rows * self.a_strides[0], 0, self.rows * self.out_row_stride];
            if axis.size > 1 && [axis.a_stride, axis.b_stride, axis.out_stride] != continued {
                break;
            }
            (self.rows, self.batch) = (self.rows * axis.size, outer);
        }
        self
    }
}

pub fn multiply_batched(isa: Isa, threads: Threads, shape: &Batched, a: &[f32], b: &[f32], out: &mut [f32]) {
    let count = shape.checked_count(a.len(), b.len(), out.len());
    if count == 0 {
        return;
    }
    let merged = shape.with_merged_rows();
    let (count, Batched { rows, depth, columns, .. }) = (count / (merged.rows / shape.rows), merged);
    if vectors::pays(&merged, count) {
        // SAFETY: The elements and the outputs were checked.
        return unsafe { vectors::multiply(isa, threads, &merged, count, [a, b], out) };
    }
    // One row times contiguous columns is a list of dot products, which the transposed product does in place.
    let is_transposed = rows == 1 && columns > 1 && merged.b_strides[0] == 1;
    let (left_rows, right_columns) = if is_transposed { (columns, 1) } else { (rows, columns) };
    let output = Output::strided(out, if is_transposed { 1 } else { merged.out_row_stride });
    let layout = Layout::for_product(isa, depth, right_columns);
    Grid::new(isa, threads, count, left_rows, layout, output.epilogue).for_each(
        |index, task_rows, task_columns| {
            let [a_start, b_start, out_start] = merged.offsets(index);
            let a = matrix(a, a_start, [rows, depth], merged.a_strides);
            let b = matrix(b, b_start, [depth, columns], merged.b_strides);
            let (a, b) = if is_transposed { (b.transposed(), a.transposed()) } else { (a, b) };
            let (left, right, output) = (Left::Matrix(a), Right::Matrix(b), output.shifted(out_start));
            // SAFETY: All elements lie in the slices, no outputs overlap, and the grid gives each to one task.
            unsafe {
                Product { isa, layout, left, right, output, first_column: 0 }.compute(task_rows, task_columns)
            };
        },
    );
}

pub(super) fn matrix(
    data: &[f32],
    start: usize,
    [rows, columns]: [usize; 2],
    strides: [usize; 2],
) -> Matrix<'_> {
    let [row_stride, column_stride] = strides;
    Matrix { data: data.get(start..).unwrap_or_default(), rows, columns, row_stride, column_stride }
}
