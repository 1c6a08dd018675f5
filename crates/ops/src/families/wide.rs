//! The four types that plain loops are compiled for. Every real type fits one of them.

use ir::Value;
use tensor::{DType, Result};

use super::number::Number;
use crate::Builder;

/// Evaluates an expression with `T` as a wide type, or returns an error.
macro_rules! dispatch_wide {
    ($dtype:expr, $T:ident => $body:expr) => {
        tensor::dispatch!($dtype, [f32, f64, i64, u64], $T => $body,
            _ => tensor::bail!(Unimplemented, "{} is not supported", $dtype))
    };
}

pub(super) use dispatch_wide;

pub fn widen(b: &mut Builder, x: Value) -> Result<Value> {
    match b.dtype(x) {
        DType::F16 | DType::BF16 => b.cast(x, DType::F32),
        dtype if dtype.is_integer() && dtype.size() < 8 => b.cast(x, DType::I64),
        _ => Ok(x),
    }
}

/// Builds `body` on wide copies of the operands, and casts its result back.
pub fn in_wide_type<const N: usize>(
    b: &mut Builder,
    mut operands: [Value; N],
    body: impl FnOnce(&mut Builder, [Value; N]) -> Result<Value>,
) -> Result<Value> {
    let dtype = b.dtype(operands[0]);
    for operand in &mut operands {
        *operand = widen(b, *operand)?;
    }
    let result = body(b, operands)?;
    b.cast(result, dtype)
}

#[inline]
pub fn accumulate<T: Number>(sums: &mut [T], terms: &[T]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = sum.plus(term));
}
