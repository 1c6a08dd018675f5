//! Products with weights that are mostly zero, in blocks of four along the depth.
//!
//! A few rows lie side by side in a vector, a block of each. More rows are transposed, so that each weight multiplies a vector of
//! them. Both keep a sum for each place in a block, and so give the same bits.

use std::cell::Cell;
use std::ops::Range;

use super::output::{Output, Place, load};
use super::pack::{copy, ranges};
use super::{Epilogue, Matrix};
use crate::codes::inlined;
use crate::isa::{Vectors, vectorized};
use crate::scratch::with_scratch;
use crate::{Isa, Threads};

const BLOCK: usize = 4;
/// A block costs about three times what its part of a dense product does.
const MAX_DENSITY: f64 = 0.3;
/// Fewer weights stay in L1, where the dense product of one row is as quick.
const MIN_WEIGHTS: usize = 8 << 10;
const FEW_ROWS: usize = 3;
/// The columns that are summed at one time.
const COLUMNS: usize = 128;

thread_local!(static SCRATCH: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

fn block_at(b: Matrix, first: usize, column: usize) -> [f32; BLOCK] {
    std::array::from_fn(|at| {
        if first + at < b.rows { b.data[(first + at) * b.row_stride + column * b.column_stride] } else { 0.0 }
    })
}

/// Judges by a sample of the columns.
pub fn pays(b: Matrix) -> bool {
    let columns = (0..b.columns).step_by(b.columns.div_ceil(13).max(1));
    let blocks = columns.flat_map(|column| {
        (0..b.rows).step_by(BLOCK).map(move |first| block_at(b, first, column) != [0.0; BLOCK])
    });
    let (all, kept) = blocks.fold((0, 0), |(all, kept), is_kept| (all + 1, kept + usize::from(is_kept)));
    (MIN_WEIGHTS..u32::MAX as usize).contains(&(b.rows * b.columns))
        && b.rows >= 16
        && kept as f64 <= MAX_DENSITY * all as f64
}

/// The blocks, then where each starts along the depth, and then where each column's blocks end. It suits any instruction set.
pub fn pack(b: Matrix, column_scale: Option<&[f32]>) -> Vec<f32> {
    let (mut blocks, mut firsts, mut ends) = (Vec::new(), Vec::new(), Vec::new());
    for column in 0..b.columns {
        for first in (0..b.rows).step_by(BLOCK).filter(|&first| block_at(b, first, column) != [0.0; BLOCK]) {
            blocks.extend(
                block_at(b, first, column)
                    .map(|weight| weight * column_scale.map_or(1.0, |scale| scale[column])),
            );
            firsts.push(f32::from_bits(first as u32));
        }
        ends.push(f32::from_bits(firsts.len() as u32));
    }
    [blocks, firsts, ends].concat()
}

#[derive(Clone, Copy)]
struct Weights<'a> {
    blocks: &'a [[f32; BLOCK]],
    firsts: &'a [u32],
    ends: &'a [u32],
    /// Where the last block starts. No start is taken to be later, whatever a damaged file says.
    last: usize,
}

impl Weights<'_> {
    #[inline(always)]
    fn range(&self, column: usize) -> Range<usize> {
        column.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[column] as usize
    }

    #[inline(always)]
    fn of(&self, column: usize) -> impl Iterator<Item = (usize, &[f32; BLOCK])> {
        self.within(self.range(column))
    }

    #[inline(always)]
    fn within(&self, own: Range<usize>) -> impl Iterator<Item = (usize, &[f32; BLOCK])> {
        let firsts = self
            .firsts
            .get(own.clone())
            .unwrap_or_default()
            .iter()
            .map(|&first| (first as usize).min(self.last));
        firsts.zip(self.blocks.get(own).unwrap_or_default())
    }
}

