//! Depthwise filters. A word holds one channel of the pixels below each other, so a column of taps takes one multiplication.

use std::ops::Range;

use super::finish::Finish;
use super::{BAND, Filter, Input};
use crate::codes::sign_flip;
use crate::gemm::integers::{Integers, LANE_ROWS, Lanes};
use crate::gemm::pack::ranges;
use crate::scratch::with_scratch;
use crate::window::Window;
use crate::{Isa, Threads};

/// A part of a row has about so many words, which stay in L1.
const PART_LEN: usize = 3 << 10;

pub(super) struct Depthwise<'a> {
    pub isa: Isa,
    pub integers: Integers,
    pub filter: &'a Filter,
    /// For each word along the height and each tap along the width, whole vectors of channels.
    pub weights: &'a [f32],
    pub window: &'a Window,
    pub input: Input<'a>,
}

impl Depthwise<'_> {
    pub fn run(&self, threads: Threads, finish: &Finish) {
        let (&Self { isa, window, .. }, channels) = (self, self.filter.output_channels);
        let ([_, height, width], stride) = (window.output, channels.next_multiple_of(isa.lanes()));
        let (rows, part) = (
            window.batch * window.output[0] * height,
            (PART_LEN / stride).max(1).next_multiple_of(LANE_ROWS),
        );
        let (step, layers) = (window.stride[2], window.kernel[1].div_ceil(self.integers.per_word()));
        let span = |pixels: usize| (pixels - 1) * step + (window.kernel[2] - 1) * window.dilation[2] + 1;
        let layer_len = span(part.min(width).next_multiple_of(LANE_ROWS)) * channels;
        let tap = |index: usize| {
            index / window.kernel[2] * layer_len + index % window.kernel[2] * window.dilation[2] * channels
        };
        let taps = smallvec::SmallVec::<[usize; 32]>::from_iter((0..layers * window.kernel[2]).map(tap));
        let nanos = rows * width * stride / isa.lanes() * (taps.len() + 3) / 3;
        threads.for_each_range(rows, nanos, |rows| {
            with_scratch(&BAND, layers * layer_len + stride, |words| {
                for (row, pixels) in
                    rows.flat_map(|row| ranges(0..width, part).map(move |pixels| (row, pixels)))
                {
                    let columns = pixels.start * step..pixels.start * step + span(pixels.len());
                    for (layer, words) in words.chunks_exact_mut(layer_len).take(layers).enumerate() {
                        self.fill(row, layer, columns.clone(), &mut words[..columns.len() * channels]);
                    }
                    let lanes = Lanes { words, step: step * channels, taps: &taps, weights: self.weights };
                    let own = row * width + pixels.start..row * width + pixels.end;
                    // SAFETY: These rows are this task's.
                    unsafe {
                        self.integers.multiply_lanes(
                            &lanes,
                            finish,
                            row / height / window.output[0],
                            own.clone(),
                        );
                        finish.complete(own, 0..channels);
                    }
                }
            });
        });
    }

    /// The words of one layer of taps for a row of the result. `columns` count from the start of the padding.
    fn fill(&self, row: usize, layer: usize, columns: Range<usize>, words: &mut [f32]) {
        let (Self { window, input, .. }, Filter { groups, output_channels, .. }) = (self, *self.filter);
        let (plane, per_word) = (row / window.output[1], self.integers.per_word());
        let (image, z) = (plane / window.output[0], window.coordinate(0, plane % window.output[0], 0));
        let [first, end] = [columns.start, columns.end]
            .map(|column| column.saturating_sub(window.pad_before[2]).min(window.input[2]));
        let (before, rest) = words.split_at_mut(
            window.pad_before[2].saturating_sub(columns.start).min(columns.len()) * output_channels,
        );
        let (inside, after) = rest.split_at_mut((end - first) * output_channels);
        let zero = input.zero_byte(image);
        let padding = if per_word == 4 { u32::from_ne_bytes([zero; 4]) } else { 0 };
        before.iter_mut().chain(after).for_each(|word| *word = f32::from_bits(padding));

        let line = |part: usize| {
            let y = Some(layer * per_word + part)
                .filter(|&tap| part < per_word && tap < window.kernel[1])
                .map(|tap| window.coordinate(1, row % window.output[1], tap));
            let y = y.filter(|&y| y < window.input[1] && z < window.input[0])?;
            Some(&input.bytes[window.input_index(image, [z, y, first]) * groups..][..(end - first) * groups])
        };
        // A line of padding reads any other, and is masked.
        let (lines, bits) = ([0, 1, 2, 3].map(line), 32 / per_word);
        let Some(any) = lines.into_iter().flatten().next() else {
            return inside.fill(f32::from_bits(padding));
        };
        let kept = (0..per_word)
            .filter(|&part| lines[part].is_some())
            .fold(0, |mask, part| mask | u32::MAX >> (32 - bits) << (part * bits));
        let ([a, b, c, d], flip) = (lines.map(|line| line.unwrap_or(any)), sign_flip(input.is_signed));
        let (words, repeats): (&mut [u32], _) = (bytemuck::cast_slice_mut(inside), output_channels / groups);
        let count = any.len();
        self.isa.run(
            #[inline(always)]
            || {
                let (own, change) = (
                    words[..count].iter_mut().zip(a.iter().zip(b)),
                    u32::from_ne_bytes([flip; 4]) & kept | padding & !kept,
                );
                let word = |bytes| u32::from_le_bytes(bytes) & kept ^ change;
                let half = |byte: u8| u32::from((i16::from(byte ^ flip) - i16::from(zero)) as u16);
                match (per_word, lines[3]) {
                    (2, _) => own.for_each(|(out, (&a, &b))| *out = (half(a) | half(b) << 16) & kept),
                    (_, None) => own.zip(c).for_each(|((out, (&a, &b)), &c)| *out = word([a, b, c, 0])),
                    _ => own
                        .zip(c.iter().zip(d))
                        .for_each(|((out, (&a, &b)), (&c, &d))| *out = word([a, b, c, d])),
                }
            },
        );
        for index in (0..if repeats > 1 { count } else { 0 }).rev() {
            let word = words[index];
            words[index * repeats..][..repeats].fill(word);
        }
    }
}
