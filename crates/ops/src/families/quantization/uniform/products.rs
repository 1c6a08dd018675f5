//! Quantized products and convolutions, and their hybrid forms, which quantize each row or image of floats first.

use ir::{Attributes, Value};
use kernels::tile::Operation as To;
use prost::Message;
use tensor::{DType, Result, bail, ensure, error};

use super::{Parameters, require};
use crate::families::contraction::contract;
use crate::families::integer::QuantizeRows;
use crate::families::permute::transpose;
use crate::families::shape::{EnsureShape, Reshape};
use crate::families::xla::{Serialized, convolve};
use crate::{AttributeValue, Builder};

/// TensorFlow's `UniformQuantizedConvolutionDimensionNumbersAttr`.
#[derive(Message)]
pub struct DimensionNumbers {
    #[prost(int64, tag = 1)]
    input_batch: i64,
    #[prost(int64, tag = 2)]
    input_feature: i64,
    #[prost(int64, repeated, tag = 3)]
    input_spatial: Vec<i64>,
    #[prost(int64, tag = 4)]
    kernel_input_feature: i64,
    #[prost(int64, tag = 5)]
    kernel_output_feature: i64,
    #[prost(int64, repeated, tag = 6)]
    kernel_spatial: Vec<i64>,
    #[prost(int64, tag = 7)]
    output_batch: i64,
    #[prost(int64, tag = 8)]
    output_feature: i64,
    #[prost(int64, repeated, tag = 9)]
    output_spatial: Vec<i64>,
}

impl DimensionNumbers {
    /// The attribute for the layouts of `Conv2D`.
    pub fn channels_last() -> ir::Attribute {
        let numbers = Self {
            input_feature: 3,
            input_spatial: vec![1, 2],
            kernel_input_feature: 2,
            kernel_output_feature: 3,
            kernel_spatial: vec![0, 1],
            output_feature: 3,
            output_spatial: vec![1, 2],
            ..Self::default()
        };
        ir::Attribute::string(numbers.encode_to_vec())
    }

    fn channels_first(rank: usize) -> Self {
        let [input_spatial, kernel_spatial, output_spatial] =
            [(); 3].map(|()| Vec::from_iter(2..rank as i64));
        Self {
            input_feature: 1,
            kernel_input_feature: 1,
            output_feature: 1,
            input_spatial,
            kernel_spatial,
            output_spatial,
            ..Self::default()
        }
    }
}

/// Where a product has its axes.
struct Layout {
    rank: usize,
    /// Of the input, and of the result.
    batch: [usize; 2],
    /// Of the weights, and of the result.
    channels: [usize; 2],
    /// As `stablehlo.convolution` has them. A plain product has none.
    window: Option<Attributes>,
}

impl Layout {
    const DOT: Self = Self { rank: 2, batch: [0; 2], channels: [1; 2], window: None };

    fn ranked(&self, b: &mut Builder, x: Value) -> Result<Value> {
        b.op(EnsureShape { shape: std::iter::repeat_n(None, self.rank).collect() }, &[x])
    }

    /// The sums, and the weights' scales along their channels.
    fn multiply(&self, b: &mut Builder, x: Value, weights: [Value; 3], axis: i64) -> Result<(Value, Value)> {
        let ([weights, scales, zeros], own) = (weights, self.channels[0]);
        require(b.dtype(weights), &[DType::I8])?;
        ensure!(axis == -1 || axis == own as i64, "rhs_quantization_axis must be -1 or {own}, got {axis}");
        let weights = self.ranked(b, weights)?;
        let parameters = Parameters::of(b, weights, [scales, zeros], axis, b.dtype(weights))?;
        let operands = [x, parameters.centered(b, weights, b.dtype(x))?];
        let sums = match &self.window {
            Some(fields) => convolve(b, fields.clone(), operands, self.rank)?,
            None => contract(b, "mk,kn->mn", &operands)?,
        };
        let shape = Vec::from_iter(
            (self.channels[1]..self.rank).map(|at| if at == self.channels[1] { -1 } else { 1 }),
        );
        let operands = [parameters.scales, b.integers(&shape)?];
        Ok((sums, if axis == -1 { operands[0] } else { b.op(Reshape {}, &operands)? }))
    }

