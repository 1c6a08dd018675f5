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

const CASES: [Case; 13] = cases! {
    exp: f64::exp, |_| 3.0;
    expm1: f64::exp_m1, |_| 3.0;
    log: f64::ln, |_| 2.0;
    log1p: f64::ln_1p, |_| 3.0;
    tanh: f64::tanh, |x| if x.abs() <= 0.25 { 1.0 } else { 6.0 };
    sigmoid: |x| 1.0 / (1.0 + (-x).exp()), |_| 4.0;
    erf: libm::erf, |_| 8.0;
    erfc: libm::erfc, |x| 10.0 + x.clamp(0.0, 10.0).powi(2);
    asin: f64::asin, |_| 3.0;
    acos: f64::acos, |_| 2.0;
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

#[test]
fn doubles_are_within_four_ulps_of_the_library() {
    use super::doubles::*;
    type Pair = (fn(f64) -> f64, fn(f64) -> f64, f64);
    let mut random = fastrand::Rng::with_seed(0);
    let inputs =
        (0..50_000).flat_map(|_| [f64::from_bits(random.u64(..)), (random.f64() * 22.0 - 10.0).exp()]);
    let inputs =
        Vec::from_iter(inputs.chain([0.0, 5e-324, 1.0, 709.7, 745.0, f64::INFINITY]).flat_map(|x| [x, -x]));
    let pairs: [Pair; 5] = [
        (exp, f64::exp, f64::INFINITY),
        (log, f64::ln, f64::INFINITY),
        (tanh, f64::tanh, f64::INFINITY),
        (|x| sin_cos(x).0, f64::sin, MAX_ANGLE.into()),
        (|x| sin_cos(x).1, f64::cos, MAX_ANGLE.into()),
    ];
    for (index, (ours, exact, limit)) in pairs.into_iter().enumerate() {
        for &x in inputs.iter().filter(|x| x.is_nan() || x.abs() <= limit) {
            let (got, wanted) = (ours(x), exact(x));
            let is_near = got.to_bits().abs_diff(wanted.to_bits()) <= 4 && got.is_nan() == wanted.is_nan();
            assert!(
                is_near || got.is_nan() && wanted.is_nan(),
                "function {index} of {x:e} is {got:e}, not {wanted:e}"
            );
        }
    }
    for &[y, x] in inputs.array_windows().filter(|_| random.bool()).chain(&[
        [0.0, -0.0],
        [f64::INFINITY; 2],
        [0.3, -0.4],
    ]) {
        let (y, x) = (y as f32, (x * 0.7) as f32);
        let (got, wanted) = (angle(y.into(), x.into()), f64::from(y).atan2(x.into()) as f32);
        assert!(
            got.to_bits().abs_diff(wanted.to_bits()) <= 1 || got.is_nan() && wanted.is_nan(),
            "{y:e}, {x:e}"
        );
    }
}
