//! The gradients of activations, biases, broadcasts, slices and paddings.

use ir::Value;
use kernels::movement::View;
use kernels::tile::Operation as To;
use runtime::{Frame, Kernel};
use tensor::{Result, Shape, Tensor, bail, ensure, resolve_axis};

use super::activation::{SELU_ALPHA, SELU_SCALE};
use super::join::margins;
use super::normalization::OtherAxes;
use super::number::Real;
use super::reduction::Sum;
use super::shape::Conform;
use super::slice::{StridedSlice, op_with_masks};
use super::sliding::{channel_axis, require_gradient_shape};
use super::wide::{accumulate, dispatch_wide, in_wide_type};
use crate::framework::layout::{self, strides_of};
use crate::framework::operand::{Integers, integer, integer_tensor, integers, require_rank, sizes};
use crate::{Bind, Builder, Declaration, Extent, Fact, Primitive};

/// The gradient times the slope at `at`, which must have the same shape.
fn chain(
    b: &mut Builder,
    gradient: Value,
    at: Value,
    slope: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    ensure!(!b.dtype(at).is_complex(), Unimplemented, "the gradient of a complex function is not supported");
    let gradient = b.op(Conform::same(), &[gradient, at])?;
    b.widened(&[gradient, at], |b, wide| {
        let slope = slope(b, wide[1])?;
        b.apply(To::Mul, &[wide[0], slope])
    })
}

/// One where the comparison holds, and zero elsewhere.
fn indicator(b: &mut Builder, comparison: To, x: Value, bound: f64) -> Result<Value> {
    let holds = b.apply_scalar(comparison, x, bound)?;
    b.cast(holds, b.dtype(x))
}

/// The slope of an ELU that was scaled to have these limits, from its result.
fn elu_slope(b: &mut Builder, y: Value, floor: f64, slope: f64) -> Result<Value> {
    let operands =
        [b.apply_scalar(To::Less, y, 0.0)?, b.apply_scalar(To::Sub, y, floor)?, b.scalar_like(y, slope)?];
    b.apply(To::Select, &operands)
}

fn one_minus(b: &mut Builder, x: Value) -> Result<Value> {
    let one = b.scalar_like(x, 1.0)?;
    b.apply(To::Sub, &[one, x])
}

fn in_turn(b: &mut Builder, x: Value, operations: &[To]) -> Result<Value> {
    operations.iter().try_fold(x, |x, &operation| b.apply(operation, &[x]))
}

