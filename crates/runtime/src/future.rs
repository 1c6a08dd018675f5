//! Futures and promises, which registers hold as variants.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tensor::{DType, Result, Tensor, ensure};

/// What a promise and its future share.
#[derive(Default)]
pub(crate) struct Cell {
    value: Mutex<Tensor>,
    is_ready: AtomicBool,
}

/// Names a cell for as long as a stream waits for it.
pub(crate) type CellId = usize;

pub(crate) struct Future(pub Arc<Cell>);
pub(crate) struct Promise(pub Arc<Cell>);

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

    pub fn future(self: &Arc<Self>) -> Result<Tensor> {
        Tensor::from_object(DType::Variant, Arc::new(Future(self.clone())))
    }

    pub fn promise(self: &Arc<Self>) -> Result<Tensor> {
        Tensor::from_object(DType::Variant, Arc::new(Promise(self.clone())))
    }

    fn value(&self) -> MutexGuard<'_, Tensor> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Future {
    /// The value of a future that is ready. Its last holder takes the value out, and so may update it in place.
    pub fn value(mut future: Tensor) -> Result<Tensor> {
        match future.unshared_object::<Self>() {
            Some(Self(cell)) => Ok(std::mem::take(&mut cell.value())),
            None => Ok(future.object::<Self>()?.0.value().clone()),
        }
    }
}
