//! What kernels on strings share: loops over a tensor's strings, on several threads, and rows of results.

use std::ops::{Deref, Range};
use std::sync::OnceLock;

use ir::Attribute;
use kernels::{Isa, Threads};
use runtime::Frame;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tensor::memory::Reservation;
use tensor::{DType, Element, Result, StringsBuilder, Tensor, ensure, error};

use crate::families::repeat::broadcast;
use crate::families::rows::check_splits;
use crate::framework::layout;
use crate::framework::operand::{integer_tensor, integers, require_rank};
use crate::{AttributeValue, Dim, Extent, Fact};

/// Work that is shorter than this does not pay for merging its results with those of another thread.
const MIN_PART_NANOS: usize = 10_000;

/// A string attribute that need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Text(pub Vec<u8>);

impl AttributeValue for Text {
    fn read(attribute: &Attribute) -> Option<Self> {
        if let Attribute::String(bytes) = attribute { Some(Self(bytes.to_vec())) } else { None }
    }

    fn write(&self) -> Attribute {
        Attribute::string(&self.0)
    }
}

impl Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// The string in a scalar operand, which an error calls `name`.
pub fn scalar_string<'a>(tensor: &'a Tensor, name: &str) -> Result<&'a [u8]> {
    Ok(require_rank(tensor, 0, name)?.indexed_strings()?.get(0))
}

/// The start of a string, in quotes, for an error.
pub fn quoted(string: &[u8]) -> String {
    const SHOWN: usize = 100;
    let rest = if string.len() > SHOWN { "..." } else { "" };
    format!("\"{}{rest}\"", string[..string.len().min(SHOWN)].escape_ascii())
}

/// C's `isspace`, which unlike Rust's counts the vertical tab.
pub fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

pub fn trim_start(string: &[u8]) -> &[u8] {
    &string[string.iter().take_while(|byte| is_space(byte)).count()..]
}

pub fn trim(string: &[u8]) -> &[u8] {
    let string = trim_start(string);
    &string[..string.len() - string.iter().rev().take_while(|byte| is_space(byte)).count()]
}

/// What C code sees of a string.
pub fn until_nul(string: &[u8]) -> &[u8] {
    &string[..memchr::memchr(0, string).unwrap_or(string.len())]
}

/// Whether a byte of UTF-8 continues a character.
pub fn is_trailing(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}

/// The shape rule of an op that makes one element of each.
pub fn same_shape(operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
    results.iter_mut().for_each(|result| result.shape.clone_from(&operands[0].shape));
    Some(())
}

/// The shape rule of the indices, values and shape of a sparse tensor.
pub fn sparse_shapes([indices, values, shape]: [&mut Fact; 3], rank: usize) -> Option<()> {
    indices.set_shape([Dim::UNKNOWN, Dim::of(rank)]);
    values.set_rank(1);
    shape.set_shape([Dim::of(rank)])
}

/// Estimates the time for all strings of a tensor from a few of them.
pub fn nanos(strings: &Tensor, per_string: usize, per_byte: usize) -> Result<usize> {
    const SAMPLES: usize = 4;
    let (count, strings) = (strings.len(), strings.indexed_strings()?);
    if count < 2 {
        return Ok(0);
    }
    let bytes: usize = (0..SAMPLES).map(|sample| strings.get(sample * count / SAMPLES).len()).sum();
    Ok(count.saturating_mul(per_string + per_byte * bytes / SAMPLES))
}

