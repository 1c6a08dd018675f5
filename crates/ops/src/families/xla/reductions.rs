//! Reductions over axes and over windows. Usual regions become our own kernels, and others become loops.

use ir::Value;
use kernels::reduce::Reduction;
use kernels::tile::Operation as To;
use tensor::{DType, Result, Tensor, ensure};

use super::call::{Body, Build, Call, Rule, constants, numbers};
use super::indexing::scatter_rows;
use super::movement::{concatenate, pad};
use super::size::{ONE, Size, ZERO};
use super::view::{View, others};
use crate::families::accumulate::Combiner;
use crate::families::convolution::Convolve;
use crate::families::indices::UnravelIndex;
use crate::families::join::ConcatV2;
use crate::families::pooling::Pool;
use crate::families::reduction::Reduce;
use crate::families::scan::Scan;
use crate::families::slice::StridedSlice;
use crate::families::sliding::Sliding;
use crate::framework::operand;
use crate::{Builder, Declaration};

pub fn rule(name: &str) -> Option<Rule> {
    Some(match name {
        "reduce" => reduce,
        "reduce_window" => |b, call| {
            let window = Window::of(call, call.first()?.0.rank())?;
            reduce_window(b, &call.operands, &window, call.body(0)?)
        },
        "select_and_scatter" => select_and_scatter,
        "map" => |b, call| {
            let (x, operands) = (call.first()?.0, wholes(b, &call.operands)?);
            Ok(vec![View::dense(call.body(0)?.apply(b, &operands, 1)?[0], x.sizes.clone())])
        },
        "batch_norm_inference" => |b, call| {
            let [x, scale, offset, mean, variance] = call.take()?;
            Ok(vec![normalize(b, call, x, [scale, offset, mean, variance])?])
        },
        "batch_norm_training" => batch_norm_training,
        _ => return None,
    })
}

pub fn wholes(b: &mut Builder, views: &[View]) -> Result<Vec<Value>> {
    views.iter().map(|view| view.whole(b)).collect()
}

/// The inputs, in the types of the initial values, and those values.
fn inputs_and_inits<'a>(b: &mut Builder, operands: &'a [View]) -> Result<(Vec<View>, &'a [View])> {
    let (inputs, inits) = operands.split_at(operands.len() / 2);
    let fits = !inputs.is_empty()
        && inputs.len() == inits.len()
        && inputs.iter().all(|x| x.rank() == inputs[0].rank());
    ensure!(
        fits && inits.iter().all(|init| init.rank() == 0),
        "it needs inputs of one rank, and a scalar for each"
    );
    Ok((
        inputs.iter().zip(inits).map(|(x, init)| x.cast(b, b.dtype(init.value))).collect::<Result<_>>()?,
        inits,
    ))
}

/// Whether `init` changes nothing that `operation` is applied to.
fn is_neutral(b: &Builder, operation: To, init: &View) -> bool {
    let neutral = match operation {
        To::Add | To::Or => 0.0,
        To::Mul | To::And => 1.0,
        To::Maximum => f64::NEG_INFINITY,
        _ => f64::INFINITY,
    };
    let expected = operand::scalar(b.dtype(init.value), neutral);
    b.folded(init.value).is_some_and(|init| expected.is_ok_and(|expected| init.bytes() == expected.bytes()))
}

fn reduce(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let ((inputs, inits), body) = (inputs_and_inits(b, &call.operands)?, call.body(0)?);
    let (x, axes) = (&inputs[0], call.axes("dimensions", inputs[0].rank())?);
    let (operation, dtype) =
        (if inputs.len() == 1 { body.operation(b, x.value)? } else { None }, b.dtype(x.value));
    let reduction = match operation {
        Some(To::Add) => Some(Reduction::Sum),
        Some(To::Mul) => Some(Reduction::Product),
        Some(To::Maximum) => Some(Reduction::Max),
        Some(To::Minimum) => Some(Reduction::Min),
        Some(To::And) => Some(Reduction::All),
        Some(To::Or) => Some(Reduction::Any),
        _ => None,
    };
    let Some((operation, reduction)) = operation.zip(reduction.filter(|reduction| reduction.accepts(dtype)))
    else {
        return reduce_in_pairs(b, &inputs, inits, &axes, body);
    };
    let result = x.reduced(b, &axes, |b, x, axes| b.op(Reduce { reduction, keep_dims: true }, &[x, axes]))?;
    if is_neutral(b, operation, &inits[0]) {
        return Ok(vec![result]);
    }
    Ok(vec![View::combine(b, &[&inits[0], &result], |b, pair| b.apply(operation, pair))?])
}

