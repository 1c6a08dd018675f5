//! Finds the functions that CHLO spells out before a module is serialized, so that each is one operation again.
//!
//! Keras' exact GELU has `erfc`, which comes as 64 ops.

use hashbrown::HashMap;
use ir::{Module, OpData, Value};
use tensor::{PartialShape, Tensor};

use super::rules::one_value;
use crate::AttributeValue;
use crate::families::hashing::fingerprint::fingerprint as hash;

/// The [`fingerprint`] of float32's `erfc`. Any other spelling runs as the ops that it is.
const ERFC: u64 = 0x3e54_80d7_3a0e_d4be;
const MAX_OPS: usize = 200;

/// The name of the function whose result `op` gives, and its argument.
pub fn find(module: &Module, op: &OpData) -> Option<(&'static str, Value)> {
    let operand = |value: Value, name: &str| {
        Some(&module[module.defining_op(value)?]).filter(|op| op.name == name)?.operands.first().copied()
    };
    let test = *op.operands.first().filter(|_| op.name == "stablehlo.select")?;
    let x = operand(operand(test, "stablehlo.compare")?, "stablehlo.abs")?;
    let print = fingerprint(module, op, &mut HashMap::from([(x, 0)]))?;
    (print == ERFC).then_some(("chlo.erfc", x))
}

/// A hash of the formula that leads from the `known` values to an op's result, whatever its shape.
fn fingerprint(module: &Module, op: &OpData, known: &mut HashMap<Value, u64>) -> Option<u64> {
    let mut of = |value: Value| {
        if !known.contains_key(&value) {
            known.insert(value, 0);
            let op = module.defining_op(value).filter(|_| known.len() < MAX_OPS)?;
            let print = fingerprint(module, &module[op], known)?;
            known.insert(value, print);
        }
        known.get(&value).copied()
    };
    let (name, fields) = (op.name.strip_prefix("stablehlo.")?, ir::stablehlo::fields(&op.attributes));
    let is_scalar = |x: Value| module[x].ty.shape().and_then(PartialShape::dims) == Some(&[]);
    let mut bytes = Vec::from(name);
    match name {
        "constant" => bytes.extend(one_value(&Tensor::read(op.attributes.get("value")?)?)?),
        _ if name.ends_with("broadcast_in_dim") => {
            return of(*op.operands.first().filter(|&&x| is_scalar(x))?);
        }
        _ => {
            bytes.extend(
                fields.get("comparison_direction").and_then(|how| how.as_str()).unwrap_or("").bytes(),
            );
            for &operand in &op.operands {
                bytes.extend(of(operand)?.to_le_bytes());
            }
        }
    }
    Some(hash(&bytes))
}
