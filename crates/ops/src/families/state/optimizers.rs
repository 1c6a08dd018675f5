//! The optimizers' update steps, each as reads, arithmetic and assignments.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use ir::Value;
use kernels::tile::Operation as To;
use smallvec::{SmallVec, smallvec};
use tensor::{PartialShape, Result};

use super::scatter::{Combine, Indexing, ScatterVariable};
use super::variables::{overwrite, read};
use crate::families::gather::Gather;
use crate::families::shape::{Conform, EnsureShape};
use crate::{Builder, Composite, Values};

enum Node {
    Given(Value),
    Number(f64),
    Apply(To, SmallVec<[usize; 3]>),
}

/// A value in a formula, which is written with operators first and built afterwards.
#[derive(Clone, Copy)]
struct Term<'f> {
    formula: &'f RefCell<Vec<Node>>,
    index: usize,
}

impl<'f> Term<'f> {
    fn new(formula: &'f RefCell<Vec<Node>>, node: Node) -> Self {
        let mut nodes = formula.borrow_mut();
        nodes.push(node);
        Self { formula, index: nodes.len() - 1 }
    }

    fn number(self, number: f64) -> Self {
        Self::new(self.formula, Node::Number(number))
    }

    fn apply(self, operation: To, others: &[Self]) -> Self {
        let operands = [self].iter().chain(others).map(|term| term.index).collect();
        Self::new(self.formula, Node::Apply(operation, operands))
    }

    fn sqrt(self) -> Self {
        self.apply(To::Sqrt, &[])
    }

    fn sign(self) -> Self {
        self.apply(To::Sign, &[])
    }

    fn abs(self) -> Self {
        self.apply(To::Abs, &[])
    }

    fn max(self, other: Self) -> Self {
        self.apply(To::Maximum, &[other])
    }

    fn complement(self) -> Self {
        self.number(1.0) - self
    }

    /// A moving average that keeps the share `decay` of itself.
    fn towards(self, new: Self, decay: Self) -> Self {
        self + (new - self) * decay.complement()
    }

    /// Moved towards zero by `amount`, if that is positive, and no further.
    fn shrunk(self, amount: Self) -> Self {
        let zero = self.number(0.0);
        self.sign() * (self.abs() - amount.max(zero)).max(zero)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait for Term<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.apply(To::$trait, &[other])
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(To::Neg, &[])
    }
}

/// Gives the variables' new values from the operands.
type Formula = dyn for<'f> Fn(&[Term<'f>]) -> Vec<Term<'f>>;

/// An optimizer's operands are its variables, then scalars with the gradient somewhere among them.
struct Step {
    variables: usize,
    gradient: usize,
    formula: Box<Formula>,
}

impl Step {
    /// A sparse step changes only the rows whose indices follow the gradient.
    fn build(&self, b: &mut Builder, operands: &[Value], is_sparse: bool) -> Result<()> {
        let mut operands = operands.to_vec();
        let rows = is_sparse.then(|| operands.remove(self.gradient + 1));
        let (gradient, dtype) = (operands[self.gradient], b.dtype(operands[self.gradient]));
        let (formula, mut terms) = (RefCell::default(), Vec::new());
        for (at, &operand) in operands.iter().enumerate() {
            let value = if at < self.variables {
                let whole = read(b, operand, dtype)?;
                let part = rows.map_or(Ok(whole), |rows| b.op(Gather {}, &[whole, rows]))?;
                b.op(Conform::same(), &[part, gradient])?
            } else if at == self.gradient {
                operand
            } else {
                let scalar = b.op(EnsureShape { shape: PartialShape::known(&[]) }, &[operand])?;
                b.cast(scalar, dtype)?
            };
            terms.push(Term::new(&formula, Node::Given(value)));
        }
        let (updated, mut values) = ((self.formula)(&terms), Vec::new());
        for node in formula.borrow().iter() {
            values.push(match node {
                Node::Given(value) => *value,
                Node::Number(number) => b.scalar_like(gradient, *number)?,
                Node::Apply(operation, operands) => {
                    b.apply(*operation, &Values::from_iter(operands.iter().map(|&index| values[index])))?
                }
            });
        }
        for (&handle, term) in operands.iter().zip(updated) {
            let scatter = ScatterVariable { combine: Combine::Update, indexing: Indexing::DistinctRows };
            match rows {
                Some(rows) => b.op_results(scatter, &[handle, rows, values[term.index]])?,
                None => overwrite(b, handle, values[term.index])?,
            };
        }
        Ok(())
    }
}

