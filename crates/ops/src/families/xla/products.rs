//! Products, convolutions and the few ops of linear algebra.

use ir::Value;
use kernels::tile::Operation as To;
use tensor::{DType, Result, bail, ensure};

use super::call::{Call, Rule, distinct, numbers};
use super::movement::{pad, reverse};
use super::size::{ONE, Size, ZERO};
use super::view::{View, others};
use crate::Builder;
use crate::families::contraction::{Einsum, contract};
use crate::families::convolution::Convolve;
use crate::families::graph::Const;
use crate::families::linalg::{Cholesky, MatrixTriangularSolve};
use crate::families::shape::EnsureShape;
use crate::families::signal::Fourier;
use crate::families::sliding::Sliding;
use crate::families::state::variables::ReadVariableOp;
use crate::families::transposed::ConvolveBack;
use crate::families::{complex::Conj, diagonal::MatrixSetDiagV3};

pub fn rule(name: &str) -> Option<Rule> {
    Some(match name {
        "dot_general" => |b, call| {
            let [x, y] = call.take()?;
            let side = |name: &str, x: &View| {
                let axes = |role| call.axes(&format!("{name}_{role}_dimensions"), x.rank());
                Side::new(x, axes("batching")?, axes("contracting")?)
            };
            dot(b, call, [side("lhs", x)?, side("rhs", y)?])
        },
        "dot" => |b, call| {
            let [x, y] = call.take()?;
            dot(
                b,
                call,
                [Side::new(x, vec![], vec![x.rank().saturating_sub(1)])?, Side::new(y, vec![], vec![0])?],
            )
        },
        "einsum" => |b, call| {
            let operands = call.operands.iter().map(|x| x.whole(b)).collect::<Result<Vec<_>>>()?;
            let equation: String = call.get("einsum_config")?;
            let rank = equation.split_once("->").map_or(0, |(_, result)| result.trim().len());
            Ok(vec![View::open(b.op(Einsum { equation }, &operands)?, rank)])
        },
        "convolution" | "dynamic_conv" => convolution,
        "fft" => fft,
        "cholesky" => |b, call| Ok(vec![cholesky(b, call.first()?.0, call.flag("lower"))?]),
        "triangular_solve" => triangular_solve,
        _ => return None,
    })
}

struct Side {
    x: View,
    batch: Vec<usize>,
    summed: Vec<usize>,
    free: Vec<usize>,
}

impl Side {
    fn new(x: &View, batch: Vec<usize>, summed: Vec<usize>) -> Result<Self> {
        let taken = [&batch[..], &summed].concat();
        distinct(&taken, x.rank())?;
        Ok(Self { x: x.clone(), free: others(x.rank(), &taken), batch, summed })
    }

    fn ends_in_sum(&self) -> bool {
        self.x.layout.iter().flatten().last().is_some_and(|axis| self.summed.contains(axis))
    }
}

fn is_weight(b: &Builder, x: Value) -> bool {
    match b.producer::<EnsureShape>(x) {
        Some((_, operands)) => is_weight(b, operands[0]),
        None => b.producer::<Const>(x).is_some() || b.producer::<ReadVariableOp>(x).is_some(),
    }
}

