//! A frame that repeats becomes a `WhileRegion`, whose carried values are its `Merge`s.
//!
//! One whole trip is converted first. If it then consists of a test and one branch, these are the loop's
//! condition and body. Otherwise the whole trip is the body, and the loop also carries whether to go on.

use hashbrown::HashMap;
use ir::tf_executor::ENTER;
use ir::{Block, Module, Op, Type, Value};
use ops::Declaration;
use ops::families::control::{WhileRegion, yielded};
use tensor::{Result, bail, ensure};

use super::frames::{Frame, is_constant};
use super::guards::{Choice, Guard};
use super::places::{Place, region_attributes};
use super::{Converter, Signal};
use crate::passes::all_operands;

/// One run of a frame's nodes. The outermost frame has just one.
pub(super) struct Trip {
    pub guard: Guard,
    pub place: Place,
    /// A guard that holds on all trips but the first, at least.
    later: Option<Guard>,
    /// One for each argument of the place's block.
    carried: Vec<Carried>,
    /// What is sent to each `NextIteration`, by its token.
    pub next: HashMap<Value, Signal>,
}

struct Carried {
    first: Value,
    /// That of its `NextIteration`, if it has one.
    token: Option<Value>,
    /// Its value on all later trips, where that is a constant.
    later: Option<Value>,
}

impl Trip {
    pub fn new(guard: Guard, place: Place) -> Self {
        Self { guard, place, later: Some(guard), carried: Vec::new(), next: HashMap::new() }
    }
}

/// A loop that lacks only its op.
struct Regions {
    condition: Block,
    first: Vec<Value>,
    /// What each `Exit` gives.
    exits: Vec<Exit>,
}

struct Exit {
    /// An argument of the body, which stands for that result of the loop, or a value from outside.
    value: Option<Value>,
    /// The argument that tells whether the value is alive, unless it always is.
    is_alive: Option<Value>,
}

