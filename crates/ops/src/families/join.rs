//! Ops that join tensors, or pad one.

use ir::Value;
use kernels::Isa;
use kernels::movement::View;
use runtime::{Frame, Kernel};
use smallvec::SmallVec;
use tensor::{PartialShape, Result, Shape, Tensor, bail, ensure, error, resolve_axis};

use super::shape::EnsureShape;
use crate::framework::layout::{self, Strides, offset_of, strides_of};
use crate::framework::operand::{self, integer, require_flat, require_rank};
use crate::framework::rows;
use crate::{Bind, Builder, Composite, Dims, Extent, Fact, Primitive, Values};

pub(super) fn add<D: Extent>(a: D, b: D) -> Result<D> {
    a.combine(b, |a, b| Ok(a.saturating_add(b)))
}

/// The shape that all `parts` must have, but for the sizes along `axis`, which are added up.
fn joined_shape<'a, D: Extent + 'a>(
    mut parts: impl Iterator<Item = &'a [D]>,
    axis: Option<usize>,
) -> Result<Dims<D>> {
    let first = parts.next().ok_or_else(|| error!(InvalidArgument, "there is nothing to join"))?;
    let mut shape = Dims::from_slice(first);
    for part in parts {
        let mismatch = || error!(InvalidArgument, "cannot join shapes {first:?} and {part:?}");
        if part.len() != shape.len() {
            return Err(mismatch());
        }
        for (at, (dim, &other)) in shape.iter_mut().zip(part).enumerate() {
            *dim =
                if Some(at) == axis { add(*dim, other)? } else { dim.merge(other).ok_or_else(mismatch)? };
        }
    }
    Ok(shape)
}

fn all_dims<'a>(facts: &[&'a Fact]) -> Option<Vec<&'a [crate::Dim]>> {
    facts.iter().map(|fact| fact.dims()).collect()
}

op! {
    primitive tf.ConcatV2(values: [T; N], axis: Tidx) -> (output: T);
}

impl Primitive for ConcatV2 {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let (axis, parts) = operands.split_last()?;
        let rank = parts.iter().find_map(|part| part.rank())?;
        results[0].set_rank(rank);
        let axis = resolve_axis(axis.integer()?, rank).ok()?;
        results[0].set_shape(joined_shape(all_dims(parts)?.into_iter(), Some(axis)).ok()?)
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        let (axis, parts) = operands.split_last()?;
        rows::spares_first(axis, parts.first()?.rank()?)
            .then(|| (0..operands.len()).map(|index| index < parts.len()).collect())
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let count = cx.operand_types.len() - 1;
        Ok(Kernel::new(move |frame| {
            let axis =
                resolve_axis(integer(require_flat(frame.input(count), "axis")?)?, frame.input(0).rank())?;
            let parts = frame.inputs(0..count);
            let shape = joined_shape(parts.iter().map(|part| part.shape()), Some(axis))?;
            let is_append = shape[..axis].iter().all(|&size| size == 1) && frame.can_overwrite(0);
            drop(parts);
            if !is_append {
                let joined = layout::join(frame, &frame.inputs(0..count), axis, &shape)?;
                return frame.finish(joined);
            }
            // Buffers come in sizes that grow by a constant factor, so a loop that appends seldom copies.
            let mut first = frame.take(0);
            let (mut end, rest) = (first.bytes().len(), (1..count).map(|index| frame.input(index)));
            if first.try_grow(&shape) {
                for part in rest {
                    first.bytes_mut()[end..][..part.bytes().len()].copy_from_slice(part.bytes());
                    end += part.bytes().len();
                }
            } else {
                let joined = layout::join(
                    frame,
                    &SmallVec::<[_; 32]>::from_iter([&first].into_iter().chain(rest)),
                    axis,
                    &shape,
                )?;
                frame.release(std::mem::replace(&mut first, joined));
            }
            frame.finish(first)
        }))
    }
}

op! {
    composite tf.Concat(concat_dim: int32, values: [T; N]) -> (output: T);
}

impl Composite for Concat {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        b.op_results(ConcatV2 {}, &[&operands[1..], &operands[..1]].concat())
    }
}

op! {
    /// Joins rows, each with a leading axis of 1.
    composite tf.ParallelConcat(values: [T; N]) -> (output: T);
    attrs { shape: PartialShape }
}

impl Composite for ParallelConcat {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let Some([_, inner @ ..]) = self.shape.dims() else { bail!("shape cannot be {}", self.shape) };
        let shape: PartialShape = [Some(1)].iter().chain(inner).copied().collect();
        let rows = operands.iter().map(|&row| b.op(EnsureShape { shape: shape.clone() }, &[row]));
        let mut operands = rows.collect::<Result<Vec<_>>>()?;
        operands.push(b.integer(0));
        let joined = b.op(ConcatV2 {}, &operands)?;
        b.op_results(EnsureShape { shape: self.shape.clone() }, &[joined])
    }
}

op! {
    primitive tf.Pack(values: [T; N]) -> (output: T);
    attrs { axis: i64 = 0 }
}

impl Pack {
    fn shape<'a, D: Extent + 'a>(
        &self,
        parts: impl ExactSizeIterator<Item = &'a [D]>,
    ) -> Result<(Dims<D>, usize)> {
        let count = parts.len();
        let mut shape = joined_shape(parts, None)?;
        let axis = resolve_axis(self.axis, shape.len() + 1)?;
        shape.insert(axis, D::of(count));
        Ok((shape, axis))
    }
}

impl Primitive for Pack {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(self.shape(all_dims(operands)?.into_iter()).ok()?.0)
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        (resolve_axis(self.axis, operands.first()?.rank()? + 1).ok()? > 0).then(|| vec![true; operands.len()])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let parts = frame.inputs(0..frame.input_count());
            let (shape, axis) = self.shape(parts.iter().map(|part| part.shape()))?;
            let result = layout::join(frame, &parts, axis, &shape)?;
            drop(parts);
            frame.finish(result)
        }))
    }
}

