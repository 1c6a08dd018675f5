//! Elementwise arithmetic on quantized tensors, and joining and reshaping them.

use ir::Value;
use kernels::tile::Operation as To;
use runtime::{Frame, Kernel};
use smallvec::smallvec;
use tensor::{DType, PartialShape, Result, Tensor, bail, ensure};

use super::first_shape;
use super::range::{Range, map_codes};
use crate::families::join::ConcatV2;
use crate::families::shape::{Conform, EnsureShape, Reshape};
use crate::{Bind, Builder, Composite, Fact, Primitive, Values};

op! {
    /// Brings tensors to the codes in which an op combines them, and gives the range of its result.
    primitive ff.Recode(values: [T; N], mins: [float32; N], maxes: [float32; N])
        -> (min: float32, max: float32, codes: [dtype; N]);
    attrs {
        /// `add`, `bias`, `mul` or `concat`.
        purpose: String,
        dtype: DType,
    }
}

impl Recode {
    /// Builds an op on two tensors and then their ranges, whose result is `qint32`.
    fn binary(
        b: &mut Builder,
        purpose: &str,
        operation: To,
        operands: &[Value],
        dtype: DType,
    ) -> Result<Values> {
        ensure!(dtype == DType::QI32, "the result cannot be {dtype}");
        let mut operands = [0, 1, 2, 4, 3, 5].map(|index| operands[index]);
        for end in &mut operands[2..] {
            *end = scalar(b, *end)?;
        }
        let recoded = b.op_results(Self { purpose: purpose.into(), dtype }, &operands)?;
        Ok(smallvec![b.apply(operation, &recoded[2..])?, recoded[0], recoded[1]])
    }

    fn run(&self, frame: &Frame) -> Result<(Range, Vec<Tensor>)> {
        let count = frame.input_count() / 3;
        let range = |index| Range::of_any_rank(frame, index, [count + index, 2 * count + index]);
        let ranges = (0..count).map(range).collect::<Result<Vec<_>>>()?;
        let magnitude = ranges.iter().map(|range| range.magnitude()).fold(0.0, f32::max);
        let to = match (&*self.purpose, &ranges[..]) {
            ("mul", [x, y]) => x.nonempty()?.product(y.nonempty()?),
            ("add", [x, y]) => {
                x.nonempty().and(y.nonempty()).and(Ok(Range::symmetric(magnitude * 16_384.0)))?
            }
            ("bias", _) => Range::symmetric(magnitude * 131_072.0),
            _ if self.dtype == DType::QI32 => Range::symmetric(magnitude),
            _ => {
                let ends = |(min, max): (f32, f32), range: &Range| (min.min(range.min), max.max(range.max));
                let (min, max) = ranges.iter().fold((0.0, f32::MIN), ends);
                Range::new(self.dtype, min, max)?
            }
        };
        let recode = |(index, &from): (usize, &Range)| {
            let codes = frame.input(index);
            match &*self.purpose {
                "mul" => {
                    let zero = from.unclamped(0.0) as i32;
                    map_codes(frame, codes, self.dtype, |code| code.wrapping_sub(zero))
                }
                // The first operand that is a single value is converted exactly, and others by steps.
                "add" if codes.len() == 1 && (index == 0 || frame.input(0).len() != 1) => {
                    map_codes(frame, codes, self.dtype, |code| to.code(from.value(code)))
                }
                "add" => {
                    let [start, next] = [0, 1].map(|code| to.unclamped(from.value(code)) as i32);
                    let step = next.wrapping_sub(start);
                    map_codes(frame, codes, self.dtype, |code| start.wrapping_add(code.wrapping_mul(step)))
                }
                "concat" if from == to => Ok(codes.clone()),
                purpose => {
                    let zero = if (purpose, index) == ("bias", 1) { to.code(0.0) } else { 0 };
                    let (decode, encode) = (from.decoder(), to.encoder());
                    map_codes(frame, codes, self.dtype, |code| encode(decode(code)).wrapping_add(zero))
                }
            }
        };
        Ok((to, ranges.iter().enumerate().map(recode).collect::<Result<_>>()?))
    }
}

