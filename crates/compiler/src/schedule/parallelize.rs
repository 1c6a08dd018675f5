//! `tf-mlrt-parallelization`: makes a function of each stream but the root, and starts it with `mlrt.async`.
//!
//! A value that a stream's ancestors have when it forks is an argument. Any other that crosses streams gets a
//! promise and a future, and so does each effect that another stream's must follow. Every stream keeps the
//! program's order and waits only for earlier ops, so there is no deadlock.

use hashbrown::{HashMap, HashSet};
use indexmap::IndexSet;
use ir::{Attribute, Attributes, Block, Location, Module, Name, Op, OpData, Type, Value, mlrt, tf_mlrt};
use ops::families::control::Flow;
use tensor::{DType, Result};

use super::cost::{self, CostModel, Estimate};
use super::effects::Functions;
use super::streams::{Rules, Streams, analyze};
use super::{constant_behind, is_constant, is_scheduling};
use crate::passes::outline::{Copier, Symbols};
use crate::passes::{Context, captured};

/// A stream costs about a microsecond, and then misses the cache on another core.
const WORTH_A_STREAM_NANOS: u64 = 20_000;
/// More streams than this for each thread balance the load no better.
const STREAMS_PER_THREAD: u64 = 4;
/// Each message costs about as much as a stream, so a few are free and any more must be earned.
const FREE_MESSAGES: u64 = 8;
/// In a region that cost may come on every trip, and guesses of sizes are the least sure there.
const CAUTION_IN_REGIONS: u64 = 8;

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    let (functions, mut symbols) = (Functions::of(module), Symbols::of(module));
    let mut order = Vec::new();
    for symbol in module[module.body()].ops.clone() {
        let is_function = module[symbol].name == Module::FUNCTION;
        let name = Name::new(module[symbol].symbol_name().unwrap_or_default());
        let mut pending =
            Vec::from_iter(module[symbol].regions.first().filter(|_| is_function).map(|&body| (body, false)));
        while let Some((block, is_nested)) = pending.pop() {
            let mut blocks = vec![block];
            if let Some(plan) = choose(module, &functions, symbol, block, is_nested, cx) {
                let added = plan.apply(module, block, |id| symbols.fresh(&format!("{name}_stream_{id}")));
                blocks.extend(added.iter().map(|&function| module[function].regions[0]));
                order.extend(added);
            }
            let ops = blocks.iter().flat_map(|&block| &module[block].ops);
            let with_regions = ops.filter(|&&op| Flow::of(module, op).is_some_and(|flow| flow != Flow::Rows));
            pending.extend(with_regions.flat_map(|&op| &module[op].regions).map(|&region| (region, true)));
        }
        order.push(symbol);
    }
    let body = module.body();
    module[body].ops = order;
    Ok(())
}

fn choose(
    module: &Module,
    functions: &Functions,
    function: Op,
    block: Block,
    is_nested: bool,
    cx: &Context,
) -> Option<Plan> {
    let mut is_scheduled = module[block].ops.is_empty();
    module.walk(block, &mut |op| is_scheduled |= is_scheduling(&module[op]));
    let threads = cx.target.threads.limit() as u64;
    let plan = |cost: &dyn Fn(Op) -> Option<u64>, rules| {
        let streams = Some(analyze(module, block, cost, rules))
            .filter(|streams| !streams.all[streams.root].children.is_empty())?;
        Some(Plan::new(module, block, streams, functions.predecessors(module, block)))
    };
    match cx.costs {
        _ if is_scheduled => None,
        CostModel::Upstream => {
            let stated = Rules::stated(module, function);
            plan(&cost::upstream(module, block), Rules { threshold: stated.threshold.or(Some(1)), ..stated })
        }
        CostModel::Native if threads == 1 => None,
        CostModel::Native => {
            let costs = HashMap::<Op, u64>::from_iter(
                module[block].ops.iter().map(|&op| (op, Estimate::of(module, op).serial)),
            );
            let share = costs.values().copied().fold(0, u64::saturating_add) / (STREAMS_PER_THREAD * threads);
            let least = WORTH_A_STREAM_NANOS * if is_nested { CAUTION_IN_REGIONS } else { 1 };
            // Coarser streams have less to tell each other.
            let thresholds = [1, 2, 4].map(|coarseness| share.max(least).saturating_mul(coarseness));
            let plans = thresholds.into_iter().map_while(|threshold| {
                plan(
                    &|op| costs.get(&op).copied(),
                    Rules { threshold: Some(threshold), merge_inter_dependent: true },
                )
            });
            plans.into_iter().find(|Plan { streams, needs, .. }| {
                let aside =
                    streams.all.iter().filter(|stream| stream.parent.is_some()).map(|stream| stream.cost);
                needs[streams.root].futures.len() as u64
                    <= FREE_MESSAGES.max(aside.fold(0, u64::saturating_add) / least)
            })
        }
    }
}

