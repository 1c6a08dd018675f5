//! Weights and queries rounded to bytes, and the upper bound on a score that they give.
//!
//! With `x = s (q + e)` and `w = t (r + f)` for integers `q` and `r`, the score `x · w` is at most
//! `s t (q · r + |e| |r| + |q + e| |f|)`. The steps `s` and `t` are chosen so that `|q| |r|`, and with it
//! `q · r`, fits in 16 bits over each chunk of the depth. Sums can then wrap freely in 16-bit lanes.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytemuck::{cast, cast_slice, cast_slice_mut};

use crate::gemm::Matrix;
use crate::isa::{Vectors, vectorized};
use crate::{Isa, Threads};

/// The depth that is summed in 16 bits.
const CHUNK: usize = 64;

/// The vectors of scores in a tile of columns. Each vector of bytes serves two of them.
pub const VECTORS: usize = 4;

/// Weights are stored unsigned, with this added.
const OFFSET: u8 = 128;

/// Between these steps, no product overflows, and what underflows is far below one step.
const STEPS: std::ops::RangeInclusive<f32> = 1e-12..=1e12;

/// The most that one element, and the norm of a chunk, may be after rounding.
#[derive(Clone, Copy)]
struct Limits {
    element: f32,
    norm: f32,
}

const WEIGHTS: Limits = Limits { element: 127.0, norm: 204.0 };
/// Two products with bytes of up to 255 must fit in 16 bits too.
const QUERIES: Limits = Limits { element: 64.0, norm: 160.0 };

/// A vector as a multiple of small integers. The norms are counted in steps.
struct Rounded {
    step: f32,
    norm: f32,
    error: f32,
}

/// Leaves each integer in the low byte of its place in `out`, which is padded to whole vectors. Gives `None` for
/// values that are not finite, or huge.
#[inline(always)]
fn round<S: Vectors>(simd: S, values: &[f32], limits: Limits, out: &mut [f32]) -> Option<Rounded> {
    /// Adding this leaves an integer in the last bits of a float.
    const SHIFT: f32 = (3 << 22) as f32;
    let zero = simd.splat_f32s(0.0);
    let (mut largest, mut chunk_squares) = (zero, 0.0_f32);
    for chunk in values.chunks(CHUNK) {
        let mut squares = zero;
        for values in chunk.chunks(S::LANES) {
            let x = simd.load_first(values);
            (squares, largest) = (simd.fma(x, x, squares), simd.max_f32s(largest, simd.abs_f32s(x)));
        }
        chunk_squares = Some(simd.reduce_sum_f32s(squares)).filter(|sum| sum.is_finite())?.max(chunk_squares);
    }
    // Rounding moves each element by up to a half.
    let by_norm = chunk_squares.sqrt() / (limits.norm - 0.5 * CHUNK.isqrt() as f32);
    let step = by_norm.max(simd.reduce_max_f32s(largest) / limits.element).max(*STEPS.start());
    let (factor, shift) = (simd.splat_f32s(step.recip()), simd.splat_f32s(SHIFT));
    let (mut squares, mut errors) = (zero, zero);
    for (values, out) in values.chunks(S::LANES).zip(S::as_mut_simd_f32s(out).0) {
        let exact = simd.mul_f32s(simd.load_first(values), factor);
        *out = simd.add_f32s(exact, shift);
        let rounded = simd.sub_f32s(*out, shift);
        let error = simd.sub_f32s(exact, rounded);
        (squares, errors) = (simd.fma(rounded, rounded, squares), simd.fma(error, error, errors));
    }
    let (norm, error) = (simd.reduce_sum_f32s(squares).sqrt(), simd.reduce_sum_f32s(errors).sqrt());
    STEPS.contains(&step).then_some(Rounded { step, norm, error })
}

/// The low bytes of what [`round`] left, two at a time.
#[inline(always)]
fn pairs(rounded: &[f32], depth: usize) -> impl Iterator<Item = [u8; 2]> {
    rounded.as_chunks().0[..depth.div_ceil(2)].iter().map(|pair: &[f32; 2]| pair.map(|x| x.to_bits() as u8))
}

