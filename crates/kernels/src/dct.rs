//! JPEG's fast inverse DCT (Arai, Agui and Nakajima), with one block in each lane.
//!
//! It rounds, and wraps in 16 bits, exactly as libjpeg-turbo's x86 vector code does, which TensorFlow runs.

use bytemuck::{Zeroable, cast_slice, pod_read_unaligned};

use crate::Isa;
use crate::isa::{Vectors, vectorized};

/// The number of blocks that are transformed together.
pub const BLOCKS: usize = 16;

/// Where each coefficient, row by row, stands in a file's zigzag order.
const ZIGZAG: [[usize; 8]; 8] = [
    [0, 1, 5, 6, 14, 15, 27, 28],
    [2, 4, 7, 13, 16, 26, 29, 42],
    [3, 8, 12, 17, 25, 30, 41, 43],
    [9, 11, 18, 24, 31, 40, 44, 53],
    [10, 19, 23, 32, 39, 45, 52, 54],
    [20, 22, 33, 38, 46, 51, 55, 60],
    [21, 34, 37, 47, 50, 56, 59, 61],
    [35, 36, 48, 49, 57, 58, 62, 63],
];

/// The coefficients of blocks that lie side by side, in zigzag order. A decoder may put anything in the 65th.
#[derive(Clone)]
#[repr(align(32))]
pub struct Strip(pub [[i16; BLOCKS]; 65]);

/// A quantization table times the factors that the transform leaves out, column by column.
pub struct Multipliers([[i16; 8]; 8]);

impl Multipliers {
    /// `steps` is row by row.
    pub fn new(steps: &[u16; 64]) -> Self {
        // `√2 cos(kπ/16)`, but 1 for the constant term.
        const SCALES: [f64; 8] =
            [1.0, 1.387039845, 1.306562965, 1.175875602, 1.0, 0.785694958, 0.541196100, 0.275899379];
        Self(std::array::from_fn(|x| {
            std::array::from_fn(|y| {
                let scale = (SCALES[x] * SCALES[y] * 16384.0 + 0.5) as i64;
                ((i64::from(steps[8 * y + x]) * scale + 2048) >> 12) as i16
            })
        }))
    }
}

/// Writes eight rows of `8 * BLOCKS` samples, `stride` apart, and clears the strip.
pub fn inverse(isa: Isa, strip: &mut Strip, multipliers: &Multipliers, out: &mut [u8], stride: usize) {
    vectorized!(isa.at_most_256_bits(), simd => {
        for first in (0..BLOCKS).step_by(2 * simd.lanes()) {
            transform(simd, strip, first, multipliers, &mut out[8 * first..], stride);
        }
    })
}

#[inline(always)]
fn transform<S: Vectors>(
    simd: S,
    strip: &mut Strip,
    first: usize,
    multipliers: &Multipliers,
    out: &mut [u8],
    stride: usize,
) {
    let lanes = 2 * S::LANES;
    let mut columns = [[S::i16s::zeroed(); 8]; 8];
    for (x, column) in columns.iter_mut().enumerate() {
        let mut terms = [S::i16s::zeroed(); 8];
        for y in 0..8 {
            let coefficients = &mut strip.0[ZIGZAG[y][x] % 64][first..first + lanes];
            let multiplier = simd.splat_i16s(multipliers.0[x][y]);
            terms[y] = simd.mul_i16s(pod_read_unaligned(cast_slice(coefficients)), multiplier);
            coefficients.fill(0);
        }
        *column = butterflies(simd, terms);
    }
    for y in 0..8 {
        let mut row = [S::i16s::zeroed(); 8];
        for x in 0..8 {
            row[x] = columns[x][y];
        }
        row = butterflies(simd, row);
        for sample in &mut row {
            let level = simd.add_i16s(simd.mul_high_i16s(*sample, 1 << 11), simd.splat_i16s(128));
            *sample = simd.min_i16s(simd.max_i16s(level, simd.splat_i16s(0)), simd.splat_i16s(255));
        }
        let mut pairs = [S::i16s::zeroed(); 4];
        for x in 0..4 {
            pairs[x] = simd.add_i16s(row[2 * x], simd.mul_i16s(row[2 * x + 1], simd.splat_i16s(256)));
        }
        let pairs = simd.interleave_i16s(pairs);
        out[y * stride..][..8 * lanes].copy_from_slice(cast_slice(&pairs));
    }
}

/// The transform along one axis.
#[inline(always)]
fn butterflies<S: Vectors>(simd: S, x: [S::i16s; 8]) -> [S::i16s; 8] {
    macro_rules! butterfly {
        ($a:expr, $b:expr) => {
            (simd.add_i16s($a, $b), simd.sub_i16s($a, $b))
        };
    }
    // The factor is in 256ths.
    macro_rules! times {
        ($x:expr, $factor:expr) => {
            simd.mul_high_i16s(simd.mul_i16s($x, simd.splat_i16s(4)), $factor * 64)
        };
    }
    let ((sum04, difference04), (sum26, difference26)) = (butterfly!(x[0], x[4]), butterfly!(x[2], x[6]));
    let rotated = simd.sub_i16s(times!(difference26, 362), sum26);
    let ((even0, even3), (even1, even2)) = (butterfly!(sum04, sum26), butterfly!(difference04, rotated));

    let ((sum53, difference53), (sum17, difference17)) = (butterfly!(x[5], x[3]), butterfly!(x[1], x[7]));
    let (odd0, middle) = butterfly!(sum17, sum53);
    let shared = times!(simd.add_i16s(difference53, difference17), 473);
    let outer = simd.add_i16s(simd.sub_i16s(times!(difference53, -413), difference53), shared);
    let odd1 = simd.sub_i16s(outer, odd0);
    let odd2 = simd.sub_i16s(times!(middle, 362), odd1);
    let odd3 = simd.add_i16s(simd.sub_i16s(times!(difference17, 277), shared), odd2);

    let ((y0, y7), (y1, y6)) = (butterfly!(even0, odd0), butterfly!(even1, odd1));
    let ((y2, y5), (y4, y3)) = (butterfly!(even2, odd2), butterfly!(even3, odd3));
    [y0, y1, y2, y3, y4, y5, y6, y7]
}
