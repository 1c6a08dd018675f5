//! What a model's functions are compiled from, and what their plans share.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use bundle::Bundle;
use compiler::export::Stage;
use compiler::extend::Extensions;
use compiler::import::{Cut, FrontEnd, Stored};
use compiler::passes::{Access, Context};
use compiler::{Weights, pipeline};
use formats::{Files, Graph, ModelPath, SavedModel};
use kernels::{Isa, Threads};
use ops::Target;
use runtime::Executable;
use tensor::Result;

use crate::bundled::Bundled;
use crate::device::Accelerator;
use crate::premises::Premises;
use crate::state::State;
use crate::{Options, Precision};

pub struct Source {
    /// The folder of a SavedModel, or the file of any other model.
    pub path: PathBuf,
    pub program: Program,
    pub target: Target,
    pub precision: Precision,
    pub state: State,
    pub extensions: Extensions,
    pub accelerator: Option<Arc<Accelerator>>,
    pub options: Options,
    weights: ArcSwap<Weights>,
}

pub enum Program {
    SavedModel(Box<SavedModel>),
    GraphDef(Graph),
    Module(Box<Stored>),
    Bundle(Box<Bundled>),
}

impl Program {
    fn graph(&self) -> Option<&Graph> {
        match self {
            Self::SavedModel(model) => Some(&model.graph),
            Self::GraphDef(graph) => Some(graph),
            Self::Module(_) | Self::Bundle(_) => None,
        }
    }
}

