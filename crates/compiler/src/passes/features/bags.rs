//! `find-bags`: makes one op of each sparse embedding lookup, and clears away the reshapes around it.

use hashbrown::{HashMap, HashSet};
use ir::{Module, Op, Value};
use kernels::bags::Divisor;
use kernels::tile::Operation::{Add, And, Div, Equal, Greater, GreaterEqual, Mul, Pow, Select, Sqrt};
use ops::families::accumulate::Combiner;
use ops::families::check::Assert;
use ops::families::features::{Bag, RepeatEach, SortEntries};
use ops::families::gather::GatherV2;
use ops::families::join::Pack;
use ops::families::reduction::Reduce;
use ops::families::repeat::Tile;
use ops::families::rows::stated;
use ops::families::search::Where;
use ops::families::segment::{SortedSegments, UnsortedSegments};
use ops::families::shape::{Conform, Reshape, Shape, Size};
use ops::families::sparse::{RaggedFillEmptyRows, SparseFillEmptyRows, SparseReshape};
use ops::families::state::named_by;
use ops::families::state::tables::TableHandle;
use ops::{Builder, Declaration, Dim, Extent, Mode, Values};
use smallvec::smallvec;
use tensor::{Bool, DType, Result, Tensor};

use super::patterns::Graph;
use crate::passes::{Context, Users, for_each_body, users_in};

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    let mut has_run = false;
    for_each_body(module, |module, body| {
        if !super::looks_up(module, body) {
            return Ok(());
        }
        has_run = true;
        let outermost = HashSet::<Op>::from_iter(module[body].ops.iter().copied());
        let (users, arguments) = (users_in(module, body), module[body].arguments.clone());
        let mut finder = Finder { users, arguments, ..Finder::default() };
        Builder::rewrite(module, body, cx.target, Mode::Simplify, |b, op| {
            if outermost.contains(&op) { finder.rewrite(b, op) } else { Ok(None) }
        })
    })?;
    if has_run { crate::passes::run(module, &["dce"], cx) } else { Ok(()) }
}

#[derive(Default)]
struct Finder {
    users: Users,
    arguments: Vec<Value>,
    /// The first handle of each table.
    tables: HashMap<String, Value>,
    /// The arguments that have been checked to have rows.
    checked: HashSet<Value>,
    /// The terms of sums that have one user and end in lookups.
    sums: HashMap<Value, Terms>,
    /// The operands of the segment sum that each of these bags has replaced.
    segments: HashMap<Value, Values>,
}

/// A sum as that of its lookups, and that of its other terms.
type Terms = [Option<Value>; 2];

impl Finder {
    fn rewrite(&mut self, b: &mut Builder, op: Op) -> Result<Option<Values>> {
        let (g, data) = (Graph(b), &b.module()[op]);
        let Some(&result) = data.results.first() else { return Ok(None) };
        match &*data.name {
            TableHandle::NAME if data.operands.is_empty() => {
                let first = named_by(&data.attributes).map(|name| *self.tables.entry(name).or_insert(result));
                Ok(first.filter(|&first| first != result).map(|first| smallvec![first]))
            }
            SparseReshape::NAME => self.keep_shape(b, op),
            // These may have become needless, now that a bag's shape is known.
            Reshape::NAME | Conform::NAME => {
                let def = if data.name == Reshape::NAME { &Reshape::DEF } else { &Conform::DEF };
                b.build(def, &data.attributes.clone(), &data.operands.clone()).map(Some)
            }
            _ if g.applied::<2>(Add, result).is_some() => self.gather_terms(b, result),
            _ => Ok(self.rewrite_lookup(b, result)?.map(|value| smallvec![value])),
        }
    }

    fn rewrite_lookup(&mut self, b: &mut Builder, x: Value) -> Result<Option<Value>> {
        let g = Graph(b);
        if let Some([column, counts]) = g.repeated(x) {
            return b.op(RepeatEach {}, &[column, counts]).map(Some);
        }
        if let Some(examples) = g.counted_examples(x) {
            // The result of the op at hand has no facts yet.
            let out_type = b.module()[x].ty.dtype().unwrap_or(DType::I64);
            return b.op(Size { out_type }, &[examples]).map(Some);
        }
        if let Some((UnsortedSegments { combiner: Combiner::Sum }, operands)) = g.producer(x) {
            let bag = segment_sum(g, &operands, Divisor::One).map(|lookup| lookup.build(b)).transpose()?;
            self.segments.extend(bag.map(|bag| (bag, operands)));
            return Ok(bag);
        }
        safe_lookup(g, x).or_else(|| self.segment_mean(g, x)).map(|lookup| lookup.build(b)).transpose()
    }

