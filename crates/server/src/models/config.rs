//! Which models are to be served, and which versions of each.

use std::collections::{BTreeMap, BTreeSet};

use formats::ModelPath;
use formats::proto::serving::model_config::ModelType;
use formats::proto::serving::model_server_config::Config;
use formats::proto::serving::servable_version_policy::PolicyChoice;
use formats::proto::serving::{ModelConfig, ModelServerConfig};
use tensor::{Error, Result, bail, ensure};

use crate::settings::{Settings, given, read_config};
use crate::storage::Location;

/// Each has a thread.
const MAX_MODELS: usize = 10_000;

pub type ModelList = BTreeMap<String, Wanted>;

pub struct Wanted {
    pub source: Source,
    pub labels: BTreeMap<String, i64>,
}

#[derive(Clone, PartialEq)]
pub struct Source {
    pub base: Location,
    pub policy: Policy,
}

#[derive(Clone, PartialEq)]
pub enum Policy {
    Latest(usize),
    Specific(BTreeSet<i64>),
    /// The base path is itself a SavedModel, which is served as this version.
    Itself(i64),
}

impl Source {
    /// Every version that is there.
    pub fn scan(&self) -> Result<BTreeMap<i64, Location>> {
        if let Policy::Itself(version) = self.policy {
            return Ok([(version, self.base.clone())].into());
        }
        let version = |name: &String| Some((name.parse().ok()?, self.base.join(name)));
        Ok(self.base.children()?.iter().filter_map(version).collect())
    }

    /// Those of the versions that the policy asks for, newest first.
    pub fn choose(&self, found: &BTreeMap<i64, Location>) -> Vec<i64> {
        let newest_first = found.keys().rev().copied();
        match &self.policy {
            Policy::Latest(count) => newest_first.take(*count).collect(),
            Policy::Specific(versions) => newest_first.filter(|version| versions.contains(version)).collect(),
            Policy::Itself(_) => newest_first.collect(),
        }
    }
}

/// The models that the flags name.
pub fn at_start(settings: &Settings) -> Result<ModelList> {
    let flags = &settings.flags;
    if let Some(file) = given(&flags.model_config_file) {
        return from_file(file);
    }
    let (name, source) = match (&flags.model, given(&flags.model_base_path)) {
        (Some(model), _) => lone_model(model)?,
        (None, Some(base)) => {
            ("default".into(), Source { base: base_path("default", base)?, policy: Policy::Latest(1) })
        }
        (None, None) => {
            bail!("there is no model to serve: give MODEL, --model_base_path or --model_config_file")
        }
    };
    Ok([(flags.model_name.clone().unwrap_or(name), Wanted { source, labels: BTreeMap::new() })].into())
}

/// The name and the source of `ferroflow serve MODEL`.
fn lone_model(text: &str) -> Result<(String, Source)> {
    let mut base = Location::parse(text)?;
    let is_file = if let Location::Local(path) = &mut base {
        // This says what to do with anything that is no model.
        let (ModelPath::SavedModel(newest) | ModelPath::Bundle(newest)) = formats::locate(path)? else {
            bail!(
                "{text}: only a SavedModel or a bundle can be served; `ferroflow compile` makes a bundle of this"
            )
        };
        let model = if path.is_dir() { &*path } else { &newest };
        // Links are kept where they can be, since they have the names that users know, and may be pointed anew.
        let absolute =
            if model.file_name().is_some() { std::path::absolute(model) } else { model.canonicalize() };
        *path = absolute.map_err(|cause| Error::io(model, cause))?;
        path.is_file()
    } else {
        false
    };
    let names = if is_file { Vec::new() } else { base.children()? };
    let has = |test: fn(&str) -> bool| names.iter().any(|name| test(name));
    let is_itself =
        has(|name| name.starts_with("saved_model.pb")) || !has(|name| name.parse::<i64>().is_ok());
    let shown = base.to_string();
    let mut names = shown.trim_end_matches(".ffb").rsplit('/').filter(|name| !name.is_empty());
    let number = names.clone().next().filter(|_| is_itself).and_then(|name| name.parse().ok());
    let name = names.nth(usize::from(number.is_some())).unwrap_or("default").into();
    let policy = if is_itself { Policy::Itself(number.unwrap_or(1)) } else { Policy::Latest(1) };
    Ok((name, Source { base, policy }))
}

pub fn from_file(file: &str) -> Result<ModelList> {
    from_message(read_config(&Location::parse(file)?, "ModelServerConfig")?).map_err(|error| error.at(file))
}

pub fn from_message(config: ModelServerConfig) -> Result<ModelList> {
    let Some(Config::ModelConfigList(list)) = config.config else {
        bail!("Invalid ServerModelConfig. Only ModelConfigList is currently supported")
    };
    ensure!(list.config.len() <= MAX_MODELS, ResourceExhausted, "there are more than {MAX_MODELS} models");
    let mut models = ModelList::new();
    for config in list.config {
        let name = config.name.clone();
        let earlier = models.insert(name.clone(), wanted(config)?);
        ensure!(earlier.is_none(), "Illegal to list model {name} multiple times in config list");
    }
    Ok(models)
}

fn wanted(config: ModelConfig) -> Result<Wanted> {
    let name = &config.name;
    ensure!(!name.is_empty(), "a model in the config list has no name");
    match (config.model_type(), &*config.model_platform) {
        (ModelType::Unspecified, "tensorflow") | (ModelType::Tensorflow, "") => {}
        (ModelType::Unspecified, "") => bail!(
            "Illegal setting neither ModelServerConfig::model_type (deprecated) nor \
             ModelServerConfig::model_platform, model name is {name}"
        ),
        (ModelType::Unspecified, platform) => {
            bail!("Illegal platform {platform} of model {name}: it must be tensorflow")
        }
        (_, "") => bail!("ModelServerConfig::model_type choice {} not supported.", config.model_type),
        _ => bail!(
            "Illegal setting both ModelServerConfig::model_type (deprecated) and \
             ModelServerConfig::model_platform, model name is {name}"
        ),
    }
    ensure!(
        config.logging_config.is_none(),
        "model {name} has a logging_config, but requests are never logged"
    );
    let policy = match config.model_version_policy.and_then(|policy| policy.policy_choice) {
        None => Policy::Latest(1),
        Some(PolicyChoice::Latest(latest)) => Policy::Latest(latest.num_versions.max(1) as usize),
        Some(PolicyChoice::All(_)) => Policy::Latest(usize::MAX),
        Some(PolicyChoice::Specific(specific)) => Policy::Specific(specific.versions.into_iter().collect()),
    };
    Ok(Wanted {
        source: Source { base: base_path(name, &config.base_path)?, policy },
        labels: config.version_labels,
    })
}

fn base_path(name: &str, text: &str) -> Result<Location> {
    let base = Location::parse(text)?;
    ensure!(
        !base.is_relative(),
        "Expected model {name} to have an absolute path or URI; got base_path()={text}"
    );
    Ok(base)
}
