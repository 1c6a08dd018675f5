//! Follows ids and other feature values back to where they come from, and notes the way as steps.

use cranelift_entity::{EntityRef, SecondaryMap};
use hashbrown::HashMap;
use indexmap::IndexSet;
use ir::{Op, Value};
use kernels::tile::Operation::{Add, Cast, Equal, GreaterEqual, Less, Mul, NotEqual, Or, Select};
use ops::Dim;
use ops::families::features::{Blank, Overflow, Step};
use ops::families::gather::GatherNd;
use ops::families::hashing::{Bucketize, SparseCross, StringToHashBucketFast};
use ops::families::parsing::Layout;
use ops::families::search::Where;
use ops::families::shape::{Conform, Reshape};
use ops::families::sparse::SparseToDense;
use ops::families::state::tables::{LookupTableFindV2, LookupTableSizeV2, TableHandle};
use ops::families::strings::AsString;
use ops::families::strings::compare::OnStrings;
use ops::families::xla::ClampIndices;
use tensor::{DType, PartialShape};

use super::patterns::Graph;

/// No feature takes so many ops. Past them, a value is left to the ops that make it.
pub const MAX_DEPTH: usize = 24;

/// How a value's elements fall into rows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rows {
    /// By its first axis.
    Dense,
    /// As the entries of a sparse tensor, which are sorted, and of which it has one element each.
    Sparse { indices: Value, shape: Value },
}

/// The steps of all programs, in which an operand's number is that of its value.
pub struct Columns<'b, 'm> {
    pub g: Graph<'b, 'm>,
    pub steps: IndexSet<Step>,
    /// How many ops that may write stand before each op. A table is read only where that number is `era`.
    pub eras: &'b SecondaryMap<Op, usize>,
    pub era: usize,
    /// The number of each feature, by its indices and its values. A ragged one's values stand for both.
    parsed: HashMap<(Option<Value>, Value), usize>,
    known: HashMap<(Rows, Value, usize), usize>,
}

impl<'b, 'm> Columns<'b, 'm> {
    pub fn new(
        g: Graph<'b, 'm>,
        eras: &'b SecondaryMap<Op, usize>,
        features: &[(Layout, Vec<Value>)],
    ) -> Self {
        let parsed = features.iter().enumerate().filter_map(|(number, (layout, results))| match layout {
            Layout::Sparse => Some(((Some(results[0]), results[1]), number)),
            Layout::Dense { repeats: true, .. } => None,
            Layout::Dense { .. } => Some(((None, results[0]), number)),
            Layout::Ragged { .. } => Some(((Some(results[0]), results[0]), number)),
        });
        Self { g, steps: IndexSet::new(), eras, era: 0, parsed: parsed.collect(), known: HashMap::new() }
    }

    pub fn add(&mut self, step: Step) -> usize {
        self.steps.insert_full(step).0
    }

    /// The column with the elements of `x`.
    pub fn of(&mut self, rows: Rows, x: Value, depth: usize) -> usize {
        let x = if rows == Rows::Dense { self.g.with_same_rows(x) } else { x };
        if let Some(&column) = self.known.get(&(rows, x, self.era)) {
            return column;
        }
        let traced = (depth < MAX_DEPTH)
            .then(|| self.mapped(rows, x, depth + 1).or_else(|| self.made(rows, x, depth + 1)));
        let column = traced.flatten().unwrap_or_else(|| {
            self.add(match rows {
                Rows::Sparse { indices, shape } => {
                    Step::Sparse { indices: indices.index(), values: x.index(), shape: shape.index() }
                }
                Rows::Dense => {
                    let (values, part) =
                        self.g.sliced(x).map_or((x, None), |(matrix, part)| (matrix, Some(part)));
                    Step::Dense { values: values.index(), part }
                }
            })
        });
        self.known.insert((rows, x, self.era), column);
        column
    }

    pub fn without(&mut self, column: usize, blank: Blank) -> usize {
        match (&self.steps[column], blank) {
            (Step::Hash { .. } | Step::Cross { .. } | Step::Bucketize { .. }, Blank::Negative) => column,
            _ => self.add(Step::Without { column, blank }),
        }
    }

    /// The column of a dense feature.
    pub fn parsed(&mut self, x: Value) -> Option<usize> {
        let feature = *self.parsed.get(&(None, x))?;
        Some(self.add(Step::Parsed(feature)))
    }

