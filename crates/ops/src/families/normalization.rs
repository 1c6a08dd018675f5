//! Batch normalization and local response normalization, and their gradients.

use ir::Value;
use kernels::tile::Operation as To;
use runtime::Kernel;
use smallvec::smallvec;
use tensor::{DType, Result, Tensor, ensure, resolve_axis};

use super::reduction::{Mean, Sum};
use super::repeat::OnesLike;
use super::shape::{Conform, EnsureShape, Size};
use super::sliding::{channel_axis, channels_of};
use super::wide::accumulate;
use crate::framework::operand::Integers;
use crate::{Bind, Builder, Composite, Contents, Declaration, Dim, Extent, Fact, Primitive, Values};

/// Refuses `x` unless it has this rank.
pub(super) fn with_rank(b: &mut Builder, x: Value, rank: usize) -> Result<Value> {
    b.op(EnsureShape { shape: std::iter::repeat_n(None, rank).collect() }, &[x])
}

op! {
    /// The axes of `x` other than that of its channels.
    primitive ff.OtherAxes(x: T) -> (axes: int64);
    attrs { axis: i64, min_rank: usize }
}

impl OtherAxes {
    fn axes(&self, rank: usize) -> Result<Integers> {
        ensure!(rank >= self.min_rank, "the input must have rank {} or more, got {rank}", self.min_rank);
        let kept = resolve_axis(self.axis, rank)?;
        Ok((0..rank).filter(|&axis| axis != kept).map(|axis| axis as i64).collect())
    }
}

impl Primitive for OtherAxes {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let axes = self.axes(operands[0].rank()?).ok()?;
        results[0].contents = Contents::Symbolic(axes.iter().copied().map(Dim::constant).collect());
        results[0].set_shape([Dim::of(axes.len())])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let axes = self.axes(frame.input(0).rank())?;
            frame.finish(Tensor::new(&[axes.len()], &axes)?)
        }))
    }
}

/// The channels of a batch of images.
#[derive(Clone, Copy)]
pub(super) struct Channels {
    pub x: Value,
    pub axis: i64,
}

impl Channels {
    fn apply(self, b: &mut Builder, operation: To, images: Value, vector: Value) -> Result<Value> {
        let vector = self.spread(b, vector)?;
        b.apply(operation, &[images, vector])
    }

    fn spread(self, b: &mut Builder, vector: Value) -> Result<Value> {
        b.op(Conform::along(self.axis), &[vector, self.x])
    }

    fn reduce(self, b: &mut Builder, reduction: impl Declaration, images: Value) -> Result<Value> {
        let axes = b.op(OtherAxes { axis: self.axis, min_rank: 4 }, &[self.x])?;
        b.op(reduction, &[images, axes])
    }

    /// One over the standard deviation, ready to broadcast.
    fn precision(self, b: &mut Builder, variance: Value, epsilon: f32) -> Result<Value> {
        let variance = self.spread(b, variance)?;
        let variance = b.apply_scalar(To::Add, variance, epsilon.into())?;
        b.apply(To::Rsqrt, &[variance])
    }

    /// The vectors are the scale, the offset, the mean and the variance.
    pub fn normalize(self, b: &mut Builder, vectors: [Value; 4], epsilon: f32) -> Result<Value> {
        let precision = self.precision(b, vectors[3], epsilon)?;
        let factor = self.apply(b, To::Mul, precision, vectors[0])?;
        let centered = self.apply(b, To::Sub, self.x, vectors[2])?;
        let scaled = b.apply(To::Mul, &[centered, factor])?;
        self.apply(b, To::Add, scaled, vectors[1])
    }

    /// The mean and the variance.
    fn moments(self, b: &mut Builder) -> Result<[Value; 2]> {
        let mean = self.reduce(b, Mean { keep_dims: false }, self.x)?;
        let centered = self.apply(b, To::Sub, self.x, mean)?;
        let squares = b.apply(To::Square, &[centered])?;
        Ok([mean, self.reduce(b, Mean { keep_dims: false }, squares)?])
    }

    /// Bessel's correction of a variance.
    fn unbiased(self, b: &mut Builder, variance: Value) -> Result<Value> {
        let mut size = |x| {
            let size = b.op(Size { out_type: DType::I64 }, &[x])?;
            b.cast(size, b.dtype(variance))
        };
        let sizes = [size(self.x)?, size(variance)?];
        let count = b.apply(To::Div, &sizes)?;
        let freedom = b.apply_scalar(To::Sub, count, 1.0)?;
        let freedom = b.apply_scalar(To::Maximum, freedom, 1.0)?;
        let correction = b.apply(To::Div, &[count, freedom])?;
        b.apply(To::Mul, &[variance, correction])
    }
}

/// With a factor of one, the old value may be empty.
fn moving_average(b: &mut Builder, old: Value, new: Value, factor: f32) -> Result<Value> {
    if factor == 1.0 {
        return Ok(new);
    }
    let old = b.op(Conform::same(), &[old, new])?;
    let terms =
        [b.apply_scalar(To::Mul, old, (1.0 - factor).into())?, b.apply_scalar(To::Mul, new, factor.into())?];
    b.apply(To::Add, &terms)
}

