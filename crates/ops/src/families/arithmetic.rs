//! TensorFlow's elementwise arithmetic, comparisons and casts.

use ir::Value;
use kernels::tile::Operation as To;
use smallvec::smallvec;
use tensor::{DType, Result, ensure};

use super::scalar;
use super::shape::Conform;
use super::strings::compare::Comparable;
use crate::{Builder, Composite, Values};

/// Declares ops that are one operation each.
macro_rules! operations {
    ($($inputs:tt -> $output:tt: $($name:ident $(= $operation:ident)?),*;)*) => {
        $($(operations!(@one $name $inputs $output $($operation)? $name);)*)*
    };
    (@one $name:ident ($($input:ident: $type:ident),*) $output:tt $operation:ident $($unused:ident)?) => {
        formulas!($name($($input: $type),*) -> $output = |_, b| b.apply(To::$operation, &[$($input),*]););
    };
}

operations! {
    (x: T) -> (y: T):
        Neg, Abs, Sign, Square, Sqrt, Rsqrt, Reciprocal, Inv = Reciprocal, Exp, Expm1, Log, Log1p, Tanh, Sigmoid, Erf,
        Erfc, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh, Floor, Ceil, Round, Rint = Round,
        Invert = Not;
    (x: T) -> (y: bool): IsNan, IsInf, IsFinite;
    (x: bool) -> (y: bool): LogicalNot = Not;
    (x: T, y: T) -> (z: T):
        Add, AddV2 = Add, Sub, Mul, Div, RealDiv = Div, FloorDiv, Mod, TruncateMod = Mod, FloorMod, Pow, Atan2, Maximum,
        Minimum, BitwiseAnd = And, BitwiseOr = Or, BitwiseXor = Xor;
    (x: T, y: T) -> (z: bool): Less, LessEqual, Greater, GreaterEqual;
    (x: bool, y: bool) -> (z: bool): LogicalAnd = And, LogicalOr = Or;
    (condition: bool, t: T, e: T) -> (output: T): SelectV2 = Select;
}

formulas! {
    Equal(x: T, y: T) -> (z: bool) attrs { incompatible_shape_error: bool = true }
        = |op, b| compare(b, To::Equal, [x, y], op.incompatible_shape_error);
    NotEqual(x: T, y: T) -> (z: bool) attrs { incompatible_shape_error: bool = true }
        = |op, b| compare(b, To::NotEqual, [x, y], op.incompatible_shape_error);

    SquaredDifference(x: T, y: T) -> (z: T) = |_, b| {
        let difference = b.apply(To::Sub, &[x, y])?;
        scalar::squared_magnitude(b, difference)
    };
    DivNoNan(x: T, y: T) -> (z: T) = |_, b| {
        let quotient = b.apply(To::Div, &[x, y])?;
        zero_where_zero(b, y, quotient)
    };
    MulNoNan(x: T, y: T) -> (z: T) = |_, b| {
        let product = b.apply(To::Mul, &[x, y])?;
        zero_where_zero(b, y, product)
    };
    Xdivy(x: T, y: T) -> (z: T) = |_, b| {
        let quotient = b.apply(To::Div, &[x, y])?;
        zero_where_zero(b, x, quotient)
    };
    Xlogy(x: T, y: T) -> (z: T) = |_, b| times_function(b, x, To::Log, y);
    Xlog1py(x: T, y: T) -> (z: T) = |_, b| times_function(b, x, To::Log1p, y);

    Cast(x: SrcT) -> (y: DstT) attrs { DstT: DType, Truncate: bool = false } = |op, b| {
        let x = if op.Truncate { scalar::truncate(b, x, op.DstT)? } else { x };
        b.cast(x, op.DstT)
    };

    /// The condition is a scalar, has the shape of the values, or picks whole rows of them.
    Select(condition: bool, t: T, e: T) -> (output: T) = |_, b| {
        let e = b.op(Conform::same(), &[e, t])?;
        let condition = b.op(Conform { axis: vec![0], or_scalar: true, or_same: true }, &[condition, t])?;
        b.apply(To::Select, &[condition, t, e])
    };

    ClipByValue(t: T, clip_value_min: T, clip_value_max: T) -> (output: T) = |_, b| {
        let bound = Conform { or_scalar: true, ..Conform::same() };
        let (low, high) = (b.op(bound.clone(), &[clip_value_min, t])?, b.op(bound, &[clip_value_max, t])?);
        if b.dtype(t).is_complex() {
            return Ok(smallvec![scalar::map(b, "clip", &[t, low, high])?]);
        }
        let capped = b.apply(To::Minimum, &[t, high])?;
        b.apply(To::Maximum, &[capped, low])
    };
}

fn compare(b: &mut Builder, operation: To, operands: [Value; 2], checks_shapes: bool) -> Result<Value> {
    let operands = if checks_shapes { operands[..].into() } else { b.op_results(Comparable {}, &operands)? };
    b.apply(operation, &operands)
}

fn zero_where_zero(b: &mut Builder, tested: Value, otherwise: Value) -> Result<Value> {
    let zero = b.scalar_like(tested, 0.0)?;
    let is_zero = b.apply(To::Equal, &[tested, zero])?;
    b.apply(To::Select, &[is_zero, zero, otherwise])
}

/// `x * function(y)`, which is zero wherever `x` is.
fn times_function(b: &mut Builder, x: Value, function: To, y: Value) -> Result<Value> {
    let factor = b.apply(function, &[y])?;
    let product = b.apply(To::Mul, &[x, factor])?;
    zero_where_zero(b, x, product)
}

op! {
    composite tf.AddN(inputs: [T; N]) -> (sum: T);
}

impl Composite for AddN {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        ensure!(!operands.is_empty(), "there is nothing to add");
        let sum = operands[1..].iter().try_fold(operands[0], |sum, &term| {
            if b.dtype(term) == tensor::DType::Variant {
                return b.op(super::list::AddVariants {}, &[sum, term]);
            }
            let term = b.op(Conform::same(), &[term, operands[0]])?;
            b.apply(To::Add, &[sum, term])
        });
        Ok(smallvec![sum?])
    }
}

family! {
    Neg, Abs, Sign, Square, Sqrt, Rsqrt, Reciprocal, Inv, Exp, Expm1, Log, Log1p, Tanh, Sigmoid, Erf, Erfc, Sin, Cos,
    Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh, Floor, Ceil, Round, Rint, Invert, IsNan, IsInf, IsFinite,
    LogicalNot, Add, AddV2, Sub, Mul, Div, RealDiv, FloorDiv, Mod, TruncateMod, FloorMod, Pow, Atan2, Maximum,
    Minimum, BitwiseAnd, BitwiseOr, BitwiseXor, Less, LessEqual, Greater, GreaterEqual, LogicalAnd, LogicalOr,
    SelectV2, Equal, NotEqual, SquaredDifference, DivNoNan, MulNoNan, Xdivy, Xlogy, Xlog1py, Cast, Select,
    ClipByValue, AddN,
}
