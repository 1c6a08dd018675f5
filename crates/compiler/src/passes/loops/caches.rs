//! A value that grows along an inner axis, as a cache of keys and values does, is carried with that axis first.
//! It then grows in place, and the products that read it take the transpose in their stride.

use ir::{Block, Value};
use ops::Declaration;
use ops::families::contraction::Contract;
use ops::families::control::{Yield, yielded};
use ops::families::join::ConcatV2;
use ops::families::permute::Transpose;
use tensor::{Result, Tensor};

use super::Loop;
use crate::passes::Replacements;

pub fn lay_out(it: &mut Loop) -> Result<bool> {
    let mut has_changed = false;
    for index in 0..it.module[it.op].operands.len() {
        if let Some((axis, rank)) = growing_axis(it, index) {
            move_axis(it, index, axis, rank)?;
            has_changed = true;
        }
    }
    Ok(has_changed)
}

/// Also gives the value's rank. The last axis is left alone, since rows must stay contiguous.
fn growing_axis(it: &Loop, index: usize) -> Option<(usize, usize)> {
    let module = &*it.module;
    let (old, new) = (module[it.body].arguments[index], yielded(module, it.body)[index]);
    let &[first, added, axis] = &it.producer::<ConcatV2>(new)?.1[..] else { return None };
    let (axis, rank) = (it.axis(axis, old)?, it.rank(old)?);
    let users = |name| it.users[new].iter().filter(|&&user| module[user].name == name).count();
    let is_cache = first == old
        && it.users[old].len() == 1
        && it.users[module[it.condition].arguments[index]].is_empty()
        && it.rank(added) == Some(rank)
        && users(Yield::NAME) == 1
        && users(Contract::NAME) + 1 == it.users[new].len();
    (is_cache && (1..rank - 1).contains(&axis)).then_some((axis, rank))
}

fn move_axis(it: &mut Loop, index: usize, axis: usize, rank: usize) -> Result<()> {
    let forth = Vec::from_iter(
        [axis].into_iter().chain((0..rank).filter(|&other| other != axis)).map(|axis| axis as i64),
    );
    let back = Vec::from_iter((1..=axis).chain([0]).chain(axis + 1..rank).map(|axis| axis as i64));
    let transpose = |it: &mut Loop, block: Block, x: Value, order: &[i64]| {
        it.integers(block, order).map(|order| it.apply(block, Transpose {}, &[x, order]))
    };
    let first = it.module[it.op].operands[index];
    it.module[it.op].operands[index] = transpose(it, it.around, first, &forth)?;

    let (old, scratch) = (yielded(it.module, it.body)[index], it.module.add_block([]));
    let Some(concat) = it.module.defining_op(old) else { return Ok(()) };
    let [cache, added] = [0, 1].map(|operand| it.module[concat].operands[operand]);
    let operands =
        [cache, transpose(it, scratch, added, &forth)?, it.constant(scratch, Tensor::scalar(0_i32))];
    let grown = it.apply(scratch, ConcatV2 {}, &operands);
    let mut replacements = Replacements::default();
    replacements.insert(&[old], &[transpose(it, scratch, grown, &back)?]);
    it.insert_before(concat, scratch);
    it.module[it.body].ops.retain(|&op| op != concat);
    replacements.apply_within(it.module, it.body);
    it.terminator().operands[index] = grown;

    // The loop gets a new result, so that the old one can be replaced wherever it is used.
    let result = it.module[it.op].results[index];
    let moved = it.module.add_result(it.op, it.module[result].ty.clone());
    it.module[it.op].results.swap_remove(index);
    it.module[moved].origin = ir::Origin::Result(it.op, index);
    let restored = transpose(it, scratch, moved, &back)?;
    it.replacements.insert(&[result], &[restored]);
    it.after.append(&mut it.module[scratch].ops);
    Ok(())
}