formulas! {
    ReluGrad(gradients: T, features: T) -> (backprops: T)
        = |_, b| chain(b, gradients, features, |b, x| indicator(b, To::Greater, x, 0.0));
    Relu6Grad(gradients: T, features: T) -> (backprops: T) = |_, b| chain(b, gradients, features, |b, x| {
        let within = [indicator(b, To::Greater, x, 0.0)?, indicator(b, To::Less, x, 6.0)?];
        b.apply(To::Mul, &within)
    });
    LeakyReluGrad(gradients: T, features: T) -> (backprops: T) attrs { alpha: f32 = 0.2 }
        = |op, b| chain(b, gradients, features, |b, x| {
        let is_positive = b.apply_scalar(To::Greater, x, 0.0)?;
        let operands = [is_positive, b.scalar_like(x, 1.0)?, b.scalar_like(x, op.alpha.into())?];
        b.apply(To::Select, &operands)
    });
    EluGrad(gradients: T, outputs: T) -> (backprops: T)
        = |_, b| chain(b, gradients, outputs, |b, y| elu_slope(b, y, -1.0, 1.0));
    SeluGrad(gradients: T, outputs: T) -> (backprops: T)
        = |_, b| chain(b, gradients, outputs, |b, y| elu_slope(b, y, -SELU_ALPHA * SELU_SCALE, SELU_SCALE));
    SoftplusGrad(gradients: T, features: T) -> (backprops: T)
        = |_, b| chain(b, gradients, features, |b, x| b.apply(To::Sigmoid, &[x]));
    SoftsignGrad(gradients: T, features: T) -> (backprops: T) = |_, b| chain(b, gradients, features, |b, x| {
        let magnitude = b.apply(To::Abs, &[x])?;
        let denominator = b.apply_scalar(To::Add, magnitude, 1.0)?;
        in_turn(b, denominator, &[To::Square, To::Reciprocal])
    });
    TanhGrad(y: T, dy: T) -> (z: T) = |_, b| chain(b, dy, y, |b, y| {
        let square = b.apply(To::Square, &[y])?;
        one_minus(b, square)
    });
    SigmoidGrad(y: T, dy: T) -> (z: T) = |_, b| chain(b, dy, y, |b, y| {
        let rest = one_minus(b, y)?;
        b.apply(To::Mul, &[y, rest])
    });
    SqrtGrad(y: T, dy: T) -> (z: T) = |_, b| chain(b, dy, y, |b, y| {
        let half = b.scalar_like(y, 0.5)?;
        b.apply(To::Div, &[half, y])
    });
    RsqrtGrad(y: T, dy: T) -> (z: T) = |_, b| chain(b, dy, y, |b, y| {
        let factors = [b.apply_scalar(To::Mul, y, -0.5)?, b.apply(To::Square, &[y])?];
        b.apply(To::Mul, &factors)
    });
    ReciprocalGrad(y: T, dy: T) -> (z: T)
        = |_, b| chain(b, dy, y, |b, y| in_turn(b, y, &[To::Square, To::Neg]));
    InvGrad(y: T, dy: T) -> (z: T) = |_, b| b.op(ReciprocalGrad {}, &[y, dy]);

    BiasAddGrad(out_backprop: T) -> (output: T) attrs { data_format: String = "NHWC".into() } = |op, b| {
        let axes = b.op(OtherAxes { axis: channel_axis(&op.data_format)?, min_rank: 2 }, &[out_backprop])?;
        b.op(Sum { keep_dims: false }, &[out_backprop, axes])
    };
    MirrorPadGrad(input: T, paddings: Tpaddings) -> (output: T) attrs { mode: String } = |op, b| {
        let repeats_edge = match op.mode.as_str() {
            "REFLECT" => false,
            "SYMMETRIC" => true,
            other => bail!("mode must be REFLECT or SYMMETRIC, got {other:?}"),
        };
        in_wide_type(b, [input], |b, [x]| b.op(FoldMargins { repeats_edge }, &[x, paddings]))
    };
}

op! {
    /// Adds each element of the margins to the one that it mirrors.
    primitive ff.FoldMargins(x: T, paddings: Index) -> (result: T);
    attrs { repeats_edge: bool }
}

impl FoldMargins {
    fn run<T: Real>(&self, frame: &mut Frame) -> Result<()> {
        let (mut x, skip) = (frame.take(0), usize::from(!self.repeats_edge));
        for (axis, [before, after]) in margins(frame.input(1), x.rank())?.into_iter().enumerate() {
            let (mut shape, padded) = (Shape::from_slice(x.shape()), x.shape()[axis]);
            let size = padded.checked_sub(before + after).filter(|&size| before.max(after) + skip <= size);
            let Some(size) = size else {
                bail!("axis {axis}, of size {padded}, cannot hold mirrors of {before} and {after}")
            };
            if size == padded {
                continue;
            }
            shape[axis] = size;
            let (mut out, inner) =
                (Tensor::zeros(T::DTYPE, &shape)?, usize::product(&shape[axis + 1..]).max(1));
            let blocks = x.values::<T>()?.chunks_exact(padded * inner);
            for (sums, block) in out.values_mut()?.chunks_exact_mut(size * inner).zip(blocks) {
                let places = (skip..before + skip).rev().chain(0..size).chain((0..size - skip).rev());
                places
                    .zip(block.chunks_exact(inner))
                    .for_each(|(at, terms)| accumulate(&mut sums[at * inner..], terms));
            }
            x = out;
        }
        frame.finish(x)
    }
}

impl Primitive for FoldMargins {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(operands[0].rank()?)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let run = dispatch_wide!(cx.operand_types[0], T => Self::run::<T>);
        Ok(Kernel::new(move |frame| run(&self, frame)))
    }
}

op_with_masks!([
    primitive tf.StridedSliceGrad(shape: Index, begin: Index, end: Index, strides: Index, dy: T) -> (output: T)
]);

