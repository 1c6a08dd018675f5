use std::sync::atomic::Ordering;

use tensor::{Result, Tensor};

use super::Client;
use super::api::*;

/// A tensor on the device, or the promise of one.
pub struct Buffer {
    client: &'static Client,
    pub(super) raw: Raw,
    /// What is being uploaded, and the event after which it may be freed.
    source: Option<(Tensor, Raw)>,
}

// SAFETY: PJRT's buffers may be read from many threads at once, and the event is used only as this is dropped.
unsafe impl Send for Buffer {}
// SAFETY: As above.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(super) fn own(client: &'static Client, raw: Raw) -> Self {
        client.buffers.fetch_add(1, Ordering::Relaxed);
        Self { client, raw, source: None }
    }

    /// Returns before the transfer has ended.
    pub fn upload(client: &'static Client, tensor: &Tensor) -> Result<Self> {
        // Small tensors hold their bytes themselves, so those move with them.
        let (dims, may_wait) =
            (Vec::from_iter(tensor.shape().iter().map(|&size| size as i64)), tensor.bytes().len() > 1024);
        let arguments = BufferFromHost {
            client: client.raw,
            data: tensor.bytes().as_ptr(),
            kind: kind_of(tensor.dtype())?,
            dims: span(&dims),
            semantics: may_wait.into(),
            device: client.device,
            ..Default::default()
        };
        // SAFETY: The bytes are read during the call, or else until the event. The clone keeps them as they are for so long.
        let done = unsafe { client.api.call(arguments)? };
        let mut buffer = Self::own(client, done.buffer);
        buffer.source = Some((tensor.clone(), done.done_with_host_buffer));
        Ok(buffer)
    }

    /// Waits for the value, or for the error that has taken its place. The plugin refuses a tensor that is too small.
    pub fn download(&self, to: &mut Tensor) -> Result<()> {
        let order = Vec::from_iter((0..to.rank() as i64).rev());
        let layout = Sized::new(Layout {
            tiled: Sized::new(Tiled { minor_to_major: span(&order), tiles: [0; 3] }),
            kind: 0,
        });
        let (to, api) = (to.bytes_mut(), self.client.api);
        let arguments = BufferToHost {
            buffer: self.raw,
            layout: &layout,
            to: to.as_mut_ptr(),
            size: to.len(),
            ..Default::default()
        };
        // SAFETY: The layout and the bytes outlive the event.
        unsafe { api.finish(api.call(arguments)?.event) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: Both are ours. A failed upload has shown in whatever used the buffer.
        unsafe {
            self.source.iter().for_each(|&(_, event)| _ = self.client.api.finish(event));
            _ = self.client.api.call(BufferDestroy { buffer: self.raw });
        }
        self.client.buffers.fetch_sub(1, Ordering::Relaxed);
    }
}
