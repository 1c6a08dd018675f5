//! The quick way through the usual file: Huffman-coded grey or YCbCr, at full size, with the fast DCT.
//!
//! Work goes by bands, or rows of MCUs, so that samples become pixels while they are in cache. Any other file,
//! and any damage, gives `None`, and is then the library's.

use kernels::Isa;
use kernels::dct::{BLOCKS, Multipliers, Strip};
use libjpeg_turbo_rs::decode::marker::{JpegMetadata, MarkerReader};

use super::plane::Plane;
use super::sequential::Scan;
use super::{pixels, progressive};

const MAX_BLOCKS_IN_MCU: usize = 10;

/// `out` has room for the file's pixels in `channels` channels, 1 or 3.
pub fn decode(isa: Isa, file: &[u8], channels: usize, is_smooth: bool, out: &mut [u8]) -> Option<()> {
    let header = MarkerReader::new(file).read_markers().ok()?;
    let (mut components, (width, height)) = (components(&header)?, header.frame.dimensions());
    let Component { across, down, .. } = *components.first()?;
    let (mcus, bands) = (width.div_ceil(8 * across), height.div_ceil(8 * down));
    let mut scan = match header.frame.is_progressive {
        true => progressive::read(isa, file, &header, &mut components, [mcus, bands]).map(|()| None)?,
        false => Some(Scan::new(file, &header)?),
    };
    let mut planes: Vec<_> = (components.iter().take(channels))
        .map(|c| Plane::new(c, [across / c.across, down / c.down], [width, height], mcus, is_smooth))
        .collect();
    let mut colours = vec![0; 3 * Plane::padded(width)];
    let mut rows = out.chunks_exact_mut(width * channels).enumerate();

    for band in 0..bands {
        for group in 0..mcus.div_ceil(BLOCKS) {
            if let Some(scan) = &mut scan {
                scan.read(isa, &mut components, BLOCKS.min(mcus - group * BLOCKS))?;
            }
            for (plane, c) in planes.iter_mut().zip(&mut components) {
                let (top, left) = (band * c.down, group * c.across);
                let origin = if scan.is_some() { 0 } else { top * c.strips_per_row + left };
                for row in 0..c.down {
                    let strips = &mut c.strips[origin + row * c.strips_per_row..][..c.across];
                    plane.fill(isa, strips, &c.multipliers, top + row, left);
                }
            }
        }
        // A band's last row may blend with the first of the next, and waits for it.
        let ready = 8 * down - usize::from(band == 0) + usize::from(band + 1 == bands);
        for (y, row) in rows.by_ref().take(ready) {
            isa.run(
                #[inline(always)]
                || match &mut planes[..] {
                    [luma, blue, red] => {
                        let sources = [luma.row(y), blue.row(y), red.row(y)];
                        pixels::interleave(pixels::to_rgb(sources, &mut colours), row)
                    }
                    planes if channels == 3 => pixels::interleave([planes[0].row(y); 3], row),
                    planes => row.copy_from_slice(&planes[0].row(y)[..width]),
                },
            );
        }
    }
    scan.map_or(Some(()), Scan::end)
}

pub struct Component {
    /// Its blocks in an MCU.
    pub across: usize,
    pub down: usize,
    /// Its blocks that reach into the image, across and down.
    pub blocks: [usize; 2],
    multipliers: Multipliers,
    /// All coefficients of a progressive file, and else those of [`BLOCKS`] MCUs.
    pub strips: Vec<Strip>,
    pub strips_per_row: usize,
}

fn components(header: &JpegMetadata) -> Option<Vec<Component>> {
    let (frame, (width, height)) = (&header.frame, header.frame.dimensions());
    let samplings = Vec::from_iter(frame.components.iter().map(|info| match frame.components.len() {
        1 => (1, 1),
        _ => (usize::from(info.horizontal_sampling), usize::from(info.vertical_sampling)),
    }));
    let &(mcu_width @ 1.., mcu_height @ 1..) = samplings.first()? else { return None };
    let is_usual = frame.precision == 8
        && !(frame.is_lossless || header.is_arithmetic)
        && samplings
            .iter()
            .all(|&(across, down)| mcu_width.is_multiple_of(across) && mcu_height.is_multiple_of(down))
        && samplings.iter().map(|(across, down)| across * down).sum::<usize>() <= MAX_BLOCKS_IN_MCU;
    let [groups, bands] = match frame.is_progressive {
        true => [width.div_ceil(8 * mcu_width * BLOCKS), height.div_ceil(8 * mcu_height)],
        false => [1, 1],
    };
    let components = frame.components.iter().zip(samplings).map(|(info, (across, down))| {
        let steps = header.quant_tables.get(usize::from(info.quant_table_index))?.as_ref()?;
        let (mut strips, count) = (Vec::new(), groups * across * bands * down);
        strips.try_reserve_exact(count).ok()?;
        strips.resize(count, Strip([[0; BLOCKS]; 65]));
        let blocks = [(width * across).div_ceil(8 * mcu_width), (height * down).div_ceil(8 * mcu_height)];
        let multipliers = Multipliers::new(&steps.values);
        Some(Component { across, down, blocks, multipliers, strips, strips_per_row: groups * across })
    });
    is_usual.then(|| components.collect())?
}
