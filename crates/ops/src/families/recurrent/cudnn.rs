//! cuDNN's recurrent networks, which TensorFlow runs only on a GPU.

use ir::Value;
use kernels::tile::Operation as To;
use smallvec::smallvec;
use tensor::{DType, Result, Tensor, ensure};

use super::parameters::{Cell, Kind, Layout, cudnn_ops};
use super::{Scan, blend, concat, multiply_add, reshape, row, size_of, split};
use crate::families::contraction::Einsum;
use crate::families::join::Pack;
use crate::families::permute::Transpose;
use crate::families::shape::{Conform, Reshape, Shape};
use crate::{Builder, Composite, Values};

cudnn_ops! {
    CudnnRNN(input: T, input_h: T, input_c: T, params: T)
        -> (output: T, output_h: T, output_c: T, reserve_space: T)
        { dropout: f32 = 0.0, is_training: bool = true } hints {} = |op, b, operands| (0) kind => {
        refuse_dropout(op.dropout, op.is_training)?;
        Ok(network(b, kind, operands, true)?[..4].into())
    };
    CudnnRNNV2(input: T, input_h: T, input_c: T, params: T)
        -> (output: T, output_h: T, output_c: T, reserve_space: T, host_reserved: int8)
        { dropout: f32 = 0.0, is_training: bool = true } hints {} = |op, b, operands| (0) kind => {
        refuse_dropout(op.dropout, op.is_training)?;
        network(b, kind, operands, true)
    };
    CudnnRNNV3(input: T, input_h: T, input_c: T, params: T, sequence_lengths: int32)
        -> (output: T, output_h: T, output_c: T, reserve_space: T, host_reserved: int8)
        { dropout: f32 = 0.0, is_training: bool = true, time_major: bool = true, num_proj: i64 = 0 } hints {}
        = |op, b, operands| (op.num_proj) kind => {
        refuse_dropout(op.dropout, op.is_training)?;
        network(b, kind, operands, op.time_major)
    };
}

fn refuse_dropout(rate: f32, is_training: bool) -> Result<()> {
    ensure!(rate == 0.0 || !is_training, Unimplemented, "dropout = {rate} in training is not supported");
    Ok(())
}

fn swap_leading_axes(b: &mut Builder, x: Value) -> Result<Value> {
    let order = b.integers(&[1, 0, 2])?;
    b.op(Transpose {}, &[x, order])
}

fn network(b: &mut Builder, kind: Kind, operands: &[Value], is_time_major: bool) -> Result<Values> {
    let (given, params) = (operands[1], operands[3]);
    let x = if is_time_major { operands[0] } else { swap_leading_axes(b, operands[0])? };
    let (batch, inputs, units) = (size_of(b, x, 1)?, size_of(b, x, 2)?, size_of(b, given, 2)?);
    let (cells, directions) =
        (size_of(b, given, i64::from(!is_time_major))?, b.integer(kind.directions as i64));
    let layers = b.apply(To::Div, &[cells, directions])?;
    let layout = Layout::new(b, kind, [layers, units, inputs])?;
    layout.check(b, params)?;

    // Whatever the shape of a state says, TensorFlow has cuDNN read it with the batch after the cells.
    let mut states = vec![reshape(b, given, &[layers, directions, batch, units])?];
    if kind.cell == Cell::Lstm {
        let carry = b.op(Conform::same(), &[operands[2], given])?;
        states.push(reshape(b, carry, &[layers, directions, batch, units])?);
    }
    let lengths = match operands.get(4) {
        Some(&lengths) => Some(b.op(Conform::along(1), &[lengths, x])?),
        None => None,
    };
    let network = Network { layout, params, states, lengths };

    // The first layer stands apart, so its weights are constants where `params` is one.
    let (first, later_layers) = (network.layer(b, x, None)?, b.apply_scalar(To::Sub, layers, 1.0)?);
    let mut results = b.repeat(later_layers, &first, |b, later, below| {
        let mut results = network.layer(b, below[0], Some(later))?;
        for (state, &earlier) in results.iter_mut().zip(below).skip(1) {
            *state = concat(b, &[earlier, *state], 0)?;
        }
        Ok(results)
    })?;
    let shape = b.op(Shape { out_type: DType::I64 }, &[given])?;
    for state in &mut results[1..] {
        *state = b.op(Reshape {}, &[*state, shape])?;
    }
    if !is_time_major {
        results[0] = swap_leading_axes(b, results[0])?;
    }
    // What the other results hold is for cuDNN alone.
    results.resize(4, b.scalar_like(x, 0.0)?);
    results.push(b.constant(Tensor::scalar(0_i8)));
    Ok(results)
}

