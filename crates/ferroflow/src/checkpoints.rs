//! Runs a model's restore op, init op and save op.

use std::path::Path;
use std::sync::{Arc, PoisonError};

use compiler::import::{self, Cut, FrontEnd, Loading, Origin, Step, Unsupported};
use compiler::passes::{self, Access, Assumed, Context};
use compiler::{Weights, pipeline};
use formats::{Checkpoint, Files, Graph, Saver};
use hashbrown::HashSet;
use runtime::Resources;
use tensor::{Code, Error, Result, Tensor, error};

use crate::source::Source;
use crate::state::State;

impl Source {
    /// What has yet to run before the cut can, and the resources that it gives their contents.
    fn loading_steps(&self, cut: &Cut, pending: &HashSet<String>) -> Result<(Vec<Step>, HashSet<String>)> {
        let (mut wanted, Some(model)) = (HashSet::new(), self.saved_model()) else {
            return Ok(Default::default());
        };
        if !pending.is_empty() {
            wanted.extend(
                import::resources(&model.graph, cut)?.into_iter().filter(|name| pending.contains(name)),
            );
        }
        Ok((self.state.loading.steps(&model.graph, &mut wanted)?, wanted))
    }

    /// A module's initializers, which run before anything else does.
    pub fn initializers(&self) -> Result<&[Cut]> {
        Ok(if let FrontEnd::Module(stored) = self.front_end()? { &stored.initializers } else { &[] })
    }

    /// The ops that the cut or the loading of its resources needs, and that have no declaration.
    pub fn unsupported(&self, cut: &Cut) -> Result<Vec<Unsupported>> {
        let own = self.front_end()?;
        let mut all = own.unsupported(&self.own_cut(cut)?)?;
        let pending = self.state.pending.lock().unwrap_or_else(PoisonError::into_inner);
        let (steps, _) = self.loading_steps(cut, &pending)?;
        let steps = steps.iter().map(|Step { graph, cut }| (FrontEnd::Graph(graph), cut));
        for (front_end, cut) in steps.chain(self.initializers()?.iter().map(|cut| (own, cut))) {
            for found in front_end.unsupported(cut)? {
                match all.binary_search_by(|known| known.op.cmp(&found.op)) {
                    Ok(at) => all[at].count += found.count,
                    Err(at) => all.insert(at, found),
                }
            }
        }
        Ok(all)
    }

