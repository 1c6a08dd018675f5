//! StableHLO: its portable bytecode, and the spelling of its attributes.

mod bytecode;
mod entries;
mod properties;
mod reader;

use std::fmt::Display;

use tensor::{DType, Result, error};

use crate::parse::whole_attribute;
use crate::{Attribute, Attributes, Module, Name};

/// Reads bytecode, or else text. In a module from bytecode, attributes are already as [`fields`] gives them.
pub fn read(bytes: &[u8], name: &str) -> Result<Module> {
    match bytes.strip_prefix(bytecode::MAGIC) {
        Some(rest) => bytecode::read(rest),
        None => {
            let text = str::from_utf8(bytes)
                .map_err(|_| error!(DataLoss, "{name} is neither MLIR bytecode nor text"));
            crate::read(text?, name)
        }
    }
}

/// `array<i64: 1, 2>`.
pub fn array(values: &[impl Display]) -> Attribute {
    let list = Vec::from_iter(values.iter().map(ToString::to_string)).join(", ");
    Attribute::Opaque(format!("array<i64{}{list}>", if values.is_empty() { "" } else { ": " }).into())
}

/// `#stablehlo<comparison_direction LT>`.
pub fn choice(kind: &str, value: &str) -> Attribute {
    Attribute::Opaque(format!("#stablehlo<{kind} {value}>").into())
}

/// `#stablehlo.gather<offset_dims = [1], index_vector_dim = 1>`.
pub fn record(kind: &str, fields: &[(&str, String)]) -> Attribute {
    let given =
        fields.iter().filter(|(_, value)| value != "[]").map(|(name, value)| format!("{name} = {value}"));
    Attribute::Opaque(format!("#stablehlo.{kind}<{}>", Vec::from_iter(given).join(", ")).into())
}

/// An op's attributes in one plain form, under VHLO's names: records are spread into their fields, lists of integers
/// or booleans are arrays of integers, and choices are strings.
pub fn fields(attributes: &Attributes) -> Attributes {
    let mut all = Attributes::default();
    for (name, attribute) in attributes.iter() {
        match plain(attribute).filter(|_| name != "value") {
            Some(Attribute::Dictionary(inner)) => {
                inner.iter().for_each(|(name, value)| all.set(name.clone(), value.clone()));
            }
            plain => all.set(name.clone(), plain.unwrap_or_else(|| attribute.clone())),
        }
    }
    all
}

fn list(values: impl IntoIterator<Item = i64>) -> Attribute {
    Attribute::Array(values.into_iter().map(|value| Attribute::Int(value, DType::I64)).collect())
}

fn plain(attribute: &Attribute) -> Option<Attribute> {
    let text = match attribute {
        Attribute::Dense(flags) if flags.dtype() == DType::Bool => {
            return Some(list(flags.bytes().iter().map(|&flag| flag.into())));
        }
        Attribute::Dense(tensor) => return Some(list(tensor.values::<i64>().ok()?.iter().copied())),
        Attribute::Dictionary(_) => return Some(attribute.clone()),
        Attribute::Opaque(text) => text,
        _ => return None,
    };
    let (head, body) = text.strip_suffix('>')?.split_once('<')?;
    match head {
        "array" => {
            let items = body.split_once(':').into_iter().flat_map(|(_, items)| items.split(','));
            let number = |item: &str| item.parse().ok().or(item.parse::<bool>().ok().map(i64::from));
            Some(list(items.map(str::trim).map(number).collect::<Option<Vec<_>>>()?))
        }
        "#stablehlo" | "#chlo" => Some(Attribute::string(body.split_whitespace().last()?)),
        "#stablehlo.conv" if body.starts_with('[') => convolution_axes(body),
        "#stablehlo.conv" | "#stablehlo.dot" | "#stablehlo.gather" | "#stablehlo.scatter" => {
            whole_attribute(&format!("{{{}}}", body.trim_start_matches("raw")))
        }
        _ => None,
    }
}

/// `[b, 0, f]x[0, i, o]->[b, 0, f]`.
fn convolution_axes(text: &str) -> Option<Attribute> {
    const SIDES: [(&str, [(&str, &str); 2]); 3] = [
        ("input", [("b", "batch"), ("f", "feature")]),
        ("kernel", [("i", "input_feature"), ("o", "output_feature")]),
        ("output", [("b", "batch"), ("f", "feature")]),
    ];
    let mut fields = Vec::<(Name, _)>::new();
    for (group, (side, letters)) in text.split('[').skip(1).zip(SIDES) {
        let labels = Vec::from_iter(group.split_once(']')?.0.split(',').map(str::trim));
        let axis = |label: &str| Some(labels.iter().position(|&own| own == label)? as i64);
        for (letter, role) in letters {
            fields
                .push((format!("{side}_{role}_dimension").into(), Attribute::Int(axis(letter)?, DType::I64)));
        }
        let spatial =
            (0..labels.len() - 2).map(|index| axis(&index.to_string())).collect::<Option<Vec<_>>>()?;
        fields.push((format!("{side}_spatial_dimensions").into(), list(spatial)));
    }
    Some(Attribute::Dictionary(fields.into_iter().collect()))
}
