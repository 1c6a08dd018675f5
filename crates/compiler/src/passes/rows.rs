//! `slice-batches`: puts each long run of ops that treat the rows of a batch apart in a region, which the machine
//! may run a slice of the batch at a time. A thread then takes its slice through all of those ops without meeting
//! another, and what lies between them stays in its cache.

use std::mem::take;

use hashbrown::HashSet;
use indexmap::IndexSet;
use ir::{Attributes, Block, Location, Module, Name, Op, OpData, Value};
use ops::families::control::{Flow, RowsRegion, Yield};
use ops::families::graph::Const;
use ops::families::product::EPILOGUE;
use ops::{Behavior, Declaration, Effects, Fact, Work};
use tensor::{Result, Shape};

use super::hoist::is_pure;
use super::{Context, Replacements, Users, captured, for_each_body, users_in};
use crate::schedule::constant_behind;

/// What one op reads and writes for a slice should stay in L2 beside a block of weights.
const SLICE_BYTES: usize = 256 << 10;
/// A product needs about this many rows to hide the fetching of weights that are in no cache of its core.
const ROWS_THAT_HIDE_WEIGHTS: usize = 96;
const FEWEST_PRODUCT_ROWS: usize = 12;
/// A slice should take long enough to repay its set-up, in arithmetic operations for each of its ops.
const OPERATIONS_PER_OP: usize = 100_000;
/// Weights of up to this size, used on every trip of a loop, come quickly enough from the shared cache.
const LOOP_WEIGHT_BYTES: usize = 4 << 20;

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    for_each_body(module, |module, body| {
        let (users, mut replacements) = (users_in(module, body), Replacements::default());
        let mut blocks = vec![(body, false)];
        while let Some((block, in_loop)) = blocks.pop() {
            for &op in &module[block].ops {
                let Some(flow @ (Flow::If | Flow::Case | Flow::While)) = Flow::of(module, op) else {
                    continue;
                };
                blocks.extend(
                    module[op].regions.iter().map(|&region| (region, in_loop || flow == Flow::While)),
                );
            }
            for (before, run, after) in find_runs(module, block) {
                let ops = [before, run.finish(module, &users, &mut replacements, in_loop), after].concat();
                module[block].ops.extend(ops);
            }
        }
        replacements.apply_within(module, body);
        Ok(())
    })
}

/// Takes the ops out of a block, and gives each run with the ops that go before it and after it.
fn find_runs(module: &mut Module, block: Block) -> Vec<(Vec<Op>, Run, Vec<Op>)> {
    let mut runs = Vec::new();
    let ((mut before, mut run, mut after), mut late) =
        (<(Vec<_>, Run, Vec<_>)>::default(), HashSet::<Value>::new());
    let mut has_late_effect = false;
    for op in std::mem::take(&mut module[block].ops) {
        let inputs = captured(module, op);
        let is_late = inputs.iter().any(|value| late.contains(value));
        if !is_late && !run.would_coarsen(module, op) && run.try_add(module, op) {
            continue;
        }
        let (depends, mut next) =
            (is_late || inputs.iter().any(|value| run.values.contains(value)), Run::default());
        if depends && product_rows(module, &module[op]).is_some() && next.try_add(module, op) {
            runs.push((take(&mut before), std::mem::replace(&mut run, next), take(&mut after)));
            (late, has_late_effect) = (HashSet::new(), false);
            continue;
        }
        let is_pure = is_pure(module, op) || module[op].name == Const::NAME;
        let only_reads = ops::find(&module[op].name)
            .is_some_and(|def| matches!(def.effects, Effects::Read | Effects::Check));
        if !depends && (is_pure || only_reads && !has_late_effect) || run.ops.is_empty() {
            before.push(op);
        } else {
            late.extend(&module[op].results);
            has_late_effect |= !is_pure;
            after.push(op);
        }
    }
    runs.push((before, run, after));
    runs
}

