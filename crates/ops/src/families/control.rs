//! Branches and loops. Graphs spell them with functions, and the compiler works on regions.

use ir::{Block, Module, Op, Value};
use runtime::Kernel;
use tensor::{Bool, DType, Result, Tensor};

use crate::{Bind, Contents, Declaration, Fact, Primitive, Symbol};

macro_rules! functional_forms {
    ($($if:ident, $case:ident, $while:ident: $effects:ident;)*) => {$(
        op! {
            intrinsic tf.$if(cond: Tcond, input: [Tin]) -> (output: [Tout]);
            attrs { then_branch: Symbol, else_branch: Symbol }
            hints { output_shapes, is_stateless }
            effects: $effects;
        }

        op! {
            intrinsic tf.$case(branch_index: int32, input: [Tin]) -> (output: [Tout]);
            attrs { branches: Vec<Symbol> }
            hints { output_shapes, is_stateless }
            effects: $effects;
        }

        op! {
            intrinsic tf.$while(input: [T]) -> (output: [T]);
            attrs { cond: Symbol, body: Symbol }
            hints { output_shapes, parallel_iterations, is_stateless, shape_invariant }
            effects: $effects;
        }
    )*};
}

functional_forms! {
    If, Case, While: Write;
    StatelessIf, StatelessCase, StatelessWhile: Read;
}

op! {
    intrinsic tf.XlaIf(cond: Tcond, inputs: [Tin]) -> (output: [Tout]);
    attrs { then_branch: Symbol, else_branch: Symbol }
    effects: Write;
}

op! {
    intrinsic tf.XlaWhile(input: [T]) -> (output: [T]);
    attrs { cond: Symbol, body: Symbol }
    effects: Write;
}

op! {
    /// Its regions are the two branches. Like all regions, they may use the values around them.
    intrinsic tf.IfRegion(cond: Tcond) -> (output: [Tout]);
    hints { is_stateless }
    effects: Write;
}

op! {
    /// An index that is out of range picks the last region.
    intrinsic tf.CaseRegion(branch_index: int32) -> (output: [Tout]);
    hints { is_stateless }
    effects: Write;
}

op! {
    /// Its regions are the condition and the body, and the carried values are the arguments of both.
    intrinsic tf.WhileRegion(input: [T]) -> (output: [T]);
    hints { parallel_iterations, is_stateless, shape_invariant }
    effects: Write;
}

op! {
    intrinsic tf.Yield(operands: [T]) -> ();
    effects: Write;
}

op! {
    /// Makes errors values. If a guard is a poison, or the one region fails, all results are that poison.
    intrinsic ff.TryRegion(guards: [Types]) -> (output: [Tout]);
    effects: Write;
}

op! {
    /// Its one region treats the rows of the first `sliced` operands apart, and so may run on slices of them, each
    /// of `fewest` to `most` rows. The other operands are all else that the region uses, but for constants.
    intrinsic ff.RowsRegion(inputs: [Types]) -> (output: [Tout]);
    attrs { sliced: usize, fewest: usize, most: usize }
}

/// What an op does with its regions. Such an op has no effects but those of the ops in them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    If,
    Case,
    While,
    Try,
    Rows,
}

impl Flow {
    /// `None` for any other op, and for one whose regions do not agree with its operands and results.
    pub fn of(module: &Module, op: Op) -> Option<Self> {
        let data = &module[op];
        let (operands, results) = (data.operands.len(), data.results.len());
        let fits = |region: Block, arguments: usize, yields: usize| {
            let last = module[region].ops.last().map(|&op| &module[op]);
            module[region].arguments.len() == arguments
                && last.is_some_and(|last| last.name == Yield::NAME && last.operands.len() == yields)
        };
        let branches = || operands == 1 && data.regions.iter().all(|&region| fits(region, 0, results));
        match (&*data.name, &data.regions[..]) {
            (IfRegion::NAME, [_, _]) => branches().then_some(Self::If),
            (CaseRegion::NAME, [_, ..]) => branches().then_some(Self::Case),
            (TryRegion::NAME, &[region]) => fits(region, 0, results).then_some(Self::Try),
            (RowsRegion::NAME, &[region]) => fits(region, 0, results).then_some(Self::Rows),
            (WhileRegion::NAME, &[condition, body]) => {
                (operands == results && fits(condition, results, 1) && fits(body, results, results))
                    .then_some(Self::While)
            }
            _ => None,
        }
    }
}

/// The values that a region ends with.
pub fn yielded(module: &Module, region: Block) -> &[Value] {
    module[region].ops.last().map_or(&[], |&op| &module[op].operands)
}

op! {
    /// What a branch yields for a value that it does not have, and that nothing will read.
    primitive ff.Dead() -> (result: dtype);
    attrs { dtype: DType }
}

impl Primitive for Dead {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].contents = Contents::Dead(Tensor::zeros(self.dtype, &[]).ok()?);
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| frame.finish(Tensor::zeros(self.dtype, &[])?)))
    }
}

op! {
    primitive tf.ToBool(input: T) -> (output: bool);
}

impl Primitive for ToBool {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| frame.finish(Tensor::scalar(Bool::from(runtime::is_true(frame.input(0))?)))))
    }
}

formulas! {
    /// Stands, in one branch, for an intermediate value that the other keeps for gradients.
    FakeParam() -> (output: dtype) attrs { dtype: DType } hints { shape } = |op, b| b.op(Dead { dtype: op.dtype }, &[]);
}

family! {
    If, Case, While, StatelessIf, StatelessCase, StatelessWhile, XlaIf, XlaWhile,
    IfRegion, CaseRegion, WhileRegion, Yield, Dead,
    ToBool, FakeParam, TryRegion, RowsRegion,
}