/// Labels are the result's axes, and then those that are summed over.
fn dot(b: &mut Builder, call: &Call, [left, right]: [Side; 2]) -> Result<Vec<View>> {
    const LETTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    ensure!(
        (left.batch.len(), left.summed.len()) == (right.batch.len(), right.summed.len()),
        "both operands must have as many batching and contracting axes"
    );
    let sizes_of = |side: &Side, axes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| side.x.sizes[axis]));
    let sizes =
        [sizes_of(&left, &left.batch), sizes_of(&left, &left.free), sizes_of(&right, &right.free)].concat();
    let (batch, rank, dtype) = (left.batch.len(), sizes.len(), call.dtype()?);
    ensure!(rank + left.summed.len() <= LETTERS.len(), Unimplemented, "a product has over 52 axes");
    let computed = if dtype == DType::Bool { DType::I32 } else { dtype };

    let mut terms = Vec::new();
    for (side, first_free) in [(&left, batch), (&right, batch + left.free.len())] {
        let x = side.x.cast(b, computed)?.completed(b)?;
        let mut layout = Vec::from_iter(x.layout.iter().copied().filter(Option::is_some));
        // A single row stays a matrix.
        let is_row = batch == 0 && terms.is_empty() && side.free.iter().all(|&axis| x.sizes[axis] == ONE);
        layout.splice(0..0, side.free.first().filter(|_| is_row).map(|&axis| Some(axis)));
        let label = |axis: &usize| {
            let among =
                |axes: &[usize], first: usize| Some(first + axes.iter().position(|other| other == axis)?);
            among(&side.batch, 0).or(among(&side.free, first_free)).or(among(&side.summed, rank))
        };
        terms
            .push((x.arranged(b, &layout, true)?, Vec::from_iter(layout.iter().flatten().filter_map(label))));
    }
    // Later passes look for weights on the right, and for attention's scores on the left.
    let swaps = match [&left, &right].map(|side| is_weight(b, side.x.value)) {
        [on_left, on_right] if on_left != on_right => on_left,
        _ => batch > 0 && right.ends_in_sum() && !left.ends_in_sum(),
    };
    terms.rotate_left(swaps.into());
    // Without a batch, rows keep their order and columns follow, as packed weights need.
    let is_used = |label: &usize| *label < rank && terms.iter().any(|term| term.1.contains(label));
    let natural =
        (0..batch).chain(terms.iter().flat_map(|term| term.1.clone()).filter(|&label| label >= batch));
    let order = call
        .wanted_order
        .clone()
        .filter(|order| batch > 0 && distinct(order, rank).is_ok() && order.len() == rank);
    let result = Vec::from_iter(order.unwrap_or_else(|| natural.collect()).into_iter().filter(is_used));

    let spell = |labels: &[usize]| String::from_iter(labels.iter().map(|&label| char::from(LETTERS[label])));
    let equation = format!("{},{}->{}", spell(&terms[0].1), spell(&terms[1].1), spell(&result));
    let product = contract(b, &equation, &[terms[0].0, terms[1].0])?;
    Ok(vec![View::laid_out(b.cast(product, dtype)?, result.into_iter().map(Some).collect(), sizes)])
}

/// `stablehlo.convolution` on values of one rank and type. The field `same_padding` asks for TensorFlow's `SAME`.
pub fn convolve(b: &mut Builder, fields: ir::Attributes, operands: [Value; 2], rank: usize) -> Result<Value> {
    let results = vec![(b.dtype(operands[0]), tensor::PartialShape::UNRANKED)];
    let view = |x: Value| {
        let dims = b.fact(x).dims().filter(|dims| dims.len() == rank);
        let known = |axis: usize| Some(Size::Known(dims?[axis].value().filter(|&size| size != 1)?));
        View::dense(x, (0..rank).map(|axis| known(axis).unwrap_or(Size::Of(x, axis))).collect())
    };
    let call = Call { fields, operands: operands.map(view).into(), results, ..Call::default() };
    convolution(b, &call)?[0].whole(b)
}

/// Before and after each spatial axis.
fn same_padding(
    b: &mut Builder,
    [x, filter]: [&View; 2],
    [strides, spacing, dilations]: &[Vec<i64>; 3],
) -> Result<Vec<Size>> {
    let mut padding = Vec::new();
    for (axis, &stride) in strides.iter().enumerate() {
        let mut last = |size: Size, step| size.then(b, &[(To::Sub, ONE), (To::Mul, Size::Known(step))]);
        let (last, reach) =
            (last(x.sizes[axis + 1], spacing[axis])?, last(filter.sizes[axis], dilations[axis])?);
        let stride = Size::Known(stride);
        let all = last.then(
            b,
            &[
                (To::FloorDiv, stride),
                (To::Mul, stride),
                (To::Add, reach),
                (To::Sub, last),
                (To::Maximum, ZERO),
            ],
        )?;
        let before = all.apply(b, To::FloorDiv, Size::Known(2))?;
        padding.extend([before, all.apply(b, To::Sub, before)?]);
    }
    Ok(padding)
}

