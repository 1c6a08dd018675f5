//! Runs TFRT programs, and StableHLO programs that check themselves.

use std::num::NonZeroUsize;
use std::path::Path;

use compiler::import::{MAIN, stablehlo};
use compiler::passes::{Assumed, Context};
use compiler::tfrt::{Entries, lower};
use compiler::{Weights, pipeline};
use kernels::{Isa, Threads};
use ops::Target;
use ops::families::tfrt::{Event, Host};
use runtime::Resources;
use tensor::{Error, Result, bail, ensure};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExecOptions {
    /// The functions to run, in order. By default they are all the public ones.
    pub functions: Vec<String>,
    /// A function to run before the others.
    pub init_function: Option<String>,
    /// The most threads to use. By default it is all that the process may use.
    pub threads: Option<NonZeroUsize>,
}

/// Runs the functions of a TFRT program in MLIR text that take no arguments, and tells `listener` what they
/// print and which ops fail, as it happens.
///
/// A failed op skips only the ops that depend on it, and makes the outcome an error once all functions have
/// run.
///
/// Of a StableHLO module it runs the same functions, up to the first `check.` call that fails.
pub fn exec(
    path: impl AsRef<Path>,
    options: &ExecOptions,
    listener: impl Fn(Event) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let path = path.as_ref();
    let text = std::fs::read_to_string(path).map_err(|cause| Error::io(path, cause))?;
    let file = path.to_string_lossy();
    let source = ir::read(&text, &file)?;

    let target = Target { isa: Isa::selected()?, threads: Threads::new(options.threads) };
    if stablehlo::is_stablehlo(&source) {
        return check(&source, options, target).map_err(|error| error.at(path.display()));
    }
    let entries = Entries { init: options.init_function.as_deref(), functions: &options.functions };
    let module =
        lower(&source, entries, target).map_err(|error| ir::with_source_line(error, &text, &file))?;
    let resources = Resources::default();
    let host = Host::attach(&resources, listener);
    let cx = Context::new(target, &|_, _| Ok(Assumed::Nothing));
    pipeline::load(module, MAIN, &cx, &Weights::default(), &resources)?.run(&[], target.threads)?;
    match host.failure_count() {
        0 => Ok(()),
        1 => bail!("{}: the program ran to its end, with 1 error", path.display()),
        count => bail!("{}: the program ran to its end, with {count} errors", path.display()),
    }
}

fn check(source: &ir::Module, options: &ExecOptions, target: Target) -> Result<()> {
    let callers = stablehlo::wrap(source)?;
    let takes_nothing = |op: ir::Op| callers[op].function_type().is_some_and(|ty| ty.inputs.is_empty());
    let all = Vec::from_iter(
        callers.functions().filter(|&(_, op)| takes_nothing(op)).map(|(name, _)| name.to_owned()),
    );
    ensure!(!all.is_empty(), "no public function is without arguments; `run` takes those");
    let chosen = if options.functions.is_empty() { &all } else { &options.functions };
    let cx = Context::new(target, &|_, _| Ok(Assumed::Nothing));
    options.init_function.iter().chain(chosen).try_for_each(|name| {
        ensure!(
            all.contains(name),
            NotFound,
            "there is no public function {name:?} without arguments; there are {all:?}"
        );
        let program = pipeline::compile(
            stablehlo::only(&callers, name),
            &cx,
            &Weights::default(),
            &Resources::default(),
        )?;
        program.run(&[], target.threads).map(drop)
    })
}
