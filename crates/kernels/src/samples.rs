//! Tensors for tests, made from and read as `f64`.

use std::num::NonZeroUsize;

use num_traits::AsPrimitive;
use tensor::{Bool, DType, Tensor, dispatch};

use crate::Threads;

pub fn three_threads() -> Threads {
    Threads::new(NonZeroUsize::new(3))
}

/// Integers wrap into the type, except that `i64::MAX`, which `f64` rounds up, stays itself.
pub fn tensor_of(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Tensor {
    let values = values.into_iter().take(shape.iter().product());
    let tensor = dispatch!(dtype, floats,
        T => Tensor::new(shape, &values.map(AsPrimitive::<T>::as_).collect::<Vec<T>>()),
        _ => dispatch!(dtype, integers,
            T => Tensor::new(shape, &values.map(|value| (value as i128).min(i64::MAX.into()) as T).collect::<Vec<_>>()),
            _ => Tensor::new(shape, &values.map(|value| Bool::from(value != 0.0)).collect::<Vec<_>>())));
    tensor.unwrap()
}

pub fn values_of(tensor: &Tensor) -> Vec<f64> {
    dispatch!(tensor.dtype(), reals,
        T => tensor.values::<T>().unwrap().iter().map(|&value| AsPrimitive::<f64>::as_(value)).collect(),
        _ => tensor.values::<Bool>().unwrap().iter().map(|value| value.get().into()).collect())
}

/// An output whose contents are stale.
pub fn stale(dtype: DType, shape: &[usize]) -> Tensor {
    let mut tensor = Tensor::zeros(dtype, shape).unwrap();
    tensor.bytes_mut().fill(0x5a);
    tensor
}

/// The coordinates of a flat index.
pub fn coordinates(shape: &[usize], flat: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..shape.len()).map(move |axis| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis])
}

#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64, context: impl std::fmt::Debug) {
    assert_eq!((actual.dtype(), actual.shape()), (expected.dtype(), expected.shape()), "{context:?}");
    for (index, (a, b)) in values_of(actual).into_iter().zip(values_of(expected)).enumerate() {
        let is_near = b.is_finite() && (a - b).abs() <= tolerance * b.abs().max(1.0);
        assert!(a == b || is_near || (a.is_nan() && b.is_nan()), "{a} is not {b} at {index}: {context:?}");
    }
}