macro_rules! batch_norms {
    ($($name:ident: $statistic:ident $(, $extra:ident)?;)*) => {$(
        op! {
            composite tf.$name(
                x: T, scale: $statistic, offset: $statistic, mean: $statistic, variance: $statistic
            ) -> (
                y: T, batch_mean: $statistic, batch_variance: $statistic,
                reserve_space_1: $statistic, reserve_space_2: $statistic, $($extra: $statistic)?
            );
            attrs {
                epsilon: f32 = 1e-4,
                exponential_avg_factor: f32 = 1.0,
                data_format: String = "NHWC".into(),
                is_training: bool = true,
            }
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let training = self.is_training.then_some(self.exponential_avg_factor);
                let axis = channel_axis(&self.data_format)?;
                let mut results = batch_norm(b, operands, self.epsilon, axis, training)?;
                // What a sixth result holds is left open on a CPU.
                results.resize(Self::DEF.outputs.len(), b.scalar_like(operands[3], 0.0)?);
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

/// The result, the moving mean and variance, and the ones that were used. `training` has the moving factor.
fn batch_norm(
    b: &mut Builder,
    operands: &[Value],
    epsilon: f32,
    axis: i64,
    training: Option<f32>,
) -> Result<Values> {
    let channels = Channels { x: b.cast(operands[0], b.dtype(operands[1]))?, axis };
    let (mut used, mut moving) = ([operands[3], operands[4]], [operands[3], operands[4]]);
    if let Some(factor) = training {
        used = channels.moments(b)?;
        let unbiased = channels.unbiased(b, used[1])?;
        moving =
            [moving_average(b, moving[0], used[0], factor)?, moving_average(b, moving[1], unbiased, factor)?];
    }
    let y = channels.normalize(b, [operands[1], operands[2], used[0], used[1]], epsilon)?;
    Ok(smallvec![b.cast(y, b.dtype(operands[0]))?, moving[0], moving[1], used[0], used[1]])
}

macro_rules! batch_norm_gradients {
    ($(
        $name:ident: $scale:ident, $statistic:ident, ($($extra:ident)?) -> ($fourth:ident, $fifth:ident);
    )*) => {$(
        op! {
            composite tf.$name(
                y_backprop: T, x: T, scale: $scale, reserve_space_1: $statistic, reserve_space_2: $statistic,
                $($extra: $statistic)?
            ) -> (
                x_backprop: T, scale_backprop: $statistic, offset_backprop: $statistic,
                $fourth: $statistic, $fifth: $statistic,
            );
            attrs { epsilon: f32 = 1e-4, data_format: String = "NHWC".into(), is_training: bool = true }
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let axis = channel_axis(&self.data_format)?;
                batch_norm_gradient(b, operands, self.epsilon, axis, self.is_training)
            }
        }
    )*};
}

batch_norm_gradients! {
    FusedBatchNormGrad: T, T, () -> (reserve_space_3, reserve_space_4);
    FusedBatchNormGradV2: float32, U, () -> (reserve_space_3, reserve_space_4);
    FusedBatchNormGradV3: float32, U, (reserve_space_3) -> (reserve_space_4, reserve_space_5);
}

fn batch_norm_gradient(
    b: &mut Builder,
    operands: &[Value],
    epsilon: f32,
    axis: i64,
    is_training: bool,
) -> Result<Values> {
    let (scale, mean, variance) = (operands[2], operands[3], operands[4]);
    let (dy, x) = (b.cast(operands[0], b.dtype(mean))?, b.cast(operands[1], b.dtype(mean))?);
    let (mut dy, channels) = (b.op(Conform::same(), &[dy, x])?, Channels { x, axis });
    let precision = channels.precision(b, variance, epsilon)?;
    let centered = channels.apply(b, To::Sub, x, mean)?;
    let normal = b.apply(To::Mul, &[centered, precision])?;
    let weighted = b.apply(To::Mul, &[dy, normal])?;
    let scale_gradient = channels.reduce(b, Sum { keep_dims: false }, weighted)?;
    let offset_gradient = channels.reduce(b, Sum { keep_dims: false }, dy)?;
    if is_training {
        // The mean and the variance depend on the input too.
        let through_mean = channels.reduce(b, Mean { keep_dims: true }, dy)?;
        let slope = channels.reduce(b, Mean { keep_dims: true }, weighted)?;
        let through_variance = b.apply(To::Mul, &[normal, slope])?;
        dy = [through_mean, through_variance]
            .into_iter()
            .try_fold(dy, |dy, term| b.apply(To::Sub, &[dy, term]))?;
    }
    let factor = channels.apply(b, To::Mul, precision, scale)?;
    let dx = b.apply(To::Mul, &[dy, factor])?;
    let nothing = b.constant(Tensor::zeros(b.dtype(mean), &[0])?);
    Ok(smallvec![b.cast(dx, b.dtype(operands[0]))?, scale_gradient, offset_gradient, nothing, nothing])
}

op! {
    /// The sum of each element and those within `radius` of it along the last axis.
    primitive ff.NeighborSum(x: float32) -> (result: float32);
    attrs { radius: usize }
}

impl Primitive for NeighborSum {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (shape, x) = (frame.input(0).shape(), frame.input(0).values::<f32>()?);
            let (mut out, channels) = (frame.allocate(DType::F32, shape)?, channels_of(shape)?.max(1));
            let radius = self.radius.min(channels - 1);
            let nanos = x.len().saturating_mul(radius + 1) / 2;
            frame.threads.for_each_chunk(out.values_mut()?, channels, nanos, |first, chunk| {
                // With zeros between them, many pixels are summed as one run.
                let stride = channels + radius;
                let pixels = (2048 / stride).clamp(1, chunk.len() / channels);
                let (mut spaced, mut sums) =
                    (vec![0.0; pixels * stride + 2 * radius], vec![0.0; pixels * stride]);
                for (out, x) in chunk.chunks_mut(pixels * channels).zip(x[first..].chunks(pixels * channels))
                {
                    let places = spaced[radius..].chunks_exact_mut(stride);
                    places
                        .zip(x.chunks_exact(channels))
                        .for_each(|(to, x)| to[..channels].copy_from_slice(x));
                    sums.fill(0.0);
                    for shift in 0..=2 * radius {
                        isa.run(
                            #[inline(always)]
                            || accumulate(&mut sums, &spaced[shift..]),
                        );
                    }
                    let results = out.chunks_exact_mut(channels).zip(sums.chunks_exact(stride));
                    results.for_each(|(out, sums)| out.copy_from_slice(&sums[..channels]));
                }
            });
            frame.finish(out)
        }))
    }
}

