//! `clear-unread-rows`: finds the tokens of a batch of sequences that no result depends on, such as padding that
//! attention and pooling both mask, and clears them before each product, which then skips them.

mod demand;
mod masks;
mod totality;

use hashbrown::{HashMap, HashSet};
use ir::{Block, Module, Op, Value};
use ops::families::contraction::{ClearRows, Linear};
use ops::families::graph::Const;
use ops::{Builder, Declaration, Extent, Mode};
use tensor::Result;

use self::demand::{Demands, Rows};
use self::masks::Reason;
use super::{Context, Replacements, for_each_body, is_pure, users_in};

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    for_each_body(module, |module, body| {
        let ops = module[body].ops.clone();
        let Some(first) = ops.iter().position(|&op| skips_zero_rows(module, op)) else { return Ok(()) };
        let (users, late) = (users_in(module, body), late_values(module, &ops[first..]));
        let mut plans = HashMap::new();
        Builder::rewrite(module, body, cx.target, Mode::Verbatim, |b, op| {
            if ops.last() == Some(&op) {
                let mut demands = Demands::find(b, &ops, &users, &late);
                let products = ops.iter().filter(|&&op| skips_zero_rows(b.module(), op));
                plans
                    .extend(products.filter_map(|&op| Some((op, demands.take(b.module()[op].operands[0])?))));
            }
            Ok(None)
        })?;
        if plans.is_empty() {
            return Ok(());
        }
        let masks = plans.values().flat_map(|rows| &rows.reasons).flat_map(|reason| reason.values());
        hoist(module, body, ops[first], masks.collect());
        insert(module, body, cx, &plans)
    })
}

fn skips_zero_rows(module: &Module, op: Op) -> bool {
    module[op].name == Linear::NAME
        && Linear::read(&module[op].attributes).is_ok_and(
            |Linear { depth, columns, bf16, pruned, .. }| {
                !bf16
                    && !pruned
                    && kernels::gemm::skips_zero_rows(usize::product(&depth), usize::product(&columns))
            },
        )
}

/// The results of `ops` that cannot be computed before the first of them.
fn late_values(module: &Module, ops: &[Op]) -> HashSet<Value> {
    let mut late = HashSet::new();
    for &op in ops {
        let data = &module[op];
        let can_move = data.name == Const::NAME
            || is_pure(module, op) && data.regions.is_empty() && data.name != Linear::NAME;
        if !can_move || data.operands.iter().any(|operand| late.contains(operand)) {
            late.extend(&data.results);
        }
    }
    late
}

/// Has the `wanted` values computed before the op `first`.
fn hoist(module: &mut Module, body: Block, first: Op, mut wanted: HashSet<Value>) {
    let mut ops = std::mem::take(&mut module[body].ops);
    let rest = ops.split_off(ops.iter().take_while(|&&op| op != first).count());
    let (moved, kept): (Vec<_>, Vec<_>) = rest.into_iter().rev().partition(|&op| {
        let is_wanted = module[op].results.iter().any(|result| wanted.contains(result));
        wanted.extend(module[op].operands.iter().filter(|_| is_wanted));
        is_wanted
    });
    ops.extend(moved.into_iter().rev().chain(kept.into_iter().rev()));
    module[body].ops = ops;
}

fn insert(module: &mut Module, body: Block, cx: &Context, plans: &HashMap<Op, Rows>) -> Result<()> {
    let (mut built, mut cleared) = (HashMap::new(), HashSet::new());
    Builder::rewrite(module, body, cx.target, Mode::Verbatim, |b, op| {
        let Some(Rows { length, reasons, .. }) = plans.get(&op) else { return Ok(None) };
        let (mut operands, mut tokens) = (vec![b.module()[op].operands[0]], Vec::new());
        for &reason in reasons {
            match reason {
                Reason::Token(token) => tokens.push(token),
                Reason::Mask(mask) => {
                    if !built.contains_key(&mask) {
                        built.insert(mask, mask.build(b)?);
                    }
                    operands.push(built[&mask]);
                }
            }
        }
        cleared.insert(b.op(ClearRows { tokens, length: length.unwrap_or(0) }, &operands)?);
        Ok(None)
    })?;
    // All later users take the cleared value, so that it can be made in place.
    let mut replacements = Replacements::default();
    for op in module[body].ops.clone() {
        replacements.apply(&mut module[op]);
        if module[op].results.first().is_some_and(|result| cleared.contains(result)) {
            replacements.insert(&module[op].operands, &module[op].results);
        }
    }
    Ok(())
}
