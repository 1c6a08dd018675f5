//! Gathers and scatters. Both work out where each row of elements lies in the operand, and then move whole rows.

use ir::Value;
use kernels::tile::Operation as To;
use tensor::{DType, Result, ensure};

use super::call::{Body, Call, Rule, distinct, numbers};
use super::movement::{as_index, cut, take_clamped};
use super::reductions::wholes;
use super::size::{ONE, Size, ZERO};
use super::view::{View, others};
use crate::Builder;
use crate::families::gather::GatherV2;
use crate::families::state::scatter::{Combine, Indexing, Scatter};

pub fn rule(name: &str) -> Option<Rule> {
    Some(match name {
        "gather" | "dynamic_gather" => gather,
        "scatter" => scatter,
        _ => return None,
    })
}

/// How indices name windows of an operand. The windows lie side by side in a *stack*: a gather's result, or a
/// scatter's updates.
struct Addressing<'a> {
    operand: &'a View,
    /// With the coordinates along its last axis.
    indices: View,
    /// The axes of the stack that run along a window, and those of the operand that they stand for.
    window_axes: Vec<usize>,
    spanned: Vec<usize>,
    /// The axes of the operand that the coordinates are for.
    indexed: Vec<usize>,
    /// Axes of the operand, each with the axis of the indices that it goes with.
    batches: Vec<(usize, usize)>,
}

impl<'a> Addressing<'a> {
    fn new(
        b: &mut Builder,
        call: &Call,
        operand: &'a View,
        indices: &View,
        names: [&str; 5],
    ) -> Result<Self> {
        let [window, collapsed, batches, index_batches, indexed] = names;
        let vector: usize = call.get_or("index_vector_dim", 0)?;
        ensure!(vector <= indices.rank(), "the indices have no axis {vector}");
        let outer = others(indices.rank(), &[vector]);
        let (batches, partners) =
            (call.axes(batches, operand.rank())?, call.axes(index_batches, indices.rank())?);
        let partners =
            Vec::from_iter(partners.iter().filter_map(|axis| outer.iter().position(|other| other == axis)));
        let dropped = [call.axes(collapsed, operand.rank())?, batches.clone()].concat();
        distinct(&dropped, operand.rank())?;
        let spanned = others(operand.rank(), &dropped);
        let (window_axes, indexed) =
            (call.axes(window, outer.len() + spanned.len())?, call.axes(indexed, operand.rank())?);
        let order = Vec::from_iter(
            outer.into_iter().map(Some).chain([Some(vector).filter(|&axis| axis < indices.rank())]),
        );
        let indices = as_index(b, indices)?.rearranged(&order);
        let fits = window_axes.len() == spanned.len()
            && partners.len() == batches.len()
            && indices.sizes[order.len() - 1].known().is_none_or(|len| len == indexed.len() as i64);
        ensure!(fits, "the dimension numbers do not suit the operands");
        Ok(Self {
            operand,
            indices,
            window_axes,
            spanned,
            indexed,
            batches: batches.into_iter().zip(partners).collect(),
        })
    }

    /// The sizes of the stack, for windows of these.
    fn stack(&self, window: &[Size]) -> Vec<Size> {
        let (mut outer, rank) = (self.indices.sizes.iter(), self.indices.rank() - 1 + self.spanned.len());
        let size = |axis| match self.window_axes.iter().position(|&other| other == axis) {
            Some(at) => Some(window[self.spanned[at]]),
            None => outer.next().copied(),
        };
        (0..rank).filter_map(size).collect()
    }

    /// The axis along which whole slices are taken, if the stack has them in that axis's place.
    fn single_axis(&self, b: &Builder, window: &[Size]) -> Option<usize> {
        let ([axis], outer) = (self.indexed[..].try_into().ok()?, self.indices.rank() - 1);
        let is_in_place = |(&own, &stacked): (&usize, &usize)| {
            window[own].equals(b, self.operand.sizes[own])
                && stacked == if own < axis { own } else { own + outer - 1 }
        };
        let fits = self.spanned == others(self.operand.rank(), &[axis]) && self.batches.is_empty();
        (fits && self.spanned.iter().zip(&self.window_axes).all(is_in_place)).then_some(axis)
    }

