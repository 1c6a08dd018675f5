//! `tf-executor-control-flow-to-regions`: turns a graph with TF1's control flow into one island.
//!
//! Each value gets a guard: the choices of `Switch`es under which it is alive. An op is put in regions that
//! run only if the guards of all its inputs hold. `Switch`, `Enter` and identities leave no op behind, and
//! constants move to the start, so weights and handles are used directly wherever they are needed.

mod frames;
mod guards;
mod loops;
mod merges;
mod places;

use cranelift_entity::SecondaryMap;
use ir::tf_executor::{CONTROL_TRIGGER, FETCH, GRAPH, ISLAND, MERGE, SINK, SWITCH, SWITCH_N, YIELD};
use ir::{Attributes, Block, Module, Op, Type, Value};
use ops::Declaration;
use ops::families::check::Assert;
use ops::families::graph::{Const, Identity, NoOp};
use tensor::{Result, Tensor};

use self::frames::{Frame, Frames, ROOT, Step};
use self::guards::{Choice, Guard, Selector};
use self::loops::Trip;
use self::places::{Place, Places};
use super::users::users_in;
use super::{Context, all_operands};

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    let mut graphs = Vec::new();
    module.walk(module.body(), &mut |op| {
        let is_plain = |&node: &Op| matches!(module[node].name.as_str(), ISLAND | FETCH);
        if module[op].name == GRAPH && !module[module[op].regions[0]].ops.iter().all(is_plain) {
            graphs.push(module[op].regions[0]);
        }
    });
    graphs.into_iter().try_for_each(|graph| convert(module, graph))
}

fn convert(module: &mut Module, graph: Block) -> Result<()> {
    let (frames, users) = (Frames::of(module, graph)?, users_in(module, graph));
    let mut nest = Places::new(module);
    let always = nest.guards.root();
    let top = nest.begin(always, None);
    let is_used = &|value| !users[value].is_empty();
    let mut converter = Converter { nest, frames: &frames, is_used, signals: SecondaryMap::new() };
    converter.frame(ROOT, &mut Trip::new(always, top))?;
    converter.fetch(graph, always, top)
}

/// What a node's result has become.
#[derive(Clone, Copy)]
struct Signal {
    /// A control stands for itself.
    value: Value,
    /// `None` if it is never alive.
    guard: Option<Guard>,
    /// Its users must come after all that is in this place so far.
    after: Place,
}

struct Converter<'a> {
    nest: Places<'a>,
    frames: &'a Frames,
    is_used: &'a dyn Fn(Value) -> bool,
    signals: SecondaryMap<Value, Option<Signal>>,
}

