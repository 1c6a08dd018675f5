//! `tf-convert-ref-variables`: makes each TF1 reference a handle, and reads it before each op that takes its value.
//!
//! An identity of a reference shares the variable's memory in TensorFlow, and so sees later writes. Here it
//! passes the handle on, and its users read.

use cranelift_entity::SecondaryMap;
use ir::{Attribute, Attributes, Block, Module, Op, OpData, Type, Value};
use ops::Declaration;
use ops::families::graph::Identity;
use ops::families::state::variables::ReadVariableOp;
use tensor::{DType, Result};

use super::Context;

/// The type of the value that each reference stands for.
type References = SecondaryMap<Value, Option<Type>>;

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    convert(module, module.body(), &mut References::new());
    Ok(())
}

fn convert(module: &mut Module, block: Block, references: &mut References) {
    for op in std::mem::take(&mut module[block].ops) {
        let data = &module[op];
        let has_reference = data.operands.iter().any(|&operand| references[operand].is_some());
        if has_reference || data.operands.len() <= 1 && !data.results.is_empty() {
            convert_op(module, block, op, references);
        }
        module[op].regions.clone().into_iter().for_each(|region| convert(module, region, references));
        module[block].ops.push(op);
    }
}

/// References come first among an op's operands, and are its only result.
fn convert_op(module: &mut Module, block: Block, op: Op, references: &mut References) {
    let (def, is_identity) = (ops::find(&module[op].name), module[op].name == Identity::NAME);
    let (inputs, outputs) = def.map_or((&[][..], &[][..]), |def| (def.inputs, def.outputs));
    let taken = inputs.iter().take_while(|input| input.is_reference || is_identity).count();
    for index in taken..module[op].operands.len() {
        let operand = module[op].operands[index];
        let Some((ty, dtype)) = references[operand].clone().and_then(|ty| Some((ty.clone(), ty.dtype()?)))
        else {
            continue;
        };
        let attributes = Attributes::from_iter([("dtype", Attribute::Type(Type::Scalar(dtype)))]);
        let read = OpData::new(ReadVariableOp::NAME, &[operand], attributes, module[op].location.clone());
        let read = module.append(block, read, [ty]);
        module[op].operands[index] = module[read].results[0];
    }
    let takes_references =
        module[op].operands.iter().take(taken).all(|&operand| references[operand].is_some());
    let gives_reference = is_identity || outputs.first().is_some_and(|output| output.is_reference);
    if let Some(&result) = module[op].results.first().filter(|_| takes_references && gives_reference) {
        references[result] = Some(std::mem::replace(&mut module[result].ty, Type::unranked(DType::Resource)));
        if is_identity {
            module[op].attributes.remove("T");
        }
    }
}