fn convolution(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let ([x, filter], padding) = call
        .operands
        .split_first_chunk()
        .ok_or_else(|| tensor::error!(InvalidArgument, "it has no filter"))?;
    let (rank, count) = (x.rank(), x.rank().saturating_sub(2));
    ensure!(count <= 3, Unimplemented, "a convolution has {count} spatial axes, and up to 3 are supported");
    let axis = |name: &str| call.axis(&format!("{name}_dimension"), rank).map(|axis| vec![axis]);
    let spatial = |side: &str| call.axes(&format!("{side}_spatial_dimensions"), rank);
    let image = |side: &str| {
        Result::<_>::Ok(
            [axis(&format!("{side}_batch"))?, spatial(side)?, axis(&format!("{side}_feature"))?].concat(),
        )
    };
    let orders = [
        image("input")?,
        [spatial("kernel")?, axis("kernel_input_feature")?, axis("kernel_output_feature")?].concat(),
        image("output")?,
    ];
    for order in &orders {
        distinct(order, rank)?;
        ensure!(
            order.len() == rank && filter.rank() == rank,
            "the dimension numbers do not suit rank {rank}"
        );
    }
    let [mut x, filter] = [
        x.transposed(orders[0].clone()).cast(b, call.dtype()?)?,
        filter.transposed(orders[1].clone()).cast(b, call.dtype()?)?,
    ];
    let reversal = call.list("window_reversal", count, 0)?;
    let filter = reverse(b, &filter, &Vec::from_iter((0..count).filter(|&axis| reversal[axis] != 0)))?;
    let padding = match padding.first() {
        Some(padding) => numbers(b, padding, 2 * count)?,
        None => call.sizes("padding", 2 * count, 0)?,
    };
    let groups = call.get_or("batch_group_count", 1_i64)?;
    if groups > 1 {
        x = batch_groups_as_features(b, &x, Size::Known(groups))?;
    }
    let steps = [
        call.list("window_strides", count, 1)?,
        call.list("lhs_dilation", count, 1)?,
        call.list("rhs_dilation", count, 1)?,
    ];
    ensure!(steps.iter().flatten().all(|&step| step > 0), "strides and dilations must be positive");
    let result = match count {
        0 => {
            let lifted =
                [x.rearranged(&[Some(0), None, Some(1)]), filter.rearranged(&[None, Some(0), Some(1)])];
            View::open(slide(b, &lifted, &[ZERO; 2], &[vec![1], vec![1], vec![1]])?, 3).transposed([0, 2])
        }
        _ if call.flag("same_padding") && steps[1].iter().all(|&step| step == 1) => {
            let (sliding, operands) = (
                Sliding::explicit(&steps[0], &steps[2], &vec![0; 2 * count])?.same(),
                [x.whole(b)?, filter.whole(b)?],
            );
            View::open(b.op(Convolve { sliding, depthwise: false }, &operands)?, rank)
        }
        _ => {
            let padding =
                if call.flag("same_padding") { same_padding(b, [&x, &filter], &steps)? } else { padding };
            View::open(slide(b, &[x, filter], &padding, &steps)?, rank)
        }
    };
    Ok(vec![result.transposed((0..rank).filter_map(|axis| orders[2].iter().position(|&own| own == axis)))])
}

/// Each group of images becomes a group of channels.
fn batch_groups_as_features(b: &mut Builder, x: &View, groups: Size) -> Result<View> {
    let (rank, mut sizes) = (x.rank(), x.sizes.clone());
    sizes[0] = sizes[0].apply(b, To::FloorDiv, groups)?;
    let split = x.reshaped(b, [&[groups], &sizes[..]].concat())?.transposed((1..rank).chain([0, rank]));
    sizes[rank - 1] = sizes[rank - 1].apply(b, To::Mul, groups)?;
    split.reshaped(b, sizes)
}

/// On operands in TensorFlow's layouts. `padding` has two entries for each spatial axis.
fn slide(
    b: &mut Builder,
    [x, filter]: &[View; 2],
    padding: &[Size],
    [strides, spacing, dilations]: &[Vec<i64>; 3],
) -> Result<Value> {
    let (count, is_spread) = (strides.len(), spacing.iter().any(|&step| step > 1));
    if is_spread && let Some(result) = transposed(b, [x, filter], padding, [strides, spacing, dilations])? {
        return Ok(result);
    }
    let margins = padding
        .iter()
        .map(|pad| pad.known().filter(|&pad| pad >= 0 && !is_spread))
        .collect::<Option<Vec<_>>>();
    let mut x = x.clone();
    if margins.is_none() {
        let around = |spatial: &dyn Fn(usize) -> Size| {
            [vec![ZERO], (0..count).map(spatial).collect(), vec![ZERO]].concat()
        };
        let lists = [
            around(&|axis| padding[2 * axis]),
            around(&|axis| padding[2 * axis + 1]),
            around(&|axis| Size::Known(spacing[axis] - 1)),
        ];
        let zero = View::scalar(b.scalar_like(x.value, 0.0)?);
        x = pad(b, &x, &zero, &lists)?;
    }
    let sliding = Sliding::explicit(strides, dilations, &margins.unwrap_or_else(|| vec![0; 2 * count]))?;
    let operands = [x.whole(b)?, filter.whole(b)?];
    b.widened(&operands, |b, operands| b.op(Convolve { sliding, depthwise: false }, operands))
}