    /// How many axes end both the operand and the stack, and are taken whole.
    fn row_rank(&self, window: &[Size], stack_rank: usize) -> usize {
        let pairs = self.spanned.iter().zip(&self.window_axes).rev().zip(1..self.operand.rank());
        let is_whole = |&((&own, &stacked), back): &((&usize, &usize), usize)| {
            (own + back, stacked + back) == (self.operand.rank(), stack_rank)
                && window[own] == self.operand.sizes[own]
                && !self.indexed.contains(&own)
        };
        pairs.take_while(is_whole).count()
    }

    /// For each row of the stack, that of the operand. A window that stands out is moved back in, or else gets -1.
    fn positions(&self, b: &mut Builder, window: &[Size], row_rank: usize, clamps: bool) -> Result<View> {
        let stack = self.stack(window);
        let (sizes, outer) = (&stack[..stack.len() - row_rank], others(stack.len(), &self.window_axes));
        let apply = |b: &mut Builder, operation, operands: &[&View]| {
            View::combine(b, operands, |b, values| b.apply(operation, values))
        };
        let scalar = |b: &mut Builder, size: Size| size.value(b).map(View::scalar);
        let (mut position, mut tests) = (scalar(b, ZERO)?.broadcast(&[], sizes), Vec::new());
        for (axis, &size) in self.operand.sizes[..self.operand.rank() - row_rank].iter().enumerate() {
            let mut terms = Vec::new();
            if let Some(at) = self.indexed.iter().position(|&other| other == axis) {
                let (count, mut starts) = (outer.len(), vec![ZERO; outer.len()]);
                starts.push(Size::Known(at as i64));
                let own = cut(b, &self.indices, &starts, [&self.indices.sizes[..count], &[ONE]].concat())?;
                let start = own.transposed(0..count).broadcast(&outer, sizes);
                let [first, last] = [
                    scalar(b, ZERO)?,
                    size.apply(b, To::Sub, window[axis]).and_then(|last| scalar(b, last))?,
                ];
                let capped = apply(b, To::Minimum, &[&start, &last])?;
                terms.push(apply(b, To::Maximum, &[&capped, &first])?);
                if !clamps {
                    tests.push(apply(b, To::Equal, &[&terms[0], &start])?);
                }
            }
            let along = self.spanned.iter().position(|&other| other == axis).map(|at| self.window_axes[at]);
            let along =
                along.or(self.batches.iter().find(|batch| batch.0 == axis).map(|batch| outer[batch.1]));
            terms.extend(along.map(|axis| View::iota(b, sizes, axis)).transpose()?);
            let size = scalar(b, size)?;
            position = apply(b, To::Mul, &[&position, &size])?;
            position = terms.iter().try_fold(position, |sum, term| apply(b, To::Add, &[&sum, term]))?;
        }
        let nowhere = scalar(b, Size::Known(-1))?;
        tests
            .iter()
            .try_fold(position, |position, is_inside| apply(b, To::Select, &[is_inside, &position, &nowhere]))
    }
}

/// With all axes before the last `row_rank` taken as one.
fn as_rows(b: &mut Builder, x: &View, row_rank: usize) -> Result<View> {
    let (outer, row) = x.sizes.split_at(x.rank().saturating_sub(row_rank));
    let count = if let [count] = *outer { count } else { Size::product(b, outer)? };
    x.reshaped(b, [&[count], row].concat())
}

fn take_rows(b: &mut Builder, x: Value, positions: Value) -> Result<Value> {
    let axis = b.integer(0);
    b.op(GatherV2 { batch_dims: 0 }, &[x, positions, axis])
}

fn gather(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let (x, rest) = call.first()?;
    ensure!(!rest.is_empty(), "it has no indices");
    let names = [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
    ];
    let addressing = Addressing::new(b, call, x, &rest[0], names)?;
    let window = rest
        .get(1)
        .map_or_else(|| call.sizes("slice_sizes", x.rank(), 1), |sizes| numbers(b, sizes, x.rank()))?;
    let stack = addressing.stack(&window);
    if let Some(axis) = addressing.single_axis(b, &window) {
        let indices = addressing.indices.transposed(0..addressing.indices.rank() - 1).whole(b)?;
        let whole = x.whole(b)?;
        return Ok(vec![View::dense(take_clamped(b, whole, indices, axis)?, stack)]);
    }
    let row_rank = addressing.row_rank(&window, stack.len());
    let positions = addressing.positions(b, &window, row_rank, true)?.whole(b)?;
    let rows = as_rows(b, x, row_rank)?.whole(b)?;
    Ok(vec![View::dense(take_rows(b, rows, positions)?, stack)])
}

