//! A model that is stored as a module, at any stage: one of ours, or one that TensorFlow has printed.

mod cut;
mod entries;
mod normalize;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use formats::{Declarations, Signature};
use hashbrown::HashSet;
use ir::{Attribute, Attributes, Module, Op, tf_executor};
use kernels::{Isa, Threads};
use ops::families::graph::{Placeholder, PlaceholderV2};
use ops::{Declaration, Target};
use tensor::{DType, PartialShape, Result, Tensor, ensure, error};

use self::cut::Nodes;
pub(super) use self::normalize::rename_symbol;
use super::{Cut, MAIN, Unsupported, check_runnable, tally};
use crate::conventions::ENTRY_FUNCTION;
use crate::edit::{Linker, node_name, ops_in, symbols};
use crate::export::Stage;
use crate::extend::declared;
use crate::passes::{self, Assumed, Context};

#[derive(Default)]
pub struct Stored {
    module: Module,
    pub stage: Stage,
    /// Each with the target of its cuts. Its tensors are named by their places among the arguments or results.
    pub signatures: BTreeMap<String, (String, Signature)>,
    /// To be run in order before any signature, once the variables have their values.
    pub initializers: Vec<Cut>,
    pub variables: Vec<(String, Tensor)>,
    pub assets: Vec<Asset>,
    pub declared: Declarations,
    /// The function that holds a GraphDef's nodes, and has no arguments or results to call it by.
    graph: Option<Op>,
    /// What the nodes of `graph` declare, which `module` no longer does.
    nodes: Nodes,
}

pub struct Asset {
    /// The path by which the model's ops read it.
    pub path: PathBuf,
    /// Without these it is a file beside the module, which the model needs leave to read.
    pub contents: Option<Arc<[u8]>>,
}

impl Stored {
    /// `module` has been verified, and lies in `folder`.
    pub fn new(mut module: Module, folder: &Path) -> Result<Self> {
        if super::stablehlo::is_stablehlo(&module) {
            module = super::stablehlo::wrap(&module)?;
        }
        let ops = ops_in(&module, module.body());
        let has = |test: &dyn Fn(&ir::OpData) -> bool| ops.iter().any(|&op| test(&module[op]));
        let is_untyped =
            |op: &ir::OpData| op.function_type().is_some_and(|ty| ty.inputs.contains(&ir::tf_mlrt::TENSOR));
        let stage = if has(&|op| matches!(op.dialect(), "mlrt" | "tf_mlrt" | "ff") || is_untyped(op)) {
            Stage::Mlrt
        } else if has(&|op| op.name == tf_executor::GRAPH) {
            Stage::TfExecutor
        } else {
            Stage::Tf
        };
        ensure!(
            !has(&|op| op.dialect() == "gpurt"),
            Unimplemented,
            "it shows a split for a device, and cannot be run: export it without --device"
        );
        normalize::constants(&mut module)?;
        if stage == Stage::Mlrt {
            crate::mlrt::raise::raise(&mut module)?;
        }
        let mut this = Self { module, stage, ..Self::default() };
        this.find_entries(folder)?;
        this.nodes = this.graph.map(|graph| Nodes::of(&this.module, graph)).unwrap_or_default();
        normalize::module(&mut this.module, this.graph.map(|_| &this.nodes))?;
        Ok(this)
    }

    pub(crate) fn module(&self) -> &Module {
        &self.module
    }

    /// The same model with an edited copy of its module.
    pub(crate) fn edited(&self, mut module: Module) -> Result<Self> {
        normalize::module(&mut module, None)?;
        Ok(Self {
            module,
            stage: self.stage,
            signatures: self.signatures.clone(),
            initializers: self.initializers.clone(),
            variables: self.variables.clone(),
            declared: self.declared.clone(),
            ..Self::default()
        })
    }

