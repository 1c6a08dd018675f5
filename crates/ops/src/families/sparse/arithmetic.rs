//! Arithmetic of a sparse tensor with another, or with a dense one.

use ir::Value;
use kernels::tile::Operation;
use runtime::{Frame, Kernel};
use tensor::{C64, C128, DType, Result, Tensor, bail, dispatch, ensure};

use super::view::{Sparse, position_in, rank_of, set_sparse};
use crate::families::accumulate::{Combiner, Route, Sources};
use crate::families::contraction::MatMul;
use crate::families::number::Number;
use crate::families::permute::Transpose;
use crate::families::rows::{
    as_size, check_range, dim, kernel, merged, move_rows, take_rows, unsupported, zeros,
};
use crate::framework::operand::require_rank;
use crate::{Bind, Builder, Composite, Dim, Fact, Primitive, Values};

/// The entries of either of the two sorted tensors with which a frame starts.
struct Union {
    /// For each entry, its position in each tensor.
    entries: Vec<[Option<usize>; 2]>,
    indices: Tensor,
    /// Those of each tensor, with zeros where it has no entry.
    values: [Tensor; 2],
}

/// Where each entry of one side goes in their union.
fn moves(entries: &[[Option<usize>; 2]], side: usize) -> impl Iterator<Item = (usize, usize)> {
    entries.iter().enumerate().filter_map(move |(at, entry)| Some((at, entry[side]?)))
}

impl Union {
    fn of(frame: &Frame, a: &Sparse, b: &Sparse) -> Result<Self> {
        ensure!(
            a.shape[..] == b.shape[..],
            "the shapes must be equal, got {:?} and {:?}",
            &*a.shape,
            &*b.shape
        );
        let (rank, mut entries) = (a.rank(), Vec::with_capacity(a.count() + b.count()));
        let [a_index, b_index] =
            [&a.indices[..], &b.indices[..]].map(|all| move |entry: usize| &all[entry * rank..][..rank]);
        entries.extend(merged([a.count(), b.count()], |i, j| a_index(i).cmp(b_index(j))));
        let mut indices = frame.allocate(DType::I64, &[entries.len(), rank])?;
        for (side, own) in [a, b].into_iter().enumerate() {
            move_rows(
                indices.bytes_mut(),
                bytemuck::cast_slice(&own.indices),
                rank * 8,
                moves(&entries, side),
            );
        }
        let spread = |side: usize, values: &Tensor| -> Result<Tensor> {
            let mut out = zeros(frame, values.dtype(), &[entries.len()])?;
            move_rows(out.bytes_mut(), values.bytes(), values.dtype().size(), moves(&entries, side));
            Ok(out)
        };
        Ok(Self { values: [spread(0, a.values)?, spread(1, b.values)?], entries, indices })
    }
}

fn magnitudes(tensor: &Tensor) -> Result<Vec<f64>> {
    dispatch!(tensor.dtype(), numbers,
        T => Ok(tensor.values::<T>()?.iter().map(|x| x.magnitude()).collect()),
        _ => unsupported(tensor.dtype()))
}

op! {
    /// A sum of two entries is dropped if its magnitude is below `thresh`.
    primitive tf.SparseAdd(
        a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64,
        thresh: Treal,
    ) -> (sum_indices: int64, sum_values: T, sum_shape: int64);
}

impl Primitive for SparseAdd {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_sparse(results, Dim::UNKNOWN, rank_of(operands))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let (a, b) = (Sparse::read(frame, 0)?.with_rank(1)?, Sparse::read(frame, 3)?);
            let Union { entries, indices, values: [mut sums, terms] } = Union::of(frame, &a, &b)?;
            let targets = Vec::from_iter(0..entries.len() as i64);
            let route = Route { source: &terms, sources: Sources::InOrder, targets: &targets, width: 1 };
            route.combine(frame.threads, Combiner::Sum, &mut sums)?;
            let threshold = require_rank(frame.input(6), 0, "thresh")?;
            let threshold: f64 = dispatch!(threshold.dtype(), reals,
                T => num_traits::AsPrimitive::as_(threshold.values::<T>()?[0]),
                _ => unsupported(threshold.dtype())?);
            let sizes = magnitudes(&sums)?;
            if sizes.iter().all(|&size| size >= threshold) {
                return Ok([indices, sums, frame.input(2).clone()]);
            }
            let kept: Vec<_> = (0..sizes.len())
                .filter(|&at| entries[at].contains(&None) || sizes[at] >= threshold)
                .collect();
            Ok([take_rows(frame, &indices, &kept)?, take_rows(frame, &sums, &kept)?, frame.input(2).clone()])
        })
    }
}

