//! Vector `f32` functions, written once for all instruction sets.
//!
//! Each states its largest error in units in the last place (ULPs). NaN gives NaN, and the infinities and
//! signed zeros give what C's functions do. Results below 2e-38 in the tails may be zero, much as in
//! TensorFlow, which flushes subnormal numbers.

mod coefficients;
pub mod doubles;
pub(crate) mod halves;
#[cfg(test)]
mod tests;

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LOG2_E, PI};

use crate::Isa;
use crate::isa::{Vectors, vectorized};
use crate::lanes::Lanes;
use coefficients::*;

/// The first bits of ln 2, so few that their product with any exponent is exact, and the rest.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

/// From here on, the spacing of `f32` values is 1.
const TWO_TO_23: f32 = 8_388_608.0;

/// `(isa, source, target, len)`. The two runs of `len` values must be valid, and the same or disjoint.
pub(crate) type Function = unsafe fn(Isa, *const f32, *mut f32, usize);

/// Defines each function on [`Lanes`], and a [`Function`] of the same name in the module [`slices`].
macro_rules! functions {
    ($($(#[$doc:meta])* fn $name:ident($x:ident) $body:block)*) => {
        $(
            $(#[$doc])*
            #[inline(always)]
            fn $name<S: Vectors, const N: usize>($x: Lanes<S, N>) -> Lanes<S, N> $body
        )*

        pub(crate) mod slices {
            use super::*;

            $(pub unsafe fn $name(isa: Isa, source: *const f32, target: *mut f32, len: usize) {
                #[inline(always)]
                unsafe fn run<S: Vectors>(simd: S, source: *const f32, target: *mut f32, len: usize) {
                    let mut at = 0;
                    // SAFETY: Each access is within `len` values, and each value is read before it is written.
                    unsafe {
                        while at + Lanes::<S, 4>::LEN <= len {
                            let x = Lanes::<S, 4>::read(simd, source.add(at), len - at);
                            super::$name(x).write(target.add(at), len - at);
                            at += Lanes::<S, 4>::LEN;
                        }
                        while at < len {
                            let x = Lanes::<S, 1>::read(simd, source.add(at), len - at);
                            super::$name(x).write(target.add(at), len - at);
                            at += S::LANES;
                        }
                    }
                }
                // SAFETY: As the caller promises.
                vectorized!(isa, simd => unsafe { run(simd, source, target, len) })
            })*
        }
    };
}

functions! {
    /// 3 ULPs.
    fn exp(x) {
        exp_in_range(x.at_least(-87.4).at_most(89.0))
    }

    /// 3 ULPs.
    fn expm1(x) {
        let (half_scale, r) = split_exponent(x.at_least(-20.0).at_most(89.0));
        let small = (r * r).mul_add(polynomial(r, &EXPM1), r);
        (half_scale.mul_add(small, half_scale - 0.5) * 2.0).replace(x.abs().less(1e-10), x)
    }

    /// 2 ULPs.
    fn log(x) {
        let is_subnormal = x.less(f32::MIN_POSITIVE);
        let normal = x.replace(is_subnormal, x * TWO_TO_23);
        let bias = x.filled(TWO_TO_23 + 127.0).replace(is_subnormal, TWO_TO_23 + 150.0);
        // Offsetting the bits makes the exponent step at √2 rather than at 2.
        let offset = normal.add_bits(1_f32.to_bits() - FRAC_1_SQRT_2.to_bits());
        let exponent = (offset.shift_right(23) | TWO_TO_23) - bias;
        let f = (offset & f32::from_bits((1 << 23) - 1)).add_bits(FRAC_1_SQRT_2.to_bits()) - 1.0;
        let low = (f * f).mul_add(polynomial(f, &LOG), exponent * LN_2_LOW) + f;
        let finite = x.replace(x.less(f32::INFINITY), exponent.mul_add(LN_2_HIGH, low));
        finite.replace(x.equal(0.0), f32::NEG_INFINITY).replace(x.less(0.0), f32::NAN)
    }

    /// 3 ULPs.
    fn log1p(x) {
        // The quotient undoes the rounding of the sum.
        let sum = x + 1.0;
        (log(sum) * (x / (sum - 1.0))).replace(sum.equal(1.0), x).replace(x.equal(f32::INFINITY), x)
    }

    /// 6 ULPs, under 1 up to 0.25, and never beyond ±1.
    fn tanh(x) {
        let ([_, p @ ..], [_, q @ ..]) = (TANH_P, TANH_Q);
        // At 10 the quotient has passed 1, so large inputs give exactly 1.
        let a = x.abs().at_most(10.0);
        let (square, guess) = (a * a, a.at_most(1.0));
        let (p, q) = (polynomial(square, &p), polynomial(square, &q));
        // Only `a P / Q - guess` goes through the rounding of a division, and it is small at both ends.
        let excess = (guess ^ -0.0).mul_add(q, a * p).mul_add(square, a - guess);
        (guess + excess / q.mul_add(square, 1.0)).at_most(1.0) | (x & -0.0)
    }

    /// 4 ULPs.
    fn sigmoid(x) {
        x.filled(1.0) / (exp(x ^ -0.0) + 1.0)
    }

    /// The very bits of `x * sigmoid(x)`, in one pass.
    fn swish(x) {
        x * sigmoid(x)
    }

    /// 8 ULPs, and never beyond ±1.
    fn erf(x) {
        // At 4.2 the quotient has passed 1, so large inputs give exactly ±1.
        let x = x.at_least(-4.2).at_most(4.2);
        (x * polynomial(x * x, &ERF_P) / polynomial(x * x, &ERF_Q)).at_least(-1.0).at_most(1.0)
    }

    /// 10 ULPs, and `x²` more in the tail, where that is less than rounding `x` itself costs.
    fn erfc(x) {
        let a = x.abs().at_most(9.34);
        let tail = exp_in_range((a ^ -0.0) * a) * (polynomial(a, &ERFC_P) / polynomial(a, &ERFC_Q));
        tail.replace(x.less(0.0), x.filled(2.0) - tail)
    }

    /// 3 ULPs.
    fn asin(x) {
        let near = near_arcsine(x.abs());
        near.replace(x.abs().greater(0.5), near.mul_add(-2.0, FRAC_PI_2)) | (x & -0.0)
    }

    /// 2 ULPs.
    fn acos(x) {
        let near = near_arcsine(x.abs()) | (x & -0.0);
        let at_the_ends = near.mul_add(2.0, x.filled(0.0).replace(x.less(0.0), PI));
        (x.filled(FRAC_PI_2) - near).replace(x.abs().greater(0.5), at_the_ends)
    }

    /// Exact, with halves going to the even neighbour.
    fn round(x) {
        let a = x.abs();
        x.replace(a.less(TWO_TO_23), (a + TWO_TO_23 - TWO_TO_23) | (x & -0.0))
    }

    fn floor(x) {
        let nearest = round(x);
        nearest.replace(nearest.greater(x), nearest - 1.0)
    }

    fn ceil(x) {
        floor(x ^ -0.0) ^ -0.0
    }
}

#[inline(always)]
fn polynomial<S: Vectors, const N: usize, const TERMS: usize>(
    x: Lanes<S, N>,
    coefficients: &[f32; TERMS],
) -> Lanes<S, N> {
    let mut sum = x.filled(coefficients[TERMS - 1]);
    for power in 1..TERMS {
        sum = sum.mul_add(x, coefficients[TERMS - 1 - power]);
    }
    sum
}

/// `asin(a)` up to 0.5, and above that `acos(a) / 2`, which is the arcsine of `√((1 - a) / 2)`.
#[inline(always)]
fn near_arcsine<S: Vectors, const N: usize>(a: Lanes<S, N>) -> Lanes<S, N> {
    let (is_far, far_square) = (a.greater(0.5), a.mul_add(-0.5, 0.5));
    let (sine, square) = (a.replace(is_far, far_square.sqrt()), (a * a).replace(is_far, far_square));
    (sine * square).mul_add(polynomial(square, &ASIN), sine)
}

/// Writes `x` as `n ln 2 + r`, and returns `2^(n - 1)` and `r`. Halving leaves room for `n = 128`, and
/// makes the scale zero at `n = -126`, so that no slow subnormal arises.
#[inline(always)]
fn split_exponent<S: Vectors, const N: usize>(x: Lanes<S, N>) -> (Lanes<S, N>, Lanes<S, N>) {
    // Adding this rounds to an integer, and leaves the biased exponent in the lowest bits.
    const ROUNDER: f32 = 1.5 * TWO_TO_23 + 126.0;
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    (shifted.shift_left(23), n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, x)))
}

/// For `x` from -87.6 to 89.
#[inline(always)]
fn exp_in_range<S: Vectors, const N: usize>(x: Lanes<S, N>) -> Lanes<S, N> {
    let (half_scale, r) = split_exponent(x);
    polynomial(r, &EXP) * half_scale
}