    /// Where `x` is made element by element.
    fn mapped(&mut self, rows: Rows, x: Value, depth: usize) -> Option<usize> {
        let g = self.g;
        if let Some([narrow]) =
            g.applied(Cast(DType::I64), x).filter(|&[narrow]| g.dtype(narrow) == DType::I32)
        {
            return Some(self.of(rows, narrow, depth));
        }
        let step = if let Some((source, buckets)) = self.hashed(x) {
            Step::Hash { column: self.of(rows, source, depth), buckets }
        } else if let Some((Bucketize { boundaries }, operands)) = g.producer(x) {
            (g.dtype(operands[0]) == DType::F32 && boundaries.is_sorted()).then_some(())?;
            let boundaries = boundaries.into_iter().map(f32::to_bits).collect();
            Step::Bucketize { column: self.of(rows, operands[0], depth), boundaries }
        } else if let Some((ClampIndices { axis }, operands)) = g.producer(x) {
            let last = g.fact(operands[1]).dims()?.get(axis)?.value().filter(|&size| size > 0)? - 1;
            Step::Clamp { column: self.of(rows, operands[0], depth), last }
        } else if let Some((source, limit, default)) = self.confined(x) {
            Step::Confine { column: self.of(rows, source, depth), limit, default }
        } else {
            let (found, overflow) = self.overflowed(x).map_or((x, None), |(found, more)| (found, Some(more)));
            let (table, keys, default) = self.found(found)?;
            Step::Find { column: self.of(rows, keys, depth), table: table.index(), default, overflow }
        };
        Some(self.add(step))
    }

    /// The strings or integers that `x` is the hash of, and the number of buckets.
    fn hashed(&self, x: Value) -> Option<(Value, u64)> {
        let (StringToHashBucketFast { num_buckets: buckets @ 1.. }, operands) = self.g.producer(x)? else {
            return None;
        };
        let digits = self.g.producer::<AsString>(operands[0]).filter(|(format, number)| {
            matches!(format, AsString { precision: ..0, scientific: false, shortest: false, width: ..=0, .. })
                && format.fill.is_empty()
                && matches!(self.g.dtype(number[0]), DType::I32 | DType::I64)
        });
        Some((digits.map_or(operands[0], |(_, number)| number[0]), buckets as u64))
    }

    /// The table, the keys and the default of a lookup of integers.
    fn found(&self, x: Value) -> Option<(Value, Value, i64)> {
        let (g, (find, operands)) = (self.g, self.g.producer::<LookupTableFindV2>(x)?);
        let is_plain = find._value_shape == PartialShape::known(&[])
            && matches!((g.dtype(operands[1]), g.dtype(x)), (DType::String | DType::I64, DType::I64))
            && g.made_by::<TableHandle, 0>(operands[0]).is_some()
            && self.is_current(x);
        is_plain.then_some((operands[0], operands[1], g.integer(operands[2])?))
    }

    fn is_current(&self, x: Value) -> bool {
        self.g.origin(x).is_some_and(|(op, _)| self.eras[op] == self.era)
    }

    /// The condition and the two choices of a select in which the condition is not broadcast.
    fn selected(&self, x: Value) -> Option<[Value; 3]> {
        let conformed =
            |x| self.g.made_by::<Conform, 2>(x).filter(|&[x, like]| self.g.have_one_shape(x, like));
        Some(self.g.applied(Select, x)?.map(|x| conformed(x).map_or(x, |[x, _]| x)))
    }

    /// The lookup in which `x` replaces the default by a hash of the key.
    fn overflowed(&self, x: Value) -> Option<(Value, Overflow)> {
        let (g, [test, yes, no]) = (self.g, self.selected(x)?);
        let tested = g.applied(NotEqual, test).map(|pair| (pair, yes, no));
        let ([tested, marker], found, spare) = tested.or_else(|| Some((g.applied(Equal, test)?, no, yes)))?;
        let (table, keys, default) = self.found(found)?;
        let (hash, offset) =
            g.applied(Add, spare).map_or((spare, None), |[hash, offset]| (hash, Some(offset)));
        let is_size =
            |size| g.made_by::<LookupTableSizeV2, 1>(size) == Some([table]) && self.is_current(size);
        let follow = offset.is_some_and(is_size);
        let first = offset.filter(|_| !follow).map_or(Some(0), |offset| g.integer(offset))?;
        let (hashed, buckets) = self.hashed(hash)?;
        (tested == found && g.integer(marker)? == default && hashed == keys)
            .then_some((found, Overflow { buckets, first, follow }))
    }

    /// The ids, the limit and the default of an identity column.
    fn confined(&self, x: Value) -> Option<(Value, i64, i64)> {
        let (g, [test, default, ids]) = (self.g, self.selected(x)?);
        let [low, high] = g.applied(Or, test)?;
        let ([small, zero], [large, limit]) = (g.applied(Less, low)?, g.applied(GreaterEqual, high)?);
        ([small, large] == [ids; 2] && g.dtype(ids) == DType::I64 && g.integer(zero)? == 0).then_some((
            ids,
            g.integer(limit)?,
            g.integer(g.filler(default, ids))?,
        ))
    }

