//! Counting how often each value occurs.

use std::iter::repeat_n;

use ir::Value;
use num_traits::AsPrimitive;
use runtime::{Frame, Kernel};
use tensor::{DType, Result, Shape, Tensor, bail, dispatch, ensure};

use super::accumulate::{Combiner, Route, Sources};
use super::rows::{
    Indices, check_splits, collect, count, dim, kernel, move_rows, narrowed, stated, unsupported, zeros,
};
use super::shape::Reshape;
use super::sparse::{Sparse, set_sparse};
use crate::framework::operand::{require_rank, scalar};
use crate::{Bind, Builder, Composite, Dim, Extent, Fact, Primitive, Values};

/// Values that are counted row by row. A frame starts with them and their weights, and ends with a layout:
/// nothing if they are dense, the splits of ragged ones, or the indices and shape of sparse ones.
struct Batch<'a> {
    values: Indices<'a>,
    /// `None` where there is no axis for rows.
    rows: Option<usize>,
    /// Empty where there is no axis for rows.
    row_ids: Vec<i64>,
    /// Empty where every value counts as one.
    weights: &'a Tensor,
}

impl<'a> Batch<'a> {
    fn read(frame: &'a Frame, layout: usize) -> Result<Self> {
        let (values, weights) = (frame.input(0), frame.input(1));
        ensure!(
            weights.is_empty() || weights.shape() == values.shape(),
            "weights must be empty or have the shape of the values, {:?}, got {:?}",
            values.shape(),
            weights.shape()
        );
        let (rows, row_ids) = match (&frame.inputs(layout..frame.input_count())[..], values.shape()) {
            ([], [] | [_]) => (None, Vec::new()),
            ([], &[rows, columns]) => {
                (Some(rows), (0..values.len()).map(|at| (at / columns) as i64).collect())
            }
            ([splits], _) => {
                let splits = Indices::of(splits)?;
                check_splits(&splits, Some(values.len()))?;
                let ids = (0..)
                    .zip(splits.windows(2))
                    .flat_map(|(row, ends)| repeat_n(row, (ends[1] - ends[0]) as usize));
                (Some(splits.len() - 1), ids.collect())
            }
            ([indices, shape], _) => {
                let sparse = Sparse::new(indices, values, shape)?.with_rank(1)?;
                sparse.check_bounds()?;
                match sparse.rank() {
                    1 => (None, Vec::new()),
                    _ => (Some(sparse.dims()?[0]), sparse.column(0).collect()),
                }
            }
            (_, shape) => bail!("the values must have rank 2 at most, got shape {shape:?}"),
        };
        Ok(Self { values: Indices::of(values)?, rows, row_ids, weights })
    }

    fn row_of(&self, entry: usize) -> i64 {
        self.row_ids.get(entry).copied().unwrap_or(0)
    }

    fn refuse_negatives(&self) -> Result<()> {
        match self.values.iter().find(|&&value| value < 0) {
            Some(value) => bail!("the values cannot be negative, got {value}"),
            None => Ok(()),
        }
    }

    /// Adds each value's weight to its bin, unless that is negative. A `binary` bin with any value is one.
    fn tally(&self, frame: &Frame, bins: &[i64], binary: bool, out: &mut Tensor) -> Result<()> {
        let one = scalar(out.dtype(), 1.0)?;
        if binary {
            let moves = bins.iter().filter(|&&bin| bin >= 0).map(|&bin| (bin as usize, 0));
            move_rows(out.bytes_mut(), one.bytes(), one.dtype().size(), moves);
            return Ok(());
        }
        let (source, sources) =
            if self.weights.is_empty() { (&one, Sources::First) } else { (self.weights, Sources::InOrder) };
        Route { source, sources, targets: bins, width: 1 }.combine(frame.threads, Combiner::Sum, out)
    }
}

op! {
    /// `size` bins for each row of a [`Batch`].
    primitive ff.CountDense(values: Index, weights: T, size: Count, layout: [Types]) -> (output: T);
    attrs { binary: bool }
}

