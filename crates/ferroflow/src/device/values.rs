//! A tensor that is on the host, on the device or on both. It moves only when the other side asks for it.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use foreign::pjrt::Buffer;
use ops::families::foreign::Remote;
use tensor::{DType, Result, Shape, Tensor, error};

use super::{Shared, lock};

pub struct Held {
    pub dtype: DType,
    host: Option<Tensor>,
    device: Mutex<Option<Arc<Buffer>>>,
    is_weight: bool,
}

impl Held {
    pub fn on_host(tensor: Tensor, is_weight: bool) -> Arc<Remote> {
        let (shape, dtype) = (tensor.shape().into(), tensor.dtype());
        Arc::new(Remote {
            shape,
            handle: Box::new(Self { dtype, host: Some(tensor), device: Mutex::default(), is_weight }),
        })
    }

    pub fn on_device(buffer: Buffer, dtype: DType, shape: Shape) -> Arc<Remote> {
        let device = Mutex::new(Some(buffer.into()));
        Arc::new(Remote { shape, handle: Box::new(Self { dtype, host: None, device, is_weight: false }) })
    }

    pub fn of(remote: &Remote) -> Result<&Self> {
        remote.handle.downcast_ref().ok_or_else(|| error!(Internal, "the tensor is not a device's"))
    }

    pub(super) fn buffer(&self, shared: &Shared) -> Result<Arc<Buffer>> {
        let mut device = lock(&self.device);
        if let (None, Some(tensor)) = (&*device, &self.host) {
            *device = Some(Buffer::upload(shared.client, tensor)?.into());
            shared.weight_uploads.fetch_add(self.is_weight.into(), Relaxed);
        }
        device.clone().ok_or_else(|| error!(Internal, "the tensor is nowhere"))
    }

    pub fn tensor(&self, allocate: &dyn Fn() -> Result<Tensor>) -> Result<Tensor> {
        if let Some(tensor) = &self.host {
            return Ok(tensor.clone());
        }
        let (mut tensor, buffer) = (allocate()?, lock(&self.device).clone());
        buffer.iter().try_for_each(|buffer| buffer.download(&mut tensor)).map(|()| tensor)
    }
}

/// The weights that some plan holds, by their addresses, which cannot be reused meanwhile.
#[derive(Default)]
pub struct Weights(Mutex<HashMap<(usize, DType, Shape), Weak<Remote>>>);

impl Weights {
    pub fn share(&self, tensor: Tensor) -> Arc<Remote> {
        // A small tensor holds its bytes itself, so their address says nothing.
        if tensor.bytes().len() <= 64 {
            return Held::on_host(tensor, true);
        }
        let (mut known, key) =
            (lock(&self.0), (tensor.bytes().as_ptr().addr(), tensor.dtype(), tensor.shape().into()));
        known.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if known.len() == known.capacity() {
                known.retain(|_, weight| weight.strong_count() > 0);
            }
            let weight = Held::on_host(tensor, true);
            known.insert(key, Arc::downgrade(&weight));
            weight
        })
    }
}
