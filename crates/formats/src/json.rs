//! Tensors as JSON: a scalar, or arrays nested once for each dimension.
//!
//! Bytes that are not UTF-8 are `{"b64": "..."}`, as in TF Serving. JSON has no numbers for `"NaN"`,
//! `"Infinity"` and `"-Infinity"`, so they are strings. A complex number is `{"real": 1, "imag": 2}`.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
pub use serde_json::Value;
use serde_json::json;
use tensor::{
    Bool, C64, C128, DType, Element, Error, Result, Shape, Tensor, bail, bf16, dispatch, ensure, error, f16,
};

use crate::files::without_bom;

/// The most arrays that a tensor without elements may be written as.
const MAX_EMPTY_ARRAYS: usize = 1 << 24;

/// Parses UTF-8 text, which may start with a byte order mark.
pub fn parse(text: &[u8]) -> Result<Value> {
    ensure!(!matches!(text, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]), "the JSON is in UTF-16: save it as UTF-8");
    let text = without_bom(text);
    serde_json::from_slice(text).map_err(|cause| {
        let line = text.split(|&byte| byte == b'\n').nth(cause.line().saturating_sub(1)).unwrap_or_default();
        let rest = line.get(cause.column().saturating_sub(1)..).unwrap_or_default();
        let is_bare = rest.starts_with(b"NaN") || rest.starts_with(b"Inf");
        let hint = if is_bare { r#"; write "NaN", "Infinity" and "-Infinity" in quotes"# } else { "" };
        error!(InvalidArgument, "not valid JSON: {cause}{hint}")
    })
}

/// The tensor whose shape is the nesting of `value`.
pub fn to_tensor(value: &Value, dtype: DType) -> Result<Tensor> {
    let arrays = std::iter::successors(value.as_array(), |items| items.first()?.as_array());
    let shape: Shape = arrays.map(Vec::len).collect();
    match dtype.storage() {
        DType::String => Tensor::from_strings(&shape, leaves(value, &shape, string)?),
        DType::Bool => numbers(value, dtype, &shape, |leaf| {
            leaf.as_bool().map(Bool::from).ok_or_else(|| mismatch("true or false", leaf))
        }),
        DType::F16 => numbers(value, dtype, &shape, |leaf| float(leaf, dtype, f16::from_f64)),
        DType::BF16 => numbers(value, dtype, &shape, |leaf| float(leaf, dtype, bf16::from_f64)),
        DType::F32 => numbers(value, dtype, &shape, |leaf| float(leaf, dtype, |x| x as f32)),
        DType::F64 => numbers(value, dtype, &shape, |leaf| float(leaf, dtype, |x| x)),
        DType::C64 => numbers(value, dtype, &shape, |leaf| complex(leaf, dtype, |x| x as f32)),
        DType::C128 => numbers(value, dtype, &shape, |leaf| complex(leaf, dtype, |x| x)),
        storage => dispatch!(storage, integers,
            T => numbers(value, dtype, &shape, |leaf| integer::<T>(leaf, dtype)),
            _ => bail!(Unimplemented, "a {dtype} tensor cannot be given as JSON")),
    }
}

fn numbers<T: bytemuck::Pod>(
    value: &Value,
    dtype: DType,
    shape: &[usize],
    read: impl Fn(&Value) -> Result<T>,
) -> Result<Tensor> {
    Tensor::from_bytes(dtype, shape, bytemuck::cast_slice(&leaves(value, shape, read)?))
}

fn leaves<'a, T>(value: &'a Value, shape: &[usize], read: impl Fn(&'a Value) -> Result<T>) -> Result<Vec<T>> {
    let (mut leaves, mut position) = (Vec::new(), Vec::new());
    let visited = visit(value, shape, &mut position, &mut |leaf| read(leaf).map(|leaf| leaves.push(leaf)));
    visited.map_err(
        |error| if position.is_empty() { error } else { error.at(format_args!("at {position:?}")) },
    )?;
    Ok(leaves)
}

/// After an error, `position` is where it arose.
fn visit<'a>(
    value: &'a Value,
    shape: &[usize],
    position: &mut Vec<usize>,
    leaf: &mut dyn FnMut(&'a Value) -> Result<()>,
) -> Result<()> {
    let Some((&size, inner)) = shape.split_first() else { return leaf(value) };
    let items = value.as_array().filter(|items| items.len() == size);
    let items = items.ok_or_else(|| mismatch(&format!("an array of {size} like the first"), value))?;
    for (index, item) in items.iter().enumerate() {
        position.push(index);
        visit(item, inner, position, leaf)?;
        position.pop();
    }
    Ok(())
}

fn mismatch(expected: &str, value: &Value) -> Error {
    const SHOWN: usize = 40;
    let got = match value {
        Value::Array(items) => format!("an array of {}", items.len()),
        other => other.to_string(),
    };
    let rest = if got.chars().nth(SHOWN).is_some() { "..." } else { "" };
    error!(InvalidArgument, "expected {expected}, got {got:.SHOWN$}{rest}")
}

