//! The one scan of a baseline file, which has all coefficients of each block in turn.

use std::cell::RefCell;
use std::rc::Rc;

use kernels::Isa;
use kernels::dct::{BLOCKS, Strip};
use libjpeg_turbo_rs::common::huffman_table::HuffmanTable;
use libjpeg_turbo_rs::decode::marker::JpegMetadata;

use super::END_OF_IMAGE;
use super::entropy::{Bits, Coefficient, END_OF_BLOCK, Intervals};
use super::quick::Component;

const TABLE_BITS: u32 = 10;
const HUFFMAN_TABLES: [u8; 2] = [0xff, 0xc4];

/// The two coefficients that some bits start with, or one and a harmless repeat. The second's `bits`
/// count both. Taking two at a time shortens the chain of look-ups that each wait for the one before.
type Pairs = [[Coefficient; 2]; 1 << TABLE_BITS];
type PairsByTable = [Option<Rc<Pairs>>; 4];

thread_local! {
    /// The last file's header from its first Huffman table on, and the pairs made from each table. Most files have
    /// the standard's tables, whose pairs take as long to make as a thumbnail to decode.
    static LAST: RefCell<(Vec<u8>, PairsByTable)> = RefCell::default();
}

pub struct Scan<'a> {
    intervals: Intervals<'a>,
    /// Each component's codes, and the DC term of its latest block.
    members: Vec<(Codes<'a>, i16)>,
}

impl<'a> Scan<'a> {
    pub fn new(file: &'a [u8], header: &'a JpegMetadata) -> Option<Self> {
        let scan = &header.scan;
        let is_whole = (scan.spec_start, scan.spec_end, scan.succ_high, scan.succ_low) == (0, 63, 0, 0)
            && scan.components.iter().map(|c| c.component_id).eq(header
                .frame
                .components
                .iter()
                .map(|c| c.id));
        is_whole.then_some(())?;
        let before = file.get(..header.entropy_data_offset)?;
        let tables = &before[memchr::memmem::find(before, &HUFFMAN_TABLES)?..];
        let members = LAST.with_borrow_mut(|(last, made)| {
            if last != tables {
                (*last, *made) = (tables.to_vec(), Default::default());
            }
            let members = scan.components.iter().map(|selector| {
                let dc = header.dc_huffman_tables.get(usize::from(selector.dc_table_index))?.as_deref()?;
                let index = usize::from(selector.ac_table_index);
                let ac = header.ac_huffman_tables.get(index)?.as_deref()?;
                Some((Codes { dc, ac, pairs: made[index].get_or_insert_with(|| pairs_of(ac)).clone() }, 0))
            });
            members.collect::<Option<_>>()
        })?;
        let intervals = Intervals::new(file.get(header.entropy_data_offset..)?, header.restart_interval)?;
        Some(Self { intervals, members })
    }

    /// Reads `count` MCUs into the components' strips.
    pub fn read(&mut self, isa: Isa, components: &mut [Component], count: usize) -> Option<()> {
        isa.run(
            #[inline(always)]
            || {
                let mut bits = self.intervals.bits;
                for mcu in 0..count {
                    if self.intervals.restarts(&mut bits)? {
                        self.members.iter_mut().for_each(|(_, level)| *level = 0);
                    }
                    for (component, (codes, level)) in components.iter_mut().zip(&mut self.members) {
                        for row in 0..component.down {
                            let first = (row * BLOCKS + mcu) * component.across;
                            for block in first..first + component.across {
                                let strip = &mut component.strips[block / BLOCKS];
                                codes.read_block(&self.intervals.data, &mut bits, level, strip, block)?;
                            }
                        }
                    }
                }
                self.intervals.bits = bits;
                Some(())
            },
        )
    }

    pub fn end(self) -> Option<()> {
        (self.intervals.end()? == END_OF_IMAGE[1]).then_some(())
    }
}

/// The codes of a component.
struct Codes<'a> {
    dc: &'a HuffmanTable,
    ac: &'a HuffmanTable,
    pairs: Rc<Pairs>,
}

fn pairs_of(ac: &HuffmanTable) -> Rc<Pairs> {
    let mut pairs = [[Coefficient::default(); 2]; 1 << TABLE_BITS];
    for (index, pair) in pairs.iter_mut().enumerate() {
        let first = Coefficient::read(ac, (index as u64) << (64 - TABLE_BITS));
        pair[0] = first.filter(|first| u32::from(first.bits) <= TABLE_BITS).unwrap_or_default();
    }
    for index in 0..pairs.len() {
        let first = pairs[index][0];
        let second = pairs[(index << first.bits) % pairs.len()][0];
        let bits = first.bits + second.bits;
        let fits = second.bits > 0 && u32::from(bits) <= TABLE_BITS;
        pairs[index][1] =
            if fits { Coefficient { bits, ..second } } else { Coefficient { advance: 0, ..first } };
    }
    Rc::new(pairs)
}

impl Codes<'_> {
    /// Reads a block into a lane of a cleared strip. `level` is the DC term of the block before.
    #[inline(always)]
    fn read_block(
        &self,
        data: &[u8],
        bits: &mut Bits,
        level: &mut i16,
        strip: &mut Strip,
        lane: usize,
    ) -> Option<()> {
        let (lane, pairs) = (lane % BLOCKS, &*self.pairs);
        bits.refill(data)?;
        strip.0[0][lane] = bits.take_level(self.dc, level)?;

        let mut place = 0;
        loop {
            // Enough bits are always left for this, so it need not wait for the refill.
            let [mut first, mut second] = pairs[(bits.window >> (64 - TABLE_BITS)) as usize];
            bits.refill(data)?;
            if first.bits == 0 {
                first = Coefficient::read(self.ac, bits.window)?;
                second = Coefficient { advance: 0, ..first };
            }
            place += usize::from(first.advance);
            if place >= 63 {
                strip.0[place.min(64)][lane] = first.value;
                bits.skip(first.bits);
                break;
            }
            strip.0[place][lane] = first.value;
            place += usize::from(second.advance);
            bits.skip(second.bits);
            if place >= 63 {
                strip.0[place.min(64)][lane] = second.value;
                break;
            }
            strip.0[place][lane] = second.value;
        }
        (!(64..END_OF_BLOCK.into()).contains(&place)).then_some(())
    }
}
