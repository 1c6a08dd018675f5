//! The passes, by name. `run` uses the very ones that are tested on text files.

mod buffers;
mod cse;
mod dataflow;
mod dce;
mod executor_to_functional;
mod expand;
mod freeze;
mod fuse;
mod graph_pruning;
mod inline;
mod map;
mod pack;
mod references;
mod regions;
mod replacements;
mod simplify;
mod streams;
mod symbol_dce;
mod users;

pub(crate) use buffers::{REGISTERS, RELEASED};
pub use freeze::{Access, Assumed};
use ir::{Block, Module, Op};
use ops::{Builder, Mode, Target, Values};
use tensor::{Result, error};
pub(crate) use users::all_operands;

/// Tells what may be assumed of the variable with this name.
pub type AssumeVariable<'a> = dyn Fn(&str, Access) -> Result<Assumed> + 'a;

/// What passes need besides the module.
pub struct Context<'a> {
    pub target: Target,
    pub assume_variable: &'a AssumeVariable<'a>,
}

pub struct Pass {
    pub name: &'static str,
    pub run: fn(&mut Module, &Context) -> Result<()>,
}

pub const PASSES: &[Pass] = &[
    Pass { name: "cse", run: cse::run },
    Pass { name: "dce", run: dce::run },
    Pass { name: "expand", run: expand::run },
    Pass { name: "fold-constants", run: simplify::fold_constants },
    Pass { name: "forward-invariants", run: regions::forward_invariants },
    Pass { name: "freeze-variables", run: freeze::run },
    Pass { name: "fuse", run: fuse::run },
    Pass { name: "infer-shapes", run: simplify::infer_shapes },
    Pass { name: "inline", run: inline::run },
    Pass { name: "name-random-streams", run: streams::run },
    Pass { name: "pack-weights", run: pack::run },
    Pass { name: "plan-buffers", run: buffers::run },
    Pass { name: "symbol-dce", run: symbol_dce::run },
    Pass { name: "tf-convert-ref-variables", run: references::run },
    Pass { name: "tf-executor-control-flow-to-regions", run: dataflow::run },
    Pass { name: "tf-executor-graph-pruning", run: graph_pruning::run },
    Pass { name: "tf-executor-to-functional-conversion", run: executor_to_functional::run },
    Pass { name: "tf-functional-control-flow-to-regions", run: regions::from_functions },
    Pass { name: "tf-mlrt-while-to-map-fn", run: map::run },
];

/// Runs the passes with these names, in order.
pub fn run(module: &mut Module, names: &[&str], cx: &Context) -> Result<()> {
    for name in names {
        let pass = PASSES.iter().find(|pass| pass.name == *name);
        (pass.ok_or_else(|| error!(NotFound, "there is no pass {name:?}"))?.run)(module, cx)?;
    }
    Ok(())
}

/// Calls `change` on the body of each function, and then brings the function's type up to date.
fn for_each_body(
    module: &mut Module,
    mut change: impl FnMut(&mut Module, Block) -> Result<()>,
) -> Result<()> {
    for function in module.functions().map(|(_, function)| function).collect::<Vec<_>>() {
        change(module, module[function].regions[0])?;
        module.update_function_type(function);
    }
    Ok(())
}

/// [`Builder::rewrite`] on each function.
fn rewrite(
    module: &mut Module,
    cx: &Context,
    mode: Mode,
    mut rule: impl FnMut(&mut Builder, Op) -> Result<Option<Values>>,
) -> Result<()> {
    for_each_body(module, |module, body| Builder::rewrite(module, body, cx.target, mode, &mut rule))
}
