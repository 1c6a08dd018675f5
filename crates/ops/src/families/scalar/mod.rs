//! Elementwise functions that are no steps of tile programs: special, complex and bit functions.

mod bessel;
mod complex;
mod gamma;
mod integrals;
mod map;

use ir::Value;
use kernels::tile::Operation as To;
pub use map::MapElements;
use smallvec::smallvec;
use tensor::{DType, Result, ensure};

use super::arithmetic::AddN;
use super::shape::Conform;
use crate::{Builder, Composite, Values};

/// Applies one of [`MapElements`]' functions to copies of the operands in the widest type of their kind.
fn map_widened(b: &mut Builder, function: &str, operands: &[Value]) -> Result<Value> {
    let wide = match b.dtype(operands[0]) {
        dtype if dtype.is_complex() => DType::C128,
        dtype if dtype.is_integer() => DType::I64,
        _ => DType::F64,
    };
    let operands = operands.iter().map(|&x| b.cast(x, wide)).collect::<Result<Vec<_>>>()?;
    b.op(MapElements { function: function.into() }, &operands)
}

/// As [`map_widened`], with a result of the operands' type.
pub(crate) fn map(b: &mut Builder, function: &str, operands: &[Value]) -> Result<Value> {
    let result = map_widened(b, function, operands)?;
    b.cast(result, b.dtype(operands[0]))
}

/// Whether an operation on complex numbers is one for [`map`].
pub(crate) fn is_complex_function(operation: To) -> bool {
    complex::function(&operation.name()).is_some()
}

/// `|x|²` in the type of `x`.
pub(super) fn squared_magnitude(b: &mut Builder, x: Value) -> Result<Value> {
    if b.dtype(x).is_complex() { map(b, "squared_magnitude", &[x]) } else { b.apply(To::Square, &[x]) }
}

/// Drops the bits that a cast to `target` would round, for the pairs of types where TensorFlow does.
pub(super) fn truncate(b: &mut Builder, x: Value, target: DType) -> Result<Value> {
    use DType::{BF16, C64, C128, F16, F32, F64};
    let function = match (b.dtype(x), target) {
        (F64 | C128, F32 | C64) => "truncate_to_float32",
        (F32 | F64 | C64 | C128, F16) => "truncate_to_float16",
        (F32, BF16) => "truncate_to_bfloat16",
        _ => return Ok(x),
    };
    let x = if target.is_complex() { x } else { b.cast(x, F64)? };
    map_widened(b, function, &[x])
}

macro_rules! functions {
    ($($inputs:tt -> $output:tt: $($name:ident $function:literal),*;)*) => {
        $($(functions!(@one $name $inputs $output $function);)*)*
    };
    (@one $name:ident ($($input:ident),*) ($output:ident) $function:literal) => {
        formulas!($name($($input: T),*) -> ($output: T) = |_, b| map(b, $function, &[$($input),*]););
    };
}

functions! {
    (x) -> (y):
        Lgamma "lgamma", Digamma "digamma", Erfinv "erfinv", Ndtri "ndtri", BesselI0 "i0", BesselI0e "i0e",
        BesselI1 "i1", BesselI1e "i1e", BesselJ0 "j0", BesselJ1 "j1", BesselK0 "k0", BesselK0e "k0e",
        BesselK1 "k1", BesselK1e "k1e", BesselY0 "y0", BesselY1 "y1", Dawsn "dawson", Expint "expint",
        FresnelCos "fresnel_cos", FresnelSin "fresnel_sin", Spence "spence";
    (a, x) -> (z): Polygamma "polygamma", Igamma "igamma", Igammac "igammac";
    (x, q) -> (z): Zeta "zeta";
}

/// A count outside the type's bits is clamped to them.
fn shift(b: &mut Builder, operation: To, x: Value, count: Value) -> Result<Value> {
    let count = b.apply_scalar(To::Maximum, count, 0.0)?;
    let count = b.apply_scalar(To::Minimum, count, (8 * b.dtype(x).size() - 1) as f64)?;
    b.apply(operation, &[x, count])
}

formulas! {
    /// Scalars broadcast. All other shapes must be equal.
    Betainc(a: T, b: T, x: T) -> (z: T) = |_, builder| {
        let sum = builder.apply(To::Add, &[a, b])?;
        let sum = builder.apply(To::Add, &[sum, x])?;
        let mut conform = |value| builder.op(Conform { or_scalar: true, ..Conform::same() }, &[value, sum]);
        let operands = [conform(a)?, conform(b)?, conform(x)?];
        map(builder, "betainc", &operands)
    };
    NextAfter(x1: T, x2: T) -> (output: T) = |_, b| {
        ensure!(matches!(b.dtype(x1), DType::F32 | DType::F64), "operands cannot be {}", b.dtype(x1));
        map(b, if b.dtype(x1) == DType::F32 { "next_float32" } else { "next_float64" }, &[x1, x2])
    };

    LeftShift(x: T, y: T) -> (z: T) = |_, b| shift(b, To::ShiftLeft, x, y);
    RightShift(x: T, y: T) -> (z: T) = |_, b| shift(b, To::ShiftRight, x, y);
    PopulationCount(x: T) -> (y: uint8) = |_, b| {
        ensure!(b.dtype(x).is_integer(), "the operand cannot be {}", b.dtype(x));
        let own_bits = b.integer((u64::MAX >> (64 - 8 * b.dtype(x).size())).cast_signed());
        let operands = [b.cast(x, DType::I64)?, own_bits];
        let count = map(b, "count_common_ones", &operands)?;
        b.cast(count, DType::U8)
    };

    TruncateDiv(x: T, y: T) -> (z: T) = |_, b| {
        let quotient = b.apply(To::Div, &[x, y])?;
        if b.dtype(x).is_integer() {
            return Ok(smallvec![quotient]);
        }
        let is_negative = b.apply_scalar(To::Less, quotient, 0.0)?;
        let (up, down) = (b.apply(To::Ceil, &[quotient])?, b.apply(To::Floor, &[quotient])?);
        b.apply(To::Select, &[is_negative, up, down])
    };
    ApproximateEqual(x: T, y: T) -> (z: bool) attrs { tolerance: f32 = 1e-5 } = |op, b| {
        let y = b.op(Conform::same(), &[y, x])?;
        let difference = b.apply(To::Sub, &[x, y])?;
        let distance = b.apply(To::Abs, &[difference])?;
        b.apply_scalar(To::LessEqual, distance, op.tolerance.into())
    };
}

op! {
    composite tf.AccumulateNV2(inputs: [T; N]) -> (sum: T);
    hints { shape }
}

impl Composite for AccumulateNV2 {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        b.op_results(AddN {}, operands)
    }
}

family! {
    self: Lgamma, Digamma, Erfinv, Ndtri, BesselI0, BesselI0e, BesselI1, BesselI1e, BesselJ0, BesselJ1,
        BesselK0, BesselK0e, BesselK1, BesselK1e, BesselY0, BesselY1, Dawsn, Expint, FresnelCos, FresnelSin,
        Spence, Polygamma, Igamma, Igammac, Zeta, Betainc, NextAfter, LeftShift, RightShift, PopulationCount,
        TruncateDiv, ApproximateEqual, AccumulateNV2;
    map: MapElements;
}
