//! The models by name, with their live versions and labels. Requests read these without a lock.

pub mod config;
mod loader;
mod supervisor;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Condvar, Mutex};

use arc_swap::ArcSwap;
use formats::proto::serving::model_spec::VersionChoice;
use formats::proto::serving::model_version_status::State;
use formats::proto::serving::{ModelSpec, ModelVersionStatus, StatusProto};
use tensor::{Error, Result, bail, ensure, error};
use tokio::sync::watch;

use self::config::{ModelList, Source};
pub use self::loader::Loader;
use crate::servable::Servable;
use crate::storage::Location;
use crate::{host, lock, status};

pub struct Models {
    pub loader: Arc<Loader>,
    /// A model that has been removed stays, for its status.
    by_name: ArcSwap<HashMap<String, Arc<Entry>>>,
    /// Where the reload call may name models. Its lock also makes reloads take turns.
    roots: Mutex<Vec<Location>>,
}

/// Who asks for a list of models.
#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    Operator,
    Client,
}

#[derive(Default)]
pub struct Entry {
    name: String,
    live: ArcSwap<BTreeMap<i64, Arc<Servable>>>,
    labels: ArcSwap<BTreeMap<String, i64>>,
    statuses: Mutex<BTreeMap<i64, ModelVersionStatus>>,
    orders: Mutex<Orders>,
    has_orders: Condvar,
    progress: watch::Sender<Progress>,
}

/// What the model's supervisor is to do.
#[derive(Default)]
struct Orders {
    source: Option<Source>,
    are_new: bool,
    is_supervised: bool,
}

#[derive(Clone, Default)]
enum Progress {
    #[default]
    Untried,
    /// It has no version yet, but may get one without any help.
    Waiting,
    Failed(Error),
    Serving,
}

impl Models {
    pub fn new(loader: Loader, roots: Vec<Location>) -> Self {
        Self { loader: loader.into(), by_name: ArcSwap::default(), roots: roots.into() }
    }

    /// Replaces the list of models, or else refuses and changes nothing. Returns those that are new.
    pub fn apply(&self, list: ModelList, author: Author) -> Result<Vec<Arc<Entry>>> {
        let mut roots = lock(&self.roots);
        let mut entries = HashMap::clone(&self.by_name.load());
        for (name, wanted) in &list {
            let base = &wanted.source.base;
            ensure!(
                author == Author::Operator || roots.iter().any(|root| base.is_within(root)),
                PermissionDenied,
                "model {name}: {base} is not under a base path that the server was started with, or a --reload_root"
            );
            let entry = entries.entry(name.clone());
            let entry = entry.or_insert_with(|| Entry { name: name.clone(), ..Entry::default() }.into());
            wanted.labels.iter().try_for_each(|(label, &version)| self.check_label(entry, label, version))?;
        }
        self.by_name.store(entries.clone().into());
        let mut added = Vec::new();
        for (name, entry) in entries {
            let wanted = list.get(&name);
            entry.labels.store(wanted.map(|wanted| wanted.labels.clone()).unwrap_or_default().into());
            let source = wanted.map(|wanted| &wanted.source);
            if let Some(Source { base, .. }) =
                source.filter(|source| author == Author::Operator && !roots.contains(&source.base))
            {
                roots.push(base.clone());
            }
            added.extend(entry.order(source, &self.loader).then_some(entry));
        }
        Ok(added)
    }

    fn check_label(&self, entry: &Entry, label: &str, version: i64) -> Result<()> {
        let before = entry.labels.load().get(label).copied();
        let allows_early = self.loader.settings.flags.allow_version_labels_for_unavailable_models;
        ensure!(
            entry.live.load().contains_key(&version)
                || allows_early && before.is_none_or(|before| before == version),
            FailedPrecondition,
            "Request to assign label to version {version} of model {}, which is not currently available for inference",
            entry.name
        );
        Ok(())
    }

