//! Ops that move the entries of sparse tensors.

use runtime::{Frame, Kernel};
use tensor::{Result, Tensor, bail, element_count, ensure, resolve_axis};

use super::view::{Sparse, dims_of, index_rows, rank_of, set_sparse, shape_tensor};
use crate::families::rows::{Indices, dim, kernel, move_rows, take_rows, zeros};
use crate::framework::layout::join;
use crate::framework::operand::{Integers, integer, require_rank};
use crate::{Bind, Dim, Fact, Primitive};

op! {
    primitive tf.SparseReshape(input_indices: int64, input_shape: int64, new_shape: int64)
        -> (output_indices: int64, output_shape: int64);
}

/// `wanted`, with a size of -1 worked out.
fn reshaped(shape: &[i64], wanted: &[i64]) -> Result<Integers> {
    let count = element_count(&dims_of(shape)?)?;
    let mut sizes = Integers::from_slice(wanted);
    if let Some(open) = wanted.iter().position(|&size| size == -1) {
        sizes[open] = 1;
        let others = element_count(&dims_of(&sizes)?)?;
        ensure!(others > 0, "the -1 in {wanted:?} could stand for any size");
        sizes[open] = (count / others) as i64;
    }
    ensure!(element_count(&dims_of(&sizes)?)? == count, "cannot reshape {shape:?} to {wanted:?}");
    Ok(sizes)
}

impl Primitive for SparseReshape {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([dim(operands[0], 0), dim(operands[2], 0)]);
        results[1].set_shape([dim(operands[2], 0)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let indices = require_rank(frame.input(0), 2, "input_indices")?;
            let shape = Indices::vector(frame.input(1), "input_shape")?;
            let sizes = reshaped(&shape, &Indices::vector(frame.input(2), "new_shape")?)?;
            if sizes[..] == shape[..] {
                return Ok([indices.clone(), frame.input(1).clone()]);
            }
            let (count, rank) = (indices.shape()[0], indices.shape()[1]);
            ensure!(
                count == 0 || (rank == shape.len() && !shape.contains(&0)),
                "indices of shape [{count}, {rank}] cannot index shape {:?}",
                &*shape
            );
            let indices = indices.values::<i64>()?;
            let moved = index_rows(frame, count, sizes.len(), |entry, index| {
                let coordinates = indices[entry * rank..].iter().zip(shape.iter());
                let mut position =
                    coordinates.fold(0_i64, |sum, (&at, &size)| sum.wrapping_mul(size).wrapping_add(at));
                for (coordinate, &size) in index.iter_mut().zip(&sizes).skip(1).rev() {
                    (*coordinate, position) = (position % size, position / size);
                }
                index[0] = position;
            })?;
            Ok([moved, Tensor::new(&[sizes.len()], &sizes)?])
        })
    }
}

/// The indices and values in row-major order.
fn reorder(frame: &Frame, indices: &Tensor, values: &Tensor, shape: &Tensor) -> Result<[Tensor; 2]> {
    let sparse = Sparse::new(indices, values, shape)?;
    if (0..sparse.count()).map(|entry| sparse.index(entry)).is_sorted() {
        return Ok([indices.clone(), values.clone()]);
    }
    let order = sparse.sorted();
    Ok([take_rows(frame, indices, &order)?, take_rows(frame, values, &order)?])
}

op! {
    primitive tf.SparseReorder(input_indices: int64, input_values: T, input_shape: int64)
        -> (output_indices: int64, output_values: T);
}

impl Primitive for SparseReorder {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_sparse(results, dim(operands[1], 0), rank_of(operands))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| reorder(frame, frame.input(0), frame.input(1), frame.input(2)))
    }
}

op! {
    primitive tf.SparseConcat(indices: [int64; N], values: [T; N], shapes: [int64; N])
        -> (output_indices: int64, output_values: T, output_shape: int64);
    attrs { concat_dim: i64 }
}

impl Primitive for SparseConcat {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_sparse(results, Dim::UNKNOWN, dim(operands.last()?, 0))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let parts = cx.operand_types.len() / 3;
        ensure!(parts > 0, "there is nothing to join");
        kernel(move |frame| {
            let part =
                |at| Sparse::new(frame.input(at), frame.input(parts + at), frame.input(2 * parts + at));
            let all = (0..parts).map(part).collect::<Result<Vec<_>>>()?;
            let (rank, count) = (all[0].rank(), all.iter().map(Sparse::count).sum());
            let (axis, mut shape) = (resolve_axis(self.concat_dim, rank)?, all[0].dims()?);
            shape[axis] = 0;
            let mut coordinates = Vec::new();
            for part in &all {
                let dims = part.dims()?;
                ensure!(
                    dims.len() == rank && (0..rank).all(|at| at == axis || dims[at] == shape[at]),
                    "shapes {:?} and {dims:?} must agree except in axis {axis}",
                    &*all[0].shape
                );
                let first = coordinates.len() + axis;
                coordinates.extend_from_slice(&part.indices);
                let shifted = coordinates.iter_mut().skip(first).step_by(rank);
                shifted.for_each(|coordinate| *coordinate = coordinate.wrapping_add(shape[axis] as i64));
                shape[axis] += dims[axis];
                element_count(&shape)?;
            }
            let (values, shape) =
                (join(frame, &frame.inputs(parts..2 * parts), 0, &[count])?, shape_tensor(frame, &shape)?);
            let [indices, values] =
                reorder(frame, &Tensor::new(&[count, rank], &coordinates)?, &values, &shape)?;
            Ok([indices, values, shape])
        })
    }
}

