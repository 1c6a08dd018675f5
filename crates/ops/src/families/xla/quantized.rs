//! `stablehlo-legalize-quant-to-math`: gives quantized tensors their integer types, and spells out what ops do with them.
//!
//! As the specification says, an op dequantizes its operands and quantizes its result. Products of codes are summed as
//! integers instead, and ops that only move codes stay as they are.

use hashbrown::HashMap;
use ir::{Attribute, Attributes, Block, Location, Module, Op, OpData, Type, Value};
use tensor::{DType, PartialShape, Result, Tensor, bail, ensure, error};

use crate::AttributeValue;
use crate::families::quantization::uniform::code_range;

/// `!quant.uniform<i8<-127:127>:f32:1, {0.5:3, 0.25}>`.
#[derive(Clone, PartialEq)]
struct Quantized {
    storage: DType,
    range: [i64; 2],
    expressed: DType,
    axis: Option<usize>,
    scales: Vec<f64>,
    zeros: Vec<f64>,
}

/// The text of a tensor's element type, if that is quantized.
pub fn quantized_element(ty: &Type) -> Option<&str> {
    let Type::Tensor(tensor) = ty else { return None };
    let Type::Opaque(text) = &tensor.0 else { return None };
    text.strip_prefix("!quant.uniform<")?.strip_suffix('>')
}

impl Quantized {
    fn of(ty: &Type) -> Result<Option<Self>> {
        let Some(text) = quantized_element(ty) else { return Ok(None) };
        let this = Self::parse(&text.replace(' ', ""))
            .ok_or_else(|| error!(Unimplemented, "type {ty} is not supported"))?;
        let ([low, high], dims) = (this.range, ty.shape().and_then(PartialShape::dims).unwrap_or_default());
        ensure!(
            this.scales.iter().all(|&scale| scale > 0.0 && scale.is_finite()),
            "the scales of {ty} must be positive and finite"
        );
        ensure!(
            this.zeros.iter().all(|zero| (low as f64..=high as f64).contains(zero)),
            "a zero point of {ty} is out of range"
        );
        let count =
            this.axis.map_or(Some(1), |axis| dims.get(axis).map(|size| size.unwrap_or(this.scales.len())));
        ensure!(count == Some(this.scales.len()), "{ty} needs a scale for each index along its axis");
        Ok(Some(this))
    }

    fn parse(text: &str) -> Option<Self> {
        let (types, pairs) = text.split_once(',')?;
        let (name, rest) = types.split_at(types.find([':', '<'])?);
        let (bounds, rest) = rest.split_once('>').unwrap_or(("", rest));
        let (is_signed, bits) =
            (name.starts_with('i'), name.trim_start_matches(['u', 'i']).parse::<u32>().ok()?);
        let storages =
            if is_signed { [DType::I8, DType::I16, DType::I32] } else { [DType::U8, DType::U16, DType::U32] };
        let storage = storages.into_iter().find(|dtype| (1..=8 * dtype.size() as u32).contains(&bits))?;
        let (whole, spare) = (code_range(storage), 8 * storage.size() as u32 - bits);
        let range = match bounds.trim_start_matches('<').split_once(':') {
            Some((low, high)) => [low.parse().ok()?, high.parse().ok()?],
            None => [whole.start() >> spare, whole.end() >> spare],
        };
        let mut fields = rest.split(':').skip(1);
        let floats = [("f32", DType::F32), ("f64", DType::F64), ("f16", DType::F16), ("bf16", DType::BF16)];
        let expressed = fields.next().and_then(|name| floats.into_iter().find(|row| row.0 == name))?.1;
        let axis = fields.next().map(str::parse).transpose().ok()?;
        let pair = |pair: &str| {
            let (scale, zero) = pair.split_once(':').unwrap_or((pair, "0"));
            Some((scale.parse::<f64>().ok()?, zero.parse::<i64>().ok()? as f64))
        };
        let (scales, zeros) = pairs.trim_matches(['{', '}']).split(',').map(pair).collect::<Option<_>>()?;
        Some(Self { storage, range, expressed, axis, scales, zeros })
    }
}

const MOVING: [&str; 13] = [
    "broadcast_in_dim",
    "concatenate",
    "dynamic_broadcast_in_dim",
    "dynamic_reshape",
    "dynamic_slice",
    "dynamic_update_slice",
    "gather",
    "pad",
    "reshape",
    "reverse",
    "select",
    "slice",
    "transpose",
];
/// These take the codes as they are.
const PLAIN: [&str; 11] = [
    "bitcast_convert",
    "call",
    "case",
    "composite",
    "constant",
    "custom_call",
    "get_dimension_size",
    "if",
    "optimization_barrier",
    "return",
    "while",
];