/// Each trip combines neighbours, and so halves the first axis.
fn reduce_in_pairs(
    b: &mut Builder,
    inputs: &[View],
    inits: &[View],
    axes: &[usize],
    body: &Body,
) -> Result<Vec<View>> {
    let kept = others(inputs[0].rank(), axes);
    let [reduced, sizes] =
        [axes, &kept].map(|axes| Vec::from_iter(axes.iter().map(|&axis| inputs[0].sizes[axis])));
    let (count, row) = (Size::product(b, &reduced)?, [&[ONE], &sizes[..]].concat());
    let mut first = Vec::new();
    for (x, init) in inputs.iter().zip(inits) {
        let rows = x.transposed([axes, &kept].concat()).reshaped(b, [&[count], &sizes[..]].concat())?;
        first.push(concatenate(b, &[init.broadcast(&[], &row), rows], 0)?.whole(b)?);
    }
    let rows = |b: &mut Builder, x: Value, bounds: [Size; 3]| {
        let [start, end, step] = bounds.map(|bound| Size::vector(b, &[bound]));
        b.op(StridedSlice::read(&Default::default())?, &[x, start?, end?, step?])
    };
    let has_pair = |b: &mut Builder, carried: &[Value]| {
        Size::Of(carried[0], 0).value(b).and_then(|count| b.apply_scalar(To::Greater, count, 1.0))
    };
    let last = b.repeat_while(&first, has_pair, |b, carried| {
        let (count, two) = (Size::Of(carried[0], 0), Size::Known(2));
        let paired = count.then(b, &[(To::FloorDiv, two), (To::Mul, two)])?;
        let sides = [ZERO, ONE].into_iter().flat_map(|start| carried.iter().map(move |&x| (x, start)));
        let sides = sides.map(|(x, start)| rows(b, x, [start, paired, two])).collect::<Result<Vec<_>>>()?;
        let combined = body.apply(b, &sides, carried.len())?;
        let with_rest = |(combined, &x): (Value, &Value)| {
            let operands = [combined, rows(b, x, [paired, count, ONE])?, b.integer(0)];
            b.op(ConcatV2 {}, &operands)
        };
        combined.into_iter().zip(carried).map(with_rest).collect()
    })?;
    last.into_iter().map(|x| View::dense(x, row.clone()).transposed(1..row.len()).checked(b)).collect()
}

/// Each list has an entry for each axis.
pub struct Window {
    sizes: Vec<i64>,
    strides: Vec<i64>,
    spacing: Vec<i64>,
    dilations: Vec<i64>,
    margins: [Vec<Size>; 2],
}

impl Window {
    fn of(call: &Call, rank: usize) -> Result<Self> {
        let list = |name| call.list(name, rank, 1);
        let lists = [
            list("window_dimensions")?,
            list("window_strides")?,
            list("base_dilations")?,
            list("window_dilations")?,
        ];
        Self::new(lists, &call.sizes("padding", 2 * rank, 0)?)
    }

    /// Of tensors that hold the four lists and the padding.
    pub fn given(
        b: &mut Builder,
        [sizes, strides, spacing, dilations, padding]: &[View; 5],
        rank: usize,
    ) -> Result<Self> {
        let lists = [
            constants(b, sizes, rank)?,
            constants(b, strides, rank)?,
            constants(b, spacing, rank)?,
            constants(b, dilations, rank)?,
        ];
        Self::new(lists, &numbers(b, padding, 2 * rank)?)
    }

    fn new(lists: [Vec<i64>; 4], padding: &[Size]) -> Result<Self> {
        let is_valid = lists.iter().flatten().all(|step| (1..=i32::MAX.into()).contains(step));
        ensure!(is_valid, "a window's sizes and steps must be positive and fit int32, got {lists:?}");
        let ([sizes, strides, spacing, dilations], side) =
            (lists, |side| padding.iter().skip(side).step_by(2).copied().collect());
        Ok(Self { sizes, strides, spacing, dilations, margins: [side(0), side(1)] })
    }

    /// The axes along which it does anything.
    fn axes(&self) -> Vec<usize> {
        let is_idle = |axis: usize| {
            [&self.sizes, &self.strides, &self.spacing].iter().all(|list| list[axis] == 1)
                && self.margins.iter().all(|side| side[axis] == ZERO)
        };
        (0..self.sizes.len()).filter(|&axis| !is_idle(axis)).collect()
    }

    fn padded(&self, b: &mut Builder, x: &View, filler: &View) -> Result<View> {
        let [low, high] = self.margins.clone();
        pad(b, x, filler, &[low, high, self.spacing.iter().map(|step| Size::Known(step - 1)).collect()])
    }

