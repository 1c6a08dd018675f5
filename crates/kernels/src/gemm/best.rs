//! The highest scores in each row of a product with very many columns.
//!
//! A sketch of the weights, a quarter of their size, gives an upper bound for each score. Each tile of columns
//! keeps its highest bound, and in 16 bits how far the others fall short of it. The columns whose bounds reach
//! the `k`th best score are then computed in `f32`, to the same bits as in [`super::multiply_packed`].

mod sketch;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::ops::Range;

use bytemuck::cast;
use sketch::{Query, Sketch, VECTORS, bounds};
pub use sketch::{sketch, sketch_len};

use super::Matrix;
use super::output::prefetch;
use crate::isa::{Vectors, vectorized};
use crate::scratch::with_scratch;
use crate::threads::SharedPointer;
use crate::{Isa, Threads};

/// The rows that share the loads of a tile.
const TILE_ROWS: usize = 4;

/// The rows that share a pass over the sketch: as many as have [`PASS_BOUNDS`], within these limits.
const PASS_ROWS: [usize; 2] = [2 * TILE_ROWS, 16 * TILE_ROWS];
const PASS_BOUNDS: usize = 1 << 21;

/// One exact score costs about as much as this many of a whole product.
const EXACT_COST: usize = 24;

thread_local! {
    static BOUNDS: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
}

/// A column and its score.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Entry {
    pub score: f32,
    pub column: usize,
}

impl Entry {
    /// Stands first in a row that needs the whole product.
    pub const UNDECIDED: Self = Self { score: 0.0, column: usize::MAX };

    /// Puts the highest scores first, and of equal ones the earlier column. No score may be NaN.
    pub fn sort(entries: &mut [Self]) {
        entries.sort_unstable_by(|a, b| {
            (b.score + 0.0).total_cmp(&(a.score + 0.0)).then(a.column.cmp(&b.column))
        });
    }
}

/// Whether [`find`] takes these sizes, and is likely to beat the whole product.
pub fn pays(depth: usize, columns: usize, k: usize) -> bool {
    (8..=1 << 14).contains(&depth) && k > 0 && columns / 256 >= k.max(4)
}

/// Writes the `k` best entries for each row of `a`, or [`Entry::UNDECIDED`] if its values are not finite or too
/// many scores are close. `weights` hold one column after the other, and `sketch` is theirs.
pub fn find(
    isa: Isa,
    threads: Threads,
    a: &[f32],
    weights: Matrix,
    sketch: &[u32],
    k: usize,
    out: &mut [Entry],
) {
    let (columns, depth) = (weights.rows, weights.columns);
    assert!(pays(depth, columns, k) && weights.column_stride == 1 && a.len() / depth * k == out.len());
    let sketch = Sketch::new(isa, sketch, depth, columns);
    let pass_rows = 1_usize << (PASS_BOUNDS / columns).clamp(PASS_ROWS[0], PASS_ROWS[1]).ilog2();
    for (a, out) in a.chunks(pass_rows * depth).zip(out.chunks_mut(pass_rows * k)) {
        let queries: Vec<_> = a.chunks_exact(depth).map(|values| sketch.query(isa, values)).collect();
        let usable: Vec<_> = queries.iter().flatten().collect();
        let (count, gaps_len) = (usable.len() * sketch.tiles, sketch.width / 2);
        with_scratch(&BOUNDS, count * (gaps_len + 1), |scratch| {
            let (gaps, maxima) = scratch.split_at_mut(count * gaps_len);
            let shared = [maxima.as_mut_ptr(), gaps.as_mut_ptr()].map(SharedPointer);
            let nanos = (usable.len() + 3) * columns * depth / (24 * isa.lanes());
            threads.for_each_range(sketch.tiles, nanos, |tiles| {
                let out = shared.each_ref().map(SharedPointer::get);
                // SAFETY: There is room for each query and tile, and each tile is in one range.
                vectorized!(isa, simd => unsafe { screen(simd, sketch, &usable, tiles, out) });
            });
            let nanos = queries.len() * (sketch.tiles + 3 * k * depth);
            threads.for_each_chunk(out, k, nanos, |start, out| {
                let mut best = Vec::with_capacity(4 * k);
                for (out, row) in out.chunks_exact_mut(k).zip(start / k..) {
                    let found = queries[row].as_ref().and_then(|_| {
                        let index = queries[..row].iter().flatten().count();
                        let search = Search {
                            sketch,
                            weights,
                            values: &a[row * depth..][..depth],
                            maxima: &maxima[index * sketch.tiles..][..sketch.tiles],
                            gaps: &gaps[index * gaps_len..],
                            gaps_stride: usable.len() * gaps_len,
                        };
                        vectorized!(isa, simd => search.run(simd, k, &mut best))
                    });
                    match found {
                        Some(()) => out.copy_from_slice(&best[..k]),
                        None => out.fill(Entry::UNDECIDED),
                    }
                }
            });
        });
    }
}

