//! How MLIR spells element types and numbers, in both directions.

use std::fmt::{self, Display};

use tensor::{DType, bf16, f16};

/// Each element type, its spelling, and the spelling of a TF1 reference to it.
const DTYPES: &[(DType, &str, &str)] = &[
    (DType::F32, "f32", "!tf_type.f32ref"),
    (DType::I32, "i32", "!tf_type.int32ref"),
    (DType::I64, "i64", "!tf_type.int64ref"),
    (DType::Bool, "i1", "!tf_type.boolref"),
    (DType::F64, "f64", "!tf_type.f64ref"),
    (DType::F16, "f16", "!tf_type.halfref"),
    (DType::BF16, "bf16", "!tf_type.bfloat16ref"),
    (DType::I8, "i8", "!tf_type.int8ref"),
    (DType::I16, "i16", "!tf_type.int16ref"),
    (DType::U8, "ui8", "!tf_type.uint8ref"),
    (DType::U16, "ui16", "!tf_type.uint16ref"),
    (DType::U32, "ui32", "!tf_type.uint32ref"),
    (DType::U64, "ui64", "!tf_type.uint64ref"),
    (DType::C64, "complex<f32>", "!tf_type.complex64ref"),
    (DType::C128, "complex<f64>", "!tf_type.complex128ref"),
    (DType::String, "!tf_type.string", "!tf_type.stringref"),
    (DType::Resource, "!tf_type.resource", "!tf_type.resourceref"),
    (DType::Variant, "!tf_type.variant", "!tf_type.variantref"),
    (DType::QI8, "!tf_type.qint8", "!tf_type.qint8ref"),
    (DType::QI16, "!tf_type.qint16", "!tf_type.qint16ref"),
    (DType::QI32, "!tf_type.qint32", "!tf_type.qint32ref"),
    (DType::QU8, "!tf_type.quint8", "!tf_type.quint8ref"),
    (DType::QU16, "!tf_type.quint16", "!tf_type.quint16ref"),
];

pub fn dtype_name(dtype: DType, is_reference: bool) -> &'static str {
    let (_, plain, reference) = DTYPES.iter().find(|row| row.0 == dtype).expect("every dtype is listed");
    if is_reference { reference } else { plain }
}

/// The element type that a name stands for, and whether it is a reference.
pub fn dtype_named(name: &str) -> Option<(DType, bool)> {
    DTYPES.iter().find(|row| name == row.1 || name == row.2).map(|row| (row.0, name == row.2))
}

/// The type of each half of a complex number.
pub fn complex_part(dtype: DType) -> Option<DType> {
    match dtype {
        DType::C64 => Some(DType::F32),
        DType::C128 => Some(DType::F64),
        _ => None,
    }
}

/// Whether a byte may stand in an identifier after its first.
pub fn is_identifier_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'.')
}

pub fn starts_identifier(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
}

pub fn float_to_bits(value: f64, dtype: DType) -> u64 {
    match dtype {
        DType::F16 => f16::from_f64(value).to_bits().into(),
        DType::BF16 => bf16::from_f64(value).to_bits().into(),
        DType::F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

pub fn float_from_bits(bits: u64, dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::from_bits(bits as u16).into(),
        DType::BF16 => bf16::from_bits(bits as u16).into(),
        DType::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

/// Extends the sign of a signed integer.
pub fn integer_from_bits(bits: u64, dtype: DType) -> i64 {
    let unused = if dtype.is_signed_integer() { 64 - 8 * dtype.size() } else { 0 };
    (bits << unused) as i64 >> unused
}

/// The bits of a boolean, integer or float, or `None` if the literal is no value of that type.
pub fn number_bits(literal: &str, dtype: DType) -> Option<u64> {
    let (is_negative, digits) = literal.strip_prefix('-').map_or((false, literal), |rest| (true, rest));
    let hex = digits.strip_prefix("0x");
    if dtype.is_float() && hex.is_none() {
        // Like MLIR, this rounds twice: to `f64`, then to the type.
        return literal.parse().ok().map(|value| float_to_bits(value, dtype));
    }
    let magnitude = match (dtype, literal) {
        (DType::Bool, "true" | "1" | "-1") => return Some(1),
        (DType::Bool, "false" | "0") => return Some(0),
        _ if !dtype.is_integer() && !dtype.is_float() => return None,
        _ => u64::from_str_radix(hex.unwrap_or(digits), if hex.is_some() { 16 } else { 10 }).ok()?,
    };
    // MLIR's `i8` has no sign, so it takes -128 to 255.
    let mask = u64::MAX >> (64 - 8 * dtype.size());
    if is_negative {
        (dtype.is_signed_integer() && magnitude <= mask / 2 + 1).then(|| magnitude.wrapping_neg() & mask)
    } else {
        (magnitude <= mask).then_some(magnitude)
    }
}

/// A literal from which [`number_bits`] gets the same bits back.
pub fn number(bits: u64, dtype: DType) -> impl Display {
    fmt::from_fn(move |f| match dtype {
        DType::Bool => write!(f, "{}", bits != 0),
        _ if dtype.is_float() => write_float(f, bits, dtype),
        _ if dtype.is_signed_integer() => write!(f, "{}", integer_from_bits(bits, dtype)),
        _ => write!(f, "{bits}"),
    })
}

fn write_float(f: &mut fmt::Formatter, bits: u64, dtype: DType) -> fmt::Result {
    let value = float_from_bits(bits, dtype);
    if !value.is_finite() {
        return write!(f, "0x{bits:0width$X}", width = 2 * dtype.size());
    }
    let mut text = format!("{value:.6e}");
    if number_bits(&text, dtype) != Some(bits) {
        text = if dtype == DType::F32 { format!("{value:.8e}") } else { format!("{value:e}") };
    }
    let (mantissa, exponent) = text.split_once('e').ok_or(fmt::Error)?;
    write!(f, "{mantissa}e{:+03}", exponent.parse::<i32>().map_err(|_| fmt::Error)?)
}
