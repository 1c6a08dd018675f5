//! LSTM and SVDF, which compute in floats whatever their tensors' types.
//!
//! An op that takes one step in each call keeps its state for the next. One that takes a whole sequence starts at
//! zero, as the Keras layer did, so that no request sees the one before it.

use formats::tflite::Operator;
use ir::Value;
use ops::families::state::resource_name;
use tensor::{DType, Result, Tensor, bail, ensure};

use super::graph::{Graph, input};
use crate::writer::attrs;

const STATES: &str = "tflite_state";

/// The handle of a state, and its value.
fn state(g: &mut Graph, op: &Operator, position: usize) -> Result<(Value, Value)> {
    let name = format!("{}_{}", g.index, input(op, position)?);
    let zeros = Tensor::zeros(DType::F32, &g.declared(op, position)?.dims)?;
    g.needs.variables.extend(resource_name(STATES, &name).map(|name| (name, zeros)));
    let attributes = attrs!(container = String::from(STATES), shared_name = name, dtype = DType::F32);
    let handle = g.typed("VarHandleOp", &[], attributes, DType::Resource);
    Ok((handle, g.typed("ReadVariableOp", &[handle], attrs!(), DType::F32)))
}

fn assign(g: &mut Graph, handle: Value, value: Value) {
    g.results("AssignVariableOp", &[handle, value], attrs!(), &[]);
}

/// The inputs of the four gates from `first` on. Without an input gate, that is one less the forget gate.
fn gates<const N: usize>(g: &mut Graph, op: &Operator, first: usize) -> Result<[Value; N]> {
    let forget = g.real(op, first + 1)?;
    let mut gates = [g.optional(op, first)?.unwrap_or_else(|| g.op("Neg", &[forget])); N];
    for (at, gate) in gates.iter_mut().enumerate().skip(1) {
        *gate = g.real(op, first + at)?;
    }
    Ok(gates)
}

/// `x` has time as its first axis, and so has the result.
fn steps(g: &mut Graph, op: &Operator, x: Value, keeps_state: bool) -> Result<Value> {
    let is_plain = [16, 17, 20, 21, 22, 23].iter().all(|&position| input(op, position).is_err());
    ensure!(
        is_plain && op.options.get::<u8>(0)? == 4,
        Unimplemented,
        "an LSTM with a projection, layer normalization or an activation other than tanh is not supported"
    );
    let sides = [gates::<4>(g, op, 1)?, gates(g, op, 5)?].map(|gates| g.concat(&gates, 0));
    let weights = g.concat(&sides, 1);
    let (weights, biases) = (g.with_integers("Transpose", weights, &[1, 0])?, gates::<4>(g, op, 12)?);
    let (bias, use_peephole) = (g.concat(&biases, 0), input(op, 10).is_ok());
    let peepholes = if use_peephole { gates(g, op, 9)? } else { [g.op("ZerosLike", &biases[..1]); 3] };
    let (shape, units) = (g.shape(x), g.shape(biases[0]));
    let states =
        keeps_state.then(|| Ok::<_, tensor::Error>([state(g, op, 19)?, state(g, op, 18)?])).transpose()?;
    let before = match states {
        Some(states) => states.map(|(_, value)| value),
        None => {
            let batch = g.last_axis(shape, 1, 2)?;
            let operands = [g.concat(&[batch, units], 0), g.constant(Tensor::scalar(0_f32))];
            [g.typed("Fill", &operands, attrs!(), DType::F32); 2]
        }
    };
    let length = g.last_axis(shape, 0, 1).and_then(|length| g.scalar(length))?;
    let operands = [&[g.cast(length, DType::I64), x], &before[..], &[weights], &peepholes, &[bias]].concat();
    let attributes = attrs!(cell_clip = op.options.get::<f32>(1)?, use_peephole = use_peephole);
    let results = g.results("BlockLSTMV2", &operands, attributes, &[DType::F32; 7]);
    for ((handle, _), all) in states.into_iter().flatten().zip([results[1], results[6]]) {
        let only = g.with("Squeeze", &[all], attrs!(squeeze_dims = vec![0_i64]));
        assign(g, handle, only);
    }
    Ok(results[6])
}

pub fn lstm(g: &mut Graph, op: &Operator) -> Result<Value> {
    ensure!(!op.options.flag(5)?, Unimplemented, "diagonal recurrent weights are not supported");
    let (x, time_axis) = (g.real(op, 0)?, usize::from(!op.options.flag(3)?));
    let is_streaming = g.declared(op, 0)?.shape.dims().and_then(|dims| dims.get(time_axis)) == Some(&Some(1));
    let order = if time_axis == 0 { [0, 1, 2] } else { [1, 0, 2] };
    let y = g.with_integers("Transpose", x, &order).and_then(|x| steps(g, op, x, is_streaming))?;
    g.with_integers("Transpose", y, &order)
}

pub fn lstm_step(g: &mut Graph, op: &Operator) -> Result<Value> {
    ensure!(!op.options.flag(3)?, Unimplemented, "the basic kernel is not supported");
    let x = g.real(op, 0).map(|x| g.with("Pack", &[x], attrs!()))?;
    steps(g, op, x, true).map(|y| g.with("Squeeze", &[y], attrs!(squeeze_dims = vec![0_i64])))
}

/// Each filter remembers its last features, and weighs them by age. A unit sums `rank` filters.
pub fn svdf(g: &mut Graph, op: &Operator) -> Result<Value> {
    let (&[filters, memory], rank @ 1..) = (&g.declared(op, 2)?.dims[..], op.options.get::<i32>(0)?) else {
        bail!("it needs a matrix of weights over time, and a rank")
    };
    let (filters, memory, operands) = (filters as i32, memory as i32, [g.real(op, 0)?, g.real(op, 1)?]);
    let (features, (handle, past)) =
        (g.with("MatMul", &operands, attrs!(transpose_b = true)), state(g, op, 4)?);
    let past = g.with_integers("Reshape", past, &[-1, filters, memory])?;
    let parts = [g.last_axis(past, 1, memory)?, g.with_integers("Reshape", features, &[-1, filters, 1])?];
    let (remembered, weights) = (g.concat(&parts, 2), g.real(op, 2)?);
    let flat = g.with_integers("Reshape", remembered, &[-1, filters.saturating_mul(memory)])?;
    assign(g, handle, flat);
    let weighed = g.op("Mul", &[remembered, weights]);
    let by_unit = g.with_integers("Reshape", weighed, &[-1, filters / rank, rank.saturating_mul(memory)])?;
    let sums = g.with_integers("Sum", by_unit, &[2])?;
    let sums = g.optional(op, 3)?.map_or(sums, |bias| g.op("AddV2", &[sums, bias]));
    g.activated(sums, op.options.get(1)?)
}
