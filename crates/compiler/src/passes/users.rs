use cranelift_entity::SecondaryMap;
use ir::{Block, Module, Op, Value};
use smallvec::SmallVec;

/// For each value, the op behind each of its uses.
pub type Users = SecondaryMap<Value, SmallVec<[Op; 2]>>;

/// Uses within regions are included.
pub fn users_in(module: &Module, block: Block) -> Users {
    let mut users = Users::new();
    module.walk(block, &mut |op| module[op].operands.iter().for_each(|&value| users[value].push(op)));
    users
}

/// An op's operands, and those of all ops in its regions.
pub fn all_operands(module: &Module, op: Op) -> Vec<Value> {
    let mut values = module[op].operands.to_vec();
    module[op]
        .regions
        .iter()
        .for_each(|&region| module.walk(region, &mut |op| values.extend(&module[op].operands)));
    values
}
