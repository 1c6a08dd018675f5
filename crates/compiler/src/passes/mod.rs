//! The passes, by name. `run` uses the very ones that are tested on text files.

mod attention;
mod buffers;
mod cse;
mod dataflow;
mod dce;
mod executor_to_functional;
mod expand;
mod features;
mod freeze;
mod fuse;
pub(crate) mod graph_pruning;
mod hoist;
mod inline;
mod layers;
mod loops;
pub(crate) mod outline;
mod pack;
mod references;
mod regions;
mod replacements;
mod rows;
mod simplify;
mod sink;
mod streams;
mod symbol_dce;
mod unread;
mod users;

use std::cell::RefCell;

pub(crate) use buffers::{REGISTERS, RELEASED};
pub use freeze::{Access, Assumed};
pub(crate) use hoist::is_pure;
use ir::{Block, Location, Module, Op};
use ops::{Builder, Mode, Target, Values};
pub(crate) use replacements::Replacements;
use tensor::{Result, error};
pub(crate) use users::{Users, all_operands, captured, captured_by, users_in};

use crate::device::{Cluster, Placement};
use crate::extend::Extensions;
use crate::quantize::passes as quantized;
use crate::schedule;
pub use crate::schedule::cost::CostModel;

/// Tells what may be assumed of the variable with this name.
pub type AssumeVariable<'a> = dyn Fn(&str, Access) -> Result<Assumed> + 'a;

/// What passes need besides the module.
pub struct Context<'a> {
    pub target: Target,
    pub assume_variable: &'a AssumeVariable<'a>,
    pub costs: CostModel,
    /// For a plan that is stored and seldom run.
    pub saves_space: bool,
    /// Whether products with constant weights may round their operands to bfloat16.
    pub bf16: bool,
    pub extensions: Option<&'a Extensions>,
    /// With one, clusters go to a device.
    pub placement: Option<Placement>,
    /// Takes over a cluster, and gives the name that it is called by.
    pub register_cluster: Option<&'a dyn Fn(Cluster) -> String>,
    /// What passes have to say, a line each.
    pub remarks: RefCell<Vec<String>>,
}

impl<'a> Context<'a> {
    pub fn new(target: Target, assume_variable: &'a AssumeVariable<'a>) -> Self {
        Self {
            target,
            assume_variable,
            costs: CostModel::Native,
            saves_space: false,
            bf16: false,
            extensions: None,
            placement: None,
            register_cluster: None,
            remarks: RefCell::default(),
        }
    }

    pub(crate) fn remark(&self, location: &Location, text: String) {
        self.remarks.borrow_mut().push(format!("{location}: remark: {text}\n"));
    }
}

pub struct Pass {
    pub name: &'static str,
    pub summary: &'static str,
    pub run: fn(&mut Module, &Context) -> Result<()>,
}

