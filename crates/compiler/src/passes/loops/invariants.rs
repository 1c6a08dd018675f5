//! What is the same on every trip is computed once, before the loop, and only if the loop will run.

use hashbrown::HashSet;
use ir::{Op, Value};
use ops::families::control::{Dead, yielded};
use tensor::Result;

use super::Loop;
use crate::passes::hoist::is_pure;
use crate::passes::outline::Copier;
use crate::passes::{Replacements, captured};

pub fn hoist(it: &mut Loop) -> Result<bool> {
    let module = &*it.module;
    let tests = module[it.condition].ops[..module[it.condition].ops.len() - 1].to_vec();
    let mut varying = HashSet::<Value>::from_iter(module[it.body].arguments.iter().copied());
    let is_invariant = |&op: &Op| {
        let is_invariant =
            is_pure(module, op) && !captured(module, op).iter().any(|value| varying.contains(value));
        varying.extend(module[op].results.iter().filter(|_| !is_invariant));
        is_invariant
    };
    let (hoisted, staying): (Vec<Op>, Vec<Op>) = module[it.body].ops.iter().copied().partition(is_invariant);
    if hoisted.is_empty() || !tests.iter().all(|&op| is_pure(module, op)) {
        return Ok(false);
    }
    let values = Vec::from_iter(hoisted.iter().flat_map(|&op| module[op].results.iter().copied()));

    let mut copier = Copier::new(it.around);
    module[it.condition]
        .arguments
        .iter()
        .zip(&module[it.op].operands)
        .for_each(|(&old, &first)| copier.map(old, first));
    tests.into_iter().for_each(|op| _ = copier.copy(it.module, op));
    let will_run = copier.value(it.module, yielded(it.module, it.condition)[0]);
    let [once, never] = [(); 2].map(|()| it.module.add_block([]));
    (it.module[once].ops, it.module[it.body].ops) = (hoisted, staying);
    let dtypes = Vec::from_iter(values.iter().map(|&value| it.dtype(value)));
    let absent =
        Vec::from_iter(dtypes.into_iter().map(|dtype| it.append(never, Dead { dtype }, &[], &[dtype])[0]));
    let results = it.branch(it.around, will_run, [(once, &values), (never, &absent)]);
    let mut replacements = Replacements::default();
    replacements.insert(&values, &results);
    replacements.apply_within(it.module, it.body);
    Ok(true)
}
