//! Activations and biases.

use ir::Value;
use kernels::reduce::Reduction;
use kernels::tile::Operation as To;
use tensor::Result;

use super::reduction::Reduce;
use super::shape::Conform;
use super::sliding::channel_axis;
use crate::Builder;

pub(super) const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
pub(super) const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

formulas! {
    Relu(features: T) -> (activations: T) = |_, b| b.apply_scalar(To::Maximum, features, 0.0);
    Relu6(features: T) -> (activations: T) = |_, b| {
        let positive = b.apply_scalar(To::Maximum, features, 0.0)?;
        b.apply_scalar(To::Minimum, positive, 6.0)
    };
    LeakyRelu(features: T) -> (activations: T) attrs { alpha: f32 = 0.2 } = |op, b| {
        let leak = b.apply_scalar(To::Mul, features, op.alpha.into())?;
        where_positive(b, features, leak)
    };
    Elu(features: T) -> (activations: T) = |_, b| {
        let saturating = b.apply(To::Expm1, &[features])?;
        where_positive(b, features, saturating)
    };
    Selu(features: T) -> (activations: T) = |_, b| b.widened(&[features], |b, x| {
        let saturating = b.apply(To::Expm1, x)?;
        let saturating = b.apply_scalar(To::Mul, saturating, SELU_ALPHA)?;
        let elu = where_positive(b, x[0], saturating)?;
        b.apply_scalar(To::Mul, elu, SELU_SCALE)
    });
    /// `max(x, 0) + log1p(exp(-|x|))`, which cannot overflow.
    Softplus(features: T) -> (activations: T) = |_, b| b.widened(&[features], |b, x| {
        let tail = [To::Abs, To::Neg, To::Exp, To::Log1p].into_iter().try_fold(x[0], |y, step| b.apply(step, &[y]))?;
        let positive = b.apply_scalar(To::Maximum, x[0], 0.0)?;
        b.apply(To::Add, &[positive, tail])
    });
    /// `x / (1 + |x|)`.
    Softsign(features: T) -> (activations: T) = |_, b| {
        let magnitude = b.apply(To::Abs, &[features])?;
        let denominator = b.apply_scalar(To::Add, magnitude, 1.0)?;
        b.apply(To::Div, &[features, denominator])
    };

    Softmax(logits: T) -> (softmax: T) = |_, b| b.widened(&[logits], |b, x| {
        let [_, exponentials, total] = softmax_terms(b, x[0])?;
        b.apply(To::Div, &[exponentials, total])
    });
    LogSoftmax(logits: T) -> (logsoftmax: T) = |_, b| b.widened(&[logits], |b, x| {
        let [shifted, _, total] = softmax_terms(b, x[0])?;
        let log_total = b.apply(To::Log, &[total])?;
        b.apply(To::Sub, &[shifted, log_total])
    });

    BiasAdd(value: T, bias: T) -> (output: T) attrs { data_format: String = "NHWC".into() } = |op, b| {
        let bias = b.op(Conform::along(channel_axis(&op.data_format)?), &[bias, value])?;
        b.apply(To::Add, &[value, bias])
    };
    BiasAddV1(value: T, bias: T) -> (output: T) = |_, b| b.op(BiasAdd { data_format: "NHWC".into() }, &[value, bias]);
}

fn where_positive(b: &mut Builder, x: Value, otherwise: Value) -> Result<Value> {
    let is_positive = b.apply_scalar(To::Greater, x, 0.0)?;
    b.apply(To::Select, &[is_positive, x, otherwise])
}

/// The logits less their row's maximum, the exponentials of those, and each row's sum of them.
pub(super) fn softmax_terms(b: &mut Builder, logits: Value) -> Result<[Value; 3]> {
    let last = b.integer(-1);
    let largest = b.op(Reduce { reduction: Reduction::Max, keep_dims: true }, &[logits, last])?;
    let shifted = b.apply(To::Sub, &[logits, largest])?;
    let exponentials = b.apply(To::Exp, &[shifted])?;
    Ok([
        shifted,
        exponentials,
        b.op(Reduce { reduction: Reduction::Sum, keep_dims: true }, &[exponentials, last])?,
    ])
}

family!(Relu, Relu6, LeakyRelu, Elu, Selu, Softplus, Softsign, Softmax, LogSoftmax, BiasAdd, BiasAddV1);
