//! Makes an [`IntegerProduct`] of an `int32` product whose operands are really bytes, and of what then scales and rounds it.

use hashbrown::{HashMap, HashSet};
use ir::{Location, Op, Value};
use kernels::tile::Operation as To;
use ops::families::contraction::Contract;
use ops::families::convolution::Convolve;
use ops::families::elementwise::Elementwise;
use ops::families::graph::Const;
use ops::families::integer::{Addition, IntegerProduct, Layer, Outcome, QuantizeRows, Rounding};
use ops::families::permute::Transpose;
use ops::families::product::Packable;
use ops::families::quantization::uniform::code_range;
use ops::{Builder, Declaration, Effects, Values};
use tensor::{DType, Result, Tensor};

use super::affine::Affine;
use crate::passes::Users;

/// Weights go through no more ops than this on their way from a constant.
const MAX_STEPS: usize = 8;

/// Gives a new op, and those that it takes over.
type Finder = fn(&mut Builder, &Users, Op) -> Option<(Result<Value>, Vec<Op>)>;

/// The ops that a product has taken over are replaced by it. All but the last are then dead.
pub fn rule(find: Finder) -> impl FnMut(&mut Builder, &Users, Op) -> Option<Result<Values>> {
    let (mut last_ops, mut inner) = (HashMap::new(), HashSet::new());
    move |b, users, op| {
        if let Some(value) = last_ops.remove(&op) {
            return Some(Ok(Values::from_slice(&[value])));
        }
        let (value, ops) = (!inner.contains(&op)).then(|| find(b, users, op)).flatten()?;
        let (&last, others) = ops.split_last()?;
        inner.extend(others.iter().copied());
        if last == op {
            return Some(value.map(|value| Values::from_slice(&[value])));
        }
        value.map(|value| last_ops.insert(last, value)).err().map(Err)
    }
}

pub fn product(b: &mut Builder, users: &Users, op: Op) -> Option<(Result<Value>, Vec<Op>)> {
    let (&[sums], &[x, weights]) = (&b.module()[op].results[..], &b.module()[op].operands[..]) else {
        return None;
    };
    let is_product = [Contract::NAME, Convolve::NAME].contains(&&*b.module()[op].name);
    (is_product && b.dtype(x) == DType::I32).then_some(())?;
    let (input, weights) = (Input::of(b, x)?, bytes(evaluated(b, weights, MAX_STEPS)?)?);
    let (layer, channels, weights) = match b.read::<Contract>(op) {
        Some((contract, _)) => {
            let (linear, channels) = contract.packed(b.fact(x), weights.shape())?;
            let order = Tensor::new(
                &[linear.order.len()],
                &Vec::from_iter(linear.order.iter().map(|&axis| axis as i64)),
            )
            .ok()?;
            let weights =
                ops::evaluate(&Transpose::DEF, &Transpose {}.write(), &[weights, order], 1, b.target)
                    .ok()?
                    .pop()?;
            (input.row_scales.is_none() || linear.rows == 1).then_some((
                Layer::Linear(linear),
                channels,
                weights,
            ))?
        }
        None => {
            let (packed, channels) = b.read::<Convolve>(op)?.0.packed(b.fact(x), weights.shape())?;
            (Layer::Convolve(packed), channels, weights)
        }
    };
    let (count, mut chain) =
        (channels.iter().product::<usize>(), Chain { b, users, ops: vec![op], value: sums });
    let (mut outcome, mut affine) = (Outcome::Sums, [vec![1.0; count], vec![0.0; count]]);
    if let Some(floats) = chain.as_floats(input.row_scales) {
        let Affine { scale, shift, ops } = Affine::following(b, users, floats.value, &channels);
        chain = ops.into_iter().fold(floats, Chain::then);
        (outcome, affine) = (Outcome::Floats, [scale, shift]);
        if let Some((codes, dtype, rounding, [factor, term])) = chain.as_codes() {
            affine[0].iter_mut().for_each(|scale| *scale *= factor);
            affine[1].iter_mut().for_each(|shift| *shift = *shift * factor + term);
            (chain, outcome) = (codes, Outcome::Codes(dtype, rounding, None));
        }
    } else if input.row_scales.is_some() {
        return None;
    }
    let ops = chain.ops;
    b.location = Location::fuse(ops.iter().map(|&op| &b.module()[op].location));
    let operands =
        [input.source, b.constant(weights), b.constant(Tensor::new(&[2, count], &affine.concat()).ok()?)];
    Some((b.op(IntegerProduct { layer, zero: input.zero, outcome, epilogue: Vec::new() }, &operands), ops))
}

