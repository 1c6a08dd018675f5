//! Depthwise convolution, with vectors along the channels and a few pixels of a row in registers.

use std::cell::Cell;
use std::hint::select_unpredictable;
use std::ops::Range;

use smallvec::SmallVec;

use super::{Filter, PADDING};
use crate::gemm::output::{FINISH_LEN, Output, Place, load, prefetch};
use crate::isa::{Vectors, opaque, with_vectors};
use crate::scratch::with_scratch;
use crate::window::{Window, volume};
use crate::{Isa, Threads};

/// The pixels in a tile. Their sums, seven taps and an input fit in 16 registers, and most widths are multiples.
const PIXELS: usize = 7;

/// A larger input is likely far from the core, and tiles read too many lines at once for hardware prefetch.
const CACHED_LEN: usize = 1 << 18;

thread_local!(static REPEATED: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

#[derive(Clone, Copy)]
struct Depthwise<'a> {
    window: &'a Window,
    channels: usize,
    input: &'a [f32],
    /// For each vector of channels, a vector for each tap.
    weights: &'a [f32],
    output: Output<'a>,
    prefetches: bool,
}

/// A row of the input, and the row of the kernel that passes over it.
struct Line {
    start: usize,
    /// Where its weights start, among those of a vector of channels.
    weights: usize,
}