impl Converter<'_> {
    /// Makes a `Merge` of an `Enter` and, at `position`, a `NextIteration` a carried value.
    pub(super) fn carry(
        &mut self,
        merge: Op,
        inputs: &[Value],
        position: usize,
        trip: &mut Trip,
    ) -> Result<()> {
        let module = &*self.nest.module;
        let producers = Vec::from_iter(inputs.iter().filter_map(|&input| module.defining_op(input)));
        let is_pair =
            inputs.len() == 2 && producers.len() == 2 && module[producers[1 - position]].name == ENTER;
        ensure!(
            is_pair,
            Unimplemented,
            "a Merge that takes a NextIteration must take one Enter and nothing else"
        );
        let (first, token) =
            (self.resolved(inputs[1 - position]), Some(module[producers[position]].results[1]));
        let index = self.value_index(merge, 1 - position).zip(self.value_index(merge, position));
        let index = index.map(|(first, later)| Carried { first, token, later: Some(later) });
        let mut arguments = Vec::new();
        for carried in [Carried { first, token, later: None }].into_iter().chain(index) {
            arguments.push(self.add_argument(trip, carried.first));
            trip.carried.push(carried);
        }
        self.define(merge, &arguments, Some(trip.guard), trip.place);
        Ok(())
    }

    fn add_argument(&mut self, trip: &Trip, like: Value) -> Value {
        let ty = Type::unranked(self.nest.dtype(like));
        self.nest.module.add_argument(self.nest.places[trip.place].block, ty)
    }

    pub(super) fn repeat(&mut self, frame: Frame, around: &Trip) -> Result<()> {
        let data = &self.frames.frames[frame];
        let entering = Vec::from_iter(data.enters.iter().map(|&enter| self.nest.module[enter].results[0]));
        let location = self.nest.module[data.enters[0]].location.clone();
        let Some((guard, place)) = self.meet(&entering, around)? else {
            data.exits.iter().for_each(|&exit| self.define(exit, &[], None, around.place));
            return Ok(());
        };
        let inside = self.nest.guards.nest(guard, None).map_err(|error| error.at(&location))?;
        let mut trip = Trip::new(inside, self.nest.begin(inside, None));
        let mut at_first = Some(inside);
        if data.tells_first_trip {
            let (first, later) = (self.nest.boolean(true), self.nest.boolean(false));
            let is_first = Choice::of_predicate(self.add_argument(&trip, first), true);
            trip.carried.push(Carried { first, token: None, later: Some(later) });
            at_first = self.nest.guards.with(inside, is_first)?;
            trip.later = self.nest.guards.with(inside, Choice { branch: 1, ..is_first })?;
        }
        for (&enter, value) in data.enters.iter().zip(entering) {
            let value = self.nest.import(self.resolved(value), guard);
            let alive = if is_constant(&self.nest.module[enter]) { Some(inside) } else { at_first };
            self.define(enter, &[value], alive, trip.place);
        }
        self.frame(frame, &mut trip)?;

        self.nest.location = location.clone();
        let leaving = data.exits.iter().map(|&exit| self.signal(self.nest.module[exit].results[0], &trip));
        let regions = self.regions(&trip, &Vec::from_iter(leaving)).map_err(|error| error.at(&location))?;
        let body = self.nest.places[trip.place].block;
        let arguments = self.nest.module[body].arguments.clone();
        let references = forward_references(self.nest.module, &regions, body);
        let types = self.nest.module.types(&arguments);
        let op = self.nest.make(WhileRegion::NAME, region_attributes(), &regions.first, types);
        self.nest.module[op].regions.extend([regions.condition, body]);
        self.nest.append(place, op);

        let results = arguments.into_iter().zip(self.nest.module[op].results.clone());
        let results: HashMap<_, _> = results.chain(references).collect();
        let result = |value: Value| *results.get(&value).unwrap_or(&value);
        for (&exit, Exit { value, is_alive }) in data.exits.iter().zip(regions.exits) {
            let guard = match is_alive {
                Some(is_alive) => {
                    self.nest.guards.with(guard, Choice::of_predicate(result(is_alive), true))?
                }
                None => value.and(Some(guard)),
            };
            self.define(exit, value.map(result).as_slice(), guard, place);
        }
        Ok(())
    }

    fn regions(&mut self, trip: &Trip, leaving: &[Signal]) -> Result<Regions> {
        let (mut next, mut again) = (Vec::new(), Some(trip.guard));
        for carried in &trip.carried {
            let always = Signal { value: carried.first, guard: Some(trip.guard), after: trip.place };
            let signal = carried.token.map_or(Some(&always), |token| trip.next.get(&token));
            let Some(&signal) = signal else { bail!("a NextIteration has no input") };
            again = self.nest.guards.both(again, signal.guard)?;
            next.push(Signal { value: carried.later.unwrap_or(signal.value), ..signal });
        }
        for signal in leaving {
            let is_last = self.nest.guards.both(signal.guard, again)?.is_none();
            let is_first = self.nest.guards.both(signal.guard, trip.later)?.is_none();
            ensure!(is_last || is_first, Unimplemented, "an Exit of this loop may be reached more than once");
        }
        // The guard of the last trip, where one predicate decides.
        let done = match again.and_then(|again| self.nest.guards.split(again)) {
            Some((outer, choice))
                if outer == trip.guard && choice == Choice::of_predicate(choice.selector.value, true) =>
            {
                self.nest.guards.with(outer, Choice { branch: 1, ..choice })?
            }
            _ => None,
        };
        if let Some(again) = again
            && done.is_some()
            && leaving.iter().all(|signal| signal.guard == done)
            && let Some(regions) = self.test_and_body(trip, again, &next, leaving)?
        {
            return Ok(regions);
        }
        self.whole_trip(trip, [again, done], &next, leaving)
    }

    /// `None` unless the branch that goes on is all that depends on the test, and needs none of its values.
    fn test_and_body(
        &mut self,
        trip: &Trip,
        again: Guard,
        next: &[Signal],
        leaving: &[Signal],
    ) -> Result<Option<Regions>> {
        let nest = &mut self.nest;
        next.iter().for_each(|signal| nest.order(signal.after, again));
        let going_on = nest.enter(again)?;
        let fork = nest.places[going_on].owner.expect("a choice is made by a branching op");
        let next = Vec::from_iter(next.iter().map(|signal| nest.import(signal.value, again)));
        let stopping = nest.forks[fork].branches[1];
        [going_on, stopping].into_iter().for_each(|branch| nest.end(branch));

        let [test, body, tail] = [trip.place, going_on, stopping].map(|place| nest.places[place].block);
        let module = &*nest.module;
        let mut used =
            module[body].ops.iter().flat_map(|&op| all_operands(module, op)).chain(next.iter().copied());
        let is_made_inside = |value: Value| nest.home(value).is_some_and(|home| home >= trip.place);
        if !module[nest.forks[fork].op].results.is_empty()
            || !module[tail].ops.is_empty()
            || used.any(|value| nest.home(value) == Some(trip.place))
            || leaving.iter().any(|signal| is_made_inside(signal.value))
        {
            return Ok(None);
        }

        nest.forks[fork].is_open = false;
        nest.end(trip.place);
        let predicate = nest.checked_selector(fork);
        nest.terminate(test, &[predicate]);
        nest.terminate(body, &next);
        let module = &mut *nest.module;
        let condition = module.add_block(module.types(&module[test].arguments));
        module[condition].ops = std::mem::take(&mut module[test].ops);
        module[test].ops = std::mem::take(&mut module[body].ops);
        let own = module[test].arguments.iter().copied().zip(module[condition].arguments.clone()).collect();
        replace_in(module, condition, &own);

        let exits = leaving.iter().map(|signal| Exit { value: Some(signal.value), is_alive: None }).collect();
        Ok(Some(Regions {
            condition,
            first: trip.carried.iter().map(|carried| carried.first).collect(),
            exits,
        }))
    }

    fn whole_trip(
        &mut self,
        trip: &Trip,
        [again, done]: [Option<Guard>; 2],
        next: &[Signal],
        leaving: &[Signal],
    ) -> Result<Regions> {
        let mut first = Vec::from_iter(trip.carried.iter().map(|carried| carried.first));
        let mut later = Vec::from_iter(next.iter().zip(&first).map(|(signal, &first)| match signal.guard {
            Some(_) => self.nest.import(signal.value, trip.guard),
            None => first,
        }));
        let mut add = |this: &mut Self, before: Value| {
            first.push(before);
            this.add_argument(trip, before)
        };
        let (yes, no) = (self.nest.boolean(true), self.nest.boolean(false));
        add(self, yes);
        later.push(self.nest.truth(again, trip.guard)?);
        let mut exits = Vec::new();
        for signal in leaving {
            if signal.guard.is_none() {
                exits.push(Exit { value: None, is_alive: None });
                continue;
            }
            let (dead, value) = (self.nest.dead(signal.value), self.nest.import(signal.value, trip.guard));
            let (kept, was_alive) = (add(self, dead), (signal.guard != done).then(|| add(self, no)));
            match was_alive {
                Some(was_alive) => {
                    let is_alive = self.nest.truth(signal.guard, trip.guard)?;
                    later.extend(self.nest.select(trip.place, is_alive, [&[value, yes], &[kept, was_alive]]));
                }
                None => later.push(value),
            }
            exits.push(Exit { value: Some(kept), is_alive: was_alive });
        }
        let body = self.nest.places[trip.place].block;
        self.nest.end(trip.place);
        self.nest.terminate(body, &later);
        let condition = self.nest.module.add_block(self.nest.module.types(&self.nest.module[body].arguments));
        self.nest.terminate(condition, &[self.nest.module[condition].arguments[trip.carried.len()]]);
        Ok(Regions { condition, first, exits })
    }
}

