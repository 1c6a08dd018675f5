//! Programs as plain data, and the types of their operations.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tensor::{DType, Error, Result, bail, ensure, error};

pub const MAX_INPUTS: usize = 16;
pub const MAX_STEPS: usize = 64;

/// Steps that are evaluated one by one, with NumPy's broadcasting.
///
/// Values are numbered inputs first, then steps. The last step is the output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Program {
    pub inputs: Vec<DType>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    /// A scalar of at most eight bytes, little-endian.
    Constant(DType, u64),
    /// An operation on earlier values.
    Apply(Operation, Vec<usize>),
}

impl Program {
    /// The type of each value, or an error if the program is malformed or over a limit.
    pub fn value_types(&self) -> Result<Vec<DType>> {
        let (inputs, steps) = (self.inputs.len(), self.steps.len());
        ensure!(inputs <= MAX_INPUTS, "a fused program has {inputs} inputs, over the limit of {MAX_INPUTS}");
        ensure!(
            (1..=MAX_STEPS).contains(&steps),
            "a fused program needs 1 to {MAX_STEPS} steps, not {steps}"
        );
        let mut types = self.inputs.clone();
        for step in &self.steps {
            types.push(match step {
                Step::Constant(dtype, _) if is_element(dtype.storage()) && dtype.size() <= 8 => *dtype,
                Step::Constant(dtype, _) => bail!("a fused program cannot hold a {dtype} constant"),
                Step::Apply(operation, operands) => {
                    let found: Option<Vec<_>> =
                        operands.iter().map(|&value| types.get(value).copied()).collect();
                    let Some(found) = found else { bail!("{operation} uses a value before it is computed") };
                    operation.result_type(&found)?
                }
            });
        }
        Ok(types)
    }
}

macro_rules! operations {
    ($($arity:literal, $accepts:ident, $result:expr => { $($(#[$doc:meta])* $variant:ident $name:literal),* })*) => {
        /// The semantics are those of TensorFlow's CPU kernels. Integers wrap, and `float16` and `bfloat16`
        /// are computed in `float32` and rounded after each step.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Operation {
            $($($(#[$doc])* $variant,)*)*
            /// Floats out of an integer type's range give what TensorFlow's vector loops do on x86.
            Cast(DType),
        }

        impl Operation {
            /// All but the casts.
            pub const ALL: &[Self] = &[$($(Self::$variant,)*)*];

            fn signature(self) -> Signature {
                match self {
                    $($(Self::$variant => Signature($name, $arity, $accepts, $result),)*)*
                    Self::Cast(dtype) => Signature("cast", 1, is_element, Some(dtype)),
                }
            }
        }
    };
}

/// The name, the number of operands, their possible types, and the result's type if it is another.
struct Signature(&'static str, usize, fn(DType) -> bool, Option<DType>);

operations! {
    1, is_number, None => { Neg "neg", Square "square" }
    1, is_real, None => {
        Abs "abs", Sign "sign", Floor "floor", Ceil "ceil",
        /// Halves go to the even neighbour.
        Round "round"
    }
    1, is_float, None => {
        Sqrt "sqrt", Rsqrt "rsqrt", Reciprocal "reciprocal", Exp "exp", Expm1 "expm1", Log "log", Log1p "log1p",
        Tanh "tanh", Sigmoid "sigmoid", Erf "erf", Erfc "erfc", Sin "sin", Cos "cos", Tan "tan", Asin "asin",
        Acos "acos", Atan "atan", Sinh "sinh", Cosh "cosh", Asinh "asinh", Acosh "acosh", Atanh "atanh"
    }
    1, is_float, Some(DType::Bool) => { IsNan "is_nan", IsInf "is_inf", IsFinite "is_finite" }
    1, is_bits, None => { Not "not" }
    2, is_number, None => {
        Add "add", Sub "sub", Mul "mul",
        /// Truncates on integers, for which a zero divisor is an error.
        Div "div"
    }
    2, is_real, None => {
        FloorDiv "floor_div",
        /// Has the sign of the dividend.
        Mod "mod",
        /// Has the sign of the divisor.
        FloorMod "floor_mod",
        /// A negative power of an integer is an error.
        Pow "pow",
        /// NaN if either operand is, like `Minimum`.
        Maximum "maximum",
        Minimum "minimum"
    }
    2, is_float, None => { Atan2 "atan2" }
    2, is_bits, None => { And "and", Or "or", Xor "xor" }
    2, is_integer, None => {
        /// Like `ShiftRight`, takes a count that is below the type's bits.
        ShiftLeft "shift_left",
        ShiftRight "shift_right"
    }
    2, is_element, Some(DType::Bool) => { Equal "equal", NotEqual "not_equal" }
    2, is_real, Some(DType::Bool) => {
        Less "less", LessEqual "less_equal", Greater "greater", GreaterEqual "greater_equal"
    }
    3, is_element, None => {
        /// Takes a condition, the value where it holds, and the value elsewhere.
        Select "select"
    }
    1, is_f32, None => {
        /// Like the other row reductions, reduces the last axis of its operand and keeps it with size 1.
        RowSum "row_sum",
        RowMean "row_mean", RowMax "row_max", RowMin "row_min"
    }
}

fn is_f32(dtype: DType) -> bool {
    dtype == DType::F32
}

fn is_float(dtype: DType) -> bool {
    dtype.is_float()
}

fn is_integer(dtype: DType) -> bool {
    dtype.is_integer()
}

fn is_real(dtype: DType) -> bool {
    dtype.is_float() || dtype.is_integer()
}

fn is_number(dtype: DType) -> bool {
    is_real(dtype) || dtype.is_complex()
}

fn is_bits(dtype: DType) -> bool {
    dtype.is_integer() || dtype == DType::Bool
}

fn is_element(dtype: DType) -> bool {
    is_number(dtype) || dtype == DType::Bool
}

impl Operation {
    /// In snake case, such as `floor_div` or `cast_float32`.
    pub fn name(self) -> String {
        match self {
            Self::Cast(dtype) => format!("cast_{dtype}"),
            _ => self.signature().0.into(),
        }
    }

    pub fn arity(self) -> usize {
        self.signature().1
    }

    pub fn is_row_reduction(self) -> bool {
        matches!(self, Self::RowSum | Self::RowMean | Self::RowMax | Self::RowMin)
    }

    /// Quantized types count as the integers that hold them.
    pub fn result_type(self, operands: &[DType]) -> Result<DType> {
        let Signature(_, arity, accepts, result) = self.signature();
        ensure!(operands.len() == arity, "{self} takes {arity} operands, not {}", operands.len());
        let (first, last) = (operands[arity.saturating_sub(2)], operands[arity - 1]);
        let condition = operands[0];
        ensure!(
            arity < 3 || condition == DType::Bool,
            "the condition of {self} must be bool, not {condition}"
        );
        ensure!(first == last, "{self} needs operands of one type, but got {first} and {last}");
        let result = result.unwrap_or(first);
        ensure!(
            accepts(first.storage()) && is_element(result.storage()),
            Unimplemented,
            "{self} does not take {first}"
        );
        Ok(result)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.name())
    }
}

impl FromStr for Operation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let cast = name.strip_prefix("cast_").and_then(DType::from_name).map(Self::Cast);
        cast.or_else(|| Self::ALL.iter().copied().find(|operation| operation.signature().0 == name))
            .ok_or_else(|| error!(InvalidArgument, "there is no elementwise operation \"{name}\""))
    }
}
