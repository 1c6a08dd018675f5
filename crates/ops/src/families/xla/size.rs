//! Sizes and indices, which are numbers where the program tells them.

use ir::Value;
use kernels::tile::Operation as To;
use tensor::{DType, Result, error};

use crate::Builder;
use crate::families::gather::GatherV2;
use crate::families::join::Pack;
use crate::families::shape::Shape;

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
        if let Some(known) = sizes.iter().map(|size| size.known()).collect::<Option<Vec<_>>>() {
            return b.integers(&known);
        }
        let values = sizes.iter().map(|size| size.value(b)).collect::<Result<Vec<_>>>()?;
        b.op(Pack { axis: 0 }, &values)
    }
}

pub fn element(b: &mut Builder, vector: Value, index: usize) -> Result<Value> {
    let [index, axis] = [index as i64, 0].map(|number| b.integer(number));
    b.op(GatherV2 { batch_dims: 0 }, &[vector, index, axis])
}

pub fn axes_vector(b: &mut Builder, axes: impl IntoIterator<Item = usize>) -> Result<Value> {
    b.integers(&Vec::from_iter(axes.into_iter().map(|axis| axis as i64)))
}
