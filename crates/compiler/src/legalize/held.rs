//! What a value of the source becomes, and how that passes through branches and loops.

use ir::{Type, Value};
use tensor::{DType, Result, bail, ensure};

use super::hlo::{Hlo, Size, ZERO, type_of};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Held {
    Tensor(Value),
    /// The elements are rows. With a `len`, which is an `i64` scalar, only so many of those are in the list.
    List {
        rows: Value,
        len: Option<Value>,
    },
    /// A list whose elements have no shape yet, with room for so many.
    Unset {
        capacity: Size,
        is_bounded: bool,
    },
    /// The handle of a variable or a tensor array: a place among the function's states.
    Handle(usize),
    /// A value that does not exist, or a variable that has none.
    Nothing,
}

/// What all the values have in common that meet in one place.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    /// Nothing needs to be passed on.
    Fixed(Held),
    /// `None` is a size that varies. `list` tells of a list whether it has a length.
    Passed { dtype: DType, sizes: Vec<Option<Size>>, list: Option<bool> },
}

impl Form {
    /// Sizes that depend on values from `inner` on are not known outside.
    pub fn of(h: &Hlo, held: Held, inner: Value) -> Self {
        let (x, list) = match held {
            Held::Tensor(x) => (x, None),
            Held::List { rows, len } => (rows, Some(len.is_some())),
            _ => return Self::Fixed(held),
        };
        let outer = |size| match size {
            Size::Given(source) | Size::Of(source, _) if source >= inner => None,
            _ => Some(size),
        };
        Self::Passed { dtype: h.dtype(x), sizes: h.sizes(x).into_iter().map(outer).collect(), list }
    }

    pub fn join(self, other: Self) -> Result<Self> {
        Ok(match (self, other) {
            (Self::Fixed(Held::Nothing), form) | (form, Self::Fixed(Held::Nothing)) => form,
            (
                Self::Fixed(Held::Unset { capacity, .. }),
                Self::Passed { dtype, mut sizes, list: list @ Some(_) },
            )
            | (
                Self::Passed { dtype, mut sizes, list: list @ Some(_) },
                Self::Fixed(Held::Unset { capacity, .. }),
            ) => {
                ensure!(
                    !sizes[1..].contains(&None),
                    FailedPrecondition,
                    "the shape of a list's elements must be known outside"
                );
                sizes[0] = sizes[0].filter(|&size| size == capacity);
                Self::Passed { dtype, sizes, list }
            }
            (Self::Passed { dtype, sizes, list }, Self::Passed { sizes: others, list: other_list, .. })
                if (sizes.len(), list) == (others.len(), other_list) =>
            {
                Self::Passed {
                    dtype,
                    sizes: sizes.into_iter().zip(others).map(|(a, b)| a.filter(|_| a == b)).collect(),
                    list,
                }
            }
            (a, b) if a == b => a,
            _ => bail!(Unimplemented, "a value changes its rank or its kind from one path to another"),
        })
    }

    pub fn types(&self) -> Vec<Type> {
        let Self::Passed { dtype, sizes, list } = self else { return Vec::new() };
        let dims = sizes.iter().map(|size| size.and_then(Size::known).map(|size| size as usize)).collect();
        [Type::tensor(*dtype, dims)]
            .into_iter()
            .chain((*list == Some(true)).then(|| type_of(DType::I64, &[])))
            .collect()
    }

    /// Values of just the [`Self::types`].
    pub fn pass(&self, h: &Hlo, held: Held) -> Vec<Value> {
        let Self::Passed { dtype, sizes, list } = self else { return Vec::new() };
        let mut filled = Vec::from_iter(sizes.iter().map(|size| size.unwrap_or(ZERO)));
        let (x, len) = match held {
            Held::Tensor(x) => (x, None),
            Held::List { rows, len } => (rows, len),
            _ => {
                if let Held::Unset { capacity, .. } = held {
                    filled[0] = capacity;
                }
                (h.fill(*dtype, 0.0, &filled), (*list == Some(true)).then(|| h.number(ZERO)))
            }
        };
        let declared =
            Vec::from_iter(sizes.iter().enumerate().map(|(axis, size)| size.unwrap_or(Size::Of(x, axis))));
        [h.declare(x, &declared)].into_iter().chain(len).collect()
    }

    /// Takes as many values as it has [`Self::types`].
    pub fn receive(&self, h: &Hlo, values: &mut impl Iterator<Item = Value>) -> Held {
        let (sizes, list) = match self {
            Self::Fixed(held) => return *held,
            Self::Passed { sizes, list, .. } => (sizes, *list),
        };
        match (values.next().map(|x| h.note(x, sizes.iter().copied())), list) {
            (Some(x), None) => Held::Tensor(x),
            (Some(rows), Some(is_bounded)) => {
                Held::List { rows, len: is_bounded.then(|| values.next()).flatten() }
            }
            (None, _) => Held::Nothing,
        }
    }
}
