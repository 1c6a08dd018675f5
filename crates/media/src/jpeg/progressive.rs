//! The scans of a progressive file, each of which adds some bits of some coefficients.

use kernels::Isa;
use kernels::dct::BLOCKS;
use libjpeg_turbo_rs::common::huffman_table::HuffmanTable;
use libjpeg_turbo_rs::decode::marker::{JpegMetadata, ScanInfo};

use super::END_OF_IMAGE;
use super::entropy::{Bits, Coefficient, END_OF_BLOCK, Intervals};
use super::quick::Component;

/// Fills the components' strips. A file that leaves any bit out gives `None`, since libjpeg then smooths it.
pub fn read(
    isa: Isa,
    file: &[u8],
    header: &JpegMetadata,
    components: &mut [Component],
    mcus: [usize; 2],
) -> Option<()> {
    // The lowest bit of each coefficient that has come so far.
    let mut precisions = vec![[None; 64]; components.len()];
    // A bit for each coefficient of each block.
    let mut nonzero: Vec<_> = components.iter().map(|c| vec![0_u64; c.strips.len() * BLOCKS]).collect();
    let mut last_marker = 0;
    for scan in &header.scans {
        let (first, last) = (usize::from(scan.header.spec_start), usize::from(scan.header.spec_end));
        let (above, shift) = (Some(scan.header.succ_high).filter(|&high| high > 0), scan.header.succ_low);
        let mut members = Vec::new();
        for selector in &scan.header.components {
            let index = header.frame.components.iter().position(|c| c.id == selector.component_id)?;
            let band = precisions[index].get_mut(first..=last)?;
            band.iter().all(|&precision| precision == above).then(|| band.fill(Some(shift)))?;
            members.push(index);
        }
        (first <= last && shift <= 13 && above.is_none_or(|above| above == shift + 1)).then_some(())?;

        let mut intervals = Intervals::new(file.get(scan.data_offset..)?, scan.restart_interval)?;
        match (first, last, &members[..]) {
            (0, 0, _) => read_levels(scan, &mut intervals, components, &members, mcus)?,
            (1.., _, &[index]) => {
                let table =
                    scan.ac_huffman_tables.get(usize::from(scan.header.components[0].ac_table_index))?;
                let band =
                    Band { table: table.as_deref()?, first, last, shift, is_refining: above.is_some() };
                isa.run(
                    #[inline(always)]
                    || band.read(&mut intervals, &mut components[index], &mut nonzero[index]),
                )?
            }
            _ => return None,
        }
        last_marker = intervals.end()?;
    }
    let is_whole = precisions.as_flattened().iter().all(|&precision| precision == Some(0));
    (is_whole && last_marker == END_OF_IMAGE[1]).then_some(())
}

/// A scan of DC terms.
fn read_levels(
    scan: &ScanInfo,
    intervals: &mut Intervals,
    components: &mut [Component],
    members: &[usize],
    mcus: [usize; 2],
) -> Option<()> {
    // A component that has a scan to itself goes block by block.
    let is_alone = members.len() == 1;
    let [columns, rows] = if is_alone { components[members[0]].blocks } else { mcus };
    let (mut levels, mut bits) = (vec![0_i16; members.len()], Bits::default());
    for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
        if intervals.restarts(&mut bits)? {
            levels.fill(0);
        }
        for ((&index, selector), level) in members.iter().zip(&scan.header.components).zip(&mut levels) {
            let table = scan.dc_huffman_tables.get(usize::from(selector.dc_table_index))?.as_deref();
            let Component { across, down, strips_per_row, ref mut strips, .. } = components[index];
            let (across, down) = if is_alone { (1, 1) } else { (across, down) };
            for y in row * down..(row + 1) * down {
                for x in column * across..(column + 1) * across {
                    bits.refill(&intervals.data)?;
                    let high_bits = match scan.header.succ_high {
                        0 => bits.take_level(table?, level)?,
                        _ => bits.take(1) as i16,
                    };
                    strips[y * strips_per_row + x / BLOCKS].0[0][x % BLOCKS] |=
                        high_bits << scan.header.succ_low;
                }
            }
        }
    }
    intervals.bits = bits;
    Some(())
}