    /// The version that a request means.
    pub fn find(&self, spec: &ModelSpec) -> Result<Arc<Servable>> {
        let (name, entries) = (&spec.name, self.by_name.load());
        ensure!(!name.is_empty(), "ModelSpec has no name specified.");
        let entry = entries.get(name);
        let version = match &spec.version_choice {
            None => None,
            Some(VersionChoice::Version(version)) => Some(*version),
            Some(VersionChoice::VersionLabel(label)) => {
                match entry.and_then(|entry| entry.labels.load().get(label).copied()) {
                    None => bail!("Unrecognized servable version label: {label}"),
                    version => version,
                }
            }
        };
        let servable = entry.and_then(|entry| {
            let live = entry.live.load();
            version.map_or(live.values().next_back(), |version| live.get(&version)).cloned()
        });
        servable.ok_or_else(|| match version {
            None => error!(NotFound, "Servable not found for request: Latest({name})"),
            Some(version) => error!(NotFound, "Servable not found for request: Specific({name}, {version})"),
        })
    }

    /// Of every version ever seen, newest first. As upstream, a label is ignored.
    pub fn statuses(&self, spec: &ModelSpec) -> Result<Vec<ModelVersionStatus>> {
        let (name, entries) = (&spec.name, self.by_name.load());
        let version = if let Some(VersionChoice::Version(version)) = spec.version_choice {
            Some(version)
        } else {
            None
        };
        let all = entries.get(name).map(|entry| lock(&entry.statuses).clone()).unwrap_or_default();
        let asked =
            all.into_values().rev().filter(|status| version.is_none_or(|version| version == status.version));
        match (Vec::from_iter(asked), version) {
            (statuses, _) if !statuses.is_empty() => Ok(statuses),
            (_, None) => bail!(NotFound, "Could not find any versions of model {name}"),
            (_, Some(version)) => bail!(NotFound, "Could not find version {version} of model {name}"),
        }
    }

    /// The name for a metric. One that clients made up gets no series.
    pub fn known<'a>(&self, name: &'a str) -> &'a str {
        if self.by_name.load().contains_key(name) { name } else { "" }
    }

    /// The newest live version of each model, in order of name.
    pub fn newest(&self) -> Vec<Arc<Servable>> {
        let newest = |entry: &Arc<Entry>| entry.live.load().values().next_back().cloned();
        let mut all: Vec<_> = self.by_name.load().values().filter_map(newest).collect();
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        all
    }
}

impl Entry {
    /// Tells the supervisor, which is started if need be. Returns whether the model is new to the list.
    fn order(self: &Arc<Self>, source: Option<&Source>, loader: &Arc<Loader>) -> bool {
        let mut orders = lock(&self.orders);
        let is_added = orders.source.is_none() && source.is_some();
        // Even the same source is scanned again, so a reload finds new versions where nothing polls.
        (orders.source, orders.are_new) = (source.cloned(), true);
        if source.is_none() {
            self.progress.send_replace(Progress::Failed(error!(Cancelled, "a later config has removed it")));
        } else if is_added {
            self.progress.send_replace(Progress::Untried);
        }
        if source.is_some() && !orders.is_supervised {
            let (entry, loader) = (self.clone(), loader.clone());
            match host::spawn("supervisor", move || supervisor::run(entry, loader)) {
                Ok(_) => orders.is_supervised = true,
                Err(error) => _ = self.progress.send_replace(Progress::Failed(error)),
            }
        }
        self.has_orders.notify_one();
        is_added
    }

    /// Waits until a version is live, or none ever will be.
    pub async fn serving(&self) -> Result<()> {
        let mut progress = self.progress.subscribe();
        let end =
            progress.wait_for(|progress| matches!(progress, Progress::Serving | Progress::Failed(_))).await;
        match end.as_deref() {
            Ok(Progress::Failed(error)) => {
                Err(error.clone().at(format_args!("model {} did not become available", self.name)))
            }
            _ => Ok(()),
        }
    }

    /// Waits until there has been one attempt to find and load its versions.
    pub async fn tried(&self) {
        _ = self.progress.subscribe().wait_for(|progress| !matches!(progress, Progress::Untried)).await;
    }

    fn set_status(&self, version: i64, state: State, error: Option<&Error>) {
        let of_error = |error: &Error| StatusProto {
            error_code: error.code() as i32,
            error_message: status::message(error),
        };
        let status = Some(error.map(of_error).unwrap_or_default());
        lock(&self.statuses).insert(version, ModelVersionStatus { version, state: state.into(), status });
    }

    /// Only for the supervisor, so no change is lost.
    fn change_live<T>(&self, change: impl FnOnce(&mut BTreeMap<i64, Arc<Servable>>) -> T) -> T {
        let mut live = BTreeMap::clone(&self.live.load());
        let outcome = change(&mut live);
        self.live.store(live.into());
        outcome
    }
}