/// How much is added before and after each axis.
pub(super) type Margins = SmallVec<[[usize; 2]; 5]>;

pub(super) fn margins(paddings: &Tensor, rank: usize) -> Result<Margins> {
    ensure!(
        paddings.shape() == [rank, 2],
        "paddings must have shape [{rank}, 2], got {:?}",
        paddings.shape()
    );
    Ok(operand::sizes(paddings)?.as_chunks().0.into())
}

/// The source of `x` and its margins, if that is a padding with zeros of this rank.
pub(super) fn padded_with_zeros(b: &Builder, x: Value, rank: usize) -> Option<(Value, Margins)> {
    let (_, operands) = b.producer::<PadV2>(x)?;
    let filler = b.fact(operands[2]).constant()?;
    (filler.rank() == 0 && filler.bytes().iter().all(|&byte| byte == 0)).then_some(())?;
    Some((operands[0], margins(b.fact(operands[1]).constant()?, rank).ok()?))
}

fn padded_shape<D: Extent>(input: &[D], margins: &Margins) -> Result<Dims<D>> {
    let pad = |(&dim, &[before, after]): (&D, &[usize; 2])| match before + after {
        0 => Ok(dim),
        both => add(dim, D::of(both)),
    };
    input.iter().zip(margins).map(pad).collect()
}

fn infer_padded(operands: &[&Fact], result: &mut Fact) -> Option<()> {
    let input = operands[0].dims()?;
    result.set_rank(input.len());
    result.set_shape(padded_shape(input, &margins(operands[1].constant()?, input.len()).ok()?).ok()?)
}

pub(super) fn pad(frame: &Frame, isa: Isa, x: &Tensor, margins: &Margins, filler: &Tensor) -> Result<Tensor> {
    let shape = padded_shape(x.shape(), margins)?;
    layout::mix(&[x, filler], |sources| {
        let mut out = frame.allocate_like(sources[0], &shape)?;
        let (strides, repeated) = (strides_of(&shape), Strides::from_elem(0, shape.len()));
        let mut write = |start: &[usize], size: &[usize], source, from: &[isize]| {
            let to = View { offset: offset_of(start, &strides), strides: &strides };
            layout::copy(frame, isa, size, source, View { offset: 0, strides: from }, &mut out, to);
        };
        // The box narrows to the interior axis by axis, so each element is written once.
        let (mut start, mut size) = (Shape::from_elem(0, shape.len()), shape.clone());
        for (axis, &[before, after]) in margins.iter().enumerate() {
            for margin in [(0, before), (shape[axis] - after, after)] {
                (start[axis], size[axis]) = margin;
                write(&start, &size, sources[1], &repeated);
            }
            (start[axis], size[axis]) = (before, x.shape()[axis]);
        }
        write(&start, &size, sources[0], &strides_of(&size));
        Ok(out)
    })
}

op! {
    primitive tf.PadV2(input: T, paddings: Tpaddings, constant_values: T) -> (output: T);
}

impl Primitive for PadV2 {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_padded(operands, &mut results[0])
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        rows::only(0, operands, operands[1].integers()?.starts_with(&[0, 0]))
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (x, filler) = (frame.input(0), require_rank(frame.input(2), 0, "constant_values")?);
            frame.finish(pad(frame, isa, x, &margins(frame.input(1), x.rank())?, filler)?)
        }))
    }
}

op! {
    composite tf.Pad(input: T, paddings: Tpaddings) -> (output: T);
}

impl Composite for Pad {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let zero = b.constant(operand::zero(b.dtype(operands[0]))?);
        b.op_results(PadV2 {}, &[operands[0], operands[1], zero])
    }
}

op! {
    /// `SYMMETRIC` repeats the edge, and `REFLECT` does not.
    primitive tf.MirrorPad(input: T, paddings: Tpaddings) -> (output: T);
    attrs { mode: String }
}

impl Primitive for MirrorPad {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_padded(operands, &mut results[0])
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        let skip = match &*self.mode {
            "REFLECT" => 1,
            "SYMMETRIC" => 0,
            other => bail!("mode must be REFLECT or SYMMETRIC, got {other:?}"),
        };
        Ok(Kernel::new(move |frame| {
            let mut x = frame.take(0);
            for (axis, [before, after]) in margins(frame.input(1), x.rank())?.into_iter().enumerate() {
                let (mut shape, size) = (Shape::from_slice(x.shape()), x.shape()[axis]);
                let fits = before.max(after) + skip <= size;
                ensure!(
                    fits,
                    "axis {axis}, of size {size}, is too short to mirror {before} and {after} elements"
                );
                if before + after == 0 {
                    continue;
                }
                let mut strides = strides_of(&shape);
                let stride = strides[axis] as usize;
                strides[axis] *= -1;
                let mut mirrored = |end: usize, len: usize| {
                    shape[axis] = len;
                    let from = View { offset: end.saturating_sub(1) * stride, strides: &strides };
                    layout::select(frame, isa, x.clone(), &shape, from)
                };
                let edges = [mirrored(before + skip, before)?, mirrored(size - skip, after)?];
                shape[axis] = before + size + after;
                let wider = layout::join(frame, &[&edges[0], &x, &edges[1]], axis, &shape)?;
                edges
                    .into_iter()
                    .chain([std::mem::replace(&mut x, wider)])
                    .for_each(|dead| frame.release(dead));
            }
            frame.finish(x)
        }))
    }
}

family!(ConcatV2, Concat, ParallelConcat, Pack, PadV2, Pad, MirrorPad);
