//! Reductions of rows that share an id.

use ir::Value;
use runtime::Kernel;
use smallvec::smallvec;
use tensor::{DType, Result, Tensor, bail, ensure};

use super::accumulate::{Combiner, Route, Sources};
use super::gather::{GatherV2, direct_lookup};
use super::rows::{
    Indices, check_range, collect, count, kernel, narrowed, set_rows, shape_after, split_rows, stacked,
    stated,
};
use super::shape::EnsureShape;
use crate::{Bind, Builder, Composite, Dim, Fact, Primitive, Values};

op! {
    /// Reduces by sorted ids. `more` has the rows of `data` to take if `picks`, then any segment count.
    primitive ff.SortedSegments(data: T, segment_ids: Index, more: [Types]) -> (output: T);
    attrs { combiner: Combiner, picks: bool }
}

impl SortedSegments {
    fn count_operand(&self) -> usize {
        2 + usize::from(self.picks)
    }
}

impl Primitive for SortedSegments {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let rows = operands.get(self.count_operand()).map_or(Dim::UNKNOWN, |count| stated(count));
        set_rows(&mut results[0], rows, operands[0], 1)
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let picks = operands.get(2).filter(|_| self.picks);
        let Some([table, ids]) = picks.and_then(|&picks| direct_lookup(b, operands[0], picks)) else {
            return Ok(None);
        };
        b.op_results(self.clone(), &[&[table, operands[1], ids], &operands[3..]].concat()).map(Some)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        ensure!(cx.operand_types.len() >= self.count_operand(), "the indices are missing");
        kernel(move |frame| {
            let (data, ids) = (frame.input(0), Indices::vector(frame.input(1), "segment_ids")?);
            let (rows, row) = split_rows(data, "data")?;
            let picked = self.picks.then(|| Indices::vector(frame.input(2), "indices")).transpose()?;
            let needed = picked.as_ref().map_or(rows, |picked| picked.len());
            ensure!(ids.len() == needed, "{needed} rows need as many segment_ids, got {}", ids.len());
            check_range(picked.as_deref().unwrap_or_default(), rows, "indices")?;
            if let Some(pair) = ids.windows(2).find(|pair| pair[0] > pair[1]) {
                bail!("segment_ids must not decrease, but {} follows {}", pair[1], pair[0]);
            }
            if let Some(first @ ..0) = ids.first() {
                bail!("segment_ids cannot be negative, got {first}");
            }
            let mut segments = ids.last().map_or(0, |&last| last as usize + 1);
            if frame.input_count() > self.count_operand() {
                segments = count(frame.input(self.count_operand()), "num_segments")?;
                check_range(&ids, segments, "segment_ids")?;
            }
            let sources = picked.as_deref().map_or(Sources::InOrder, Sources::Picked);
            let route = Route { source: data, sources, targets: &ids, width: row.iter().product() };
            Ok([route.reduce_sorted(frame, self.combiner, &stacked(segments, row))?])
        })
    }
}

op! {
    /// Reduces by ids of any rank and order. Rows with a negative id are dropped.
    primitive ff.UnsortedSegments(data: T, segment_ids: Index, num_segments: Count) -> (output: T);
    attrs { combiner: Combiner }
}

impl Primitive for UnsortedSegments {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_rows(&mut results[0], stated(operands[2]), operands[0], operands[1].rank()?)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let (data, ids) = (frame.input(0), Indices::of(frame.input(1))?);
            let row = shape_after(data, frame.input(1), "segment_ids")?;
            let segments = count(frame.input(2), "num_segments")?;
            if let Some(at) = ids.iter().position(|&id| id >= segments as i64).filter(|_| !data.is_empty()) {
                bail!("segment_ids[{at}] = {} is not in [0, {segments})", ids[at]);
            }
            let route =
                Route { source: data, sources: Sources::InOrder, targets: &ids, width: row.iter().product() };
            Ok([route.reduce(frame, self.combiner, &stacked(segments, row))?])
        })
    }
}

op! {
    /// The gradient of `SortedSegments` for its data. If `compact`, it has only the `rows` that were picked.
    primitive ff.SegmentsGradient(grad: T, indices: Tidx, segment_ids: Index, size: Count)
        -> (output: T, rows: Tidx);
    attrs { combiner: Combiner, compact: bool }
}

impl Primitive for SegmentsGradient {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[1].set_rank(1);
        set_rows(
            &mut results[0],
            if self.compact { Dim::UNKNOWN } else { stated(operands[3]) },
            operands[0],
            1,
        )
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let (segments, row) = split_rows(frame.input(0), "grad")?;
            let indices = Indices::vector(frame.input(1), "indices")?;
            let ids = Indices::vector(frame.input(2), "segment_ids")?;
            ensure!(
                ids.len() == indices.len(),
                "{} indices need as many segment_ids, got {}",
                indices.len(),
                ids.len()
            );
            let (mut size, width) = (count(frame.input(3), "output_dim0")?, row.iter().product());
            let mut targets = if size == 0 { Vec::new() } else { indices.to_vec() };
            let ids = &ids[..targets.len()];
            check_range(&targets, size, "indices")?;
            check_range(ids, segments, "segment_ids")?;

            let mut rows = Vec::new();
            if self.compact {
                rows.clone_from(&targets);
                rows.sort_unstable();
                rows.dedup();
                targets
                    .iter_mut()
                    .for_each(|target| *target = rows.partition_point(|row| row < target) as i64);
                size = rows.len();
            }
            let mut grad: Tensor = frame.input(0).clone();
            if self.combiner.averages() && width > 0 {
                let mut counts = vec![0; segments];
                ids.iter().for_each(|&id| counts[id as usize] += 1);
                grad = grad.duplicate()?;
                self.combiner.average(&mut grad, width, &mut counts.into_iter().enumerate())?;
            }
            let route = Route { source: &grad, sources: Sources::Picked(ids), targets: &targets, width };
            let rows = narrowed(frame, collect(frame, &[rows.len()], rows)?, frame.input(1).dtype())?;
            Ok([route.reduce(frame, Combiner::Sum, &stacked(size, row))?, rows])
        })
    }
}

