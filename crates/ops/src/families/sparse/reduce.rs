//! Ops over the entries of a sparse tensor that share some coordinates.

use ir::Value;
use num_traits::{AsPrimitive, Float};
use runtime::{Frame, Kernel};
use smallvec::SmallVec;
use tensor::{Error, Result, Shape, Tensor, dispatch, error, resolve_axis};

use super::view::{Sparse, index_rows, position_in, set_sparse, shape_tensor};
use crate::families::accumulate::{Combiner, Route, Sources};
use crate::families::rows::{Indices, as_size, dim, kernel, runs, take_rows, unsupported};
use crate::framework::operand::{Integers, require_flat};
use crate::{Bind, Builder, Composite, Dim, Extent, Fact, Primitive, Values};

/// For each axis of the result, the axis that it comes from, unless it is a reduced one that is kept.
fn result_axes(reduced: &[i64], rank: usize, keep_dims: bool) -> Result<SmallVec<[Option<usize>; 4]>> {
    let mut axes: SmallVec<[_; 4]> = (0..rank).map(Some).collect();
    for &axis in reduced {
        axes[resolve_axis(axis, rank)?] = None;
    }
    axes.retain(|axis| keep_dims || axis.is_some());
    Ok(axes)
}

/// The entries of the tensor with which a frame starts, sorted by where a reduction takes them.
struct Reduction<'a> {
    values: &'a Tensor,
    shape: Shape,
    /// Flat positions in the result, and the entries that go there.
    positions: Vec<i64>,
    entries: Vec<i64>,
}

impl<'a> Reduction<'a> {
    fn read(frame: &'a Frame, keep_dims: bool) -> Result<Self> {
        let (sparse, reduced) = (Sparse::read(frame, 0)?, require_flat(frame.input(3), "reduction_axes")?);
        let (dims, axes) = (sparse.dims()?, result_axes(&Indices::of(reduced)?, sparse.rank(), keep_dims)?);
        let project =
            |all: &[i64], other| axes.iter().map(|axis| axis.map_or(other, |axis| all[axis])).collect();
        let sizes: Integers = project(&sparse.shape, 1);
        let internal = |cause: Error| error!(Internal, "{}", cause.message());
        let place = |entry| {
            Ok((
                position_in(&project(sparse.index(entry), 0), &sizes).map_err(internal)? as i64,
                entry as i64,
            ))
        };
        let mut places = (0..sparse.count()).map(place).collect::<Result<Vec<_>>>()?;
        places.sort_unstable();
        let (positions, entries) = places.into_iter().unzip();
        let shape = axes.iter().map(|axis| axis.map_or(1, |axis| dims[axis])).collect();
        Ok(Self { values: sparse.values, shape, positions, entries })
    }

    fn run(&self, frame: &Frame, combiner: Combiner, targets: &[i64], shape: &[usize]) -> Result<Tensor> {
        let route = Route { source: self.values, sources: Sources::Picked(&self.entries), targets, width: 1 };
        route.reduce_sorted(frame, combiner, shape)
    }
}

op! {
    primitive ff.ReduceToDense(indices: int64, values: T, shape: int64, axes: Index) -> (output: T);
    attrs { combiner: Combiner, keep_dims: bool }
}

impl Primitive for ReduceToDense {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let shape = operands[2].elements()?;
        let axes = result_axes(&operands[3].integers()?, shape.len(), self.keep_dims).ok()?;
        results[0].set_shape(axes.iter().map(|axis| axis.map_or(Dim::of(1), |axis| as_size(shape[axis]))))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let reduction = Reduction::read(frame, self.keep_dims)?;
            Ok([reduction.run(frame, self.combiner, &reduction.positions, &reduction.shape)?])
        })
    }
}

op! {
    primitive ff.ReduceToSparse(indices: int64, values: T, shape: int64, axes: Index)
        -> (output_indices: int64, output_values: T, output_shape: int64);
    attrs { combiner: Combiner, keep_dims: bool }
}

impl Primitive for ReduceToSparse {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let axes =
            || result_axes(&operands[3].integers()?, operands[2].elements()?.len(), self.keep_dims).ok();
        set_sparse(results, Dim::UNKNOWN, axes().map_or(Dim::UNKNOWN, |axes| Dim::of(axes.len())))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let reduction = Reduction::read(frame, self.keep_dims)?;
            let (mut distinct, mut targets) = (Vec::new(), Vec::new());
            for run in reduction.positions.chunk_by(PartialEq::eq) {
                targets.resize(targets.len() + run.len(), distinct.len() as i64);
                distinct.push(run[0]);
            }
            let indices = index_rows(frame, distinct.len(), reduction.shape.len(), |entry, index| {
                let mut position = distinct[entry];
                for (coordinate, &size) in index.iter_mut().zip(&reduction.shape).rev() {
                    (*coordinate, position) = (position % size as i64, position / size as i64);
                }
            })?;
            let values = reduction.run(frame, self.combiner, &targets, &[distinct.len()])?;
            Ok([indices, values, shape_tensor(frame, &reduction.shape)?])
        })
    }
}

macro_rules! reductions {
    ($($name:ident -> ($($outputs:tt)*) = $primitive:ident, $combiner:ident;)*) => {$(
        op! {
            composite tf.$name(
                input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32,
            ) -> ($($outputs)*);
            attrs { keep_dims: bool = false }
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let reduction = $primitive { combiner: Combiner::$combiner, keep_dims: self.keep_dims };
                b.op_results(reduction, operands)
            }
        }
    )*};
}

reductions! {
    SparseReduceSum -> (output: T) = ReduceToDense, Sum;
    SparseReduceMax -> (output: T) = ReduceToDense, Max;
    SparseReduceSumSparse -> (output_indices: int64, output_values: T, output_shape: int64)
        = ReduceToSparse, Sum;
    SparseReduceMaxSparse -> (output_indices: int64, output_values: T, output_shape: int64)
        = ReduceToSparse, Max;
}

op! {
    /// Over the last axis. As in TensorFlow, the results are in row-major order whatever the entries' order.
    primitive tf.SparseSoftmax(sp_indices: int64, sp_values: T, sp_shape: int64) -> (output: T);
}

fn softmax<T: Float + AsPrimitive<f64>>(row: &mut [T])
where
    f64: AsPrimitive<T>,
{
    let largest = row.iter().fold(T::neg_infinity(), |largest, &x| largest.max(x));
    row.iter_mut().for_each(|x| *x = (*x - largest).exp());
    let scale: T = row.iter().map(|x| x.as_()).sum::<f64>().recip().as_();
    row.iter_mut().for_each(|x| *x = *x * scale);
}

impl Primitive for SparseSoftmax {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([dim(operands[1], 0)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let sparse = Sparse::read(frame, 0)?.with_rank(2)?;
            let (depth, order) = (sparse.dims()?.len() - 1, sparse.sorted());
            let mut out = take_rows(frame, sparse.values, &order)?;
            for row in
                runs(order.len(), |a, b| sparse.index(order[a])[..depth] == sparse.index(order[b])[..depth])
            {
                dispatch!(out.dtype(), floats,
                    T => softmax(&mut out.values_mut::<T>()?[row]),
                    _ => unsupported(out.dtype())?);
            }
            Ok([out])
        })
    }
}
