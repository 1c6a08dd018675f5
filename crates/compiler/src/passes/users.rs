use cranelift_entity::SecondaryMap;
use hashbrown::HashSet;
use indexmap::IndexSet;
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

/// The values from outside an op that it or its regions use, each once.
pub fn captured(module: &Module, op: Op) -> Vec<Value> {
    let values = module[op].operands.iter().copied().chain(captured_by(module, &module[op].regions));
    IndexSet::<Value>::from_iter(values).into_iter().collect()
}

/// The values from outside some blocks that they use, each once.
pub fn captured_by(module: &Module, blocks: &[Block]) -> Vec<Value> {
    let (mut inner, mut outer) = (HashSet::<Value>::new(), IndexSet::new());
    for &block in blocks {
        inner.extend(&module[block].arguments);
        module.walk(block, &mut |op| {
            let op = &module[op];
            outer.extend(op.operands.iter().filter(|&operand| !inner.contains(operand)));
            inner.extend(op.regions.iter().flat_map(|&region| &module[region].arguments).chain(&op.results));
        });
    }
    outer.into_iter().copied().collect()
}