fn scatter(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let (count, all) = (call.operands.len() / 2, &call.operands);
    ensure!(count > 0 && all.len() % 2 == 1, "it needs indices, and updates for each input");
    let (inputs, updates) = (&all[..count], &all[count + 1..]);
    let names = [
        "update_window_dims",
        "inserted_window_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
        "scatter_dims_to_operand_dims",
    ];
    let (addressing, mut window) =
        (Addressing::new(b, call, &inputs[0], &all[count], names)?, vec![ONE; inputs[0].rank()]);
    let rank = addressing.stack(&window).len();
    ensure!(updates.iter().all(|update| update.rank() == rank), "the updates must have rank {rank}");
    for (&own, &stacked) in addressing.spanned.iter().zip(&addressing.window_axes) {
        window[own] = updates[0].sizes[stacked];
    }
    let row_rank = addressing.row_rank(&window, rank);
    let positions = addressing.positions(b, &window, row_rank, false)?;
    let targets = inputs.iter().map(|x| as_rows(b, x, row_rank)).collect::<Result<Vec<_>>>()?;
    let results = scatter_rows(b, &targets, &positions, updates, call.body(0)?)?;
    results.iter().zip(inputs).map(|(result, x)| result.reshaped(b, x.sizes.clone())).collect()
}

/// Combines rows of the `targets` with updates, in order. A position of -1 is skipped.
pub fn scatter_rows(
    b: &mut Builder,
    targets: &[View],
    positions: &View,
    updates: &[View],
    body: &Body,
) -> Result<Vec<View>> {
    let flat = as_rows(b, positions, 0)?;
    if targets[0].sizes[0] == ZERO {
        return Ok(targets.into());
    }
    let updates = updates.iter().map(|x| as_rows(b, x, targets[0].rank() - 1)).collect::<Result<Vec<_>>>()?;
    let (first, updates, positions) = (wholes(b, targets)?, wholes(b, &updates)?, flat.whole(b)?);
    let write = |b: &mut Builder, combine, operands: [Value; 3]| {
        b.op(Scatter { combine, indexing: Indexing::ValidPrefixes, needs_matrix: false }, &operands)
    };
    let dtype = b.dtype(first[0]);
    let combine = match if first.len() == 1 { body.operation(b, first[0])? } else { None } {
        Some(To::Select) => Some(Combine::Update),
        Some(To::Or) if dtype == DType::Bool => Some(Combine::Add),
        Some(To::Add) => Some(Combine::Add),
        Some(To::Mul) => Some(Combine::Mul),
        Some(To::Maximum) => Some(Combine::Max),
        Some(To::Minimum) => Some(Combine::Min),
        _ => None,
    };
    let last = if let Some(combine) = combine {
        let mut result = write(b, combine, [first[0], positions, updates[0]])?;
        if matches!(combine, Combine::Max | Combine::Min) && dtype.is_float() {
            // Those two pass over a NaN, so it is added. The sum with -0 changes nothing else.
            let choices = [b.apply(To::IsNan, &updates)?, updates[0], b.scalar_like(result, -0.0)?];
            let nans = b.apply(To::Select, &choices)?;
            result = write(b, Combine::Add, [result, positions, nans])?;
        }
        [result][..].into()
    } else {
        let count = flat.sizes[0].value(b)?;
        b.repeat(count, &first, |b, trip, carried| {
            let trip = Size::vector(b, &[Size::Given(trip)])?;
            let position = take_rows(b, positions, trip)?;
            let inside = b.apply_scalar(To::Maximum, position, 0.0)?;
            let sources = carried.iter().map(|&x| (x, inside)).chain(updates.iter().map(|&x| (x, trip)));
            let arguments = sources.map(|(x, at)| take_rows(b, x, at)).collect::<Result<Vec<_>>>()?;
            let rows = body.apply(b, &arguments, carried.len())?;
            carried.iter().zip(rows).map(|(&x, row)| write(b, Combine::Update, [x, position, row])).collect()
        })?
    };
    Ok(last.into_iter().zip(targets).map(|(x, target)| View::dense(x, target.sizes.clone())).collect())
}
