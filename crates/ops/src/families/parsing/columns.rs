//! The values of one feature over a batch of examples, and the tensors that they are laid out as.

use std::ops::Range;

use tensor::{DType, Error, Result, Shape, Tensor, bail, dispatch, element_count, error};

use super::wire::{self, FIRST};
use crate::families::strings::column::{longest_row, offsets_tensor, sparse_matrix};

/// Holds one feature, or several one after another. Each adds to the list of its type.
#[derive(Default)]
pub struct Column<'a> {
    pub floats: Vec<f32>,
    pub integers: Vec<i64>,
    /// These lie in the serialized examples.
    pub strings: Vec<&'a [u8]>,
    /// Where the values of each `Feature` message start, and then where the last end.
    pub splits: Vec<usize>,
    /// The same for the rows of each `FeatureList` message.
    pub list_splits: Vec<usize>,
    /// Where the last feature starts in its list. Its splits count from there.
    pub start: usize,
}

impl<'a> Column<'a> {
    pub fn clear(&mut self) {
        self.floats.clear();
        self.integers.clear();
        self.strings.clear();
        self.splits.clear();
        self.list_splits.clear();
    }

    /// The length of the list of this type.
    #[inline(always)]
    pub fn len(&self, dtype: DType) -> usize {
        match dtype {
            DType::F32 => self.floats.len(),
            DType::String => self.strings.len(),
            _ => self.integers.len(),
        }
    }

    /// Starts another feature.
    #[inline]
    pub fn begin(&mut self, dtype: DType) {
        self.start = self.len(dtype);
        self.splits.push(0);
    }

    #[inline(always)]
    pub fn end_row(&mut self, dtype: DType) {
        self.splits.push(self.len(dtype) - self.start);
    }

    /// Adds some elements of a tensor to the list of their type.
    #[inline]
    pub fn extend(&mut self, tensor: &'a Tensor, ranges: impl Iterator<Item = Range<usize>>) -> Result<()> {
        match tensor.dtype() {
            DType::F32 => {
                let values = tensor.values::<f32>()?;
                ranges.for_each(|range| self.floats.extend(range.map(|at| values[at])));
            }
            DType::String => {
                let strings = tensor.indexed_strings()?;
                ranges.for_each(|range| self.strings.extend(range.map(|at| strings.get(at))));
            }
            dtype => dispatch!(dtype, [i32, i64],
                T => {
                    let values = tensor.values::<T>()?;
                    ranges.for_each(|range| self.integers.extend(range.map(|at| Into::<i64>::into(values[at]))));
                },
                _ => bail!("a feature cannot be {dtype}")),
        }
        Ok(())
    }

    /// Adds a row with the values of a `Feature` message, and gives their number.
    #[inline(always)]
    pub fn add(&mut self, dtype: DType, mut feature: &'a [u8]) -> Result<usize> {
        let before = self.len(dtype);
        if let Some(&tag) = feature.split_off_first() {
            let list = (type_of(tag) == Some(dtype)).then(|| wire::delimited(&mut feature)).flatten();
            if list.and_then(|list| self.add_list(dtype, list)).is_none() {
                return Err(refusal(tag, dtype));
            }
        }
        self.end_row(dtype);
        Ok(self.len(dtype) - before)
    }

    #[inline(always)]
    fn add_list(&mut self, dtype: DType, mut list: &'a [u8]) -> Option<()> {
        const LONE_FLOAT: u8 = 0x0D;
        const LONE_INTEGER: u8 = 0x08;
        while let Some(&tag) = list.split_off_first() {
            match (tag, dtype) {
                (FIRST, DType::String) => self.strings.push(wire::delimited(&mut list)?),
                (FIRST, DType::F32) => {
                    let packed = wire::delimited(&mut list)?.as_chunks().0;
                    match *packed {
                        [only] => self.floats.push(f32::from_le_bytes(only)),
                        _ => self.floats.extend(packed.iter().copied().map(f32::from_le_bytes)),
                    }
                }
                (FIRST, _) => {
                    let mut packed = wire::delimited(&mut list)?;
                    while !packed.is_empty() {
                        self.integers.push(wire::varint(&mut packed)? as i64);
                    }
                }
                (LONE_FLOAT, DType::F32) => {
                    self.floats.push(f32::from_le_bytes(*list.split_off(..4)?.first_chunk()?))
                }
                (LONE_INTEGER, DType::I64) => self.integers.push(wire::varint(&mut list)? as i64),
                _ => return None,
            }
        }
        Some(())
    }

