//! Finds the rule for an op without control flow, or for a custom call.

use ir::OpData;
use tensor::{Result, Tensor, ensure, error};

use super::arithmetic::{self, Formula};
use super::call::{Call, Rule, numbers};
use super::checks::{AssertShape, Expect};
use super::reductions::{Window, reduce_window, wholes};
use super::size::Size;
use super::view::View;
use super::{indexing, lapack, movement, products, reductions, sorting};
use crate::{AttributeValue, Builder, Declaration};

#[derive(Clone, Copy)]
pub enum Lowering {
    /// With the number of operands.
    Elementwise(usize, Formula),
    /// As NumPy broadcasts, or along `broadcast_dimensions`.
    Broadcasting(usize, Formula),
    Other(Rule),
}

/// For a custom call, its target.
pub fn name_of(op: &OpData) -> &str {
    let target = op.attributes.get("call_target_name").and_then(|target| target.as_str());
    target.filter(|_| op.name.ends_with(".custom_call")).unwrap_or(&op.name)
}

pub fn find(name: &str) -> Option<Lowering> {
    let short = ["stablehlo.", "chlo.", "mhlo."].iter().find_map(|dialect| name.strip_prefix(dialect));
    let Some(short) = short else { return custom(name).or(lapack::rule(name)).map(Lowering::Other) };
    if let Some((arity, formula)) = arithmetic::formula(short) {
        return Some(Lowering::Elementwise(arity, formula));
    }
    if let Some((arity, formula)) = name.strip_prefix("chlo.broadcast_").and_then(arithmetic::formula) {
        return Some(Lowering::Broadcasting(arity, formula));
    }
    let families = [movement::rule, products::rule, reductions::rule, indexing::rule, others];
    families.iter().find_map(|rule| rule(short)).map(Lowering::Other)
}

impl Lowering {
    pub fn build(self, b: &mut Builder, call: &Call) -> Result<Vec<View>> {
        let (Self::Elementwise(arity, formula) | Self::Broadcasting(arity, formula)) = self else {
            return if let Self::Other(rule) = self { rule(b, call) } else { Ok(Vec::new()) };
        };
        ensure!(call.operands.len() == arity, "expected {arity} operands, got {}", call.operands.len());
        if let Self::Elementwise(..) = self {
            return Ok(vec![View::combine(b, &Vec::from_iter(&call.operands), |b, values| {
                formula.build(b, call, values)
            })?]);
        }
        let rank = call.operands.iter().map(View::rank).max().unwrap_or(0);
        let (places, mut values) = (call.axes("broadcast_dimensions", rank)?, Vec::new());
        for x in &call.operands {
            let order = Vec::from_iter((0..rank).map(|axis| places.iter().position(|&place| place == axis)));
            values.push(if places.len() == x.rank() && x.rank() < rank {
                x.rearranged(&order).whole(b)
            } else {
                x.whole(b)
            }?);
        }
        Ok(vec![View::open(formula.build(b, call, &values)?, rank)])
    }
}

fn others(name: &str) -> Option<Rule> {
    Some(match name {
        "constant" => constant,
        "sort" => sorting::sort,
        "top_k" | "topk" => |b, call| sorting::top_k(b, call.first()?.0, Size::Known(call.get("k")?)),
        "dynamic_top_k" => |b, call| {
            let [x, k] = call.take()?;
            numbers(b, k, 1).and_then(|k| sorting::top_k(b, x, k[0]))
        },
        "dynamic_reduce_window" => |b, call| {
            let (operands, lists) = call
                .operands
                .split_last_chunk()
                .ok_or_else(|| error!(InvalidArgument, "it has no window"))?;
            let window = Window::given(b, lists, call.first()?.0.rank())?;
            reduce_window(b, operands, &window, call.body(0)?)
        },
        "replica_id" | "partition_id" => |b, _| Ok(vec![View::scalar(b.constant(Tensor::scalar(0_u32)))]),
        _ => return None,
    })
}

/// One value all over is kept as a scalar.
fn constant(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let value = call.fields.get("value").and_then(Tensor::read).filter(|value| value.dtype().is_plain());
    let value = value.ok_or_else(|| error!(Unimplemented, "its value is not of a supported type"))?;
    let sizes = Vec::from_iter(value.shape().iter().map(|&size| Size::Known(size as i64)));
    Ok(vec![match one_value(&value) {
        Some(first) => {
            View::scalar(b.constant(Tensor::from_bytes(value.dtype(), &[], first)?)).broadcast(&[], &sizes)
        }
        None => View::dense(b.constant(value.clone()), sizes),
    }])
}

/// The bytes of each element, if they are all the same.
pub fn one_value(tensor: &Tensor) -> Option<&[u8]> {
    let mut elements = tensor.dtype().is_plain().then(|| tensor.bytes().chunks(tensor.dtype().size()))?;
    elements.next().filter(|first| elements.all(|other| other == *first))
}

fn custom(target: &str) -> Option<Rule> {
    Some(match target {
        "shape_assertion" => |b, call| {
            let operands = wholes(b, &call.operands)?;
            b.op_results(AssertShape { message: call.get("error_message")? }, &operands).map(|_| Vec::new())
        },
        "ApproxTopK" => approximate_top_k,
        // As ops they have attributes, and as custom calls the bounds of upstream's interpreter.
        "check.eq" => |b, call| {
            expect(b, call, "eq", 0.0, 0)?;
            let holds = b.constant(Tensor::scalar(tensor::Bool::from(true)));
            Ok(vec![View::scalar(holds)])
        },
        "check.expect_eq" | "check.expect_eq_const" => |b, call| expect(b, call, "eq", 0.0, 0),
        "check.expect_close" => |b, call| {
            let default = if call.fields.get("call_target_name").is_some() { 3 } else { 1 };
            expect(b, call, "close", 0.0, call.get_or("max_ulp_difference", default)?)
        },
        "check.expect_almost_eq" | "check.expect_almost_eq_const" => |b, call| {
            let default = if call.fields.get("call_target_name").is_some() { 1e-3 } else { 1e-4 };
            expect(b, call, "almost_eq", call.get_or("tolerance", default)?, 0)
        },
        _ => return None,
    })
}

fn expect(b: &mut Builder, call: &Call, kind: &str, tolerance: f32, ulps: usize) -> Result<Vec<View>> {
    let mut operands = wholes(b, &call.operands)?;
    operands.extend(call.fields.get("value").and_then(Tensor::read).map(|value| b.constant(value)));
    b.build(
        &Expect::DEF,
        &Expect { name: format!("check.expect_{kind}"), tolerance, ulps }.write(),
        &operands,
    )?;
    Ok(Vec::new())
}

/// Exact, as on XLA's CPU: the first of the sorted values and indices.
fn approximate_top_k(b: &mut Builder, call: &Call) -> Result<Vec<View>> {
    let (count, x) = (call.operands.len() / 2, call.first()?.0);
    let (axis, comparator) = (call.axis("reduction_dim", x.rank())?, call.body(0)?);
    let fields = ir::Attributes::from_iter([("dimension", axis.write())]);
    let body =
        super::call::Body(Box::new(|b: &mut Builder, arguments: &[ir::Value]| comparator.0(b, arguments)));
    let sort =
        Call { fields, operands: call.operands[..count].into(), bodies: vec![body], ..Call::default() };
    let mut sizes = x.sizes.clone();
    sizes[axis] = Size::Known(call.get("top_k")?);
    let starts = vec![super::size::ZERO; x.rank()];
    sorting::sort(b, &sort)?.iter().map(|sorted| movement::cut(b, sorted, &starts, sizes.clone())).collect()
}
