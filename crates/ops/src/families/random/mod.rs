//! Random numbers, the same as TensorFlow's from the same seeds.

mod bounded;
mod distribution;
pub(super) mod generator;
pub(super) mod philox;
mod rejection;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ir::Value;
use runtime::{Kernel, Resources};
use smallvec::smallvec;
use tensor::{DType, Result, Tensor, bail, ensure, error};

use super::join::ConcatV2;
use super::shape::Shape;
use crate::framework::operand::{integer, integers, require_rank};
use crate::{Bind, Builder, Composite, Dim, Extent, Fact, Primitive, Values};
use distribution::Distribution;
use philox::Philox;

/// The attribute that names the sequence of a seeded op, so that all of a model's plans continue the same one.
pub const STREAM: &str = "_stream";

/// TensorFlow's numbers for algorithms.
const PHILOX: i32 = 1;
const THREEFRY: i32 = 2;
const ANY_ALGORITHM: i32 = 3;

/// Where an op with the attributes `seed` and `seed2` takes its numbers from.
struct Stream {
    /// `None` for an op without seeds.
    start: Option<Philox>,
    blocks_used: Arc<AtomicU64>,
}

impl Stream {
    fn new(seed: i64, seed2: i64, name: &str, resources: &Resources) -> Self {
        let start = (seed != 0 || seed2 != 0).then(|| Philox::seeded(seed as u64, seed2 as u64));
        let shared = || resources.get_or_create(&format!("random {seed} {seed2} {name}"), AtomicU64::default);
        Self { start, blocks_used: if name.is_empty() { Arc::default() } else { shared() } }
    }

    fn reserve(&self, blocks: u64) -> Result<Philox> {
        if let Some(start) = self.start {
            return Ok(start.skip(self.blocks_used.fetch_add(blocks, Ordering::Relaxed)));
        }
        unseeded()
    }
}

/// With no state in the process, a forked child cannot repeat its parent's numbers.
pub(super) fn unseeded() -> Result<Philox> {
    let seed =
        getrandom::u64().map_err(|cause| error!(Internal, "the system gives no randomness: {cause}"))?;
    Ok(Philox::scrambled(seed, 0))
}

fn check_parameter_count(distribution: Distribution, count: usize) -> Result<()> {
    let expected = distribution.parameter_count();
    ensure!(count == expected, "{distribution} takes {expected} parameters, got {count}");
    Ok(())
}

op! {
    /// Gives other samples each time that it runs.
    primitive ff.Draw(parameters: [T]) -> (samples: dtype);
    attrs { distribution: Distribution, dtype: DType, seed: i64, seed2: i64, stream: String }
    effects: Read;
}

impl Primitive for Draw {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        self.distribution.infer(operands, &mut results[0])
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        check_parameter_count(self.distribution, cx.operand_types.len())?;
        let (stream, isa) = (Stream::new(self.seed, self.seed2, &self.stream, cx.resources), cx.isa);
        Ok(Kernel::new(move |frame| {
            let parameters = frame.inputs(0..frame.input_count());
            let samples =
                self.distribution.sample(frame, isa, self.dtype, &parameters, &|count| stream.reserve(count));
            drop(parameters);
            frame.finish(samples?)
        }))
    }
}

op! {
    /// The samples that a key gives from a counter on.
    primitive ff.Sample(key: uint64, counter: uint64, alg: int32, parameters: [T]) -> (samples: dtype);
    attrs { distribution: Distribution, dtype: DType }
}

fn generator(key: &Tensor, counter: &Tensor, algorithm: &Tensor) -> Result<Philox> {
    let algorithm = integer(require_rank(algorithm, 0, "alg")?)? as i32;
    ensure!(matches!(algorithm, PHILOX | ANY_ALGORITHM), "algorithm {algorithm} is not Philox");
    match (
        require_rank(key, 1, "key")?.values::<u64>()?,
        require_rank(counter, 1, "counter")?.values::<u64>()?,
    ) {
        (&[key], &[low, high, ..]) => Ok(Philox::seeded(key, high).skip(low)),
        (key, counter) => bail!("expected a key of 1 word and a counter of 2, got {key:?} and {counter:?}"),
    }
}

