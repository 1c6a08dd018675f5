//! Makes the columns of a band of rows.

use std::ops::Range;

use smallvec::SmallVec;
use tensor::{DType, Result, Tensor, bail, ensure};

use super::program::{Blank, Overflow, Step};
use crate::families::hashing::bucketize;
use crate::families::hashing::fingerprint::{combine, fingerprint};
use crate::families::parsing::columns::Column as Lists;
use crate::families::parsing::parser::{Batch, Place};
use crate::families::state::tables::Table;

/// The most values that a band's crosses may have.
const MAX_CROSSED: usize = 1 << 31;

/// Where a column lies in the lists of a [`Band`].
#[derive(Clone, Copy)]
struct Column {
    dtype: DType,
    splits: usize,
    start: usize,
    end: usize,
}

/// Some rows of the batch, whose columns stay in the cache of the thread that makes and uses them.
pub struct Band<'a> {
    pub operands: &'a [&'a Tensor],
    pub rows: Range<usize>,
    examples: Option<&'a Batch<'a>>,
    places: Vec<Place>,
    lists: Lists<'a>,
    columns: Vec<Column>,
}

/// The number of elements in each row of a tensor.
#[inline]
pub fn row_length(tensor: &Tensor) -> usize {
    tensor.shape().iter().skip(1).product()
}

