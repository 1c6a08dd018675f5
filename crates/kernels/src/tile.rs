//! Elementwise and row-reduction programs, fused or of one step, for every numeric type.
//!
//! A call lays its tensors on a grid of rows and columns, and settles which of them vary by row and by
//! column. For each such layout the program is lowered once (`lower`) and ordered into a plan (`plan`), in
//! which each value is computed only along the directions in which it varies. The plan then runs over
//! tiles that fit in L1 (`execute`): cheap `f32` steps as chains in registers (`chain`), costly ones as
//! vector functions, and other types as plain loops (`loops`).

mod blocks;
mod chain;
mod execute;
mod fallback;
pub(crate) mod loops;
mod lower;
mod plan;
mod program;
mod rewrite;
mod scalar;
mod shapes;
#[cfg(test)]
mod tests;

use std::mem::MaybeUninit;
use std::sync::OnceLock;

use once_cell::race::OnceBox;
use smallvec::SmallVec;
use tensor::{DType, Result, Tensor, ensure, error};

use crate::{Isa, Threads};
pub use blocks::BlockKernel;
use execute::{Grid, Stream};
use lower::Layout;
use plan::Plan;
pub use program::{MAX_INPUTS, MAX_STEPS, Operation, Program, Step};
pub use scalar::ScalarKernel;

/// Layouts beyond this many are planned anew for each call.
const KEPT_PLANS: usize = 24;

/// With fewer elements than this, a plane takes longer to set up than its inputs take to write out.
const TINY_PLANE: usize = 32;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Tensor(&'a Tensor),
    /// The input has the output's shape and type, and is in the output, which is updated in place.
    Output,
}

impl<'a> Source<'a> {
    #[inline]
    fn or(self, out: &'a Tensor) -> &'a Tensor {
        if let Self::Tensor(tensor) = self { tensor } else { out }
    }
}

/// A program that is ready to run.
pub struct Kernel {
    program: Program,
    isa: Isa,
    lanes: usize,
    types: Vec<DType>,
    /// A bit for each input that the output depends on.
    used: u32,
    /// Those of them that reach it by some way with no row reduction.
    unreduced: u32,
    reduces: bool,
    suits_blocks: bool,
    /// These cells never block, so a `fork` cannot leave one locked.
    plans: [OnceBox<Plan>; KEPT_PLANS],
    single_steps: OnceBox<Vec<Self>>,
}

impl Kernel {
    pub fn new(program: &Program, isa: Isa) -> Result<Self> {
        let types = program.value_types()?;
        let mut reach: Vec<_> =
            (0..program.inputs.len()).map(|input| (1_u32 << input, 1_u32 << input, false)).collect();
        for step in &program.steps {
            reach.push(match step {
                Step::Constant(..) => (0, 0, false),
                Step::Apply(operation, operands) if operation.is_row_reduction() => {
                    (reach[operands[0]].0, 0, true)
                }
                Step::Apply(_, operands) => {
                    let reaches = operands.iter().map(|&operand| reach[operand]);
                    reaches.fold((0, 0, false), |a, b| (a.0 | b.0, a.1 | b.1, a.2 | b.2))
                }
            });
        }
        let (used, unreduced, reduces) = reach[reach.len() - 1];
        let (program, lanes, plans, single_steps) =
            (program.clone(), isa.lanes(), Default::default(), OnceBox::new());
        let mut kernel = Self {
            program,
            isa,
            lanes,
            types,
            used,
            unreduced,
            reduces,
            suits_blocks: false,
            plans,
            single_steps,
        };
        kernel.suits_blocks =
            !reduces && used & 1 == 1 && kernel.output_type() == DType::F32 && !kernel.can_fail();
        Ok(kernel)
    }

    #[inline]
    pub fn output_type(&self) -> DType {
        self.types[self.types.len() - 1]
    }

