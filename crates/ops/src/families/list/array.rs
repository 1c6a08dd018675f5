//! TF1's arrays, each of whose elements is written once.
//!
//! Every write passes on a `flow`, a number by which reads are ordered after it. The compiler knows the shape
//! of the elements as the contents of the flow. A graph might write past a flow, so a read is given what was
//! assumed of it in `_assumed`, and checks that.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ir::Value;
use runtime::Kernel;
use tensor::{DType, PartialShape, Result, Tensor, bail, ensure};

use super::{Items, facts, items, merge, scalar, unsigned};
use crate::framework::operand::{integers, require_rank};
use crate::{Bind, Builder, Dim, Extent, Fact, Primitive, Values};

pub(super) struct TensorArray {
    options: TensorArrayV3,
    items: Items,
    /// Ends with the last element that was written or read.
    states: Vec<State>,
    is_closed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unwritten,
    Written,
    Cleared,
}

impl TensorArray {
    #[inline]
    fn lock(handle: &Tensor) -> Result<MutexGuard<'_, Self>> {
        Ok(handle.object::<Mutex<Self>>()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    #[inline]
    fn open(handle: &Tensor, dtype: Option<DType>) -> Result<MutexGuard<'_, Self>> {
        let array = Self::lock(handle)?;
        ensure!(!array.is_closed, "the array has been closed");
        let (held, asked) = (array.options.dtype, dtype.unwrap_or(array.options.dtype));
        ensure!(held == asked, "the array holds {held}, not {asked}");
        Ok(array)
    }

    fn write(&mut self, position: usize, item: Tensor) -> Result<()> {
        let (len, declared) = (self.items.len(), &mut self.options.element_shape);
        ensure!(position < len || self.options.dynamic_size, "index {position} is not in [0, {len})");
        ensure!(declared.admits(item.shape()), "the array holds shape {declared}, not {:?}", item.shape());
        if self.options.identical_element_shapes && declared.to_shape().is_none() {
            *declared = PartialShape::known(item.shape());
        }
        let is_new = self.states.get(position).is_none_or(|&state| state == State::Unwritten);
        ensure!(is_new, "element {position} has been written or read already");
        self.items.set(position, item)?;
        self.states.resize(self.states.len().max(position + 1), State::Unwritten);
        self.states[position] = State::Written;
        Ok(())
    }

    fn read(&mut self, index: i64) -> Result<Tensor> {
        let position = self.items.position(index)?;
        match self.states.get(position) {
            Some(State::Written) => {}
            Some(State::Cleared) => {
                bail!("element {index} has been read already, and clear_after_read is set")
            }
            _ => {
                let shape = items::common_shape(&self.options.element_shape, std::iter::empty())?;
                self.write(position, Tensor::zeros(self.options.dtype, &shape)?)?;
            }
        }
        if !self.options.clear_after_read {
            return Ok(self.items.get(position)?.unwrap_or_default());
        }
        self.states[position] = State::Cleared;
        Ok(self.items.set(position, Tensor::default())?.unwrap_or_default())
    }
}

fn sizes(shape: &PartialShape) -> Option<Vec<Option<Dim>>> {
    Some(shape.dims()?.iter().map(|dim| dim.map(Dim::of)).collect())
}

/// The sizes of the elements that a flow tells.
fn assumed(flow: &Fact) -> PartialShape {
    facts::held(flow).map_or(PartialShape::UNRANKED, |dims| dims.iter().map(|dim| dim.known()).collect())
}

fn check_assumed(assumed: &PartialShape, shape: &[usize]) -> Result<()> {
    ensure!(
        assumed.admits(shape),
        Unimplemented,
        "an element has shape {shape:?}, but the writes that this flow comes from have {assumed}"
    );
    Ok(())
}

