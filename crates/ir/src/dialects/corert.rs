//! Ops that are run by name: in `corert` through op handlers, and in `tfd` by TensorFlow.

use tensor::{Result, ensure};

use super::OpForm;
use crate::OpData;
use crate::verify::Verifier;

const PLAIN: &str = "operands attrs";

pub(super) const OPS: &[OpForm] = &[
    OpForm::declared(
        "corert.create_dense_tensor.{ui8,ui16,ui32,ui64,i1,i8,i16,i32,i64,
            bf16,f16,f32,f64,complex64,complex128}",
        "{shape: ints, value: array} -> tensorhandle",
        "attrs",
    ),
    OpForm::declared("corert.const_dense_tensor", "{value: dense} -> tensorhandle", "$value attrs"),
    OpForm::declared("corert.const_string_tensor", "{shape: ints, value: strings} -> tensorhandle", "attrs"),
    OpForm::declared(
        "corert.get_op_handler",
        "after: chain {op_handler_name: string} -> !corert.ophandler",
        "$after $op_handler_name attrs",
    ),
    OpForm::declared(
        "corert.register_op_handler",
        "handler: !corert.ophandler {op_handler_name: string} -> chain",
        "$handler $op_handler_name attrs",
    ),
    OpForm::declared(
        "corert.executeop",
        "handler: !corert.ophandler, args: tensorhandle...
            {op_attrs: pairs, op_func_attrs: pairs, op_name: string} -> tensorhandle...",
        "($handler) $op_name($args) op_attrs result_count",
    ),
    OpForm::declared(
        "corert.executeop.seq",
        "handler: !corert.ophandler, after: chain, args: tensorhandle...
            {op_attrs: pairs, op_func_attrs: pairs, op_name: string}
            -> out_op_chain: chain, results: tensorhandle...",
        "($handler, $after) $op_name($args) op_attrs result_count",
    ),
    OpForm::declared(
        "corert.cond",
        "condition: tensorhandle, after: chain, args: any... {a_true_fn: function, b_false_fn: function}
            -> out_op_chain: chain, outputs: any...",
        "$condition $a_true_fn $b_false_fn($after, $args) attrs : (type($args)) -> (type($outputs))",
    )
    .verify(|v, op| super::mlrt::verify_branches(v, op, &["a_true_fn", "b_false_fn"])),
    OpForm::declared(
        "corert.while",
        "after: chain, args: any... {a_cond_fn: function, b_body_fn: function}
            -> out_op_chain: chain, outputs: any...",
        "$a_cond_fn $b_body_fn($after, $args) attrs : (type($args)) -> (type($outputs))",
    )
    .verify(verify_while),
    OpForm::declared("corert.get_dst_tensor_type", "tensorhandle, !tfrt.device -> !tfrt.tensor_type", PLAIN),
    OpForm::declared("corert.tensorhandle_to_int32", "tensorhandle -> i32", PLAIN),
    OpForm::declared(
        "corert.transfer",
        "tensorhandle, !tfrt.device, !tfrt.tensor_type -> tensorhandle",
        PLAIN,
    ),
    OpForm::declared(
        "corert.transfer_inferred_tensortype",
        "tensorhandle, !tfrt.device -> tensorhandle",
        PLAIN,
    ),
    OpForm::declared("tfd.convert_tft_to_dht", "any, chain... -> any, chain...", "")
        .verify(|v, op| verify_crossing(v, op, [TFT, DHT])),
    OpForm::declared("tfd.delegate_kernel", "chain, any... -> chain, any...", ""),
    OpForm::declared("tfd.init_eager_context", "chain -> chain", ""),
    OpForm::declared("tfd.move_dht_to_tft", "any, chain... -> any, chain...", "")
        .verify(|v, op| verify_crossing(v, op, [DHT, TFT])),
    OpForm::declared("tfd.print_tft", "!tfd.tf_tensor, chain -> chain", ""),
];

fn verify_while(v: &Verifier, op: &OpData) -> Result<()> {
    v.same_types("result", &op.results, "its loop", &v.module.types(&op.operands))?;
    let condition = v.callee(op, "a_cond_fn")?;
    v.same_types("argument", &op.operands, "its condition", &condition.inputs)?;
    ensure!(condition.results.len() == 2, "needs a condition that gives a chain and a tensor");
    v.calls(op, "b_body_fn", &op.operands, &op.results)
}

const DHT: &str = "!tfrt_tensor.tensor";
const TFT: &str = "!tfd.tf_tensor";

/// In a TFRT program a tensor crosses with a chain. In a model it has none, and that model's types.
fn verify_crossing(v: &crate::verify::Verifier, op: &crate::OpData, names: [&str; 2]) -> tensor::Result<()> {
    let types = [op.operands[0], op.results[0]].map(|value| &v.module[value].ty);
    let counts = (op.operands.len(), op.results.len());
    let fits = counts == (1, 1) || counts == (2, 2) && types.map(ToString::to_string) == names;
    tensor::ensure!(fits, "needs to take {} and give {}, each with a chain", names[0], names[1]);
    Ok(())
}