pub const PASSES: &[Pass] = &[
    Pass {
        name: "canonicalize",
        summary: "Fold a tfd tensor's way to TensorFlow and back",
        run: crate::tfrt::round_trips::run,
    },
    Pass {
        name: "clear-unread-rows",
        summary: "Clear the tokens that no result depends on, so that products skip them",
        run: unread::run,
    },
    Pass {
        name: "convert-tf-quant-types",
        summary: "Give qint tensors their integer types, with casts around quantized ops",
        run: quantized::convert_types,
    },
    Pass { name: "cse", summary: "Replace each pure op by an equal one before it", run: cse::run },
    Pass { name: "dce", summary: "Drop ops that write nothing and whose results are unused", run: dce::run },
    Pass {
        name: "delegate",
        summary: "Hand ops to TensorFlow or to custom kernels, where a model asks for that",
        run: crate::extend::delegate,
    },
    Pass { name: "expand", summary: "Replace composite ops with primitives", run: expand::run },
    Pass {
        name: "find-bags",
        summary: "Make one op of each sparse embedding lookup",
        run: features::find_bags,
    },
    Pass {
        name: "fold-constants",
        summary: "Compute ops on constants, and apply each op's simplifications",
        run: simplify::fold_constants,
    },
    Pass {
        name: "forward-invariants",
        summary: "Take unchanged values out of loops",
        run: regions::forward_invariants,
    },
    Pass {
        name: "freeze-variables",
        summary: "Turn variables that are only read into constants",
        run: freeze::run,
    },
    Pass {
        name: "fuse",
        summary: "Join elementwise ops and row reductions into tile programs",
        run: fuse::run,
    },
    Pass {
        name: "fuse-attention",
        summary: "Join two products and the tile program between them",
        run: attention::run,
    },
    Pass {
        name: "hoist-invariant-ops",
        summary: "Do at load time what no request can change",
        run: hoist::run,
    },
    Pass { name: "infer-shapes", summary: "Refine the type of each result", run: simplify::infer_shapes },
    Pass { name: "inline", summary: "Replace calls with their functions' bodies", run: inline::run },
    Pass {
        name: "merge-features",
        summary: "Join the parsing, ids and embeddings of many features into one op",
        run: features::merge,
    },
    Pass {
        name: "mlrt-to-tf",
        summary: "Undo tf-to-mlrt, and keep the streams",
        run: crate::mlrt::raise::run,
    },
    Pass {
        name: "input-lowering-metrics-pass",
        summary: "Count the ops of each function whose shapes depend on data",
        run: crate::legalize::count_dynamic_ops,
    },
    Pass {
        name: "join-layers",
        summary: "Join convolutions and poolings that pass large images on",
        run: layers::run,
    },
    Pass {
        name: "name-random-streams",
        summary: "Name the sequence of each seeded random op",
        run: streams::run,
    },
    Pass {
        name: "optimize-int-graph",
        summary: "Join the constants of integer additions",
        run: quantized::optimize,
    },
    Pass {
        name: "optimize-loops",
        summary: "Take invariants and input products out of loops, and grow caches in place",
        run: loops::run,
    },
    Pass { name: "pack-weights", summary: "Pack the constant weights of products", run: pack::run },
    Pass {
        name: "place-on-device",
        summary: "Make functions of the clusters that a device can run, with gpurt ops around them",
        run: crate::device::place,
    },
    Pass {
        name: "plan-buffers",
        summary: "Give each value a register, and find its last use",
        run: buffers::run,
    },
    Pass {
        name: "quant-convert-tf-quant-ops-to-mhlo",
        summary: "Lower uniform ops, and those around them, to StableHLO on integers",
        run: crate::quantize::passes::lower_to_integers,
    },
    Pass {
        name: "sink-reshapes",
        summary: "Move the reshaping of a product past elementwise ops",
        run: sink::run,
    },
    Pass {
        name: "slice-batches",
        summary: "Mark the runs of ops that may take a batch a slice at a time",
        run: rows::run,
    },
    Pass {
        name: "stablehlo-legalize-quant-to-math",
        summary: "Spell out what StableHLO's ops do with quantized tensors",
        run: |module, _| ops::families::xla::quantized::legalize(module),
    },
    Pass { name: "symbol-dce", summary: "Drop unused private symbols", run: symbol_dce::run },
    Pass {
        name: "tf-convert-ref-variables",
        summary: "Turn TF1 references into resources",
        run: references::run,
    },
    Pass {
        name: "tf-executor-control-flow-to-regions",
        summary: "Turn Switch, Merge and frames into branches and loops",
        run: dataflow::run,
    },
    Pass {
        name: "tf-executor-graph-pruning",
        summary: "Drop the nodes that a graph's fetch does not reach",
        run: graph_pruning::run,
    },
    Pass {
        name: "tf-executor-to-functional-conversion",
        summary: "Unwrap graphs and islands",
        run: executor_to_functional::run,
    },
    Pass {
        name: "tf-functional-control-flow-to-regions",
        summary: "Turn If, Case and While into their region forms",
        run: regions::from_functions,
    },
    Pass {
        name: "tf-mlrt-assign-op-key",
        summary: "Number the ops that have kernels",
        run: schedule::op_keys::run,
    },
    Pass {
        name: "tf-mlrt-fuse",
        summary: "Join adjacent awaits, and reads of resources",
        run: schedule::awaits::run,
    },
    Pass {
        name: "tf-mlrt-parallelization",
        summary: "Split blocks into streams, with futures and promises between them",
        run: schedule::parallelize::run,
    },
    Pass {
        name: "tf-mlrt-while-to-map-fn",
        summary: "Turn loops with independent trips into maps",
        run: schedule::map_fn::run,
    },
    Pass {
        name: "tf-region-control-flow-to-functional",
        summary: "Turn the regions of branches and loops into functions",
        run: outline::regions_to_functions,
    },
    Pass {
        name: "tf-to-mlrt",
        summary: "Turn ops into executeops on tensors without types",
        run: crate::mlrt::lower::run,
    },
    Pass {
        name: "tfl-dense-to-sparse",
        summary: "Store pruned weights in TFLite's sparse form",
        run: crate::tflite::sparse::from_dense,
    },
    Pass {
        name: "tfr-decompose",
        summary: "Replace unknown ops with the calls that their compositions make",
        run: crate::tfr::decompose,
    },
    Pass { name: "tfr-raise-to-tf", summary: "Turn those calls into tf ops", run: crate::tfr::raise },
    Pass {
        name: "tfrt-insert-fallback-tensor-copy",
        summary: "Give streams their own copies of much used tensors",
        run: crate::tfrt::copies::run,
    },
    Pass {
        name: "tfrt-print-stream",
        summary: "Remark on the stream of each op",
        run: schedule::streams::print,
    },
    Pass { name: "tfrt-to-ff", summary: "Lower a TFRT program to primitives", run: crate::tfrt::run },
    Pass {
        name: "tfxla-verify-legalization",
        summary: "Fail unless only StableHLO is left",
        run: crate::legalize::verify,
    },
    Pass {
        name: "verify-quant-legalization",
        summary: "Fail if a quantized op or type is left",
        run: quantized::verify,
    },
    Pass { name: "xla-legalize-tf", summary: "Lower tf ops to StableHLO", run: crate::legalize::run },
];

pub fn find(name: &str) -> Result<&'static Pass> {
    PASSES.iter().find(|pass| pass.name == name).ok_or_else(|| {
        error!(
            NotFound,
            "there is no pass {name:?}{}",
            crate::hint::nearest(name, PASSES.iter().map(|pass| pass.name))
        )
    })
}

/// Runs the passes with these names, in order.
pub fn run(module: &mut Module, names: &[&str], cx: &Context) -> Result<()> {
    names.iter().try_for_each(|name| (find(name)?.run)(module, cx))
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
