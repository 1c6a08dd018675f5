//! The primitives of MLIR's bytecode.

use tensor::{Error, Result, error};

pub fn corrupt(what: impl std::fmt::Display) -> Error {
    error!(DataLoss, "the bytecode is corrupt: {what}")
}

#[derive(Clone, Copy, Default)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(|| corrupt("it ends too soon"))
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.bytes(1)?[0])
    }

    /// The low zeros of the first byte count the bytes that follow.
    fn unsigned(&mut self) -> Result<u64> {
        let (first, mut word) = (self.byte()?, [0; 8]);
        let more = first.trailing_zeros() as usize;
        word[..more].copy_from_slice(self.bytes(more)?);
        let rest = u64::from_le_bytes(word);
        Ok(if first == 0 { rest } else { (rest << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn index(&mut self) -> Result<usize> {
        self.unsigned()?.try_into().map_err(|_| corrupt("a number is too large"))
    }

    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|number| (number >> 1, number & 1 == 1))
    }

    /// The number of items that follow, each of a byte or more.
    pub fn count(&mut self) -> Result<usize> {
        Some(self.index()?)
            .filter(|&count| count <= self.0.len())
            .ok_or_else(|| corrupt("a list ends too soon"))
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    pub fn blob(&mut self) -> Result<&'a [u8]> {
        self.index().and_then(|len| self.bytes(len))
    }

    /// Its number and its contents.
    pub fn section(&mut self) -> Result<(usize, Self)> {
        const IS_ALIGNED: u8 = 0x80;
        const PADDING: u8 = 0xcb;
        let (id, len) = (self.byte()?, self.index()?);
        if id & IS_ALIGNED != 0 {
            self.index()?;
            self.bytes(
                self.0
                    .iter()
                    .take_while(|&&byte| byte == PADDING)
                    .count()
                    .min(self.0.len().saturating_sub(len)),
            )?;
        }
        Ok(((id & !IS_ALIGNED).into(), Self(self.bytes(len)?)))
    }
}

pub fn item<T: Clone>(table: &[T], index: usize, kind: &str) -> Result<T> {
    table.get(index).cloned().ok_or_else(|| corrupt(format_args!("there is no {kind} {index}")))
}
