use std::sync::{Mutex, Weak};

use triomphe::Arc;

use crate::buffer::Buffer;
use crate::tensor::Data;
use crate::{DType, Result, Tensor, memory};

/// Size classes per doubling, so a buffer is at most a quarter larger than what it was allocated for.
const STEPS: usize = 4;
/// How many classes above its own a request may be served from. Borrowing upwards keeps few buffers in use
/// as a network's activations shrink, and those stay in cache.
const REACH: usize = 3 * STEPS;

/// Buffers of this size are worth giving up for a larger one.
const LARGE: usize = 2 << 20;
/// The most dropped results that wait to be reused.
const MAX_RESULTS: usize = 8;

/// Keeps the buffers of dead tensors for new ones, so that a warm request does not call the allocator.
#[derive(Default)]
pub struct Recycler {
    /// A stack per size class: the buffer freed last is the likeliest to be in cache.
    free: Vec<Vec<Arc<Buffer>>>,
    returned: std::sync::Arc<Returned>,
}

/// Buffers that died in another recycler's care. Were they kept there, that one would grow without end.
///
/// It is only ever tried, since a `fork` may leave it locked, and a buffer can as well be freed.
type Returned = Mutex<Vec<Arc<Buffer>>>;

/// Where a buffer goes back to.
pub(crate) struct Home {
    class: usize,
    returned: Weak<Returned>,
}

impl Home {
    #[inline]
    pub fn wants_back(&self) -> bool {
        (class_of(32 << 10)..=class_of(64 << 20)).contains(&self.class) && !memory::is_short()
    }

    /// Takes only a few, since a caller may drop thousands of results at once.
    #[cold]
    pub fn receive(self, mut buffer: Buffer) {
        if let Some(returned) = self.returned.upgrade()
            && let Ok(mut returned) = returned.try_lock()
            && returned.len() < MAX_RESULTS
        {
            buffer.home = Some(self);
            returned.push(Arc::new(buffer));
        }
    }
}

/// The smallest class that holds `size` bytes. Sizes that are stored inline have none.
#[inline]
fn class_of(size: usize) -> usize {
    let step = (size - 1).ilog2() - STEPS.ilog2();
    STEPS * step as usize + ((size - 1) >> step) + 1 - STEPS
}

fn capacity_of(class: usize) -> usize {
    (STEPS + class % STEPS) << (class / STEPS)
}

impl Recycler {
    /// A writable tensor with arbitrary contents.
    #[inline]
    pub fn allocate(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Tensor::allocate(dtype, shape, |size| self.buffer(class_of(size)))
    }

    /// A writable tensor for elements that will be moved out of `source`, strings included.
    #[inline]
    pub fn allocate_like(&mut self, source: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let mut tensor = self.allocate(source.dtype(), shape)?;
        tensor.payload.clone_from(&source.payload);
        Ok(tensor)
    }

    fn buffer(&mut self, class: usize) -> Result<Arc<Buffer>> {
        self.reuse(class).map_or_else(|| self.obtain(class), Ok)
    }

    #[inline]
    fn reuse(&mut self, class: usize) -> Option<Arc<Buffer>> {
        self.free.iter_mut().skip(class).take(REACH).find_map(Vec::pop)
    }

    #[cold]
    fn obtain(&mut self, class: usize) -> Result<Arc<Buffer>> {
        let returned = self.returned.try_lock().map(|mut returned| std::mem::take(&mut *returned)).ok();
        returned.into_iter().flatten().for_each(|buffer| self.keep(buffer));
        if let Some(buffer) = self.reuse(class) {
            return Ok(buffer);
        }
        if self.free.len() <= class {
            self.free.resize_with(class + 1, Vec::new);
        }
        // The new buffer can stand in for an idle one that is smaller, so the model need not keep both.
        let mut smaller = class_of(LARGE).max(class.saturating_sub(REACH - 1))..class;
        let idle =
            smaller.rfind(|&class| !self.free[class].is_empty()).and_then(|class| self.free[class].pop());
        idle.and_then(|idle| Arc::try_unwrap(idle).ok()).into_iter().for_each(|mut idle| idle.home = None);
        let mut buffer = Buffer::zeroed(capacity_of(class))?;
        buffer.home = Some(Home { class, returned: std::sync::Arc::downgrade(&self.returned) });
        Ok(Arc::new(buffer))
    }

    /// Keeps the tensor's buffer, if it came from a recycler and nothing else refers to it.
    #[inline]
    pub fn release(&mut self, tensor: Tensor) {
        if let Data::Shared { buffer, .. } = tensor.data {
            self.keep(buffer);
        }
    }

