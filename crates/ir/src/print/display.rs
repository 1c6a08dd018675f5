//! The text of types, attributes and locations.

use std::fmt::{self, Display, Formatter, Write};

use tensor::{DType, Tensor};

use crate::spelling::{self, complex_part, dtype_name, number};
use crate::{Attribute, Attributes, FunctionType, Location, Type};

/// A tensor with more elements is printed in hex, as upstream does.
const MAX_LISTED_ELEMENTS: usize = 100;

/// Items with commas between them.
pub fn list<T: Display>(items: impl IntoIterator<Item = T> + Clone) -> impl Display {
    fmt::from_fn(move |f| {
        let mut items = items.clone().into_iter();
        items.next().map_or(Ok(()), |first| write!(f, "{first}"))?;
        items.try_for_each(|item| write!(f, ", {item}"))
    })
}

pub fn quoted(bytes: &[u8]) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        // A string may be a serialized weight, so it does not go through the formatter byte by byte.
        for chunk in bytes.chunks(1 << 16) {
            let (mut text, mut length) = (vec![0; 3 * chunk.len()], 0);
            for &byte in chunk {
                let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
                let (spelled, used) = match byte {
                    b'\\' => ([byte; 3], 2),
                    b' '..=b'~' if byte != b'"' => ([byte; 3], 1),
                    _ => ([b'\\', digit(byte >> 4), digit(byte & 15)], 3),
                };
                text[length..length + 3].copy_from_slice(&spelled);
                length += used;
            }
            f.write_str(&String::from_utf8_lossy(&text[..length]))?;
        }
        f.write_char('"')
    })
}

/// The name of an attribute or a symbol, in quotes if it needs them.
pub fn identifier(name: &str) -> impl Display {
    let is_bare = spelling::starts_identifier(name) && name.bytes().all(spelling::is_identifier_byte);
    fmt::from_fn(move |f| if is_bare { f.write_str(name) } else { quoted(name.as_bytes()).fmt(f) })
}

/// What stands inside `loc(...)`.
pub fn location(place: &Location) -> impl Display {
    fmt::from_fn(move |f| write_location(f, place))
}

fn write_location(f: &mut Formatter, place: &Location) -> fmt::Result {
    match place {
        Location::Unknown => f.write_str("unknown"),
        Location::Node { op, name } => {
            write!(f, "fused[{}, {}]", quoted(format!("{op}:").as_bytes()), quoted(name.as_bytes()))
        }
        Location::Text { file, line, column } => write!(f, "{}:{line}:{column}", quoted(file.as_bytes())),
        Location::Fused(parts) => write!(f, "fused[{}]", list(parts.iter().map(location))),
    }
}

fn dimension(size: Option<usize>) -> impl Display {
    fmt::from_fn(move |f| if let Some(size) = size { write!(f, "{size}") } else { f.write_char('?') })
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Scalar(dtype) => f.write_str(dtype_name(*dtype, false)),
            Self::Reference(dtype) => f.write_str(dtype_name(*dtype, true)),
            Self::Handle(dtype, held) if held.is_empty() => f.write_str(dtype_name(*dtype, false)),
            Self::Handle(dtype, held) => write!(f, "{}<{}>", dtype_name(*dtype, false), list(held.iter())),
            Self::Tensor(tensor) => {
                f.write_str("tensor<")?;
                match tensor.1.dims() {
                    Some(dims) => dims.iter().try_for_each(|&size| write!(f, "{}x", dimension(size)))?,
                    None => f.write_str("*x")?,
                }
                write!(f, "{}>", tensor.0)
            }
            Self::Function(function) => function.fmt(f),
            Self::Opaque(text) => f.write_str(text),
        }
    }
}

impl Display for FunctionType {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "({}) -> ", list(&self.inputs))?;
        match &self.results[..] {
            [single] if !matches!(single, Type::Function(_)) => single.fmt(f),
            results => write!(f, "({})", list(results)),
        }
    }
}

impl Display for Attributes {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_char('{')?;
        for (index, (name, value)) in self.iter().enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { ", " }, identifier(name))?;
            if !matches!(value, Attribute::Unit) {
                write!(f, " = {value}")?;
            }
        }
        f.write_char('}')
    }
}