impl<'a> Band<'a> {
    /// Has room for about a value for each of so many `steps` and `rows`.
    pub fn new(
        operands: &'a [&'a Tensor],
        examples: Option<&'a Batch<'a>>,
        steps: usize,
        rows: usize,
    ) -> Self {
        let mut lists = Lists::default();
        lists.splits.reserve(steps * (rows + 1));
        lists.integers.reserve(2 * steps * rows);
        if examples.is_some() {
            lists.strings.reserve(steps * rows);
            lists.floats.reserve(steps * rows / 2);
        }
        Self { operands, rows: 0..0, examples, places: Vec::new(), lists, columns: Vec::with_capacity(steps) }
    }

    pub fn load(&mut self, rows: Range<usize>, steps: &[Step]) -> Result<()> {
        self.lists.clear();
        self.columns.clear();
        if let Some(examples) = self.examples {
            self.places.resize(rows.len() * examples.width(), [0, 0]);
            examples.locate(rows.start, &mut self.places)?;
        }
        self.rows = rows;
        for step in steps {
            let column = self.make(step)?;
            self.columns.push(column);
        }
        Ok(())
    }

    #[inline]
    pub fn splits(&self, column: usize) -> &[usize] {
        &self.lists.splits[self.columns[column].splits..][..=self.rows.len()]
    }

    #[inline]
    fn range(&self, column: usize, expected: DType) -> Result<Range<usize>> {
        let Column { dtype, start, end, .. } = self.columns[column];
        ensure!(dtype == expected, "expected a column of {expected}, got {dtype}");
        Ok(start..end)
    }

    #[inline]
    pub fn integers(&self, column: usize) -> Result<&[i64]> {
        Ok(&self.lists.integers[self.range(column, DType::I64)?])
    }

    #[inline]
    pub fn floats(&self, column: usize) -> Result<&[f32]> {
        Ok(&self.lists.floats[self.range(column, DType::F32)?])
    }

    /// The column whose rows were added last.
    #[inline]
    fn last(&self, dtype: DType) -> Column {
        let (lists, dtype) = (&self.lists, if dtype == DType::I32 { DType::I64 } else { dtype });
        Column {
            dtype,
            splits: lists.splits.len() - self.rows.len() - 1,
            start: lists.start,
            end: lists.len(dtype),
        }
    }

    /// The integers that were added last, one for each value of `column`.
    #[inline]
    fn mapped(&self, column: usize) -> Column {
        let (Column { splits, start, end, .. }, len) = (self.columns[column], self.lists.integers.len());
        Column { dtype: DType::I64, splits, start: len - (end - start), end: len }
    }

    #[inline]
    fn make(&mut self, step: &Step) -> Result<Column> {
        let (operands, rows) = (self.operands, self.rows.clone());
        Ok(match *step {
            Step::Parsed(feature) => {
                let Some(examples) = self.examples else { bail!("there are no examples") };
                let dtype = examples.read(feature, rows.start, &self.places, &mut self.lists)?;
                self.last(dtype)
            }
            Step::Dense { values, ref part } => {
                let (values, length) = (operands[values], row_length(operands[values]));
                let Range { start, end } = part.clone().unwrap_or(0..length);
                ensure!(start <= end && end <= length, "shape {:?} has no columns {part:?}", values.shape());
                self.lists.begin(values.dtype());
                self.lists.splits.extend((1..rows.len() + 1).map(|row| row * (end - start)));
                self.lists.extend(values, rows.map(|row| row * length + start..row * length + end))?;
                self.last(values.dtype())
            }
            Step::Sparse { indices, values, .. } => {
                let (rank, indices) =
                    (row_length(operands[indices]).max(1), operands[indices].values::<i64>()?);
                let row_of = |entry: usize| indices.get(entry * rank).map_or(usize::MAX, |&row| row as usize);
                // A search for the first entry of the band.
                let mut end = 0;
                for step in (0..=(indices.len() + 1).ilog2()).rev().map(|power| 1 << power) {
                    end += if row_of(end + step - 1) < rows.start { step } else { 0 };
                }
                let (first, values) = (end, operands[values]);
                self.lists.begin(values.dtype());
                self.lists.splits.extend(rows.map(|row| {
                    end += (end..).take_while(|&entry| row_of(entry) <= row).count();
                    end - first
                }));
                ensure!(end <= values.len(), "{end} entries need as many values, got {}", values.len());
                self.lists.extend(values, std::iter::once(first..end))?;
                self.last(values.dtype())
            }
            Step::Hash { column, buckets } => {
                let Column { dtype, start, end, .. } = self.columns[column];
                let bucket = |text: &[u8]| (fingerprint(text) % buckets) as i64;
                if dtype == DType::String {
                    self.lists
                        .integers
                        .extend(self.lists.strings[start..end].iter().map(|text| bucket(text)));
                } else {
                    self.copy(column)?
                        .iter_mut()
                        .for_each(|x| *x = bucket(itoa::Buffer::new().format(*x).as_bytes()));
                }
                self.mapped(column)
            }
            Step::Find { column, table, default, overflow } => {
                self.find(column, operands[table].object()?, default, overflow)?;
                self.mapped(column)
            }
            Step::Bucketize { column, ref boundaries } => {
                let (values, boundaries) =
                    (self.range(column, DType::F32)?, bytemuck::cast_slice(boundaries));
                let bucket = |&x: &f32| bucketize::<f32, f32>(x, boundaries) as i64;
                self.lists.integers.extend(self.lists.floats[values].iter().map(bucket));
                self.mapped(column)
            }
            Step::Spread { column, step } => {
                self.copy(column)?;
                let spread = self.mapped(column);
                for bounds in self.lists.splits[spread.splits..][..=rows.len()].windows(2) {
                    let row = self.lists.integers[spread.start..][bounds[0]..bounds[1]].iter_mut();
                    row.zip(0..).for_each(|(x, position)| *x = x.wrapping_add(step.wrapping_mul(position)));
                }
                spread
            }
            Step::Confine { column, limit, default } => {
                self.copy(column)?.iter_mut().filter(|x| !(0..limit).contains(*x)).for_each(|x| *x = default);
                self.mapped(column)
            }
            Step::Clamp { column, last } => {
                self.copy(column)?.iter_mut().for_each(|x| *x = last.min(*x).max(0));
                self.mapped(column)
            }
            Step::Without { column, blank } => match blank {
                Blank::Negative => {
                    self.without(column, DType::I64, |lists| &mut lists.integers, |x| x < 0)?
                }
                Blank::Integer(y) => {
                    self.without(column, DType::I64, |lists| &mut lists.integers, |x| x == y)?
                }
                Blank::EmptyString => {
                    self.without(column, DType::String, |lists| &mut lists.strings, <[u8]>::is_empty)?
                }
            },
            Step::Cross { ref columns, key, buckets } => self.cross(columns, key, buckets)?,
        })
    }

    /// Adds a copy of a column's integers.
    fn copy(&mut self, column: usize) -> Result<&mut [i64]> {
        let (values, start) = (self.range(column, DType::I64)?, self.lists.integers.len());
        self.lists.integers.extend_from_within(values);
        Ok(&mut self.lists.integers[start..])
    }

    fn find(&mut self, column: usize, table: &Table, default: i64, overflow: Option<Overflow>) -> Result<()> {
        let (Column { dtype, start, end, .. }, len) = (self.columns[column], self.lists.integers.len());
        self.lists.integers.resize(len + end - start, default);
        let (integers, out) = self.lists.integers.split_at_mut(len);
        table.with_integers(dtype, |table| {
            let keys = table.keys;
            let mut found =
                |at: usize, row: Option<u32>| out[at] = row.map_or(default, |row| table.value(row));
            let strings = if dtype == DType::String { &self.lists.strings[start..end] } else { &[] };
            let integers = if dtype == DType::String { &[] } else { &integers[start..end] };
            keys.get_all(strings.len(), |at| strings[at], &mut found);
            keys.get_all(integers.len(), |at| bytemuck::bytes_of(&integers[at]), &mut found);
            let Some(Overflow { buckets, first, follow }) = overflow else { return Ok(()) };
            let first = first.wrapping_add(if follow { keys.len() as i64 } else { 0 });
            for (at, id) in out.iter_mut().enumerate().filter(|(_, id)| **id == default) {
                let hash = match strings.get(at) {
                    _ if buckets == 1 => 0,
                    Some(text) => fingerprint(text) % buckets,
                    None => fingerprint(itoa::Buffer::new().format(integers[at]).as_bytes()) % buckets,
                };
                *id = first.wrapping_add(hash as i64);
            }
            Ok(())
        })
    }

    #[inline]
    fn without<T: Copy>(
        &mut self,
        column: usize,
        dtype: DType,
        list: impl for<'l> Fn(&'l mut Lists<'a>) -> &'l mut Vec<T>,
        is_blank: impl Fn(T) -> bool,
    ) -> Result<Column> {
        let (values, old) = (self.range(column, dtype)?, self.columns[column]);
        if !list(&mut self.lists)[values].iter().fold(false, |any, &x| any | is_blank(x)) {
            return Ok(old);
        }
        self.lists.begin(dtype);
        for row in old.splits..old.splits + self.rows.len() {
            let (entries, list) = (self.lists.splits[row]..self.lists.splits[row + 1], list(&mut self.lists));
            for at in entries {
                let x = list[old.start + at];
                list.extend((!is_blank(x)).then_some(x));
            }
            self.lists.end_row(dtype);
        }
        Ok(self.last(dtype))
    }

    /// Folds one column at a time into the hashes of those before it.
    fn cross(&mut self, columns: &[usize], key: u64, buckets: u64) -> Result<Column> {
        let mut parts = SmallVec::<[Column; 4]>::new();
        for &column in columns {
            let Column { dtype, start, end, .. } = self.columns[column];
            if dtype == DType::String {
                let hashes = self.lists.strings[start..end].iter().map(|text| fingerprint(text) as i64);
                self.lists.integers.extend(hashes);
            } else {
                self.copy(column)?;
            }
            parts.push(self.mapped(column));
        }
        self.lists.begin(DType::I64);
        let Lists { integers, splits, start: first, .. } = &mut self.lists;
        for row in 0..self.rows.len() {
            let values = |part: &Column| {
                part.start + splits[part.splits + row]..part.start + splits[part.splits + row + 1]
            };
            let (count, start) = (
                parts.iter().fold(1, |count, part| values(part).len().saturating_mul(count)),
                integers.len(),
            );
            let fits = count.saturating_add(start) < MAX_CROSSED && integers.try_reserve(count).is_ok();
            ensure!(fits, ResourceExhausted, "the cross has too many values");
            if count == 1 {
                let hash =
                    parts.iter().fold(key, |hash, part| combine(hash, integers[values(part).start] as u64));
                integers.push((hash % buckets) as i64);
            } else if count > 1 {
                integers.resize(start + count, key as i64);
                let ((known, hashes), mut done) = (integers.split_at_mut(start), 1);
                for values in parts.iter().map(|part| &known[values(part)]) {
                    for at in (0..done).rev() {
                        let hash = hashes[at] as u64;
                        let pairs = hashes[at * values.len()..].iter_mut().zip(values);
                        pairs.for_each(|(out, &value)| *out = combine(hash, value as u64) as i64);
                    }
                    done *= values.len();
                }
                hashes.iter_mut().for_each(|hash| *hash = (*hash as u64 % buckets) as i64);
            }
            splits.push(integers.len() - *first);
        }
        Ok(self.last(DType::I64))
    }
}
