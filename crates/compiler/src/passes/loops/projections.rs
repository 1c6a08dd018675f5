//! A recurrence multiplies each step of its input by the same weights. Those products are made for many steps at
//! once and then handed out a trip at a time, so the weights are read far less often.

use hashbrown::HashSet;
use ir::{Op, Type, Value};
use kernels::tile::Operation;
use ops::families::contraction::Contract;
use ops::families::control::yielded;
use ops::families::elementwise::Elementwise;
use ops::families::gather::GatherV2;
use ops::families::join::{ConcatV2, Pack};
use ops::families::list::{
    TensorArrayReadV3, TensorArrayScatterV3, TensorArrayV3, TensorListFromTensor, TensorListGetItem,
};
use ops::families::repeat::Range;
use ops::families::slice::{Slice, StridedSlice};
use ops::families::steps::{FirstStep, StepsFrom};
use ops::families::xla::ClampIndices;
use ops::{Declaration, Values};
use tensor::{DType, Result, Tensor};

use super::Loop;
use crate::passes::Replacements;
use crate::schedule::terms::Term;

/// Smaller weights stay in the first cache anyway.
const MIN_WEIGHTS: usize = 4096;

/// The step of `sequence` along `axis` that a counter picks.
#[derive(Clone, Copy)]
struct Step {
    sequence: Value,
    axis: usize,
    counter: Value,
}

/// A product of `[step, state]` or of the step alone with a constant matrix.
struct Projection {
    op: Op,
    step: Step,
    weights: Value,
    /// The rows of the weights that meet the step.
    rows: std::ops::Range<usize>,
    /// The other part of the left operand, and its rows.
    state: Option<(Value, std::ops::Range<usize>)>,
}

pub fn lift(it: &mut Loop) -> Result<bool> {
    // A loop that carries no state is left for `tf-mlrt-while-to-map-fn`.
    let is_state = |&value: &Value| it.dtype(value) == DType::F32 && it.rank(value) > Some(0);
    if !it.module[it.body].arguments.iter().any(is_state) {
        return Ok(false);
    }
    let ops = &it.module[it.body].ops;
    let inner = ops
        .iter()
        .flat_map(|&op| &it.module[op].results)
        .chain(&it.module[it.body].arguments)
        .copied()
        .collect();
    let found = Vec::from_iter(ops.iter().filter_map(|&op| projection(it, op, &inner)));
    let mut replacements = Replacements::default();
    found.iter().try_for_each(|projection| rewrite(it, projection, &mut replacements))?;
    replacements.apply_within(it.module, it.body);
    Ok(!found.is_empty())
}

fn projection(it: &Loop, op: Op, inner: &HashSet<Value>) -> Option<Projection> {
    let (Contract { equation }, operands) = it.read(op)?;
    let (left, weights) = (operands[0], it.constant_of(operands[1])?);
    let [x, w, out] = equation.labels([it.rank(left)?, weights.rank()]).ok()?;
    let is_plain = matches!((&x[..], &w[..]), (&[m, k], &[same, n]) if k == same && out[..] == [m, n] && m != k && k != n && m != n);
    (is_plain && weights.dtype() == DType::F32).then_some(())?;
    let (depth, width) =
        (weights.shape()[0], |value: Value| it.module[value].ty.shape()?.dims()?.get(1).copied()?);
    let found = |step, rows: std::ops::Range<usize>, state| {
        (rows.len() * weights.shape()[1] >= MIN_WEIGHTS).then_some(Projection {
            op,
            step,
            weights: operands[1],
            rows,
            state,
        })
    };
    if let Some(step) = step_of(it, left, inner) {
        return found(step, 0..depth, None);
    }
    let &[a, b, axis] = &it.producer::<ConcatV2>(left)?.1[..] else { return None };
    let cut = width(a)
        .filter(|&cut| it.axis(axis, left) == Some(1) && width(b).map(|rest| cut + rest) == Some(depth))?;
    match step_of(it, a, inner) {
        Some(step) => found(step, 0..cut, Some((b, cut..depth))),
        None => found(step_of(it, b, inner)?, cut..depth, Some((a, 0..cut))),
    }
}

/// However the step is read: from a list, from an array, by a gather or by a slice.
fn step_of(it: &Loop, value: Value, inner: &HashSet<Value>) -> Option<Step> {
    let op = it.module.defining_op(value)?;
    let (sequence, axis, counter) = match (&*it.module[op].name, &it.module[op].operands[..]) {
        (TensorListGetItem::NAME, &[list, index, _]) => {
            (it.producer::<TensorListFromTensor>(list)?.1[0], 0, index)
        }
        (TensorArrayReadV3::NAME, &[array, index, flow]) => (unstacked(it, array, flow)?, 0, index),
        (GatherV2::NAME, &[sequence, index, axis]) if it.read::<GatherV2>(op)?.0.batch_dims == 0 => {
            (sequence, it.axis(axis, sequence)?, index)
        }
        (StridedSlice::NAME, &[sequence, begin, _, strides]) => {
            let (Pack { .. }, entries) = it.producer(begin)?;
            let is_dense = ops::Fact::of_constant(it.constant_of(strides)?)
                .integers()?
                .iter()
                .all(|&stride| stride == 1);
            let axis = it.read::<StridedSlice>(op)?.0.only_index(entries.len()).filter(|_| is_dense)?;
            (sequence, axis, entries[axis])
        }
        _ => return None,
    };
    // Past the end, a clamped counter asks for the last step anew in each trip.
    let is_own = |(clamp, operands): &(ClampIndices, Values)| clamp.axis == axis && operands[1] == sequence;
    let unclamped = it.producer(counter).filter(is_own).map_or(counter, |(_, operands)| operands[0]);
    let widens = |(cast, _): &(Elementwise, Values)| cast.operation == Operation::Cast(DType::I64);
    let plain = it.producer(unclamped).filter(widens).map_or(unclamped, |(_, operands)| operands[0]);
    let index = it.module[it.body].arguments.iter().position(|&argument| argument == plain)?;
    let counts = matches!(Term::leaf(it.module, it.module[it.op].operands[index]), Term::Number(0..))
        && Term::of(it.module, yielded(it.module, it.body)[index], it.body).is_successor_of(plain);
    (counts && axis < 2 && it.rank(sequence) == Some(3) && !inner.contains(&sequence)).then_some(Step {
        sequence,
        axis,
        counter,
    })
}

