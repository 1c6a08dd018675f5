//! The three ways to supply an op that Ferroflow lacks, gathered for one model.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::{Arc, PoisonError};

use compiler::extend::{Extensions, Forced};
use compiler::import::{Cut, Unsupported};
use compiler::passes::{self, Assumed, Context};
use compiler::{pipeline, tfr};
use foreign::tensorflow::{self, Library};
use formats::Graph;
use ir::Module;
use ops::families::state::files::touches_files;
use tensor::{Result, bail, ensure};

use crate::custom::{self, CustomOps};
use crate::fallback::TensorFlow;
use crate::source::Source;
use crate::{Fallback, Options};

/// Ops that are defined by other ops, in MLIR's `tfr` dialect. Python's `ferroflow.Composite` writes it.
#[derive(Clone, Debug)]
pub struct Composites(tfr::Composites);

impl Composites {
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(&formats::read_text(path.as_ref())?, &path.as_ref().to_string_lossy())
    }

    /// `file` names the text in errors.
    pub fn parse(text: &str, file: &str) -> Result<Self> {
        let composites = tfr::Composites::of(ir::read(text, file)?);
        ensure!(!composites.is_empty(), "{file} has no tfr.func");
        Ok(Self(composites))
    }
}

/// A custom kernel goes before a composition, and that before TensorFlow.
pub(crate) fn gather(options: &Options, graph: Option<&Graph>, threads: usize) -> Result<Extensions> {
    let (mut extensions, mut custom) = (Extensions::default(), HashMap::new());
    if let Some(fallback) = &options.fallback {
        let library = Library::open(fallback.library.as_deref())?;
        fallback.op_libraries.iter().try_for_each(|path| library.load_ops(path))?;
        extensions.tensorflow =
            Arc::new(library.ops()?.into_iter().map(|op| (op.name.clone(), op)).collect());
        extensions.forced = forced(fallback, &extensions)?;
        let context = tensorflow::Context::new(
            library,
            threads,
            graph.map(Graph::encoded_functions).unwrap_or_default(),
        )?;
        extensions.providers.tensorflow =
            Some(Arc::new(TensorFlow { library, context, declared: extensions.tensorflow.clone() }));
    }
    options.composites.iter().try_for_each(|composites| extensions.composites.add(&composites.0))?;
    for op in &options.custom_ops {
        ensure!(
            !is_ours(op.name()),
            "{} is one of Ferroflow's ops, so no custom op can have its name",
            op.name()
        );
        ensure!(
            custom.insert(op.name().to_owned(), op.clone()).is_none(),
            "two custom ops are named {}",
            op.name()
        );
    }
    let all = (extensions.tensorflow.values().cloned())
        .chain(extensions.composites.declarations())
        .chain(custom.values().map(|op| custom::declaration(&**op)));
    extensions.declared =
        Arc::new(all.filter(|op| !is_ours(&op.name)).map(|op| (op.name.clone(), op)).collect());
    extensions.custom = custom.keys().cloned().collect();
    if !custom.is_empty() {
        extensions.providers.custom = Some(Arc::new(CustomOps(custom)));
    }
    Ok(extensions)
}

fn is_ours(name: &str) -> bool {
    ops::find(&format!("tf.{name}")).is_some()
}

fn forced(fallback: &Fallback, extensions: &Extensions) -> Result<Forced> {
    let mut forced = Forced::default();
    for name in
        fallback.ops.iter().map(|name| name.trim().trim_start_matches("tf.")).filter(|name| !name.is_empty())
    {
        if name.eq_ignore_ascii_case("all") {
            forced.all = true;
            continue;
        }
        ensure!(
            extensions.tensorflow.contains_key(name),
            NotFound,
            "TensorFlow has no op {name:?} to fall back on"
        );
        let is_file_op = touches_files(&format!("tf.{name}"), &Default::default());
        ensure!(!is_file_op, PermissionDenied, "{name} is a file op, and those are never delegated");
        forced.names.insert(name.into());
    }
    Ok(forced)
}

impl Source {
    /// Replaces the composite ops of a module that has just been imported.
    pub fn expand(&self, mut module: Module) -> Result<Module> {
        let Extensions { composites, custom, .. } = &self.extensions;
        if !composites.is_empty() {
            composites.expand(&mut module, &|name| custom.contains(name.trim_start_matches("tf.")))?;
        }
        Ok(module)
    }

    fn normalized(&self, cut: &Cut) -> Result<Module> {
        let mut module = self.import(cut)?;
        passes::run(
            &mut module,
            pipeline::NORMALIZE,
            &Context::new(self.target, &|_, _| Ok(Assumed::Nothing)),
        )?;
        Ok(module)
    }

    /// The ops of the cut that TensorFlow runs, and those that custom kernels do.
    pub fn foreign_ops(&self, cut: &Cut) -> Result<[Vec<Unsupported>; 2]> {
        if self.extensions.has_kernels() {
            self.extensions.foreign_ops(&self.normalized(cut)?)
        } else {
            Ok(Default::default())
        }
    }

    pub fn has_foreign_state(&self, cut: &Cut) -> Result<bool> {
        Ok(self.extensions.has_kernels() && self.extensions.has_foreign_state(&self.normalized(cut)?)?)
    }

    /// Settles which variables and tables are TensorFlow's, before any is made. What is wrong with a cut is left to its calls.
    pub fn place_resources(&self, signatures: impl Iterator<Item = Cut>) {
        if self.extensions.providers.tensorflow.is_none() {
            return;
        }
        let cuts = signatures
            .chain(self.state.loading.init().cloned())
            .chain(self.initializers().into_iter().flatten().cloned());
        let modules = Vec::from_iter(cuts.filter_map(|cut| self.normalized(&cut).ok()));
        while modules.iter().any(|module| self.extensions.claim_resources(module).unwrap_or(false)) {}
        // Such a variable cannot just be read from the checkpoint: its part of the restore op must run.
        let loaded =
            self.foreign_resources().into_iter().filter(|name| self.state.loading.origins.contains_key(name));
        self.state.pending.lock().unwrap_or_else(PoisonError::into_inner).extend(loaded);
    }

    pub fn foreign_resources(&self) -> BTreeSet<String> {
        let placed = self.extensions.resources.lock().unwrap_or_else(PoisonError::into_inner);
        placed.iter().filter(|(_, is_theirs)| **is_theirs).map(|(name, _)| name.clone()).collect()
    }

    /// For what would have to hold all of the model's state, or to replace it in one step.
    pub fn check_state_is_ours(&self) -> Result<()> {
        match self.foreign_resources().first() {
            Some(name) => bail!(
                FailedPrecondition,
                "the resource {name:?} lives in TensorFlow, where it cannot be reached"
            ),
            None => Ok(()),
        }
    }
}
