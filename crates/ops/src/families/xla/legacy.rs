//! The `Xla*` ops of older jax2tf exports. Each is one of StableHLO's, with its attributes spelled otherwise.

use hashbrown::{HashMap, HashSet};
use ir::{Attribute, Attributes, Value};
use prost_reflect::DynamicMessage;
use tensor::{DType, PartialShape, Result, bail, ensure, error};

use super::Serialized;
use super::call::{Body, Call, constants, numbers};
use super::movement::cut_clamped;
use super::reductions::wholes;
use super::rules;
use super::size::Size;
use super::view::View;
use crate::families::graph::Const;
use crate::{AttributeValue, Builder, Composite, Declaration, Symbol, Values};

/// StableHLO's op of this name, as it is put together.
struct Spelled<'a>(&'static str, Call<'a>);

fn spell<'a>(name: &'static str, operands: &[View]) -> Spelled<'a> {
    Spelled(name, Call { operands: operands.into(), ..Call::default() })
}

impl<'a> Spelled<'a> {
    fn with(mut self, name: &'static str, value: &impl AttributeValue) -> Self {
        self.1.fields.set(name, value.write());
        self
    }

    /// With attributes that the op has as constant operands.
    fn given(self, b: &mut Builder, names: &[&'static str], lists: &[View]) -> Result<Self> {
        names.iter().zip(lists).try_fold(self, |this, (name, list)| Ok(this.with(name, &known(b, list)?)))
    }

    /// With the fields of a message of `xla.proto`.
    fn numbered(mut self, kind: &str, bytes: &Serialized) -> Result<Self> {
        let descriptor = formats::reflect::built_in(&format!("tensorflow.tf2xla.{kind}DimensionNumbers"))?;
        let message = DynamicMessage::decode(descriptor.clone(), &bytes.0[..])
            .map_err(|cause| error!(InvalidArgument, "its dimension numbers are corrupt ({cause})"))?;
        let number = |value: &prost_reflect::Value| value.as_i64().unwrap_or(0).write();
        for field in descriptor.fields() {
            let value = message.get_field(&field);
            let list = value.as_list().map(|list| Attribute::Array(list.iter().map(number).collect()));
            self.1.fields.set(field.name().to_owned(), list.unwrap_or_else(|| number(&value)));
        }
        Ok(self)
    }

    fn calling(mut self, function: &'a Symbol) -> Self {
        self.1.bodies.push(Body(Box::new(|b, arguments| apply(b, function, arguments))));
        self
    }

    fn giving(mut self, dtype: DType) -> Self {
        self.1.results.push((dtype, PartialShape::UNRANKED));
        self
    }

    fn build(self, b: &mut Builder) -> Result<Vec<View>> {
        let name = format!("stablehlo.{}", self.0);
        rules::find(&name).ok_or_else(|| error!(Internal, "{name} has no rule"))?.build(b, &self.1)
    }
}

fn view(b: &Builder, x: Value) -> Result<View> {
    let Some(dims) = b.fact(x).dims() else {
        bail!(Unimplemented, "the ranks of its operands must be known")
    };
    let size = |axis: usize| dims[axis].value().map_or(Size::Of(x, axis), Size::Known);
    Ok(View::dense(x, (0..dims.len()).map(size).collect()))
}

fn known(b: &mut Builder, list: &View) -> Result<Vec<i64>> {
    let len = b.folded(list.value).map(|list| list.len());
    constants(b, list, len.ok_or_else(|| error!(Unimplemented, "its sizes and axes must be constants"))?)
}

fn scalar(b: &mut Builder, number: &View) -> Result<i64> {
    Ok(constants(b, number, 1)?[0])
}

/// `x`, and then each of its starts as a scalar.
fn with_starts(b: &mut Builder, x: &[View], starts: &View) -> Result<Vec<View>> {
    let starts = numbers(b, starts, x[0].rank())?.into_iter().map(|start| start.value(b).map(View::scalar));
    x.iter().cloned().map(Ok).chain(starts).collect()
}

/// Builds a function of scalars on whole tensors.
fn apply(b: &mut Builder, function: &Symbol, arguments: &[Value]) -> Result<Vec<Value>> {
    let module = b.module();
    let found = module.functions().find(|(name, _)| function.0 == *name);
    let body =
        &module[module[found.ok_or_else(|| error!(NotFound, "its function is missing"))?.1].regions[0]];
    ensure!(body.arguments.len() == arguments.len(), "its function must take {} values", arguments.len());
    let mut values =
        HashMap::<Value, Value>::from_iter(body.arguments.iter().copied().zip(arguments.to_vec()));
    let mut results = Vec::new();
    for op in Vec::from_iter(body.ops.iter().map(|&op| module[op].clone())) {
        results = op.operands.iter().filter_map(|operand| values.get(operand).copied()).collect();
        let built = match crate::find(&op.name).filter(|_| op.regions.is_empty()) {
            _ if op.name == ir::Module::RETURN => break,
            _ if op.name == Const::NAME => [b.constant(Const::read(&op.attributes)?.value)][..].into(),
            Some(def) => b.build(def, &op.attributes, &results)?,
            None => bail!(Unimplemented, "its function may not have {}", op.name),
        };
        values.extend(op.results.iter().copied().zip(built));
    }
    check_elementwise(b, &results, arguments).map(|()| results)
}

fn check_elementwise(b: &Builder, results: &[Value], arguments: &[Value]) -> Result<()> {
    const NAMES: &str = "Elementwise MapElements Conform Bitcast Real Imag Complex ComplexAbs Conj";
    let (mut pending, mut seen) = (results.to_vec(), HashSet::<Value>::from_iter(arguments.to_vec()));
    while let Some(value) = pending.pop() {
        let is_new = seen.insert(value) && b.folded(value).is_none_or(|known| known.rank() > 0);
        let Some(op) = b.module().defining_op(value).filter(|_| is_new).map(|op| &b.module()[op]) else {
            continue;
        };
        let is_allowed = NAMES.split(' ').any(|name| op.name.get(3..) == Some(name));
        ensure!(is_allowed, Unimplemented, "its function may have only elementwise ops, not {}", op.name);
        pending.extend(&op.operands);
    }
    Ok(())
}

fn convolution(
    b: &mut Builder,
    x: &[View],
    numbers: &Serialized,
    batches: i64,
    to: DType,
) -> Result<Vec<View>> {
    spell("dynamic_conv", &[&x[..2], &x[3..4]].concat())
        .given(b, &["window_strides"], &x[2..])?
        .given(b, &["lhs_dilation", "rhs_dilation"], &x[4..])?
        .with("batch_group_count", &batches)
        .numbered("Convolution", numbers)?
        .giving(to)
        .build(b)
}

fn reduce(b: &mut Builder, x: &[View], axes: &Vec<i64>, reducer: &Symbol) -> Result<Vec<View>> {
    spell("reduce", x).with("dimensions", axes).calling(reducer).build(b)
}

/// By the first operand along its last axis, with NaNs at the end.
fn sort(b: &mut Builder, x: &[View]) -> Result<Vec<View>> {
    let mut op = spell("sort", x);
    op.1.bodies.push(Body(Box::new(|b, pairs| {
        let fields = Attributes::from_iter(
            [("comparison_direction", "LT"), ("compare_type", "TOTALORDER")]
                .map(|(name, value)| (name, Attribute::string(value))),
        );
        let operands = Vec::from_iter(pairs[..2].iter().copied().map(View::scalar));
        let is_less = Spelled("compare", Call { fields, operands, ..Call::default() }).build(b)?;
        wholes(b, &is_less)
    })));
    op.build(b)
}

/// Gives the operand of lower rank axes of size one, so that its own are those listed.
fn align(b: &mut Builder, x: &[View]) -> Result<Vec<View>> {
    let (places, rank) = (known(b, &x[2])?, x[0].rank().max(x[1].rank()));
    let order = Vec::from_iter((0..rank as i64).map(|axis| places.iter().position(|&place| place == axis)));
    let aligned = |x: &View| {
        if x.rank() == rank || places.is_empty() && x.rank() == 0 {
            return Ok(x.clone());
        }
        let fits = places.len() == x.rank() && order.iter().flatten().count() == x.rank();
        ensure!(fits, "{places:?} cannot place {} axes among {rank}", x.rank());
        Ok(x.rearranged(&order))
    };
    x[..2].iter().map(aligned).collect()
}

/// Declares composites whose expansions take and give views.
macro_rules! on_views {
    ($($name:ident $inputs:tt -> $outputs:tt $($clause:ident $body:tt)*
        = |$op:pat_param, $b:pat_param, $x:pat_param| $expansion:expr;
    )*) => {
        $(
            op! { composite tf.$name $inputs -> $outputs; $($clause $body)* }

            impl Composite for $name {
                fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                    let views = operands.iter().map(|&x| view(b, x)).collect::<Result<Vec<_>>>()?;
                    let expand: fn(&Self, &mut Builder, &[View]) -> Result<Vec<View>> = |$op, $b, $x| $expansion;
                    let results = expand(self, b, &views)?;
                    Ok(wholes(b, &results)?.into())
                }
            }
        )*
        family!($($name),*);
    };
}

