//! Errors as values, for programs in which a failure skips only what depends on it.

use std::sync::Arc;

use tensor::{DType, Error, Tensor};

pub fn poison(error: Error) -> Tensor {
    Tensor::from_object(DType::Variant, Arc::new(error)).expect("a variant holds any object")
}

pub fn poison_of(tensor: &Tensor) -> Option<&Error> {
    (tensor.dtype() == DType::Variant).then(|| tensor.objects().ok()?.next()??.downcast_ref())?
}
