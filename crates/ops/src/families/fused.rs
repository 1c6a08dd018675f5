//! The ops that TensorFlow's optimizers leave in frozen graphs. They expand, and fuse again later.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use ir::Value;
use kernels::tile::Operation as To;
use smallvec::smallvec;
use tensor::{Result, bail, ensure};

use super::activation::{BiasAdd, Elu, LeakyRelu, Relu, Relu6};
use super::contraction::MatMul;
use super::convolution::convolve;
use super::image::ResizeBilinear;
use super::join::MirrorPad;
use super::normalization::{Channels, FusedBatchNormV3};
use super::shape::Conform;
use super::sliding::{Spelled, channel_axis};
use crate::{Builder, Composite, Values};

/// What follows a product.
struct Tail<'a> {
    steps: &'a [String],
    data_format: &'a str,
    epsilon: f32,
    alpha: f32,
}

impl Tail<'_> {
    fn build(&self, b: &mut Builder, mut x: Value, mut arguments: &[Value]) -> Result<Values> {
        let (steps, count) = (self.steps, arguments.len());
        ensure!(!steps.is_empty(), "fused_ops cannot be empty");
        for step in steps {
            (x, arguments) = match (step.as_str(), arguments) {
                ("BiasAdd", &[bias, ref rest @ ..]) => {
                    (b.op(BiasAdd { data_format: self.data_format.into() }, &[x, bias])?, rest)
                }
                ("Add", &[term, ref rest @ ..]) => (b.apply(To::Add, &[x, term])?, rest),
                ("FusedBatchNorm", &[scale, offset, mean, variance, ref rest @ ..]) => {
                    let channels = Channels { x, axis: channel_axis(self.data_format)? };
                    (channels.normalize(b, [scale, offset, mean, variance], self.epsilon)?, rest)
                }
                ("BiasAdd" | "Add" | "FusedBatchNorm", _) => {
                    bail!("{steps:?} need more than {count} arguments")
                }
                (name, _) => (activate(b, name, x, self.alpha)?, arguments),
            };
        }
        ensure!(arguments.is_empty(), "{steps:?} need fewer than {count} arguments");
        Ok(smallvec![x])
    }
}

fn activate(b: &mut Builder, name: &str, x: Value, alpha: f32) -> Result<Value> {
    let gelu = |b: &mut Builder, function, argument, scale| {
        let argument = b.apply_scalar(To::Mul, argument, scale)?;
        let curve = b.apply(function, &[argument])?;
        let factors = [b.apply_scalar(To::Mul, x, 0.5)?, b.apply_scalar(To::Add, curve, 1.0)?];
        b.apply(To::Mul, &factors)
    };
    match name {
        "Identity" => Ok(x),
        "Relu" => b.op(Relu {}, &[x]),
        "Relu6" => b.op(Relu6 {}, &[x]),
        "Elu" => b.op(Elu {}, &[x]),
        "LeakyRelu" => b.op(LeakyRelu { alpha }, &[x]),
        "Tanh" => b.apply(To::Tanh, &[x]),
        "Sigmoid" => b.apply(To::Sigmoid, &[x]),
        "GeluExact" => gelu(b, To::Erf, x, FRAC_1_SQRT_2),
        "GeluApproximate" => {
            let factors = [b.apply(To::Square, &[x])?, b.apply_scalar(To::Mul, x, 0.044_715)?];
            let cubic = b.apply(To::Mul, &factors)?;
            let sum = b.apply(To::Add, &[x, cubic])?;
            gelu(b, To::Tanh, sum, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)
        }
        _ => bail!(Unimplemented, "the fused op {name} is not supported"),
    }
}

