//! The ops that move tensors to a device and back, and run clusters there. A device's tensor is a variant that holds a [`Remote`].

use std::sync::{Arc, Mutex, PoisonError};

use runtime::Kernel;
use tensor::{DType, PartialShape, Result, Tensor, error};

use super::foreign::{Prepared, Providers, Remote};
use crate::{Bind, Dim, Extent, Fact, Primitive};

pub trait Device: Send + Sync {
    /// A weight is shared with all plans that send the same one.
    fn send(&self, tensor: Tensor, is_weight: bool) -> Result<Arc<Remote>>;
    /// Gives what `allocate` does, unless the value is on the host already.
    fn receive(&self, remote: &Remote, allocate: &dyn Fn() -> Result<Tensor>) -> Result<Tensor>;
    fn prepare(&self, cluster: &str) -> Result<Prepared>;
}

fn device(cx: &Bind) -> Result<Arc<dyn Device>> {
    Providers::of(cx)
        .device
        .clone()
        .ok_or_else(|| error!(FailedPrecondition, "it runs on a device, which takes --device"))
}

// None is pure, since the compiler has no device to fold them with.
op! {
    primitive gpurt.ToDevice as "transfer_to_device"(input: T) -> (output: variant);
    effects: Read;
}

impl Primitive for ToDevice {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let device = device(cx)?;
        Ok(Kernel::new(move |frame| {
            let remote = device.send(frame.take(0), false)?;
            frame.finish(Tensor::from_object(DType::Variant, remote)?)
        }))
    }
}

op! {
    /// Sends a constant once, and a variable whenever it has changed.
    primitive gpurt.MaybeTransferVariable as "maybe_transfer_variable"(input: T) -> (output: variant);
    effects: Read;
}

/// While a clone of it is held, a tensor is not overwritten, so its address tells it. A small one has none.
fn is_same(a: &Tensor, b: &Tensor) -> bool {
    a.shape() == b.shape()
        && (std::ptr::eq(a.bytes(), b.bytes()) || a.bytes().len() <= 64 && a.bytes() == b.bytes())
}

impl Primitive for MaybeTransferVariable {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (device, last) = (device(cx)?, Mutex::new(None::<(Tensor, Tensor)>));
        Ok(Kernel::new(move |frame| {
            let (mut last, value) = (last.lock().unwrap_or_else(PoisonError::into_inner), frame.take(0));
            let sent = match last.take().filter(|(known, _)| is_same(known, &value)) {
                Some((_, sent)) => sent,
                None => Tensor::from_object(DType::Variant, device.send(value.clone(), true)?)?,
            };
            frame.finish(last.insert((value, sent)).1.clone())
        }))
    }
}

op! {
    /// With `only_shape`, nothing is moved or awaited, and the elements are stale.
    primitive gpurt.FromDevice as "transfer_from_device"(input: variant) -> (output: dtype);
    attrs { dtype: DType, shape: PartialShape, only_shape: bool = false }
    effects: Read;
}

impl Primitive for FromDevice {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(self.shape.dims()?.iter().map(|dim| dim.map_or(Dim::UNKNOWN, Dim::of)))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let device = device(cx)?;
        Ok(Kernel::new(move |frame| {
            let remote = frame.input(0).object::<Remote>()?;
            let allocate = || frame.allocate(self.dtype, &remote.shape);
            let value = if self.only_shape { allocate()? } else { device.receive(remote, &allocate)? };
            frame.finish(value)
        }))
    }
}

op! {
    /// An operand that decides a shape stays on the host, and the cluster is compiled for its value.
    primitive gpurt.CompileAndExecute as "compile_and_execute"(operands: [Tin]) -> (results: [Tout]);
    attrs { func_name: String, Tout: Vec<DType>, resource_indices: Vec<usize>, used_output_indices: Vec<usize> }
    effects: Read;
}

impl Primitive for CompileAndExecute {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.iter_mut().try_for_each(|result| result.set_rank(0))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let run = device(cx)?.prepare(&self.func_name)?;
        Ok(Kernel::new(move |frame| {
            let results = run(&frame.inputs(0..frame.input_count()))?;
            frame.finish_all(results)
        }))
    }
}

family! { ToDevice, MaybeTransferVariable, FromDevice, CompileAndExecute }
