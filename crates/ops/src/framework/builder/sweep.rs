//! Visits the ops of a block, those of its branches and loops included.

use ir::{Block, Op, Value};
use tensor::{Result, ensure};

use super::{Builder, Mode, Values};
use crate::families::control::{Flow, yielded};
use crate::families::graph::Const;
use crate::{Behavior, Declaration, Fact, OpDef};

pub(super) type Rule<'r> = dyn FnMut(&mut Builder, Op) -> Result<Option<Values>> + 'r;

impl Builder<'_> {
    /// Rebuilds `block`, whose arguments have their facts.
    pub(super) fn sweep(&mut self, block: Block, rule: &mut Rule) -> Result<()> {
        let outer = std::mem::replace(&mut self.block, block);
        self.open.push(block);
        std::mem::take(&mut self.module[block].ops).into_iter().try_for_each(|op| self.visit(op, rule))?;
        self.open.pop();
        let mut ops = std::mem::take(&mut self.module[block].ops);
        ops.retain(|&op| !self.module[op].name.is_empty());
        (self.module[block].ops, self.block) = (ops, outer);
        Ok(())
    }

    pub(super) fn current(&self, value: Value) -> Value {
        self.replacements[value].unwrap_or(value)
    }

    fn replace_operands(&mut self, op: Op) {
        self.module[op].operands =
            self.module[op].operands.iter().map(|&value| self.current(value)).collect();
    }

    fn visit(&mut self, op: Op, rule: &mut Rule) -> Result<()> {
        self.replace_operands(op);
        self.location = self.module[op].location.clone();
        let replacement = match Flow::of(self.module, op) {
            Some(Flow::While) => return self.sweep_loop(op, rule),
            Some(flow) => self.sweep_branches(op, flow, rule)?,
            None => self.apply_rule(op, rule).map_err(|error| error.at(&self.location))?,
        };
        if let Some(values) = replacement {
            self.module[op]
                .results
                .iter()
                .zip(values)
                .for_each(|(&old, new)| self.replacements[old] = Some(new));
            self.module.erase(op);
        }
        Ok(())
    }

    fn apply_rule(&mut self, op: Op, rule: &mut Rule) -> Result<Option<Values>> {
        let replacement = rule(self, op)?;
        match &replacement {
            Some(values) => self.check_result_count(op, values.len())?,
            None => self.keep(op)?,
        }
        Ok(replacement)
    }

    fn check_result_count(&self, op: Op, count: usize) -> Result<()> {
        let stated = self.module[op].results.len();
        ensure!(count == stated, "it has {count} results, not {stated}");
        Ok(())
    }

    /// Puts an op back in the block, with result types as precise as its shape rule makes them.
    fn keep(&mut self, op: Op) -> Result<()> {
        let mut nested = Vec::new();
        self.module[op]
            .regions
            .iter()
            .for_each(|&region| self.module.walk(region, &mut |op| nested.push(op)));
        nested.into_iter().for_each(|op| self.replace_operands(op));
        match self.inferred_results(op)? {
            Some(facts) => self.settle(&self.module[op].results.clone(), facts),
            None => self.record_declared_results(op),
        }
        let block = if self.module[op].name == Const::NAME { self.body } else { self.block };
        self.module[block].ops.push(op);
        Ok(())
    }

    /// The facts of the results of a constant or a primitive.
    pub(super) fn inferred_results(&self, op: Op) -> Result<Option<Vec<Fact>>> {
        let data = &self.module[op];
        let facts = match crate::find(&data.name) {
            Some(def @ OpDef { behavior: Behavior::Primitive(hooks), .. }) => {
                let operands: Values = data.operands.iter().map(|&value| self.current(value)).collect();
                self.infer(def, hooks, &data.attributes, &operands)?
            }
            Some(def) if def.name == Const::NAME => {
                vec![Fact::of_constant(Const::read(&data.attributes)?.value)]
            }
            _ => return Ok(None),
        };
        self.check_result_count(op, facts.len())?;
        Ok(Some(facts))
    }

    pub(super) fn record_declared_results(&mut self, op: Op) {
        for result in self.module[op].results.clone() {
            self.record(result, Fact::of_type(&self.module[result].ty));
        }
    }

    /// Records facts, and makes them the values' types.
    fn settle(&mut self, values: &[Value], facts: Vec<Fact>) {
        for (&value, fact) in values.iter().zip(facts) {
            self.module[value].ty = fact.to_type();
            self.record(value, fact);
        }
    }

    /// A branch that is certain to be taken is spliced in, and its values replace the op.
    fn sweep_branches(&mut self, op: Op, flow: Flow, rule: &mut Rule) -> Result<Option<Values>> {
        if let Some(taken) = self.taken_branch(op, flow).filter(|_| self.mode == Mode::Simplify) {
            let (values, mut ops) =
                (Values::from(yielded(self.module, taken)), std::mem::take(&mut self.module[taken].ops));
            ops.pop();
            ops.into_iter().try_for_each(|op| self.visit(op, rule))?;
            return Ok(Some(values.into_iter().map(|value| self.current(value)).collect()));
        }
        self.module[op].regions.clone().into_iter().try_for_each(|region| self.sweep(region, rule))?;
        let facts = self.joined_branches(op)?;
        self.settle(&self.module[op].results.clone(), facts);
        self.module[self.block].ops.push(op);
        Ok(None)
    }

    fn sweep_loop(&mut self, op: Op, rule: &mut Rule) -> Result<()> {
        let carried = self.carried_facts(op, 0)?;
        for region in self.module[op].regions.clone() {
            self.settle(&self.module[region].arguments.clone(), carried.clone());
            self.sweep(region, rule)?;
        }
        self.settle(&self.module[op].results.clone(), carried);
        self.module[self.block].ops.push(op);
        Ok(())
    }
}
