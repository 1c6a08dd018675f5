//! `tf-mlrt-assign-op-key`: numbers the ops that have kernels, in the order of the program.

use ir::{Attribute, Module, OpData};
use tensor::{DType, Result};

use crate::passes::Context;

pub const OP_KEY: &str = "__op_key";

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    let mut ops = Vec::new();
    module.walk(module.body(), &mut |op| ops.extend(has_kernel(&module[op]).then_some(op)));
    for (key, op) in (0..).zip(ops) {
        module[op].attributes.set(OP_KEY, Attribute::Int(key, DType::I32));
    }
    Ok(())
}

fn has_kernel(op: &OpData) -> bool {
    let mut calls = false;
    op.attributes.visit_symbols(&mut |_| calls = true);
    let is_the_machines = matches!(&*op.name, "tf.Yield" | "tf._TfrtGetResource" | "tf._TfrtSetResource");
    matches!(op.dialect(), "tf" | "ff") && op.regions.is_empty() && !calls && !is_the_machines
}
