use std::sync::Arc;

use tensor::{DType, PartialShape, Tensor};

use crate::{Name, Type};

/// A constant that an op carries. Clones are cheap.
///
/// Attributes are counted references and not interned, so that a weight is freed once it has been folded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    Unit,
    Bool(bool),
    Int(i64, DType),
    /// The bits of an `f64`, so that attributes can be compared and hashed. See [`Self::float`].
    Float(u64, DType),
    String(Arc<[u8]>),
    Type(Type),
    /// `#tf_type.shape<?x4>`.
    Shape(PartialShape),
    /// `dense<...> : tensor<...>`.
    Dense(Arc<Tensor>),
    /// `@name`.
    Symbol(Name),
    /// `#tf_type.func<@name, {...}>`: a function with attributes of its own.
    Func(Name, Attributes),
    Array(Arc<[Attribute]>),
    Dictionary(Attributes),
    /// Any other attribute, as it is spelled.
    Opaque(Name),
}

impl Attribute {
    pub fn float(value: f64, dtype: DType) -> Self {
        Self::Float(value.to_bits(), dtype)
    }

    pub fn string(bytes: impl AsRef<[u8]>) -> Self {
        Self::String(bytes.as_ref().into())
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(value, _) = self { Some(*value) } else { None }
    }

    /// The type of a number or of a constant tensor.
    pub(crate) fn ty(&self) -> Option<Type> {
        match self {
            Self::Bool(_) => Some(Type::Scalar(DType::Bool)),
            Self::Int(_, dtype) | Self::Float(_, dtype) => Some(Type::Scalar(*dtype)),
            Self::Dense(tensor) => Some(Type::tensor(tensor.dtype(), PartialShape::known(tensor.shape()))),
            Self::Opaque(text) => crate::parse::whole_type(text.rsplit_once(" : ")?.1),
            _ => None,
        }
    }

    /// The bits of an integer or a float in its own type.
    pub(crate) fn bits(&self) -> Option<u64> {
        match *self {
            Self::Int(value, _) => Some(value as u64),
            Self::Float(bits, dtype) => Some(crate::spelling::float_to_bits(f64::from_bits(bits), dtype)),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub fn as_dtype(&self) -> Option<DType> {
        if let Self::Type(ty) = self { ty.dtype() } else { None }
    }

    pub fn as_array(&self) -> Option<&[Self]> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    /// The function that a symbol or a function attribute names.
    pub fn as_symbol(&self) -> Option<&Name> {
        if let Self::Symbol(name) | Self::Func(name, _) = self { Some(name) } else { None }
    }

    fn visit_symbols(&self, visit: &mut dyn FnMut(&str)) {
        self.as_symbol().inspect(|name| visit(name));
        match self {
            Self::Array(items) => items.iter().for_each(|item| item.visit_symbols(visit)),
            Self::Func(_, attributes) | Self::Dictionary(attributes) => attributes.visit_symbols(visit),
            Self::Opaque(text) => text.match_indices('@').for_each(|(at, _)| {
                crate::parse::leading_symbol(&text[at..]).inspect(|name| visit(name));
            }),
            _ => {}
        }
    }
}

/// Attributes by name, kept in the order of their names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attributes(Vec<(Name, Attribute)>);

impl Attributes {
    fn search(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(key, _)| key.as_str().cmp(name))
    }

    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.search(name).ok().map(|index| &self.0[index].1)
    }

    pub fn set(&mut self, name: impl Into<Name>, value: Attribute) {
        let name = name.into();
        match self.search(&name) {
            Ok(index) => self.0[index].1 = value,
            Err(index) => self.0.insert(index, (name, value)),
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Attribute> {
        self.search(name).ok().map(|index| self.0.remove(index).1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Name, &Attribute)> {
        self.0.iter().map(|(name, value)| (name, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Visits each symbol that the attributes refer to. In an opaque one, all that looks like a symbol counts.
    pub fn visit_symbols(&self, visit: &mut dyn FnMut(&str)) {
        self.iter().for_each(|(_, attribute)| attribute.visit_symbols(visit));
    }
}

impl<N: Into<Name>> FromIterator<(N, Attribute)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (N, Attribute)>>(entries: I) -> Self {
        let mut attributes = Self::default();
        entries.into_iter().for_each(|(name, value)| attributes.set(name, value));
        attributes
    }
}