    /// How many ops compute something, and how many functions there are.
    pub(super) fn size(&self) -> (usize, usize) {
        let ops = ops_in(&self.module, self.module.body()).into_iter();
        let nodes = ops.filter(|&op| matches!(self.module[op].dialect(), "tf" | "ff"));
        (nodes.count(), self.module.functions().count())
    }

    pub(super) fn describe(&self, tensor: &str) -> Result<(Option<DType>, PartialShape)> {
        self.graph()?;
        self.nodes.describe(&self.module, tensor)
    }

    pub(super) fn placeholders(&self) -> Vec<String> {
        self.nodes.placeholders(&self.module)
    }

    pub(super) fn sinks(&self) -> Vec<String> {
        self.graph.map(|graph| self.nodes.sinks(&self.module, graph)).unwrap_or_default()
    }

    pub(super) fn import(&self, cut: &Cut) -> Result<Module> {
        let module = self.extract(cut)?;
        check_runnable(&unsupported_in(&module, &self.declared), &unfed_in(&module))?;
        Ok(module)
    }

    pub(super) fn unfed(&self, cut: &Cut) -> Result<Vec<String>> {
        Ok(unfed_in(&self.extract(cut)?))
    }

    pub(super) fn unsupported(&self, cut: &Cut) -> Result<Vec<Unsupported>> {
        let module = self.extract(cut)?;
        let calls =
            ops_in(&module, module.body()).into_iter().filter(|&op| module[op].name == "tf.XlaCallModule");
        let calls = calls.map(|op| Ok((module[op].attributes.clone(), node_name(&module, op))));
        Ok([unsupported_in(&module, &self.declared), super::unsupported_within(calls)?].concat())
    }

    fn graph(&self) -> Result<Op> {
        let advice =
            "the module is no plain graph, so it is run by its signatures, and not by naming tensors";
        self.graph.ok_or_else(|| error!(FailedPrecondition, "{advice}"))
    }

    fn extract(&self, cut: &Cut) -> Result<Module> {
        let function = match cut.targets.first() {
            Some(name) => symbols(&self.module).get(name.as_str()).copied(),
            None => Some(self.graph()?),
        };
        let function = function.ok_or_else(|| error!(NotFound, "there is no function {:?}", cut.targets))?;
        let mut module = Module::default();
        let main = Linker::new(&self.module).link(function, &mut module, &mut HashSet::new());
        module.attributes = self.module.attributes.clone();
        let entry = Attribute::Dictionary(Attributes::default());
        module[main].attributes =
            Attributes::from_iter([("sym_name", Attribute::string(MAIN)), (ENTRY_FUNCTION, entry)]);
        match cut.targets.is_empty() {
            true => cut::between_tensors(&mut module, main, cut)?,
            false => cut::of_function(&mut module, main, cut)?,
        }
        module.update_function_type(main);
        let target = Target { isa: Isa::PORTABLE, threads: Threads::ONE };
        let cx = Context::new(target, &|_, _| Ok(Assumed::Nothing));
        passes::run(&mut module, &["tf-executor-graph-pruning", "dce", "symbol-dce"], &cx)?;
        Ok(module)
    }
}

fn is_placeholder(module: &Module, op: Op) -> bool {
    matches!(&*module[op].name, Placeholder::NAME | PlaceholderV2::NAME)
}

fn unfed_in(module: &Module) -> Vec<String> {
    let unfed = ops_in(module, module.body()).into_iter().filter(|&op| is_placeholder(module, op));
    unfed.map(|op| node_name(module, op)).collect()
}

fn unsupported_in(module: &Module, declared: &Declarations) -> Vec<Unsupported> {
    let is_unknown = |&op: &Op| {
        let is_structure = matches!(module[op].dialect(), "func" | "tf_executor" | "mlrt" | "tf_mlrt");
        !is_structure && declared::find(declared, &module[op].name).is_none()
    };
    let unknown = ops_in(module, module.body()).into_iter().filter(is_unknown);
    tally(unknown.map(|op| (module[op].name.trim_start_matches("tf."), node_name(module, op))))
}
