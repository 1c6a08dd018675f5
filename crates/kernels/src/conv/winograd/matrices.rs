//! Cook and Toom's matrices, generated from the points at which they evaluate polynomials.
//!
//! The points are zero, pairs of opposite numbers, and infinity, in that order. The two of a pair share their
//! even and their odd terms, which halves the work. A single point stands for an axis that is left as it is.

use crate::isa::Vectors;

/// With ten points, rounding errors would be fifteen times those of a plain sum.
const MAX_POINTS: usize = 8;

/// The positive number of each pair. These amplify rounding errors least, and keep the coefficients exact.
const fn pairs(points: usize) -> &'static [f64] {
    match points {
        4 => &[1.0],
        6 => &[0.6875, 1.5],
        8 => &[1.0, 0.5, 2.0],
        _ => &[],
    }
}

/// The coefficients, lowest first, of the monic polynomial in `x²` that vanishes at all pairs but `except`.
const fn vanishing(points: usize, except: usize) -> [f64; MAX_POINTS / 2] {
    let (mut coefficients, mut pair) = ([0.0; MAX_POINTS / 2], 0);
    coefficients[0] = 1.0;
    while pair < pairs(points).len() {
        let (root, mut lower, mut power) = (pairs(points)[pair] * pairs(points)[pair], 0.0, 0);
        while pair != except && power < coefficients.len() {
            (lower, coefficients[power]) = (coefficients[power], lower - root * coefficients[power]);
            power += 1;
        }
        pair += 1;
    }
    coefficients
}

/// [`vanishing`] without each pair, and then with all of them.
const fn all_vanishing(points: usize) -> [[f64; MAX_POINTS / 2]; MAX_POINTS / 2] {
    let (mut all, mut except) = ([[0.0; MAX_POINTS / 2]; MAX_POINTS / 2], 0);
    while except < all.len() {
        all[except] = vanishing(points, except);
        except += 1;
    }
    all
}

/// What one of `taps` weights adds to the transformed weight at a point.
pub(super) fn weight_factor(points: usize, taps: usize, point: usize, tap: usize) -> f64 {
    if point + 1 == points {
        return f64::from(tap + 1 == taps);
    }
    let Some(index) = point.checked_sub(1) else {
        return f64::from(tap == 0) / vanishing(points, usize::MAX)[0];
    };
    let x = pairs(points)[index / 2] * [1.0, -1.0][index % 2];
    let others = vanishing(points, index / 2).iter().rfold(0.0, |sum, coefficient| sum * x * x + coefficient);
    x.powi(tap as i32) / (2.0 * x * x * others)
}

/// `sum + factor * x`. The factor is a constant once loops are unrolled.
#[inline(always)]
fn add_multiple<S: Vectors>(simd: S, sum: S::f32s, factor: f64, x: S::f32s) -> S::f32s {
    match factor {
        1.0 => simd.add_f32s(sum, x),
        -1.0 => simd.sub_f32s(sum, x),
        _ => simd.fma(simd.splat_f32s(factor as f32), x, sum),
    }
}

/// Every other input from `first` on, weighted by a monic polynomial of this degree.
#[inline(always)]
fn alternate<S: Vectors>(
    simd: S,
    inputs: &[S::f32s],
    first: usize,
    polynomial: &[f64],
    degree: usize,
) -> S::f32s {
    let mut sum = inputs[first + 2 * degree];
    for power in 0..degree {
        sum = add_multiple(simd, sum, polynomial[power], inputs[first + 2 * power]);
    }
    sum
}

/// From neighboring inputs to their values at the points.
#[inline(always)]
pub(super) fn transform<S: Vectors, const N: usize>(simd: S, inputs: [S::f32s; N]) -> [S::f32s; N] {
    let (pairs, polynomials) = const { (pairs(N), all_vanishing(N)) };
    let (mut values, count) = (inputs, pairs.len());
    if N > 1 {
        values[0] = alternate(simd, &inputs, 0, &polynomials[count], count);
        values[N - 1] = alternate(simd, &inputs, 1, &polynomials[count], count);
    }
    for pair in 0..count {
        let odd = alternate(simd, &inputs, 1, &polynomials[pair], count - 1);
        let even = alternate(simd, &inputs, 2, &polynomials[pair], count - 1);
        values[2 * pair + 1] = add_multiple(simd, even, pairs[pair], odd);
        values[2 * pair + 2] = add_multiple(simd, even, -pairs[pair], odd);
    }
    values
}

/// From the products at the points to `M` neighboring outputs.
#[inline(always)]
pub(super) fn transform_back<S: Vectors, const N: usize, const M: usize>(
    simd: S,
    products: [S::f32s; N],
) -> [S::f32s; M] {
    // Adding to a negative zero changes nothing, so the compiler drops that sum.
    let mut outputs = [simd.splat_f32s(-0.0); M];
    outputs[0] = products[0];
    if N > 1 {
        outputs[M - 1] = products[N - 1];
    }
    for (pair, &x) in const { pairs(N) }.iter().enumerate() {
        let (plus, minus) = (products[2 * pair + 1], products[2 * pair + 2]);
        let (terms, mut power) = ([simd.add_f32s(plus, minus), simd.sub_f32s(plus, minus)], 1.0);
        for (index, output) in outputs.iter_mut().enumerate() {
            *output = add_multiple(simd, *output, power, terms[index % 2]);
            power *= x;
        }
    }
    outputs
}