impl Display for Attribute {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Unit => f.write_str("unit"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(_, dtype) | Self::Float(_, dtype) => {
                write!(
                    f,
                    "{} : {}",
                    number(self.bits().ok_or(fmt::Error)?, *dtype),
                    dtype_name(*dtype, false)
                )
            }
            Self::String(bytes) => quoted(bytes).fmt(f),
            Self::Type(ty) => ty.fmt(f),
            Self::Shape(shape) => {
                let Some(dims) = shape.dims() else { return f.write_str("#tf_type.shape<*>") };
                let dims: Vec<_> = dims.iter().map(|&size| dimension(size).to_string()).collect();
                write!(f, "#tf_type.shape<{}>", dims.join("x"))
            }
            Self::Dense(tensor) => {
                f.write_str("dense<")?;
                write_elements(f, tensor)?;
                write!(f, "> : {}", self.ty().ok_or(fmt::Error)?)
            }
            Self::Symbol(name) => write!(f, "@{}", identifier(name)),
            Self::Func(name, attributes) => {
                let sigil = if name.is_empty() { "" } else { "@" };
                write!(f, "#tf_type.func<{sigil}{}, {attributes}>", identifier(name))
            }
            Self::Array(items) => write!(f, "[{}]", list(items.iter().map(array_item))),
            Self::Dictionary(attributes) => attributes.fmt(f),
            Self::Opaque(text) => f.write_str(text),
        }
    }
}

/// In an array, a number of the default type goes without it.
fn array_item(item: &Attribute) -> impl Display {
    fmt::from_fn(move |f| match *item {
        Attribute::Int(value, DType::I64) => write!(f, "{value}"),
        Attribute::Float(bits, DType::F64) if f64::from_bits(bits).is_finite() => {
            number(bits, DType::F64).fmt(f)
        }
        _ => item.fmt(f),
    })
}

fn write_elements(f: &mut Formatter, tensor: &Tensor) -> fmt::Result {
    if tensor.is_empty() {
        return Ok(());
    }
    if let Ok(strings) = tensor.strings() {
        let strings: Vec<_> = strings.collect();
        let shape = if strings.iter().all(|string| *string == strings[0]) { &[] } else { tensor.shape() };
        return write_nested(f, shape, &strings, &|f, string| quoted(string).fmt(f));
    }
    let (dtype, bytes) = (tensor.dtype(), tensor.bytes());
    if dtype == DType::Bool {
        let values: Vec<_> = bytes.iter().map(|&byte| byte != 0).collect();
        let shape = if values.contains(&!values[0]) { tensor.shape() } else { &[] };
        if shape.is_empty() || values.len() <= MAX_LISTED_ELEMENTS {
            return write_nested(f, shape, &values, &|f, value| write!(f, "{value}"));
        }
        let pack = |bits: &[bool]| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit));
        return write_hex(f, &values.chunks(8).map(pack).collect::<Vec<_>>());
    }
    let size = dtype.size();
    let is_splat = bytes[size..] == bytes[..bytes.len() - size];
    let (shape, bytes) = if is_splat { (&[][..], &bytes[..size]) } else { (tensor.shape(), bytes) };
    // Upstream takes only strings as the elements of TensorFlow's own types.
    let has_literals = dtype.is_integer() || dtype.is_float() || dtype.is_complex();
    if !has_literals || bytes.len() > MAX_LISTED_ELEMENTS * size {
        return write_hex(f, bytes);
    }
    let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let elements: Vec<_> = bytes.chunks(size).collect();
    write_nested(f, shape, &elements, &|f, element| match complex_part(dtype) {
        Some(part) => {
            let (real, imaginary) = element.split_at(size / 2);
            write!(f, "({},{})", number(bits(real), part), number(bits(imaginary), part))
        }
        None => number(bits(element), dtype).fmt(f),
    })
}

/// Writes nested lists, or only the first element if `shape` is empty.
fn write_nested<T>(
    f: &mut Formatter,
    shape: &[usize],
    elements: &[T],
    write: &dyn Fn(&mut Formatter, &T) -> fmt::Result,
) -> fmt::Result {
    let Some((rows, inner)) = shape.split_first() else { return write(f, &elements[0]) };
    for (index, row) in elements.chunks(elements.len() / rows).enumerate() {
        f.write_str(if index == 0 { "[" } else { ", " })?;
        write_nested(f, inner, row, write)?;
    }
    f.write_char(']')
}

fn write_hex(f: &mut Formatter, bytes: &[u8]) -> fmt::Result {
    f.write_str("\"0x")?;
    for chunk in bytes.chunks(1 << 16) {
        f.write_str(&base16ct::upper::encode_string(chunk))?;
    }
    f.write_char('"')
}