#[derive(Default)]
struct Run {
    ops: Vec<Op>,
    values: HashSet<Value>,
    /// The operands from outside, which are sliced or else shared by all slices.
    sliced: IndexSet<Value>,
    shared: IndexSet<Value>,
}

/// The shape of a value in a batch of one, if the rest of it is known.
fn row_shape(module: &Module, value: Value) -> Option<Shape> {
    let dims = module[value].ty.shape()?.dims()?.get(1..)?;
    [Some(1)].iter().chain(dims).copied().collect()
}

/// For a product with packed weights, its rows in a batch of one.
fn product_rows(module: &Module, op: &OpData) -> Option<usize> {
    op.attributes.get(EPILOGUE)?;
    Some(Work::elements(row_shape(module, *op.results.first()?)?.split_last()?.1).max(1))
}

fn bytes(module: &Module, value: Value, shape: &[usize]) -> usize {
    module[value].ty.dtype().map_or(0, |dtype| dtype.size()).saturating_mul(Work::elements(shape))
}

impl Run {
    fn try_add(&mut self, module: &Module, op: Op) -> bool {
        let data = &module[op];
        let Some(Behavior::Primitive(hooks)) = ops::find(&data.name).map(|def| &def.behavior) else {
            return false;
        };
        let fact = |&value: &Value| match constant_behind(module, value)
            .map(|op| Const::read(&module[op].attributes))
        {
            Some(Ok(constant)) => Fact::of_constant(constant.value),
            _ => Fact::of_type(&module[value].ty),
        };
        let Some(by_rows) =
            (hooks.by_rows)(&data.attributes, &Vec::from_iter(data.operands.iter().map(fact)))
        else {
            return false;
        };
        let has_rows = |&value: &Value| {
            row_shape(module, value).is_some()
                && module[value].ty.dtype().is_some_and(|dtype| dtype.is_plain())
        };
        let suits = |(value, &is_sliced): (&Value, &bool)| match is_sliced {
            true => {
                has_rows(value) && constant_behind(module, *value).is_none() && !self.shared.contains(value)
            }
            false => !self.values.contains(value) && !self.sliced.contains(value),
        };
        let is_mixed = |(value, is_sliced)| {
            data.operands.iter().zip(&by_rows).any(|other| other.0 == value && other.1 != is_sliced)
        };
        let operands = || data.operands.iter().zip(&by_rows);
        if !by_rows.contains(&true)
            || !operands().all(suits)
            || operands().any(is_mixed)
            || !data.results.iter().all(has_rows)
        {
            return false;
        }
        for (&value, &is_sliced) in operands().filter(|(value, _)| !self.values.contains(*value)) {
            if is_sliced {
                self.sliced.insert(value)
            } else {
                self.shared.insert(value)
            };
        }
        self.values.extend(&data.results);
        self.ops.push(op);
        true
    }

    /// A classifier after convolutions has one row for each image, and would ask for far larger slices than they do.
    fn would_coarsen(&self, module: &Module, op: Op) -> bool {
        let rows = |op: Op| product_rows(module, &module[op]);
        rows(op) == Some(1) && self.ops.iter().rev().find_map(|&op| rows(op)) > Some(1)
    }