impl Converter<'_> {
    fn frame(&mut self, frame: Frame, trip: &mut Trip) -> Result<()> {
        for &step in &self.frames.frames[frame].steps {
            match step {
                Step::Loop(inner) => self.repeat(inner, trip)?,
                Step::Node(node) => {
                    self.nest.location = self.nest.module[node].location.clone();
                    self.node(node, trip).map_err(|error| error.at(&self.nest.location))?;
                }
            }
        }
        Ok(())
    }

    /// A value from outside the graph is always alive.
    fn signal(&self, value: Value, trip: &Trip) -> Signal {
        self.signals[value].unwrap_or(Signal { value, guard: Some(trip.guard), after: trip.place })
    }

    fn resolved(&self, value: Value) -> Value {
        self.signals[value].map_or(value, |signal| signal.value)
    }

    /// The guard under which all `inputs` are alive, and a place for it that comes after them.
    fn meet(&mut self, inputs: &[Value], trip: &Trip) -> Result<Option<(Guard, Place)>> {
        let mut guard = Some(trip.guard);
        for &input in inputs {
            guard = self.nest.guards.both(guard, self.signal(input, trip).guard)?;
        }
        guard.map(|guard| Ok((guard, self.follow(inputs, guard, trip)?))).transpose()
    }

    fn follow(&mut self, inputs: &[Value], guard: Guard, trip: &Trip) -> Result<Place> {
        inputs.iter().for_each(|&input| self.nest.order(self.signal(input, trip).after, guard));
        self.nest.enter(guard)
    }

    /// The node's results stand for `values`, as far as those go.
    fn define(&mut self, node: Op, values: &[Value], guard: Option<Guard>, after: Place) {
        for (index, &result) in self.nest.module[node].results.iter().enumerate() {
            self.signals[result] =
                Some(Signal { value: *values.get(index).unwrap_or(&result), guard, after });
        }
    }

    fn node(&mut self, node: Op, trip: &mut Trip) -> Result<()> {
        let (name, inputs) = (self.nest.module[node].name.clone(), all_operands(self.nest.module, node));
        if name == MERGE {
            return self.merge(node, trip);
        }
        let met = match name.as_str() {
            CONTROL_TRIGGER => Some((trip.guard, self.follow(&inputs, trip.guard, trip)?)),
            _ => self.meet(&inputs, trip)?,
        };
        if name == SINK {
            let ((guard, place), value) = (met.unzip(), self.resolved(inputs[1]));
            trip.next.insert(inputs[0], Signal { value, guard, after: place.unwrap_or(trip.place) });
            return Ok(());
        }
        let Some((guard, place)) = met else {
            self.define(node, &[], None, trip.place);
            return Ok(());
        };
        match name.as_str() {
            ISLAND => self.island(node, guard, place),
            SWITCH | SWITCH_N => self.switch(node, guard, place)?,
            CONTROL_TRIGGER => self.define(node, &[], Some(guard), place),
            _ => self.define(node, &[self.resolved(inputs[0])], Some(guard), place),
        }
        Ok(())
    }

    fn switch(&mut self, node: Op, guard: Guard, place: Place) -> Result<()> {
        let data = &self.nest.module[node];
        let (value, selector) = (self.resolved(data.operands[0]), self.resolved(data.operands[1]));
        let outputs = data.results[..data.results.len() - 1].to_vec();
        let selector = Selector { value: selector, cases: (data.name == SWITCH_N).then_some(outputs.len()) };
        self.nest.selections.entry(selector.value).or_insert_with(|| data.location.clone());
        self.define(node, &[], Some(guard), place);
        for (index, output) in outputs.into_iter().enumerate() {
            let branch = if selector.cases.is_some() { index } else { 1 - index };
            let guard = self.nest.guards.with(guard, Choice { selector, branch })?;
            self.signals[output] = Some(Signal { value, guard, after: place });
        }
        Ok(())
    }

    fn island(&mut self, node: Op, guard: Guard, place: Place) {
        let body = self.nest.module[node].regions[0];
        for op in std::mem::take(&mut self.nest.module[body].ops) {
            let data = &self.nest.module[op];
            let values = Vec::from_iter(data.operands.iter().map(|&operand| self.resolved(operand)));
            match (data.name.as_str(), values.len(), data.results.len()) {
                (YIELD, ..) => self.define(node, &values, Some(guard), place),
                (Identity::NAME, 1, 1) | (NoOp::NAME, 0, 0) => self.define(op, &values, Some(guard), place),
                (Const::NAME, 0, _) => self.nest.prologue.push(op),
                _ => {
                    let mut users = vec![op];
                    data.regions
                        .iter()
                        .for_each(|&region| self.nest.module.walk(region, &mut |op| users.push(op)));
                    for user in users {
                        let operands = self.nest.module[user].operands.clone().into_iter();
                        let imported =
                            operands.map(|operand| self.nest.import(self.resolved(operand), guard));
                        self.nest.module[user].operands = imported.collect();
                    }
                    self.nest.append(place, op);
                }
            }
        }
    }

    /// Replaces the graph's nodes by one island, which fails if a fetched value is dead.
    fn fetch(mut self, graph: Block, always: Guard, top: Place) -> Result<()> {
        let mut nodes = std::mem::take(&mut self.nest.module[graph].ops);
        let Some(fetch) = nodes.pop() else { return Ok(()) };
        let mut fetched = self.nest.module[fetch].operands.to_vec();
        fetched.retain(|&value| self.nest.module[value].ty != Type::CONTROL);
        let values = fetched.iter().map(|&value| self.fetched(value, &Trip::new(always, top)));
        let values = values.collect::<Result<Vec<_>>>()?;
        self.nest.end(top);

        let Self { mut nest, .. } = self;
        nest.location = nest.module[fetch].location.clone();
        let (block, types) = (nest.places[top].block, nest.module.types(&fetched));
        let last = nest.make(YIELD, Attributes::default(), &values, Vec::new());
        let island = nest.make(ISLAND, Attributes::default(), &[], [types, vec![Type::CONTROL]].concat());
        let module = nest.module;
        module[block].ops = [nest.prologue, std::mem::take(&mut module[block].ops), vec![last]].concat();
        module[island].regions.push(block);
        module[fetch].operands = module[island].results.iter().copied().collect();
        module[graph].ops = vec![island, fetch];
        nodes.into_iter().for_each(|node| module.erase(node));
        Ok(())
    }

    fn fetched(&mut self, fetched: Value, trip: &Trip) -> Result<Value> {
        let (signal, nest) = (self.signal(fetched, trip), &mut self.nest);
        nest.module.defining_op(fetched).inspect(|&node| nest.location = nest.module[node].location.clone());
        nest.order(signal.after, trip.guard);
        let mut value =
            if signal.guard.is_some() { nest.import(signal.value, trip.guard) } else { nest.dead(fetched) };
        if signal.guard != Some(trip.guard) {
            let is_alive = nest.truth(signal.guard, trip.guard)?;
            let reason =
                Tensor::from_strings(&[], ["this result has no value, since its branch is not taken"])?;
            let operands = [is_alive, nest.constant(reason)];
            let check = nest.make(Assert::NAME, Attributes::default(), &operands, Vec::new());
            nest.append(trip.place, check);
        }
        let ty = nest.module[fetched].ty.clone();
        if nest.module[value].ty != ty {
            let retyped = nest.make(Identity::NAME, Attributes::default(), &[value], vec![ty]);
            nest.append(trip.place, retyped);
            value = nest.module[retyped].results[0];
        }
        Ok(value)
    }
}
