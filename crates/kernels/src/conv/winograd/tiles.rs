//! Transforming, multiplying and transforming back a cache-sized group of tiles at a time.
//!
//! The rounding error of each output follows the largest values in its tile, and an infinity spoils all of
//! them. So a tile whose pixels are not finite, or differ greatly in size, is computed again directly.

use std::array;
use std::cell::Cell;
use std::hint::select_unpredictable;
use std::ops::Range;

use super::matrices::{transform, transform_back};
use super::{BLOCK, Winograd, with_tiles};
use crate::Threads;
use crate::conv::Patches;
use crate::gemm::Epilogue;
use crate::gemm::output::{Output, Place, load, store};
use crate::gemm::pack::ranges;
use crate::gemm::product::{Left, Product, Right};
use crate::gemm::stack::Stack;
use crate::gemm::tile::HEIGHT;
use crate::isa::{Vectors, opaque, with_vectors};
use crate::scratch::with_scratch;
use crate::window::{Pixel, Window, volume};

/// The most by which a pixel's sum of squares may fall short of the mean in its tile.
const MAX_CONTRAST: f32 = 128.0;

thread_local!(static TRANSFORMED: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

/// Runs `$body` for each `$index` below `$count`. The compiler would keep these loops, and their values in memory.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:block) => {
        unrolled!($index, $count, $body, 0 1 2 3 4 5 6 7)
    };
    ($index:ident, $count:expr, $body:block, $($value:literal)*) => {
        $(if const { $value < $count } {
            let $index = $value % $count;
            $body
        })*
    };
}

struct Job<'a> {
    way: &'a Winograd,
    window: &'a Window,
    /// Has a tile for each of its output pixels.
    tiling: Window,
    input: &'a [f32],
    direct: &'a [f32],
    transformed: &'a [f32],
    output: Output<'a>,
}

/// A matrix for each point, with a row for each tile.
#[derive(Clone, Copy)]
struct Points {
    start: *mut f32,
    stride: usize,
}

/// Sums of squares over a tile's channels.
struct Squares<S: Vectors, const R: usize, const C: usize> {
    pixels: [[S::f32s; C]; R],
    /// Of a few points that between them see all inputs, even those that cancel in every output.
    products: S::f32s,
}

impl Winograd {
    /// As [`crate::conv::convolve`], with the weights as that takes them, and as [`Self::pack`] leaves them.
    pub fn convolve(
        &self,
        threads: Threads,
        window: &Window,
        input: &[f32],
        [direct, transformed]: [&[f32]; 2],
        epilogue: &Epilogue,
        out: &mut [f32],
    ) {
        let channels = self.filter.output_channels;
        let pixels = window.checked_pixels(input, self.filter.input_channels, out.len(), channels);
        assert_eq!([window.kernel, window.stride], [self.filter.kernel, self.stride]);
        assert_eq!(
            [direct.len(), transformed.len()],
            [self.filter.layout(self.isa).0.len(), self.packed_len()]
        );
        let output = Output::new(out, pixels, channels, epilogue);
        if pixels == 0 {
            return;
        }
        let tiling = Window { output: self.tiles(window.output), ..*window };
        let job = Job { way: self, window, tiling, input, direct, transformed, output };

        let (tiles, blocks) = (window.batch * volume(&tiling.output), channels.div_ceil(BLOCK));
        let (workers, least_groups) = (threads.count(), tiles.div_ceil(self.most_tiles()));
        // Threads that divide the channels all transform the input, but each reads only a part of the weights.
        let parts = (workers / least_groups).clamp(1, blocks);
        let groups = least_groups.next_multiple_of(workers.div_ceil(parts)).min(tiles);
        let unit = if tiles >= 8 * HEIGHT * workers { HEIGHT } else { 1 };
        let first_tile = |group: usize| tiles.min(group * tiles.div_ceil(unit) / groups * unit);
        let first_column = |part: usize| channels.min(part * blocks / parts * BLOCK);
        let nanos = (self.cycles(window.output) / 3.0) as usize * window.batch;
        threads.for_each_range(groups * parts, nanos, |tasks| {
            for task in tasks {
                let (group, part) = (task % groups, task / groups);
                let tiles = first_tile(group)..first_tile(group + 1);
                // SAFETY: The lengths were checked, and each tile's channels belong to one task.
                unsafe { job.run(tiles, first_column(part)..first_column(part + 1)) };
            }
        });
    }

