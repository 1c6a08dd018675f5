//! Vector code for `f32` reductions.

use super::{ROW_BLOCK, Reduction};
use crate::Isa;
use crate::isa::{Vectors, vectorized};
use crate::lanes::Lanes;

trait Monoid {
    const IDENTITY: f32;

    fn combine<S: Vectors, const N: usize>(a: Lanes<S, N>, b: Lanes<S, N>) -> Lanes<S, N>;
}

macro_rules! monoids {
    ($($name:ident: $identity:expr, |$a:ident, $b:ident| $body:expr;)*) => {$(
        struct $name;

        impl Monoid for $name {
            const IDENTITY: f32 = $identity;

            #[inline(always)]
            fn combine<S: Vectors, const N: usize>($a: Lanes<S, N>, $b: Lanes<S, N>) -> Lanes<S, N> {
                $body
            }
        }
    )*};
}

monoids! {
    Sum: 0.0, |a, b| a + b;
    Product: 1.0, |a, b| a * b;
    Max: f32::NEG_INFINITY, |a, b| a.maximum(b);
    Min: f32::INFINITY, |a, b| a.minimum(b);
}

/// Calls `$function` with the monoid of a reduction and the vectors of an instruction set.
macro_rules! specialized {
    ($isa:expr, $reduction:expr, $function:ident($($argument:expr),*)) => {
        match $reduction {
            Reduction::Product => vectorized!($isa, simd => $function::<Product, _>(simd, $($argument),*)),
            Reduction::Max => vectorized!($isa, simd => $function::<Max, _>(simd, $($argument),*)),
            Reduction::Min => vectorized!($isa, simd => $function::<Min, _>(simd, $($argument),*)),
            _ => vectorized!($isa, simd => $function::<Sum, _>(simd, $($argument),*)),
        }
    };
}

/// Reduces each `len` values to one result, however long the rows are.
pub fn reduce_rows(isa: Isa, reduction: Reduction, values: &[f32], len: usize, out: &mut [f32]) {
    if len <= ROW_BLOCK {
        fold_rows(isa, reduction, values, len, out);
    } else {
        out.iter_mut()
            .zip(values.chunks(len))
            .for_each(|(result, row)| *result = pairwise(isa, reduction, row));
    }
    if reduction == Reduction::Mean {
        out.iter_mut().for_each(|sum| *sum /= len as f32);
    }
}

fn pairwise(isa: Isa, reduction: Reduction, values: &[f32]) -> f32 {
    if values.len() > ROW_BLOCK {
        let (left, right) = values.split_at((values.len() / 2).next_multiple_of(ROW_BLOCK));
        return pairwise(isa, reduction, &[left, right].map(|half| pairwise(isa, reduction, half)));
    }
    let mut result = [0.0];
    fold_rows(isa, reduction, values, values.len(), &mut result);
    result[0]
}

