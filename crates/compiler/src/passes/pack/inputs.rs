//! Moves a per-channel scale and shift of a product's input, such as a batch norm after a ReLU, into its weights
//! and a bias. The layer before then keeps its simple epilogue, and the product sees the zeros.

use ir::{Location, Op, Value};
use kernels::tile::Operation;
use ops::families::contraction::Contract;
use ops::families::elementwise::Elementwise;
use ops::{Builder, Extent, Values};
use tensor::{Result, Tensor};

use super::affine::Affine;
use super::matrix::Weights;
use crate::passes::users::Users;

/// Beside a larger product, the arithmetic on its input is not worth a further copy of the weights.
const MAX_WEIGHTS: usize = 1 << 20;

/// A shift cancels against the product once it is moved, which loses as many digits as it is large. These are the
/// limits on each shift, and on the root of the squares of what the shifts add to one column.
const MAX_SHIFT: f32 = 8.0;
const MAX_EFFECT: f64 = 16.0;

pub fn fold(b: &mut Builder, users: &Users, op: Op) -> Option<Result<Values>> {
    let (product, operands) = b.read::<Contract>(op)?;
    let weights = Weights::of(b, &product, &operands)?;
    (users[weights.constant].len() == 1 && weights.tensor.len() <= MAX_WEIGHTS).then_some(())?;
    let (source, affine) = preceding(b, users, operands[0], weights.depth)?;
    let mut sums = vec![(0.0, 0.0); weights.columns];
    let mut scaled = weights.tensor.values::<f32>().ok()?.to_vec();
    for (weight, (k, column)) in scaled.iter_mut().zip(weights.places()) {
        let term = f64::from(affine.shift[k]) * f64::from(*weight);
        sums[column] = (sums[column].0 + term, sums[column].1 + term * term);
        *weight *= affine.scale[k];
    }
    let is_accurate = sums.iter().all(|sum| sum.1.sqrt() <= MAX_EFFECT);
    (is_accurate && scaled.iter().all(|weight| weight.is_finite())).then_some(())?;

    b.location = Location::fuse(affine.ops.iter().chain([&op]).map(|&op| &b.module()[op].location));
    b.discard(weights.constant);
    let build = || {
        let bias: Vec<_> = sums.iter().map(|sum| sum.0 as f32).collect();
        let scaled = b.constant(Tensor::new(weights.tensor.shape(), &scaled)?);
        let operands = [b.op(product, &[source, scaled])?, b.constant(Tensor::new(&[bias.len()], &bias)?)];
        b.op_results(Elementwise { operation: Operation::Add }, &operands)
    };
    Some(build())
}

/// What `input` is an affine function of, if nothing else uses the steps between, and they are worth moving.
fn preceding(b: &Builder, users: &Users, input: Value, depth: usize) -> Option<(Value, Affine)> {
    use Operation::{Add, Div, Maximum, Minimum, Mul, Sub};
    let (mut source, mut count) = (input, 0);
    while let Some((Elementwise { operation }, operands)) = b.producer(source) {
        match operation {
            Add | Sub | Mul | Div if users[source].len() == 1 => count += 1,
            Maximum | Minimum => break,
            // The arithmetic joins a program that runs anyway, such as a layer norm.
            _ => return None,
        }
        source = *operands.iter().find(|&&operand| b.fact(operand).constant().is_none())?;
    }
    (count > 0 && b.fact(source).dims()?.last()?.known() == Some(depth)).then_some(())?;
    let affine = Affine::following(b, users, source, &[depth]);
    // Without a scale, nothing says that the shifted values are not far smaller than the shifts.
    let is_scaled = affine.scale.iter().any(|scale| scale.abs() != 1.0);
    let is_safe = is_scaled && affine.shift.iter().all(|shift| shift.abs() <= MAX_SHIFT);
    (is_safe && affine.ops.len() == count).then_some((source, affine))
}
