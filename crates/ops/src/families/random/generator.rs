//! The ops of `tf.random.Generator`, whose counter and key are a variable.

use ir::Value;
use kernels::reduce::Reduction;
use kernels::tile::Operation as To;
use runtime::{Kernel, Variable};
use tensor::{DType, Result, Tensor, bail, ensure};

use super::distribution::{BLOCKS_PER_SAMPLE, Distribution};
use super::{ANY_ALGORITHM, PHILOX, Sample, THREEFRY};
use crate::families::gather::GatherV2;
use crate::families::reduction::Reduce;
use crate::families::shape::Size;
use crate::framework::operand::{integer, require_rank};
use crate::{Bind, Builder, Composite, Dim, Extent, Fact, Primitive, Values};

op! {
    /// Gives the state, and moves it on by what `delta` samples may use.
    primitive tf.RngReadAndSkip(resource: resource, alg: int32, delta: uint64) -> (value: int64);
    effects: Write;
}

impl Primitive for RngReadAndSkip {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([Dim::of(3)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            match integer(require_rank(frame.input(1), 0, "alg")?)? as i32 {
                PHILOX | ANY_ALGORITHM => {}
                THREEFRY => bail!(Unimplemented, "ThreeFry is only for XLA"),
                other => bail!("algorithm {other} is not Philox"),
            }
            let delta = require_rank(frame.input(2), 0, "delta")?.values::<u64>()?[0];
            let before = frame.input(0).object::<Variable>()?.update(|state| {
                ensure!(
                    state.rank() == 1 && state.len() >= 3,
                    "the state cannot have shape {:?}",
                    state.shape()
                );
                let words = state.values_mut::<i64>()?;
                let before = Tensor::new(&[3], &words[..3]);
                let (low, carries) = (words[0] as u64).overflowing_add(delta.wrapping_mul(BLOCKS_PER_SAMPLE));
                (words[0], words[1]) = (low as i64, words[1].wrapping_add(carries.into()));
                before
            })?;
            frame.finish(before)
        }))
    }
}

/// The state from before `count` samples.
fn reserve(b: &mut Builder, resource: Value, algorithm: Value, count: Value) -> Result<Value> {
    let operands = [resource, b.cast(algorithm, DType::I32)?, b.cast(count, DType::U64)?];
    b.op(RngReadAndSkip {}, &operands)
}

op! {
    composite tf.RngSkip(resource: resource, algorithm: int64, delta: int64) -> ();
    effects: Write;
}

impl Composite for RngSkip {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        reserve(b, operands[0], operands[1], operands[2]).map(|_| Values::new())
    }
}

/// The operands are the variable, the algorithm and the parameters.
fn draw(b: &mut Builder, op: Sample, operands: &[Value]) -> Result<Values> {
    let (shape, axis) = (b.cast(operands[2], DType::I64)?, b.integer(0));
    let mut count = b.op(Reduce { reduction: Reduction::Product, keep_dims: false }, &[shape, axis])?;
    if op.distribution == Distribution::Binomial {
        // TensorFlow sets aside 50 times as much, and that for three more samples from each set of parameters.
        let broadcast = b.apply(To::Add, &operands[3..])?;
        let sets = b.op(Size { out_type: DType::I64 }, &[broadcast])?;
        let spare = b.apply_scalar(To::Mul, sets, 3.0)?;
        count = b.apply(To::Add, &[count, spare])?;
        count = b.apply_scalar(To::Mul, count, 50.0)?;
    }
    let state = reserve(b, operands[0], operands[1], count)?;
    let (counter, last) = (b.cast(state, DType::U64)?, b.integers(&[2])?);
    let key = b.op(GatherV2 { batch_dims: 0 }, &[counter, last, axis])?;
    let algorithm = b.constant(Tensor::scalar(PHILOX));
    b.op_results(op, &[&[key, counter, algorithm], &operands[2..]].concat())
}

macro_rules! stateful {
    ($($name:ident($($parameter:ident: $type:ident),*) = $distribution:ident, $default:ident;)*) => {$(
        op! {
            composite tf.$name(resource: resource, algorithm: int64, $($parameter: $type),*) -> (output: dtype);
            attrs { dtype: DType = DType::$default }
            effects: Write;
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                draw(b, Sample { distribution: Distribution::$distribution, dtype: self.dtype }, operands)
            }
        }
    )*};
}

stateful! {
    StatefulUniform(shape: shape_dtype) = Uniform, F32;
    StatefulStandardNormalV2(shape: shape_dtype) = Normal, F32;
    StatefulTruncatedNormal(shape: shape_dtype) = TruncatedNormal, F32;
    StatefulUniformFullInt(shape: shape_dtype) = Bits, U64;
    StatefulUniformInt(shape: shape_dtype, minval: dtype, maxval: dtype) = Range, I64;
    StatefulRandomBinomial(shape: S, counts: T, probs: T) = Binomial, I64;
}
