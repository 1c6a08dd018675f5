//! Embedding bags: for each list of ids, a weighted sum of a table's rows.

use serde::{Deserialize, Serialize};

use crate::Isa;
use crate::isa::vectorized;
use crate::movement::prefetch;

/// How many rows are on their way from memory while one is added.
pub const AHEAD: usize = 32;
/// Smaller tables stay in cache.
const LARGE_TABLE: usize = 4 << 10;

/// What a sum is divided by. A divisor of zero gives zero, but for [`Self::Count`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Divisor {
    One,
    Count,
    Weights,
    /// The root of the sum of the weights' squares.
    Norm,
}

#[derive(Clone, Copy)]
pub struct Bags<'a> {
    pub table: &'a [f32],
    /// The length of a row, which is not zero.
    pub width: usize,
    pub ids: &'a [i64],
    /// One for each id. Without them, all are 1.
    pub weights: Option<&'a [f32]>,
    /// Where each bag starts in `ids`, and then where the last ends.
    pub splits: &'a [usize],
    pub divisor: Divisor,
}

impl Bags<'_> {
    /// Starts to fetch the first rows, which [`Self::pool`] leaves to its caller.
    #[inline]
    pub fn prefetch(&self) {
        let ids = self.ids.iter().take(if self.table.len() > LARGE_TABLE { AHEAD } else { 0 });
        match self.width {
            1 => ids.for_each(|&id| self.fetch::<1>(id, 0)),
            2..=8 => ids.for_each(|&id| self.fetch::<8>(id, 0)),
            9..=16 => ids.for_each(|&id| self.fetch::<16>(id, 0)),
            17..=32 => ids.for_each(|&id| self.fetch::<32>(id, 0)),
            _ => ids.for_each(|&id| self.fetch::<64>(id, 0)),
        }
    }

    #[inline(always)]
    fn row(&self, id: i64, column: usize) -> *const f32 {
        self.table.as_ptr().wrapping_add(column).wrapping_add((id as usize).wrapping_mul(self.width))
    }

    #[inline(always)]
    fn fetch<const N: usize>(&self, id: i64, column: usize) {
        prefetch(self.row(id, column).cast(), if N == 1 { 0 } else { N * size_of::<f32>() });
    }

    /// Writes or `adds` each bag's result at the next multiple of `stride` in `out`, or gives an id that
    /// has no row.
    ///
    /// # Panics
    /// If the splits exceed the ids, or `out` is too short.
    pub fn pool(&self, isa: Isa, out: &mut [f32], stride: usize, adds: bool) -> Result<(), i64> {
        let size = (self.table.len() / self.width) as u64;
        vectorized!(isa, _simd => {
            let is_bad = |id: i64| id as u64 >= size;
            if self.ids.iter().fold(false, |any, &id| any | is_bad(id)) {
                return Err(self.ids.iter().copied().find(|&id| is_bad(id)).unwrap_or_default());
            }
            let mut column = 0;
            while column < self.width {
                // SAFETY: Each id has a row, which has that many columns left.
                column += unsafe {
                    match self.width - column {
                        64.. => self.pool_columns::<64>(column, out, stride, adds),
                        32.. => self.pool_columns::<32>(column, out, stride, adds),
                        16.. => self.pool_columns::<16>(column, out, stride, adds),
                        8.. => self.pool_columns::<8>(column, out, stride, adds),
                        4.. => self.pool_columns::<4>(column, out, stride, adds),
                        2.. => self.pool_columns::<2>(column, out, stride, adds),
                        _ => self.pool_columns::<1>(column, out, stride, adds),
                    }
                };
            }
            Ok(())
        })
    }

    /// Keeps the sums of `N` columns in registers, and gives `N`.
    ///
    /// # Safety
    /// Each id must have a row, and that must have these columns.
    #[inline(always)]
    unsafe fn pool_columns<const N: usize>(
        self,
        column: usize,
        out: &mut [f32],
        stride: usize,
        adds: bool,
    ) -> usize {
        let Self { ids, weights, splits, divisor, .. } = self;
        for (bag, bounds) in splits.windows(2).enumerate() {
            let (start, end) = (bounds[0], bounds[1]);
            // Adding to -0 keeps the sign of a lone zero.
            let (mut sums, mut total) = ([if start == end { 0.0 } else { -0.0_f32 }; N], 0.0_f32);
            let rows = ids[start..end].iter().zip(start + AHEAD..).map(
                #[inline(always)]
                |(&id, coming)| {
                    self.fetch::<N>(*ids.get(coming).unwrap_or(&id), column);
                    // SAFETY: As the caller promises.
                    unsafe { &*self.row(id, column).cast::<[f32; N]>() }
                },
            );
            if let Some(weights) = weights {
                for (row, &weight) in rows.zip(&weights[start..end]) {
                    for lane in 0..N {
                        sums[lane] += weight * row[lane];
                    }
                    total += if divisor == Divisor::Norm { weight * weight } else { weight };
                }
            } else {
                for row in rows {
                    for lane in 0..N {
                        sums[lane] += row[lane];
                    }
                }
                total = (end - start) as isize as f32;
            }
            if divisor != Divisor::One && total != 1.0 {
                let total = if divisor == Divisor::Norm { total.sqrt() } else { total };
                let is_void = total == 0.0 && divisor != Divisor::Count;
                for sum in &mut sums {
                    *sum = if is_void { 0.0 } else { *sum / total };
                }
            }
            let out = &mut out[bag * stride + column..][..N];
            if adds {
                for lane in 0..N {
                    sums[lane] += out[lane];
                }
            }
            out.copy_from_slice(&sums);
        }
        N
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_set_pools_as_the_definition_says() {
        let mut rng = fastrand::Rng::with_seed(5);
        let splits = [0, 0, 1, 4, 4, 90];
        for (width, isa) in
            [1, 7, 16, 127].into_iter().flat_map(|width| std::iter::repeat(width).zip(Isa::available()))
        {
            let table = Vec::from_iter((0..50 * width).map(|_| rng.f32()));
            let (ids, weights): (Vec<_>, Vec<_>) = (0..90).map(|_| (rng.i64(0..50), rng.f32())).unzip();
            let (weights, divisor) = (&weights[..], Divisor::Norm);
            let bags =
                Bags { table: &table, width, ids: &ids, weights: Some(weights), splits: &splits, divisor };
            let mut out = vec![1.0; 5 * (width + 3)];
            assert_eq!(bags.pool(isa, &mut out, width + 3, true), Ok(()));
            for (row, bounds) in out.chunks(width + 3).zip(splits.windows(2)) {
                let entries = || bounds[0]..bounds[1];
                let norm = entries().map(|at| weights[at] * weights[at]).sum::<f32>().sqrt();
                let term = |at: usize, column| weights[at] * table[ids[at] as usize * width + column] / norm;
                for (column, got) in row.iter().enumerate() {
                    let sum: f32 = entries().filter(|_| column < width).map(|at| term(at, column)).sum();
                    assert!((got - 1.0 - sum).abs() < 1e-5, "{isa}, width {width}");
                }
            }
            for bad in [-1, 50, i64::MAX] {
                let bags = Bags { ids: &[bad], splits: &[0, 1], ..bags };
                assert_eq!(bags.pool(isa, &mut out, width, false), Err(bad));
            }
        }
    }
}
