//! The matrix engine, under products and convolutions.
//!
//! `pack` lays weights out in panels, `grid` divides a product between threads, `product` cuts a thread's
//! part into blocks that fit its cache, and `tile` multiplies in registers. Neither the threads nor the values of
//! other rows change an output's bits.
//!
//! `sparse` skips the zeros of the left operand, `paired` saves multiplications where there are many rows,
//! `vectors` takes batches of single rows, and `best` finds the highest scores without computing the others.

mod batched;
pub mod best;
pub(crate) mod grid;
pub(crate) mod output;
pub(crate) mod pack;
pub(crate) mod paired;
mod plain;
pub(crate) mod product;
mod sparse;
pub(crate) mod stack;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod tile;
mod vectors;

use std::ops::Range;

pub use batched::{BatchAxis, Batched, multiply_batched};
pub use plain::multiply_batched_any;

use crate::{Block, Isa, Threads};
use grid::Grid;
use output::{LINE_LEN, Output};
use pack::Layout;
use paired::Pairing;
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

/// The length of a `depth` by `columns` matrix once it is packed: its panels, a line that tells whether they are
/// finite, and what pairing needs.
pub fn packed_len(isa: Isa, depth: usize, columns: usize) -> usize {
    let layout = Layout::for_product(isa, depth, columns);
    layout.len() + LINE_LEN + Pairing::len(layout)
}

/// Lays `b` out for [`multiply_packed`], which is fastest if `out` starts on a cache line.
pub fn pack(isa: Isa, threads: Threads, b: Matrix, column_scale: Option<&[f32]>, out: &mut [f32]) {
    b.assert_in_bounds();
    assert_eq!(out.len(), packed_len(isa, b.rows, b.columns));
    let layout = Layout::for_product(isa, b.rows, b.columns);
    let (panels, rest) = out.split_at_mut(layout.len());
    let (flag, pairing) = rest.split_at_mut(LINE_LEN);
    flag.fill(layout.pack(isa, threads, b, column_scale, panels).into());
    Pairing::write(isa, layout, panels, pairing);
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
    let output = Output::new(out, a.rows, columns, epilogue);
    // SAFETY: The output has these rows and columns.
    unsafe {
        Packed::new(isa, a.columns, columns, packed).multiply(threads, a, a.rows >= paired::MIN_ROWS, output)
    }
}

/// The parts of what [`pack`] writes.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a> {
    isa: Isa,
    layout: Layout,
    pub panels: &'a [f32],
    is_finite: bool,
    pairing: Option<Pairing<'a>>,
}

impl<'a> Packed<'a> {
    #[inline]
    pub fn new(isa: Isa, depth: usize, columns: usize, packed: &'a [f32]) -> Self {
        let layout = Layout::for_product(isa, depth, columns);
        let (panels, rest) = packed.split_at(layout.len());
        assert_eq!(rest.len(), LINE_LEN + Pairing::len(layout));
        Self {
            isa,
            layout,
            panels,
            is_finite: rest[0] != 0.0,
            pairing: Pairing::read(layout, &rest[LINE_LEN..]),
        }
    }

    /// `output`, made to undo the scaling of the panels' columns.
    #[inline]
    pub fn unscaling(&self, mut output: Output<'a>) -> Output<'a> {
        output.scales = self.pairing.map(|pairing| pairing.scales);
        output
    }

    /// # Safety
    /// `output` must have the rows of `a` and the columns of the weights.
    #[inline(always)]
    pub unsafe fn multiply(&self, threads: Threads, a: Matrix, may_pair: bool, output: Output<'a>) {
        let (Self { isa, layout, panels, .. }, output) = (*self, self.unscaling(output));
        a.assert_in_bounds();
        assert_eq!(a.columns, layout.depth);
        let product = || Product {
            isa,
            layout,
            left: Left::Matrix(a),
            right: Right::Packed(panels),
            output,
            first_column: 0,
        };
        // SAFETY: The lengths were checked, and the grid gives each output to one task.
        unsafe {
            if let Some(pairing) = self.pairing.filter(|_| may_pair && a.column_stride == 1) {
                return paired::multiply(threads, &product(), a, panels, pairing);
            }
            // Zero times infinity is NaN, so only finite weights may be skipped.
            if sparse::pays(isa, a, layout) && self.is_finite {
                return sparse::multiply(threads, &product(), a, panels);
            }
            let grid = Grid::new(isa, threads, 1, a.rows, layout, output.epilogue);
            let is_one_strip =
                (1..=HEIGHT).contains(&a.rows) && a.column_stride == 1 && a.columns <= MAX_DEPTH;
            if grid.is_one_task() && is_one_strip {
                return multiply_one_strip(isa, a, panels, layout, output);
            }
            let product = product();
            grid.for_each(|_, rows, columns| product.compute(rows, columns));
        }
    }
}
