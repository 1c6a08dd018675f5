//! Ops that make one string of several.

use runtime::Kernel;
use tensor::{DType, Result, Shape, bail, ensure, error, resolve_axis};

use super::column::{Text, build, make_room, spread_index};
use crate::framework::layout;
use crate::framework::operand::{integer, integers, require_rank};
use crate::{Bind, Dim, Dims, Extent, Fact, Primitive};

pub fn join<'a>(parts: impl Iterator<Item = &'a [u8]>, separator: &[u8], text: &mut Vec<u8>) -> Result<()> {
    for (index, part) in parts.enumerate() {
        make_room(text, separator.len() + part.len())?;
        if index > 0 {
            text.extend_from_slice(separator);
        }
        text.extend_from_slice(part);
    }
    Ok(())
}

op! {
    /// The operands are scalars, or have one shape.
    primitive tf.StringJoin(inputs: [string; N]) -> (output: string);
    attrs { separator: Text = Text::default() }
}

impl Primitive for StringJoin {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let shaped = operands.iter().find(|fact| fact.rank() > Some(0));
        match shaped {
            Some(fact) => results[0].set_shape(fact.shape.clone()?),
            None => results[0].set_rank(operands.iter().try_fold(0, |_, fact| fact.rank())?),
        }
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let out = {
                let inputs = frame.inputs(0..frame.input_count());
                let mut shapes = inputs.iter().map(|input| input.shape()).filter(|shape| !shape.is_empty());
                let shape = shapes.next().unwrap_or_default();
                if let Some(other) = shapes.find(|&other| other != shape) {
                    bail!("inputs must be scalars or have one shape, got {shape:?} and {other:?}");
                }
                let strings: Vec<_> = inputs.iter().map(|x| x.indexed_strings()).collect::<Result<_>>()?;
                build(frame, shape, 0, |index, text| {
                    let parts = strings.iter().zip(&inputs).map(|(xs, x)| xs.get(spread_index(x, index)));
                    join(parts, &self.separator, text)
                })?
            };
            frame.finish(out)
        }))
    }
}

op! {
    /// Joins along each of the given axes in turn.
    primitive tf.ReduceJoin(inputs: string, reduction_indices: int32) -> (output: string);
    attrs { keep_dims: bool = false, separator: Text = Text::default() }
}

impl ReduceJoin {
    /// The result's shape, and the joined axes from the outermost to the innermost.
    fn shape<D: Extent>(&self, input: &[D], axes: &[i64]) -> Result<(Dims<D>, Shape)> {
        let mut joined = Shape::new();
        for &axis in axes {
            let axis =
                resolve_axis(axis, input.len()).map_err(|cause| error!(OutOfRange, "{}", cause.message()))?;
            ensure!(!joined.contains(&axis), "axis {axis} is twice in {axes:?}");
            joined.insert(0, axis);
        }
        let kept = input.iter().enumerate().filter_map(|(axis, &dim)| {
            if joined.contains(&axis) { self.keep_dims.then(|| D::of(1)) } else { Some(dim) }
        });
        Ok((kept.collect(), joined))
    }
}

impl Primitive for ReduceJoin {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(self.shape(operands[0].dims()?, &operands[1].integers()?).ok()?.0)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let input = frame.input(0);
            let (shape, joined) = self.shape(input.shape(), &integers(frame.input(1))?)?;
            let width: usize = joined.iter().map(|&axis| input.shape()[axis]).product();
            let mut order: Shape = (0..input.rank()).filter(|axis| !joined.contains(axis)).collect();
            order.extend(joined);
            let rows = layout::permute(frame, isa, input.clone(), input.shape(), &order)?;
            let strings = rows.indexed_strings()?;
            frame.finish(build(frame, &shape, 0, |row, text| {
                join((0..width).map(|column| strings.get(row * width + column)), &self.separator, text)
            })?)
        }))
    }
}

op! {
    /// As in TensorFlow, no separator follows the empty strings that a segment starts with.
    primitive tf.UnsortedSegmentJoin(inputs: string, segment_ids: Tindices, num_segments: Tnumsegments)
        -> (output: string);
    attrs { separator: Text = Text::default() }
}

impl Primitive for UnsortedSegmentJoin {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let count = operands[2].elements().and_then(|count| count.first().copied().filter(|n| n.is_size()));
        let inner = operands[0].dims()?.get(operands[1].rank()?..)?;
        results[0].set_shape([count.unwrap_or(Dim::UNKNOWN)].into_iter().chain(inner.iter().copied()))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (input, ids) = (frame.input(0), frame.input(1));
            let count = integer(require_rank(frame.input(2), 0, "num_segments")?)?;
            ensure!(count >= 0, "num_segments cannot be negative, got {count}");
            let (dims, outer) = (input.shape(), ids.shape());
            ensure!(
                outer.len() <= dims.len(),
                OutOfRange,
                "segment_ids {outer:?} has more axes than {dims:?}"
            );
            ensure!(
                !outer.is_empty() && dims.starts_with(outer),
                "the shape of segment_ids, {outer:?}, must be the start of {dims:?}"
            );
            let ids = integers(ids)?;
            if let Some(id) = ids.iter().find(|id| !(0..count).contains(id)) {
                bail!("segment id {id} is not in [0, {count})");
            }
            let mut rows = Vec::from_iter(0..ids.len());
            rows.sort_by_key(|&row| ids[row]);
            let mut starts = frame.allocate(DType::U64, &[count as usize + 1])?;
            let (starts, mut row) = (starts.values_mut::<u64>()?, 0);
            for (start, segment) in starts.iter_mut().zip(0..) {
                row += rows[row..].iter().take_while(|&&row| ids[row] < segment).count();
                *start = row as u64;
            }
            let mut shape = Shape::from_slice(&dims[outer.len()..]);
            let (width, strings) = (usize::product(&shape), input.indexed_strings()?);
            shape.insert(0, count as usize);
            frame.finish(build(frame, &shape, 0, |index, text| {
                let (segment, column) = (index / width, index % width);
                let rows = &rows[starts[segment] as usize..starts[segment + 1] as usize];
                let parts = rows.iter().map(|row| strings.get(row * width + column));
                join(parts.skip_while(|part| part.is_empty()), &self.separator, text)
            })?)
        }))
    }
}