/// Tiles of columns, and then the largest norm and the largest error of any column. A tile holds two vectors
/// of bytes for each two steps of depth, then its columns' steps, and then their biases.
#[derive(Clone, Copy)]
pub struct Sketch<'a> {
    words: &'a [u32],
    tile_len: usize,
    pub tiles: usize,
    /// The columns in a tile.
    pub width: usize,
}

fn tile_len(isa: Isa, depth: usize) -> usize {
    (depth.next_multiple_of(2) + 2 * VECTORS) * isa.lanes()
}

/// The length of the sketch of so many columns.
pub fn sketch_len(isa: Isa, depth: usize, columns: usize) -> usize {
    tile_len(isa, depth).strict_mul(columns.div_ceil(VECTORS * isa.lanes())) + 2
}

/// Rounds `weights`, which hold one column after the other. Fails if some are not finite, or huge.
pub fn sketch(isa: Isa, threads: Threads, weights: &[f32], bias: &[f32], out: &mut [u32]) -> bool {
    let (columns, lanes) = (bias.len(), isa.lanes());
    let weights = Matrix::row_major(weights, columns, weights.len() / columns);
    let (depth, width, tile_len) = (weights.columns, VECTORS * lanes, tile_len(isa, weights.columns));
    assert_eq!(out.len(), sketch_len(isa, depth, columns));
    let (tiles, largest) = out.split_at_mut(out.len() - 2);
    // The bits of floats that are not negative have their order.
    let maxima = [AtomicU32::new(0), AtomicU32::new(0)];
    threads.for_each_chunk(tiles, tile_len, depth * columns, |start, tiles| {
        let (mut rounded, mut norm, mut error) = (vec![0.0; depth.next_multiple_of(lanes)], 0.0_f32, 0.0_f32);
        vectorized!(isa, simd => for (tile, index) in tiles.chunks_exact_mut(tile_len).zip(start / tile_len..) {
            let (bytes, factors) = tile.split_at_mut(tile_len - 2 * width);
            let (bytes, (steps, biases)) = (cast_slice_mut::<_, [u8; 2]>(bytes), cast_slice_mut(factors).split_at_mut(width));
            bytes.fill([OFFSET; 2]);
            steps.fill(0.0);
            biases.fill(f32::NEG_INFINITY);
            for (place, column) in (index * width..columns).take(width).enumerate() {
                let Some(own) = round(simd, weights.row(column), WEIGHTS, &mut rounded) else {
                    error = f32::INFINITY;
                    continue;
                };
                (steps[place], biases[place]) = (own.step, bias[column]);
                (norm, error) = (norm.max(own.norm), error.max(own.error));
                let (vector, lane) = (place / lanes, place % lanes);
                let slot = vector / 2 * 2 * lanes + 2 * lane + vector % 2;
                for (row, pair) in bytes.chunks_exact_mut(width).zip(pairs(&rounded, depth)) {
                    row[slot] = pair.map(|byte| byte.wrapping_add(OFFSET));
                }
            }
        });
        maxima[0].fetch_max(norm.to_bits(), Relaxed);
        maxima[1].fetch_max(error.to_bits(), Relaxed);
    });
    largest.copy_from_slice(&maxima.map(AtomicU32::into_inner));
    f32::from_bits(largest[1]).is_finite() && bias.iter().all(|bias| bias.abs() < 1e30)
}

/// A row of the left operand.
pub struct Query {
    /// Two bytes, twice, for each two steps of depth.
    pairs: Vec<u32>,
    /// For each chunk, what cancels the weights' offset.
    starts: Vec<u16>,
    step: f32,
    /// What a score may exceed the product of the bytes by, in steps of its column.
    margin: f32,
}