/// As [`super::multiply_packed`], for a dense `a` and at least a value for each column in `packed`.
pub fn multiply(
    isa: Isa,
    threads: Threads,
    a: Matrix,
    packed: &[f32],
    columns: usize,
    epilogue: &Epilogue,
    out: &mut [f32],
) {
    let (count, depth) =
        ((packed.len() - columns) / (BLOCK + 1), a.columns.next_multiple_of(BLOCK).max(BLOCK));
    let (blocks, indices) = packed.split_at(count * BLOCK);
    let (firsts, ends) = bytemuck::cast_slice(indices).split_at(count);
    let weights = Weights { blocks: blocks.as_chunks().0, firsts, ends, last: depth - BLOCK };
    let (output, lanes) = (Output::new(out, a.rows, columns, epilogue), isa.lanes());
    let are_few = a.rows <= FEW_ROWS.max(2 * lanes / BLOCK);
    let height = if are_few {
        lanes / BLOCK
    } else if a.rows <= lanes * threads.count() {
        lanes
    } else {
        2 * lanes
    };
    let (bands, parts) = (a.rows.div_ceil(height), columns.div_ceil(COLUMNS));
    let nanos = bands * count * if are_few { 1 } else { 3 * height / lanes } / 2;
    // Tasks take as much of one band as they can, since each transposes it.
    let unit =
        parts.div_ceil(if bands % threads.count() == 0 && !are_few { 1 } else { threads.count() }).max(1);
    let shares = parts.div_ceil(unit);
    threads.for_each_range(bands * shares, nanos, |tasks| {
        with_scratch(&SCRATCH, (depth + 2 * COLUMNS) * height + 32, |scratch| {
            let (x, rest) = scratch.split_at_mut((depth * height).next_multiple_of(16));
            let (by_column, by_row) = rest.split_at_mut(COLUMNS * height);
            for task in tasks {
                let rows = task / shares * height..a.rows.min((task / shares + 1) * height);
                let (own, first) = (a.part(rows.clone(), 0..a.columns), task % shares * unit * COLUMNS);
                if are_few {
                    interleave(own, height, &mut x[..depth * height]);
                } else {
                    let (values, padding) = x.split_at_mut(a.columns * height);
                    copy(isa, own.transposed(), values, height);
                    padding.fill(0.0);
                }
                let is_finite =
                    vectorized!(isa, _simd => x[..depth * height].iter().fold(true, |all, value| all & value.is_finite()));
                for part in ranges(first..columns.min(first + unit * COLUMNS), COLUMNS) {
                    if are_few {
                        vectorized!(isa, simd => few_rows(simd, weights, x, part.clone(), &mut by_row[..rows.len() * COLUMNS]));
                    } else {
                        vectorized!(isa, simd => match height / lanes {
                            1 => many_rows::<_, 1>(simd, weights, x, part.clone(), by_column),
                            _ => many_rows::<_, 2>(simd, weights, x, part.clone(), by_column),
                        });
                        let sums = Matrix::row_major(by_column, part.len(), height)
                            .transposed()
                            .part(0..rows.len(), 0..part.len());
                        copy(isa, sums, &mut by_row[..rows.len() * COLUMNS], COLUMNS);
                    }
                    if !is_finite {
                        poison(weights, own, part.clone(), by_row);
                    }
                    // SAFETY: These outputs exist, and are this task's.
                    unsafe {
                        vectorized!(isa, simd => write(simd, output, by_row, rows.clone(), part.clone()));
                        output.finish(rows.clone(), part);
                    }
                }
            }
        });
    });
}

/// For each block of the depth, that of each row of `a`, and zeros up to `height` rows.
fn interleave(a: Matrix, height: usize, out: &mut [f32]) {
    out.fill(0.0);
    for row in 0..a.rows {
        let (blocks, rest) = a.row(row).as_chunks::<BLOCK>();
        let mut slots = out.as_chunks_mut::<BLOCK>().0[row..].iter_mut().step_by(height);
        blocks.iter().zip(&mut slots).for_each(|(block, slot)| *slot = *block);
        slots.for_each(|slot| slot[..rest.len()].copy_from_slice(rest));
    }
}

/// `x` has a vector for each block of the depth. Two columns at a time hide half the latency of FMA.
#[inline(always)]
fn few_rows<S: Vectors>(simd: S, weights: Weights, x: &[f32], columns: Range<usize>, out: &mut [f32]) {
    let x = S::as_simd_f32s(x).0;
    assert!(weights.last / BLOCK < x.len());
    let add = inlined(
        #[inline(always)]
        |sums, (first, &block): (usize, &[f32; BLOCK])| {
            let repeated = [block; 4];
            // SAFETY: No block starts after the last, which lies in `x`. No vector is longer than four blocks.
            unsafe {
                simd.fma(
                    *x.get_unchecked(first / BLOCK),
                    load(simd, repeated.as_ptr().cast(), S::LANES),
                    sums,
                )
            }
        },
    );
    for column in columns.clone().step_by(2) {
        let pair = [column, (column + 1).min(columns.end - 1)];
        let (own, mut sums) = ([weights.range(pair[0]), weights.range(pair[1])], [simd.splat_f32s(0.0); 2]);
        let both = own[0].len().min(own[1].len());
        for (left, right) in weights.of(pair[0]).zip(weights.of(pair[1])) {
            sums = [add(sums[0], left), add(sums[1], right)];
        }
        for ((column, own), mut sums) in pair.into_iter().zip(own).zip(sums) {
            for block in weights.within(own.start + both..own.end) {
                sums = add(sums, block);
            }
            let rows = bytemuck::cast_slice::<_, [f32; BLOCK]>(std::slice::from_ref(&sums));
            for (out, sums) in out.chunks_exact_mut(COLUMNS).zip(rows) {
                out[column - columns.start] = (sums[0] + sums[2]) + (sums[1] + sums[3]);
            }
        }
    }
}

