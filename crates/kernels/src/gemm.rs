//! The matrix engine, under products and convolutions.
//!
//! `pack` lays weights out in panels, `grid` divides a product between threads, `product` cuts a thread's
//! part into blocks that fit its cache, and `tile` multiplies in registers. Each output is summed in an order
//! that depends only on the weights' shape, so neither the threads nor the other rows change its bits.
//!
//! `sparse` skips the zeros of the left operand and `gaps` its rows of zeros, `vectors` takes batches of single rows,
//! and `best` finds the highest scores without computing the others. `pairs` multiplies in bfloat16 and `integers` in
//! bytes, and `pruned` skips the zeros of the weights.

mod batched;
pub mod best;
mod gaps;
pub(crate) mod grid;
pub(crate) mod integers;
pub(crate) mod output;
pub(crate) mod pack;
pub(crate) mod pairs;
mod plain;
pub(crate) mod product;
pub mod pruned;
mod sparse;
pub(crate) mod stack;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod tile;
mod vectors;

use std::ops::Range;

pub use batched::{BatchAxis, Batched, multiply_batched};
pub use gaps::skips_zero_rows;
pub use plain::multiply_batched_any;

use crate::packing::Geometry;
use crate::{Block, Isa, Threads};
use gaps::Gapped;
use grid::Grid;
use output::{LINE_LEN, Output};
use pack::Layout;
use product::{Left, MAX_DEPTH, Product, Right, multiply_one_strip};
use tile::HEIGHT;

/// A strided view of a matrix.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    pub data: &'a [f32],
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a> Matrix<'a> {
    #[inline]
    pub fn row_major(data: &'a [f32], rows: usize, columns: usize) -> Self {
        Self { data, rows, columns, row_stride: columns, column_stride: 1 }
    }

    #[inline]
    pub fn transposed(self) -> Self {
        let Self { data, rows, columns, row_stride, column_stride } = self;
        Self { data, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }

    #[inline]
    pub(crate) fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let start = rows.start * self.row_stride + columns.start * self.column_stride;
        let data = self.data.get(start..).unwrap_or_default();
        Self { data, rows: rows.len(), columns: columns.len(), ..self }
    }

    /// For a matrix whose rows are contiguous.
    #[inline(always)]
    fn row(self, index: usize) -> &'a [f32] {
        &self.data[index * self.row_stride..][..self.columns]
    }

    fn assert_in_bounds(self) {
        let axes = [(self.rows, self.row_stride), (self.columns, self.column_stride)];
        assert!(extent(axes) <= self.data.len(), "a matrix exceeds its data");
    }
}

/// The length of the slice that holds axes of the given sizes and strides.
fn extent(axes: impl IntoIterator<Item = (usize, usize)>) -> usize {
    let grow = |extent: usize, (size, stride): (usize, usize)| {
        Some(extent.saturating_add(size.checked_sub(1)?.saturating_mul(stride)))
    };
    axes.into_iter().try_fold(1, grow).unwrap_or(0)
}

/// What happens to a product before it leaves the cache, in the order of the fields.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One addend for each column.
    pub bias: Option<&'a [f32]>,
    /// One addend for each output.
    pub residual: Option<&'a [f32]>,
    /// The lowest and highest value. NaN passes through.
    pub clamp: Option<(f32, f32)>,
    /// Called on blocks that together cover the output once.
    pub finish: Option<&'a (dyn Fn(Block) + Sync)>,
}

/// The length of a `depth` by `columns` matrix once it is packed. A last line tells whether it is finite.
pub fn packed_len(isa: impl Into<Geometry>, depth: usize, columns: usize) -> usize {
    Layout::for_product(isa, depth, columns).len() + LINE_LEN
}

/// Whether one product's tasks would each pack the same blocks, so that [`pack`] repays its trip through memory.
pub fn packing_first_pays(rows: usize, depth: usize, columns: usize) -> bool {
    rows > 2 * grid::MAX_ROWS && depth.saturating_mul(columns) >= 1 << 16
}

/// Lays `b` out for [`multiply_packed`], which is fastest if `out` starts on a cache line.
pub fn pack(isa: Isa, threads: Threads, b: Matrix, column_scale: Option<&[f32]>, out: &mut [f32]) {
    b.assert_in_bounds();
    let (panels, flag) = out.split_at_mut(out.len() - LINE_LEN);
    flag.fill(Layout::for_product(isa, b.rows, b.columns).pack(isa, threads, b, column_scale, panels).into());
}

/// Writes the row-major product of `a` and a matrix that was packed for the same `isa`.
pub fn multiply_packed(
    isa: Isa,
    threads: Threads,
    a: Matrix,
    packed: &[f32],
    columns: usize,
    epilogue: &Epilogue,
    out: &mut [f32],
) {
    let layout = Layout::for_product(isa, a.columns, columns);
    a.assert_in_bounds();
    let (packed, flag) = packed.split_at(layout.len());
    assert_eq!(flag.len(), LINE_LEN);
    let output = Output::new(out, a.rows, columns, epilogue);
    // Zero times infinity is NaN, so only finite weights may be skipped.
    let is_finite = || flag[0] != 0.0;
    if sparse::pays(isa, a, layout) && is_finite() {
        // SAFETY: The lengths were checked.
        return unsafe { sparse::multiply(isa, threads, a, packed, layout, output) };
    }
    let grid = Grid::new(isa, threads, 1, a.rows, layout, epilogue);
    if grid.is_one_task() && (1..=HEIGHT).contains(&a.rows) && a.column_stride == 1 && a.columns <= MAX_DEPTH
    {
        // SAFETY: The lengths were checked.
        return unsafe { multiply_one_strip(isa, a, packed, layout, output) };
    }
    let (left, right) = (Left::Matrix(a), Right::Packed(packed));
    let product = Product { isa, layout, left, right, output, first_column: 0 };
    let skips_rows = skips_zero_rows(a.columns, columns) && a.column_stride == 1 && is_finite();
    // SAFETY: The lengths were checked, and the grid gives each output to one task.
    grid.for_each(|_, rows, columns| unsafe {
        match skips_rows.then(|| Gapped::find(isa, a, rows.clone())).flatten() {
            Some(gapped) => product.compute_blocks(Left::Gapped(&gapped), rows, columns),
            None => product.compute(rows, columns),
        }
    });
}
