//! Ops that put a default value where a sparse tensor has none.

use runtime::{Frame, Kernel};
use tensor::{DType, Result, Tensor, bail, ensure};

use super::view::{Sparse, check_follows, dims_of, position_in, rank_of, set_sparse};
use crate::families::accumulate::{Combiner, Route, Sources};
use crate::families::rows::{
    Indices, as_size, check_range, collect, count, dim, kernel, move_rows, over_filler, stated, take_rows,
    zeros,
};
use crate::framework::operand::require_rank;
use crate::{Bind, Builder, Composite, Dim, Fact, Primitive, Values};

op! {
    /// The indices of a vector may be a vector or a scalar, and one value may stand for all.
    primitive tf.SparseToDense(
        sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T,
    ) -> (dense: T);
    attrs { validate_indices: bool = true }
}

impl SparseToDense {
    /// Writes `count` entries, whose values have `size` bytes and lie `step` elements apart.
    #[inline(always)]
    fn place(
        &self,
        mut indices: &[i64],
        shape: &[i64],
        count: usize,
        (values, size, step): (&[u8], usize, usize),
        out: &mut [u8],
    ) -> Result<()> {
        let (mut previous, mut unused, is_checked) = (&indices[..0], 0, self.validate_indices);
        for entry in 0..count {
            let index;
            (index, indices) = indices.split_at(shape.len());
            let position = position_in(index, shape)?;
            if position < unused && is_checked {
                check_follows(previous, index)?;
            }
            (previous, unused) = (index, position + 1);
            move_rows(out, values, size, std::iter::once((position, entry * step)));
        }
        Ok(())
    }
}

impl Primitive for SparseToDense {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[1].elements()?.into_iter().map(as_size))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let (indices, values) = (Indices::of(frame.input(0))?, frame.input(2));
            let shape = Indices::vector(frame.input(1), "output_shape")?;
            let (count, rank) = match *frame.input(0).shape() {
                [] | [_] => (indices.len(), 1),
                [count, rank] => (count, rank),
                ref other => bail!("sparse_indices must have rank 2 at most, got shape {other:?}"),
            };
            ensure!(shape.len() == rank, "output_shape must have {rank} elements, got {:?}", &*shape);
            ensure!(
                values.rank() == 0 || values.shape() == [count],
                "sparse_values must be a scalar or have shape [{count}], got {:?}",
                values.shape()
            );
            let (filler, size) = (require_rank(frame.input(3), 0, "default_value")?, values.dtype().size());
            // The entries of a scalar have no coordinates, so any number of them takes no memory.
            let count = if rank == 0 { count.min(values.len().max(2)) } else { count };
            let (indices, step) = (&indices[..count * rank], values.rank());
            Ok([over_filler(frame, &dims_of(&shape)?, values, filler, &mut |out, source| {
                // Most are matrices of such elements, for which the loop unrolls.
                match (&shape[..], size) {
                    (shape @ [_, _], 4) => self.place(indices, shape, count, (source, 4, step), out),
                    (shape @ [_, _], 8) => self.place(indices, shape, count, (source, 8, step), out),
                    (shape, size) => self.place(indices, shape, count, (source, size, step), out),
                }
            })?])
        })
    }
}