fn string(value: &Value) -> Result<Cow<'_, [u8]>> {
    match (value, &value["b64"]) {
        (Value::String(text), _) => Ok(text.as_bytes().into()),
        (Value::Object(members), Value::String(code)) if members.len() == 1 => {
            let bytes = STANDARD_PAD_INDIFFERENT.decode(code);
            Ok(bytes.map_err(|cause| error!(InvalidArgument, "not valid base64: {cause}"))?.into())
        }
        _ => Err(mismatch(r#"a string or {"b64": "..."}"#, value)),
    }
}

fn integer<T: TryFrom<i128>>(value: &Value, dtype: DType) -> Result<T> {
    /// From here on, a number written like `2.0` or `1e3` may have been rounded.
    const MAX_EXACT: f64 = (1_u64 << 53) as f64;
    let whole = value.as_f64().filter(|x| x.fract() == 0.0).ok_or_else(|| mismatch("an integer", value))?;
    let exact = value.as_number().and_then(|number| number.as_i128());
    let number = exact.or((whole.abs() < MAX_EXACT).then_some(whole as i128));
    number
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| mismatch(&format!("an exact integer in the range of {dtype}"), value))
}

fn float<T: Copy + Into<f64>>(value: &Value, dtype: DType, round: impl Fn(f64) -> T) -> Result<T> {
    let number = match value.as_str() {
        Some("NaN") => f64::NAN,
        Some("Infinity" | "Inf") => f64::INFINITY,
        Some("-Infinity" | "-Inf") => f64::NEG_INFINITY,
        _ => value.as_f64().ok_or_else(|| mismatch("a number", value))?,
    };
    let rounded = round(number);
    ensure!(rounded.into().is_finite() == number.is_finite(), "{value} is out of range for {dtype}");
    Ok(rounded)
}

fn complex<T: Copy + Into<f64>>(value: &Value, dtype: DType, round: fn(f64) -> T) -> Result<[T; 2]> {
    match (value.as_object().map(|members| members.len()), value.get("real"), value.get("imag")) {
        (Some(2), Some(real), Some(imag)) => Ok([float(real, dtype, round)?, float(imag, dtype, round)?]),
        (None, ..) => Ok([float(value, dtype, round)?, round(0.0)]),
        _ => Err(mismatch(r#"a number or {"real": ..., "imag": ...}"#, value)),
    }
}

/// Floats are given in the fewest digits that read back as the same value.
pub fn from_tensor(tensor: &Tensor) -> Result<Value> {
    let single = |x: f32| spell(x.to_string().parse().unwrap_or(x.into()));
    match tensor.dtype().storage() {
        DType::String => {
            let mut leaves = tensor.strings()?.map(|bytes| match str::from_utf8(bytes) {
                Ok(text) => text.into(),
                Err(_) => json!({ "b64": STANDARD.encode(bytes) }),
            });
            nest_all(tensor, &mut leaves)
        }
        DType::Bool => nest_values(tensor, |x: Bool| x.get().into()),
        DType::F16 => nest_values(tensor, |x| spell(shortest(x, f16::from_f64))),
        DType::BF16 => nest_values(tensor, |x| spell(shortest(x, bf16::from_f64))),
        DType::F32 => nest_values(tensor, single),
        DType::F64 => nest_values(tensor, spell),
        DType::C64 => nest_values(tensor, |z: C64| json!({ "real": single(z.re), "imag": single(z.im) })),
        DType::C128 => nest_values(tensor, |z: C128| json!({ "real": spell(z.re), "imag": spell(z.im) })),
        dtype => dispatch!(dtype, integers,
            T => nest_values::<T>(tensor, Value::from),
            _ => bail!(Unimplemented, "a {dtype} tensor cannot be written as JSON")),
    }
}

/// The shortest decimal that rounds to a 16-bit float. Five digits always do.
fn shortest<T: Element + Into<f64>>(value: T, round: fn(f64) -> T) -> f64 {
    let exact: f64 = value.into();
    let mut decimals = (0..5).filter_map(|digits| format!("{exact:.digits$e}").parse().ok());
    decimals.find(|&decimal| round(decimal) == value).unwrap_or(exact)
}

fn spell(number: f64) -> Value {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => number.into(),
    }
}

fn nest_values<T: Element>(tensor: &Tensor, write: impl Fn(T) -> Value) -> Result<Value> {
    nest_all(tensor, &mut tensor.values()?.iter().copied().map(write))
}

fn nest_all(tensor: &Tensor, leaves: &mut dyn Iterator<Item = Value>) -> Result<Value> {
    let shape = tensor.shape();
    ensure!(
        !tensor.is_empty()
            || shape.iter().take_while(|&&size| size > 0).product::<usize>() <= MAX_EMPTY_ARRAYS,
        ResourceExhausted,
        "an empty tensor of shape {shape:?} is too many arrays to write as JSON"
    );
    Ok(nest(shape, leaves))
}

fn nest(shape: &[usize], leaves: &mut dyn Iterator<Item = Value>) -> Value {
    match shape.split_first() {
        Some((&size, inner)) => (0..size).map(|_| nest(inner, leaves)).collect(),
        None => leaves.next().unwrap_or_default(),
    }
}
