//! Which elementwise ops give finite results for any finite operands, overflow aside. Only those may see other
//! values in an unread row, since a NaN there would pass through a mask of zeros.

use ir::Value;
use kernels::tile::Operation::{self, *};
use ops::families::elementwise::Elementwise;
use ops::{Builder, Values};
use tensor::DType;

/// How far signs are followed back.
const MAX_DEPTH: usize = 6;

pub fn applied(b: &Builder, value: Value) -> Option<(Operation, Values)> {
    b.producer::<Elementwise>(value).map(|(op, operands)| (op.operation, operands))
}

/// The operands of `value`, if `operation` gives it.
pub fn operands_of(b: &Builder, value: Value, operation: Operation) -> Option<Values> {
    applied(b, value).filter(|found| found.0 == operation).map(|found| found.1)
}

/// The value of a scalar `float32` constant.
pub fn number(b: &Builder, value: Value) -> Option<f32> {
    b.fact(value).constant().filter(|tensor| tensor.rank() == 0)?.values().ok()?.first().copied()
}

/// The `x` in `x - max(x)`.
pub fn before_shift(b: &Builder, shifted: Value) -> Option<Value> {
    let operands = operands_of(b, shifted, Sub)?;
    (operands_of(b, operands[1], RowMax)?[0] == operands[0]).then_some(operands[0])
}

pub fn is_total(b: &Builder, operation: Operation, operands: &[Value]) -> bool {
    operands.iter().all(|&operand| matches!(b.dtype(operand), DType::F32 | DType::Bool))
        && match operation {
            Neg | Square | Abs | Tanh | Sigmoid | Erf | Erfc | Sin | Cos | Add | Sub | Mul | Maximum
            | Minimum | Less | LessEqual | Greater | GreaterEqual | Select | RowSum | RowMean | RowMax
            | RowMin => true,
            Sqrt => sign(b, operands[0], MAX_DEPTH) >= Sign::NotNegative,
            Rsqrt | Reciprocal => sign(b, operands[0], MAX_DEPTH) == Sign::Positive,
            Div => sign(b, operands[1], MAX_DEPTH) == Sign::Positive,
            Pow => matches!(number(b, operands[1]), Some(2.0 | 3.0)),
            Exp => before_shift(b, operands[0]).is_some(),
            _ => false,
        }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Any,
    NotNegative,
    Positive,
}

fn sign(b: &Builder, value: Value, depth: usize) -> Sign {
    if let Some(number) = number(b, value) {
        return if number > 0.0 {
            Sign::Positive
        } else if number == 0.0 {
            Sign::NotNegative
        } else {
            Sign::Any
        };
    }
    let Some((operation, operands)) = applied(b, value).filter(|_| depth > 0) else { return Sign::Any };
    let of = |index: usize| sign(b, operands[index], depth - 1);
    match operation {
        Square | Abs => Sign::NotNegative,
        Mul if operands[0] == operands[1] => Sign::NotNegative,
        Pow if number(b, operands[1]) == Some(2.0) => Sign::NotNegative,
        // One term of a softmax's sum is 1.
        RowSum if operands_of(b, operands[0], Exp).is_some_and(|x| before_shift(b, x[0]).is_some()) => {
            Sign::Positive
        }
        RowSum | RowMean | Sqrt => of(0),
        Div if of(1) == Sign::Positive => of(0).min(Sign::NotNegative),
        Maximum => of(0).max(of(1)),
        Add => Some([of(0), of(1)])
            .filter(|signs| !signs.contains(&Sign::Any))
            .map_or(Sign::Any, |[x, y]| x.max(y)),
        _ => Sign::Any,
    }
}
