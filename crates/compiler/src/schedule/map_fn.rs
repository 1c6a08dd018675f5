//! `tf-mlrt-while-to-map-fn`: turns the loop of a `tf.map_fn` into a map, whose trips run at once.
//!
//! Each trip awaits its lists from the trip before only when it is ready to write them. Unlike upstream, the pass
//! checks that nothing else in the body changes any state or draws random numbers.

use hashbrown::{HashMap, HashSet};
use ir::{Attribute, Attributes, Block, Module, Name, Op, OpData, Type, Value, mlrt, tf_mlrt};
use ops::Declaration;
use ops::families::control::{Flow, StatelessWhile, While, yielded};
use ops::families::graph::Identity;
use ops::families::list::{TensorArrayV3, TensorArrayWriteV3, TensorListReserve, TensorListSetItem};
use tensor::{DType, Result};

use super::constant_behind;
use super::cost::{CostModel, Estimate};
use super::effects::{Footprint, Functions};
use super::terms::{Term, original};
use crate::order::post_order;
use crate::passes::outline::{Copier, Symbols, private_function};
use crate::passes::{Context, Replacements, Users, captured, users_in};

/// A trip that is a stream costs about a microsecond more than one of a loop.
const WORTH_A_TRIP_NANOS: u64 = 10_000;

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    if cx.costs == CostModel::Native && cx.target.threads.limit() == 1 {
        return Ok(());
    }
    let (functions, symbols) = (Functions::of(module), Symbols::of(module));
    let owners =
        HashMap::from_iter(module.functions().map(|(_, function)| (module[function].regions[0], function)));
    // A loop's body is copied, so the loops in it are done first.
    let callees = |body: Block| {
        let mut found = Vec::new();
        module.walk(body, &mut |op| {
            module[op].attributes.visit_symbols(&mut |name| found.extend(functions.0.get(name)))
        });
        Ok(found)
    };
    let (bodies, _) =
        post_order(module.functions().map(|(_, function)| module[function].regions[0]), callees)?;
    let mut mapper = Mapper { functions, symbols, owners, costs: cx.costs, added: HashMap::new() };
    for body in bodies {
        let (owner, users) = (mapper.owners[&body], users_in(module, body));
        mapper.convert(module, body, owner, &users);
    }
    let body = module.body();
    let with_added = |symbol| [symbol].into_iter().chain(mapper.added.remove(&symbol).unwrap_or_default());
    module[body].ops = std::mem::take(&mut module[body].ops).into_iter().flat_map(with_added).collect();
    Ok(())
}

struct Mapper {
    functions: Functions,
    symbols: Symbols,
    /// The function of each body.
    owners: HashMap<Block, Op>,
    costs: CostModel,
    /// The new functions that go after each old one.
    added: HashMap<Op, Vec<Op>>,
}

/// What a loop does with one of its values.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Counts the trips from zero.
    Counter,
    /// A list or an array's flow, which this op writes once in each trip.
    List(Op),
    Invariant,
}

struct Loop {
    op: Op,
    body: Block,
    roles: Vec<Role>,
    /// The counter at which the lists are written.
    index: usize,
    trips: Value,
}

impl Mapper {
    fn convert(&mut self, module: &mut Module, block: Block, owner: Op, users: &Users) {
        let mut replacements = Replacements::default();
        for position in 0..module[block].ops.len() {
            let op = module[block].ops[position];
            replacements.apply(&mut module[op]);
            for region in module[op].regions.clone() {
                replacements.apply_within(module, region);
                self.convert(module, region, owner, users);
            }
            if let Some(found) = self.recognize(module, op, users) {
                let map = self.build(module, &found, owner);
                let lists = found.values(&module[op].results, |role| matches!(role, Role::List(_)));
                replacements.insert(&lists, &module[map].results);
                module[block].ops[position] = map;
                module.erase(op);
            }
        }
    }

    /// The condition and the body, whether they are regions or functions.
    fn parts(&self, module: &Module, op: Op) -> Option<[Block; 2]> {
        let data = &module[op];
        if Flow::of(module, op) == Some(Flow::While) {
            return data.regions[..].try_into().ok();
        }
        matches!(&*data.name, While::NAME | StatelessWhile::NAME).then_some(())?;
        let While { cond, body } = While::read(&data.attributes).ok()?;
        let parts = [*self.functions.0.get(&cond.0)?, *self.functions.0.get(&body.0)?];
        let counts = [
            module[parts[0]].arguments.len(),
            module[parts[1]].arguments.len(),
            yielded(module, parts[1]).len(),
            data.results.len(),
        ];
        (counts == [data.operands.len(); 4]).then_some(parts)
    }

