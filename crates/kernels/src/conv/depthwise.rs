//! Depthwise convolution, with vectors along the channels and a few pixels of a row in registers.

use std::cell::Cell;
use std::ops::Range;

use smallvec::SmallVec;

use super::Filter;
use crate::gemm::output::{FINISH_LEN, Output, Place, load};
use crate::isa::{Vectors, with_vectors};
use crate::scratch::with_scratch;
use crate::window::{Window, volume};
use crate::{Isa, Threads};

/// The pixels in a tile. Their sums, five taps and an input fit in 16 registers, and most widths are multiples.
const PIXELS: usize = 7;

thread_local!(static REPEATED: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

struct Depthwise<'a> {
    window: &'a Window,
    channels: usize,
    input: &'a [f32],
    /// For each vector of channels, a vector for each tap.
    weights: &'a [f32],
    output: Output<'a>,
}

/// A row of the input, and the row of the kernel that passes over it.
struct Line {
    input: *const f32,
    first_tap: usize,
}

/// # Safety
/// The slices and the output must have the lengths that the window and the filter give.
pub(super) unsafe fn convolve(
    isa: Isa,
    threads: Threads,
    window: &Window,
    filter: &Filter,
    input: &[f32],
    weights: &[f32],
    output: Output,
) {
    let channels = filter.output_channels;
    let convolve = |input: &[f32]| {
        let depthwise = Depthwise { window, channels, input, weights, output };
        let tiles = window.batch * window.output[0] * window.output[1] * window.output[2].div_ceil(PIXELS);
        let nanos = volume(&[tiles * PIXELS, channels.div_ceil(isa.lanes()), volume(&window.kernel) + 8]) / 5;
        threads.for_each_range(tiles, nanos, |tiles| {
            // SAFETY: The lengths are right, and each tile belongs to one task.
            with_vectors!(isa, simd => unsafe { depthwise.dispatch(simd, tiles) });
        });
    };
    let multiplier = channels / filter.groups;
    if multiplier == 1 {
        return convolve(input);
    }
    with_scratch(&REPEATED, input.len() * multiplier, |repeated| {
        threads.for_each_chunk(repeated, multiplier, input.len() * 2, |first, repeated| {
            for (copies, &value) in repeated.chunks_exact_mut(multiplier).zip(&input[first / multiplier..]) {
                copies.fill(value);
            }
        });
        convolve(repeated);
    });
}

