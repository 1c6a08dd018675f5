//! What ops that follow indices share: reading indices, moving rows, and parts of shape rules.

use std::cmp::Ordering;
use std::iter;
use std::ops::{Deref, Range};

use runtime::{Frame, Kernel};
use tensor::{DType, Result, Shape, Tensor, bail, dispatch, ensure, error};

use crate::framework::layout::mix;
use crate::framework::operand::{Integers, integer, integers, require_rank};
use crate::{Dim, Fact};

/// A kernel that returns its results.
pub fn kernel<R: IntoIterator<Item = Tensor>>(
    run: impl Fn(&Frame) -> Result<R> + Send + Sync + 'static,
) -> Result<Kernel> {
    Ok(Kernel::new(move |frame| frame.finish_all(run(frame)?)))
}

pub fn unsupported<T>(dtype: DType) -> Result<T> {
    bail!(Unimplemented, "{dtype} elements are not supported")
}

/// The elements of an integer tensor, which are copied only if they are not `int64`.
pub enum Indices<'a> {
    Borrowed(&'a [i64]),
    Widened(Integers),
}

impl<'a> Indices<'a> {
    #[inline]
    pub fn of(tensor: &'a Tensor) -> Result<Self> {
        match tensor.dtype() {
            DType::I64 => tensor.values().map(Self::Borrowed),
            _ => integers(tensor).map(Self::Widened),
        }
    }

    #[inline]
    pub fn vector(tensor: &'a Tensor, name: &str) -> Result<Self> {
        Self::of(require_rank(tensor, 1, name)?)
    }
}

impl Deref for Indices<'_> {
    type Target = [i64];

    #[inline]
    fn deref(&self) -> &[i64] {
        match self {
            Self::Borrowed(indices) => indices,
            Self::Widened(indices) => indices,
        }
    }
}

/// Refuses an index outside `0..bound`.
pub fn check_range(indices: &[i64], bound: usize, name: &str) -> Result<()> {
    match indices.iter().position(|&index| index as u64 >= bound as u64) {
        Some(at) => bail!("{name}[{at}] = {} is not in [0, {bound})", indices[at]),
        None => Ok(()),
    }
}

/// A scalar operand that cannot be negative.
pub fn count(tensor: &Tensor, name: &str) -> Result<usize> {
    let value = integer(require_rank(tensor, 0, name)?)?;
    value.try_into().map_err(|_| error!(InvalidArgument, "{name} cannot be negative, got {value}"))
}

/// The number of rows, and the shape of each.
#[inline]
pub fn split_rows<'a>(tensor: &'a Tensor, name: &str) -> Result<(usize, &'a [usize])> {
    let (rows, row) =
        tensor.shape().split_first().ok_or_else(|| error!(InvalidArgument, "{name} cannot be a scalar"))?;
    Ok((*rows, row))
}

/// The axes of `data` after those that it shares with `ids`.
pub fn shape_after<'a>(data: &'a Tensor, ids: &Tensor, name: &str) -> Result<&'a [usize]> {
    let (data, ids) = (data.shape(), ids.shape());
    data.strip_prefix(ids).ok_or_else(|| {
        error!(InvalidArgument, "data of shape {data:?} must start with the shape of {name}, {ids:?}")
    })
}

#[inline]
pub fn stacked(rows: usize, row: &[usize]) -> Shape {
    let mut shape = Shape::from_slice(&[rows]);
    shape.extend_from_slice(row);
    shape
}

/// An `int64` tensor of as many `values` as it has elements.
#[inline]
pub fn collect(frame: &Frame, shape: &[usize], values: impl IntoIterator<Item = i64>) -> Result<Tensor> {
    let mut out = frame.allocate(DType::I64, shape)?;
    out.values_mut()?.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
    Ok(out)
}

/// An `int64` tensor in the integer type that an op is asked for.
pub fn narrowed(frame: &Frame, wide: Tensor, dtype: DType) -> Result<Tensor> {
    if dtype == DType::I64 {
        return Ok(wide);
    }
    let mut out = frame.allocate(dtype, wide.shape())?;
    dispatch!(dtype, [i16, i32],
        T => for (slot, &value) in out.values_mut::<T>()?.iter_mut().zip(wide.values::<i64>()?) {
            *slot = value.try_into().map_err(|_| error!(InvalidArgument, "{value} does not fit {dtype}"))?;
        },
        _ => bail!("indices cannot be {dtype}"));
    frame.release(wide);
    Ok(out)
}

pub fn zeros(frame: &Frame, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let mut out = frame.allocate(dtype, shape)?;
    out.bytes_mut().fill(0);
    Ok(out)
}

/// Copies rows of `size` bytes, given as pairs of a row of `out` and one of `source`.
#[inline(always)]
pub fn move_rows(out: &mut [u8], source: &[u8], size: usize, moves: impl Iterator<Item = (usize, usize)>) {
    for (to, from) in moves {
        match size {
            4 => out[to * 4..][..4].copy_from_slice(&source[from * 4..][..4]),
            8 => out[to * 8..][..8].copy_from_slice(&source[from * 8..][..8]),
            16 => out[to * 16..][..16].copy_from_slice(&source[from * 16..][..16]),
            _ => out[to * size..][..size].copy_from_slice(&source[from * size..][..size]),
        }
    }
}

