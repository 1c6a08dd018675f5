//! The ops that give a graph its structure: constants, placeholders, identities and calls.

use ir::Value;
use tensor::{DType, PartialShape, Result, Tensor};

use crate::{Builder, Composite, Symbol, Values};

op! {
    intrinsic tf.Const() -> (output: dtype);
    attrs { value: Tensor }
}

op! {
    /// Stands for a feed, so none is left after import.
    intrinsic tf.Placeholder() -> (output: dtype);
    attrs { dtype: DType, shape: PartialShape = PartialShape::UNRANKED }
    effects: Read;
}

op! {
    intrinsic tf.PlaceholderV2() -> (output: dtype);
    attrs { dtype: DType, shape: PartialShape = PartialShape::UNRANKED }
    effects: Read;
}

macro_rules! identities {
    ($($name:ident $inputs:tt -> $outputs:tt $(hints $hints:tt)?;)*) => {
        /// Whether each result of the op of this name is its operand.
        pub fn is_identity(name: &str) -> bool {
            [$(<$name as crate::Declaration>::NAME),*].contains(&name)
        }
        $(
        op! {
            composite tf.$name $inputs -> $outputs;
            $(hints $hints)?
        }

        impl Composite for $name {
            fn expand(&self, _: &mut Builder, operands: &[Value]) -> Result<Values> {
                Ok(operands.into())
            }
        }
    )*};
}

identities! {
    NoOp() -> ();
    Identity(input: T) -> (output: T);
    IdentityN(input: [T]) -> (output: [T]);
    RefIdentity(input: (ref T)) -> (output: (ref T));
    Snapshot(input: T) -> (output: T);
    DeepCopy(x: T) -> (y: T);
    GuaranteeConst(input: T) -> (output: T);
    StopGradient(input: T) -> (output: T);
    PreventGradient(input: T) -> (output: T) hints { message };
    PlaceholderWithDefault(input: dtype) -> (output: dtype) hints { shape };
}

op! {
    call tf.PartitionedCall(args: [Tin]) -> (output: [Tout]);
    attrs { f: Symbol }
    hints { config, config_proto, executor_type }
    effects: Write;
}

op! {
    call tf.StatefulPartitionedCall(args: [Tin]) -> (output: [Tout]);
    attrs { f: Symbol }
    hints { config, config_proto, executor_type }
    effects: Write;
}

op! {
    /// Calls a function on each request by itself. Its other attributes tell how TensorFlow would pool requests.
    call tf.BatchFunction(in_tensors: [Tin], captured_tensors: [Tcaptured]) -> (out_tensors: [Tout]);
    attrs { f: Symbol }
    hints {
        num_batch_threads, max_batch_size, batch_timeout_micros, max_enqueued_batches, allowed_batch_sizes,
        container, shared_name, batching_queue, low_priority_max_batch_size, low_priority_batch_timeout_micros,
        low_priority_allowed_batch_sizes, low_priority_max_enqueued_batches, mixed_priority_policy,
        batch_padding_policy, enable_large_batch_splitting,
    }
    effects: Write;
}

op! {
    /// A node whose op type is the name of a function.
    call tf.LegacyCall(args: [Tin]) -> (output: [Tout]);
    attrs { f: Symbol }
    effects: Write;
}

family! {
    Const, Placeholder, PlaceholderV2, NoOp, Identity, IdentityN, RefIdentity, Snapshot, DeepCopy,
    GuaranteeConst, StopGradient, PreventGradient, PlaceholderWithDefault, PartitionedCall,
    StatefulPartitionedCall, BatchFunction, LegacyCall,
}
