//! The passes, by name. `run` uses the very ones that are tested on text files.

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

pub const PASSES: &[Pass] = &[];

/// Runs the passes with these names, in order.
pub fn run(module: &mut Module, names: &[&str], cx: &Context) -> Result<()> {
    for name in names {
        let pass = PASSES.iter().find(|pass| pass.name == *name);
        (pass.ok_or_else(|| error!(NotFound, "there is no pass {name:?}"))?.run)(module, cx)?;
    }
    Ok(())
}
