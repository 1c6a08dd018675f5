//! What stands in for values. The IR has no use lists, so a pass applies this to each op that it sweeps.

use cranelift_entity::SecondaryMap;
use ir::{Block, Module, OpData, Value};

#[derive(Default)]
pub struct Replacements(SecondaryMap<Value, Option<Value>>);

impl Replacements {
    /// Pairs the values up, as far as both lists go.
    pub fn insert(&mut self, old: &[Value], new: &[Value]) {
        old.iter().zip(new).for_each(|(&old, &new)| self.0[old] = Some(new));
    }

    pub fn get(&self, value: Value) -> Value {
        self.0[value].unwrap_or(value)
    }

    pub fn apply(&self, op: &mut OpData) {
        op.operands.iter_mut().for_each(|operand| *operand = self.get(*operand));
    }

    /// Applies to every op of `block`, those in its regions included.
    pub fn apply_within(&self, module: &mut Module, block: Block) {
        let mut ops = Vec::new();
        module.walk(block, &mut |op| ops.push(op));
        ops.into_iter().for_each(|op| self.apply(&mut module[op]));
    }
}
