//! Ragged tensors as elements of a variant tensor, which is how loops and lists carry them.

use std::sync::Arc;

use runtime::{Frame, Kernel};
use tensor::{DType, Object, Result, Tensor, bail, ensure, error};

use super::{contents, nested_splits, row_lengths, splits_of, uniform_splits};
use crate::families::rows::{Indices, as_size, check_splits, kernel, split_rows, stacked};
use crate::framework::layout::join;
use crate::framework::operand::{require_rank, sizes};
use crate::{Bind, Dim, Extent, Fact, Primitive};

/// Its splits have been checked.
struct Ragged {
    splits: Vec<Tensor>,
    values: Tensor,
}

impl Ragged {
    fn row_count(&self) -> Result<usize> {
        match self.splits.first() {
            Some(splits) => Ok(splits.len() - 1),
            None => Ok(split_rows(&self.values, "the values")?.0),
        }
    }
}

op! {
    /// One element for the whole tensor, or for each of its rows if `batched_input`.
    primitive tf.RaggedTensorToVariant(rt_nested_splits: [Tsplits; RAGGED_RANK], rt_dense_values: Tvalues)
        -> (encoded_ragged: variant);
    attrs { batched_input: bool }
}

/// One row of `whole`, whose splits are `levels`.
fn row_of(frame: &Frame, whole: &Ragged, levels: &[Indices], row: usize) -> Result<Ragged> {
    let (mut span, mut splits, inner) = (row..row + 1, Vec::new(), &whole.values.shape()[1..]);
    for (level, ends) in levels.iter().enumerate() {
        if level > 0 {
            let mut lengths = row_lengths(&ends[span.start..=span.end]);
            splits.push(splits_of(frame, whole.splits[0].dtype(), span.len(), &mut lengths)?);
        }
        span = contents(ends, span);
    }
    let shape = if levels.is_empty() { inner.into() } else { stacked(span.len(), inner) };
    Ok(Ragged { splits, values: whole.values.clone().subrange(span.start * usize::product(inner), &shape)? })
}

impl Primitive for RaggedTensorToVariant {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(self.batched_input.into())
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        /// Each row takes about two hundred bytes, however empty it is.
        const MAX_ROWS: usize = 1 << 24;
        let rank = cx.operand_types.len() - 1;
        kernel(move |frame| {
            let levels = nested_splits(frame, rank)?;
            let splits = (0..rank).map(|level| frame.input(level).clone()).collect();
            let whole = Ragged { splits, values: frame.input(rank).clone() };
            if !self.batched_input {
                return Ok([Tensor::from_object(DType::Variant, Arc::new(whole))?]);
            }
            let rows = whole.row_count()?;
            ensure!(rows <= MAX_ROWS, ResourceExhausted, "{rows} rows are over the limit of {MAX_ROWS}");
            let objects =
                (0..rows).map(|row| Ok(Some(Arc::new(row_of(frame, &whole, &levels, row)?) as Object)));
            Ok([Tensor::from_objects(DType::Variant, &[rows], objects.collect::<Result<_>>()?)?])
        })
    }
}

op! {
    /// Stacks the elements. An `input_ragged_rank` of -1 is whatever the result's leaves for them.
    primitive tf.RaggedTensorFromVariant(encoded_ragged: variant)
        -> (output_nested_splits: [Tsplits; output_ragged_rank], output_dense_values: Tvalues);
    attrs { input_ragged_rank: i64, output_ragged_rank: usize, Tvalues: DType, Tsplits: DType = DType::I64 }
}

impl RaggedTensorFromVariant {
    fn elements<'a>(&self, encoded: &'a Tensor, rank: usize) -> Result<Vec<&'a Ragged>> {
        let element = |object: Option<&'a Object>| {
            let element = object.and_then(|object| object.downcast_ref::<Ragged>());
            let element = element.ok_or_else(|| error!(InvalidArgument, "an element is no ragged tensor"))?;
            let (got, dtype) = (element.splits.len(), element.values.dtype());
            ensure!(got == rank, "the elements must have ragged rank {rank}, got {got}");
            ensure!(dtype == self.Tvalues, "the values must be {}, got {dtype}", self.Tvalues);
            if let Some(other) = element.splits.iter().find(|splits| splits.dtype() != self.Tsplits) {
                bail!("the splits must be {}, got {}", self.Tsplits, other.dtype());
            }
            Ok(element)
        };
        encoded.objects()?.map(element).collect()
    }
}

