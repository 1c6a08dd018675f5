//! One model's thread, which scans its base path and brings the live versions into line.
//!
//! Each model has its own, so a path that is missing or hangs holds up no other.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use formats::proto::serving::model_version_status::State;
use tensor::{Error, Result, error};
use tracing::{info, warn};

use super::config::{Policy, Source};
use super::{Entry, Loader, Progress};
use crate::lock;
use crate::storage::{File, Location};

/// Assets have no checksums, so only their lying still for this long tells that a copy has ended.
const SETTLING_TIME: Duration = Duration::from_secs(1);
const FOR_EVER: Duration = Duration::from_secs(1 << 30);

struct Supervisor {
    entry: Arc<Entry>,
    loader: Arc<Loader>,
    /// As of the last scan that worked.
    found: BTreeMap<i64, Location>,
    /// The versions that are wanted and not live.
    candidates: BTreeMap<i64, Candidate>,
    /// So that it is logged once.
    last_complaint: String,
}

struct Candidate {
    files: Vec<File>,
    failures: i64,
    error: Option<Error>,
    /// `None` once it has failed for good, which lasts until its files change.
    next_attempt: Option<Instant>,
}

pub(super) fn run(entry: Arc<Entry>, loader: Arc<Loader>) {
    let (found, candidates) = Default::default();
    let mut supervisor =
        Supervisor { entry: entry.clone(), loader, found, candidates, last_complaint: String::new() };
    let mut orders = lock(&entry.orders);
    loop {
        orders.are_new = false;
        let source = orders.source.clone();
        drop(orders);
        let pause = source.as_ref().map(|source| supervisor.follow(source));
        if source.is_none() {
            supervisor.found.clear();
            supervisor.retire(&[]);
        }
        orders = lock(&entry.orders);
        if orders.source.is_some() && orders.source == source {
            entry.progress.send_replace(supervisor.progress());
        }
        if let Some(pause) = pause {
            let waited = entry.has_orders.wait_timeout_while(orders, pause, |orders| !orders.are_new);
            orders = waited.unwrap_or_else(PoisonError::into_inner).0;
        } else if !orders.are_new {
            orders.is_supervised = false;
            return;
        }
    }
}

impl Supervisor {
    /// One round of scanning, loading and unloading. Returns the time until the next.
    fn follow(&mut self, source: &Source) -> Duration {
        let scan = source.scan().map(|found| self.found = found);
        let wanted = source.choose(&self.found);
        self.complain(source, &scan, &wanted);
        if scan.is_ok() {
            wanted.iter().for_each(|&version| self.bring_up(version));
            self.fall_back(source, &wanted);
            self.retire(&wanted);
        }
        let retry = self
            .candidates
            .values()
            .filter_map(|candidate| candidate.next_attempt)
            .min()
            .filter(|_| scan.is_ok());
        let pauses = [self.loader.settings.scan_interval(&source.base), retry.map(|at| at - Instant::now())];
        pauses.into_iter().flatten().min().unwrap_or(FOR_EVER)
    }

    fn complain(&mut self, Source { base, policy }: &Source, scan: &Result<()>, wanted: &[i64]) {
        let complaint = match (scan, policy) {
            (Err(error), _) => format!("cannot look for versions, so none changes: {error}"),
            (_, Policy::Specific(versions)) if versions.len() > wanted.len() => {
                format!("{base} has only {wanted:?} of the versions {versions:?}")
            }
            _ if wanted.is_empty() => {
                format!("{base} has no version; each must be a folder named by a number")
            }
            _ => String::new(),
        };
        if complaint != self.last_complaint && !complaint.is_empty() {
            warn!("model {:?}: {}", self.entry.name, complaint.replace('\n', " "));
        }
        self.last_complaint = complaint;
    }

    /// A server that starts during a bad rollout serves what one that was running already would.
    fn fall_back(&mut self, source: &Source, wanted: &[i64]) {
        let older: Vec<_> = self.found.keys().rev().skip(wanted.len()).copied().collect();
        for version in older.into_iter().filter(|_| matches!(source.policy, Policy::Latest(_))) {
            let is_settling = self.candidates.values().any(|candidate| candidate.error.is_none());
            if is_settling || !self.entry.live.load().is_empty() {
                return;
            }
            self.bring_up(version);
        }
    }

