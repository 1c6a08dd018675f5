//! The values of one feature over a batch of examples, and the tensors that they are laid out as.

use std::ops::Range;

use tensor::{DType, Result, Shape, Tensor, bail, element_count, ensure, error};

use super::wire::{self, FIRST};
use crate::families::strings::column::{longest_row, offsets_tensor, sparse_matrix};

/// Reused from feature to feature. Only the list of the feature's type has values.
#[derive(Default)]
pub struct Column<'a> {
    floats: Vec<f32>,
    integers: Vec<i64>,
    /// These lie in the serialized examples.
    strings: Vec<&'a [u8]>,
    /// Where the values of each `Feature` message start, and then where the last end.
    pub splits: Vec<usize>,
    /// The same for the rows of each `FeatureList` message.
    pub list_splits: Vec<usize>,
}

impl<'a> Column<'a> {
    pub fn clear(&mut self) {
        self.floats.clear();
        self.integers.clear();
        self.strings.clear();
        for splits in [&mut self.splits, &mut self.list_splits] {
            splits.clear();
            splits.push(0);
        }
    }

    #[inline]
    fn len(&self) -> usize {
        self.floats.len() + self.integers.len() + self.strings.len()
    }

    /// Adds a row with the values of a `Feature` message, and gives their number.
    #[inline(always)]
    pub fn add(&mut self, dtype: DType, mut feature: &'a [u8]) -> Result<usize> {
        let before = self.len();
        if let Some(tag) = feature.split_off_first() {
            let found = match tag {
                0x0A => DType::String,
                0x12 => DType::F32,
                0x1A => DType::I64,
                _ => bail!("its values are of no known type"),
            };
            ensure!(found == dtype, "it has {found} values, but {dtype} ones are expected");
            let added = wire::delimited(&mut feature).and_then(|list| self.add_list(dtype, list));
            added.ok_or_else(|| error!(InvalidArgument, "its values are malformed"))?;
        }
        self.splits.push(self.len());
        Ok(self.len() - before)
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
        let shape = [self.len()];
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
        let mut indices = Vec::with_capacity(3 * self.len());
        for (rows, example) in lists.windows(2).zip(0..) {
            for (values, row) in self.splits[rows[0]..=rows[1]].windows(2).zip(0..) {
                for column in 0..(values[1] - values[0]) as i64 {
                    indices.extend_from_slice(&[example, row, column][dropped..]);
                }
            }
        }
        let shape = &[lists.len() - 1, longest_row(lists), longest_row(&self.splits)][dropped..];
        Ok([Tensor::new(&[self.len(), shape.len()], &indices)?, offsets_tensor(DType::I64, shape)?])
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
