//! The keys and values of every kind of table.

use runtime::Frame;
use tensor::{DType, Result, Strings, StringsBuilder, Tensor, ensure};

use crate::families::key_map::KeyMap;
use crate::families::rows::collect;

/// The row of a key that is not in the table.
const MISSING: u32 = u32::MAX;
const NANOS_PER_LOOKUP: usize = 15;

/// A batch of keys, each of `width` elements, as byte strings.
#[derive(Clone, Copy)]
pub(super) struct Keys<'a> {
    pub count: usize,
    width: usize,
    bytes: &'a [u8],
    size: usize,
    strings: Option<Strings<'a>>,
}

impl<'a> Keys<'a> {
    pub fn new(keys: &'a Tensor, width: usize) -> Self {
        let strings = (keys.dtype() == DType::String).then(|| keys.indexed_strings().ok()).flatten();
        Self {
            count: keys.len() / width,
            width,
            bytes: keys.bytes(),
            size: width * keys.dtype().size(),
            strings,
        }
    }

    /// A key of several strings is joined in `scratch`, each after its length.
    #[inline]
    pub fn get<'s>(self, index: usize, scratch: &'s mut Vec<u8>) -> &'s [u8]
    where
        'a: 's,
    {
        match self.strings {
            None => &self.bytes[index * self.size..][..self.size],
            Some(strings) if self.width == 1 => strings.get(index),
            Some(strings) => {
                scratch.clear();
                for part in (0..self.width).map(|at| strings.get(index * self.width + at)) {
                    scratch.extend((part.len() as u32).to_le_bytes().iter().chain(part));
                }
                scratch
            }
        }
    }
}

enum Rows {
    /// All in one tensor, which may have room for more. Strings are found as spans of its text.
    Flat(Tensor),
    /// A tensor for each, since a string or a variant cannot be replaced within one.
    Loose(Vec<Tensor>),
}

pub(super) struct Entries {
    /// The row of each key.
    keys: KeyMap,
    rows: Rows,
    /// The elements in a value.
    width: usize,
    /// The rows that have been used, of which some may belong to keys that are gone.
    used: usize,
    /// The first value, if all are `int64` and count up from it, as in a vocabulary. They need not be read then.
    first: Option<i64>,
}

/// The entries of a table of `int64` scalars.
#[derive(Clone, Copy)]
pub struct Integers<'a> {
    pub keys: &'a KeyMap,
    values: &'a [i64],
    first: Option<i64>,
}

impl Integers<'_> {
    #[inline]
    pub fn value(self, row: u32) -> i64 {
        self.first.map_or_else(|| self.values[row as usize], |first| first.wrapping_add(row.into()))
    }
}