/// The TF1 variable that `value` is a reference to. The ops that change one pass it on.
fn referent(module: &Module, mut value: Value) -> Option<Value> {
    let mut variable = None;
    while let Some(op) = module.defining_op(value).map(|op| &module[op])
        && ops::find(&op.name).and_then(|def| def.outputs.first()).is_some_and(|output| output.is_reference)
    {
        value = *op.operands.first().unwrap_or(&value);
        variable = Some(value);
        if op.operands.is_empty() {
            break;
        }
    }
    variable
}

/// Has a loop use a variable directly where it carries a reference to it, which would become its value.
/// Returns the variable that each such argument stood for.
fn forward_references(module: &mut Module, regions: &Regions, body: Block) -> HashMap<Value, Value> {
    let mut variables = HashMap::new();
    for (index, (&first, &next)) in regions.first.iter().zip(yielded(module, body)).enumerate() {
        let arguments = [body, regions.condition].map(|region| module[region].arguments[index]);
        if let Some(variable) = referent(module, first)
            && [arguments[0], variable].contains(&referent(module, next).unwrap_or(next))
        {
            variables.extend(arguments.map(|argument| (argument, variable)));
        }
    }
    if !variables.is_empty() {
        [body, regions.condition].into_iter().for_each(|region| replace_in(module, region, &variables));
    }
    variables
}

fn replace_in(module: &mut Module, block: Block, replacements: &HashMap<Value, Value>) {
    let mut users = Vec::new();
    module.walk(block, &mut |op| users.push(op));
    for user in users {
        module[user].operands.iter_mut().for_each(|value| *value = *replacements.get(value).unwrap_or(value));
    }
}
