//! The modified Bessel functions of orders 0 and 1, without their exponential growth or decay.

use std::f64::consts::TAU;
use std::sync::LazyLock;

use super::gamma::{EULER, series, series_by_ratios};

/// `exp(-|x|) I(x)`.
pub fn scaled_i(order: i32, x: f64) -> f64 {
    let (size, nu) = (x.abs(), f64::from(order));
    if size < 20.0 {
        return (x / 2.0).powi(order) * series_by_ratios(|k| x * x / (4.0 * k * (k + nu))) * (-size).exp();
    }
    let asymptotic = series_by_ratios(|k| ((2.0 * k - 1.0).powi(2) - 4.0 * nu) / (8.0 * k * size));
    x.signum().powi(order) * asymptotic / (TAU * size).sqrt()
}

/// `exp(x) K(x)`. As in TensorFlow, a negative operand gives infinity.
pub fn scaled_k(order: i32, x: f64) -> f64 {
    if x <= 0.0 {
        return f64::INFINITY;
    }
    if x >= 2.0 {
        return k_by_quadrature(order, x);
    }
    let (mut power, mut harmonic) = (1.0, 0.0);
    let regular = series(0.0, |k| {
        (power, harmonic) = (power * x * x / (4.0 * k * k), harmonic + k.recip());
        power * harmonic
    });
    let i0 = scaled_i(0, x);
    let k0 = (regular - ((x / 2.0).ln() + EULER) * i0 * x.exp()) * x.exp();
    // The Wronskian: `I0 K1 + I1 K0 = 1 / x`.
    if order == 0 { k0 } else { (x.recip() - scaled_i(1, x) * k0) / i0 }
}

/// The integral of `exp(-u²) (1 + u² / x)^order / sqrt(2x + u²)` over the line, by the trapezoidal rule,
/// whose error falls exponentially with the distance `sqrt(2x)` of the singularities.
fn k_by_quadrature(order: i32, x: f64) -> f64 {
    const STEP: f64 = 0.3;
    static NODES: LazyLock<[(f64, f64); 21]> = LazyLock::new(|| {
        std::array::from_fn(|k| {
            let square = (k as f64 * STEP).powi(2);
            (square, (-square).exp() * if k == 0 { STEP } else { 2.0 * STEP })
        })
    });
    let growth = f64::from(order) / x;
    NODES.iter().map(|(square, weight)| weight * (1.0 + square * growth) / (2.0 * x + square).sqrt()).sum()
}
