//! Rebuilds a block op by op, knowing the [`Fact`]s of every value so far.

mod evaluate;
mod facts;
mod flow;
mod repeat;
mod shorthand;
mod sizes;
mod sweep;

use cranelift_entity::SecondaryMap;
use hashbrown::HashMap;
use ir::{Attributes, Block, Location, Module, Op, OpData, Value};
use kernels::{Isa, Threads};
use smallvec::SmallVec;
use tensor::{DType, Result, Tensor, bail};

use self::facts::Facts;
use crate::families::graph::Const;
use crate::families::shape::{Shape, Sizes};
use crate::{Behavior, Declaration, Dim, Effects, Fact, OpDef, PrimitiveHooks};

pub type Values = SmallVec<[Value; 4]>;

/// The machine that a program is compiled for, and on.
#[derive(Clone, Copy)]
pub struct Target {
    pub isa: Isa,
    pub threads: Threads,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Primitives are created as they are asked for.
    Verbatim,
    /// Each primitive is folded to constants or simplified where it can be.
    Simplify,
}

pub struct Builder<'m> {
    module: &'m mut Module,
    /// The function's own block, which holds all constants, so that any region can use them.
    body: Block,
    /// Where other ops go.
    block: Block,
    facts: Facts,
    replacements: SecondaryMap<Value, Option<Value>>,
    symbols: u32,
    witnesses: HashMap<u32, sizes::Witness>,
    /// The block that is being rebuilt, and those around it.
    open: Vec<Block>,
    mode: Mode,
    pub target: Target,
    /// Given to each new op.
    pub location: Location,
}

impl<'m> Builder<'m> {
    /// Offers each op of `block` to `rule`, in order and with its operands already replaced. The rule builds
    /// and returns values that replace the op's results, or `None` to keep the op. It sees the ops in
    /// branches and loops, and not those themselves.
    pub fn rewrite(
        module: &'m mut Module,
        block: Block,
        target: Target,
        mode: Mode,
        mut rule: impl FnMut(&mut Builder, Op) -> Result<Option<Values>>,
    ) -> Result<()> {
        let mut b = Self {
            module,
            body: block,
            block,
            facts: Facts::default(),
            replacements: SecondaryMap::new(),
            symbols: 0,
            witnesses: HashMap::new(),
            open: vec![block],
            mode,
            target,
            location: Location::Unknown,
        };
        for argument in b.module[block].arguments.clone() {
            b.record(argument, Fact::of_type(&b.module[argument].ty));
            b.witness(argument);
        }
        b.sweep(block, &mut rule)
    }

    /// Refines the types of a block, and shows each op to `visit` once the facts of its results are known.
    pub fn inspect(
        module: &'m mut Module,
        block: Block,
        target: Target,
        mut visit: impl FnMut(&Builder, Op),
    ) -> Result<()> {
        // Each function ends in a terminator, which is offered last.
        let mut previous = None;
        Self::rewrite(module, block, target, Mode::Verbatim, |b, op| {
            previous.replace(op).inspect(|&previous| visit(b, previous));
            Ok(None)
        })
    }

    pub fn module(&self) -> &Module {
        self.module
    }

    pub fn fact(&self, value: Value) -> &Fact {
        &self.facts[value]
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.facts[value].dtype
    }

    /// The attributes and operands of the op that defines `value`, if it is a `T`.
    pub fn producer<T: Declaration>(&self, value: Value) -> Option<(T, Values)> {
        self.read(self.module.defining_op(value)?)
    }

    /// The attributes and operands of `op`, if it is a `T`.
    pub fn read<T: Declaration>(&self, op: Op) -> Option<(T, Values)> {
        let data = Some(&self.module[op]).filter(|data| data.name == T::NAME)?;
        Some((T::read(&data.attributes).ok()?, data.operands.clone()))
    }

    /// Builds an op that has one result.
    pub fn op<T: Declaration>(&mut self, op: T, operands: &[Value]) -> Result<Value> {
        Ok(self.op_results(op, operands)?[0])
    }

    /// Builds an op. A composite is expanded at once.
    pub fn op_results<T: Declaration>(&mut self, op: T, operands: &[Value]) -> Result<Values> {
        self.build(&T::DEF, &op.write(), operands)
    }

    pub fn build(&mut self, def: &OpDef, attributes: &Attributes, operands: &[Value]) -> Result<Values> {
        let types = self.dtypes(operands);
        match &def.behavior {
            Behavior::Primitive(hooks) => self.primitive(def, hooks, attributes, operands),
            Behavior::Composite(expand) => {
                def.result_types(attributes, &types)?;
                expand(attributes, self, operands)
            }
            Behavior::Intrinsic => {
                let facts = def.result_types(attributes, &types)?.into_iter().map(Fact::unknown).collect();
                Ok(self.append(def.name, attributes.clone(), operands, facts))
            }
            Behavior::Call => bail!(Internal, "a call must be inlined first"),
        }
    }

    pub fn constant(&mut self, value: Tensor) -> Value {
        let fact = Fact::of_constant(value.clone());
        self.append(Const::NAME, Const { value }.write(), &[], vec![fact])[0]
    }

    /// Frees a constant that has no uses left, without waiting for dead code to be dropped.
    pub fn discard(&mut self, constant: Value) {
        self.facts.set(constant, Fact::unknown(self.dtype(constant)));
        if let Some(op) = self.module.defining_op(constant) {
            self.module.erase(op);
        }
    }

    fn dtypes(&self, values: &[Value]) -> SmallVec<[DType; 8]> {
        values.iter().map(|&value| self.dtype(value)).collect()
    }

    fn primitive(
        &mut self,
        def: &OpDef,
        hooks: &PrimitiveHooks,
        attributes: &Attributes,
        operands: &[Value],
    ) -> Result<Values> {
        let facts = self.infer(def, hooks, attributes, operands)?;
        if self.mode == Mode::Simplify {
            if def.effects == Effects::Pure
                && let Some(constants) = self.fold(hooks, attributes, operands, &facts)
            {
                return Ok(constants.into_iter().map(|tensor| self.constant(tensor)).collect());
            }
            if matches!(def.name, Shape::NAME | Sizes::NAME) {
                operands.iter().for_each(|&operand| self.witness(operand));
            }
            if def.name != Sizes::NAME
                && let Some(sizes) = self.as_sizes(&facts)?
            {
                return Ok(sizes);
            }
            if let Some(values) = (hooks.simplify)(attributes, self, operands)? {
                return Ok(values);
            }
        }
        Ok(self.append(def.name, (hooks.normalize)(attributes)?, operands, facts))
    }

    fn append(
        &mut self,
        name: &'static str,
        attributes: Attributes,
        operands: &[Value],
        facts: Vec<Fact>,
    ) -> Values {
        let data = OpData::new(ir::Name::new_static(name), operands, attributes, self.location.clone());
        let block = if name == Const::NAME { self.body } else { self.block };
        let op = self.module.append(block, data, facts.iter().map(Fact::to_type));
        let results = Values::from_slice(&self.module[op].results);
        results.iter().zip(facts).for_each(|(&result, fact)| self.record(result, fact));
        results
    }

    /// Gives each unknown dimension a symbol, so that later ops can tell that it is the same one.
    fn record(&mut self, value: Value, mut fact: Fact) {
        for dim in fact.shape.iter_mut().flatten().filter(|dim| dim.is_unknown()) {
            self.symbols += 1;
            *dim = Dim::symbol(self.symbols);
        }
        self.facts.set(value, fact);
    }
}
