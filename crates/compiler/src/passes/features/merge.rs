//! `merge-features`: makes a program of each join or sum of lookups. Those that read the same examples share one.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use cranelift_entity::{EntityRef, SecondaryMap};
use hashbrown::HashSet;
use indexmap::IndexSet;
use ir::{Block, Location, Module, Op, OpData, Value};
use ops::families::features::{Features, Output, Program, Reference, Step};
use ops::families::gather::GatherV2;
use ops::families::graph::Const;
use ops::families::parsing::ParseFeatures;
use ops::families::repeat::OneHot;
use ops::families::state::tables::TableHandle;
use ops::{Builder, Declaration, Effects, Extent, Mode};
use tensor::{Result, Tensor};

use super::columns::Columns;
use super::patterns::{Graph, parsed_features};
use super::pieces::Pieces;
use crate::passes::{Context, Replacements, all_operands, for_each_body, users_in};

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    let mut has_changed = false;
    for_each_body(module, |module, body| {
        if !super::looks_up(module, body) {
            return Ok(());
        }
        // These come first, so that a program can stand anywhere.
        let mut ops = std::mem::take(&mut module[body].ops);
        let is_given = |data: &OpData| {
            data.operands.is_empty() && [Const::NAME, TableHandle::NAME].contains(&&*data.name)
        };
        ops.sort_by_key(|&op| !is_given(&module[op]));
        module[body].ops.clone_from(&ops);
        let (layout, mut plan) = (Layout::of(module, body), Plan::default());
        // By the last op, all values have their facts.
        Builder::rewrite(module, body, cx.target, Mode::Verbatim, |b, op| {
            if ops.last() == Some(&op) {
                plan = Plan::of(Graph(b), &layout);
            }
            Ok(None)
        })?;
        has_changed |= !plan.groups.is_empty();
        plan.apply(module, body, &layout)
    })?;
    if has_changed { crate::passes::run(module, &["dce"], cx) } else { Ok(()) }
}

/// The order of a function's ops.
struct Layout {
    ops: Vec<Op>,
    /// That of an op in a region is its owner's.
    positions: SecondaryMap<Op, usize>,
    /// How many ops that may write stand before each.
    eras: SecondaryMap<Op, usize>,
    /// The position of the first op of each era, and then their number.
    era_starts: Vec<usize>,
    users: crate::passes::Users,
}

fn has_effect(module: &Module, op: Op, counts: fn(Effects) -> bool) -> bool {
    !module[op].regions.is_empty() || ops::find(&module[op].name).is_none_or(|def| counts(def.effects))
}

impl Layout {
    fn of(module: &Module, body: Block) -> Self {
        let (mut positions, mut eras) = (SecondaryMap::new(), SecondaryMap::new());
        let mut era_starts = vec![0];
        for (position, &op) in module[body].ops.iter().enumerate() {
            (positions[op], eras[op]) = (position, era_starts.len() - 1);
            module[op]
                .regions
                .iter()
                .for_each(|&region| module.walk(region, &mut |op| positions[op] = position));
            era_starts
                .extend(has_effect(module, op, |effects| effects == Effects::Write).then_some(position + 1));
        }
        era_starts.push(module[body].ops.len());
        Self { ops: module[body].ops.clone(), positions, eras, era_starts, users: users_in(module, body) }
    }
}

/// Outputs that become one op.
struct Group {
    /// The values that the outputs replace.
    values: Vec<Value>,
    outputs: Vec<Output>,
    /// The steps, by their numbers among all.
    steps: BTreeSet<usize>,
    parses: bool,
    /// The positions of the ops that it may stand just before.
    room: RangeInclusive<usize>,
}

#[derive(Default)]
struct Plan {
    groups: Vec<Group>,
    steps: IndexSet<Step>,
    /// The op whose work the programs take over.
    parse: Option<Op>,
    /// Whether each of its features is still needed of it.
    kept: Vec<bool>,
}

/// Adds the steps that `references` lead to, and their operands.
fn reach(
    all: &IndexSet<Step>,
    references: Vec<Reference>,
    steps: &mut BTreeSet<usize>,
    operands: &mut Vec<Value>,
) {
    for reference in references {
        match reference {
            Reference::Operand(value) => operands.push(Value::new(*value)),
            Reference::Column(&mut step) if steps.insert(step) => {
                reach(all, all[step].clone().references(), steps, operands)
            }
            Reference::Column(_) => {}
        }
    }
}