/// Sets a shape that has the axes `leading` before those of an element.
fn set_shape(result: &mut Fact, leading: &[Dim], element: &PartialShape) -> Option<()> {
    let element = sizes(element)?.into_iter().map(|size| size.unwrap_or(Dim::UNKNOWN));
    result.set_shape(leading.iter().copied().chain(element))
}

fn pass_flow(flow: &Fact, written: Option<&[Dim]>, result: &mut Fact) -> Option<()> {
    result.shape.clone_from(&flow.shape);
    result.contents = facts::with(&flow.contents, written)?;
    Some(())
}

op! {
    primitive tf.TensorArrayV3(size: int32) -> (handle: resource, flow: float32);
    attrs {
        dtype: DType,
        element_shape: PartialShape = PartialShape::UNRANKED,
        dynamic_size: bool = false,
        clear_after_read: bool = true,
        identical_element_shapes: bool = false,
    }
    hints { tensor_array_name }
    effects: Read;
}

impl Primitive for TensorArrayV3 {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0);
        facts::set_list(&mut results[1], Some(facts::unset(sizes(&self.element_shape).as_deref())))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let items = Items::unset(unsigned(scalar(frame.input(0), "size")?, "size")?);
            let array = TensorArray { options: self.clone(), items, states: Vec::new(), is_closed: false };
            frame.set(1, Tensor::scalar(0_f32));
            frame.finish(Tensor::from_object(DType::Resource, Arc::new(Mutex::new(array)))?)
        }))
    }
}

op! {
    primitive tf.TensorArrayWriteV3(handle: resource, index: int32, value: T, flow_in: float32)
        -> (flow_out: float32);
    effects: Write;
}

impl Primitive for TensorArrayWriteV3 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        pass_flow(operands[3], operands[2].dims(), &mut results[0])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let (index, item, flow) = (scalar(frame.input(1), "index")?, frame.take(2), frame.take(3));
            TensorArray::open(frame.input(0), Some(item.dtype()))?.write(unsigned(index, "index")?, item)?;
            frame.finish(flow)
        }))
    }
}

op! {
    primitive tf.TensorArrayScatterV3(handle: resource, indices: int32, value: T, flow_in: float32)
        -> (flow_out: float32);
    effects: Write;
}

impl Primitive for TensorArrayScatterV3 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        pass_flow(operands[3], facts::rows(operands[2]), &mut results[0])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let flow = frame.take(3);
            frame.set(0, flow);
            let (indices, rows) = (require_rank(frame.input(1), 1, "indices")?, frame.input(2));
            let mut array = TensorArray::open(frame.input(0), Some(rows.dtype()))?;
            items::scatter(rows, indices, |index, row| array.write(index, row))
        }))
    }
}

op! {
    primitive tf.TensorArraySplitV3(handle: resource, value: T, lengths: int64, flow_in: float32)
        -> (flow_out: float32);
    effects: Write;
}

impl Primitive for TensorArraySplitV3 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        pass_flow(operands[3], facts::pieces(operands[1]).as_deref(), &mut results[0])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let (flow, pieces) = (frame.take(3), items::split(frame.input(1), frame.input(2))?);
            let mut array = TensorArray::open(frame.input(0), Some(frame.input(1).dtype()))?;
            let len = array.items.len();
            ensure!(pieces.len() >= len, "there are {} lengths for {len} elements", pieces.len());
            pieces.into_iter().enumerate().try_for_each(|(position, piece)| array.write(position, piece))?;
            drop(array);
            frame.finish(flow)
        }))
    }
}

op! {
    primitive tf.TensorArrayReadV3(handle: resource, index: int32, flow_in: float32) -> (value: dtype);
    attrs { dtype: DType, _assumed: PartialShape = PartialShape::UNRANKED }
    effects: Read;
}

