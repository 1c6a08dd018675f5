//! Ops that round floats to those that quantization would leave.

use ir::Value;
use kernels::Isa;
use kernels::tile::Operation as To;
use num_traits::{AsPrimitive, Float};
use runtime::{Frame, Kernel};
use tensor::{DType, Element, PartialShape, Result, Tensor, bail, dispatch, ensure};

use super::convert::side_scale;
use super::range::Slices;
use crate::families::shape::{Conform, EnsureShape};
use crate::framework::operand::only;
use crate::{Bind, Builder, Fact, Primitive};

formulas! {
    FakeQuantWithMinMaxArgs(inputs: float32) -> (outputs: float32)
        attrs { min: f32 = -6.0, max: f32 = 6.0, num_bits: usize = 8, narrow_range: bool = false } = |op, b| {
        ensure!(op.min < op.max, "min must be under max, got {} and {}", op.min, op.max);
        let ends = [op.min, op.max].map(|end| b.constant(Tensor::scalar(end)));
        Nudge { bits: op.num_bits, narrow: op.narrow_range }.round(b, inputs, ends, To::Mul)
    };
    /// The gradient passes where the input was not clamped.
    FakeQuantWithMinMaxArgsGradient(gradients: float32, inputs: float32) -> (backprops: float32)
        attrs { min: f32 = -6.0, max: f32 = 6.0, num_bits: usize = 8, narrow_range: bool = false } = |op, b| {
        ensure!(op.min < op.max, "min must be under max, got {} and {}", op.min, op.max);
        let ends = [op.min, op.max].map(|end| b.constant(Tensor::scalar(end)));
        let ends = b.op_results(Nudge { bits: op.num_bits, narrow: op.narrow_range }, &ends)?;
        let within = [b.apply(To::GreaterEqual, &[inputs, ends[0]])?, b.apply(To::LessEqual, &[inputs, ends[1]])?];
        let is_within = b.apply(To::And, &within)?;
        let factors = [b.op(Conform::same(), &[gradients, inputs])?, b.cast(is_within, DType::F32)?];
        b.apply(To::Mul, &factors)
    };
    FakeQuantWithMinMaxVars(inputs: float32, min: float32, max: float32) -> (outputs: float32)
        attrs { num_bits: usize = 8, narrow_range: bool = false } = |op, b| {
        let [min, max] = [min, max].map(|end| b.op(EnsureShape { shape: PartialShape::known(&[]) }, &[end]));
        Nudge { bits: op.num_bits, narrow: op.narrow_range }.round(b, inputs, [min?, max?], To::Div)
    };
    FakeQuantWithMinMaxVarsPerChannel(inputs: float32, min: float32, max: float32) -> (outputs: float32)
        attrs { num_bits: usize = 8, narrow_range: bool = false } = |op, b| {
        let [min, max] = [min, max].map(|end| b.op(Conform::along(-1), &[end, inputs]));
        Nudge { bits: op.num_bits, narrow: op.narrow_range }.round(b, inputs, [min?, max?], To::Mul)
    };
}

op! {
    /// Shifts ranges so that zero is one of their levels. `zero` counts the steps from `low` to it.
    primitive ff.Nudge(min: float32, max: float32)
        -> (low: float32, high: float32, step: float32, per_step: float32, zero: float32);
    attrs { bits: usize, narrow: bool }
}

impl Nudge {
    /// Rounds in elementwise steps, which fuse. `scaling` tells whether TensorFlow divides by the step or
    /// multiplies by its inverse.
    fn round(self, b: &mut Builder, x: Value, ends: [Value; 2], scaling: To) -> Result<Value> {
        let [low, high, step, per_step, zero] = b.op_results(self, &ends)?[..] else {
            bail!("wrong number of results")
        };
        let (half, factor) = (b.scalar_like(x, 0.5)?, if scaling == To::Div { step } else { per_step });
        let steps = [
            (To::Minimum, high),
            (To::Maximum, low),
            (To::Sub, low),
            (scaling, factor),
            (To::Sub, zero),
            (To::Add, half),
        ];
        let level = steps.into_iter().try_fold(x, |x, (operation, y)| b.apply(operation, &[x, y]))?;
        let level = b.apply(To::Floor, &[level])?;
        b.apply(To::Mul, &[level, step])
    }

    fn of(&self, min: f32, max: f32) -> [f32; 5] {
        if min == 0.0 && max == 0.0 {
            return [0.0, 0.0, 1.0, 1.0, 0.0];
        }
        let (least, most) = (f32::from(self.narrow), ((1 << self.bits) - 1) as f32);
        let (step, per_step) = ((max - min) / (most - least), (most - least) / (max - min));
        let zero = (least - min / step).clamp(least, most).round();
        let low = (least - zero) * step;
        [low, (most - zero) * step, step, per_step, (-low * per_step + 0.5).floor()]
    }
}

impl Primitive for Nudge {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.iter_mut().try_for_each(|result| result.set_shape(operands[0].dims()?.iter().copied()))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        ensure!((2..=16).contains(&self.bits), "num_bits must be from 2 to 16, got {}", self.bits);
        Ok(Kernel::new(move |frame| {
            let ends = frame.input(0).values()?.iter().zip(frame.input(1).values()?);
            let nudged: Vec<_> = ends.map(|(&min, &max)| self.of(min, max)).collect();
            let shape = tensor::Shape::from_slice(frame.input(0).shape());
            for index in 0..5 {
                frame.set(
                    index,
                    Tensor::new(&shape, &nudged.iter().map(|all| all[index]).collect::<Vec<_>>())?,
                );
            }
            Ok(())
        }))
    }
}

