//! Many small products in a row, whose operands lie in the cache and whose weights follow each other.
//!
//! Without blocks, runs and an epilogue, even a depth of 16 keeps the FMA units busy.

use std::array;

use super::output::{LINE_LEN, prefetch, store};
use super::pack::{Layout, ranges};
use super::tile::{Floats, HEIGHT, panel_vectors, step};
use crate::Isa;
use crate::isa::{Vectors, opaque, vectorized};

/// Each matrix is dense, and the results have the layout's padded columns.
pub(crate) struct Stack {
    pub count: usize,
    pub rows: usize,
    pub layout: Layout,
    /// The first matrix, and the distance to the next.
    pub left: (*const f32, usize),
    pub right: *const f32,
    pub out: (*mut f32, usize),
}

impl Stack {
    /// # Safety
    /// All matrices must exist, and no other thread may use the results. The layout must have whole panels.
    pub unsafe fn multiply(&self, isa: Isa) {
        // SAFETY: As the caller promised.
        vectorized!(isa, simd => unsafe { self.products(simd) });
    }

    #[inline(always)]
    unsafe fn products<S: Vectors>(&self, simd: S) {
        let (depth, columns, tiles) =
            (self.layout.depth, self.layout.padded_columns(), self.rows.div_ceil(HEIGHT));
        let (low, higher_tiles) = (self.rows / tiles, self.rows % tiles);
        // The tiles share the fetching of the weights a panel ahead.
        let width = panel_vectors::<S>() * S::LANES;
        let (distance, share) = ((depth * width).max(64 * LINE_LEN), width.min(columns).div_ceil(tiles));
        let mut weights = self.right;
        for index in 0..self.count {
            for panel in ranges(0..columns, width) {
                let mut left = self.left.0.wrapping_add(index * self.left.1);
                let mut out = self.out.0.wrapping_add(index * self.out.1 + panel.start);
                for tile in 0..tiles {
                    let height = low + usize::from(tile < higher_tiles);
                    let ahead = (weights.wrapping_add(distance + tile * share * depth), share);
                    macro_rules! shapes {
                        ($($rows:literal: $($vectors:literal)*;)*) => {
                            match (height, panel.len() / S::LANES) {
                                $($(($rows, $vectors) => if const { $vectors <= panel_vectors::<S>() } {
                                    multiply_tile::<S, $rows, $vectors>(
                                        simd, left, weights, depth, ahead, out, columns,
                                    )
                                })*)*
                                _ => unreachable!("no tile has this shape"),
                            }
                        };
                    }
                    // SAFETY: The tile lies in the matrices.
                    unsafe {
                        shapes!(1: 1 2 3 4; 2: 1 2 3 4; 3: 1 2 3 4; 4: 1 2 3 4; 5: 1 2 3 4; 6: 1 2 3 4;)
                    };
                    (left, out) = (left.wrapping_add(height * depth), out.wrapping_add(height * columns));
                }
                weights = weights.wrapping_add(depth * panel.len());
            }
        }
    }
}

/// Fetches from `ahead` on, `share` values in each step.
#[inline(always)]
unsafe fn multiply_tile<S: Vectors, const R: usize, const V: usize>(
    simd: S,
    left: *const f32,
    mut weights: *const f32,
    depth: usize,
    (mut ahead, share): (*const f32, usize),
    mut out: *mut f32,
    out_stride: usize,
) {
    let mut sums = [[simd.splat_f32s(0.0); V]; R];
    let ends: [_; R] = array::from_fn(|row| left.wrapping_add(opaque((row + 1) * depth)));
    let (offsets, mut k) = (array::from_fn(|vector| vector * S::LANES), -(depth as isize));
    // SAFETY: The caller's tile exists.
    unsafe {
        if depth % 2 == 1 {
            step(simd, Floats, &mut sums, &ends, k, weights, &offsets);
            (weights, k) = (weights.add(V * S::LANES), k + 1);
        }
        while k != 0 {
            prefetch(simd, ahead, V * S::LANES);
            step(simd, Floats, &mut sums, &ends, k, weights, &offsets);
            step(simd, Floats, &mut sums, &ends, k + 1, weights.add(V * S::LANES), &offsets);
            (weights, ahead, k) = (weights.add(2 * V * S::LANES), ahead.wrapping_add(2 * share), k + 2);
        }
        for row in sums {
            for (vector, sum) in row.into_iter().enumerate() {
                store(simd, out.add(vector * S::LANES), S::LANES, sum);
            }
            out = out.wrapping_add(out_stride);
        }
    }
}
