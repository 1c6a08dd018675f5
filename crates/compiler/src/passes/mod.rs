//! The passes, by name. `run` uses the very ones that are tested on text files.

mod cse;
mod dce;
mod executor_to_functional;
mod graph_pruning;
mod inline;
mod replacements;
mod symbol_dce;

use ir::Module;
use ops::Target;
use tensor::{Result, Tensor, error};

/// Gives the value of the variable with this container and shared name.
pub type ReadVariable<'a> = dyn Fn(&str, &str) -> Result<Tensor> + 'a;

/// What passes need besides the module.
pub struct Context<'a> {
    pub target: Target,
    pub read_variable: &'a ReadVariable<'a>,
}

pub struct Pass {
    pub name: &'static str,
    pub run: fn(&mut Module, &Context) -> Result<()>,
}

pub const PASSES: &[Pass] = &[
    Pass { name: "cse", run: cse::run },
    Pass { name: "dce", run: dce::run },
    Pass { name: "inline", run: inline::run },
    Pass { name: "symbol-dce", run: symbol_dce::run },
    Pass { name: "tf-executor-graph-pruning", run: graph_pruning::run },
    Pass { name: "tf-executor-to-functional-conversion", run: executor_to_functional::run },
];

/// Runs the passes with these names, in order.
pub fn run(module: &mut Module, names: &[&str], cx: &Context) -> Result<()> {
    for name in names {
        let pass = PASSES.iter().find(|pass| pass.name == *name);
        (pass.ok_or_else(|| error!(NotFound, "there is no pass {name:?}"))?.run)(module, cx)?;
    }
    Ok(())
}
