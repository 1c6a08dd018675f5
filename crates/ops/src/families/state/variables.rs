//! Variables. TF1's references and the compound updates all become handles, reads and assignments.

use std::sync::Arc;

use ir::{OpData, Value};
use kernels::tile::Operation;
use runtime::{Frame, Kernel, Variable as Cell};
use smallvec::smallvec;
use tensor::{Bool, DType, PartialShape, Result, Tensor, ensure};

use super::scatter::{ResourceStridedSliceAssign, ScatterVariable};
use super::{ANONYMOUS, resource_name};
use crate::families::gather::{GatherNd, GatherV2};
use crate::families::random::generator::RngReadAndSkip;
use crate::families::repeat::Fill;
use crate::families::shape::{Conform, Shape};
use crate::framework::operand::{integer, integer_tensor, require_rank, zero};
use crate::{Bind, Builder, Declaration, Dim, Extent, Fact, Primitive, Values};

/// Declares composites whose results are a list that an expression builds from the operands.
macro_rules! procedures {
    ($(
        $(#[$doc:meta])*
        $name:ident($($input:ident: $input_type:tt),*) -> $outputs:tt $effects:ident
            $($clause:ident $body:tt)* = |$op:pat_param, $b:pat_param| $results:expr;
    )*) => {$(
        op! {
            $(#[$doc])*
            composite tf.$name($($input: $input_type),*) -> $outputs;
            $($clause $body)*
            effects: $effects;
        }

        impl $crate::Composite for $name {
            fn expand(&self, $b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let ($op, &[$($input),*]) = (self, operands) else {
                    tensor::bail!("wrong number of operands")
                };
                $results
            }
        }
    )*};
}
pub(super) use procedures;

/// The variable whose handle is the first input.
pub(super) fn variable<'f>(frame: &'f Frame) -> Result<&'f Cell> {
    frame.input(0).object()
}

/// Whether an op that writes the variable in its first operand is certain to leave its shape as it is.
pub fn keeps_shape(op: &OpData) -> bool {
    match &*op.name {
        AssignVariableOp::NAME => AssignVariableOp::read(&op.attributes).is_ok_and(|op| op.validate_shape),
        name => {
            matches!(
                name,
                ScatterVariable::NAME
                    | ResourceStridedSliceAssign::NAME
                    | ResourceCountUpTo::NAME
                    | RngReadAndSkip::NAME
            )
        }
    }
}

op! {
    /// Names a variable. It is not pure, since an anonymous one is new each time.
    primitive tf.VarHandleOp() -> (resource: resource);
    attrs { container: String = String::new(), shared_name: String = String::new() }
    hints { dtype, shape, debug_name, allowed_devices }
    effects: Read;
}

impl Primitive for VarHandleOp {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let handle = |variable: Arc<Cell>| Tensor::from_object(DType::Resource, variable);
        let Some(name) = resource_name(&self.container, &self.shared_name) else {
            return Ok(Kernel::new(move |frame| frame.finish(handle(Cell::anonymous().into())?)));
        };
        let handle = handle(cx.resources.variable(&name))?;
        Ok(Kernel::new(move |frame| frame.finish(handle.clone())))
    }
}

op! {
    primitive tf.ReadVariableOp(resource: resource) -> (value: dtype);
    attrs {
        dtype: DType,
        /// What `freeze-variables` has found the shape to be.
        _shape: PartialShape = PartialShape::UNRANKED,
    }
    effects: Read;
}

impl Primitive for ReadVariableOp {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(self._shape.to_shape()?.into_iter().map(Dim::of))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let value = variable(frame)?.read()?;
            let (dtype, held) = (self.dtype, value.dtype());
            ensure!(dtype == held, "the variable is read as {dtype}, but holds {held}");
            ensure!(
                self._shape.admits(value.shape()),
                FailedPrecondition,
                "the variable has changed its shape"
            );
            frame.finish(value)
        }))
    }
}

op! {
    primitive tf.AssignVariableOp(resource: resource, value: dtype) -> ();
    attrs { validate_shape: bool = false }
    effects: Write;
}

impl Primitive for AssignVariableOp {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let value = frame.keep(1)?;
            if let Some(old) = variable(frame)?.assign(value, self.validate_shape)? {
                frame.release(old);
            }
            Ok(())
        }))
    }
}

op! {
    primitive tf.VarIsInitializedOp(resource: resource) -> (is_initialized: bool);
    effects: Read;
}

impl Primitive for VarIsInitializedOp {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| frame.finish(Tensor::scalar(Bool::from(variable(frame)?.is_initialized())))))
    }
}

op! {
    /// A table needs no destroying: it goes with its last handle.
    primitive tf.DestroyResourceOp(resource: resource) -> ();
    attrs { ignore_lookup_error: bool = true }
    effects: Write;
}

impl Primitive for DestroyResourceOp {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            if let Ok(variable) = variable(frame) {
                let exists = self.ignore_lookup_error || variable.is_initialized();
                ensure!(exists, NotFound, "the variable does not exist");
                variable.clear();
            }
            Ok(())
        }))
    }
}

op! {
    primitive tf.VariableShape(input: resource) -> (output: out_type);
    attrs { out_type: DType = DType::I32 }
    effects: Read;
}

impl Primitive for VariableShape {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(1)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let shape = Shape { out_type: self.out_type }.bind(cx)?;
        Ok(Kernel::new(move |frame| {
            let mut results = shape.evaluate(&[variable(frame)?.read()?], 1, frame.threads)?;
            frame.finish(results.remove(0))
        }))
    }
}

