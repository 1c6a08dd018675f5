//! `tf-executor-to-functional-conversion`: unwraps graphs and islands.
//!
//! Nodes stand in topological order, so program order keeps all that their control edges said.

use ir::tf_executor::{FETCH, GRAPH, ISLAND, YIELD};
use ir::{Block, Module, Op, Type};
use tensor::{Result, ensure};

use super::Context;
use super::replacements::Replacements;

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    convert(module, module.body(), &mut Replacements::default())
}

fn convert(module: &mut Module, block: Block, replacements: &mut Replacements) -> Result<()> {
    let mut ops = Vec::new();
    lift(module, block, &mut ops, replacements)?;
    module[block].ops = ops;
    Ok(())
}

/// Moves the ops of `block`, its terminator too, to the end of `lifted`.
fn lift(
    module: &mut Module,
    block: Block,
    lifted: &mut Vec<Op>,
    replacements: &mut Replacements,
) -> Result<()> {
    for op in std::mem::take(&mut module[block].ops) {
        replacements.apply(&mut module[op]);
        let data = &module[op];
        if matches!(data.name.as_str(), GRAPH | ISLAND) {
            lift(module, data.regions[0], lifted, replacements)?;
            if let Some(terminator) = lifted.pop() {
                replacements.insert(&module[op].results, &module[terminator].operands);
                module.erase(terminator);
            }
            module.erase(op);
            continue;
        }
        let takes_control = data.operands.iter().any(|&operand| module[operand].ty == Type::CONTROL);
        ensure!(
            matches!(data.name.as_str(), FETCH | YIELD)
                || !(data.dialect() == "tf_executor" || takes_control),
            Unimplemented,
            "{}: {} has no meaning outside a graph, so the graph cannot become a function",
            data.location,
            data.name
        );
        data.regions.clone().into_iter().try_for_each(|region| convert(module, region, replacements))?;
        lifted.push(op);
    }
    Ok(())
}
