//! The Rust types that an op's attributes are read as.

use ir::{Attribute, Attributes, Name, Type};
use tensor::{DType, PartialShape, Result, Tensor, error};

pub trait AttributeValue: Sized {
    /// `None` if the attribute is of another kind or out of range.
    fn read(attribute: &Attribute) -> Option<Self>;
    fn write(&self) -> Attribute;
}

pub fn read<T: AttributeValue>(attributes: &Attributes, name: &str, default: fn() -> Option<T>) -> Result<T> {
    match attributes.get(name) {
        Some(attribute) => T::read(attribute)
            .ok_or_else(|| error!(InvalidArgument, "attribute {name} cannot be {attribute}")),
        None => default().ok_or_else(|| error!(InvalidArgument, "attribute {name} is missing")),
    }
}

/// The name of a function.
#[derive(Clone, Debug)]
pub struct Symbol(pub Name);

macro_rules! conversions {
    ($($type:ty { $pattern:pat => $read:expr, $value:ident => $write:expr })*) => {$(
        impl AttributeValue for $type {
            fn read(attribute: &Attribute) -> Option<Self> {
                if let $pattern = attribute { $read } else { None }
            }

            fn write(&self) -> Attribute {
                let $value = self;
                $write
            }
        }
    )*};
}

conversions! {
    bool { Attribute::Bool(flag) => Some(*flag), flag => Attribute::Bool(*flag) }
    i64 { Attribute::Int(int, _) => Some(*int), int => Attribute::Int(*int, DType::I64) }
    usize { Attribute::Int(int, _) => (*int).try_into().ok(), int => Attribute::Int(*int as i64, DType::I64) }
    f32 {
        Attribute::Float(bits, _) => Some(f64::from_bits(*bits) as f32),
        float => Attribute::float((*float).into(), DType::F32)
    }
    String { Attribute::String(bytes) => str::from_utf8(bytes).ok().map(Into::into), text => Attribute::string(text) }
    DType { Attribute::Type(ty) => ty.dtype(), dtype => Attribute::Type(Type::Scalar(*dtype)) }
    PartialShape { Attribute::Shape(shape) => Some(shape.clone()), shape => Attribute::Shape(shape.clone()) }
    Tensor { Attribute::Dense(tensor) => Some(Tensor::clone(tensor)), tensor => Attribute::Dense(tensor.clone().into()) }
    Symbol {
        Attribute::Symbol(name) | Attribute::Func(name, _) => Some(Symbol(name.clone())),
        symbol => Attribute::Symbol(symbol.0.clone())
    }
}

impl<T: AttributeValue> AttributeValue for Vec<T> {
    fn read(attribute: &Attribute) -> Option<Self> {
        attribute.as_array()?.iter().map(T::read).collect()
    }

    fn write(&self) -> Attribute {
        Attribute::Array(self.iter().map(T::write).collect())
    }
}