    /// The mean of each row of a ragged tensor is its sum over that of ones.
    fn segment_mean(&self, g: Graph, x: Value) -> Option<Lookup> {
        let [sum, count] = g.applied(Div, x)?;
        let (UnsortedSegments { combiner: Combiner::Sum }, ones) = g.producer(count)? else { return None };
        let terms = self.segments.get(&sum)?;
        let is_count = g.is_float(g.filler(ones[0], terms[0]), 1.0) && g.have_one_shape(ones[0], terms[0]);
        let has_same_rows = ones[2] == terms[2] || stated(g.fact(ones[2])) == g.rows(sum);
        (is_count && ones[1] == terms[1] && has_same_rows).then(|| segment_sum(g, terms, Divisor::Count))?
    }

    /// Drops the reshape of a sparse matrix to its own shape.
    fn keep_shape(&mut self, b: &mut Builder, op: Op) -> Result<Option<Values>> {
        let g = Graph(b);
        let &[indices, shape, wanted] = &b.module()[op].operands[..] else { return Ok(None) };
        let sizes = |x| g.fact(x).elements().filter(|sizes| sizes.len() == 2 && g.fact(x).rank() == Some(1));
        let Some((old, new)) = sizes(shape).zip(sizes(wanted)) else { return Ok(None) };
        if old[0] != new[0] || g.width(indices) != Some(2) {
            return Ok(None);
        }
        let copied = g.made_by::<Pack, 2>(wanted).and_then(|[_, columns]| g.gathered(columns));
        if old[1] != new[1] && !copied.is_some_and(|(from, at, _)| from == shape && g.integer(at) == Some(1))
        {
            // A size of -1 is refused where there are no rows.
            let batch = self.arguments.iter().find(|&&argument| g.rows(argument) == old[0]);
            let Some(&batch) = batch.filter(|_| new[1].value() == Some(-1)) else { return Ok(None) };
            if self.checked.insert(batch) {
                let (sizes, zero) = (b.op(Shape { out_type: DType::I64 }, &[batch])?, b.integer(0));
                let rows = b.op(GatherV2 { batch_dims: 0 }, &[sizes, zero, zero])?;
                let cause =
                    Tensor::from_strings(&[], ["in an empty batch, a size of -1 could stand for any size"])?;
                let operands = [b.apply(Greater, &[rows, zero])?, b.constant(cause)];
                b.op_results(Assert { summarize: 1 }, &operands)?;
            }
        }
        Ok(Some(smallvec![indices, shape]))
    }

    /// Reorders a sum so that its lookups are added to each other first.
    fn gather_terms(&mut self, b: &mut Builder, sum: Value) -> Result<Option<Values>> {
        let g = Graph(b);
        let Some([x, y]) = g.applied(Add, sum).filter(|&[x, y]| g.have_one_shape(x, y)) else {
            return Ok(None);
        };
        let terms = |x: Value| {
            let source = g.with_same_rows(x);
            let rows = g.made_by::<Reduce, 2>(source).map_or(source, |[rows, _]| rows);
            let is_lookup = g.producer::<Bag>(source).is_some()
                || g.looked_up(rows).is_some() && g.fact(x).rank() == Some(2);
            self.sums.get(&x).copied().unwrap_or(if is_lookup { [Some(x), None] } else { [None, Some(x)] })
        };
        let (left, right, mut both) = (terms(x), terms(y), Terms::default());
        if left[0].or(right[0]).is_none() {
            return Ok(None);
        }
        let mut add =
            |x: Option<Value>, y| x.zip(y).map_or(Ok(x.or(y)), |(x, y)| b.apply(Add, &[x, y]).map(Some));
        for kind in 0..2 {
            both[kind] = add(left[kind], right[kind])?;
        }
        let total = add(both[1], both[0])?;
        self.sums.extend(total.filter(|_| self.users[sum].len() == 1).map(|total| (total, both)));
        Ok(total.map(|total| smallvec![total]))
    }
}