impl Primitive for StridedSliceGrad {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].elements().filter(|sizes| sizes.iter().all(|size| size.is_size()))?)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        let slice = StridedSlice::read(&self.write())?;
        Ok(Kernel::new(move |frame| {
            let (whole, gradient) = (sizes(require_rank(frame.input(0), 1, "shape")?)?, frame.input(4));
            let mut out = frame.allocate_like(gradient, &whole)?;
            let (shape, offset, strides) = slice.view(frame, &whole)?;
            require_gradient_shape(gradient.shape(), &shape)?;
            out.bytes_mut().fill(0);
            let (from, to) =
                (View { offset: 0, strides: &strides_of(&shape) }, View { offset, strides: &strides });
            layout::copy(frame, isa, &shape, gradient, from, &mut out, to);
            frame.finish(out)
        }))
    }
}

op! {
    /// For each of two shapes, the axes along which it was broadcast to their common one.
    primitive tf.BroadcastGradientArgs(s0: T, s1: T) -> (r0: T, r1: T);
}

/// TensorFlow also lists the axes that both have as one, unless the shapes are equal.
fn broadcast_axes(shapes: [&[i64]; 2]) -> Result<[Integers; 2]> {
    let mut axes = [Integers::new(), Integers::new()];
    let rank = if shapes[0] == shapes[1] { 0 } else { shapes[0].len().max(shapes[1].len()) };
    for axis in 0..rank {
        let sizes = shapes.map(|shape| (axis + shape.len()).checked_sub(rank).map_or(1, |at| shape[at]));
        let [a, b] = shapes;
        ensure!(
            sizes[0] == sizes[1] || sizes.contains(&1),
            "shapes {a:?} and {b:?} cannot be broadcast together"
        );
        axes.iter_mut().zip(sizes).filter(|pair| pair.1 == 1).for_each(|(axes, _)| axes.push(axis as i64));
    }
    Ok(axes)
}

impl Primitive for BroadcastGradientArgs {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.iter_mut().try_for_each(|result| result.set_rank(1));
        let axes = broadcast_axes([&operands[0].integers()?, &operands[1].integers()?]).ok()?;
        results.iter_mut().zip(axes).try_for_each(|(result, axes)| result.set_shape([Extent::of(axes.len())]))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let dtype = cx.operand_types[0];
        Ok(Kernel::new(move |frame| {
            let shape = |index| integers(require_rank(frame.input(index), 1, "a shape")?);
            for (index, axes) in broadcast_axes([&shape(0)?, &shape(1)?])?.iter().enumerate() {
                frame.set(index, integer_tensor(dtype, &[axes.len()], axes)?);
            }
            Ok(())
        }))
    }
}

op! {
    /// Where each part of a concatenation starts.
    primitive tf.ConcatOffset(concat_dim: int32, shape: [shape_type; N]) -> (offset: [shape_type; N]);
}

impl Primitive for ConcatOffset {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.iter_mut().try_for_each(|result| result.set_shape(operands[1].shape.clone()?))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        ensure!(cx.operand_types.len() > 1, "there is nothing to join");
        let dtype = cx.operand_types[1];
        Ok(Kernel::new(move |frame| {
            let first = integers(frame.input(1))?;
            let axis = resolve_axis(integer(require_rank(frame.input(0), 0, "concat_dim")?)?, first.len())?;
            let mut offset = Integers::from_elem(0, first.len());
            for index in 1..frame.input_count() {
                let shape = integers(require_rank(frame.input(index), 1, "a shape")?)?;
                let agrees = |at: usize| at == axis || shape[at] == first[at];
                ensure!(
                    shape.len() == first.len() && (0..shape.len()).all(agrees),
                    "cannot join shapes {first:?} and {shape:?} along axis {axis}"
                );
                frame.set(index - 1, integer_tensor(dtype, &[offset.len()], &offset)?);
                offset[axis] = offset[axis].wrapping_add(shape[axis]);
            }
            Ok(())
        }))
    }
}

family! {
    ReluGrad, Relu6Grad, LeakyReluGrad, EluGrad, SeluGrad, SoftplusGrad, SoftsignGrad, TanhGrad, SigmoidGrad,
    SqrtGrad, RsqrtGrad, ReciprocalGrad, InvGrad, BiasAddGrad, MirrorPadGrad, FoldMargins, StridedSliceGrad,
    BroadcastGradientArgs, ConcatOffset,
}