/// What one stream tells another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Message {
    Value(Value),
    /// The op at this position has run.
    Done(usize),
}

/// What a stream is given, for itself or for the streams under it.
#[derive(Clone, Default)]
struct Needs {
    inputs: IndexSet<Value>,
    futures: IndexSet<Message>,
    promises: IndexSet<Message>,
}

struct Plan {
    streams: Streams,
    needs: Vec<Needs>,
    /// For each op, what its stream awaits just before it.
    awaited: Vec<Vec<Message>>,
    /// The streams that start after the op at each position.
    forks: HashMap<Option<usize>, Vec<usize>>,
}

impl Plan {
    fn new(module: &Module, block: Block, streams: Streams, predecessors: Vec<Vec<usize>>) -> Self {
        let ops = &module[block].ops;
        let mut forks = HashMap::<_, Vec<_>>::new();
        for &child in streams.all.iter().flat_map(|stream| &stream.children) {
            let stream = &streams.all[child];
            if !stream.children.is_empty()
                || !stream.ops.iter().all(|&position| is_constant(&module[ops[position]]))
            {
                forks.entry(stream.fork).or_default().push(child);
            }
        }
        let needs = vec![Needs::default(); streams.all.len()];
        let mut plan = Self { streams, needs, awaited: vec![Vec::new(); ops.len()], forks };
        let defined = ops
            .iter()
            .enumerate()
            .flat_map(|(position, &op)| module[op].results.iter().map(move |&result| (result, position)));
        let position_of = HashMap::<Value, usize>::from_iter(defined);

        let mut received = HashSet::new();
        for position in plan.depth_first() {
            let stream = plan.streams.of_op[position];
            let values = captured(module, ops[position])
                .into_iter()
                .filter(|&value| constant_behind(module, value).is_none());
            let values = values.map(|value| (Message::Value(value), position_of.get(&value).copied()));
            let effects =
                predecessors[position].iter().map(|&earlier| (Message::Done(earlier), Some(earlier)));
            for (message, source) in
                values.chain(effects).filter(|&(message, _)| received.insert((stream, message)))
            {
                plan.deliver(message, source, position);
            }
        }
        for (position, &op) in ops.iter().enumerate().rev() {
            for message in sent_by(module, op, position) {
                if plan.needs[plan.streams.root].futures.contains(&message) {
                    for id in plan.lineage(plan.streams.of_op[position]) {
                        plan.needs[id].promises.insert(message);
                    }
                }
            }
        }
        plan
    }

    fn forked_at(&self, position: Option<usize>) -> &[usize] {
        self.forks.get(&position).map_or(&[], Vec::as_slice)
    }

    /// A stream and its ancestors.
    fn lineage(&self, id: usize) -> Vec<usize> {
        std::iter::successors(Some(id), |&id| self.streams.all[id].parent).collect()
    }

