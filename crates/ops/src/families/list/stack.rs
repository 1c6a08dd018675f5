//! The stacks on which TF1 loops keep values for their gradients.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use runtime::Kernel;
use tensor::{DType, Result, Tensor, bail, ensure};

use super::{Items, scalar};
use crate::{Bind, Fact, Primitive};

pub(super) struct Stack {
    dtype: DType,
    capacity: usize,
    items: Items,
    is_closed: bool,
}

impl Stack {
    fn lock(handle: &Tensor) -> Result<MutexGuard<'_, Self>> {
        Ok(handle.object::<Mutex<Self>>()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn open(handle: &Tensor, dtype: DType) -> Result<MutexGuard<'_, Self>> {
        let stack = Self::lock(handle)?;
        ensure!(!stack.is_closed, "the stack has been closed");
        ensure!(stack.dtype == dtype, "the stack holds {}, not {dtype}", stack.dtype);
        Ok(stack)
    }
}

op! {
    primitive tf.StackV2(max_size: int32) -> (handle: resource);
    attrs { elem_type: DType }
    hints { stack_name }
    effects: Read;
}

impl Primitive for StackV2 {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let capacity = scalar(frame.input(0), "max_size")?.try_into().unwrap_or(usize::MAX);
            let stack = Stack { dtype: self.elem_type, capacity, items: Items::default(), is_closed: false };
            frame.finish(Tensor::from_object(DType::Resource, Arc::new(Mutex::new(stack)))?)
        }))
    }
}

op! {
    primitive tf.StackPushV2(handle: resource, elem: T) -> (output: T);
    hints { swap_memory }
    effects: Write;
}

impl Primitive for StackPushV2 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[1].dims()?.iter().copied())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let item = frame.take(1);
            let mut stack = Stack::open(frame.input(0), item.dtype())?;
            ensure!(stack.items.len() < stack.capacity, "the stack is full at {} elements", stack.capacity);
            stack.items.extend([Some(item.clone())])?;
            drop(stack);
            frame.finish(item)
        }))
    }
}

op! {
    primitive tf.StackPopV2(handle: resource) -> (elem: elem_type);
    attrs { elem_type: DType }
    effects: Write;
}

impl Primitive for StackPopV2 {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let mut stack = Stack::open(frame.input(0), self.elem_type)?;
            let last = stack.items.len().saturating_sub(1);
            let Some(item) = stack.items.get(last)? else { bail!("the stack is empty") };
            stack.items.resize(last);
            drop(stack);
            frame.finish(item)
        }))
    }
}

op! {
    primitive tf.StackCloseV2(handle: resource) -> ();
    effects: Write;
}

impl Primitive for StackCloseV2 {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let mut stack = Stack::lock(frame.input(0))?;
            (stack.items, stack.is_closed) = (Items::default(), true);
            Ok(())
        }))
    }
}