/// A residual connection joins the product that gives one of its terms.
pub fn addition(b: &mut Builder, users: &Users, op: Op) -> Option<(Result<Value>, Vec<Op>)> {
    let (Elementwise { operation: To::Add }, terms) = b.read(op)? else { return None };
    let (value, [left, right]) =
        (b.module()[op].results[0], [Term::of(b, users, terms[0])?, Term::of(b, users, terms[1])?]);
    let joinable = |(own, other): (Term, Term)| {
        let (product, operands) = b.producer::<IntegerProduct>(own.codes).filter(|_| own.is_alone)?;
        let Outcome::Codes(_, rounding, None) = product.outcome else { return None };
        (b.fact(own.codes).dims()? == b.fact(other.codes).dims()?)
            .then_some((own, other, product, operands, rounding))
    };
    let (own, other, product, mut operands, first) =
        [(right, left), (left, right)].into_iter().find_map(joinable)?;
    let (chain, dtype, rounding, [factor, term]) =
        Chain { b, users, ops: vec![op], value }.as_codes().filter(|found| found.2.floors == first.floors)?;
    let (is_signed, bias) =
        (b.dtype(other.codes).storage() == DType::I8, (own.shift + other.shift) * factor + term);
    let (ops, addition) = (
        chain.ops,
        Addition { scales: [own.scale * factor, other.scale * factor], is_signed, bias, rounding },
    );
    b.location = Location::fuse(
        b.module().defining_op(own.codes).iter().chain(&ops).map(|&op| &b.module()[op].location),
    );
    operands.push(other.codes);
    Some((
        b.op(IntegerProduct { outcome: Outcome::Codes(dtype, first, Some(addition)), ..product }, &operands),
        ops,
    ))
}

/// `codes * scale + shift`.
#[derive(Clone, Copy)]
struct Term {
    codes: Value,
    scale: f32,
    shift: f32,
    /// Whether nothing else uses the codes, or a step from them.
    is_alone: bool,
}

impl Term {
    fn of(b: &Builder, users: &Users, value: Value) -> Option<Self> {
        let mut term = Self { codes: value, scale: 1.0, shift: 0.0, is_alone: users[value].len() == 1 };
        for _ in 0..MAX_STEPS {
            let (Elementwise { operation }, operands) = b.producer(term.codes)?;
            (term.codes, term.is_alone) = (operands[0], term.is_alone && users[operands[0]].len() == 1);
            match (operation, operands.get(1).and_then(|&other| scalar(b, other))) {
                (To::Cast(DType::F32), _) => return is_byte(b.dtype(term.codes)).then_some(term),
                (To::Mul, Some(factor)) => term.scale *= factor,
                (To::Add, Some(other)) => term.shift += term.scale * other,
                (To::Sub, Some(other)) => term.shift -= term.scale * other,
                _ => return None,
            }
        }
        None
    }
}

fn scalar(b: &Builder, value: Value) -> Option<f32> {
    let constant = Some(b.producer::<Const>(value)?.0.value).filter(|constant| constant.rank() == 0)?;
    Some(constant.values::<f32>().ok()?[0]).filter(|value| value.is_finite())
}

/// What the left operand is made of.
struct Input {
    source: Value,
    zero: i64,
    /// If `source` has floats, the scales that their rows get.
    row_scales: Option<Value>,
}

impl Input {
    fn of(b: &Builder, x: Value) -> Option<Self> {
        if let Some((_, source)) = b.producer::<QuantizeRows>(x) {
            return Some(Self {
                source: source[0],
                zero: 0,
                row_scales: Some(b.module()[b.module().defining_op(x)?].results[1]),
            });
        }
        let (Elementwise { operation }, operands) = b.producer(x)?;
        match (operation, &operands[..]) {
            (To::Cast(_), &[source]) if is_byte(b.dtype(source)) => {
                Some(Self { source, zero: 0, row_scales: None })
            }
            (To::Sub, &[codes, zero]) => {
                let (input, zero) = (
                    Self::of(b, codes)?,
                    Some(b.fact(zero)).filter(|zero| zero.rank() == Some(0))?.integer()?,
                );
                let fits = input.zero == 0
                    && input.row_scales.is_none()
                    && code_range(b.dtype(input.source)).contains(&zero);
                fits.then_some(Self { zero, ..input })
            }
            _ => None,
        }
    }
}

fn is_byte(dtype: DType) -> bool {
    matches!(dtype.storage(), DType::I8 | DType::U8)
}