    /// The ops, with each stream's where it forks. This is the order in which upstream numbers the futures.
    fn depth_first(&self) -> Vec<usize> {
        let ops_of = |&id: &usize| self.streams.all[id].ops.iter().rev().copied();
        let mut pending =
            Vec::from_iter([self.streams.root].iter().chain(self.forked_at(None)).flat_map(ops_of));
        let mut order = Vec::new();
        while let Some(position) = pending.pop() {
            order.push(position);
            pending.extend(self.forked_at(Some(position)).iter().flat_map(ops_of));
        }
        order
    }

    /// Gets a message from the op at `source`, or from outside the block, to the op at `position`.
    fn deliver(&mut self, message: Message, source: Option<usize>, position: usize) {
        let home = source.map_or(self.streams.root, |source| self.streams.of_op[source]);
        let lineage = self.lineage(self.streams.of_op[position]);
        let below = lineage.iter().position(|&id| id == home).map(|depth| &lineage[..depth]);
        let is_inherited =
            |below: &&[usize]| below.last().is_none_or(|&child| source <= self.streams.all[child].fork);
        match (below.filter(is_inherited), message) {
            (Some(below), Message::Value(value)) => {
                below.iter().for_each(|&id| _ = self.needs[id].inputs.insert(value))
            }
            (Some(_), Message::Done(_)) => {}
            (None, _) => {
                lineage.iter().for_each(|&id| _ = self.needs[id].futures.insert(message));
                self.awaited[position].push(message);
            }
        }
    }

    /// Rewrites the block as the root stream, and gives the functions of the others.
    fn apply(self, module: &mut Module, block: Block, mut name_of: impl FnMut(usize) -> Name) -> Vec<Op> {
        let ops = std::mem::take(&mut module[block].ops);
        let mut started = Vec::from_iter(self.forks.values().flatten().copied());
        started.sort_unstable();
        let names = HashMap::from_iter(started.into_iter().map(|id| (id, name_of(id))));
        let (mut pending, mut functions) = (vec![self.streams.root], Vec::new());
        while let Some(id) = pending.pop() {
            let target = if id == self.streams.root { block } else { module.add_block([]) };
            let mut writer = Writer {
                module,
                plan: &self,
                names: &names,
                copier: Copier::new(target),
                target,
                futures: HashMap::new(),
                promises: HashMap::new(),
                handles: Vec::new(),
            };
            pending.extend(writer.stream(id, &ops));
            functions.extend(
                names.get(&id).map(|name| crate::passes::outline::private_function(module, name, target)),
            );
        }
        ops.into_iter().for_each(|op| module.erase(op));
        functions
    }
}

fn sent_by(module: &Module, op: Op, position: usize) -> Vec<Message> {
    module[op].results.iter().map(|&result| Message::Value(result)).chain([Message::Done(position)]).collect()
}

/// Values come before signals.
fn by_kind(messages: &IndexSet<Message>) -> [Vec<Message>; 2] {
    <(_, _)>::into(
        messages.iter().copied().partition::<Vec<_>, _>(|message| matches!(message, Message::Value(_))),
    )
}

struct Writer<'a> {
    module: &'a mut Module,
    plan: &'a Plan,
    names: &'a HashMap<usize, Name>,
    copier: Copier,
    target: Block,
    futures: HashMap<Message, Value>,
    promises: HashMap<Message, Value>,
    handles: Vec<(usize, Value)>,
}

