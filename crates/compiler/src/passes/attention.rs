//! `fuse-attention`: joins a product, the tile program that alone uses it, and a product that alone uses that.

use hashbrown::{HashMap, HashSet};
use ir::{Location, Module, Op, Value};
use kernels::tile::Step;
use ops::families::contraction::{Attend, Contract};
use ops::families::elementwise::Fused;
use ops::{Builder, Declaration, Extent, Mode, Values};
use tensor::{DType, Result};

use super::{Context, Users, for_each_body, users_in};

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    for_each_body(module, |module, body| {
        let (users, mut blocks, mut positions) = (users_in(module, body), vec![body], HashMap::new());
        module.walk(body, &mut |op| blocks.extend(&module[op].regions));
        for block in blocks {
            let ops = HashSet::<Op>::from_iter(module[block].ops.iter().copied());
            positions
                .extend(ops.iter().filter_map(|&op| Some((op, scores_position(module, &users, &ops, op)?))));
        }
        if positions.is_empty() {
            return Ok(());
        }
        // The two ops before are left dead.
        Builder::rewrite(module, body, cx.target, Mode::Verbatim, |b, op| {
            let Some((attend, operands, ops)) =
                positions.get(&op).and_then(|&position| joined(b, op, position))
            else {
                return Ok(None);
            };
            b.location = Location::fuse(ops.iter().map(|&op| &b.module()[op].location));
            b.op_results(attend, &operands).map(Some)
        })
    })
}

/// If `op` is the second product, which input of the program is the first.
fn scores_position(module: &Module, users: &Users, block: &HashSet<Op>, op: Op) -> Option<usize> {
    let private = |value: Value, name: &str| {
        let is_own = users[value].len() == 1 && module[value].ty.dtype() == Some(DType::F32);
        module.defining_op(value).filter(|op| is_own && block.contains(op) && module[*op].name == name)
    };
    (module[op].name == Contract::NAME).then_some(())?;
    let program = private(*module[op].operands.first()?, Fused::NAME)?;
    module[program].operands.iter().position(|&input| private(input, Contract::NAME).is_some())
}

fn joined(b: &Builder, op: Op, position: usize) -> Option<(Attend, Values, [Op; 3])> {
    let (second, last) = b.read::<Contract>(op)?;
    let (Fused { mut steps }, mut inputs) = b.producer(last[0])?;
    inputs.swap(0, position);
    for step in &mut steps {
        let Step::Apply(_, operands) = step else { continue };
        for operand in operands.iter_mut().filter(|operand| [0, position].contains(operand)) {
            *operand = position - *operand;
        }
    }
    // One query, as in decoding, has few scores, and its products have quicker ways of their own.
    (b.fact(inputs[0]).dims()?.last_chunk::<2>()?[0].known() != Some(1)).then_some(())?;
    let (first, mut operands) = b.producer::<Contract>(inputs[0])?;
    operands.extend([last[1]].into_iter().chain(inputs[1..].iter().copied()));
    let ops = [b.module().defining_op(inputs[0])?, b.module().defining_op(last[0])?, op];
    Some((Attend { first: first.equation, steps, second: second.equation }, operands, ops))
}
