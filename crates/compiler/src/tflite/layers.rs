//! Products, convolutions and poolings.

use formats::tflite::{Declared, Operator, Quantization, Table};
use ir::{Attributes, Value};
use ops::AttributeValue;
use ops::families::quantization::uniform::DimensionNumbers;
use tensor::{DType, Result, Tensor, bail, ensure};

use super::graph::{Graph, input};
use crate::writer::{attrs, with_range};

/// Some sizes of the options, in the order of the axes and between two ones.
fn per_axis(options: Table, slots: &[usize], default: i32) -> Result<Vec<i64>> {
    let sizes = slots.iter().map(|&slot| options.get_or(slot, default).map(i64::from));
    [Ok(1)].into_iter().chain(sizes).chain([Ok(1)]).collect()
}

pub fn padding(is_valid: bool) -> String {
    if is_valid { "VALID" } else { "SAME" }.into()
}

/// All options start with the padding and the strides.
fn sliding(options: Table, strides: &[usize]) -> Result<Attributes> {
    Ok(attrs!(padding = padding(options.flag(0)?), strides = per_axis(options, strides, 0)?))
}

fn pooled(g: &mut Graph, op: &Operator, name: &str, x: Value) -> Result<Value> {
    let mut attributes = sliding(op.options, &[2, 1])?;
    attributes.set("ksize", per_axis(op.options, &[4, 3], 0)?.write());
    Ok(g.with(name, &[x], attributes))
}

pub fn average_pool(g: &mut Graph, op: &Operator) -> Result<Value> {
    let x = g.real(op, 0).and_then(|x| pooled(g, op, "AvgPool", x))?;
    g.activated(x, op.options.get(5)?)
}

pub fn l2_pool(g: &mut Graph, op: &Operator) -> Result<Value> {
    let squares = g.real(op, 0).map(|x| g.op("Square", &[x]))?;
    let root = pooled(g, op, "AvgPool", squares).map(|mean| g.op("Sqrt", &[mean]))?;
    g.activated(root, op.options.get(5)?)
}

/// The largest code has the largest value.
pub fn max_pool(g: &mut Graph, op: &Operator) -> Result<()> {
    let activation = op.options.get(5)?;
    let as_stored = activation == 0 && g.keeps_codes(op);
    let x = if as_stored { g.stored(input(op, 0)?)? } else { g.real(op, 0)? };
    let y = pooled(g, op, "MaxPool", x).and_then(|y| g.activated(y, activation))?;
    g.set(op, &[y], as_stored)
}

fn biased(g: &mut Graph, op: &Operator, x: Value, bias: usize, activation: usize) -> Result<Value> {
    let x = g.optional(op, bias)?.map_or(x, |bias| g.op("AddV2", &[x, bias]));
    g.activated(x, op.options.get(activation)?)
}

/// The parameters of bytes that have one scale, or one for each index along `axis`.
fn bytes_along(tensor: &Declared, axis: Option<usize>) -> Option<&Quantization> {
    let fits = |own: &&Quantization| {
        own.scales.rank() == 0 || axis == tensor.dims.len().checked_sub(own.scales.rank())
    };
    tensor.quantization.as_ref().filter(|_| tensor.dtype.size() == 1).filter(fits)
}

fn flattened(parameter: &Tensor) -> Result<Tensor> {
    parameter.clone().reshape(&parameter.shape()[..parameter.rank().min(1)])
}

struct Product<'a> {
    name: &'a str,
    attributes: Attributes,
    /// What puts the weights into TensorFlow's layout, in which the channels are last.
    order: &'a [i32],
    /// The op that quantizes floats as it goes, if that pays.
    hybrid: Option<(&'a str, Attributes)>,
}

impl Product<'_> {
    /// `prepare` may reshape the input.
    fn apply(
        self,
        g: &mut Graph,
        op: &Operator,
        prepare: impl Fn(&mut Graph, Value) -> Result<Value>,
    ) -> Result<Value> {
        let (left, right) = (g.declared(op, 0)?, g.declared(op, 1)?);
        let x = g.stored(input(op, 0)?).and_then(|x| prepare(g, x))?;
        let codes = g.stored(input(op, 1)?)?;
        match (
            bytes_along(left, None),
            bytes_along(right, self.order.last().map(|&axis| axis as usize)),
            self.hybrid,
        ) {
            (Some(own), Some(Quantization { scales, zeros }), _) => {
                let weights = g.with_integers("Transpose", codes, self.order)?;
                let operands = [
                    g.centered(x, &own.zeros, DType::I32)?,
                    g.centered(weights, &flattened(zeros)?, DType::I32)?,
                ];
                let sums = g.with(self.name, &operands, self.attributes);
                let sums = g.cast(sums, DType::F32);
                let sums = g.with_constant("Mul", sums, own.scales.clone());
                Ok(g.with_constant("Mul", sums, flattened(scales)?))
            }
            (None, Some(Quantization { scales, zeros }), Some((name, attributes)))
                if (left.dtype, right.dtype) == (DType::F32, DType::I8) =>
            {
                let axis = if scales.rank() == 0 { -1 } else { self.order.len() as i64 - 1 };
                let weights = g.with_integers("Transpose", codes, self.order)?;
                let weights = g.typed("Bitcast", &[weights], attrs!(), DType::QI8);
                let operands = [x, weights, g.constant(flattened(scales)?), g.constant(flattened(zeros)?)];
                Ok(g.with(name, &operands, with_range(attributes, "rhs_", axis, [-128, 127])))
            }
            _ => {
                let weights = g.dequantized(codes, right)?;
                let operands = [g.dequantized(x, left)?, g.with_integers("Transpose", weights, self.order)?];
                Ok(g.with(self.name, &operands, self.attributes))
            }
        }
    }
}