/// The value of large weights, which constant folding has left as bytes.
fn evaluated(b: &Builder, value: Value, steps: usize) -> Option<Tensor> {
    if let Some(constant) = b.fact(value).constant() {
        return Some(constant.clone());
    }
    let (data, steps) = (&b.module()[b.module().defining_op(value)?], steps.checked_sub(1)?);
    let def = ops::find(&data.name)
        .filter(|def| def.effects == Effects::Pure && data.results.len() == 1 && data.operands.len() <= 2)?;
    let operands =
        data.operands.iter().map(|&operand| evaluated(b, operand, steps)).collect::<Option<Vec<_>>>()?;
    ops::evaluate(def, &data.attributes, &operands, 1, b.target).ok()?.pop()
}

/// In the narrowest type that the kernels take, if they are differences of bytes.
fn bytes(weights: Tensor) -> Option<Tensor> {
    let values = weights.values::<i32>().ok().filter(|values| !values.is_empty())?;
    let (low, high) = values.iter().fold((0, 0), |(low, high), &value| (value.min(low), value.max(high)));
    match (low, high) {
        (-128.., ..=127) => {
            Tensor::new(weights.shape(), &Vec::from_iter(values.iter().map(|&value| value as i8))).ok()
        }
        (-255.., ..=255) => {
            Tensor::new(weights.shape(), &Vec::from_iter(values.iter().map(|&value| value as i16))).ok()
        }
        _ => None,
    }
}

/// The product and elementwise ops after it, each of which alone uses the one before.
#[derive(Clone)]
struct Chain<'a, 'm> {
    b: &'a Builder<'m>,
    users: &'a Users,
    ops: Vec<Op>,
    value: Value,
}

impl Chain<'_, '_> {
    fn then(mut self, op: Op) -> Self {
        self.ops.push(op);
        Self { value: self.b.module()[op].results[0], ..self }
    }

    /// The longer chain, its last operation, and any other operand of that. Only the first may be the chain's.
    fn next(&self) -> Option<(Self, To, Option<Value>)> {
        let [user] = self.users[self.value][..] else { return None };
        let (Elementwise { operation }, operands) = self.b.read(user)?;
        (operands[0] == self.value && operands.len() <= 2)
            .then(|| (self.clone().then(user), operation, operands.get(1).copied()))
    }

    fn as_floats(&self, row_scales: Option<Value>) -> Option<Self> {
        let floats = match self.next()? {
            (chain, To::Cast(DType::F32), _) => chain,
            (chain, To::Cast(dtype), _) if dtype.storage() == DType::I32 => {
                return chain.as_floats(row_scales);
            }
            _ => return None,
        };
        let Some(scales) = row_scales else { return Some(floats) };
        // The ops ahead still name the results of the op that quantizes, which has been kept as it was.
        floats
            .next()
            .filter(|(_, operation, other)| *operation == To::Mul && *other == Some(scales))
            .map(|(chain, ..)| chain)
    }

    /// Follows steps with scalars up to a cast to bytes. The factor and the term come before the clamp.
    fn as_codes(&self) -> Option<(Self, DType, Rounding, [f32; 2])> {
        let (mut chain, mut map, mut range) = (self.clone(), [1.0, 0.0], [f32::NEG_INFINITY, f32::INFINITY]);
        let (mut floors, mut offset) = (None, 0.0);
        loop {
            let (operation, other);
            (chain, operation, other) = chain.next()?;
            let scalar = other.map_or(Some(0.0), |other| scalar(self.b, other));
            let scalar = scalar.filter(|scalar| floors.is_none() || scalar.fract() == 0.0)?;
            match (operation, floors) {
                (To::Maximum, _) => range = range.map(|end| end.max(scalar - offset)),
                (To::Minimum, _) => range = range.map(|end| end.min(scalar - offset)),
                (To::Add, None) => (map[1], range) = (map[1] + scalar, range.map(|end| end + scalar)),
                (To::Mul | To::Div, None) if scalar > 0.0 => {
                    let factor = if operation == To::Mul { scalar } else { scalar.recip() };
                    (map, range) = (map.map(|x| x * factor), range.map(|end| end * factor));
                }
                (To::Round | To::Floor, None) => floors = Some(operation == To::Floor),
                (To::Add, Some(_)) => offset += scalar,
                (To::Cast(dtype), Some(floors)) if is_byte(dtype) && offset.abs() <= 256.0 => {
                    let [low, high] = [*code_range(dtype).start(), *code_range(dtype).end()]
                        .map(|code| code as f32 - offset);
                    let rounding = Rounding {
                        range: range.map(|end| end.clamp(low, high)),
                        floors,
                        offset: offset as i32,
                    };
                    return map.iter().all(|x| x.is_finite()).then_some((chain, dtype, rounding, map));
                }
                _ => return None,
            }
        }
    }
}
