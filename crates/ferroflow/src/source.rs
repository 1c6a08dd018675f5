//! What a model's functions are compiled from, and what their plans share.

use std::path::{Path, PathBuf};

use compiler::import::{self, Cut, Variables};
use compiler::passes::Context;
use compiler::{Weights, pipeline};
use formats::{Graph, ModelPath, SavedModel};
use kernels::{Isa, Threads};
use ops::Target;
use runtime::{Executable, Resources};
use tensor::{Result, Tensor, bail};

use crate::Options;

pub struct Source {
    /// The folder of a SavedModel, or the file of a GraphDef.
    pub path: PathBuf,
    pub program: Program,
    pub target: Target,
    weights: Weights,
    resources: Resources,
}

pub enum Program {
    SavedModel(Box<SavedModel>, Variables),
    GraphDef(Graph),
}

impl Source {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        let target = Target { isa: Isa::selected()?, threads: Threads::new(options.threads) };
        let (program, path) = match formats::locate(path)? {
            ModelPath::SavedModel(folder) => {
                let model = SavedModel::open(&folder, options.tags.as_deref())?;
                let variables = Variables::of(&model)?;
                (Program::SavedModel(Box::new(model), variables), folder)
            }
            ModelPath::GraphDef(file) => (Program::GraphDef(Graph::read(&file)?), file),
        };
        Ok(Self { path, program, target, weights: Weights::default(), resources: Resources::default() })
    }

    pub fn saved_model(&self) -> Option<&SavedModel> {
        if let Program::SavedModel(model, _) = &self.program { Some(model) } else { None }
    }

    pub fn graph(&self) -> &Graph {
        match &self.program {
            Program::SavedModel(model, _) => &model.graph,
            Program::GraphDef(graph) => graph,
        }
    }

    fn read_variable(&self, container: &str, name: &str) -> Result<Tensor> {
        match &self.program {
            Program::SavedModel(_, variables) => variables.read(container, name),
            Program::GraphDef(_) => bail!(
                FailedPrecondition,
                "variable {name:?} has no value, since a GraphDef holds none; load the SavedModel, or freeze the graph"
            ),
        }
    }

    pub fn compile(&self, cut: &Cut) -> Result<Executable> {
        let cx = Context {
            target: self.target,
            read_variable: &|container, name| self.read_variable(container, name),
        };
        pipeline::compile(import::graph(self.graph(), cut)?, &cx, &self.weights, &self.resources)
    }
}
