use cranelift_entity::SecondaryMap;
use ir::{Block, Module, Op, Value};
use smallvec::SmallVec;

/// For each value, the op behind each of its uses.
pub type Users = SecondaryMap<Value, SmallVec<[Op; 2]>>;

/// A use within a region counts as one by the op of `block` that holds the region.
pub fn users_in(module: &Module, block: Block) -> Users {
    let mut users = Users::new();
    for &op in &module[block].ops {
        let mut record = |user: Op| module[user].operands.iter().for_each(|&value| users[value].push(op));
        record(op);
        module[op].regions.iter().for_each(|&region| module.walk(region, &mut record));
    }
    users
}
