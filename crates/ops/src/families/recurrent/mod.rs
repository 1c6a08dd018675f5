//! Recurrent cells and layers that are single ops. They expand into loops of products and elementwise ops, and
//! so are packed and fused like the same layers spelled out.

mod block;
mod cudnn;
mod parameters;

use ir::Value;
use kernels::tile::Operation as To;
use tensor::{DType, Result, Tensor};

use super::gather::GatherV2;
use super::join::{ConcatV2, Pack};
use super::list::{
    TensorListFromTensor, TensorListGetItem, TensorListReserve, TensorListSetItem, TensorListStack,
};
use super::shape::{Reshape, Shape};
use super::slice::Split;
use crate::{Builder, Values};

/// The size of an axis, as an `int64` scalar.
fn size_of(b: &mut Builder, x: Value, axis: i64) -> Result<Value> {
    let (shape, axis) = (b.op(Shape { out_type: DType::I64 }, &[x])?, b.integer(axis));
    row(b, shape, axis)
}

fn row(b: &mut Builder, x: Value, index: Value) -> Result<Value> {
    let axis = b.integer(0);
    b.op(GatherV2 { batch_dims: 0 }, &[x, index, axis])
}

fn reshape(b: &mut Builder, x: Value, sizes: &[Value]) -> Result<Value> {
    let shape = b.op(Pack { axis: 0 }, sizes)?;
    b.op(Reshape {}, &[x, shape])
}

fn concat(b: &mut Builder, parts: &[Value], axis: i64) -> Result<Value> {
    let axis = b.integer(axis);
    b.op(ConcatV2 {}, &[parts, &[axis]].concat())
}

/// Cuts the last axis into equal parts.
fn split(b: &mut Builder, x: Value, count: usize) -> Result<Values> {
    let last = b.constant(Tensor::scalar(-1_i32));
    b.op_results(Split { num_split: count }, &[last, x])
}

/// `x * y + z`.
fn multiply_add(b: &mut Builder, x: Value, y: Value, z: Value) -> Result<Value> {
    let product = b.apply(To::Mul, &[x, y])?;
    b.apply(To::Add, &[product, z])
}

/// A GRU's next state: `update` of the old one, and the rest of the candidate.
fn blend(b: &mut Builder, update: Value, old: Value, candidate: Value) -> Result<Value> {
    let difference = b.apply(To::Sub, &[old, candidate])?;
    multiply_add(b, update, difference, candidate)
}

/// A loop over the first axis of a tensor, which is time.
struct Scan {
    trips: Value,
    is_backwards: bool,
    /// How many tensors, each shaped like the first state, a step gives besides its next states.
    outputs: usize,
}

impl Scan {
    /// `step` gets the time, the row and the states, and gives the next states and then its outputs. The results
    /// are the last states and then each output over all times, with zeros where there was no step.
    fn build(
        self,
        b: &mut Builder,
        x: Value,
        states: &[Value],
        step: impl FnOnce(&mut Builder, Value, Value, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Values> {
        let (element_dtype, any_shape) = (b.dtype(x), b.constant(Tensor::scalar(-1_i32)));
        let (rows, times) = (b.op(TensorListFromTensor {}, &[x, any_shape])?, size_of(b, x, 0)?);
        let (times, trips) = (b.cast(times, DType::I32)?, b.cast(self.trips, DType::I32)?);
        let (last, shape) =
            (b.apply_scalar(To::Sub, trips, 1.0)?, b.op(Shape { out_type: DType::I32 }, &states[..1])?);
        let list = b.op(TensorListReserve { element_dtype }, &[shape, times])?;
        let first = [states, &vec![list; self.outputs]].concat();
        let mut results = b.repeat(trips, &first, |b, trip, carried| {
            let time = if self.is_backwards { b.apply(To::Sub, &[last, trip])? } else { trip };
            let row = b.op(TensorListGetItem { element_dtype }, &[rows, time, any_shape])?;
            let mut next = step(b, time, row, &carried[..states.len()])?;
            for (output, &list) in next.iter_mut().zip(carried).skip(states.len()) {
                *output =
                    b.op(TensorListSetItem { resize_if_index_out_of_bounds: false }, &[list, time, *output])?;
            }
            Ok(next)
        })?;
        for list in &mut results[states.len()..] {
            *list = b.op(TensorListStack { element_dtype, num_elements: -1 }, &[*list, shape])?;
        }
        Ok(results)
    }
}

family! {
    block: LSTMBlockCell, BlockLSTM, BlockLSTMV2, GRUBlockCell;
    cudnn: CudnnRNN, CudnnRNNV2, CudnnRNNV3;
    parameters: CudnnRNNParamsSize, CudnnRNNCanonicalToParams, CudnnRNNCanonicalToParamsV2,
        CudnnRNNParamsToCanonical, CudnnRNNParamsToCanonicalV2;
}