impl Plan {
    fn of(g: Graph, layout: &Layout) -> Self {
        let module = g.module();
        let (parse, features) = layout.ops.iter().find_map(|&op| Some((op, parsed_features(g, op)?))).unzip();
        let (features, mut needed, mut found) =
            (features.unwrap_or_default(), HashSet::<Value>::new(), Vec::new());
        let mut columns = Columns::new(g, &layout.eras, &features);
        for &op in layout.ops.iter().rev() {
            if !module[op].results.iter().any(|result| needed.contains(result))
                && !has_effect(module, op, Effects::must_run)
            {
                continue;
            }
            columns.era = layout.eras[op];
            match Group::of(&mut columns, layout, op, parse) {
                Some((group, operands)) => {
                    needed.extend(&operands);
                    found.push((group, operands));
                }
                None => needed.extend(all_operands(module, op)),
            }
        }

        let (mut groups, mut shared, mut replaced) =
            (Vec::<Group>::new(), None::<usize>, HashSet::<Value>::new());
        for (mut group, operands) in found.into_iter().rev() {
            replaced.extend(&group.values);
            // Another program's output may come as late as just before its first user.
            if !group.parses || operands.iter().any(|operand| replaced.contains(operand)) {
                let own = g.origin(group.values[0]).map_or(0, |(op, _)| layout.positions[op]);
                group.room = own..=own;
            } else if shared.is_some_and(|shared| groups[shared].try_join(&mut group)) {
                continue;
            } else {
                shared = Some(groups.len());
            }
            groups.push(group);
        }

        // A feature that nothing reads may still be refused.
        let mut kept =
            Vec::from_iter(features.iter().map(|feature| feature.1.iter().any(|x| needed.contains(x))));
        match groups.iter_mut().find(|group| group.parses) {
            Some(first) => first
                .steps
                .extend((0..kept.len()).filter(|&at| !kept[at]).map(|at| columns.add(Step::Parsed(at)))),
            None => kept.fill(true),
        }
        Self { groups, steps: columns.steps, parse, kept }
    }

    fn apply(self, module: &mut Module, body: Block, layout: &Layout) -> Result<()> {
        let mut replacements = Replacements::default();
        let mut placed = Vec::new();
        for mut group in self.groups {
            let parse = self.parse.filter(|_| group.parses).map(|op| &module[op]);
            let head = parse.map_or(&[][..], |parse| &parse.operands);
            let (mut operands, numbers) = (IndexSet::<usize>::new(), Vec::from_iter(group.steps));
            let mut steps = Vec::from_iter(numbers.iter().map(|&step| self.steps[step].clone()));
            let fillings = group
                .outputs
                .iter_mut()
                .flat_map(|output| &mut output.pieces)
                .flat_map(|piece| piece.filling.references());
            for reference in steps.iter_mut().flat_map(Step::references).chain(fillings) {
                match reference {
                    Reference::Column(step) => *step = numbers.partition_point(|number| number < step),
                    Reference::Operand(value) => *value = head.len() + operands.insert_full(*value).0,
                }
            }
            let operands = Vec::from_iter(head.iter().copied().chain(operands.into_iter().map(Value::new)));
            let sources =
                group.values.iter().filter_map(|&value| module.defining_op(value)).map(|op| &module[op]);
            let location = Location::fuse(parse.into_iter().chain(sources).map(|data| &data.location));
            let parse = parse.map(|parse| ParseFeatures::read(&parse.attributes)).transpose()?;
            let attributes = Features { program: Program { parse, steps, outputs: group.outputs } }.write();
            let op = module.add_op(
                OpData::new(Features::NAME, &operands, attributes, location),
                module.types(&group.values),
            );
            replacements.insert(&group.values, &module[op].results);
            placed.push((*group.room.start(), op));
        }
        if let Some(parse) = self.parse.filter(|_| self.kept.contains(&false) && self.kept.contains(&true)) {
            let narrowed = narrow(module, parse, &self.kept, &mut replacements)?;
            placed.splice(..0, narrowed.into_iter().map(|op| (layout.positions[parse], op)));
        }
        placed.extend(layout.ops.iter().copied().enumerate());
        placed.sort_by_key(|&(position, _)| position);
        module[body].ops = placed.into_iter().map(|(_, op)| op).collect();
        replacements.apply_within(module, body);
        Ok(())
    }
}