pub fn legalize(module: &mut Module) -> Result<()> {
    let (mut blocks, mut kinds) = (Vec::new(), HashMap::new());
    module.walk(module.body(), &mut |op| blocks.extend(&module[op].regions));
    for block in blocks.iter().map(|&block: &Block| &module[block]) {
        for &value in block.ops.iter().flat_map(|&op| &module[op].results).chain(&block.arguments) {
            kinds.extend(Quantized::of(&module[value].ty)?.map(|kind| (value, kind)));
        }
    }
    kinds.iter().for_each(|(&value, kind)| module[value].ty = retyped(&module[value].ty, kind.storage));
    let mut replacements = HashMap::new();
    for &block in blocks.iter().filter(|_| !kinds.is_empty()) {
        for op in std::mem::take(&mut module[block].ops) {
            let mut writer = Writer { location: module[op].location.clone(), module, block, kinds: &kinds };
            let value = writer.lower(op).map_err(|error| error.at(&writer.location))?;
            replacements.extend(value.map(|value| (module[op].results[0], value)));
        }
    }
    for op in Vec::from_iter(blocks.iter().flat_map(|&block| module[block].ops.clone())) {
        module[op]
            .operands
            .iter_mut()
            .for_each(|operand| *operand = replacements.get(operand).copied().unwrap_or(*operand));
    }
    let functions =
        Vec::from_iter(module.functions().map(|(_, function)| function).filter(|_| !kinds.is_empty()));
    functions.into_iter().for_each(|function| module.update_function_type(function));
    Ok(())
}

fn retyped(ty: &Type, dtype: DType) -> Type {
    Type::tensor(dtype, ty.shape().cloned().unwrap_or_default())
}

struct Writer<'a> {
    module: &'a mut Module,
    block: Block,
    location: Location,
    kinds: &'a HashMap<Value, Quantized>,
}

