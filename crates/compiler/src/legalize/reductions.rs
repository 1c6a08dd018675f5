//! Reductions over axes, windows and prefixes, and the ops that rank.

use ir::stablehlo::array;
use ir::{Block, Value};
use kernels::reduce::Reduction;
use ops::AttributeValue;
use ops::families::accumulate::Combiner;
use ops::families::pooling::Pool;
use ops::families::reduction::Reduce;
use ops::families::scan::Scan;
use tensor::{DType, Result, Tensor, ensure};

use super::hlo::{Hlo, ONE, Size, ZERO, type_of};
use super::products::{Geometry, padding};
use super::source::{Rule, Source, needed};

pub fn rule(name: &str) -> Option<Rule> {
    Some(match name {
        "Reduce" => |h, s| {
            let (Reduce { reduction, keep_dims }, x) = (s.read()?, s.x(0)?);
            Ok(vec![reduce(h, reduction, x, &s.axes(1, h.rank(x))?, keep_dims)])
        },
        "ArgExtreme" => arg_extreme,
        "Scan" => scan,
        "Pool" => pool,
        "NeighborSum" => |h, s| {
            let (x, radius) = (s.ranked(0, 1..)?, s.attribute::<i64>("radius")?);
            Ok(vec![along(
                h,
                x,
                h.rank(x) - 1,
                [radius; 2],
                0.0,
                h.combiner(h.dtype(x), |a, b| h.binary("add", a, b)),
            )?])
        },
        "TopKV2" => |h, s| {
            let k = needed(s.number(1)?.known(), "k")?;
            ensure!(
                k <= 1 || s.attribute("sorted")?,
                Unimplemented,
                "only a sorted one keeps TensorFlow's order"
            );
            let [values, indices] = top_k(h, s.ranked(0, 1..)?, k);
            Ok(vec![values, h.cast(indices, s.attribute("index_type")?)])
        },
        "NthElement" => |h, s| {
            let (x, n) = (s.ranked(0, 1..)?, s.number(1)?);
            let (last, len) = (h.rank(x) - 1, h.sizes(x)[h.rank(x) - 1]);
            let place =
                if s.attribute("reverse")? { n } else { h.steps(len, &[("subtract", ONE), ("subtract", n)]) };
            Ok(vec![h.row(top_k(h, x, needed(len.known(), "the length of a row")?)[0], last, place)])
        },
        "InTopKV2" => in_top_k,
        "Bucketize" => |h, s| {
            let (x, boundaries) = (s.x(0)?, s.attribute::<Vec<f32>>("boundaries")?);
            let (last, wide) = (h.rank(x), if h.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 });
            let boundaries = h.cast(h.constant(&Tensor::new(&[boundaries.len()], &boundaries)?), wide);
            let is_past = h.unary("not", h.compare("LT", h.expand(h.cast(x, wide), last), boundaries));
            Ok(vec![h.reduce("add", h.cast(is_past, DType::I32), 0.0, &[last])])
        },
        "SearchSorted" => |h, s| {
            let (sorted, values) = (h.expand(s.ranked(0, 2..=2)?, 1), h.expand(s.ranked(1, 2..=2)?, 2));
            let is_before = if s.attribute("upper")? {
                h.unary("not", h.compare("GT", sorted, values))
            } else {
                h.compare("LT", sorted, values)
            };
            Ok(vec![h.reduce("add", h.cast(is_before, s.dtype()), 0.0, &[2])])
        },
        _ => return None,
    })
}

pub fn reduce(h: &Hlo, reduction: Reduction, x: Value, axes: &[usize], keeps_axes: bool) -> Value {
    let (name, init) = match reduction {
        Reduction::Sum | Reduction::Mean => ("add", 0.0),
        Reduction::Product => ("multiply", 1.0),
        Reduction::Max => ("maximum", f64::NEG_INFINITY),
        Reduction::Min => ("minimum", f64::INFINITY),
        Reduction::All => ("and", 1.0),
        Reduction::Any => ("or", 0.0),
    };
    let wide = match h.dtype(x) {
        DType::F16 | DType::BF16 => DType::F32,
        dtype if dtype.is_integer() && dtype.size() < 8 && reduction == Reduction::Mean => DType::I64,
        dtype => dtype,
    };
    let mut result = h.reduce(name, h.cast(x, wide), init, axes);
    if reduction == Reduction::Mean {
        let count = h.product(&h.pick(x, axes));
        let count = if wide.is_integer() { h.compute("maximum", count, ONE) } else { count };
        result = h.binary(
            "divide",
            result,
            count.known().map_or_else(|| h.cast(h.number(count), wide), |count| h.scalar(wide, count as f64)),
        );
    }
    let kept =
        h.sizes(x).into_iter().enumerate().map(|(axis, size)| if axes.contains(&axis) { ONE } else { size });
    h.cast(if keeps_axes { h.reshape(result, &Vec::from_iter(kept)) } else { result }, h.dtype(x))
}

/// The first place of the extreme, where a NaN is never it.
fn arg_extreme(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let (x, largest) = (s.x(0)?, s.attribute::<bool>("largest")?);
    let (axis, x) = (s.axis(1, h.rank(x))?, if h.dtype(x) == DType::Bool { h.cast(x, DType::U8) } else { x });
    let (reduction, worst) =
        if largest { (Reduction::Max, f64::NEG_INFINITY) } else { (Reduction::Min, f64::INFINITY) };
    let x = if h.dtype(x).is_float() { h.mask(h.compare("EQ", x, x), x, worst) } else { x };
    let is_extreme = h.compare("EQ", x, reduce(h, reduction, x, &[axis], true));
    Ok(vec![reduce(
        h,
        Reduction::Min,
        h.mask(is_extreme, h.iota(DType::I64, &h.sizes(x), axis), f64::MAX),
        &[axis],
        false,
    )])
}