impl Group {
    /// The program for an op's result, and its operands, if it is worth having.
    fn of(columns: &mut Columns, layout: &Layout, op: Op, parse: Option<Op>) -> Option<(Self, Vec<Value>)> {
        let (g, data) = (columns.g, &columns.g.0.module()[op]);
        let [value] = data.results[..].try_into().ok()?;
        let pieces = g.reshaped(value).is_none().then(|| Pieces::of(columns, &layout.users, value))??;
        let mut output = Output {
            shape: g.fact(value).dims()?[1..].iter().map(|&dim| dim.known()).collect::<Option<_>>()?,
            pieces,
        };
        let (mut steps, mut operands) = (BTreeSet::new(), Vec::new());
        for piece in &mut output.pieces {
            reach(&columns.steps, piece.filling.references(), &mut steps, &mut operands);
        }
        let parses = steps.iter().any(|&step| matches!(columns.steps[step], Step::Parsed(_)));
        (parses || ![GatherV2::NAME, OneHot::NAME].contains(&&*data.name)).then_some(())?;
        operands.extend(parse.filter(|_| parses).iter().flat_map(|&parse| &g.module()[parse].operands));

        let era = layout.eras[op];
        let ready =
            operands.iter().filter_map(|&operand| g.origin(operand)).map(|(op, _)| layout.positions[op] + 1);
        let wanted = layout.users[value].iter().map(|&user| layout.positions[user]);
        let room = ready.fold(layout.era_starts[era], usize::max)
            ..=wanted.fold(layout.era_starts[era + 1] - 1, usize::min);
        Some((Self { values: vec![value], outputs: vec![output], steps, parses, room }, operands))
    }

    /// Takes over the outputs of `other`, if there is a place where both may stand.
    fn try_join(&mut self, other: &mut Self) -> bool {
        let room = *self.room.start().max(other.room.start())..=*self.room.end().min(other.room.end());
        if room.is_empty() {
            return false;
        }
        self.room = room;
        self.values.append(&mut other.values);
        self.outputs.append(&mut other.outputs);
        self.steps.extend(&other.steps);
        true
    }
}

/// The ops that parse only the `kept` features of `op`, and take its place.
fn narrow(module: &mut Module, op: Op, kept: &[bool], replacements: &mut Replacements) -> Result<Vec<Op>> {
    fn filter<T>(items: impl IntoIterator<Item = T>, kept: &[bool]) -> Vec<T> {
        items.into_iter().zip(kept).filter_map(|(item, &is_kept)| is_kept.then_some(item)).collect()
    }
    let (mut data, old) = (module[op].clone(), ParseFeatures::read(&module[op].attributes)?);
    let (sparse, rest) = kept.split_at(old.sparse_types.len());
    let (dense, ragged) = rest.split_at(old.dense_types.len());
    let mut results =
        Vec::from_iter(filter(old.features()?, kept).into_iter().flat_map(|feature| feature.results));
    results.sort_unstable();
    let results = Vec::from_iter(results.into_iter().map(|at| data.results[at]));
    let mut ops = Vec::new();
    for (keys, kept) in data.operands[2..].iter_mut().zip([sparse, dense, ragged]) {
        let Some(all) = module.defining_op(*keys).filter(|&op| module[op].name == Const::NAME) else {
            return Ok(Vec::new());
        };
        let all = Const::read(&module[all].attributes)?.value;
        let names = filter(all.strings()?, kept);
        let value = Tensor::from_strings(&[names.len()], names)?;
        let ty = ir::Type::tensor(value.dtype(), tensor::PartialShape::known(value.shape()));
        ops.push(
            module.add_op(OpData::new(Const::NAME, &[], Const { value }.write(), Location::Unknown), [ty]),
        );
        *keys = module[ops[ops.len() - 1]].results[0];
    }
    let defaults = filter(data.operands.drain(ParseFeatures::DEFAULTS..), dense);
    data.operands.extend(defaults);
    data.attributes = ParseFeatures {
        sparse_types: filter(old.sparse_types, sparse),
        dense_types: filter(old.dense_types, dense),
        dense_shapes: filter(old.dense_shapes, dense),
        ragged_types: filter(old.ragged_types, ragged),
        split_types: filter(old.split_types, ragged),
        ..old
    }
    .write();
    let narrowed = module.add_op(data, module.types(&results));
    replacements.insert(&results, &module[narrowed].results);
    ops.push(narrowed);
    Ok(ops)
}