    /// All values. Strings share the text of `serialized`.
    pub fn values(&self, dtype: DType, serialized: &Tensor) -> Result<Tensor> {
        let shape = [self.len(dtype)];
        match dtype {
            DType::F32 => Tensor::new(&shape, &self.floats),
            DType::I64 => Tensor::new(&shape, &self.integers),
            _ => serialized.substrings(&shape, &self.strings),
        }
    }

    /// The indices and the shape of the values as a sparse tensor. A lone example has no batch axis.
    pub fn sparse(&self, has_lists: bool, is_batch: bool) -> Result<[Tensor; 2]> {
        if is_batch && !has_lists {
            return sparse_matrix(&self.splits);
        }
        let lists = if has_lists { &self.list_splits[..] } else { &[0, 1] };
        let dropped = usize::from(!is_batch) + usize::from(!has_lists);
        let count = self.splits[self.splits.len() - 1];
        let mut indices = Vec::with_capacity(3 * count);
        for (rows, example) in lists.windows(2).zip(0..) {
            for (values, row) in self.splits[rows[0]..=rows[1]].windows(2).zip(0..) {
                for column in 0..(values[1] - values[0]) as i64 {
                    indices.extend_from_slice(&[example, row, column][dropped..]);
                }
            }
        }
        let shape = &[lists.len() - 1, longest_row(lists), longest_row(&self.splits)][dropped..];
        Ok([Tensor::new(&[count, shape.len()], &indices)?, offsets_tensor(DType::I64, shape)?])
    }
}

/// The type of the list in this field of a `Feature` message.
#[inline(always)]
fn type_of(tag: u8) -> Option<DType> {
    match tag {
        0x0A => Some(DType::String),
        0x12 => Some(DType::F32),
        0x1A => Some(DType::I64),
        _ => None,
    }
}

#[cold]
fn refusal(tag: u8, expected: DType) -> Error {
    match type_of(tag) {
        None => error!(InvalidArgument, "its values are of no known type"),
        Some(found) if found == expected => error!(InvalidArgument, "its values are malformed"),
        Some(found) => error!(InvalidArgument, "it has {found} values, but {expected} ones are expected"),
    }
}

/// Lays `values` out as `shape`, which has one block for each of `blocks`. A block that is too short goes on
/// with the elements of `padding` at the same places, which is a whole block or one element.
pub fn pad(
    values: Tensor,
    blocks: impl ExactSizeIterator<Item = Range<usize>>,
    shape: &Shape,
    padding: &Tensor,
) -> Result<Tensor> {
    let count = element_count(shape)?;
    if count == values.len() {
        return values.reshape(shape);
    }
    let (dtype, width) = (values.dtype(), count / blocks.len());
    let mut out = Tensor::zeros(dtype, shape)?;
    if dtype == DType::String {
        let (values, fillers) = (values.indexed_strings()?, padding.indexed_strings()?);
        let strings = blocks.flat_map(|block| {
            let missing = (block.len()..width).map(move |at| fillers.get(at % padding.len()));
            block.map(move |at| values.get(at)).chain(missing)
        });
        return Tensor::from_strings(shape, strings);
    }
    let (size, values, padding) = (dtype.size(), values.bytes(), padding.bytes());
    for (out, block) in out.bytes_mut().chunks_exact_mut(width * size).zip(blocks) {
        let (head, tail) = out.split_at_mut(block.len() * size);
        head.copy_from_slice(&values[block.start * size..block.end * size]);
        tail.chunks_exact_mut(padding.len().max(1)).for_each(|tail| tail.copy_from_slice(padding));
    }
    Ok(out)
}
