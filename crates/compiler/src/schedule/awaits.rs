//! `tf-mlrt-fuse`: makes one op of adjacent awaits, of a block's reads of resources, and of a promise that is
//! followed by the return.

use ir::{Attribute, Block, Module, Name, Op, Origin, mlrt, tf_mlrt};
use tensor::Result;

use crate::passes::Context;

/// Each await, and its form for several.
const AWAITS: [(&str, &str); 3] = [
    (tf_mlrt::AWAIT, tf_mlrt::AWAIT_ALL),
    (mlrt::AWAIT_HANDLE, mlrt::AWAIT_ALL_HANDLE),
    (mlrt::AWAIT_CONTROL, mlrt::AWAIT_ALL_CONTROL),
];

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    let mut blocks = Vec::new();
    module.walk(module.body(), &mut |op| blocks.extend(&module[op].regions));
    for block in blocks {
        fuse_awaits(module, block);
        fuse_resources(module, block);
        fuse_return(module, block);
    }
    Ok(())
}

/// Gives `first` the operands and results of `other`.
fn absorb(module: &mut Module, first: Op, other: Op) {
    let other = std::mem::take(&mut module[other]);
    module[first].operands.extend(other.operands);
    for result in other.results {
        module[result].origin = Origin::Result(first, module[first].results.len());
        module[first].results.push(result);
    }
}

fn fuse_awaits(module: &mut Module, block: Block) {
    for op in std::mem::take(&mut module[block].ops) {
        let forms = AWAITS.iter().find(|forms| forms.0 == module[op].name);
        match (module[block].ops.last(), forms) {
            (Some(&last), Some(&(one, all))) if [one, all].contains(&&*module[last].name) => {
                module[last].name = Name::new_static(all);
                absorb(module, last, op);
            }
            _ => module[block].ops.push(op),
        }
    }
}

fn fuse_resources(module: &mut Module, block: Block) {
    let (reads, others): (Vec<Op>, Vec<Op>) =
        module[block].ops.iter().partition(|&&op| module[op].name == tf_mlrt::GET_RESOURCE);
    let [first, _, ..] = reads[..] else { return };
    let indices = reads.iter().filter_map(|&op| module[op].attributes.get("indices")?.as_array());
    let indices = Attribute::Array(indices.flatten().cloned().collect());
    module[first].attributes.set("indices", indices);
    reads[1..].iter().for_each(|&other| absorb(module, first, other));
    module[block].ops = [vec![first], others].concat();
}

fn fuse_return(module: &mut Module, block: Block) {
    if let [.., promise, last] = module[block].ops[..]
        && module[promise].name == tf_mlrt::PROMISE
        && module[last].name == Module::RETURN
        && module[last].operands.is_empty()
    {
        module[promise].name = Name::new_static(tf_mlrt::PROMISE_RETURN);
        module[block].ops.pop();
    }
}