    fn recognize(&self, module: &Module, op: Op, users: &Users) -> Option<Loop> {
        let [condition, body] = self.parts(module, op)?;
        let (first, arguments) = (&module[op].operands, &module[body].arguments);
        let roles: Vec<_> =
            (0..first.len()).map(|index| role(module, op, body, index)).collect::<Option<_>>()?;
        let writes = Vec::from_iter(
            roles.iter().filter_map(|role| if let Role::List(write) = role { Some(*write) } else { None }),
        );
        let index_of = |&write: &Op| {
            arguments.iter().position(|&argument| argument == original(module, module[write].operands[1]))
        };
        let index = index_of(writes.first()?).filter(|&index| roles[index] == Role::Counter)?;
        let found = Loop { op, body, index, trips: Value::from_u32(0), roles };

        let lists = found.values(first, |role| matches!(role, Role::List(_)));
        let sizes: Vec<_> =
            lists.into_iter().map(|list| reserved_size(module, list)).collect::<Option<_>>()?;
        let size = Term::leaf(module, sizes[0]);
        let bounds = found.bounds(module, condition)?;
        let is_reached = |bound: &Term| {
            *bound == size
                || matches!((bound, &size), (Term::Number(bound), Term::Number(size)) if bound > size)
        };
        let is_map = bounds.contains(&size)
            && bounds.iter().all(is_reached)
            && writes.iter().all(|write| index_of(write) == Some(index))
            && found
                .values(&module[op].results, |role| !matches!(role, Role::List(_)))
                .iter()
                .all(|&result| users[result].is_empty())
            && self.trips_are_independent(module, &found, condition, &writes)
            && (self.costs == CostModel::Upstream
                || Estimate::of_block(module, body).total >= WORTH_A_TRIP_NANOS);
        is_map.then_some(Loop { trips: sizes[0], ..found })
    }

    fn trips_are_independent(&self, module: &Module, found: &Loop, condition: Block, writes: &[Op]) -> bool {
        let footprints = |block: Block| {
            let ops = module[block].ops.split_last().map_or(&[][..], |(_, ops)| ops);
            ops.iter().filter(|op| !writes.contains(op)).map(|&op| self.functions.footprint(module, op))
        };
        let changes = |footprint: &Footprint| footprint.draws || !footprint.writes.is_empty();
        let lists = found.values(&module[found.body].arguments, |role| matches!(role, Role::List(_)));
        let arrays = writes.iter().filter(|&&write| module[write].name == TensorArrayWriteV3::NAME);
        let private = HashSet::<Value>::from_iter(
            (arrays.map(|&write| original(module, module[write].operands[0])))
                .chain(lists)
                .chain(writes.iter().map(|&write| module[write].results[0])),
        );
        let is_private = |&value: &Value| private.contains(&original(module, value));
        let peeks = |&op: &Op| match writes.contains(&op) {
            true => is_private(&module[op].operands[2]),
            false => module[op].name != Identity::NAME && captured(module, op).iter().any(is_private),
        };
        !footprints(condition).any(|footprint| changes(&footprint) || footprint.checks)
            && !footprints(found.body).any(|footprint| changes(&footprint))
            && !module[found.body].ops.iter().rev().skip(1).any(peeks)
    }

    /// Gives the map, which stands in no block yet.
    fn build(&mut self, module: &mut Module, found: &Loop, owner: Op) -> Op {
        let (op, source) = (found.op, self.owners.get(&found.body).copied());
        let is_list = |role: Role| matches!(role, Role::List(_));
        let is_outer = |&value: &Value| constant_behind(module, value).is_none();
        let outer =
            Vec::from_iter(crate::passes::captured_by(module, &[found.body]).into_iter().filter(is_outer));
        let (body, kept) = found.trip(module, &outer);

        let base = module[source.unwrap_or(owner)].symbol_name().unwrap_or_default();
        let name = self.symbols.fresh(&format!("{base}/MapFnBody"));
        let function = private_function(module, &name, body);
        // The trips keep the threads busy, so no pass should split them further.
        module[function].attributes.set("tfrt.cost_threshold", Attribute::Int(u32::MAX.into(), DType::I64));
        if let Some(old) = source.and_then(|source| module[source].attributes.get("arg_attrs")?.as_array()) {
            let none = || Attribute::Dictionary(Attributes::default());
            let new =
                kept.iter().map(|index| index.and_then(|index| old.get(index).cloned()).unwrap_or_else(none));
            let new = Attribute::Array(new.collect());
            module[function].attributes.set("arg_attrs", new);
        }
        self.added.entry(source.unwrap_or(owner)).or_default().push(function);
        self.functions.0.insert(name.clone(), body);

        let (first, lists) = (&module[op].operands, found.values(&module[op].results, is_list));
        let invariants = found.values(first, |role| role == Role::Invariant);
        let operands = [vec![found.trips], found.values(first, is_list), invariants, outer].concat();
        let attributes = Attributes::from_iter([
            ("body_fn", Attribute::Symbol(name)),
            ("num_tensor_list_or_flow_in", Attribute::Int(lists.len() as i64, DType::I32)),
        ]);
        let data = OpData::new(
            Name::new_static(tf_mlrt::TF_MAP_FN),
            &operands,
            attributes,
            module[op].location.clone(),
        );
        module.add_op(data, module.types(&lists))
    }
}

impl Loop {
    /// Those of the loop's operands, results or arguments that have a wanted role.
    fn values(&self, all: &[Value], is_wanted: impl Fn(Role) -> bool) -> Vec<Value> {
        all.iter().zip(&self.roles).filter(|pair| is_wanted(*pair.1)).map(|pair| *pair.0).collect()
    }

