//! The ops that give a graph its structure: constants, placeholders, identities, calls and variables.

use ir::Value;
use smallvec::smallvec;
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
    ($($name:ident $inputs:tt -> $outputs:tt $(hints $hints:tt)?;)*) => {$(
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
    RefIdentity(input: T) -> (output: T);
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
    /// A node whose op type is the name of a function.
    call tf.LegacyCall(args: [Tin]) -> (output: [Tout]);
    attrs { f: Symbol }
    effects: Write;
}

op! {
    /// Names a variable.
    intrinsic tf.VarHandleOp() -> (resource: resource);
    attrs { container: String = String::new(), shared_name: String = String::new() }
    hints { dtype, shape, debug_name, allowed_devices }
}

op! {
    intrinsic tf.ReadVariableOp(resource: resource) -> (value: dtype);
    attrs { dtype: DType }
    effects: Read;
}

macro_rules! reference_variables {
    ($($name:ident),*) => {$(
        op! {
            /// A TF1 variable, whose result is its value.
            composite tf.$name() -> (reference: dtype);
            attrs { dtype: DType, container: String = String::new(), shared_name: String = String::new() }
            hints { shape }
            effects: Read;
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, _: &[Value]) -> Result<Values> {
                let Self { dtype, container, shared_name } = self.clone();
                let handle = b.op(VarHandleOp { container, shared_name }, &[])?;
                Ok(smallvec![b.op(ReadVariableOp { dtype }, &[handle])?])
            }
        }
    )*};
}

reference_variables!(Variable, VariableV2);

family! {
    Const, Placeholder, PlaceholderV2, NoOp, Identity, IdentityN, RefIdentity, Snapshot, DeepCopy,
    GuaranteeConst, StopGradient, PreventGradient, PlaceholderWithDefault, PartitionedCall,
    StatefulPartitionedCall, LegacyCall, VarHandleOp, ReadVariableOp, Variable, VariableV2,
}
