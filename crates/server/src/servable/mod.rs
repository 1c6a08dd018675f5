//! One loaded version of a model, and the calls that it takes.

mod examples;
mod metadata;
mod predict;
mod warmup;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use ferroflow::{Function, Model};
use formats::proto::serving::ModelSpec;
use formats::proto::serving::model_spec::VersionChoice;
use formats::proto::{self, SignatureDef};
use tensor::{Code, Result, ensure, error};
use tracing::warn;

pub use self::examples::{Method, Tasks, examples_tensor};
use crate::batching::{self, Queue};
use crate::inference::Runner;
use crate::lock;
use crate::settings::{Settings, read_config};
use crate::storage::{Folder, Location};

/// Each has plans of its own, and clients choose them.
const MAX_CUTS: usize = 32;

pub struct Servable {
    pub name: String,
    pub version: i64,
    pub queue: Option<Queue>,
    model: Model,
    signatures: BTreeMap<String, Signature>,
    /// The one used longest ago comes first.
    cuts: Mutex<Vec<(Cut, Arc<Runner>)>>,
    settings: Arc<Settings>,
    pub folder: Folder,
}

pub struct Signature {
    def: SignatureDef,
    pub runner: Arc<Runner>,
    works: bool,
}

/// A function other than a whole signature.
#[derive(Clone, PartialEq)]
enum Cut {
    Outputs { signature: String, names: Vec<String> },
    Tensors { feeds: Vec<String>, fetches: Vec<String> },
}

/// An empty name means the default.
pub fn signature_name(name: &str) -> &str {
    if name.is_empty() { Model::DEFAULT_SIGNATURE } else { name }
}

impl Servable {
    /// Compiles every signature, and all else that requests have made the `previous` version compile.
    pub fn load(
        name: String,
        version: i64,
        folder: Folder,
        settings: &Arc<Settings>,
        previous: Option<&Self>,
    ) -> Result<Self> {
        let path = &folder.path;
        ensure!(
            path.is_file() || formats::holds_model(path),
            NotFound,
            "{}: no saved_model.pb, and no lone .ffb bundle{}",
            path.display(),
            if path.join("model.tflite").exists() { ", and model.tflite is not served" } else { "" }
        );
        let model = Model::load_with(path, &settings.options)?;
        let (mut signatures, mut first_error) = (BTreeMap::new(), None);
        for (key, def) in model.signature_defs() {
            let Ok(function) = model.signature(key) else { continue };
            let before =
                previous.and_then(|previous| previous.signatures.get(key)).filter(|before| before.works);
            let runner = Runner::new(function);
            let prepared =
                runner.function.prepare().map_err(|error| error.at(format_args!("signature {key:?}")));
            match (&prepared, before) {
                (Ok(()), before) => before.into_iter().for_each(|before| runner.learn_from(&before.runner)),
                (Err(error), None) if error.code() != Code::ResourceExhausted => {
                    warn!(
                        "model {name:?} version {version} will refuse {}",
                        error.message().replace('\n', " ")
                    );
                    first_error.get_or_insert(error.clone());
                }
                (Err(error), _) => return Err(error.clone()),
            }
            let def = proto::decode(Bytes::copy_from_slice(def), "signature")?;
            signatures.insert(key.into(), Signature { def, runner, works: prepared.is_ok() });
        }
        if !signatures.values().any(|signature| signature.works) {
            return Err(first_error
                .unwrap_or_else(|| error!(FailedPrecondition, "{}: it has no signature", path.display())));
        }
        let queue = batching_of(&folder, settings)?.map(Queue::new);
        let servable = Self {
            name,
            version,
            queue,
            model,
            signatures,
            cuts: Mutex::default(),
            settings: settings.clone(),
            folder,
        };
        for (cut, before) in previous.map(|previous| lock(&previous.cuts).clone()).unwrap_or_default() {
            servable.runner(cut).iter().for_each(|runner| runner.learn_from(&before));
        }
        Ok(servable)
    }

    pub fn signature(&self, name: &str) -> Option<&Signature> {
        self.signatures.get(signature_name(name))
    }

    /// The default signature, or else the first that works.
    pub fn main_signature(&self) -> Option<(&str, &Function)> {
        let working = self.signatures.iter().filter(|(_, signature)| signature.works);
        let (name, signature) = working.min_by_key(|(name, _)| *name != Model::DEFAULT_SIGNATURE)?;
        Some((name, &signature.runner.function))
    }

    /// What a response says of itself.
    pub fn spec(&self, signature: &str) -> ModelSpec {
        let version_choice = Some(VersionChoice::Version(self.version));
        ModelSpec { name: self.name.clone(), version_choice, signature_name: signature.into() }
    }

    fn runner(&self, cut: Cut) -> Result<Arc<Runner>> {
        let mut cuts = lock(&self.cuts);
        let runner = match (cuts.iter().rposition(|(known, _)| *known == cut), &cut) {
            (Some(index), _) => cuts.remove(index).1,
            (None, Cut::Outputs { signature, names }) => {
                Runner::new(self.model.signature(signature)?.select(names)?)
            }
            (None, Cut::Tensors { feeds, fetches }) => Runner::new(self.model.function(feeds, fetches)?),
        };
        if cuts.len() == MAX_CUTS {
            cuts.remove(0);
        }
        cuts.push((cut, runner.clone()));
        Ok(runner)
    }
}

fn batching_of(folder: &Folder, settings: &Settings) -> Result<Option<batching::Parameters>> {
    let Some(shared) = &settings.batching else { return Ok(None) };
    let own = folder.path.join("batching_params.pbtxt");
    match settings.batches_per_model {
        false => batching::Parameters::new(shared).map(Some),
        true if own.exists() => {
            batching::Parameters::new(&read_config(&Location::Local(own), "BatchingParameters")?).map(Some)
        }
        true => Ok(None),
    }
}
