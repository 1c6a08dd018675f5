//! A component's samples, between the inverse DCT and the pixels.

use kernels::Isa;
use kernels::dct::{self, BLOCKS, Multipliers, Strip};

use super::pixels;
use super::quick::Component;

/// Holds the latest two rows of MCUs.
pub struct Plane {
    samples: Vec<u8>,
    stride: usize,
    rows: usize,
    /// How many pixels a sample covers, across and down.
    cover: [usize; 2],
    /// The samples that lie within the image, across and down.
    size: [usize; 2],
    is_smooth: bool,
    sums: Vec<u16>,
    upsampled: Vec<u8>,
}

impl Plane {
    /// Rows are long enough that loops over them need no scalar end.
    pub fn padded(width: usize) -> usize {
        width.next_multiple_of(64)
    }

    pub fn new(
        component: &Component,
        cover: [usize; 2],
        image: [usize; 2],
        mcus: usize,
        is_smooth: bool,
    ) -> Self {
        let (stride, rows) = (8 * (mcus * component.across).next_multiple_of(BLOCKS), 16 * component.down);
        let size = [image[0].div_ceil(cover[0]), image[1].div_ceil(cover[1])];
        // libjpeg repeats samples in rows too short to blend.
        let is_smooth = is_smooth && (cover[0] == 1 || size[0] > 2);
        let (samples, upsampled) = (vec![0; stride * rows], vec![0; Self::padded(image[0])]);
        Self { samples, stride, rows, cover, size, is_smooth, sums: Vec::new(), upsampled }
    }

    /// Transforms strips that lie side by side, from the strip `first` of a row of blocks on.
    pub fn fill(
        &mut self,
        isa: Isa,
        strips: &mut [Strip],
        multipliers: &Multipliers,
        row: usize,
        first: usize,
    ) {
        let (start, width) = (8 * row % self.rows * self.stride, 8 * BLOCKS);
        for (left, strip) in (first * width..self.stride).step_by(width).zip(strips) {
            dct::inverse(isa, strip, multipliers, &mut self.samples[start + left..], self.stride);
        }
    }

    /// The component in row `y` of the image, with a sample for each pixel.
    #[inline(always)]
    pub fn row(&mut self, y: usize) -> &[u8] {
        let Self { ref samples, stride, rows, cover, size: [width, height], .. } = *self;
        let stored = |row: usize| &samples[row % rows * stride..][..stride];
        if cover == [1, 1] {
            return stored(y);
        }
        let (row, out) = (y / cover[1], &mut self.upsampled[..]);
        let other = if y.is_multiple_of(2) { row.saturating_sub(1) } else { (row + 1).min(height - 1) };
        let (near, far) = (stored(row), stored(other));
        match (cover, self.is_smooth) {
            ([2, 2], true) => pixels::widen_smoothly([near, far], width, [8, 7], &mut self.sums, out),
            ([2, 1], true) => pixels::widen_smoothly([near, near], width, [4, 8], &mut self.sums, out),
            ([1, 2], true) => pixels::blend([near, far], 1 + y as u16 % 2, out),
            ([1, _], _) => return near,
            ([times, _], _) => pixels::repeat(near, times, out),
        }
        out
    }
}