impl Writer<'_> {
    fn op(&mut self, name: &str, operands: &[Value], attributes: Attributes, ty: Type) -> Value {
        let op = self.module.append(
            self.block,
            OpData::new(name, operands, attributes, self.location.clone()),
            [ty],
        );
        self.module[op].results[0]
    }

    fn convert(&mut self, x: Value, dtype: DType) -> Value {
        self.op("stablehlo.convert", &[x], Attributes::default(), retyped(&self.module[x].ty, dtype))
    }

    /// With one number, or with one for each index along `axis`.
    fn apply(&mut self, name: &str, x: Value, numbers: &[f64], axis: Option<usize>) -> Result<Value> {
        let (ty, shape) = (self.module[x].ty.clone(), Vec::from_iter(axis.map(|_| numbers.len())));
        let dtype = ty.dtype().unwrap_or(DType::F32);
        let value = match dtype.is_float() {
            true => Tensor::new(&shape, numbers),
            false => Tensor::new(&shape, &Vec::from_iter(numbers.iter().map(|&number| number as i64))),
        };
        let value = Attributes::from_iter([("value", formats::convert(value?, dtype)?.write())]);
        let constant =
            self.op("stablehlo.constant", &[], value, Type::tensor(dtype, PartialShape::known(&shape)));
        let places = axis.map(|axis| ("broadcast_dimensions", ir::stablehlo::array(&[axis])));
        Ok(self.op(&format!("chlo.broadcast_{name}"), &[x, constant], places.into_iter().collect(), ty))
    }

    fn centered(&mut self, x: Value, kind: &Quantized) -> Result<Value> {
        let x = self.convert(x, if kind.storage == DType::U32 { DType::I64 } else { DType::I32 });
        if kind.zeros.iter().all(|&zero| zero == 0.0) {
            Ok(x)
        } else {
            self.apply("subtract", x, &kind.zeros, kind.axis)
        }
    }

    fn dequantized(&mut self, x: Value) -> Result<Value> {
        let Some(kind) = self.kinds.get(&x) else { return Ok(x) };
        let x = self.centered(x, kind).map(|x| self.convert(x, kind.expressed))?;
        self.apply("multiply", x, &kind.scales, kind.axis)
    }

    /// Gives `x` the type of `result`, if that is quantized.
    fn quantized(&mut self, x: Value, result: Value) -> Result<Value> {
        let Some(kind) = self.kinds.get(&result) else { return Ok(x) };
        let x = self
            .apply("divide", x, &kind.scales, kind.axis)
            .and_then(|x| self.apply("add", x, &kind.zeros, kind.axis))?;
        let x = self
            .apply("maximum", x, &[kind.range[0] as f64], None)
            .and_then(|x| self.apply("minimum", x, &[kind.range[1] as f64], None))?;
        let x =
            self.op("stablehlo.round_nearest_even", &[x], Attributes::default(), self.module[x].ty.clone());
        Ok(self.convert(x, kind.storage))
    }

    /// Gives the value that replaces the op's one result, unless the op stays.
    fn lower(&mut self, op: Op) -> Result<Option<Value>> {
        let (data, kinds) = (self.module[op].clone(), self.kinds);
        let (name, own) =
            (data.name.rsplit('.').next().unwrap_or_default(), data.operands.iter().chain(&data.results));
        let own = Vec::from_iter(own.filter_map(|value| kinds.get(value)));
        let are_alike = own
            .array_windows()
            .all(|[a, b]| (&a.scales, &a.zeros, a.storage) == (&b.scales, &b.zeros, b.storage));
        if own.is_empty()
            || PLAIN.contains(&name)
            || data.results.is_empty()
            || MOVING.contains(&name) && are_alike
        {
            self.module[self.block].ops.push(op);
            return Ok(None);
        }
        let (&[result], []) = (&data.results[..], &data.regions[..]) else {
            bail!(Unimplemented, "{} is not supported on quantized tensors", data.name)
        };
        let ty = self.module[result].ty.clone();
        let real = match (name, &data.operands[..]) {
            ("uniform_quantize" | "uniform_dequantize", &[x]) => self.dequantized(x)?,
            ("dot_general" | "dot" | "convolution", &[x, y]) if self.scales_of_sums(&data).is_some() => {
                let (scales, axis) = self.scales_of_sums(&data).unwrap_or_default();
                let operands = [self.centered(x, &kinds[&x])?, self.centered(y, &kinds[&y])?];
                let sums = self.op(&data.name, &operands, data.attributes.clone(), retyped(&ty, DType::I32));
                let is_same = |(own, result): (&f64, &f64)| (own / result - 1.0).abs() <= f32::EPSILON.into();
                match kinds.get(&result).filter(|kind| kind.storage == DType::I32 && kind.axis == axis) {
                    Some(kind) if scales.iter().zip(&kind.scales).all(is_same) => {
                        return self.apply("add", sums, &kind.zeros, axis).map(Some);
                    }
                    _ => {
                        let sums = self.convert(sums, kinds[&x].expressed);
                        self.apply("multiply", sums, &scales, axis)?
                    }
                }
            }
            _ => {
                let operands =
                    data.operands.iter().map(|&x| self.dequantized(x)).collect::<Result<Vec<_>>>()?;
                self.op(
                    &data.name,
                    &operands,
                    data.attributes.clone(),
                    kinds.get(&result).map_or(ty.clone(), |kind| retyped(&ty, kind.expressed)),
                )
            }
        };
        self.quantized(real, result).map(Some)
    }

    /// If both operands of a product are bytes, whose scales do not vary along what is summed.
    fn scales_of_sums(&self, op: &OpData) -> Option<(Vec<f64>, Option<usize>)> {
        let [x, y] =
            [0, 1].map(|index| self.kinds.get(&op.operands[index]).filter(|kind| kind.storage.size() == 1));
        let (x, y, fields) = (x.filter(|x| x.axis.is_none())?, y?, ir::stablehlo::fields(&op.attributes));
        let rank = |value: Value| Some(self.module[value].ty.shape()?.dims()?.len());
        let field = |name| fields.get(name).and_then(usize::read);
        let is_listed = |name, axis: usize| {
            fields.get(name).and_then(Attribute::as_array).unwrap_or_default().contains(&axis.write())
        };
        let axis = match y.axis {
            None => None,
            own if op.name.ends_with("convolution") => Some(
                field("output_feature_dimension")
                    .filter(|_| field("kernel_output_feature_dimension") == own)?,
            ),
            Some(own) => {
                let is_free = own > 0
                    && !is_listed("rhs_contracting_dimensions", own)
                    && !is_listed("rhs_batching_dimensions", own);
                Some(
                    rank(op.results[0])?
                        .checked_sub(1)
                        .filter(|_| is_free && rank(op.operands[1]) == Some(own + 1))?,
                )
            }
        };
        Some((y.scales.iter().map(|scale| scale * x.scales[0]).collect(), axis))
    }
}
