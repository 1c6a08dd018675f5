//! Ops that make a large tensor from small ones.

use ir::Value;
use kernels::Isa;
use kernels::movement::View;
use num_traits::AsPrimitive;
use runtime::{Frame, Kernel};
use tensor::{DType, Element, Result, Tensor, bail, dispatch, ensure, resolve_axis};

use super::number::Number;
use super::shape::Shape;
use crate::framework::layout::{self, Strides, strides_of};
use crate::framework::operand::{self, integer, integers, require_flat, require_rank, sizes};
use crate::{Bind, Builder, Composite, Dim, Dims, Extent, Fact, Primitive, Values};

pub(super) fn broadcast(frame: &Frame, isa: Isa, x: Tensor, shape: &[usize]) -> Result<Tensor> {
    let fits = x.shape().iter().rev().zip(shape.iter().rev()).all(|(&from, &to)| from == 1 || from == to);
    ensure!(fits && x.rank() <= shape.len(), "cannot broadcast shape {:?} to {shape:?}", x.shape());
    let mut strides = Strides::from_elem(0, shape.len() - x.rank());
    strides.extend(
        strides_of(x.shape()).iter().zip(x.shape()).map(|(&stride, &dim)| if dim == 1 { 0 } else { stride }),
    );
    layout::select(frame, isa, x, shape, View { offset: 0, strides: &strides })
}

fn infer_from_sizes(sizes: &Fact, result: &mut Fact) -> Option<()> {
    result.set_shape(sizes.elements().filter(|sizes| sizes.iter().all(|size| size.is_size()))?)
}

op! {
    primitive tf.BroadcastTo(input: T, shape: Tidx) -> (output: T);
}

impl Primitive for BroadcastTo {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_from_sizes(operands[1], &mut results[0])
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let shape = &b.fact(operands[0]).shape;
        Ok((shape.is_some() && *shape == b.fact(operands[1]).elements()).then(|| operands[..1].into()))
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (shape, x) = (sizes(require_flat(frame.input(1), "shape")?)?, frame.take(0));
            frame.finish(broadcast(frame, isa, x, &shape)?)
        }))
    }
}

op! {
    primitive tf.Fill(dims: index_type, value: T) -> (output: T);
}

impl Primitive for Fill {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_from_sizes(operands[0], &mut results[0])
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (shape, value) = (sizes(require_flat(frame.input(0), "dims")?)?, frame.take(1));
            ensure!(
                value.rank() <= 1 && value.len() == 1,
                "value must be a scalar, got shape {:?}",
                value.shape()
            );
            frame.finish(broadcast(frame, isa, value.reshape(&[])?, &shape)?)
        }))
    }
}

fn fill_like(b: &mut Builder, x: Value, scalar: Tensor) -> Result<Values> {
    let operands = [b.op(Shape { out_type: DType::I64 }, &[x])?, b.constant(scalar)];
    b.op_results(Fill {}, &operands)
}

op! {
    composite tf.ZerosLike(x: T) -> (y: T);
}

impl Composite for ZerosLike {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        if b.dtype(operands[0]) == tensor::DType::Variant {
            return b.op_results(super::list::ZeroVariants {}, operands);
        }
        fill_like(b, operands[0], operand::zero(b.dtype(operands[0]))?)
    }
}

op! {
    composite tf.OnesLike(x: T) -> (y: T);
}

impl Composite for OnesLike {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        fill_like(b, operands[0], operand::scalar(b.dtype(operands[0]), 1.0)?)
    }
}

op! {
    primitive tf.Tile(input: T, multiples: Tmultiples) -> (output: T);
}

fn tiled_shape<D: Extent>(input: &[D], multiples: &[D]) -> Result<Dims<D>> {
    ensure!(
        input.len() == multiples.len(),
        "multiples {multiples:?} must have an entry for each axis of {input:?}"
    );
    Ok(input.iter().zip(multiples).map(|(dim, &multiple)| dim.times(multiple)).collect())
}

impl Primitive for Tile {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(operands[0].rank()?);
        let multiples =
            operands[1].elements().filter(|multiples| multiples.iter().all(|dim| dim.is_size()))?;
        results[0].set_shape(tiled_shape(operands[0].dims()?, &multiples).ok()?)
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let multiples = b.fact(operands[1]).integers().filter(|_| b.fact(operands[1]).rank() == Some(1));
        let is_once = multiples.is_some_and(|multiples| {
            Some(multiples.len()) == b.fact(operands[0]).rank() && multiples.iter().all(|&times| times == 1)
        });
        Ok(is_once.then(|| operands[..1].into()))
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (multiples, x) = (sizes(require_rank(frame.input(1), 1, "multiples")?)?, frame.take(0));
            let shape = tiled_shape(x.shape(), &multiples)?;
            let paired: tensor::Shape =
                multiples.iter().zip(x.shape()).flat_map(|(&times, &dim)| [times, dim]).collect();
            let strides: Strides = strides_of(x.shape()).into_iter().flat_map(|stride| [0, stride]).collect();
            let tiles = layout::select(frame, isa, x, &paired, View { offset: 0, strides: &strides })?;
            frame.finish(tiles.reshape(&shape)?)
        }))
    }
}

