//! What a loop works ahead with: several steps of a sequence at once, handed out one at a time.

use runtime::Kernel;
use tensor::{Result, bail, ensure};

use crate::framework::layout;
use crate::framework::operand::{integer, require_rank};
use crate::{Bind, Dim, Fact, Primitive, Work};

/// So many rows hide the fetching of a product's weights, and their results still fit in L2.
const ROWS_AHEAD: usize = 96;

op! {
    /// The step at `index` along `axis`, which is 0 or 1, and some of those after it, as `[step, row, column]`.
    primitive ff.StepsFrom(sequence: T, index: Index) -> (steps: T);
    attrs { axis: usize }
}

impl Primitive for StepsFrom {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let &[first, second, columns] = operands[0].dims()? else { return None };
        results[0].set_shape([Dim::UNKNOWN, if self.axis == 0 { second } else { first }, columns])
    }

    fn work(&self, _: &[tensor::Shape], _: &[tensor::Shape]) -> Option<Work> {
        Some(Work::Vector(0))
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        ensure!(self.axis < 2, "steps run along axis 0 or 1, not {}", self.axis);
        Ok(Kernel::new(move |frame| {
            let (sequence, index) =
                (require_rank(frame.input(0), 3, "a sequence")?.clone(), integer(frame.input(1))?);
            let (shape, dense) = (sequence.shape(), layout::strides_of(sequence.shape()));
            let (length, rows) = (shape[self.axis], shape[1 - self.axis]);
            let Some(first) = usize::try_from(index).ok().filter(|&first| first < length) else {
                bail!("index {index} is not in [0, {length})")
            };
            let shape = [ROWS_AHEAD.div_ceil(rows.max(1)).min(length - first), rows, shape[2]];
            let from = kernels::movement::View {
                offset: first * dense[self.axis] as usize,
                strides: &[dense[self.axis], dense[1 - self.axis], 1],
            };
            frame.finish(layout::select(frame, isa, sequence, &shape, from)?)
        }))
    }
}

op! {
    /// Any `partners` must be matrices with as many rows as a step.
    primitive ff.FirstStep(steps: T, partners: [Types]) -> (first: T, rest: T);
}

impl Primitive for FirstStep {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let step = operands[0].dims()?.get(1..)?;
        results[1].set_shape([Dim::UNKNOWN].iter().chain(step).copied());
        let rows = operands.get(1).map_or(Some(step), |partner| partner.dims())?.first()?;
        results[0].set_shape([*rows, *step.get(1)?])
    }

    fn work(&self, _: &[tensor::Shape], _: &[tensor::Shape]) -> Option<Work> {
        Some(Work::Vector(0))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let steps = frame.take(0);
            let &[count @ (1..), rows, columns] = steps.shape() else {
                bail!("shape {:?} holds no step", steps.shape())
            };
            for partner in (1..frame.input_count()).map(|index| frame.input(index).shape()) {
                ensure!(
                    matches!(partner, &[own, _] if own == rows),
                    "cannot join {rows} rows and shape {partner:?}"
                );
            }
            frame.set(0, steps.clone().subrange(0, &[rows, columns])?);
            frame.set(1, steps.subrange(rows * columns, &[count - 1, rows, columns])?);
            Ok(())
        }))
    }
}

family!(StepsFrom, FirstStep);
