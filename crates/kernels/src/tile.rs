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
pub(crate) mod loops;
mod lower;
mod plan;
mod program;
mod stepwise;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;

use once_cell::race::OnceBox;
use smallvec::SmallVec;
use tensor::{DType, Result, Shape, Tensor, ensure, error};

use crate::{Isa, Threads};
pub use blocks::BlockKernel;
use execute::{Axis, Grid, Stream};
use lower::Layout;
use plan::Plan;
pub use program::{MAX_INPUTS, MAX_STEPS, Operation, Program, Step};

/// Layouts beyond this many are planned anew for each call.
const KEPT_PLANS: usize = 24;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Tensor(&'a Tensor),
    /// The input has the output's shape and type, and is in the output, which is updated in place.
    Output,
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

    pub fn program(&self) -> &Program {
        &self.program
    }

    #[inline]
    pub fn output_type(&self) -> DType {
        self.types[self.types.len() - 1]
    }

    pub fn output_shape(&self, inputs: &[&Tensor]) -> Result<Shape> {
        self.check_input_count(inputs.len())?;
        let mut shape = Shape::new();
        for (index, input) in inputs.iter().enumerate() {
            if self.used >> index & 1 == 1 && !broadcast(&mut shape, input.shape()) {
                return self.stepwise_shape(inputs);
            }
        }
        if self.reduces
            && let Some(last) = shape.last_mut()
        {
            let is_wide = |(index, input): (usize, &&Tensor)| {
                self.unreduced >> index & 1 == 1 && last_size(input.shape()) != 1
            };
            *last = if inputs.iter().enumerate().any(is_wide) { *last } else { 1 };
        }
        Ok(shape)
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
        let (len, output_bit) = (out.len(), 1 << inputs.len());
        let target = Stream { start: out.bytes_mut().as_mut_ptr(), element_size: out.dtype().size() };
        let mut streams = SmallVec::<[Stream; MAX_INPUTS + 1]>::new();
        let mut layout = Layout { by_row: output_bit, ..Layout::default() };
        let mut is_one_row = !self.reduces;
        for (index, (input, &dtype)) in inputs.iter().zip(&self.program.inputs).enumerate() {
            let (tensor, start) = match *input {
                Source::Tensor(tensor) => (tensor, tensor.bytes().as_ptr().cast_mut()),
                Source::Output => {
                    layout.is_in_place = true;
                    (&*out, target.start)
                }
            };
            ensure!(tensor.dtype() == dtype, "expected a tensor of {dtype}, got {}", tensor.dtype());
            streams.push(Stream { start, element_size: dtype.size() });
            layout.by_row |= u32::from(tensor.len() == len) << index;
            is_one_row &= tensor.len() == len || tensor.len() == 1;
        }
        streams.push(target);
        if len == 0 {
            return Ok(());
        }
        if is_one_row {
            layout.by_column = layout.by_row;
            // SAFETY: The types match, and each input has one element or as many as the output.
            return unsafe { self.launch(threads, layout, &Grid::new(&[], 1, len, false), &streams, len) };
        }

        let mut axes = SmallVec::new();
        if !self.find_axes(inputs, out.shape(), &mut axes) {
            return self.run_stepwise(threads, inputs, out);
        }
        let (columns, rows) = (axes[0], axes[1]);
        let grid = Grid::new(&axes[2..], rows.size, columns.size, self.reduces);
        (layout.by_row, layout.by_column) = (rows.varying, columns.varying);
        layout.is_flat = grid.has_short_rows(self.lanes);
        let elements = axes.iter().map(|axis| axis.size).product();
        // SAFETY: The types match, and the axes were derived from the shapes of all tensors that are used.
        unsafe { self.launch(threads, layout, &grid, &streams, elements) }
    }

    #[inline]
    fn check_input_count(&self, count: usize) -> Result<()> {
        let expected = self.program.inputs.len();
        ensure!(count == expected, "the program takes {expected} inputs, not {count}");
        Ok(())
    }

    /// Finds at least two axes, innermost first, merging neighbours along which the same tensors vary.
    /// Fails if the tensors do not lie on one grid.
    fn find_axes(&self, inputs: &[Source], shape: &[usize], axes: &mut SmallVec<[Axis; 8]>) -> bool {
        let output_bit = 1 << inputs.len();
        let mut all = SmallVec::<[Axis; 8]>::new();
        all.extend(
            shape.iter().rev().map(|&size| Axis { size, varying: if size == 1 { 0 } else { output_bit } }),
        );
        for (index, input) in inputs.iter().enumerate().filter(|(index, _)| self.used >> index & 1 == 1) {
            let own = if let Source::Tensor(tensor) = input { tensor.shape() } else { shape };
            if own.len() > shape.len() {
                return false;
            }
            for (depth, (axis, &size)) in all.iter_mut().zip(own.iter().rev()).enumerate() {
                // Rows that are reduced away are longer than the output's.
                if depth == 0 && axis.size == 1 && self.unreduced >> index & 1 == 0 {
                    axis.size = size;
                }
                if size != 1 && size != axis.size {
                    return false;
                }
                axis.varying |= u32::from(size != 1) << index;
            }
        }
        if all
            .first()
            .is_some_and(|last| last.varying & self.unreduced != 0 && last.varying & output_bit == 0)
        {
            return false;
        }
        let kept = usize::from(self.reduces).min(all.len());
        axes.extend_from_slice(&all[..kept]);
        for axis in all[kept..].iter().filter(|axis| axis.size != 1) {
            match axes[kept..].last_mut() {
                Some(inner) if inner.varying == axis.varying => inner.size *= axis.size,
                _ => axes.push(*axis),
            }
        }
        if axes.is_empty() {
            axes.push(Axis { size: 1, varying: 0 });
        }
        if axes.len() == 1 {
            axes.push(Axis { size: 1, varying: axes[0].varying | output_bit });
        }
        true
    }

    /// # Safety
    /// As [`execute::run`].
    #[inline(always)]
    unsafe fn launch(
        &self,
        threads: Threads,
        layout: Layout,
        grid: &Grid,
        streams: &[Stream],
        elements: usize,
    ) -> Result<()> {
        let outcome = self.with_plan(layout, |plan| {
            // SAFETY: As the caller promises, and the ranges of tiles are disjoint.
            let run = |tiles| unsafe { execute::run(self.isa, plan, grid, streams, tiles) };
            let tiles = grid.tiles();
            if tiles == 1 {
                return run(0..1);
            }
            let failure = OnceLock::new();
            threads.for_each_range(
                tiles,
                elements.saturating_mul(plan.picos) / (1000 * self.lanes),
                |tiles| {
                    if let Err(reason) = run(tiles) {
                        failure.get_or_init(|| reason);
                    }
                },
            );
            failure.into_inner().map_or(Ok(()), Err)
        });
        outcome.map_err(|reason| error!(InvalidArgument, "{reason}"))
    }

    #[inline(always)]
    fn with_plan<R>(&self, layout: Layout, body: impl FnOnce(&Plan) -> R) -> R {
        let make = || Box::new(Plan::new(&self.program, layout));
        let unkept;
        body(match self.plans.iter().map(|cell| cell.get_or_init(make)).find(|plan| plan.layout == layout) {
            Some(plan) => plan,
            None => {
                unkept = make();
                &unkept
            }
        })
    }
}

fn last_size(shape: &[usize]) -> usize {
    shape.last().copied().unwrap_or(1)
}

/// Broadcasts `shape` with `other`, and tells whether they are compatible.
#[inline]
fn broadcast(shape: &mut Shape, other: &[usize]) -> bool {
    let extra = other.len().saturating_sub(shape.len());
    for (size, &other) in shape.iter_mut().rev().zip(other.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return false;
        }
    }
    if shape.is_empty() {
        other.iter().for_each(|&size| shape.push(size));
    } else if extra > 0 {
        shape.insert_from_slice(0, &other[..extra]);
    }
    true
}
