//! `symbol-dce`: drops the private symbols that no public one leads to.

use hashbrown::{HashMap, HashSet};
use ir::{Module, Op};
use tensor::Result;

use super::Context;

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    let (body, program) = (module.body(), &*module);
    let (mut unreached, mut pending) = (HashMap::new(), Vec::new());
    for &op in &program[body].ops {
        match program[op].symbol_name() {
            Some(name) if program[op].is_private() => drop(unreached.insert(name, op)),
            _ => pending.push(op),
        }
    }
    program.attributes.visit_symbols(&mut |name| pending.extend(unreached.remove(name)));
    while let Some(symbol) = pending.pop() {
        let mut visit = |op: Op| {
            program[op].attributes.visit_symbols(&mut |name| pending.extend(unreached.remove(name)));
        };
        visit(symbol);
        program[symbol].regions.iter().for_each(|&region| program.walk(region, &mut visit));
    }
    let dead: HashSet<_> = unreached.into_values().collect();
    module[body].ops.retain(|op| !dead.contains(op));
    dead.into_iter().for_each(|op| module.erase(op));
    Ok(())
}
