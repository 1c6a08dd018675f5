//! The geometry that convolution and pooling share.

use std::ops::Range;

/// A kernel that slides over the depth, height and width of channels-last images.
///
/// Tap `k` of output `o` reads the input at `o * stride + k * dilation - pad_before`. All that lies outside
/// the input is padding. Strides and dilations are at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub batch: usize,
    pub input: [usize; 3],
    pub kernel: [usize; 3],
    pub stride: [usize; 3],
    pub dilation: [usize; 3],
    pub pad_before: [usize; 3],
    pub output: [usize; 3],
}

/// An output pixel.
#[derive(Clone, Copy)]
pub(crate) struct Pixel {
    pub image: usize,
    pub at: [usize; 3],
}

/// The product of sizes, which may be 0 beside huge ones.
pub(crate) fn volume(sizes: &[usize]) -> usize {
    sizes.iter().fold(1, |volume, &size| volume.saturating_mul(size))
}

impl Window {
    /// Whether each pixel of the output comes from the same one of the input alone.
    pub(crate) fn is_pointwise(&self) -> bool {
        [self.kernel, self.stride, self.pad_before, self.output] == [[1; 3], [1; 3], [0; 3], self.input]
    }

    /// Checks the slices' lengths, and returns the number of output pixels, or 0 if they have no channels.
    pub(crate) fn checked_pixels<T>(
        &self,
        input: &[T],
        channels: usize,
        out_len: usize,
        out_channels: usize,
    ) -> usize {
        assert_eq!(input.len(), volume(&[self.batch, volume(&self.input), channels]));
        let pixels = volume(&[self.batch, volume(&self.output), out_channels.min(1)]);
        assert_eq!(out_len, volume(&[pixels, out_channels]));
        for axis in 0..3 {
            assert!(self.stride[axis] > 0 && self.dilation[axis] > 0);
            let last = |count: usize, step: usize| count.saturating_sub(1).saturating_mul(step);
            let reach = last(self.output[axis], self.stride[axis])
                .saturating_add(last(self.kernel[axis], self.dilation[axis]));
            assert!(pixels == 0 || reach.max(self.pad_before[axis]) <= isize::MAX as usize);
        }
        pixels
    }

    #[inline]
    pub(crate) fn pixel(&self, index: usize) -> Pixel {
        let [depth, height, width] = self.output;
        let (row, plane) = (index / width, index / width / height);
        let (image, z) = if depth == 1 { (plane, 0) } else { (plane / depth, plane % depth) };
        Pixel { image, at: [z, row % height, index % width] }
    }

    #[inline]
    pub(crate) fn advance(&self, pixel: &mut Pixel) {
        for axis in (0..3).rev() {
            pixel.at[axis] += 1;
            if pixel.at[axis] < self.output[axis] {
                return;
            }
            pixel.at[axis] = 0;
        }
        pixel.image += 1;
    }

    /// The input coordinate that a tap reads. Before the input, it wraps around to huge values.
    #[inline]
    pub(crate) fn coordinate(&self, axis: usize, output: usize, tap: usize) -> usize {
        (output * self.stride[axis] + tap * self.dilation[axis]).wrapping_sub(self.pad_before[axis])
    }

    /// The index of an input pixel. It wraps like the coordinates, so that offsets still add up.
    #[inline]
    pub(crate) fn input_index(&self, image: usize, at: [usize; 3]) -> usize {
        (0..3).fold(image, |index, axis| index.wrapping_mul(self.input[axis]).wrapping_add(at[axis]))
    }

    /// The taps that an output has inside the input.
    #[inline]
    pub(crate) fn taps(&self, axis: usize, output: usize) -> Range<usize> {
        let taps_before = |coordinate: usize| {
            let distance = (self.pad_before[axis] + coordinate).saturating_sub(output * self.stride[axis]);
            let dilation = self.dilation[axis];
            if dilation == 1 { distance } else { distance.div_ceil(dilation) }.min(self.kernel[axis])
        };
        taps_before(0)..taps_before(self.input[axis])
    }

    /// The outputs that have all their taps inside the input.
    pub(crate) fn interior(&self, axis: usize) -> Range<usize> {
        let last_tap = self.kernel[axis].saturating_sub(1) * self.dilation[axis];
        let end =
            (self.pad_before[axis] + self.input[axis]).saturating_sub(last_tap).div_ceil(self.stride[axis]);
        self.pad_before[axis].div_ceil(self.stride[axis])..end.min(self.output[axis])
    }
}
