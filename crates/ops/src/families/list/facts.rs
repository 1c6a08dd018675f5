//! What the compiler knows of the elements of a list.
//!
//! `List(Some(shape))` holds for every element that is set, and agrees with all that the list was declared
//! with. `List(None)` is a list with no element set and no size declared.

use crate::{Contents, Dim, Dims, Fact};

/// The sizes in an `element_shape` operand, with `None` for each -1. A scalar has none.
fn declared(operand: &Fact) -> Option<Option<Dims<Option<Dim>>>> {
    if operand.rank()? == 0 {
        return Some(None);
    }
    let size = |dim: Dim| (dim.value() != Some(-1)).then_some(if dim.is_size() { dim } else { Dim::UNKNOWN });
    Some(Some(operand.elements()?.into_iter().map(size).collect()))
}

fn or_unknown(sizes: &[Option<Dim>]) -> Dims {
    sizes.iter().map(|size| size.unwrap_or(Dim::UNKNOWN)).collect()
}

/// A list that has no element set, and this declared shape.
pub(super) fn unset(sizes: Option<&[Option<Dim>]>) -> Contents {
    Contents::List(
        sizes.filter(|sizes| sizes.is_empty() || sizes.iter().any(Option::is_some)).map(or_unknown),
    )
}

pub(super) fn new_list(element_shape: &Fact) -> Option<Contents> {
    Some(unset(declared(element_shape)?.as_deref()))
}

/// The list after an element of this shape has been put in.
pub(super) fn with(list: &Contents, item: Option<&[Dim]>) -> Option<Contents> {
    let (Contents::List(held), Some(item)) = (list, item) else { return None };
    let held = Some(held.as_deref().unwrap_or(item)).filter(|held| held.len() == item.len())?;
    let shared = held.iter().zip(item).map(|(&old, &new)| if old == new { old } else { Dim::UNKNOWN });
    Some(Contents::List(Some(shared.collect())))
}

pub(super) fn rows(tensor: &Fact) -> Option<&[Dim]> {
    tensor.dims()?.get(1..)
}

/// The shape of a piece of the tensor's first axis.
pub(super) fn pieces(tensor: &Fact) -> Option<Dims> {
    Some([Dim::UNKNOWN].iter().chain(rows(tensor)?).copied().collect())
}

pub(super) fn held(list: &Fact) -> Option<&[Dim]> {
    if let Contents::List(shape) = &list.contents { shape.as_deref() } else { None }
}

/// As the last expression of a shape rule whose result is a list.
pub(super) fn set_list(result: &mut Fact, contents: Option<Contents>) -> Option<()> {
    result.contents = contents.unwrap_or(Contents::Unknown);
    result.set_rank(0)
}

/// The shape of elements that are checked against an `element_shape` operand.
pub(super) fn checked(list: &Fact, element_shape: &Fact) -> Option<Dims> {
    let Some(sizes) = declared(element_shape)? else { return held(list).map(Dims::from_slice) };
    let held = held(list).filter(|held| held.len() == sizes.len());
    let size = |(axis, size): (usize, &Option<Dim>)| size.or(held.map(|held| held[axis]));
    Some(or_unknown(&Vec::from_iter(sizes.iter().enumerate().map(size))))
}

/// The shape of an element that is checked only if it is unset.
pub(super) fn unchecked(list: &Fact, element_shape: &Fact) -> Option<Dims> {
    let Contents::List(shape) = with(&list.contents, checked(list, element_shape).as_deref())? else {
        return None;
    };
    shape
}
