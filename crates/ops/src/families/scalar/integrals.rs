//! Functions that are defined by integrals, and the inverse of the error function.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, PI, SQRT_2};

use tensor::C128;

use super::gamma::{BERNOULLI, EULER, series, series_by_ratios};

/// `complement` is `1 - |y|`, which a caller may know more exactly than `y`.
pub fn inverse_erf(y: f64, complement: f64) -> f64 {
    if complement <= 0.0 {
        return if complement == 0.0 { f64::INFINITY.copysign(y) } else { f64::NAN };
    }
    // Winitzki's closed form is good to three digits, and each of Halley's steps triples them.
    const SHAPE: f64 = 0.147;
    let log = (complement * (2.0 - complement)).ln();
    let middle = 2.0 / (PI * SHAPE) + log / 2.0;
    let mut x = ((middle * middle - log / SHAPE).sqrt() - middle).max(0.0).sqrt();
    for _ in 0..5 {
        let excess = if complement < 0.5 { complement - libm::erfc(x) } else { libm::erf(x) - y.abs() };
        let step = excess / (FRAC_2_SQRT_PI * (-x * x).exp());
        x -= step / (1.0 + x * step);
        if step.abs() * (1.0 + x) <= 1e-6 * x {
            break;
        }
    }
    x.copysign(y)
}

pub fn normal_quantile(p: f64) -> f64 {
    SQRT_2 * inverse_erf(2.0 * p - 1.0, 2.0 * p.min(1.0 - p))
}

pub fn dawson(x: f64) -> f64 {
    let square = x * x;
    if square < 42.0 {
        return x * (-square).exp() * series_by_ratios(|k| square * (2.0 * k - 1.0) / (k * (2.0 * k + 1.0)));
    }
    series_by_ratios(|k| (k - 0.5) / square) / (2.0 * x)
}

/// `Ei(x)`, which TensorFlow leaves undefined below zero.
pub fn exponential(x: f64) -> f64 {
    if x < 42.0 {
        return EULER + x.ln() + x * series_by_ratios(|k| x.max(0.0) * k / ((k + 1.0) * (k + 1.0)));
    }
    x.exp() / x * series_by_ratios(|k| k / x)
}

/// `C(x) + i S(x)`.
pub fn fresnel(x: f64) -> C128 {
    let (phase, limit) = (FRAC_PI_2 * x * x, C128::new(0.5, 0.5) * x.signum());
    if x.abs() < 2.0 {
        let part = |first: f64, offset: f64| {
            let mut power = first;
            series(first / (2.0 * offset + 1.0), |k| {
                let n = 2.0 * k + offset;
                power *= -phase * phase / (n * (n - 1.0));
                power / (2.0 * n + 1.0)
            })
        };
        return C128::new(part(x, 0.0), part(x * phase, 1.0));
    }
    if phase.is_infinite() {
        return limit;
    }
    // The even part of Laplace's continued fraction for the complementary error function.
    let denominator = |k: f64| C128::new(4.0 * k + 1.0, -2.0 * phase);
    let fraction = (1..=32)
        .rev()
        .map(f64::from)
        .fold(denominator(32.0), |rest, k| denominator(k - 1.0) - 2.0 * k * (2.0 * k - 1.0) / rest);
    limit - C128::from_polar(x, phase).fdiv(fraction)
}

/// The dilogarithm of `1 - x`.
pub fn spence(x: f64) -> f64 {
    // The dilogarithm of `1 - exp(-u)`.
    let dilogarithm = |u: f64| {
        let (mut sum, mut power) = (u - u * u / 4.0, u);
        for (k, bernoulli) in (2..).step_by(2).map(f64::from).zip(BERNOULLI) {
            power *= u * u / (k * (k + 1.0));
            sum += bernoulli * power;
        }
        sum
    };
    match x {
        0.0 => PI * PI / 6.0,
        _ if x < 0.5 => PI * PI / 6.0 - x.ln() * (-x).ln_1p() - dilogarithm(-(-x).ln_1p()),
        _ if x > 2.0 => -spence(x.recip()) - x.ln().powi(2) / 2.0,
        _ => dilogarithm(-x.ln()),
    }
}
