//! The structure of the `tf` dialect, whose ops all have the generic form.

use tensor::Result;

use super::OpForm;
use crate::OpData;
use crate::verify::Verifier;

pub(super) const OPS: &[OpForm] = &[
    OpForm::generic("tf.LegacyCall", verify_call),
    OpForm::generic("tf.PartitionedCall", verify_call),
    OpForm::generic("tf.StatefulPartitionedCall", verify_call),
    OpForm::generic("tf.Yield", |_, _| Ok(())).terminator(),
];

/// Unlike those of `func.call`, the types may be more or less precise than the function's.
fn verify_call(v: &Verifier, op: &OpData) -> Result<()> {
    v.callee(op, "f").map(drop)
}
