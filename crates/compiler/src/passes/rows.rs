//! `slice-batches`: puts each long run of ops that treat the rows of a batch apart in a region, which the machine
//! may run a slice of the batch at a time. A thread then takes its slice through all of those ops without meeting
//! another, and what lies between them stays in its cache.

use hashbrown::HashSet;
use indexmap::IndexSet;
use ir::{Attributes, Location, Module, Name, Op, OpData, Value};
use ops::families::control::{RowsRegion, Yield};
use ops::families::graph::Const;
use ops::families::product::EPILOGUE;
use ops::{Behavior, Declaration, Fact, Work};
use tensor::{Result, Shape};

use super::{Context, Replacements, Users, captured, for_each_body, users_in};
use crate::schedule::constant_behind;

/// What one op reads and writes for a slice should stay in L2 beside a block of weights.
const SLICE_BYTES: usize = 256 << 10;
/// A product needs about this many rows to hide the fetching of weights that are in no cache of its core.
const ROWS_THAT_HIDE_WEIGHTS: usize = 96;
const FEWEST_PRODUCT_ROWS: usize = 12;
/// A slice should take long enough to repay its set-up, in arithmetic operations for each of its ops.
const OPERATIONS_PER_OP: usize = 100_000;

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    for_each_body(module, |module, body| {
        let (users, mut replacements) = (users_in(module, body), Replacements::default());
        let (mut run, ops) = (Run::default(), std::mem::take(&mut module[body].ops));
        let mut done = Vec::new();
        for op in ops {
            let depends = captured(module, op).iter().any(|value| run.values.contains(value));
            let is_pure = ops::find(&module[op].name).is_some_and(|def| def.effects == ops::Effects::Pure);
            if !run.would_coarsen(module, op) && run.try_add(module, op) {
                continue;
            }
            // What does not depend on the run goes before it, unless that would change the order of effects and errors.
            if depends || !(is_pure || module[op].regions.is_empty() && !module[op].results.is_empty()) {
                done.extend(std::mem::take(&mut run).finish(module, &users, &mut replacements));
                if run.try_add(module, op) {
                    continue;
                }
            }
            done.push(op);
        }
        module[body].ops = done;
        for op in module[body].ops.clone() {
            replacements.apply(&mut module[op]);
            for region in module[op].regions.clone() {
                replacements.apply_within(module, region);
            }
        }
        Ok(())
    })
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
    fn finish(self, module: &mut Module, users: &Users, replacements: &mut Replacements) -> Vec<Op> {
        let members = HashSet::<Op>::from_iter(self.ops.iter().copied());
        let results = self.ops.iter().flat_map(|&op| module[op].results.iter().copied());
        let results =
            Vec::from_iter(results.filter(|&value| users[value].iter().any(|user| !members.contains(user))));
        let Some(sizes) = self.sizes(module, &results) else { return self.ops };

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

    fn sizes(&self, module: &Module, results: &[Value]) -> Option<RowsRegion> {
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
        // The results are copied together, which must be little beside what stays inside.
        (products.len() > 1 && !results.is_empty() && row_bytes(results) <= written / 4).then_some(())?;
        let are_cached = products.iter().map(|product| product.1).sum::<usize>() <= SLICE_BYTES;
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
        Some(RowsRegion { sliced: self.sliced.len(), fewest, most: (SLICE_BYTES / widest).max(fewest) })
    }
}