op! {
    primitive tf.Range(start: Tidx, limit: Tidx, delta: Tidx) -> (output: Tidx);
}

/// The start, the step and the number of values. Floats count their steps in their own precision.
fn progression<T>(operands: [&Tensor; 3]) -> Result<(T, T, usize)>
where
    T: Element + num_traits::Num + PartialOrd + AsPrimitive<f64> + AsPrimitive<i128>,
{
    let scalar =
        |tensor: &Tensor| match require_flat(tensor, "each of start, limit and delta")?.values::<T>()? {
            &[value] => Ok(value),
            _ => bail!("start, limit and delta must be scalars, got shape {:?}", tensor.shape()),
        };
    let (start, limit, delta) = (scalar(operands[0])?, scalar(operands[1])?, scalar(operands[2])?);
    let leads_there = (delta > T::zero() && start <= limit) || (delta < T::zero() && start >= limit);
    ensure!(leads_there, "steps of {delta} do not lead from {start} to {limit}");
    let count = if T::DTYPE.is_float() {
        AsPrimitive::<f64>::as_((limit - start) / delta).ceil() as usize
    } else {
        let [start, limit, delta] = [start, limit, delta].map(AsPrimitive::<i128>::as_);
        limit.abs_diff(start).div_ceil(delta.unsigned_abs()) as usize
    };
    Ok((start, delta, count))
}

impl Primitive for Range {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(1);
        if (operands[0].integer(), operands[1].count(), operands[2].integer()) == (Some(0), Some(1), Some(1))
        {
            return infer_from_sizes(operands[1], &mut results[0]);
        }
        let bounds = [operands[0].constant()?, operands[1].constant()?, operands[2].constant()?];
        let count = dispatch!(results[0].dtype, [i32, i64, f32, f64], T => progression::<T>(bounds).ok()?.2, _ => return None);
        results[0].set_shape([Dim::of(count)])
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let dtype = cx.operand_types[0];
        dispatch!(dtype, [i32, i64, f32, f64], T => Ok(Kernel::new(move |frame| {
            let (start, delta, count) = progression::<T>([0, 1, 2].map(|index| frame.input(index)))?;
            let mut out = frame.allocate(dtype, &[count])?;
            frame.threads.for_each_chunk(out.values_mut::<T>()?, 64, count / 4, |first, values| {
                if T::DTYPE.is_float() {
                    return (first as i64..).zip(values).for_each(|(index, value)| *value = start + index as T * delta);
                }
                // The product of two integers may overflow where the sum does not.
                let mut next = (first as i64).wrapping_mul(delta.as_()).wrapping_add(start.as_()) as T;
                values.iter_mut().for_each(|value| (*value, next) = (next, next.plus(delta)));
            });
            frame.finish(out)
        })), _ => bail!(Unimplemented, "a range of {dtype} is not supported"))
    }
}

op! {
    /// An index outside `[0, depth)` gives a row that is all off.
    primitive tf.OneHot(indices: TI, depth: int32, on_value: T, off_value: T) -> (output: T);
    attrs { axis: i64 = -1 }
}

impl OneHot {
    fn shape<D: Extent>(&self, indices: &[D], depth: D) -> Result<(Dims<D>, usize)> {
        ensure!(self.axis >= -1, "axis must be -1 or more, got {}", self.axis);
        let (mut shape, axis) = (Dims::from_slice(indices), resolve_axis(self.axis, indices.len() + 1)?);
        shape.insert(axis, depth);
        Ok((shape, axis))
    }
}

impl Primitive for OneHot {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let depth =
            operands[1].elements().and_then(|depth| depth.first().copied()).filter(|depth| depth.is_size());
        results[0].set_shape(self.shape(operands[0].dims()?, depth.unwrap_or(Dim::UNKNOWN)).ok()?.0)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (indices, depth) = (frame.input(0), integer(require_rank(frame.input(1), 0, "depth")?)?);
            ensure!(depth >= 0, "depth cannot be negative, got {depth}");
            let (shape, axis) = self.shape(indices.shape(), depth as usize)?;
            let (on, off) =
                (require_rank(frame.input(2), 0, "on_value")?, require_rank(frame.input(3), 0, "off_value")?);
            let result = layout::mix(&[on, off], |values| {
                let mut out = frame.allocate_like(values[0], &shape)?;
                let (flat, repeated) = (View { offset: 0, strides: &[1] }, View { offset: 0, strides: &[0] });
                layout::copy(frame, isa, &[out.len()], values[1], repeated, &mut out, flat);
                let (on, inner, bytes) =
                    (values[0].bytes(), shape[axis + 1..].iter().product::<usize>(), out.bytes_mut());
                for (at, index) in
                    integers(indices)?.into_iter().enumerate().filter(|(_, index)| (0..depth).contains(index))
                {
                    let position = (at / inner * depth as usize + index as usize) * inner + at % inner;
                    bytes[position * on.len()..][..on.len()].copy_from_slice(on);
                }
                Ok(out)
            })?;
            frame.finish(result)
        }))
    }
}

family!(BroadcastTo, Fill, ZerosLike, OnesLike, Tile, Range, OneHot);
