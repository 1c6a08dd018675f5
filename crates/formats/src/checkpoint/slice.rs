//! Rectangular parts of a tensor: how ops name them, their keys in the index, and copying between them.

use std::ops::Range;

use tensor::{Result, Shape, Tensor, ensure, error};

use crate::proto::TensorSliceProto;
use crate::proto::tensor_slice_proto::Extent;

/// A range for each dimension.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Slice(Vec<Range<usize>>);

impl Slice {
    /// Reads an op's `shape_and_slice`. For example, `4 6 0,2:-` is two rows of a 4 by 6 matrix.
    pub fn parse(spec: &str, shape: &[usize]) -> Result<Self> {
        if spec.is_empty() {
            return Ok(Self(shape.iter().map(|&size| 0..size).collect()));
        }
        let invalid =
            || error!(InvalidArgument, "the slice {spec:?} does not fit the stored shape {shape:?}");
        let (sizes, extents) = spec.rsplit_once(' ').ok_or_else(invalid)?;
        if !sizes.split(' ').map(|size| size.parse().ok()).eq(shape.iter().copied().map(Some)) {
            return Err(invalid());
        }
        let extents = extents.split(':').map(|extent| match extent.split_once(',') {
            Some((start, length)) => Some((start.parse().ok()?, Some(length.parse().ok()?))),
            None => (extent == "-").then_some((0, None)),
        });
        extents.collect::<Option<Vec<_>>>().and_then(|extents| Self::new(&extents, shape)).ok_or_else(invalid)
    }

    pub fn stored(proto: &TensorSliceProto, shape: &[usize]) -> Result<Self> {
        let extents: Vec<_> = proto.extent.iter().map(|extent| (extent.start, extent.length)).collect();
        Self::new(&extents, shape)
            .ok_or_else(|| error!(DataLoss, "a stored slice is outside shape {shape:?}"))
    }

    /// From starts and lengths. An extent without a length is the whole dimension.
    fn new(extents: &[(i64, Option<i64>)], shape: &[usize]) -> Option<Self> {
        let ranges = extents.iter().zip(shape).map(|(&(start, length), &size)| {
            let start = usize::try_from(start).ok()?;
            let end = start.checked_add(length.map_or(Some(size), |length| length.try_into().ok())?)?;
            (end <= size).then_some(start..end)
        });
        ranges.collect::<Option<_>>().filter(|_| extents.len() == shape.len()).map(Self)
    }

    pub fn to_proto(&self, shape: &[usize]) -> TensorSliceProto {
        let extent = |(range, &size): (&Range<usize>, &usize)| Extent {
            start: range.start as i64,
            length: (range.len() != size).then_some(range.len() as i64),
        };
        TensorSliceProto { extent: self.0.iter().zip(shape).map(extent).collect() }
    }

    pub fn shape(&self) -> Shape {
        self.0.iter().map(Range::len).collect()
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Range::len).product()
    }

    pub fn intersect(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect())
    }

    /// Where the element of `inner` with the flat index `index` lies in this slice's own order.
    fn locate(&self, inner: &Self, mut index: usize) -> usize {
        let (mut offset, mut stride) = (0, 1);
        for (outer, inner) in self.0.iter().zip(&inner.0).rev() {
            offset += (inner.start - outer.start + index % inner.len()) * stride;
            index /= inner.len();
            stride *= outer.len();
        }
        offset
    }

    /// Copies what this slice shares with `source` into `target`, the bytes of this slice's elements.
    pub fn copy_from(&self, target: &mut [u8], source: &Self, values: &Tensor) {
        let (common, size) = (self.intersect(source), values.dtype().size());
        let mut run = 1;
        for ((range, ours), theirs) in common.0.iter().zip(&self.0).zip(&source.0).rev() {
            run *= range.len();
            if range != ours || range != theirs {
                break;
            }
        }
        for index in (0..common.count()).step_by(run.max(1)) {
            let (to, from) = (self.locate(&common, index) * size, source.locate(&common, index) * size);
            target[to..][..run * size].copy_from_slice(&values.bytes()[from..][..run * size]);
        }
    }

    /// Checks that `parts` hold as many of this slice's elements as it has.
    pub fn check_covered<'a>(&self, parts: impl Iterator<Item = &'a Self>) -> Result<()> {
        let held = parts.fold(0_usize, |sum, part| sum.saturating_add(self.intersect(part).count()));
        ensure!(held == self.count(), DataLoss, "its stored slices hold {held} of {} elements", self.count());
        Ok(())
    }
}

/// The key of a stored slice, in TensorFlow's order-preserving code.
pub(super) fn key(name: &str, slice: &TensorSliceProto) -> Vec<u8> {
    let mut key = vec![0];
    // Only 0 and 255 are escaped, and UTF-8 has no 255.
    for byte in name.bytes() {
        key.push(byte);
        key.extend((byte == 0).then_some(0xff));
    }
    key.extend([0, 1]);
    match slice.extent.len() {
        0 => key.push(0),
        rank => key.extend([1, rank as u8]),
    }
    for number in slice.extent.iter().flat_map(|extent| [extent.start, extent.length.unwrap_or(-1)]) {
        // Each byte holds seven bits of the signed number, and the length is written in unary over the rest.
        let length = (65 - number.max(!number).leading_zeros() as usize).div_ceil(7);
        let code = i128::from(number) ^ (((1 << length) - 1) << (7 * length));
        key.extend(&code.to_be_bytes()[16 - length..]);
    }
    key
}