/// A scan of the AC coefficients from `first` to `last`, down to the bit `shift`.
#[derive(Clone, Copy)]
struct Band<'a> {
    table: &'a HuffmanTable,
    first: usize,
    last: usize,
    shift: u8,
    is_refining: bool,
}

/// One lane of a strip.
struct Block<'a> {
    coefficients: &'a mut [[i16; BLOCKS]; 65],
    lane: usize,
    nonzero: &'a mut u64,
}

impl Band<'_> {
    #[inline(always)]
    fn read(self, intervals: &mut Intervals, component: &mut Component, nonzero: &mut [u64]) -> Option<()> {
        // The blocks to come that have no new coefficient.
        let (mut bits, mut empty) = (Bits::default(), 0);
        for y in 0..component.blocks[1] {
            for x in 0..component.blocks[0] {
                if intervals.restarts(&mut bits)? {
                    empty = 0;
                }
                let (strip, lane) = (y * component.strips_per_row + x / BLOCKS, x % BLOCKS);
                let (coefficients, nonzero) =
                    (&mut component.strips[strip].0, &mut nonzero[strip * BLOCKS + lane]);
                let mut block = Block { coefficients, lane, nonzero };
                if self.is_refining {
                    self.refine(&intervals.data, &mut bits, &mut block, &mut empty)?;
                } else if empty == 0 {
                    empty = self.begin(&intervals.data, &mut bits, &mut block)?;
                }
                empty = empty.saturating_sub(1);
            }
        }
        intervals.bits = bits;
        Some(())
    }

    /// The next coefficient, or else how many blocks end here.
    #[inline(always)]
    fn next(self, data: &[u8], bits: &mut Bits) -> Option<Result<Coefficient, u32>> {
        bits.refill(data)?;
        let coefficient = bits.take_coefficient(self.table)?;
        Some(match coefficient.advance.checked_sub(END_OF_BLOCK) {
            Some(power) => Err((1 << power) + bits.take(power)),
            None => Ok(coefficient),
        })
    }

    /// Returns how many blocks end with this one.
    #[inline(always)]
    fn begin(self, data: &[u8], bits: &mut Bits, block: &mut Block) -> Option<u32> {
        let mut place = self.first - 1;
        while place < self.last {
            let coefficient = match self.next(data, bits)? {
                Ok(coefficient) => coefficient,
                Err(blocks) => return Some(blocks),
            };
            place += usize::from(coefficient.advance);
            self.set(block, place, coefficient.value);
        }
        (place == self.last).then_some(0)
    }

    #[inline(always)]
    fn set(self, block: &mut Block, place: usize, value: i16) {
        block.coefficients[place % 64][block.lane] = value << self.shift;
        *block.nonzero |= u64::from(value != 0) << (place % 64);
    }

    /// Runs count only the zeros here, and each other coefficient that they pass gets one more bit.
    #[inline(always)]
    fn refine(self, data: &[u8], bits: &mut Bits, block: &mut Block, empty: &mut u32) -> Option<()> {
        let (known, mut ahead) = (*block.nonzero, u64::MAX << self.first & u64::MAX >> (63 - self.last));
        while *empty == 0 && ahead != 0 {
            match self.next(data, bits)? {
                Ok(Coefficient { advance, value: value @ -1..=1, .. }) => {
                    let zeros = (1..advance).fold(ahead & !known, |zeros, _| zeros & zeros.wrapping_sub(1));
                    let reached = zeros ^ zeros.checked_sub(1)?;
                    self.correct(data, bits, block, ahead & known & reached)?;
                    self.set(block, zeros.trailing_zeros() as usize, value);
                    ahead &= !reached;
                }
                Ok(_) => return None,
                Err(blocks) => *empty = blocks,
            }
        }
        self.correct(data, bits, block, ahead & known)
    }

    #[inline(always)]
    fn correct(self, data: &[u8], bits: &mut Bits, block: &mut Block, mut places: u64) -> Option<()> {
        while places != 0 {
            if bits.is_empty() {
                bits.refill(data)?;
            }
            let coefficient = &mut block.coefficients[places.trailing_zeros() as usize][block.lane];
            let (bit, sign) = ((bits.take(1) as i16) << self.shift, *coefficient >> 15);
            *coefficient = coefficient.wrapping_add((bit ^ sign) - sign);
            places &= places - 1;
        }
        Some(())
    }
}