    fn exact(
        &self,
        b: &mut Builder,
        operands: [Value; 8],
        [x_axis, axis, result_axis]: [i64; 3],
        range: [i64; 2],
        dtype: DType,
    ) -> Result<Value> {
        let [x, weights, x_scale, x_zero, scales, zeros, result_scales, result_zeros] = operands;
        require(b.dtype(x), &[DType::I8]).and(require(dtype, &[DType::I32]))?;
        ensure!(x_axis == -1, "lhs_quantization_axis must be -1, got {x_axis}");
        let is_valid = result_axis == -1 || axis != -1 && result_axis == self.channels[1] as i64;
        ensure!(
            is_valid,
            "output_quantization_axis must be -1, or the channels if the weights have an axis; got {result_axis}"
        );
        let x = self.ranked(b, x)?;
        let own = Parameters::of(b, x, [x_scale, x_zero], -1, b.dtype(x))?;
        let x = own.centered(b, x, DType::I32)?;
        let (sums, scales) = self.multiply(b, x, [weights, scales, zeros], axis)?;
        let to = Parameters::of(b, sums, [result_scales, result_zeros], result_axis, dtype)?;
        to.rescaled(b, sums, &[own.scales, scales]).and_then(|sums| to.codes(b, sums, range, dtype))
    }

    fn hybrid(
        &self,
        b: &mut Builder,
        x: Value,
        weights: [Value; 3],
        axis: i64,
        dtype: DType,
    ) -> Result<Value> {
        require(b.dtype(x), &[DType::F32]).and(require(dtype, &[DType::F32]))?;
        let swapped = |b: &mut Builder, x, axis: usize| match axis {
            0 => Ok(x),
            _ => transpose(
                b,
                x,
                (0..self.rank).map(|at| {
                    if at == 0 {
                        axis
                    } else if at == axis {
                        0
                    } else {
                        at
                    }
                }),
            ),
        };
        let x = self.ranked(b, x).and_then(|x| swapped(b, x, self.batch[0]))?;
        let rows = b.op_results(QuantizeRows {}, &[x])?;
        if self.window.as_ref().and_then(|window| window.get("batch_group_count")?.as_int()) > Some(1) {
            // A result's row comes of several of the input's.
            let x = b.cast(rows[0], DType::F32).and_then(|x| b.apply(To::Mul, &[x, rows[1]]))?;
            let x = swapped(b, x, self.batch[0])?;
            let (sums, scales) = self.multiply(b, x, weights, axis)?;
            return b.apply(To::Mul, &[sums, scales]);
        }
        let (x, row_scales) = (swapped(b, rows[0], self.batch[0])?, swapped(b, rows[1], self.batch[1])?);
        let (sums, scales) = self.multiply(b, x, weights, axis)?;
        let sums = b.cast(sums, DType::F32).and_then(|sums| b.apply(To::Mul, &[sums, row_scales]))?;
        b.apply(To::Mul, &[sums, scales])
    }
}

/// `lists` are the strides, the two dilations and the explicit padding.
fn sliding(
    b: &Builder,
    operands: [Value; 2],
    numbers: &Serialized,
    padding: &str,
    lists: [&Vec<i64>; 4],
    groups: [i64; 2],
) -> Result<Layout> {
    let stated = lists[..3].iter().find(|list| !list.is_empty()).map(|list| list.len() + 2);
    let numbers = match stated.or(operands.iter().find_map(|&operand| b.fact(operand).rank())) {
        _ if !numbers.0.is_empty() => DimensionNumbers::decode(&*numbers.0)
            .map_err(|cause| error!(InvalidArgument, "dimension_numbers: {cause}"))?,
        Some(rank) => DimensionNumbers::channels_first(rank),
        None => bail!(Unimplemented, "without dimension_numbers or strides, an operand's rank must be known"),
    };
    ensure!(
        ["SAME", "VALID", "EXPLICIT"].contains(&padding),
        "padding must be SAME, VALID or EXPLICIT, got {padding:?}"
    );
    let rank = numbers.input_spatial.len() + 2;
    let count = if padding == "EXPLICIT" { 2 * (rank - 2) } else { 0 };
    ensure!(
        lists[3].len() == count && lists[3].iter().all(|&pad| pad >= 0),
        "explicit_padding must have {count} sizes, got {:?}",
        lists[3]
    );
    ensure!(
        groups.iter().all(|&count| count > 0) && groups.contains(&1),
        "at most one group count may be over 1, got {groups:?}"
    );
    let axes =
        [numbers.input_batch, numbers.output_batch, numbers.kernel_output_feature, numbers.output_feature];
    ensure!(
        axes.iter().all(|&axis| (0..rank as i64).contains(&axis)),
        "the dimension numbers do not suit rank {rank}"
    );
    let window = Attributes::from_iter([
        ("input_batch_dimension", numbers.input_batch.write()),
        ("input_feature_dimension", numbers.input_feature.write()),
        ("input_spatial_dimensions", numbers.input_spatial.write()),
        ("kernel_input_feature_dimension", numbers.kernel_input_feature.write()),
        ("kernel_output_feature_dimension", numbers.kernel_output_feature.write()),
        ("kernel_spatial_dimensions", numbers.kernel_spatial.write()),
        ("output_batch_dimension", numbers.output_batch.write()),
        ("output_feature_dimension", numbers.output_feature.write()),
        ("output_spatial_dimensions", numbers.output_spatial.write()),
        ("window_strides", lists[0].write()),
        ("lhs_dilation", lists[1].write()),
        ("rhs_dilation", lists[2].write()),
        ("padding", lists[3].write()),
        ("same_padding", (padding == "SAME").write()),
        ("batch_group_count", groups[0].write()),
    ]);
    let [input, output, kernel, channels] = axes.map(|axis| axis as usize);
    Ok(Layout { rank, batch: [input, output], channels: [kernel, channels], window: Some(window) })
}

