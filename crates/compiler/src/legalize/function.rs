//! Lowers one function: its ops in order, its branches and loops, and the state that passes through those.

use std::cell::{Cell, RefCell};

use hashbrown::HashMap;
use ir::{Block, Module, Op, OpData, Value};
use ops::families::control::{Dead, Flow, yielded};
use ops::families::graph::Const;
use ops::{Contents, Declaration, Dim, Effects, Fact, Target};
use tensor::{DType, Error, Result, Tensor, bail, ensure, error};

use super::held::{Form, Held};
use super::hlo::{Hlo, MAX_LOCAL_LEN, Size};
use super::report::{Lowered, Report};
use super::source::Source;
use super::{arithmetic, codes, indexing, lists, movement, positions, products, reductions, variables};

/// A loop's body is lowered again whenever what it carries proves less fixed than it began.
const MAX_OPS: usize = 4_000_000;

pub struct Function<'a> {
    pub hlo: &'a Hlo,
    pub source: &'a Module,
    pub facts: &'a HashMap<Value, Fact>,
    pub target: Target,
    pub report: &'a RefCell<Report>,
    /// The variables, by the places of their handles.
    pub variables: Vec<String>,
    /// The contents of those, and then of the tensor arrays so far.
    pub states: RefCell<Vec<Held>>,
    pub values: RefCell<HashMap<Value, Held>>,
    /// The size that each symbol in scope stands for.
    pub symbols: RefCell<Vec<(Dim, Size)>>,
    pub lowered: Cell<usize>,
}

/// The error of an op that only lacks the result of another, which has been reported.
fn blocked() -> Error {
    error!(Unknown, "")
}

