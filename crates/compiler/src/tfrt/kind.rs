//! What is known of a TFRT value. A tensor handle's type tells nothing, while our ops need an element type.

use ir::{Type, Value};
use ops::families::tfrt::print::Style;
use tensor::{DType, PartialShape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    /// The value is always an error.
    Never,
    Known(DType),
    /// It depends on the path that the program takes.
    Mixed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Dense,
    /// One element repeated, which prints in its own way.
    Filled,
    /// TensorFlow's own tensor, which does too.
    Fallback,
    /// A handle on a tensor that ops change.
    Cell,
    /// No tensor, but a value of this type of MLRT's.
    Mlrt(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub element: Element,
    pub form: Form,
    /// Whether the value may be an error.
    pub may_fail: bool,
}

impl Kind {
    pub const BOOL: Self = Self::of(DType::Bool);
    pub const MIXED: Self = Self { element: Element::Mixed, form: Form::Dense, may_fail: true };
    pub const NEVER: Self = Self { element: Element::Never, ..Self::MIXED };

    pub const fn of(dtype: DType) -> Self {
        Self { element: Element::Known(dtype), form: Form::Dense, may_fail: false }
    }

    /// What a value's type tells, if anything.
    pub fn declared(ty: &Type) -> Option<Self> {
        let dtype = if is_chain(ty) { DType::Bool } else { ty.dtype()? };
        Some(Self::of(dtype).failing())
    }

    pub fn failing(self) -> Self {
        Self { may_fail: true, ..self }
    }

    /// What is true of a value that has either kind.
    pub fn join(self, other: Self) -> Self {
        match (self.element, other.element) {
            (Element::Never, _) => other.failing(),
            (_, Element::Never) => self.failing(),
            (first, second) => Self {
                element: if first == second { first } else { Element::Mixed },
                form: if self.form == other.form { self.form } else { Form::Dense },
                may_fail: self.may_fail || other.may_fail,
            },
        }
    }

    pub fn dtype(self) -> Option<DType> {
        match (self.element, self.form) {
            (_, Form::Cell) => Some(DType::Resource),
            (Element::Known(dtype), _) => Some(dtype),
            _ => None,
        }
    }

    pub fn to_type(self) -> Type {
        match (self.form, self.dtype()) {
            (Form::Mlrt(name), _) => Type::Opaque(name.into()),
            (_, Some(dtype)) => Type::unranked(dtype),
            (_, None) => Type::Tensor((Type::Opaque("!ff.any".into()), PartialShape::UNRANKED).into()),
        }
    }

    pub fn style(self) -> Style {
        match self.form {
            Form::Filled => Style::Filled,
            Form::Fallback => Style::Debug,
            _ => Style::Host,
        }
    }
}

pub fn is_chain(ty: &Type) -> bool {
    *ty == ir::tfrt::CHAIN
}

/// A value of the lowered program.
#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub value: Value,
    pub kind: Kind,
}

impl Item {
    pub fn with_form(self, form: Form) -> Self {
        Self { kind: Kind { form, ..self.kind }, ..self }
    }
}

pub fn kinds(items: &[Item]) -> Vec<Kind> {
    items.iter().map(|item| item.kind).collect()
}

pub fn values(items: &[Item]) -> Vec<Value> {
    items.iter().map(|item| item.value).collect()
}

pub fn join(first: &[Kind], second: &[Kind]) -> Vec<Kind> {
    first.iter().zip(second).map(|(first, &second)| first.join(second)).collect()
}
