//! Huffman-coded data. Anything irregular gives `None`.

use libjpeg_turbo_rs::common::huffman_table::HuffmanTable;

const FIRST_RESTART: u8 = 0xd0;
/// The advance of an end-of-block code, which no run of zeros can reach. Its own run is added.
pub const END_OF_BLOCK: u8 = 128;

/// Moves the data before the next marker to `data`, without its stuffed zeros, and returns the marker.
fn unstuff(file: &mut &[u8], data: &mut Vec<u8>) -> Option<u8> {
    data.clear();
    loop {
        let at = memchr::memchr(0xff, file)?;
        let code = *file.get(at + 1)?;
        data.extend_from_slice(&file.split_off(..at + 2)?[..at + usize::from(code == 0)]);
        if code != 0 {
            data.extend_from_slice(&[0; Bits::PADDING]);
            return Some(code);
        }
    }
}

/// A position in the data of an interval.
#[derive(Clone, Copy, Default)]
pub struct Bits {
    /// The next bits, from the highest down.
    pub window: u64,
    count: u32,
    next_byte: usize,
}

impl Bits {
    /// A refill reads this far past the last bit that was used.
    const PADDING: usize = 16;

    /// Leaves at least 56 bits.
    #[inline(always)]
    pub fn refill(&mut self, data: &[u8]) -> Option<()> {
        let bytes = data.get(self.next_byte..self.next_byte + 8)?;
        self.window |= u64::from_be_bytes(bytes.try_into().ok()?) >> self.count;
        self.next_byte += (7 ^ self.count >> 3) as usize;
        self.count |= 56;
        Some(())
    }

    #[inline(always)]
    pub fn skip(&mut self, bits: u8) {
        self.window <<= bits;
        self.count -= u32::from(bits);
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.count == 0
    }

    #[inline(always)]
    pub fn take(&mut self, bits: u8) -> u32 {
        let value = (self.window >> 1 >> (63 - bits)) as u32;
        self.skip(bits);
        value
    }

    #[inline(always)]
    pub fn take_coefficient(&mut self, table: &HuffmanTable) -> Option<Coefficient> {
        Coefficient::read(table, self.window).inspect(|coefficient| self.skip(coefficient.bits))
    }

    /// Moves `level` from the DC term of one block to that of the next.
    #[inline(always)]
    pub fn take_level(&mut self, table: &HuffmanTable, level: &mut i16) -> Option<i16> {
        let change =
            self.take_coefficient(table).filter(|change| matches!(change.advance, 1 | END_OF_BLOCK))?;
        *level = level.wrapping_add(change.value);
        Some(*level)
    }
}

/// A code and the bits after it.
#[derive(Clone, Copy, Default)]
#[repr(C, align(4))]
pub struct Coefficient {
    /// Zero in a table, if the table's bits are too few.
    pub bits: u8,
    /// The places from the previous coefficient to this one.
    pub advance: u8,
    pub value: i16,
}

impl Coefficient {
    #[inline(always)]
    pub fn read(table: &HuffmanTable, window: u64) -> Option<Self> {
        let (symbol, length) = table.lookup((window >> 48) as u16).ok()?;
        let (run, size, rest) = (symbol >> 4, symbol & 15, window << length);
        let magnitude = (rest >> 1 >> (63 - size)) as i32;
        let value = if rest >> 63 == 1 { magnitude } else { magnitude + 1 - (1 << size) };
        let advance = if size == 0 && run != 15 { END_OF_BLOCK + run } else { run + 1 };
        Some(Self { bits: length + size, advance, value: value as i16 })
    }
}

/// The coded data of a scan, one restart interval at a time.
pub struct Intervals<'a> {
    pub data: Vec<u8>,
    /// Where reading stopped. Loops work on a copy, which stays in registers.
    pub bits: Bits,
    rest: &'a [u8],
    /// The one that ends `data`.
    marker: u8,
    length: usize,
    mcus_left: usize,
    passed: u8,
}

impl<'a> Intervals<'a> {
    /// `length` is in MCUs, and 0 if there are no restarts.
    pub fn new(mut rest: &'a [u8], length: u16) -> Option<Self> {
        let mut data = Vec::with_capacity(rest.len() + Bits::PADDING);
        let (marker, length) =
            (unstuff(&mut rest, &mut data)?, if length == 0 { usize::MAX } else { length.into() });
        Some(Self { data, bits: Bits::default(), rest, marker, length, mcus_left: length, passed: 0 })
    }

    /// Must come before each MCU. Tells whether that starts a later interval.
    #[inline(always)]
    pub fn restarts(&mut self, bits: &mut Bits) -> Option<bool> {
        let is_due = self.mcus_left == 0;
        if is_due {
            self.bits = std::mem::take(bits);
            (self.end()? == FIRST_RESTART + self.passed).then_some(())?;
            self.marker = unstuff(&mut self.rest, &mut self.data)?;
            (self.mcus_left, self.passed) = (self.length, (self.passed + 1) % 8);
        }
        self.mcus_left -= 1;
        Some(is_due)
    }

    /// The marker after the interval, if just its bytes were used.
    pub fn end(&self) -> Option<u8> {
        let used = self.bits.next_byte - self.bits.count as usize / 8;
        (used + Bits::PADDING == self.data.len()).then_some(self.marker)
    }
}
