//! Finds the products, convolutions and lookups that have large constant weights.

use hashbrown::HashMap;
use ir::{Attribute, Attributes, Module, Op, Type, Value};
use ops::families::convolution::Convolve;
use ops::families::graph::{Const, Identity};
use ops::families::permute::Transpose;
use ops::families::quantization::uniform::DimensionNumbers;
use ops::{AttributeValue, Declaration, Target};
use tensor::{DType, Result, Tensor};

use crate::edit::{node_name, ops_in, symbols};
use crate::import::Stored;
use crate::passes::{self, Assumed, Context};
use crate::writer::attrs;

/// Fewer weights save too little for their error.
const MIN_WEIGHTS: usize = 1024;

pub struct Spot {
    pub op: Op,
    pub input: Value,
    /// A table has a scale for each row. Other weights have one for each index along their last axis.
    pub weights: Tensor,
    pub kind: Kind,
}

pub enum Kind {
    /// The weights are a matrix. `axes` of the input are summed over, and the result has `columns` in their place.
    Product {
        axes: i32,
        columns: Vec<i32>,
    },
    /// With the op's own attributes, and those of the uniform op if it has one.
    Convolution {
        float: Attributes,
        uniform: Option<Attributes>,
    },
    /// The weights are a filter with a group for each channel.
    Depthwise {
        float: Attributes,
        uniform: Option<Attributes>,
        shape: Vec<i32>,
    },
    Table,
}

impl Spot {
    pub fn has_float_input(&self) -> bool {
        !matches!(self.kind, Kind::Table)
    }
}

pub fn find(model: &Stored, target: Target) -> Result<Vec<Spot>> {
    let (module, channels) = (model.module(), input_channels(model, target)?);
    Ok(ops_in(module, module.body())
        .into_iter()
        .filter_map(|op| spot(module, op, &channels, target))
        .collect())
}

/// Of each convolution, by its node. A uniform op must be told its groups, which `Conv2D` takes from its input.
fn input_channels(model: &Stored, target: Target) -> Result<HashMap<String, usize>> {
    let (mut module, mut channels) = (model.module().clone(), HashMap::new());
    let functions = symbols(&module);
    for (symbol, signature) in model.signatures.values() {
        let arguments = module[module[functions[symbol.as_str()]].regions[0]].arguments.clone();
        for (argument, input) in arguments.into_iter().zip(&signature.inputs) {
            input
                .dtype
                .into_iter()
                .for_each(|dtype| module[argument].ty = Type::tensor(dtype, input.shape.clone()));
        }
    }
    passes::run(
        &mut module,
        &["expand", "fold-constants"],
        &Context::new(target, &|_, _| Ok(Assumed::Nothing)),
    )?;
    for op in ops_in(&module, module.body()).into_iter().filter(|&op| module[op].name == Convolve::NAME) {
        let count = module[module[op].operands[0]].ty.shape().and_then(|shape| *shape.dims()?.last()?);
        channels.extend(count.map(|count| (node_name(&module, op), count)));
    }
    Ok(channels)
}

/// Looks through the few ops that reshape weights on their way.
fn constant(module: &Module, value: Value, steps: usize, target: Target) -> Option<Tensor> {
    let (data, steps) = (&module[module.defining_op(value)?], steps.checked_sub(1)?);
    match &*data.name {
        Const::NAME => Tensor::read(data.attributes.get("value")?),
        Identity::NAME => constant(module, data.operands[0], steps, target),
        "tf.Reshape" | "tf.Transpose" | "tf.ExpandDims" | "tf.Squeeze" => {
            let operands = data
                .operands
                .iter()
                .map(|&x| constant(module, x, steps, target))
                .collect::<Option<Vec<_>>>()?;
            ops::evaluate(ops::find(&data.name)?, &data.attributes, &operands, 1, target).ok()?.pop()
        }
        _ => None,
    }
}