    /// For a group. A small one stays near the core, but each reads all weights.
    fn most_tiles(&self) -> usize {
        let strips = match (self.packed_len() * size_of::<f32>()) >> 10 {
            ..=128 => 1,
            129..=384 => 2,
            385..=2048 => 4,
            _ => 6,
        };
        strips * HEIGHT
    }
}

impl Job<'_> {
    /// # Safety
    /// No other thread may use these outputs. The columns must start a block.
    unsafe fn run(&self, tiles: Range<usize>, columns: Range<usize>) {
        let Winograd { isa, points: [_, height, width], outputs, .. } = *self.way;
        macro_rules! dispatch {
            ($([$h:literal, $r:literal, $w:literal, $c:literal])*) => {
                match [height, outputs[1], width, outputs[2]] {
                    // SAFETY: As the caller promised.
                    $([$h, $r, $w, $c] => with_vectors!(isa, simd => unsafe {
                        self.group::<_, $h, $r, $w, $c>(simd, tiles, columns)
                    }),)*
                    _ => unreachable!("no tile has this shape"),
                }
            };
        }
        if !tiles.is_empty() {
            with_tiles!(dispatch);
        }
    }

    /// Tiles have `H` by `W` points, and `R` by `C` outputs.
    unsafe fn group<S: Vectors, const H: usize, const R: usize, const W: usize, const C: usize>(
        &self,
        simd: S,
        tiles: Range<usize>,
        columns: Range<usize>,
    ) {
        let (way, depth, first) = (self.way, self.way.depth(), self.tiling.pixel(tiles.start));
        // An odd number of cache lines spreads the points over the cache's sets, and has room for a last vector.
        let stride = |row_len: usize| (((tiles.len() * row_len).div_ceil(16) + 1) | 1) * 16;
        let (left_stride, right_stride) =
            (stride(depth), stride(way.layout(columns.len().min(BLOCK)).padded_columns()));
        let zeros = way.filter.input_channels.next_multiple_of(16);
        with_scratch(&TRANSFORMED, zeros + H * W * (left_stride + right_stride), |scratch| {
            let (padding, scratch) = scratch.split_at_mut(zeros);
            padding.fill(0.0);
            let values = Points { start: scratch.as_mut_ptr(), stride: left_stride };
            let products =
                Points { start: values.start.wrapping_add(H * W * left_stride), stride: right_stride };
            // SAFETY: The scratch has a row for each tile.
            unsafe { self.gather::<S, H, W>(simd, first, tiles.len(), padding, values) };
            for block in ranges(columns, BLOCK) {
                let stack = Stack {
                    count: H * W,
                    rows: tiles.len(),
                    layout: way.layout(block.len()),
                    left: (values.start, values.stride),
                    right: self.transformed[block.start * H * W * depth..].as_ptr(),
                    out: (products.start, products.stride),
                };
                // SAFETY: The scratch holds both stacks, and the outputs are the caller's.
                unsafe {
                    stack.multiply(way.isa);
                    simd.enable(
                        #[inline(always)]
                        || self.scatter::<S, H, R, W, C>(simd, first, tiles.len(), block, products),
                    );
                }
            }
        });
    }

    /// Transforms the inputs of `count` tiles. Tiles with the same points share this code.
    unsafe fn gather<S: Vectors, const H: usize, const W: usize>(
        &self,
        simd: S,
        first: Pixel,
        count: usize,
        padding: &[f32],
        to: Points,
    ) {
        // SAFETY: As the caller promised.
        simd.enable(
            #[inline(always)]
            || unsafe { self.gather_tiles::<S, H, W>(simd, first, count, padding, to) },
        );
    }

    #[inline(always)]
    unsafe fn gather_tiles<S: Vectors, const H: usize, const W: usize>(
        &self,
        simd: S,
        mut tile: Pixel,
        count: usize,
        padding: &[f32],
        mut to: Points,
    ) {
        let (window, channels) = (*self.window, self.way.filter.input_channels);
        let ([_, down, across], [_, height, width]) = (window.stride, window.input);
        let steps = [down.wrapping_mul(width), across].map(|pixels| pixels.wrapping_mul(channels));
        for _ in 0..count {
            for segment in &self.way.segments {
                let corner @ [z, top, left] = array::from_fn(|axis| {
                    window.coordinate(axis, tile.at[axis] * self.way.outputs[axis], segment[axis])
                });
                let first = window.input_index(tile.image, corner).wrapping_mul(channels);
                let (mut line, mut pixels) =
                    (self.input.as_ptr().wrapping_add(first), [[padding.as_ptr(); W]; H]);
                let columns: [_; W] =
                    array::from_fn(|x| (left.wrapping_add(x * across) < width, steps[1].wrapping_mul(x)));
                for (y, pixels) in pixels.iter_mut().enumerate() {
                    if z < window.input[0] && top.wrapping_add(y * down) < height {
                        for (pixel, &(is_inside, offset)) in pixels.iter_mut().zip(&columns) {
                            *pixel =
                                select_unpredictable(is_inside, line.wrapping_add(offset), padding.as_ptr());
                        }
                    }
                    line = line.wrapping_add(steps[0]);
                }
                // SAFETY: Each pixel has these channels. What a last vector writes too many is written again.
                unsafe {
                    for vector in 0..channels / S::LANES {
                        transform_pixels(simd, &pixels, vector * S::LANES, S::LANES, to);
                    }
                    if let rest @ 1.. = channels % S::LANES {
                        transform_pixels(simd, &pixels, channels - rest, rest, to);
                    }
                }
                to.start = to.start.wrapping_add(channels);
            }
            self.tiling.advance(&mut tile);
        }
    }

    /// Transforms the products of `count` tiles back, and puts them through the epilogue.
    #[inline(always)]
    unsafe fn scatter<S: Vectors, const H: usize, const R: usize, const W: usize, const C: usize>(
        &self,
        simd: S,
        mut tile: Pixel,
        count: usize,
        columns: Range<usize>,
        mut from: Points,
    ) {
        let ([depth, height, width], zero) = (self.window.output, simd.splat_f32s(0.0));
        let mut unfinished = 0;
        for index in 0..count {
            let (y, x) = (tile.at[1] * R, tile.at[2] * C);
            let pixel = ((tile.image * depth + tile.at[0]) * height + y) * width + x;
            let (size, mut squares) =
                ([R.min(height - y), C.min(width - x)], Squares { pixels: [[zero; C]; R], products: zero });
            // SAFETY: The tile's outputs are the caller's, and its products have whole vectors.
            unsafe {
                // Constant sizes need no branches.
                let whole = if size == [R, C] { columns.len() / S::LANES } else { 0 };
                for vector in 0..whole {
                    let lanes = [columns.start + vector * S::LANES, S::LANES];
                    self.write::<S, H, R, W, C>(simd, &mut from, pixel, [R, C], lanes, &mut squares);
                }
                for part in ranges(columns.start + whole * S::LANES..columns.end, S::LANES) {
                    let lanes = [part.start, part.len()];
                    self.write::<S, H, R, W, C>(simd, &mut from, pixel, size, lanes, &mut squares);
                }
                let lines = (0..size[0]).map(|row| pixel + row * width);
                if !is_even(simd, &squares, size) {
                    lines.clone().for_each(|first| self.redo(first..first + size[1], columns.clone()));
                }
                if x + C >= width || index + 1 == count {
                    lines.for_each(|first| {
                        self.output.finish(first - unfinished..first + size[1], columns.clone())
                    });
                    unfinished = 0;
                } else {
                    unfinished += C;
                }
            }
            self.tiling.advance(&mut tile);
        }
    }

    /// Writes some `lanes` of a tile that has `size` pixels inside the output, and moves `from` past them.
    #[inline(always)]
    unsafe fn write<S: Vectors, const H: usize, const R: usize, const W: usize, const C: usize>(
        &self,
        simd: S,
        from: &mut Points,
        pixel: usize,
        size: [usize; 2],
        [column, lanes]: [usize; 2],
        squares: &mut Squares<S, R, C>,
    ) {
        // With its own copy of the epilogue, the compiler knows that no store changes it.
        let (zero, epilogue, mut output) = (simd.splat_f32s(0.0), *self.output.epilogue, self.output);
        output.epilogue = &epilogue;
        let (mut lines, mut offset, Points { start, stride }) = ([[zero; W]; R], 0, *from);
        unrolled!(x < W => {
            let mut products = [zero; H];
            for product in &mut products {
                // SAFETY: Each point has a whole vector.
                *product = unsafe { load(simd, start.add(offset), S::LANES) };
                offset = opaque(offset + stride);
            }
            for (y, &product) in products.iter().enumerate() {
                let is_inner = |point: usize, points: usize| point == 1.min(points - 1);
                let is_outer = |point: usize, points: usize| point == 0 || point + 1 == points;
                if is_inner(y, H) && (is_inner(x, W) || is_outer(x, W)) || is_outer(y, H) && is_inner(x, W) {
                    squares.products = simd.fma(product, product, squares.products);
                }
            }
            for (line, value) in lines.iter_mut().zip(transform_back::<S, H, R>(simd, products)) {
                line[x] = value;
            }
        });
        from.start = start.wrapping_add(S::LANES);
        let bias = match epilogue.bias {
            // SAFETY: There is a bias for each column.
            Some(bias) => unsafe { load(simd, bias.as_ptr().add(column), lanes) },
            None => zero,
        };
        let (first, line_len) =
            (pixel * output.row_stride + column, self.window.output[2] * output.row_stride);
        unrolled!(y < R => {
            let mut sums = [[zero]; C];
            let values = transform_back::<S, W, C>(simd, lines[y]);
            for (([sum], square), value) in sums.iter_mut().zip(&mut squares.pixels[y]).zip(values) {
                *sum = simd.add_f32s(value, bias);
                *square = simd.fma(*sum, *sum, *square);
            }
            if y < size[0] {
                let place = Place { offset: first + y * line_len, column, rows: size[1], last_lanes: lanes };
                // SAFETY: These pixels exist.
                unsafe { output.write_biased(simd, &place, sums, true) };
            }
        });
    }

    /// Computes some outputs directly, up to the epilogue's hook.
    #[inline(never)]
    unsafe fn redo(&self, pixels: Range<usize>, columns: Range<usize>) {
        let Winograd { isa, filter, .. } = self.way;
        let (layout, epilogue) = (filter.layout(*isa).0, Epilogue { finish: None, ..*self.output.epilogue });
        let patches = Patches::new(self.window, filter, layout, self.input, 0);
        let (left, right, mut output) = (Left::Patches(&patches), Right::Packed(self.direct), self.output);
        output.epilogue = &epilogue;
        // SAFETY: The outputs are the caller's, and a block starts a panel.
        unsafe {
            Product { isa: *isa, layout, left, right, output, first_column: 0 }.compute(pixels, columns)
        };
    }
}

