//! Runs of arithmetic with constants that have one value for each channel.

use ir::{Op, Value};
use kernels::tile::Operation;
use ops::Builder;
use ops::families::elementwise::Elementwise;
use ops::families::graph::Const;

use crate::passes::users::Users;

/// `value * scale + shift`, per channel.
pub struct Affine {
    pub scale: Vec<f32>,
    pub shift: Vec<f32>,
    /// The ops that it stands for.
    pub ops: Vec<Op>,
}

impl Affine {
    pub fn following(b: &Builder, users: &Users, mut value: Value, channels: &[usize]) -> Self {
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
