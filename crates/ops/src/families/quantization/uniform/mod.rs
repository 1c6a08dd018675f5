//! The nine `UniformQuantize*` ops, as integer arithmetic that rounds as TensorFlow's kernels do.

mod parameters;
mod products;

use ir::Value;
use kernels::tile::Operation as To;
pub use parameters::{AlongAxis, Rescale, code_range, fixed_point};
pub use products::DimensionNumbers;
use tensor::{DType, Result, ensure};

use crate::Builder;

/// The scales and zero points of a tensor, in a shape that broadcasts with it.
#[derive(Clone, Copy)]
struct Parameters {
    scales: Value,
    zeros: Value,
}

impl Parameters {
    fn of(b: &mut Builder, x: Value, [scales, zeros]: [Value; 2], axis: i64, dtype: DType) -> Result<Self> {
        let checked = b.op_results(AlongAxis { axis, dtype }, &[x, scales, zeros])?;
        Ok(Self { scales: checked[0], zeros: checked[1] })
    }

    /// The codes less their zero point.
    fn centered(self, b: &mut Builder, codes: Value, dtype: DType) -> Result<Value> {
        let operands = [b.cast(codes, dtype)?, b.cast(self.zeros, dtype)?];
        b.apply(To::Sub, &operands)
    }

    /// Integers whose scale is the product of `scales`, at these scales.
    fn rescaled(self, b: &mut Builder, x: Value, scales: &[Value]) -> Result<Value> {
        let mut multiplier = b.cast(scales[0], DType::F64)?;
        for (operation, scale) in
            scales[1..].iter().map(|&scale| (To::Mul, scale)).chain([(To::Div, self.scales)])
        {
            let scale = b.cast(scale, DType::F64)?;
            multiplier = b.apply(operation, &[multiplier, scale])?;
        }
        b.op(Rescale {}, &[x, multiplier])
    }

    /// Adds the zero point, and clamps.
    fn codes(self, b: &mut Builder, x: Value, [low, high]: [i64; 2], dtype: DType) -> Result<Value> {
        let zeros = b.cast(self.zeros, b.dtype(x))?;
        let mut x = b.apply(To::Add, &[x, zeros])?;
        for (operation, bound, loosest) in
            [(To::Minimum, high as i32, i32::MAX), (To::Maximum, low as i32, i32::MIN)]
        {
            x = if bound == loosest { x } else { b.apply_scalar(operation, x, bound.into())? };
        }
        b.cast(x, dtype)
    }
}

fn require(dtype: DType, allowed: &[DType]) -> Result<()> {
    ensure!(allowed.contains(&dtype.storage()), "it does not take or give {dtype}");
    Ok(())
}

const CODES: &[DType] = &[DType::I8, DType::U8, DType::I32];

