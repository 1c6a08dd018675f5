//! An image as the left operand of a product, without a copy.

use std::array;
use std::ops::Range;

use super::{Filter, PADDING};
use crate::gemm::pack::Layout;

use crate::gemm::tile::{HEIGHT, Run};
use crate::window::Window;

/// A matrix with a row for each output pixel, which holds one group's channels under each tap.
pub(crate) struct Patches<'a> {
    window: &'a Window,
    input: &'a [f32],
    first_channel: usize,
    channels: usize,
    pixel_stride: usize,
    /// Whether neighboring taps along the width can form one run.
    joins_taps: bool,
    interior: Range<usize>,
}

impl<'a> Patches<'a> {
    pub(super) fn new(
        window: &'a Window,
        filter: &Filter,
        layout: Layout,
        input: &'a [f32],
        first_channel: usize,
    ) -> Self {
        // With vectors along the depth, where a run ends would change the order of a sum.
        let joins_taps = filter.groups == 1 && window.dilation[2] == 1 && layout.width > 1;
        let (channels, pixel_stride) = (filter.input_channels, filter.input_channels * filter.groups);
        Self {
            window,
            input,
            first_channel,
            channels,
            pixel_stride,
            joins_taps,
            interior: window.interior(2),
        }
    }

    /// Finds the runs of a tile in a block of `depth`, leaving out taps that are padding for all its rows.
    /// Returns how many tiles, up to `tiles`, have the same runs but for a shift, and that shift.
    pub fn runs(
        &self,
        first_row: usize,
        height: usize,
        tiles: usize,
        depth: Range<usize>,
        runs: &mut Vec<Run>,
    ) -> (usize, usize) {
        let (window, [_, kernel_height, kernel_width]) = (self.window, self.window.kernel);
        let mut pixel = window.pixel(first_row);
        let interior_tiles =
            if self.interior.contains(&pixel.at[2]) { (self.interior.end - pixel.at[2]) / height } else { 0 };

        // Where each row's first tap lies. Rows past the height repeat the last one.
        let (mut corners, mut starts) = ([[0; HEIGHT]; 3], [self.input.as_ptr(); HEIGHT]);
        for (row, start) in starts.iter_mut().enumerate() {
            let corner = array::from_fn(|axis| window.coordinate(axis, pixel.at[axis], 0));
            (0..3).for_each(|axis| corners[axis][row] = corner[axis]);
            let offset = window.input_index(pixel.image, corner).wrapping_mul(self.pixel_stride);
            *start = start.wrapping_add(offset).wrapping_add(self.first_channel);
            if row + 1 < height {
                window.advance(&mut pixel);
            }
        }
        // A bit for each row that has the tap inside the input.
        let inside = |axis: usize, tap: usize| {
            let is_inside = |row: usize| {
                corners[axis][row].wrapping_add(tap * window.dilation[axis]) < window.input[axis]
            };
            (0..HEIGHT).fold(0, |rows, row| rows | u32::from(is_inside(row)) << row)
        };
        let inside_width = |tap| if interior_tiles > 0 { u32::MAX } else { inside(2, tap) };

        runs.clear();
        let line_len = kernel_width * self.channels;
        let mut line = depth.start / line_len;
        let (mut z, mut y) = (line / kernel_height, line % kernel_height);
        while line * line_len < depth.end {
            let line_rows = inside(0, z) & inside(1, y);
            let mut x = 0;
            while x < kernel_width && line_rows != 0 {
                let (first_x, rows) = (x, line_rows & inside_width(x));
                x += 1;
                while self.joins_taps && x < kernel_width && line_rows & inside_width(x) == rows {
                    x += 1;
                }
                let start = line * line_len + first_x * self.channels;
                let clipped = start.max(depth.start)..depth.end.min(line * line_len + x * self.channels);
                if rows != 0 && !clipped.is_empty() {
                    let tap = [z * window.dilation[0], y * window.dilation[1], first_x * window.dilation[2]];
                    let offset = window
                        .input_index(0, tap)
                        .wrapping_mul(self.pixel_stride)
                        .wrapping_add(clipped.start - start);
                    let rows = array::from_fn(|row| {
                        if rows >> row & 1 == 1 { starts[row].wrapping_add(offset) } else { PADDING.as_ptr() }
                    });
                    runs.push(Run { rows, first: clipped.start - depth.start, len: clipped.len() });
                }
            }
            line += 1;
            (z, y) = if y + 1 == kernel_height { (z + 1, 0) } else { (z, y + 1) };
        }
        // Interior tiles have a tap inside for all rows or for none, so they never point at padding.
        (interior_tiles.clamp(1, tiles), (height * self.pixel_stride).wrapping_mul(window.stride[2]))
    }
}
