//! MLRT's control flow and its parallelism: async calls, and futures that carry no data.

use tensor::{Result, ensure};

use super::OpForm;
use crate::verify::Verifier;
use crate::{Name, OpData, Type};

pub const FUTURE: Type = Type::Opaque(Name::new_static("!mlrt.future"));
pub const PROMISE: Type = Type::Opaque(Name::new_static("!mlrt.promise"));
pub const ASYNC_HANDLE: Type = Type::Opaque(Name::new_static("!mlrt.async_handle"));

pub const ALLOCATE_CONTROL_FUTURES: &str = "mlrt.allocate_control_futures";
pub const ASYNC: &str = "mlrt.async";
pub const AWAIT_ALL_CONTROL: &str = "mlrt.await_all_control";
pub const AWAIT_ALL_HANDLE: &str = "mlrt.await_all_handle";
pub const AWAIT_CONTROL: &str = "mlrt.await_control";
pub const AWAIT_HANDLE: &str = "mlrt.await_handle";
pub const CASE: &str = "mlrt.case";
pub const COND: &str = "mlrt.cond";
pub const PROMISE_CONTROL: &str = "mlrt.promise_control";
pub const WHILE: &str = "mlrt.while";

pub(super) const OPS: &[OpForm] = &[
    OpForm::declared(ALLOCATE_CONTROL_FUTURES, "{num: i32} -> promises: promise..., futures: future...", "")
        .verify(|_, op| verify_allocation(op, "num")),
    OpForm::declared(
        ASYNC,
        "any... {callee: function} -> !mlrt.async_handle",
        "(operands) attrs : signature",
    )
    .verify(|v, op| v.calls(op, "callee", &op.operands, &[])),
    OpForm::declared(AWAIT_ALL_CONTROL, "future...", "operands attrs : type(operands)"),
    OpForm::declared(AWAIT_ALL_HANDLE, "!mlrt.async_handle...", "operands attrs : type(operands)"),
    OpForm::declared(AWAIT_CONTROL, "future", "operands attrs"),
    OpForm::declared(AWAIT_HANDLE, "!mlrt.async_handle", "operands attrs"),
    OpForm::declared(
        CASE,
        "index: i32, args: any... {branches: functions} -> any...",
        "$index $branches($args) attrs : (type($args)) -> (type(results))",
    )
    .verify(|v, op| verify_branches(v, op, &["branches"])),
    OpForm::declared(
        COND,
        "condition: i1, args: any... {a_true_fn: function, b_false_fn: function} -> any...",
        "$condition $a_true_fn $b_false_fn($args) attrs : (type($args)) -> (type(results))",
    )
    .verify(|v, op| verify_branches(v, op, &["a_true_fn", "b_false_fn"])),
    OpForm::declared(PROMISE_CONTROL, "promise", "operands attrs"),
    OpForm::declared(
        WHILE,
        "condition: i1, args: any... {body_fn: function} -> any...",
        "$condition $body_fn($args) attrs : (type($args)) -> (type(results))",
    )
    .verify(verify_while),
];

/// Checks that an op gives as many promises and futures as its attribute says.
pub(super) fn verify_allocation(op: &OpData, attribute: &str) -> Result<()> {
    let count = op.results.len() / 2;
    let fits = op.attributes.get(attribute).and_then(|count| count.as_int()) == Some(count as i64);
    ensure!(fits, "gives {count} futures, so needs that as {attribute}");
    Ok(())
}

pub(super) fn verify_branches(v: &Verifier, op: &OpData, attributes: &[&str]) -> Result<()> {
    ensure!(!v.callees(op, attributes[0])?.is_empty(), "needs a branch");
    attributes.iter().try_for_each(|attribute| v.calls(op, attribute, &op.operands[1..], &op.results))
}

fn verify_while(v: &Verifier, op: &OpData) -> Result<()> {
    let (condition, carried) = op.operands.split_at(1);
    v.same_types("result", &op.results, "its loop", &v.module.types(&[carried, condition].concat()))?;
    v.calls(op, "body_fn", carried, &op.results)
}