struct Network {
    layout: Layout,
    params: Value,
    /// The first states, each by layer, direction, example and unit.
    states: Vec<Value>,
    /// A column of each example's length. Past it the states stay, and the outputs are zeros.
    lengths: Option<Value>,
}

impl Network {
    /// The outputs, and then each last state by direction. `later` is the layer's number less one.
    fn layer(&self, b: &mut Builder, x: Value, later: Option<Value>) -> Result<Vec<Value>> {
        let directions =
            (0..self.layout.kind.directions).map(|direction| self.direction(b, x, later, direction));
        let directions = directions.collect::<Result<Vec<_>>>()?;
        let of_all = |index: usize| Vec::from_iter(directions.iter().map(|results| results[index]));
        let outputs = of_all(self.states.len());
        let mut results = vec![if let [only] = outputs[..] { only } else { concat(b, &outputs, 2)? }];
        for index in 0..self.states.len() {
            results.push(b.op(Pack { axis: 0 }, &of_all(index))?);
        }
        Ok(results)
    }

    /// The last states, and then the outputs.
    fn direction(&self, b: &mut Builder, x: Value, later: Option<Value>, direction: usize) -> Result<Values> {
        let [input_weights, state_weights, input_bias, state_bias] =
            self.layout.cell(b, self.params, later, direction)?;
        let layer = later
            .map(|later| b.apply_scalar(To::Add, later, 1.0))
            .transpose()?
            .unwrap_or_else(|| b.integer(0));
        let (side, mut first) = (b.integer(direction as i64), Vec::new());
        for &states in &self.states {
            let of_layer = row(b, states, layer)?;
            first.push(row(b, of_layer, side)?);
        }
        let affine = |b: &mut Builder, x, weights, bias, equation: &str| {
            let product = b.op(Einsum { equation: equation.into() }, &[x, weights])?;
            b.apply(To::Add, &[product, bias])
        };
        let from_inputs = affine(b, x, input_weights, input_bias, "tbi,gi->tbg")?;
        let scan = Scan { trips: size_of(b, x, 0)?, is_backwards: direction == 1, outputs: 1 };
        scan.build(b, from_inputs, &first, |b, time, from_input, states| {
            let from_state = affine(b, states[0], state_weights, state_bias, "bu,gu->bg")?;
            let mut next = step(b, self.layout.kind, from_input, from_state, states)?.to_vec();
            next.push(next[0]);
            if let Some(lengths) = self.lengths {
                let (is_within, zero) = (b.apply(To::Less, &[time, lengths])?, b.scalar_like(x, 0.0)?);
                for (value, &otherwise) in next.iter_mut().zip(states.iter().chain([&zero])) {
                    *value = b.apply(To::Select, &[is_within, *value, otherwise])?;
                }
            }
            Ok(next)
        })
    }
}

/// The next states, from what the input and the state each add to the gates.
fn step(
    b: &mut Builder,
    kind: Kind,
    from_input: Value,
    from_state: Value,
    states: &[Value],
) -> Result<Values> {
    let sums = b.apply(To::Add, &[from_input, from_state])?;
    let gates = split(b, sums, kind.gates())?;
    let mut gate = |index: usize| b.apply(To::Sigmoid, &[gates[index]]);
    Ok(match kind.cell {
        Cell::Relu => smallvec![b.apply_scalar(To::Maximum, sums, 0.0)?],
        Cell::Tanh => smallvec![b.apply(To::Tanh, &[sums])?],
        Cell::Gru => {
            let (reset, update) = (gate(0)?, gate(1)?);
            let (input_part, state_part) = (split(b, from_input, 3)?[2], split(b, from_state, 3)?[2]);
            let sum = multiply_add(b, reset, state_part, input_part)?;
            let candidate = b.apply(To::Tanh, &[sum])?;
            smallvec![blend(b, update, states[0], candidate)?]
        }
        Cell::Lstm => {
            let (input, forget, output) = (gate(0)?, gate(1)?, gate(3)?);
            let (candidate, kept) =
                (b.apply(To::Tanh, &[gates[2]])?, b.apply(To::Mul, &[forget, states[1]])?);
            let carry = multiply_add(b, input, candidate, kept)?;
            let squashed = b.apply(To::Tanh, &[carry])?;
            smallvec![b.apply(To::Mul, &[output, squashed])?, carry]
        }
    })
}
