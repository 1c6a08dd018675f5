use std::collections::BTreeMap;
use std::fmt;
use std::fs::Metadata;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use compiler::import::{self, Cut, FrontEnd, MAIN};
use formats::{Signature, TensorInfo};
use tensor::{Result, bail, ensure};
use walkdir::WalkDir;

use crate::source::{Program, Source};
use crate::{Composites, CustomOp, Device, Fallback, Function, Precision, TensorSpec, quoted};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The tags of a SavedModel's MetaGraph. By default it is the only one, or the one tagged `serve`.
    pub tags: Option<Vec<String>>,
    /// The most threads that one call uses. By default it is all that the process may use.
    pub threads: Option<NonZeroUsize>,
    /// It applies to calls, and not to what [`Model::compile`] and [`Model::export`] write.
    pub precision: Precision,
    /// Folders that the model's ops may read, besides a SavedModel's own.
    pub allow_read: Vec<PathBuf>,
    /// Folders that the model's ops may write and read. By default they write nowhere.
    pub allow_write: Vec<PathBuf>,
    /// Reads the variables and tables of every signature at once, and maps no file. The model then outlives
    /// files that are overwritten or truncated, at the price of keeping its weights beside their packed forms.
    pub in_memory: bool,
    /// The prefix of a checkpoint that gives the variables their values. In a GraphDef each takes the tensor that
    /// has its node's name, and the checkpoint may have the V1 format.
    pub checkpoint: Option<PathBuf>,
    /// Without it, TensorFlow is never loaded.
    pub fallback: Option<Fallback>,
    /// Without one, all runs on the CPU.
    pub device: Option<Device>,
    pub composites: Vec<Composites>,
    pub custom_ops: Vec<Arc<dyn CustomOp>>,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Size {
    /// Of the graph, the checkpoint and the assets.
    pub file_bytes: u64,
    /// In the main graph.
    pub nodes: usize,
    pub functions: usize,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BundleInfo {
    /// The build of Ferroflow that made it.
    pub build: String,
    /// The instruction set that it was compiled for, or `None` if this build compiles it anew.
    pub isa: Option<String>,
}

/// A loaded SavedModel, GraphDef, MLIR module, TFLite model or bundle.
#[derive(Clone)]
pub struct Model {
    pub(crate) source: Arc<Source>,
    signatures: Arc<BTreeMap<String, Function>>,
}

impl Model {
    pub const DEFAULT_SIGNATURE: &str = "serving_default";

    /// Opens a SavedModel's folder, a folder of its numbered versions, a GraphDef (`.pb`, `.pbtxt`), a `.mlir` or
    /// `.tflite` file, or a bundle (`.ffb`).
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &Options::default())
    }

    pub fn load_with(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::of(Source::open(path.as_ref(), options)?)
    }

    /// The model of some MLIR text.
    pub fn parse(text: &str) -> Result<Self> {
        let (stored, options) =
            (import::Stored::new(ir::read(text, "text")?, Path::new(""))?, Options::default());
        Self::of(Source::new(
            Program::Module(stored.into()),
            PathBuf::new(),
            Source::target(&options)?,
            &options,
        )?)
    }

    pub(crate) fn of(source: Source) -> Result<Self> {
        let (options, source) = (source.options.clone(), Arc::new(source));
        let specs = |infos: &[TensorInfo]| infos.iter().map(|info| declared(&source, info)).collect();
        let function = |signature: &Signature, target| {
            Function::new(source.clone(), specs(&signature.inputs), specs(&signature.outputs), target)
        };
        let signatures: BTreeMap<_, _> = match &source.program {
            Program::SavedModel(model) => model
                .signatures
                .iter()
                .map(|(name, signature)| (name.clone(), function(signature, None)))
                .collect(),
            Program::GraphDef(_) => BTreeMap::new(),
            Program::Module(stored) => (stored.signatures.iter())
                .map(|(name, (target, signature))| (name.clone(), function(signature, Some(target.clone()))))
                .collect(),
            Program::Bundle(bundled) => (bundled.bundle.signatures.iter())
                .map(|(name, signature)| (name.clone(), function(signature, Some(name.clone()))))
                .collect(),
        };
        source.place_resources(signatures.values().filter_map(|function| function.declared_cut().ok()));
        match (&options.checkpoint, &source.program) {
            (Some(prefix), Program::GraphDef(graph)) => source.restore_by_name(graph, prefix)?,
            (Some(prefix), _) => source.restore_variables(prefix)?,
            (None, _) => {}
        }
        if options.in_memory {
            signatures.values().try_for_each(Function::read_resources)?;
        }
        Ok(Self { source, signatures: Arc::new(signatures) })
    }

    pub fn tags(&self) -> &[String] {
        let of_bundle = self.source.bundle().map(|bundle| bundle.tags());
        self.source.saved_model().map(|model| &model.tags[..]).or(of_bundle).unwrap_or_default()
    }

    /// In alphabetical order. A GraphDef has none.
    pub fn signature_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.signatures.keys().map(String::as_str)
    }

    /// A SavedModel's or a bundle's serialized `SignatureDef`s by name, just as they are stored.
    pub fn signature_defs(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let of_bundle = self.source.bundle().map(|bundle| bundle.signature_defs());
        let defs = self.source.saved_model().map(|model| &model.signature_defs).or(of_bundle);
        defs.into_iter().flatten().map(|(name, def)| (&name[..], &def[..]))
    }

    pub fn signature(&self, name: &str) -> Result<Function> {
        ensure!(
            !self.signatures.is_empty(),
            NotFound,
            "the model has no signatures; name the tensors to feed and to fetch"
        );
        match self.signatures.get(name) {
            Some(function) => Ok(function.clone()),
            None => bail!(
                NotFound,
                "there is no signature {name:?}; the signatures are {}",
                quoted(self.signature_names())
            ),
        }
    }

    /// `serving_default`, or else the only signature, or a module's `main`.
    pub fn default_signature(&self) -> Result<Function> {
        let only = self.signature_names().next().filter(|_| self.signatures.len() == 1);
        let usual =
            [Self::DEFAULT_SIGNATURE, MAIN].into_iter().find(|name| self.signatures.contains_key(*name));
        self.signature(only.or(usual).unwrap_or(Self::DEFAULT_SIGNATURE))
    }

    /// The function from any tensors of the graph to any others. They are named like `x:0`.
    pub fn function(&self, feeds: &[impl AsRef<str>], fetches: &[impl AsRef<str>]) -> Result<Function> {
        let spec = |name: &str| {
            let (dtype, shape) = self.source.front_end()?.describe(name)?;
            Ok(TensorSpec { name: name.into(), dtype, shape, default: None, tensor: name.into() })
        };
        let inputs = feeds.iter().map(|name| spec(name.as_ref())).collect::<Result<_>>()?;
        let outputs = fetches.iter().map(|name| spec(name.as_ref())).collect::<Result<_>>()?;
        Ok(Function::new(self.source.clone(), inputs, outputs, None))
    }

    /// Writes the variables and mutable tables as a TensorFlow checkpoint, under the model's own keys. One that
    /// has this prefix already is replaced in one step.
    pub fn save_variables(&self, prefix: impl AsRef<Path>) -> Result<()> {
        self.source.save_variables(prefix.as_ref())
    }

    /// Replaces the variables and mutable tables with those of a checkpoint, or else fails and changes nothing.
    pub fn restore_variables(&self, prefix: impl AsRef<Path>) -> Result<()> {
        self.source.restore_variables(prefix.as_ref())
    }

    /// The tensors that are likely to be a GraphDef's inputs.
    pub fn placeholders(&self) -> Vec<String> {
        self.source.front_end().map(FrontEnd::placeholders).unwrap_or_default()
    }

    /// Those of the [`Self::placeholders`] that these tensors need.
    pub fn placeholders_for(&self, fetches: &[impl AsRef<str>]) -> Result<Vec<String>> {
        let fetches = fetches.iter().map(|name| name.as_ref().into()).collect();
        let unfed = self.source.front_end()?.unfed(&Cut { fetches, ..Cut::default() })?;
        Ok(unfed.into_iter().map(|node| node + ":0").collect())
    }

    /// The tensors that nothing uses, which are likely to be a GraphDef's outputs.
    pub fn sinks(&self) -> Vec<String> {
        self.source.front_end().map(FrontEnd::sinks).unwrap_or_default()
    }

    /// For a bundle, checks all of its data, and tells what made it. Otherwise each part is checked when it is used.
    pub fn verify_bundle(&self) -> Result<Option<BundleInfo>> {
        let Some(bundle) = self.source.bundle() else { return Ok(None) };
        bundle.verify().map_err(|error| error.at(self.source.path.display()))?;
        Ok(Some(BundleInfo { build: bundle.build().into(), isa: bundle.isa().map(String::from) }))
    }

    /// Whether [`Self::function`] can cut it between any tensors.
    pub fn has_graph(&self) -> bool {
        self.source.graph().is_some()
    }

    pub fn size(&self) -> Size {
        let (nodes, functions) = self.source.front_end().map(FrontEnd::size).unwrap_or_default();
        let entries = WalkDir::new(&self.source.path).follow_links(true).max_depth(2).into_iter().flatten();
        let file_bytes = entries
            .filter_map(|entry| entry.metadata().ok())
            .filter(Metadata::is_file)
            .map(|file| file.len())
            .sum();
        Size { file_bytes, nodes, functions }
    }

    pub(crate) fn target(&self) -> ops::Target {
        self.source.target
    }

    /// The instruction set that the kernels use, such as `avx2`.
    pub fn isa(&self) -> String {
        self.source.target.isa.to_string()
    }

    /// The precision that was asked for, if this CPU has it.
    pub fn precision(&self) -> Precision {
        self.source.precision
    }

    /// The threads that a call would use now.
    pub fn threads(&self) -> usize {
        self.source.target.threads.count()
    }
}

/// Old signatures leave out types, which the graph then tells. One that it cannot fails when it is called.
fn declared(source: &Source, info: &TensorInfo) -> TensorSpec {
    let dtype = info.dtype.or_else(|| import::describe(source.graph()?, &info.tensor).ok()?.0);
    TensorSpec {
        name: info.name.clone(),
        dtype,
        shape: info.shape.clone(),
        default: info.default.clone(),
        tensor: info.tensor.clone(),
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Model")
            .field("path", &self.source.path)
            .field("signatures", &self.signatures)
            .finish()
    }
}
