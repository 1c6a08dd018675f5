//! `tf-executor-graph-pruning`: drops the nodes of a graph that its fetch does not reach, but for those
//! that must run.

use hashbrown::{HashMap, HashSet};
use ir::tf_executor::{GRAPH, SINK};
use ir::{Block, Module, Op};
use tensor::Result;

use super::Context;

/// TensorFlow keeps these although nothing depends on them. A name that starts with one of them counts too.
const MUST_EXECUTE: &[&str] = &[
    "tf.CheckNumerics",
    "tf.LoadTPUEmbedding",
    "tf.RecvTPUEmbedding",
    "tf.RetrieveTPUEmbedding",
    "tf.SendTPUEmbedding",
    "tf.TPUCompilationResult",
    "tf.TPUCompileSucceededAssert",
    "tf.XlaRecvTPUEmbedding",
    "tf.XlaSendTPUEmbedding",
    "tf._InternalTestMustExecuteTrait_",
    "tf._TPUCompileMlir",
    "tf._XlaCompileMlirPlaceholderProgramKey",
    ir::tf_mlrt::TF_PROMISE,
];

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    let mut graphs = Vec::new();
    for (name, function) in module.functions() {
        // This is how TensorFlow imports a graph without feeds or fetches, in which all nodes count.
        if name == "main" && module[function].attributes.get("tf.entry_function").is_none() {
            continue;
        }
        module.walk(module[function].regions[0], &mut |op| {
            if module[op].name == GRAPH {
                graphs.push(module[op].regions[0]);
            }
        });
    }
    // Inner graphs go first, since their dead nodes may be the only users of outer ones.
    graphs.into_iter().rev().for_each(|graph| prune(module, graph, must_execute));
    Ok(())
}

fn must_execute(module: &Module, node: Op) -> bool {
    let is_listed = |op: Op| MUST_EXECUTE.iter().any(|name| module[op].name.starts_with(name));
    let mut found = false;
    module[node].regions.iter().for_each(|&region| module.walk(region, &mut |op| found |= is_listed(op)));
    found
}

pub fn prune(module: &mut Module, graph: Block, must_execute: fn(&Module, Op) -> bool) {
    let Some((&fetch, nodes)) = module[graph].ops.split_last() else { return };
    let source_of = |sink: Op| module.defining_op(module[sink].operands[0]);
    let sinks = nodes.iter().copied().filter(|&node| module[node].name == SINK);
    let sinks: HashMap<_, _> = sinks.filter_map(|sink| Some((source_of(sink)?, sink))).collect();

    let mut unreached: HashSet<_> = nodes.iter().copied().collect();
    let mut pending = vec![fetch];
    pending.extend(nodes.iter().filter(|&&node| must_execute(module, node) && unreached.remove(&node)));
    while let Some(node) = pending.pop() {
        let mut visit = |op: Op| {
            let producers = module[op].operands.iter().filter_map(|&operand| module.defining_op(operand));
            pending.extend(producers.chain(sinks.get(&op).copied()).filter(|op| unreached.remove(op)));
        };
        visit(node);
        module[node].regions.iter().for_each(|&region| module.walk(region, &mut visit));
    }
    module[graph].ops.retain(|node| !unreached.contains(node));
    unreached.into_iter().for_each(|node| module.erase(node));
}
