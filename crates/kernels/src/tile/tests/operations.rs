//! Each operation on each type, against scalar arithmetic in `f64`.

use tensor::{C64, C128, DType, Tensor};

use super::apply;
use crate::Isa;
use crate::samples::{assert_close, tensor_of, values_of};
use crate::tile::Operation::{self, *};

fn real_types() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|dtype| dtype.is_float() || dtype.is_integer() || *dtype == DType::Bool)
}

fn exact(operation: Operation, dtype: DType, a: f64, b: f64) -> f64 {
    let unless_nan = |result: f64| if a.is_nan() || b.is_nan() { f64::NAN } else { result };
    let rounded =
        |value| if dtype.is_integer() { value } else { values_of(&tensor_of(dtype, &[], [value]))[0] };
    match operation {
        Neg => -a,
        Abs => a.abs(),
        Sign => {
            if a == 0.0 {
                0.0
            } else {
                a.signum()
            }
        }
        Square => a * a,
        Sqrt => a.sqrt(),
        Rsqrt => a.sqrt().recip(),
        Reciprocal => a.recip(),
        Exp => a.exp(),
        Expm1 => a.exp_m1(),
        Log => a.ln(),
        Log1p => a.ln_1p(),
        Tanh => a.tanh(),
        Sigmoid => 0.5 + 0.5 * (a / 2.0).tanh(),
        Erf => libm::erf(a),
        Erfc => libm::erfc(a),
        Sin => a.sin(),
        Cos => a.cos(),
        Tan => a.tan(),
        Asin => a.asin(),
        Acos => a.acos(),
        Atan => a.atan(),
        Sinh => a.sinh(),
        Cosh => a.cosh(),
        Asinh => a.asinh(),
        Acosh => a.acosh(),
        Atanh => a.atanh(),
        Floor => a.floor(),
        Ceil => a.ceil(),
        Round => a.round_ties_even(),
        IsNan => a.is_nan().into(),
        IsInf => a.is_infinite().into(),
        IsFinite => a.is_finite().into(),
        Not => {
            if dtype == DType::Bool {
                1.0 - a
            } else {
                -1.0 - a
            }
        }
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        FloorDiv => rounded(a / b).floor(),
        Mod => a % b,
        FloorMod => a % b + if a % b * b < 0.0 { b } else { 0.0 },
        Pow => a.powf(b),
        Atan2 => a.atan2(b),
        Maximum => unless_nan(a.max(b)),
        Minimum => unless_nan(a.min(b)),
        And => (a as i64 & b as i64) as f64,
        Or => (a as i64 | b as i64) as f64,
        Xor => (a as i64 ^ b as i64) as f64,
        ShiftLeft => a * b.exp2(),
        ShiftRight => (a / b.exp2()).floor(),
        Equal => (a == b).into(),
        NotEqual => (a != b).into(),
        Less => (a < b).into(),
        LessEqual => (a <= b).into(),
        Greater => (a > b).into(),
        GreaterEqual => (a >= b).into(),
        Select | Cast(_) | RowSum | RowMean | RowMax | RowMin => a,
    }
}

