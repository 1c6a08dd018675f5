//! Ops that pick elements by index.

use ir::Value;
use kernels::movement::{self, Gather as Sizes};
use runtime::Kernel;
use tensor::{DType, Result, Shape, ensure, error, resolve_axis};

use super::rows::Indices;
use super::search::Distinct;
use crate::framework::operand::{integer, require_rank};
use crate::framework::rows;
use crate::{Bind, Builder, Composite, Dims, Extent, Fact, Primitive, Values};

op! {
    primitive tf.GatherV2(params: Tparams, indices: Tindices, axis: Taxis) -> (output: Tparams);
    attrs { batch_dims: i64 = 0 }
}

impl GatherV2 {
    /// The result's shape, the number of batch axes, and the gathered axis.
    fn shape<D: Extent>(&self, params: &[D], indices: &[D], axis: i64) -> Result<(Dims<D>, usize, usize)> {
        let axis = resolve_axis(axis, params.len())?;
        let batch =
            if self.batch_dims < 0 { self.batch_dims + indices.len() as i64 } else { self.batch_dims };
        let batch = usize::try_from(batch).ok().filter(|&batch| {
            batch <= axis.min(indices.len()) && (0..batch).all(|at| params[at].merge(indices[at]).is_some())
        });
        let batch = batch.ok_or_else(|| {
            let count = self.batch_dims;
            error!(
                InvalidArgument,
                "shapes {params:?} and {indices:?} must share {count} batch axes before axis {axis}"
            )
        })?;
        let mut shape = Dims::from_slice(&params[..axis]);
        shape.extend_from_slice(&indices[batch..]);
        shape.extend_from_slice(&params[axis + 1..]);
        Ok((shape, batch, axis))
    }
}

/// Embedding lookups gather the distinct ids' `rows` and make `picks` from those. This is the table and the ids.
pub(super) fn direct_lookup(b: &Builder, rows: Value, picks: Value) -> Option<[Value; 2]> {
    let (gather, from) = b.producer::<GatherV2>(rows)?;
    let unique = b.module().defining_op(from[1])?;
    let (_, ids) = b.read::<Distinct>(unique)?;
    let is_lookup = (gather.batch_dims, b.fact(from[2]).integer(), b.fact(ids[1]).count())
        == (0, Some(0), Some(0))
        && b.module()[unique].results[..2] == [from[1], picks];
    is_lookup.then_some([from[0], ids[0]])
}

/// The coordinates of a flat position.
fn coordinates(mut position: usize, shape: &[usize]) -> Shape {
    let mut index = Shape::from_slice(shape);
    for (coordinate, size) in index.iter_mut().zip(shape).rev() {
        (*coordinate, position) = (position % size, position / size);
    }
    index
}

impl Primitive for GatherV2 {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0]
            .set_shape(self.shape(operands[0].dims()?, operands[1].dims()?, operands[2].integer()?).ok()?.0)
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        let is_inner = rows::spares_first(&operands[2], operands[0].rank()?);
        rows::only(usize::from(!is_inner), operands, self.batch_dims == 0 && operands[2].integer().is_some())
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let is_plain = self.batch_dims == 0 && b.fact(operands[2]).integer() == Some(0);
        let direct = is_plain.then(|| direct_lookup(b, operands[0], operands[1])).flatten();
        direct.map(|[table, ids]| b.op_results(self.clone(), &[table, ids, operands[2]])).transpose()
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let index_type = cx.operand_types[1];
        ensure!(matches!(index_type, DType::I16 | DType::I32 | DType::I64), "indices cannot be {index_type}");
        Ok(Kernel::new(move |frame| {
            let (params, indices) = (frame.input(0), frame.input(1));
            let axis = integer(require_rank(frame.input(2), 0, "axis")?)?;
            let (shape, batch, axis) = self.shape(params.shape(), indices.shape(), axis)?;
            let mut out = frame.allocate_like(params, &shape)?;
            let (dims, size) = (params.shape(), params.shape()[axis]);
            let [batch, outer, inner] =
                [&dims[..batch], &dims[batch..axis], &dims[axis + 1..]].map(usize::product);
            let sizes = Sizes { element_size: params.dtype().size(), batch, outer, size, inner };
            if !out.is_empty() {
                movement::gather(frame.threads, &sizes, params.bytes(), indices, out.bytes_mut()).map_err(
                    |bad| {
                        let at = coordinates(bad.position, indices.shape());
                        error!(InvalidArgument, "indices{at:?} = {} is not in [0, {size})", bad.value)
                    },
                )?;
            }
            frame.finish(out)
        }))
    }
}

