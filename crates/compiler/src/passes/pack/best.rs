//! Joins a top-k or an argmax with the product that feeds it, where that has very many columns.

use hashbrown::HashMap;
use ir::{Location, Op, Value};
use kernels::gemm::best;
use kernels::tile::{Operation, Step};
use ops::families::contraction::Contract;
use ops::families::elementwise::{Elementwise, constant_step};
use ops::families::reduction::ArgExtreme;
use ops::families::search::{BestColumns, TopKV2};
use ops::{Builder, Values};
use tensor::{DType, Result, Tensor};

use super::affine::Affine;
use super::matrix::Weights;
use crate::passes::users::Users;

/// Longer activations stay apart from their product.
const MAX_OPS: usize = 16;

/// The operands `weights`, `sketch` and `bias`, by the constant, whether it is transposed, its scale and its shift.
type Prepared = HashMap<(Value, bool, [Tensor; 2]), Option<[Value; 3]>>;

pub fn rule() -> impl FnMut(&mut Builder, &Users, Op) -> Option<Result<Values>> {
    let mut prepared = Prepared::new();
    move |b, users, op| Ranking::find(b, users, op)?.build(b, &mut prepared).transpose()
}

struct Ranking {
    op: BestColumns,
    x: Value,
    k: Option<Value>,
    /// The value of `k`, or 1 if that is not known.
    count: usize,
    weights: Weights,
    affine: Affine,
    location: Location,
}

impl Ranking {
    fn find(b: &Builder, users: &Users, op: Op) -> Option<Self> {
        let (operands, index_type, is_argmax) = match b.read::<TopKV2>(op) {
            Some((top, operands)) => top.sorted.then_some((operands, top.index_type, false))?,
            None => (b.read::<ArgExtreme>(op).filter(|read| read.0.largest)?.1, DType::I64, true),
        };
        let (mut product, mut ops) = (operands[0], vec![op]);
        while let Some((_, operands)) = b.producer::<Elementwise>(product).filter(|_| ops.len() < MAX_OPS) {
            (users[product].len() == 1).then_some(())?;
            ops.push(b.module().defining_op(product)?);
            product = *operands.iter().find(|&&operand| b.fact(operand).constant().is_none())?;
        }
        ops.push(b.module().defining_op(product).filter(|_| users[product].len() == 1)?);
        ops.reverse();
        let (contract, factors) = b.read::<Contract>(ops[0])?;
        let weights = Weights::of(b, &contract, &factors)?;
        let (rank, second) = (weights.input_rank, b.fact(operands[1]));
        let k = if is_argmax {
            let is_scalar = second.rank() == Some(0);
            second
                .integer()
                .filter(|&axis| is_scalar && (axis == -1 || axis == rank as i64 - 1))
                .and(Some(1))?
        } else {
            second.integer().map_or(Some(1), |k| usize::try_from(k).ok())?
        };
        best::pays(weights.depth, weights.columns, k).then_some(())?;

        let affine = Affine::following(b, users, product, &[weights.columns]);
        let mut steps = vec![Step::Apply(Operation::Add, vec![0, 1])];
        for &op in &ops[1 + affine.ops.len()..ops.len() - 1] {
            push_rising(b, op, &mut steps)?;
        }
        Some(Self {
            op: BestColumns { rank, steps, is_argmax, index_type },
            x: factors[0],
            k: (!is_argmax).then_some(operands[1]),
            count: k,
            weights,
            affine,
            location: Location::fuse(ops.iter().map(|&op| &b.module()[op].location)),
        })
    }

    fn build(self, b: &mut Builder, prepared: &mut Prepared) -> Result<Option<Values>> {
        let (weights, affine) = (&self.weights, &self.affine);
        let [scale, bias] = [&affine.scale, &affine.shift].map(|values| Tensor::new(&[values.len()], values));
        let (scale, bias) = (scale?, bias?);
        let key = (weights.constant, weights.is_transposed, [scale, bias.clone()]);
        if !prepared.contains_key(&key) {
            let by_column = weights.by_column(&affine.scale, b.target)?;
            let sketch = BestColumns::sketch(&by_column, &affine.shift, self.count, b.target)?;
            prepared.insert(
                key.clone(),
                sketch.map(|sketch| [by_column, sketch, bias].map(|value| b.constant(value))),
            );
        }
        let Some([weights, sketch, bias]) = prepared[&key] else { return Ok(None) };
        let k = self.k.unwrap_or_else(|| b.integer(1));
        b.location = self.location;
        let results = b.op_results(self.op, &[self.x, weights, sketch, bias, k])?;
        Ok(Some(results[usize::from(self.k.is_none())..].into()))
    }
}

/// Applies `op` to the last of `steps`, if it never turns a higher number into a lower one, or one into NaN.
fn push_rising(b: &Builder, op: Op, steps: &mut Vec<Step>) -> Option<()> {
    use Operation::{Add, Div, Exp, Maximum, Minimum, Mul, Sigmoid, Sub, Tanh};
    let (Elementwise { operation }, operands) = b.read(op)?;
    let last = steps.len() + 1;
    if matches!(operation, Exp | Sigmoid | Tanh) {
        steps.push(Step::Apply(operation, vec![last]));
        return Some(());
    }
    let (at, constant) =
        operands.iter().enumerate().find_map(|(at, &value)| Some((at, b.fact(value).constant()?)))?;
    let number = *constant.values::<f32>().ok()?.first().filter(|number| number.is_finite())?;
    let is_rising = match (operation, at) {
        (Add | Maximum | Minimum, _) | (Sub, 1) => true,
        (Mul, _) | (Div, 1) => number > 0.0,
        _ => false,
    };
    steps.extend([
        constant_step(constant).filter(|_| is_rising)?,
        Step::Apply(operation, vec![last, last + 1]),
    ]);
    Some(())
}