/// Combines each element with so many before and after it.
fn along(h: &Hlo, x: Value, axis: usize, reach: [i64; 2], init: f64, body: Block) -> Result<Value> {
    let (mut window, mut margins) = (vec![1; h.rank(x)], vec![[0; 2]; h.rank(x)]);
    (window[axis], margins[axis]) = (reach[0] + reach[1] + 1, reach);
    let (named, dtype) = ([("window_dimensions", array(&window)), padding(&margins)?], h.dtype(x));
    Ok(h.with_regions("reduce_window", &[x, h.scalar(dtype, init)], &named, &[body], dtype, &h.sizes(x)))
}

/// A sum of booleans or integers so far along an axis.
pub fn running_sum(h: &Hlo, x: Value, axis: usize) -> Result<Value> {
    let len = needed(h.sizes(x)[axis].known(), "the length of an axis")?;
    along(h, x, axis, [(len - 1).max(0), 0], 0.0, h.combiner(h.dtype(x), |a, b| h.binary("add", a, b)))
}

fn scan(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let (Scan { combiner, exclusive, reverse }, x) = (s.read()?, s.x(0)?);
    let (axis, dtype) = (s.axis(1, h.rank(x))?, h.dtype(x));
    let len = needed(h.sizes(x)[axis].known(), "the length of the axis")?;
    if h.sizes(x).contains(&ZERO) {
        return Ok(vec![x]);
    }
    let log_add_exp = |a, b| {
        let (low, high) = (h.binary("minimum", a, b), h.binary("maximum", a, b));
        let sum = h.binary(
            "add",
            h.unary("log_plus_one", h.unary("exponential", h.binary("subtract", low, high))),
            high,
        );
        h.select(h.test("EQ", high, f64::NEG_INFINITY), high, sum)
    };
    let (init, body) = match combiner {
        Combiner::Product => (1.0, h.combiner(dtype, |a, b| h.binary("multiply", a, b))),
        Combiner::LogSumExp => (f64::NEG_INFINITY, h.combiner(dtype, log_add_exp)),
        _ => (0.0, h.combiner(dtype, |a, b| h.binary("add", a, b))),
    };
    let towards_start = |count: i64, other: i64| if reverse { [other, count] } else { [count, other] };
    let mut margins = vec![[ZERO; 2]; h.rank(x)];
    margins[axis] = towards_start(exclusive.into(), -i64::from(exclusive)).map(Size::Known);
    Ok(vec![along(
        h,
        h.pad(x, h.scalar(dtype, init), &margins),
        axis,
        towards_start(len - 1, 0),
        init,
        body,
    )?])
}

fn pool(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let (Pool { sliding, kernel, average, depth }, x) = (s.read()?, s.x(0)?);
    let (image, dtype, depth) = (h.sizes(x), h.dtype(x), depth as i64);
    let kernel = Vec::from_iter(kernel.into_iter().map(|size| size as i64));
    let Geometry { strides, margins, result, .. } = Geometry::of(h, &sliding, &image, &kernel)?;
    ensure!(!average || dtype.is_float(), Unimplemented, "a mean of {dtype} over windows is not supported");
    let named = [
        ("window_dimensions", array(&[&[1], &kernel[..], &[depth]].concat())),
        ("window_strides", array(&[&[1], &strides[..], &[depth as usize]].concat())),
        padding(&[&[[0; 2]], &margins[..], &[[0; 2]]].concat())?,
    ];
    let windows = |name: &str, x: Value, init: f64| {
        let (own, dtype) = (h.sizes(x), h.dtype(x));
        let sizes =
            [&own[..1], &result, &[h.compute("divide", own[own.len() - 1], Size::Known(depth))]].concat();
        let body = h.combiner(dtype, |a, b| h.binary(name, a, b));
        h.with_regions("reduce_window", &[x, h.scalar(dtype, init)], &named, &[body], dtype, &sizes)
    };
    if !average {
        return Ok(vec![windows("maximum", x, f64::NEG_INFINITY)]);
    }
    let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
    let counts = match margins.iter().all(|margin| *margin == [0, 0]) {
        true => h.scalar(wide, kernel.iter().map(|&size| size as f64).product()),
        false => {
            windows("add", h.fill(wide, 1.0, &[&[ONE], &image[1..image.len() - 1], &[ONE]].concat()), 0.0)
        }
    };
    Ok(vec![h.cast(h.binary("divide", windows("add", h.cast(x, wide), 0.0), counts), dtype)])
}

fn top_k(h: &Hlo, x: Value, k: i64) -> [Value; 2] {
    let mut sizes = h.sizes(x);
    sizes.splice(sizes.len() - 1.., [Size::Known(k)]);
    let types = [h.dtype(x), DType::I32].map(|dtype| type_of(dtype, &sizes));
    let results = h.append("chlo.top_k", &[x], &[("k", k.write())], &[], types.into());
    [0, 1].map(|at| h.note(results[at], sizes.iter().copied().map(Some)))
}

fn in_top_k(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let (scores, targets) = (s.ranked(0, 2..=2)?, h.cast(s.ranked(1, 1..=1)?, DType::I64));
    let above = h.compare("GT", scores, h.expand(h.take(scores, targets, 1, 1), 1));
    let tests = [
        h.compare("LT", h.reduce("add", h.cast(above, DType::I64), 0.0, &[1]), h.number(s.number(2)?)),
        h.reduce("and", h.unary("is_finite", scores), 1.0, &[1]),
        h.test("GE", targets, 0.0),
        h.compare("LT", targets, h.number(h.sizes(scores)[1])),
    ];
    Ok(Vec::from_iter(tests.into_iter().reduce(|all, test| h.binary("and", all, test))))
}