fn is_16_bit_float(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// `count` is the number of segments, or nothing.
fn reduce_picked(
    b: &mut Builder,
    combiner: Combiner,
    operands: [Value; 3],
    count: &[Value],
) -> Result<Value> {
    let [data, indices, ids] = operands;
    if !is_16_bit_float(b.dtype(data)) {
        return b.op(SortedSegments { combiner, picks: true }, &[&[data, ids, indices], count].concat());
    }
    // TensorFlow sums these as float32. Picking first saves widening a whole table.
    let (indices, axis) =
        (b.op(EnsureShape { shape: [None].into_iter().collect() }, &[indices])?, b.integer(0));
    let picked = b.op(GatherV2 { batch_dims: 0 }, &[data, indices, axis])?;
    b.widened(&[picked], |b, wide| {
        b.op(SortedSegments { combiner, picks: false }, &[&[wide[0], ids], count].concat())
    })
}

fn gradient(b: &mut Builder, op: SegmentsGradient, operands: &[Value]) -> Result<Values> {
    let dtype = b.dtype(operands[0]);
    let grad = if is_16_bit_float(dtype) { b.cast(operands[0], DType::F32)? } else { operands[0] };
    let results = b.op_results(op, &[&[grad], &operands[1..]].concat())?;
    Ok(smallvec![b.cast(results[0], dtype)?, results[1]])
}

macro_rules! sorted {
    ($($name:ident = $combiner:ident),*) => {formulas! {$(
        $name(data: T, segment_ids: Tindices) -> (output: T) = |_, b| {
            b.op(SortedSegments { combiner: Combiner::$combiner, picks: false }, &[data, segment_ids])
        };
    )*}};
}

macro_rules! unsorted {
    ($($($name:ident)|* = $combiner:ident),*) => {formulas! {$($(
        $name(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: T) = |_, b| {
            b.op(UnsortedSegments { combiner: Combiner::$combiner }, &[data, segment_ids, num_segments])
        };
    )*)*}};
}

macro_rules! picked {
    ($combiner:ident: $plain:ident, $counted:ident, $gradient:ident, $compact_gradient:ident) => {
        formulas! {
            $plain(data: T, indices: Tidx, segment_ids: Tsegmentids) -> (output: T) hints { sparse_gradient }
                = |_, b| reduce_picked(b, Combiner::$combiner, [data, indices, segment_ids], &[]);
            $counted(data: T, indices: Tidx, segment_ids: Tsegmentids, num_segments: Tnumsegments)
                -> (output: T) hints { sparse_gradient }
                = |_, b| reduce_picked(b, Combiner::$combiner, [data, indices, segment_ids], &[num_segments]);
            $gradient(grad: T, indices: Tidx, segment_ids: Tsegmentids, output_dim0: int32) -> (output: T)
                = |_, b| {
                    let op = SegmentsGradient { combiner: Combiner::$combiner, compact: false };
                    gradient(b, op, &[grad, indices, segment_ids, output_dim0]).map(|results| results[0])
                };
        }

        op! {
            composite tf.$compact_gradient(
                grad: T, indices: Tidx, segment_ids: Tsegmentids, dense_output_dim0: int32,
            ) -> (output: T, sorted_unique_indices: Tidx);
        }

        impl Composite for $compact_gradient {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                gradient(b, SegmentsGradient { combiner: Combiner::$combiner, compact: true }, operands)
            }
        }
    };
}

sorted!(SegmentSum = Sum, SegmentMean = Mean, SegmentProd = Product, SegmentMax = Max, SegmentMin = Min);
unsorted!(
    UnsortedSegmentSum | SegmentSumV2 = Sum,
    UnsortedSegmentProd | SegmentProdV2 = Product,
    UnsortedSegmentMax | SegmentMaxV2 = Max,
    UnsortedSegmentMin | SegmentMinV2 = Min
);
picked!(Sum: SparseSegmentSum, SparseSegmentSumWithNumSegments, SparseSegmentSumGrad, SparseSegmentSumGradV2);
picked!(Mean: SparseSegmentMean, SparseSegmentMeanWithNumSegments, SparseSegmentMeanGrad,
    SparseSegmentMeanGradV2);
picked!(SqrtN: SparseSegmentSqrtN, SparseSegmentSqrtNWithNumSegments, SparseSegmentSqrtNGrad,
    SparseSegmentSqrtNGradV2);

family! {
    SortedSegments, UnsortedSegments, SegmentsGradient, SegmentSum, SegmentMean, SegmentProd, SegmentMax,
    SegmentMin, SegmentSumV2, SegmentProdV2, SegmentMaxV2, SegmentMinV2, UnsortedSegmentSum,
    UnsortedSegmentProd, UnsortedSegmentMax, UnsortedSegmentMin, SparseSegmentSum, SparseSegmentMean,
    SparseSegmentSqrtN, SparseSegmentSumWithNumSegments, SparseSegmentMeanWithNumSegments,
    SparseSegmentSqrtNWithNumSegments, SparseSegmentSumGrad, SparseSegmentMeanGrad, SparseSegmentSqrtNGrad,
    SparseSegmentSumGradV2, SparseSegmentMeanGradV2, SparseSegmentSqrtNGradV2,
}
