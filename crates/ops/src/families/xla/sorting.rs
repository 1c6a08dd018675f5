//! Stable sorts. A comparator of one key becomes a top-k, and any other a sorting network.

use hashbrown::HashSet;
use ir::Value;
use kernels::reduce::Reduction;
use kernels::tile::Operation as To;
use tensor::{DType, Result, ensure};

use super::call::{Body, Call};
use super::reductions::wholes;
use super::size::Size;
use super::view::{View, others};
use crate::families::elementwise::Elementwise;
use crate::families::gather::GatherV2;
use crate::families::graph::Const;
use crate::families::reduction::Reduce;
use crate::families::search::TopKV2;
use crate::{Builder, Declaration};

pub fn top_k(b: &mut Builder, x: &View, k: Size) -> Result<Vec<View>> {
    ensure!(x.rank() > 0, "the operand cannot be a scalar");
    let (whole, k) = (x.whole(b)?, k.value(b)?);
    // Booleans have no order of their own.
    let keys = if b.dtype(whole) == DType::Bool { b.cast(whole, DType::U8)? } else { whole };
    let results = b.op_results(TopKV2 { sorted: true, index_type: DType::I32 }, &[keys, k])?;
    Ok([b.cast(results[0], b.dtype(whole))?, results[1]].map(|result| View::open(result, x.rank())).into())
}

pub fn sort(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let (x, comparator) = (call.first()?.0, call.body(0)?);
    let (rank, axis) = (x.rank(), tensor::resolve_axis(call.get_or("dimension", -1)?, x.rank())?);
    ensure!(call.operands.iter().all(|x| x.rank() == rank), "the operands must have one rank");
    let order = [others(rank, &[axis]), vec![axis]].concat();
    let rows = Vec::from_iter(call.operands.iter().map(|x| x.transposed(order.clone())));
    let (sizes, rows) = (rows[0].sizes.clone(), wholes(b, &rows)?);
    let sorted = match descending_key(b, &rows, comparator)? {
        Some(key) => {
            let places = top_k(b, &View::dense(key, sizes.clone()), sizes[rank - 1])?[1].value;
            let (op, last) = (GatherV2 { batch_dims: rank as i64 - 1 }, b.integer(rank as i64 - 1));
            rows.iter().map(|&x| b.op(op.clone(), &[x, places, last])).collect::<Result<_>>()?
        }
        None => network(b, rows, &sizes, comparator)?,
    };
    let back = Vec::from_iter((0..rank).filter_map(|axis| order.iter().position(|&own| own == axis)));
    Ok(sorted.into_iter().map(|x| View::dense(x, sizes.clone()).transposed(back.clone())).collect())
}

/// If the comparator only compares the same function of both sides: a key that falls where the order rises.
fn descending_key(b: &mut Builder, rows: &[Value], comparator: &Body) -> Result<Option<Value>> {
    let pairs = Vec::from_iter(rows.iter().flat_map(|&x| [x, x]));
    let Some((arguments, result)) = comparator.trace(b, &pairs)? else { return Ok(None) };
    let Some((Elementwise { operation: operation @ (To::Less | To::Greater) }, sides)) = b.producer(result)
    else {
        return Ok(None);
    };
    let (mut pending, mut seen, mut varies) = (vec![[sides[0], sides[1]]], HashSet::new(), false);
    while let Some(pair) = pending.pop() {
        let [Some(left), Some(right)] = pair.map(|x| b.module().defining_op(x).map(|op| &b.module()[op]))
        else {
            return Ok(None);
        };
        match pair.iter().any(|x| arguments.contains(x)) {
            true if arguments.as_chunks().0.contains(&pair) => varies = true,
            false
                if (&left.name, &left.attributes, left.operands.len())
                    == (&right.name, &right.attributes, right.operands.len())
                    && (left.name == Const::NAME || !left.operands.is_empty()) =>
            {
                let operands = left.operands.iter().zip(&right.operands).map(|(&left, &right)| [left, right]);
                pending.extend(operands.filter(|&pair| seen.insert(pair)));
            }
            _ => return Ok(None),
        }
    }
    let reversal = if b.dtype(sides[0]).is_float() { To::Neg } else { To::Not };
    varies
        .then(|| if operation == To::Less { b.apply(reversal, &sides[..1]) } else { Ok(sides[0]) })
        .transpose()
}

/// A bitonic network in which all comparisons point one way, so that any length works. Each element meets the one
/// whose position differs by a mask. First positions break ties.
fn network(b: &mut Builder, mut rows: Vec<Value>, sizes: &[Size], comparator: &Body) -> Result<Vec<Value>> {
    let stage = |bits: u32| {
        [(2 << bits) - 1]
            .into_iter()
            .chain((0..bits).rev().map(|bit| 1 << bit))
            .map(move |mask| (mask, 1 << bits))
    };
    let (masks, shortest): (Vec<i64>, Vec<i64>) = (0..40).flat_map(stage).unzip();
    let (axis, count) = (sizes.len() - 1, rows.len());
    let ([masks, shortest], len) = ([b.integers(&masks)?, b.integers(&shortest)?], sizes[axis].value(b)?);
    let is_needed = b.apply(To::Less, &[shortest, len])?;
    let operands = [b.cast(is_needed, DType::I64)?, b.integers(&[0])?];
    let trips = b.op(Reduce { reduction: Reduction::Sum, keep_dims: false }, &operands)?;
    let own = View::iota(b, &sizes[axis..], 0)?.whole(b)?;
    rows.push(View::iota(b, sizes, axis)?.whole(b)?);
    let sorted = b.repeat(trips, &rows, |b, trip, mine| {
        let [first, last] = [0, axis as i64].map(|axis| b.integer(axis));
        let mask = b.op(GatherV2 { batch_dims: 0 }, &[masks, trip, first])?;
        let partner = b.apply(To::Xor, &[own, mask])?;
        let exists = b.apply(To::Less, &[partner, len])?;
        let partner = b.apply(To::Select, &[exists, partner, own])?;
        let theirs = mine
            .iter()
            .map(|&x| b.op(GatherV2 { batch_dims: 0 }, &[x, partner, last]))
            .collect::<Result<Vec<_>>>()?;
        let mut precedes = |left: &[Value], right: &[Value]| {
            comparator
                .apply(b, &Vec::from_iter((0..count).flat_map(|at| [left[at], right[at]])), 1)
                .map(|result| result[0])
        };
        let answers = [precedes(&theirs, mine)?, precedes(mine, &theirs)?];
        let choices =
            [b.apply(To::Xor, &answers)?, answers[0], b.apply(To::Less, &[theirs[count], mine[count]])?];
        let sides = [b.apply(To::Select, &choices)?, b.apply(To::Less, &[own, partner])?];
        let swaps = b.apply(To::Equal, &sides)?;
        mine.iter().zip(theirs).map(|(&mine, theirs)| b.apply(To::Select, &[swaps, theirs, mine])).collect()
    })?;
    Ok(sorted[..count].into())
}
