//! Primitives that pick, place and count by index.

use ir::Value;
use kernels::tile::Operation as To;
use ops::families::accumulate::Combiner;
use ops::families::state::scatter::{Combine, Indexing};
use ops::families::xla::others;
use tensor::{DType, Result, bail, ensure, resolve_axis};

use super::arithmetic::operation;
use super::hlo::{Hlo, ONE, Size, ZERO};
use super::reductions::running_sum;
use super::source::{Rule, Source, needed};

pub fn rule(name: &str) -> Option<Rule> {
    Some(match name {
        "GatherV2" => |h, s| {
            let (x, indices, batch) = (s.x(0)?, s.x(1)?, s.attribute::<i64>("batch_dims")?);
            let (axis, batch) = (
                s.axis(2, h.rank(x))?,
                resolve_axis(batch + i64::from(batch < 0) * h.rank(indices) as i64, h.rank(indices) + 1)?,
            );
            ensure!(batch <= axis, "there are more batch axes than axes before {axis}");
            Ok(vec![h.take(x, indices, axis, batch)])
        },
        "GatherNd" => |h, s| {
            let (x, indices) = (s.x(0)?, s.ranked(1, 1..)?);
            let (depth, last) = (depth_of(h, x, indices)?, h.rank(indices) - 1);
            let gathered = if depth == 0 {
                h.broadcast(x, &[&h.sizes(indices)[..last], &h.sizes(x)].concat())
            } else {
                h.gather(x, indices, 0, 0)
            };
            if s.attribute::<String>("bad_indices_policy")? != "IGNORE" {
                return Ok(vec![gathered]);
            }
            let (indices, limits) = (h.cast(indices, DType::I64), h.vector(&h.sizes(x)[..depth]));
            let is_inside = h.reduce(
                "and",
                h.binary("and", h.test("GE", indices, 0.0), h.compare("LT", indices, limits)),
                1.0,
                &[last],
            );
            Ok(vec![h.mask(h.spread(is_inside, &Vec::from_iter(0..last), &h.sizes(gathered)), gathered, 0.0)])
        },
        "ClampIndices" => |h, s| {
            let (axis, indices) = (s.attribute::<usize>("axis")?, h.cast(s.x(0)?, DType::I64));
            let last = h.compute("subtract", h.sizes(s.ranked(1, axis + 1..)?)[axis], ONE);
            Ok(vec![h.with("maximum", h.binary("minimum", indices, h.number(last)), 0.0)])
        },
        "UpdateClamped" => |h, s| {
            let starts = (2..s.count()).map(|index| s.number(index)).collect::<Result<Vec<_>>>()?;
            Ok(vec![h.update(s.x(0)?, s.x(1)?, &starts)])
        },
        "SparseToDense" => |h, s| {
            let (sizes, indices) = (s.settled(s.numbers(1)?), s.ranked(0, ..=2)?);
            let count = h.sizes(indices).first().copied().unwrap_or(ONE);
            let indices = h.reshape(indices, &[count, Size::Known(sizes.len() as i64)]);
            let (dense, values) =
                (h.broadcast(s.ranked(3, ..=0)?, &sizes), h.broadcast(s.ranked(2, ..=1)?, &[count]));
            Ok(vec![h.scatter(dense, indices, values, h.combiner(s.dtype(), |_, new| new))])
        },
        "Scatter" => scatter,
        "UpdateRows" => |h, s| {
            let (x, name) = (s.ranked(0, 1..)?, s.attribute::<bool>("add")?.then_some("add"));
            let rows = operation(h, To::FloorMod, &[h.cast(s.x(1)?, DType::I64), h.number(h.sizes(x)[0])])?;
            Ok(vec![h.scatter_rows(name, x, rows, s.x(2)?)])
        },
        "InvertPermutation" => |h, s| {
            s.ranked(0, 1..=1).map(|x| vec![h.scatter_rows(None, x, x, h.iota(h.dtype(x), &h.sizes(x), 0))])
        },
        "UnsortedSegments" => {
            |h, s| Ok(vec![segments(h, s.attribute("combiner")?, [s.x(0)?, s.x(1)?], s.number(2)?, false)?])
        }
        "SortedSegments" => |h, s| {
            let (ids, picks) = (s.ranked(1, 1..=1)?, s.attribute::<bool>("picks")?);
            let data = if picks { h.take(s.ranked(0, 1..)?, s.x(2)?, 0, 0) } else { s.x(0)? };
            let count = match s.fact(1).integers() {
                _ if s.count() > 2 + usize::from(picks) => s.number(s.count() - 1)?,
                Some(ids) => Size::Known(ids.last().map_or(0, |last| last + 1)),
                None => {
                    Size::Given(h.with("add", h.reduce("maximum", h.cast(ids, DType::I64), -1.0, &[0]), 1.0))
                }
            };
            Ok(vec![segments(h, s.attribute("combiner")?, [data, ids], count, true)?])
        },
        "CountDense" => count,
        "Where" => places_of_nonzeros,
        "Range" => range,
        "LinSpace" => |h, s| {
            let ([start, stop], len) = ([s.x(0)?, s.x(1)?], s.number(2)?);
            let (index, last) = (
                h.iota(s.dtype(), &[len], 0),
                h.cast(h.number(h.steps(len, &[("subtract", ONE), ("maximum", ONE)])), s.dtype()),
            );
            let step = h.binary("divide", h.binary("subtract", stop, start), last);
            Ok(vec![h.select(
                h.compare("EQ", index, last),
                stop,
                h.binary("add", start, h.binary("multiply", index, step)),
            )])
        },
        "OneHot" => |h, s| {
            let indices = h.cast(s.x(0)?, DType::I64);
            let (axis, mut sizes) =
                (resolve_axis(s.attribute("axis")?, h.rank(indices) + 1)?, h.sizes(indices));
            sizes.insert(axis, s.number(1)?);
            Ok(vec![h.select(
                h.compare("EQ", h.expand(indices, axis), h.iota(DType::I64, &sizes, axis)),
                s.x(2)?,
                s.x(3)?,
            )])
        },
        "MarkLabels" => |h, s| {
            let (classes, labels) = (
                h.iota(DType::I64, &h.sizes(s.ranked(0, 2..=2)?), 1),
                h.cast(s.ranked(1, 1..=1)?, DType::I64),
            );
            Ok(vec![h.compare("EQ", classes, h.expand(labels, 1))])
        },
        "MatrixBandPart" => |h, s| {
            let x = s.ranked(0, 2..)?;
            let [row, column] = [0, 1].map(|axis| h.iota(DType::I64, &h.sizes(x)[h.rank(x) - 2..], axis));
            let within = |from, to, limit: Value| {
                h.binary(
                    "or",
                    h.test("LT", limit, 0.0),
                    h.compare("LE", h.binary("subtract", from, to), limit),
                )
            };
            Ok(vec![h.mask(
                h.binary(
                    "and",
                    within(row, column, h.number(s.number(1)?)),
                    within(column, row, h.number(s.number(2)?)),
                ),
                x,
                0.0,
            )])
        },
        "ReverseSequence" => reverse_sequence,
        "Bilinear" => bilinear,
        _ => return None,
    })
}

