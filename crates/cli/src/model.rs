//! The flags that choose a model, and a function of it.

use std::path::{Path, PathBuf};

use ferroflow::{Function, Model, Options, Result};
use tensor::ensure;

#[derive(clap::Args)]
pub struct Source {
    /// A SavedModel folder, a GraphDef (.pb, .pbtxt), an MLIR module (.mlir), a TFLite model (.tflite) or a bundle (.ffb)
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,
    /// The tags of the MetaGraph, where a SavedModel has several ("" is the empty set)
    #[arg(long, value_name = "A,B")]
    pub tags: Option<String>,
    /// A checkpoint that gives the variables their values; in a GraphDef, by their nodes' names
    #[arg(long, value_name = "PREFIX")]
    pub checkpoint: Option<PathBuf>,
    /// A folder that the model's ops may read, besides a SavedModel's own
    #[arg(long, value_name = "DIR")]
    pub allow_read: Vec<PathBuf>,
    /// A folder that the model's ops may write and read
    #[arg(long, value_name = "DIR")]
    pub allow_write: Vec<PathBuf>,
    #[command(flatten)]
    pub extensions: server::Extensions,
}

impl Source {
    pub fn load(&self) -> Result<Model> {
        self.load_with(Options::default())
    }

    /// A model that was made of this one, and needs the same ops.
    pub fn load_other(&self, path: &Path) -> Result<Model> {
        let mut options = Options::default();
        self.extensions.apply(&mut options).and_then(|()| Model::load_with(path, &options))
    }

    pub fn load_with(&self, options: Options) -> Result<Model> {
        Model::load_with(&self.path, &self.options(options)?)
    }

    pub fn options(&self, mut options: Options) -> Result<Options> {
        let split = |tags: &str| {
            tags.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(String::from).collect()
        };
        options.tags = self.tags.as_deref().map(split);
        options.checkpoint = self.checkpoint.clone();
        (options.allow_read, options.allow_write) = (self.allow_read.clone(), self.allow_write.clone());
        self.extensions.apply(&mut options).map(|()| options)
    }
}

#[derive(clap::Args, Clone)]
pub struct Selection {
    /// The signature to run [default: serving_default, or the only one]
    #[arg(long, value_name = "KEY")]
    pub signature: Option<String>,
    /// An output to compute, or in a GraphDef any tensor [default: all outputs]
    #[arg(long = "output", value_name = "NAME")]
    pub outputs: Vec<String>,
}

impl Selection {
    /// `feeds` matter only in a model without signatures, where they say where to cut the graph.
    pub fn function(&self, model: &Model, feeds: &[String]) -> Result<Function> {
        let signature = match &self.signature {
            Some(name) => model.signature(name)?,
            None if has_signatures(model) => model.default_signature()?,
            None if self.outputs.is_empty() => {
                let sinks = model.sinks();
                ensure!(!sinks.is_empty(), "the graph has no evident output: name a tensor with --output");
                return model.function(feeds, &sinks);
            }
            None => return model.function(feeds, &self.outputs),
        };
        if self.outputs.is_empty() { Ok(signature) } else { signature.select(&self.outputs) }
    }
}

pub fn has_signatures(model: &Model) -> bool {
    model.signature_names().len() > 0
}