/// Joins tensors along their first axis, or stacks them along a new one.
fn combine(frame: &Frame, dtype: DType, parts: &[&Tensor], stack: bool) -> Result<Tensor> {
    let Some(first) = parts.first() else { return Tensor::zeros(dtype, &[0]) };
    let rows_of = |part| if stack { Ok((1, Tensor::shape(part))) } else { split_rows(part, "the values") };
    let (row, mut total) = (rows_of(first)?.1, 0_usize);
    for part in parts {
        let (rows, other) = rows_of(part)?;
        ensure!(other == row, "the values must have one shape, got {row:?} and {other:?}");
        total = total.saturating_add(rows);
    }
    join(frame, parts, 0, &stacked(total, row))
}

impl Primitive for RaggedTensorFromVariant {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.split_last_mut()?.1.iter_mut().try_for_each(|splits| splits.set_shape([Dim::UNKNOWN]))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let (encoded, stated, total) = (frame.input(0), self.input_ragged_rank, self.output_ragged_rank);
            let rank = if total == 0 { Some(0) } else { total.checked_sub(encoded.rank()) };
            let Some(rank) = rank.filter(|&rank| stated == -1 || stated == rank as i64) else {
                bail!(
                    "shape {:?} and ragged rank {stated} cannot give a ragged rank of {total}",
                    encoded.shape()
                );
            };
            let elements = self.elements(encoded, rank)?;
            if encoded.rank() == 0 {
                return Ok(elements[0].splits.iter().chain([&elements[0].values]).cloned().collect());
            }
            let mut results = Vec::new();
            if total > 0 {
                results = uniform_splits(frame, self.Tsplits, encoded.shape())?;
                let lengths = elements.iter().map(|element| Ok(element.row_count()? as i64));
                let lengths = lengths.collect::<Result<Vec<_>>>()?;
                results.push(splits_of(frame, self.Tsplits, lengths.len(), &mut lengths.into_iter())?);
            }
            for level in 0..rank {
                let mut lengths = Vec::new();
                for element in &elements {
                    lengths.extend(row_lengths(&Indices::of(&element.splits[level])?));
                }
                results.push(splits_of(frame, self.Tsplits, lengths.len(), &mut lengths.into_iter())?);
            }
            let values: Vec<_> = elements.iter().map(|element| &element.values).collect();
            results.push(combine(frame, self.Tvalues, &values, total == 0)?);
            Ok(results)
        })
    }
}

op! {
    /// Joins the values of the elements. One that holds nothing stands for zeros.
    primitive tf.RaggedTensorToVariantGradient(
        encoded_ragged_grad: variant, row_splits: Tsplits, dense_values_shape: int32,
    ) -> (dense_values_grad: Tvalues);
    attrs { Tvalues: DType }
}

impl Primitive for RaggedTensorToVariantGradient {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[2].elements()?.into_iter().map(as_size))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let (splits, shape) = (
                Indices::of(frame.input(1))?,
                sizes(require_rank(frame.input(2), 1, "dense_values_shape")?)?,
            );
            if frame.input(1).rank() > 0 {
                check_splits(&splits, None)?;
            }
            let part = |(row, object): (usize, Option<&Object>)| match (
                object.and_then(|object| object.downcast_ref::<Ragged>()),
                splits.get(row..row + 2),
                &shape[..],
            ) {
                (Some(element), ..) if element.values.dtype() == self.Tvalues => Ok(element.values.clone()),
                (None, Some(ends), [_, inner @ ..]) => {
                    Tensor::zeros(self.Tvalues, &stacked((ends[1] - ends[0]) as usize, inner))
                }
                (None, None, _) if frame.input(0).rank() == 0 => Tensor::zeros(self.Tvalues, &shape),
                _ => bail!("element {row} is no {} gradient for values of shape {shape:?}", self.Tvalues),
            };
            let flat = |part: Tensor| {
                let count = part.len();
                part.reshape(&[count])
            };
            let parts = frame.input(0).objects()?.enumerate().map(|element| flat(part(element)?));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            Ok([combine(frame, self.Tvalues, &Vec::from_iter(&parts), false)?.reshape(&shape)?])
        })
    }
}