/// Declares an op and its hybrid form, which share these attributes.
macro_rules! products {
    ($exact:ident, $hybrid:ident, { $($attrs:tt)* }, |$op:pat_param, $b:ident, $operands:pat_param| $layout:expr) => {formulas! {
        $exact(
            lhs: Tin, rhs: Tin, lhs_scales: float32, lhs_zero_points: int32, rhs_scales: float32, rhs_zero_points: int32,
            output_scales: float32, output_zero_points: int32
        ) -> (output: Tout)
            attrs {
                Tout: DType,
                lhs_quantization_axis: i64 = -1,
                rhs_quantization_axis: i64 = -1,
                output_quantization_axis: i64 = -1,
                output_quantization_min_val: i64,
                output_quantization_max_val: i64,
                $($attrs)*
            }
            hints { lhs_quantization_min_val, lhs_quantization_max_val, rhs_quantization_min_val, rhs_quantization_max_val } = |op, $b| {
            let ($op, $operands) = (op, [lhs, rhs]);
            $layout.exact(
                $b,
                [lhs, rhs, lhs_scales, lhs_zero_points, rhs_scales, rhs_zero_points, output_scales, output_zero_points],
                [op.lhs_quantization_axis, op.rhs_quantization_axis, op.output_quantization_axis],
                [op.output_quantization_min_val, op.output_quantization_max_val],
                op.Tout,
            )
        };
        $hybrid(lhs: Tlhs, rhs: Trhs, rhs_scales: float32, rhs_zero_points: int32) -> (output: Tout)
            attrs { Tout: DType, rhs_quantization_axis: i64 = -1, $($attrs)* }
            hints { rhs_quantization_min_val, rhs_quantization_max_val } = |op, $b| {
            let ($op, $operands) = (op, [lhs, rhs]);
            $layout.hybrid($b, lhs, [rhs, rhs_scales, rhs_zero_points], op.rhs_quantization_axis, op.Tout)
        };
    }};
}

products!(UniformQuantizedDot, UniformQuantizedDotHybrid, {}, |_, b, _| Layout::DOT);

products!(
    UniformQuantizedConvolution,
    UniformQuantizedConvolutionHybrid,
    {
        window_strides: Vec<i64> = Vec::new(),
        padding: String,
        explicit_padding: Vec<i64> = Vec::new(),
        lhs_dilation: Vec<i64> = Vec::new(),
        rhs_dilation: Vec<i64> = Vec::new(),
        batch_group_count: i64 = 1,
        feature_group_count: i64 = 1,
        dimension_numbers: Serialized = Serialized([].into()),
    },
    |op, b, operands| {
        let lists = [&op.window_strides, &op.lhs_dilation, &op.rhs_dilation, &op.explicit_padding];
        sliding(b, operands, &op.dimension_numbers, &op.padding, lists, [op.batch_group_count, op.feature_group_count])?
    }
);
