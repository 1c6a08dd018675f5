//! The primitives that uniform ops expand into.

use ir::Value;
use ops::families::quantization::uniform::fixed_point;
use tensor::{DType, Result};

use super::hlo::{Hlo, ONE};
use super::source::{Rule, Source};

pub fn rule(name: &str) -> Option<Rule> {
    Some(match name {
        "Rescale" => rescale,
        "QuantizeRows" => quantize_rows,
        _ => return None,
    })
}

fn rescale(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let factors = s.constant(1)?;
    let pairs = factors.values()?.iter().copied().map(fixed_point).collect::<Result<Vec<_>>>()?;
    let part = |of: fn([i64; 2]) -> i64| {
        h.integers(factors.shape(), &Vec::from_iter(pairs.iter().map(|pair| of(pair.map(i64::from)))))
    };
    let product = h.binary("multiply", h.cast(s.x(0)?, DType::I64), part(|[multiplier, _]| multiplier)?);
    let rounded = h.binary("add", product, part(|[_, shift]| 1 << (shift - 1))?);
    let shifted = h.binary("shift_right_arithmetic", rounded, part(|[_, shift]| shift)?);
    Ok(vec![h.cast(clamped(h, shifted, i32::MIN.into(), i32::MAX.into()), DType::I32)])
}

fn clamped(h: &Hlo, x: Value, low: f64, high: f64) -> Value {
    h.with("minimum", h.with("maximum", x, low), high)
}

/// As the kernel does, whose scales are worked out in `f64`.
fn quantize_rows(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let x = s.ranked(0, 1..)?;
    let (axes, mut sizes) = (Vec::from_iter(1..h.rank(x)), h.sizes(x));
    sizes[1..].fill(ONE);
    let [low, high] = ["minimum", "maximum"]
        .map(|name| h.cast(h.reshape(h.reduce(name, x, 0.0, &axes), &sizes), DType::F64));
    let span = h.binary("subtract", high, low);
    let span = h.mask(h.test("NE", span, 0.0), span, 255.0);
    let [scale, inverse] =
        [h.with("divide", span, 255.0), h.binary("divide", h.scalar(DType::F64, 255.0), span)]
            .map(|wide| h.cast(wide, DType::F32));
    let [below, above] =
        [low, high].map(|end| h.unary("abs", h.binary("divide", end, h.cast(scale, DType::F64))));
    let is_lower = h.compare("LT", h.with("add", below, 1.0), above);
    let zero =
        h.select(is_lower, h.with("subtract", below, 128.0), h.with("add", h.unary("negate", above), 127.0));
    let zero = h.cast(h.unary("round_nearest_afz", clamped(h, zero, -128.0, 127.0)), DType::F32);
    let codes = h.binary("add", h.unary("floor", h.with("add", h.binary("multiply", x, inverse), 0.5)), zero);
    Ok(vec![h.cast(h.binary("subtract", clamped(h, codes, -128.0, 127.0), zero), DType::I32), scale])
}
