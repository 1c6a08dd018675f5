//! Fills a tensor with samples. Each has a fixed place in the generator's sequence, so threads change nothing.

use std::fmt;
use std::str::FromStr;

use kernels::math::doubles::exp;
use kernels::{Isa, Threads};
use num_traits::{AsPrimitive, Bounded};
use runtime::Frame;
use serde::{Deserialize, Serialize};
use tensor::{DType, Element, Result, Shape, Tensor, bail, bf16, dispatch, ensure, f16};

use super::philox::{Philox, normals_f32, normals_f64, unit_f32, units_f64, wide};
use super::{bounded, rejection};
use crate::framework::operand::{integer, require_rank, sizes};
use crate::{Dim, Extent, Fact};

/// How many blocks an op uses up for each sample.
pub const BLOCKS_PER_SAMPLE: u64 = 256;

/// Gives a generator, and takes the given number of blocks from its source.
pub type Reserve<'a> = &'a dyn Fn(u64) -> Result<Philox>;

macro_rules! distributions {
    ($($(#[$doc:meta])* $name:ident: $count:literal,)*) => {
        /// The parameters of each start with the result's shape, unless it says otherwise.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Distribution { $($(#[$doc])* $name),* }

        impl Distribution {
            pub(super) fn parameter_count(self) -> usize {
                match self { $(Self::$name => $count),* }
            }
        }

        impl FromStr for Distribution {
            type Err = ();

            fn from_str(name: &str) -> Result<Self, ()> {
                match name { $(stringify!($name) => Ok(Self::$name),)* _ => Err(()) }
            }
        }
    };
}

distributions! {
    Uniform: 1,
    Normal: 1,
    /// Within two standard deviations.
    TruncatedNormal: 1,
    /// Any value of an integer type.
    Bits: 1,
    /// From a least integer, up to a limit.
    Range: 3,
    /// The shape ends with that of the alphas.
    Gamma: 2,
    /// The shape ends with that of the rates.
    Poisson: 2,
    /// The shape ends with that of the counts and chances, broadcast together.
    Binomial: 3,
    /// Means, deviations and two bounds, each for all rows or for one.
    BoundedByRow: 5,
    /// The shape ends with that of the means, deviations and two bounds, broadcast together.
    Bounded: 5,
    /// Takes rows of logits, and how many classes to draw from each.
    Multinomial: 2,
    /// Takes a tensor, and permutes its rows.
    Shuffle: 1,
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

named_attribute!(Distribution);

impl Distribution {
    pub(super) fn infer(self, parameters: &[&Fact], result: &mut Fact) -> Option<()> {
        let size = |dim: Dim| if dim.is_size() { dim } else { Dim::UNKNOWN };
        match (self, parameters) {
            (Self::Shuffle, [value]) => result.set_shape(value.dims()?.iter().copied()),
            (Self::Multinomial, [logits, count]) => {
                result.set_rank(2);
                result.set_shape([*logits.dims()?.first()?, size(*count.elements()?.first()?)])
            }
            _ => result.set_shape(parameters.first()?.elements()?.into_iter().map(size)),
        }
    }

    pub(super) fn sample(
        self,
        frame: &Frame,
        isa: Isa,
        dtype: DType,
        parameters: &[&Tensor],
        reserve: Reserve,
    ) -> Result<Tensor> {
        match self {
            Self::Shuffle => return shuffle(frame, parameters[0], reserve),
            Self::Multinomial => {
                return multinomial(frame, isa, dtype, parameters[0], parameters[1], reserve);
            }
            _ => {}
        }
        let mut out = frame.allocate(dtype, &sizes(require_rank(parameters[0], 1, "shape")?)?)?;
        if matches!(self, Self::Bounded | Self::BoundedByRow) {
            return bounded::fill(&mut out, &parameters[1..], self == Self::BoundedByRow, reserve)
                .map(|()| out);
        }
        let source =
            Source { philox: reserve(out.len() as u64 * BLOCKS_PER_SAMPLE)?, threads: frame.threads };
        match (self, dtype) {
            (Self::Uniform, DType::F32) => source.fill(&mut out, 1, |mut at| at.block().map(unit_f32)),
            (Self::Uniform, DType::F64) => source.fill(&mut out, 1, |mut at| units_f64(at.block())),
            (Self::Uniform, DType::F16) => source.fill(&mut out, 1, |mut at| {
                at.block().map(|word| f16::from_f32((word % 1024) as f32 / 1024.0))
            }),
            (Self::Uniform, DType::BF16) => source.fill(&mut out, 1, |mut at| {
                at.block().map(|word| bf16::from_f32((word % 128) as f32 / 128.0))
            }),
            (Self::Normal, DType::F64) => source.fill(&mut out, 1, |mut at| normals_f64(at.block())),
            (Self::TruncatedNormal, DType::F64) => {
                source.fill(&mut out, 128, |at| truncated(at, normals_f64))
            }
            (Self::Normal, _) => dispatch!(dtype, [f32, f16, bf16],
                T => source.fill::<T, 4>(&mut out, 1, |mut at| normals_f32(at.block()).map(f32::as_)),
                _ => bail!("dtype cannot be {dtype}")),
            (Self::TruncatedNormal, _) => dispatch!(dtype, [f32, f16, bf16],
                T => source.fill::<T, 4>(&mut out, 256, |at| truncated(at, normals_f32).map(f32::as_)),
                _ => bail!("dtype cannot be {dtype}")),
            (Self::Bits, DType::I32 | DType::U32) => dispatch!(dtype, [i32, u32],
                T => source.fill::<T, 4>(&mut out, 1, |mut at| at.block().map(u32::as_)), _ => Ok(())),
            (Self::Bits, DType::I64 | DType::U64) => dispatch!(dtype, [i64, u64],
                T => source.fill::<T, 2>(&mut out, 1, |at| wide_words(at).map(u64::as_)), _ => Ok(())),
            (Self::Range, DType::I32 | DType::I64) => source.range(&mut out, parameters[1], parameters[2]),
            (Self::Gamma | Self::Poisson | Self::Binomial, _) => {
                source.parameterized(self, &mut out, &parameters[1..])
            }
            _ => bail!("dtype cannot be {dtype}"),
        }?;
        Ok(out)
    }
}

#[inline]
fn wide_words(mut philox: Philox) -> [u64; 2] {
    let [a, b, c, d] = philox.block();
    [wide(a, b), wide(c, d)]
}

#[inline]
fn truncated<T: Copy + Default + Into<f64>, const N: usize>(
    mut philox: Philox,
    normals: impl Fn([u32; 4]) -> [T; N],
) -> [T; N] {
    let all = std::iter::repeat_with(|| normals(philox.block())).flatten();
    let mut kept = all.filter(|&sample| sample.into().abs() < 2.0);
    std::array::from_fn(|_| kept.next().unwrap_or_default())
}

fn doubles(tensor: &Tensor) -> Result<Vec<f64>> {
    dispatch!(tensor.dtype(), [f16, bf16, f32, f64, i32, i64],
        T => Ok(tensor.values::<T>()?.iter().map(|&value| value.as_()).collect()),
        _ => bail!("a parameter cannot be {}", tensor.dtype()))
}

#[derive(Clone, Copy)]
struct Source {
    philox: Philox,
    threads: Threads,
}

impl Source {
    /// Each group of `N` samples starts `stride` blocks after the one before.
    fn fill<T: Element, const N: usize>(
        self,
        out: &mut Tensor,
        stride: u64,
        group: impl Fn(Philox) -> [T; N] + Sync,
    ) -> Result<()> {
        let nanos = out.len() * 4;
        self.threads.for_each_chunk(out.values_mut::<T>()?, N, nanos, |first, chunk| {
            let mut places = ((first / N) as u64..).map(|index| self.philox.skip(index * stride));
            let (groups, rest) = chunk.as_chunks_mut::<N>();
            groups.iter_mut().zip(&mut places).for_each(|(samples, at)| *samples = group(at));
            if let Some(at) = places.next().filter(|_| !rest.is_empty()) {
                rest.copy_from_slice(&group(at)[..rest.len()]);
            }
        });
        Ok(())
    }

    fn range(self, out: &mut Tensor, least: &Tensor, limit: &Tensor) -> Result<()> {
        let (least, limit) =
            (integer(require_rank(least, 0, "minval")?)?, integer(require_rank(limit, 0, "maxval")?)?);
        ensure!(least < limit || out.is_empty(), "minval must be less than maxval, got {least} and {limit}");
        let span = limit.abs_diff(least);
        if out.dtype() == DType::I64 {
            return self
                .fill(out, 1, |at| wide_words(at).map(|word| least.wrapping_add_unsigned(word % span)));
        }
        let (least, span) = (least as i32, (span as u32).max(1));
        self.fill(out, 1, |mut at| at.block().map(|word| least.wrapping_add_unsigned(word % span)))
    }

    /// Samples are numbered through those of the first set of parameters, then those of the second.
    fn parameterized(
        self,
        distribution: Distribution,
        out: &mut Tensor,
        parameters: &[&Tensor],
    ) -> Result<()> {
        let (first, last) = (parameters[0], parameters[parameters.len() - 1]);
        let batch = usize::broadcast_shapes(first.shape(), last.shape())?;
        ensure!(out.shape().ends_with(&batch), "shape {:?} must end with {batch:?}", out.shape());
        let (firsts, lasts, dtype) = (doubles(first)?, doubles(last)?, out.dtype());
        let most = dispatch!(dtype, [f16, bf16, f32, f64, i32, i64],
            T => <T as Bounded>::max_value().as_(), _ => bail!("dtype cannot be {dtype}"));
        let round: fn(f64) -> f64 = match last.dtype() {
            DType::F16 => |x| f16::from_f64(x).into(),
            DType::F32 => |x| (x as f32).into(),
            _ => |x| x,
        };
        let (len, sets) = (out.len(), usize::product(&batch));
        let sample = |position: usize| {
            let number = (position % sets * (len / sets) + position / sets) as u64;
            let own = self.philox.skip(number * BLOCKS_PER_SAMPLE);
            let parameter = firsts[broadcast_position(position, &batch, first.shape())];
            match distribution {
                Distribution::Gamma => rejection::gamma(own, parameter),
                Distribution::Poisson => rejection::poisson(own, parameter, most),
                _ => {
                    let chance = lasts[broadcast_position(position, &batch, last.shape())];
                    rejection::binomial(self.philox, number, parameter, chance, round)
                }
            }
        };
        let mut samples = Tensor::zeros(DType::F64, out.shape())?;
        self.threads.for_each_chunk(samples.values_mut::<f64>()?, 1, len * 80, |start, chunk| {
            chunk.iter_mut().zip(start..).for_each(|(slot, position)| *slot = sample(position));
        });
        let samples = samples.values::<f64>()?;
        dispatch!(dtype, [f16, bf16, f32, f64, i32, i64],
            T => out.values_mut::<T>()?.iter_mut().zip(samples).for_each(|(to, from)| *to = from.as_()),
            _ => {});
        Ok(())
    }
}

/// Where the element of a tensor of `shape` lies that broadcasting to `full` puts at `position`.
pub fn broadcast_position(mut position: usize, full: &[usize], shape: &[usize]) -> usize {
    let (mut found, mut stride) = (0, 1);
    for (&size, &full_size) in shape.iter().rev().zip(full.iter().rev()) {
        found += position % full_size % size * stride;
        (position, stride) = (position / full_size, stride * size);
    }
    found
}

/// The rows draw from one run of numbers, as in TensorFlow on one thread.
fn multinomial(
    frame: &Frame,
    isa: Isa,
    dtype: DType,
    logits: &Tensor,
    count: &Tensor,
    reserve: Reserve,
) -> Result<Tensor> {
    let (shape, count) = (require_rank(logits, 2, "logits")?.shape(), require_rank(count, 0, "num_samples")?);
    let (rows, classes, count) = (shape[0], shape[1], sizes(count)?[0]);
    ensure!(classes > 0, "logits of shape {shape:?} have no classes");
    let mut out = frame.allocate(dtype, &[rows, count])?;
    if out.is_empty() {
        return Ok(out);
    }
    let mut philox = reserve((rows * count.next_multiple_of(4) * 2) as u64 * BLOCKS_PER_SAMPLE)?;
    let mut uniforms = std::iter::repeat_with(|| units_f64(philox.block())).flatten();
    let mut bounds = doubles(logits)?;
    frame.threads.for_each_chunk(&mut bounds, classes, logits.len() * 8, |_, rows| {
        for row in rows.chunks_exact_mut(classes) {
            isa.run(
                #[inline(always)]
                || weigh(row),
            );
            row.iter_mut().fold(0.0, |total, weight| {
                *weight += total;
                *weight
            });
        }
    });
    let drawn = bounds.chunks_exact(classes).flat_map(|row| std::iter::repeat_n(row, count)).map(|row| {
        let point = uniforms.next().unwrap_or_default() * row[classes - 1];
        row.partition_point(|&bound| bound <= point)
    });
    dispatch!(dtype, [i32, i64],
        T => out.values_mut::<T>()?.iter_mut().zip(drawn).for_each(|(slot, class)| *slot = class as T),
        _ => bail!("output_dtype cannot be {dtype}"));
    Ok(out)
}

/// Turns logits into weights of at most 1, and of 0 where they are not finite.
#[inline(always)]
fn weigh(logits: &mut [f64]) {
    // As integers in the same order, their maximum is vectorized.
    let ordered = |bits: i64| bits ^ ((bits >> 63) as u64 >> 1) as i64;
    let mut largest = i64::MIN;
    for logit in &*logits {
        largest = largest.max(ordered(if logit.is_finite() { *logit } else { f64::MIN }.to_bits() as i64));
    }
    let largest = f64::from_bits(ordered(largest) as u64);
    for logit in logits {
        *logit = if logit.is_finite() { exp(*logit - largest) } else { 0.0 };
    }
}

fn shuffle(frame: &Frame, value: &Tensor, reserve: Reserve) -> Result<Tensor> {
    if value.len() <= 1 || value.shape()[0] <= 1 {
        return Ok(value.clone());
    }
    let rows = value.shape()[0];
    let words = reserve((rows as u64 - 1).div_ceil(4))?.words();
    let mut out = frame.allocate_like(value, &Shape::from_slice(value.shape()))?;
    let (bytes, width) = (out.bytes_mut(), value.bytes().len() / rows);
    bytes.copy_from_slice(value.bytes());
    for (row, word) in (0..rows - 1).zip(words) {
        let (head, tail) = bytes[row * width..].split_at_mut(width);
        if let Some(other) = (word as usize % (rows - row)).checked_sub(1) {
            head.swap_with_slice(&mut tail[other * width..][..width]);
        }
    }
    Ok(out)
}
