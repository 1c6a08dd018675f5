//! Evaluation through whole temporary tensors, for the few calls that do not suit a grid.

use std::borrow::Cow;

use tensor::{Result, Shape, Tensor, ensure};

use super::shapes::broadcast;
use super::{Kernel, Program, Source, Step};
use crate::Threads;
use crate::movement::{self, View};

impl Kernel {
    /// Which values the output depends on.
    fn live_values(&self) -> Vec<bool> {
        let mut live = vec![false; self.types.len()];
        live[self.types.len() - 1] = true;
        for (index, step) in self.program.steps.iter().enumerate().rev() {
            if let Step::Apply(_, operands) = step
                && live[self.program.inputs.len() + index]
            {
                operands.iter().for_each(|&operand| live[operand] = true);
            }
        }
        live
    }

    /// The output's shape, or an error that names the first step whose operands do not broadcast.
    #[cold]
    pub(super) fn stepwise_shape(&self, inputs: &[&Tensor]) -> Result<Shape> {
        let live = self.live_values();
        let mut shapes: Vec<Shape> = inputs.iter().map(|input| input.shape().into()).collect();
        for step in &self.program.steps {
            let mut shape = Shape::new();
            if let Step::Apply(operation, operands) = step
                && live[shapes.len()]
            {
                let operands = || operands.iter().map(|&operand| &shapes[operand]);
                ensure!(
                    operands().all(|operand| broadcast(&mut shape, operand)),
                    "{operation} got incompatible shapes {}",
                    operands().map(|shape| format!("{shape:?}")).collect::<Vec<_>>().join(" and ")
                );
                if operation.is_row_reduction()
                    && let Some(last) = shape.last_mut()
                {
                    *last = 1;
                }
            }
            shapes.push(shape);
        }
        Ok(shapes.pop().unwrap_or_default())
    }

    /// Writes out the broadcast inputs first, for calls such as `[4096, 2, 2] + [4096, 1, 2]`.
    #[cold]
    pub(super) fn run_expanded(&self, threads: Threads, inputs: &[Source], out: &mut Tensor) -> Result<()> {
        let to = broadcast_strides(out.shape(), out.rank());
        let mut expanded = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let input = input.or(out);
            expanded.push(match input.len() {
                len if len == 1 || len == out.len() => None,
                _ if self.used >> index & 1 == 0 => Some(Tensor::zeros(input.dtype(), &[])?),
                _ => {
                    let mut full = Tensor::zeros(input.dtype(), out.shape())?;
                    let from = broadcast_strides(input.shape(), out.rank());
                    let [from, to] = [&from, &to].map(|strides| View { offset: 0, strides });
                    let size = input.dtype().size();
                    movement::copy(
                        self.isa,
                        threads,
                        size,
                        out.shape(),
                        input.bytes(),
                        from,
                        full.bytes_mut(),
                        to,
                    );
                    Some(full)
                }
            });
        }
        let sources =
            inputs.iter().zip(&expanded).map(|(&input, full)| full.as_ref().map_or(input, Source::Tensor));
        self.run(threads, &sources.collect::<Vec<_>>(), out)
    }

    /// Takes one step at a time, for rows of several lengths, as in `sums[8, 64] / row_sum(mask[8, 20])`.
    #[cold]
    pub(super) fn run_stepwise(&self, threads: Threads, inputs: &[Source], out: &mut Tensor) -> Result<()> {
        let tensors: Vec<_> = inputs.iter().map(|input| input.or(out)).collect();
        let shape = self.stepwise_shape(&tensors)?;
        ensure!(shape[..] == *out.shape(), "the result has the shape {shape:?}, not {:?}", out.shape());

        let kernels = self.single_steps.get_or_try_init(|| {
            self.program.steps.iter().map(|step| self.single_step(step)).collect::<Result<_>>().map(Box::new)
        })?;
        let live = self.live_values();
        let mut values: Vec<_> = tensors.into_iter().map(Cow::Borrowed).collect();
        for (step, kernel) in self.program.steps.iter().zip(kernels) {
            let mut result = Tensor::default();
            if live[values.len()] {
                let operands = if let Step::Apply(_, operands) = step { &operands[..] } else { &[] };
                let operands: Vec<&Tensor> = operands.iter().map(|&operand| &*values[operand]).collect();
                result = Tensor::zeros(kernel.output_type(), &kernel.output_shape(&operands)?)?;
                kernel.run(
                    threads,
                    &operands.into_iter().map(Source::Tensor).collect::<Vec<_>>(),
                    &mut result,
                )?;
            }
            values.push(Cow::Owned(result));
        }
        let result = values.pop().unwrap_or_default().into_owned();
        out.bytes_mut().copy_from_slice(result.bytes());
        Ok(())
    }

    fn single_step(&self, step: &Step) -> Result<Self> {
        let (inputs, step) = match step {
            Step::Constant(..) => (Vec::new(), step.clone()),
            Step::Apply(operation, operands) => (
                operands.iter().map(|&operand| self.types[operand]).collect(),
                Step::Apply(*operation, (0..operands.len()).collect()),
            ),
        };
        Self::new(&Program { inputs, steps: vec![step] }, self.isa)
    }
}

/// The strides with which a dense shape is read when it is broadcast to the given rank.
fn broadcast_strides(shape: &[usize], rank: usize) -> Vec<isize> {
    let (mut strides, mut stride) = (vec![0; rank], 1);
    for (slot, &size) in strides.iter_mut().rev().zip(shape.iter().rev()) {
        *slot = if size == 1 { 0 } else { stride };
        stride *= size as isize;
    }
    strides
}