/// How many coordinates each index has.
fn depth_of(h: &Hlo, x: Value, indices: Value) -> Result<usize> {
    let depth = needed(h.sizes(indices)[h.rank(indices) - 1].known(), "the number of coordinates")? as usize;
    ensure!(depth <= h.rank(x), "{depth} coordinates cannot index a tensor of rank {}", h.rank(x));
    Ok(depth)
}

pub fn scatter(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let (x, mut indices) = (s.ranked(0, 1..)?, s.x(1)?);
    if matches!(s.attribute("indexing")?, Indexing::Rows | Indexing::DistinctRows) || h.rank(indices) <= 1 {
        indices = h.expand(indices, h.rank(indices));
    }
    let name = match (s.attribute("combine")?, h.dtype(x)) {
        (Combine::Update, _) => None,
        (Combine::Sub, DType::Bool) => Some("xor"),
        (Combine::Add, _) => Some("add"),
        (Combine::Sub, _) => Some("subtract"),
        (Combine::Mul, _) => Some("multiply"),
        (Combine::Div, _) => Some("divide"),
        (Combine::Min, _) => Some("minimum"),
        (Combine::Max, _) => Some("maximum"),
    };
    let sizes = [&h.sizes(indices)[..h.rank(indices) - 1], &h.sizes(x)[depth_of(h, x, indices)?..]].concat();
    let updates = without_nans(h, name.unwrap_or_default(), s.x(2)?);
    let updates = if h.rank(updates) == 0 { h.broadcast(updates, &sizes) } else { updates };
    let body = h.combiner(h.dtype(x), |old, new| name.map_or(new, |name| h.binary(name, old, new)));
    Ok(vec![h.scatter(x, indices, updates, body)])
}