formulas! {
    UniformQuantize(input: Tin, scales: float32, zero_points: int32) -> (output: Tout)
        attrs { Tout: DType, quantization_axis: i64 = -1, quantization_min_val: i64, quantization_max_val: i64 } = |op, b| {
        require(b.dtype(input), &[DType::F32]).and(require(op.Tout, CODES))?;
        let own = Parameters::of(b, input, [scales, zero_points], op.quantization_axis, op.Tout)?;
        let inverse = b.apply(To::Reciprocal, &[own.scales])?;
        let x = b.apply(To::Mul, &[input, inverse]).and_then(|x| b.apply_scalar(To::Add, x, 0.5))?;
        let x = b.apply(To::Floor, &[x])?;
        // Bytes are exact as floats, which have vector code.
        let x = if op.Tout.size() == 1 { x } else { b.cast(x, DType::I32)? };
        own.codes(b, x, [op.quantization_min_val, op.quantization_max_val], op.Tout)
    };
    UniformDequantize(input: Tin, scales: float32, zero_points: int32) -> (output: Tout)
        attrs { Tout: DType, quantization_axis: i64 = -1 } hints { quantization_min_val, quantization_max_val } = |op, b| {
        require(b.dtype(input), CODES).and(require(op.Tout, &[DType::F32]))?;
        let own = Parameters::of(b, input, [scales, zero_points], op.quantization_axis, b.dtype(input))?;
        let x = own.centered(b, input, if b.dtype(input).size() == 1 { DType::F32 } else { DType::I32 })?;
        b.cast(x, DType::F32).and_then(|x| b.apply(To::Mul, &[x, own.scales]))
    };
    UniformRequantize(input: Tin, input_scales: float32, input_zero_points: int32, output_scales: float32, output_zero_points: int32) -> (output: Tout)
        attrs {
            Tout: DType,
            input_quantization_axis: i64 = -1,
            output_quantization_axis: i64 = -1,
            output_quantization_min_val: i64,
            output_quantization_max_val: i64,
        }
        hints { input_quantization_min_val, input_quantization_max_val } = |op, b| {
        require(b.dtype(input), CODES).and(require(op.Tout, CODES))?;
        let axes = [op.input_quantization_axis, op.output_quantization_axis];
        ensure!(axes[0] == axes[1] || axes.contains(&-1), "the input and the output must have the same axis, got {axes:?}");
        let from = Parameters::of(b, input, [input_scales, input_zero_points], axes[0], b.dtype(input))?;
        let to = Parameters::of(b, input, [output_scales, output_zero_points], axes[1], op.Tout)?;
        let x = from.centered(b, input, DType::I32).and_then(|x| to.rescaled(b, x, &[from.scales]))?;
        to.codes(b, x, [op.output_quantization_min_val, op.output_quantization_max_val], op.Tout)
    };
    UniformQuantizedAdd(
        lhs: T, rhs: T, lhs_scales: float32, lhs_zero_points: int32, rhs_scales: float32, rhs_zero_points: int32,
        output_scales: float32, output_zero_points: int32
    ) -> (output: T)
        attrs {
            lhs_quantization_axis: i64 = -1,
            rhs_quantization_axis: i64 = -1,
            output_quantization_axis: i64 = -1,
            output_quantization_min_val: i64,
            output_quantization_max_val: i64,
        }
        hints { lhs_quantization_min_val, lhs_quantization_max_val, rhs_quantization_min_val, rhs_quantization_max_val } = |op, b| {
        let dtype = b.dtype(lhs);
        require(dtype, &[DType::I32])?;
        let left = Parameters::of(b, lhs, [lhs_scales, lhs_zero_points], op.lhs_quantization_axis, dtype)?;
        let right = Parameters::of(b, rhs, [rhs_scales, rhs_zero_points], op.rhs_quantization_axis, dtype)?;
        let terms = [left.centered(b, lhs, DType::I32)?, right.centered(b, rhs, DType::I32)?];
        // Only its shape is used.
        let whole = b.apply(To::Add, &terms)?;
        let to = Parameters::of(b, whole, [output_scales, output_zero_points], op.output_quantization_axis, dtype)?;
        let terms = [to.rescaled(b, terms[0], &[left.scales])?, to.rescaled(b, terms[1], &[right.scales])?];
        let sum = b.apply(To::Add, &terms)?;
        to.codes(b, sum, [op.output_quantization_min_val, op.output_quantization_max_val], dtype)
    };
    UniformQuantizedClipByValue(operand: T, min: T, max: T, scales: float32, zero_points: int32) -> (output: T)
        attrs { quantization_axis: i64 = -1 } hints { quantization_min_val, quantization_max_val } = |op, b| {
        Parameters::of(b, operand, [scales, zero_points], op.quantization_axis, DType::I32)?;
        let (dtype, mut x) = (b.dtype(operand), b.cast(operand, DType::I32)?);
        require(dtype, &[DType::I32])?;
        for (operation, bound) in [(To::Maximum, min), (To::Minimum, max)] {
            let bound = b.cast(bound, DType::I32)?;
            let bound = Parameters::of(b, operand, [scales, bound], op.quantization_axis, dtype)?.zeros;
            x = b.apply(operation, &[x, bound])?;
        }
        b.cast(x, dtype)
    };
}

family! {
    self: UniformQuantize, UniformDequantize, UniformRequantize, UniformQuantizedAdd,
        UniformQuantizedClipByValue;
    parameters: AlongAxis, Rescale;
    products: UniformQuantizedDot, UniformQuantizedDotHybrid, UniformQuantizedConvolution,
        UniformQuantizedConvolutionHybrid;
}
