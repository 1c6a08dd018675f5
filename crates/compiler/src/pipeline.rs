//! The order of the passes.

use ir::Module;
use runtime::{Executable, Resources};
use tensor::{Result, error};

use crate::emit::{Weights, emit};
use crate::import::MAIN;
use crate::passes::{self, Context};

/// From an imported graph to one function of primitives and constants.
pub const LOWER: &[&str] = &[
    "tf-executor-graph-pruning",
    "tf-executor-control-flow-to-regions",
    "tf-executor-to-functional-conversion",
    "tf-functional-control-flow-to-regions",
    "inline",
    "symbol-dce",
    "name-random-streams",
    "dce",
    "tf-convert-ref-variables",
    "expand",
    "forward-invariants",
    "dce",
    "freeze-variables",
    "dce",
];

/// These change only the speed, and the rounding of floats.
pub const OPTIMIZE: &[&str] =
    &["fold-constants", "cse", "dce", "pack-weights", "fuse", "dce", "tf-mlrt-while-to-map-fn"];

/// Compiles the function `main`.
pub fn compile(
    mut module: Module,
    cx: &Context,
    weights: &Weights,
    resources: &Resources,
) -> Result<Executable> {
    passes::run(&mut module, LOWER, cx)?;
    passes::run(&mut module, OPTIMIZE, cx)?;
    load(module, cx, weights, resources)
}

/// Makes the function `main` of a lowered module ready to run.
pub fn load(
    mut module: Module,
    cx: &Context,
    weights: &Weights,
    resources: &Resources,
) -> Result<Executable> {
    passes::run(&mut module, &["plan-buffers"], cx)?;
    let main = module.functions().find(|(name, _)| *name == MAIN);
    let (_, main) = main.ok_or_else(|| error!(NotFound, "there is no function named {MAIN}"))?;
    let program = emit(&module, module[main].regions[0], weights)?;
    Executable::load(program, |kernel| ops::bind(kernel, cx.target.isa, resources))
}
