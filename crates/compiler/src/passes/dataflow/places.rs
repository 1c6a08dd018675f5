//! The nest of regions that ops are put in.
//!
//! A branching op stays open, and takes more ops into its regions, until something outside it depends on it.
//! Only then is it appended to its block. So a conditional is one op however its nodes were ordered.

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use hashbrown::HashMap;
use ir::{Attribute, Attributes, Block, Location, Module, Op, OpData, Type, Value};
use ops::Declaration;
use ops::families::control::{CaseRegion, Dead, IfRegion, Yield};
use ops::families::graph::Const;
use ops::families::shape::EnsureShape;
use tensor::{Bool, DType, PartialShape, Result, Tensor};

use super::guards::{Choice, Guard, Guards, Selector};

/// A region, or the point after a branching op. Places are ordered as they were begun.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub struct Place(u32);
entity_impl!(Place);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fork(u32);
entity_impl!(Fork);

pub struct PlaceData {
    pub block: Block,
    /// The point after an op has none.
    guard: Option<Guard>,
    pub owner: Option<Fork>,
    /// The branching ops that were begun in it.
    pub forks: Vec<Fork>,
}

/// An `IfRegion` or a `CaseRegion`.
pub struct ForkData {
    pub op: Op,
    selector: Selector,
    parent: Place,
    pub branches: Vec<Place>,
    /// Where its results can first be used.
    pub after: Place,
    /// The terminator of each branch, which gains an operand for each value that is found to be needed later.
    yields: Vec<Op>,
    pub is_open: bool,
}

pub struct Places<'m> {
    pub module: &'m mut Module,
    pub guards: Guards,
    pub places: PrimaryMap<Place, PlaceData>,
    pub forks: PrimaryMap<Fork, ForkData>,
    /// The place that now takes the ops of each guard.
    open: HashMap<Guard, Place>,
    /// Where each value is defined, unless it can be used anywhere.
    homes: SecondaryMap<Value, Option<Place>>,
    /// The result as which a value leaves its branch.
    exports: SecondaryMap<Value, Option<Value>>,
    /// Constants, which stand before all else so that every region sees them.
    pub prologue: Vec<Op>,
    /// The node that first selected with each value.
    pub selections: HashMap<Value, Location>,
    /// Given to each new op.
    pub location: Location,
}

pub fn region_attributes() -> Attributes {
    Attributes::from_iter([("is_stateless", Attribute::Bool(false))])
}

impl<'m> Places<'m> {
    pub fn new(module: &'m mut Module) -> Self {
        Self {
            module,
            guards: Guards::default(),
            places: PrimaryMap::new(),
            forks: PrimaryMap::new(),
            open: HashMap::new(),
            homes: SecondaryMap::new(),
            exports: SecondaryMap::new(),
            prologue: Vec::new(),
            selections: HashMap::new(),
            location: Location::Unknown,
        }
    }

    pub fn begin(&mut self, guard: Guard, owner: Option<Fork>) -> Place {
        let block = self.module.add_block([]);
        let place = self.places.push(PlaceData { block, guard: Some(guard), owner, forks: Vec::new() });
        self.open.insert(guard, place);
        place
    }

    /// Closes all that is open in a place.
    pub fn end(&mut self, place: Place) {
        std::mem::take(&mut self.places[place].forks).into_iter().for_each(|fork| self.close(fork));
    }

    /// An op that stands in no block yet.
    pub fn make(
        &mut self,
        name: &'static str,
        attributes: Attributes,
        operands: &[Value],
        types: Vec<Type>,
    ) -> Op {
        self.module.add_op(OpData::new(name, operands, attributes, self.location.clone()), types)
    }

    pub fn append(&mut self, place: Place, op: Op) {
        self.module[self.places[place].block].ops.push(op);
        self.module[op].results.iter().for_each(|&result| self.homes[result] = Some(place));
    }

    pub fn terminate(&mut self, block: Block, values: &[Value]) {
        let terminator = self.make(Yield::NAME, Attributes::default(), values, Vec::new());
        self.module[block].ops.push(terminator);
    }

    fn hoisted<T: Declaration>(&mut self, op: &T, dtype: DType) -> Value {
        let op = self.make(T::NAME, op.write(), &[], vec![Type::unranked(dtype)]);
        self.prologue.push(op);
        self.module[op].results[0]
    }

    pub fn constant(&mut self, value: Tensor) -> Value {
        let dtype = value.dtype();
        self.hoisted(&Const { value }, dtype)
    }

    pub fn boolean(&mut self, value: bool) -> Value {
        self.constant(Tensor::scalar(Bool::from(value)))
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.module[value].ty.dtype().unwrap_or(DType::Variant)
    }

    pub fn dead(&mut self, like: Value) -> Value {
        self.hoisted(&Dead { dtype: self.dtype(like) }, self.dtype(like))
    }

    pub fn home(&self, value: Value) -> Option<Place> {
        self.homes[value]
    }

    fn is_within(&self, guard: Guard, place: Place) -> bool {
        let own = self.places[place].guard;
        own.is_some_and(|own| self.guards.starts_with(guard, own) && self.open.get(&own) == Some(&place))
    }

    /// Makes sure that all in `earlier` has run before what is next put under `guard`.
    pub fn order(&mut self, mut earlier: Place, guard: Guard) {
        while !self.is_within(guard, earlier)
            && let Some(fork) = self.places[earlier].owner
        {
            self.close(fork);
            earlier = self.forks[fork].parent;
        }
    }

