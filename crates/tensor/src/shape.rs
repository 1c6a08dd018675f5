use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Result, ensure, error};

/// TensorFlow's own limit.
pub const MAX_RANK: usize = 254;

pub type Shape = SmallVec<[usize; 5]>;

/// The number of elements in a shape that has not been checked yet.
///
/// The nonzero dimensions of an empty shape must not overflow either, so kernels may multiply any of them.
#[inline]
pub fn element_count(shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_RANK, "rank {} is over the limit of {MAX_RANK}", shape.len());
    let bound = shape.iter().try_fold(1_i64, |count, &dim| count.checked_mul(dim.max(1).try_into().ok()?));
    ensure!(bound.is_some(), "shape {shape:?} has too many elements");
    Ok(shape.iter().product())
}

/// The index of an axis that may count from the end.
#[inline]
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let index = if axis < 0 { axis + rank as i64 } else { axis };
    usize::try_from(index).ok().filter(|&index| index < rank).ok_or_else(|| {
        error!(InvalidArgument, "axis {axis} is out of range: it must be in [{}, {rank})", -(rank as i64))
    })
}

/// A shape whose rank or dimensions may be unknown. The default has an unknown rank.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PartialShape(Option<Box<[Option<usize>]>>);

impl PartialShape {
    pub const UNRANKED: Self = Self(None);

    pub fn known(shape: &[usize]) -> Self {
        shape.iter().copied().map(Some).collect()
    }

    /// `None` where the rank is unknown.
    pub fn dims(&self) -> Option<&[Option<usize>]> {
        self.0.as_deref()
    }

    /// The shape, if all of it is known.
    pub fn to_shape(&self) -> Option<Shape> {
        self.dims()?.iter().copied().collect()
    }

    /// Whether `shape` agrees with all that is known.
    #[inline]
    pub fn admits(&self, shape: &[usize]) -> bool {
        self.dims().is_none_or(|dims| {
            dims.len() == shape.len()
                && dims.iter().zip(shape).all(|(dim, &size)| dim.is_none_or(|d| d == size))
        })
    }
}

impl FromIterator<Option<usize>> for PartialShape {
    fn from_iter<I: IntoIterator<Item = Option<usize>>>(dims: I) -> Self {
        Self(Some(dims.into_iter().collect()))
    }
}

/// `[?, 224, 3]`, or `[...]` for an unknown rank.
impl fmt::Display for PartialShape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(dims) = self.dims() else { return f.pad("[...]") };
        let dims: Vec<_> = dims.iter().map(|dim| dim.map_or("?".into(), |size| size.to_string())).collect();
        f.pad(&format!("[{}]", dims.join(", ")))
    }
}
