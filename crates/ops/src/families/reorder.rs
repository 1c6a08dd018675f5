//! Ops that rotate, reverse or replace parts of a tensor.

use ir::Value;
use kernels::movement::View;
use kernels::tile::Operation as To;
use runtime::{Frame, Kernel};
use tensor::{Bool, DType, Result, Shape, Tensor, ensure, resolve_axis};

use super::normalization::with_rank;
use super::permute::{BatchToSpaceND, SpaceToBatchND};
use super::repeat::Fill;
use super::wide::{accumulate, dispatch_wide, in_wide_type};
use crate::framework::layout::{self, strides_of};
use crate::framework::operand::{self, integers, require_flat, require_rank};
use crate::{Bind, Builder, Declaration, Extent, Fact, Primitive};

op! {
    /// Shifts along the same axis add up.
    primitive tf.Roll(input: T, shift: Tshift, axis: Taxis) -> (output: T);
}

impl Primitive for Roll {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let mut x = frame.take(0);
            let (shifts, axes) =
                (require_flat(frame.input(1), "shift")?, require_flat(frame.input(2), "axis")?);
            ensure!(shifts.shape() == axes.shape(), "shift {shifts:?} and axis {axes:?} must have one shape");
            ensure!(x.rank() > 0, "the input cannot be a scalar");
            let (shape, mut totals) = (Shape::from_slice(x.shape()), Shape::from_elem(0, x.rank()));
            for (shift, axis) in integers(shifts)?.into_iter().zip(integers(axes)?) {
                let axis = resolve_axis(axis, x.rank())?;
                let size = shape[axis].max(1);
                totals[axis] = (totals[axis] + shift.rem_euclid(size as i64) as usize) % size;
            }
            let strides = strides_of(&shape);
            for (axis, &shift) in totals.iter().enumerate().filter(|(_, shift)| **shift > 0) {
                let (mut out, mut size, rest) =
                    (frame.allocate_like(&x, &shape)?, shape.clone(), shape[axis] - shift);
                let at = |index: usize| View { offset: index * strides[axis] as usize, strides: &strides };
                for (from, to, len) in [(0, shift, rest), (rest, 0, shift)] {
                    size[axis] = len;
                    layout::copy(frame, isa, &size, &x, at(from), &mut out, at(to));
                }
                frame.release(std::mem::replace(&mut x, out));
            }
            frame.finish(x)
        }))
    }
}

op! {
    primitive tf.Reverse(tensor: T, dims: bool) -> (output: T);
}

impl Primitive for Reverse {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let x = frame.take(0);
            let (shape, flags) = (Shape::from_slice(x.shape()), frame.input(1));
            ensure!(
                x.rank() == 0 || flags.shape() == [x.rank()],
                "{flags:?} must have a flag for each axis of {shape:?}"
            );
            let (mut strides, mut offset) = (strides_of(&shape), 0);
            for (axis, _) in (0..x.rank()).zip(flags.values::<Bool>()?).filter(|(_, flag)| flag.get()) {
                offset += shape[axis].saturating_sub(1) * strides[axis] as usize;
                strides[axis] *= -1;
            }
            frame.finish(layout::select(frame, isa, x, &shape, View { offset, strides: &strides })?)
        }))
    }
}

op! {
    /// Reverses the first `seq_lengths[i]` steps of each sequence `i`.
    primitive tf.ReverseSequence(input: T, seq_lengths: Tlen) -> (output: T);
    attrs { seq_dim: usize, batch_dim: usize = 0 }
}

impl Primitive for ReverseSequence {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        let Self { seq_dim: time, batch_dim: batch } = self;
        Ok(Kernel::new(move |frame| {
            let (x, lengths) = (frame.input(0), integers(require_rank(frame.input(1), 1, "seq_lengths")?)?);
            let shape = x.shape();
            ensure!(
                time != batch && time.max(batch) < x.rank(),
                "seq_dim {time} and batch_dim {batch} must be two axes of shape {shape:?}"
            );
            ensure!(
                lengths.len() == shape[batch],
                "{} sequences cannot have {} lengths",
                shape[batch],
                lengths.len()
            );
            let (mut out, mut size, forward) =
                (frame.allocate_like(x, shape)?, Shape::from_slice(shape), strides_of(shape));
            let mut backward = forward.clone();
            (size[batch], backward[time]) = (1, -forward[time]);
            for (sequence, length) in lengths.into_iter().enumerate() {
                ensure!(
                    (0..=shape[time] as i64).contains(&length),
                    "length {length} is not in [0, {}]",
                    shape[time]
                );
                let at = |step: usize| sequence * forward[batch] as usize + step * forward[time] as usize;
                let length = length as usize;
                let reversed =
                    (length, View { offset: at(length.saturating_sub(1)), strides: &backward }, at(0));
                let rest = (shape[time] - length, View { offset: at(length), strides: &forward }, at(length));
                for (steps, from, offset) in [reversed, rest] {
                    size[time] = steps;
                    layout::copy(frame, isa, &size, x, from, &mut out, View { offset, strides: &forward });
                }
            }
            frame.finish(out)
        }))
    }
}

