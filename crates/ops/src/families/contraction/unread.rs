//! Clearing the rows that no result depends on, so that products skip them.

use runtime::Kernel;
use smallvec::SmallVec;
use tensor::{Result, Tensor};

use crate::{Bind, Extent, Fact, Primitive, Work};

op! {
    /// May put zeros in the rows of a `[batch, token, ...]` tensor that are neither among the `tokens` nor true in one
    /// of the `masks`. A row that is not finite stays, since zero times it is not zero.
    primitive ff.ClearRows(x: float32, masks: [Types]) -> (result: float32);
    attrs {
        /// Negative ones count from the end.
        tokens: Vec<i64>,
        /// The tokens in a sequence, if `x` has one axis for those of the whole batch, and else 0.
        length: usize,
    }
}

impl ClearRows {
    /// Whether each row is read. `None` where `x` is yet to be broadcast, so that a row may stand for many.
    fn read_rows(&self, shape: &[usize], masks: &[&Tensor]) -> Option<SmallVec<[bool; 256]>> {
        let [batch, length] = match self.length {
            0 => *shape.first_chunk()?,
            length => [shape.first().filter(|rows| rows.is_multiple_of(length))? / length, length],
        };
        (length > 1 && !shape.contains(&0)).then_some(())?;
        let mut is_read = SmallVec::from_elem(false, batch * length);
        for &token in &self.tokens {
            let token = tensor::resolve_axis(token, length).ok()?;
            is_read[token..].iter_mut().step_by(length).for_each(|is_read| *is_read = true);
        }
        for mask in masks {
            let fits =
                matches!(*mask.shape(), [rows, columns] if columns == length && [1, batch].contains(&rows));
            fits.then_some(())?;
            is_read
                .iter_mut()
                .zip(mask.bytes().iter().cycle())
                .for_each(|(is_read, &flag)| *is_read |= flag != 0);
        }
        Some(is_read)
    }
}

impl Primitive for ClearRows {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn work(&self, _: &[tensor::Shape], results: &[tensor::Shape]) -> Option<Work> {
        Work::vector(results, 1)
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        let is_sliced = |operand: &Fact| Some(operand.dims()?.first()?.known() != Some(1));
        (self.length == 0 && is_sliced(&operands[0])?).then(|| operands.iter().map(is_sliced).collect())?
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let is_read = self.read_rows(frame.input(0).shape(), &frame.inputs(1..frame.input_count()));
            let Some(is_read) = is_read.filter(|is_read| is_read.contains(&false)) else {
                let x = frame.take(0);
                return frame.finish(x);
            };
            let mut x = if frame.can_overwrite(0) { frame.take(0) } else { frame.input(0).duplicate()? };
            let (width, nanos) = (x.len() / is_read.len(), x.len() / 32);
            frame.threads.for_each_chunk(x.values_mut::<f32>()?, width, nanos, |first, rows| {
                isa.run(
                    #[inline(always)]
                    || {
                        for (row, &is_read) in rows.chunks_exact_mut(width).zip(&is_read[first / width..]) {
                            if !is_read && row.iter().fold(true, |all, value| all & value.is_finite()) {
                                row.fill(0.0);
                            }
                        }
                    },
                )
            });
            frame.finish(x)
        }))
    }
}
