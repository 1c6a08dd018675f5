//! The relatives of the gamma function, with TensorFlow's values at poles and outside their domains.

use std::f64::consts::{PI, TAU};

use kernels::math::doubles;
use libm::lgamma;

pub const EULER: f64 = 0.577_215_664_901_532_9;

/// The most terms of a series or continued fraction.
const MAX_TERMS: u32 = 10_000;

/// Bernoulli's numbers `B(2)`, `B(4)` and so on.
pub const BERNOULLI: [f64; 9] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
];

/// Adds up `term(1)`, `term(2)` and so on to `first`, until they no longer count.
#[inline]
pub fn series(first: f64, mut term: impl FnMut(f64) -> f64) -> f64 {
    let mut sum = first;
    for k in 1..MAX_TERMS {
        let term = term(k.into());
        sum += term;
        if term.abs() <= sum.abs() * (f64::EPSILON / 2.0) || sum.is_nan() {
            break;
        }
    }
    sum
}

/// `1 + ratio(1) + ratio(1) ratio(2) + ...`
#[inline]
pub fn series_by_ratios(ratio: impl Fn(f64) -> f64) -> f64 {
    let mut term = 1.0;
    series(1.0, |k| {
        term *= ratio(k);
        term
    })
}

/// `first + a(1) / (b(1) + a(2) / (b(2) + ...))` by Lentz's method, where `term(k)` is `(a(k), b(k))`.
fn continued_fraction(first: f64, term: impl Fn(u32) -> (f64, f64)) -> f64 {
    let nonzero = |x: f64| if x == 0.0 { 1e-300 } else { x };
    let (mut value, mut numerators, mut denominators) = (nonzero(first), nonzero(first), 0.0);
    for (a, b) in (1..MAX_TERMS).map(term) {
        (numerators, denominators) = (nonzero(b + a / numerators), nonzero(b + a * denominators).recip());
        value *= numerators * denominators;
        if (numerators * denominators - 1.0).abs() <= f64::EPSILON || value.is_nan() {
            break;
        }
    }
    value
}

/// Stirling's series serve `x + SHIFT`. Up to `MAX_SHIFTED`, the product of the steps there is finite.
const SHIFT: u32 = 10;
const MAX_SHIFTED: f64 = 1e25;

/// `x (x + 1) ... (x + SHIFT - 1)`, and its derivative.
#[inline(always)]
fn rising(x: f64) -> (f64, f64) {
    let (mut product, mut slope) = (x, 1.0);
    for step in 1..SHIFT {
        (product, slope) = (product * (x + f64::from(step)), slope * (x + f64::from(step)) + product);
    }
    (product, slope)
}

/// The sum of `B(n) / (divisor(n) y^n)` for even `n`.
#[inline(always)]
fn stirling(y: f64, divisor: impl Fn(f64) -> f64) -> f64 {
    let (inverse_square, mut sum) = ((y * y).recip(), 0.0);
    for k in (0..BERNOULLI.len()).rev() {
        sum = (sum + BERNOULLI[k] / divisor((2 * k + 2) as f64)) * inverse_square;
    }
    sum
}

/// NaN also near the roots, where the terms cancel.
#[inline(always)]
pub fn quick_lgamma(x: f64) -> f64 {
    let y = x + f64::from(SHIFT);
    let tail = y * stirling(y, |n| n * (n - 1.0));
    let value = (y - 0.5) * doubles::log(y) - y + tail - doubles::log(rising(x).0 / TAU.sqrt());
    if (x > 1e-300) & (x < MAX_SHIFTED) & (value.abs() > 0.02) { value } else { f64::NAN }
}

#[inline(always)]
pub fn quick_digamma(x: f64) -> f64 {
    let (y, (product, slope)) = (x + f64::from(SHIFT), rising(x));
    let value = doubles::log(y) - 0.5 / y - stirling(y, |n| n) - slope / product;
    if (x > 0.0) & (x < MAX_SHIFTED) { value } else { f64::NAN }
}

pub fn digamma(x: f64) -> f64 {
    match x {
        ..=0.0 if x == x.floor() => f64::NAN,
        ..=0.0 => digamma(1.0 - x) - PI / (PI * (x - x.round())).tan(),
        MAX_SHIFTED.. => x.ln(),
        _ => quick_digamma(x),
    }
}