macro_rules! fused_convolutions {
    ($($name:ident: depthwise = $depthwise:literal;)*) => {$(
        op! {
            composite tf.$name(input: T, filter: T, args: [T; num_args]) -> (output: T);
            attrs {
                strides: Vec<usize>,
                padding: String,
                explicit_paddings: Vec<usize> = Vec::new(),
                data_format: String = "NHWC".into(),
                filter_format: String = "HWIO".into(),
                dilations: Vec<usize> = vec![1; 4],
                fused_ops: Vec<String> = Vec::new(),
                epsilon: f32 = 1e-4,
                leakyrelu_alpha: f32 = 0.2,
            }
            hints { use_cudnn_on_gpu, TArgs, num_host_args }
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let Self { strides, padding, explicit_paddings, data_format, filter_format, .. } = self;
                ensure!(filter_format == "HWIO", Unimplemented, "filter_format must be HWIO");
                let dilations = Some(&self.dilations[..]);
                let spelled = Spelled { data_format, strides, dilations, padding, explicit_paddings };
                let product = convolve(b, &spelled, [operands[0], operands[1]], $depthwise)?;
                let Self { epsilon, leakyrelu_alpha: alpha, .. } = *self;
                Tail { steps: &self.fused_ops, data_format, epsilon, alpha }.build(b, product, &operands[2..])
            }
        }
    )*};
}

fused_convolutions! {
    _FusedConv2D: depthwise = false;
    _FusedDepthwiseConv2dNative: depthwise = true;
}

op! {
    composite tf._FusedMatMul(a: T, b: T, args: [T; num_args]) -> (product: T);
    attrs {
        transpose_a: bool = false,
        transpose_b: bool = false,
        fused_ops: Vec<String> = Vec::new(),
        epsilon: f32 = 1e-4,
        leakyrelu_alpha: f32 = 0.2,
    }
}

impl Composite for _FusedMatMul {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let Self { transpose_a, transpose_b, epsilon, leakyrelu_alpha: alpha, .. } = *self;
        let product = b.op(MatMul { transpose_a, transpose_b }, &operands[..2])?;
        Tail { steps: &self.fused_ops, data_format: "NHWC", epsilon, alpha }.build(b, product, &operands[2..])
    }
}

op! {
    composite tf._FusedBatchNormEx(
        x: T, scale: U, offset: U, mean: U, variance: U, side_input: [T; num_side_inputs]
    ) -> (y: T, batch_mean: U, batch_variance: U, reserve_space_1: U, reserve_space_2: U, reserve_space_3: U);
    attrs {
        epsilon: f32 = 1e-4,
        exponential_avg_factor: f32 = 1.0,
        activation_mode: String = "Identity".into(),
        data_format: String = "NHWC".into(),
        is_training: bool = true,
    }
}

impl Composite for _FusedBatchNormEx {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let Self { epsilon, exponential_avg_factor, activation_mode, data_format, is_training } =
            self.clone();
        let op = FusedBatchNormV3 { epsilon, exponential_avg_factor, data_format, is_training };
        let mut results = b.op_results(op, &operands[..5])?;
        for &side in &operands[5..] {
            let side = b.op(Conform::same(), &[side, results[0]])?;
            results[0] = b.apply(To::Add, &[results[0], side])?;
        }
        results[0] = activate(b, &activation_mode, results[0], 0.2)?;
        Ok(results)
    }
}

formulas! {
    FusedPadConv2D(input: T, paddings: int32, filter: T) -> (output: T)
        attrs { mode: String, strides: Vec<usize>, padding: String } = |op, b| {
        let padded = b.op(MirrorPad { mode: op.mode.clone() }, &[input, paddings])?;
        convolve(b, &Spelled::plain("NHWC", &op.strides, &op.padding), [padded, filter], false)
    };
    FusedResizeAndPadConv2D(input: T, size: int32, paddings: int32, filter: T) -> (output: T)
        attrs { resize_align_corners: bool = false, mode: String, strides: Vec<usize>, padding: String }
        = |op, b| {
        let FusedResizeAndPadConv2D { mode, strides, padding, .. } = op.clone();
        let align_corners = op.resize_align_corners;
        let resized = b.op(ResizeBilinear { align_corners, half_pixel_centers: false }, &[input, size])?;
        let resized = b.cast(resized, b.dtype(input))?;
        b.op(FusedPadConv2D { mode, strides, padding }, &[resized, paddings, filter])
    };
}

family! {
    _FusedConv2D, _FusedDepthwiseConv2dNative, _FusedMatMul, _FusedBatchNormEx, FusedPadConv2D,
    FusedResizeAndPadConv2D,
}