impl CountDense {
    /// The usual case needs no list of bins.
    fn count_vector(&self, frame: &Frame, size: usize) -> Option<Result<Tensor>> {
        let (values, dtype) = (frame.input(0).values::<i32>().ok()?, frame.input(1).dtype());
        let is_plain = frame.input_count() == 3
            && frame.input(0).rank() == 1
            && frame.input(1).is_empty()
            && !self.binary;
        (is_plain
            && matches!(dtype, DType::I32 | DType::I64)
            && values.iter().fold(0, |signs, value| signs | value) >= 0)
            .then(|| {
                let mut out = zeros(frame, DType::I64, &[size])?;
                let counts = out.values_mut::<i64>()?;
                values.iter().for_each(|&value| {
                    counts.get_mut(value as usize).into_iter().for_each(|count| *count += 1)
                });
                narrowed(frame, out, dtype)
            })
    }
}

impl Primitive for CountDense {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let rows = match operands[3..] {
            [] => (operands[0].rank()? == 2).then(|| dim(operands[0], 0)),
            [splits] => {
                Some(splits.count().and_then(|count| count.checked_sub(1)).map_or(Dim::UNKNOWN, Dim::of))
            }
            [.., shape] => (shape.count()? > 1).then(|| stated(shape)),
        };
        results[0].set_shape(rows.into_iter().chain([stated(operands[2])]))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let size = count(frame.input(2), "size")?;
            if let Some(counts) = self.count_vector(frame, size) {
                return Ok([counts?]);
            }
            let batch = Batch::read(frame, 3)?;
            // TensorFlow skips the negative values of a sparse matrix.
            if frame.input_count() < 5 || batch.rows.is_none() {
                batch.refuse_negatives()?;
            }
            let shape: Shape = batch.rows.into_iter().chain([size]).collect();
            let (mut out, size) = (zeros(frame, batch.weights.dtype(), &shape)?, size as i64);
            let bin = |(entry, value)| {
                if (0..size).contains(value) { batch.row_of(entry) * size + value } else { -1 }
            };
            let bins = collect(frame, &[batch.values.len()], batch.values.iter().enumerate().map(bin))?;
            batch.tally(frame, bins.values()?, self.binary, &mut out)?;
            frame.release(bins);
            Ok([out])
        })
    }
}

formulas! {
    Bincount(arr: int32, size: int32, weights: T) -> (bins: T) = |_, b| {
        let flat = b.integers(&[-1])?;
        let [arr, weights] = [b.op(Reshape {}, &[arr, flat])?, b.op(Reshape {}, &[weights, flat])?];
        b.op(CountDense { binary: false }, &[arr, weights, size])
    };
    DenseBincount(input: Tidx, size: Tidx, weights: T) -> (output: T) attrs { binary_output: bool = false }
        = |op, b| b.op(CountDense { binary: op.binary_output }, &[input, weights, size]);
    RaggedBincount(splits: int64, values: Tidx, size: Tidx, weights: T) -> (output: T)
        attrs { binary_output: bool = false }
        = |op, b| b.op(CountDense { binary: op.binary_output }, &[values, weights, size, splits]);
    SparseBincount(indices: int64, values: Tidx, dense_shape: int64, size: Tidx, weights: T) -> (output: T)
        attrs { binary_output: bool = false }
        = |op, b| {
            b.op(CountDense { binary: op.binary_output }, &[values, weights, size, indices, dense_shape])
        };
}

op! {
    /// The bins of a [`Batch`] that have values, as a sparse tensor. A negative length is no limit.
    primitive ff.CountSparse(values: Index, weights: T, layout: [Types])
        -> (indices: int64, counts: T, shape: int64);
    attrs { binary: bool, min_length: i64, max_length: i64 }
}

impl Primitive for CountSparse {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let rank = match operands[2..] {
            [] => operands[0].rank(),
            [_] => Some(2),
            [.., shape] => shape.count().map(|rank| rank.min(2)),
        };
        set_sparse(results, Dim::UNKNOWN, rank.map_or(Dim::UNKNOWN, Dim::of))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let batch = Batch::read(frame, 2)?;
            ensure!(frame.input(0).rank() > 0, "the values cannot be a scalar");
            ensure!(batch.rows != Some(0), "the values must have at least one row");
            batch.refuse_negatives()?;
            let counted = batch
                .values
                .iter()
                .enumerate()
                .filter(|(_, value)| self.max_length < 0 || **value < self.max_length);
            let mut entries: Vec<_> =
                counted.map(|(entry, &value)| ([batch.row_of(entry), value], entry)).collect();
            entries.sort_unstable();

