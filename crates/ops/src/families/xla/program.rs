//! Walks a StableHLO module, and builds its ops with calls inlined.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use hashbrown::HashMap;
use ir::{Attribute, Block, Location, Module, Op, OpData, Type, Value};
use tensor::{DType, PartialShape, Result, bail, ensure, error};

use super::call::{Body, Call};
use super::idioms;
use super::rules::{self, Lowering};
use super::size::Size;
use super::view::{View, others};
use crate::Builder;

/// Of calls and regions together.
const MAX_DEPTH: usize = 60;
const MAX_OPS: usize = 2_000_000;

/// A value of the program. A token is an empty tuple.
#[derive(Clone)]
pub enum Held {
    Tensor(View),
    Tuple(Rc<[Held]>),
}

impl Held {
    fn view(&self) -> Result<&View> {
        if let Self::Tensor(view) = self {
            Ok(view)
        } else {
            bail!("expected a tensor, got a tuple or a token")
        }
    }

    pub fn flatten(all: &[Self], b: &mut Builder) -> Result<Vec<Value>> {
        let (mut values, mut pending) = (Vec::new(), Vec::from_iter(all.iter().rev()));
        while let Some(held) = pending.pop() {
            ensure!(
                values.len() + pending.len() <= MAX_OPS,
                ResourceExhausted,
                "tuples hold over {MAX_OPS} values"
            );
            match held {
                Self::Tensor(view) => values.push(view.whole(b)?),
                Self::Tuple(items) => pending.extend(items.iter().rev()),
            }
        }
        Ok(values)
    }

    /// Its structure and ranks, around other values.
    fn rebuilt(&self, values: &mut dyn Iterator<Item = Value>) -> Self {
        match self {
            Self::Tensor(view) => Self::Tensor(View::open(values.next().unwrap_or(view.value), view.rank())),
            Self::Tuple(items) => Self::Tuple(items.iter().map(|item| item.rebuilt(values)).collect()),
        }
    }

    fn depth(&self) -> usize {
        if let Self::Tuple(items) = self { 1 + items.iter().map(Self::depth).max().unwrap_or(0) } else { 0 }
    }
}

fn rebuilt(like: &[Held], values: &[Value]) -> Vec<Held> {
    let mut values = values.iter().copied();
    like.iter().map(|held| held.rebuilt(&mut values)).collect()
}

/// The ops that [`Program`] handles by itself.
#[derive(Clone, Copy, PartialEq)]
enum Structure {
    Call,
    Identity,
    Tuple,
    Item,
    Token,
    Branch,
    Loop,
}

fn structure(name: &str) -> Option<Structure> {
    Some(match name.strip_prefix("stablehlo.").or(name.strip_prefix("mhlo.")).unwrap_or(name) {
        "func.call" | "composite" => Structure::Call,
        "optimization_barrier"
        | "Sharding"
        | "LayoutConstraint"
        | "annotate_device_placement"
        | "sdy.sharding_constraint"
        | "builtin.unrealized_conversion_cast" => Structure::Identity,
        "tuple" => Structure::Tuple,
        "get_tuple_element" => Structure::Item,
        "after_all" | "create_token" => Structure::Token,
        "if" | "case" => Structure::Branch,
        "while" => Structure::Loop,
        _ => return None,
    })
}

pub struct Program<'m> {
    module: &'m Module,
    functions: HashMap<&'m str, Block>,
    users: HashMap<Value, Vec<Op>>,
    values: RefCell<HashMap<Value, Held>>,
    depth: Cell<usize>,
    built: Cell<usize>,
    /// Whether a function of scalars is being built on whole tensors.
    is_spread: Cell<bool>,
}

impl<'m> Program<'m> {
    pub fn new(module: &'m Module) -> Self {
        let mut users = HashMap::<_, Vec<_>>::new();
        module.walk(module.body(), &mut |op| {
            module[op].operands.iter().for_each(|&x| users.entry(x).or_default().push(op))
        });
        let functions =
            module.functions().map(|(name, function)| (name, module[function].regions[0])).collect();
        let (values, depth, built, is_spread) = Default::default();
        Self { module, functions, users, values, depth, built, is_spread }
    }

