use std::sync::Arc;

use tensor::{DType, PartialShape};

use crate::Name;

/// The type of a value. Clones are cheap.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// `f32`, `i1`, `!tf_type.string`.
    Scalar(DType),
    /// `tensor<?x4xf32>`: the element type and the shape.
    Tensor(Arc<(Type, PartialShape)>),
    /// `!tf_type.f32ref`, the element type of a TF1 variable.
    Reference(DType),
    /// `!tf_type.resource<tensor<f32>>`: a resource or variant that tells what it holds.
    Handle(DType, Arc<[Type]>),
    Function(Arc<FunctionType>),
    /// Any other type, as it is spelled.
    Opaque(Name),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FunctionType {
    pub inputs: Vec<Type>,
    pub results: Vec<Type>,
}

impl Type {
    pub const CONTROL: Self = Self::Opaque(Name::new_static("!tf_executor.control"));
    pub const TOKEN: Self = Self::Opaque(Name::new_static("!tf_executor.token"));

    pub fn tensor(dtype: DType, shape: PartialShape) -> Self {
        Self::Tensor(Arc::new((Self::Scalar(dtype), shape)))
    }

    pub fn unranked(dtype: DType) -> Self {
        Self::tensor(dtype, PartialShape::UNRANKED)
    }

    /// The element type of a tensor, or the type of a scalar.
    pub fn dtype(&self) -> Option<DType> {
        match self {
            Self::Scalar(dtype) | Self::Reference(dtype) | Self::Handle(dtype, _) => Some(*dtype),
            Self::Tensor(tensor) => tensor.0.dtype(),
            Self::Function(_) | Self::Opaque(_) => None,
        }
    }

    /// The shape of a tensor.
    pub fn shape(&self) -> Option<&PartialShape> {
        match self {
            Self::Tensor(tensor) => Some(&tensor.1),
            _ => None,
        }
    }
}