impl Primitive for Sample {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        self.distribution.infer(&operands[3..], &mut results[0])
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        check_parameter_count(self.distribution, cx.operand_types.len() - 3)?;
        let isa = cx.isa;
        Ok(Kernel::new(move |frame| {
            let philox = generator(frame.input(0), frame.input(1), frame.input(2))?;
            let parameters = frame.inputs(3..frame.input_count());
            let samples = self.distribution.sample(frame, isa, self.dtype, &parameters, &|_| Ok(philox));
            drop(parameters);
            frame.finish(samples?)
        }))
    }
}

op! {
    primitive tf.StatelessRandomGetKeyCounter(seed: Tseed) -> (key: uint64, counter: uint64);
}

impl Primitive for StatelessRandomGetKeyCounter {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([Dim::of(1)]);
        results[1].set_shape([Dim::of(2)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let seed = frame.input(0);
            ensure!(seed.shape() == [2], "seed must have shape [2], got {:?}", seed.shape());
            let seed = integers(seed)?;
            let Philox { key, counter } = Philox::scrambled(seed[0] as u64, seed[1] as u64);
            frame.set(1, Tensor::new(&[2], &[counter as u64, (counter >> 64) as u64])?);
            frame.finish(Tensor::new(&[1], &[key])?)
        }))
    }
}

op! {
    composite tf.StatelessRandomGetKeyCounterAlg(seed: Tseed) -> (key: uint64, counter: uint64, alg: int32);
}

impl Composite for StatelessRandomGetKeyCounterAlg {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let mut results = b.op_results(StatelessRandomGetKeyCounter {}, operands)?;
        results.push(b.op(StatelessRandomGetAlg {}, &[])?);
        Ok(results)
    }
}

op! {
    composite tf.StatelessRandomGetAlg() -> (alg: int32);
}

impl Composite for StatelessRandomGetAlg {
    fn expand(&self, b: &mut Builder, _: &[Value]) -> Result<Values> {
        Ok(smallvec![b.constant(Tensor::scalar(PHILOX))])
    }
}

/// The shape of `shape` samples for each element of `parameter`.
fn for_each_of(b: &mut Builder, shape: Value, parameter: Value) -> Result<Value> {
    let (own, axis) = (b.op(Shape { out_type: b.dtype(shape) }, &[parameter])?, b.integer(0));
    b.op(ConcatV2 {}, &[shape, own, axis])
}

/// Each op gives its distribution, its type and the parameters.
macro_rules! seeded {
    ($($name:ident($($input:ident: $input_type:tt),*) -> $output:tt {$($attrs:tt)*}
        = |$op:pat_param, $b:ident| $distribution:ident($dtype:expr; $($parameter:expr),*);)*) => {$(
        op! {
            composite tf.$name($($input: $input_type),*) -> $output;
            attrs { seed: i64 = 0, seed2: i64 = 0, _stream: String = String::new(), $($attrs)* }
            effects: Read;
        }

        impl Composite for $name {
            fn expand(&self, $b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let ($op, &[$($input),*]) = (self, operands) else { bail!("wrong number of operands") };
                let (seed, seed2, stream) = (self.seed, self.seed2, self._stream.clone());
                let (distribution, dtype) = (Distribution::$distribution, $dtype);
                let parameters = [$($parameter),*];
                $b.op_results(Draw { distribution, dtype, seed, seed2, stream }, &parameters)
            }
        }
    )*};
}