/// A sparse tensor of ids, and what is done with it.
struct Lookup {
    table: Value,
    width: usize,
    indices: Value,
    ids: Value,
    shape: Value,
    weights: Option<Value>,
    divisor: Divisor,
    drops: SortEntries,
}

const NO_DROPS: SortEntries = SortEntries { drops_negative: false, drops_weightless: false };

impl Lookup {
    fn build(self, b: &mut Builder) -> Result<Value> {
        let (g, &Self { table, width, ids, shape, weights, divisor, .. }) = (Graph(b), &self);
        let indices = g.first_column_of(g.uncast(self.indices)).unwrap_or(self.indices);
        if weights.is_none() && g.is_sorted(indices, shape) && g.is_one_for_each(ids, indices) {
            let bag = Bag { width, divisor, drops_negative: self.drops.drops_negative };
            let indices = b.cast(indices, DType::I64)?;
            return b.op(bag, &[table, indices, ids, shape]);
        }
        let sorted = b.op_results(self.drops, &[&[self.indices, ids, shape], weights.as_slice()].concat())?;
        let operands = [&[table, sorted[0], sorted[1], shape], &sorted[2..]].concat();
        b.op(Bag { width, divisor, drops_negative: false }, &operands)
    }

    /// Goes back past the gathers that keep the entries whose id or weight passes a test.
    fn before_pruning(&self, g: Graph) -> Option<Self> {
        let (indices, kept, 0) = g.gathered(self.indices)? else { return None };
        let before =
            |x| g.gathered(x).filter(|&(_, at, axis)| (at, axis) == (kept, 0)).map(|gather| gather.0);
        let (ids, weights) = (before(self.ids)?, self.weights.map_or(Some(None), |x| before(x).map(Some))?);
        let [mask] = g.made_by::<Where, 1>(g.flattened(kept)?)?;
        let are_vectors = [ids].into_iter().chain(weights).all(|x| g.fact(x).rank() == Some(1));
        let is_positive = |[x, zero]: [Value; 2]| Some(x) == weights && g.is_float(zero, 0.0);
        let mut drops = self.drops.clone();
        if g.applied(Greater, mask).is_some_and(is_positive) && !drops.drops_negative {
            drops.drops_weightless = true;
        } else {
            let mut test = mask;
            if let Some(weights) = weights {
                let [first, trues] = g.applied(And, mask)?;
                let is_true =
                    g.fact(g.filler(trues, weights)).constant()? == &Tensor::scalar(Bool::from(true));
                test = is_true.then_some(first)?;
            }
            let [x, zero] = g.applied(GreaterEqual, test)?;
            drops.drops_negative = (x == ids && g.integer(zero)? == 0).then_some(true)?;
        }
        are_vectors.then_some(Self { indices, ids, weights, drops, ..*self })
    }
}

/// `safe_embedding_lookup_sparse` gives each empty row an id, pools, and then puts zeros in those rows.
fn safe_lookup(g: Graph, x: Value) -> Option<Lookup> {
    let [mask, zeros, pooled] = g.applied(Select, x)?;
    let mask = g.made_by::<Conform, 2>(mask).map_or(mask, |[mask, _]| mask);
    let column = g.made_by::<Tile, 2>(mask).map_or(mask, |[column, _]| column);
    let (fill, 2) = g.origin(g.reshaped(column)?)? else { return None };
    let is_sparse = g.module()[fill].name == SparseFillEmptyRows::NAME;
    (is_sparse || g.module()[fill].name == RaggedFillEmptyRows::NAME).then_some(())?;
    let (&[indices, ids, shape, default], filled) =
        (&g.module()[fill].operands[..], &g.module()[fill].results)
    else {
        return None;
    };
    let pooling = Pooling::of(g, pooled)?;
    let (table, rows) = (pooling.table, g.uncast(pooling.rows));
    let width = g.table_width(table)?;
    let weights = match pooling.weights {
        Some(weights) => {
            let (other, 1) = g.origin(weights)? else { return None };
            let (other, own) = (&g.module()[other], &g.module()[fill]);
            Some(*other.operands.get(1).filter(|_| {
                other.name == own.name && other.operands[0] == indices && other.operands[2] == shape
            })?)
        }
        None => None,
    };
    let is_lookup = g.is_float(g.filler(zeros, pooled), 0.0)
        && g.fact(column).dims()? == [g.rows(filled[2]), Dim::of(1)]
        && g.fact(mask).dims()? == [g.rows(filled[2]), Dim::of(width)]
        && pooling.ids == filled[1]
        && if is_sparse { g.first_column_of(rows)? } else { rows } == filled[0]
        && (g.fact(indices).rank()?, g.fact(shape).rank()?)
            == (1 + usize::from(is_sparse), usize::from(is_sparse))
        && (!is_sparse || g.width(indices)? == g.fact(shape).count()?)
        && matches!(g.dtype(ids), DType::I32 | DType::I64)
        && (0..g.rows(table).value()?).contains(&g.integer(default)?);
    let mut lookup =
        Lookup { table, width, indices, ids, shape, weights, divisor: pooling.divisor, drops: NO_DROPS };
    while let Some(earlier) = lookup.before_pruning(g) {
        lookup = earlier;
    }
    is_lookup.then_some(lookup)
}