macro_rules! with_bits_attribute {
    ($($name:ident),*) => {formulas! {$(
        $name(input: T, input_min: T, input_max: T) -> (output: T) attrs {
            signed_input: bool = true,
            num_bits: i64 = 8,
            range_given: bool = false,
            round_mode: String = "HALF_TO_EVEN".into(),
            narrow_range: bool = false,
            axis: i64 = -1,
        } = |op, b| {
            let &$name { signed_input: signed, range_given, narrow_range: narrow, axis, .. } = op;
            let half_up = op.round_mode == "HALF_UP";
            ensure!(half_up || op.round_mode == "HALF_TO_EVEN", "round_mode cannot be {:?}", op.round_mode);
            let bits = b.constant(Tensor::scalar(op.num_bits.try_into().unwrap_or(i32::MAX)));
            b.op(Snap { signed, range_given, narrow, half_up, axis }, &[input, input_min, input_max, bits])
        };
    )*}};
}

with_bits_attribute!(QuantizeAndDequantizeV2, QuantizeAndDequantizeV4);

formulas! {
    QuantizeAndDequantizeV3(input: T, input_min: T, input_max: T, num_bits: int32) -> (output: T) attrs {
        signed_input: bool = true, range_given: bool = true, narrow_range: bool = false, axis: i64 = -1,
    } = |op, b| {
        let &QuantizeAndDequantizeV3 { signed_input: signed, range_given, narrow_range: narrow, axis } = op;
        let operands = [input, input_min, input_max, num_bits];
        b.op(Snap { signed, range_given, narrow, half_up: false, axis }, &operands)
    };
    QuantizeAndDequantize(input: T) -> (output: T) attrs {
        signed_input: bool = true, num_bits: i64 = 8, range_given: bool = false,
        input_min: f32 = 0.0, input_max: f32 = 0.0,
    } = |op, b| {
        let &QuantizeAndDequantize { signed_input, range_given, .. } = op;
        let [min, max] = [op.input_min, op.input_max].map(|end| b.scalar_like(input, end.into()));
        let bits = b.constant(Tensor::scalar(op.num_bits.try_into().unwrap_or(i32::MAX)));
        let newer = QuantizeAndDequantizeV3 { signed_input, range_given, narrow_range: false, axis: -1 };
        b.op(newer, &[input, min?, max?, bits])
    };
}

op! {
    /// Rounds to multiples of the finest step at which `bits` cover a range, or else the values themselves.
    primitive ff.Snap(input: T, min: T, max: T, bits: int32) -> (output: T);
    attrs { signed: bool, range_given: bool, narrow: bool, half_up: bool, axis: i64 }
}

impl Snap {
    fn ranges<T: Element + Float>(&self, frame: &Frame, slices: Slices) -> Result<Vec<(T, T)>> {
        if !self.range_given {
            let mut ranges = vec![(T::infinity(), T::neg_infinity()); slices.count];
            for (slice, run) in slices.runs(frame.input(0).values::<T>()?) {
                ranges[slice] = run.iter().fold(ranges[slice], |(min, max), &x| (min.min(x), max.max(x)));
            }
            return Ok(ranges);
        }
        let (mins, maxes) = (frame.input(1), frame.input(2));
        let shape = if self.axis < 0 { &[][..] } else { &[slices.count] };
        ensure!(
            [mins.shape(), maxes.shape()] == [shape; 2],
            "ranges must have shape {shape:?}, got {mins:?} and {maxes:?}"
        );
        let ranges: Vec<(T, T)> =
            mins.values()?.iter().copied().zip(maxes.values()?.iter().copied()).collect();
        ensure!(self.axis >= 0 || ranges[0].0 <= ranges[0].1, "input_min is over input_max: {:?}", ranges[0]);
        Ok(ranges)
    }

    fn run<T: Element + Float>(&self, frame: &mut Frame, isa: Isa) -> Result<()>
    where
        f64: AsPrimitive<T>,
    {
        let (bits, signed): (i32, _) = (only(frame.input(3), "num_bits")?, i32::from(self.signed));
        ensure!((1..63 - signed).contains(&bits), "num_bits must be from 1 to {}, got {bits}", 62 - signed);
        let count = 2_f64.powi(bits - signed);
        let least = if self.signed { f64::from(self.narrow) - count } else { 0.0 };
        let [least, most, half]: [T; 3] = [least, count - 1.0, 0.5].map(AsPrimitive::as_);
        let rounder = |(min, max): (T, T)| {
            let (below, above) = (side_scale(least, min), side_scale(most, max));
            let (scale, step) = if below < above { (below, min / least) } else { (above, max / most) };
            let (min, max) = if below < above { (min, most * step) } else { (least * step, max) };
            move |x: T| {
                let x = if self.range_given && !x.is_nan() { x.min(max).max(min) } else { x } * scale;
                let up = (x + half).floor();
                let is_odd_tie = !self.half_up && up - x == half && (up * half).floor() != up * half;
                (if is_odd_tie { up - T::one() } else { up }) * step
            }
        };
        let mut out = frame.allocate(T::DTYPE, frame.input(0).shape())?;
        let slices = Slices::new(out.shape(), self.axis)?;
        if !out.is_empty() {
            let rounders: Vec<_> = self.ranges(frame, slices)?.into_iter().map(rounder).collect();
            slices.convert(frame, isa, frame.input(0).values()?, out.values_mut()?, &rounders);
        }
        frame.finish(out)
    }
}

impl Primitive for Snap {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.iter().copied())
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        ensure!(self.axis >= -1, "axis cannot be under -1, got {}", self.axis);
        let (dtype, isa): (DType, _) = (cx.operand_types[0], cx.isa);
        dispatch!(dtype, [f32, f64], T => Ok(Kernel::new(move |frame| self.run::<T>(frame, isa))),
            _ => bail!("the input cannot be {dtype}"))
    }
}
