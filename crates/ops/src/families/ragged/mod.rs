//! Ragged tensors, each of which is a list of row splits, the outermost first, and its flat values.

mod build;
mod convert;
mod variant;

use std::ops::Range;

pub use build::{RaggedGather, RaggedRange};
pub use convert::{RaggedTensorToSparse, RaggedTensorToTensor};
use runtime::Frame;
use smallvec::SmallVec;
use tensor::{DType, Result, Tensor};
pub use variant::{RaggedTensorFromVariant, RaggedTensorToVariant, RaggedTensorToVariantGradient};

use super::rows::{Indices, check_splits, collect, narrowed, split_rows};

/// The splits with which a frame starts. Each must end at the number of rows of the next, or of the values.
fn nested_splits<'a>(frame: &'a Frame, rank: usize) -> Result<SmallVec<[Indices<'a>; 2]>> {
    let levels = (0..rank).map(|level| Indices::vector(frame.input(level), "row splits"));
    let levels = levels.collect::<Result<SmallVec<[_; 2]>>>()?;
    for (level, splits) in levels.iter().enumerate().rev() {
        let end = match levels.get(level + 1) {
            Some(inner) => inner.len() - 1,
            None => split_rows(frame.input(rank), "the values")?.0,
        };
        check_splits(splits, Some(end))?;
    }
    Ok(levels)
}

/// What these rows hold, by splits that have been checked.
#[inline]
fn contents(splits: &[i64], rows: Range<usize>) -> Range<usize> {
    splits[rows.start] as usize..splits[rows.end] as usize
}

fn row_lengths(splits: &[i64]) -> impl Iterator<Item = i64> {
    splits.windows(2).map(|ends| ends[1] - ends[0])
}

/// The splits of `rows` rows that have these lengths.
fn splits_of(
    frame: &Frame,
    dtype: DType,
    rows: usize,
    lengths: &mut dyn Iterator<Item = i64>,
) -> Result<Tensor> {
    let ends = lengths.scan(0_i64, |end, length| {
        *end = end.saturating_add(length);
        Some(*end)
    });
    narrowed(frame, collect(frame, &[rows.saturating_add(1)], std::iter::once(0).chain(ends))?, dtype)
}

/// The splits for all axes but the first of a shape whose rows are equally long.
fn uniform_splits(frame: &Frame, dtype: DType, shape: &[usize]) -> Result<Vec<Tensor>> {
    let splits = |axis: usize| {
        splits_of(frame, dtype, shape[..axis].iter().product(), &mut std::iter::repeat(shape[axis] as i64))
    };
    (1..shape.len()).map(splits).collect()
}

family! {
    build: RaggedGather, RaggedRange;
    convert: RaggedTensorToSparse, RaggedTensorToTensor;
    variant: RaggedTensorFromVariant, RaggedTensorToVariant, RaggedTensorToVariantGradient;
}