/// A sum of embeddings by segment, where no segment's number is negative.
fn segment_sum(g: Graph, operands: &[Value], divisor: Divisor) -> Option<Lookup> {
    let ((table, ids, width), indices, shape) = (g.looked_up(operands[0])?, operands[1], operands[2]);
    let is_sorted = g.row_ids(indices).is_some()
        || g.first_column_of(g.uncast(indices)).is_some_and(|matrix| g.is_sorted(matrix, shape));
    (is_sorted && [ids, shape].map(|x| g.fact(x).rank()) == [Some(1), Some(0)]).then_some(Lookup {
        table,
        width,
        indices,
        ids,
        shape,
        weights: None,
        divisor,
        drops: NO_DROPS,
    })
}

/// What `embedding_lookup_sparse` computes.
struct Pooling {
    table: Value,
    ids: Value,
    /// The row of each id.
    rows: Value,
    weights: Option<Value>,
    divisor: Divisor,
}

impl Pooling {
    fn of(g: Graph, x: Value) -> Option<Self> {
        if let Some((SortedSegments { combiner, picks: true }, operands)) = g.producer(x) {
            let divisor = match combiner {
                Combiner::Sum => Divisor::One,
                Combiner::Mean => Divisor::Weights,
                Combiner::SqrtN => Divisor::Norm,
                _ => return None,
            };
            let [table, rows, ids] = operands[..].try_into().ok()?;
            return Some(Self { table, ids, rows, weights: None, divisor });
        }
        let summed = |x| match g.producer(x)? {
            (SortedSegments { combiner: Combiner::Sum, picks: false }, operands) => {
                <[Value; 2]>::try_from(&operands[..]).ok()
            }
            _ => None,
        };
        let (sum, total) = divided(g, x).map_or((x, None), |[sum, total]| (sum, Some(total)));
        let [terms, rows] = summed(sum)?;
        let [embeddings, column] = g.applied(Mul, terms)?;
        let (table, ids, _) = g.looked_up(embeddings)?;
        let divisor = match total.map(|total| (total, g.applied(Sqrt, total))) {
            None => Divisor::One,
            Some((total, None)) => (summed(total)? == [column, rows]).then_some(Divisor::Weights)?,
            Some((_, Some([total]))) => {
                let [squares, same_rows] = summed(total)?;
                let [base, two] = g.applied(Pow, squares)?;
                ([base, same_rows] == [column, rows] && g.is_float(two, 2.0)).then_some(Divisor::Norm)?
            }
        };
        let weights = g.with_same_rows(column);
        (g.fact(column).rank() == Some(2) && g.width(column) == Some(1)).then_some(Self {
            table,
            ids,
            rows,
            weights: Some(weights),
            divisor,
        })
    }
}

/// The operands of a division that gives zero for a divisor of zero.
fn divided(g: Graph, x: Value) -> Option<[Value; 2]> {
    let [is_zero, zero, quotient] = g.applied(Select, x)?;
    let ([dividend, divisor], [tested, other_zero]) = (g.applied(Div, quotient)?, g.applied(Equal, is_zero)?);
    (tested == divisor && g.is_float(zero, 0.0) && g.is_float(other_zero, 0.0)).then_some([dividend, divisor])
}