/// A vector of channels for neighboring pixels.
struct Tile<'a> {
    lines: &'a [Line],
    /// Where the first pixel's first tap lies along the lines.
    first: usize,
    weights: *const f32,
    place: Place,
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
        let depthwise =
            Depthwise { window, channels, input, weights, output, prefetches: input.len() > CACHED_LEN };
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
                    || {
                        // With copies of its own, the compiler knows that no store changes them.
                        let (window, epilogue, mut own) = (*self.window, *self.output.epilogue, *self);
                        (own.window, own.output.epilogue) = (&window, &epilogue);
                        // SAFETY: As the caller promised.
                        unsafe { own.tiles::<S, $taps, $stride>(simd, tiles) }
                    },
                )
            };
        }
        match (self.window.kernel[2], self.window.stride[2], self.window.dilation[2]) {
            (3, 1, 1) => run!(3, 1),
            (3, 2, 1) => run!(3, 2),
            (5, 1, 1) => run!(5, 1),
            (5, 2, 1) => run!(5, 2),
            (7, 1, 1) => run!(7, 1),
            _ => run!(1, 1),
        }
    }

    /// Each input is loaded once for `TAPS` neighboring taps, which is the kernel's width or else 1.
    #[inline(always)]
    unsafe fn tiles<S: Vectors, const TAPS: usize, const STRIDE: usize>(&self, simd: S, tiles: Range<usize>) {
        let Self { window, channels, .. } = *self;
        let (width, row_tiles) = (window.output[2], window.output[2].div_ceil(PIXELS));
        let mut lines = SmallVec::new();
        let (mut unfinished, all_taps) = (None, volume(&window.kernel));
        for row in tiles.start / row_tiles..tiles.end.div_ceil(row_tiles) {
            self.find_lines(row, S::LANES, &mut lines);
            for tile in
                tiles.start.saturating_sub(row * row_tiles)..row_tiles.min(tiles.end - row * row_tiles)
            {
                // A partial tile is slow, so it moves back over pixels that have yet to be finished, if there are.
                let overlaps = tile > 0 && unfinished.is_some();
                let x = if overlaps { (tile * PIXELS).min(width - PIXELS) } else { tile * PIXELS };
                let (pixel, pixels) = (row * width + x, PIXELS.min(width - x));
                let first = window.coordinate(2, x, 0);
                let lines = &lines[..];
                let tile_at = |column: usize, rows: usize, last_lanes: usize| Tile {
                    lines,
                    first,
                    weights: self.weights.as_ptr().wrapping_add(column * all_taps),
                    place: Place { offset: pixel * channels + column, column, rows, last_lanes },
                };
                let is_inside = |x, tap| window.coordinate(2, x, tap) < window.input[2];
                let last_tap = window.kernel[2].saturating_sub(1 + TAPS / 2);
                let is_inner =
                    pixels == PIXELS && is_inside(x, TAPS / 2) && is_inside(x + PIXELS - 1, last_tap);
                let inner_channels = if is_inner { channels - channels % S::LANES } else { 0 };
                for vector in 0..inner_channels / S::LANES {
                    if self.prefetches {
                        // The next tile's share of the lines that the row above did not read, and of the output.
                        let (next_input, len) =
                            ((x + PIXELS) * STRIDE * channels, PIXELS * STRIDE * S::LANES);
                        for line in &lines[lines.len().saturating_sub(STRIDE)..] {
                            prefetch(
                                simd,
                                self.input.as_ptr().wrapping_add(line.start + next_input + vector * len),
                                len,
                            );
                        }
                        let len = PIXELS * S::LANES;
                        prefetch(simd, self.output.address((pixel + PIXELS) * channels + vector * len), len);
                    }
                    // SAFETY: The tile is this task's, and an inner one.
                    unsafe {
                        self.tile::<S, TAPS, STRIDE, true>(simd, tile_at(vector * S::LANES, PIXELS, S::LANES))
                    };
                }
                for column in (inner_channels..channels).step_by(S::LANES) {
                    // SAFETY: The tile is this task's.
                    unsafe {
                        self.tile::<S, TAPS, STRIDE, false>(
                            simd,
                            tile_at(column, pixels, S::LANES.min(channels - column)),
                        )
                    };
                }
                let done = *unfinished.get_or_insert(pixel)..pixel + pixels;
                let is_due = done.len() * channels >= FINISH_LEN && tile + 2 != row_tiles;
                if is_due || row * row_tiles + tile + 1 == tiles.end {
                    // SAFETY: These are the task's pixels.
                    unsafe { self.output.finish(done, 0..channels) };
                    unfinished = None;
                }
            }
        }
    }

    /// The lines of a row of outputs, without those in the padding.
    fn find_lines(&self, row: usize, lanes: usize, lines: &mut SmallVec<[Line; 64]>) {
        let (window, pixel) = (self.window, self.window.pixel(row * self.window.output[2]));
        lines.clear();
        for z in window.taps(0, pixel.at[0]) {
            for y in window.taps(1, pixel.at[1]) {
                let start = [window.coordinate(0, pixel.at[0], z), window.coordinate(1, pixel.at[1], y), 0];
                let start = window.input_index(pixel.image, start) * self.channels;
                lines.push(Line { start, weights: (z * window.kernel[1] + y) * window.kernel[2] * lanes });
            }
        }
    }

    /// An `INNER` tile is whole, and only its first and last `TAPS / 2` inputs may be padding.
    #[inline(always)]
    unsafe fn tile<S: Vectors, const TAPS: usize, const STRIDE: usize, const INNER: bool>(
        &self,
        simd: S,
        tile: Tile,
    ) {
        let (window, zero, place) = (self.window, simd.splat_f32s(0.0), &tile.place);
        let (passes, step) = if TAPS == 1 { (window.kernel[2], window.stride[2]) } else { (1, 1) };
        let inputs = (PIXELS - 1) * STRIDE + TAPS;
        let bias = match self.output.epilogue.bias {
            // SAFETY: There is a bias for each column.
            Some(bias) => unsafe { load(simd, bias.as_ptr().add(place.column), place.last_lanes) },
            None => zero,
        };
        let mut sums = [[bias]; PIXELS];
        for line in tile.lines {
            for pass in 0..passes {
                let mut taps = [zero; TAPS];
                for (tap, weight) in taps.iter_mut().enumerate() {
                    // SAFETY: Each tap has a whole vector of weights.
                    *weight = unsafe {
                        load(simd, tile.weights.add(line.weights + (pass + tap) * S::LANES), S::LANES)
                    };
                }
                let first = tile.first.wrapping_add(pass * window.dilation[2]);
                let mut offset = first.wrapping_mul(self.channels).wrapping_add(place.column + line.start);
                // Spelled out, since the sums stay in registers only if every index is a constant.
                macro_rules! inputs {
                    ($($index:literal)*) => { $(if $index < inputs {
                        if $index > 0 {
                            offset = opaque(offset.wrapping_add(step.wrapping_mul(self.channels)));
                        }
                        let is_inside = first.wrapping_add(step.wrapping_mul($index)) < window.input[2];
                        let mut from = self.input.as_ptr().wrapping_add(offset);
                        if INNER && !(TAPS / 2..inputs - TAPS / 2).contains(&$index) {
                            // A branch would make the compiler spill sums.
                            from = select_unpredictable(is_inside, from, PADDING.as_ptr());
                        }
                        if INNER || is_inside {
                            // SAFETY: The pixel lies in the line and has these channels, or is the padding.
                            let input = unsafe { load(simd, from, place.last_lanes) };
                            add_input::<S, TAPS, STRIDE>(simd, &mut sums, &taps, $index, input);
                        }
                    })* };
                }
                inputs!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
            }
        }
        // SAFETY: As the caller promised.
        unsafe { self.output.write_biased(simd, place, sums, true) };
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
