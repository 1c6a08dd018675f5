//! TensorFlow's kernels in a TFRT program: `tfrt_fallback_async`, `tfrt_fallback_sync` and `gpurt`.

use super::OpForm;
use super::tf_mlrt::verify_indices;

const PLAIN: &str = "operands attrs";
const TYPED: &str = "operands attrs : (type(operands)) -> (type(results))";
const GIVES: &str = "operands attrs : type(results)";

/// An op that runs a kernel, after the operands `$leading`, which `$shown` prints.
macro_rules! execute {
    ($suffix:literal, $leading:literal, $shown:literal, $chain:literal) => {
        OpForm::declared(
            concat!("tfrt_fallback_async.executeop", $suffix),
            concat!(
                $leading,
                "args: fallback... {op_key: i64, _tfrt_cost: i64, device: string, op_name: string, ",
                "op_attrs: pairs, op_func_attrs: pairs?} -> ",
                $chain,
                "fallback..."
            ),
            concat!(
                $shown,
                " key($op_key) cost($_tfrt_cost) device($device) $op_name($args) op_attrs result_count"
            ),
        )
    };
}

pub(super) const OPS: &[OpForm] = &[
    execute!("", "", "", ""),
    execute!(".seq", "after: chain, ", "($after)", "out_op_chain: chain, results: "),
    execute!(".allocator", "allocator: !tfrt_fallback.tf_allocator, ", "($allocator)", ""),
    execute!(
        ".seq.allocator",
        "after: chain, allocator: !tfrt_fallback.tf_allocator, ",
        "($after, $allocator)",
        "out_op_chain: chain, results: "
    ),
    OpForm::declared(
        "tfrt_fallback_async.createop",
        "chain {op_key: i64, device: string, op_name: string, op_attrs: pairs, op_func_attrs: pairs?, \
         num_args: i64} -> chain",
        "(operands) key($op_key) device($device) $op_name() op_attrs num_args($num_args)",
    ),
    OpForm::declared(
        "tfrt_fallback_async.batch_function",
        "fallback... {device: string, f: function, op_attrs: pairs} -> fallback...",
        "device($device) $f (operands) op_attrs result_count",
    ),
    OpForm::declared("tfrt_fallback_async.const_dense_tensor", "{value: dense} -> fallback", "$value attrs"),
    OpForm::declared(
        "tfrt_fallback_async.const_string_tensor",
        "{shape: ints, value: strings} -> fallback",
        "attrs",
    ),
    OpForm::declared(
        "tfrt_fallback_async.const_tensor_proto",
        "{serialized_tensor_proto: string} -> fallback",
        "$serialized_tensor_proto attrs",
    ),
    OpForm::declared("tfrt_fallback_async.copy_if_small", "fallback -> fallback...", TYPED),
    OpForm::declared(
        "tfrt_fallback_async.corert_tensorhandle_to_fallback_tensor",
        "tensorhandle... {device: string} -> fallback...",
        TYPED,
    )
    .verify(super::verify_result_for_each_operand),
    OpForm::declared(
        "tfrt_fallback_async.fallback_tensor_to_corert_tensorhandle",
        "fallback... {device: string} -> tensorhandle...",
        TYPED,
    )
    .verify(super::verify_result_for_each_operand),
    OpForm::declared(
        "tfrt_fallback_async.get_resource",
        "chain {device: string, indices: ints} -> out_ch: chain, results: fallback...",
        TYPED,
    )
    .verify(|_, op| verify_indices(op, op.results.len() - 1)),
    OpForm::declared("tfrt_fallback_async.predicate", "fallback -> i1", PLAIN),
    OpForm::declared(
        "tfrt_fallback_async.set_resource",
        "chain, fallback {device: string, index: i64} -> chain",
        PLAIN,
    ),
    OpForm::declared(
        "tfrt_fallback_sync.convert_{dht,sht}_to_fallback_tensor",
        "!t.tensor -> fallback",
        GIVES,
    ),
    OpForm::declared("tfrt_fallback_sync.convert_fallback_tensor_to_dht", "fallback -> !t.tensor", GIVES),
    OpForm::declared("tfrt_fallback_sync.createop", "{node_def: string, op_key: i32}", "attrs"),
    OpForm::declared(
        "tfrt_fallback_sync.executeop",
        "fallback... {node_def: string, op_key: i32} -> fallback...",
        "(operands) attrs : signature",
    ),
    OpForm::declared(
        "tfrt_fallback_sync.get_{,sparse_matrix_}resource",
        "{indices: ints} -> fallback...",
        GIVES,
    )
    .verify(|_, op| verify_indices(op, op.results.len())),
    OpForm::declared("tfrt_fallback_sync.get_resource_dht", "{indices: ints} -> !t.tensor...", GIVES)
        .verify(|_, op| verify_indices(op, op.results.len())),
    OpForm::declared("tfrt_fallback_sync.set_{,sparse_matrix_}resource", "fallback {index: i64}", PLAIN),
    OpForm::declared("tfrt_fallback_sync.set_resource_dht", "!t.tensor {index: i64}", PLAIN),
    // In MLRT code, their tensors have another type.
    OpForm::declared(
        "gpurt.compile_and_execute",
        "~fallback... {func_name: string, resource_indices: ints, used_output_indices: ints} -> ~fallback...",
        "",
    ),
    OpForm::declared(
        "gpurt.{transfer_to_device,transfer_from_device,maybe_transfer_variable}",
        "~fallback -> ~fallback",
        PLAIN,
    ),
];