/// The bits of a float that are left in its high half. Dropping the others raises a negative number.
const HIGH_HALF: u32 = !0 << 16;

/// Writes the highest bounds, by query and then by tile, and the gaps to them, by tile and then by query.
#[inline(always)]
unsafe fn screen<S: Vectors>(
    simd: S,
    sketch: Sketch,
    queries: &[&Query],
    tiles: Range<usize>,
    [maxima, gaps]: [*mut f32; 2],
) {
    let (groups, rest) = queries.as_chunks::<TILE_ROWS>();
    let mut gaps = gaps.cast::<[S::u32s; 2]>().wrapping_add(tiles.start * queries.len());
    for index in tiles {
        let (tile, mut maxima) = (sketch.tile(index), maxima.wrapping_add(index));
        macro_rules! keep {
            ($queries:expr) => {
                for [a, b, c, d] in bounds(simd, tile, $queries) {
                    let highest =
                        simd.reduce_max_f32s(simd.max_f32s(simd.max_f32s(a, b), simd.max_f32s(c, d)));
                    // SAFETY: As the caller promised.
                    unsafe {
                        maxima.write(highest);
                        gaps.write([halve_gaps(simd, highest, a, b), halve_gaps(simd, highest, c, d)]);
                    }
                    (maxima, gaps) = (maxima.wrapping_add(sketch.tiles), gaps.wrapping_add(1));
                }
            };
        }
        for &group in groups {
            keep!(group);
        }
        for &query in rest {
            keep!([query]);
        }
    }
}

/// The gaps of two vectors of bounds, in the low and the high halves of one.
#[inline(always)]
fn halve_gaps<S: Vectors>(simd: S, highest: f32, low: S::f32s, high: S::f32s) -> S::u32s {
    let highest = simd.splat_f32s(highest);
    let low = simd.wrapping_dyn_shr_u32s(cast(simd.sub_f32s(low, highest)), simd.splat_u32s(16));
    simd.or_u32s(low, simd.and_u32s(cast(simd.sub_f32s(high, highest)), simd.splat_u32s(HIGH_HALF)))
}

/// What finds the best columns of one row.
struct Search<'a> {
    sketch: Sketch<'a>,
    weights: Matrix<'a>,
    values: &'a [f32],

    /// The highest bound in each tile.
    maxima: &'a [f32],
    gaps: &'a [f32],
    gaps_stride: usize,
}

