//! Complex functions with C's branch cuts, on which the sign of a zero picks the side.
//!
//! The inverse functions follow Kahan's "Branch Cuts for Complex Elementary Functions". Those of
//! `num_complex` cancel for small and for large operands, and overflow early.

use kernels::math::doubles;
use tensor::C128;

use super::map::{Function, truncated};

/// Those that are also operations have the operations' names.
pub fn function(name: &str) -> Option<Function<C128>> {
    Some(match name {
        "sign" => |[z, ..]| if z == C128::ZERO { z } else { z / z.norm() },
        "reciprocal" => |[z, ..]| reciprocal(z),
        "sqrt" => |[z, ..]| sqrt(z),
        // Here alone TensorFlow ignores the sign of a zero.
        "rsqrt" => |[z, ..]| reciprocal(sqrt(C128::new(z.re, z.im + 0.0))),
        "exp" => |[z, ..]| exp(z),
        "expm1" => |[z, ..]| expm1(z),
        "log" => |[z, ..]| z.ln(),
        "log1p" => |[z, ..]| log1p(z),
        "pow" => |[z, exponent, _]| exp(exponent * z.ln()),
        "sigmoid" => |[z, ..]| if z.re < 0.0 { exp(z) / (1.0 + exp(z)) } else { (1.0 + exp(-z)).inv() },
        "sin" => |[z, ..]| z.sin(),
        "cos" => |[z, ..]| z.cos(),
        "tan" => |[z, ..]| turned(tanh, z),
        "sinh" => |[z, ..]| z.sinh(),
        "cosh" => |[z, ..]| z.cosh(),
        "tanh" => |[z, ..]| tanh(z),
        "asin" => |[z, ..]| asin(z),
        "acos" => |[z, ..]| acos(z),
        "atan" => |[z, ..]| turned(atanh, z),
        "asinh" => |[z, ..]| turned(asin, z),
        "acosh" => |[z, ..]| C128::new(acos(z).im.abs(), acos(z).re.copysign(z.im)),
        "atanh" => |[z, ..]| atanh(z),
        "squared_magnitude" => |[z, ..]| z.norm_sqr().into(),
        "clip" => |[z, low, high]| C128::new(z.re.min(high.re).max(low.re), z.im.min(high.im).max(low.im)),
        "truncate_to_float32" => {
            |[z, ..]| C128::new(truncated(z.re, f32::MANTISSA_DIGITS), truncated(z.im, f32::MANTISSA_DIGITS))
        }
        _ => return None,
    })
}

/// `-i f(iz)`, which takes an odd circular function to its hyperbolic one and back.
fn turned(function: fn(C128) -> C128, z: C128) -> C128 {
    let result = function(C128::new(-z.im, z.re));
    C128::new(result.im, -result.re)
}

fn reciprocal(z: C128) -> C128 {
    if z.is_infinite() { C128::ZERO } else { z.finv() }
}

fn sqrt(z: C128) -> C128 {
    if z == C128::ZERO || z.im.is_infinite() {
        return C128::new(z.im.abs(), z.im);
    }
    let larger = z.re.abs().midpoint(z.norm()).sqrt();
    let smaller = z.im / (2.0 * larger);
    if z.re >= 0.0 { C128::new(larger, smaller) } else { C128::new(smaller.abs(), larger.copysign(z.im)) }
}

fn exp(z: C128) -> C128 {
    if z.im == 0.0 { C128::new(z.re.exp(), z.im) } else { z.exp() }
}

#[inline(always)]
pub fn quick_exp(z: C128) -> C128 {
    let is_usual = (z.re.abs() < 700.0) & (z.im.abs() < doubles::MAX_ANGLE.into());
    let (size, (sin, cos)) = (if is_usual { doubles::exp(z.re) } else { f64::NAN }, doubles::sin_cos(z.im));
    C128::new(size * cos, size * sin)
}

fn expm1(z: C128) -> C128 {
    C128::new(z.re.exp_m1() * z.im.cos() - 2.0 * (z.im / 2.0).sin().powi(2), exp(z).im)
}

fn log1p(z: C128) -> C128 {
    let mut log = C128::new(1.0 + z.re, z.im).ln();
    if z.l1_norm() < 0.5 {
        log.re = (z.re * (2.0 + z.re) + z.im * z.im).ln_1p() / 2.0;
    }
    log
}

fn tanh(z: C128) -> C128 {
    let (sin, cos) = z.im.sin_cos();
    if z.re.abs() > 20.0 {
        return C128::new(z.re.signum(), 4.0 * sin * cos * (-2.0 * z.re.abs()).exp());
    }
    C128::new(z.re.sinh() * z.re.cosh(), sin * cos) / (z.re.sinh().powi(2) + cos * cos)
}

fn atanh(z: C128) -> C128 {
    (log1p(z) - log1p(-z)) / 2.0
}

/// The roots of `1 - z` and `1 + z`.
fn roots_around_one(z: C128) -> (C128, C128) {
    (sqrt(C128::new(1.0 - z.re, -z.im)), sqrt(C128::new(1.0 + z.re, z.im)))
}

fn asin(z: C128) -> C128 {
    let (below, above) = roots_around_one(z);
    C128::new(z.re.atan2((below * above).re), libm::asinh((below.conj() * above).im))
}

fn acos(z: C128) -> C128 {
    let (below, above) = roots_around_one(z);
    C128::new(2.0 * below.re.atan2(above.re), libm::asinh((above.conj() * below).im))
}
