//! A loop's counting, as expressions. They are the same for `tf` ops and for the programs that those are fused into.

use ir::{Block, Module, Op, Value};
use kernels::tile::{Operation, Step};
use ops::Declaration;
use ops::families::control::ToBool;
use ops::families::elementwise::{Elementwise, Fused};
use ops::families::graph::{Const, Identity};
use tensor::DType;

/// No loop counts with more, and a shared operand would double a term at each level.
const MAX_DEPTH: usize = 4;

#[derive(Clone, PartialEq)]
pub enum Term {
    /// A scalar `int32`.
    Number(i32),
    Apply(Operation, Vec<Term>),
    Opaque(Value),
}

/// The value that this one is a plain copy of.
pub fn original(module: &Module, mut value: Value) -> Value {
    while let Some(op) = module.defining_op(value).map(|op| &module[op])
        && let (Identity::NAME, &[source]) = (&*op.name, &op.operands[..])
    {
        value = source;
    }
    value
}

impl Term {
    /// As far as the ops of `block` compute it.
    pub fn of(module: &Module, value: Value, block: Block) -> Self {
        Self::within(module, value, &module[block].ops, MAX_DEPTH)
    }

    /// A number, or else the value itself.
    pub fn leaf(module: &Module, value: Value) -> Self {
        Self::within(module, value, &[], 0)
    }

    fn within(module: &Module, value: Value, ops: &[Op], depth: usize) -> Self {
        let value = original(module, value);
        Self::defined(module, value, ops, depth).unwrap_or(Self::Opaque(value))
    }

    fn defined(module: &Module, value: Value, ops: &[Op], depth: usize) -> Option<Self> {
        let definer = module.defining_op(value)?;
        let op = &module[definer];
        if op.name == Const::NAME {
            let tensor = Const::read(&op.attributes).ok()?.value;
            return tensor
                .word()
                .filter(|_| tensor.dtype() == DType::I32)
                .map(|word| Self::Number(word as i32));
        }
        let depth = depth.checked_sub(1).filter(|_| ops.contains(&definer))?;
        let operands =
            || Vec::from_iter(op.operands.iter().map(|&operand| Self::within(module, operand, ops, depth)));
        let operation = match &*op.name {
            "tf.Less" => Operation::Less,
            "tf.LogicalAnd" => Operation::And,
            "tf.Add" | "tf.AddV2" => Operation::Add,
            Elementwise::NAME => Elementwise::read(&op.attributes).ok()?.operation,
            ToBool::NAME => return operands().pop(),
            Fused::NAME => return Self::of_steps(&Fused::read(&op.attributes).ok()?.steps, operands()),
            _ => return None,
        };
        Some(Self::Apply(operation, operands()))
    }

    fn of_steps(steps: &[Step], mut values: Vec<Self>) -> Option<Self> {
        (steps.len() <= 2 * MAX_DEPTH).then_some(())?;
        for step in steps {
            values.push(match step {
                &Step::Constant(dtype, bits) => (dtype == DType::I32).then_some(Self::Number(bits as i32))?,
                Step::Apply(operation, operands) => Self::Apply(
                    *operation,
                    operands.iter().map(|&index| values.get(index).cloned()).collect::<Option<_>>()?,
                ),
            });
        }
        values.pop()
    }

    /// The two sides of each comparison, if this says nothing but that some things are less than others.
    pub fn inequalities(&self) -> Option<Vec<(&Self, &Self)>> {
        let Self::Apply(operation, operands) = self else { return None };
        match (operation, &operands[..]) {
            (Operation::Less, [low, high]) => Some(vec![(low, high)]),
            (Operation::And, [left, right]) => Some([left.inequalities()?, right.inequalities()?].concat()),
            _ => None,
        }
    }

    pub fn is_successor_of(&self, value: Value) -> bool {
        let (one, value) = (Self::Number(1), Self::Opaque(value));
        [vec![value.clone(), one.clone()], vec![one, value]]
            .map(|operands| Self::Apply(Operation::Add, operands))
            .contains(self)
    }
}