pub fn fully_connected(g: &mut Graph, op: &Operator) -> Result<Value> {
    ensure!(!op.options.flag(1)?, Unimplemented, "shuffled weights are not supported");
    let weights = g.stored(input(op, 1)?)?;
    let sizes = g.shape(weights);
    let (rows, columns, depth) = (g.integers(&[-1])?, g.last_axis(sizes, 0, 1)?, g.last_axis(sizes, 1, 2)?);
    let matrix = g.concat(&[rows, depth], 0);
    let hybrid = Some(("UniformQuantizedDotHybrid", attrs!()));
    let product = Product { name: "MatMul", attributes: attrs!(), order: &[1, 0], hybrid };
    let y = product.apply(g, op, |g, x| Ok(g.op("Reshape", &[x, matrix])))?;
    let (y, x) = (biased(g, op, y, 2, 0)?, g.stored(input(op, 0)?)?);
    if op.options.flag(2)? { g.unflatten(y, x, 1, columns) } else { Ok(y) }
}

pub fn convolution(g: &mut Graph, op: &Operator) -> Result<Value> {
    let (strides, dilations) = (per_axis(op.options, &[2, 1], 0)?, per_axis(op.options, &[5, 4], 1)?);
    let (&[.., channels], &[.., per_group @ (1..)]) =
        (&g.declared(op, 0)?.dims[..], &g.declared(op, 1)?.dims[..])
    else {
        bail!("its input and its filter must have channels")
    };
    let padding = padding(op.options.flag(0)?);
    let mut hybrid = attrs!(
        padding = padding,
        window_strides = strides[1..3].to_vec(),
        rhs_dilation = dilations[1..3].to_vec(),
        feature_group_count = (channels / per_group).max(1),
    );
    hybrid.set("dimension_numbers", DimensionNumbers::channels_last());
    let (attributes, hybrid) = (
        attrs!(padding = padding, strides = strides, dilations = dilations),
        Some(("UniformQuantizedConvolutionHybrid", hybrid)),
    );
    let y =
        Product { name: "Conv2D", attributes, order: &[1, 2, 3, 0], hybrid }.apply(g, op, |_, x| Ok(x))?;
    biased(g, op, y, 2, 3)
}

/// A convolution with a group for each channel.
pub fn depthwise(g: &mut Graph, op: &Operator) -> Result<Value> {
    let mut attributes = sliding(op.options, &[2, 1])?;
    attributes.set("dilations", per_axis(op.options, &[6, 5], 1)?.write());
    let y =
        Product { name: "Conv2D", attributes, order: &[1, 2, 0, 3], hybrid: None }
            .apply(g, op, |_, x| Ok(x))?;
    biased(g, op, y, 2, 4)
}

fn sliding_3d(options: Table) -> Result<Attributes> {
    let mut attributes = sliding(options, &[1, 3, 2])?;
    attributes.set("dilations", per_axis(options, &[5, 7, 6], 1)?.write());
    Ok(attributes)
}

pub fn convolution_3d(g: &mut Graph, op: &Operator) -> Result<Value> {
    let operands = [g.real(op, 0)?, g.real(op, 1)?];
    let y = g.with("Conv3D", &operands, sliding_3d(op.options)?);
    biased(g, op, y, 2, 4)
}

/// `filter` has TFLite's layout.
pub fn convolve_back(g: &mut Graph, [shape, filter, x]: [Value; 3], attributes: Attributes) -> Result<Value> {
    let (filter, dtype) = (g.with_integers("Transpose", filter, &[1, 2, 0, 3])?, g.dtype(x));
    Ok(g.typed("Conv2DBackpropInput", &[shape, filter, x], attributes, dtype))
}

pub fn transposed(g: &mut Graph, op: &Operator) -> Result<Value> {
    let operands = [g.real(op, 0)?, g.real(op, 1)?, g.real(op, 2)?];
    let y = convolve_back(g, operands, sliding(op.options, &[2, 1])?)?;
    biased(g, op, y, 3, 3)
}

pub fn transposed_3d(g: &mut Graph, op: &Operator) -> Result<Value> {
    let operands = [g.real(op, 0)?, g.real(op, 1)?, g.real(op, 2)?];
    let y = g.typed("Conv3DBackpropInputV2", &operands, sliding_3d(op.options)?, DType::F32);
    biased(g, op, y, 3, 4)
}