op! {
    /// Replaces the rows of `x` that `indices` name, modulo their number, or adds to them.
    primitive ff.UpdateRows(x: T, indices: int32, rows: T) -> (result: T);
    attrs { add: bool }
}

impl UpdateRows {
    fn run(&self, frame: &Frame) -> Result<Tensor> {
        let (x, indices, rows) =
            (frame.input(0), integers(require_rank(frame.input(1), 1, "i")?)?, frame.input(2));
        let fits = x.rank() > 0 && rows.shape().split_first() == Some((&indices.len(), &x.shape()[1..]));
        ensure!(fits, "shape {:?} is not that of {} rows of {:?}", rows.shape(), indices.len(), x.shape());
        layout::mix(&[x, rows], |tensors| {
            let (mut out, rows, len) = (tensors[0].duplicate()?, tensors[1], usize::product(&x.shape()[1..]));
            for (row, index) in indices.iter().enumerate().filter(|_| !x.is_empty()) {
                let (from, to) = (row * len, index.rem_euclid(x.shape()[0] as i64) as usize * len);
                if self.add {
                    dispatch_wide!(x.dtype(),
                        T => accumulate::<T>(&mut out.values_mut()?[to..][..len], &rows.values()?[from..]));
                } else {
                    let [from, to, len] = [from, to, len].map(|count| count * x.dtype().size());
                    out.bytes_mut()[to..][..len].copy_from_slice(&rows.bytes()[from..][..len]);
                }
            }
            Ok(out)
        })
    }
}

impl Primitive for UpdateRows {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| frame.finish(self.run(frame)?)))
    }
}

fn with_square_blocks(
    b: &mut Builder,
    op: impl Declaration,
    size: i64,
    x: Value,
    margins: Value,
) -> Result<Value> {
    ensure!(size >= 2, "block_size must be at least 2, got {size}");
    let operands = [with_rank(b, x, 4)?, b.integers(&[size, size])?, margins];
    b.op(op, &operands)
}

formulas! {
    SpaceToBatch(input: T, paddings: Tpaddings) -> (output: T) attrs { block_size: i64 }
        = |op, b| with_square_blocks(b, SpaceToBatchND {}, op.block_size, input, paddings);
    BatchToSpace(input: T, crops: Tidx) -> (output: T) attrs { block_size: i64 }
        = |op, b| with_square_blocks(b, BatchToSpaceND {}, op.block_size, input, crops);

    /// Zeros serve where the contents are left open.
    Empty(shape: int32) -> (output: dtype) attrs { dtype: DType } hints { init } = |op, b| {
        let operands = [with_rank(b, shape, 1)?, b.constant(operand::zero(op.dtype)?)];
        b.op(Fill {}, &operands)
    };
    /// Unlike TensorFlow's, these three leave `x` as it was for its other users.
    InplaceUpdate(x: T, i: int32, v: T) -> (y: T) = |_, b| b.op(UpdateRows { add: false }, &[x, i, v]);
    InplaceAdd(x: T, i: int32, v: T) -> (y: T)
        = |_, b| in_wide_type(b, [x, v], |b, [x, v]| b.op(UpdateRows { add: true }, &[x, i, v]));
    InplaceSub(x: T, i: int32, v: T) -> (y: T) = |_, b| {
        let negated = b.apply(To::Neg, &[v])?;
        b.op(InplaceAdd {}, &[x, i, negated])
    };
}

family! {
    Roll, Reverse, ReverseSequence, UpdateRows, SpaceToBatch, BatchToSpace, Empty, InplaceUpdate, InplaceAdd,
    InplaceSub,
}