/// The given rows of a tensor that is no scalar. They must exist.
pub fn take_rows(frame: &Frame, source: &Tensor, rows: &[usize]) -> Result<Tensor> {
    let row = &source.shape()[1..];
    let mut out = frame.allocate_like(source, &stacked(rows.len(), row))?;
    let size = row.iter().product::<usize>().saturating_mul(source.dtype().size());
    move_rows(out.bytes_mut(), source.bytes(), size, rows.iter().copied().enumerate());
    Ok(out)
}

/// Fills `out` with whole copies of `pattern`.
pub fn repeat(out: &mut [u8], pattern: &[u8]) {
    if out.is_empty() || pattern.iter().all(|&byte| byte == 0) {
        return out.fill(0);
    }
    out[..pattern.len()].copy_from_slice(pattern);
    let mut done = pattern.len();
    while done < out.len() {
        let more = done.min(out.len() - done);
        out.copy_within(..more, done);
        done += more;
    }
}

/// Writes to the bytes of a result, given those of the values.
type Place<'a> = &'a mut dyn FnMut(&mut [u8], &[u8]) -> Result<()>;

/// A tensor of copies of `filler`, over which `place` then moves some of the bytes of `values`.
pub fn over_filler(
    frame: &Frame,
    shape: &[usize],
    values: &Tensor,
    filler: &Tensor,
    place: Place,
) -> Result<Tensor> {
    let mut build = |values: &Tensor, filler: &[u8]| {
        let mut out = frame.allocate_like(values, shape)?;
        repeat(out.bytes_mut(), filler);
        place(out.bytes_mut(), values.bytes())?;
        Ok(out)
    };
    // An empty string needs no text, so that of the values is not copied.
    if filler.dtype() == DType::String && filler.strings()?.all(<[u8]>::is_empty) {
        return build(values, &[]);
    }
    mix(&[values, filler], |both| build(both[0], both[1].bytes()))
}

/// Splits `0..count` into the longest runs whose neighbours are `alike`.
pub fn runs(count: usize, alike: impl Fn(usize, usize) -> bool) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    iter::from_fn(move || {
        let start = end;
        end = (start + 1..count).find(|&at| !alike(at - 1, at)).unwrap_or(count);
        (start < count).then_some(start..end)
    })
}

/// Walks two sorted lists of the given lengths together. Each step has a position in one, or in both.
pub fn merged(
    lengths: [usize; 2],
    compare: impl Fn(usize, usize) -> Ordering,
) -> impl Iterator<Item = [Option<usize>; 2]> {
    let (mut a, mut b) = (0, 0);
    iter::from_fn(move || {
        let order = match (a < lengths[0], b < lengths[1]) {
            (true, true) => compare(a, b),
            (true, false) => Ordering::Less,
            (false, true) => Ordering::Greater,
            (false, false) => return None,
        };
        let step = [order.is_le().then_some(a), order.is_ge().then_some(b)];
        (a, b) = (a + usize::from(order.is_le()), b + usize::from(order.is_ge()));
        Some(step)
    })
}

/// Refuses row splits that do not rise from zero, or that end elsewhere than at `end`.
pub fn check_splits(splits: &[i64], end: Option<usize>) -> Result<()> {
    ensure!(
        splits.first() == Some(&0),
        "row splits must start with 0, got {:?}",
        &splits[..splits.len().min(1)]
    );
    if let Some(pair) = splits.windows(2).find(|pair| pair[0] > pair[1]) {
        bail!("row splits must not decrease, but {} follows {}", pair[1], pair[0]);
    }
    let last = splits[splits.len() - 1] as usize;
    match end {
        Some(end) if end != last => bail!("row splits must end with the number of values, {end}, got {last}"),
        _ => Ok(()),
    }
}

/// The size of an axis, as far as it is known.
pub fn dim(fact: &Fact, axis: usize) -> Dim {
    fact.dims().and_then(|dims| dims.get(axis)).copied().unwrap_or(Dim::UNKNOWN)
}

/// An element of an integer tensor as the size of an axis.
pub fn as_size(element: Dim) -> Dim {
    if element.is_size() { element } else { Dim::UNKNOWN }
}

/// The size that a scalar operand states, as far as it is known.
pub fn stated(fact: &Fact) -> Dim {
    fact.elements().and_then(|elements| elements.first().copied()).map_or(Dim::UNKNOWN, as_size)
}

/// Gives `result` this many rows, each shaped like the axes of `like` from `skipped` on.
pub fn set_rows(result: &mut Fact, rows: Dim, like: &Fact, skipped: usize) -> Option<()> {
    result.set_shape(iter::once(rows).chain(like.dims()?.get(skipped..)?.iter().copied()))
}