    pub fn function(&self, name: &str) -> Result<Block> {
        self.functions
            .get(name)
            .copied()
            .ok_or_else(|| error!(NotFound, "the module has no function {name:?}"))
    }

    /// The ops and custom calls in all its functions that have no rule.
    pub fn unsupported(&self) -> BTreeSet<&'m str> {
        let (module, mut names) = (self.module, BTreeSet::new());
        for &body in self.functions.values() {
            module.walk(body, &mut |op| {
                let name = rules::name_of(&module[op]);
                names.extend(
                    (!name.ends_with(".return") && structure(name).is_none() && rules::find(name).is_none())
                        .then_some(name),
                );
            });
        }
        names
    }

    /// Builds a function's or a region's ops, and gives what it returns.
    pub fn block(&self, b: &mut Builder, block: Block, arguments: Vec<Held>) -> Result<Vec<Held>> {
        let (data, depth) = (&self.module[block], self.depth.get());
        ensure!(
            depth < MAX_DEPTH,
            ResourceExhausted,
            "calls and regions nest deeper than the limit of {MAX_DEPTH}, or recurse"
        );
        self.depth.set(depth + 1);
        self.define(b, &data.arguments, arguments)?;
        let Some((&last, ops)) = data.ops.split_last() else { bail!("a region is empty") };
        let outer = b.location.clone();
        for &op in ops {
            self.built.set(self.built.get() + 1);
            ensure!(
                self.built.get() <= MAX_OPS,
                ResourceExhausted,
                "inlining gives over the limit of {MAX_OPS} ops"
            );
            let op = &self.module[op];
            let location = if op.location == Location::Unknown { &outer } else { &op.location };
            b.location = location.clone();
            let built = self.op(b, op).and_then(|results| self.define(b, &op.results, results));
            // Only the innermost op is named.
            built.map_err(|error| match self.depth.replace(0) {
                0 => error,
                _ if matches!(location, Location::Node { op: own, .. } if *own == op.name) => {
                    error.at(location)
                }
                _ => error.at(format_args!("{} at {location}", rules::name_of(op))),
            })?;
        }
        b.location = outer;
        self.depth.set(depth);
        self.operands(&self.module[last])
    }

    fn define(&self, b: &mut Builder, values: &[Value], all: Vec<Held>) -> Result<()> {
        ensure!(values.len() == all.len(), "expected {} values, got {}", values.len(), all.len());
        for (&value, mut held) in values.iter().zip(all) {
            let ty = &self.module[value].ty;
            if let (Held::Tensor(view), Some(dtype)) = (&mut held, ty.dtype()) {
                ensure!(
                    b.dtype(view.value) == dtype,
                    "a value is {}, but is declared {ty}",
                    b.dtype(view.value)
                );
                if let Some(dims) = ty.shape().and_then(PartialShape::dims) {
                    *view = view.clone().refined(b, dims)?;
                }
                // What a loop carries has no rank until the loop is whole.
                if !self.is_spread.get() && b.fact(view.value).rank().is_none() {
                    *view = view.clone().checked(b)?;
                }
            }
            self.values.borrow_mut().insert(value, held);
        }
        Ok(())
    }

    fn held(&self, value: Value) -> Result<Held> {
        self.values
            .borrow()
            .get(&value)
            .cloned()
            .ok_or_else(|| error!(InvalidArgument, "a value is not defined"))
    }

    fn operands(&self, op: &OpData) -> Result<Vec<Held>> {
        op.operands.iter().map(|&value| self.held(value)).collect()
    }

    fn op(&self, b: &mut Builder, op: &'m OpData) -> Result<Vec<Held>> {
        let (name, operands) = (rules::name_of(op), self.operands(op)?);
        let text = |key| op.attributes.get(key).and_then(symbol);
        let Some(structure) = structure(name) else {
            if let Some((name, x)) = idioms::find(self.module, op) {
                return self.lower(b, op, name, vec![self.held(x)?]);
            }
            return self.lower(b, op, name, operands);
        };
        Ok(match structure {
            // A composite that stands for one of CHLO's ops is that op.
            Structure::Call => {
                match text("name").filter(|name| name.starts_with("chlo.") && rules::find(name).is_some()) {
                    Some(name) => self.lower(b, op, name, operands)?,
                    None => {
                        let callee = text("callee").or(text("decomposition")).unwrap_or_default();
                        self.block(b, self.function(callee)?, operands)?
                    }
                }
            }
            Structure::Identity => operands,
            Structure::Token => vec![Held::Tuple([].into())],
            Structure::Tuple => {
                let tuple = Held::Tuple(operands.into());
                ensure!(tuple.depth() <= 4, ResourceExhausted, "tuples nest deeper than the limit of 4");
                vec![tuple]
            }
            Structure::Item => {
                match (&operands[..], op.attributes.get("index").and_then(Attribute::as_int)) {
                    ([Held::Tuple(items)], Some(index)) if (index as usize) < items.len() => {
                        vec![items[index as usize].clone()]
                    }
                    _ => bail!("there is no such element of a tuple"),
                }
            }
            _ if self.is_spread.get() => {
                bail!(Unimplemented, "a region of scalars may not have control flow")
            }
            Structure::Branch => self.branch(b, op, &operands)?,
            Structure::Loop => self.repeat(b, op, &operands)?,
        })
    }

    fn lower(&self, b: &mut Builder, op: &'m OpData, name: &str, operands: Vec<Held>) -> Result<Vec<Held>> {
        let lowering = rules::find(name).ok_or_else(|| error!(Unimplemented, "it is not supported"))?;
        let mut operands = operands.iter().map(|held| held.view().cloned()).collect::<Result<Vec<_>>>()?;
        let result = |&value: &Value| match &self.module[value].ty {
            ty @ Type::Tensor(tensor) if ty.dtype().is_some_and(DType::is_plain) => {
                Ok((ty.dtype().unwrap_or(DType::F32), tensor.1.clone()))
            }
            other => Err(error!(Unimplemented, "type {other} is not supported")),
        };
        let results = op.results.iter().map(result).collect::<Result<Vec<_>>>()?;
        if self.is_spread.get() {
            let stays = matches!(lowering, Lowering::Elementwise(..))
                || [".constant", ".reshape", ".broadcast_in_dim", ".bitcast_convert"]
                    .iter()
                    .any(|end| name.ends_with(end));
            let are_scalars = results.iter().all(|(_, shape)| shape.dims() == Some(&[]))
                && operands.iter().all(|x| x.rank() == 0);
            ensure!(stays && are_scalars, Unimplemented, "a region of scalars may have only elementwise ops");
            operands = operands.iter().map(|x| x.whole(b).map(View::scalar)).collect::<Result<_>>()?;
        }
        let called =
            op.attributes.get("called_computations").and_then(Attribute::as_array).unwrap_or_default();
        let called = called.iter().map(|name| self.function(symbol(name).unwrap_or_default()));
        let bodies = op
            .regions
            .iter()
            .copied()
            .map(Ok)
            .chain(called)
            .map(|block| Ok(self.body(block?)))
            .collect::<Result<_>>()?;
        let (fields, wanted_order) = (ir::stablehlo::fields(&op.attributes), self.wanted_order(op));
        let users = op.operands.first().filter(|_| name.ends_with("slice")).and_then(|x| self.users.get(x));
        let siblings =
            users.into_iter().flatten().take(64).filter(|&&user| self.module[user].name == op.name).count();
        let mut call = Call { fields, operands, bodies, results, wanted_order, siblings };
        // A custom call is told its results' open shapes, which the rules work out by themselves.
        let shapes = call.axes("indices_of_shape_operands", call.operands.len())?;
        call.operands = Vec::from_iter(
            others(call.operands.len(), &shapes).into_iter().map(|at| call.operands[at].clone()),
        );
        let views = lowering.build(b, &call)?;
        Ok(views.into_iter().map(Held::Tensor).collect())
    }

    /// The order that transpositions give a result, if nothing else uses it.
    fn wanted_order(&self, op: &OpData) -> Option<Vec<usize>> {
        let (mut value, mut order) = (*op.results.first()?, None::<Vec<usize>>);
        while let Some(&[user]) = self.users.get(&value).map(Vec::as_slice)
            && self.module[user].name.ends_with(".transpose")
            && op.name.ends_with(".dot_general")
        {
            let call =
                Call { fields: ir::stablehlo::fields(&self.module[user].attributes), ..Call::default() };
            let next = call.get::<Vec<usize>>("permutation").ok()?.into_iter();
            order = Some(
                next.map(|axis| order.as_ref().map_or(Some(axis), |order| order.get(axis).copied()))
                    .collect::<Option<_>>()?,
            );
            value = *self.module[user].results.first()?;
        }
        order
    }

    fn body(&self, block: Block) -> Body<'_> {
        Body(Box::new(move |b, arguments| {
            let outer = self.is_spread.replace(true);
            let results =
                self.block(b, block, arguments.iter().map(|&x| Held::Tensor(View::scalar(x))).collect());
            self.is_spread.set(outer);
            Held::flatten(&results?, b)
        }))
    }

    fn branch(&self, b: &mut Builder, op: &OpData, operands: &[Held]) -> Result<Vec<Held>> {
        let ([selector], mut like) = (&Held::flatten(operands, b)?[..], Vec::new()) else {
            bail!("it needs one operand")
        };
        // A branch for another platform may hold what we cannot build.
        if let Some(index) = b.cast(*selector, DType::I64).ok().and_then(|index| b.folded(index)) {
            let (index, last) =
                (index.values::<i64>()?.first().copied().unwrap_or(0), op.regions.len().saturating_sub(1));
            let index = if b.dtype(*selector) == DType::Bool { 1 - index } else { index };
            let region = op.regions.get((index as usize).min(last));
            return self.block(
                b,
                *region.ok_or_else(|| error!(InvalidArgument, "it has no branch"))?,
                Vec::new(),
            );
        }
        let results = b.branch(*selector, op.regions.len(), |b, index| {
            like = self.block(b, op.regions[index], Vec::new())?;
            Held::flatten(&like, b)
        })?;
        Ok(rebuilt(&like, &results))
    }

    fn repeat(&self, b: &mut Builder, op: &OpData, operands: &[Held]) -> Result<Vec<Held>> {
        let (&[condition, body], first) = (&op.regions[..], Held::flatten(operands, b)?) else {
            bail!("it needs two regions")
        };
        // What the body only hands on is not carried, so it stays a view.
        let yielded = self.module[body].ops.last().map_or(&[][..], |&last| &self.module[last].operands);
        let is_invariant = |at: usize| {
            yielded.get(at).is_some_and(|value| self.module[body].arguments.get(at) == Some(value))
        };
        let inside = |values: &[Value]| {
            let all = rebuilt(operands, values).into_iter().enumerate();
            Vec::from_iter(all.map(|(at, held)| if is_invariant(at) { operands[at].clone() } else { held }))
        };
        let test = |b: &mut Builder, carried: &[Value]| {
            let results = self.block(b, condition, inside(carried))?;
            if let [test] = Held::flatten(&results, b)?[..] {
                Ok(test)
            } else {
                bail!("its condition must give one value")
            }
        };
        let last = b.repeat_while(&first, test, |b, carried| {
            let mut next = self.block(b, body, inside(carried))?;
            for (at, (next, before)) in next.iter_mut().zip(rebuilt(operands, carried)).enumerate() {
                if is_invariant(at) {
                    *next = before;
                }
            }
            Held::flatten(&next, b)
        })?;
        Ok(inside(&last))
    }
}

fn symbol(attribute: &Attribute) -> Option<&str> {
    attribute.as_str().or(attribute.as_symbol().map(|name| name.as_str()))
}

/// An argument of the module, which must have the type that is declared for it.
pub fn argument(b: &mut Builder, x: Value, ty: &Type) -> Result<View> {
    let declared = ty.shape().and_then(PartialShape::dims).map(<[_]>::to_vec);
    let dims = declared.or_else(|| Some(vec![None; b.fact(x).rank()?]));
    let dims = dims.ok_or_else(|| error!(Unimplemented, "an argument of type {ty} is not supported"))?;
    let x = b.op(crate::families::shape::EnsureShape { shape: dims.iter().copied().collect() }, &[x])?;
    let size =
        |(axis, dim): (usize, Option<usize>)| dim.map_or(Size::Of(x, axis), |dim| Size::Known(dim as i64));
    Ok(View::dense(x, dims.into_iter().enumerate().map(size).collect()))
}
