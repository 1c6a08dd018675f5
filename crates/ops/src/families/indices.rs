//! Ops that compute positions: in an interval, in a shape, and in a data format.

use kernels::tile::Operation as To;
use num_traits::{AsPrimitive, Float};
use runtime::{Frame, Kernel};
use tensor::{DType, Result, bail, dispatch, ensure};

use super::gather::GatherV2;
use super::number::Real;
use crate::framework::operand::{Integers, integer, integer_tensor, integers, require_flat, require_rank};
use crate::{Bind, Dim, Extent, Fact, Primitive};

op! {
    primitive tf.LinSpace(start: T, stop: T, num: Tidx) -> (output: T);
}

fn spaced_evenly<T: Real + Float>(frame: &mut Frame) -> Result<()>
where
    usize: AsPrimitive<T>,
{
    let end = |index| Ok(require_rank(frame.input(index), 0, "each of start and stop")?.values::<T>()?[0]);
    let (start, stop, count): (T, T, _) =
        (end(0)?, end(1)?, integer(require_rank(frame.input(2), 0, "num")?)?);
    ensure!(count > 0, "num must be positive, got {count}");
    let (mut out, last) = (frame.allocate(T::DTYPE, &[count as usize])?, count as usize - 1);
    let (values, step) = (out.values_mut::<T>()?, (stop - start).over(last as f64));
    values.iter_mut().enumerate().for_each(|(index, value)| *value = start + step * index.as_());
    values[last] = stop;
    values[0] = start;
    frame.finish(out)
}

impl Primitive for LinSpace {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let count = operands[2].elements().and_then(|count| count.first().copied());
        results[0].set_shape([count.filter(|count| count.is_size()).unwrap_or(Dim::UNKNOWN)])
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let dtype = cx.operand_types[0];
        dispatch!(dtype, [f32, f64], T => Ok(Kernel::new(spaced_evenly::<T>)),
            _ => bail!(Unimplemented, "{dtype} is not supported"))
    }
}

op! {
    /// Has a row of coordinates for each axis.
    primitive tf.UnravelIndex(indices: Tidx, dims: Tidx) -> (output: Tidx);
}

impl Primitive for UnravelIndex {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([operands[1].dims()?, operands[0].dims()?].concat())
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let dtype = cx.operand_types[0];
        let limit = if dtype == DType::I32 { i32::MAX.into() } else { i64::MAX };
        Ok(Kernel::new(move |frame| {
            let (flat, dims) =
                (require_flat(frame.input(0), "indices")?, require_rank(frame.input(1), 1, "dims")?);
            let (shape, indices, dims) =
                ([dims.shape(), flat.shape()].concat(), integers(flat)?, integers(dims)?);
            let count = dims.iter().try_fold(1_i64, |count, &dim| count.checked_mul(dim).filter(|_| dim > 0));
            let Some(mut count) = count.filter(|&count| count <= limit) else {
                bail!("dims {dims:?} must be positive, and their product must fit {dtype}")
            };
            let Some(largest) = indices.iter().max() else { bail!("indices cannot be empty") };
            ensure!(*largest < count, "index {largest} lies outside dims {dims:?}");
            let mut out = frame.allocate(DType::I64, &shape)?;
            for (row, dim) in out.values_mut::<i64>()?.chunks_exact_mut(indices.len()).zip(dims) {
                row.iter_mut()
                    .zip(&indices)
                    .for_each(|(coordinate, index)| *coordinate = index % count / (count / dim));
                count /= dim;
            }
            frame.finish(integer_tensor(dtype, &shape, out.values()?)?)
        }))
    }
}

/// Where each letter of one format stands in another.
fn positions(letters: &[u8], within: &[u8]) -> Integers {
    letters
        .iter()
        .filter_map(|letter| Some(within.iter().position(|other| other == letter)? as i64))
        .collect()
}

fn check_formats(source: &str, target: &str) -> Result<()> {
    let [a, b] = [source, target].map(|format| {
        let mut letters = format.as_bytes().to_vec();
        letters.sort_unstable();
        letters
    });
    ensure!(
        a == b && matches!(a.len(), 4 | 5),
        "{source:?} and {target:?} must order the same 4 or 5 letters"
    );
    Ok(())
}

formulas! {
    DataFormatDimMap(x: T) -> (y: T)
        attrs { src_format: String = "NHWC".into(), dst_format: String = "NCHW".into() } = |op, b| {
        check_formats(&op.src_format, &op.dst_format)?;
        let axes = positions(op.src_format.as_bytes(), op.dst_format.as_bytes());
        let table = b.constant(integer_tensor(b.dtype(x), &[axes.len()], &axes)?);
        let operands = [table, b.apply_scalar(To::FloorMod, x, axes.len() as f64)?, b.integer(0)];
        b.op(GatherV2 { batch_dims: 0 }, &operands)
    };
}

op! {
    /// Reorders an entry or a pair for each axis, or for each spatial axis.
    primitive tf.DataFormatVecPermute(x: T) -> (y: T);
    attrs { src_format: String = "NHWC".into(), dst_format: String = "NCHW".into() }
}

impl Primitive for DataFormatVecPermute {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        check_formats(&self.src_format, &self.dst_format)?;
        let formats = [&self.dst_format, &self.src_format].map(|format| format.as_bytes());
        let spatial = &b"DHW"[5 - self.src_format.len()..];
        let parts = formats
            .map(|format| Vec::from_iter(format.iter().copied().filter(|letter| spatial.contains(letter))));
        let mut orders = vec![positions(formats[0], formats[1])];
        orders.extend((parts[0].len() == spatial.len()).then(|| positions(&parts[0], &parts[1])));
        Ok(Kernel::new(move |frame| {
            let x = frame.input(0);
            let order =
                orders.iter().find(|order| matches!(*x.shape(), [len] | [len, 2] if len == order.len()));
            let Some(order) = order else {
                bail!("shape {:?} does not suit format {}", x.shape(), self.src_format)
            };
            let (values, width) = (integers(x)?, usize::product(&x.shape()[1..]));
            let moved: Integers =
                order.iter().flat_map(|&at| &values[at as usize * width..][..width]).copied().collect();
            frame.finish(integer_tensor(x.dtype(), x.shape(), &moved)?)
        }))
    }
}

family!(LinSpace, UnravelIndex, DataFormatDimMap, DataFormatVecPermute);