    /// Releases what a register holds. A few bytes that hold on to nothing are just left there.
    #[inline]
    pub fn clear(&mut self, register: &mut Tensor) {
        if matches!(register.data, Data::Shared { .. }) || register.payload.is_some() {
            self.release(std::mem::take(register));
        }
    }

    fn keep(&mut self, buffer: Arc<Buffer>) {
        let Some(home) = buffer.home.as_ref().filter(|_| buffer.is_unique()) else { return };
        if home.class >= class_of(LARGE) && memory::is_short() {
            return;
        }
        if home.returned.as_ptr() == std::sync::Arc::as_ptr(&self.returned) {
            self.free[home.class].push(buffer);
        } else if let Some(returned) = home.returned.upgrade()
            && let Ok(mut returned) = returned.try_lock()
        {
            returned.push(buffer);
        }
    }

    /// Readies a result to leave for good: one that would pin a much larger buffer is copied out of it.
    #[inline]
    pub fn detach(&mut self, tensor: Tensor) -> Result<Tensor> {
        let Data::Shared { buffer, .. } = &tensor.data else { return Ok(tensor) };
        if buffer.home.as_ref().is_none_or(|home| capacity_of(home.class) <= 2 * tensor.bytes().len()) {
            return Ok(tensor);
        }
        let copy = tensor.duplicate();
        self.release(tensor);
        copy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_the_smallest_class_that_holds_it() {
        for size in (33..5000).chain([1 << 20, (1 << 20) + 1, crate::MAX_TENSOR_BYTES]) {
            let class = class_of(size);
            assert!(capacity_of(class - 1) < size && size <= capacity_of(class), "{size}");
        }
    }

    #[test]
    fn a_buffer_is_reused_only_once_its_last_view_is_released() -> Result<()> {
        let mut recycler = Recycler::default();
        let tensor = recycler.allocate(DType::F32, &[100])?;
        let (address, view) = (tensor.bytes().as_ptr(), tensor.clone().subrange(50, &[50])?);
        recycler.release(tensor);
        assert_ne!(recycler.allocate(DType::F32, &[100])?.bytes().as_ptr(), address);
        recycler.release(view);
        assert_eq!(recycler.allocate(DType::I64, &[40])?.bytes().as_ptr(), address);
        Ok(())
    }

    #[test]
    fn growing_activations_leave_only_the_largest_buffers() -> Result<()> {
        let mut recycler = Recycler::default();
        for _ in 0..3 {
            let mut last = Tensor::default();
            for mebibytes in [2, 3, 4, 6, 8, 8] {
                let next = recycler.allocate(DType::U8, &[mebibytes << 20])?;
                recycler.release(std::mem::replace(&mut last, next));
            }
            recycler.release(last);
            assert_eq!(recycler.free.iter().flatten().count(), 2);
        }
        Ok(())
    }

    #[test]
    fn a_buffer_that_dies_elsewhere_goes_home() -> Result<()> {
        let (mut home, mut other) = (Recycler::default(), Recycler::default());
        let tensor = home.allocate(DType::F32, &[100])?;
        let address = tensor.bytes().as_ptr();
        other.release(tensor);
        assert_ne!(other.allocate(DType::F32, &[100])?.bytes().as_ptr(), address);
        assert_eq!(home.allocate(DType::F32, &[100])?.bytes().as_ptr(), address);
        Ok(())
    }

    #[test]
    fn only_a_few_dropped_results_are_kept() -> Result<()> {
        let mut recycler = Recycler::default();
        let mut results =
            (0..100).map(|_| recycler.allocate(DType::U8, &[1 << 16])).collect::<Result<Vec<_>>>()?;
        results.iter_mut().for_each(|result| result.bytes_mut().fill(1));
        drop(results);
        let again = (0..100).map(|_| recycler.allocate(DType::U8, &[1 << 16])).collect::<Result<Vec<_>>>()?;
        assert_eq!(again.iter().filter(|result| result.bytes()[0] == 1).count(), MAX_RESULTS);
        Ok(())
    }

    #[test]
    fn a_small_result_does_not_pin_a_large_buffer() -> Result<()> {
        let mut recycler = Recycler::default();
        let mut tensor = recycler.allocate(DType::I32, &[1000])?;
        tensor.values_mut::<i32>()?.iter_mut().zip(0..).for_each(|(element, index)| *element = index);
        let address = tensor.bytes().as_ptr();
        let result = recycler.detach(tensor.subrange(10, &[20])?)?;
        assert_eq!(result.values::<i32>()?, (10..30).collect::<Vec<_>>());
        assert_eq!(recycler.allocate(DType::I32, &[1000])?.bytes().as_ptr(), address);
        Ok(())
    }
}
