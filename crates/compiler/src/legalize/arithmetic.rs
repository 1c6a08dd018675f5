//! Elementwise primitives, with TensorFlow's results where StableHLO's ops differ.

use std::f64::consts::SQRT_2;

use ir::Value;
use kernels::tile::Operation as To;
use ops::families::elementwise::Elementwise;
use tensor::{DType, Result, bail, ensure};

use super::hlo::{Hlo, Size, ZERO};
use super::reductions::reduce;
use super::source::{Rule, Source};

pub fn rule(name: &str) -> Option<Rule> {
    Some(match name {
        "Elementwise" => {
            |h, s| Ok(vec![operation(h, s.read::<Elementwise>()?.operation, &s.all(0..s.count())?)?])
        }
        "MapElements" => {
            |h, s| Ok(vec![function(h, &s.attribute::<String>("function")?, &s.all(0..s.count())?)?])
        }
        "ToBool" => |h, s| Ok(vec![truth(h, s.x(0)?)]),
        "Real" => |h, s| Ok(vec![h.unary("real", s.x(0)?)]),
        "Imag" => |h, s| Ok(vec![h.unary("imag", s.x(0)?)]),
        "ComplexAbs" => |h, s| Ok(vec![h.unary("abs", s.x(0)?)]),
        "Angle" => |h, s| s.x(0).map(|z| vec![h.binary("atan2", h.unary("imag", z), h.unary("real", z))]),
        "Conj" => |h, s| Ok(vec![conjugate(h, s.x(0)?)]),
        "Complex" => |h, s| Ok(vec![complex(h, s.x(0)?, s.x(1)?, s.dtype())]),
        "Bitcast" => bitcast,
        _ => return None,
    })
}

/// As a branch takes it: a scalar unless it is zero, and any other tensor unless it is empty.
pub fn truth(h: &Hlo, x: Value) -> Value {
    if h.rank(x) == 0 {
        h.cast(x, DType::Bool)
    } else {
        h.compare("NE", h.number(h.product(&h.sizes(x))), h.number(ZERO))
    }
}

fn complex(h: &Hlo, real: Value, imaginary: Value, dtype: DType) -> Value {
    let sizes = h.sizes(h.binary("add", real, imaginary));
    h.op("complex", &[real, imaginary].map(|part| h.broadcast(part, &sizes)), &[], dtype, &sizes)
}

pub fn conjugate(h: &Hlo, z: Value) -> Value {
    match h.dtype(z) {
        dtype if dtype.is_complex() => {
            complex(h, h.unary("real", z), h.unary("negate", h.unary("imag", z)), dtype)
        }
        _ => z,
    }
}

fn bitcast(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let (x, to) = (s.x(0)?, s.dtype());
    let (from, mut sizes) = (h.dtype(x), h.sizes(x));
    ensure!(
        ![from, to].iter().any(|dtype| dtype.is_complex() || *dtype == DType::Bool),
        Unimplemented,
        "the bits of {from} cannot be {to}"
    );
    if from.size() > to.size() {
        sizes.push(Size::Known((from.size() / to.size()) as i64));
    } else if from.size() < to.size() {
        sizes.pop();
    }
    Ok(vec![h.op("bitcast_convert", &[x], &[], to, &sizes)])
}

