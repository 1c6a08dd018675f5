//! Ops that make lists, or change them. A list is changed in place where this is its last use.

use std::sync::Arc;

use ir::Value;
use runtime::Kernel;
use tensor::{DType, Object, Result, Tensor, ensure};

use super::facts::{self, set_list};
use super::items::{self, Items};
use super::{TensorList, scalar, unsigned};
use crate::framework::operand::require_rank;
use crate::{Bind, Builder, Composite, Contents, Fact, Primitive, Values};

op! {
    primitive tf.EmptyTensorList(element_shape: shape_type, max_num_elements: int32) -> (handle: variant);
    attrs { element_dtype: DType }
}

impl Primitive for EmptyTensorList {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_list(&mut results[0], facts::new_list(operands[0]))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let capacity = scalar(frame.input(1), "max_num_elements")?.try_into().unwrap_or(usize::MAX);
            let list = TensorList::new(self.element_dtype, frame.input(0), Items::default())?;
            frame.finish(TensorList { capacity, ..list }.into_handle()?)
        }))
    }
}

op! {
    primitive tf.TensorListReserve(element_shape: shape_type, num_elements: int32) -> (handle: variant);
    attrs { element_dtype: DType }
}

impl Primitive for TensorListReserve {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_list(&mut results[0], facts::new_list(operands[0]))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let items = Items::unset(unsigned(scalar(frame.input(1), "num_elements")?, "num_elements")?);
            frame.finish(TensorList::new(self.element_dtype, frame.input(0), items)?.into_handle()?)
        }))
    }
}

/// A list with no element set, that admits the rows of `tensor`.
fn list_for_rows(tensor: &Tensor, element_shape: &Tensor) -> Result<TensorList> {
    let list = TensorList::new(tensor.dtype(), element_shape, Items::default())?;
    list.admit(tensor.dtype(), items::split_shape(tensor)?.1)?;
    Ok(list)
}

fn infer_from_rows(tensor: &Fact, result: &mut Fact) -> Option<()> {
    set_list(result, facts::with(&Contents::List(None), facts::rows(tensor)))
}

op! {
    /// The elements are views of the tensor's rows.
    primitive tf.TensorListFromTensor(tensor: element_dtype, element_shape: shape_type)
        -> (output_handle: variant);
}

impl Primitive for TensorListFromTensor {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_from_rows(operands[0], &mut results[0])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let list = list_for_rows(frame.input(0), frame.input(1))?;
            let items = Items::of_rows(frame.take(0))?;
            frame.finish(TensorList { items, ..list }.into_handle()?)
        }))
    }
}

op! {
    primitive tf.TensorListScatterV2(
        tensor: element_dtype, indices: int32, element_shape: shape_type, num_elements: int32
    ) -> (output_handle: variant);
}

impl Primitive for TensorListScatterV2 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_from_rows(operands[0], &mut results[0])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let mut list = list_for_rows(frame.input(0), frame.input(2))?;
            let len = scalar(frame.input(3), "num_elements")?;
            let limit = if len == -1 { None } else { Some(unsigned(len, "num_elements")?) };
            list.items.resize(limit.unwrap_or(0));
            items::scatter(frame.input(0), frame.input(1), |index, row| {
                ensure!(limit.is_none_or(|limit| index < limit), "index {index} is not in [0, {len})");
                list.items.set(index, row).map(drop)
            })?;
            frame.finish(list.into_handle()?)
        }))
    }
}

op! {
    composite tf.TensorListScatter(tensor: element_dtype, indices: int32, element_shape: shape_type)
        -> (output_handle: variant);
}

impl Composite for TensorListScatter {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let as_needed = b.constant(Tensor::scalar(-1_i32));
        b.op_results(TensorListScatterV2 {}, &[operands, &[as_needed]].concat())
    }
}

op! {
    primitive tf.TensorListScatterIntoExistingList(input_handle: variant, tensor: element_dtype, indices: int32)
        -> (output_handle: variant);
}

impl Primitive for TensorListScatterIntoExistingList {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_list(&mut results[0], facts::with(&operands[0].contents, facts::rows(operands[1])))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let mut handle = frame.take(0);
            let (list, tensor) = (TensorList::of_mut(&mut handle)?, frame.input(1));
            list.holding(tensor.dtype())?;
            let indices = require_rank(frame.input(2), 1, "indices")?;
            items::scatter(tensor, indices, |index, row| list.items.set(index, row).map(drop))?;
            frame.finish(handle)
        }))
    }
}

op! {
    primitive tf.TensorListSplit(tensor: element_dtype, element_shape: shape_type, lengths: int64)
        -> (output_handle: variant);
}

