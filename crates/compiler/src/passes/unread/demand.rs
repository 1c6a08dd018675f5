//! Follows the tokens that are read from the results back through the ops that treat tokens apart.

use hashbrown::{HashMap, HashSet};
use ir::{Op, Value};
use kernels::tile::Operation::{Mul, Select};
use ops::families::contraction::{Contract, Linear};
use ops::families::permute::transposed_from;
use ops::families::shape::{Conform, ExpandDims, Reshape, Shape, Sizes, Squeeze};
use ops::{Builder, Declaration, Dim, Extent};

use super::masks::{self, Mask, Reason};
use super::totality::{applied, is_total, number};
use crate::passes::{Users, captured_by};

const MAX_REASONS: usize = 8;

/// The part of a value that is read.
#[derive(Clone)]
pub struct Rows {
    /// Those of the batch and of the tokens.
    axes: [usize; 2],
    /// The tokens in a sequence, if the two axes are one.
    pub length: Option<usize>,
    pub reasons: Vec<Reason>,
}

impl Rows {
    fn moved(&self, axis_of: impl Fn(usize) -> Option<usize>) -> Option<Self> {
        Some(Self { axes: [axis_of(self.axes[0])?, axis_of(self.axes[1])?], ..self.clone() })
    }

    /// The number of leading axes that make a row's index, if those do.
    fn leading(&self) -> Option<usize> {
        [[0, 0], [0, 1]].iter().position(|&axes| axes == self.axes).map(|last| last + 1)
    }

    fn joined(mut self, other: Self) -> Option<Self> {
        ((self.axes, self.length) == (other.axes, other.length)).then_some(())?;
        for reason in other.reasons {
            if !self.reasons.contains(&reason) {
                self.reasons.push(reason);
            }
        }
        (self.reasons.len() <= MAX_REASONS).then_some(self)
    }
}

pub struct Demands<'a> {
    b: &'a Builder<'a>,
    /// Masks among these come too late to be of use.
    late: &'a HashSet<Value>,
    /// Scores that are unread for hidden keys, and weights that are zero for them.
    scores: HashMap<Value, Mask>,
    weights: HashMap<Value, Mask>,
    /// `None` for a value that is read whole.
    rows: HashMap<Value, Option<Rows>>,
}

impl<'a> Demands<'a> {
    pub fn find(b: &'a Builder<'a>, ops: &[Op], users: &Users, late: &'a HashSet<Value>) -> Self {
        let (scores, weights, rows) = Default::default();
        let (mut demands, module) = (Self { b, late, scores, weights, rows }, b.module());
        let readers = |value: Value| users[value].iter().filter(|&&op| !reads_only_shapes(b, op)).count();
        for &result in ops.iter().flat_map(|&op| &module[op].results) {
            if let Some((scores, mask)) = masks::masked_softmax(b, result, &readers) {
                demands.scores.insert(scores, mask);
                demands.weights.insert(result, mask);
            } else if let Some(mask) = demands.kept_zeros(result) {
                demands.weights.insert(result, mask);
            }
        }
        for &op in ops.iter().rev().filter(|&&op| !reads_only_shapes(b, op)) {
            // What a `Conform` is made to fit is only measured.
            let count = if module[op].name == Conform::NAME { 1 } else { usize::MAX };
            for (position, &operand) in module[op].operands.iter().enumerate().take(count) {
                let rows = demands.passed_on(op, position).or_else(|| demands.begun(op, position));
                let joined = match demands.rows.remove(&operand) {
                    Some(known) => known.zip(rows).and_then(|(known, rows)| known.joined(rows)),
                    None => rows,
                };
                demands.rows.insert(operand, joined);
            }
            demands
                .rows
                .extend(captured_by(module, &module[op].regions).into_iter().map(|value| (value, None)));
        }
        demands
    }

    /// The rows of `value` that are read, if its leading axes count them. They are given once.
    pub fn take(&mut self, value: Value) -> Option<Rows> {
        self.rows.remove(&value)?.filter(|rows| rows.leading().is_some())
    }

