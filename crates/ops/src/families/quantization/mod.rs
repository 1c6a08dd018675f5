//! Quantization in plain form, with TensorFlow's rounding to the last bit.
//!
//! A quantized tensor is integer codes, and travels with the two floats at the ends of its range.

/// Makes primitives of ops whose method `run` gives a tensor and its range, each with the rule for its shape.
macro_rules! with_range {
    ($($name:ident: $shape:expr),* $(,)?) => {$(
        impl $crate::Primitive for $name {
            fn infer(&self, operands: &[&$crate::Fact], results: &mut [$crate::Fact]) -> Option<()> {
                results[1..].iter_mut().try_for_each(|end| end.set_rank(0));
                results[0].set_shape($shape(self, operands)?)
            }

            fn bind(self, _: &$crate::Bind) -> tensor::Result<runtime::Kernel> {
                Ok(runtime::Kernel::new(move |frame| {
                    let (codes, range) = self.run(frame)?;
                    frame.set(1, tensor::Tensor::scalar(range.min));
                    frame.set(2, tensor::Tensor::scalar(range.max));
                    frame.finish(codes)
                }))
            }
        }
    )*};
}

mod arithmetic;
mod convert;
mod fake;
mod layers;
mod range;
pub mod uniform;

pub use convert::Bitcast;

use crate::{Dims, Fact};

/// The shape rule of an op that keeps the shape of its first operand.
fn first_shape<T>(_: &T, operands: &[&Fact]) -> Option<Dims> {
    operands[0].shape.clone()
}

family! {
    arithmetic: Recode, QuantizedAdd, QuantizedBiasAdd, QuantizedConcat, QuantizedMul, QuantizedRelu,
        QuantizedRelu6, QuantizedReshape;
    convert: Bitcast, Dequantize, QuantizeDownAndShrinkRange, QuantizeV2, RequantizationRange, Requantize;
    fake: FakeQuantWithMinMaxArgs, FakeQuantWithMinMaxArgsGradient, FakeQuantWithMinMaxVars,
        FakeQuantWithMinMaxVarsPerChannel, Nudge, QuantizeAndDequantize, QuantizeAndDequantizeV2,
        QuantizeAndDequantizeV3, QuantizeAndDequantizeV4, Snap;
    layers: QuantizedAvgPool, QuantizedBatchNormWithGlobalNormalization, QuantizedConv2D,
        QuantizedInstanceNorm, QuantizedMatMul, QuantizedMaxPool, QuantizedResizeBilinear;
}
