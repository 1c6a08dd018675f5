//! The structure of the `tf` dialect, whose ops all have the generic form: constants, calls and control flow.
//!
//! Unlike in `func.call`, a value's type may be more or less precise than the one that receives it.

use tensor::{DType, Result, bail, ensure};

use super::{OpForm, last_op};
use crate::verify::Verifier;
use crate::{Attribute, Block, Module, OpData, Type};

const YIELD: &str = "tf.Yield";

pub(super) const OPS: &[OpForm] = &[
    OpForm::declared("tf.Const", "{value: dense} -> cst: tensor", "").verify(verify_constant),
    OpForm::declared(
        "tf.LegacyCall",
        "any... {f: function, _disable_call_shape_inference: i1?} -> any...",
        "",
    ),
    OpForm::declared(
        "tf.{Partitioned,StatefulPartitioned}Call",
        "any... {f: any, config: string?, config_proto: string?, executor_type: string?} -> any...",
        "",
    )
    .verify(verify_call),
    OpForm::declared(
        "tf.If",
        "tensor, any... {then_branch: function, else_branch: function, is_stateless: i1?} -> any...",
        "",
    )
    .verify(|v, op| verify_branches(v, op, &["then_branch", "else_branch"])),
    OpForm::declared("tf.Case", "tensor, any... {branches: functions, is_stateless: i1?} -> any...", "")
        .verify(|v, op| verify_index(v, op).and_then(|()| verify_branches(v, op, &["branches"]))),
    OpForm::declared(
        "tf.While",
        "any... {cond: function, body: function, is_stateless: i1?, parallel_iterations: i64?, \
         shape_invariant: any?} -> any...",
        "",
    )
    .verify(verify_while),
    OpForm::declared("tf.IfRegion", "tensor {is_stateless: i1?} -> any...", "")
        .regions(2..=2)
        .verify(verify_branch_regions),
    OpForm::declared("tf.CaseRegion", "tensor {is_stateless: i1?} -> any...", "")
        .regions(1..=usize::MAX)
        .verify(|v, op| verify_index(v, op).and_then(|()| verify_branch_regions(v, op))),
    OpForm::declared(
        "tf.WhileRegion",
        "any... {is_stateless: i1?, parallel_iterations: i64?, shape_invariant: any?} -> any...",
        "",
    )
    .regions(2..=2)
    .verify(verify_while_region),
    OpForm::declared(YIELD, "any...", "").terminator(),
    OpForm::declared("tf.Cast", "any... {Truncate: i1?} -> any...", ""),
    OpForm::declared("tf.EnsureShape", "any... {shape: any?} -> any...", ""),
    // How a loop writes its results.
    OpForm::declared("tf.TensorArrayV3", "tensor -> handle: tensor, flow: tensor", ""),
    OpForm::declared(
        "tf.TensorListSetItem",
        "tensor, tensor, tensor {resize_if_index_out_of_bounds: i1?} -> tensor",
        "",
    ),
    OpForm::declared("tf.TensorListStack", "tensor, tensor {num_elements: i64?} -> tensor", ""),
];

/// A quantized type counts as the integers that store it, which is how its constants are spelled.
pub(super) fn same_elements(a: &Type, b: &Type) -> bool {
    a.dtype().zip(b.dtype()).is_none_or(|(a, b)| a.storage() == b.storage())
}

/// Upstream lets the shapes differ, and so must a reader of its files.
fn verify_constant(v: &Verifier, op: &OpData) -> Result<()> {
    let result = &v.module[op.results[0]].ty;
    let Some(ty) = op.attributes.get("value").and_then(Attribute::ty) else { return Ok(()) };
    ensure!(same_elements(&ty, result), "holds {ty}, but gives {result}");
    Ok(())
}

/// Shapes are not compared: they may change from trip to trip, or be wrong only in a branch that never runs.
fn verify_flow(role: &str, has: &[Type], owner: &str, wanted: &[Type]) -> Result<()> {
    ensure!(has.len() == wanted.len(), "has {} {role}s, but {owner} has {}", has.len(), wanted.len());
    match has.iter().zip(wanted).enumerate().find(|(_, (has, wanted))| !same_elements(has, wanted)) {
        Some((index, (has, wanted))) => bail!("has {has} as {role} {index}, but {owner} has {wanted}"),
        None => Ok(()),
    }
}

/// As upstream, this checks no more than the number of arguments. It does not look into an inner module.
fn verify_call(v: &Verifier, op: &OpData) -> Result<()> {
    if matches!(op.attributes.get("f"), Some(Attribute::Opaque(path)) if path.starts_with('@')) {
        return Ok(());
    }
    let (has, wanted) = (op.operands.len(), v.callee(op, "f")?.inputs.len());
    ensure!(has == wanted, "has {has} arguments, but its function has {wanted}");
    Ok(())
}

fn verify_index(v: &Verifier, op: &OpData) -> Result<()> {
    let ty = &v.module[op.operands[0]].ty;
    ensure!(ty.dtype() == Some(DType::I32), "needs a tensor of i32 as its index, but has {ty}");
    Ok(())
}

fn verify_branches(v: &Verifier, op: &OpData, attributes: &[&str]) -> Result<()> {
    let signature = v.module.signature(op);
    for attribute in attributes {
        let branches = v.callees(op, attribute)?;
        ensure!(!branches.is_empty(), "needs a branch");
        for (name, ty) in branches {
            verify_flow("argument", &signature.inputs[1..], &format!("@{name}"), &ty.inputs)?;
            verify_flow("result", &signature.results, &format!("@{name}"), &ty.results)?;
        }
    }
    Ok(())
}

/// `condition` has the types of the condition's arguments, and `body` those of its arguments and results.
fn verify_loop(v: &Verifier, op: &OpData, condition: &[Type], body: [&[Type]; 2]) -> Result<()> {
    let signature = v.module.signature(op);
    verify_flow("result", &signature.results, "its list of operands", &signature.inputs)?;
    verify_flow("operand", &signature.inputs, "its condition", condition)?;
    verify_flow("operand", &signature.inputs, "its body", body[0])?;
    verify_flow("result", &signature.results, "its body", body[1])
}

fn verify_while(v: &Verifier, op: &OpData) -> Result<()> {
    let (condition, body) = (v.callee(op, "cond")?, v.callee(op, "body")?);
    ensure!(condition.results.len() == 1, "needs a condition with one result");
    verify_loop(v, op, &condition.inputs, [&body.inputs, &body.results])
}

fn yielded(module: &Module, region: Block) -> Result<Vec<Type>> {
    match last_op(module, region) {
        Some(last) if last.name == YIELD => Ok(module.types(&last.operands)),
        _ => bail!("needs a {YIELD} at the end of each region"),
    }
}

fn verify_branch_regions(v: &Verifier, op: &OpData) -> Result<()> {
    let results = v.module.types(&op.results);
    op.regions.iter().enumerate().try_for_each(|(index, &region)| {
        ensure!(v.module[region].arguments.is_empty(), "cannot have block arguments");
        verify_flow("result", &results, &format!("branch {index}"), &yielded(v.module, region)?)
    })
}

fn verify_while_region(v: &Verifier, op: &OpData) -> Result<()> {
    let [condition, body] = [0, 1].map(|index| v.module.types(&v.module[op.regions[index]].arguments));
    let count = yielded(v.module, op.regions[0])?.len();
    let fits = count == 1 || count == 1 + condition.len();
    ensure!(fits, "needs a condition that yields a predicate, alone or before its arguments");
    verify_loop(v, op, &condition, [&body, &yielded(v.module, op.regions[1])?])
}
