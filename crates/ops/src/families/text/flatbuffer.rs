//! The root table of a FlatBuffer, read in place. What is absent or out of bounds reads as zero or as empty.

use tensor::{Result, error};

#[derive(Clone, Copy)]
pub struct Table<'a> {
    buffer: &'a [u8],
    start: usize,
    /// Where each field lies from the start, or zero.
    offsets: &'a [[u8; 2]],
}

fn word(buffer: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*buffer.get(at..)?.first_chunk()?))
}

impl<'a> Table<'a> {
    pub fn root(buffer: &'a [u8]) -> Result<Self> {
        let read = || {
            let start = word(buffer, 0)? as usize;
            let layout = buffer.get(start.checked_add_signed(-(word(buffer, start)? as i32 as isize))?..)?;
            let offsets = layout.get(4..u16::from_le_bytes(*layout.first_chunk()?).into())?.as_chunks().0;
            Some(Self { buffer, start, offsets })
        };
        read().ok_or_else(|| error!(InvalidArgument, "the model of {} bytes is no FlatBuffer", buffer.len()))
    }

    fn place(self, field: usize) -> Option<usize> {
        let offset = u16::from_le_bytes(*self.offsets.get(field)?);
        (offset != 0).then(|| self.start + usize::from(offset))
    }

    pub fn flag(self, field: usize) -> bool {
        self.place(field).and_then(|at| self.buffer.get(at)).is_some_and(|&byte| byte != 0)
    }

    pub fn number(self, field: usize) -> u32 {
        self.place(field).and_then(|at| word(self.buffer, at)).unwrap_or(0)
    }

    /// Where the elements of the vector that `at` refers to start, and their number.
    fn follow(self, at: usize) -> Option<(usize, usize)> {
        let vector = at + word(self.buffer, at)? as usize;
        Some((vector + 4, word(self.buffer, vector)? as usize))
    }

    /// A string, or a vector of elements of `size` bytes.
    pub fn bytes(self, field: usize, size: usize) -> &'a [u8] {
        let vector = self.place(field).and_then(|at| self.follow(at));
        vector.and_then(|(start, count)| self.buffer.get(start..start + count * size)).unwrap_or_default()
    }

    /// An element of a vector of strings.
    pub fn string_at(self, field: usize, index: usize) -> Option<&'a [u8]> {
        let (references, _) = self.follow(self.place(field)?).filter(|&(_, count)| index < count)?;
        let (start, length) = self.follow(references + 4 * index)?;
        self.buffer.get(start..start + length)
    }
}