impl Search<'_> {
    /// Leaves at least the `k` best entries in `best`, in order.
    #[inline(always)]
    fn run<S: Vectors>(&self, simd: S, k: usize, best: &mut Vec<Entry>) -> Option<()> {
        // Any `k` columns give a score that the best must reach, and those with high bounds give a high one.
        let mut bounds = self.reached_by(k)..f32::INFINITY;
        best.clear();
        for _ in 0..2 {
            let known = best.len();
            self.collect(simd, &bounds, best)?;
            self.score(simd, &mut best[known..]);
            if known > 0 {
                best.retain(|entry| entry.score >= bounds.start);
            }
            Entry::sort(best);
            best.truncate(k);
            bounds = best.get(k - 1)?.score..bounds.start;
        }
        Some(())
    }

    /// A bound that at least `k` tiles reach, and few more.
    #[inline(always)]
    fn reached_by(&self, k: usize) -> f32 {
        let mut groups = self.maxima.chunks((4 * k).next_multiple_of(64));
        let mut highest = groups.next().unwrap_or_default().to_vec();
        for group in groups {
            highest.iter_mut().zip(group).for_each(|(a, &b)| *a = if b > *a { b } else { *a });
        }
        *highest.select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1
    }

    /// Appends the columns whose bounds lie in `range`, unless they are too many.
    #[inline(always)]
    fn collect<S: Vectors>(&self, simd: S, range: &Range<f32>, out: &mut Vec<Entry>) -> Option<()> {
        let (low, mut tiles) = (simd.splat_f32s(range.start), Vec::with_capacity(256));
        for (maxima, first) in self.maxima.chunks(S::LANES).zip((0..).step_by(S::LANES)) {
            let reach = lanes_at_least(simd, simd.load_first(maxima), low) & ((1 << maxima.len()) - 1);
            for index in bits(reach).map(|lane| first + lane) {
                simd.prefetch(&self.gaps[index * self.gaps_stride]);
                tiles.push(index);
            }
        }
        for index in tiles {
            let highest = self.maxima[index];
            let end = if highest < range.end { f32::INFINITY } else { range.end - highest };
            let (start, end) = (simd.splat_f32s(range.start - highest), simd.splat_f32s(end));
            let (gaps, mut inside) = (S::as_simd_f32s(&self.gaps[index * self.gaps_stride..]).0, 0);
            for vector in 0..VECTORS {
                let gaps = cast(match vector % 2 {
                    0 => simd.wrapping_dyn_shl_u32s(cast(gaps[vector / 2]), simd.splat_u32s(16)),
                    _ => simd.and_u32s(cast(gaps[vector / 2]), simd.splat_u32s(HIGH_HALF)),
                });
                let lanes = lanes_at_least(simd, gaps, start) & !lanes_at_least(simd, gaps, end);
                inside |= lanes << (vector * S::LANES);
            }
            for column in bits(inside).map(|place| index * self.sketch.width + place) {
                prefetch(simd, self.weights.row(column).as_ptr(), self.values.len().min(64));
                simd.prefetch(self.sketch.bias(column));
                out.push(Entry { score: 0.0, column });
            }
            (out.len() <= self.weights.rows / EXACT_COST).then_some(())?;
        }
        Some(())
    }

    /// Sums in the order of the matrix engine.
    #[inline(always)]
    fn score<S: Vectors>(&self, simd: S, entries: &mut [Entry]) {
        const AT_ONCE: usize = 6;
        for entries in entries.chunks_mut(AT_ONCE) {
            let (mut columns, mut sums) = ([self.values; AT_ONCE], [simd.splat_f32s(0.0); AT_ONCE]);
            for (column, entry) in columns.iter_mut().zip(&*entries) {
                *column = self.weights.row(entry.column);
            }
            for (k, &value) in self.values.iter().enumerate() {
                for (sum, column) in sums.iter_mut().zip(columns) {
                    *sum = simd.fma(simd.splat_f32s(value), simd.splat_f32s(column[k]), *sum);
                }
            }
            for (entry, sum) in entries.iter_mut().zip(sums) {
                entry.score = bytemuck::cast_slice::<_, f32>(&[sum])[0] + self.sketch.bias(entry.column);
            }
        }
    }
}

/// A bit for each lane of `x` that is no less than that of `low`.
#[inline(always)]
fn lanes_at_least<S: Vectors>(simd: S, x: S::f32s, low: S::f32s) -> u64 {
    u64::from(simd.nonzero_lanes(simd.select_f32s(
        simd.less_than_f32s(x, low),
        simd.splat_f32s(0.0),
        simd.splat_f32s(1.0),
    )))
}

#[inline(always)]
fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}
