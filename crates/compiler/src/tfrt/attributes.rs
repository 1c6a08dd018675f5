//! Reads the attributes of TFRT ops, and the spellings that they have for those of TensorFlow's.

use formats::proto::{DataType, TensorProto};
use ir::{Attribute, Attributes, Type};
use ops::AttributeValue;
use tensor::{Bool, DType, PartialShape, Result, Tensor, bail, error};

pub fn get<'a>(attributes: &'a Attributes, name: &str) -> Result<&'a Attribute> {
    attributes.get(name).ok_or_else(|| error!(InvalidArgument, "attribute {name} is missing"))
}

pub fn read<T: AttributeValue>(attributes: &Attributes, name: &str) -> Result<T> {
    let attribute = get(attributes, name)?;
    T::read(attribute).ok_or_else(|| error!(InvalidArgument, "attribute {name} cannot be {attribute}"))
}

pub fn list<'a>(attributes: &'a Attributes, name: &str) -> Result<&'a [Attribute]> {
    get(attributes, name)?
        .as_array()
        .ok_or_else(|| error!(InvalidArgument, "attribute {name} must be a list"))
}

/// The type in a kernel's name, such as `i32` or `complex64`.
pub fn dtype_named(name: &str) -> Result<DType> {
    let found =
        DType::ALL.iter().find(|&&dtype| dtype.name() == name || Type::Scalar(dtype).to_string() == name);
    found.copied().ok_or_else(|| error!(InvalidArgument, "there is no element type {name}"))
}

pub fn scalar(attribute: &Attribute) -> Result<Tensor> {
    match *attribute {
        Attribute::Bool(flag) => Ok(Tensor::scalar(Bool::from(flag))),
        Attribute::Int(int, dtype) => Tensor::from_bytes(dtype, &[], &int.to_le_bytes()[..dtype.size()]),
        Attribute::Float(bits, dtype) => formats::convert(Tensor::scalar(f64::from_bits(bits)), dtype),
        Attribute::String(ref bytes) => Tensor::from_strings(&[], [bytes]),
        _ => bail!("expected a number or a string, got {attribute}"),
    }
}

pub fn vector(elements: &[Attribute], dtype: DType) -> Result<Tensor> {
    let scalars = elements.iter().map(|element| formats::convert(scalar(element)?, dtype));
    let scalars = scalars.collect::<Result<Vec<_>>>()?;
    if dtype == DType::String {
        let strings = scalars.iter().map(|scalar| Ok(scalar.indexed_strings()?.get(0)));
        return Tensor::from_strings(&[scalars.len()], strings.collect::<Result<Vec<_>>>()?);
    }
    Tensor::from_bytes(dtype, &[scalars.len()], &Vec::from_iter(scalars.iter().map(Tensor::bytes)).concat())
}

/// The attributes of the op that an `executeop` names, which it holds as pairs.
pub fn of_executed(attributes: &Attributes) -> Result<Attributes> {
    let pairs = ["op_attrs", "op_func_attrs"].map(|name| attributes.get(name).and_then(Attribute::as_array));
    let entries = pairs.into_iter().flatten().flatten().map(|pair| match pair.as_array() {
        Some([name, value]) if name.as_str().is_some() => {
            Ok((name.as_str().unwrap_or_default(), from_corert(value)?))
        }
        _ => bail!("expected a name and a value, got {pair}"),
    });
    entries.collect()
}

/// Reads `#corert.shape<2x?>` and types such as `!corert.string`.
fn from_corert(attribute: &Attribute) -> Result<Attribute> {
    let inside =
        |text: &'_ str| Some(text.strip_prefix("#corert.shape<")?.strip_suffix('>')?.trim().to_owned());
    Ok(match attribute {
        Attribute::Array(items) => Attribute::Array(items.iter().map(from_corert).collect::<Result<_>>()?),
        Attribute::Type(Type::Opaque(name)) => {
            Attribute::Type(Type::Scalar(dtype_named(name.strip_prefix("!corert.").unwrap_or(name))?))
        }
        Attribute::Opaque(text) => match inside(text) {
            Some(dims) => Attribute::Shape(shape(&dims, 'x')?),
            None => attribute.clone(),
        },
        _ => attribute.clone(),
    })
}

fn shape(dims: &str, separator: char) -> Result<PartialShape> {
    let dim = |dim: &str| match dim.trim() {
        "?" | "-1" => Ok(None),
        size => size.parse().map(Some).map_err(|_| error!(InvalidArgument, "{dims:?} is not a shape")),
    };
    if dims == "*" { Ok(PartialShape::UNRANKED) } else { dims.split_terminator(separator).map(dim).collect() }
}

/// The attributes of the op that a `tfd.delegate_kernel` names: `attr0_name = "N", attr0_value = "int$2"`.
pub fn of_delegated(attributes: &Attributes) -> Result<Attributes> {
    let numbered = attributes.iter().filter_map(|(key, _)| key.strip_prefix("attr")?.strip_suffix("_name"));
    let entries = numbered.map(|number| {
        let [name, value] =
            ["name", "value"].map(|part| read::<String>(attributes, &format!("attr{number}_{part}")));
        let (name, value) = (name?, value?);
        let invalid = || error!(InvalidArgument, "attribute {name} cannot be {value:?}");
        let attribute = match value.split_once('$').ok_or_else(invalid)? {
            ("bool", text) => Attribute::Bool(text.parse().map_err(|_| invalid())?),
            ("int" | "i32", text) => text.parse::<i64>().map_err(|_| invalid())?.write(),
            ("float" | "f32", text) => text.parse::<f32>().map_err(|_| invalid())?.write(),
            ("string", text) => Attribute::string(text),
            ("tfdtype", text) => {
                formats::proto::dtype(DataType::from_str_name(text).ok_or_else(invalid)?.into())?.write()
            }
            ("tfshape", text) => shape(text.trim_matches(['[', ']']), ',')?.write(),
            ("tftensor", text) => TensorProto::from_text(text.as_bytes())?.to_tensor()?.write(),
            _ => return Err(invalid()),
        };
        Ok((name, attribute))
    });
    entries.collect()
}
