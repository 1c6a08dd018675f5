//! Activations, biases and normalizations.

use ir::Value;
use kernels::reduce::Reduction;
use kernels::tile::Operation as To;
use smallvec::smallvec;
use tensor::{Result, bail, ensure};

use super::reduction::Reduce;
use super::shape::Conform;
use crate::{Builder, Composite, Values};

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
        let saturating = b.apply_scalar(To::Mul, saturating, 1.673_263_242_354_377_2)?;
        let elu = where_positive(b, x[0], saturating)?;
        b.apply_scalar(To::Mul, elu, 1.050_700_987_355_480_5)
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
fn softmax_terms(b: &mut Builder, logits: Value) -> Result<[Value; 3]> {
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

pub(super) fn channel_axis(data_format: &str) -> Result<i64> {
    match data_format {
        "NHWC" | "NDHWC" => Ok(-1),
        "NCHW" | "NCDHW" => Ok(1),
        other => bail!(Unimplemented, "data_format {other} is not supported"),
    }
}

macro_rules! batch_norms {
    ($($name:ident: $statistic:ident $(, $extra:ident)?;)*) => {$(
        op! {
            composite tf.$name(x: T, scale: $statistic, offset: $statistic, mean: $statistic, variance: $statistic) -> (
                y: T, batch_mean: $statistic, batch_variance: $statistic,
                reserve_space_1: $statistic, reserve_space_2: $statistic, $($extra: $statistic)?
            );
            attrs { epsilon: f32 = 1e-4, data_format: String = "NHWC".into(), is_training: bool = true }
            hints { exponential_avg_factor }
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                ensure!(!self.is_training, Unimplemented, "is_training = true is not supported");
                let y = batch_norm(b, operands, self.epsilon, channel_axis(&self.data_format)?)?;
                let mut results: Values = smallvec![y, operands[3], operands[4], operands[3], operands[4]];
                // What a sixth result holds is left open outside training.
                results.resize(<Self as crate::Declaration>::DEF.outputs.len(), b.scalar_like(operands[3], 0.0)?);
                Ok(results)
            }
        }
    )*};
}

batch_norms! {
    FusedBatchNorm: T;
    FusedBatchNormV2: U;
    FusedBatchNormV3: U, reserve_space_3;
}

fn batch_norm(b: &mut Builder, operands: &[Value], epsilon: f32, axis: i64) -> Result<Value> {
    let x = b.cast(operands[0], b.dtype(operands[1]))?;
    let mut per_channel = |index: usize| b.op(Conform::along(axis), &[operands[index], x]);
    let [scale, offset, mean, variance] =
        [per_channel(1)?, per_channel(2)?, per_channel(3)?, per_channel(4)?];
    let variance = b.apply_scalar(To::Add, variance, epsilon.into())?;
    let precision = b.apply(To::Rsqrt, &[variance])?;
    let factor = b.apply(To::Mul, &[precision, scale])?;
    let centered = b.apply(To::Sub, &[x, mean])?;
    let scaled = b.apply(To::Mul, &[centered, factor])?;
    let y = b.apply(To::Add, &[scaled, offset])?;
    b.cast(y, b.dtype(operands[0]))
}

family! {
    Relu, Relu6, LeakyRelu, Elu, Selu, Softplus, Softsign, Softmax, LogSoftmax, BiasAdd, BiasAddV1, FusedBatchNorm,
    FusedBatchNormV2, FusedBatchNormV3,
}
