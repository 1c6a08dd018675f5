//! `dce`: drops ops that write nothing and whose results are unused, and frees what they hold.

use cranelift_entity::SecondaryMap;
use ir::{Block, Module, Value};
use ops::Effects;
use tensor::Result;

use super::Context;

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    sweep(module, module.body(), &mut SecondaryMap::new());
    Ok(())
}

/// Goes backwards, so that each op is seen after all of its users.
fn sweep(module: &mut Module, block: Block, is_used: &mut SecondaryMap<Value, bool>) {
    let mut kept = Vec::new();
    for op in std::mem::take(&mut module[block].ops).into_iter().rev() {
        let data = &module[op];
        let is_terminator = kept.is_empty();
        let may_write = ops::find(&data.name).is_none_or(|def| def.effects == Effects::Write);
        if is_terminator || may_write || data.results.iter().any(|&result| is_used[result]) {
            data.operands.iter().for_each(|&operand| is_used[operand] = true);
            data.regions.clone().into_iter().for_each(|region| sweep(module, region, is_used));
            kept.push(op);
        } else {
            module.erase(op);
        }
    }
    kept.reverse();
    module[block].ops = kept;
}
