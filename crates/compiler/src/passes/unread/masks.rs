//! The ops that leave some tokens of an operand unread, and what tells which at run time.

use ir::{Op, Value};
use kernels::reduce::Reduction;
use kernels::tile::Operation::{Add, Div, Exp, LessEqual, Mul, Not, NotEqual, RowMax, RowSum, Select, Sub};
use ops::families::contraction::Contract;
use ops::families::gather::GatherV2;
use ops::families::reduction::Reduce;
use ops::families::slice::{Cut, StridedSlice};
use ops::{Builder, Extent};
use tensor::{DType, Result};

use super::totality::{applied, before_shift, number, operands_of};

/// A key whose mask is this far below another's has a weight of exactly zero, unless their scores are as far apart.
const HIDING_GAP: f64 = 1e8;
/// The most tokens that a slice is taken to pick.
const MAX_PICKED: usize = 4;

/// Why a token is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    Token(i64),
    Mask(Mask),
}

impl Reason {
    pub fn values(self) -> impl Iterator<Item = Value> {
        let values = match self {
            Self::Token(_) => [None; 2],
            Self::Mask(Mask::Factor(value) | Mask::Condition(value, _)) => [Some(value), None],
            Self::Mask(Mask::Keys { mask, low }) => [Some(mask), low],
        };
        values.into_iter().flatten()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mask {
    /// A `[batch, token, 1, ...]` factor is not zero.
    Factor(Value),
    /// A condition of that shape has this value.
    Condition(Value, bool),
    /// Some query sees the key. The `mask` is added to the scores, or chooses between them and `low`.
    Keys { mask: Value, low: Option<Value> },
}

impl Mask {
    /// A `[batch, token]` tensor that tells whether each is read.
    pub fn build(self, b: &mut Builder) -> Result<Value> {
        let is_read = match self {
            Self::Factor(factor) => b.apply_scalar(NotEqual, factor, 0.0)?,
            Self::Condition(condition, true) => condition,
            Self::Condition(condition, false) => b.apply(Not, &[condition])?,
            Self::Keys { mut mask, low } => {
                if let Some(low) = low {
                    let zero = b.scalar_like(low, 0.0)?;
                    mask = b.apply(Select, &[mask, zero, low])?;
                }
                let highest = b.apply(RowMax, &[mask])?;
                let gap = b.apply(Sub, &[mask, highest])?;
                let is_hidden = b.apply_scalar(LessEqual, gap, -HIDING_GAP)?;
                b.apply(Not, &[is_hidden])?
            }
        };
        let rank = b.fact(is_read).rank().unwrap_or(0) as i64;
        let others = if matches!(self, Self::Keys { .. }) { 1..rank - 1 } else { 2..rank };
        let others = b.integers(&Vec::from_iter(others))?;
        b.op(Reduce { reduction: Reduction::Any, keep_dims: false }, &[is_read, others])
    }
}

/// Why `op` reads a token of the `[batch, token, ...]` operand at `position`, if it may leave some unread.
pub fn reasons(b: &Builder, op: Op, position: usize) -> Option<Vec<Reason>> {
    let data = &b.module()[op];
    let rank = b.fact(data.operands[position]).rank().filter(|&rank| rank >= 3)?;
    let Some((operation, operands)) = applied(b, *data.results.first()?) else {
        let tokens = picked(b, op, rank).filter(|tokens| position == 0 && tokens.len() <= MAX_PICKED)?;
        return Some(tokens.into_iter().map(Reason::Token).collect());
    };
    let (value, mask) = match (operation, position) {
        (Mul, _) => (operands[1 - position], Mask::Factor(operands[1 - position])),
        (Select, 1 | 2) => (operands[0], Mask::Condition(operands[0], position == 1)),
        _ => return None,
    };
    let dims = b.fact(value).dims().filter(|dims| dims.len() == rank)?;
    let is_per_token = dims[1].known() != Some(1) && dims[2..].iter().all(|dim| dim.known() == Some(1));
    (is_per_token && b.dtype(data.results[0]) == DType::F32 && b.fact(data.results[0]).rank() == Some(rank))
        .then(|| vec![Reason::Mask(mask)])
}

/// The indices along axis 1 that a slice or a gather takes.
fn picked(b: &Builder, op: Op, rank: usize) -> Option<Vec<i64>> {
    if let Some((GatherV2 { batch_dims: 0 }, operands)) = b.read(op) {
        (b.fact(operands[2]).integer()? == 1).then_some(())?;
        return Some(b.fact(operands[1]).integers()?.to_vec());
    }
    let (slice, operands) = b.read::<StridedSlice>(op)?;
    let [begin, end, step] = [1, 2, 3].map(|index| b.fact(operands[index]).integers());
    let (begin, end, step) = (begin?, end?, step?);
    let cuts = slice.cuts(rank, begin.len()).ok()?;
    match cuts.into_iter().filter(|cut| !matches!(cut, Cut::NewAxis)).nth(1)? {
        Cut::Index(entry) => Some(vec![begin[entry]]),
        Cut::Range(entry) if *step.get(entry)? == 1 && slice.end_mask >> entry & 1 == 0 => {
            let first = if slice.begin_mask >> entry & 1 == 1 { 0 } else { begin[entry] };
            let end = *end.get(entry).filter(|&&end| first >= 0 && end >= 0)?;
            Some((first..end).take(MAX_PICKED + 1).collect())
        }
        _ => None,
    }
}

/// If `weights` is a masked softmax: the scores, which nothing else may read, and the keys that matter.
pub fn masked_softmax(
    b: &Builder,
    weights: Value,
    readers: &dyn Fn(Value) -> usize,
) -> Option<(Value, Mask)> {
    let quotient = operands_of(b, weights, Div)?;
    (operands_of(b, quotient[1], RowSum)?[0] == quotient[0]).then_some(())?;
    let shifted = operands_of(b, quotient[0], Exp)?[0];
    let logits = before_shift(b, shifted)?;
    (readers(shifted) == 1 && readers(logits) == 2).then_some(())?;

    let rank = b.fact(logits).rank().filter(|&rank| rank >= 3)?;
    // One for each head would be as large as the scores.
    let is_mask = |value: Value| {
        let dims = b.fact(value).dims().filter(|dims| dims.len() == rank);
        dims.is_some_and(|dims| dims[1..rank - 2].iter().all(|dim| dim.known() == Some(1)))
    };
    let (operation, operands) = applied(b, logits)?;
    let candidates = match (operation, &operands[..]) {
        (Add, &[x, y]) => vec![(x, y, None), (y, x, None)],
        (Select, &[mask, x, low]) if number(b, low).is_some() => vec![(x, mask, Some(low))],
        _ => return None,
    };
    candidates.into_iter().find_map(|(scaled, mask, low)| {
        let scores = unscaled(b, scaled, readers)?;
        let is_product = b.producer::<Contract>(scores).is_some();
        (is_product && is_mask(mask) && b.fact(scores).rank() == Some(rank))
            .then_some((scores, Mask::Keys { mask, low }))
    })
}

/// What `value` is a constant multiple of, if each step has one reader.
fn unscaled(b: &Builder, mut value: Value, readers: &dyn Fn(Value) -> usize) -> Option<Value> {
    let is_factor = |value| number(b, value).is_some_and(f32::is_normal);
    while readers(value) == 1 {
        value = match applied(b, value) {
            Some((Mul | Div, operands)) if is_factor(operands[1]) => operands[0],
            Some((Mul, operands)) if is_factor(operands[0]) => operands[1],
            _ => return Some(value),
        };
    }
    None
}
