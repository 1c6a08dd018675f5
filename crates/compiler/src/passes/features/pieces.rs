//! Finds what each part of a value's rows is filled with.

use cranelift_entity::EntityRef;
use ir::Value;
use kernels::bags::Divisor;
use kernels::reduce::Reduction;
use kernels::tile::Operation::Add;
use ops::families::features::{Bag, Blank, Filling, Piece};
use ops::families::join::{ConcatV2, Pack};
use ops::families::reduction::Reduce;
use ops::families::repeat::OneHot;
use ops::families::sparse::SparseToDense;
use ops::{Dim, Extent, Values};
use tensor::{DType, resolve_axis};

use super::columns::{Columns, MAX_DEPTH, Rows};
use crate::passes::Users;

/// Joins of shared joins could otherwise make exponentially many pieces.
const MAX_VISITS: usize = 1 << 16;
/// A gather of columns whose runs are shorter than this on average is quicker as it is.
const MIN_RUN: usize = 4;

/// The pieces of one output.
pub struct Pieces<'c, 'b, 'm> {
    columns: &'c mut Columns<'b, 'm>,
    users: &'c Users,
    pieces: Vec<Piece>,
    visits: usize,
    /// The number of pieces that do more than a join would.
    computed: usize,
}

/// Where a value goes in the output's rows.
#[derive(Clone, Copy)]
struct Place {
    offset: usize,
    adds: bool,
    depth: usize,
}

impl<'c, 'b, 'm> Pieces<'c, 'b, 'm> {
    /// The pieces of `x`, if any of them is a lookup.
    pub fn of(columns: &'c mut Columns<'b, 'm>, users: &'c Users, x: Value) -> Option<Vec<Piece>> {
        let mut all = Self { columns, users, pieces: Vec::new(), visits: 0, computed: 0 };
        all.compute(x, Place { offset: 0, adds: false, depth: 0 })?;
        (all.computed > 0).then_some(all.pieces)
    }

    fn push(&mut self, Place { offset, adds, .. }: Place, width: usize, filling: Filling) {
        self.pieces.push(Piece { offset, width, adds, filling });
    }

    /// Adds the pieces that make `x`, or none if it is made in some other way.
    fn compute(&mut self, x: Value, place: Place) -> Option<()> {
        let (g, before) = (self.columns.g, (self.pieces.len(), self.computed));
        let width = g.width(x).filter(|&width| width > 0 && g.dtype(x) == DType::F32)?;
        self.visits += 1;
        (place.depth < MAX_DEPTH && self.visits < MAX_VISITS).then_some(())?;
        let (x, inner) = (g.with_same_rows(x), Place { depth: place.depth + 1, ..place });
        let done = if let Some(filling) = self.bag(x).or_else(|| self.counts(x, width)) {
            self.computed += 1;
            self.push(place, width, filling);
            Some(())
        } else if let Some(parts) = self.joined(x) {
            parts
                .into_iter()
                .try_fold(inner, |place, part| {
                    self.compute(part, place).or_else(|| self.copy(part, place))?;
                    Some(Place { offset: place.offset + g.width(part)?, ..place })
                })
                .map(drop)
        } else {
            self.sum(x, inner).or_else(|| self.picks(x, place))
        };
        if done.is_none() {
            self.pieces.truncate(before.0);
            self.computed = before.1;
        }
        done
    }

    fn copy(&mut self, x: Value, place: Place) -> Option<()> {
        let g = self.columns.g;
        let (x, width) = (g.with_same_rows(x), g.width(x).filter(|&width| width > 0)?);
        let filling = self.columns.parsed(x).map_or_else(
            || {
                let (values, first) = g.sliced(x).map_or((x, 0), |(matrix, part)| (matrix, part.start));
                Filling::Copy { values: values.index(), first }
            },
            |column| Filling::Floats { column },
        );
        self.push(place, width, filling);
        Some(())
    }

    /// The values whose rows, end to end, are those of `x`.
    fn joined(&self, x: Value) -> Option<Values> {
        let (g, dims) = (self.columns.g, self.columns.g.fact(x).dims()?);
        let (axis, parts) = match g.producer::<ConcatV2>(x) {
            Some((_, mut parts)) => (g.integer(parts.pop()?)?, parts),
            None => g.producer::<Pack>(x).map(|(pack, parts)| (pack.axis, parts))?,
        };
        // The shape of `x` is known only if those of the parts agree, but for their rows.
        let is_rowwise = Dim::product(dims.get(1..resolve_axis(axis, dims.len()).ok()?)?) == Dim::of(1);
        (is_rowwise && parts.iter().all(|&part| g.width(part).is_some())).then_some(parts)
    }

