//! `optimize-loops`: takes work out of loops, and makes what they carry cheaper to update.

mod caches;
mod invariants;
mod projections;

use ir::{Attributes, Block, Location, Module, Name, Op, OpData, Type, Value};
use ops::families::control::{Flow, IfRegion, Yield};
use ops::families::graph::Const;
use ops::{Declaration, Values};
use tensor::{DType, Result, Tensor};

use super::{Context, Replacements, Users, for_each_body, users_in};

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    let mut has_changed = false;
    for rewrite in [projections::lift, caches::lay_out, invariants::hoist] {
        for_each_body(module, |module, body| {
            let (users, mut replacements) = (users_in(module, body), Replacements::default());
            has_changed |= sweep(module, body, &users, &mut replacements, rewrite)?;
            replacements.apply_within(module, body);
            Ok(())
        })?;
    }
    // The new ops have only element types so far.
    if has_changed { super::run(module, &["fold-constants", "cse", "dce"], cx) } else { Ok(()) }
}

/// Offers each loop to `rewrite`, the inner ones first.
fn sweep(
    module: &mut Module,
    block: Block,
    users: &Users,
    replacements: &mut Replacements,
    rewrite: fn(&mut Loop) -> Result<bool>,
) -> Result<bool> {
    let mut has_changed = false;
    for op in std::mem::take(&mut module[block].ops) {
        for region in module[op].regions.clone() {
            has_changed |= sweep(module, region, users, replacements, rewrite)?;
        }
        let mut after = Vec::new();
        if Flow::of(module, op) == Some(Flow::While) {
            let (condition, body) = (module[op].regions[0], module[op].regions[1]);
            let mut found = Loop { module, users, replacements, op, around: block, condition, body, after };
            has_changed |= rewrite(&mut found)?;
            after = found.after;
        }
        module[block].ops.extend([op].into_iter().chain(after));
    }
    Ok(has_changed)
}

struct Loop<'a> {
    module: &'a mut Module,
    /// As they were before any loop changed.
    users: &'a Users,
    /// Applied to the whole function at the end.
    replacements: &'a mut Replacements,
    op: Op,
    /// Holds the ops that come before the loop.
    around: Block,
    condition: Block,
    body: Block,
    /// New ops that follow the loop.
    after: Vec<Op>,
}

impl Loop<'_> {
    fn location(&self) -> Location {
        self.module[self.op].location.clone()
    }

    fn read<T: Declaration>(&self, op: Op) -> Option<(T, Values)> {
        let data = Some(&self.module[op]).filter(|data| data.name == T::NAME)?;
        Some((T::read(&data.attributes).ok()?, data.operands.clone()))
    }

    fn producer<T: Declaration>(&self, value: Value) -> Option<(T, Values)> {
        self.read(self.module.defining_op(value)?)
    }

    fn constant_of(&self, value: Value) -> Option<Tensor> {
        Some(self.producer::<Const>(value)?.0.value)
    }

    fn rank(&self, value: Value) -> Option<usize> {
        Some(self.module[value].ty.shape()?.dims()?.len())
    }

    /// The axis that a constant names in a value.
    fn axis(&self, axis: Value, value: Value) -> Option<usize> {
        let axis = ops::Fact::of_constant(self.constant_of(axis)?).integer()?;
        tensor::resolve_axis(axis, self.rank(value)?).ok()
    }

    fn dtype(&self, value: Value) -> DType {
        self.module[value].ty.dtype().unwrap_or(DType::Variant)
    }

    fn append<T: Declaration>(
        &mut self,
        block: Block,
        op: T,
        operands: &[Value],
        results: &[DType],
    ) -> Values {
        let data = OpData::new(Name::new_static(T::NAME), operands, op.write(), self.location());
        let op = self.module.append(block, data, results.iter().copied().map(Type::unranked));
        Values::from_slice(&self.module[op].results)
    }

    /// An op whose one result has the type of its first operand.
    fn apply<T: Declaration>(&mut self, block: Block, op: T, operands: &[Value]) -> Value {
        self.append(block, op, operands, &[self.dtype(operands[0])])[0]
    }

    fn constant(&mut self, block: Block, value: Tensor) -> Value {
        let dtype = value.dtype();
        self.append(block, Const { value }, &[], &[dtype])[0]
    }

    fn integers(&mut self, block: Block, values: &[i64]) -> Result<Value> {
        Ok(self.constant(block, Tensor::new(&[values.len()], values)?))
    }

    /// Ends the two blocks with their values, and makes them the branches of a new op.
    fn branch(&mut self, block: Block, condition: Value, branches: [(Block, &[Value]); 2]) -> Values {
        for (branch, values) in branches {
            self.module.append(
                branch,
                OpData::new(Yield::NAME, values, Attributes::default(), self.location()),
                [],
            );
        }
        let dtypes = Vec::from_iter(branches[0].1.iter().map(|&value| self.dtype(value)));
        let results = self.append(block, IfRegion {}, &[condition], &dtypes);
        let op = self.module[block].ops[self.module[block].ops.len() - 1];
        self.module[op].regions.extend(branches.map(|(branch, _)| branch));
        self.module[op].attributes.set("is_stateless", ir::Attribute::Bool(true));
        results
    }

    /// Puts the ops of `new` in the body, before `old`.
    fn insert_before(&mut self, old: Op, new: Block) {
        let new = std::mem::take(&mut self.module[new].ops);
        let ops = &mut self.module[self.body].ops;
        if let Some(position) = ops.iter().position(|&op| op == old) {
            ops.splice(position..position, new);
        }
    }

    fn terminator(&mut self) -> &mut OpData {
        let ops = &self.module[self.body].ops;
        let last = ops[ops.len() - 1];
        &mut self.module[last]
    }
}