op! {
    /// Gives the count before it is raised.
    primitive tf.ResourceCountUpTo(resource: resource) -> (output: T);
    attrs { limit: i64, T: DType }
    effects: Write;
}

impl Primitive for ResourceCountUpTo {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let before = variable(frame)?.update(|counter| {
                ensure!(counter.dtype() == self.T, "the counter must be {}, got {}", self.T, counter.dtype());
                let count = integer(require_rank(counter, 0, "the counter")?)?;
                ensure!(
                    count < self.limit,
                    OutOfRange,
                    "the counter has reached its limit of {}",
                    self.limit
                );
                Ok(std::mem::replace(counter, integer_tensor(self.T, &[], &[count + 1])?))
            })?;
            frame.finish(before)
        }))
    }
}

pub(super) fn read(b: &mut Builder, handle: Value, dtype: DType) -> Result<Value> {
    b.op(ReadVariableOp { dtype, _shape: PartialShape::UNRANKED }, &[handle])
}

/// Assigns a value of the shape that the variable has.
pub(super) fn overwrite(b: &mut Builder, handle: Value, value: Value) -> Result<Values> {
    b.op_results(AssignVariableOp { validate_shape: true }, &[handle, value])
}

fn combine(b: &mut Builder, operation: Operation, handle: Value, value: Value) -> Result<Values> {
    let old = read(b, handle, b.dtype(value))?;
    let value = b.op(Conform::same(), &[value, old])?;
    let new = b.apply(operation, &[old, value])?;
    overwrite(b, handle, new)
}

fn handle(b: &mut Builder, container: &str, shared_name: &str) -> Result<Values> {
    b.op_results(VarHandleOp { container: container.into(), shared_name: shared_name.into() }, &[])
}

procedures! {
    AssignAddVariableOp(resource: resource, value: dtype) -> () Write
        = |_, b| combine(b, Operation::Add, resource, value);
    AssignSubVariableOp(resource: resource, value: dtype) -> () Write
        = |_, b| combine(b, Operation::Sub, resource, value);
    DisableCopyOnRead(_resource: resource) -> () Read = |_, _| Ok(Values::new());

    ResourceGather(resource: resource, indices: Tindices) -> (output: dtype) Read
        attrs { dtype: DType, batch_dims: i64 = 0 } hints { validate_indices } = |op, b| {
        ensure!(op.batch_dims >= 0, "batch_dims cannot be negative, got {}", op.batch_dims);
        let (params, axis) = (read(b, resource, op.dtype)?, b.integer(op.batch_dims));
        b.op_results(GatherV2 { batch_dims: op.batch_dims }, &[params, indices, axis])
    };
    ResourceGatherNd(resource: resource, indices: Tindices) -> (output: dtype) Read
        attrs { dtype: DType } = |op, b| {
        let params = read(b, resource, op.dtype)?;
        b.op_results(GatherNd { bad_indices_policy: String::new() }, &[params, indices])
    };

    Variable() -> (reference: (ref dtype)) Read
        attrs { container: String = String::new(), shared_name: String = String::new() } hints { shape }
        = |op, b| handle(b, &op.container, &op.shared_name);
    VariableV2() -> (reference: (ref dtype)) Read
        attrs { container: String = String::new(), shared_name: String = String::new() } hints { shape }
        = |op, b| handle(b, &op.container, &op.shared_name);
    TemporaryVariable() -> (reference: (ref dtype)) Read
        attrs { shape: PartialShape, dtype: DType } hints { var_name } = |op, b| {
        let handle = handle(b, "", ANONYMOUS)?;
        if let Some(shape) = op.shape.to_shape() {
            let dims = b.integers(&Vec::from_iter(shape.iter().map(|&size| size as i64)))?;
            let zero = b.constant(zero(op.dtype)?);
            let zeros = b.op(Fill {}, &[dims, zero])?;
            overwrite(b, handle[0], zeros)?;
        }
        Ok(handle)
    };
    DestroyTemporaryVariable(reference: (ref T)) -> (value: T) Read attrs { T: DType } hints { var_name }
        = |op, b| Ok(smallvec![read(b, reference, op.T)?]);
    IsVariableInitialized(reference: (ref dtype)) -> (is_initialized: bool) Read
        = |_, b| b.op_results(VarIsInitializedOp {}, &[reference]);
    Assign(reference: (ref T), value: T) -> (output_ref: (ref T)) Write
        attrs { validate_shape: bool = true } hints { use_locking } = |op, b| {
        b.op_results(AssignVariableOp { validate_shape: op.validate_shape }, &[reference, value])?;
        Ok(smallvec![reference])
    };
    AssignAdd(reference: (ref T), value: T) -> (output_ref: (ref T)) Write hints { use_locking }
        = |_, b| combine(b, Operation::Add, reference, value).and(Ok(smallvec![reference]));
    AssignSub(reference: (ref T), value: T) -> (output_ref: (ref T)) Write hints { use_locking }
        = |_, b| combine(b, Operation::Sub, reference, value).and(Ok(smallvec![reference]));
    CountUpTo(reference: (ref T)) -> (output: T) Write attrs { limit: i64, T: DType }
        = |op, b| b.op_results(ResourceCountUpTo { limit: op.limit, T: op.T }, &[reference]);
}

family! {
    VarHandleOp, ReadVariableOp, AssignVariableOp, VarIsInitializedOp, DestroyResourceOp, VariableShape,
    ResourceCountUpTo, AssignAddVariableOp, AssignSubVariableOp, DisableCopyOnRead, ResourceGather,
    ResourceGatherNd, Variable, VariableV2, TemporaryVariable, DestroyTemporaryVariable,
    IsVariableInitialized, Assign, AssignAdd, AssignSub, CountUpTo,
}