/// `bias + alpha * (the sum of the neighbors' squares)`.
fn response(b: &mut Builder, x: Value, radius: usize, bias: f32, alpha: f32) -> Result<Value> {
    let squares = b.apply(To::Square, &[x])?;
    let sums = b.op(NeighborSum { radius }, &[squares])?;
    let scaled = b.apply_scalar(To::Mul, sums, alpha.into())?;
    b.apply_scalar(To::Add, scaled, bias.into())
}

/// `x * response ^ -beta`. The usual exponents need only roots.
fn damp(b: &mut Builder, x: Value, response: Value, beta: f32) -> Result<Value> {
    let factor = match beta {
        0.5 => b.apply(To::Rsqrt, &[response])?,
        0.75 => {
            let half = b.apply(To::Rsqrt, &[response])?;
            let quarter = b.apply(To::Sqrt, &[half])?;
            b.apply(To::Mul, &[half, quarter])?
        }
        _ => b.apply_scalar(To::Pow, response, (-beta).into())?,
    };
    b.apply(To::Mul, &[x, factor])
}

formulas! {
    LRN(input: T) -> (output: T)
        attrs { depth_radius: usize = 5, bias: f32 = 1.0, alpha: f32 = 1.0, beta: f32 = 0.5 } = |op, b| {
        let x = with_rank(b, input, 4)?;
        b.widened(&[x], |b, x| {
            let response = response(b, x[0], op.depth_radius, op.bias, op.alpha)?;
            damp(b, x[0], response, op.beta)
        })
    };
    LRNGrad(input_grads: T, input_image: T, output_image: T) -> (output: T)
        attrs { depth_radius: usize = 5, bias: f32 = 1.0, alpha: f32 = 1.0, beta: f32 = 0.5 } = |op, b| {
        let x = with_rank(b, input_image, 4)?;
        let mut like_x = |other| b.op(Conform::same(), &[other, x]);
        let operands = [like_x(input_grads)?, x, like_x(output_image)?];
        b.widened(&operands, |b, wide| {
            let (dy, x, y) = (wide[0], wide[1], wide[2]);
            let response = response(b, x, op.depth_radius, op.bias, op.alpha)?;
            let direct = damp(b, dy, response, op.beta)?;
            let weighted = b.apply(To::Mul, &[dy, y])?;
            let shares = b.apply(To::Div, &[weighted, response])?;
            let sums = b.op(NeighborSum { radius: op.depth_radius }, &[shares])?;
            let slope = b.apply_scalar(To::Mul, x, (-2.0 * op.alpha * op.beta).into())?;
            let through_neighbors = b.apply(To::Mul, &[slope, sums])?;
            b.apply(To::Add, &[direct, through_neighbors])
        })
    };
    BatchNormWithGlobalNormalization(t: T, m: T, v: T, beta: T, gamma: T) -> (result: T)
        attrs { variance_epsilon: f32, scale_after_normalization: bool } = |op, b| {
        let x = with_rank(b, t, 4)?;
        let scale = if op.scale_after_normalization { gamma } else { b.op(OnesLike {}, &[v])? };
        Channels { x, axis: -1 }.normalize(b, [scale, beta, m, v], op.variance_epsilon)
    };
}

family! {
    OtherAxes, FusedBatchNorm, FusedBatchNormV2, FusedBatchNormV3, FusedBatchNormGrad, FusedBatchNormGradV2,
    FusedBatchNormGradV3, NeighborSum, LRN, LRNGrad, BatchNormWithGlobalNormalization,
}
