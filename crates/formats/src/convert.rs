//! The rule by which an array that a user gives becomes the type that a model takes.

use tensor::{C64, C128, DType, Element, Result, Tensor, bail, bf16, dispatch, error, f16};

/// Converts integers to any number type, floats to floats, and either to complex numbers.
///
/// Floats are rounded. A value out of range is refused, and so is any other change of kind. An empty tensor
/// becomes any type.
pub fn convert(tensor: Tensor, dtype: DType) -> Result<Tensor> {
    let (from, to) = (tensor.dtype().storage(), dtype.storage());
    if tensor.dtype() == dtype {
        Ok(tensor)
    } else if tensor.is_empty() {
        Tensor::zeros(dtype, tensor.shape())
    } else if from.is_integer() && to.is_integer() {
        convert_integers(&tensor, dtype)
    } else if from.is_complex() && to.is_complex() {
        dispatch!(from, [C64, C128], T => round_all(&tensor, dtype, |z: T| C128::new(wide(z.re), wide(z.im))),
            _ => mismatch(&tensor, dtype))
    } else {
        dispatch!(from, reals, T => round_all(&tensor, dtype, |x: T| wide(x).into()),
            _ => mismatch(&tensor, dtype))
    }
}

fn wide(number: impl num_traits::AsPrimitive<f64>) -> f64 {
    number.as_()
}

fn mismatch(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    bail!("expected {dtype}, got {}", tensor.dtype())
}

fn convert_integers(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    dispatch!(tensor.dtype().storage(), integers,
        S => dispatch!(dtype.storage(), integers,
            T => map(tensor, dtype, |x: S| T::try_from(i128::from(x)).ok()),
            _ => mismatch(tensor, dtype)),
        _ => mismatch(tensor, dtype))
}

fn round_all<S: Element>(tensor: &Tensor, dtype: DType, widen: impl Fn(S) -> C128) -> Result<Tensor> {
    /// `None` if a finite number becomes infinite.
    fn round<T: Copy + Into<f64>>(number: f64, narrow: impl Fn(f64) -> T) -> Option<T> {
        Some(narrow(number)).filter(|&rounded| rounded.into().is_finite() || !number.is_finite())
    }
    let single = |number| round(number, |number| number as f32);
    match dtype {
        DType::F16 => map(tensor, dtype, |x| round(widen(x).re, f16::from_f64)),
        DType::BF16 => map(tensor, dtype, |x| round(widen(x).re, bf16::from_f64)),
        DType::F32 => map(tensor, dtype, |x| single(widen(x).re)),
        DType::F64 => map(tensor, dtype, |x| Some(widen(x).re)),
        DType::C64 => map(tensor, dtype, |x| Some(C64::new(single(widen(x).re)?, single(widen(x).im)?))),
        DType::C128 => map(tensor, dtype, |x| Some(widen(x))),
        _ => mismatch(tensor, dtype),
    }
}

fn map<S: Element, T: Element>(
    tensor: &Tensor,
    dtype: DType,
    fit: impl Fn(S) -> Option<T>,
) -> Result<Tensor> {
    let mut result = Tensor::zeros(dtype, tensor.shape())?;
    for (place, &value) in result.values_mut()?.iter_mut().zip(tensor.values::<S>()?) {
        *place =
            fit(value).ok_or_else(|| error!(InvalidArgument, "{value:?} is out of range for {dtype}"))?;
    }
    Ok(result)
}
