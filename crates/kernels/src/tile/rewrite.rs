//! Rewrites of `f32` steps that are faster and change no more than the rounding.

use tensor::DType;

use super::Operation::{self, Add, Mul, Sub};
use super::{Program, Step};

/// Gives a program with the same inputs and output. The steps that it replaces stay, unused.
pub fn rewrite(program: &Program, types: &[DType]) -> Program {
    let mut result = Program { inputs: program.inputs.clone(), steps: Vec::new() };
    let mut values: Vec<_> = (0..program.inputs.len()).collect();
    for step in &program.steps {
        let is_f32 = types[values.len()] == DType::F32;
        values.push(match step {
            Step::Constant(..) => result.push(step.clone()),
            Step::Apply(operation, operands) => {
                let operands: Vec<_> = operands.iter().map(|&operand| values[operand]).collect();
                let better = match (*operation, &operands[..]) {
                    (Add, &[a, b]) if is_f32 => result.factor(a, b).or_else(|| result.factor(b, a)),
                    (Operation::Div, &[a, b]) if is_f32 => result.invert_softmax_sum(a, b),
                    _ => None,
                };
                better.unwrap_or_else(|| result.apply(*operation, &operands))
            }
        });
    }
    result
}

impl Program {
    fn push(&mut self, step: Step) -> usize {
        self.steps.push(step);
        self.inputs.len() + self.steps.len() - 1
    }

    fn apply(&mut self, operation: Operation, operands: &[usize]) -> usize {
        self.push(Step::Apply(operation, operands.into()))
    }

    /// The step that computes a value, unless it is an input or a constant.
    fn source(&self, value: usize) -> Option<(Operation, &[usize])> {
        match &self.steps[value.checked_sub(self.inputs.len())?] {
            Step::Apply(operation, operands) => Some((*operation, operands)),
            Step::Constant(..) => None,
        }
    }

    /// The operands of a sum or a product, in both orders.
    fn commuted(&self, value: usize, operation: Operation) -> Vec<[usize; 2]> {
        match self.source(value) {
            Some((found, &[a, b])) if found == operation => vec![[a, b], [b, a]],
            _ => Vec::new(),
        }
    }

    /// The `x`, if this is `x * sigmoid(x)`.
    pub(super) fn swish_operand(&self, operation: Operation, operands: &[usize]) -> Option<usize> {
        let (Mul, &[a, b]) = (operation, operands) else { return None };
        let is_gate = |&(x, gate): &(usize, usize)| self.source(gate) == Some((Operation::Sigmoid, &[x][..]));
        [(a, b), (b, a)].into_iter().find(is_gate).map(|(x, _)| x)
    }

    fn follows_reduction(&self, value: usize) -> bool {
        let mut follows = vec![false; self.inputs.len()];
        for value in self.inputs.len()..=value {
            follows.push(self.source(value).is_some_and(|(operation, operands)| {
                operation.is_row_reduction() || operands.iter().any(|&operand| follows[operand])
            }));
        }
        follows[value]
    }

    /// Turns `x k + (b ± m k)` into `(x ± m) k + b`. Normalization layers are written the first way, which
    /// suits a constant `k`. One that comes from each row's statistics would go through memory twice.
    fn factor(&mut self, product: usize, offset: usize) -> Option<usize> {
        let mut offsets: Vec<_> = self.commuted(offset, Add).into_iter().map(|terms| (Add, terms)).collect();
        if let Some((Sub, &[b, shift])) = self.source(offset) {
            offsets.push((Sub, [b, shift]));
        }
        let ([x, k], sign, b, m) = self.commuted(product, Mul).into_iter().find_map(|[x, k]| {
            offsets.iter().find_map(|&(sign, [b, shift])| {
                let [m, _] = self.commuted(shift, Mul).into_iter().find(|factors| factors[1] == k)?;
                self.follows_reduction(k).then_some(([x, k], sign, b, m))
            })
        })?;
        let mut result = self.apply(sign, &[x, m]);
        // Applied in turn, a factor per row and one per column need no product of their own.
        for factor in self.commuted(k, Mul).first().map_or(vec![k], |factors| factors.to_vec()) {
            result = self.apply(Mul, &[result, factor]);
        }
        Some(self.apply(Add, &[result, b]))
    }

    /// Multiplies by the reciprocal of a softmax's sum, as TensorFlow's own kernel does.
    fn invert_softmax_sum(&mut self, dividend: usize, divisor: usize) -> Option<usize> {
        let Some((Operation::RowSum, &[terms])) = self.source(divisor) else { return None };
        matches!(self.source(terms)?, (Operation::Exp, _)).then(|| {
            let reciprocal = self.apply(Operation::Reciprocal, &[divisor]);
            self.apply(Mul, &[dividend, reciprocal])
        })
    }
}
