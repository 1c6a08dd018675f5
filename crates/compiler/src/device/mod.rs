//! Splits a function between the host and a device.
//!
//! `eligible` finds the ops that could run there, `stages` groups them into clusters, and `outline` makes each a function with
//! transfers around its call. A [`Cluster`] is lowered to StableHLO only once its arguments' shapes are known.

mod cluster;
mod eligible;
mod outline;
mod stages;

use std::str::FromStr;

use ir::{Module, Op};
use ops::families::gpurt::CompileAndExecute;
use ops::{AttributeValue, Declaration};
use tensor::{Error, Result, bail};

pub use self::cluster::{Argument, Cluster, Lowered, Rounding};
use crate::edit::{function_ops, ops_in, symbols};
use crate::passes::outline::Symbols;
use crate::passes::{self, Context};
use crate::schedule::cost::operations;

/// Which ops go to a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// Clusters that pay for their transfers.
    #[default]
    Auto,
    /// All that can.
    All,
}

impl FromStr for Placement {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "all" => Ok(Self::All),
            _ => bail!("the placement must be auto or all, got {name:?}"),
        }
    }
}

/// `place-on-device`.
pub fn place(module: &mut Module, cx: &Context) -> Result<()> {
    passes::run(module, &["fold-constants", "cse", "dce"], cx)?;
    let (mut symbols, placement) = (Symbols::of(module), cx.placement.unwrap_or(Placement::All));
    for function in function_ops(module) {
        let body = module[function].regions[0];
        let eligible = eligible::find(module, body, placement, cx.target)?;
        let inner = ops_in(module, body).into_iter().flat_map(|op| module[op].regions.clone());
        // Inner blocks go first, since what they use from outside must be on the host.
        for block in Vec::from_iter([body].into_iter().chain(inner)).into_iter().rev() {
            let stages = stages::of(module, block, &eligible, placement);
            outline::rebuild(module, block, stages, &mut symbols);
        }
        module.update_function_type(function);
    }
    passes::run(module, &["dce"], cx)
}

fn calls(module: &Module) -> Vec<(Op, CompileAndExecute)> {
    let calls =
        ops_in(module, module.body()).into_iter().filter(|&op| module[op].name == CompileAndExecute::NAME);
    calls.filter_map(|op| Some((op, CompileAndExecute::read(&module[op].attributes).ok()?))).collect()
}

/// Takes the clusters' functions out of a module. `register` gives the name that a cluster is then called by.
pub fn extract(module: &mut Module, register: &dyn Fn(Cluster) -> String) {
    let (functions, top) = (symbols(module), module.body());
    for (op, call) in calls(module) {
        let function = functions[call.func_name.as_str()];
        let name = register(Cluster::of(module, op, function));
        module[op].attributes.set("func_name", name.write());
        module[top].ops.retain(|&other| other != function);
    }
}

/// How a function is split.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Split {
    /// Each `gpurt` op, and how often it stands in the function.
    pub ops: Vec<(String, usize)>,
    /// Of the arithmetic, at guessed sizes and with each loop's body counted once.
    pub share: f64,
}

impl Split {
    pub fn of(module: &Module) -> Self {
        let total =
            |block| ops_in(module, block).into_iter().map(|op| operations(module, op) as f64).sum::<f64>();
        let (functions, all) = (symbols(module), ops_in(module, module.body()));
        let placed: f64 = calls(module)
            .iter()
            .map(|(_, call)| total(module[functions[call.func_name.as_str()]].regions[0]))
            .sum();
        let own = all.iter().map(|&op| &module[op]).filter(|op| op.dialect() == "gpurt");
        let ops = crate::import::tally(own.map(|op| (&*op.name, String::new())))
            .into_iter()
            .map(|row| (row.op, row.count));
        Self { ops: ops.collect(), share: (placed / total(module.body()).max(1.0)).max(0.0) }
    }
}
