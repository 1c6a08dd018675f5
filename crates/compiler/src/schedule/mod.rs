//! Compile-time parallelism, as in MLRT: which ops may run at once, and the futures and promises between them.

pub mod awaits;
pub mod cost;
mod effects;
pub mod map_fn;
pub mod op_keys;
pub mod parallelize;
pub mod streams;
pub mod terms;

use ir::{Module, Op, OpData, Value};
use ops::Declaration;
use ops::families::graph::Const;

/// Whether the op gives a value that is there from the start, so that each stream can have its own copy.
fn is_constant(op: &OpData) -> bool {
    matches!(&*op.name, Const::NAME | "tf._TfrtGetResource")
}

pub(crate) fn constant_behind(module: &Module, value: Value) -> Option<Op> {
    module.defining_op(value).filter(|&op| is_constant(&module[op]))
}

/// Whether the op belongs to a schedule that has been made already.
fn is_scheduling(op: &OpData) -> bool {
    matches!(op.dialect(), "mlrt" | "tf_mlrt") && op.name != ir::tf_mlrt::TF_MAP_FN
}