pub fn polygamma(order: f64, x: f64) -> f64 {
    if order == 0.0 {
        digamma(x)
    } else if order > 0.0 && order == order.floor() {
        (-1_f64).powf(order + 1.0) * libm::tgamma(order + 1.0) * zeta(order + 1.0, x)
    } else {
        f64::NAN
    }
}

/// Hurwitz's zeta function, by Euler and Maclaurin's summation.
pub fn zeta(s: f64, q: f64) -> f64 {
    if s <= 1.0 {
        return if s == 1.0 { f64::INFINITY } else { f64::NAN };
    }
    if q <= 0.0 {
        return match q - q.floor() {
            0.0 if s % 2.0 == 0.0 => f64::INFINITY,
            part if part > 0.0 && s == s.floor() => {
                zeta(s, part) + (-1_f64).powf(s) * (zeta(s, 1.0 - part) - zeta(s, 1.0 - q))
            }
            _ => f64::NAN,
        };
    }
    let head: f64 = (0..10).map(|k| (q + f64::from(k)).powf(-s)).sum();
    let (start, first) = (q + 10.0, (q + 10.0).powf(-s));
    if first == 0.0 {
        return head;
    }
    let (mut sum, mut derivative) = (head + first * (start / (s - 1.0) + 0.5), first * s / (2.0 * start));
    for (k, bernoulli) in (2..).step_by(2).map(f64::from).zip(BERNOULLI) {
        sum += bernoulli * derivative;
        derivative *= (s + k - 1.0) / start * (s + k) / start / ((k + 1.0) * (k + 2.0));
    }
    sum
}

/// The lower and the upper regularized function, of which the smaller is computed directly. Up to `quick` that
/// is always the lower one, whose series is much shorter there.
pub fn incomplete_gamma(a: f64, x: f64, quick: f64) -> (f64, f64) {
    if !(a > 0.0 && x >= 0.0) {
        return (f64::NAN, f64::NAN);
    }
    if x == f64::INFINITY {
        return (1.0, 0.0);
    }
    if a > 1e5 {
        return incomplete_gamma_of_large(a, x);
    }
    let weight = (a * x.ln() - x - lgamma(a)).exp();
    if x < quick.max(a + 1.0) {
        let lower = weight / a * series_by_ratios(|k| x / (a + k));
        return (if lower > 1.0 { 1.0 } else { lower }, 1.0 - lower);
    }
    let term = |k: f64| (k * (a - k), x + 2.0 * k + 1.0 - a);
    let upper = weight / continued_fraction(x + 1.0 - a, |k| term(k.into()));
    (1.0 - upper, upper)
}

/// The leading terms of Temme's uniform expansion, where the series would be long.
fn incomplete_gamma_of_large(a: f64, x: f64) -> (f64, f64) {
    let excess = x / a - 1.0;
    let (eta, correction) = if excess.abs() < 1e-4 {
        (excess * (1.0 - excess / 3.0 + excess * excess * 7.0 / 36.0), excess / 12.0 - 1.0 / 3.0)
    } else {
        let eta = (2.0 * (excess - excess.ln_1p())).sqrt().copysign(excess);
        (eta, excess.recip() - eta.recip())
    };
    let z = eta * (a / 2.0).sqrt();
    let remainder = correction * (-z * z).exp() / (TAU * a).sqrt();
    (libm::erfc(-z) / 2.0 - remainder, libm::erfc(z) / 2.0 + remainder)
}

pub fn incomplete_beta(a: f64, b: f64, x: f64) -> f64 {
    if a <= 0.0 || b <= 0.0 || !(0.0..=1.0).contains(&x) {
        return f64::NAN;
    }
    if x == 0.0 || x == 1.0 {
        return x;
    }
    let weight = (a * x.ln() + b * (-x).ln_1p() + lgamma(a + b) - lgamma(a) - lgamma(b)).exp();
    let tail = |a: f64, b: f64, x: f64| {
        let term = |k: u32| {
            let (m, base) = (f64::from(k / 2), a + f64::from(k));
            let product = if k.is_multiple_of(2) { m * (b - m) } else { -(a + m) * (a + b + m) };
            (product * x / (base * (a + f64::from(k - 1))), 1.0)
        };
        weight / a / continued_fraction(1.0, term)
    };
    if x < (a + 1.0) / (a + b + 2.0) { tail(a, b, x) } else { 1.0 - tail(b, a, 1.0 - x) }
}
