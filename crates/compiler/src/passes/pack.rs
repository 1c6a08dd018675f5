//! `pack-weights`: gives products with constant weights their packed form.
//!
//! The per-channel arithmetic that follows a product, such as a bias and a batch norm, goes into the weights
//! and one bias on the way, so the weights are copied only once.

use hashbrown::HashMap;
use ir::{Attributes, Location, Module, Op, Value};
use kernels::tile::Operation;
use ops::families::contraction::Contract;
use ops::families::convolution::Convolve;
use ops::families::elementwise::Elementwise;
use ops::families::graph::Const;
use ops::families::product::Packable;
use ops::families::transposed::ConvolveBack;
use ops::{Builder, Declaration, Mode, Values};
use tensor::{DType, Result, Tensor};

use super::users::{Users, users_in};
use super::{Context, for_each_body};

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    for_each_body(module, |module, body| {
        let users = users_in(module, body);
        let mut packer =
            Packer { users, absorbed: HashMap::new(), packed: HashMap::new(), spent: HashMap::new() };
        Builder::rewrite(module, body, cx.target, Mode::Verbatim, |b, op| {
            let replacement = match packer.absorbed.remove(&op) {
                None => (packer.pack::<Contract>(b, op))
                    .or_else(|| packer.pack::<Convolve>(b, op))
                    .or_else(|| packer.pack::<ConvolveBack>(b, op))
                    .transpose()?,
                product => product,
            };
            Ok(replacement.map(|value| Values::from_slice(&[value])))
        })
    })
}

struct Packer {
    users: Users,
    /// The packed product that already holds the work of each of these ops.
    absorbed: HashMap<Op, Value>,
    /// Weights, layout and scale. An unrolled recurrence uses the same ones at every step.
    packed: HashMap<(Value, Attributes, Option<Tensor>), Value>,
    /// How many uses of each constant have been packed.
    spent: HashMap<Value, usize>,
}

impl Packer {
    fn pack<T: Packable>(&mut self, b: &mut Builder, op: Op) -> Option<Result<Value>> {
        let (product, operands) = b.read::<T>(op)?;
        let (&[x, constant], others) = operands.split_first_chunk()?;
        let result = *b.module()[op].results.first()?;
        let weights = b.fact(constant).constant().filter(|weights| weights.dtype() == DType::F32)?.clone();
        let (packed, channels) = product.packed(b.fact(x), weights.shape())?;
        let affine = Affine::following(b, &self.users, result, &channels);
        b.location = Location::fuse([op].iter().chain(&affine.ops).map(|&op| &b.module()[op].location));

        let build = || {
            let scale = affine.scale.iter().any(|&scale| scale != 1.0).then_some(&affine.scale[..]);
            let key =
                (constant, packed.write(), scale.map(|scale| Tensor::new(&channels, scale)).transpose()?);
            let packed_weights = match self.packed.get(&key) {
                Some(&value) => value,
                None => b.constant(product.pack(&packed, &weights, scale, b.target)?),
            };
            self.packed.insert(key, packed_weights);
            // Freeing as we go keeps the peak near one copy of the weights.
            let spent = self.spent.entry(constant).or_default();
            *spent += 1;
            if *spent == self.users[constant].len() {
                b.discard(constant);
            }
            let bias = b.constant(Tensor::new(&channels, &affine.shift)?);
            let value = b.op(packed, &[&[x, packed_weights, bias], others].concat())?;
            self.absorbed.extend(affine.ops.iter().map(|&op| (op, value)));
            Ok(value)
        };
        Some(build())
    }
}

/// `product * scale + shift`, per channel.
struct Affine {
    scale: Vec<f32>,
    shift: Vec<f32>,
    /// The ops that it stands for.
    ops: Vec<Op>,
}

impl Affine {
    fn following(b: &Builder, users: &Users, mut value: Value, channels: &[usize]) -> Self {
        let count = channels.iter().product();
        let mut affine = Self { scale: vec![1.0; count], shift: vec![0.0; count], ops: Vec::new() };
        while let [user] = users[value][..]
            && let Some((scale, shift)) = affine.then(b, user, value, channels)
        {
            (affine.scale, affine.shift) = (scale, shift);
            affine.ops.push(user);
            value = b.module()[user].results[0];
        }
        affine
    }

    /// The scale and the shift after `user` has been applied to `value`, if the result is still affine.
    fn then(&self, b: &Builder, user: Op, value: Value, channels: &[usize]) -> Option<(Vec<f32>, Vec<f32>)> {
        let (Elementwise { operation }, operands) = b.read(user)?;
        let (other, is_left) = match operands[..] {
            [left, right] if left == value => (right, true),
            [left, _] => (left, false),
            _ => return None,
        };
        let step: fn(f32, f32, f32) -> (f32, f32) = match (operation, is_left) {
            (Operation::Add, _) => |scale, shift, term| (scale, shift + term),
            (Operation::Sub, true) => |scale, shift, term| (scale, shift - term),
            (Operation::Sub, false) => |scale, shift, term| (-scale, term - shift),
            (Operation::Mul, _) => |scale, shift, factor| (scale * factor, shift * factor),
            (Operation::Div, true) => |scale, shift, divisor| (scale / divisor, shift / divisor),
            _ => return None,
        };
        let constant = b.producer::<Const>(other)?.0.value;
        let rank = b.module()[value].ty.shape()?.dims()?.len();
        let is_per_channel =
            constant.len() == 1 || without_leading_ones(constant.shape()) == without_leading_ones(channels);
        (is_per_channel && constant.rank() <= rank).then_some(())?;
        let terms = constant.values::<f32>().ok()?.iter().cycle();
        let next: (Vec<_>, Vec<_>) = self
            .scale
            .iter()
            .zip(&self.shift)
            .zip(terms)
            .map(|((&scale, &shift), &term)| step(scale, shift, term))
            .unzip();
        // An infinite scale would meet zeros among the weights and the inputs, and give NaN.
        next.0.iter().chain(&next.1).all(|number| number.is_finite()).then_some(next)
    }
}

fn without_leading_ones(shape: &[usize]) -> &[usize] {
    &shape[shape.iter().take_while(|&&dim| dim == 1).count()..]
}