impl Writer<'_> {
    /// Gives the streams that this one starts.
    fn stream(&mut self, id: usize, ops: &[Op]) -> Vec<usize> {
        let (plan, is_root) = (self.plan, id == self.plan.streams.root);
        if is_root {
            self.allocate_futures(&plan.needs[id]);
            self.start(None, &Location::Unknown);
        } else {
            self.take_arguments(&plan.needs[id]);
        }
        let mut terminator = None;
        for &position in &plan.streams.all[id].ops {
            let (op, location) = (ops[position], self.module[ops[position]].location.clone());
            plan.awaited[position].iter().for_each(|&message| self.receive(message, &location));
            if position + 1 == ops.len() {
                terminator = Some(op);
            } else if !is_constant(&self.module[op]) {
                self.copier.copy(self.module, op);
            }
            sent_by(self.module, op, position).into_iter().for_each(|message| self.send(message, &location));
            self.start(Some(position), &location);
        }
        for (_, handle) in self.handles.clone() {
            self.append(mlrt::AWAIT_HANDLE, &[handle], [], [], &Location::Unknown);
        }
        match terminator {
            Some(terminator) => drop(self.copier.copy(self.module, terminator)),
            None => drop(self.append(Module::RETURN, &[], [], [], &Location::Unknown)),
        }
        self.handles.iter().map(|&(child, _)| child).collect()
    }

    fn append(
        &mut self,
        name: &'static str,
        operands: &[Value],
        attributes: impl IntoIterator<Item = (&'static str, Attribute)>,
        results: impl IntoIterator<Item = Type>,
        location: &Location,
    ) -> Vec<Value> {
        let data = OpData::new(
            Name::new_static(name),
            operands,
            Attributes::from_iter(attributes),
            location.clone(),
        );
        let op = self.module.append(self.target, data, results);
        self.module[op].results.to_vec()
    }

    fn allocate_futures(&mut self, needs: &Needs) {
        let forms = [(tf_mlrt::ALLOCATE_FUTURES, "num_futures"), (mlrt::ALLOCATE_CONTROL_FUTURES, "num")];
        for (messages, (name, attribute)) in
            by_kind(&needs.futures).into_iter().zip(forms).filter(|pair| !pair.0.is_empty())
        {
            let count = messages.len();
            let types = [vec![mlrt::PROMISE; count], vec![mlrt::FUTURE; count]].concat();
            let results = self.append(
                name,
                &[],
                [(attribute, Attribute::Int(count as i64, DType::I32))],
                types,
                &Location::Unknown,
            );
            self.promises.extend(messages.iter().copied().zip(results[..count].iter().copied()));
            self.futures.extend(messages.iter().copied().zip(results[count..].iter().copied()));
        }
    }

    fn take_arguments(&mut self, needs: &Needs) {
        needs.inputs.iter().for_each(|&input| _ = self.copier.take_as_argument(self.module, input));
        for message in by_kind(&needs.futures).concat() {
            self.futures.insert(message, self.module.add_argument(self.target, mlrt::FUTURE));
        }
        for message in by_kind(&needs.promises).concat() {
            self.promises.insert(message, self.module.add_argument(self.target, mlrt::PROMISE));
        }
    }

    fn start(&mut self, position: Option<usize>, location: &Location) {
        for &child in self.plan.forked_at(position) {
            let needs = &self.plan.needs[child];
            let mut operands =
                Vec::from_iter(needs.inputs.iter().map(|&input| self.copier.value(self.module, input)));
            operands.extend(by_kind(&needs.futures).concat().iter().map(|message| self.futures[message]));
            operands.extend(by_kind(&needs.promises).concat().iter().map(|message| self.promises[message]));
            let callee = [("callee", Attribute::Symbol(self.names[&child].clone()))];
            let handle = self.append(mlrt::ASYNC, &operands, callee, [mlrt::ASYNC_HANDLE], location)[0];
            self.handles.push((child, handle));
        }
    }

    fn receive(&mut self, message: Message, location: &Location) {
        let future = [self.futures[&message]];
        match message {
            Message::Value(value) => {
                let awaited =
                    self.append(tf_mlrt::TF_AWAIT, &future, [], [self.module[value].ty.clone()], location);
                self.copier.map(value, awaited[0]);
            }
            Message::Done(_) => drop(self.append(mlrt::AWAIT_CONTROL, &future, [], [], location)),
        }
    }

    fn send(&mut self, message: Message, location: &Location) {
        let Some(&promise) = self.promises.get(&message) else { return };
        match message {
            Message::Value(value) => {
                let value = self.copier.value(self.module, value);
                self.append(tf_mlrt::TF_PROMISE, &[promise, value], [], [], location)
            }
            Message::Done(_) => self.append(mlrt::PROMISE_CONTROL, &[promise], [], [], location),
        };
    }
}