    /// `out` must have [`Self::output_type`] and [`Self::output_shape`].
    pub fn run(&self, threads: Threads, inputs: &[Source], out: &mut Tensor) -> Result<()> {
        self.check_input_count(inputs.len())?;
        ensure!(
            out.dtype() == self.output_type(),
            "the result is {}, not {}",
            self.output_type(),
            out.dtype()
        );
        let len = out.len();
        let mut layout = Layout { by_row: 1 << inputs.len(), ..Layout::default() };
        let mut is_one_row = !self.reduces;
        for (index, (input, &dtype)) in inputs.iter().zip(&self.program.inputs).enumerate() {
            let tensor = input.or(out);
            ensure!(tensor.dtype() == dtype, "expected a tensor of {dtype}, got {}", tensor.dtype());
            layout.is_in_place |= matches!(input, Source::Output);
            layout.by_row |= u32::from(tensor.len() == len) << index;
            is_one_row &= tensor.len() == len || tensor.len() == 1;
        }
        if len == 0 {
            return Ok(());
        }
        let mut axes = SmallVec::new();
        let grid = if is_one_row {
            layout.by_column = layout.by_row;
            Grid::new(&[], 1, len, false)
        } else if self.find_axes(inputs, out.shape(), &mut axes) {
            let (columns, rows) = (axes[0], axes[1]);
            if !self.reduces && rows.size * columns.size < TINY_PLANE && len > 256 * TINY_PLANE {
                return self.run_expanded(threads, inputs, out);
            }
            let grid = Grid::new(&axes[2..], rows.size, columns.size, self.reduces);
            (layout.by_row, layout.by_column) = (rows.varying, columns.varying);
            layout.is_flat = grid.has_short_rows(self.lanes);
            grid
        } else {
            return self.run_stepwise(threads, inputs, out);
        };

        let target = Stream { element_size: out.dtype().size(), start: out.bytes_mut().as_mut_ptr() };
        let mut streams = [const { MaybeUninit::uninit() }; MAX_INPUTS + 1];
        for (stream, input) in streams.iter_mut().zip(inputs) {
            stream.write(if let Source::Tensor(tensor) = input { Stream::of(tensor, 0) } else { target });
        }
        streams[inputs.len()].write(target);
        // SAFETY: These were just written.
        let streams = unsafe { streams[..=inputs.len()].assume_init_ref() };
        let (mut unkept, tiles) = (None, grid.tiles());
        let plan = self.plan(layout, &mut unkept);
        // SAFETY: The types match, the grid was derived from the sizes of all tensors that are used, and each
        // range of tiles is run once.
        let run = |tiles| unsafe { execute::run(self.isa, plan, &grid, streams, tiles) };
        let outcome = if tiles == 1 {
            run(0..1)
        } else {
            let failure = OnceLock::new();
            threads.for_each_range(tiles, grid.elements().saturating_mul(plan.picos) / 1000, |tiles| {
                if let Err(reason) = run(tiles) {
                    failure.get_or_init(|| reason);
                }
            });
            failure.into_inner().map_or(Ok(()), Err)
        };
        outcome.map_err(|reason| error!(InvalidArgument, "{reason}"))
    }

    #[inline]
    fn check_input_count(&self, count: usize) -> Result<()> {
        let expected = self.program.inputs.len();
        ensure!(count == expected, "the program takes {expected} inputs, not {count}");
        Ok(())
    }

    /// The plan for a layout. If there is no room to keep a new one, it is put in `unkept`.
    #[inline]
    fn plan<'a>(&'a self, layout: Layout, unkept: &'a mut Option<Box<Plan>>) -> &'a Plan {
        let make = || Box::new(Plan::new(&rewrite::rewrite(&self.program, &self.types), layout));
        let kept = self.plans.iter().map(|cell| cell.get_or_init(make)).find(|plan| plan.layout == layout);
        kept.unwrap_or_else(|| unkept.insert(make()))
    }
}
