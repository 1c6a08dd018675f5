//! The order of the passes.

use ir::Module;
use runtime::{Executable, Program, Resources};
use tensor::Result;

use crate::emit::{Weights, emit};
use crate::import::MAIN;
use crate::passes::{self, Context};

/// From an imported graph to functions of `tf` ops, with regions and no calls.
pub const NORMALIZE: &[&str] = &[
    "tf-executor-graph-pruning",
    "tf-executor-control-flow-to-regions",
    "tf-executor-to-functional-conversion",
    "tf-functional-control-flow-to-regions",
    "inline",
    "symbol-dce",
    "name-random-streams",
    "forward-invariants",
    "dce",
];

/// From there to primitives and constants.
pub const LOWER: &[&str] = &[
    "delegate",
    "tf-convert-ref-variables",
    "expand",
    "forward-invariants",
    "dce",
    "freeze-variables",
    "dce",
];

/// These change only the speed, and the rounding of floats.
pub const OPTIMIZE: &[&str] = &[
    "fold-constants",
    "optimize-int-graph",
    "cse",
    "dce",
    "hoist-invariant-ops",
    "optimize-loops",
    "sink-reshapes",
    "dce",
    "pack-weights",
    "find-bags",
    "merge-features",
    "dce",
    "clear-unread-rows",
    "fuse",
    "dce",
    "fuse-attention",
    "dce",
];

/// These decide what runs at once.
pub const SCHEDULE: &[&str] = &[
    "tf-mlrt-while-to-map-fn",
    "dce",
    "slice-batches",
    "join-layers",
    "dce",
    "tf-mlrt-assign-op-key",
    "tf-mlrt-parallelization",
    "tf-mlrt-fuse",
];

const PLAN_BUFFERS: &str = "plan-buffers";

/// Names passes of [`OPTIMIZE`] and [`SCHEDULE`] to leave out, so that their worth can be measured.
const SKIPPED: &str = "FERROFLOW_SKIP_PASSES";

/// Compiles the function `main`.
pub fn compile(module: Module, cx: &Context, weights: &Weights, resources: &Resources) -> Result<Executable> {
    bind(program(module, cx, weights)?, cx, resources)
}

/// The bytecode of the function `main`.
pub fn program(mut module: Module, cx: &Context, weights: &Weights) -> Result<Program> {
    let skipped = std::env::var(SKIPPED).unwrap_or_default();
    let mut optional = [OPTIMIZE, SCHEDULE].concat();
    for name in skipped.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        let pass = passes::find(name).map_err(|error| error.at(SKIPPED))?;
        optional.retain(|&name| name != pass.name);
    }
    lower(&mut module, cx)?;
    cx.register_cluster.inspect(|register| crate::device::extract(&mut module, register));
    passes::run(&mut module, &[&optional[..], &[PLAN_BUFFERS]].concat(), cx)?;
    emit(&module, MAIN, weights)
}

/// From an imported graph to primitives, on the host and on any device.
pub fn lower(module: &mut Module, cx: &Context) -> Result<()> {
    passes::run(module, &[NORMALIZE, LOWER, cx.placement.map_or(&[], |_| &["place-on-device"])].concat(), cx)
}

/// Makes the function `entry` of a lowered module ready to run.
pub fn load(
    mut module: Module,
    entry: &str,
    cx: &Context,
    weights: &Weights,
    resources: &Resources,
) -> Result<Executable> {
    passes::run(&mut module, &[PLAN_BUFFERS], cx)?;
    bind(emit(&module, entry, weights)?, cx, resources)
}

fn bind(program: Program, cx: &Context, resources: &Resources) -> Result<Executable> {
    Executable::load(program, |kernel| ops::bind(kernel, cx.target.isa, resources))
}