impl<'a> Sketch<'a> {
    pub fn new(isa: Isa, words: &'a [u32], depth: usize, columns: usize) -> Self {
        assert_eq!(words.len(), sketch_len(isa, depth, columns));
        let width = VECTORS * isa.lanes();
        Self { words, tile_len: tile_len(isa, depth), tiles: columns.div_ceil(width), width }
    }

    #[inline(always)]
    pub fn tile(self, index: usize) -> &'a [u32] {
        &self.words[index * self.tile_len..][..self.tile_len]
    }

    #[inline(always)]
    pub fn bias(self, column: usize) -> &'a f32 {
        bytemuck::cast_ref(&self.tile(column / self.width)[self.tile_len - self.width + column % self.width])
    }

    pub fn query(self, isa: Isa, values: &[f32]) -> Option<Query> {
        let mut rounded = vec![0.0; values.len().next_multiple_of(isa.lanes())];
        let own = vectorized!(isa, simd => round(simd, values, QUERIES, &mut rounded))?;
        let pairs: Vec<u32> = pairs(&rounded, values.len()).map(|pair| cast([pair; 2])).collect();
        let sum =
            |chunk: &[u32]| cast_slice::<_, i8>(chunk).iter().map(|&byte| i32::from(byte)).sum::<i32>() / 2;
        let starts = pairs.chunks(CHUNK / 2).map(|chunk| (-sum(chunk) * i32::from(OFFSET)) as u16).collect();
        let [norm, error] = [2, 1].map(|back| f32::from_bits(self.words[self.words.len() - back]));
        // This covers the rounding of the `f32` score, and of all that is computed here.
        let (rounding, length) = ((values.len() + 16) as f32 * f32::EPSILON, own.norm + own.error);
        let steps = own.error * norm + length * error + 2.0 * rounding * length * (norm + error) + 1.0;
        Some(Query { pairs, starts, step: own.step, margin: own.step * steps })
    }
}

/// For each query, values that the scores of a tile's columns do not exceed.
#[inline(always)]
pub fn bounds<S: Vectors, const R: usize>(
    simd: S,
    tile: &[u32],
    queries: [&Query; R],
) -> [[S::f32s; VECTORS]; R] {
    let (bytes, factors) = tile.split_at(tile.len() - 2 * VECTORS * S::LANES);
    let bytes = S::as_simd_u16s(cast_slice(bytes)).0.as_chunks::<{ VECTORS / 2 }>().0;
    let (mut bounds, mut pairs) = ([[simd.splat_f32s(0.0); VECTORS]; R], [&[][..]; R]);
    for row in 0..R {
        bounds[row] = [simd.splat_f32s(queries[row].margin); VECTORS];
    }
    for (chunk, bytes) in bytes.chunks(CHUNK / 2).enumerate() {
        let mut sums = [[simd.splat_u16s(0); VECTORS / 2]; R];
        for row in 0..R {
            sums[row] = [simd.splat_u16s(queries[row].starts[chunk]); VECTORS / 2];
            pairs[row] = &queries[row].pairs[chunk * CHUNK / 2..][..bytes.len()];
        }
        for (k, weights) in bytes.iter().enumerate() {
            for (sums, pairs) in sums.iter_mut().zip(pairs) {
                let pair = cast(simd.splat_u32s(pairs[k]));
                for (sum, &weights) in sums.iter_mut().zip(weights) {
                    *sum = simd.add_byte_products(*sum, weights, pair);
                }
            }
        }
        for row in 0..R {
            let step = simd.splat_f32s(queries[row].step);
            for (vector, bound) in bounds[row].iter_mut().enumerate() {
                *bound = simd.fma(simd.widen_halves(sums[row][vector / 2], vector % 2 == 1), step, *bound);
            }
        }
    }
    let (steps, biases) = S::as_simd_f32s(cast_slice(factors)).0.split_at(VECTORS);
    for bounds in &mut bounds {
        for (vector, bound) in bounds.iter_mut().enumerate() {
            *bound = simd.fma(*bound, steps[vector], biases[vector]);
        }
    }
    bounds
}