impl Function<'_> {
    pub fn fact(&self, value: Value) -> Fact {
        // Inference does not follow the lengths of lists, so the rules may know more.
        if let Some(&Held::Tensor(x)) = self.values.borrow().get(&value)
            && let Some(known) = self.hlo.small_constant(x)
        {
            return Fact::of_constant(known);
        }
        // Inference is not asked about what only a branch or a loop takes.
        let constant = || {
            let op =
                Some(&self.source[self.source.defining_op(value)?]).filter(|op| op.name == Const::NAME)?;
            Some(Fact::of_constant(Const::read(&op.attributes).ok()?.value))
        };
        self.facts
            .get(&value)
            .cloned()
            .or_else(constant)
            .unwrap_or_else(|| Fact::of_type(&self.source[value].ty))
    }

    pub fn size_of(&self, dim: Dim) -> Option<Size> {
        dim.value()
            .map(Size::Known)
            .or_else(|| self.symbols.borrow().iter().find(|(known, _)| *known == dim).map(|&(_, size)| size))
    }

    pub fn held(&self, value: Value) -> Result<Held> {
        if let Some(&held) = self.values.borrow().get(&value) {
            return Ok(held);
        }
        match self.fact(value).contents {
            Contents::Constant(tensor) => {
                ensure!(has_type(tensor.dtype()), Unimplemented, "StableHLO has no {}", tensor.dtype());
                let constant = Held::Tensor(self.hlo.constant(&tensor));
                if tensor.len() > MAX_LOCAL_LEN {
                    self.values.borrow_mut().insert(value, constant);
                }
                Ok(constant)
            }
            _ => Err(blocked()),
        }
    }

    /// Brings what inference knows of a value's sizes together with what the rules do.
    pub fn define(&self, value: Value, mut held: Held) {
        let (fact, h) = (self.fact(value), self.hlo);
        if let (Held::Tensor(x), Some(dims)) = (&mut held, fact.dims())
            && dims.len() == h.rank(*x)
        {
            let mut sizes = h.sizes(*x);
            for (size, &dim) in sizes.iter_mut().zip(dims).filter(|(size, _)| size.known().is_none()) {
                match self.size_of(dim) {
                    Some(known) => *size = known,
                    None => self.symbols.borrow_mut().push((dim, *size)),
                }
            }
            let declared = h.declare(*x, &sizes);
            // A value that an op only hands on may be older than these sizes.
            *x = if sizes == h.sizes(declared) {
                declared
            } else {
                h.op("convert", &[declared], &[], fact.dtype, &sizes)
            };
        }
        self.values.borrow_mut().insert(value, held);
    }

    /// Lowers all but the terminator, and gives its operands.
    pub fn block(&self, block: Block) -> Result<Vec<Held>> {
        let (ops, symbols) = (&self.source[block].ops, self.symbols.borrow().len());
        for &op in &ops[..ops.len().saturating_sub(1)] {
            self.lowered.set(self.lowered.get() + 1);
            ensure!(
                self.lowered.get() <= MAX_OPS,
                ResourceExhausted,
                "lowering takes over the limit of {MAX_OPS} ops"
            );
            let data = &self.source[op];
            self.hlo.location.replace(data.location.clone());
            // What an earlier round of a loop found need not hold.
            data.results.iter().for_each(|result| _ = self.values.borrow_mut().remove(result));
            match self.op(op) {
                Ok(results) => {
                    data.results.iter().zip(results).for_each(|(&value, held)| self.define(value, held))
                }
                Err(error) => self.give_up(data, &error),
            }
        }
        let results = yielded(self.source, block).iter().map(|&value| self.held(value)).collect();
        self.symbols.borrow_mut().truncate(symbols);
        results
    }

    /// Stand-ins for the results let the ops after it be tried too.
    fn give_up(&self, op: &OpData, error: &Error) {
        if !error.message().is_empty() || self.report.borrow().check().is_ok() {
            self.report.borrow_mut().add(op, Lowered::Blocked(error.message().into()));
        }
        for &result in &op.results {
            let ty = &self.source[result].ty;
            if ty.dtype().is_some_and(has_type) && ty.shape().is_some_and(|shape| shape.dims().is_some()) {
                self.define(result, Held::Tensor(self.hlo.open([ty.clone()]).1[0]));
            }
        }
    }

    fn op(&self, op: Op) -> Result<Vec<Held>> {
        let (data, h) = (&self.source[op], self.hlo);
        match Flow::of(self.source, op) {
            Some(Flow::While) => return self.repeat(data),
            Some(Flow::If | Flow::Case) => return self.branch(data),
            _ if data.name == Const::NAME => return Ok(Vec::new()),
            _ if data.name == Dead::NAME => return Ok(vec![Held::Nothing; data.results.len()]),
            _ => {}
        }
        let (source, name) = (
            Source { function: self, op: data, given: &[] },
            data.name.split_once('.').map_or("", |(_, name)| name),
        );
        if let Some(constants) = self.folded(data) {
            return Ok(constants.iter().map(|value| Held::Tensor(h.constant(value))).collect());
        }
        let mut how = Lowered::ByRule;
        let results = if let Some(rule) = lists::rule(name).or_else(|| variables::rule(name)) {
            rule(h, &source)?
        } else {
            let foreign = data
                .operands
                .iter()
                .chain(&data.results)
                .map(|&value| self.fact(value).dtype)
                .find(|&dtype| !has_type(dtype));
            foreign.map_or(Ok(()), |dtype| Err(error!(Unimplemented, "StableHLO has no {dtype}")))?;
            let families = [
                arithmetic::rule,
                movement::rule,
                products::rule,
                reductions::rule,
                indexing::rule,
                codes::rule,
            ];
            let results = match families.iter().find_map(|rule| rule(name)).map(|rule| rule(h, &source)) {
                Some(Ok(results)) => results,
                failure if positions::moves_elements(name) => {
                    how = Lowered::ByPositions;
                    positions::lower(h, &source)
                        .map_err(|error| failure.and_then(Result::err).unwrap_or(error))?
                }
                failure => failure
                    .unwrap_or_else(|| Err(error!(Unimplemented, "there is no lowering of {}", data.name)))?,
            };
            results.into_iter().map(Held::Tensor).collect()
        };
        self.report.borrow_mut().add(data, how);
        Ok(results)
    }

    /// The results of arithmetic on sizes that have turned out to be known.
    fn folded(&self, op: &OpData) -> Option<Vec<Tensor>> {
        let is_size = |&value: &Value| Some(self.fact(value)).filter(|fact| fact.dtype.is_integer());
        let is_small =
            |result| is_size(result).and_then(|fact| fact.count()).is_some_and(|len| len <= MAX_LOCAL_LEN);
        let def = ops::find(&op.name)
            .filter(|def| def.effects == Effects::Pure && op.results.iter().all(is_small))?;
        let operands =
            op.operands.iter().map(|x| is_size(x)?.constant().cloned()).collect::<Option<Vec<_>>>()?;
        ops::evaluate(def, &op.attributes, &operands, op.results.len(), self.target).ok()
    }

    /// A value that is newer than all so far.
    fn watermark(&self) -> Value {
        self.hlo.open([ir::Type::CONTROL]).1[0]
    }

    /// What a region yields, and then the first `states` states.
    fn region(&self, region: Block, target: Block, states: usize) -> Result<Vec<Held>> {
        let results = self.hlo.within(target, || self.block(region))?;
        Ok([&results[..], &self.states.borrow()[..states]].concat())
    }

    fn close(&self, block: Block, forms: &[Form], all: &[Held]) {
        self.hlo.within(block, || self.hlo.append("return", &self.pass(forms, all), &[], &[], Vec::new()));
    }

    fn pass(&self, forms: &[Form], all: &[Held]) -> Vec<Value> {
        forms.iter().zip(all).flat_map(|(form, &held)| form.pass(self.hlo, held)).collect()
    }

    /// Gives the first `count`, and makes the others the states.
    fn receive(&self, forms: &[Form], values: Vec<Value>, count: usize) -> Vec<Held> {
        let mut values = values.into_iter();
        let mut all = Vec::from_iter(forms.iter().map(|form| form.receive(self.hlo, &mut values)));
        self.states.replace(all.split_off(count));
        all
    }

    fn joined(&self, forms: Vec<Form>, all: &[Held], inner: Value) -> Result<Vec<Form>> {
        forms.into_iter().zip(all).map(|(form, &held)| form.join(Form::of(self.hlo, held, inner))).collect()
    }

    fn branch(&self, op: &OpData) -> Result<Vec<Held>> {
        let (h, is_if, before) = (self.hlo, op.name == "tf.IfRegion", self.states.borrow().clone());
        let selector = Source { function: self, op, given: &[] }.x(0)?;
        let selector = if is_if { arithmetic::truth(h, selector) } else { h.reshape(selector, &[]) };
        let (inner, mut branches) = (self.watermark(), Vec::new());
        for &region in &op.regions {
            self.states.replace(before.clone());
            let block = h.open([]).0;
            branches.push((block, self.region(region, block, before.len())));
        }
        let branches =
            branches.into_iter().map(|(block, all)| Ok((block, all?))).collect::<Result<Vec<_>>>()?;
        let none = vec![Form::Fixed(Held::Nothing); op.results.len() + before.len()];
        let forms = branches.iter().try_fold(none, |forms, (_, all)| self.joined(forms, all, inner))?;
        branches.iter().for_each(|(block, all)| self.close(*block, &forms, all));
        let (blocks, types) = (
            Vec::from_iter(branches.iter().map(|(block, _)| *block)),
            forms.iter().flat_map(Form::types).collect(),
        );
        Ok(self.receive(
            &forms,
            h.append(if is_if { "if" } else { "case" }, &[selector], &[], &blocks, types),
            op.results.len(),
        ))
    }

    fn repeat(&self, op: &OpData) -> Result<Vec<Held>> {
        let (h, count) = (self.hlo, op.operands.len());
        let mut first = op.operands.iter().map(|&value| self.held(value)).collect::<Result<Vec<_>>>()?;
        first.extend(self.states.borrow().iter());
        let (inner, reported) = (self.watermark(), self.report.borrow().len());
        let mut forms = Vec::from_iter(first.iter().map(|&held| Form::of(h, held, inner)));
        loop {
            let types = Vec::from_iter(forms.iter().flat_map(Form::types));
            let enter = |region: Block| {
                let ((block, arguments), symbols) = (h.open(types.clone()), self.symbols.borrow().len());
                let carried =
                    self.source[region].arguments.iter().zip(self.receive(&forms, arguments, count));
                h.within(block, || carried.for_each(|(&argument, held)| self.define(argument, held)));
                let all = self.region(region, block, first.len() - count);
                self.symbols.borrow_mut().truncate(symbols);
                all.map(|all| (block, all))
            };
            let (body, next) = enter(op.regions[1])?;
            let wider = self.joined(forms.clone(), &next, inner)?;
            if wider != forms {
                self.report.borrow_mut().truncate(reported);
                forms = wider;
                continue;
            }
            let (condition, results) = enter(op.regions[0])?;
            let Some(&Held::Tensor(test)) = results.first() else { bail!("its condition is no tensor") };
            h.within(condition, || h.append("return", &[arithmetic::truth(h, test)], &[], &[], Vec::new()));
            self.close(body, &forms, &next);
            let last = h.append("while", &self.pass(&forms, &first), &[], &[condition, body], types);
            return Ok(self.receive(&forms, last, count));
        }
    }
}

pub fn has_type(dtype: DType) -> bool {
    dtype.is_plain() && dtype.storage() == dtype
}