    /// Some models mask their weights a second time.
    fn kept_zeros(&self, value: Value) -> Option<Mask> {
        let weights = match applied(self.b, value)? {
            (Mul, operands) => operands[0],
            (Select, operands) if number(self.b, operands[2]) == Some(0.0) => operands[1],
            _ => return None,
        };
        self.weights
            .get(&weights)
            .copied()
            .filter(|_| self.b.fact(weights).rank() == self.b.fact(value).rank())
    }

    /// The rows of an operand that give the read rows of the result.
    fn passed_on(&self, op: Op, position: usize) -> Option<Rows> {
        let (b, data) = (self.b, &self.b.module()[op]);
        let (&[result], operand) = (&data.results[..], data.operands[position]) else { return None };
        let rows = self.rows.get(&result)?.as_ref()?;
        let (own, all) = (b.fact(operand).dims()?, b.fact(result).dims()?);
        if let Some((operation, operands)) = applied(b, result) {
            let crosses_rows = operation.is_row_reduction() && rows.axes.contains(&(all.len() - 1));
            (is_total(b, operation, &operands) && !crosses_rows).then_some(())?;
            return rows.moved(|axis| (axis + own.len()).checked_sub(all.len()));
        }
        if let Some((product, operands)) = b.read::<Contract>(op) {
            let labels = product.labels(b, &operands)?;
            return rows.moved(|axis| only_position(&labels[position], labels[2][axis]));
        }
        (position == 0).then_some(())?;
        if let Some((Linear { rows: kept, epilogue, .. }, _)) = b.read(op) {
            return rows.moved(|axis| (axis < kept && epilogue.is_empty()).then_some(axis));
        }
        if let Some((_, order)) = transposed_from(b, result) {
            return rows.moved(|axis| Some(order[axis]));
        }
        [Reshape::NAME, ExpandDims::NAME, Squeeze::NAME]
            .contains(&&*data.name)
            .then(|| reshaped(rows, own, all))?
    }

    /// The rows of an operand that `op` reads, whatever is read of its result.
    fn begun(&self, op: Op, position: usize) -> Option<Rows> {
        let rows = self.keys(op, position).or_else(|| {
            Some(Rows { axes: [0, 1], length: None, reasons: masks::reasons(self.b, op, position)? })
        })?;
        let is_late =
            rows.reasons.iter().flat_map(|reason| reason.values()).any(|mask| self.late.contains(&mask));
        (!is_late).then_some(rows)
    }

    /// For the keys or the values of attention.
    fn keys(&self, op: Op, position: usize) -> Option<Rows> {
        let (product, operands) = self.b.read::<Contract>(op)?;
        let labels = product.labels(self.b, &operands)?;
        let of_scores = self.scores.get(&self.b.module()[op].results[0]).map(|mask| (mask, &labels[2]));
        let (&mask, masked) = of_scores
            .or_else(|| Some((self.weights.get(&operands[1 - position])?, &labels[1 - position])))?;
        let axis = |label| only_position(masked, label).and(only_position(&labels[position], label));
        let axes = [axis(*masked.first()?)?, axis(*masked.last()?)?];
        Some(Rows { axes, length: None, reasons: vec![Reason::Mask(mask)] })
    }
}

fn reads_only_shapes(b: &Builder, op: Op) -> bool {
    matches!(&*b.module()[op].name, Shape::NAME | Sizes::NAME)
}

fn only_position<T: PartialEq>(labels: &[T], label: T) -> Option<usize> {
    let at = labels.iter().position(|other| *other == label)?;
    (!labels[at + 1..].contains(&label)).then_some(at)
}

/// The same rows before a reshaping from `before` to `after`.
fn reshaped(rows: &Rows, before: &[Dim], after: &[Dim]) -> Option<Rows> {
    let width = Dim::product(after.get(rows.leading()?..)?);
    let length = rows.length.map_or_else(|| after[1], Dim::of);
    if before.len() > 2 && before[1] == length && Dim::product(&before[2..]) == width {
        return Some(Rows { axes: [0, 1], length: None, ..rows.clone() });
    }
    let length = length.known().filter(|&length| length > 1 && before.len() > 1)?;
    (Dim::product(&before[1..]) == width).then(|| Rows { axes: [0, 0], length: Some(length), ..rows.clone() })
}
