//! The usual answers to [`Primitive::by_rows`](crate::Primitive::by_rows).

use tensor::resolve_axis;

use crate::{Extent, Fact};

/// Only the operand at this position is sliced, if `holds`.
pub fn only(position: usize, operands: &[Fact], holds: bool) -> Option<Vec<bool>> {
    holds.then(|| (0..operands.len()).map(|index| index == position).collect())
}

/// For operands that broadcast to a result of this rank.
pub fn broadcasting(operands: &[Fact], rank: usize) -> Option<Vec<bool>> {
    let is_sliced = |operand: &Fact| {
        let dims = operand.dims().filter(|dims| dims.len() <= rank)?;
        Some(dims.len() == rank && dims.first().is_some_and(|rows| rows.known() != Some(1)))
    };
    operands.iter().map(is_sliced).collect()
}

/// Whether `axes` is a constant that does not name the first axis of a tensor of this rank.
pub fn spares_first(axes: &Fact, rank: usize) -> bool {
    axes.integers()
        .is_some_and(|axes| axes.iter().all(|&axis| resolve_axis(axis, rank).is_ok_and(|axis| axis > 0)))
}
