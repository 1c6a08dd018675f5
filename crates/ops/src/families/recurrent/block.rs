//! The fused cells of TF1's `contrib.rnn`, which give every gate as a result.

use ir::Value;
use kernels::tile::Operation as To;
use smallvec::smallvec;
use tensor::{PartialShape, Result};

use super::{Scan, blend, concat, multiply_add, split};
use crate::families::activation::BiasAddV1;
use crate::families::contraction::MatMul;
use crate::families::shape::{Conform, EnsureShape};
use crate::{Builder, Composite, Values};

/// `[x, h] @ weights + bias`, in `count` parts that are shaped like `h`.
fn gates(b: &mut Builder, [x, h, weights, bias]: [Value; 4], count: usize) -> Result<Values> {
    let both = concat(b, &[x, h], 1)?;
    let product = b.op(MatMul { transpose_a: false, transpose_b: false }, &[both, weights])?;
    let sums = b.op(BiasAddV1 {}, &[product, bias])?;
    split(b, sums, count)?.into_iter().map(|gate| b.op(Conform::same(), &[gate, h])).collect()
}

op! {
    composite tf.LSTMBlockCell(x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T)
        -> (i: T, cs: T, f: T, o: T, ci: T, co: T, h: T);
    attrs { forget_bias: f32 = 1.0, cell_clip: f32 = 3.0, use_peephole: bool = false }
}

/// Where the candidate's and the forget gate's columns stand, between the input gate's and the output gate's.
type Layout = [usize; 2];
const ICFO: Layout = [1, 2];
const IFCO: Layout = [2, 1];

impl LSTMBlockCell {
    fn step(&self, b: &mut Builder, operands: &[Value], [candidate, forget]: Layout) -> Result<Values> {
        let (h_prev, peepholes) = (operands[2], &operands[4..7]);
        let cs_prev = b.op(Conform::same(), &[operands[1], h_prev])?;
        let sums = gates(b, [operands[0], h_prev, operands[3], operands[7]], 4)?;
        let gate = |b: &mut Builder, mut sum: Value, cell: Value, peephole: Value| {
            if self.use_peephole {
                let peephole = b.op(Conform::along(-1), &[peephole, cell])?;
                sum = multiply_add(b, cell, peephole, sum)?;
            }
            b.apply(To::Sigmoid, &[sum])
        };
        let biased = b.apply_scalar(To::Add, sums[forget], self.forget_bias.into())?;
        let (i, f) = (gate(b, sums[0], cs_prev, peepholes[0])?, gate(b, biased, cs_prev, peepholes[1])?);
        let (ci, kept) = (b.apply(To::Tanh, &[sums[candidate]])?, b.apply(To::Mul, &[f, cs_prev])?);
        let mut cs = multiply_add(b, i, ci, kept)?;
        if self.cell_clip > 0.0 {
            cs = b.apply_scalar(To::Maximum, cs, (-self.cell_clip).into())?;
            cs = b.apply_scalar(To::Minimum, cs, self.cell_clip.into())?;
        }
        let (o, co) = (gate(b, sums[3], cs, peepholes[2])?, b.apply(To::Tanh, &[cs])?);
        Ok(smallvec![i, cs, f, o, ci, co, b.apply(To::Mul, &[o, co])?])
    }

    fn layer(&self, b: &mut Builder, operands: &[Value], layout: Layout) -> Result<Values> {
        let trips = b.op(EnsureShape { shape: PartialShape::known(&[]) }, &operands[..1])?;
        let scan = Scan { trips, is_backwards: false, outputs: 7 };
        let results = scan.build(b, operands[1], &operands[2..4], |b, _, x, states| {
            let outputs = self.step(b, &[&[x], states, &operands[4..]].concat(), layout)?;
            Ok([&[outputs[1], outputs[6]], &outputs[..]].concat())
        })?;
        Ok(results[2..].into())
    }
}

impl Composite for LSTMBlockCell {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        self.step(b, operands, ICFO)
    }
}

op! {
    composite tf.BlockLSTM(seq_len_max: int64, x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T)
        -> (i: T, cs: T, f: T, o: T, ci: T, co: T, h: T);
    attrs { forget_bias: f32 = 1.0, cell_clip: f32 = 3.0, use_peephole: bool = false }
}

impl Composite for BlockLSTM {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let &Self { forget_bias, cell_clip, use_peephole } = self;
        LSTMBlockCell { forget_bias, cell_clip, use_peephole }.layer(b, operands, ICFO)
    }
}

op! {
    composite tf.BlockLSTMV2(
        seq_len_max: int64, x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T
    ) -> (i: T, cs: T, f: T, o: T, ci: T, co: T, h: T);
    attrs { cell_clip: f32 = 0.0, use_peephole: bool = false }
}

impl Composite for BlockLSTMV2 {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let &Self { cell_clip, use_peephole } = self;
        LSTMBlockCell { forget_bias: 0.0, cell_clip, use_peephole }.layer(b, operands, IFCO)
    }
}

op! {
    composite tf.GRUBlockCell(x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T) -> (r: T, u: T, c: T, h: T);
}

impl Composite for GRUBlockCell {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let (x, h_prev) = (operands[0], operands[1]);
        let sums = gates(b, [x, h_prev, operands[2], operands[4]], 2)?;
        let (r, u) = (b.apply(To::Sigmoid, &sums[..1])?, b.apply(To::Sigmoid, &sums[1..])?);
        let reset = b.apply(To::Mul, &[h_prev, r])?;
        let sum = gates(b, [x, reset, operands[3], operands[5]], 1)?;
        let c = b.apply(To::Tanh, &sum)?;
        Ok(smallvec![r, u, c, blend(b, u, h_prev, c)?])
    }
}