seeded! {
    RandomUniform(shape: T) -> (output: dtype) { dtype: DType } = |op, b| Uniform(op.dtype; shape);
    RandomStandardNormal(shape: T) -> (output: dtype) { dtype: DType } = |op, b| Normal(op.dtype; shape);
    TruncatedNormal(shape: T) -> (output: dtype) { dtype: DType } = |op, b| TruncatedNormal(op.dtype; shape);
    ParameterizedTruncatedNormal(shape: T, means: dtype, stdevs: dtype, minvals: dtype, maxvals: dtype)
        -> (output: dtype) {} = |_, b| BoundedByRow(b.dtype(means); shape, means, stdevs, minvals, maxvals);
    RandomUniformInt(shape: T, minval: Tout, maxval: Tout) -> (output: Tout) {}
        = |_, b| Range(b.dtype(minval); shape, minval, maxval);
    RandomGamma(shape: S, alpha: T) -> (output: T) {}
        = |_, b| Gamma(b.dtype(alpha); for_each_of(b, shape, alpha)?, alpha);
    RandomPoisson(shape: S, rate: dtype) -> (output: dtype) {}
        = |_, b| Poisson(b.dtype(rate); for_each_of(b, shape, rate)?, rate);
    RandomPoissonV2(shape: S, rate: R) -> (output: dtype) { dtype: DType = DType::I64 }
        = |op, b| Poisson(op.dtype; for_each_of(b, shape, rate)?, rate);
    Multinomial(logits: T, num_samples: int32) -> (output: output_dtype)
        { output_dtype: DType = DType::I64 } = |op, b| Multinomial(op.output_dtype; logits, num_samples);
    RandomShuffle(value: T) -> (output: T) {} = |_, b| Shuffle(b.dtype(value); value);
}

/// `source` is a seed, or else a key, a counter and an algorithm.
fn sample(b: &mut Builder, op: Sample, source: &[Value], parameters: &[Value]) -> Result<Value> {
    let source = match source {
        [_] => b.op_results(StatelessRandomGetKeyCounterAlg {}, source)?,
        _ => source.into(),
    };
    b.op(op, &[&source, parameters].concat())
}

macro_rules! stateless {
    ($($name:ident $inputs:tt -> $output:tt $attrs:tt
        = |$op:pat_param, $b:ident| $distribution:ident($dtype:expr; $source:expr; $($parameter:expr),*);)*) => {
        formulas! {$(
            $name $inputs -> $output attrs $attrs = |$op, $b| {
                let op = Sample { distribution: Distribution::$distribution, dtype: $dtype };
                sample($b, op, &$source, &[$($parameter),*])
            };
        )*}
    };
}

