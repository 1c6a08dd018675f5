//! `fuse`: makes one tile program of each connected run of elementwise ops and row reductions. A program
//! that alone uses a packed product becomes that product's epilogue.

use hashbrown::HashMap;
use ir::{Block, Location, Module, Op, Value};
use kernels::tile::{MAX_INPUTS, MAX_STEPS, Step};
use ops::families::elementwise::{Elementwise, Fused, constant_step};
use ops::families::graph::Const;
use ops::families::product::{EPILOGUE, FIXED_OPERANDS};
use ops::{AttributeValue, Builder, Declaration, Mode, OpDef, Values};
use tensor::{DType, Result};

use super::users::{Users, users_in};
use super::{Context, for_each_body};

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    for_each_body(module, |module, body| {
        let users = users_in(module, body);
        let mut blocks = vec![body];
        module.walk(body, &mut |op| blocks.extend(&module[op].regions));
        let mut groups: HashMap<_, _> =
            blocks.iter().flat_map(|&block| find_groups(module, block, &users)).collect();
        let homes: Homes =
            blocks.iter().flat_map(|&block| module[block].ops.iter().map(move |&op| (op, block))).collect();
        // Only a group's last op is replaced. The others are dead after that.
        Builder::rewrite(module, body, cx.target, Mode::Verbatim, |b, op| {
            groups.remove(&op).map(|group| build(b, &users, &homes, group.members)).transpose()
        })
    })
}

/// The block that each op stands in.
type Homes = HashMap<Op, Block>;

/// Ops of which only the last has a result that is used outside.
#[derive(Default)]
struct Group {
    /// From the last to the first.
    members: Vec<Op>,
    inputs: Vec<Value>,
    steps: usize,
    /// The length of the rows that its ops work on, once one of them tells.
    row_length: Option<usize>,
}

impl Group {
    /// Adds an op before all members, unless that makes the program too large or its rows unequal.
    fn try_add(&mut self, module: &Module, op: Op) -> bool {
        let mut inputs = self.inputs.clone();
        inputs.retain(|input| !module[op].results.contains(input));
        let mut steps = self.steps + 1;
        for &operand in &module[op].operands {
            if immediate(module, operand).is_some() {
                steps += 1;
            } else if !inputs.contains(&operand) {
                inputs.push(operand);
            }
        }
        let last_size = |&operand: &Value| *module[operand].ty.shape()?.dims()?.last()?;
        let own_length = module[op].operands.iter().filter_map(last_size).find(|&size| size != 1);
        let row_length = self.row_length.or(own_length);
        let fits =
            inputs.len() <= MAX_INPUTS && steps <= MAX_STEPS && own_length.or(row_length) == row_length;
        if fits {
            (self.inputs, self.steps, self.row_length) = (inputs, steps, row_length);
            self.members.push(op);
        }
        fits
    }
}

/// The step for a scalar constant, which a program holds itself.
fn immediate(module: &Module, value: Value) -> Option<Step> {
    let data = Some(&module[module.defining_op(value)?]).filter(|data| data.name == Const::NAME)?;
    constant_step(&Const::read(&data.attributes).ok()?.value)
}

/// The groups, by their last ops. An op joins the group that holds all of its users.
fn find_groups(module: &Module, body: Block, users: &Users) -> HashMap<Op, Group> {
    let (mut groups, mut root_of) = (HashMap::<Op, Group>::new(), HashMap::<Op, Op>::new());
    for &op in module[body].ops.iter().rev().filter(|&&op| module[op].name == Elementwise::NAME) {
        let &[result] = &module[op].results[..] else { continue };
        let mut roots = users[result].iter().map(|user| root_of.get(user).copied());
        let shared = roots.next().flatten().filter(|&root| roots.all(|other| other == Some(root)));
        let joined = shared.filter(|&root| {
            !is_repeated(module, result, module[root].results[0])
                && groups.get_mut(&root).is_some_and(|group| group.try_add(module, op))
        });
        if joined.is_none() {
            groups.entry(op).or_default().try_add(module, op);
        }
        root_of.insert(op, joined.unwrap_or(op));
    }
    groups
}

/// Whether `value` is broadcast over the rows of `root`, so that fusing would compute it for each of them.
fn is_repeated(module: &Module, value: Value, root: Value) -> bool {
    let dims = |value: Value| module[value].ty.shape()?.dims();
    let (Some(own), Some(all)) = (dims(value), dims(root)) else { return false };
    let own = own.iter().rev().chain(std::iter::repeat(&Some(1)));
    own.zip(all.iter().rev()).skip(1).any(|(own, all)| *own == Some(1) && *all != Some(1))
}

/// The packed product that defines `value`, if it has no epilogue yet and only `members` use it.
fn open_product(
    module: &Module,
    users: &Users,
    members: &[Op],
    value: Value,
) -> Option<(Op, &'static OpDef)> {
    let op = module.defining_op(value)?;
    let def = ops::find(&module[op].name)?;
    let is_open = module[op].attributes.get(EPILOGUE)?.as_array()?.is_empty();
    let is_open = is_open && module[value].ty.dtype() == Some(DType::F32);
    let is_private = !users[value].is_empty() && users[value].iter().all(|user| members.contains(user));
    (is_open && is_private).then_some((op, def))
}

fn build(b: &mut Builder, users: &Users, homes: &Homes, mut members: Vec<Op>) -> Result<Values> {
    members.reverse();
    let module = b.module();
    let is_inner = |value| module.defining_op(value).is_some_and(|op| members.contains(&op));
    let mut inputs = Values::new();
    for &operand in members.iter().flat_map(|&op| &module[op].operands) {
        if !is_inner(operand) && immediate(module, operand).is_none() && !inputs.contains(&operand) {
            inputs.push(operand);
        }
    }
    // The product computed last is taken, since the results of the others have been stored by then anyway.
    let products = inputs
        .iter()
        .enumerate()
        .filter_map(|(at, &input)| Some((at, open_product(module, users, &members, input)?)));
    // One from outside a loop would be computed again on each trip.
    let product = products
        .filter(|(_, (op, _))| homes.get(op) == homes.get(&members[0]))
        .max_by_key(|(_, (op, _))| *op);
    if let Some((at, _)) = product {
        inputs.swap(0, at);
    }

    let (mut numbered, mut steps) = (inputs.to_vec(), Vec::new());
    for &op in &members {
        let mut operands = Vec::new();
        for &operand in &module[op].operands {
            if !numbered.contains(&operand) {
                numbered.push(operand);
                steps.extend(immediate(module, operand));
            }
            operands.extend(numbered.iter().position(|&value| value == operand));
        }
        numbered.push(module[op].results[0]);
        steps.push(Step::Apply(Elementwise::read(&module[op].attributes)?.operation, operands));
    }

    let sources = product.iter().map(|(_, (op, _))| op).chain(&members);
    let location = Location::fuse(sources.map(|&op| &module[op].location));
    let Some((_, (op, def))) = product else {
        b.location = location;
        return b.op_results(Fused { steps }, &inputs);
    };
    let mut attributes = module[op].attributes.clone();
    attributes.set(EPILOGUE, steps.write());
    let operands = [&module[op].operands[..FIXED_OPERANDS], &inputs[1..]].concat();
    b.location = location;
    b.build(def, &attributes, &operands)
}