    /// Loads the tables and the computed variables that the cut reaches. That happens in a sandbox, where
    /// all that they are computed from is still as TensorFlow's loader would find it.
    pub fn load_for(&self, cut: &Cut) -> Result<()> {
        let mut pending = self.state.pending.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bundle) = self.bundle() {
            if pending.contains(State::BUNDLE) && !bundle.initialize(&self.state.resources)? {
                pending.extend(self.initializers()?.iter().map(|cut| cut.targets[0].clone()));
            }
            pending.remove(State::BUNDLE);
            if pending.is_empty() {
                return Ok(());
            }
        }
        for cut in self.initializers()? {
            if pending.contains(&cut.targets[0]) {
                self.run_once(self.front_end()?, cut, &self.state.resources, Path::new(""))
                    .map_err(|error| error.at("the model's initializer"))?;
                pending.remove(&cut.targets[0]);
            }
        }
        let (steps, loaded) = self.loading_steps(cut, &pending)?;
        let sandbox = self.state.sandbox(self.state.files.clone());
        let prefix = self.saved_model().map(|model| model.checkpoint_prefix()).unwrap_or_default();
        for Step { graph, cut } in &steps {
            self.run_once(FrontEnd::Graph(graph), cut, &sandbox, &prefix)
                .map_err(|error| error.at("loading the model"))?;
        }
        loaded
            .iter()
            .filter(|name| pending.remove(*name))
            .for_each(|name| self.state.resources.adopt(&sandbox, name));
        Ok(())
    }

    /// Takes from the files all that the cut needs. What is wrong with the graph itself is left to its calls.
    pub fn read_resources(&self, cut: &Cut) -> Result<()> {
        if self.bundle().is_some() {
            return self.load_for(cut);
        }
        let Some(Ok(names)) = self.saved_model().map(|model| import::resources(&model.graph, cut)) else {
            return Ok(());
        };
        for name in names.difference(&self.foreign_resources()) {
            if let Some(Origin::Checkpoint { .. }) = self.state.loading.origins.get(name) {
                self.state.resources.variable(name).read()?;
            }
        }
        self.load_for(cut)
            .or_else(|error| if error.code() == Code::Unimplemented { Ok(()) } else { Err(error) })
    }

    /// The model's save op writes into a folder of its own, so it can touch nothing beside the checkpoint.
    pub fn save_variables(&self, prefix: &Path) -> Result<()> {
        let (graph, saver) = self.saver()?;
        let cut = Cut {
            feeds: vec![Loading::prefix(saver)],
            fetches: vec![saver.save_tensor.clone()],
            targets: Vec::new(),
        };
        let failed = |cause| Error::io(prefix, cause);
        let prefix = std::path::absolute(prefix).map_err(failed)?;
        let folder = prefix.parent().unwrap_or(&prefix);
        let scratch =
            std::fs::create_dir_all(folder).and_then(|()| tempfile::tempdir_in(folder)).map_err(failed)?;
        let (mut files, draft) = (Files::default(), scratch.path().join("variables"));
        files.allow_write(scratch.path())?;

        let _alone = self.state.wait_for(Some(Access::Write));
        self.load_for(&cut)?;
        let view = self.state.sandbox(files.clone());
        import::resources(graph, &cut)?.iter().for_each(|name| view.adopt(&self.state.resources, name));
        self.run_once(self.front_end()?, &cut, &view, &draft)
            .map_err(|error| error.at("the model's save op"))?;
        files.allow_write(folder)?;
        files.merge(&[draft], &prefix, false, false)
    }

    /// Nothing changes unless all of the restore op succeeds.
    pub fn restore_variables(&self, prefix: &Path) -> Result<()> {
        self.check_state_is_ours()?;
        let (cut, restored) = self.state.loading.restore().ok_or_else(no_saver)?;
        let sandbox =
            self.state.sandbox(self.state.files.with_checkpoint(Arc::new(Checkpoint::open(prefix)?)));
        self.run_once(self.front_end()?, cut, &sandbox, prefix)
            .map_err(|error| error.at("the model's restore op"))?;
        self.state.replace(&sandbox, restored);
        Ok(())
    }

    /// Gives each variable of a graph the tensor of a checkpoint that has its node's name, once it is needed.
    pub fn restore_by_name(&self, graph: &Graph, prefix: &Path) -> Result<()> {
        type Read = dyn Fn(&str) -> Result<Tensor> + Send + Sync;
        let index = prefix.extension().is_some_and(|extension| extension == "index");
        let read: Arc<Read> = if prefix.is_file() && !index {
            let (tensors, path) = (formats::read_v1_checkpoint(prefix)?, prefix.to_owned());
            Arc::new(move |key| {
                let tensor =
                    tensors.get(key).cloned().unwrap_or_else(|| Err(error!(NotFound, "it is not there")));
                tensor.map_err(|error| {
                    error.at(format_args!("tensor {key:?} of checkpoint {}", path.display()))
                })
            })
        } else {
            let checkpoint =
                Checkpoint::open(&if index { prefix.with_extension("") } else { prefix.into() })?;
            Arc::new(move |key| checkpoint.read(key, ""))
        };
        for (node, resource) in import::variables(graph)? {
            let read = read.clone();
            self.state.resources.variable(&resource).defer(move || read(&node));
        }
        Ok(())
    }

    fn saver(&self) -> Result<(&Graph, &Saver)> {
        self.saved_model().and_then(|model| Some((&model.graph, model.saver.as_ref()?))).ok_or_else(no_saver)
    }

    /// The cut's feed, if it has one, is `prefix`. What runs once is not worth optimizing.
    fn run_once(&self, front_end: FrontEnd, cut: &Cut, resources: &Resources, prefix: &Path) -> Result<()> {
        let assume_variable = |name: &str, access| match access {
            Access::Read => Ok(resources.variable(name).peek()?.map_or(Assumed::Nothing, Assumed::Value)),
            Access::Write => Ok(Assumed::Nothing),
        };
        let cx =
            Context { extensions: Some(&self.extensions), ..Context::new(self.target, &assume_variable) };
        let mut module = self.expand(front_end.import(cut)?)?;
        passes::run(&mut module, &[pipeline::NORMALIZE, pipeline::LOWER].concat(), &cx)?;
        let prefix = Tensor::from_strings(&[], [prefix.as_os_str().as_encoded_bytes()])?;
        let executable = pipeline::load(module, import::MAIN, &cx, &Weights::default(), resources)?;
        executable.run(&vec![prefix; cut.feeds.len()], self.target.threads).map(drop)
    }
}

fn no_saver() -> Error {
    error!(FailedPrecondition, "the model has no saver, so it has no checkpoint keys")
}