/// A sparse tensor of some entries, with the corner `start` as its origin.
fn excerpt(
    frame: &Frame,
    sparse: &Sparse,
    entries: &[usize],
    start: &[i64],
    shape: &[i64],
) -> Result<[Tensor; 3]> {
    let indices = index_rows(frame, entries.len(), sparse.rank(), |at, index| {
        let moved = sparse.index(entries[at]).iter().zip(start).map(|(at, &start)| at.wrapping_sub(start));
        index.iter_mut().zip(moved).for_each(|(slot, coordinate)| *slot = coordinate);
    })?;
    Ok([indices, take_rows(frame, sparse.values, entries)?, shape_tensor(frame, &dims_of(shape)?)?])
}

op! {
    primitive tf.SparseSlice(indices: int64, values: T, shape: int64, start: int64, size: int64)
        -> (output_indices: int64, output_values: T, output_shape: int64);
}

impl Primitive for SparseSlice {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_sparse(results, Dim::UNKNOWN, rank_of(operands))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let (sparse, rank) = (Sparse::read(frame, 0)?, frame.input(2).len());
            let (start, size) =
                (Indices::vector(frame.input(3), "start")?, Indices::vector(frame.input(4), "size")?);
            let (start, size) = (&start[..], &size[..]);
            ensure!(
                start.len() == rank && size.len() == rank,
                "start {start:?} and size {size:?} must have {rank} elements"
            );
            sparse.dims()?;
            let clipped = |axis: usize| size[axis].min(sparse.shape[axis].saturating_sub(start[axis]).max(0));
            let within = |(axis, at): (usize, &i64)| {
                (start[axis]..start[axis].saturating_add(size[axis])).contains(at)
            };
            let entries: Vec<_> = (0..sparse.count())
                .filter(|&entry| sparse.index(entry).iter().enumerate().all(within))
                .collect();
            excerpt(frame, &sparse, &entries, start, &(0..rank).map(clipped).collect::<Integers>())
        })
    }
}

op! {
    primitive tf.SparseSliceGrad(
        backprop_val_grad: T, input_indices: int64, input_start: int64, output_indices: int64,
    ) -> (val_grad: T);
}

impl Primitive for SparseSliceGrad {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([dim(operands[1], 0)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let (grad, all) = (frame.input(0), require_rank(frame.input(1), 2, "input_indices")?);
            // The start takes the place of the shape, which has its length.
            let slice = Sparse::new(frame.input(3), grad, frame.input(2))?.with_rank(1)?;
            ensure!(
                all.shape()[1] == slice.rank(),
                "input_indices must have {} columns, got shape {:?}",
                slice.rank(),
                all.shape()
            );
            let mut moves = Vec::new();
            for (entry, index) in all.values::<i64>()?.chunks_exact(slice.rank()).enumerate() {
                let moved = index.iter().zip(slice.shape.iter()).map(|(at, &start)| at.wrapping_sub(start));
                if moves.len() < slice.count() && moved.eq(slice.index(moves.len()).iter().copied()) {
                    moves.push((entry, moves.len()));
                }
            }
            ensure!(
                moves.len() == slice.count(),
                Internal,
                "the input lacks index {:?} of the slice",
                slice.index(moves.len())
            );
            let mut out = zeros(frame, grad.dtype(), &all.shape()[..1])?;
            move_rows(out.bytes_mut(), grad.bytes(), grad.dtype().size(), moves.into_iter());
            Ok([out])
        })
    }
}

op! {
    /// Where the parts cannot be equal, the first ones are longer by one.
    primitive tf.SparseSplit(split_dim: int64, indices: int64, values: T, shape: int64) -> (
        output_indices: [int64; num_split], output_values: [T; num_split], output_shape: [int64; num_split],
    );
    attrs { num_split: usize }
}

impl Primitive for SparseSplit {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let rank = rank_of(&operands[1..]);
        let shapes: [&[Dim]; 3] = [&[Dim::UNKNOWN, rank], &[Dim::UNKNOWN], &[rank]];
        (0..results.len())
            .try_for_each(|at| results[at].set_shape(shapes[at / self.num_split].iter().copied()))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let (sparse, parts) = (Sparse::read(frame, 1)?, self.num_split);
            let axis = resolve_axis(integer(require_rank(frame.input(0), 0, "split_dim")?)?, sparse.rank())?;
            let size = sparse.dims()?[axis];
            ensure!((1..=size).contains(&parts), "an axis of size {size} cannot be split into {parts} parts");
            let ends: Vec<_> =
                (1..=parts).map(|part| (part * (size / parts) + part.min(size % parts)) as i64).collect();
            let mut members = vec![Vec::new(); parts];
            for (entry, coordinate) in sparse.column(axis).enumerate() {
                match members.get_mut(ends.partition_point(|&end| end <= coordinate)) {
                    Some(members) if coordinate >= 0 => members.push(entry),
                    _ => bail!(
                        "index {:?} is out of bounds for shape {:?}",
                        sparse.index(entry),
                        &*sparse.shape
                    ),
                }
            }
            let mut results = vec![Tensor::default(); 3 * parts];
            let (mut start, mut shape) =
                (Integers::from_elem(0, sparse.rank()), Integers::from_slice(&sparse.shape));
            for (part, (members, end)) in members.iter().zip(ends).enumerate() {
                shape[axis] = end - start[axis];
                [results[part], results[parts + part], results[2 * parts + part]] =
                    excerpt(frame, &sparse, members, &start, &shape)?;
                start[axis] = end;
            }
            Ok(results)
        })
    }
}
