//! Products, convolutions, transforms and linear algebra.

use ir::stablehlo::{array, choice, record};
use ir::{Attribute, Value};
use ops::AttributeValue;
use ops::families::contraction::Contract;
use ops::families::convolution::Convolve;
use ops::families::signal::Fourier;
use ops::families::sliding::{Sliding, with_channels_last};
use ops::families::transposed::ConvolveBack;
use ops::families::xla::others;
use tensor::{DType, Result, Tensor, ensure};

use super::arithmetic::conjugate;
use super::hlo::{Hlo, ONE, Size, ZERO, int};
use super::source::{Rule, Source, needed};

pub fn rule(name: &str) -> Option<Rule> {
    Some(match name {
        "Contract" => contract,
        "Convolve" => convolve,
        "ConvolveBack" => convolve_back,
        "Fourier" => fourier,
        "Cholesky" => |h, s| {
            let x = s.ranked(0, 2..)?;
            let (sizes, rank) = (h.sizes(x), h.rank(x));
            let factor = h.op("cholesky", &[x], &[("lower", true.write())], h.dtype(x), &sizes);
            Ok(vec![h.mask(
                h.compare("GE", h.iota(DType::I64, &sizes, rank - 2), h.iota(DType::I64, &sizes, rank - 1)),
                factor,
                0.0,
            )])
        },
        "MatrixTriangularSolve" => |h, s| {
            let ([matrix, sides], how) =
                (same_batch(h, s)?, if s.attribute("adjoint")? { "ADJOINT" } else { "NO_TRANSPOSE" });
            let lower = s.attribute::<bool>("lower")?.write();
            let named = [
                ("left_side", true.write()),
                ("lower", lower),
                ("unit_diagonal", false.write()),
                ("transpose_a", choice("transpose", how)),
            ];
            Ok(vec![h.op("triangular_solve", &[matrix, sides], &named, h.dtype(sides), &h.sizes(sides))])
        },
        "MatrixSolve" => |h, s| {
            same_batch(h, s)
                .and_then(|[matrix, sides]| Ok(vec![solve(h, matrix, sides, s.attribute("adjoint")?)]))
        },
        "MatrixInverse" => |h, s| {
            let x = s.ranked(0, 2..)?;
            let [rows, columns] = [2, 1].map(|back| h.iota(DType::I64, &h.sizes(x), h.rank(x) - back));
            Ok(vec![solve(h, x, h.cast(h.compare("EQ", rows, columns), h.dtype(x)), s.attribute("adjoint")?)])
        },
        _ => return None,
    })
}

/// On other devices the default would round float32.
fn highest_precision() -> (&'static str, Attribute) {
    ("precision_config", Attribute::Array([(); 2].map(|()| choice("precision", "HIGHEST")).into()))
}