impl Depthwise<'_> {
    unsafe fn dispatch<S: Vectors>(&self, simd: S, tiles: Range<usize>) {
        macro_rules! run {
            ($taps:literal, $stride:literal) => {
                simd.enable(
                    #[inline(always)]
                    // SAFETY: As the caller promised.
                    || unsafe { self.tiles::<S, $taps, $stride>(simd, tiles) },
                )
            };
        }
        match (self.window.kernel[2], self.window.stride[2], self.window.dilation[2]) {
            (3, 1, 1) => run!(3, 1),
            (3, 2, 1) => run!(3, 2),
            (5, 1, 1) => run!(5, 1),
            (5, 2, 1) => run!(5, 2),
            _ => run!(1, 1),
        }
    }

    /// Each input is loaded once for `TAPS` neighboring taps, which is the kernel's width or else 1.
    #[inline(always)]
    unsafe fn tiles<S: Vectors, const TAPS: usize, const STRIDE: usize>(&self, simd: S, tiles: Range<usize>) {
        let Self { window, channels, .. } = *self;
        let (width, row_tiles) = (window.output[2], window.output[2].div_ceil(PIXELS));
        let mut lines = SmallVec::new();
        let mut unfinished = None;
        for row in tiles.start / row_tiles..tiles.end.div_ceil(row_tiles) {
            self.find_lines(row, &mut lines);
            for tile in
                tiles.start.saturating_sub(row * row_tiles)..row_tiles.min(tiles.end - row * row_tiles)
            {
                // A last tile reaches back over its neighbor, so that few of its inputs lie outside.
                let own = tile * PIXELS..width.min((tile + 1) * PIXELS);
                let x = own.end.saturating_sub(PIXELS);
                let rows = own.start - x..own.end - x;
                let mut place = Place { row: row * width + x, column: 0, rows, last_lanes: S::LANES };
                let is_inner = width >= PIXELS
                    && [(x, TAPS / 2), (own.end - 1, window.kernel[2].saturating_sub(1 + TAPS / 2))]
                        .iter()
                        .all(|&(x, tap)| window.coordinate(2, x, tap) < window.input[2]);
                while is_inner && place.column + S::LANES <= channels {
                    // SAFETY: The place is this task's, and the tile is an inner one.
                    unsafe { self.tile::<S, TAPS, STRIDE, true>(simd, &lines, x, &place) };
                    place.column += S::LANES;
                }
                while place.column < channels {
                    place.last_lanes = S::LANES.min(channels - place.column);
                    // SAFETY: The place is this task's.
                    unsafe { self.tile::<S, TAPS, STRIDE, false>(simd, &lines, x, &place) };
                    place.column += S::LANES;
                }
                let done = *unfinished.get_or_insert(row * width + own.start)..row * width + own.end;
                if done.len() * channels >= FINISH_LEN || row * row_tiles + tile + 1 == tiles.end {
                    // SAFETY: These are the task's pixels.
                    unsafe { self.output.finish(done, 0..channels) };
                    unfinished = None;
                }
            }
        }
    }

    /// The lines of a row of outputs, without those in the padding.
    fn find_lines(&self, row: usize, lines: &mut SmallVec<[Line; 64]>) {
        let (window, pixel) = (self.window, self.window.pixel(row * self.window.output[2]));
        lines.clear();
        for z in window.taps(0, pixel.at[0]) {
            for y in window.taps(1, pixel.at[1]) {
                let start = [window.coordinate(0, pixel.at[0], z), window.coordinate(1, pixel.at[1], y), 0];
                let input = self.input[window.input_index(pixel.image, start) * self.channels..].as_ptr();
                lines.push(Line { input, first_tap: (z * window.kernel[1] + y) * window.kernel[2] });
            }
        }
    }

    /// Computes a vector of channels for the pixels from `x` on. In an `INNER` tile the vector is whole, and
    /// only the first and last `TAPS / 2` inputs may be padding.
    #[inline(always)]
    unsafe fn tile<S: Vectors, const TAPS: usize, const STRIDE: usize, const INNER: bool>(
        &self,
        simd: S,
        lines: &[Line],
        x: usize,
        place: &Place,
    ) {
        let (window, zero) = (self.window, simd.splat_f32s(0.0));
        let (passes, step) = if TAPS == 1 { (window.kernel[2], window.stride[2]) } else { (1, 1) };
        let (inputs, lanes) = ((PIXELS - 1) * STRIDE + TAPS, if INNER { S::LANES } else { place.last_lanes });
        let weights =
            self.weights.as_ptr().wrapping_add(place.column * window.kernel.iter().product::<usize>());
        let mut sums = [[zero]; PIXELS];
        for line in lines {
            for pass in 0..passes {
                let mut taps = [zero; TAPS];
                for (tap, weight) in taps.iter_mut().enumerate() {
                    // SAFETY: Each tap has a whole vector of weights.
                    *weight = unsafe {
                        load(simd, weights.add((line.first_tap + pass + tap) * S::LANES), S::LANES)
                    };
                }
                let first = window.coordinate(2, x, pass);
                let mut from =
                    line.input.wrapping_add(first.wrapping_mul(self.channels).wrapping_add(place.column));
                // Spelled out, since the sums stay in registers only if every index is a constant.
                macro_rules! inputs {
                    ($($index:literal)*) => { $(if $index < inputs {
                        let is_sure = INNER && (TAPS / 2..inputs - TAPS / 2).contains(&$index);
                        if is_sure || first.wrapping_add(step.wrapping_mul($index)) < window.input[2] {
                            // SAFETY: The pixel lies in the line, and has these channels.
                            add_input::<S, TAPS, STRIDE>(simd, &mut sums, &taps, $index, unsafe { load(simd, from, lanes) });
                        }
                        from = from.wrapping_add(step.wrapping_mul(self.channels));
                    })* };
                }
                inputs!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
                let _ = from;
            }
        }
        let place = Place { rows: place.rows.clone(), last_lanes: lanes, ..*place };
        // SAFETY: As the caller promised.
        unsafe { self.output.write(simd, &place, sums, true) };
    }
}

/// Adds a tile's input number `index` to the sum of each pixel that has a tap on it.
#[inline(always)]
fn add_input<S: Vectors, const TAPS: usize, const STRIDE: usize>(
    simd: S,
    sums: &mut [[S::f32s; 1]; PIXELS],
    taps: &[S::f32s; TAPS],
    index: usize,
    input: S::f32s,
) {
    for (tap, &weight) in taps.iter().enumerate() {
        if let Some(offset) = index.checked_sub(tap)
            && offset.is_multiple_of(STRIDE)
            && let Some([sum]) = sums.get_mut(offset / STRIDE)
        {
            *sum = simd.fma(input, weight, *sum);
        }
    }
}
