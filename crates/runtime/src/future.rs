//! Futures and promises, which registers hold as variants. A promise is a clone of its future.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tensor::{DType, Result, Tensor, ensure, error};

/// What a promise and its future share.
#[derive(Default)]
pub(crate) struct Cell {
    value: Mutex<Tensor>,
    is_ready: AtomicBool,
}

/// Names a cell for as long as a stream waits for it.
pub(crate) type CellId = usize;

impl Cell {
    pub fn id(&self) -> CellId {
        std::ptr::from_ref(self).addr()
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Acquire)
    }

    pub fn set(&self, value: Tensor) -> Result<()> {
        let mut held = self.value();
        ensure!(!self.is_ready(), "a promise is kept twice");
        *held = value;
        self.is_ready.store(true, Release);
        Ok(())
    }

    pub fn into_future(self: Arc<Self>) -> Result<Tensor> {
        Tensor::from_object(DType::Variant, self)
    }

    /// The cell of a future or a promise.
    pub fn of(holder: &Tensor) -> Result<Arc<Self>> {
        let cell = holder.objects()?.next().flatten().and_then(|object| object.clone().downcast().ok());
        cell.ok_or_else(|| error!(InvalidArgument, "expected a future or a promise"))
    }

    /// The value of a future that is ready. Its last holder takes the value out, and so may update it in place.
    pub fn read(future: Tensor) -> Result<Tensor> {
        let mut value = future.object::<Self>()?.value();
        Ok(if future.shares_payload() { value.clone() } else { std::mem::take(&mut value) })
    }

    fn value(&self) -> MutexGuard<'_, Tensor> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