impl Primitive for TensorListSplit {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_list(&mut results[0], facts::with(&Contents::List(None), facts::pieces(operands[0]).as_deref()))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let tensor = frame.input(0);
            let pieces = items::split(tensor, frame.input(2))?;
            let list =
                TensorList::new(tensor.dtype(), frame.input(1), Items::of(pieces.into_iter().map(Some))?)?;
            // The lengths need not be what the shape says of the first axis.
            let mut shape = tensor::Shape::from_slice(tensor.shape());
            shape[0] = list.element_shape.dims().and_then(|dims| *dims.first()?).unwrap_or(shape[0]);
            list.admit(tensor.dtype(), &shape)?;
            frame.finish(list.into_handle()?)
        }))
    }
}

op! {
    primitive tf.TensorListSetItem(input_handle: variant, index: int32, item: element_dtype)
        -> (output_handle: variant);
    attrs { resize_if_index_out_of_bounds: bool = false }
}

impl Primitive for TensorListSetItem {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_list(&mut results[0], facts::with(&operands[0].contents, operands[2].dims()))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (mut handle, index, item) = (frame.take(0), scalar(frame.input(1), "index")?, frame.take(2));
            let list = TensorList::of_mut(&mut handle)?;
            list.admit(item.dtype(), item.shape())?;
            let may_grow = self.resize_if_index_out_of_bounds;
            let position = if may_grow { unsigned(index, "index")? } else { list.items.position(index)? };
            if let Some(displaced) = list.items.set(position, item)? {
                frame.release(displaced);
            }
            frame.finish(handle)
        }))
    }
}

op! {
    primitive tf.TensorListPushBack(input_handle: variant, tensor: element_dtype) -> (output_handle: variant);
}

impl Primitive for TensorListPushBack {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_list(&mut results[0], facts::with(&operands[0].contents, operands[1].dims()))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let (mut handle, item) = (frame.take(0), frame.take(1));
            let list = TensorList::of_mut(&mut handle)?;
            list.admit(item.dtype(), item.shape())?;
            ensure!(list.items.len() < list.capacity, "the list is full at {} elements", list.capacity);
            list.items.extend([Some(item)])?;
            frame.finish(handle)
        }))
    }
}

op! {
    primitive tf.TensorListResize(input_handle: variant, size: int32) -> (output_handle: variant);
}

impl Primitive for TensorListResize {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_list(&mut results[0], Some(operands[0].contents.clone()))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let mut handle = frame.take(0);
            TensorList::of_mut(&mut handle)?.items.resize(unsigned(scalar(frame.input(1), "size")?, "size")?);
            frame.finish(handle)
        }))
    }
}

/// Copies of a tensor's lists, each with what `more` gives for it and its position appended.
fn extended(
    handles: &Tensor,
    more: impl Fn(usize, &TensorList) -> Result<Vec<Option<Tensor>>>,
) -> Result<Tensor> {
    let lists = TensorList::batch(handles)?.into_iter().enumerate().map(|(position, list)| {
        let mut list = list.clone();
        list.items.extend(more(position, &list)?)?;
        Ok(Some(Arc::new(list) as Object))
    });
    Tensor::from_objects(DType::Variant, handles.shape(), lists.collect::<Result<_>>()?)
}

op! {
    /// Pushes a row onto each list of a vector.
    primitive tf.TensorListPushBackBatch(input_handles: variant, tensor: element_dtype)
        -> (output_handles: variant);
}

impl Primitive for TensorListPushBackBatch {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(1)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let (handles, tensor) = (require_rank(frame.input(0), 1, "input_handles")?, frame.input(1));
            let (count, shape) = items::split_shape(tensor)?;
            ensure!(count == handles.len(), "there are {count} rows for {} lists", handles.len());
            frame.finish(extended(handles, |position, list| {
                list.admit(tensor.dtype(), shape)?;
                Ok(vec![Some(items::row(tensor, position)?)])
            })?)
        }))
    }
}

op! {
    primitive tf.TensorListConcatLists(input_a: variant, input_b: variant) -> (output: variant);
    attrs { element_dtype: DType }
}

impl Primitive for TensorListConcatLists {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.iter().copied())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (a, b) = (frame.input(0), frame.input(1));
            ensure!(a.shape() == b.shape(), "shapes {:?} and {:?} must be equal", a.shape(), b.shape());
            let tails = TensorList::batch(b)?;
            frame.finish(extended(a, |position, head| {
                let ours = &head.holding(self.element_dtype)?.element_shape;
                let theirs = &tails[position].holding(self.element_dtype)?.element_shape;
                ensure!(ours == theirs, "element shapes {ours} and {theirs} must be identical");
                tails[position].items.all()
            })?)
        }))
    }
}