    /// A loop over the window's taps. `step` gets what it carries, and the elements of `padded` under one tap.
    fn fold(&self, b: &mut Builder, padded: &[View], inits: &[View], step: &Build) -> Result<Vec<View>> {
        let (mut spans, mut sizes) = (Vec::new(), Vec::new());
        for (axis, size) in padded[0].sizes.iter().enumerate() {
            let [reach, stride] =
                [(self.sizes[axis] - 1) * self.dilations[axis], self.strides[axis]].map(Size::Known);
            spans.push(size.then(b, &[(To::Sub, reach), (To::Maximum, ZERO)])?);
            sizes.push(spans[axis].then(b, &[(To::Add, stride), (To::Sub, ONE), (To::FloorDiv, stride)])?);
        }
        let first = wholes(b, &Vec::from_iter(inits.iter().map(|init| init.broadcast(&[], &sizes))))?;
        let (padded, spans) = (wholes(b, padded)?, Size::vector(b, &spans)?);
        let taps =
            Size::product(b, &Vec::from_iter(self.sizes.iter().copied().map(Size::Known)))?.value(b)?;
        let [window, dilations, strides] =
            [b.integers(&self.sizes)?, b.integers(&self.dilations)?, b.integers(&self.strides)?];
        let last = b.repeat(taps, &first, |b, tap, carried| {
            let tap = if sizes.is_empty() { window } else { b.op(UnravelIndex {}, &[tap, window])? };
            let start = b.apply(To::Mul, &[tap, dilations])?;
            let (end, mut arguments) = (b.apply(To::Add, &[start, spans])?, carried.to_vec());
            for &x in &padded {
                arguments.push(b.op(StridedSlice::read(&Default::default())?, &[x, start, end, strides])?);
            }
            step(b, &arguments)
        })?;
        last.into_iter().map(|x| View::dense(x, sizes.clone()).checked(b)).collect()
    }

    /// A running total, if each window reaches from one end of an axis to an element.
    fn scan(&self, b: &mut Builder, x: &View, combiner: Combiner) -> Result<Option<View>> {
        let [axis] = self.axes()[..] else { return Ok(None) };
        let (margins, rest) =
            ([0, 1].map(|side| self.margins[side][axis]), Size::Known(self.sizes[axis] - 1));
        let is_total = [&self.strides, &self.spacing, &self.dilations].iter().all(|list| list[axis] == 1)
            && x.sizes[axis] == Size::Known(self.sizes[axis])
            && [[rest, ZERO], [ZERO, rest]].contains(&margins);
        let mut build = || {
            let operands = [x.whole(b)?, b.integer(axis as i64)];
            let totals = b.op(Scan { combiner, exclusive: false, reverse: margins[0] == ZERO }, &operands)?;
            Ok(View::dense(totals, x.sizes.clone()))
        };
        is_total.then(&mut build).transpose()
    }

    /// Maxima by pooling, and sums by a depthwise filter of ones, if the window suits an image.
    fn pool(&self, b: &mut Builder, x: &View, is_sum: bool) -> Result<Option<View>> {
        // An image has its axes in the order in which it is stored.
        let mut order = Vec::from_iter(x.layout.iter().flatten().copied());
        order.splice(0..0, others(x.rank(), &order.clone()));
        let idle = others(x.rank(), &self.axes());
        let channels = order.pop_if(|last| idle.contains(last));
        let batch = order.iter().position(|axis| idle.contains(axis)).map(|at| order.remove(at));
        let own = |list: &[i64]| Vec::from_iter(order.iter().map(|&axis| list[axis]));
        let margin = |axis: usize, side: usize| {
            self.margins[side][axis].known().filter(|margin| (0..self.sizes[axis]).contains(margin))
        };
        let margins =
            order.iter().flat_map(|&axis| [margin(axis, 0), margin(axis, 1)]).collect::<Option<Vec<_>>>();
        let suits = (1..=3).contains(&order.len())
            && self.spacing.iter().chain(&self.dilations).all(|&step| step == 1);
        let Some(margins) = margins.filter(|_| suits && b.dtype(x.value) == DType::F32) else {
            return Ok(None);
        };

        let (sliding, kernel) =
            (Sliding::explicit(&own(&self.strides), &own(&self.dilations), &margins)?, own(&self.sizes));
        let layout = [vec![batch], order.iter().copied().map(Some).collect(), vec![channels]].concat();
        let image = x.rearranged(&layout);
        let (whole, depth) = (image.whole(b)?, image.sizes[layout.len() - 1]);
        let pooled = if is_sum {
            let sizes = Vec::from_iter(kernel.into_iter().map(Size::Known).chain([depth, ONE]));
            let ones = View::scalar(b.constant(Tensor::scalar(1_f32))).broadcast(&[], &sizes).whole(b)?;
            b.op(Convolve { sliding, depthwise: true }, &[whole, ones])?
        } else {
            let kernel = kernel.into_iter().map(|size| size as usize).collect();
            b.op(Pool { sliding, kernel, average: false, depth: 1 }, &[whole])?
        };
        let places = (0..x.rank()).filter_map(|axis| layout.iter().position(|&own| own == Some(axis)));
        Ok(Some(View::open(pooled, layout.len()).transposed(places)))
    }
}

