use ir::Type;
use tensor::{DType, PartialShape, Result, Shape, Tensor, ensure};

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
    /// A stand-in, with this value, for one that does not exist and is never used.
    Dead(Tensor),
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
    pub fn of_type(ty: &Type) -> Self {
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
        if let Contents::Constant(tensor) | Contents::Dead(tensor) = &self.contents {
            Some(tensor)
        } else {
            None
        }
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
            Contents::Constant(_) | Contents::Dead(_) => {
                Some(self.integers()?.into_iter().map(Dim::constant).collect())
            }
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

/// How facts combine where control flow meets.
impl Fact {
    /// What is true of a value that is either of two.
    pub(crate) fn join(&self, other: &Self) -> Result<Self> {
        ensure!(
            self.dtype == other.dtype,
            "a value is {} on one path and {} on another",
            self.dtype,
            other.dtype
        );
        let contents = match (&self.contents, &other.contents) {
            (Contents::Dead(_), _) => return Ok(other.clone()),
            (_, Contents::Dead(_)) => return Ok(self.clone()),
            (Contents::List(None), list @ Contents::List(_))
            | (list @ Contents::List(_), Contents::List(None)) => list.clone(),
            (Contents::List(a), Contents::List(b)) => {
                common_dims(a, b).map_or(Contents::Unknown, |dims| Contents::List(Some(dims)))
            }
            _ => Contents::Unknown,
        };
        Ok(Self { dtype: self.dtype, shape: common_dims(&self.shape, &other.shape), contents })
    }

    /// Without its value, as a loop's first value tells only the shape of later ones.
    pub(crate) fn varying(&self) -> Self {
        let contents =
            if let Contents::List(_) = self.contents { self.contents.clone() } else { Contents::Unknown };
        Self { dtype: self.dtype, shape: self.shape.clone(), contents }
    }

    pub(crate) fn without_symbols_after(mut self, last: u32) -> Self {
        let elements = if let Contents::List(dims) = &mut self.contents { dims.as_mut() } else { None };
        let dims = self.shape.iter_mut().chain(elements).flatten();
        dims.filter(|dim| dim.has_symbol_after(last)).for_each(|dim| *dim = Dim::UNKNOWN);
        self
    }

    /// Whether this fact, which `before` was joined into, has lost nothing of it.
    pub(crate) fn tells_as_much_as(&self, before: &Self) -> bool {
        let known = |dims: &Option<Dims>| {
            dims.as_ref().map(|dims| dims.iter().filter(|dim| !dim.is_unknown()).count())
        };
        let summary = |fact: &Self| {
            (
                known(&fact.shape),
                if let Contents::List(dims) = &fact.contents { Some(known(dims)) } else { None },
            )
        };
        summary(self) == summary(before)
    }
}

fn common_dims(a: &Option<Dims>, b: &Option<Dims>) -> Option<Dims> {
    let (a, b) = a.as_ref().zip(b.as_ref()).filter(|(a, b)| a.len() == b.len())?;
    Some(a.iter().zip(b).map(|(a, b)| if a == b { *a } else { Dim::UNKNOWN }).collect())
}
