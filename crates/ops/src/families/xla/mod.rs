//! StableHLO as a front end: the modules in `XlaCallModule`, and the `Xla*` ops of older exports.
//!
//! Both expand into the primitives that `tf` ops do. `program` walks a module, `rules` finds the rule for each op, and
//! the rules work on `view`s.

mod arithmetic;
mod call;
mod checks;
mod clamping;
mod idioms;
mod indexing;
mod lapack;
pub mod legacy;
mod movement;
mod products;
mod program;
pub mod quantized;
mod reductions;
mod rules;
mod size;
mod sorting;
mod view;

use std::sync::Arc;

pub use call::distinct;
pub use clamping::ClampIndices;
use ir::{Attribute, Type, Value};
pub(crate) use products::convolve;
use program::{Held, Program};
pub use size::{ONE, Size, ZERO};
use tensor::{DType, Result, bail, ensure};
use view::View;
pub use view::others;

use super::shape::EnsureShape;
use crate::{AttributeValue, Builder, Composite, Symbol, Values};

/// Bytecode, or text.
#[derive(Clone, Debug)]
pub struct Serialized(pub Arc<[u8]>);

impl AttributeValue for Serialized {
    fn read(attribute: &Attribute) -> Option<Self> {
        if let Attribute::String(bytes) = attribute { Some(Self(bytes.clone())) } else { None }
    }

    fn write(&self) -> Attribute {
        Attribute::String(self.0.clone())
    }
}

op! {
    /// Calls the function `main` of a module.
    composite tf.XlaCallModule(args: [Tin]) -> (output: [Tout]);
    attrs {
        version: i64,
        module: Serialized,
        Tout: Vec<DType>,
        /// With more than one, the function's first argument tells on which it runs.
        platforms: Vec<String> = Vec::new(),
        disabled_checks: Vec<String> = Vec::new(),
        /// For each leading argument of the oldest modules, `ARG.AXIS`: the size that it stands for.
        dim_args_spec: Vec<String> = Vec::new(),
        function_list: Vec<Symbol> = Vec::new(),
    }
    hints { Sout, has_token_input_output, use_shardy_partitioner }
    effects: Check;
}

impl XlaCallModule {
    /// The newest calling convention that we know.
    pub const VERSION: i64 = 10;

    /// The ops and custom calls of its module that are not supported.
    pub fn unsupported(&self) -> Result<Vec<String>> {
        Ok(self.unsupported_in(&Program::new(&self.read_module()?)))
    }

    /// Of a module for several platforms only building it tells which ops the CPU needs.
    fn unsupported_in(&self, program: &Program) -> Vec<String> {
        program.unsupported().into_iter().filter(|_| self.platforms.len() <= 1).map(String::from).collect()
    }

    fn read_module(&self) -> Result<ir::Module> {
        let (version, newest) = (self.version, Self::VERSION);
        ensure!(
            version <= newest,
            Unimplemented,
            "it has version {version}, and this release reads up to {newest}"
        );
        let mut module = ir::stablehlo::read(&self.module.0, "module")?;
        quantized::legalize(&mut module).map(|()| module)
    }

    /// The arguments that come before the op's own.
    fn leading(&self, b: &mut Builder, operands: &[Value]) -> Result<Vec<Value>> {
        let cpu = self.platforms.iter().position(|platform| platform.eq_ignore_ascii_case("cpu"));
        // The ops mean the same anywhere, and a custom call that suits another device is refused by its name.
        let mut values =
            Vec::from_iter((self.platforms.len() > 1).then(|| b.integer(cpu.unwrap_or(0) as i64)));
        for spec in &self.dim_args_spec {
            let place = spec.split_once('.').and_then(|(arg, axis)| {
                Some((*operands.get(arg.parse::<usize>().ok()?)?, axis.parse().ok()?))
            });
            let Some((x, axis)) = place else { bail!("dim_args_spec {spec:?} names no axis of an argument") };
            values.push(Size::Of(x, axis).value(b)?);
        }
        Ok(values)
    }
}

impl Composite for XlaCallModule {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let module = self.read_module()?;
        let program = Program::new(&module);
        let unsupported = self.unsupported_in(&program);
        ensure!(
            unsupported.is_empty(),
            Unimplemented,
            "these ops of its module are not supported: {}",
            unsupported.join(", ")
        );
        let (main, leading) = (program.function("main")?, self.leading(b, operands)?);
        let (mut given, mut arguments) = (leading.iter().chain(operands).enumerate(), Vec::new());
        for ty in module.types(&module[main].arguments) {
            if matches!(&ty, Type::Opaque(name) if name.ends_with(".token")) {
                arguments.push(Held::Tuple([].into()));
                continue;
            }
            let Some((at, &x)) = given.next() else {
                bail!("its module takes more than {} arguments", operands.len())
            };
            let x = if at < leading.len() { b.cast(x, ty.dtype().unwrap_or(DType::I32))? } else { x };
            arguments.push(Held::Tensor(program::argument(b, x, &ty)?));
        }
        ensure!(given.next().is_none(), "its module takes fewer than {} arguments", operands.len());
        let checked = Vec::from_iter(arguments.iter().filter_map(|held| {
            if let Held::Tensor(View { value, .. }) = held { Some(*value) } else { None }
        }));
        let results = Held::flatten(&program.block(b, main, arguments)?, b)?;
        let dtypes = Vec::from_iter(results.iter().map(|&result| b.dtype(result)));
        ensure!(dtypes == self.Tout, "its module gives {dtypes:?}, not {:?}", self.Tout);
        // Keras assigns each variable that passes through to itself, which must not look like a change.
        let unchanged = |x: Value| {
            b.producer::<EnsureShape>(x).filter(|_| checked.contains(&x)).map_or(x, |(_, source)| source[0])
        };
        Ok(results.into_iter().map(unchanged).collect())
    }
}

family! {
    self: XlaCallModule;
    checks: AssertShape, Expect;
    clamping: ClampIndices, UpdateClamped;
}