/// An operand that broadcasts along an axis loses it, so that it is not copied.
fn contract(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let mut operands = [s.x(0)?, s.x(1)?];
    let [left, right, result] = s.read::<Contract>()?.equation.labels(operands.map(|x| h.rank(x)))?;
    let mut labels = [left.to_vec(), right.to_vec()];
    ensure!(
        (0..result.len()).all(|at| !result[..at].contains(&result[at])),
        Unimplemented,
        "its result repeats a label"
    );
    for side in 0..2 {
        while let Some(axis) =
            (0..labels[side].len()).rfind(|&at| labels[side][..at].contains(&labels[side][at]))
        {
            let (sizes, label) = (h.sizes(operands[side]), labels[side].remove(axis));
            let twin = labels[side].iter().position(|&other| other == label).unwrap_or(0);
            let diagonal = h.mask(
                h.compare("EQ", h.iota(DType::I64, &sizes, axis), h.iota(DType::I64, &sizes, twin)),
                operands[side],
                0.0,
            );
            operands[side] = h.reduce("add", diagonal, 0.0, &[axis]);
        }
    }
    for side in 0..2 {
        let (mut sizes, theirs) = (h.sizes(operands[side]), h.sizes(operands[1 - side]));
        let partner = |label| labels[1 - side].iter().position(|&other| other == label).map(|at| theirs[at]);
        let mut dropped = Vec::new();
        for (axis, &label) in labels[side].iter().enumerate() {
            match partner(label) {
                None if !result.contains(&label) => dropped.push(axis),
                Some(other) if sizes[axis] == ONE && other != ONE => dropped.push(axis),
                Some(other) if result.contains(&label) && ops::families::contraction::is_unnamed(label) => {
                    sizes[axis] = h.wider(sizes[axis], other)
                }
                _ => {}
            }
        }
        let x = h.broadcast(operands[side], &sizes);
        operands[side] = if dropped.iter().all(|&axis| sizes[axis] == ONE) {
            h.squeeze(x, &dropped)
        } else {
            h.reduce("add", x, 0.0, &dropped)
        };
        labels[side] = others(sizes.len(), &dropped).into_iter().map(|axis| labels[side][axis]).collect();
    }

    let (batch, summed): (Vec<_>, Vec<_>) =
        labels[0].iter().filter(|label| labels[1].contains(label)).partition(|label| result.contains(label));
    let place = |side: usize, wanted: &[u16]| {
        Vec::from_iter(wanted.iter().filter_map(|label| labels[side].iter().position(|own| own == label)))
    };
    let free =
        [0, 1].map(|side| others(labels[side].len(), &[place(side, &batch), place(side, &summed)].concat()));
    let numbers = [
        ("lhs_batching_dimensions", place(0, &batch)),
        ("rhs_batching_dimensions", place(1, &batch)),
        ("lhs_contracting_dimensions", place(0, &summed)),
        ("rhs_contracting_dimensions", place(1, &summed)),
    ];
    let numbers = record("dot", &numbers.map(|(name, axes)| (name, format!("{axes:?}"))));
    let sizes = [
        h.pick(operands[0], &place(0, &batch)),
        h.pick(operands[0], &free[0]),
        h.pick(operands[1], &free[1]),
    ]
    .concat();
    let product = h.op(
        "dot_general",
        &operands,
        &[("dot_dimension_numbers", numbers), highest_precision()],
        s.dtype(),
        &sizes,
    );
    let order = Vec::from_iter(
        batch.iter().copied().chain(
            (0..2)
                .flat_map(|side| free[side].iter().map(move |&axis| (side, axis)))
                .map(|(side, axis)| labels[side][axis]),
        ),
    );
    Ok(vec![h.transpose(
        product,
        &Vec::from_iter(result.iter().filter_map(|label| order.iter().position(|own| own == label))),
    )])
}

/// Each has an entry for each spatial axis.
pub struct Geometry {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub margins: Vec<[i64; 2]>,
    pub result: Vec<Size>,
}

impl Geometry {
    /// `image` has all axes of the input.
    pub fn of(h: &Hlo, sliding: &Sliding, image: &[Size], kernel: &[i64]) -> Result<Self> {
        let ([strides, dilations], pads) = (sliding.spatial_steps(), sliding.paddings());
        ensure!(
            image.len() == sliding.rank() && kernel.len() == strides.len(),
            "the input must have rank {}",
            sliding.rank()
        );
        let mut this = Self {
            strides: strides.into(),
            dilations: dilations.into(),
            margins: Vec::new(),
            result: Vec::new(),
        };
        for (axis, &size) in image[1..=strides.len()].iter().enumerate() {
            let (stride, span) =
                (strides[axis] as i64, (kernel[axis] - 1).saturating_mul(dilations[axis] as i64) + 1);
            let [low, high] = match pads {
                Some(pads) => pads[axis].map(|pad| pad as i64),
                None => {
                    let last = if stride == 1 {
                        1
                    } else {
                        (needed(size.known(), "the size of an image")? - 1).rem_euclid(stride) + 1
                    };
                    let total = (span - last).max(0);
                    [total / 2, total - total / 2]
                }
            };
            let [more, stride] = [low + high + stride - span, stride].map(Size::Known);
            this.result.push(h.steps(size, &[("add", more), ("maximum", ZERO), ("divide", stride)]));
            this.margins.push([low, high]);
        }
        Ok(this)
    }
}

pub fn padding(margins: &[[i64; 2]]) -> Result<(&'static str, Attribute)> {
    Ok(("padding", Tensor::new(&[margins.len(), 2], margins.as_flattened())?.write()))
}

