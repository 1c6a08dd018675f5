//! `dce`: drops ops that write nothing and whose results are unused, and frees what they hold. Branches and
//! loops lose the results that nothing needs, even where a loop feeds them to itself.

use cranelift_entity::SecondaryMap;
use ir::{Block, Module, Op, Origin, Value};
use ops::families::control::{Flow, yielded};
use tensor::Result;

use super::Context;

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    let mut liveness = Liveness::default();
    liveness.find_roots(module, module.body(), None);
    liveness.propagate(module);
    sweep(module, module.body(), &liveness);
    Ok(())
}

#[derive(Default)]
struct Liveness {
    ops: SecondaryMap<Op, bool>,
    values: SecondaryMap<Value, bool>,
    /// The branch or loop that each block belongs to.
    owners: SecondaryMap<Block, Option<Op>>,
    pending: Vec<Value>,
}

impl Liveness {
    /// Keeps the ops that write, and says whether there are any. The results of `owner` are not yet needed.
    fn find_roots(&mut self, module: &Module, block: Block, owner: Option<Op>) -> bool {
        self.owners[block] = owner;
        let mut writes = false;
        for (position, &op) in module[block].ops.iter().enumerate() {
            let (data, is_last) = (&module[op], position + 1 == module[block].ops.len());
            let flow = Flow::of(module, op).map(|_| op);
            let inner = data
                .regions
                .iter()
                .fold(false, |writes, &region| self.find_roots(module, region, flow) | writes);
            let may_write = || ops::find(&data.name).is_none_or(|def| def.effects.must_run());
            if is_last && owner.is_some() {
                self.ops[op] = true;
            } else if if flow.is_some() { inner } else { is_last || may_write() } {
                self.keep(module, op);
                writes = true;
            }
        }
        writes
    }

    fn keep(&mut self, module: &Module, op: Op) {
        if !std::mem::replace(&mut self.ops[op], true) {
            self.pending.extend(match Flow::of(module, op) {
                Some(Flow::While) => yielded(module, module[op].regions[0]),
                _ => &module[op].operands,
            });
        }
    }

    fn propagate(&mut self, module: &Module) {
        while let Some(value) = self.pending.pop() {
            if std::mem::replace(&mut self.values[value], true) {
                continue;
            }
            let (op, index) = match module[value].origin {
                Origin::Result(op, index) => (op, index),
                Origin::Argument(block, index) => {
                    self.pending.extend(self.owners[block].map(|owner| module[owner].results[index]));
                    continue;
                }
            };
            self.keep(module, op);
            let (data, yields) = (&module[op], |&region: &Block| yielded(module, region)[index]);
            match Flow::of(module, op) {
                Some(Flow::While) => self.pending.extend([data.operands[index], yields(&data.regions[1])]),
                Some(_) => self.pending.extend(data.regions.iter().map(yields)),
                None => {}
            }
        }
    }
}

fn sweep(module: &mut Module, block: Block, liveness: &Liveness) {
    let (kept, dead): (Vec<_>, Vec<_>) =
        std::mem::take(&mut module[block].ops).into_iter().partition(|&op| liveness.ops[op]);
    dead.into_iter().for_each(|op| module.erase(op));
    for &op in &kept {
        if let Some(flow) = Flow::of(module, op) {
            let needed: Vec<_> = module[op].results.iter().map(|&result| liveness.values[result]).collect();
            narrow(module, op, flow, &needed);
        }
        module[op].regions.clone().into_iter().for_each(|region| sweep(module, region, liveness));
    }
    module[block].ops = kept;
}

/// Leaves a branch or a loop only the `needed` ones of its values.
fn narrow(module: &mut Module, op: Op, flow: Flow, needed: &[bool]) {
    let filter = |values: &[Value]| {
        Vec::from_iter(values.iter().zip(needed).filter(|pair| *pair.1).map(|pair| *pair.0))
    };
    module[op].results = filter(&module[op].results).into();
    for (index, result) in module[op].results.clone().into_iter().enumerate() {
        module[result].origin = Origin::Result(op, index);
    }
    if flow == Flow::While {
        module[op].operands = filter(&module[op].operands).into();
    }
    for (position, region) in module[op].regions.clone().into_iter().enumerate() {
        module[region].arguments = filter(&module[region].arguments);
        for (index, argument) in module[region].arguments.clone().into_iter().enumerate() {
            module[argument].origin = Origin::Argument(region, index);
        }
        if let Some(&terminator) = module[region].ops.last().filter(|_| (flow, position) != (Flow::While, 0))
        {
            module[terminator].operands = filter(&module[terminator].operands).into();
        }
    }
}