    /// The region, or the ops themselves if they are not worth one.
    fn finish(
        self,
        module: &mut Module,
        users: &Users,
        replacements: &mut Replacements,
        in_loop: bool,
    ) -> Vec<Op> {
        let members = HashSet::<Op>::from_iter(self.ops.iter().copied());
        let results = self.ops.iter().flat_map(|&op| module[op].results.iter().copied());
        let results =
            Vec::from_iter(results.filter(|&value| users[value].iter().any(|user| !members.contains(user))));
        let Some(sizes) = self.sizes(module, &results, in_loop) else { return self.ops };

        let (region, location) =
            (module.add_block([]), Location::fuse(self.ops.iter().map(|&op| &module[op].location)));
        // The values inside are new, so that the old ones can be replaced everywhere else.
        let mut copier = super::outline::Copier::new(region);
        self.shared.iter().for_each(|&value| copier.map(value, value));
        self.ops.iter().for_each(|&op| _ = copier.copy(module, op));
        let yielded = Vec::from_iter(results.iter().map(|&value| copier.value(module, value)));
        module.append(
            region,
            OpData::new(Yield::NAME, &yielded, Attributes::default(), Location::Unknown),
            [],
        );
        let shared = self.shared.iter().filter(|&&value| constant_behind(module, value).is_none());
        let operands = Vec::from_iter(self.sliced.iter().chain(shared).copied());
        let data = OpData::new(Name::new_static(RowsRegion::NAME), &operands, sizes.write(), location);
        let op = module.add_op(data, module.types(&results));
        module[op].regions.push(region);
        replacements.insert(&results, &module[op].results);
        self.ops.into_iter().for_each(|old| module.erase(old));
        vec![op]
    }

    fn sizes(&self, module: &Module, results: &[Value], in_loop: bool) -> Option<RowsRegion> {
        let is_sliced = |value: &Value| self.values.contains(value) || self.sliced.contains(value);
        let shape = |value: &Value| match is_sliced(value) {
            true => row_shape(module, *value),
            false => module[*value].ty.shape()?.to_shape(),
        };
        let row_bytes = |values: &[Value]| {
            values
                .iter()
                .filter(|value| is_sliced(value))
                .filter_map(|value| Some(bytes(module, *value, &shape(value)?)))
                .fold(0, usize::saturating_add)
        };
        let (mut operations, mut widest, mut written, mut products) = (0_usize, 1, 0_usize, Vec::new());
        for data in self.ops.iter().map(|&op| &module[op]) {
            let shapes = |values: &[Value]| values.iter().map(shape).collect::<Option<Vec<_>>>();
            let (operands, outputs) = (shapes(&data.operands)?, shapes(&data.results)?);
            let Behavior::Primitive(hooks) = &ops::find(&data.name)?.behavior else { return None };
            let counted =
                if let Some(Work::Vector(count)) = (hooks.work)(&data.attributes, &operands, &outputs) {
                    count
                } else {
                    0
                };
            let moved = row_bytes(&data.operands).saturating_add(row_bytes(&data.results));
            operations = operations.saturating_add(counted.max(moved));
            (widest, written) = (widest.max(moved), written.saturating_add(row_bytes(&data.results)));
            if let Some(rows) = product_rows(module, data) {
                products.push((rows, bytes(module, data.operands[1], &operands[1])));
            }
        }
        // The results are copied together, which must be little beside what stays inside. In a loop even one
        // product gains, since each thread then keeps its rows of the state from trip to trip.
        let (least_products, most_copied) = if in_loop { (1, written / 2) } else { (2, written / 4) };
        (products.len() >= least_products && !results.is_empty() && row_bytes(results) <= most_copied)
            .then_some(())?;
        let weights: usize = products.iter().map(|product| product.1).sum();
        let are_cached = weights <= if in_loop { LOOP_WEIGHT_BYTES } else { SLICE_BYTES };
        let needed = |&(rows, weights): &(usize, usize)| {
            (if are_cached || weights <= SLICE_BYTES / 16 {
                FEWEST_PRODUCT_ROWS
            } else {
                ROWS_THAT_HIDE_WEIGHTS
            })
            .div_ceil(rows)
        };
        let fewest = products
            .iter()
            .map(needed)
            .max()?
            .max((OPERATIONS_PER_OP * self.ops.len()).div_ceil(operations.max(1)));
        let most =
            if weights > SLICE_BYTES && in_loop { ROWS_THAT_HIDE_WEIGHTS } else { SLICE_BYTES / widest };
        Some(RowsRegion { sliced: self.sliced.len(), fewest, most: most.max(fewest) })
    }
}