    /// The place that takes the ops of `guard`.
    pub fn enter(&mut self, guard: Guard) -> Result<Place> {
        if let Some(&place) = self.open.get(&guard) {
            return Ok(place);
        }
        let (outer, Choice { selector, branch }) =
            self.guards.split(guard).expect("only branches are closed");
        let (parent, fork) = (self.enter(outer)?, self.forks.next_key());
        let operand = self.import(selector.value, outer);
        let name = if selector.cases.is_some() { CaseRegion::NAME } else { IfRegion::NAME };
        let op = self.make(name, region_attributes(), &[operand], Vec::new());
        self.selections.get(&selector.value).inspect(|&location| self.module[op].location = location.clone());
        let (mut branches, mut yields) = (Vec::new(), Vec::new());
        for branch in 0..selector.branch_count() {
            let guard =
                self.guards.with(outer, Choice { selector, branch })?.expect("the selector is still free");
            branches.push(self.begin(guard, Some(fork)));
            yields.push(self.make(Yield::NAME, Attributes::default(), &[], Vec::new()));
        }
        let block = self.places[parent].block;
        let after = self.places.push(PlaceData { block, guard: None, owner: Some(fork), forks: Vec::new() });
        self.forks.push(ForkData { op, selector, parent, branches, after, yields, is_open: true });
        self.places[parent].forks.push(fork);
        Ok(self.forks[fork].branches[branch])
    }

    /// Appends a branching op to its block, unless it has nothing to do.
    fn close(&mut self, fork: Fork) {
        if !std::mem::take(&mut self.forks[fork].is_open) {
            return;
        }
        let (op, branches) = (self.forks[fork].op, self.forks[fork].branches.clone());
        for &branch in &branches {
            self.end(branch);
            self.places[branch].guard.inspect(|guard| _ = self.open.remove(guard));
        }
        let blocks = Vec::from_iter(branches.iter().map(|&branch| self.places[branch].block));
        if self.module[op].results.is_empty() && blocks.iter().all(|&block| self.module[block].ops.is_empty())
        {
            return;
        }
        blocks
            .iter()
            .zip(&self.forks[fork].yields)
            .for_each(|(&block, &last)| self.module[block].ops.push(last));
        self.module[op].regions = blocks.into();
        self.module[op].operands[0] = self.checked_selector(fork);
        self.append(self.forks[fork].parent, op);
    }

    /// A `Switch` takes only a scalar, where a branching op would take any tensor.
    pub fn checked_selector(&mut self, fork: Fork) -> Value {
        let ForkData { op, parent, selector, .. } = self.forks[fork];
        let (operand, scalar) = (self.module[op].operands[0], PartialShape::known(&[]));
        if !self.selections.contains_key(&selector.value) || self.module[operand].ty.shape() == Some(&scalar)
        {
            return operand;
        }
        let ty = Type::unranked(self.dtype(operand));
        let check = self.make(EnsureShape::NAME, EnsureShape { shape: scalar }.write(), &[operand], vec![ty]);
        self.module[check].location = self.module[op].location.clone();
        self.append(parent, check);
        self.module[check].results[0]
    }

    /// Gives a branching op one more result, which is one of these values for each branch.
    pub fn add_result(&mut self, fork: Fork, values: &[Value]) -> Value {
        let ty = Type::unranked(self.dtype(values[0]));
        let fork = &self.forks[fork];
        fork.yields.iter().zip(values).for_each(|(&last, &value)| self.module[last].operands.push(value));
        let result = self.module.add_result(fork.op, ty);
        self.homes[result] = Some(fork.parent);
        result
    }

    /// The result that is `value` if `branch` is taken, and else `otherwise`.
    fn export(&mut self, branch: Place, value: Value, otherwise: Value) -> Value {
        let fork = self.places[branch].owner.expect("a value leaves a loop only as its result");
        let values =
            self.forks[fork].branches.iter().map(|&other| if other == branch { value } else { otherwise });
        let result = self.add_result(fork, &Vec::from_iter(values));
        self.close(fork);
        result
    }

    /// `value` as the ops under `guard` can see it.
    pub fn import(&mut self, mut value: Value, guard: Guard) -> Value {
        while let Some(home) = self.homes[value].filter(|&home| !self.is_within(guard, home)) {
            if self.exports[value].is_none() {
                let dead = self.dead(value);
                self.exports[value] = Some(self.export(home, value, dead));
            }
            value = self.exports[value].unwrap_or(value);
        }
        value
    }

    /// A boolean that tells, under its prefix `outer`, whether `guard` holds.
    pub fn truth(&mut self, guard: Option<Guard>, outer: Guard) -> Result<Value> {
        let Some(guard) = guard else { return Ok(self.boolean(false)) };
        let (mut place, mut truth) = (self.enter(guard)?, self.boolean(true));
        while self.places[place].guard != Some(outer) {
            let otherwise = self.boolean(false);
            truth = self.export(place, truth, otherwise);
            place = self.homes[truth].unwrap_or(place);
        }
        Ok(truth)
    }

    /// Appends an op that gives the first of two lists of values if `predicate` is true.
    pub fn select(&mut self, place: Place, predicate: Value, options: [&[Value]; 2]) -> Vec<Value> {
        let types = options[0].iter().map(|&value| Type::unranked(self.dtype(value))).collect();
        let op = self.make(IfRegion::NAME, region_attributes(), &[predicate], types);
        for values in options {
            let region = self.module.add_block([]);
            self.terminate(region, values);
            self.module[op].regions.push(region);
        }
        self.append(place, op);
        self.module[op].results.to_vec()
    }
}
