//! Losses, norms, and the isotonic fit.

use ir::Value;
use kernels::tile::Operation as To;
use runtime::{Frame, Kernel};
use smallvec::smallvec;
use tensor::{Bool, DType, Result, Tensor, bail, dispatch, ensure};

use super::activation::softmax_terms;
use super::normalization::with_rank;
use super::number::Real;
use super::reduction::Sum;
use super::repeat::BroadcastTo;
use super::scalar::squared_magnitude;
use super::shape::{BroadcastArgs, Reshape, Shape};
use super::wide::widen;
use crate::framework::operand::{integers, require_rank};
use crate::{Bind, Builder, Composite, Fact, Primitive, Values};

/// The loss of each row, and its gradient. `weigh` applies the labels to each surprise.
fn cross_entropy(
    b: &mut Builder,
    logits: Value,
    labels: Value,
    weigh: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Values> {
    let (wide, last) = (widen(b, logits)?, b.integer(-1));
    let [shifted, exponentials, total] = softmax_terms(b, wide)?;
    let log_total = b.apply(To::Log, &[total])?;
    let surprise = b.apply(To::Sub, &[log_total, shifted])?;
    let weighted = weigh(b, surprise)?;
    let loss = b.op(Sum { keep_dims: false }, &[weighted, last])?;
    let operands = [b.apply(To::Div, &[exponentials, total])?, b.cast(labels, b.dtype(wide))?];
    let gradient = b.apply(To::Sub, &operands)?;
    Ok(smallvec![b.cast(loss, b.dtype(logits))?, b.cast(gradient, b.dtype(logits))?])
}

op! {
    composite tf.SoftmaxCrossEntropyWithLogits(features: T, labels: T) -> (loss: T, backprop: T);
}

impl Composite for SoftmaxCrossEntropyWithLogits {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let mut shape = |x| b.op(Shape { out_type: DType::I64 }, &[x]);
        let shapes = [shape(operands[0])?, shape(operands[1])?];
        let common = b.op(BroadcastArgs {}, &shapes)?;
        let logits = b.op(BroadcastTo {}, &[operands[0], common])?;
        let (logits, labels) = (with_rank(b, logits, 2)?, widen(b, operands[1])?);
        cross_entropy(b, logits, labels, |b, surprise| b.apply(To::Mul, &[labels, surprise]))
    }
}

op! {
    /// Marks, in each row of `logits`, the class that its label names.
    primitive ff.MarkLabels(logits: T, labels: Index) -> (marks: bool);
}

impl Primitive for MarkLabels {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let shape = require_rank(frame.input(0), 2, "logits")?.shape();
            let (labels, classes) = (integers(require_rank(frame.input(1), 1, "labels")?)?, shape[1]);
            ensure!(
                labels.len() == shape[0],
                "logits of shape {shape:?} cannot have {} labels",
                labels.len()
            );
            ensure!(classes > 0, "logits of shape {shape:?} have no classes");
            let mut marks = Tensor::zeros(DType::Bool, shape)?;
            for (row, label) in marks.values_mut::<Bool>()?.chunks_exact_mut(classes).zip(labels) {
                ensure!((0..classes as i64).contains(&label), "label {label} is not in [0, {classes})");
                row[label as usize] = true.into();
            }
            frame.finish(marks)
        }))
    }
}

op! {
    composite tf.SparseSoftmaxCrossEntropyWithLogits(features: T, labels: Tlabels) -> (loss: T, backprop: T);
}

impl Composite for SparseSoftmaxCrossEntropyWithLogits {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let logits = with_rank(b, operands[0], 2)?;
        let marks = b.op(MarkLabels {}, &[logits, operands[1]])?;
        // A product would turn the infinite surprise of a masked class into NaN.
        cross_entropy(b, logits, marks, |b, surprise| {
            let zero = b.scalar_like(surprise, 0.0)?;
            b.apply(To::Select, &[marks, surprise, zero])
        })
    }
}

formulas! {
    L2Loss(t: T) -> (output: T) = |_, b| b.widened(&[t], |b, x| {
        let (flat, first) = (b.integers(&[-1])?, b.integer(0));
        let x = b.op(Reshape {}, &[x[0], flat])?;
        let squares = b.apply(To::Square, &[x])?;
        let halves = b.apply_scalar(To::Mul, squares, 0.5)?;
        b.op(Sum { keep_dims: false }, &[halves, first])
    });
    EuclideanNorm(input: T, reduction_indices: Tidx) -> (output: T) attrs { keep_dims: bool = false }
        = |op, b| {
        let dtype = b.dtype(input);
        let x = if dtype.is_float() { widen(b, input)? } else { input };
        let squares = squared_magnitude(b, x)?;
        let sum = b.op(Sum { keep_dims: op.keep_dims }, &[squares, reduction_indices])?;
        let sum = if dtype.is_integer() { b.cast(sum, DType::F64)? } else { sum };
        let norm = b.apply(To::Sqrt, &[sum])?;
        b.cast(norm, dtype)
    };
}

op! {
    /// The nearest row that never rises, and the number of the level run that each element is in.
    primitive ff.FitFalling(x: T) -> (fit: T, segments: int32);
}

/// Pools neighbors for as long as they violate the order.
fn fit_falling<T: Real>(frame: &mut Frame) -> Result<()> {
    let x = frame.input(0);
    let (mut fit, mut segments) =
        (frame.allocate(T::DTYPE, x.shape())?, frame.allocate(DType::I32, x.shape())?);
    let (mut levels, mut numbers) =
        (fit.values_mut::<T>()?.iter_mut(), segments.values_mut::<i32>()?.iter_mut());
    let mean = |(sum, count): (T, usize)| sum.over(count as f64);
    let mut pools = Vec::new();
    for row in x.values::<T>()?.chunks_exact(x.shape().last().map_or(1, |&len| len.max(1))) {
        for &value in row {
            let mut pool = (value, 1);
            while let Some(before) = pools.pop_if(|before| mean(pool) > mean(*before)) {
                pool = (before.0 + pool.0, before.1 + pool.1);
            }
            pools.push(pool);
        }
        for (number, pool) in (0..).zip(pools.drain(..)) {
            levels.by_ref().take(pool.1).for_each(|level| *level = mean(pool));
            numbers.by_ref().take(pool.1).for_each(|slot| *slot = number);
        }
    }
    frame.set(1, segments);
    frame.finish(fit)
}

impl Primitive for FitFalling {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.iter_mut().try_for_each(|result| result.set_shape(operands[0].shape.clone()?))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let dtype = cx.operand_types[0];
        dispatch!(dtype, [f32, f64], T => Ok(Kernel::new(fit_falling::<T>)),
            _ => bail!(Unimplemented, "a fit in {dtype} is not supported"))
    }
}

op! {
    composite tf.IsotonicRegression(input: T) -> (output: output_dtype, segments: int32);
    attrs { output_dtype: DType = DType::F32 }
}

impl Composite for IsotonicRegression {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let x = b.cast(operands[0], self.output_dtype)?;
        let x = widen(b, x)?;
        let results = b.op_results(FitFalling {}, &[x])?;
        Ok(smallvec![b.cast(results[0], self.output_dtype)?, results[1]])
    }
}

family! {
    SoftmaxCrossEntropyWithLogits, MarkLabels, SparseSoftmaxCrossEntropyWithLogits, L2Loss, EuclideanNorm,
    FitFalling, IsotonicRegression,
}
