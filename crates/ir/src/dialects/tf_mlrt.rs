//! TensorFlow's ops, tensors and loops in an MLRT program.
//!
//! The ops named `TF_...` are the forms that passes make while tensors still have their types.

use tensor::{Result, ensure};

use super::OpForm;
use super::mlrt::verify_allocation;
use crate::verify::Verifier;
use crate::{Attribute, Name, OpData, Type};

pub const TENSOR: Type = Type::Opaque(Name::new_static("!tf_mlrt.tensor"));

pub const ALLOCATE_FUTURES: &str = "tf_mlrt.allocate_futures";
pub const ASYNC_EXECUTE_OP: &str = "tf_mlrt.async_executeop";
pub const ASYNC_WHILE: &str = "tf_mlrt.async_while";
pub const AWAIT: &str = "tf_mlrt.await";
pub const AWAIT_ALL: &str = "tf_mlrt.await_all";
pub const BATCH_FUNCTION: &str = "tf_mlrt.batch_function";
pub const BOOL_TO_TENSOR: &str = "tf_mlrt.bool_to_tensor";
pub const CANCEL: &str = "tf_mlrt.cancel";
pub const CONST_OP: &str = "tf_mlrt.constop";
pub const CREATE_OP: &str = "tf_mlrt.createop";
pub const EXECUTE_OP: &str = "tf_mlrt.executeop";
pub const GET_RESOURCE: &str = "tf_mlrt.get_resource";
pub const MAP_FN: &str = "tf_mlrt.map_fn";
pub const PREDICATE: &str = "tf_mlrt.predicate";
pub const PROMISE: &str = "tf_mlrt.promise";
pub const PROMISE_FUTURE: &str = "tf_mlrt.promise_future";
pub const PROMISE_RETURN: &str = "tf_mlrt.promise_return";
pub const SET_RESOURCE: &str = "tf_mlrt.set_resource";
pub const TENSOR_TO_INT32: &str = "tf_mlrt.tensor_to_int32";
pub const TF_ASYNC_WHILE: &str = "tf_mlrt.tf_async_while";
pub const TF_AWAIT: &str = "tf_mlrt.tf_await";
pub const TF_MAP_FN: &str = "tf_mlrt.tf_map_fn";
pub const TF_PROMISE: &str = "tf_mlrt.tf_promise";

const PLAIN: &str = "operands attrs";
const CALL: &str = "(operands) attrs : signature";
const ON_DEVICE: &str = "($on) ($args) attrs : signature($args)";
const LOOP: &str = "$body_fn(operands) attrs : (type(operands)) -> (type(results))";

pub(super) const OPS: &[OpForm] = &[
    OpForm::declared(ALLOCATE_FUTURES, "{num_futures: i32} -> promises: promise..., futures: future...", "")
        .verify(|_, op| verify_allocation(op, "num_futures")),
    OpForm::declared(ASYNC_EXECUTE_OP, "value... {node_def: string, op_key: i32} -> future...", CALL),
    OpForm::declared(
        "tf_mlrt.async_executeop.device",
        "on: !tf_mlrt.device, args: value... {node_def: string, op_key: i32} -> future...",
        ON_DEVICE,
    ),
    OpForm::declared(
        ASYNC_WHILE,
        "value, value... {body_fn: function, invariant_size: i32} -> future...",
        LOOP,
    ),
    OpForm::declared(AWAIT, "future -> value", PLAIN),
    OpForm::declared(AWAIT_ALL, "future... -> value...", "operands attrs : type(results)")
        .verify(super::verify_result_for_each_operand),
    OpForm::declared(
        BATCH_FUNCTION,
        "value... {device: string, f: function, node_def: string} -> future...",
        CALL,
    ),
    OpForm::declared(
        "tf_mlrt.batch_function.device",
        "on: !tf_mlrt.device, args: value... {device: string, f: function, node_def: string} -> future...",
        ON_DEVICE,
    ),
    OpForm::declared(BOOL_TO_TENSOR, "i1 -> value", PLAIN),
    OpForm::declared(CANCEL, "", ""),
    OpForm::declared(CONST_OP, "{tensor_proto: string} -> value", "attrs"),
    OpForm::declared(CREATE_OP, "{node_def: string, op_key: i32}", "attrs"),
    OpForm::declared(EXECUTE_OP, "value... {node_def: string, op_key: i32} -> value...", CALL),
    OpForm::declared(
        "tf_mlrt.executeop.device",
        "on: !tf_mlrt.device, args: value... {node_def: string, op_key: i32} -> value...",
        ON_DEVICE,
    ),
    OpForm::declared(GET_RESOURCE, "{indices: ints} -> value...", "attrs : type(results)")
        .verify(|_, op| verify_indices(op, op.results.len())),
    OpForm::declared(
        MAP_FN,
        "value, value... {body_fn: function, num_tensor_list_or_flow_in: i32} -> value...",
        CALL,
    )
    .verify(verify_map),
    OpForm::declared(PREDICATE, "value -> i1", PLAIN),
    OpForm::declared(PROMISE, "promise, value", PLAIN),
    OpForm::declared(PROMISE_FUTURE, "promise, future", PLAIN),
    OpForm::declared(PROMISE_RETURN, "promise, value", PLAIN).terminator(),
    OpForm::declared(SET_RESOURCE, "value {index: i64}", PLAIN),
    OpForm::declared(TENSOR_TO_INT32, "value -> i32", PLAIN),
    OpForm::declared(
        TF_ASYNC_WHILE,
        "tensor, tensor... {body_fn: function, invariant_size: i32} -> future...",
        LOOP,
    ),
    OpForm::declared(TF_AWAIT, "future -> any", ""),
    OpForm::declared(
        TF_MAP_FN,
        "tensor, tensor... {body_fn: function, num_tensor_list_or_flow_in: i32} -> tensor...",
        CALL,
    )
    .verify(verify_map),
    OpForm::declared(TF_PROMISE, "promise, any", ""),
];

/// Checks that an op which gets `count` resources has an index for each.
pub(super) fn verify_indices(op: &OpData, count: usize) -> Result<()> {
    let indices = op.attributes.get("indices").and_then(Attribute::as_array).unwrap_or_default().len();
    ensure!(indices == count, "has {indices} indices, but gives {count} resources");
    Ok(())
}

/// The operands are the number of trips, the lists and the invariants. The results are the lists.
fn verify_map(_: &Verifier, op: &OpData) -> Result<()> {
    let lists = op.attributes.get("num_tensor_list_or_flow_in").and_then(Attribute::as_int);
    let fits = lists == Some(op.results.len() as i64) && op.results.len() < op.operands.len();
    ensure!(fits, "needs an operand and a result for each list that num_tensor_list_or_flow_in counts");
    Ok(())
}