/// Declares each optimizer's ops: those on resources and, after a bar, on references.
macro_rules! optimizers {
    ($(dense $dense:tt $(sparse $sparse:tt)? of $operands:tt $flags:tt => $formula:expr;)*) => {$(
        optimizers!(@forms $dense [] $operands $flags $formula);
        optimizers!(@forms [$($sparse)?] [indices] $operands $flags $formula);
    )*};
    (@forms [] $($rest:tt)*) => {};
    (@forms [$forms:tt] $($rest:tt)*) => { optimizers!(@forms $forms $($rest)*); };
    (@forms ($resource:ident $(| $reference:ident)?) $indices:tt $operands:tt $flags:tt $formula:expr) => {
        optimizers!(@op $resource resource () 0 $indices $operands $flags $formula);
        $(optimizers!(@op $reference (ref T) (out: (ref T)) 1 $indices $operands $flags $formula);)?
    };
    (
        @op $name:ident $kind:tt $outputs:tt $results:literal [$($indices:ident)?]
        ($($variable:ident),*; $($before:ident),*; $gradient:ident; $($after:ident: $type:ident),*)
        { $($flag:ident = $default:literal),* } $formula:expr
    ) => {
        op! {
            composite tf.$name(
                $($variable: $kind,)* $($before: T,)* $gradient: T, $($indices: Tindices,)? $($after: $type),*
            ) -> $outputs;
            attrs { $($flag: bool = $default),* }
            hints { use_locking }
            effects: Write;
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let Self { $($flag),* } = *self;
                let step = Step {
                    variables: [$(stringify!($variable)),*].len(),
                    gradient: [$(stringify!($variable),)* $(stringify!($before)),*].len(),
                    formula: Box::new(move |terms| {
                        let &[$($variable,)* $($before,)* $gradient, $($after),*] = terms else {
                            return Vec::new();
                        };
                        $formula.into()
                    }),
                };
                step.build(b, operands, !concat!($(stringify!($indices))?).is_empty())?;
                Ok(smallvec![operands[0]; $results])
            }
        }
    };
}

fn proximal<'f>([var, rate, l1, l2, grad]: [Term<'f>; 5]) -> Term<'f> {
    (var - grad * rate).shrunk(rate * l1) / (var.number(1.0) + l2 * rate)
}

