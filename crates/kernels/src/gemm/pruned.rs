//! Products with weights that are mostly zero, in blocks of four along the depth.
//!
//! A vector holds a block of each of a few rows, and is multiplied by a block of weights, repeated. Columns with nearly as many
//! blocks form a group and go in step, which hides the latency of FMA and saves branches.

use std::array;
use std::cell::Cell;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice};

use super::output::{Output, Place, load};
use super::pack::{copy, ranges};
use super::{Epilogue, Matrix};
use crate::isa::{Vectors, vectorized};
use crate::scratch::with_scratch;
use crate::{Isa, Threads};

const BLOCK: usize = 4;
/// A block costs about three times what its part of a dense product does.
const MAX_DENSITY: f64 = 0.3;
/// Fewer weights stay in L1, where the dense product of one row is as quick.
const MIN_WEIGHTS: usize = 8 << 10;
/// The columns in a group.
const GROUP: usize = 4;
/// The columns that are summed at one time.
const COLUMNS: usize = 128;

thread_local!(static SCRATCH: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

fn block_at(b: Matrix, first: usize, column: usize) -> [f32; BLOCK] {
    array::from_fn(|at| {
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

/// A block of each column in a group, and its index along the depth. A column that has run out takes zeros, one past the last block.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Step {
    blocks: [[f32; BLOCK]; GROUP],
    indices: [u32; GROUP],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Group {
    steps: [u32; 2],
    /// Counted from the last multiple of [`COLUMNS`].
    columns: [u8; GROUP],
}

/// The steps, and then the groups. It suits any instruction set.
pub fn pack(b: Matrix, column_scale: Option<&[f32]>) -> Vec<f32> {
    let (mut steps, mut groups) = (Vec::new(), Vec::new());
    let blocks_of = |column: usize| {
        let depth = if column < b.columns { b.rows } else { 0 };
        let all = (0..depth).step_by(BLOCK).map(|first| block_at(b, first, column)).zip(0..);
        let scaled = |weight| weight * column_scale.map_or(1.0, |scale| scale[column]);
        Vec::from_iter(
            all.filter(|(block, _)| *block != [0.0; BLOCK]).map(|(block, index)| (block.map(scaled), index)),
        )
    };
    let padding = ([0.0; BLOCK], b.rows.div_ceil(BLOCK) as u32);
    for part in ranges(0..b.columns.next_multiple_of(GROUP), COLUMNS) {
        let mut columns = Vec::from_iter(part.map(blocks_of).zip(0..=u8::MAX));
        columns.sort_by_key(|(blocks, _)| blocks.len());
        for group in columns.as_chunks::<GROUP>().0 {
            let start = steps.len();
            steps.extend((0..group[GROUP - 1].0.len()).map(|step| {
                let own = group.each_ref().map(|(blocks, _)| blocks.get(step).unwrap_or(&padding));
                Step { blocks: own.map(|own| own.0), indices: own.map(|own| own.1) }
            }));
            let columns = group.each_ref().map(|&(_, column)| column);
            groups.push(Group { steps: [start as u32, steps.len() as u32], columns });
        }
    }
    [cast_slice(&steps), cast_slice(&groups)].concat()
}

/// What [`pack`] made. A damaged file gives wrong sums, but is never read out of bounds.
#[derive(Clone, Copy)]
struct Weights<'a> {
    steps: &'a [Step],
    groups: &'a [Group],
}

impl<'a> Weights<'a> {
    fn of(packed: &'a [f32], columns: usize) -> Self {
        let bytes: &[u8] = cast_slice(packed);
        let (steps, groups) =
            bytes.split_at(bytes.len().saturating_sub(columns.div_ceil(GROUP) * size_of::<Group>()));
        Self {
            steps: bytemuck::try_cast_slice(steps).unwrap_or_default(),
            groups: bytemuck::try_cast_slice(groups).unwrap_or_default(),
        }
    }

    /// The columns of each group in a part, counted from its start, and their steps.
    #[inline(always)]
    fn groups(self, part: &Range<usize>) -> impl Iterator<Item = ([usize; GROUP], &'a [Step])> {
        let groups = self.groups.get(part.start / GROUP..part.end.div_ceil(GROUP)).unwrap_or_default();
        groups.iter().map(move |&Group { steps: [start, end], columns }| {
            let steps = self.steps.get(start as usize..end as usize).unwrap_or_default();
            (columns.map(|column| usize::from(column) % COLUMNS), steps)
        })
    }
}

/// As [`super::multiply_packed`], for a dense `a`.
pub fn multiply(
    isa: Isa,
    threads: Threads,
    a: Matrix,
    packed: &[f32],
    columns: usize,
    epilogue: &Epilogue,
    out: &mut [f32],
) {
    let (weights, output) = (Weights::of(packed, columns), Output::new(out, a.rows, columns, epilogue));
    // With more vectors, the rows of a usual layer would not fit in L1.
    let vectors = if a.rows * BLOCK <= isa.lanes() { 1 } else { 2 };
    let (width, depth) = (vectors * isa.lanes(), a.columns.div_ceil(BLOCK) + 1);
    let height = width / BLOCK;
    let (bands, parts) = (a.rows.div_ceil(height), columns.div_ceil(COLUMNS));
    // A few bands do not repay each thread's reading all weights.
    let shares = if bands < 4 * threads.count() { threads.count().min(parts) } else { 1 };
    threads.for_each_range(shares * bands, bands * weights.steps.len() * vectors, |tasks| {
        with_scratch(&SCRATCH, (depth + 2 * COLUMNS) * width, |scratch| {
            let (x, rest) = scratch.split_at_mut(depth * width);
            let (by_column, by_row) = rest.split_at_mut(COLUMNS * width);
            for (share, band) in tasks.map(|task| (task / bands, task % bands)) {
                let rows = band * height..a.rows.min((band + 1) * height);
                let own = a.part(rows.clone(), 0..a.columns);
                interleave(own, height, x);
                let is_finite =
                    vectorized!(isa, _simd => x.iter().fold(true, |all, value| all & value.is_finite()));
                let [first, end] =
                    [share, share + 1].map(|share| columns.min(share * parts / shares * COLUMNS));
                for part in ranges(first..end, COLUMNS) {
                    vectorized!(isa, simd => match vectors {
                        1 => sum::<_, 1>(simd, weights, x, &part, by_column),
                        _ => sum::<_, 2>(simd, weights, x, &part, by_column),
                    });
                    copy(isa, Matrix::row_major(by_column, part.len(), width).transposed(), by_row, COLUMNS);
                    if !is_finite {
                        poison(weights, own, &part, by_row);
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
        let out = out.as_chunks_mut::<BLOCK>().0;
        out.chunks_exact_mut(height).zip(blocks).for_each(|(slots, block)| slots[row] = *block);
        out[blocks.len() * height + row][..rest.len()].copy_from_slice(rest);
    }
}

/// `x` has `V` vectors for each block of the depth, and `out` gets as many for each column: a sum for each row and place in a block.
#[inline(always)]
fn sum<S: Vectors, const V: usize>(
    simd: S,
    weights: Weights,
    x: &[f32],
    part: &Range<usize>,
    out: &mut [f32],
) {
    let (x, out) =
        (S::as_simd_f32s(x).0.as_chunks::<V>().0, S::as_mut_simd_f32s(out).0.as_chunks_mut::<V>().0);
    let Some(last) = x.len().checked_sub(1) else { return };
    for (columns, steps) in weights.groups(part) {
        let mut sums = [[simd.splat_f32s(0.0); V]; GROUP];
        for step in steps {
            for (column, sums) in sums.iter_mut().enumerate() {
                let (x, repeated) = (&x[last.min(step.indices[column] as usize)], [step.blocks[column]; 4]);
                // SAFETY: No vector is longer than four blocks.
                let block = unsafe { load(simd, repeated.as_ptr().cast(), S::LANES) };
                for (sum, &x) in sums.iter_mut().zip(x) {
                    *sum = simd.fma(x, block, *sum);
                }
            }
        }
        for (column, sums) in columns.into_iter().zip(sums) {
            out[column] = sums;
        }
    }
}

/// Zero times infinity is NaN, also for the zeros that are not stored.
#[cold]
fn poison(weights: Weights, a: Matrix, part: &Range<usize>, sums: &mut [f32]) {
    for (row, sums) in sums.chunks_mut(BLOCK * COLUMNS).take(a.rows).enumerate() {
        let is_bad = Vec::from_iter(
            a.row(row).chunks(BLOCK).map(|block| block.iter().any(|value| !value.is_finite())),
        );
        let all = is_bad.iter().filter(|&&is_bad| is_bad).count();
        for (columns, steps) in weights.groups(part) {
            for (member, column) in columns.into_iter().enumerate() {
                let met =
                    steps.iter().filter(|step| is_bad.get(step.indices[member] as usize) == Some(&true));
                if met.count() < all {
                    sums[column] = f32::NAN;
                }
            }
        }
    }
}

/// Adds up the places in a block, each of which has a row in `sums`.
///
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
    for (row, sums) in rows.zip(sums.chunks_exact(BLOCK * COLUMNS)) {
        let (sums, stride) = (S::as_simd_f32s(sums).0, COLUMNS / S::LANES);
        for (vector, column) in columns.clone().step_by(S::LANES).enumerate() {
            let [a, b, c, d] = array::from_fn(|at| sums[at * stride + vector]);
            let sum = simd.add_f32s(simd.add_f32s(a, c), simd.add_f32s(b, d));
            let place = Place {
                offset: row * output.row_stride + column,
                column,
                rows: 1,
                last_lanes: S::LANES.min(columns.end - column),
            };
            // SAFETY: The place is the caller's.
            unsafe { output.write(simd, &place, [[sum]], true) };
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