    fn bring_up(&mut self, version: i64) {
        let (Self { entry, loader, .. }, location) = (&*self, &self.found[&version]);
        if entry.live.load().contains_key(&version) {
            return;
        }
        let (entry, loader, files) = (entry.clone(), loader.clone(), location.files());
        let is_unchanged = |known: &Candidate| files.as_ref().ok().is_none_or(|files| *files == known.files);
        let mut candidate = self.candidates.remove(&version).filter(is_unchanged).unwrap_or_else(|| {
            entry.set_status(version, State::Start, None);
            Candidate::new(files.clone().unwrap_or_default())
        });
        if candidate.next_attempt.is_some_and(|at| at <= Instant::now()) {
            entry.set_status(version, State::Loading, candidate.error.as_ref());
            let previous = entry.live.load().values().next_back().cloned();
            match files.and_then(|files| loader.load(&entry.name, version, location, &files, previous)) {
                Ok(servable) => {
                    entry.change_live(|live| live.insert(version, servable.into()));
                    entry.set_status(version, State::Available, None);
                    return info!("model {:?} version {version} is available", entry.name);
                }
                Err(error) => {
                    warn!(
                        "model {:?} version {version} did not load: {}",
                        entry.name,
                        error.to_string().replace('\n', " ")
                    );
                    candidate.failures += 1;
                    candidate.next_attempt =
                        loader.retry_pause(candidate.failures).map(|pause| Instant::now() + pause);
                    let state = if candidate.next_attempt.is_some() { State::Loading } else { State::End };
                    entry.set_status(version, state, Some(candidate.error.insert(error)));
                }
            }
        }
        self.candidates.insert(version, candidate);
    }

    /// Unloads what is not wanted, except that an old version stands in for each wanted one that is not live.
    fn retire(&mut self, wanted: &[i64]) {
        let live: Vec<_> = self.entry.live.load().keys().rev().copied().collect();
        let missing = wanted.iter().filter(|version| !live.contains(version)).count();
        for &version in live.iter().filter(|version| !wanted.contains(version)).skip(missing) {
            let Some(servable) = self.entry.change_live(|live| live.remove(&version)) else { continue };
            self.entry.set_status(version, State::Unloading, None);
            let entry = self.entry.clone();
            self.loader.unload(servable, move || {
                // It may be wanted again by now.
                if let Some(status) = lock(&entry.statuses)
                    .get_mut(&version)
                    .filter(|status| status.state() == State::Unloading)
                {
                    status.set_state(State::End);
                }
                info!("model {:?} version {version} is unloaded", entry.name);
            });
        }
        let is_fallback = |version: &i64| live.is_empty() && missing > 0 && self.found.contains_key(version);
        for (version, candidate) in
            self.candidates.extract_if(.., |version, _| !wanted.contains(version) && !is_fallback(version))
        {
            self.entry.set_status(version, State::End, candidate.error.as_ref());
        }
    }

    fn progress(&self) -> Progress {
        let candidates = || self.candidates.values().rev();
        if !self.entry.live.load().is_empty() {
            Progress::Serving
        } else if candidates().any(|candidate| candidate.error.is_none()) {
            Progress::Untried
        } else if self.candidates.is_empty() || candidates().any(|candidate| candidate.next_attempt.is_some())
        {
            Progress::Waiting
        } else {
            let newest = candidates().find_map(|candidate| candidate.error.clone());
            Progress::Failed(newest.unwrap_or_else(|| error!(Unknown, "no version loads")))
        }
    }
}

impl Candidate {
    fn new(files: Vec<File>) -> Self {
        let assets = files.iter().filter(|file| file.path.starts_with("assets"));
        // A file from the future, by another machine's clock, counts as just written.
        let age = |file: &File| SystemTime::now().duration_since(file.changed).unwrap_or_default();
        let wait = assets.map(|file| SETTLING_TIME.saturating_sub(age(file))).max().unwrap_or_default();
        Self { files, failures: 0, error: None, next_attempt: Some(Instant::now() + wait) }
    }
}
