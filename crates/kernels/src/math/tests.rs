use super::{Function, slices};
use crate::Isa;

struct Case {
    name: &'static str,
    function: Function,
    exact: fn(f64) -> f64,
    ulps: fn(f64) -> f64,
}

macro_rules! cases {
    ($($name:ident: $exact:expr, $ulps:expr;)*) => {
        [$(Case { name: stringify!($name), function: slices::$name, exact: $exact, ulps: $ulps }),*]
    };
}

const CASES: [Case; 11] = cases! {
    exp: f64::exp, |_| 3.0;
    expm1: f64::exp_m1, |_| 3.0;
    log: f64::ln, |_| 2.0;
    log1p: f64::ln_1p, |_| 3.0;
    tanh: f64::tanh, |x| if x.abs() <= 0.25 { 1.0 } else { 6.0 };
    sigmoid: |x| 1.0 / (1.0 + (-x).exp()), |_| 4.0;
    erf: libm::erf, |_| 8.0;
    erfc: libm::erfc, |x| 10.0 + x.clamp(0.0, 10.0).powi(2);
    round: f64::round_ties_even, |_| 0.0;
    floor: f64::floor, |_| 0.0;
    ceil: f64::ceil, |_| 0.0;
};

fn apply(function: Function, isa: Isa, inputs: &[f32]) -> Vec<f32> {
    let mut results = vec![0.0; inputs.len()];
    // SAFETY: Both are valid for that length, and disjoint.
    unsafe { function(isa, inputs.as_ptr(), results.as_mut_ptr(), inputs.len()) };
    results
}

fn error_in_ulps(x: f32, actual: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    let is_flushed = x.abs() > 9.0 && exact.abs() < 2e-38 && actual == 0.0;
    if actual.to_bits() == rounded.to_bits() || (actual.is_nan() && exact.is_nan()) || is_flushed {
        0.0
    } else if !actual.is_finite() || !rounded.is_finite() || exact == 0.0 {
        f64::INFINITY
    } else {
        (f64::from(actual) - exact).abs() / f64::from(rounded.abs() - rounded.abs().next_down())
    }
}

#[test]
fn swish_has_the_bits_of_its_two_steps() {
    let inputs = Vec::from_iter((0..=u32::MAX).step_by(10_007).map(f32::from_bits).filter(|x| !x.is_nan()));
    for isa in Isa::available() {
        let [fused, gates] = [slices::swish, slices::sigmoid].map(|function| apply(function, isa, &inputs));
        for ((x, fused), gate) in inputs.iter().zip(fused).zip(gates) {
            assert_eq!(fused.to_bits(), (x * gate).to_bits(), "swish({x:e}) on {isa}");
        }
    }
}

#[test]
fn errors_stay_within_the_stated_bounds() {
    let special = [0.0, 1e-45, f32::MIN_POSITIVE, 0.5, 1.0, 2.5, 88.72283, 88.72284, f32::MAX, f32::INFINITY];
    let all_magnitudes = (0..i32::MAX as u32).step_by(40_009).map(f32::from_bits);
    let usual = (1e-2_f32.to_bits()..100_f32.to_bits()).step_by(1009).map(f32::from_bits);
    let inputs: Vec<f32> =
        special.into_iter().chain(all_magnitudes).chain(usual).flat_map(|x| [x, -x]).collect();
    let mut failures = Vec::new();
    for case in CASES {
        let exact: Vec<f64> = inputs.iter().map(|&x| (case.exact)(x.into())).collect();
        for isa in Isa::available() {
            let results = apply(case.function, isa, &inputs);
            let excess =
                |i: usize| error_in_ulps(inputs[i], results[i], exact[i]) - (case.ulps)(inputs[i].into());
            let (worst, i) =
                (0..inputs.len()).map(|i| (excess(i), i)).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            if worst > 0.0 {
                let (name, x, actual) = (case.name, inputs[i], results[i]);
                failures.push(format!("{name}({x:e}) = {actual:e} on {isa}: {worst:.1} ULPs too many"));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn limits_are_reached_exactly() {
    let inputs = [f32::NEG_INFINITY, -1e9, -200.0, 0.0, 200.0, 1e9, f32::INFINITY];
    for isa in Isa::available() {
        assert_eq!(apply(slices::tanh, isa, &inputs), [-1.0, -1.0, -1.0, 0.0, 1.0, 1.0, 1.0]);
        assert_eq!(apply(slices::erf, isa, &inputs), [-1.0, -1.0, -1.0, 0.0, 1.0, 1.0, 1.0]);
        assert_eq!(apply(slices::erfc, isa, &inputs), [2.0, 2.0, 2.0, 1.0, 0.0, 0.0, 0.0]);
        assert_eq!(apply(slices::sigmoid, isa, &inputs), [0.0, 0.0, 0.0, 0.5, 1.0, 1.0, 1.0]);
        assert_eq!(apply(slices::exp, isa, &inputs[..4]), [0.0, 0.0, 0.0, 1.0]);
    }
}