/// Sorts entries by row, which is the first of each `rank` indices, and gives each empty row an entry.
fn fill_empty_rows(frame: &Frame, rank: usize, rows: usize) -> Result<[Tensor; 4]> {
    let (indices, values) = (frame.input(0).values::<i64>()?, frame.input(1));
    let filler = require_rank(frame.input(3), 0, "default_value")?;
    let (mut next, mut is_empty) =
        (zeros(frame, DType::I64, &[rows])?, frame.allocate(DType::Bool, &[rows])?);
    let (slots, mut previous, mut is_sorted) = (next.values_mut::<i64>()?, 0, true);
    for (entry, &row) in indices.iter().step_by(rank).enumerate() {
        let Some(count) = slots.get_mut(row as usize) else {
            bail!("entry {entry} is in row {row}, not in [0, {rows})")
        };
        *count += 1;
        (is_sorted, previous) = (is_sorted && row >= previous, row);
    }
    let mut total = 0;
    for (slot, is_empty) in slots.iter_mut().zip(is_empty.bytes_mut()) {
        *is_empty = u8::from(*slot == 0);
        total += std::mem::replace(slot, total as i64).max(1) as usize;
    }
    if is_sorted && total == values.len() {
        frame.release(next);
        return Ok([frame.input(0).clone(), values.clone(), is_empty, collect(frame, &[total], 0..)?]);
    }

    let mut filled = zeros(frame, DType::I64, &[total, rank][..frame.input(0).rank()])?;
    let out = filled.values_mut::<i64>()?;
    slots.iter().zip(0..).for_each(|(&first, row)| out[first as usize * rank] = row);
    let place = |index: &[i64]| {
        let slot = &mut slots[index[0] as usize];
        out[*slot as usize * rank..].iter_mut().zip(index).for_each(|(out, &coordinate)| *out = coordinate);
        *slot += 1;
        *slot - 1
    };
    let places = collect(frame, &[values.len()], indices.chunks_exact(rank).map(place))?;
    frame.release(next);
    let values = over_filler(frame, &[total], values, filler, &mut |out, source| {
        let targets = places.values::<i64>()?.iter().map(|&place| place as usize);
        move_rows(out, source, values.dtype().size(), targets.zip(0..));
        Ok(())
    })?;
    Ok([filled, values, is_empty, places])
}

op! {
    primitive tf.SparseFillEmptyRows(indices: int64, values: T, dense_shape: int64, default_value: T)
        -> (output_indices: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64);
}

impl Primitive for SparseFillEmptyRows {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_sparse(&mut results[..2], Dim::UNKNOWN, rank_of(operands));
        results[2].set_shape([stated(operands[2])]);
        results[3].set_shape([dim(operands[1], 0)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let sparse = Sparse::read(frame, 0)?.with_rank(1)?;
            fill_empty_rows(frame, sparse.rank(), dims_of(&sparse.shape[..1])?[0])
        })
    }
}

op! {
    primitive tf.RaggedFillEmptyRows(value_rowids: int64, values: T, nrows: int64, default_value: T)
        -> (
            output_value_rowids: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64,
        );
}

impl Primitive for RaggedFillEmptyRows {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let lengths = [Dim::UNKNOWN, Dim::UNKNOWN, stated(operands[2]), dim(operands[1], 0)];
        results.iter_mut().zip(lengths).try_for_each(|(result, length)| result.set_shape([length]))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let (ids, values) =
                (require_rank(frame.input(0), 1, "value_rowids")?.shape(), frame.input(1).shape());
            ensure!(values == ids, "values must have the shape of value_rowids, {ids:?}, got {values:?}");
            fill_empty_rows(frame, 1, count(frame.input(2), "nrows")?)
        })
    }
}

op! {
    primitive tf.SparseFillEmptyRowsGrad(reverse_index_map: int64, grad_values: T)
        -> (d_values: T, d_default_value: T);
}

impl Primitive for SparseFillEmptyRowsGrad {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([dim(operands[0], 0)]);
        results[1].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(|frame| {
            let places = Indices::vector(frame.input(0), "reverse_index_map")?;
            let grad = require_rank(frame.input(1), 1, "grad_values")?;
            check_range(&places, grad.len(), "reverse_index_map")?;
            let places: Vec<_> = places.iter().map(|&place| place as usize).collect();
            let mut targets = vec![0; grad.len()];
            places.iter().for_each(|&place| targets[place] = -1);
            let fillers = Route { source: grad, sources: Sources::InOrder, targets: &targets, width: 1 };
            Ok([take_rows(frame, grad, &places)?, fillers.reduce(frame, Combiner::Sum, &[])?])
        })
    }
}

op! {
    composite tf.RaggedFillEmptyRowsGrad(reverse_index_map: int64, grad_values: T)
        -> (d_values: T, d_default_value: T);
}

impl Composite for RaggedFillEmptyRowsGrad {
    fn expand(&self, b: &mut Builder, operands: &[ir::Value]) -> Result<Values> {
        b.op_results(SparseFillEmptyRowsGrad {}, operands)
    }
}