/// Transforms some `lanes` of a tile's inputs. The points follow each other column by column.
#[inline(always)]
unsafe fn transform_pixels<S: Vectors, const H: usize, const W: usize>(
    simd: S,
    pixels: &[[*const f32; W]; H],
    channel: usize,
    lanes: usize,
    to: Points,
) {
    let zero = simd.splat_f32s(0.0);
    let (mut columns, mut offset) = ([[zero; H]; W], channel.wrapping_sub(to.stride));
    unrolled!(y < H => {
        let mut line = [zero; W];
        for (value, pixel) in line.iter_mut().zip(&pixels[y]) {
            // SAFETY: The caller's pixels have these channels.
            *value = unsafe { load(simd, pixel.add(channel), lanes) };
        }
        for (column, value) in columns.iter_mut().zip(transform(simd, line)) {
            column[y] = value;
        }
    });
    unrolled!(x < W => {
        let values = transform(simd, columns[x]);
        unrolled!(y < H => {
            offset = opaque(offset.wrapping_add(to.stride));
            // SAFETY: Each point has room for a whole vector.
            unsafe { store(simd, to.start.add(offset), S::LANES, values[y]) };
        });
    });
}

/// Whether all of a tile's pixels are finite, and none of those inside the output is dwarfed by the rest.
#[inline(always)]
fn is_even<S: Vectors, const R: usize, const C: usize>(
    simd: S,
    squares: &Squares<S, R, C>,
    size: [usize; 2],
) -> bool {
    let (mut total, mut least) = (squares.products, f32::INFINITY);
    for (y, squares) in squares.pixels.iter().enumerate() {
        for (x, &squares) in squares.iter().enumerate() {
            total = simd.add_f32s(total, squares);
            if y < size[0] && x < size[1] {
                let sum = simd.reduce_sum_f32s(squares);
                least = if sum < least { sum } else { least };
            }
        }
    }
    let mean = simd.reduce_sum_f32s(total) * (1.0 / (R * C) as f32);
    mean.is_finite() && mean <= MAX_CONTRAST * least
}
