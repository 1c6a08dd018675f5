//! The nodes that steer TF1's dataflow. Each is an op of the `tf_executor` dialect, and stands in no island.

use formats::proto::NodeDef;
use ir::tf_executor;

/// A `NextIteration` gives the op that its users take its value from.
pub(super) fn executor_op(node: &NodeDef) -> Option<&'static str> {
    Some(match node.op.as_str() {
        "Switch" | "RefSwitch" => tf_executor::SWITCH,
        "_SwitchN" => tf_executor::SWITCH_N,
        "Merge" | "RefMerge" => tf_executor::MERGE,
        "Enter" | "RefEnter" => tf_executor::ENTER,
        "Exit" | "RefExit" => tf_executor::EXIT,
        "NextIteration" | "RefNextIteration" => tf_executor::SOURCE,
        "LoopCond" => tf_executor::LOOP_COND,
        "ControlTrigger" => tf_executor::CONTROL_TRIGGER,
        _ => return None,
    })
}

pub(super) fn is_back_edge(node: &NodeDef) -> bool {
    executor_op(node) == Some(tf_executor::SOURCE)
}