    /// What the counters must stay below, in terms of the values before the loop.
    fn bounds(&self, module: &Module, condition: Block) -> Option<Vec<Term>> {
        let position = |term: &Term| {
            module[condition].arguments.iter().position(|&argument| *term == Term::Opaque(argument))
        };
        let bound = |(low, high): (&Term, &Term)| {
            (self.roles[position(low)?] == Role::Counter).then_some(())?;
            let Some(index) = position(high) else { return Some(high.clone()) };
            (self.roles[index] == Role::Invariant)
                .then(|| Term::leaf(module, module[self.op].operands[index]))
        };
        Term::of(module, *yielded(module, condition).first()?, condition)
            .inequalities()?
            .into_iter()
            .map(bound)
            .collect()
    }

    /// The body of a trip, and for each of its arguments the position of the loop's value that it stands for.
    fn trip(&self, module: &mut Module, outer: &[Value]) -> (Block, Vec<Option<usize>>) {
        let (target, arguments) = (module.add_block([]), module[self.body].arguments.clone());
        let with_role = |wanted: Role| (0..arguments.len()).filter(move |&index| self.roles[index] == wanted);
        let writes = self.roles.iter().zip(&arguments).filter_map(|(role, &list)| {
            if let Role::List(write) = role { Some((*write, list)) } else { None }
        });
        let writes = Vec::from_iter(writes);
        let links = Vec::from_iter(
            writes.iter().map(|_| [mlrt::FUTURE, mlrt::PROMISE].map(|ty| module.add_argument(target, ty))),
        );
        let mut copier = Copier::new(target);
        let counters = Vec::from_iter(with_role(Role::Counter).filter(|&index| index != self.index));
        let counter = module
            .add_argument(target, module[arguments[*counters.first().unwrap_or(&self.index)]].ty.clone());
        counters.iter().for_each(|&index| copier.map(arguments[index], counter));
        let taken = Vec::from_iter([self.index].into_iter().chain(with_role(Role::Invariant)));
        for &value in taken.iter().map(|&index| &arguments[index]).chain(outer) {
            copier.take_as_argument(module, value);
        }
        let mut kept = [
            vec![None; 2 * links.len()],
            vec![counters.first().copied()],
            taken.into_iter().map(Some).collect(),
        ]
        .concat();
        kept.resize(module[target].arguments.len(), None);

        let mut ops = module[self.body].ops.clone();
        ops.pop();
        let mut copies = Replacements::default();
        for &op in ops.iter().filter(|&&op| module[op].name == Identity::NAME) {
            module[op].results.iter().for_each(|&copy| copies.insert(&[copy], &[original(module, copy)]));
        }
        ops.retain(|&op| module[op].name != Identity::NAME && writes.iter().all(|&(write, _)| write != op));
        copier.look_through(copies);
        ops.into_iter().for_each(|op| _ = copier.copy(module, op));

        let location = module[self.op].location.clone();
        let append = |module: &mut Module, name, operands: &[Value], results: Option<Type>| {
            let op = module.append(
                target,
                OpData::new(Name::new_static(name), operands, Attributes::default(), location.clone()),
                results,
            );
            module[op].results.first().copied()
        };
        for (&(_, list), &[future, _]) in writes.iter().zip(&links) {
            append(module, tf_mlrt::TF_AWAIT, &[future], Some(module[list].ty.clone()))
                .inspect(|&awaited| copier.map(list, awaited));
        }
        let written = Vec::from_iter(writes.iter().map(|&(write, _)| copier.copy(module, write)));
        for (write, [_, promise]) in written.into_iter().zip(links) {
            append(module, tf_mlrt::TF_PROMISE, &[promise, module[write].results[0]], None);
        }
        append(module, Module::RETURN, &[], None);
        (target, kept)
    }
}

fn role(module: &Module, op: Op, body: Block, index: usize) -> Option<Role> {
    let (argument, next) = (module[body].arguments[index], original(module, yielded(module, body)[index]));
    if next == argument {
        return Some(Role::Invariant);
    }
    if Term::leaf(module, module[op].operands[index]) == Term::Number(0) {
        return Term::of(module, next, body).is_successor_of(argument).then_some(Role::Counter);
    }
    let write = module.defining_op(next).filter(|write| module[body].ops.contains(write))?;
    let list = match (&*module[write].name, &module[write].operands[..]) {
        (TensorListSetItem::NAME, &[list, _, _]) | (TensorArrayWriteV3::NAME, &[_, _, _, list]) => list,
        _ => return None,
    };
    (original(module, list) == argument).then_some(Role::List(write))
}

/// The size with which a list, or the array of a flow, was made.
fn reserved_size(module: &Module, list: Value) -> Option<Value> {
    let maker = &module[module.defining_op(original(module, list))?];
    match (&*maker.name, &maker.operands[..]) {
        (TensorListReserve::NAME, &[_, size]) | (TensorArrayV3::NAME, &[size]) => Some(size),
        _ => None,
    }
}