/// The results of `task` on consecutive ranges that make up `0..count`. There is at least one.
pub fn in_parts<R: Send + Sync>(
    threads: Threads,
    count: usize,
    nanos: usize,
    task: impl Fn(Range<usize>) -> Result<R> + Sync,
) -> Result<SmallVec<[R; 1]>> {
    let worthwhile = (nanos / MIN_PART_NANOS).min(count);
    if worthwhile < 2 || threads.count() == 1 {
        return Ok(SmallVec::from_buf([task(0..count)?]));
    }
    let parts = worthwhile.min(2 * threads.count());
    let results: Vec<_> = (0..parts).map(|_| OnceLock::new()).collect();
    threads.for_each(parts, |part| {
        results[part].get_or_init(|| task(part * count / parts..(part + 1) * count / parts));
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// A string tensor, each element of which `write` appends to a text, given its flat index.
pub fn build(
    frame: &Frame,
    shape: &[usize],
    nanos: usize,
    write: impl Fn(usize, &mut Vec<u8>) -> Result<()> + Sync,
) -> Result<Tensor> {
    // A result that is too large is refused before any of it is made.
    let count = frame.allocate(DType::U64, shape).map(|spans| (spans.len(), frame.release(spans)))?.0;
    let mut parts = in_parts(frame.threads, count, nanos, |range| {
        let mut builder = StringsBuilder::default();
        for index in range.clone() {
            write(index, &mut builder.text)?;
            builder.end_string();
            builder.check_size()?;
        }
        builder.finish(&[range.len()])
    })?;
    if parts.len() == 1 {
        return parts.remove(0).reshape(shape);
    }
    layout::join(frame, &Vec::from_iter(&parts), 0, shape)
}

/// Makes room for `more` bytes in a string that can dwarf its operands, unless no tensor or no memory can hold it.
#[inline]
pub fn make_room(text: &mut Vec<u8>, more: usize) -> Result<()> {
    /// For the brackets and digits that are written between two calls.
    const SPARE: usize = 1 << 10;
    const ALWAYS_FITS: usize = 1 << 16;

    #[cold]
    fn grow(text: &mut Vec<u8>, len: usize) -> Result<()> {
        ensure!(u32::try_from(len).is_ok(), ResourceExhausted, "a string is over the limit of 4 GiB");
        Reservation::new(2 * len)?;
        text.try_reserve(len - text.len())
            .map_err(|_| error!(ResourceExhausted, "cannot allocate a string of {len} bytes"))
    }

    let len = text.len() + more + SPARE;
    if len > text.capacity().max(ALWAYS_FITS) { grow(text, len) } else { Ok(()) }
}

/// Adds to a string after [`make_room`].
#[inline]
pub fn append(text: &mut Vec<u8>, part: &[u8]) -> Result<()> {
    make_room(text, part.len()).map(|()| text.extend_from_slice(part))
}

/// Finishes a kernel that makes a new string of each string in its first operand.
pub fn map_strings(
    frame: &mut Frame,
    nanos_per_byte: usize,
    write: impl Fn(&[u8], &mut Vec<u8>) -> Result<()> + Sync,
) -> Result<()> {
    let (input, strings) = (frame.input(0), frame.input(0).indexed_strings()?);
    let nanos = nanos(input, 0, nanos_per_byte)?;
    frame.finish(build(frame, input.shape(), nanos, |index, text| write(strings.get(index), text))?)
}

/// A tensor of what `value` gives for each string of the first operand.
pub fn map_values<T: Element>(
    frame: &Frame,
    nanos_per_string: usize,
    value: impl Fn(&[u8]) -> T + Sync,
) -> Result<Tensor> {
    let (input, strings) = (frame.input(0), frame.input(0).indexed_strings()?);
    let mut out = frame.allocate(T::DTYPE, input.shape())?;
    frame.threads.for_each_chunk(out.values_mut()?, 16, input.len() * nanos_per_string, |first, chunk| {
        chunk.iter_mut().zip(first..).for_each(|(out, index)| *out = value(strings.get(index)));
    });
    Ok(out)
}

/// An operand broadcast to `shape`. One of a single element stays as it is: see [`spread_index`].
pub fn spread(frame: &Frame, isa: Isa, operand: &Tensor, shape: &[usize]) -> Result<Tensor> {
    if operand.len() == 1 || operand.shape() == shape {
        return Ok(operand.clone());
    }
    broadcast(frame, isa, operand.clone(), shape)
}

/// Where a tensor from [`spread`] has the element for a flat index of the result.
#[inline]
pub fn spread_index(operand: &Tensor, index: usize) -> usize {
    index.min(operand.len() - 1)
}

/// The offsets at which rows start, and then the end of the last, which must be `count`.
pub fn row_splits(splits: &Tensor, count: usize) -> Result<Vec<usize>> {
    let splits = integers(splits)?;
    check_splits(&splits, Some(count))?;
    Ok(splits.iter().map(|&split| split as usize).collect())
}

/// An `int32` or `int64` vector.
pub fn offsets_tensor(dtype: DType, offsets: &[usize]) -> Result<Tensor> {
    let offsets: SmallVec<[i64; 8]> = offsets.iter().map(|&offset| offset as i64).collect();
    integer_tensor(dtype, &[offsets.len()], &offsets)
}

pub fn longest_row(splits: &[usize]) -> usize {
    splits.windows(2).map(|row| row[1] - row[0]).max().unwrap_or(0)
}

/// The indices and the shape of the sparse matrix whose rows are filled from the left.
pub fn sparse_matrix(splits: &[usize]) -> Result<[Tensor; 2]> {
    let mut indices = Tensor::zeros(DType::I64, &[splits[splits.len() - 1], 2])?;
    let pairs = indices.values_mut::<i64>()?.as_chunks_mut().0;
    for (bounds, row) in splits.windows(2).zip(0..) {
        pairs[bounds[0]..bounds[1]].iter_mut().zip(0..).for_each(|(pair, column)| *pair = [row, column]);
    }
    Ok([indices, Tensor::new(&[2], &[splits.len() as i64 - 1, longest_row(splits) as i64])?])
}