/// A convolution of an input that is spread out is the gradient of one with strides, which skips the zeros.
fn transposed(
    b: &mut Builder,
    [x, filter]: [&View; 2],
    padding: &[Size],
    [strides, spacing, dilations]: [&[i64]; 3],
) -> Result<Option<Value>> {
    let count = strides.len();
    let reach = |axis: usize| filter.sizes[axis].known()?.checked_sub(1)?.checked_mul(dilations[axis]);
    let margin = |at: usize| reach(at / 2)?.checked_sub(padding[at].known()?).filter(|&margin| margin >= 0);
    // A margin beyond the filter's reach at the end only lengthens the result, while no further window fits.
    let end_margin = |at: usize| {
        (at % 2 == 1 && padding[at].known()?.checked_sub(reach(at / 2)?)? < spacing[at / 2]).then_some(0)
    };
    let margins = (0..2 * count).map(|at| margin(at).or_else(|| end_margin(at))).collect::<Option<Vec<_>>>();
    let is_plain = strides.iter().all(|&stride| stride == 1) && filter.sizes[count] == x.sizes[count + 1];
    let Some(margins) = margins.filter(|_| is_plain && b.dtype(x.value) == DType::F32) else {
        return Ok(None);
    };
    let mut sizes = [&x.sizes[..=count], &filter.sizes[count + 1..]].concat();
    for axis in 0..count {
        let [spacing, reach] = [spacing[axis], reach(axis).unwrap_or(0)].map(Size::Known);
        let spread = sizes[axis + 1].then(b, &[(To::Sub, ONE), (To::Mul, spacing), (To::Add, ONE)])?;
        sizes[axis + 1] = spread
            .then(b, &[(To::Add, padding[2 * axis]), (To::Add, padding[2 * axis + 1]), (To::Sub, reach)])?;
    }
    let filter =
        reverse(b, filter, &Vec::from_iter(0..count))?.transposed((0..count).chain([count + 1, count]));
    let op = ConvolveBack {
        sliding: Sliding::explicit(spacing, dilations, &margins)?,
        depthwise: false,
        channels_first: false,
    };
    let operands = [x.whole(b)?, filter.whole(b)?, Size::vector(b, &sizes)?];
    b.op(op, &operands).map(Some)
}

fn fft(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let ([x], kind, lengths) =
        (call.take()?, call.get::<String>("fft_type")?, call.get::<Vec<i64>>("fft_length")?);
    ensure!((1..=3).contains(&lengths.len()), "a transform has 1 to 3 axes, got {lengths:?}");
    let mut operands = vec![x.whole(b)?];
    if kind.ends_with("RFFT") {
        let lengths = b.integers(&lengths)?;
        operands.push(b.cast(lengths, DType::I32)?);
    }
    let op =
        Fourier { axes: lengths.len(), inverse: kind.starts_with('I'), dtype: call.dtype()?, pads: false };
    Ok(vec![View::open(b.op(op, &operands)?, x.rank())])
}

/// With each matrix transposed.
fn flipped(x: &View) -> Result<View> {
    let Some(batch) = x.rank().checked_sub(2) else { bail!("expected matrices, got rank {}", x.rank()) };
    Ok(x.transposed((0..batch).chain([batch + 1, batch])))
}

pub fn cholesky(b: &mut Builder, x: &View, is_lower: bool) -> Result<View> {
    let lower = if is_lower { x.clone() } else { flipped(x)? }.whole(b)?;
    let factor = View::open(b.op(Cholesky {}, &[lower])?, x.rank());
    if is_lower { Ok(factor) } else { flipped(&factor) }
}

/// `x a = b` is `aᵀ xᵀ = bᵀ`.
pub fn triangular_solve(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let ([matrix, sides], how) = (call.take()?, call.get::<String>("transpose_a")?);
    let is_left = call.flag("left_side");
    let flips = (how != "NO_TRANSPOSE") == is_left;
    let mut own = if flips { flipped(matrix)? } else { flipped(&flipped(matrix)?)? }.whole(b)?;
    if how == "ADJOINT" && b.dtype(own).is_complex() {
        own = b.op(Conj {}, &[own])?;
    }
    if call.flag("unit_diagonal") {
        let ones = View::scalar(b.scalar_like(own, 1.0)?).broadcast(&[], &matrix.sizes[..matrix.rank() - 1]);
        let operands = [own, ones.whole(b)?, b.constant(tensor::Tensor::scalar(0_i32))];
        own = b.op(MatrixSetDiagV3 { align: "RIGHT_LEFT".into() }, &operands)?;
    }
    let operands = [own, if is_left { sides.clone() } else { flipped(sides)? }.whole(b)?];
    let op = MatrixTriangularSolve { lower: call.flag("lower") != flips, adjoint: false };
    let solution = View::open(b.op(op, &operands)?, sides.rank());
    Ok(vec![if is_left { solution } else { flipped(&solution)? }])
}