/// On operands in TensorFlow's layouts.
fn convolution(
    h: &Hlo,
    operands: [Value; 2],
    geometry: &Geometry,
    spacing: &[usize],
    groups: i64,
) -> Result<Vec<Value>> {
    let spatial = Vec::from_iter((0..spacing.len()).map(|axis| axis.to_string())).join(", ");
    let numbers = format!("#stablehlo.conv<[b, {spatial}, f]x[{spatial}, i, o]->[b, {spatial}, f]>");
    let named = [
        ("dimension_numbers", Attribute::Opaque(numbers.into())),
        ("window_strides", array(&geometry.strides)),
        ("lhs_dilation", array(spacing)),
        ("rhs_dilation", array(&geometry.dilations)),
        ("feature_group_count", groups.write()),
        ("batch_group_count", int(1)),
        padding(&geometry.margins)?,
        highest_precision(),
    ];
    let [x, filter] = operands.map(|x| h.sizes(x));
    let (dtype, sizes) =
        (h.dtype(operands[0]), [&x[..1], &geometry.result, &filter[filter.len() - 1..]].concat());
    let is_empty = [&x, &filter, &sizes].iter().any(|sizes| sizes.contains(&ZERO));
    Ok(vec![if is_empty {
        h.fill(dtype, 0.0, &sizes)
    } else {
        h.op("convolution", &operands, &named, dtype, &sizes)
    }])
}

/// Its spatial sizes, and its input and output channels.
fn filter_sizes(h: &Hlo, filter: Value) -> Result<(Vec<i64>, [i64; 2])> {
    let mut kernel = needed(Size::all_known(&h.sizes(filter)), "the filter's shape")?;
    let channels = kernel.split_off(kernel.len() - 2);
    Ok((kernel, [channels[0], channels[1]]))
}

fn known(sizes: &[&[i64]]) -> Vec<Size> {
    sizes.concat().into_iter().map(Size::Known).collect()
}

fn convolve(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let Convolve { sliding, depthwise } = s.read()?;
    let (x, mut filter) = (s.x(0)?, s.ranked(1, 3..)?);
    let (image, (kernel, [inputs, outputs])) = (h.sizes(x), filter_sizes(h, filter)?);
    let geometry = Geometry::of(h, &sliding, &image, &kernel)?;
    let mut groups = image[image.len() - 1].known().map_or(1, |channels| channels / inputs.max(1));
    if depthwise {
        (filter, groups) = (h.reshape(filter, &known(&[&kernel, &[1, inputs * outputs]])), inputs);
    }
    convolution(h, [x, filter], &geometry, &vec![1; kernel.len()], groups.max(1))
}

/// A convolution of the gradient, spread out by the strides, with the filter turned round.
fn convolve_back(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let ConvolveBack { sliding, depthwise, channels_first } = s.read()?;
    let (x, filter, given) =
        (s.ranked(0, sliding.rank()..=sliding.rank())?, s.ranked(1, 3..)?, s.numbers(2)?);
    let ((kernel, [inputs, _]), count) = (filter_sizes(h, filter)?, sliding.rank() - 2);
    let order = with_channels_last(&Vec::from_iter(0..given.len()), channels_first);
    let image = if given.len() == count {
        [&[ONE], &given[..], &[ONE]].concat()
    } else {
        order.iter().map(|&axis| given[axis]).collect()
    };
    let forward = Geometry::of(h, &sliding, &image, &kernel)?;
    let margin = |axis: usize| {
        let low = (kernel[axis] - 1) * forward.dilations[axis] as i64 - forward.margins[axis][0];
        let spread = (h.sizes(x)[axis + 1].known()? - 1) * forward.strides[axis] as i64 + 1;
        Some([low, image[axis + 1].known()? + forward.margins[axis][0] - spread])
    };
    let margins = needed((0..count).map(margin).collect(), "the size of an image")?;
    let geometry = Geometry {
        strides: vec![1; count],
        dilations: forward.dilations,
        margins,
        result: image[1..=count].into(),
    };
    let filter = h.transpose(
        h.reverse(filter, &Vec::from_iter(0..count)),
        &Vec::from_iter((0..count).chain([count + 1, count])),
    );
    convolution(h, [x, filter], &geometry, &forward.strides, if depthwise { inputs.max(1) } else { 1 })
}