/// The tensor whose rows an array holds, if nothing else touches the array but one read in this loop.
fn unstacked(it: &Loop, array: Value, flow: Value) -> Option<Value> {
    let scatter = it.module.defining_op(flow).filter(|scatter| it.module[it.around].ops.contains(scatter))?;
    let &[scattered, indices, rows, _] = &it.read::<TensorArrayScatterV3>(scatter)?.1[..] else {
        return None;
    };
    let (size, range) = (it.producer::<TensorArrayV3>(array)?.1[0], it.producer::<Range>(indices)?.1);
    let is_whole = range.iter().map(|&bound| Term::leaf(it.module, bound)).eq([
        Term::Number(0),
        Term::leaf(it.module, size),
        Term::Number(1),
    ]);
    (scattered == array && is_whole && it.users[array].len() == 2).then_some(rows)
}

fn rewrite(it: &mut Loop, projection: &Projection, replacements: &mut Replacements) -> Result<()> {
    let Projection { op, step, weights, ref rows, ref state } = *projection;
    let [scratch, has_more, refill] = [(); 3].map(|()| it.module.add_block([]));
    let product = it.module[op].results[0];
    let multiply = |it: &mut Loop, block, x: Value, rows: &std::ops::Range<usize>| {
        let (begin, size) =
            (it.integers(block, &[rows.start as i64, 0])?, it.integers(block, &[rows.len() as i64, -1])?);
        let part = it.apply(block, Slice {}, &[weights, begin, size]);
        let result = it.apply(block, Contract { equation: "...k,kn->...n".parse()? }, &[x, part]);
        let location = it.module[op].location.clone();
        it.module.defining_op(result).inspect(|&new| it.module[new].location = location);
        Result::<_>::Ok(result)
    };
    let add =
        |it: &mut Loop, block, x, y| it.apply(block, Elementwise { operation: Operation::Add }, &[x, y]);

    let columns = it.constant_of(weights).map_or(0, |weights| weights.shape()[1]);
    let nothing = it.constant(it.around, Tensor::zeros(DType::F32, &[0, 0, columns])?);
    it.module[it.op].operands.push(nothing);
    it.module.add_result(it.op, Type::unranked(DType::F32));
    let [_, ahead] =
        [it.condition, it.body].map(|region| it.module.add_argument(region, Type::unranked(DType::F32)));

    let steps = it.apply(refill, StepsFrom { axis: step.axis }, &[step.sequence, step.counter]);
    let mut projected = multiply(it, refill, steps, rows)?;
    // Two products in one sum must not both take its bias.
    let biased = bias_after(it, product, columns).filter(|&(sum, _)| replacements.get(sum) == sum);
    if let Some((_, [_, bias])) = biased {
        projected = add(it, refill, projected, bias);
    }
    let ahead = it.branch(scratch, ahead, [(has_more, &[ahead]), (refill, &[projected])]);
    // Joined along their columns, the step and the state had to have as many rows. A sum would broadcast them.
    let operands = Vec::from_iter(ahead.into_iter().chain(state.as_ref().map(|state| state.0)));
    let &[mut value, rest] = &it.append(scratch, FirstStep {}, &operands, &[DType::F32; 2])[..] else {
        return Ok(());
    };
    it.terminator().operands.push(rest);
    if let Some((state, rows)) = state {
        let recurrent = multiply(it, scratch, *state, rows)?;
        value = add(it, scratch, recurrent, value);
    }
    it.insert_before(op, scratch);
    replacements.insert(&[product], &[value]);
    if let Some((sum, [unbiased, _])) = biased {
        replacements.insert(&[sum], &[replacements.get(unbiased)]);
    }
    Ok(())
}

/// The sum that adds a constant row to `product`, perhaps after another addend, and its operands.
fn bias_after(it: &Loop, product: Value, columns: usize) -> Option<(Value, [Value; 2])> {
    let next = |value: Value| {
        let &[user] = &it.users[value][..] else { return None };
        let (Elementwise { operation: Operation::Add }, operands) = it.read(user)? else { return None };
        Some((it.module[user].results[0], operands))
    };
    let with_bias = |value: Value| {
        let (sum, operands) = next(value)?;
        (operands[0] == value && it.constant_of(operands[1])?.shape() == [columns])
            .then_some((sum, [value, operands[1]]))
    };
    with_bias(product).or_else(|| with_bias(next(product)?.0))
}