impl Primitive for Recode {
    fn result_types(attributes: &ir::Attributes, operands: &[DType]) -> Result<Vec<DType>> {
        let dtype = <Self as crate::Declaration>::read(attributes)?.dtype;
        Ok([DType::F32; 2].into_iter().chain(std::iter::repeat_n(dtype, operands.len() / 3)).collect())
    }

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[2..]
            .iter_mut()
            .zip(operands)
            .for_each(|(codes, operand)| codes.shape.clone_from(&operand.shape));
        results[..2].iter_mut().try_for_each(|end| end.set_rank(0))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (range, codes) = self.run(frame)?;
            let results = [range.min, range.max].map(Tensor::scalar).into_iter().chain(codes);
            results.enumerate().for_each(|(index, result)| frame.set(index, result));
            Ok(())
        }))
    }
}

fn scalar(b: &mut Builder, end: Value) -> Result<Value> {
    b.op(EnsureShape { shape: PartialShape::known(&[]) }, &[end])
}

macro_rules! binaries {
    ($($name:ident: $purpose:literal, $operation:ident;)*) => {$(
        op! {
            composite tf.$name(x: T1, y: T2, min_x: float32, max_x: float32, min_y: float32, max_y: float32)
                -> (z: Toutput, min_z: float32, max_z: float32);
            attrs { Toutput: DType = DType::QI32 }
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let types = [b.dtype(operands[0]), b.dtype(operands[1])];
                ensure!(types == [DType::QU8; 2], "the operands must be quint8, got {types:?}");
                Recode::binary(b, $purpose, To::$operation, operands, self.Toutput)
            }
        }
    )*};
}

binaries! {
    QuantizedAdd: "add", Add;
    QuantizedMul: "mul", Mul;
}

op! {
    composite tf.QuantizedBiasAdd(
        input: T1, bias: T2, min_input: float32, max_input: float32, min_bias: float32, max_bias: float32,
    ) -> (output: out_type, min_out: float32, max_out: float32);
    attrs { out_type: DType }
}

impl Composite for QuantizedBiasAdd {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let mut operands = operands.to_vec();
        operands[1] = b.op(Conform::along(-1), &[operands[1], operands[0]])?;
        Recode::binary(b, "bias", To::Add, &operands, self.out_type)
    }
}

op! {
    composite tf.QuantizedConcat(
        concat_dim: int32, values: [T; N], input_mins: [float32; N], input_maxes: [float32; N],
    ) -> (output: T, output_min: float32, output_max: float32);
}

impl Composite for QuantizedConcat {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let [axis, first, ..] = *operands else { bail!("there is nothing to join") };
        let recoded =
            b.op_results(Recode { purpose: "concat".into(), dtype: b.dtype(first) }, &operands[1..])?;
        Ok(smallvec![b.op(ConcatV2 {}, &[&recoded[2..], &[axis]].concat())?, recoded[0], recoded[1]])
    }
}

op! {
    composite tf.QuantizedReshape(tensor: T, shape: Tshape, input_min: float32, input_max: float32)
        -> (output: T, output_min: float32, output_max: float32);
}

impl Composite for QuantizedReshape {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        Ok(smallvec![b.op(Reshape {}, &operands[..2])?, scalar(b, operands[2])?, scalar(b, operands[3])?])
    }
}

macro_rules! rectifiers {
    ($($name:ident: $ceiling:expr;)*) => {$(
        op! {
            primitive tf.$name(features: Tinput, min_features: float32, max_features: float32)
                -> (activations: out_type, min_activations: float32, max_activations: float32);
            attrs { out_type: DType = DType::QU8 }
        }

        impl $name {
            fn run(&self, frame: &Frame) -> Result<(Tensor, Range)> {
                let (codes, range) = (frame.input(0), Range::of(frame, 0, 1)?);
                ensure!(codes.dtype() == self.out_type, "{} cannot give {}", codes.dtype(), self.out_type);
                let (low, high) = (range.code(0.0), $ceiling.map_or(i32::MAX, |ceiling| range.code(ceiling)));
                Ok((map_codes(frame, codes, self.out_type, |code| code.max(low).min(high))?, range))
            }
        }

        with_range!($name: first_shape);
    )*};
}

rectifiers! {
    QuantizedRelu: None;
    QuantizedRelu6: Some(6.0);
}