    /// Where `x` is made along with its rows.
    fn made(&mut self, rows: Rows, x: Value, depth: usize) -> Option<usize> {
        let g = self.g;
        let Rows::Sparse { indices, .. } = rows else {
            return self.parsed(x).or_else(|| self.densely_crossed(x, depth));
        };
        if let Some(&feature) = self.parsed.get(&(g.ragged_values(indices).or(Some(indices)), x)) {
            return Some(self.add(Step::Parsed(feature)));
        }
        if let Some([mask]) = g.made_by::<Where, 1>(indices) {
            let [dense, _] = g.made_by::<GatherNd, 2>(x).filter(|&[_, at]| at == indices)?;
            let blank = match g.producer::<OnStrings>(mask) {
                Some((OnStrings { operation: NotEqual }, pair)) => {
                    let blank =
                        g.fact(pair[1]).constant().filter(|blank| pair[0] == dense && blank.rank() == 0)?;
                    blank.strings().ok()?.all(<[u8]>::is_empty).then_some(Blank::EmptyString)?
                }
                _ => Blank::Integer(
                    g.integer(g.applied::<2>(NotEqual, mask).filter(|pair| pair[0] == dense)?[1])?,
                ),
            };
            let column = self.of(Rows::Dense, dense, depth);
            return Some(self.without(column, blank));
        }
        match g.grid(indices) {
            Some((rows, width)) => self.spread(x, rows, width, depth),
            None => self.crossed(indices, x, depth),
        }
    }

    /// Where `x` has the elements of a matrix, each perhaps plus a multiple of its column.
    fn spread(&mut self, x: Value, rows: Dim, width: usize, depth: usize) -> Option<usize> {
        let g = self.g;
        let (flat, offsets) = g.applied(Add, x).map_or((x, None), |[flat, offsets]| (flat, Some(offsets)));
        let step = offsets.map_or(Some(0), |offsets| match g.fact(offsets).integers() {
            Some(all) => {
                let step = *all.get(1 % width).filter(|_| g.have_one_shape(flat, offsets))?;
                all.chunks(width)
                    .all(|row| row.iter().zip(0..).all(|(&x, at)| x == step.wrapping_mul(at)))
                    .then_some(step)
            }
            None => {
                let [step, positions] = g.applied(Mul, offsets)?;
                (g.positions(positions)? == (rows, width)).then_some(g.integer(step)?)
            }
        })?;
        let dense =
            g.flattened(flat).filter(|&dense| g.rows(dense) == rows && g.width(dense) == Some(width))?;
        // Buckets are too few for their sums to wrap.
        let is_small = g.producer::<Bucketize>(dense).is_some()
            && (0..1 << 30).contains(&step.saturating_mul(width as i64));
        let column = (is_small || offsets.is_none()).then(|| self.of(Rows::Dense, dense, depth))?;
        Some(if width == 1 || step == 0 { column } else { self.add(Step::Spread { column, step }) })
    }

    fn crossed(&mut self, indices: Value, x: Value, depth: usize) -> Option<usize> {
        let (g, (op, 1)) = (self.g, self.g.origin(x)?) else { return None };
        let (cross, operands) = g.read::<SparseCross>(op).filter(|_| g.origin(indices) == Some((op, 0)))?;
        let (sparse, dense) = operands.split_at_checked(3 * cross.N)?;
        let sparse = (0..cross.N).map(|at| {
            let [indices, values, shape] = [0, 1, 2].map(|list| sparse[list * cross.N + at]);
            let is_matrix = g.width(indices) == Some(2) && g.fact(shape).count() == Some(2);
            (is_matrix && g.is_sorted(indices, shape) && g.is_one_for_each(values, indices))
                .then_some((Rows::Sparse { indices, shape }, values))
        });
        let dense =
            dense.iter().map(|&values| (g.fact(values).rank() == Some(2)).then_some((Rows::Dense, values)));
        let inputs: Vec<_> = sparse.chain(dense).collect::<Option<_>>()?;
        let is_accepted = |&(_, values): &(Rows, Value)| match g.dtype(values) {
            DType::I64 => cross.internal_type == DType::I64,
            dtype => dtype == DType::String,
        };
        (cross.out_type == DType::I64 && !inputs.is_empty() && inputs.iter().all(is_accepted))
            .then_some(())?;
        let columns = inputs.into_iter().map(|(rows, values)| self.of(rows, values, depth)).collect();
        let buckets = if cross.num_buckets > 0 { cross.num_buckets } else { i64::MAX } as u64;
        Some(self.add(Step::Cross { columns, key: cross.hash_key as u64, buckets }))
    }

    /// Where `x` is the cross of dense columns, which has no gaps, with a row for each of theirs.
    fn densely_crossed(&mut self, x: Value, depth: usize) -> Option<usize> {
        let (g, [dense, sizes]) = (self.g, self.g.made_by::<Reshape, 2>(x)?);
        let [indices, shape, values, _] = g.made_by::<SparseToDense, 4>(dense)?;
        let (SparseCross { N: 0, .. }, inputs) = g.producer(values)? else { return None };
        let width = inputs.iter().try_fold(1_usize, |width, &input| width.checked_mul(g.width(input)?))?;
        let is_full = g.is_valid(indices, shape)
            && g.width(x)? == width
            && g.fact(sizes).integers()?.first() == Some(&-1);
        is_full.then(|| self.crossed(indices, values, depth))?
    }
}
