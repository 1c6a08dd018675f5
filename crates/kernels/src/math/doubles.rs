//! Functions of `f64` without branches, so that loops of them are vectorized. Each is within 4 ULPs.
//!
//! They are Taylor's series on a reduced range. None fuses a product, so all instruction sets give the same bits.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2};

/// Adding it rounds to an integer, which is then in the lowest bits.
pub const ROUNDER: f64 = (3_u64 << 51) as f64;

/// Beyond this, [`sin_cos`] loses digits.
pub const MAX_ANGLE: f32 = 1e5;

/// A constant as a part with few bits, whose multiples are exact, then its other bits, and then what `f64` lacks of it.
const fn split(rounded: f64, lacking: f64) -> [f64; 3] {
    let high = f64::from_bits(rounded.to_bits() >> 24 << 24);
    [high, rounded - high, lacking]
}

const LN_2_PARTS: [f64; 3] = split(LN_2, 2.319_046_813_846_299_6e-17);
const QUARTER_TURN_PARTS: [f64; 3] = split(FRAC_PI_2, 6.123_233_995_736_766e-17);

/// `1 / first!`, `1 / (first + step)!` and so on.
const fn by_factorials<const N: usize>(first: usize, step: usize) -> [f64; N] {
    let (mut terms, mut factorial, mut k) = ([0.0; N], 1.0, 1);
    while k <= first + step * (N - 1) {
        factorial *= k as f64;
        if k >= first && (k - first).is_multiple_of(step) {
            terms[(k - first) / step] = 1.0 / factorial;
        }
        k += 1;
    }
    terms
}

const BY_ODDS: [f64; 10] =
    [1. / 3., 1. / 5., 1. / 7., 1. / 9., 1. / 11., 1. / 13., 1. / 15., 1. / 17., 1. / 19., 1. / 21.];

#[inline(always)]
fn polynomial<const N: usize>(x: f64, terms: [f64; N]) -> f64 {
    let mut sum = terms[N - 1];
    for power in 1..N {
        sum = sum * x + terms[N - 1 - power];
    }
    sum
}

/// The nearest count of `unit`s, and what remains.
#[inline(always)]
fn reduce(x: f64, per_unit: f64, unit: [f64; 3]) -> (i64, f64) {
    let shifted = x * per_unit + ROUNDER;
    let count = shifted - ROUNDER;
    (
        shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i64,
        x - count * unit[0] - count * unit[1] - count * unit[2],
    )
}

#[inline(always)]
fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits((exponent.wrapping_add(1023) as u64) << 52)
}

/// Keeps a NaN.
#[inline(always)]
fn at_most(x: f64, bound: f64) -> f64 {
    if x > bound { bound } else { x }
}

/// `n` and `p`, where `exp(x)` is `2^n (1 + p)`.
#[inline(always)]
fn split_exp(x: f64) -> (i64, f64) {
    let (n, r) = reduce(x, LOG2_E, LN_2_PARTS);
    (n, r + r * r * polynomial(r, const { by_factorials::<12>(2, 1) }))
}

#[inline(always)]
pub fn exp(x: f64) -> f64 {
    let (n, p) = split_exp(at_most(x.abs(), 750.0).copysign(x));
    // In two steps, the scale reaches subnormal numbers and infinity.
    (1.0 + p) * power_of_two(n >> 1) * power_of_two(n - (n >> 1))
}

#[inline(always)]
pub fn tanh(x: f64) -> f64 {
    let (n, p) = split_exp(2.0 * at_most(x.abs(), 20.0));
    let less_one = power_of_two(n) * p + (power_of_two(n) - 1.0);
    (less_one / (less_one + 2.0)).copysign(x)
}

#[inline(always)]
pub fn log(x: f64) -> f64 {
    let (normal, bias) = if x < f64::MIN_POSITIVE { (x * power_of_two(54), 1077.0) } else { (x, 1023.0) };
    // Offsetting the bits makes the exponent step at √2 rather than at 2.
    let offset = normal.to_bits().wrapping_add(1_f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let exponent = f64::from_bits(ROUNDER.to_bits() | offset >> 52) - ROUNDER - bias;
    let f = f64::from_bits((offset << 12 >> 12) + FRAC_1_SQRT_2.to_bits()) - 1.0;
    let s = f / (2.0 + f);
    let low = exponent * (LN_2_PARTS[1] + LN_2_PARTS[2]) - s * (f - 2.0 * s * s * polynomial(s * s, BY_ODDS));
    let special = if x < 0.0 {
        f64::NAN
    } else if x == 0.0 {
        f64::NEG_INFINITY
    } else {
        x
    };
    if (x > 0.0) & (x < f64::INFINITY) { exponent * LN_2_PARTS[0] + (f + low) } else { special }
}

#[inline(always)]
pub fn sin_cos(x: f64) -> (f64, f64) {
    let (quarters, r) = reduce(x.abs(), FRAC_2_PI, QUARTER_TURN_PARTS);
    let step = -r * r;
    let sin = r + r * step * polynomial(step, const { by_factorials::<8>(3, 2) });
    let cos = 1.0 + step * polynomial(step, const { by_factorials::<8>(2, 2) });
    let (sin, cos) = if quarters & 1 == 1 { (cos, -sin) } else { (sin, cos) };
    let sign = if quarters & 2 == 2 { -1.0 } else { 1.0 };
    (sin * sign * 1_f64.copysign(x), cos * sign)
}

/// `atan2`, for operands that were `f32`.
#[inline(always)]
pub fn angle(y: f64, x: f64) -> f32 {
    let (up, along) = (at_most(y.abs(), 1e100), at_most(x.abs(), 1e100));
    let (low, high) = if up > along { (along, up) } else { (up, along) };
    let (base, over, under) =
        if low > high * (SQRT_2 - 1.0) { (FRAC_PI_4, low - high, low + high) } else { (0.0, low, high) };
    let t = over / (under + 1e-100);
    let octant = base + t - t * t * t * polynomial(-t * t, BY_ODDS);
    let quadrant = if up > along { FRAC_PI_2 - octant } else { octant };
    (if x.is_sign_negative() { PI - quadrant } else { quadrant }).copysign(y) as f32
}
