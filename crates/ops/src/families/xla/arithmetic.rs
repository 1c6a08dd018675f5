//! StableHLO's and CHLO's elementwise ops. Where the specification leaves a result open, it is XLA's.

use ir::Value;
use kernels::tile::Operation as To;
use tensor::{DType, Result, bail};

use super::call::Call;
use crate::Builder;
use crate::families::complex::{Complex, ComplexAbs, Conj, Imag, Real, part_type_of};
use crate::families::quantization::Bitcast;
use crate::families::scalar::{self, LeftShift, NextAfter, PopulationCount, RightShift};

#[derive(Clone, Copy)]
pub enum Formula {
    Plain(To),
    /// The second operation is for booleans.
    OrLogical(To, To),
    /// One of [`scalar::MapElements`]' functions.
    Mapped(&'static str),
    Built(fn(&mut Builder, &Call, &[Value]) -> Result<Value>),
}

/// With its number of operands. `name` has no dialect.
pub fn formula(name: &str) -> Option<(usize, Formula)> {
    use Formula::{Built, Mapped, OrLogical, Plain};
    Some(match name {
        "negate" => (1, Plain(To::Neg)),
        "exponential" => (1, Plain(To::Exp)),
        "exponential_minus_one" => (1, Plain(To::Expm1)),
        "log_plus_one" => (1, Plain(To::Log1p)),
        "logistic" => (1, Plain(To::Sigmoid)),
        "sine" => (1, Plain(To::Sin)),
        "cosine" => (1, Plain(To::Cos)),
        "round_nearest_even" => (1, Plain(To::Round)),
        "acos" | "acosh" | "asin" | "asinh" | "atan" | "atanh" | "ceil" | "cosh" | "erf" | "erfc"
        | "floor" | "is_finite" | "is_inf" | "log" | "not" | "rsqrt" | "sinh" | "sqrt" | "square" | "tan"
        | "tanh" => (1, Plain(name.parse().ok()?)),
        "and" | "or" | "xor" | "atan2" => (2, Plain(name.parse().ok()?)),
        "select" => (3, Plain(To::Select)),
        "add" => (2, OrLogical(To::Add, To::Or)),
        "subtract" => (2, OrLogical(To::Sub, To::Xor)),
        "multiply" => (2, OrLogical(To::Mul, To::And)),
        "bessel_i1e" => (1, Mapped("i1e")),
        "cbrt" => (1, Mapped("cbrt")),
        "digamma" => (1, Mapped("digamma")),
        "erf_inv" => (1, Mapped("erfinv")),
        "lgamma" => (1, Mapped("lgamma")),
        "round_nearest_afz" => (1, Mapped("round_away")),
        "polygamma" => (2, Mapped("polygamma")),
        "zeta" => (2, Mapped("zeta")),
        "maximum" => (2, Built(|b, _, x| extreme(b, To::Maximum, [x[0], x[1]]))),
        "minimum" => (2, Built(|b, _, x| extreme(b, To::Minimum, [x[0], x[1]]))),
        "clamp" => (
            3,
            Built(|b, _, x| {
                extreme(b, To::Maximum, [x[1], x[0]]).and_then(|y| extreme(b, To::Minimum, [y, x[2]]))
            }),
        ),
        "divide" => (2, Built(|b, _, x| divide(b, To::Div, [x[0], x[1]]))),
        "remainder" => (2, Built(|b, _, x| divide(b, To::Mod, [x[0], x[1]]))),
        "power" => (2, Built(|b, _, x| power(b, [x[0], x[1]]))),
        "compare" => (2, Built(compare)),
        "convert" => (1, Built(|b, call, x| convert(b, x[0], call.dtype()?))),
        "sign" => (1, Built(|b, _, x| sign(b, x[0]))),
        "abs" => (
            1,
            Built(|b, _, x| match part_type_of(b.dtype(x[0])) {
                Some(part) => b.op(ComplexAbs { Tout: part }, x),
                None => b.apply(To::Abs, x),
            }),
        ),
        "real" => (1, Built(|b, _, x| Ok(parts(b, x[0])?[0]))),
        "imag" => (1, Built(|b, _, x| Ok(parts(b, x[0])?[1]))),
        "conj" => (1, Built(|b, _, x| if b.dtype(x[0]).is_complex() { b.op(Conj {}, x) } else { Ok(x[0]) })),
        "complex" => (2, Built(|b, call, x| b.op(Complex { Tout: call.dtype()? }, x))),
        "is_neg_inf" => (1, Built(|b, _, x| b.apply_scalar(To::Equal, x[0], f64::NEG_INFINITY))),
        "is_pos_inf" => (1, Built(|b, _, x| b.apply_scalar(To::Equal, x[0], f64::INFINITY))),
        "next_after" => (2, Built(next_after)),
        "popcnt" => {
            (1, Built(|b, _, x| b.op(PopulationCount {}, x).and_then(|count| b.cast(count, b.dtype(x[0])))))
        }
        "count_leading_zeros" => (
            1,
            Built(|b, _, x| {
                let bits = b.integer(8 * b.dtype(x[0]).size() as i64);
                scalar::map(b, "leading_zeros", &[x[0], bits])
            }),
        ),
        "shift_left" => (2, Built(|b, _, x| shift(b, x, false, |b, x| b.op(LeftShift {}, x)))),
        "shift_right_logical" => (2, Built(|b, _, x| shift(b, x, false, |b, x| b.op(RightShift {}, x)))),
        "shift_right_arithmetic" => (2, Built(|b, _, x| shift(b, x, true, |b, x| b.op(RightShift {}, x)))),
        "reduce_precision" => (1, Built(reduce_precision)),
        _ => return None,
    })
}

impl Formula {
    pub fn build(self, b: &mut Builder, call: &Call, operands: &[Value]) -> Result<Value> {
        match self {
            Self::OrLogical(_, logical) if b.dtype(operands[0]) == DType::Bool => b.apply(logical, operands),
            Self::Plain(operation) | Self::OrLogical(operation, _) => b.apply(operation, operands),
            Self::Mapped(function) => scalar::map(b, function, operands),
            Self::Built(build) => build(b, call, operands),
        }
    }
}

fn integer_like(dtype: DType, is_signed: bool) -> DType {
    use DType::{I8, I16, I32, I64, U8, U16, U32, U64};
    [[U8, U16, U32, U64], [I8, I16, I32, I64]][usize::from(is_signed)][dtype.size().ilog2().min(3) as usize]
}

fn parts(b: &mut Builder, z: Value) -> Result<[Value; 2]> {
    match part_type_of(b.dtype(z)) {
        Some(part) => Ok([b.op(Real { Tout: part }, &[z])?, b.op(Imag { Tout: part }, &[z])?]),
        None => Ok([
            z,
            b.apply(To::Equal, &[z, z])
                .and_then(|any| b.apply(To::Xor, &[any, any]))
                .and_then(|no| b.cast(no, b.dtype(z)))?,
        ]),
    }
}

/// Booleans are ordered as numbers, and complex numbers by their real parts first.
fn order(b: &mut Builder, operation: To, [x, y]: [Value; 2]) -> Result<Value> {
    match b.dtype(x) {
        _ if matches!(operation, To::Equal | To::NotEqual) => b.apply(operation, &[x, y]),
        DType::Bool => [x, y]
            .map(|flag| b.cast(flag, DType::U8))
            .into_iter()
            .collect::<Result<Vec<_>>>()
            .and_then(|both| b.apply(operation, &both)),
        dtype if dtype.is_complex() => {
            let ([x_real, x_imag], [y_real, y_imag]) = (parts(b, x)?, parts(b, y)?);
            let is_tie = b.apply(To::Equal, &[x_real, y_real])?;
            let choices =
                [is_tie, b.apply(operation, &[x_imag, y_imag])?, b.apply(operation, &[x_real, y_real])?];
            b.apply(To::Select, &choices)
        }
        _ => b.apply(operation, &[x, y]),
    }
}

fn compare(b: &mut Builder, call: &Call, operands: &[Value]) -> Result<Value> {
    let operation = match call.get::<String>("comparison_direction")?.as_str() {
        "EQ" => To::Equal,
        "NE" => To::NotEqual,
        "LT" => To::Less,
        "LE" => To::LessEqual,
        "GT" => To::Greater,
        "GE" => To::GreaterEqual,
        other => bail!("there is no comparison {other}"),
    };
    let is_total = call.get_or("compare_type", String::new())? == "TOTALORDER";
    let mut key = |x| if is_total { total_order(b, x) } else { Ok(x) };
    let keys = [key(operands[0])?, key(operands[1])?];
    order(b, operation, keys)
}

/// Integers that are ordered as the floats are, with -0 before 0 and NaNs at both ends. Other types stay.
pub fn total_order(b: &mut Builder, x: Value) -> Result<Value> {
    if !b.dtype(x).is_float() {
        return Ok(x);
    }
    let bits = b.op(Bitcast { r#type: integer_like(b.dtype(x), true) }, &[x])?;
    let choices = [b.apply_scalar(To::Less, bits, 0.0)?, b.apply_scalar(To::Xor, bits, f64::MAX)?, bits];
    b.apply(To::Select, &choices)
}

fn extreme(b: &mut Builder, operation: To, [x, y]: [Value; 2]) -> Result<Value> {
    let is_max = operation == To::Maximum;
    match b.dtype(x) {
        DType::Bool => b.apply(if is_max { To::Or } else { To::And }, &[x, y]),
        dtype if dtype.is_complex() => {
            let is_first = order(b, if is_max { To::Greater } else { To::Less }, [x, y])?;
            b.apply(To::Select, &[is_first, x, y])
        }
        _ => b.apply(operation, &[x, y]),
    }
}

/// An integer over zero has all bits set, and is its own remainder.
fn divide(b: &mut Builder, operation: To, [x, y]: [Value; 2]) -> Result<Value> {
    if !b.dtype(x).is_integer() || b.fact(y).integer().is_some_and(|divisor| divisor != 0) {
        return b.apply(operation, &[x, y]);
    }
    let (is_zero, one, zero) =
        (b.apply_scalar(To::Equal, y, 0.0)?, b.scalar_like(y, 1.0)?, b.scalar_like(y, 0.0)?);
    let divisor = b.apply(To::Select, &[is_zero, one, y])?;
    let undefined = if operation == To::Div { b.apply(To::Not, &[zero])? } else { x };
    let result = b.apply(operation, &[x, divisor])?;
    b.apply(To::Select, &[is_zero, undefined, result])
}

/// A negative power of an integer is rounded towards zero.
fn power(b: &mut Builder, [x, y]: [Value; 2]) -> Result<Value> {
    if !b.dtype(x).is_signed_integer() {
        return b.apply(To::Pow, &[x, y]);
    }
    let (is_negative, parity) = (b.apply_scalar(To::Less, y, 0.0)?, b.apply_scalar(To::And, y, 1.0)?);
    let (exponent, magnitude) = (b.apply(To::Select, &[is_negative, parity, y])?, b.apply(To::Abs, &[x])?);
    let is_not_unit = b.apply_scalar(To::NotEqual, magnitude, 1.0)?;
    let choices = [
        b.apply(To::And, &[is_negative, is_not_unit])?,
        b.scalar_like(x, 0.0)?,
        b.apply(To::Pow, &[x, exponent])?,
    ];
    b.apply(To::Select, &choices)
}

/// Zeros keep their signs, and NaN stays.
fn sign(b: &mut Builder, x: Value) -> Result<Value> {
    let sign = b.apply(To::Sign, &[x])?;
    if !b.dtype(x).is_float() {
        return Ok(sign);
    }
    let magnitude = b.apply(To::Abs, &[x])?;
    let has_sign = b.apply_scalar(To::Greater, magnitude, 0.0)?;
    b.apply(To::Select, &[has_sign, sign, x])
}

/// A float saturates in an integer, and NaN becomes zero.
fn convert(b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    let x = if b.dtype(x).is_complex() && !dtype.is_complex() { parts(b, x)?[0] } else { x };
    let mut result = b.cast(x, dtype)?;
    if b.dtype(x).is_float() && dtype.is_integer() {
        let end = 2_f64.powi(8 * dtype.size() as i32 - i32::from(dtype.is_signed_integer()));
        let start = if dtype.is_signed_integer() { -end } else { 0.0 };
        let cases = [
            (b.apply_scalar(To::GreaterEqual, x, end)?, end),
            (b.apply_scalar(To::LessEqual, x, start)?, start),
            (b.apply(To::IsNan, &[x])?, 0.0),
        ];
        for (applies, value) in cases {
            let value = b.scalar_like(result, value)?;
            result = b.apply(To::Select, &[applies, value, result])?;
        }
    }
    Ok(result)
}

/// The count has no sign, and one that is too large shifts all bits out.
fn shift(
    b: &mut Builder,
    operands: &[Value],
    keeps_sign: bool,
    build: fn(&mut Builder, &[Value]) -> Result<Value>,
) -> Result<Value> {
    let (dtype, count) =
        (b.dtype(operands[0]), b.cast(operands[1], integer_like(b.dtype(operands[1]), false))?);
    let (own, last_bit) = (integer_like(dtype, keeps_sign), (8 * dtype.size() - 1) as f64);
    let clamped = b.apply_scalar(To::Minimum, count, last_bit)?;
    let operands = [b.cast(operands[0], own)?, b.cast(clamped, own)?];
    let mut shifted = build(b, &operands)?;
    if !keeps_sign {
        let choices = [b.apply(To::Equal, &[count, clamped])?, shifted, b.scalar_like(shifted, 0.0)?];
        shifted = b.apply(To::Select, &choices)?;
    }
    b.cast(shifted, dtype)
}

fn next_after(b: &mut Builder, _: &Call, operands: &[Value]) -> Result<Value> {
    match b.dtype(operands[0]) {
        DType::F16 => scalar::map(b, "next_float16", operands),
        DType::BF16 => scalar::map(b, "next_bfloat16", operands),
        _ => b.op(NextAfter {}, operands),
    }
}

fn reduce_precision(b: &mut Builder, call: &Call, operands: &[Value]) -> Result<Value> {
    let own = match b.dtype(operands[0]) {
        DType::F16 => 5,
        DType::F64 => 11,
        _ => 8,
    };
    // An exponent that is no narrower leaves subnormal values alone.
    let exponent = Some(call.get::<i64>("exponent_bits")?).filter(|&bits| bits < own).unwrap_or(11);
    let [exponent, mantissa] = [exponent, call.get("mantissa_bits")?].map(|bits| b.integer(bits));
    scalar::map(b, "reduce_precision", &[operands[0], exponent, mantissa])
}