on_views! {
    XlaBroadcastHelper(lhs: T, rhs: T, broadcast_dims: Tindices) -> (lhs_output: T, rhs_output: T)
        = |_, b, x| align(b, x);
    XlaConv(lhs: T, rhs: T, window_strides: Tindices, padding: Tindices, lhs_dilation: Tindices,
        rhs_dilation: Tindices, feature_group_count: Tindices) -> (output: T)
        attrs { dimension_numbers: Serialized }
        hints { precision_config }
        = |op, b, x| convolution(b, x, &op.dimension_numbers, 1, b.dtype(x[0].value));
    XlaConvV2(lhs: LhsT, rhs: RhsT, window_strides: Tindices, padding: Tindices, lhs_dilation: Tindices,
        rhs_dilation: Tindices, feature_group_count: Tindices) -> (output: preferred_element_type)
        attrs { dimension_numbers: Serialized, preferred_element_type: DType, batch_group_count: i64 = 1 }
        hints { precision_config }
        = |op, b, x| convolution(b, x, &op.dimension_numbers, op.batch_group_count, op.preferred_element_type);
    XlaDot(lhs: T, rhs: T) -> (output: T)
        attrs { dimension_numbers: Serialized }
        hints { precision_config }
        = |op, b, x| {
            spell("dot_general", x).numbered("Dot", &op.dimension_numbers)?.giving(b.dtype(x[0].value)).build(b)
        };
    XlaDotV2(lhs: LhsT, rhs: RhsT) -> (output: preferred_element_type)
        attrs { dimension_numbers: Serialized, preferred_element_type: DType }
        hints { precision_config }
        = |op, b, x| {
            spell("dot_general", x).numbered("Dot", &op.dimension_numbers)?.giving(op.preferred_element_type).build(b)
        };
    XlaDynamicSlice(input: T, start_indices: Tindices, size_indices: Tindices) -> (output: T)
        = |_, b, x| {
            let sizes = numbers(b, &x[2], x[0].rank())?;
            let starts = with_starts(b, &x[..1], &x[1])?;
            Ok(vec![cut_clamped(b, &x[0], &starts[1..], sizes)?])
        };
    XlaDynamicUpdateSlice(input: T, update: T, indices: Tindices) -> (output: T)
        = |_, b, x| spell("dynamic_update_slice", &with_starts(b, &x[..2], &x[2])?).build(b);
    XlaEinsum(a: T, b: T) -> (product: T)
        attrs { equation: String }
        = |op, b, x| spell("einsum", x).with("einsum_config", &op.equation).build(b);
    XlaGather(operand: T, start_indices: Tindices, slice_sizes: Tindices) -> (output: T)
        attrs { dimension_numbers: Serialized }
        hints { indices_are_sorted }
        = |op, b, x| spell("dynamic_gather", x).numbered("Gather", &op.dimension_numbers)?.build(b);
    XlaKeyValueSort(keys: K, values: V) -> (sorted_keys: K, sorted_values: V) = |_, b, x| sort(b, x);
    XlaOptimizationBarrier(input: [T]) -> (output: [T]) = |_, _, x| Ok(x.into());
    XlaPad(input: T, padding_value: T, padding_low: Tindices, padding_high: Tindices, padding_interior: Tindices)
        -> (output: T)
        = |_, b, x| spell("dynamic_pad", x).build(b);
    XlaReduce(input: T, init_value: T) -> (output: T)
        attrs { dimensions_to_reduce: Vec<i64>, reducer: Symbol }
        = |op, b, x| reduce(b, x, &op.dimensions_to_reduce, &op.reducer);
    XlaReducePrecision(operand: T) -> (output: T)
        attrs { exponent_bits: i64, mantissa_bits: i64 }
        = |op, b, x| {
            let bits = spell("reduce_precision", x).with("exponent_bits", &op.exponent_bits);
            bits.with("mantissa_bits", &op.mantissa_bits).giving(b.dtype(x[0].value)).build(b)
        };
    XlaReduceWindow(input: T, init_value: T, window_dimensions: Tindices, window_strides: Tindices,
        base_dilations: Tindices, window_dilations: Tindices, padding: Tindices) -> (output: T)
        attrs { computation: Symbol }
        = |op, b, x| spell("dynamic_reduce_window", x).calling(&op.computation).build(b);
    XlaRemoveDynamicDimensionSize(input: T, dim_index: int32) -> (output: T) = |_, _, x| Ok(x[..1].into());
    XlaReplicaId() -> (id: int32) = |_, b, _| Ok(vec![View::scalar(b.integer(0)).cast(b, DType::I32)?]);
    XlaScatter(operand: T, scatter_indices: Tindices, updates: T) -> (output: T)
        attrs { update_computation: Symbol, dimension_numbers: Serialized }
        hints { indices_are_sorted }
        = |op, b, x| {
            spell("scatter", x).numbered("Scatter", &op.dimension_numbers)?.calling(&op.update_computation).build(b)
        };
    XlaSelectAndScatter(operand: T, window_dimensions: Tindices, window_strides: Tindices, padding: Tindices,
        source: T, init_value: T) -> (output: T)
        attrs { select: Symbol, scatter: Symbol }
        = |op, b, x| {
            let spelled = spell("select_and_scatter", &[&x[..1], &x[4..]].concat());
            let spelled = spelled.given(b, &["window_dimensions", "window_strides", "padding"], &x[1..])?;
            spelled.calling(&op.select).calling(&op.scatter).build(b)
        };
    XlaSetBound(input: int32, bound: int32) -> (output: int32) = |_, _, x| Ok(x[..1].into());
    XlaSetDynamicDimensionSize(input: T, dim_index: int32, size: int32) -> (output: T)
        = |_, b, x| {
            spell("set_dimension_size", &[x[0].clone(), x[2].clone()]).with("dimension", &scalar(b, &x[1])?).build(b)
        };
    XlaSharding(input: T) -> (output: T) hints { sharding, unspecified_dims } = |_, _, x| Ok(x.into());
    XlaSort(input: T) -> (output: T) = |_, b, x| sort(b, x);
    XlaVariadicReduce(input: [T; N], init_value: [T; N]) -> (output: [T; N])
        attrs { N: usize, dimensions_to_reduce: Vec<i64>, reducer: Symbol }
        = |op, b, x| reduce(b, x, &op.dimensions_to_reduce, &op.reducer);
    XlaVariadicReduceV2(inputs: [T], init_values: [T]) -> (outputs: [T])
        attrs { T: Vec<DType>, dimensions_to_reduce: Vec<i64>, reducer: Symbol }
        = |op, b, x| reduce(b, x, &op.dimensions_to_reduce, &op.reducer);
    XlaVariadicSort(inputs: [T], dimension: int32) -> (outputs: [T])
        attrs { T: Vec<DType>, comparator: Symbol }
        hints { is_stable }
        = |op, b, x| {
            let Some((axis, x)) = x.split_last() else { bail!("it has no operand") };
            spell("sort", x).with("dimension", &scalar(b, axis)?).calling(&op.comparator).build(b)
        };
}