pub fn operation(h: &Hlo, operation: To, operands: &[Value]) -> Result<Value> {
    let (x, y) = (operands[0], operands[operands.len() - 1]);
    let (dtype, name) = (h.dtype(x), operation.name());
    let is_unsigned = dtype.is_integer() && !dtype.is_signed_integer();
    // Where the remainder and the divisor differ in sign, the quotient was rounded up.
    let was_rounded_up = |rest| {
        h.binary(
            "and",
            h.test("NE", rest, 0.0),
            h.compare("NE", h.test("LT", rest, 0.0), h.test("LT", y, 0.0)),
        )
    };
    Ok(match operation {
        To::Cast(to) => h.cast(x, to),
        To::Select => h.select(x, operands[1], y),
        To::Abs if is_unsigned => x,
        To::Sign if is_unsigned => h.with("minimum", x, 1.0),
        To::Floor | To::Ceil | To::Round if dtype.is_integer() => x,
        To::Abs
        | To::Sign
        | To::Floor
        | To::Ceil
        | To::Sqrt
        | To::Rsqrt
        | To::Log
        | To::Tanh
        | To::IsFinite
        | To::Not => h.unary(&name, x),
        To::Tan
        | To::Asin
        | To::Acos
        | To::Atan
        | To::Sinh
        | To::Cosh
        | To::Asinh
        | To::Acosh
        | To::Atanh
        | To::Erf
        | To::Erfc
        | To::IsInf => h.unary(&format!("chlo.{name}"), x),
        To::Neg => h.unary("negate", x),
        To::Round => h.unary("round_nearest_even", x),
        To::Exp => h.unary("exponential", x),
        To::Expm1 => h.unary("exponential_minus_one", x),
        To::Log1p => h.unary("log_plus_one", x),
        To::Sigmoid => h.unary("logistic", x),
        To::Sin => h.unary("sine", x),
        To::Cos => h.unary("cosine", x),
        To::Square => h.binary("multiply", x, x),
        To::Reciprocal => h.binary("divide", h.scalar(dtype, 1.0), x),
        To::IsNan => h.compare("NE", x, x),
        To::Add | To::Maximum | To::Minimum | To::Atan2 | To::And | To::Or | To::Xor => h.binary(&name, x, y),
        To::ShiftLeft => h.binary(&name, x, y),
        To::ShiftRight if dtype.is_signed_integer() => h.binary("shift_right_arithmetic", x, y),
        To::ShiftRight => h.binary("shift_right_logical", x, y),
        To::Sub => h.binary("subtract", x, y),
        To::Mul => h.binary("multiply", x, y),
        To::Div => h.binary("divide", x, y),
        To::Mod => h.binary("remainder", x, y),
        To::Pow => h.binary("power", x, y),
        To::FloorDiv if dtype.is_float() => h.unary("floor", h.binary("divide", x, y)),
        To::FloorDiv => h.binary(
            "subtract",
            h.binary("divide", x, y),
            h.cast(was_rounded_up(h.binary("remainder", x, y)), dtype),
        ),
        To::FloorMod => {
            let rest = h.binary("remainder", x, y);
            h.select(was_rounded_up(rest), h.binary("add", rest, y), rest)
        }
        To::Equal => h.compare("EQ", x, y),
        To::NotEqual => h.compare("NE", x, y),
        To::Less => h.compare("LT", x, y),
        To::LessEqual => h.compare("LE", x, y),
        To::Greater => h.compare("GT", x, y),
        To::GreaterEqual => h.compare("GE", x, y),
        To::RowSum | To::RowMean | To::RowMax | To::RowMin => {
            ensure!(h.rank(x) > 0, "a scalar has no rows");
            reduce(h, name["row_".len()..].parse()?, x, &[h.rank(x) - 1], true)
        }
    })
}

/// One of `MapElements`, whose operands have the widest type of their kind.
fn function(h: &Hlo, name: &str, operands: &[Value]) -> Result<Value> {
    let (x, y) = (operands[0], operands[operands.len() - 1]);
    Ok(match name {
        "lgamma" | "digamma" => h.unary(&format!("chlo.{name}"), x),
        "polygamma" | "zeta" => h.binary(&format!("chlo.{name}"), x, y),
        "erfinv" => h.unary("chlo.erf_inv", x),
        "i1e" => h.unary("chlo.bessel_i1e", x),
        "i1" => {
            h.binary("multiply", h.unary("chlo.bessel_i1e", x), h.unary("exponential", h.unary("abs", x)))
        }
        "ndtri" => normal_quantile(h, x),
        "cbrt" => h.unary(name, x),
        "round_away" => h.unary("round_nearest_afz", x),
        "next_float64" => h.binary("chlo.next_after", x, y),
        "next_float32" => {
            h.cast(h.binary("chlo.next_after", h.cast(x, DType::F32), h.cast(y, DType::F32)), DType::F64)
        }
        "count_common_ones" => h.unary("popcnt", h.binary("and", x, y)),
        "squared_magnitude" => h.binary("multiply", x, conjugate(h, x)),
        // Here alone TensorFlow ignores the sign of a zero.
        "rsqrt" => h.unary(name, h.binary("subtract", x, h.scalar(h.dtype(x), -0.0))),
        "clip" => {
            let clip = |part| {
                let [z, low, high] = [0, 1, 2].map(|at| h.unary(part, operands[at]));
                h.binary("maximum", h.binary("minimum", z, high), low)
            };
            complex(h, clip("real"), clip("imag"), h.dtype(x))
        }
        _ => match name.parse() {
            Ok(plain) => operation(h, plain, operands)?,
            Err(_) => bail!(Unimplemented, "StableHLO has no function {name}"),
        },
    })
}

/// `2p - 1` loses a small probability, so Newton's steps on the logarithm of the tail mend the first guess.
fn normal_quantile(h: &Hlo, p: Value) -> Value {
    let tail = h.binary("minimum", p, h.binary("subtract", h.scalar(DType::F64, 1.0), p));
    let guess = h.unary("chlo.erf_inv", h.with("add", h.with("multiply", tail, -2.0), 1.0));
    let rough = h.unary("sqrt", h.unary("negate", h.unary("log", tail)));
    let mut z = h.select(h.test("LT", tail, 1e-9), rough, guess);
    for _ in 0..4 {
        let mass = h.unary("chlo.erfc", z);
        let slope = h.with(
            "multiply",
            h.unary("exponential", h.unary("negate", h.binary("multiply", z, z))),
            std::f64::consts::FRAC_2_SQRT_PI,
        );
        let gap = h.unary("log", h.binary("divide", mass, h.with("multiply", tail, 2.0)));
        let step = h.binary("divide", h.binary("multiply", gap, mass), slope);
        z = h.binary("add", z, h.mask(h.unary("is_finite", step), step, 0.0));
    }
    let magnitude = h.with("multiply", z, SQRT_2);
    h.select(h.test("LT", p, 0.5), h.unary("negate", magnitude), magnitude)
}
