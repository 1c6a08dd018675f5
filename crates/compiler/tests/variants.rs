//! The ways to compile one program, which must all give the same answer.

use std::num::NonZeroUsize;

use ferroflow_compiler::passes::{self, Assumed, Context, CostModel};
use ferroflow_compiler::{Weights, pipeline};
use ir::{Location, Module, OpData, Type};
use kernels::{Isa, Threads};
use ops::families::graph::Const;
use ops::{Declaration, Target};
use tensor::{C128, DType, PartialShape, Result, Tensor};

/// What the compiler is told of the inputs.
#[derive(Clone, Copy, Debug)]
pub enum Known {
    Nothing,
    Ranks,
    /// All but the first size of each.
    InnerSizes,
    Shapes,
    /// The rank and inner sizes of the first, and the values of the others, as if they were weights.
    Weights,
    Values,
}

#[derive(Clone, Copy, Debug)]
pub struct Variant {
    known: Known,
    optimized: bool,
    isa: Isa,
}

impl Variant {
    pub const PLAIN: Self = Self { known: Known::Nothing, optimized: false, isa: Isa::PORTABLE };

    pub fn all() -> impl Iterator<Item = Self> {
        use Known::*;
        let best = Isa::selected().unwrap();
        let optimized = |known, isa| Self { known, optimized: true, isa };
        let by_knowledge = [Nothing, Ranks, InnerSizes, Shapes, Values].map(|known| optimized(known, best));
        [Self::PLAIN]
            .into_iter()
            .chain(by_knowledge)
            .chain(Isa::available().into_iter().map(move |isa| optimized(Weights, isa)))
    }

    /// As a model is served.
    pub fn usual() -> Self {
        Self { known: Known::InnerSizes, optimized: true, isa: Isa::selected().unwrap() }
    }

    /// Runs `main`, whose arguments are unranked. It also checks the shapes that the compiler inferred.
    pub fn run(self, module: Module, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.inspect_and_run(module, inputs, |_| {})
    }

    /// Also shows the module as the passes leave it.
    pub fn inspect_and_run(
        self,
        mut module: Module,
        inputs: &[Tensor],
        inspect: impl FnOnce(&Module),
    ) -> Result<Vec<Tensor>> {
        let threads = Threads::new(NonZeroUsize::new(2));
        let mut cx = Context::new(Target { isa: self.isa, threads }, &|_, _| Ok(Assumed::Nothing));
        // Upstream's costs make a stream of every branch, however small.
        if matches!(self.known, Known::Ranks | Known::Shapes) {
            cx.costs = CostModel::Upstream;
        }
        passes::run(&mut module, &[pipeline::NORMALIZE, pipeline::LOWER].concat(), &cx)?;
        let main = module.functions().find(|(name, _)| *name == "main").unwrap().1;
        self.tell(&mut module, main, inputs);
        if self.optimized {
            passes::run(&mut module, &[pipeline::OPTIMIZE, pipeline::SCHEDULE].concat(), &cx)?;
        }
        ir::verify(&module).unwrap_or_else(|error| panic!("{error}\n{module}"));
        inspect(&module);
        let inferred = module[main].function_type().unwrap().results.clone();
        let executable = pipeline::load(module, "main", &cx, &Weights::default(), &Default::default())?;
        // The second run has stale buffers to work in.
        executable.run(inputs, threads)?;
        let outputs = executable.run(inputs, threads)?;
        for (ty, output) in inferred.iter().zip(&outputs) {
            let agrees = ty.dtype() == Some(output.dtype()) && ty.shape().unwrap().admits(output.shape());
            assert!(agrees, "{self:?}: inferred {ty}, got {output:?}");
        }
        Ok(outputs)
    }

    fn tell(self, module: &mut Module, main: ir::Op, inputs: &[Tensor]) {
        let body = module[main].regions[0];
        for (index, (argument, input)) in module[body].arguments.clone().into_iter().zip(inputs).enumerate() {
            let sizes_from = |first| {
                input
                    .shape()
                    .iter()
                    .enumerate()
                    .map(|(axis, &size)| (axis >= first).then_some(size))
                    .collect()
            };
            let shape = match self.known {
                Known::Nothing => PartialShape::UNRANKED,
                Known::Ranks => sizes_from(usize::MAX),
                Known::InnerSizes | Known::Weights => sizes_from(1),
                Known::Shapes | Known::Values => sizes_from(0),
            };
            module[argument].ty = Type::tensor(input.dtype(), shape);
            if matches!((self.known, index), (Known::Values, _) | (Known::Weights, 1..)) {
                let data =
                    OpData::new(Const::NAME, &[], Const { value: input.clone() }.write(), Location::Unknown);
                let constant = module.add_op(data, [Type::unranked(input.dtype())]);
                let (value, mut users) = (module[constant].results[0], Vec::new());
                module.walk(body, &mut |op| users.push(op));
                for user in users {
                    module[user]
                        .operands
                        .iter_mut()
                        .filter(|operand| **operand == argument)
                        .for_each(|operand| *operand = value);
                }
                module[body].ops.insert(0, constant);
            }
        }
        module.update_function_type(main);
    }
}

fn numbers(tensor: &Tensor) -> Option<Vec<C128>> {
    let inexact = Some(tensor).filter(|tensor| tensor.dtype().is_float() || tensor.dtype().is_complex())?;
    Some(formats::convert(inexact.clone(), DType::C128).ok()?.values().ok()?.to_vec())
}

/// As the benchmarks judge: a float may be off by 1e-4 of its own size plus the tensor's median size, or by
/// two roundings of a 16-bit type. All else must be equal.
pub fn compare(got: &Tensor, want: &Tensor) -> Result<(), String> {
    let differs = |detail: String| Err(format!("got {got:?}, expected {want:?}{detail}"));
    let (true, Some(ours), Some(theirs)) =
        ((got.dtype(), got.shape()) == (want.dtype(), want.shape()), numbers(got), numbers(want))
    else {
        return if got == want { Ok(()) } else { differs(String::new()) };
    };
    let tolerance = match want.dtype() {
        DType::F16 => 2e-3,
        DType::BF16 => 1.6e-2,
        _ => 1e-4,
    };
    let mut sizes: Vec<_> =
        theirs.iter().map(|z| z.norm()).filter(|size| size.is_finite() && *size > 0.0).collect();
    sizes.sort_by(f64::total_cmp);
    let median = sizes.get(sizes.len() / 2).copied().unwrap_or(1e-2);
    let agree = |a: &C128, b: &C128| {
        a == b
            || (a.is_nan() && b.is_nan())
            || (b.is_finite() && (a - b).norm() <= tolerance * (b.norm() + median))
    };
    match ours.iter().zip(&theirs).position(|(a, b)| !agree(a, b)) {
        Some(at) => differs(format!(": element {at} is {}, not {}", ours[at], theirs[at])),
        None => Ok(()),
    }
}