fn spot(module: &Module, op: Op, channels: &HashMap<String, usize>, target: Target) -> Option<Spot> {
    let (data, get) = (&module[op], |name| module[op].attributes.get(name));
    let (name, is_set) = (data.name.strip_prefix("tf.")?, |name| get(name) == Some(&Attribute::Bool(true)));
    let (&[mut input, mut weights], rest) = data.operands.split_first_chunk()?;
    let equation = match name {
        "MatMul" if !is_set("transpose_a") => {
            Some(if is_set("transpose_b") { "ak,nk->an" } else { "ak,kn->an" })
        }
        "BatchMatMulV2" | "BatchMatMulV3" if !is_set("adj_x") => {
            Some(if is_set("adj_y") { "ak,nk->an" } else { "ak,kn->an" })
        }
        "Einsum" => Some(get("equation")?.as_str()?),
        "Conv2D" | "DepthwiseConv2dNative"
            if get("data_format").is_none_or(|format| format.as_str() == Some("NHWC")) =>
        {
            None
        }
        "GatherV2" if get("batch_dims").is_none_or(|count| count.as_int() == Some(0)) => {
            constant(module, *rest.first()?, 2, target)
                .filter(|axis| axis.bytes().iter().all(|&byte| byte == 0))?;
            (input, weights) = (weights, input);
            None
        }
        _ => return None,
    };
    let is_fit = |weights: &Tensor| {
        weights.len() >= MIN_WEIGHTS
            && weights.rank() >= 2
            && weights.values::<f32>().is_ok_and(|all| all.iter().all(|weight| weight.is_finite()))
    };
    let weights = constant(module, weights, 8, target).filter(is_fit)?;
    let sizes =
        |shape: &[usize]| shape.iter().map(|&size| size.try_into().ok()).collect::<Option<Vec<i32>>>();
    let (weights, kind) = match (equation, name, weights.shape()) {
        (Some(equation), ..) => {
            let (order, axes) = as_matrix(equation).filter(|(order, _)| order.len() == weights.rank())?;
            let operands = [weights, Tensor::new(&[order.len()], &order).ok()?];
            let weights = ops::evaluate(&Transpose::DEF, &attrs!(), &operands, 1, target).ok()?.pop()?;
            let (depth, columns) = weights.shape().split_at(axes);
            let (shape, columns) = ([depth.iter().product(), columns.iter().product()], sizes(columns)?);
            (weights.reshape(&shape).ok()?, Kind::Product { axes: axes as i32, columns })
        }
        // A scale for each row would cost more than narrow rows save.
        (_, "GatherV2", &[rows, ..]) => (weights.len() >= 4 * rows).then_some((weights, Kind::Table))?,
        (_, "Conv2D", &[_, _, per_group, _]) => {
            let groups = channels.get(&node_name(module, op)).map(|count| count / per_group);
            let (float, uniform) =
                (data.attributes.clone(), groups.and_then(|groups| window(&data.attributes, groups)));
            (weights, Kind::Convolution { float, uniform })
        }
        (_, _, &[height, width, channels, multiplier]) => {
            let kind = Kind::Depthwise {
                float: data.attributes.clone(),
                uniform: window(&data.attributes, channels),
                shape: sizes(weights.shape())?,
            };
            (weights.reshape(&[height, width, 1, channels * multiplier]).ok()?, kind)
        }
        _ => return None,
    };
    (module[*data.results.first()?].ty.dtype() == Some(DType::F32)).then_some(Spot {
        op,
        input,
        weights,
        kind,
    })
}

/// If an equation replaces the last axes of its input with the other axes of its weights: the order that makes those
/// a matrix, and the count of the axes that are summed over.
fn as_matrix(equation: &str) -> Option<(Vec<i32>, usize)> {
    let (operands, result) = equation.split_once("->").filter(|_| equation.is_ascii())?;
    let (input, weights) = operands.split_once(',')?;
    let (rows, depth) = input.split_at(input.find(|axis| weights.contains(axis))?);
    let wanted = [depth, result.strip_prefix(rows)?].concat();
    let order =
        wanted.chars().map(|axis| weights.find(axis).map(|at| at as i32)).collect::<Option<Vec<_>>>()?;
    let is_once = |text: &str| text.chars().all(|axis| axis == '.' || text.matches(axis).count() == 1);
    (order.len() == weights.len() && !weights.contains('.') && is_once(&wanted) && is_once(rows))
        .then_some((order, depth.len()))
}

fn window(float: &Attributes, groups: usize) -> Option<Attributes> {
    let spatial =
        |name, range: std::ops::Range<usize>| Some(Vec::<i64>::read(float.get(name)?)?.get(range)?.to_vec());
    let mut uniform = attrs!(
        window_strides = spatial("strides", 1..3)?,
        rhs_dilation = spatial("dilations", 1..3).unwrap_or(vec![1, 1]),
        explicit_padding = spatial("explicit_paddings", 2..6).unwrap_or_default(),
        padding = String::read(float.get("padding")?)?,
        feature_group_count = groups,
    );
    uniform.set("dimension_numbers", DimensionNumbers::channels_last());
    Some(uniform)
}
