//! An op as the text of a NodeDef, and back.
//!
//! One of our own primitives keeps its dialect. A value that no `AttrValue` can hold, such as a list of
//! lists, stands as its MLIR text in the field `placeholder`.

use std::mem::discriminant;

use formats::proto::attr_value::{ListValue, Value};
use formats::proto::{Attr, NameAttrList, NodeDef, TensorProto, TensorShapeProto};
use ir::{Attribute, Attributes, Location, Name, OpData};
use tensor::{Result, error};

use crate::import::attributes::{convert_with, significant};

/// `op` has all its derived attributes.
pub fn write(op: &OpData, key: i64) -> Result<String> {
    let kind = op.name.strip_prefix("tf.").unwrap_or(&op.name);
    let scope =
        if let Location::Node { name, .. } = &op.location { format!("{name}/") } else { String::new() };
    let head = NodeDef { name: format!("{scope}{kind}_{key}"), op: kind.into(), ..NodeDef::default() };
    with_attributes(&head, &op.attributes)
}

pub fn with_attributes(head: &NodeDef, attributes: &Attributes) -> Result<String> {
    let mut text = head.to_text()?;
    for (name, attribute) in attributes.iter().filter(|(name, _)| !name.starts_with('_') && *name != "device")
    {
        let value = value_of(attribute).unwrap_or_else(|| Value::Placeholder(attribute.to_string()));
        text += &format!(" attr {{ {} }}", Attr::new(name, value).to_text()?);
    }
    Ok(text)
}

pub fn value_of(attribute: &Attribute) -> Option<Value> {
    Some(match attribute {
        Attribute::Bool(flag) => Value::B(*flag),
        Attribute::Int(int, _) => Value::I(*int),
        Attribute::Float(bits, _) => Value::F(f64::from_bits(*bits) as f32),
        Attribute::String(bytes) => Value::S(bytes.to_vec().into()),
        Attribute::Type(ty) => Value::Type(ty.dtype()? as i32),
        Attribute::Shape(shape) => Value::Shape(TensorShapeProto::from_partial(shape)),
        Attribute::Dense(tensor) => Value::Tensor(TensorProto::from_tensor(tensor).ok()?),
        Attribute::Symbol(name) | Attribute::Func(name, _) => {
            Value::Func(NameAttrList { name: name.to_string(), attr: Vec::new() })
        }
        Attribute::Array(items) if items.array_windows().all(|[a, b]| discriminant(a) == discriminant(b)) => {
            let mut list = ListValue::default();
            for item in items.iter() {
                match value_of(item)? {
                    Value::B(value) => list.b.push(value),
                    Value::I(value) => list.i.push(value),
                    Value::F(value) => list.f.push(value),
                    Value::S(value) => list.s.push(value),
                    Value::Type(value) => list.r#type.push(value),
                    Value::Shape(value) => list.shape.push(value),
                    Value::Tensor(value) => list.tensor.push(value),
                    Value::Func(value) => list.func.push(value),
                    Value::List(_) | Value::Placeholder(_) => return None,
                }
            }
            Value::List(list)
        }
        _ => return None,
    })
}

/// The name of the op, its attributes, and the node as a location.
pub fn read(text: &[u8]) -> Result<(Name, Attributes, Location)> {
    let node = NodeDef::from_text(text)?;
    let (mut plain, mut spelled) = (Vec::new(), Vec::new());
    for attribute in significant(&node.attr) {
        match attribute.get()? {
            Value::Placeholder(text) => spelled.push((&attribute.key, text)),
            _ => plain.push(attribute.clone()),
        }
    }
    let mut attributes = convert_with(&plain, &|function| function.into())?;
    for (name, text) in spelled {
        let mut holder = ir::parse(&format!("module attributes {{value = {text}}} {{}}"), name)?;
        let value = holder.attributes.remove("value");
        attributes.set(name, value.ok_or_else(|| error!(InvalidArgument, "attribute {name} has no value"))?);
    }
    let name = if node.op.contains('.') { node.op.clone() } else { format!("tf.{}", node.op) };
    Ok((name.into(), attributes, Location::Node { op: node.op.into(), name: node.name.into() }))
}
