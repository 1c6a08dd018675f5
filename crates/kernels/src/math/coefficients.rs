//! Polynomials, lowest power first. Written by `tools/fit_math.py`.

#![expect(clippy::approx_constant, reason = "the slope of erf at 0 has a name")]

/// `2 exp(r)` for `|r| <= ln(2) / 2`, to a relative error of 9.1e-08.
pub const EXP: [f32; 6] = [2.0, 1.9999994, 0.999983, 0.3333527, 0.08379586, 0.016580628];

/// `expm1(r) = r + r² P(r)` there, to a relative error of 1.3e-08.
pub const EXPM1: [f32; 5] = [0.49999997, 0.16666543, 0.0416672, 0.008366514, 0.0013882521];

/// `log(1 + f) = f + f² P(f)` for `1 + f` within a factor of √2 of 1, to a relative error of 3.0e-08.
pub const LOG: [f32; 8] =
    [-0.4999999, 0.3333395, -0.25001755, 0.19962072, -0.1657051, 0.14917979, -0.14307508, 0.08734811];

/// `tanh(x) = x P(x²) / Q(x²)` up to 9, to a relative error of 2.1e-08.
pub const TANH_P: [f32; 5] = [1.0, 0.13383977, 0.0034989924, 2.0661206e-05, 1.3419752e-08];
pub const TANH_Q: [f32; 5] = [1.0, 0.46717298, 0.025890192, 0.00032910326, 7.804699e-07];

/// `erf(x) = x P(x²) / Q(x²)` up to 3.9, to a relative error of 1.7e-08.
pub const ERF_P: [f32; 6] = [1.1283791, 0.1896631, 0.05266762, 0.0037381975, 0.0002850607, 2.0665238e-06];
pub const ERF_Q: [f32; 6] = [1.0, 0.50141734, 0.113817446, 0.014913975, 0.0011573437, 3.827047e-05];

/// `erfc(x) = exp(-x²) P(x) / Q(x)` from 0 to 9.3, to a relative error of 1.3e-07.
pub const ERFC_P: [f32; 5] = [1.0, 0.9579245, 0.42779154, 0.08037215, 1.9973193e-06];
pub const ERFC_Q: [f32; 5] = [1.0, 2.086297, 1.782024, 0.7566112, 0.14257258];

/// `asin(x) = x + x³ P(x²)` up to 0.5, to a relative error of 4.8e-09.
pub const ASIN: [f32; 5] = [0.16666752, 0.074952975, 0.045470368, 0.024179546, 0.042166255];
