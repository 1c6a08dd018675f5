//! `tfrt-insert-fallback-tensor-copy`: gives streams their own copies of a tensor that many of their ops use,
//! so that threads do not contend for its reference count.

use std::collections::BTreeMap;

use cranelift_entity::SecondaryMap;
use ir::{Attributes, Location, Module, Op, OpData, Type, Value};
use tensor::Result;

use crate::passes::Context;
use crate::schedule::cost;
use crate::schedule::streams::{Rules, analyze};

const COPY: &str = "tfrt_fallback_async.copy_if_small";
const PRODUCERS: [&str; 2] = ["tfrt_fallback_async.executeop", "tfrt_fallback_async.executeop.seq"];
const TENSOR: Type = Type::Opaque(ir::Name::new_static("!tfrt_fallback.tf_tensor"));
/// How many uses pay for a copy.
const GROUP_SIZE: usize = 16;

/// Ops, and the places among their operands.
type Uses = Vec<(Op, usize)>;

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    for function in Vec::from_iter(module.functions().map(|(_, function)| function)) {
        let body = module[function].regions[0];
        let streams =
            analyze(module, body, &|op| cost::declared(&module[op]), Rules::stated(module, function));
        let ops = std::mem::take(&mut module[body].ops);
        let mut uses = SecondaryMap::<Value, BTreeMap<usize, Uses>>::new();
        // The return contends with nothing.
        for (&op, &stream) in ops.iter().zip(&streams.of_op).take(ops.len().saturating_sub(1)) {
            for (index, &operand) in module[op].operands.iter().enumerate() {
                uses[operand].entry(stream).or_default().push((op, index));
            }
        }
        let mut copy_each = |module: &mut Module, values: Vec<Value>, location: Location| {
            for value in values.into_iter().filter(|&value| module[value].ty == TENSOR).collect::<Vec<_>>() {
                let mut groups = groups(std::mem::take(&mut uses[value]));
                // One group keeps the tensor itself.
                if groups.pop().is_some() && !groups.is_empty() {
                    let data = OpData::new(COPY, &[value], Attributes::default(), location.clone());
                    let copy = module.append(body, data, vec![TENSOR; groups.len()]);
                    for (group, copy) in groups.into_iter().zip(module[copy].results.clone()) {
                        group.into_iter().for_each(|(op, index)| module[op].operands[index] = copy);
                    }
                }
            }
        };
        copy_each(module, module[body].arguments.clone(), module[function].location.clone());
        for op in ops {
            module[body].ops.push(op);
            if PRODUCERS.contains(&&*module[op].name) {
                copy_each(module, module[op].results.to_vec(), module[op].location.clone());
            }
        }
    }
    Ok(())
}

/// A stream with enough uses is a group. The others are pooled until they have enough.
fn groups(by_stream: BTreeMap<usize, Uses>) -> Vec<Uses> {
    let (mut groups, few): (Vec<_>, Vec<_>) =
        by_stream.into_values().partition(|uses| uses.len() >= GROUP_SIZE);
    for uses in few {
        match groups.last_mut().filter(|pool| pool.len() < GROUP_SIZE) {
            Some(pool) => pool.extend(uses),
            None => groups.push(uses),
        }
    }
    groups
}