pub fn reduce_window(b: &mut Builder, operands: &[View], window: &Window, body: &Body) -> Result<Vec<View>> {
    let (inputs, inits) = inputs_and_inits(b, operands)?;
    if let [x] = &inputs[..]
        && let Some(operation) =
            body.operation(b, x.value)?.filter(|&operation| is_neutral(b, operation, &inits[0]))
    {
        let mut result = match operation {
            To::Add => window.scan(b, x, Combiner::Sum)?,
            To::Mul => window.scan(b, x, Combiner::Product)?,
            _ => None,
        };
        if result.is_none() && matches!(operation, To::Add | To::Maximum) {
            result = window.pool(b, x, operation == To::Add)?;
        }
        if let Some(result) = result {
            return Ok(vec![result]);
        }
    }
    let padded =
        inputs.iter().zip(inits).map(|(x, init)| window.padded(b, x, init)).collect::<Result<Vec<_>>>()?;
    window.fold(b, &padded, inits, &|b, arguments| body.apply(b, arguments, inits.len()))
}

/// Finds the position that each window selects, where padding has -1, and then scatters to those.
fn select_and_scatter(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let ([x, source, init], select) = (call.take()?, call.body(0)?);
    let (window, count) = (Window::of(call, x.rank())?, Size::product(b, &x.sizes)?);
    let positions = View::iota(b, &[count], 0)?.reshaped(b, x.sizes.clone())?;
    let fillers = [b.scalar_like(x.value, 0.0)?, b.integer(-1)].map(View::scalar);
    let padded = [window.padded(b, x, &fillers[0])?, window.padded(b, &positions, &fillers[1])?];
    let selected = window.fold(b, &padded, &fillers, &|b, arguments| {
        let (best, next) = arguments.split_at(2);
        let (prefers, has_best) =
            (select.apply(b, &[best[0], next[0]], 1)?[0], b.apply_scalar(To::GreaterEqual, best[1], 0.0)?);
        let reasons = [b.apply(To::And, &[prefers, has_best])?, b.apply_scalar(To::Less, next[1], 0.0)?];
        let keeps = b.apply(To::Or, &reasons)?;
        best.iter().zip(next).map(|(&best, &next)| b.apply(To::Select, &[keeps, best, next])).collect()
    })?;
    ensure!(init.rank() == 0, "the initial value must be a scalar");
    let (target, updates) = (init.broadcast(&[], &[count]), source.cast(b, b.dtype(init.value))?);
    let result = scatter_rows(b, &[target], &selected[1], &[updates], call.body(1)?)?;
    Ok(vec![result[0].reshaped(b, x.sizes.clone())?])
}

fn normalize(b: &mut Builder, call: &Call, x: &View, vectors: [&View; 4]) -> Result<View> {
    let (axis, epsilon) = (call.axis("feature_index", x.rank())?, call.get::<f32>("epsilon")?);
    ensure!(vectors.iter().all(|vector| vector.rank() == 1), "the statistics must be vectors");
    let [scale, offset, mean, variance] = vectors.map(|vector| vector.broadcast(&[axis], &x.sizes));
    View::combine(b, &[x, &mean, &variance, &scale, &offset], |b, operands| {
        let (centred, variance) =
            (b.apply(To::Sub, &operands[..2])?, b.apply_scalar(To::Add, operands[2], epsilon.into())?);
        let steps =
            [(To::Div, b.apply(To::Sqrt, &[variance])?), (To::Mul, operands[3]), (To::Add, operands[4])];
        steps.into_iter().try_fold(centred, |x, (operation, other)| b.apply(operation, &[x, other]))
    })
}

fn batch_norm_training(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let [x, scale, offset] = call.take()?;
    let axis = call.axis("feature_index", x.rank())?;
    let mean_of = |b: &mut Builder, x: &View| {
        x.reduced(b, &others(x.rank(), &[axis]), |b, x, axes| {
            b.op(Reduce { reduction: Reduction::Mean, keep_dims: true }, &[x, axes])
        })
    };
    let mean = mean_of(b, x)?;
    let squares = View::combine(b, &[x, &mean.broadcast(&[axis], &x.sizes)], |b, pair| {
        b.apply(To::Sub, pair).and_then(|centred| b.apply(To::Square, &[centred]))
    })?;
    let variance = mean_of(b, &squares)?;
    Ok(vec![normalize(b, call, x, [scale, offset, &mean, &variance])?, mean, variance])
}
