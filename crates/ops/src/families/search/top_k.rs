//! Ops that rank the elements along the last axis.

use ir::Value;
use runtime::{Frame, Kernel};
use tensor::{Bool, DType, Result, Shape, Tensor, bail, dispatch, ensure};

use super::ranking::{Rank, nth, top};
use crate::families::rows::{Indices, count, dim, kernel, move_rows, narrowed, stated, unsupported};
use crate::framework::operand::{integer, require_rank};
use crate::{Bind, Builder, Composite, Fact, Primitive, Values, Work};

/// Writes positions in the row that starts at the given element, with a list to work in.
type Choose<'a> = &'a (dyn Fn(usize, &mut Vec<Rank>, &mut [i64]) + Sync);

/// The elements that are chosen from each row of `x`, and their positions in it.
fn choose(frame: &Frame, x: &Tensor, shape: &[usize], per_row: usize, choose: Choose) -> Result<[Tensor; 2]> {
    let (mut values, mut positions) = (frame.allocate_like(x, shape)?, frame.allocate(DType::I64, shape)?);
    if !values.is_empty() {
        let (length, slots) = (x.shape()[x.rank() - 1], positions.values_mut::<i64>()?);
        let nanos = x.len() / 8 + slots.len() * 50;
        frame.threads.for_each_chunk(slots, per_row, nanos, |start, slots| {
            let mut ranks = Vec::new();
            let rows = slots.chunks_exact_mut(per_row).zip(start / per_row..);
            rows.for_each(|(slots, row)| choose(row * length, &mut ranks, slots));
        });
        let rows = slots.chunks_exact(per_row).zip(0..);
        let sources = rows.flat_map(|(slots, row)| slots.iter().map(move |&at| row * length + at as usize));
        move_rows(values.bytes_mut(), x.bytes(), x.dtype().size(), sources.enumerate());
    }
    Ok([values, positions])
}

fn split_last(x: &Tensor) -> Result<(usize, &[usize])> {
    let Some((&length, outer)) = x.shape().split_last() else { bail!("the input cannot be a scalar") };
    Ok((length, outer))
}

/// The `k` greatest elements of each row, and their `int64` positions.
pub(super) fn top_k(frame: &Frame, x: &Tensor, k: usize, sorted: bool) -> Result<[Tensor; 2]> {
    let (length, outer) = split_last(x)?;
    ensure!(k <= length, "k = {k} is more than the last axis of shape {:?} holds", x.shape());
    let shape: Shape = outer.iter().copied().chain([k]).collect();
    dispatch!(x.dtype(), reals,
        T => {
            let rows = x.values::<T>()?;
            choose(frame, x, &shape, k, &|start, ranks, out| top(&rows[start..][..length], sorted, ranks, out))
        },
        _ => unsupported(x.dtype()))
}

op! {
    primitive tf.TopKV2(input: T, k: Tk) -> (values: T, indices: index_type);
    attrs { sorted: bool = true, index_type: DType = DType::I32 }
}

impl Primitive for TopKV2 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let shape = operands[0].dims()?.split_last()?.1.iter().copied().chain([stated(operands[1])]);
        results.iter_mut().try_for_each(|result| result.set_shape(shape.clone()))
    }

    fn work(&self, operands: &[tensor::Shape], _: &[tensor::Shape]) -> Option<Work> {
        Work::scalar(operands, 1)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let [values, positions] = top_k(frame, frame.input(0), count(frame.input(1), "k")?, self.sorted)?;
            Ok([values, narrowed(frame, positions, self.index_type)?])
        })
    }
}

op! {
    composite tf.TopK(input: T) -> (values: T, indices: int32);
    attrs { k: i64, sorted: bool = true }
}

impl Composite for TopK {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let k = b.integer(self.k);
        b.op_results(TopKV2 { sorted: self.sorted, index_type: DType::I32 }, &[operands[0], k])
    }
}

op! {
    /// Exact, as on TensorFlow's CPU, which takes only the greatest of the last axis.
    composite tf.ApproxTopK(input: T) -> (values: T, indices: int32);
    attrs { k: i64, reduction_dimension: i64 = -1, is_max_k: bool = true }
    hints { recall_target, reduction_input_size_override, aggregate_to_topk }
}

impl Composite for ApproxTopK {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let Self { k, reduction_dimension: axis, is_max_k } = *self;
        ensure!(is_max_k, Unimplemented, "is_max_k = false is not supported");
        ensure!(axis == -1, Unimplemented, "reduction_dimension = {axis} is not supported, only -1");
        b.op_results(TopK { k, sorted: true }, operands)
    }
}

op! {
    /// The `n`th smallest element of each row, or the `n`th greatest if `reverse`.
    primitive tf.NthElement(input: T, n: int32) -> (values: T);
    attrs { reverse: bool = false }
}

impl Primitive for NthElement {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.split_last()?.1.iter().copied())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let (x, n) = (frame.input(0), count(frame.input(1), "n")?);
            let (length, shape) = split_last(x)?;
            ensure!(n < length, "n = {n} is not within the last axis of shape {:?}", x.shape());
            let n = if self.reverse { n } else { length - 1 - n };
            let [values, positions] = dispatch!(x.dtype(), reals,
                T => {
                    let rows = x.values::<T>()?;
                    choose(frame, x, shape, 1, &|start, ranks, out| {
                        out[0] = nth(&rows[start..][..length], n, ranks) as i64;
                    })
                },
                _ => unsupported(x.dtype()))?;
            frame.release(positions);
            Ok([values])
        })
    }
}

op! {
    /// Whether fewer than `k` predictions beat that of the target. False for a target that does not exist.
    primitive tf.InTopKV2(predictions: float32, targets: T, k: Tk) -> (precision: bool);
}

fn is_in_top(row: &[f32], target: i64, k: i64) -> bool {
    fn count(row: &[f32], test: impl Fn(f32) -> bool) -> i64 {
        row.chunks(1 << 20).map(|part| i64::from(part.iter().map(|&x| u32::from(test(x))).sum::<u32>())).sum()
    }
    row.get(target as usize)
        .is_some_and(|&score| count(row, |x| x > score) < k && count(row, |x| !x.is_finite()) == 0)
}

impl Primitive for InTopKV2 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([dim(operands[1], 0)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let predictions = require_rank(frame.input(0), 2, "predictions")?;
            let targets = Indices::vector(frame.input(1), "targets")?;
            let k = integer(require_rank(frame.input(2), 0, "k")?)?;
            let (rows, classes, scores) =
                (predictions.shape()[0], predictions.shape()[1], predictions.values()?);
            ensure!(
                targets.len() == rows,
                "{rows} rows of predictions need as many targets, got {}",
                targets.len()
            );
            let mut out = frame.allocate(DType::Bool, &[rows])?;
            frame.threads.for_each_chunk(out.values_mut::<Bool>()?, 1, scores.len() / 4, |first, slots| {
                for (row, slot) in (first..).zip(slots) {
                    *slot = is_in_top(&scores[row * classes..][..classes], targets[row], k).into();
                }
            });
            Ok([out])
        })
    }
}

formulas! {
    InTopK(predictions: float32, targets: T) -> (precision: bool) attrs { k: i64 } = |op, b| {
        let k = b.integer(op.k);
        b.op(InTopKV2 {}, &[predictions, targets, k])
    };
}
