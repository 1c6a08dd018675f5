//! The three operands of a sparse tensor, checked against each other.

use std::ops::Range;

use runtime::Frame;
use tensor::{DType, Result, Shape, Tensor, element_count, ensure, error};

use crate::families::rows::{Indices, collect, dim, runs};
use crate::framework::operand::require_rank;
use crate::{Dim, Extent, Fact};

pub struct Sparse<'a> {
    /// A row for each entry.
    pub indices: Indices<'a>,
    pub values: &'a Tensor,
    pub shape: Indices<'a>,
}

impl<'a> Sparse<'a> {
    /// Checks the shapes of the operands. As in TensorFlow, each op decides what it asks of the indices.
    pub fn new(indices: &'a Tensor, values: &'a Tensor, shape: &'a Tensor) -> Result<Self> {
        let needed =
            [require_rank(values, 1, "the values")?.len(), require_rank(shape, 1, "the shape")?.len()];
        ensure!(
            indices.shape() == needed,
            "the indices of {} values at rank {} must have shape {needed:?}, got {:?}",
            needed[0],
            needed[1],
            indices.shape()
        );
        Ok(Self { indices: Indices::of(indices)?, values, shape: Indices::of(shape)? })
    }

    /// The tensor whose operands start at `first`.
    pub fn read(frame: &'a Frame, first: usize) -> Result<Self> {
        Self::new(frame.input(first), frame.input(first + 1), frame.input(first + 2))
    }

    /// Refuses a lower rank.
    pub fn with_rank(self, least: usize) -> Result<Self> {
        ensure!(
            self.rank() >= least,
            "the sparse tensor must have rank {least} or more, got shape {:?}",
            &*self.shape
        );
        Ok(self)
    }

    /// The number of entries.
    #[inline]
    pub fn count(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    #[inline]
    pub fn index(&self, entry: usize) -> &[i64] {
        &self.indices[entry * self.rank()..][..self.rank()]
    }

    /// Each entry's coordinate along one axis.
    pub fn column(&self, axis: usize) -> impl Iterator<Item = i64> {
        self.indices.chunks_exact(self.rank()).map(move |index| index[axis])
    }

    /// The shape, if a dense tensor could have it.
    pub fn dims(&self) -> Result<Shape> {
        dims_of(&self.shape)
    }

    pub fn check_bounds(&self) -> Result<()> {
        (0..self.count()).try_for_each(|entry| position_in(self.index(entry), &self.shape).map(drop))
    }

    /// Refuses entries that are out of bounds, out of row-major order, or repeated.
    pub fn check_order(&self) -> Result<()> {
        self.check_bounds()?;
        (1..self.count()).try_for_each(|entry| check_follows(self.index(entry - 1), self.index(entry)))
    }

    /// The runs of entries that agree in their first `depth` coordinates.
    pub fn groups(&self, depth: usize) -> impl Iterator<Item = Range<usize>> {
        runs(self.count(), move |a, b| self.index(a)[..depth] == self.index(b)[..depth])
    }

    /// The entries in row-major order. Repeated ones keep theirs.
    pub fn sorted(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.count()).collect();
        order.sort_by_key(|&entry| self.index(entry));
        order
    }
}

pub fn dims_of(shape: &[i64]) -> Result<Shape> {
    let negative = |_| error!(InvalidArgument, "a shape cannot have negative sizes, got {shape:?}");
    let dims = shape.iter().map(|&size| size.try_into().map_err(negative)).collect::<Result<Shape>>()?;
    element_count(&dims).map(|_| dims)
}

/// The flat position of an index, which must be within the shape.
#[inline(always)]
pub fn position_in(index: &[i64], shape: &[i64]) -> Result<usize> {
    let position = index.iter().zip(shape).try_fold(0_i64, |position, (&coordinate, &size)| {
        (0..size).contains(&coordinate).then(|| position.wrapping_mul(size).wrapping_add(coordinate))
    });
    position.map(|position| position as usize).ok_or_else(|| out_of_bounds(index, shape))
}

#[cold]
fn out_of_bounds(index: &[i64], shape: &[i64]) -> tensor::Error {
    tensor::error!(InvalidArgument, "index {index:?} is out of bounds for shape {shape:?}")
}

pub fn check_follows(before: &[i64], index: &[i64]) -> Result<()> {
    ensure!(before != index, "index {index:?} is repeated");
    ensure!(
        before < index,
        "index {index:?} is out of order after {before:?}; tf.sparse.reorder sorts indices"
    );
    Ok(())
}

pub fn shape_tensor(frame: &Frame, shape: &[usize]) -> Result<Tensor> {
    collect(frame, &[shape.len()], shape.iter().map(|&size| size as i64))
}

/// The indices of `count` entries, each of which `write` fills in.
#[inline]
pub fn index_rows(
    frame: &Frame,
    count: usize,
    rank: usize,
    mut write: impl FnMut(usize, &mut [i64]),
) -> Result<Tensor> {
    let mut out = frame.allocate(DType::I64, &[count, rank])?;
    out.values_mut()?
        .chunks_exact_mut(rank.max(1))
        .enumerate()
        .for_each(|(entry, index)| write(entry, index));
    Ok(out)
}

/// The rank of the sparse tensor whose operands start `operands`, as far as it is known.
pub fn rank_of(operands: &[&Fact]) -> Dim {
    dim(operands[0], 1).merge(dim(operands[2], 0)).unwrap_or(Dim::UNKNOWN)
}

/// Gives results the shapes of a sparse tensor's indices, values and shape, for as many as there are.
pub fn set_sparse(results: &mut [Fact], count: Dim, rank: Dim) -> Option<()> {
    let shapes: [&[Dim]; 3] = [&[count, rank], &[count], &[rank]];
    results.iter_mut().zip(shapes).try_for_each(|(result, shape)| result.set_shape(shape.iter().copied()))
}