#[test]
fn operations_match_scalar_arithmetic() {
    for (&operation, dtype) in
        Operation::ALL.iter().flat_map(|operation| real_types().map(move |dtype| (operation, dtype)))
    {
        let Ok(result_type) = operation.result_type(&vec![dtype; operation.arity().min(2)]) else { continue };
        let mut samples = vec![0.0, 1.0, 2.0, 3.0, 7.0, 12.0];
        if dtype.is_float() {
            samples.extend([-0.0, 0.5, -0.75, 2.5, -1.0, -7.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN]);
        } else if dtype.is_signed_integer() {
            samples.extend([-1.0, -7.0, -16.0]);
        }
        samples.extend(matches!(operation, Sin | Cos | Tan).then_some(1e20));
        let is_valid = |b: &f64| match operation {
            Div | FloorDiv | Mod | FloorMod => dtype.is_float() || *b != 0.0,
            ShiftLeft | ShiftRight => (0.0..=3.0).contains(b),
            Pow => dtype.is_float() || *b >= 0.0,
            _ => true,
        };
        let pairs =
            samples.iter().flat_map(|&a| samples.iter().copied().filter(is_valid).map(move |b| [a, b]));
        let shape = [pairs.clone().count(), 1];
        let [a, b] = [0, 1].map(|side| tensor_of(dtype, &shape, pairs.clone().map(|pair| pair[side])));
        let results =
            values_of(&a).into_iter().zip(values_of(&b)).map(|(a, b)| exact(operation, dtype, a, b));
        let expected = tensor_of(result_type, &shape, results);
        let tolerance = match dtype {
            DType::F32 => 1e-6,
            DType::F64 => 1e-14,
            _ => 0.0,
        };
        for isa in Isa::available() {
            let actual = apply(isa, operation, &[&a, &b][..operation.arity()]).unwrap();
            assert_close(&actual, &expected, tolerance, (operation, dtype, isa));
        }
    }
}

#[test]
fn casts_keep_what_both_types_hold() {
    let all = || real_types().chain([DType::C64, DType::C128]);
    let cast = |x: &Tensor, to| apply(Isa::PORTABLE, Cast(to), &[x]).unwrap();
    let samples = [0.0, 1.0, 2.75, 100.0];
    for (from, to) in all().flat_map(|from| all().map(move |to| (from, to))) {
        let real = |dtype: DType| if dtype.is_complex() { DType::F64 } else { dtype };
        let source = tensor_of(real(from), &[4], samples);
        let expected = tensor_of(real(to), &[4], values_of(&source));
        assert_eq!(cast(&cast(&cast(&source, from), to), real(to)), expected, "{from} to {to}");
    }
}

/// The expected values are those of TensorFlow 2.21 for 256 copies of each input.
#[test]
fn casts_out_of_range_match_x86() {
    let x = tensor_of(DType::F32, &[5], [f64::NAN, -1.5, 300.7, -300.7, 3e9]);
    let lowest = f64::from(i32::MIN);
    for (dtype, expected) in [
        (DType::U8, [0.0, 0.0, 255.0, 0.0, 0.0]),
        (DType::I8, [-128.0, -1.0, 127.0, -128.0, -128.0]),
        (DType::I32, [lowest, -1.0, 300.0, -300.0, lowest]),
        (DType::I64, [i64::MIN as f64, -1.0, 300.0, -300.0, 3e9]),
        (DType::Bool, [1.0; 5]),
    ] {
        assert_eq!(values_of(&apply(Isa::PORTABLE, Cast(dtype), &[&x]).unwrap()), expected, "{dtype}");
    }
}

#[test]
fn extreme_integers_and_complex_numbers_do_not_overflow() {
    let run = |operation, a, b| apply(Isa::PORTABLE, operation, &[&a, &b]).unwrap();
    for operation in [Div, FloorDiv, Mul] {
        assert_eq!(
            run(operation, Tensor::scalar(i64::MIN), Tensor::scalar(-1_i64)),
            Tensor::scalar(i64::MIN)
        );
    }
    assert_eq!(run(FloorMod, Tensor::scalar(i32::MIN), Tensor::scalar(-1)), Tensor::scalar(0));
    assert_eq!(run(Div, Tensor::scalar(u32::MAX), Tensor::scalar(2_u32)), Tensor::scalar(u32::MAX / 2));
    let huge = |re, im| Tensor::scalar(C64::new(re, im) * 2_f32.powi(100));
    assert_eq!(run(Div, huge(0.0, 2.0), huge(1.0, 1.0)), Tensor::scalar(C64::new(1.0, 1.0)));
    assert_eq!(
        run(Mul, Tensor::scalar(C128::I), Tensor::scalar(C128::I)),
        Tensor::scalar(C128::new(-1.0, 0.0))
    );
}

#[test]
fn names_parse_back() {
    for &operation in Operation::ALL.iter().chain(&[Cast(DType::BF16)]) {
        assert_eq!(operation.name().parse::<Operation>().unwrap(), operation);
    }
}
