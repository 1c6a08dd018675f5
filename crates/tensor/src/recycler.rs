use triomphe::Arc;

use crate::buffer::Buffer;
use crate::tensor::Data;
use crate::{DType, Result, Tensor};

/// Size classes per doubling, so a buffer is at most a quarter larger than what it was allocated for.
const STEPS: usize = 4;
/// How many classes above its own a request may be served from. Borrowing upwards keeps few buffers in use
/// as a network's activations shrink, and those stay in cache.
const REACH: usize = 3 * STEPS;

/// Keeps the buffers of dead tensors for new ones, so that a warm request does not call the allocator.
#[derive(Default)]
pub struct Recycler {
    /// A stack per size class: the buffer freed last is the likeliest to be in cache.
    free: Vec<Vec<Arc<Buffer>>>,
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
        if let Some(buffer) = self.free.iter_mut().skip(class).take(REACH).find_map(Vec::pop) {
            return Ok(buffer);
        }
        if self.free.len() <= class {
            self.free.resize_with(class + 1, Vec::new);
        }
        let mut buffer = Buffer::zeroed(capacity_of(class))?;
        buffer.class = Some(class as u8);
        Ok(Arc::new(buffer))
    }

    /// Keeps the tensor's buffer, if it came from a recycler and nothing else refers to it.
    #[inline]
    pub fn release(&mut self, tensor: Tensor) {
        if let Data::Shared { buffer, .. } = tensor.data
            && let Some(stack) = buffer.class.and_then(|class| self.free.get_mut(usize::from(class)))
            && buffer.is_unique()
        {
            stack.push(buffer);
        }
    }

    /// Readies a result to leave for good: one that would pin a much larger buffer is copied out of it.
    #[inline]
    pub fn detach(&mut self, tensor: Tensor) -> Result<Tensor> {
        let Data::Shared { buffer, .. } = &tensor.data else { return Ok(tensor) };
        if buffer.class.is_none_or(|class| capacity_of(class.into()) <= 2 * tensor.bytes().len()) {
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
            assert!(u8::try_from(class).is_ok());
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
