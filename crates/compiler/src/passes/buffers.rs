//! `plan-buffers`: gives each value a register, and finds the op after which it is dead.
//!
//! Shapes are dynamic, so the plan fixes lifetimes and not addresses. A kernel may overwrite an operand that
//! dies with it, and the machine recycles the buffers of the others.

use cranelift_entity::SecondaryMap;
use hashbrown::{HashMap, HashSet};
use ir::{Block, Module, Op, Value};
use ops::families::control::Flow;
use ops::families::graph::Const;
use ops::{AttributeValue, Declaration};
use tensor::Result;

use super::users::all_operands;
use super::{Context, for_each_body};

/// The registers of an op's results. A function's arguments take the first ones, the arguments of a loop's
/// regions take those of its results, and constants take none.
pub const REGISTERS: &str = "_registers";
/// The registers that are dead after an op.
pub const RELEASED: &str = "_released";

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    for_each_body(module, |module, body| {
        let mut planner = Planner::default();
        let arguments = module[body].arguments.clone();
        planner.assign(&arguments);
        planner.plan(module, body, HashSet::from_iter(arguments));
        Ok(())
    })
}

#[derive(Default)]
struct Planner {
    registers: SecondaryMap<Value, usize>,
    free: Vec<usize>,
    count: usize,
}

impl Planner {
    fn assign(&mut self, values: &[Value]) -> Vec<usize> {
        let assign = |&value: &Value| {
            self.registers[value] = self.free.pop().unwrap_or(self.count);
            self.count = self.count.max(self.registers[value] + 1);
            self.registers[value]
        };
        values.iter().map(assign).collect()
    }

    /// `lent` are the values from outside the block that nothing needs after it. They die at their last use
    /// here, but their registers are not this block's to hand out.
    fn plan(&mut self, module: &mut Module, block: Block, mut lent: HashSet<Value>) {
        let ops: Vec<Op> =
            module[block].ops.iter().copied().filter(|&op| module[op].name != Const::NAME).collect();
        let uses: Vec<_> = ops.iter().map(|&op| all_operands(module, op)).collect();
        let last_user: HashMap<Value, Op> = ops
            .iter()
            .zip(&uses)
            .flat_map(|(&op, uses)| uses.iter().map(move |&value| (value, op)))
            .collect();
        let mut own = HashSet::new();
        for (op, uses) in ops.into_iter().zip(uses) {
            let results = module[op].results.clone();
            let assigned = self.assign(&results);
            own.extend(results.iter().copied());
            let ends_here = |value: &Value| last_user.get(value).is_none_or(|&last| last == op);
            let (mut dying, mut freed) = (Vec::new(), Vec::new());
            for value in uses.into_iter().chain(results).filter(ends_here) {
                let is_own = own.remove(&value);
                freed.extend(is_own.then_some(self.registers[value]));
                dying.extend((is_own || lent.remove(&value)).then_some(value));
            }
            self.plan_regions(module, op, &dying);
            let released: Vec<_> = dying.iter().map(|&value| self.registers[value]).collect();
            module[op].attributes.set(REGISTERS, assigned.write());
            module[op].attributes.set(RELEASED, released.write());
            self.free.extend(freed);
        }
    }

    /// A branch runs once, so it may use up the values that die with it. A loop's body may use up only the
    /// carried values, and its condition nothing.
    fn plan_regions(&mut self, module: &mut Module, op: Op, dying: &[Value]) {
        let flow = Flow::of(module, op);
        for (position, region) in module[op].regions.clone().into_iter().enumerate() {
            let arguments = &module[region].arguments;
            arguments
                .iter()
                .zip(&module[op].results)
                .for_each(|(&argument, &result)| self.registers[argument] = self.registers[result]);
            let lent = match (flow, position) {
                (Some(Flow::If | Flow::Case), _) => dying,
                (Some(Flow::While), 1) => arguments,
                _ => &[],
            };
            let lent = lent.iter().copied().collect();
            self.plan(module, region, lent);
        }
    }
}