/// `x` has `V` vectors for each step of the depth, and `out` gets as many for each column.
#[inline(always)]
fn many_rows<S: Vectors, const V: usize>(
    simd: S,
    weights: Weights,
    x: &[f32],
    columns: Range<usize>,
    out: &mut [f32],
) {
    let (x, out) =
        (S::as_simd_f32s(x).0.as_chunks::<V>().0, S::as_mut_simd_f32s(out).0.as_chunks_mut::<V>().0);
    assert!(weights.last + BLOCK <= x.len());
    for (column, out) in columns.zip(out) {
        let mut sums = [[simd.splat_f32s(0.0); V]; BLOCK];
        for (first, block) in weights.of(column) {
            for (at, sums) in sums.iter_mut().enumerate() {
                // SAFETY: No block starts after the last, which lies in `x`.
                for (sum, &x) in sums.iter_mut().zip(unsafe { x.get_unchecked(first + at) }) {
                    *sum = simd.fma(x, simd.splat_f32s(block[at]), *sum);
                }
            }
        }
        for (v, out) in out.iter_mut().enumerate() {
            *out =
                simd.add_f32s(simd.add_f32s(sums[0][v], sums[2][v]), simd.add_f32s(sums[1][v], sums[3][v]));
        }
    }
}

/// Zero times infinity is NaN, also for the zeros that are not stored.
#[cold]
fn poison(weights: Weights, a: Matrix, columns: Range<usize>, sums: &mut [f32]) {
    for (row, sums) in sums.chunks_mut(COLUMNS).take(a.rows).enumerate() {
        let is_bad = Vec::from_iter(
            a.row(row).chunks(BLOCK).map(|block| block.iter().any(|value| !value.is_finite())),
        );
        let all = is_bad.iter().filter(|&&is_bad| is_bad).count();
        for (column, sum) in columns.clone().zip(sums) {
            if weights.of(column).filter(|(first, _)| is_bad[first / BLOCK]).count() < all {
                *sum = f32::NAN;
            }
        }
    }
}

/// # Safety
/// As [`Output::write`].
#[inline(always)]
unsafe fn write<S: Vectors>(
    simd: S,
    output: Output,
    sums: &[f32],
    rows: Range<usize>,
    columns: Range<usize>,
) {
    for (row, sums) in rows.zip(sums.chunks_exact(COLUMNS)) {
        for (column, sums) in columns.clone().step_by(S::LANES).zip(sums.chunks_exact(S::LANES)) {
            let place = Place {
                offset: row * output.row_stride + column,
                column,
                rows: 1,
                last_lanes: S::LANES.min(columns.end - column),
            };
            // SAFETY: The chunk is a whole vector, and the place is the caller's.
            unsafe { output.write(simd, &place, [[load(simd, sums.as_ptr(), S::LANES)]], true) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gemm::tests::{Extras, random_values, setups};

    #[test]
    fn it_gives_what_the_dense_product_does_also_for_infinities() {
        let mut rng = fastrand::Rng::with_seed(12);
        for [rows, depth, columns] in [
            [1, 70, 300],
            [3, 513, 17],
            [4, 64, 128],
            [7, 35, 129],
            [17, 33, 260],
            [150, 101, 131],
            [0, 20, 5],
        ]
        .repeat(4)
        {
            let [mut a, mut b] = [rows, columns].map(|len| random_values(&mut rng, len * depth));
            b.chunks_mut(depth)
                .flat_map(|column| column.chunks_mut(BLOCK))
                .filter(|_| rng.u8(..10) > 0)
                .for_each(|block| block.fill(0.0));
            a.iter_mut().filter(|_| rng.usize(..4 * depth) == 0).for_each(|value| *value = f32::INFINITY);
            let mut extras = Extras::new(&mut rng, rows, columns);
            extras.scale.iter_mut().flatten().for_each(|scale| *scale = scale.abs() + 1.0);
            let dot = |index: usize| {
                (0..depth).map(|k| a[index / columns * depth + k] * b[index % columns * depth + k]).sum()
            };
            let mut expected = Vec::from_iter((0..rows * columns).map(dot));
            extras.apply(&mut expected, columns);
            let packed = pack(Matrix::row_major(&b, columns, depth).transposed(), extras.scale.as_deref());
            for (isa, threads) in setups() {
                let mut out = vec![9.0; rows * columns];
                multiply(
                    isa,
                    threads,
                    Matrix::row_major(&a, rows, depth),
                    &packed,
                    columns,
                    &extras.epilogue(),
                    &mut out,
                );
                assert!(
                    out.iter().zip(&expected).all(|(a, b)| a == b || a.is_nan() && b.is_nan()),
                    "{isa} {rows} {depth}"
                );
            }
        }
    }
}
