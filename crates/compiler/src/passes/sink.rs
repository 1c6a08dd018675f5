//! `sink-reshapes`: moves the reshaping of a product's result past the elementwise ops that follow, which can
//! then join the product. A `Conv1D`, for one, has a `Squeeze` before its bias.

use hashbrown::HashSet;
use ir::{Module, Op, Value};
use ops::families::contraction::Contract;
use ops::families::convolution::Convolve;
use ops::families::elementwise::Elementwise;
use ops::families::shape::{ExpandDims, Reshape, Squeeze, reshaped_from};
use ops::{Builder, Declaration, Extent, Mode, Values};
use tensor::{DType, Result};

use super::{Context, Users, for_each_body, users_in};

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    for_each_body(module, |module, body| {
        let (users, mut movable, mut moved) = (users_in(module, body), HashSet::new(), HashSet::new());
        module.walk(body, &mut |op| movable.extend(can_move(module, &users, op).then_some(op)));
        Builder::rewrite(module, body, cx.target, Mode::Simplify, |b, op| {
            let data = &b.module()[op];
            let (name, attributes, operands) =
                (data.name.clone(), data.attributes.clone(), data.operands.clone());
            if let Some(def) = ops::find(&name)
                .filter(|_| [ExpandDims::NAME, Squeeze::NAME, Reshape::NAME].contains(&&*name))
            {
                // It may undo a reshaping that has just arrived.
                let follows = reshaped_from(b, operands[0]).is_some_and(|source| moved.contains(&source));
                return follows.then(|| b.build(def, &attributes, &operands)).transpose();
            }
            let is_product = |source: &Value| moved.contains(source) || is_product(b, *source);
            let found =
                operands.iter().find_map(|&view| Some((view, reshaped_from(b, view).filter(is_product)?)));
            let Some((view, source)) = found.filter(|_| movable.contains(&op)) else { return Ok(None) };
            let operands = operands.iter().map(|&operand| before_reshaping(b, operand, view, source));
            let Some(operands) = operands.collect::<Result<Option<Values>>>()? else { return Ok(None) };
            let result = b.build(&Elementwise::DEF, &attributes, &operands)?[0];
            moved.insert(result);
            reshape_like(b, result, view)
        })
    })
}

/// One of integers counts with the few steps that scale its sums.
fn is_product(b: &Builder, value: Value) -> bool {
    let steps = std::iter::successors(Some(value), |&value| Some(b.producer::<Elementwise>(value)?.1[0]));
    steps.take(6).any(|step| {
        let name = b.module().defining_op(step).map(|op| &*b.module()[op].name);
        matches!(name, Some(Convolve::NAME | Contract::NAME))
            && (step == value || b.dtype(step) == DType::I32)
    })
}

/// Whether `op`, and all others that share its main operands, work on each element alone. If only some moved,
/// a run that could be fused, such as a norm, would be cut in two.
fn can_move(module: &Module, users: &Users, op: Op) -> bool {
    let dims = |value: Value| module[value].ty.shape()?.dims();
    let is_vector =
        |value: Value| dims(value).is_some_and(|dims| dims.iter().rev().skip(1).all(|&dim| dim == Some(1)));
    let is_plain = |&op: &Op| {
        let data = &module[op];
        data.name == Elementwise::NAME
            && Elementwise::read(&data.attributes).is_ok_and(|op| !op.operation.is_row_reduction())
            && data.operands.iter().all(|&x| is_vector(x) || data.results.iter().all(|&y| dims(x) == dims(y)))
    };
    let fuses_whole = |&x: &Value| {
        // Looking at all users of a value that has many would take quadratic time.
        const MAX_USERS: usize = 8;
        let mut users = users[x].iter().take(MAX_USERS);
        is_vector(x) || users.all(|user| module[*user].name != Elementwise::NAME || is_plain(user))
    };
    is_plain(&op) && module[op].operands.iter().all(fuses_whole)
}

/// What goes with `source` as `operand` goes with `view`, which is a reshaping of that.
fn before_reshaping(b: &mut Builder, operand: Value, view: Value, source: Value) -> Result<Option<Value>> {
    let [Some(own), Some(after), Some(before)] = [operand, view, source].map(|value| b.fact(value).dims())
    else {
        return Ok(None);
    };
    if own != after {
        let is_row = own.iter().rev().skip(1).all(|dim| dim.known() == Some(1))
            && own.len() <= after.len()
            && own.last().is_none_or(|dim| {
                dim.known() == Some(1) || [after, before].iter().all(|dims| dims.last() == Some(dim))
            });
        return Ok((is_row && own.len() <= before.len()).then_some(operand));
    }
    if let Some(other) = reshaped_from(b, operand).filter(|&other| b.fact(other).dims() == Some(before)) {
        return Ok(Some(other));
    }
    if let Some((Squeeze { squeeze_dims }, _)) = b.producer(view)
        && let [axis] = squeeze_dims[..]
    {
        let axis = b.integer(axis);
        return b.op(ExpandDims {}, &[operand, axis]).map(Some);
    }
    let sizes: Vec<_> = before.iter().map(|dim| dim.value().unwrap_or(-1)).collect();
    if sizes.contains(&0) || sizes.iter().filter(|&&size| size < 0).count() > 1 {
        return Ok(None);
    }
    let sizes = b.integers(&sizes)?;
    b.op(Reshape {}, &[operand, sizes]).map(Some)
}

/// Applies to `x` the op that defines `view`.
fn reshape_like(b: &mut Builder, x: Value, view: Value) -> Result<Option<Values>> {
    let Some(data) = b.module().defining_op(view).map(|op| &b.module()[op]) else { return Ok(None) };
    let (def, attributes, mut operands) =
        (ops::find(&data.name), data.attributes.clone(), data.operands.clone());
    operands[0] = x;
    b.location = data.location.clone();
    def.map(|def| b.build(def, &attributes, &operands)).transpose()
}
