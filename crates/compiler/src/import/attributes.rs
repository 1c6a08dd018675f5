//! A node's attributes as MLIR spells them.

use formats::Graph;
use formats::proto::attr_value::{ListValue, Value};
use formats::proto::{self, Attr, NameAttrList, TensorProto, TensorShapeProto};
use ir::{Attribute, Attributes, Name, Type};
use tensor::{DType, Result, bail};

use super::MAIN;

/// Leaves out annotations, whose names start with `_`. They steer TensorFlow's placement and optimizers or,
/// like `_output_shapes`, claim what nothing enforces.
pub(crate) fn significant(attributes: &[Attr]) -> impl Iterator<Item = &Attr> {
    attributes.iter().filter(|attribute| !attribute.key.starts_with('_'))
}

pub(super) fn convert(graph: &Graph, attributes: &[Attr]) -> Result<Attributes> {
    convert_with(attributes, &|function| symbol(graph, function))
}

/// `symbol` gives the symbol of a function that an attribute names.
pub(crate) fn convert_with(attributes: &[Attr], symbol: &dyn Fn(&str) -> Name) -> Result<Attributes> {
    let entries = significant(attributes).map(|attribute| {
        let value = attribute.get().and_then(|value| convert_value(value, symbol));
        Ok((&attribute.key, value.map_err(|error| error.at(format_args!("attribute {}", attribute.key)))?))
    });
    entries.collect()
}

/// The symbol of a library function, which is its name unless that is taken.
pub(super) fn symbol(graph: &Graph, function: &str) -> Name {
    let mut name = String::from(function);
    while function == MAIN && graph.has_function(&name) {
        name.push('_');
    }
    name.into()
}

pub(super) fn of_dtype(dtype: DType) -> Attribute {
    Attribute::Type(Type::Scalar(dtype))
}

fn convert_value(value: Value, symbol: &dyn Fn(&str) -> Name) -> Result<Attribute> {
    let int = |int| Attribute::Int(int, DType::I64);
    let float = |float: f32| Attribute::float(float.into(), DType::F32);
    let ty = |number| proto::dtype(number).map(of_dtype);
    let shape = |shape: TensorShapeProto| shape.to_partial().map(Attribute::Shape);
    let tensor = |tensor: TensorProto| Ok(Attribute::Dense(tensor.to_tensor()?.into()));
    // A function's own attributes only fill in its placeholders, and a function with those is refused.
    let function = |function: NameAttrList| Attribute::Symbol(symbol(&function.name));
    match value {
        Value::S(bytes) => Ok(Attribute::string(bytes)),
        Value::I(value) => Ok(int(value)),
        Value::F(value) => Ok(float(value)),
        Value::B(value) => Ok(Attribute::Bool(value)),
        Value::Type(value) => ty(value),
        Value::Shape(value) => shape(value),
        Value::Tensor(value) => tensor(value),
        Value::Func(value) => Ok(function(value)),
        Value::List(ListValue { s, i, f, b, r#type, shape: shapes, tensor: tensors, func }) => {
            let items = (s.iter().map(Attribute::string))
                .chain(i.into_iter().map(int))
                .chain(f.into_iter().map(float))
                .chain(b.into_iter().map(Attribute::Bool))
                .chain(func.into_iter().map(function))
                .map(Ok)
                .chain(r#type.into_iter().map(ty))
                .chain(shapes.into_iter().map(shape))
                .chain(tensors.into_iter().map(tensor));
            items.collect::<Result<_>>().map(Attribute::Array)
        }
        Value::Placeholder(name) => {
            bail!(Unimplemented, "it is ${name}, and polymorphic functions are not supported")
        }
    }
}
