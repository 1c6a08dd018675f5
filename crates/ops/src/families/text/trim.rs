//! Shortening the segments of a model's input to a common budget, by taking a token from each in turn.

use std::ops::Range;

use runtime::{Frame, Kernel};
use smallvec::SmallVec;
use tensor::{DType, Result, Tensor, ensure};

use super::tokens::vectors;
use crate::families::strings::column::{offsets_tensor, row_splits};
use crate::framework::operand::integer;
use crate::{Bind, Fact, Primitive};

/// Cuts the lengths of one row's segments down to what each keeps.
fn share(mut budget: usize, lengths: &mut [usize]) {
    let mut sorted = SmallVec::<[usize; 4]>::from_slice(lengths);
    sorted.sort_unstable();
    for (at, &length) in sorted.iter().enumerate() {
        let longer = sorted.len() - at;
        if length * longer > budget {
            let (level, mut spare) = (budget / longer, budget % longer);
            for length in lengths.iter_mut().filter(|length| **length > level) {
                *length = level + usize::from(spare > 0);
                spare = spare.saturating_sub(1);
            }
            return;
        }
        budget -= length;
    }
}

/// For each segment, the parts of its values that are kept, row by row.
fn kept(frame: &Frame) -> Result<Vec<Vec<Range<usize>>>> {
    let (budget, count) = (integer(frame.input(0))?.max(0) as usize, frame.input_count() / 2);
    let splits = (1..=count).map(|at| row_splits(frame.input(count + at), frame.input(at).len()));
    let splits = splits.collect::<Result<Vec<_>>>()?;
    let rows = Vec::from_iter(splits.iter().map(|splits| splits.len() - 1));
    ensure!(rows.iter().all(|&count| count == rows[0]), "the segments have {rows:?} rows");
    let mut kept = vec![Vec::new(); count];
    for row in 0..rows.first().copied().unwrap_or(0) {
        let mut lengths: SmallVec<[_; 4]> =
            splits.iter().map(|splits| splits[row + 1] - splits[row]).collect();
        share(budget, &mut lengths);
        for ((kept, splits), length) in kept.iter_mut().zip(&splits).zip(lengths) {
            kept.push(splits[row]..splits[row] + length);
        }
    }
    Ok(kept)
}

op! {
    primitive TFText.RoundRobinTrim(
        max_sequence_length: int32, input_values: [T; N], input_row_splits: [Tsplits; N],
    ) -> (values: [T; N], row_splits: [Tsplits; N]);
    attrs { N: usize }
}

impl Primitive for RoundRobinTrim {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        vectors(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let count = frame.input_count() / 2;
            for (segment, parts) in kept(frame)?.into_iter().enumerate() {
                let (values, mut splits) = (frame.input(1 + segment), vec![0]);
                let mut out = frame.allocate_like(values, &[parts.iter().map(|part| part.len()).sum()])?;
                for part in parts {
                    let (size, at) = (values.dtype().size(), splits[splits.len() - 1]);
                    let bytes = &values.bytes()[part.start * size..part.end * size];
                    out.bytes_mut()[at * size..][..bytes.len()].copy_from_slice(bytes);
                    splits.push(at + part.len());
                }
                frame.set(segment, out);
                frame.set(count + segment, offsets_tensor(frame.input(1 + count).dtype(), &splits)?);
            }
            Ok(())
        }))
    }
}

op! {
    primitive TFText.RoundRobinGenerateMasks(
        max_sequence_length: int32, input_values: [T; N], input_row_splits: [Tsplits; N],
    ) -> (masks: [bool; N]);
    attrs { N: usize }
}

impl Primitive for RoundRobinGenerateMasks {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        vectors(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            for (segment, parts) in kept(frame)?.into_iter().enumerate() {
                let mut mask = Tensor::zeros(DType::Bool, &[frame.input(1 + segment).len()])?;
                parts.into_iter().for_each(|part| mask.bytes_mut()[part].fill(1));
                frame.set(segment, mask);
            }
            Ok(())
        }))
    }
}
