//! What TFRT programs need beyond the ops of models: errors as values, mutable cells and op handlers.
//!
//! These kernels take any element type, since a TFRT program need not tell it.

mod host;
pub mod print;
pub mod testing;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use host::{Event, Host};
use runtime::poison_of;
use tensor::{Bool, DType, Tensor, ensure, error};

/// Declares primitives that have no shape rule. The last part is a kernel, which sees the op's attributes,
/// the program's [`Host`] and its frame.
macro_rules! host_ops {
    ($(
        $(#[$doc:meta])*
        $name:ident $inputs:tt -> $outputs:tt $effects:ident $(attrs $attributes:tt)?
            = |$op:pat_param, $host:pat_param, $frame:pat_param| $kernel:expr;
    )*) => {
        $(
            op! {
                $(#[$doc])*
                primitive ff.$name $inputs -> $outputs;
                $(attrs $attributes)?
                effects: $effects;
            }

            impl $crate::Primitive for $name {
                fn infer(&self, _: &[&$crate::Fact], _: &mut [$crate::Fact]) -> Option<()> {
                    None
                }

                fn bind(self, cx: &$crate::Bind) -> tensor::Result<runtime::Kernel> {
                    let host = $crate::families::tfrt::Host::of(cx.resources);
                    Ok(runtime::Kernel::new(move |$frame| {
                        let ($op, $host) = (&self, &*host);
                        $kernel
                    }))
                }
            }
        )*

        family!($($name),*);
    };
}
use host_ops;

/// What a value of the type `!corert.ophandler` holds, as an `int32`.
#[derive(Clone, Copy)]
pub enum OpHandler {
    /// Refuses every op.
    Null,
    /// Runs ops on our kernels.
    Kernels,
    /// Prints each op first.
    Logging,
}

struct Cell(Mutex<Tensor>);

fn cell(handle: &Tensor) -> tensor::Result<MutexGuard<'_, Tensor>> {
    Ok(handle.object::<Cell>()?.0.lock().unwrap_or_else(PoisonError::into_inner))
}

fn flag(value: bool) -> Tensor {
    Tensor::scalar(Bool::from(value))
}

host_ops! {
    /// Forgets the cancellation and the `once` results of the function before.
    BeginRun() -> () Write = |_, host, _| {
        host.begin_run();
        Ok(())
    };

    /// A poison, once the run has been cancelled.
    Cancellation() -> (guard: bool) Read
        = |_, host, frame| frame.finish(host.cancellation().unwrap_or_else(|| flag(false)));

    /// Tells of the error in a result of an `ff.TryRegion`, unless it only came from the region's guards.
    ReportFailure(result: T, guards: [Tguards]) -> () Write attrs { location: String, cancels: bool }
        = |op, host, frame| {
        if let Some(error) = poison_of(frame.input(0))
            && (1..frame.input_count()).all(|guard| poison_of(frame.input(guard)).is_none())
        {
            host.report(error, &op.location);
            if op.cancels {
                host.cancel(error.clone());
            }
        }
        Ok(())
    };

    FailIf(condition: T) -> () Write attrs { message: String } = |op, _, frame| {
        ensure!(!runtime::is_true(frame.input(0))?, "{}", op.message);
        Ok(())
    };

    /// Whether a condition is true, and no poison.
    Holds(condition: T) -> (holds: bool) Pure = |_, _, frame| {
        let condition = frame.input(0);
        frame.finish(flag(poison_of(condition).is_none() && runtime::is_true(condition)?))
    };

    /// Checks an element type that the compiler could only assume.
    ExpectType(input: T) -> (output: dtype) Pure attrs { dtype: DType } = |op, _, frame| {
        let input = frame.take(0);
        ensure!(input.dtype() == op.dtype, "expected {}, got {}", op.dtype, input.dtype());
        frame.finish(input)
    };

    FirstElement(input: T) -> (element: T) Pure = |_, _, frame| {
        let input = frame.take(0);
        ensure!(!input.is_empty(), "expected a tensor with an element, got shape {:?}", input.shape());
        frame.finish(input.subrange(0, &[])?)
    };

    /// A place for a tensor that ops change, as they do a `tfrt_dht` tensor.
    NewCell(value: T) -> (cell: resource) Read = |_, _, frame| {
        let cell = Cell(frame.keep(0)?.into());
        frame.finish(Tensor::from_object(DType::Resource, Arc::new(cell))?)
    };

    ReadCell(cell: resource) -> (value: T) Read = |_, _, frame| {
        let value = cell(frame.input(0))?.clone();
        frame.finish(value)
    };

    WriteCell(cell: resource, value: T) -> () Write = |_, _, frame| {
        let value = frame.keep(1)?;
        let mut held = cell(frame.input(0))?;
        ensure!(held.dtype() == value.dtype(), "the tensor holds {}, not {}", held.dtype(), value.dtype());
        *held = value;
        Ok(())
    };

    /// Files a value for [`RecallValue`], and tells whether its name was free.
    KeepValue(value: T) -> (is_first: bool) Write attrs { name: String, is_per_run: bool }
        = |op, host, frame| {
        let value = frame.keep(0)?;
        let is_first = host.state().kept[usize::from(op.is_per_run)].insert(op.name.clone(), value).is_none();
        frame.finish(flag(is_first))
    };

    RecallValue() -> (value: T) Read attrs { name: String, is_per_run: bool } = |op, host, frame| {
        let value = host.state().kept[usize::from(op.is_per_run)].get(&op.name).cloned();
        frame.finish(value.ok_or_else(|| error!(NotFound, "{} has not been set", op.name))?)
    };

    /// Does what an [`OpHandler`] does before an op runs.
    Dispatch(handler: int32) -> () Write attrs { op: String, description: String } = |op, host, frame| {
        let handler = crate::framework::operand::only::<i32>(frame.input(0), "op handler")?;
        let is_null = handler == OpHandler::Null as i32;
        ensure!(!is_null, Unimplemented, "the null op handler cannot run {}", op.op);
        if handler == OpHandler::Logging as i32 {
            let mut state = host.state();
            let line = format!("[{}] dispatch '{}' {}", state.logged_ops, op.op, op.description);
            state.logged_ops += 1;
            drop(state);
            host.print(line.as_bytes());
        }
        Ok(())
    };
}