impl Primitive for TensorArrayReadV3 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_shape(&mut results[0], &[], &assumed(operands[2]))
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let checked = Self { _assumed: assumed(b.fact(operands[2])), ..self.clone() };
        (checked._assumed != self._assumed).then(|| b.op_results(checked, operands)).transpose()
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let index = scalar(frame.input(1), "index")?;
            let item = TensorArray::open(frame.input(0), Some(self.dtype))?.read(index)?;
            check_assumed(&self._assumed, item.shape())?;
            frame.finish(item)
        }))
    }
}

op! {
    primitive tf.TensorArrayGatherV3(handle: resource, indices: int32, flow_in: float32) -> (value: dtype);
    attrs {
        dtype: DType,
        element_shape: PartialShape = PartialShape::UNRANKED,
        _assumed: PartialShape = PartialShape::UNRANKED,
    }
    effects: Read;
}

impl TensorArrayGatherV3 {
    /// With no indices, nothing but `element_shape` counts.
    fn assumption(&self, flow: &Fact) -> PartialShape {
        merge(&self.element_shape, &assumed(flow)).unwrap_or_else(|_| self.element_shape.clone())
    }
}

fn require_shape_when_empty(count: usize, shape: &PartialShape) -> Result<()> {
    let is_known = count > 0 || shape.to_shape().is_some();
    ensure!(is_known, Unimplemented, "there are no elements, and shape {shape} is not fully known");
    Ok(())
}

impl Primitive for TensorArrayGatherV3 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let len = operands[1].dims().map_or(Dim::UNKNOWN, Dim::product);
        set_shape(&mut results[0], &[len], &self.assumption(operands[2]))
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let checked = Self { _assumed: self.assumption(b.fact(operands[2])), ..self.clone() };
        (checked._assumed != self._assumed).then(|| b.op_results(checked, operands)).transpose()
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let mut array = TensorArray::open(frame.input(0), Some(self.dtype))?;
            array.options.element_shape = merge(&array.options.element_shape, &self.element_shape)?;
            let indices = integers(require_rank(frame.input(1), 1, "indices")?)?;
            require_shape_when_empty(indices.len(), &self.element_shape)?;
            items::check_count(indices.len())?;
            let parts =
                indices.into_iter().map(|index| array.read(index).map(Some)).collect::<Result<_>>()?;
            drop(array);
            let stacked = items::stack(frame, self.dtype, &self.element_shape, parts)?;
            check_assumed(&self._assumed, &stacked.shape()[1..])?;
            frame.finish(stacked)
        }))
    }
}

op! {
    primitive tf.TensorArrayConcatV3(handle: resource, flow_in: float32) -> (value: dtype, lengths: int64);
    attrs { dtype: DType, element_shape_except0: PartialShape = PartialShape::UNRANKED }
    effects: Read;
}

impl Primitive for TensorArrayConcatV3 {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[1].set_rank(1);
        set_shape(&mut results[0], &[Dim::UNKNOWN], &self.element_shape_except0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let mut array = TensorArray::open(frame.input(0), Some(self.dtype))?;
            let len = array.items.len();
            require_shape_when_empty(len, &self.element_shape_except0)?;
            items::check_count(len)?;
            let parts = (0..len as i64).map(|index| array.read(index)).collect::<Result<Vec<_>>>()?;
            drop(array);
            let trailing = items::trailing_shape(&self.element_shape_except0, parts.iter())?;
            items::concat(frame, self.dtype, trailing, parts)
        }))
    }
}

op! {
    primitive tf.TensorArraySizeV3(handle: resource, flow_in: float32) -> (size: int32);
    effects: Read;
}

impl Primitive for TensorArraySizeV3 {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let len = TensorArray::open(frame.input(0), None)?.items.len();
            frame.finish(Tensor::scalar(len as i32))
        }))
    }
}

op! {
    primitive tf.TensorArrayCloseV3(handle: resource) -> ();
    effects: Write;
}

impl Primitive for TensorArrayCloseV3 {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let mut array = TensorArray::lock(frame.input(0))?;
            (array.items, array.is_closed) = (Items::default(), true);
            Ok(())
        }))
    }
}
