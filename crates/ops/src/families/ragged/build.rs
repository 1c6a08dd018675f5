//! Ops that make the rows of a ragged tensor.

use num_traits::AsPrimitive;
use runtime::{Frame, Kernel};
use tensor::{DType, Result, Tensor, bail, dispatch, ensure};

use super::{contents, nested_splits, row_lengths, splits_of, uniform_splits};
use crate::families::number::Real;
use crate::families::rows::{Indices, check_range, kernel, set_rows, stacked, unsupported};
use crate::framework::operand::require_flat;
use crate::{Bind, Dim, Fact, Primitive};

op! {
    primitive tf.RaggedRange(starts: T, limits: T, deltas: T)
        -> (rt_nested_splits: Tsplits, rt_dense_values: T);
    attrs { Tsplits: DType = DType::I64 }
}

impl RaggedRange {
    /// `steps` is the length of a range that heads for its limit.
    fn run<T: Real>(
        &self,
        frame: &Frame,
        rows: usize,
        steps: impl Fn([T; 3]) -> Option<i64>,
    ) -> Result<[Tensor; 2]> {
        let operands = [frame.input(0).values::<T>()?, frame.input(1).values()?, frame.input(2).values()?];
        let range = |row: usize| operands.map(|values| values[row.min(values.len() - 1)]);
        let length = |[start, limit, delta]: [T; 3]| {
            ensure!(!delta.is_zero(), "deltas cannot be zero");
            if (delta > T::zero() && limit < start) || (delta < T::zero() && limit > start) {
                return Ok(0);
            }
            let Some(length) = steps([start, limit, delta]) else {
                bail!("the range from {start} to {limit} by {delta} is too long");
            };
            Ok(length)
        };
        let mut lengths = vec![0; rows];
        for (row, slot) in lengths.iter_mut().enumerate() {
            *slot = length(range(row))?;
        }
        let splits = splits_of(frame, self.Tsplits, rows, &mut lengths.iter().copied())?;
        let Some(total) = lengths.iter().try_fold(0_i64, |total, &length| total.checked_add(length)) else {
            bail!("the ranges are too long in all");
        };
        let mut values = frame.allocate(T::DTYPE, &[total as usize])?;
        let (slots, mut first) = (values.values_mut::<T>()?, 0);
        for (row, &length) in lengths.iter().enumerate() {
            let [mut value, _, delta] = range(row);
            // Short rows all run as far, into what later rows overwrite, since their ends would be mispredicted.
            let end = slots.len().min(first + (length as usize).max(8));
            for slot in &mut slots[first..end] {
                (*slot, value) = (value, value.plus(delta));
            }
            first += length as usize;
        }
        Ok([splits, values])
    }
}

impl Primitive for RaggedRange {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.iter_mut().try_for_each(|result| result.set_rank(1))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let mut rows = None;
            for (operand, name) in ["starts", "limits", "deltas"].into_iter().enumerate() {
                if let &[length] = require_flat(frame.input(operand), name)?.shape() {
                    let rows = *rows.get_or_insert(length);
                    ensure!(length == rows, "{name} must be a scalar or have {rows} elements, got {length}");
                }
            }
            let (dtype, rows) = (frame.input(0).dtype(), rows.unwrap_or(1));
            dispatch!(dtype, [i32, i64],
                T => self.run::<T>(frame, rows, |[start, limit, delta]| {
                    let distance = limit.abs_diff(start);
                    i128::from(if delta == 1 { distance } else { distance.div_ceil(delta.unsigned_abs()) }).try_into().ok()
                }),
                _ => dispatch!(dtype, [f32, f64],
                    T => self.run::<T>(frame, rows, |[start, limit, delta]| {
                        let steps: f64 = ((limit - start) / delta).abs().ceil().as_();
                        (steps < i64::MAX as f64).then_some(steps as i64)
                    }),
                    _ => unsupported(dtype)))
        })
    }
}

op! {
    primitive tf.RaggedGather(
        params_nested_splits: [Tsplits; PARAMS_RAGGED_RANK], params_dense_values: Tvalues, indices: Tindices,
    ) -> (output_nested_splits: [Tsplits; OUTPUT_RAGGED_RANK], output_dense_values: Tvalues);
    attrs { OUTPUT_RAGGED_RANK: usize }
}

impl Primitive for RaggedGather {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let (values, splits) = results.split_last_mut()?;
        splits.iter_mut().try_for_each(|splits| splits.set_rank(1));
        set_rows(values, Dim::UNKNOWN, operands[operands.len() - 2], 1)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (rank, dtype) = (cx.operand_types.len() - 2, cx.operand_types[0]);
        ensure!(rank > 0, "params_nested_splits cannot be empty");
        kernel(move |frame| {
            let (levels, values, indices) =
                (nested_splits(frame, rank)?, frame.input(rank), frame.input(rank + 1));
            ensure!(
                indices.rank() + rank - 1 == self.OUTPUT_RAGGED_RANK,
                "indices of shape {:?} cannot give a ragged rank of {}",
                indices.shape(),
                self.OUTPUT_RAGGED_RANK
            );
            let rows = Indices::of(indices)?;
            check_range(&rows, levels[0].len() - 1, "indices")?;
            let mut spans: Vec<_> = rows.iter().map(|&row| row as usize..row as usize + 1).collect();
            let mut results = uniform_splits(frame, dtype, indices.shape())?;
            let mut count = spans.len();
            for (level, splits) in levels.iter().enumerate() {
                // A scalar index takes the outermost axis away.
                if level + indices.rank() > 0 {
                    let mut lengths =
                        spans.iter().flat_map(|span| row_lengths(&splits[span.start..=span.end]));
                    results.push(splits_of(frame, dtype, count, &mut lengths)?);
                }
                spans.iter_mut().for_each(|span| *span = contents(splits, span.clone()));
                count = spans.iter().fold(0, |count, span| span.len().saturating_add(count));
            }
            let mut out = frame.allocate_like(values, &stacked(count, &values.shape()[1..]))?;
            let (size, mut end) = (out.bytes().len().checked_div(count).unwrap_or(0), 0);
            let (target, source) = (out.bytes_mut(), values.bytes());
            for span in spans {
                let run = &source[span.start * size..span.end * size];
                target[end..][..run.len()].copy_from_slice(run);
                end += run.len();
            }
            results.push(out);
            Ok(results)
        })
    }
}
