//! FlatBuffers and FlexBuffers, read with a check at each step.
//!
//! The `flatbuffers` crate reads through `unsafe` generated code, and `flexbuffers` may panic on a damaged file.

use std::cell::Cell;

use bytemuck::Pod;
use tensor::{Error, Result, error};

/// Tables may share their vectors, so a small file could otherwise ask for work without end.
const MAX_REREADS: usize = 64;

pub(super) fn corrupt() -> Error {
    error!(DataLoss, "not a valid TFLite model: it is truncated or corrupt")
}

pub struct File<'a> {
    bytes: &'a [u8],
    allowance: Cell<usize>,
}

impl<'a> File<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, allowance: Cell::new(bytes.len().saturating_mul(MAX_REREADS)) }
    }

    pub(super) fn root(&'a self) -> Result<Table<'a>> {
        Ok(Table(Some((self, self.follow(0)?))))
    }

    pub(super) fn slice(&self, at: usize, len: usize) -> Result<&'a [u8]> {
        self.allowance.set(self.allowance.get().checked_sub(len).ok_or_else(corrupt)?);
        self.bytes.get(at..).and_then(|rest| rest.get(..len)).ok_or_else(corrupt)
    }

    fn number<T: Pod>(&self, at: usize) -> Result<T> {
        self.slice(at, size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn follow(&self, at: usize) -> Result<usize> {
        Ok(at + self.number::<u32>(at)? as usize)
    }
}

/// Fields are named by their places in the schema. A table that is left out has none.
#[derive(Clone, Copy, Default)]
pub struct Table<'a>(Option<(&'a File<'a>, usize)>);

impl<'a> Table<'a> {
    pub fn exists(self) -> bool {
        self.0.is_some()
    }

    fn field(self, slot: usize) -> Result<Option<(&'a File<'a>, usize)>> {
        let Some((file, at)) = self.0 else { return Ok(None) };
        let fields = at.checked_add_signed(-(file.number::<i32>(at)? as isize)).ok_or_else(corrupt)?;
        let (entry, len) = (4 + 2 * slot, usize::from(file.number::<u16>(fields)?));
        let offset = if entry < len { file.number::<u16>(fields + entry)? } else { 0 };
        Ok((offset > 0).then_some((file, at + usize::from(offset))))
    }

    pub fn get_or<T: Pod>(self, slot: usize, default: T) -> Result<T> {
        self.field(slot)?.map_or(Ok(default), |(file, at)| file.number(at))
    }

    pub fn get<T: Pod>(self, slot: usize) -> Result<T> {
        self.get_or(slot, T::zeroed())
    }

    pub fn flag(self, slot: usize) -> Result<bool> {
        Ok(self.get::<u8>(slot)? != 0)
    }

    pub(super) fn table(self, slot: usize) -> Result<Self> {
        self.field(slot)?.map(|(file, at)| Ok((file, file.follow(at)?))).transpose().map(Self)
    }

    /// The elements of a vector, which have this size.
    pub(super) fn bytes(self, slot: usize, size: usize) -> Result<&'a [u8]> {
        let Self(Some((file, at))) = self.table(slot)? else { return Ok(&[]) };
        file.slice(at + 4, file.number::<u32>(at)? as usize * size)
    }

    pub fn vector<T: Pod>(self, slot: usize) -> Result<Vec<T>> {
        self.bytes(slot, size_of::<T>()).map(bytemuck::pod_collect_to_vec)
    }

    pub fn text(self, slot: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes(slot, 1)?).into())
    }

    pub(super) fn tables(self, slot: usize) -> Result<Vec<Self>> {
        let Self(Some((file, at))) = self.table(slot)? else { return Ok(Vec::new()) };
        let count = self.bytes(slot, 4)?.len() / 4;
        (1..=count).map(|index| Ok(Self(Some((file, file.follow(at + 4 * index)?))))).collect()
    }
}

/// A value of a FlexBuffer, in which custom ops have their options.
#[derive(Clone, Copy)]
pub struct Flex<'a> {
    bytes: &'a [u8],
    at: usize,
    width: usize,
    /// The kind, and in the lowest two bits the width of what it points to.
    tag: u8,
}

impl<'a> Flex<'a> {
    pub fn root(bytes: &'a [u8]) -> Option<Self> {
        let (rest, &[tag, width]) = bytes.split_last_chunk()?;
        Some(Self { bytes, at: rest.len().checked_sub(width.into())?, width: width.into(), tag })
    }

    fn word(self, at: usize, width: usize) -> Option<usize> {
        let bytes = self.bytes.get(at..)?.get(..width).filter(|_| (1..=8).contains(&width))?;
        Some(bytes.iter().rev().fold(0, |word, &byte| word << 8 | usize::from(byte)))
    }

    /// Where what it points to starts, the width of that one's elements, and their count.
    fn target(self) -> Option<(usize, usize, usize)> {
        let (start, width) = (self.at.checked_sub(self.word(self.at, self.width)?)?, 1 << (self.tag & 3));
        let count = self.word(start.checked_sub(width)?, width).filter(|&count| count <= self.bytes.len())?;
        Some((start, width, count))
    }

    pub fn string(self) -> Option<&'a [u8]> {
        self.target().and_then(|(start, _, len)| self.bytes.get(start..start + len))
    }

    /// Of a vector or a map.
    pub fn item(self, index: usize) -> Option<Self> {
        let (start, width, count) = self.target().filter(|&(.., count)| index < count)?;
        Some(Self {
            at: start + index * width,
            width,
            tag: *self.bytes.get(start + count * width + index)?,
            ..self
        })
    }

    pub fn get(self, key: &str) -> Option<Self> {
        let (start, width, count) = self.target()?;
        let at = start.checked_sub(3 * width)?;
        let (keys, key_width) =
            (at.checked_sub(self.word(at, width)?)?, self.word(at + width, width)?.min(8));
        let is_wanted = |at: usize| {
            let text = self.bytes.get(at.checked_sub(self.word(at, key_width)?)?..)?;
            Some(text.strip_prefix(key.as_bytes())?.first() == Some(&0))
        };
        self.item((0..count).find(|index| is_wanted(keys + index * key_width) == Some(true))?)
    }

    pub fn number(self) -> Option<f64> {
        let word = self.word(self.at, self.width)? as u64;
        match (self.tag >> 2, self.width) {
            (1, width) => Some(((word << (64 - 8 * width)) as i64 >> (64 - 8 * width)) as f64),
            (2 | 26, _) => Some(word as f64),
            (3, 4) => Some(f32::from_bits(word as u32).into()),
            (3, 8) => Some(f64::from_bits(word)),
            _ => None,
        }
    }
}