/// `pull` is the gradient, with any shrinkage.
fn ftrl<'f>(
    [var, accum, linear, grad, pull, lr, l1, l2, power]: [Term<'f>; 9],
    by_lr: bool,
) -> [Term<'f>; 3] {
    let (new_accum, raised) = (accum + grad * grad, |x: Term<'f>| x.apply(To::Pow, &[-power]));
    let (growth, l2) = (raised(new_accum) - raised(accum), l2 + l2);
    let (linear, l1, quadratic) = match by_lr {
        true => (linear + (pull * lr - growth * var), l1 * lr, raised(new_accum) + l2 * lr),
        false => (linear + (pull - growth / lr * var), l1, raised(new_accum) / lr + l2),
    };
    let moved = (l1 * linear.sign() - linear) / quadratic;
    [linear.abs().apply(To::Greater, &[l1]).apply(To::Select, &[moved, var.number(0.0)]), new_accum, linear]
}

optimizers! {
    dense (ResourceApplyGradientDescent | ApplyGradientDescent)
    of (var; alpha; delta;) {} => [var - delta * alpha];

    dense (ResourceApplyProximalGradientDescent | ApplyProximalGradientDescent)
    sparse (ResourceSparseApplyProximalGradientDescent | SparseApplyProximalGradientDescent)
    of (var; alpha, l1, l2; delta;) {} => [proximal([var, alpha, l1, l2, delta])];

    dense (ResourceApplyMomentum | ApplyMomentum) sparse (ResourceSparseApplyMomentum | SparseApplyMomentum)
    of (var, accum; lr; grad; momentum: T) { use_nesterov = false } => {
        let accum = accum * momentum + grad;
        [var - if use_nesterov { grad * lr + accum * momentum * lr } else { accum * lr }, accum]
    };

    dense (ResourceApplyKerasMomentum) sparse (ResourceSparseApplyKerasMomentum)
    of (var, accum; lr; grad; momentum: T) { use_nesterov = false } => {
        let accum = accum * momentum - grad * lr;
        [var + if use_nesterov { accum * momentum - grad * lr } else { accum }, accum]
    };

    dense (ResourceApplyAdagrad | ApplyAdagrad) sparse (ResourceSparseApplyAdagrad | SparseApplyAdagrad)
    of (var, accum; lr; grad;) { update_slots = true } => {
        let accum = if update_slots { accum + grad * grad } else { accum };
        [var - grad * lr / accum.sqrt(), accum]
    };

    dense (ResourceApplyAdagradV2 | ApplyAdagradV2)
    sparse (ResourceSparseApplyAdagradV2 | SparseApplyAdagradV2)
    of (var, accum; lr, epsilon; grad;) { update_slots = true } => {
        let accum = if update_slots { accum + grad * grad } else { accum };
        [var - grad * lr / (accum.sqrt() + epsilon), accum]
    };

    dense (ResourceApplyProximalAdagrad | ApplyProximalAdagrad)
    sparse (ResourceSparseApplyProximalAdagrad | SparseApplyProximalAdagrad)
    of (var, accum; lr, l1, l2; grad;) {} => {
        let accum = accum + grad * grad;
        [proximal([var, lr / accum.sqrt(), l1, l2, grad]), accum]
    };

    dense (ResourceApplyAdagradDA | ApplyAdagradDA)
    sparse (ResourceSparseApplyAdagradDA | SparseApplyAdagradDA)
    of (_var, sum, squares;; grad; lr: T, l1: T, l2: T, global_step: int64) {} => {
        let (sum, squares) = (sum + grad, squares + grad * grad);
        [-lr * sum.shrunk(global_step * l1) / (l2 * global_step * lr + squares.sqrt()), sum, squares]
    };

    dense (ResourceApplyAdadelta | ApplyAdadelta) sparse (ResourceSparseApplyAdadelta | SparseApplyAdadelta)
    of (var, accum, accum_update; lr, rho, epsilon; grad;) {} => {
        let accum = accum.towards(grad * grad, rho);
        let update = (accum_update + epsilon).sqrt() / (accum + epsilon).sqrt() * grad;
        [var - update * lr, accum, accum_update.towards(update * update, rho)]
    };

    dense (ResourceApplyFtrl | ApplyFtrl) sparse (ResourceSparseApplyFtrl | SparseApplyFtrl)
    of (var, accum, linear;; grad; lr: T, l1: T, l2: T, lr_power: T) { multiply_linear_by_lr = false }
        => ftrl([var, accum, linear, grad, grad, lr, l1, l2, lr_power], multiply_linear_by_lr);

    dense (ResourceApplyFtrlV2 | ApplyFtrlV2) sparse (ResourceSparseApplyFtrlV2 | SparseApplyFtrlV2)
    of (var, accum, linear;; grad; lr: T, l1: T, l2: T, l2_shrinkage: T, lr_power: T)
    { multiply_linear_by_lr = false } => {
        let pull = grad + (l2_shrinkage + l2_shrinkage) * var;
        ftrl([var, accum, linear, grad, pull, lr, l1, l2, lr_power], multiply_linear_by_lr)
    };

    dense (ResourceApplyRMSProp | ApplyRMSProp) sparse (ResourceSparseApplyRMSProp | SparseApplyRMSProp)
    of (var, ms, mom; lr, rho, momentum, epsilon; grad;) {} => {
        let ms = ms.towards(grad * grad, rho);
        let mom = mom * momentum + grad * lr / (ms + epsilon).sqrt();
        [var - mom, ms, mom]
    };

    dense (ResourceApplyCenteredRMSProp | ApplyCenteredRMSProp)
    sparse (ResourceSparseApplyCenteredRMSProp | SparseApplyCenteredRMSProp)
    of (var, mg, ms, mom; lr, rho, momentum, epsilon; grad;) {} => {
        let (mg, ms) = (mg.towards(grad, rho), ms.towards(grad * grad, rho));
        let mom = mom * momentum + grad * lr / (ms - mg * mg + epsilon).sqrt();
        [var - mom, mg, ms, mom]
    };

    dense (ResourceApplyAdam | ApplyAdam)
    of (var, m, v; beta1_power, beta2_power, lr, beta1, beta2, epsilon; grad;) { use_nesterov = false } => {
        let alpha = lr * beta2_power.complement().sqrt() / beta1_power.complement();
        let (m, v) = (m.towards(grad, beta1), v.towards(grad * grad, beta2));
        let direction = if use_nesterov { m.towards(grad, beta1) } else { m };
        [var - direction * alpha / (v.sqrt() + epsilon), m, v]
    };

    dense (ResourceApplyAdamWithAmsgrad)
    of (var, m, v, vhat; beta1_power, beta2_power, lr, beta1, beta2, epsilon; grad;) {} => {
        let alpha = lr * beta2_power.complement().sqrt() / beta1_power.complement();
        let (m, v) = (m.towards(grad, beta1), v.towards(grad * grad, beta2));
        let vhat = vhat.max(v);
        [var - m * alpha / (vhat.sqrt() + epsilon), m, v, vhat]
    };

    dense (ResourceApplyAdaMax | ApplyAdaMax)
    of (var, m, v; beta1_power, lr, beta1, beta2, epsilon; grad;) {} => {
        let (m, v) = (m.towards(grad, beta1), (beta2 * v).max(grad.abs()));
        [var - lr / beta1_power.complement() * (m / (v + epsilon)), m, v]
    };

    dense (ResourceApplyAddSign | ApplyAddSign) of (var, m; lr, alpha, sign_decay, beta; grad;) {} => {
        let m = m.towards(grad, beta);
        [var - lr * (alpha + sign_decay * grad.sign() * m.sign()) * grad, m]
    };

    dense (ResourceApplyPowerSign | ApplyPowerSign) of (var, m; lr, logbase, sign_decay, beta; grad;) {} => {
        let m = m.towards(grad, beta);
        [var - lr * (logbase * sign_decay * grad.sign() * m.sign()).apply(To::Exp, &[]) * grad, m]
    };
}

family! {
    ResourceApplyGradientDescent, ApplyGradientDescent, ResourceApplyProximalGradientDescent,
    ApplyProximalGradientDescent, ResourceSparseApplyProximalGradientDescent,
    SparseApplyProximalGradientDescent, ResourceApplyMomentum, ApplyMomentum, ResourceSparseApplyMomentum,
    SparseApplyMomentum, ResourceApplyKerasMomentum, ResourceSparseApplyKerasMomentum, ResourceApplyAdagrad,
    ApplyAdagrad, ResourceSparseApplyAdagrad, SparseApplyAdagrad, ResourceApplyAdagradV2, ApplyAdagradV2,
    ResourceSparseApplyAdagradV2, SparseApplyAdagradV2, ResourceApplyProximalAdagrad, ApplyProximalAdagrad,
    ResourceSparseApplyProximalAdagrad, SparseApplyProximalAdagrad, ResourceApplyAdagradDA, ApplyAdagradDA,
    ResourceSparseApplyAdagradDA, SparseApplyAdagradDA, ResourceApplyAdadelta, ApplyAdadelta,
    ResourceSparseApplyAdadelta, SparseApplyAdadelta, ResourceApplyFtrl, ApplyFtrl, ResourceSparseApplyFtrl,
    SparseApplyFtrl, ResourceApplyFtrlV2, ApplyFtrlV2, ResourceSparseApplyFtrlV2, SparseApplyFtrlV2,
    ResourceApplyRMSProp, ApplyRMSProp, ResourceSparseApplyRMSProp, SparseApplyRMSProp,
    ResourceApplyCenteredRMSProp, ApplyCenteredRMSProp, ResourceSparseApplyCenteredRMSProp,
    SparseApplyCenteredRMSProp, ResourceApplyAdam, ApplyAdam, ResourceApplyAdamWithAmsgrad,
    ResourceApplyAdaMax, ApplyAdaMax, ResourceApplyAddSign, ApplyAddSign, ResourceApplyPowerSign,
    ApplyPowerSign,
}