            let (mut bins, mut indices) = (vec![-1; batch.values.len()], Vec::new());
            for run in entries.chunk_by(|a, b| a.0 == b.0) {
                run.iter().for_each(|&(_, entry)| bins[entry] = indices.len() as i64);
                indices.push(run[0].0);
            }
            let mut counts = zeros(frame, batch.weights.dtype(), &[indices.len()])?;
            batch.tally(frame, &bins, self.binary, &mut counts)?;

            let needed = indices.iter().map(|index| index[1]).max().unwrap_or(0).saturating_add(1);
            let length = if self.max_length < 0 { needed.max(self.min_length) } else { self.max_length };
            let (shape, skipped) =
                ([batch.rows.unwrap_or(0) as i64, length], usize::from(batch.rows.is_none()));
            let rank = 2 - skipped;
            let coordinates = indices.iter().flat_map(|index| &index[skipped..]).copied();
            Ok([
                collect(frame, &[indices.len(), rank], coordinates)?,
                counts,
                Tensor::new(&[rank], &shape[skipped..])?,
            ])
        })
    }
}

macro_rules! sparse_counts {
    ($($name:ident($($input:ident: $type:ident),*) = $order:expr;)*) => {$(
        op! {
            composite tf.$name($($input: $type),*, weights: output_type)
                -> (output_indices: int64, output_values: output_type, output_dense_shape: int64);
            attrs { minlength: i64 = -1, maxlength: i64 = -1, binary_output: bool }
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let Self { minlength: min_length, maxlength: max_length, binary_output: binary } = *self;
                b.op_results(CountSparse { binary, min_length, max_length }, &$order.map(|at| operands[at]))
            }
        }
    )*};
}

sparse_counts! {
    DenseCountSparseOutput(values: T) = [0, 1];
    RaggedCountSparseOutput(splits: int64, values: T) = [1, 2, 0];
    SparseCountSparseOutput(indices: int64, values: T, dense_shape: int64) = [1, 3, 0, 2];
}

op! {
    /// Values outside the range count for the nearest bin.
    primitive tf.HistogramFixedWidth(values: T, value_range: T, nbins: int32) -> (out: dtype);
    attrs { dtype: DType = DType::I32 }
}

fn as_doubles(tensor: &Tensor) -> Result<Vec<f64>> {
    dispatch!(tensor.dtype(), reals,
        T => Ok(tensor.values::<T>()?.iter().map(|x| x.as_()).collect()),
        _ => unsupported(tensor.dtype()))
}

impl Primitive for HistogramFixedWidth {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([stated(operands[2])])
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        /// Adding it leaves a whole number in the lowest bits.
        const WHOLE: f64 = (1_u64 << 52) as f64;
        kernel(move |frame| {
            let range = as_doubles(require_rank(frame.input(1), 1, "value_range")?)?;
            let (low, high) = match range[..] {
                [low, high] if low < high => (low, high),
                _ => bail!("value_range must be two increasing numbers, got {range:?}"),
            };
            let bins = count(frame.input(2), "nbins")?;
            ensure!(bins > 0, "nbins must be positive, got 0");
            let mut out = zeros(frame, DType::I64, &[bins])?;
            let (counts, step) = (out.values_mut::<i64>()?, high / bins as f64 - low / bins as f64);
            let (all, last) = (frame.input(0), (bins - 1) as f64);
            for first in (0..all.len()).step_by(1024) {
                let mut places = as_doubles(&all.clone().subrange(first, &[1024.min(all.len() - first)])?)?;
                ensure!(
                    bins == 1 || !places.iter().fold(false, |any, value| any | value.is_nan()),
                    "the values cannot be NaN"
                );
                isa.run(
                    #[inline(always)]
                    || {
                        places.iter_mut().for_each(|value| {
                            *value =
                                ((value.max(low).min(high) - low) / step).floor().max(0.0).min(last) + WHOLE
                        })
                    },
                );
                places.iter().for_each(|place| counts[place.to_bits() as u32 as usize] += 1);
            }
            Ok([narrowed(frame, out, self.dtype)?])
        })
    }
}

family! {
    CountDense, CountSparse, Bincount, DenseBincount, RaggedBincount, SparseBincount, DenseCountSparseOutput,
    RaggedCountSparseOutput, SparseCountSparseOutput, HistogramFixedWidth,
}
