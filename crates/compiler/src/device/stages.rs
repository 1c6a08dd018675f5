//! Orders a block as stages that alternate between the host and the device. Each op goes as early as it can, so the
//! device's stages are as few and as large as they can be.

use hashbrown::{HashMap, HashSet};
use ir::{Block, Module, Op, Value};
use ops::Work;

use super::Placement;
use super::eligible::{Eligible, shaping_operands};
use crate::passes::{captured, is_pure};
use crate::schedule::constant_behind;
use crate::schedule::cost::{Estimate, guessed_shape};

/// Rough figures for a GPU on PCIe, against one core.
const LAUNCH_NANOS: u64 = 50_000;
const BYTES_PER_NANO: usize = 8;
const SPEED_UP: u64 = 20;

/// The host's are at even places.
pub type Stages = Vec<Vec<Op>>;

pub fn of(module: &Module, block: Block, eligible: &Eligible, placement: Placement) -> Stages {
    let mut kept_back = HashSet::new();
    loop {
        let (stages, count) = (order(module, block, eligible, &kept_back), kept_back.len());
        for cluster in stages.iter().skip(1).step_by(2).filter(|_| placement == Placement::Auto) {
            let (inner, others) =
                (HashSet::<Op>::from_iter(cluster.iter().copied()), module[block].ops.iter());
            let is_inner = |value: &Value| module.defining_op(*value).is_some_and(|op| inner.contains(&op));
            let inputs =
                cluster.iter().flat_map(|&op| module[op].operands.clone()).filter(|value| !is_inner(value));
            let outputs = others
                .filter(|op| !inner.contains(*op))
                .flat_map(|&op| captured(module, op))
                .filter(is_inner);
            let moved = HashSet::<Value>::from_iter(
                inputs.chain(outputs).filter(|&value| constant_behind(module, value).is_none()),
            );
            kept_back.extend(cluster.iter().filter(|_| !pays(module, cluster, moved.iter().copied())));
        }
        if kept_back.len() == count {
            return stages;
        }
    }
}

pub fn pays(module: &Module, ops: &[Op], moved: impl Iterator<Item = Value>) -> bool {
    let size = |value: Value| module[value].ty.dtype().map_or(0, |dtype| dtype.size());
    let bytes = moved
        .map(|value| Work::elements(&guessed_shape(module, value)).saturating_mul(size(value)))
        .fold(0, usize::saturating_add);
    let nanos = ops.iter().map(|&op| Estimate::of(module, op).total).fold(0, u64::saturating_add);
    nanos > LAUNCH_NANOS + (bytes / BYTES_PER_NANO) as u64 + nanos / SPEED_UP
}

fn order(module: &Module, block: Block, eligible: &Eligible, kept_back: &HashSet<Op>) -> Stages {
    let (mut stages, mut stage_of, mut last_effect) = (vec![Vec::new()], HashMap::<Value, usize>::new(), 0);
    for (position, &op) in module[block].ops.iter().enumerate() {
        let of = |value: &Value| stage_of.get(value).copied().unwrap_or(0);
        let operands = Vec::from_iter(captured(module, op).iter().map(of));
        let (earliest, follows) =
            (operands.iter().copied().max().unwrap_or(0), operands.iter().any(|stage| stage % 2 == 1));
        let stage = if position + 1 == module[block].ops.len() {
            (stages.len() - 1).next_multiple_of(2)
        } else if eligible.ops.contains(&op)
            && !kept_back.contains(&op)
            && (follows || !eligible.followers.contains(&op))
        {
            // What decides a shape must have come back to the host.
            shaping_operands(&module[op])
                .iter()
                .map(|value| of(value).next_multiple_of(2))
                .fold(earliest, usize::max)
                | 1
        } else if is_pure(module, op)
            || module[op].results.iter().any(|&result| constant_behind(module, result).is_some())
        {
            earliest.next_multiple_of(2)
        } else {
            last_effect = earliest.next_multiple_of(2).max(last_effect);
            last_effect
        };
        stages.resize(stages.len().max(stage + 1), Vec::new());
        stages[stage].push(op);
        stage_of.extend(module[op].results.iter().map(|&result| (result, stage)));
    }
    stages
}