impl Source {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        let target = Self::target(options)?;
        let (program, path) = match formats::locate(path)? {
            ModelPath::SavedModel(folder) => {
                (Program::SavedModel(SavedModel::open(&folder, options.tags.as_deref())?.into()), folder)
            }
            ModelPath::GraphDef(file) => (Program::GraphDef(Graph::read(&file)?), file),
            ModelPath::Mlir(file) => (Program::Module(read_module(&file)?.into()), file),
            ModelPath::Tflite(file) => {
                let stored = compiler::tflite::read(&formats::read(&file)?);
                (Program::Module(stored.map_err(|error| error.at(file.display()))?.into()), file)
            }
            ModelPath::Bundle(file) => {
                (Program::Bundle(Bundled::new(Bundle::open(&file, !options.in_memory, target)?).into()), file)
            }
        };
        Self::new(program, path, target, options)
    }

    pub fn target(options: &Options) -> Result<Target> {
        Ok(Target { isa: Isa::selected()?, threads: Threads::new(options.threads) })
    }

    pub fn new(mut program: Program, path: PathBuf, target: Target, options: &Options) -> Result<Self> {
        let mut files = Files::default();
        match &program {
            Program::SavedModel(model) => files = Files::of(model),
            Program::GraphDef(_) | Program::Bundle(_) => {}
            Program::Module(stored) => {
                let embedded =
                    stored.assets.iter().filter_map(|asset| Some((&asset.path, asset.contents.clone()?)));
                embedded.for_each(|(path, contents)| files.embed(path.clone(), contents));
            }
        }
        options.allow_read.iter().try_for_each(|folder| files.allow_read(folder))?;
        options.allow_write.iter().try_for_each(|folder| files.allow_write(folder))?;
        let mut extensions = crate::extensions::gather(options, program.graph(), target.threads.limit())?;
        let open = |device| Accelerator::open(device, options.precision, target).map(Arc::new);
        let accelerator = options.device.as_ref().map(open).transpose()?;
        extensions.providers.device = accelerator.clone().map(|device| device as _);
        extensions.placement = options.device.as_ref().map(|device| device.placement);
        match &mut program {
            Program::SavedModel(model) => model.graph.declared = extensions.declared.clone(),
            Program::GraphDef(graph) => graph.declared = extensions.declared.clone(),
            Program::Module(stored) => stored.declared = extensions.declared.clone(),
            Program::Bundle(_) => {}
        }
        Ok(Self {
            state: State::new(&program, files, extensions.providers.clone(), options.in_memory)?,
            extensions,
            accelerator,
            options: options.clone(),
            path,
            program,
            target,
            precision: options.precision.on(target.isa),
            weights: ArcSwap::default(),
        })
    }

    pub fn saved_model(&self) -> Option<&SavedModel> {
        if let Program::SavedModel(model) = &self.program { Some(model) } else { None }
    }

    pub fn bundle(&self) -> Option<&Bundle> {
        if let Program::Bundle(bundled) = &self.program { Some(&bundled.bundle) } else { None }
    }

    pub fn graph(&self) -> Option<&Graph> {
        self.program.graph()
    }

    pub fn front_end(&self) -> Result<FrontEnd<'_>> {
        Ok(match &self.program {
            Program::SavedModel(model) => FrontEnd::Graph(&model.graph),
            Program::GraphDef(graph) => FrontEnd::Graph(graph),
            Program::Module(stored) => FrontEnd::Module(stored),
            Program::Bundle(bundled) => FrontEnd::Module(bundled.stored()?),
        })
    }

    /// A function's cut as the front end takes it.
    pub fn own_cut(&self, cut: &Cut) -> Result<Cut> {
        if let Program::Bundle(bundled) = &self.program {
            bundled.cut_of_module(cut)
        } else {
            Ok(cut.clone())
        }
    }

    pub fn import(&self, cut: &Cut) -> Result<ir::Module> {
        self.expand(self.front_end()?.import(&self.own_cut(cut)?)?)
    }

    /// How far the model had been compiled when it was stored.
    pub fn stage(&self) -> Result<Stage> {
        Ok(if let FrontEnd::Module(stored) = self.front_end()? { stored.stage } else { Stage::TfExecutor })
    }

    /// Those that a bundle has left to its callers.
    pub fn live_variables(&self) -> Vec<String> {
        self.bundle().map(|bundle| bundle.live_variables().into()).unwrap_or_default()
    }

    /// The paths by which the model's ops read its assets.
    pub fn assets(&self) -> Vec<PathBuf> {
        match &self.program {
            Program::SavedModel(model) => model.assets.iter().map(|asset| asset.path.clone()).collect(),
            Program::GraphDef(_) => Vec::new(),
            Program::Module(stored) => stored.assets.iter().map(|asset| asset.path.clone()).collect(),
            Program::Bundle(bundled) => bundled.bundle.assets().map(PathBuf::from).collect(),
        }
    }

    /// `before` are the premises of the plan that the new one replaces.
    pub fn compile(&self, cut: &Cut, before: Option<&Premises>) -> Result<(Executable, Premises)> {
        if let Program::Bundle(bundled) = &self.program
            && self.precision == Precision::F32
            && !self.extensions.has_kernels()
            && self.accelerator.is_none()
            && let Some(executable) = bundled.stored_plan(cut, &self.state.resources)?
        {
            return self.load_for(cut).map(|()| (executable, Premises::new(&self.state, None)));
        }
        self.compile_module(self.import(cut)?, cut, before)
    }

    /// `module` has been imported for `cut`.
    pub fn compile_module(
        &self,
        module: ir::Module,
        cut: &Cut,
        before: Option<&Premises>,
    ) -> Result<(Executable, Premises)> {
        let _shared = self.state.wait_for(Some(Access::Read));
        self.load_for(cut)?;
        if before.is_some() {
            // The store would keep the old weights for ever.
            self.weights.store(Arc::default());
        }
        let mut premises = Premises::new(&self.state, before);
        premises.access = cut.feeds.iter().any(|feed| feed.dtype.holds_objects()).then_some(Access::Write);
        premises.has_foreign_state = self.has_foreign_state(cut)?;
        let premises = RefCell::new(premises);
        let assume_variable = |name: &str, access| premises.borrow_mut().assume(&self.state, name, access);
        let register = self.accelerator.as_ref().map(|device| |cluster| device.register(cluster));
        let cx = Context {
            placement: self.extensions.placement,
            register_cluster: register.as_ref().map(|register| register as _),
            bf16: self.precision == Precision::Bf16,
            extensions: Some(&self.extensions),
            ..Context::new(self.target, &assume_variable)
        };
        let executable = pipeline::compile(module, &cx, &self.weights.load_full(), &self.state.resources)?;
        Ok((executable, premises.into_inner()))
    }
}

fn read_module(file: &Path) -> Result<Stored> {
    let module = ir::read(&formats::read_text(file)?, &file.to_string_lossy())?;
    Stored::new(module, file.parent().unwrap_or(file)).map_err(|error| error.at(file.display()))
}
