//! The hash map under every kind of table.

use std::hash::{BuildHasher, Hasher};

use hashbrown::{DefaultHashBuilder, HashTable};
use runtime::Frame;
use tensor::{DType, Result, Strings, StringsBuilder, Tensor, ensure};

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

/// A key of up to eight bytes lies in the slot itself, so that finding an integer touches no other memory.
#[derive(Clone, Copy)]
struct Slot {
    /// The key, or where it starts in the text.
    word: [u8; 8],
    len: u32,
    row: u32,
}

impl Slot {
    #[inline]
    fn key<'a>(&'a self, text: &'a [u8]) -> &'a [u8] {
        let len = self.len as usize;
        self.word.get(..len).unwrap_or_else(|| &text[u64::from_le_bytes(self.word) as usize..][..len])
    }
}

/// A key of up to eight bytes, padded with zeros.
#[inline]
fn word(key: &[u8]) -> Option<[u8; 8]> {
    let packed = || key.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)).to_le_bytes();
    key.try_into().ok().or_else(|| (key.len() < 8).then(packed))
}

#[inline]
fn hash(hasher: &DefaultHashBuilder, key: &[u8]) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(key);
    hasher.finish()
}

enum Rows {
    /// All in one tensor, which may have room for more. Strings are found as spans of its text.
    Flat(Tensor),
    /// A tensor for each, since a string or a variant cannot be replaced within one.
    Loose(Vec<Tensor>),
}

pub(super) struct Entries {
    slots: HashTable<Slot>,
    hasher: DefaultHashBuilder,
    text: Vec<u8>,
    rows: Rows,
    /// The elements in a value.
    width: usize,
    /// The rows that have been used, of which some may belong to keys that are gone.
    used: usize,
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
        let (slots, hasher) = (HashTable::with_capacity(keys.count), DefaultHashBuilder::default());
        let mut entries = Self { slots, hasher, text: Vec::new(), rows: Rows::Flat(values), width, used: 0 };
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
        self.slots.len()
    }

    /// Whether most rows belong to keys that are gone.
    pub fn is_sparse(&self) -> bool {
        self.used > 2 * self.len() + 64
    }

    #[inline]
    fn row_of(&self, key: &[u8]) -> u32 {
        let hash = hash(&self.hasher, key);
        let slot = match word(key) {
            Some(word) => self.slots.find(hash, |slot| slot.word == word && slot.len as usize == key.len()),
            None => self.slots.find(hash, |slot| slot.key(&self.text) == key),
        };
        slot.map_or(MISSING, |slot| slot.row)
    }

    /// The value of a key, in a table of `int64` scalars.
    #[inline]
    pub fn integer(&self, key: &[u8]) -> Option<i64> {
        let (row, Rows::Flat(values)) = (self.row_of(key), &self.rows) else { return None };
        (row != MISSING).then(|| values.values().ok()?.get(row as usize).copied())?
    }

    /// The row of a key. A new key gets the next one.
    fn row_for(&mut self, key: &[u8]) -> &mut u32 {
        let Self { slots, hasher, text, used, .. } = self;
        let rehash = |slot: &Slot| hash(hasher, slot.key(text));
        let entry = slots.entry(hash(hasher, key), |slot| slot.key(text) == key, rehash);
        let slot = entry.or_insert_with(|| {
            let word = word(key).unwrap_or_else(|| {
                text.extend_from_slice(key);
                ((text.len() - key.len()) as u64).to_le_bytes()
            });
            *used += 1;
            Slot { word, len: key.len() as u32, row: *used as u32 - 1 }
        });
        &mut slot.into_mut().row
    }

    /// `default` is one value, or one for each key.
    pub fn find(&self, frame: &Frame, keys: Keys, default: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let mut found = frame.allocate(DType::U32, &[keys.count])?;
        frame.threads.for_each_chunk(
            found.values_mut()?,
            64,
            keys.count * NANOS_PER_LOOKUP,
            |first, rows| {
                let mut scratch = Vec::new();
                rows.iter_mut()
                    .zip(first..)
                    .for_each(|(row, at)| *row = self.row_of(keys.get(at, &mut scratch)));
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
        for at in 0..keys.count {
            let key = keys.get(at, &mut scratch);
            if let Ok(entry) =
                self.slots.find_entry(hash(&self.hasher, key), |slot| slot.key(&self.text) == key)
            {
                entry.remove();
            }
        }
    }

    pub fn retain(&mut self, keeps: impl Fn(&[u8]) -> bool) {
        self.slots.retain(|slot| keeps(slot.key(&self.text)));
    }

    /// The keys and their rows, in the order in which they came.
    pub fn listed(&self) -> (Vec<&[u8]>, Vec<u32>) {
        let mut slots = Vec::from_iter(&self.slots);
        slots.sort_unstable_by_key(|slot| slot.row);
        slots.into_iter().map(|slot| (slot.key(&self.text), slot.row)).unzip()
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
