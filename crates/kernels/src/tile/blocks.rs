//! Programs as the epilogue of a matrix product, or on a part of its input.

use smallvec::SmallVec;
use tensor::{DType, Tensor};

use super::execute::{self, Grid, Stream};
use super::lower::{Extent, Layout};
use super::{Kernel, MAX_INPUTS, Operation, Step};
use crate::{Block, Threads};

/// A program with its other inputs, ready to update blocks of a product.
pub struct BlockKernel<'a> {
    kernel: &'a Kernel,
    inputs: &'a [&'a Tensor],
    rows: usize,
    columns: usize,
    layout: Layout,
}

impl Kernel {
    /// Prepares to run on blocks of input 0, an `f32` product of the given shape, whose last `column_axes`
    /// axes are its columns. `inputs` are the program's other inputs.
    ///
    /// Gives `None` unless the result is `f32` of that shape, the program cannot fail and reduces no rows,
    /// and each other input is a scalar, or has a value per column, per row or per element.
    pub fn on_blocks<'a>(
        &'a self,
        shape: &[usize],
        column_axes: usize,
        inputs: &'a [&'a Tensor],
    ) -> Option<BlockKernel<'a>> {
        let types = std::iter::once(DType::F32).chain(inputs.iter().map(|input| input.dtype()));
        if !self.suits_blocks || !types.eq(self.program.inputs.iter().copied()) {
            return None;
        }
        let row_axes = shape.len().checked_sub(column_axes)?;
        let (rows, columns) = (shape[..row_axes].iter().product(), shape[row_axes..].iter().product());
        let product_and_output = 1 | 2 << inputs.len();
        let mut layout = Layout {
            by_row: product_and_output,
            by_column: product_and_output,
            is_in_place: true,
            ..Layout::default()
        };
        for (index, input) in inputs.iter().enumerate() {
            let missing = shape.len().checked_sub(input.rank())?;
            let size = |axis: usize| axis.checked_sub(missing).map_or(1, |axis| input.shape()[axis]);
            for (axes, mask) in
                [(0..row_axes, &mut layout.by_row), (row_axes..shape.len(), &mut layout.by_column)]
            {
                if axes.clone().any(|axis| size(axis) != 1) {
                    axes.into_iter().all(|axis| size(axis) == shape[axis]).then_some(())?;
                    *mask |= 2 << index;
                }
            }
        }
        Some(BlockKernel { kernel: self, inputs, rows, columns, layout })
    }

    /// Whether each `f32` of the result depends only on the same element of the only input, and cannot fail.
    pub fn suits_ranges(&self) -> bool {
        self.suits_blocks && self.program.inputs.len() == 1
    }

    /// Fills `out` with the results for the elements of `input` from `first` on.
    ///
    /// # Panics
    /// Unless [`Self::suits_ranges`], and the input has the program's type and those elements.
    pub fn run_on_range(&self, threads: Threads, input: &Tensor, first: usize, out: &mut [f32]) {
        assert!(
            self.suits_ranges()
                && input.dtype() == self.program.inputs[0]
                && first + out.len() <= input.len()
        );
        let (layout, mut unkept) = (Layout { by_row: 0b11, by_column: 0b11, ..Layout::default() }, None);
        let plan = self.plan(layout, &mut unkept);
        threads.for_each_chunk(out, 64, out.len().saturating_mul(plan.picos) / 1000, |offset, out| {
            let target = Stream { start: out.as_mut_ptr().cast(), element_size: size_of::<f32>() };
            let (grid, streams) =
                (Grid::new(&[], 1, out.len(), false), [Stream::of(input, first + offset), target]);
            // SAFETY: Both streams have the program's types and the grid's length.
            let outcome = unsafe { execute::run(self.isa, plan, &grid, &streams, 0..grid.tiles()) };
            outcome.expect("a program that cannot fail");
        });
    }

    /// Whether some step is an error for some values.
    pub(super) fn can_fail(&self) -> bool {
        use Operation::{Div, FloorDiv, FloorMod, Mod, Pow};
        self.program.steps.iter().any(|step| {
            matches!(step, Step::Apply(Div | FloorDiv | Mod | FloorMod | Pow, operands)
                if self.types[operands[0]].storage().is_integer())
        })
    }
}

impl BlockKernel<'_> {
    /// # Panics
    /// If the block is not part of a product of the shape that was given.
    pub fn apply(&self, mut block: Block) {
        let (rows, columns) = (block.rows(), block.columns());
        if rows == 0 || columns == 0 {
            return;
        }
        assert!(block.row_stride() == self.columns && block.first_row() + rows <= self.rows);
        let mut grid = Grid::new(&[], rows, columns, false);
        grid.row_stride = self.columns;
        let has_gaps = rows > 1 && columns < self.columns;
        let is_flat = grid.has_short_rows(self.kernel.lanes);
        let layout = Layout { is_flat, has_gaps, ..self.layout };

        let product = Stream { start: block.as_mut_ptr().cast(), element_size: size_of::<f32>() };
        let mut streams = SmallVec::<[Stream; MAX_INPUTS + 1]>::new();
        streams.push(product);
        for (index, input) in self.inputs.iter().enumerate() {
            let offset = match layout.extent(index + 1) {
                Extent::FULL => block.first_row() * self.columns + block.first_column(),
                Extent { by_row: true, .. } => block.first_row(),
                Extent { by_column: true, .. } => block.first_column(),
                _ => 0,
            };
            streams.push(Stream::of(input, offset));
        }
        streams.push(product);
        let mut unkept = None;
        let plan = self.kernel.plan(layout, &mut unkept);
        // SAFETY: `on_blocks` checked the inputs' types and shapes, and the block lies in that shape.
        let outcome = unsafe { execute::run(self.kernel.isa, plan, &grid, &streams, 0..grid.tiles()) };
        outcome.expect("a program that cannot fail");
    }
}