op! {
    primitive tf.SparseAddGrad(backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64)
        -> (a_val_grad: T, b_val_grad: T);
}

impl Primitive for SparseAddGrad {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.iter_mut().zip(&operands[1..]).try_for_each(|(result, term)| result.set_shape([dim(term, 0)]))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let grad = require_rank(frame.input(0), 1, "backprop_val_grad")?;
            let of_term = |term: &Tensor| {
                let (sum, count, rank) = match (term.shape(), frame.input(3).shape()) {
                    (&[count, rank], sum) if rank > 0 && sum == [grad.len(), rank] => {
                        (frame.input(3).values::<i64>()?, count, rank)
                    }
                    (term, sum) => {
                        bail!("indices of shapes {term:?} and {sum:?} do not fit {} gradients", grad.len())
                    }
                };
                let term = term.values::<i64>()?;
                let steps = merged([count, grad.len()], |i, j| {
                    term[i * rank..][..rank].cmp(&sum[j * rank..][..rank])
                });
                let mut out = zeros(frame, grad.dtype(), &[count])?;
                move_rows(
                    out.bytes_mut(),
                    grad.bytes(),
                    grad.dtype().size(),
                    steps.filter_map(|[to, from]| to.zip(from)),
                );
                Ok(out)
            };
            Ok([of_term(frame.input(1))?, of_term(frame.input(2))?])
        })
    }
}

op! {
    /// The indices that either tensor has, and the values of each there.
    primitive ff.SparseUnion(
        a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64,
    ) -> (indices: int64, a: T, b: T);
}

impl Primitive for SparseUnion {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_sparse(&mut results[..2], Dim::UNKNOWN, rank_of(operands));
        results[2].set_rank(1)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let (a, b) = (Sparse::read(frame, 0)?.with_rank(1)?, Sparse::read(frame, 3)?);
            a.check_bounds().and(b.check_bounds())?;
            Union::of(frame, &a, &b).map(|Union { indices, values: [a, b], .. }| [indices, a, b])
        })
    }
}

macro_rules! extremes {
    ($($name:ident = $operation:ident),*) => {$(
        op! {
            composite tf.$name(
                a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64,
            ) -> (output_indices: int64, output_values: T);
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let union = b.op_results(SparseUnion {}, operands)?;
                Ok(Values::from_slice(&[union[0], b.apply(Operation::$operation, &union[1..])?]))
            }
        }
    )*};
}

extremes!(SparseSparseMaximum = Maximum, SparseSparseMinimum = Minimum);

op! {
    /// The element of `dense`, broadcast to the sparse shape, at each entry. A `divisor` cannot be zero.
    primitive ff.SparsePick(indices: int64, values: T, shape: int64, dense: T) -> (picked: T);
    attrs { divisor: bool }
}

impl Primitive for SparsePick {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([dim(operands[1], 0)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let (sparse, dense) = (Sparse::read(frame, 0)?.with_rank(1)?, frame.input(3));
            let (shape, dims) = (sparse.dims()?, dense.shape());
            let fits = |(&ours, &theirs): (&usize, &usize)| ours == theirs || (ours > 0 && theirs == 1);
            ensure!(
                dims.len() <= shape.len() && shape.iter().rev().zip(dims.iter().rev()).all(fits),
                "dense shape {dims:?} cannot be broadcast to sparse shape {shape:?}"
            );
            sparse.check_bounds()?;
            let position = |entry| {
                let coordinates = sparse.index(entry)[shape.len() - dims.len()..].iter().zip(dims);
                coordinates.fold(0, |position, (&at, &size)| position * size + (at as usize).min(size - 1))
            };
            let mut out = frame.allocate_like(dense, &[sparse.count()])?;
            move_rows(
                out.bytes_mut(),
                dense.bytes(),
                dense.dtype().size(),
                (0..sparse.count()).map(position).enumerate(),
            );
            if self.divisor
                && let Some(entry) = magnitudes(&out)?.iter().position(|&size| size == 0.0)
            {
                bail!("the entry at {:?} is divided by zero", sparse.index(entry));
            }
            Ok([out])
        })
    }
}

macro_rules! with_dense {
    ($($name:ident = $operation:ident),*) => {formulas! {$(
        $name(sp_indices: int64, sp_values: T, sp_shape: int64, dense: T) -> (output: T) = |_, b| {
            let divisor = Operation::$operation == Operation::Div;
            let picked = b.op(SparsePick { divisor }, &[sp_indices, sp_values, sp_shape, dense])?;
            b.apply(Operation::$operation, &[sp_values, picked])
        };
    )*}};
}