/// TensorFlow's scattered maxima and minima pass over a NaN, and StableHLO's keep it.
fn without_nans(h: &Hlo, combiner: &str, x: Value) -> Value {
    match combiner {
        "maximum" if h.dtype(x).is_float() => h.mask(h.compare("EQ", x, x), x, f64::NEG_INFINITY),
        "minimum" if h.dtype(x).is_float() => h.mask(h.compare("EQ", x, x), x, f64::INFINITY),
        _ => x,
    }
}

/// An empty segment of `sorted` ids is zero, and any other has the type's finite limit.
fn segments(
    h: &Hlo,
    combiner: Combiner,
    [data, ids]: [Value; 2],
    count: Size,
    sorted: bool,
) -> Result<Value> {
    let (dtype, own) = (h.dtype(data), h.sizes(data));
    let Some(row) = own.get(h.rank(ids)..) else { bail!("the ids have more axes than the data") };
    let largest = match dtype {
        DType::F16 => tensor::f16::MAX.into(),
        DType::BF16 => tensor::bf16::MAX.into(),
        DType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    };
    let limit = if sorted { f64::INFINITY } else { largest };
    let (name, init) = match combiner {
        Combiner::Product => ("multiply", 1.0),
        Combiner::Max => ("maximum", -limit),
        Combiner::Min => ("minimum", limit),
        _ => ("add", 0.0),
    };
    let wide = if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype };
    let totals = h.scatter_rows(
        Some(name),
        h.fill(wide, init, &[&[count], row].concat()),
        ids,
        h.cast(without_nans(h, name, data), wide),
    );
    let counts = h.scatter_rows(
        Some("add"),
        h.fill(DType::I64, 0.0, &[count]),
        ids,
        h.fill(DType::I64, 1.0, &h.sizes(ids)),
    );
    let counts = h.spread(counts, &[0], &h.sizes(totals));
    let divisor = h.cast(h.with("maximum", counts, 1.0), wide);
    let result = match combiner {
        Combiner::Mean => h.binary("divide", totals, divisor),
        Combiner::SqrtN => h.binary("divide", totals, h.unary("sqrt", divisor)),
        Combiner::Max | Combiner::Min if sorted => h.mask(h.test("GT", counts, 0.0), totals, 0.0),
        _ => totals,
    };
    Ok(h.cast(result, dtype))
}

fn count(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    ensure!(s.count() == 3, Unimplemented, "only dense values can be counted");
    let (values, weights, bins) = (h.cast(s.ranked(0, ..=2)?, DType::I64), s.x(1)?, s.number(2)?);
    let (sizes, is_binary) = (h.sizes(values), s.attribute::<bool>("binary")?);
    let has_weights =
        needed(h.product(&h.sizes(weights)).known(), "the number of weights")? > 0 && !is_binary;
    let weights = if has_weights { weights } else { h.fill(s.dtype(), 1.0, &sizes) };
    let (mut indices, mut result) = (h.expand(values, sizes.len()), vec![bins]);
    if let [rows, _] = sizes[..] {
        indices = h.concatenate(&[h.iota(DType::I64, &h.sizes(indices), 0), indices], 2);
        result.insert(0, rows);
    }
    let body = h.combiner(s.dtype(), |old, new| if is_binary { new } else { h.binary("add", old, new) });
    Ok(vec![h.scatter(h.fill(s.dtype(), 0.0, &result), indices, weights, body)])
}

