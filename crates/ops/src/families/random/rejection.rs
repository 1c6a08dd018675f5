//! Distributions whose samples each take as many numbers as they need. To give TensorFlow's samples, they
//! use its methods and take their numbers in its order.

use super::philox::{Philox, normals_f64, units_f64};

/// Hands out the pairs that blocks make, the second number first.
struct Numbers {
    philox: Philox,
    uniform: Option<f64>,
    normal: Option<f64>,
}

impl Numbers {
    fn new(philox: Philox) -> Self {
        Self { philox, uniform: None, normal: None }
    }

    fn next(philox: &mut Philox, spare: &mut Option<f64>, make: fn([u32; 4]) -> [f64; 2]) -> f64 {
        spare.take().unwrap_or_else(|| {
            let [first, second] = make(philox.block());
            *spare = Some(first);
            second
        })
    }

    fn uniform(&mut self) -> f64 {
        Self::next(&mut self.philox, &mut self.uniform, units_f64)
    }

    fn normal(&mut self) -> f64 {
        Self::next(&mut self.philox, &mut self.normal, normals_f64)
    }
}

/// Marsaglia and Tsang (2000). A shape that has no distribution gives NaN.
pub fn gamma(philox: Philox, alpha: f64) -> f64 {
    let mut numbers = Numbers::new(philox);
    if alpha == 1.0 {
        return -(-numbers.uniform()).ln_1p();
    }
    let d = alpha + if alpha < 1.0 { 2.0 / 3.0 } else { -1.0 / 3.0 };
    let c = 1.0 / 3.0 / d.sqrt();
    if !c.is_finite() {
        return f64::NAN;
    }
    loop {
        let x = numbers.normal();
        let v = (1.0 + c * x).powi(3);
        if v <= 0.0 {
            continue;
        }
        let u = numbers.uniform();
        if u < 1.0 - 0.0331 * (x * x) * (x * x) || u.ln() < 0.5 * x * x + d * (1.0 - v + v.ln()) {
            return if alpha < 1.0 { d * v * numbers.uniform().powf(1.0 / alpha) } else { d * v };
        }
    }
}

/// Knuth's products for small rates, and else Hörmann's transformed rejection (1993), up to `most`.
pub fn poisson(philox: Philox, rate: f64, most: f64) -> f64 {
    let mut numbers = Numbers::new(philox);
    if rate < 10.0 {
        let (bound, mut product, mut count) = ((-rate).exp(), numbers.uniform(), 0.0);
        while product > bound {
            (product, count) = (product * numbers.uniform(), count + 1.0);
        }
        return count;
    }
    // Rejection would hardly ever end.
    if rate.is_nan() || rate > most {
        return rate;
    }
    let b = 0.931 + 2.53 * rate.sqrt();
    let (a, scale) = (-0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4));
    loop {
        let (u, v) = (numbers.uniform() - 0.5, numbers.uniform());
        let edge = 0.5 - u.abs();
        let k = ((2.0 * a / edge + b) * u + rate + 0.43).floor();
        let is_central = edge >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2.0);
        let is_under_curve = || {
            k >= 0.0
                && (edge >= 0.013 || v <= edge)
                && (v * scale / (a / (edge * edge) + b)).ln() <= -rate + k * rate.ln() - libm::lgamma(k + 1.0)
        };
        if k <= most && (is_central || is_under_curve()) {
            return k;
        }
    }
}

/// The sample with the given number. `round` makes a result as precise as the parameters' own type.
pub fn binomial(philox: Philox, number: u64, count: f64, chance: f64, round: fn(f64) -> f64) -> f64 {
    if count <= 0.0 || chance <= 0.0 {
        return 0.0;
    }
    if chance >= 1.0 {
        return count;
    }
    if !(count * chance).is_finite() {
        return count * chance;
    }
    if chance > 0.5 {
        return count - binomial(philox, number, count, round(1.0 - chance), round);
    }
    if round(count * chance) >= 10.0 {
        return transformed_binomial(Numbers::new(philox.skip(256 * number)), count, chance);
    }
    // Counts the geometric waits for a success that fit into the trials.
    let (mut numbers, mut trials, mut successes) = (Numbers::new(philox.skip(42 * number)), 0.0, -1.0);
    while trials <= count {
        trials += (numbers.uniform().ln() / (-chance).ln_1p()).ceil();
        successes += 1.0;
    }
    successes
}

/// Hörmann's BTRS (1993).
fn transformed_binomial(mut numbers: Numbers, n: f64, p: f64) -> f64 {
    let deviation = (n * p * (1.0 - p)).sqrt();
    let b = 1.15 + 2.53 * deviation;
    let (a, scale) = (-0.0873 + 0.0248 * b + 0.01 * p, (2.83 + 5.1 / b) * deviation);
    let (odds, mode) = (p / (1.0 - p), ((n + 1.0) * p).floor());
    loop {
        let (u, v) = (numbers.uniform() - 0.5, numbers.uniform());
        let edge = 0.5 - u.abs();
        let k = ((2.0 * a / edge + b) * u + (n * p + 0.5)).floor();
        let log_ratio = || {
            (mode + 0.5) * ((mode + 1.0) / (odds * (n - mode + 1.0))).ln()
                + (n + 1.0) * ((n - mode + 1.0) / (n - k + 1.0)).ln()
                + (k + 0.5) * (odds * (n - k + 1.0) / (k + 1.0)).ln()
                + (stirling_error(mode) + stirling_error(n - mode)
                    - stirling_error(k)
                    - stirling_error(n - k))
        };
        if edge >= 0.07 && v <= 0.92 - 4.2 / b
            || (0.0..=n).contains(&k) && (v * scale / (a / (edge * edge) + b)).ln() <= log_ratio()
        {
            return k;
        }
    }
}

/// By how much Stirling's formula falls short of `ln k!`.
fn stirling_error(k: f64) -> f64 {
    if k <= 9.0 {
        let x = k.trunc() + 1.0;
        return libm::lgamma(x) - ((x - 0.5) * x.ln() - x + 0.5 * std::f64::consts::TAU.ln());
    }
    let square = (k + 1.0) * (k + 1.0);
    (1.0 / 12.0 - (1.0 / 360.0 - 1.0 / 1260.0 / square) / square) / (k + 1.0)
}