    /// A long sum leans to the left, so that side is followed by a loop.
    fn sum(&mut self, x: Value, place: Place) -> Option<()> {
        let g = self.columns.g;
        let split = |x: Value| {
            let is_private = place.depth == 1 || self.users[x].len() == 1;
            g.applied(Add, x).filter(|&[x, y]| is_private && g.have_one_shape(x, y))
        };
        let ([mut first, last], mut terms) = (split(x)?, Vec::new());
        terms.push(last);
        while let Some([left, right]) = split(first).filter(|_| self.users[first].len() == 1) {
            first = left;
            terms.push(right);
        }
        self.compute(first, place)?;
        terms.into_iter().rev().try_for_each(|term| self.compute(term, Place { adds: true, ..place }))
    }

    /// A gather of fixed columns, as copies of its runs.
    fn picks(&mut self, x: Value, mut place: Place) -> Option<()> {
        let g = self.columns.g;
        let (matrix, picks, 1) = g.gathered(x).filter(|_| place.depth > 0)? else { return None };
        let (picks, width) = (g.fact(picks).integers()?, g.table_width(matrix)?);
        let runs = || picks.chunk_by(|a, b| a.checked_add(1) == Some(*b));
        let are_valid = picks.iter().all(|pick| (0..width as i64).contains(pick));
        (are_valid && runs().count() * MIN_RUN <= picks.len()).then_some(())?;
        for run in runs() {
            self.push(
                place,
                run.len(),
                Filling::Copy { values: g.with_same_rows(matrix).index(), first: run[0] as usize },
            );
            place.offset += run.len();
        }
        self.computed += 1;
        Some(())
    }

    /// What `x` is the sum or the mean of, along the second of three axes.
    fn pooled(&self, x: Value) -> Option<(Value, Reduction)> {
        let (g, (reduce, operands)) = (self.columns.g, self.columns.g.producer::<Reduce>(x)?);
        let is_middle =
            g.fact(operands[0]).rank() == Some(3) && matches!(g.fact(operands[1]).integer()?, 1 | -2);
        is_middle.then_some((operands[0], reduce.reduction))
    }

    fn bag(&mut self, x: Value) -> Option<Filling> {
        let g = self.columns.g;
        let node = |x| Some(g.module()[g.origin(x)?.0].location.to_string());
        if let Some((Bag { divisor, drops_negative, .. }, operands)) = g.producer(x) {
            let rows = Rows::Sparse { indices: operands[1], shape: operands[3] };
            let mut column = self.columns.of(rows, operands[2], 0);
            if drops_negative {
                column = self.columns.without(column, Blank::Negative);
            }
            let weights = operands.get(4).map(|&weights| self.columns.of(rows, weights, 0));
            return Some(Filling::Bag {
                column,
                weights,
                table: operands[0].index(),
                divisor,
                node: node(x)?,
            });
        }
        let (rows, divisor) = match self.pooled(x) {
            Some((rows, Reduction::Sum)) => (rows, Divisor::One),
            Some((rows, Reduction::Mean)) => (rows, Divisor::Count),
            _ => (x, Divisor::One),
        };
        let (table, ids, _) =
            g.looked_up(rows).filter(|&(_, ids, _)| rows != x || g.width(ids) == Some(1))?;
        let column = self.columns.of(Rows::Dense, ids, 0);
        Some(Filling::Bag { column, weights: None, table: table.index(), divisor, node: node(rows)? })
    }

    /// One-hot rows, or their sums.
    fn counts(&mut self, x: Value, width: usize) -> Option<Filling> {
        let g = self.columns.g;
        let rows = self.pooled(x).filter(|pair| pair.1 == Reduction::Sum).map_or(x, |pair| pair.0);
        let (OneHot { axis: -1 }, operands) = g.producer(rows)? else { return None };
        let ids = operands[0];
        let is_plain = g.integer(operands[1])? == width as i64
            && (g.is_float(operands[2], 1.0) && g.is_float(operands[3], 0.0))
            && (g.fact(ids).rank()? > 0 && matches!(g.dtype(ids), DType::I32 | DType::I64));
        is_plain.then_some(())?;
        // Gaps that are filled with a negative id count for nothing.
        let sparse = g.made_by::<SparseToDense, 4>(ids).filter(|&[indices, shape, values, gap]| {
            rows != x
                && g.is_valid(indices, shape)
                && g.is_one_for_each(values, indices)
                && g.integer(gap).is_some_and(|gap| gap < 0)
        });
        let column = match sparse {
            Some([indices, shape, values, _]) => self.columns.of(Rows::Sparse { indices, shape }, values, 0),
            None => self.columns.of(Rows::Dense, ids, 0),
        };
        Some(Filling::Counts { column })
    }
}
