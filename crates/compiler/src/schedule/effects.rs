//! Which state ops touch, and the order that they must therefore keep.

use hashbrown::{HashMap, HashSet};
use ir::{Block, Module, Name, Op, OpData, Value};
use ops::Effects;
use ops::families::foreign;
use ops::families::random::STREAM;
use ops::families::state::named_by;
use tensor::DType;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Place {
    /// A variable or a table.
    Named(String),
    /// What the op behind this handle has made, such as an array.
    Made(Value),
    /// Files and printed output.
    World,
    /// It may be any of the others.
    Unknown,
}

/// What an op does besides giving results, its regions and the functions that it calls included.
#[derive(Clone, Default)]
pub struct Footprint {
    pub reads: HashSet<Place>,
    pub writes: HashSet<Place>,
    /// Whether it exists to fail, as an assertion does.
    pub checks: bool,
    /// Whether it continues a sequence of random numbers.
    pub draws: bool,
}

/// The bodies of a module's functions, by name.
pub struct Functions(pub HashMap<Name, Block>);

impl Functions {
    pub fn of(module: &Module) -> Self {
        Self(module.functions().map(|(name, function)| (name.into(), module[function].regions[0])).collect())
    }

    pub fn footprint(&self, module: &Module, op: Op) -> Footprint {
        let (mut footprint, mut pending, mut seen) = (Footprint::default(), vec![op], HashSet::new());
        while let Some(op) = pending.pop() {
            let data = &module[op];
            let mut blocks = data.regions.clone();
            data.attributes.visit_symbols(&mut |name| match self.0.get(name) {
                Some(&body) => blocks.push(body),
                None => footprint.writes.extend([Place::Unknown]),
            });
            if blocks.is_empty() {
                footprint.add(module, data);
            }
            for block in blocks.into_iter().filter(|&block| seen.insert(block)) {
                pending.extend(module[block].ops.split_last().map_or(&[][..], |(_, ops)| ops));
            }
        }
        footprint
    }

    /// For each op of a block, the positions of the earlier ones that it must wait for. Nothing but a write
    /// waits for a check, and a check waits for nothing.
    pub fn predecessors(&self, module: &Module, block: Block) -> Vec<Vec<usize>> {
        #[derive(Default)]
        struct History {
            write: Option<usize>,
            reads: Vec<usize>,
            checks_awaited: usize,
        }
        let ops = module[block].ops.split_last().map_or(&[][..], |(_, ops)| ops);
        let footprints = Vec::from_iter(ops.iter().map(|&op| self.footprint(module, op)));
        let is_vague = |footprint: &Footprint| {
            footprint.reads.union(&footprint.writes).any(|place| *place == Place::Unknown)
        };
        let are_all_one = footprints.iter().any(is_vague);
        let key = |place| if are_all_one { &Place::Unknown } else { place };

        let (mut histories, mut checks) = (HashMap::<&Place, History>::new(), Vec::new());
        let mut predecessors = vec![Vec::new(); module[block].ops.len()];
        for (position, (footprint, before)) in footprints.iter().zip(&mut predecessors).enumerate() {
            for place in &footprint.reads {
                let history = histories.entry(key(place)).or_default();
                before.extend(history.write);
                history.reads.push(position);
            }
            for place in &footprint.writes {
                let history = histories.entry(key(place)).or_default();
                before.extend(history.write.replace(position));
                before.append(&mut history.reads);
                before.extend(&checks[std::mem::replace(&mut history.checks_awaited, checks.len())..]);
            }
            checks.extend(footprint.checks.then_some(position));
            before.retain(|&earlier| earlier != position);
            before.sort_unstable();
            before.dedup();
        }
        predecessors
    }
}

impl Footprint {
    fn add(&mut self, module: &Module, op: &OpData) {
        let Some(def) = ops::find(&op.name) else {
            let is_harmless = super::is_constant(op) || super::is_scheduling(op);
            return self.writes.extend((!is_harmless).then_some(Place::Unknown));
        };
        let mut places = Vec::from_iter(handles(module, &op.operands).map(|handle| place_of(module, handle)));
        if foreign::is_remote(&op.name).is_some() {
            // Nothing tells which of its handles are the same.
            places = vec![Place::World];
        } else if places.is_empty() && handles(module, &op.results).next().is_none() {
            places.push(Place::World);
        }
        self.draws |= def.attribute(&op.attributes, STREAM).is_some();
        match def.effects {
            Effects::Pure => {}
            Effects::Check => self.checks = true,
            Effects::Read => self.reads.extend(places),
            Effects::Write => self.writes.extend(places),
        }
    }
}

fn handles<'m>(module: &'m Module, values: &'m [Value]) -> impl Iterator<Item = Value> + 'm {
    values.iter().copied().filter(|&value| module[value].ty.dtype() == Some(DType::Resource))
}

fn place_of(module: &Module, handle: Value) -> Place {
    let is_plain = |&operand: &Value| module[operand].ty.dtype().is_some_and(|dtype| !dtype.holds_objects());
    let is_maker = |op: &&OpData| {
        let mut calls = false;
        op.attributes.visit_symbols(&mut |_| calls = true);
        !calls && op.regions.is_empty() && op.operands.iter().all(is_plain)
    };
    match module.defining_op(handle).map(|op| &module[op]).filter(is_maker) {
        Some(maker) => named_by(&maker.attributes).map_or(Place::Made(handle), Place::Named),
        None => Place::Unknown,
    }
}
