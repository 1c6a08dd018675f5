//! Ops that turn features into bucket numbers: hashes, crosses and boundaries.

mod cross;
pub mod fingerprint;

pub use cross::SparseCross;
use fingerprint::{fingerprint, keyed, murmur};
use num_traits::AsPrimitive;
use runtime::Kernel;
use tensor::{DType, Result, bail, dispatch, ensure};

use super::strings::column::{map_values, quoted, same_shape, scalar_string};
use crate::{Bind, Dim, Extent, Fact, Primitive};

fn hash_buckets(count: i64, hash: impl Fn(&[u8]) -> u64 + Send + Sync + 'static) -> Result<Kernel> {
    ensure!(count >= 1, "num_buckets must be at least 1, got {count}");
    Ok(Kernel::new(move |frame| {
        frame.finish(map_values(frame, 8, |string| (hash(string) % count as u64) as i64)?)
    }))
}

op! {
    primitive tf.StringToHashBucket(string_tensor: string) -> (output: int64);
    attrs { num_buckets: i64 }
}

impl Primitive for StringToHashBucket {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        hash_buckets(self.num_buckets, murmur)
    }
}

op! {
    primitive tf.StringToHashBucketFast(input: string) -> (output: int64);
    attrs { num_buckets: i64 }
}

impl Primitive for StringToHashBucketFast {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        hash_buckets(self.num_buckets, fingerprint)
    }
}

op! {
    primitive tf.StringToHashBucketStrong(input: string) -> (output: int64);
    attrs { num_buckets: i64, key: Vec<i64> }
}

impl Primitive for StringToHashBucketStrong {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let [first, second] = self.key[..] else { bail!("key must be two numbers, got {:?}", self.key) };
        hash_buckets(self.num_buckets, move |string| keyed([first, second], string))
    }
}

op! {
    /// Eight bytes for each slice along the first axis.
    primitive tf.Fingerprint(data: T, method: string) -> (fingerprint: uint8);
}

impl Primitive for Fingerprint {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let rows = operands[0].dims().and_then(|dims| dims.first().copied());
        results[0].set_shape([rows.unwrap_or(Dim::UNKNOWN), Dim::of(8)])
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let dtype = cx.operand_types[0];
        ensure!(!dtype.holds_objects(), "{dtype} values have no fingerprint");
        Ok(Kernel::new(move |frame| {
            let (data, method) = (frame.input(0), scalar_string(frame.input(1), "method")?);
            ensure!(method == b"farmhash64", "method must be farmhash64, got {}", quoted(method));
            let Some(&rows) = data.shape().first() else { bail!("data cannot be a scalar") };
            // A row of several strings has the fingerprint of their fingerprints.
            let data = if dtype == DType::String { &map_values(frame, 8, fingerprint)? } else { data };
            let (bytes, mut out) = (data.bytes(), frame.allocate(DType::U8, &[rows, 8])?);
            if dtype == DType::String && data.len() == rows {
                out.bytes_mut().copy_from_slice(bytes);
            } else {
                for (row, out) in out.bytes_mut().as_chunks_mut().0.iter_mut().enumerate() {
                    let width = bytes.len() / rows;
                    *out = fingerprint(&bytes[row * width..][..width]).to_le_bytes();
                }
            }
            frame.finish(out)
        }))
    }
}

op! {
    /// The number of boundaries that each value is not below.
    primitive tf.Bucketize(input: T) -> (output: int32);
    attrs { boundaries: Vec<f32> }
}

/// Values are compared as `C`, which is what C++ promotes them and a `float` to.
#[inline]
pub(super) fn bucketize<T: AsPrimitive<C>, C: Copy + PartialOrd + From<f32> + 'static>(
    value: T,
    boundaries: &[f32],
) -> usize {
    let is_below = |&boundary: &f32| value.as_() < C::from(boundary);
    boundaries.partition_point(|boundary| !is_below(boundary))
}

impl Primitive for Bucketize {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let boundaries = self.boundaries;
        let descends = boundaries.windows(2).any(|pair| pair[1] < pair[0]);
        ensure!(!descends, "boundaries must be sorted, got {boundaries:?}");
        Ok(Kernel::new(move |frame| {
            let (x, mut out) = (frame.input(0), frame.allocate(DType::I32, frame.input(0).shape())?);
            let buckets = out.values_mut::<i32>()?.iter_mut();
            match x.dtype() {
                DType::F64 => (buckets.zip(x.values()?))
                    .for_each(|(out, &x)| *out = bucketize::<f64, f64>(x, &boundaries) as i32),
                dtype => dispatch!(dtype, [f32, i32, i64],
                    T => buckets.zip(x.values()?).for_each(|(out, &x)| *out = bucketize::<T, f32>(x, &boundaries) as i32),
                    _ => bail!("{dtype} values cannot be put in buckets")),
            }
            frame.finish(out)
        }))
    }
}

family! {
    self: StringToHashBucket, StringToHashBucketFast, StringToHashBucketStrong, Fingerprint, Bucketize;
    cross: RaggedCross, SparseCross, SparseCrossHashed, SparseCrossV2;
}