pub fn fold_rows(isa: Isa, reduction: Reduction, values: &[f32], len: usize, out: &mut [f32]) {
    // Eigen adds a row that fills no vector from left to right. So do we, and with a row in each lane.
    macro_rules! short_sums {
        ($($len:literal),*) => {
            match (reduction, len) {
                $((Reduction::Sum | Reduction::Mean, $len) => {
                    isa.run(#[inline(always)] || sum_in_order::<$len>(values, out))
                })*
                _ => specialized!(isa, reduction, rows(values, len, out)),
            }
        };
    }
    short_sums!(2, 3, 4, 5, 6, 7)
}

#[inline(always)]
fn sum_in_order<const LEN: usize>(values: &[f32], out: &mut [f32]) {
    for (result, row) in out.iter_mut().zip(values.as_chunks::<LEN>().0) {
        *result = row.iter().fold(0.0, |sum, value| sum + value);
    }
}

pub fn fold_columns(
    isa: Isa,
    reduction: Reduction,
    values: &[f32],
    len: usize,
    step: usize,
    out: &mut [f32],
) {
    specialized!(isa, reduction, columns(values, len, step, out))
}

/// Rows share the shuffles that sum up their lanes, four at a time. A row's result is the same either way.
#[inline(always)]
fn rows<M: Monoid, S: Vectors>(simd: S, mut values: &[f32], len: usize, out: &mut [f32]) {
    let (fours, rest) = out.as_chunks_mut::<4>();
    for results in fours {
        let mut pairs = [Lanes::splat(simd, 0.0); 2];
        for pair in &mut pairs {
            *pair = merge::<M, S, 1>(
                simd,
                row::<M, S>(simd, values, len),
                row::<M, S>(simd, &values[len..], len),
            );
            values = &values[2 * len..];
        }
        across::<M, S>(merge::<M, S, 2>(simd, pairs[0], pairs[1]), 4).store(results);
    }
    for result in rest {
        across::<M, S>(row::<M, S>(simd, values, len), 1).store(std::slice::from_mut(result));
        values = &values[len..];
    }
}

/// Reduces the first `len` values to one vector.
#[inline(always)]
fn row<M: Monoid, S: Vectors>(simd: S, values: &[f32], len: usize) -> Lanes<S, 1> {
    let whole = len - len % S::LANES;
    let (mut rest, tail) = values.split_at(whole);
    let mut total = Lanes::splat(simd, M::IDENTITY);
    if whole < len {
        // This may take in the next row, whose lanes are then masked.
        total = Lanes::load(simd, tail).replace(Lanes::lanes_from(simd, len - whole), total);
    }
    if let Some(chunk) = rest.split_off(..Lanes::<S, 4>::LEN) {
        let mut totals = Lanes::<S, 4>::load(simd, chunk);
        while let Some(chunk) = rest.split_off(..Lanes::<S, 4>::LEN) {
            totals = M::combine(totals, Lanes::load(simd, chunk));
        }
        let halves =
            [M::combine(totals.vector(0), totals.vector(1)), M::combine(totals.vector(2), totals.vector(3))];
        total = M::combine(total, M::combine(halves[0], halves[1]));
    }
    while let Some(chunk) = rest.split_off(..S::LANES) {
        total = M::combine(total, Lanes::load(simd, chunk));
    }
    total
}

/// Combines lanes that are `DISTANCE` apart: those of `a` into the lower of each two, those of `b` into the upper.
#[inline(always)]
fn merge<M: Monoid, S: Vectors, const DISTANCE: usize>(
    simd: S,
    a: Lanes<S, 1>,
    b: Lanes<S, 1>,
) -> Lanes<S, 1> {
    let upper = Lanes::lanes_with_bit(simd, DISTANCE);
    M::combine(a.replace(upper, b), b.replace(upper, a).exchange::<DISTANCE>())
}

/// Combines all lanes that are a multiple of `nearest` apart.
#[inline(always)]
fn across<M: Monoid, S: Vectors>(mut total: Lanes<S, 1>, nearest: usize) -> Lanes<S, 1> {
    // With 16 lanes the compiler would not unroll a loop, and would then shuffle through memory.
    macro_rules! steps {
        ($($distance:literal),*) => {$(
            if (nearest..S::LANES).contains(&$distance) {
                total = M::combine(total, total.exchange::<$distance>());
            }
        )*};
    }
    steps!(1, 2, 4, 8);
    total
}

#[inline(always)]
fn columns<M: Monoid, S: Vectors>(simd: S, mut values: &[f32], len: usize, step: usize, mut out: &mut [f32]) {
    assert!(len > 0 && (len - 1) * step + out.len() <= values.len());
    while let Some(results) = out.split_off_mut(..Lanes::<S, 8>::LEN) {
        strip::<M, S, 8>(simd, values, len, step, results);
        values = &values[results.len()..];
    }
    while let Some(results) = out.split_off_mut(..Lanes::<S, 2>::LEN) {
        strip::<M, S, 2>(simd, values, len, step, results);
        values = &values[results.len()..];
    }
    for (index, results) in out.chunks_mut(S::LANES).enumerate() {
        strip::<M, S, 1>(simd, &values[index * S::LANES..], len, step, results);
    }
}

/// Reduces `N` vectors' worth of columns in registers.
#[inline(always)]
fn strip<M: Monoid, S: Vectors, const N: usize>(
    simd: S,
    values: &[f32],
    len: usize,
    step: usize,
    out: &mut [f32],
) {
    let mut total = Lanes::<S, N>::splat(simd, M::IDENTITY);
    let mut row = 0;
    // Few vectors would wait on their own latency, so they first combine four rows.
    while N < 8 && row + 4 <= len {
        let upper = M::combine(
            Lanes::load(simd, &values[row * step..]),
            Lanes::load(simd, &values[(row + 1) * step..]),
        );
        let lower = M::combine(
            Lanes::load(simd, &values[(row + 2) * step..]),
            Lanes::load(simd, &values[(row + 3) * step..]),
        );
        total = M::combine(total, M::combine(upper, lower));
        row += 4;
    }
    for row in row..len {
        total = M::combine(total, Lanes::load(simd, &values[row * step..]));
    }
    total.store(out);
}
