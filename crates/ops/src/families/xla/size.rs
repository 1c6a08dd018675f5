//! Sizes and indices, which are numbers where the program tells them.

use ir::Value;
use kernels::tile::Operation as To;
use tensor::{DType, Result, error};

use crate::families::gather::GatherV2;
use crate::families::join::{ConcatV2, Pack};
use crate::families::shape::{ExpandDims, Shape};
use crate::{Builder, Dim};

/// Equal ones are certain to be equal when the program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Known(i64),
    /// An `int64` scalar.
    Given(Value),
    /// That of an axis of a tensor.
    Of(Value, usize),
}

pub const ZERO: Size = Size::Known(0);
pub const ONE: Size = Size::Known(1);

impl Size {
    pub fn known(self) -> Option<i64> {
        if let Self::Known(size) = self { Some(size) } else { None }
    }

    pub fn all_known(sizes: &[Self]) -> Option<Vec<i64>> {
        sizes.iter().map(|size| size.known()).collect()
    }

    /// Whether inference has found that they are equal.
    pub fn equals(self, b: &Builder, other: Self) -> bool {
        let dim = |size| match size {
            Self::Known(size) => Some(Dim::constant(size)),
            Self::Given(size) => b.fact(size).elements()?.first().copied(),
            Self::Of(x, axis) => b.fact(x).dims()?.get(axis).copied(),
        };
        self == other || dim(self).is_some() && dim(self) == dim(other)
    }

    pub fn value(self, b: &mut Builder) -> Result<Value> {
        match self {
            Self::Known(size) => Ok(b.integer(size)),
            Self::Given(size) => Ok(size),
            Self::Of(x, axis) => {
                let shape = b.op(Shape { out_type: DType::I64 }, &[x])?;
                element(b, shape, axis)
            }
        }
    }

    pub fn apply(self, b: &mut Builder, operation: To, other: Self) -> Result<Self> {
        let (Self::Known(x), Self::Known(y)) = (self, other) else {
            if matches!((operation, other), (To::Add | To::Sub, ZERO)) {
                return Ok(self);
            }
            let operands = [self.value(b)?, other.value(b)?];
            return b.apply(operation, &operands).map(Self::Given);
        };
        let result = match operation {
            To::Add => x.checked_add(y),
            To::Sub => x.checked_sub(y),
            To::Mul => x.checked_mul(y),
            To::FloorDiv => x.checked_div_euclid(y),
            To::Maximum => Some(x.max(y)),
            _ => Some(x.min(y)),
        };
        result
            .map(Self::Known)
            .ok_or_else(|| error!(InvalidArgument, "{operation} of {x} and {y} is no size"))
    }

    /// Applies each operation in turn.
    pub fn then(self, b: &mut Builder, steps: &[(To, Self)]) -> Result<Self> {
        steps.iter().try_fold(self, |size, &(operation, other)| size.apply(b, operation, other))
    }

    pub fn product(b: &mut Builder, sizes: &[Self]) -> Result<Self> {
        sizes.iter().try_fold(ONE, |product, &size| product.apply(b, To::Mul, size))
    }

    pub fn vector(b: &mut Builder, sizes: &[Self]) -> Result<Value> {
        if let Some(known) = Self::all_known(sizes) {
            return b.integers(&known);
        }
        let values = sizes.iter().map(|size| size.value(b)).collect::<Result<Vec<_>>>()?;
        b.op(Pack { axis: 0 }, &values)
    }
}

/// Where the vector is joined from scalars, it is that scalar, so that a loop need not build the vector.
pub fn element(b: &mut Builder, vector: Value, index: usize) -> Result<Value> {
    if let Some(scalar) = joined_scalar(b, vector, index) {
        return b.cast(scalar, b.dtype(vector));
    }
    let [index, axis] = [index as i64, 0].map(|number| b.integer(number));
    b.op(GatherV2 { batch_dims: 0 }, &[vector, index, axis])
}

fn joined_scalar(b: &mut Builder, vector: Value, index: usize) -> Option<Value> {
    let is_single = |part: &Value| b.fact(*part).count() == Some(1);
    let (_, parts) = b.producer::<ConcatV2>(vector)?;
    let part = *parts.split_last().filter(|(_, parts)| parts.iter().all(is_single))?.1.get(index)?;
    let scalar = b.producer::<ExpandDims>(part)?.1[0];
    (b.fact(scalar).rank() == Some(0)).then_some(scalar)
}

pub fn axes_vector(b: &mut Builder, axes: impl IntoIterator<Item = usize>) -> Result<Value> {
    b.integers(&Vec::from_iter(axes.into_iter().map(|axis| axis as i64)))
}
