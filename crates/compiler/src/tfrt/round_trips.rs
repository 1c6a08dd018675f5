//! Folds a tensor's way to TensorFlow and straight back.

use ir::{Module, OpData, Value};
use tensor::Result;

use crate::passes::{Context, Replacements, users_in};

const MOVE: &str = "tfd.move_dht_to_tft";
const CONVERT: &str = "tfd.convert_tft_to_dht";

/// Where both operands of a convert are the results of one move, the move's operands replace its results.
/// Moves and converts that nothing uses are dropped.
pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    let (mut ops, mut blocks, mut replacements) = (Vec::new(), vec![module.body()], Replacements::default());
    module.walk(module.body(), &mut |op| ops.push(op));
    for &op in &ops {
        replacements.apply(&mut module[op]);
        blocks.extend(&module[op].regions);
        if let Some(originals) = originals(module, &module[op]) {
            replacements.insert(&module[op].results, originals);
        }
    }

    let (users, mut dropped) = (users_in(module, module.body()), hashbrown::HashSet::new());
    for &op in ops.iter().rev().filter(|&&op| [MOVE, CONVERT].contains(&&*module[op].name)) {
        if module[op].results.iter().flat_map(|&result| &users[result]).all(|user| dropped.contains(user)) {
            dropped.insert(op);
        }
    }
    blocks.into_iter().for_each(|block| module[block].ops.retain(|op| !dropped.contains(op)));
    Ok(())
}

fn originals<'m>(module: &'m Module, convert: &OpData) -> Option<&'m [Value]> {
    let moved = &module[module.defining_op(*convert.operands.first()?)?];
    let is_round_trip =
        convert.name == CONVERT && moved.name == MOVE && convert.operands[..] == moved.results[..];
    (is_round_trip && module.types(&moved.operands) == module.types(&convert.results))
        .then_some(&moved.operands)
}