fn fourier(h: &Hlo, s: &Source) -> Result<Vec<Value>> {
    let Fourier { axes, inverse, dtype, .. } = s.read()?;
    let (mut x, is_real) = (s.ranked(0, axes..)?, s.count() > 1);
    let (first, mut sizes) = (h.rank(x) - axes, h.sizes(x));
    let lengths = needed(
        Size::all_known(&if is_real { s.list(1, axes)? } else { sizes[first..].into() }),
        "the length of a transform",
    )?;
    if is_real {
        let half = Size::Known(lengths[axes - 1] / 2 + i64::from(lengths[axes - 1] > 0));
        sizes.splice(first.., known(&[&lengths]));
        let mut read = sizes.clone();
        *if inverse { &mut read[first + axes - 1] } else { &mut sizes[first + axes - 1] } = half;
        let missing = h
            .sizes(x)
            .into_iter()
            .zip(&read)
            .map(|(own, &read)| [ZERO, h.steps(read, &[("subtract", own), ("maximum", ZERO)])]);
        x = h.pad(x, h.scalar(h.dtype(x), 0.0), &Vec::from_iter(missing));
        x = h.slice(x, &vec![ZERO; read.len()], &read, &vec![1; read.len()]);
    }
    let kind = format!("{}{}FFT", if inverse { "I" } else { "" }, if is_real { "R" } else { "" });
    let named = [("fft_type", choice("fft_type", &kind)), ("fft_length", array(&lengths))];
    Ok(vec![if sizes.contains(&ZERO) || lengths.contains(&0) {
        h.fill(dtype, 0.0, &sizes)
    } else {
        h.op("fft", &[x], &named, dtype, &sizes)
    }])
}

/// Both operands, with their batch axes broadcast.
fn same_batch(h: &Hlo, s: &Source) -> Result<[Value; 2]> {
    let operands = [s.ranked(0, 2..)?, s.ranked(1, 2..)?];
    let batch = |x: Value| h.fill(DType::Bool, 0.0, &h.sizes(x)[..h.rank(x) - 2]);
    let batch = h.sizes(h.binary("or", batch(operands[0]), batch(operands[1])));
    Ok(operands.map(|x| h.broadcast(x, &[&batch, &h.sizes(x)[h.rank(x) - 2..]].concat())))
}

/// Gauss-Jordan elimination with partial pivoting, in the widest type.
fn solve(h: &Hlo, matrix: Value, sides: Value, adjoint: bool) -> Value {
    let (dtype, rows, columns) = (h.dtype(matrix), h.rank(matrix) - 2, h.rank(matrix) - 1);
    let matrix = if adjoint {
        conjugate(h, h.transpose(matrix, &Vec::from_iter((0..rows).chain([columns, rows]))))
    } else {
        matrix
    };
    let (wide, n) = (if dtype.is_complex() { DType::C128 } else { DType::F64 }, h.sizes(matrix)[rows]);
    if h.sizes(sides).contains(&ZERO) {
        return sides;
    }
    let all = h.cast(h.concatenate(&[matrix, sides], columns), wide);
    let reduced = h.repeat(n, all, |step, all| {
        let (column, at) = (h.narrow(all, columns, Size::Given(step), ONE), Size::Given(step));
        let index = h.iota(DType::I64, &h.sizes(column), rows);
        let keep = |name, x, init| h.expand(h.reduce(name, x, init, &[rows]), rows);
        let size = h.mask(h.compare("GE", index, step), h.unary("abs", column), -1.0);
        let pivot = keep(
            "minimum",
            h.mask(h.compare("EQ", size, keep("maximum", size, f64::NEG_INFINITY)), index, f64::MAX),
            f64::MAX,
        );
        let is_pivot = h.compare("EQ", index, pivot);
        let best = keep("add", h.mask(is_pivot, all, 0.0), 0.0);
        let all = h.select(is_pivot, h.narrow(all, rows, at, ONE), all);
        let scaled = h.binary("divide", best, h.narrow(best, columns, at, ONE));
        let others = h.binary("subtract", all, h.binary("multiply", h.narrow(all, columns, at, ONE), scaled));
        h.select(h.compare("EQ", index, step), scaled, others)
    });
    h.cast(h.narrow(reduced, columns, n, h.sizes(sides)[columns]), dtype)
}
