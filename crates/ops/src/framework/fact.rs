use ir::Type;
use tensor::{DType, PartialShape, Shape, Tensor};

use super::operand::{self, Integers};
use crate::{Dim, Dims, Extent};

/// The longest integer tensor whose elements are tracked one by one.
pub(crate) const MAX_SYMBOLIC: usize = 64;

/// What the compiler knows of a value.
#[derive(Clone, Debug)]
pub struct Fact {
    pub dtype: DType,
    /// `None` where the rank is unknown.
    pub shape: Option<Dims>,
    pub contents: Contents,
}

#[derive(Clone, Debug)]
pub enum Contents {
    Unknown,
    Constant(Tensor),
    /// The elements of a small integer tensor that is computed from shapes.
    Symbolic(Dims),
    /// The shape of every element of a list, or `None` if it is certain to have no elements set.
    List(Option<Dims>),
}

impl Fact {
    pub fn unknown(dtype: DType) -> Self {
        Self { dtype, shape: None, contents: Contents::Unknown }
    }

    pub fn of_constant(tensor: Tensor) -> Self {
        let shape = tensor.shape().iter().copied().map(Dim::of).collect();
        Self { dtype: tensor.dtype(), shape: Some(shape), contents: Contents::Constant(tensor) }
    }

    /// A type that is no tensor counts as a variant, which no rule knows anything about.
    pub(crate) fn of_type(ty: &Type) -> Self {
        let dims = ty.shape().and_then(PartialShape::dims);
        let shape = dims.map(|dims| dims.iter().map(|dim| dim.map_or(Dim::UNKNOWN, Dim::of)).collect());
        Self { shape, ..Self::unknown(ty.dtype().unwrap_or(DType::Variant)) }
    }

    pub(crate) fn to_type(&self) -> Type {
        let shape = self.dims().map(|dims| dims.iter().map(|dim| dim.known()).collect());
        Type::tensor(self.dtype, shape.unwrap_or_default())
    }

    pub fn dims(&self) -> Option<&[Dim]> {
        self.shape.as_deref()
    }

    pub fn rank(&self) -> Option<usize> {
        self.dims().map(<[Dim]>::len)
    }

    /// The shape, if all of it is known.
    pub fn static_shape(&self) -> Option<Shape> {
        self.dims()?.iter().map(|dim| dim.known()).collect()
    }

    /// The number of elements, if it is known.
    pub fn count(&self) -> Option<usize> {
        Dim::product(self.dims()?).known()
    }

    pub fn constant(&self) -> Option<&Tensor> {
        if let Contents::Constant(tensor) = &self.contents { Some(tensor) } else { None }
    }

    /// The elements of a constant integer tensor.
    pub fn integers(&self) -> Option<Integers> {
        operand::integers(self.constant()?).ok()
    }

    /// The element of a constant integer tensor that has just one.
    pub fn integer(&self) -> Option<i64> {
        operand::integer(self.constant()?).ok()
    }

    /// The elements of a small `int32` or `int64` tensor, each as far as it is known.
    pub fn elements(&self) -> Option<Dims> {
        let count = self.count().filter(|&count| count <= MAX_SYMBOLIC)?;
        match &self.contents {
            _ if !matches!(self.dtype, DType::I32 | DType::I64) => None,
            Contents::Unknown => Some(Dims::from_elem(Dim::UNKNOWN, count)),
            Contents::Constant(_) => Some(self.integers()?.into_iter().map(Dim::constant).collect()),
            Contents::Symbolic(elements) => Some(elements.clone()),
            Contents::List(_) => None,
        }
    }

    /// As the last expression of a shape rule.
    pub fn set_shape(&mut self, shape: impl IntoIterator<Item = Dim>) -> Option<()> {
        self.shape = Some(shape.into_iter().collect());
        Some(())
    }

    /// Where nothing but the rank is known.
    pub fn set_rank(&mut self, rank: usize) -> Option<()> {
        self.set_shape(std::iter::repeat_n(
            Dim::UNKNOWN,
            Some(rank).filter(|&rank| rank <= tensor::MAX_RANK)?,
        ))
    }
}