impl Entries {
    /// Shares the memory of `values`, which has a row for each key. `on_repeat` gets the two rows of a key
    /// that comes again, and the later one counts.
    pub fn new(
        keys: Keys,
        values: Tensor,
        width: usize,
        mut on_repeat: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<Self> {
        check_count(keys.count)?;
        let counts_up = |all: &&[i64]| width == 1 && all.is_sorted_by(|a, b| a.wrapping_add(1) == *b);
        let first = values.values().ok().filter(counts_up).and_then(|all| all.first().copied());
        let mut entries =
            Self { keys: KeyMap::with_capacity(keys.count), rows: Rows::Flat(values), width, used: 0, first };
        let mut scratch = Vec::new();
        for row in 0..keys.count {
            entries.used = row;
            let earlier = std::mem::replace(entries.row_for(keys.get(row, &mut scratch)), row as u32);
            if earlier as usize != row {
                on_repeat(earlier as usize, row)?;
            }
        }
        entries.used = keys.count;
        Ok(entries)
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Whether most rows belong to keys that are gone.
    pub fn is_sparse(&self) -> bool {
        self.used > 2 * self.len() + 64
    }

    pub fn integers(&self) -> Result<Integers<'_>> {
        let Rows::Flat(values) = &self.rows else { tensor::bail!("the table's values are not integers") };
        Ok(Integers { keys: &self.keys, values: values.values()?, first: self.first })
    }

    /// The row of a key. A new key gets the next one.
    fn row_for(&mut self, key: &[u8]) -> &mut u32 {
        self.keys.get_or_insert_with(key, || {
            self.used += 1;
            self.used as u32 - 1
        })
    }

    /// `default` is one value, or one for each key.
    pub fn find(&self, frame: &Frame, keys: Keys, default: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let mut found = frame.allocate(DType::U32, &[keys.count])?;
        frame.threads.for_each_chunk(
            found.values_mut()?,
            64,
            keys.count * NANOS_PER_LOOKUP,
            |first, rows| {
                if let Some(strings) = keys.strings.filter(|_| keys.width == 1) {
                    let key = |at| strings.get(first + at);
                    return self.keys.get_all(rows.len(), key, |at, row| rows[at] = row.unwrap_or(MISSING));
                }
                let mut scratch = Vec::new();
                for (row, at) in rows.iter_mut().zip(first..) {
                    *row = self.keys.get(keys.get(at, &mut scratch)).unwrap_or(MISSING);
                }
            },
        );
        let values = self.gather(frame, found.values()?, default, shape);
        frame.release(found);
        values
    }

    pub fn gather(&self, frame: &Frame, rows: &[u32], default: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let (width, dtype) = (self.width, default.dtype());
        let default_step = if default.len() == width { 0 } else { width };
        // The tensor that holds each result, and where in it that starts.
        let sources = rows.iter().enumerate().map(|(at, &row)| match &self.rows {
            _ if row == MISSING => (default, at * default_step),
            Rows::Flat(values) => (values, row as usize * width),
            Rows::Loose(values) => (&values[row as usize], 0),
        });
        match &self.rows {
            _ if self.first.is_some() && default_step == 0 => {
                let (table, default) = (self.integers()?, default.values()?[0]);
                collect(
                    frame,
                    shape,
                    rows.iter().map(|&row| if row == MISSING { default } else { table.value(row) }),
                )
            }
            Rows::Flat(values) if dtype.is_plain() || !rows.contains(&MISSING) => {
                let mut out = frame.allocate_like(values, shape)?;
                let (target, values, default) = (out.bytes_mut(), values.bytes(), default.bytes());
                // A constant size turns each copy into one move.
                match width * dtype.size() {
                    0 => {}
                    4 => copy_rows(4, target, rows, values, default),
                    8 => copy_rows(8, target, rows, values, default),
                    size => copy_rows(size, target, rows, values, default),
                }
                Ok(out)
            }
            _ if dtype == DType::String => {
                let mut builder = StringsBuilder::default();
                for (source, start) in sources {
                    let strings = source.indexed_strings()?;
                    (start..start + width).for_each(|at| builder.push(strings.get(at)));
                    builder.check_size()?;
                }
                builder.finish(shape)
            }
            _ => {
                let mut objects = Vec::new();
                for (source, start) in sources {
                    let row = source.clone().subrange(start, &[width])?;
                    objects.extend(row.objects()?.map(Option::<&_>::cloned));
                }
                Tensor::from_objects(dtype, shape, objects)
            }
        }
    }

    pub fn insert(&mut self, keys: Keys, values: &Tensor) -> Result<()> {
        let (width, size) = (self.width, self.width * values.dtype().size());
        let own_row = |values: &Tensor, row: usize| {
            Ok(Tensor::with_common_payload(&[&values.clone().subrange(row * width, &[width])?])?.remove(0))
        };
        let needed = self.used + keys.count;
        check_count(needed)?;
        self.first = None;
        if let Rows::Flat(old) = &self.rows {
            if !old.dtype().is_plain() {
                self.rows = Rows::Loose((0..self.used).map(|row| own_row(old, row)).collect::<Result<_>>()?);
            } else if !old.is_writable() || old.len() < needed * width {
                let mut grown = Tensor::zeros(old.dtype(), &[needed + needed / 2, width])?;
                grown.bytes_mut()[..self.used * size].copy_from_slice(&old.bytes()[..self.used * size]);
                self.rows = Rows::Flat(grown);
            }
        }
        let mut scratch = Vec::new();
        for at in 0..keys.count {
            let loose = (!values.dtype().is_plain()).then(|| own_row(values, at)).transpose()?;
            let row = *self.row_for(keys.get(at, &mut scratch)) as usize;
            match &mut self.rows {
                Rows::Flat(all) => {
                    all.bytes_mut()[row * size..][..size]
                        .copy_from_slice(&values.bytes()[at * size..][..size]);
                }
                Rows::Loose(all) if row == all.len() => all.extend(loose),
                Rows::Loose(all) => all[row] = loose.unwrap_or_default(),
            }
        }
        Ok(())
    }

    pub fn remove(&mut self, keys: Keys) {
        let mut scratch = Vec::new();
        (0..keys.count).for_each(|at| self.keys.remove(keys.get(at, &mut scratch)));
    }

    pub fn retain(&mut self, keeps: impl Fn(&[u8]) -> bool) {
        self.keys.retain(keeps);
    }

    /// The keys and their rows, in the order in which they came.
    pub fn listed(&self) -> (Vec<&[u8]>, Vec<u32>) {
        let mut pairs = Vec::from_iter(self.keys.iter());
        pairs.sort_unstable_by_key(|&(_, row)| row);
        pairs.into_iter().unzip()
    }

    /// The rows for [`Self::gather`] that put each of `rows` in its place, and the default in the others.
    pub fn spread(rows: &[u32], places: &[usize], count: usize) -> Vec<u32> {
        let mut spread = vec![MISSING; count];
        rows.iter().zip(places).for_each(|(&row, &place)| spread[place] = row);
        spread
    }
}

fn check_count(count: usize) -> Result<()> {
    ensure!(count < MISSING as usize, ResourceExhausted, "a table holds fewer than {MISSING} entries");
    Ok(())
}

#[inline(always)]
fn copy_rows(size: usize, target: &mut [u8], rows: &[u32], values: &[u8], default: &[u8]) {
    let default_step = if default.len() == size { 0 } else { size };
    for (at, (target, &row)) in target.chunks_exact_mut(size).zip(rows).enumerate() {
        let source =
            if row == MISSING { &default[at * default_step..] } else { &values[row as usize * size..] };
        target.copy_from_slice(&source[..size]);
    }
}

/// The elements of a key of `width` strings, as [`Keys::get`] gives it.
pub(super) fn string_parts(mut key: &[u8], width: usize) -> impl Iterator<Item = &[u8]> {
    (0..width).filter_map(move |_| {
        if width == 1 {
            return Some(key);
        }
        let (len, rest) = key.split_first_chunk()?;
        let part;
        (part, key) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        Some(part)
    })
}

/// The tensor that [`Keys`] would give these keys of.
pub(super) fn key_tensor(dtype: DType, shape: &[usize], width: usize, keys: &[&[u8]]) -> Result<Tensor> {
    match dtype {
        DType::String => Tensor::from_strings(shape, keys.iter().flat_map(|key| string_parts(key, width))),
        _ => Tensor::from_bytes(dtype, shape, &keys.concat()),
    }
}
