//! What TensorFlow's parser and verifiers want of ops, beyond what our passes do.

use formats::proto::TensorProto;
use ir::{Attribute, Attributes, Block, Module, Op, OpData, Type};
use ops::families::control::{Dead, FakeParam, IfRegion, ToBool, WhileRegion};
use ops::{AttributeValue, Declaration};
use tensor::{DType, PartialShape, Result, Tensor};

use crate::conventions::{MANGLED_TENSOR, TEMPLATE};
use crate::derived::{self, OPERAND_SEGMENTS, RESULT_SEGMENTS};
use crate::edit::{append_one, function_ops, type_of};

pub fn as_upstream(module: &mut Module) -> Result<()> {
    function_ops(module)
        .into_iter()
        .try_for_each(|function| spell_block(module, module[function].regions[0], false))
}

fn spell_block(module: &mut Module, block: Block, is_condition: bool) -> Result<()> {
    let ops = std::mem::take(&mut module[block].ops);
    for (position, &op) in ops.iter().enumerate() {
        for (index, region) in module[op].regions.clone().into_iter().enumerate() {
            spell_block(module, region, index == 0 && module[op].name == WhileRegion::NAME)?;
        }
        if module[op].name == IfRegion::NAME || is_condition && position + 1 == ops.len() {
            test_scalar(module, block, op);
        }
        if module[op].name == "tf.ZerosLike" {
            forget_held_type(module, block, op);
        }
        spell(&mut module[op])?;
        module[block].ops.push(op);
    }
    Ok(())
}

/// A branch or a loop takes only a scalar boolean.
fn test_scalar(module: &mut Module, block: Block, op: Op) {
    let (scalar, data) = (Type::tensor(DType::Bool, PartialShape::known(&[])), &module[op]);
    if let Some(&tested) = data.operands.first().filter(|&&tested| module[tested].ty != scalar) {
        let test = OpData::new(ToBool::NAME, &[tested], Attributes::default(), data.location.clone());
        module[op].operands[0] = append_one(module, block, test, scalar);
    }
}

/// The operand's type must be the result's, down to what a variant holds.
fn forget_held_type(module: &mut Module, block: Block, op: Op) {
    let (&[x], &[y]) = (&module[op].operands[..], &module[op].results[..]) else { return };
    if module[x].ty != module[y].ty && module[x].ty.dtype() == Some(DType::Variant) {
        let cast = OpData::new("tf.Cast", &[x], Attributes::default(), module[op].location.clone());
        module[op].operands[0] = append_one(module, block, cast, module[y].ty.clone());
    }
}

fn spell(data: &mut OpData) -> Result<()> {
    let Some(def) = ops::find(&data.name) else { return Ok(()) };
    let attributes = &mut data.attributes;
    let mut by_default =
        |name: &str, value| attributes.set(name, attributes.get(name).cloned().unwrap_or(value));
    let name = data.name.trim_start_matches("tf.");
    match name {
        Dead::NAME => {
            by_default("shape", PartialShape::UNRANKED.write());
            data.name = FakeParam::NAME.into();
        }
        "PartitionedCall" | "StatefulPartitionedCall" => {
            ["config", "config_proto", "executor_type"]
                .into_iter()
                .for_each(|key| by_default(key, Attribute::string("")));
        }
        "If" | "Case" | "While" | "IfRegion" | "CaseRegion" | "WhileRegion" => {
            by_default("is_stateless", false.write())
        }
        "StatelessIf" | "StatelessCase" | "StatelessWhile" => {
            by_default("is_stateless", true.write());
            data.name = data.name.replace("Stateless", "").into();
        }
        "BatchFunction" | "_FusedConv2D" | "ParseExample" | "ParseExampleV2" | "XlaVariadicReduceV2" => {
            let mut operands = derived::lengths(def.inputs, attributes, data.operands.len())?;
            // It has a last list, `host_args`, that only GPUs use.
            operands.extend((name == "_FusedConv2D").then_some(0));
            let results = derived::lengths(def.outputs, attributes, data.results.len())?;
            if name != "ParseExampleV2" {
                attributes.set(OPERAND_SEGMENTS, derived::segments(&operands));
            }
            if name.starts_with("Parse") {
                attributes.set(RESULT_SEGMENTS, derived::segments(&results));
            }
        }
        "StringFormat" => {
            let [own, upstream] = TEMPLATE;
            attributes.remove(own).into_iter().for_each(|template| attributes.set(upstream, template));
        }
        "Const" => {
            let value = attributes.get("value").and_then(Tensor::read);
            // TensorFlow would take the elements of a quantized `dense` for strings, and a variant has none.
            if let Some(value) = value
                .filter(|value| value.dtype() != value.dtype().storage() || value.dtype() == DType::Variant)
            {
                let message = [MANGLED_TENSOR, &TensorProto::from_tensor(&value)?.to_text()?].concat();
                let digits = base16ct::upper::encode_string(message.as_bytes());
                let text = format!("#tf_type<tensor_proto : \"0x{digits}\"> : {}", type_of(&value));
                attributes.set("value", Attribute::Opaque(text.into()));
            }
        }
        _ => {}
    }
    Ok(())
}