/// Each goes to the row that a running count gives it, and the rows that stay empty are cut off.
fn places_of_nonzeros(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let (x, sizes) = s.x(0).map(|x| (x, h.sizes(x)))?;
    let (flags, rank) = (h.flatten(h.cast(x, DType::Bool)), Size::Known(sizes.len() as i64));
    let (ones, len) = (h.cast(flags, DType::I64), h.sizes(flags)[0]);
    if len == ZERO {
        return Ok(vec![h.fill(DType::I64, 0.0, &[ZERO, rank])]);
    }
    let mut columns = vec![h.fill(DType::I64, 0.0, &[len, ZERO])];
    columns.extend((0..sizes.len()).map(|axis| h.reshape(h.iota(DType::I64, &sizes, axis), &[len, ONE])));
    let (places, rows) =
        (h.concatenate(&columns, 1), h.mask(flags, h.with("subtract", running_sum(h, ones, 0)?, 1.0), -1.0));
    Ok(vec![h.narrow(
        h.scatter_rows(None, places, rows, places),
        0,
        ZERO,
        Size::Given(h.reduce("add", ones, 0.0, &[0])),
    )])
}

fn range(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let [start, limit, delta] = [s.x(0)?, s.x(1)?, s.x(2)?].map(|x| h.reshape(x, &[]));
    let wide = if s.dtype().is_float() { s.dtype() } else { DType::I64 };
    let [span, step] = [h.binary("subtract", h.cast(limit, wide), h.cast(start, wide)), h.cast(delta, wide)]
        .map(|x| h.unary("abs", x));
    let len = match wide {
        DType::I64 => h.binary("divide", h.with("subtract", h.binary("add", span, step), 1.0), step),
        _ => h.cast(h.unary("ceil", h.binary("divide", span, step)), DType::I64),
    };
    let index = h.iota(s.dtype(), &s.settled(vec![Size::Given(len)]), 0);
    Ok(vec![h.binary("add", start, h.binary("multiply", index, delta))])
}

fn reverse_sequence(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let (x, lens) = (s.x(0)?, h.expand(h.cast(s.ranked(1, 1..=1)?, DType::I64), 1));
    let leading = [
        resolve_axis(s.attribute("batch_dim")?, h.rank(x))?,
        resolve_axis(s.attribute("seq_dim")?, h.rank(x))?,
    ];
    ensure!(leading[0] != leading[1], "the batch and the sequence must be two axes");
    let order = [leading.into(), others(h.rank(x), &leading)].concat();
    let step = h.iota(DType::I64, &h.pick(x, &leading), 1);
    let source = h.select(
        h.compare("LT", step, lens),
        h.with("subtract", h.binary("subtract", lens, step), 1.0),
        step,
    );
    let back = Vec::from_iter((0..order.len()).filter_map(|axis| order.iter().position(|&own| own == axis)));
    Ok(vec![h.transpose(h.take(h.transpose(x, &order), source, 1, 1), &back)])
}

/// Along the width and then the height, in float32 as TensorFlow's kernel is.
fn bilinear(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let (mut x, wanted) = (h.cast(s.ranked(0, 4..=4)?, DType::F32), s.list(1, 2)?);
    let (aligns, centres) =
        (s.attribute::<bool>("align_corners")?, s.attribute::<bool>("half_pixel_centers")?);
    for axis in [2, 1] {
        let (old, new, shift) = (h.sizes(x)[axis], wanted[axis - 1], if centres { 0.5 } else { 0.0 });
        let [old_len, new_len] = [old, new].map(|size| h.cast(h.number(size), DType::F32));
        let inner = |len| {
            h.select(
                h.binary("and", h.scalar(DType::Bool, aligns.into()), h.test("GT", new_len, 1.0)),
                h.with("subtract", len, 1.0),
                len,
            )
        };
        let scale = h.binary("divide", inner(old_len), inner(new_len));
        let place = h.with(
            "subtract",
            h.binary("multiply", h.with("add", h.iota(DType::F32, &[new], 0), shift), scale),
            shift,
        );
        // A gather keeps its indices within range.
        let [low, high] =
            ["floor", "ceil"].map(|round| h.take(x, h.cast(h.unary(round, place), DType::I32), axis, 0));
        let share = h.spread(h.binary("subtract", place, h.unary("floor", place)), &[axis], &h.sizes(low));
        x = h.binary("add", low, h.binary("multiply", h.binary("subtract", high, low), share));
    }
    Ok(vec![x])
}