op! {
    composite tf.Gather(params: Tparams, indices: Tindices) -> (output: Tparams);
    hints { validate_indices }
}

impl Composite for Gather {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let axis = b.integer(0);
        b.op_results(GatherV2 { batch_dims: 0 }, &[operands[0], operands[1], axis])
    }
}

op! {
    /// Each row of `indices` is a prefix of coordinates in `params`.
    primitive tf.GatherNd(params: Tparams, indices: Tindices) -> (output: Tparams);
    attrs { bad_indices_policy: String = String::new() }
}

fn gathered_nd_shape<D: Extent>(params: &[D], indices: &[D]) -> Result<(Dims<D>, usize)> {
    let depth = indices
        .last()
        .and_then(|depth| depth.known())
        .filter(|&depth| depth <= params.len() && !params.is_empty());
    let depth = depth.ok_or_else(|| {
        error!(InvalidArgument, "indices of shape {indices:?} cannot index shape {params:?}")
    })?;
    Ok((indices[..indices.len() - 1].iter().chain(&params[depth..]).copied().collect(), depth))
}

impl Primitive for GatherNd {
    const MOVES_ELEMENTS: bool = true;

    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(gathered_nd_shape(operands[0].dims()?, operands[1].dims()?).ok()?.0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let ignores_bad = match &*self.bad_indices_policy {
            "" | "DEFAULT" | "ERROR" => false,
            "IGNORE" => true,
            other => tensor::bail!("bad_indices_policy must be DEFAULT, ERROR or IGNORE, got {other:?}"),
        };
        Ok(Kernel::new(move |frame| {
            let params = frame.input(0);
            let (shape, depth) = gathered_nd_shape(params.shape(), frame.input(1).shape())?;
            let (indices, mut out) = (Indices::of(frame.input(1))?, frame.allocate_like(params, &shape)?);
            if out.is_empty() {
                return frame.finish(out);
            }
            let (dims, inner) = params.shape().split_at(depth);
            let sizes = Sizes {
                element_size: params.dtype().size(),
                batch: 1,
                outer: 1,
                size: usize::product(dims),
                inner: usize::product(inner),
            };
            let (mut rows, mut bad) = (frame.allocate(DType::I64, &[out.len() / sizes.inner])?, Vec::new());
            for (row, slot) in rows.values_mut::<i64>()?.iter_mut().enumerate() {
                let index = &indices[row * depth..][..depth];
                let flat = index.iter().zip(dims).try_fold(0, |flat, (&at, &size)| {
                    ((at as usize) < size).then(|| flat * size as i64 + at)
                });
                if flat.is_none() {
                    ensure!(
                        ignores_bad,
                        "indices[{row}] = {index:?} is not within shape {:?}",
                        params.shape()
                    );
                    bad.push(row);
                }
                *slot = flat.unwrap_or(0);
            }
            // It fails only if `params` is empty, and then all rows are bad.
            _ = movement::gather(frame.threads, &sizes, params.bytes(), &rows, out.bytes_mut());
            let width = sizes.inner * sizes.element_size;
            bad.into_iter().for_each(|row| out.bytes_mut()[row * width..][..width].fill(0));
            frame.release(rows);
            frame.finish(out)
        }))
    }
}

family!(GatherV2, Gather, GatherNd);
