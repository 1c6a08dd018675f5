//! `hoist-invariant-ops`: does at load time the work that no request can change, and that `fold-constants` leaves:
//! ops whose sizes depend on their data, ops on lists, and whole loops.

use hashbrown::HashSet;
use indexmap::IndexSet;
use ir::{Attributes, Block, Location, Module, Op, OpData, Value};
use ops::families::control::{Dead, Flow, Yield};
use ops::families::graph::Const;
use ops::{Behavior, Declaration, Effects};
use tensor::{Result, Tensor, ensure};

use super::outline::Copier;
use super::users::captured;
use super::{Context, for_each_body};
use crate::schedule::constant_behind;
use crate::{Weights, pipeline};

/// Larger values are cheaper to compute than to keep.
const MAX_ELEMENTS: usize = 1 << 18;
/// Loading cannot be interrupted, so a longer loop is left to the requests.
const MAX_TRIPS: usize = 10_000;

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    let mut has_changed = false;
    for_each_body(module, |module, body| {
        let (invariant, wanted) = find(module, body);
        // What fails here is left to fail when it runs.
        let Some(Ok(tensors)) = (!wanted.is_empty()).then(|| evaluate(module, &invariant, &wanted, cx))
        else {
            return Ok(());
        };
        let mut constants = super::Replacements::default();
        for (&value, tensor) in wanted.iter().zip(tensors).filter(|pair| pair.1.len() <= MAX_ELEMENTS) {
            let data = OpData::new(Const::NAME, &[], Const { value: tensor }.write(), Location::Unknown);
            let constant = module.add_op(data, [module[value].ty.clone()]);
            module[body].ops.insert(0, constant);
            constants.insert(&[value], &module[constant].results);
            has_changed = true;
        }
        constants.apply_within(module, body);
        Ok(())
    })?;
    if has_changed { super::run(module, &["fold-constants", "cse", "dce"], cx) } else { Ok(()) }
}

/// The ops that depend on constants alone, and those of their results that others use.
fn find(module: &Module, body: Block) -> (Vec<Op>, Vec<Value>) {
    let (mut invariant, mut known, mut wanted) = (Vec::new(), HashSet::<Value>::new(), IndexSet::new());
    let is_small = |&value: &Value| {
        let dims = module[value].ty.shape().and_then(|shape| shape.dims()).unwrap_or_default();
        dims.iter().flatten().fold(1, |count: usize, &dim| count.saturating_mul(dim)) <= MAX_ELEMENTS
    };
    for &op in module[body].ops.iter().filter(|&&op| module[op].name != Const::NAME) {
        let inputs = captured(module, op);
        let is_known = |&value: &Value| known.contains(&value) || constant_behind(module, value).is_some();
        if inputs.iter().all(is_known) && is_pure(module, op) && module[op].results.iter().all(is_small) {
            known.extend(&module[op].results);
            invariant.push(op);
        } else {
            let is_plain =
                |&value: &Value| module[value].ty.dtype().is_some_and(|dtype| !dtype.holds_objects());
            wanted.extend(inputs.into_iter().filter(|value| known.contains(value) && is_plain(value)));
        }
    }
    (invariant, wanted.into_iter().collect())
}

pub(crate) fn is_pure(module: &Module, op: Op) -> bool {
    let data = &module[op];
    match Flow::of(module, op) {
        Some(_) => {
            let mut inner = data.regions.iter().flat_map(|&region| &module[region].ops);
            inner.all(|&op| module[op].name == Yield::NAME || is_pure(module, op))
        }
        None => ops::find(&data.name).is_some_and(|def| {
            def.effects == Effects::Pure
                && matches!(def.behavior, Behavior::Primitive(_))
                && def.name != Dead::NAME
        }),
    }
}

fn evaluate(module: &Module, ops: &[Op], wanted: &[Value], cx: &Context) -> Result<Vec<Tensor>> {
    let mut excerpt = module.clone();
    let (top, body) = (excerpt.body(), excerpt.add_block([]));
    let mut copier = Copier::new(body);
    ops.iter().for_each(|&op| _ = copier.copy(&mut excerpt, op));
    let results = Vec::from_iter(wanted.iter().map(|&value| copier.value(&mut excerpt, value)));
    excerpt.append(body, OpData::new(Module::RETURN, &results, Attributes::default(), Location::Unknown), []);
    excerpt[top].ops.clear();
    excerpt.add_function("invariants", body);
    super::run(&mut excerpt, &["dce", "infer-shapes"], cx)?;
    let trips = std::cell::Cell::new(0);
    let count_trip = || {
        ensure!(trips.replace(trips.get() + 1) < MAX_TRIPS, "the loop is too long to run while loading");
        Ok(())
    };
    let executable = pipeline::load(excerpt, "invariants", cx, &Weights::default(), &Default::default())?;
    executable.run_until(&[], cx.target.threads, &count_trip)
}