with_dense!(SparseDenseCwiseAdd = Add, SparseDenseCwiseMul = Mul, SparseDenseCwiseDiv = Div);

op! {
    primitive tf.SparseTensorDenseAdd(a_indices: Tindices, a_values: T, a_shape: Tindices, b: T)
        -> (output: T);
}

impl Primitive for SparseTensorDenseAdd {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[3].dims()?.iter().copied())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let (a, b) = (Sparse::read(frame, 0)?.with_rank(1)?, frame.input(3));
            ensure!(
                a.dims()?[..] == *b.shape(),
                "the shapes must be equal, got {:?} and {:?}",
                &*a.shape,
                b.shape()
            );
            let targets = (0..a.count()).map(|entry| Ok(position_in(a.index(entry), &a.shape)? as i64));
            let (targets, mut out) =
                (targets.collect::<Result<Vec<_>>>()?, frame.allocate_like(b, b.shape())?);
            out.bytes_mut().copy_from_slice(b.bytes());
            let route = Route { source: a.values, sources: Sources::InOrder, targets: &targets, width: 1 };
            route.combine(frame.threads, Combiner::Sum, &mut out)?;
            Ok([out])
        })
    }
}

op! {
    /// A sparse matrix, or its adjoint, times a dense one, or its conjugate.
    primitive ff.SparseProduct(a_indices: Index, a_values: T, a_shape: int64, b: T) -> (product: T);
    attrs { adjoint_a: bool, conjugate_b: bool }
}

fn conjugated_if(condition: bool, tensor: &Tensor) -> Result<Tensor> {
    if !condition || !tensor.dtype().is_complex() {
        return Ok(tensor.clone());
    }
    let mut copy = tensor.duplicate()?;
    dispatch!(tensor.dtype(), [C64, C128],
        T => copy.values_mut::<T>()?.iter_mut().for_each(|z| *z = z.conj()),
        _ => ());
    Ok(copy)
}

impl Primitive for SparseProduct {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let rows = operands[2].elements().and_then(|shape| shape.get(usize::from(self.adjoint_a)).copied());
        results[0].set_shape([rows.map_or(Dim::UNKNOWN, as_size), dim(operands[3], 1)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let (a, b) = (Sparse::read(frame, 0)?, require_rank(frame.input(3), 2, "b")?);
            let (dims, outer, inner) = (a.dims()?, usize::from(self.adjoint_a), usize::from(!self.adjoint_a));
            let (depth, width) = (b.shape()[0], b.shape()[1]);
            ensure!(
                dims.len() == 2 && dims[inner] == depth,
                "a of shape {dims:?}, with adjoint_a = {}, cannot be multiplied with {depth} rows",
                self.adjoint_a
            );
            let mut out = zeros(frame, b.dtype(), &[dims[outer], width])?;
            if !out.is_empty() && !b.is_empty() {
                let [targets, sources] = [outer, inner].map(|axis| Vec::from_iter(a.column(axis)));
                check_range(&targets, dims[outer], "the rows of a")?;
                check_range(&sources, depth, "the columns of a")?;
                let source = &conjugated_if(self.conjugate_b, b)?;
                let route = Route { source, sources: Sources::Picked(&sources), targets: &targets, width };
                route.add_weighted(frame.threads, &conjugated_if(self.adjoint_a, a.values)?, &mut out)?;
            }
            Ok([out])
        })
    }
}

formulas! {
    SparseTensorDenseMatMul(a_indices: Tindices, a_values: T, a_shape: int64, b: T) -> (product: T)
        attrs { adjoint_a: bool = false, adjoint_b: bool = false }
        = |op, builder| builder.widened(&[a_values, b], |builder, wide| {
            let mut b = wide[1];
            if op.adjoint_b {
                let order = builder.integers(&[1, 0])?;
                b = builder.op(Transpose {}, &[b, order])?;
            }
            let product = SparseProduct { adjoint_a: op.adjoint_a, conjugate_b: op.adjoint_b };
            builder.op(product, &[a_indices, wide[0], a_shape, b])
        });
    /// Both operands are dense. That they have many zeros is only a hint.
    SparseMatMul(a: Ta, b: Tb) -> (product: float32)
        attrs { transpose_a: bool = false, transpose_b: bool = false } hints { a_is_sparse, b_is_sparse }
        = |op, builder| {
            let operands = [builder.cast(a, DType::F32)?, builder.cast(b, DType::F32)?];
            builder.op(MatMul { transpose_a: op.transpose_a, transpose_b: op.transpose_b }, &operands)
        };
}
