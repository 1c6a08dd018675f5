//! `pack-weights`: gives products with constant weights their packed form.
//!
//! The per-channel arithmetic that follows a product, such as a bias and a batch norm, goes into the weights
//! and one bias on the way, so the weights are copied only once.

mod affine;
mod best;
mod inputs;
mod integers;
mod matrix;

use affine::Affine;
use hashbrown::HashMap;
use ir::{Attributes, Location, Module, Op, Value};
use ops::families::contraction::Contract;
use ops::families::convolution::Convolve;
use ops::families::integer::IntegerProduct;
use ops::families::product::Packable;
use ops::families::reduction::ArgExtreme;
use ops::families::search::TopKV2;
use ops::families::transposed::ConvolveBack;
use ops::{Builder, Declaration, Mode, Values};
use tensor::{DType, Result, Tensor};

use super::users::{Users, users_in};
use super::{Context, for_each_body};

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    prepare(module, cx, &[Contract::NAME, Convolve::NAME], integers::rule(integers::product))?;
    prepare(module, cx, &[IntegerProduct::NAME], integers::rule(integers::addition))?;
    prepare(module, cx, &[TopKV2::NAME, ArgExtreme::NAME], best::rule())?;
    prepare(module, cx, &[Contract::NAME], inputs::fold)?;
    for_each_body(module, |module, body| {
        let users = users_in(module, body);
        let mut packer = Packer {
            users,
            saves_space: cx.saves_space,
            bf16: cx.bf16,
            absorbed: HashMap::new(),
            packed: HashMap::new(),
            spent: HashMap::new(),
        };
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

/// Offers a function that has ops of these names to `rule`, and drops what that leaves dead, so that it is not packed.
fn prepare(
    module: &mut Module,
    cx: &Context,
    names: &[&str],
    mut rule: impl FnMut(&mut Builder, &Users, Op) -> Option<Result<Values>>,
) -> Result<()> {
    let mut has_changed = false;
    for_each_body(module, |module, body| {
        let mut has_candidates = false;
        module.walk(body, &mut |op| has_candidates |= names.contains(&&*module[op].name));
        if !has_candidates {
            return Ok(());
        }
        let users = users_in(module, body);
        Builder::rewrite(module, body, cx.target, Mode::Verbatim, |b, op| {
            rule(b, &users, op).inspect(|_| has_changed = true).transpose()
        })
    })?;
    if has_changed { super::dce::run(module, cx) } else { Ok(()) }
}

struct Packer {
    users: Users,
    saves_space: bool,
    bf16: bool,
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
        let (mut packed, channels) = product.packed(b.fact(x), weights.shape())?;
        if self.saves_space {
            T::compact(&mut packed);
        }
        T::prune(&mut packed, weights.values().ok()?);
        if self.bf16 {
            T::round(&mut packed, b.target.isa);
        }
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
