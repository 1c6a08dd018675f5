//! `plan-buffers`: gives each value a register, and finds the op after which it is dead.
//!
//! Shapes are dynamic, so the plan fixes lifetimes and not addresses. A kernel may overwrite an operand that
//! dies with it, and the machine recycles the buffers of the others.

use cranelift_entity::SecondaryMap;
use ir::{Block, Module, Value};
use ops::families::graph::Const;
use ops::{AttributeValue, Declaration};
use tensor::Result;

use super::users::users_in;
use super::{Context, for_each_body};

/// The registers of an op's results. A function's arguments take the first ones, and constants none.
pub const REGISTERS: &str = "_registers";
/// The registers that are dead after an op.
pub const RELEASED: &str = "_released";

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    for_each_body(module, plan)
}

fn plan(module: &mut Module, body: Block) -> Result<()> {
    let users = users_in(module, body);
    let mut registers = SecondaryMap::<Value, Option<usize>>::new();
    module[body]
        .arguments
        .iter()
        .enumerate()
        .for_each(|(index, &argument)| registers[argument] = Some(index));
    let (mut free, mut count) = (Vec::new(), module[body].arguments.len());
    for op in module[body].ops.clone() {
        let data = &mut module[op];
        if data.name == Const::NAME {
            continue;
        }
        let mut assign = |&result: &Value| {
            let register = free.pop().unwrap_or(count);
            count = count.max(register + 1);
            *registers[result].insert(register)
        };
        let assigned: Vec<_> = data.results.iter().map(&mut assign).collect();
        let dying = data
            .operands
            .iter()
            .chain(&data.results)
            .filter(|&&value| users[value].last().is_none_or(|&last| last == op));
        let released: Vec<_> = dying.filter_map(|&value| registers[value].take()).collect();
        data.attributes.set(REGISTERS, assigned.write());
        data.attributes.set(RELEASED, released.write());
        free.extend(released);
    }
    Ok(())
}
