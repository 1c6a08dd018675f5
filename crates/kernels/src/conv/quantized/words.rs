//! The input as the words that are multiplied: unsigned bytes that keep their zero point, or halves without it.

use std::ops::Range;

use super::{Filter, Input};
use crate::codes::sign_flip;
use crate::gemm::integers::Integers;
use crate::window::{Window, volume};
use crate::{Isa, Threads};

/// The window over an input that has its padding.
pub(super) fn padded(window: &Window) -> Window {
    let Window { input, kernel, stride, dilation, pad_before, output, .. } = *window;
    let size = |axis: usize| {
        let last = |count: usize, step: usize| count.saturating_sub(1).saturating_mul(step);
        let reach = last(output[axis], stride[axis]).saturating_add(last(kernel[axis], dilation[axis]));
        reach.saturating_add(1).max(pad_before[axis] + input[axis])
    };
    Window { input: std::array::from_fn(size), pad_before: [0; 3], ..*window }
}

/// Some pixels of images that have so many pixels and channels.
pub(super) fn of_pixels(
    isa: Isa,
    integers: Integers,
    input: Input,
    [size, channels]: [usize; 2],
    pixels: Range<usize>,
    mut out: &mut [f32],
) {
    // Only halves depend on an image's zero.
    let size = if integers.per_word() == 4 || input.scalings.len() == 1 { usize::MAX / 2 } else { size };
    for image in pixels.start / size..pixels.end.div_ceil(size) {
        let own = pixels.start.max(image * size)..pixels.end.min((image + 1) * size);
        let out = out.split_off_mut(..own.len() * channels.div_ceil(integers.per_word())).unwrap_or_default();
        convert(
            isa,
            integers,
            &input,
            image,
            &input.bytes[own.start * channels..own.end * channels],
            channels,
            out,
        );
    }
}

/// Fills `out` with all images and their padding, and gives the window over that.
pub(super) fn of_images(
    isa: Isa,
    threads: Threads,
    integers: Integers,
    input: Input,
    window: &Window,
    filter: &Filter,
    out: &mut [f32],
) -> Window {
    let (padded, channels) = (padded(window), filter.input_channels);
    let pixel_words = filter.groups * channels.div_ceil(integers.per_word());
    let ([depth, height, width], row_bytes) =
        (padded.input, volume(&[window.input[2], filter.groups, channels]));
    threads.for_each_chunk(out, width * pixel_words, input.bytes.len() / 16, |first, out| {
        for (row, out) in (first / (width * pixel_words)..).zip(out.chunks_exact_mut(width * pixel_words)) {
            let (image, at) = (row / height / depth, [row / height % depth, row % height]);
            let [z, y] = [0, 1].map(|axis| at[axis].wrapping_sub(window.pad_before[axis]));
            let zero =
                f32::from_ne_bytes([if integers.per_word() == 4 { input.zero_byte(image) } else { 0 }; 4]);
            if z >= window.input[0] || y >= window.input[1] {
                out.fill(zero);
                continue;
            }
            let (before, rest) = out.split_at_mut(window.pad_before[2] * pixel_words);
            let (inside, after) = rest.split_at_mut(window.input[2] * pixel_words);
            before.iter_mut().chain(after).for_each(|word| *word = zero);
            let bytes = &input.bytes[((image * window.input[0] + z) * window.input[1] + y) * row_bytes..]
                [..row_bytes];
            convert(isa, integers, &input, image, bytes, channels, inside);
        }
    });
    padded
}

/// Each run of `channels` starts a word. What is left of its last word meets weights of zero.
fn convert(
    isa: Isa,
    integers: Integers,
    input: &Input,
    image: usize,
    bytes: &[u8],
    channels: usize,
    out: &mut [f32],
) {
    #[inline(always)]
    fn map<T>(bytes: &[u8], channels: usize, out: &mut [T], code: impl Fn(u8) -> T) {
        let per_word = size_of::<f32>() / size_of::<T>();
        match channels {
            _ if channels.is_multiple_of(per_word) => {
                out.iter_mut().zip(bytes).for_each(|(out, &byte)| *out = code(byte))
            }
            3 => (out.as_chunks_mut().0.iter_mut().zip(bytes.as_chunks().0))
                .for_each(|(out, &[r, g, b])| *out = [code(r), code(g), code(b), code(0)]),
            _ => (out
                .chunks_exact_mut(channels.next_multiple_of(per_word))
                .zip(bytes.chunks_exact(channels)))
            .for_each(|(out, bytes)| out.iter_mut().zip(bytes).for_each(|(out, &byte)| *out = code(byte))),
        }
    }
    let (flip, zero) = (sign_flip(input.is_signed), i16::from(input.zero_byte(image)));
    isa.run(
        #[inline(always)]
        || match integers.per_word() {
            4 => map(bytes, channels, bytemuck::cast_slice_mut(out), |byte| byte ^ flip),
            _ => map(bytes, channels, bytemuck::cast_slice_mut(out), |byte| i16::from(byte ^ flip) - zero),
        },
    );
}
