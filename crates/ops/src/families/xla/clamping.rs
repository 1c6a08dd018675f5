//! StableHLO moves an index that is out of range back in. As primitives, that is one step, which passes can see through.

use ir::Value;
use kernels::movement::View;
use runtime::Kernel;
use tensor::{DType, Result, Shape, Tensor, ensure};

use crate::framework::operand::{integer, integer_tensor, integers};
use crate::framework::{layout, rows};
use crate::{Bind, Builder, Extent, Fact, Primitive, Values, Work};

op! {
    /// The nearest indices that exist along an axis of `x`.
    primitive ff.ClampIndices(indices: Tindices, x: T) -> (clamped: int64);
    attrs { axis: usize }
}

fn clamped(indices: &Tensor, size: usize) -> Result<Tensor> {
    let (mut all, last) = (integers(indices)?, size.saturating_sub(1) as i64);
    all.iter_mut().for_each(|index| *index = (*index).clamp(0, last));
    integer_tensor(DType::I64, indices.shape(), &all)
}

impl Primitive for ClampIndices {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let size = b.fact(operands[1]).dims().and_then(|dims| dims.get(self.axis)?.known());
        let known = b.fact(operands[0]).constant().zip(size).map(|(indices, size)| clamped(indices, size));
        Ok(known.transpose()?.map(|indices| [b.constant(indices)][..].into()))
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        rows::only(0, operands, true)
    }

    fn work(&self, _: &[Shape], _: &[Shape]) -> Option<Work> {
        Some(Work::Vector(0))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let shape = frame.input(1).shape();
            ensure!(self.axis < shape.len(), "shape {shape:?} has no axis {}", self.axis);
            frame.finish(clamped(frame.input(0), shape[self.axis])?)
        }))
    }
}

op! {
    /// Writes `update` into `x`, at the nearest place to `starts` where it fits.
    primitive ff.UpdateClamped(x: T, update: T, starts: [Tindices]) -> (result: T);
}

impl Primitive for UpdateClamped {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (isa, types) = (cx.isa, cx.operand_types);
        ensure!(types[0].is_plain() && types[0] == types[1], "{} cannot update {}", types[1], types[0]);
        Ok(Kernel::new(move |frame| {
            let x = frame.take(0);
            let (mut x, update) = (if x.is_writable() { x } else { x.duplicate()? }, frame.input(1));
            let (shape, part) = (Shape::from_slice(x.shape()), update.shape());
            let fits = part.len() == shape.len() && frame.input_count() == 2 + shape.len();
            ensure!(
                fits && part.iter().zip(&shape).all(|(a, b)| a <= b),
                "shape {part:?} does not fit in {shape:?}"
            );
            let start = |axis: usize| {
                Ok(integer(frame.input(2 + axis))?.clamp(0, (shape[axis] - part[axis]) as i64) as usize)
            };
            let (starts, strides) =
                ((0..shape.len()).map(start).collect::<Result<Shape>>()?, layout::strides_of(&shape));
            let from = View { offset: 0, strides: &layout::strides_of(part) };
            let to = View { offset: layout::offset_of(&starts, &strides), strides: &strides };
            layout::copy(frame, isa, part, update, from, &mut x, to);
            frame.finish(x)
        }))
    }
}