stateless! {
    StatelessRandomUniform(shape: T, seed: Tseed) -> (output: dtype) { dtype: DType = DType::F32 }
        = |op, b| Uniform(op.dtype; [seed]; shape);
    StatelessRandomUniformV2(shape: Tshape, key: uint64, counter: uint64, alg: int32) -> (output: dtype)
        { dtype: DType = DType::F32 } = |op, b| Uniform(op.dtype; [key, counter, alg]; shape);
    StatelessRandomNormal(shape: T, seed: Tseed) -> (output: dtype) { dtype: DType = DType::F32 }
        = |op, b| Normal(op.dtype; [seed]; shape);
    StatelessRandomNormalV2(shape: Tshape, key: uint64, counter: uint64, alg: int32) -> (output: dtype)
        { dtype: DType = DType::F32 } = |op, b| Normal(op.dtype; [key, counter, alg]; shape);
    StatelessTruncatedNormal(shape: T, seed: Tseed) -> (output: dtype) { dtype: DType = DType::F32 }
        = |op, b| TruncatedNormal(op.dtype; [seed]; shape);
    StatelessTruncatedNormalV2(shape: Tshape, key: uint64, counter: uint64, alg: int32) -> (output: dtype)
        { dtype: DType = DType::F32 } = |op, b| TruncatedNormal(op.dtype; [key, counter, alg]; shape);
    StatelessParameterizedTruncatedNormal(
        shape: S, seed: Tseed, means: dtype, stddevs: dtype, minvals: dtype, maxvals: dtype
    ) -> (output: dtype) {} = |_, b| Bounded(b.dtype(means); [seed]; shape, means, stddevs, minvals, maxvals);
    StatelessRandomUniformFullInt(shape: T, seed: Tseed) -> (output: dtype) { dtype: DType = DType::U64 }
        = |op, b| Bits(op.dtype; [seed]; shape);
    StatelessRandomUniformFullIntV2(shape: Tshape, key: uint64, counter: uint64, alg: int32) -> (output: dtype)
        { dtype: DType = DType::U64 } = |op, b| Bits(op.dtype; [key, counter, alg]; shape);
    StatelessRandomUniformInt(shape: T, seed: Tseed, minval: dtype, maxval: dtype) -> (output: dtype) {}
        = |_, b| Range(b.dtype(minval); [seed]; shape, minval, maxval);
    StatelessRandomUniformIntV2(
        shape: Tshape, key: uint64, counter: uint64, alg: int32, minval: dtype, maxval: dtype
    ) -> (output: dtype) {} = |_, b| Range(b.dtype(minval); [key, counter, alg]; shape, minval, maxval);
    StatelessRandomGammaV2(shape: T, seed: Tseed, alpha: dtype) -> (output: dtype) {}
        = |_, b| Gamma(b.dtype(alpha); [seed]; shape, alpha);
    StatelessRandomGammaV3(shape: shape_dtype, key: uint64, counter: uint64, alg: int32, alpha: dtype)
        -> (output: dtype) {} = |_, b| Gamma(b.dtype(alpha); [key, counter, alg]; shape, alpha);
    StatelessRandomPoisson(shape: T, seed: Tseed, lam: Rtype) -> (output: dtype) { dtype: DType }
        = |op, b| Poisson(op.dtype; [seed]; shape, lam);
    StatelessRandomBinomial(shape: S, seed: Tseed, counts: T, probs: T) -> (output: dtype)
        { dtype: DType = DType::I64 } = |op, b| Binomial(op.dtype; [seed]; shape, counts, probs);
    StatelessMultinomial(logits: T, num_samples: int32, seed: Tseed) -> (output: output_dtype)
        { output_dtype: DType = DType::I64 }
        = |op, b| Multinomial(op.output_dtype; [seed]; logits, num_samples);
    StatelessShuffle(value: T, key: uint64, counter: uint64, alg: int32) -> (output: T) {}
        = |_, b| Shuffle(b.dtype(value); [key, counter, alg]; value);
}

op! {
    composite tf.NonDeterministicInts(shape: shape_dtype) -> (output: dtype);
    attrs { dtype: DType = DType::I64 }
    effects: Read;
}

impl Composite for NonDeterministicInts {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let (distribution, dtype) = (Distribution::Bits, self.dtype);
        b.op_results(Draw { distribution, dtype, seed: 0, seed2: 0, stream: String::new() }, operands)
    }
}

family! {
    self: Draw, Sample, StatelessRandomGetKeyCounter, StatelessRandomGetKeyCounterAlg, StatelessRandomGetAlg,
        RandomUniform, RandomStandardNormal, TruncatedNormal, RandomUniformInt, RandomGamma, RandomPoisson,
        RandomPoissonV2, Multinomial, RandomShuffle, StatelessRandomUniform, StatelessRandomUniformV2,
        StatelessRandomNormal, StatelessRandomNormalV2, StatelessTruncatedNormal, StatelessTruncatedNormalV2,
        StatelessRandomUniformFullInt, StatelessRandomUniformFullIntV2, StatelessRandomUniformInt,
        StatelessRandomUniformIntV2, StatelessRandomGammaV2, StatelessRandomGammaV3, StatelessRandomPoisson,
        StatelessRandomBinomial, StatelessMultinomial, StatelessShuffle, NonDeterministicInts,
        ParameterizedTruncatedNormal, StatelessParameterizedTruncatedNormal;
    generator: RngReadAndSkip, RngSkip, StatefulUniform, StatefulStandardNormalV2, StatefulTruncatedNormal,
        StatefulUniformFullInt, StatefulUniformInt, StatefulRandomBinomial;
}
