//! Small tensors that stand for axes, sizes and other numbers.

use smallvec::SmallVec;
use tensor::{DType, Result, Shape, Tensor, bail, dispatch, ensure, error};

pub type Integers = SmallVec<[i64; 8]>;

/// The elements of an integer tensor of any shape.
#[inline]
pub fn integers(tensor: &Tensor) -> Result<Integers> {
    match tensor.dtype() {
        DType::I64 => Ok(Integers::from_slice(tensor.values()?)),
        dtype => dispatch!(dtype, [i32, i16, i8, u32, u16, u8],
            T => Ok(tensor.values::<T>()?.iter().map(|&value| value.into()).collect()),
            _ => bail!("expected int32 or int64 values, got {dtype}")),
    }
}

/// The element of an integer tensor that has just one.
#[inline]
pub fn integer(tensor: &Tensor) -> Result<i64> {
    ensure!(tensor.len() == 1, "expected one integer, got shape {:?}", tensor.shape());
    Ok(integers(tensor)?[0])
}

/// The elements of an integer tensor, as the sizes of axes.
pub fn sizes(tensor: &Tensor) -> Result<Shape> {
    let sizes = integers(tensor)?;
    let negative = |_| error!(InvalidArgument, "sizes cannot be negative, got {sizes:?}");
    sizes.iter().map(|&size| usize::try_from(size).map_err(negative)).collect()
}

/// An `int32` or `int64` tensor of `values`, which must fit.
pub fn integer_tensor(dtype: DType, shape: &[usize], values: &[i64]) -> Result<Tensor> {
    match dtype {
        DType::I64 => Tensor::new(shape, values),
        DType::I32 => {
            let narrow: Result<SmallVec<[i32; 8]>, _> =
                values.iter().map(|&value| value.try_into()).collect();
            Tensor::new(shape, &narrow.map_err(|_| error!(InvalidArgument, "{values:?} does not fit int32"))?)
        }
        other => bail!("expected int32 or int64, got {other}"),
    }
}

/// The number of the given type that is nearest to `value`.
pub fn scalar(dtype: DType, value: f64) -> Result<Tensor> {
    use num_traits::AsPrimitive;
    match dtype {
        DType::Bool => Ok(Tensor::scalar(tensor::Bool::from(value != 0.0))),
        DType::C64 => Ok(Tensor::scalar(tensor::C64::from(value as f32))),
        DType::C128 => Ok(Tensor::scalar(tensor::C128::from(value))),
        _ => dispatch!(dtype, reals,
            T => Ok(Tensor::scalar::<T>(value.as_())),
            _ => bail!(Unimplemented, "arithmetic on {dtype} is not supported")),
    }
}

/// Refuses an operand of another rank, by its name.
#[inline]
pub fn require_rank<'a>(tensor: &'a Tensor, rank: usize, name: &str) -> Result<&'a Tensor> {
    ensure!(tensor.rank() == rank, "{name} must have rank {rank}, got shape {:?}", tensor.shape());
    Ok(tensor)
}

/// The element of an operand that must be a scalar.
#[inline]
pub fn only<T: tensor::Element>(tensor: &Tensor, name: &str) -> Result<T> {
    Ok(require_rank(tensor, 0, name)?.values()?[0])
}

/// As [`only`], for a string.
pub fn only_string<'a>(tensor: &'a Tensor, name: &str) -> Result<&'a [u8]> {
    Ok(require_rank(tensor, 0, name)?.indexed_strings()?.get(0))
}

/// As [`require_rank`], where old graphs have a scalar for a vector of one element or the other way round.
#[inline]
pub fn require_flat<'a>(tensor: &'a Tensor, name: &str) -> Result<&'a Tensor> {
    ensure!(tensor.rank() <= 1, "{name} must have rank 0 or 1, got shape {:?}", tensor.shape());
    Ok(tensor)
}

/// A zero, a `false` or an empty string.
pub fn zero(dtype: DType) -> Result<Tensor> {
    ensure!(!matches!(dtype, DType::Resource | DType::Variant), Unimplemented, "{dtype} has no zero");
    Tensor::zeros(dtype, &[])
}
