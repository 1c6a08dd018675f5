//! Loads and frees versions, a few at a time and out of the way of requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tensor::{Result, ensure};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::metrics::Metrics;
use crate::servable::Servable;
use crate::settings::Settings;
use crate::storage::{File, Location};
use crate::{host, status};

pub struct Loader {
    pub settings: Arc<Settings>,
    metrics: Arc<Metrics>,
    runtime: Handle,
    /// Until the ports open there are no requests to spare, and loads use the whole machine.
    is_starting: AtomicBool,
    first_loads: Semaphore,
    loads: Semaphore,
    unloads: Semaphore,
}

impl Loader {
    pub fn new(settings: Arc<Settings>, metrics: Arc<Metrics>, runtime: Handle) -> Self {
        let turns = |count: usize| Semaphore::new(count.clamp(1, 1024));
        let (loads, unloads) =
            (turns(settings.flags.num_load_threads), turns(settings.flags.num_unload_threads));
        Self {
            settings,
            metrics,
            runtime,
            is_starting: true.into(),
            first_loads: turns(host::cores()),
            loads,
            unloads,
        }
    }

    pub fn end_start(&self) {
        self.is_starting.store(false, Relaxed);
    }

    /// The pause before another attempt, if there is to be one. Someone who has just typed MODEL is told at once.
    pub fn retry_pause(&self, failures: i64) -> Option<Duration> {
        let flags = &self.settings.flags;
        let is_watched = flags.model.is_some() && self.is_starting.load(Relaxed);
        (failures <= flags.max_num_load_retries && !is_watched)
            .then(|| Duration::from_micros(flags.load_retry_interval_micros.clamp(0, 1 << 50) as u64))
    }

    /// `files` are those of `location`, which must be the same once it has loaded.
    pub fn load(
        self: &Arc<Self>,
        name: &str,
        version: i64,
        location: &Location,
        files: &[File],
        previous: Option<Arc<Servable>>,
    ) -> Result<Servable> {
        let (start, path) = (Instant::now(), location.to_string());
        let outcome = location.fetch(files).and_then(|folder| {
            let (loader, name) = (self.clone(), name.to_owned());
            let load = move || {
                let servable = Servable::load(name, version, folder, &loader.settings, previous.as_deref());
                let warmed =
                    servable.and_then(|servable| servable.warm_up(&loader.metrics).map(|()| servable));
                host::release_freed_memory();
                warmed
            };
            let is_starting = self.is_starting.load(Relaxed);
            let _turn =
                self.runtime.block_on(if is_starting { &self.first_loads } else { &self.loads }.acquire());
            let servable = if is_starting {
                host::spawn("load", load)?.join().unwrap_or_else(|_| Err(status::panicked()))
            } else {
                host::in_background(load)
            }?;
            ensure!(
                location.files()? == files,
                Unavailable,
                "{location}: its files changed while it was loading"
            );
            Ok(servable)
        });
        let result = if outcome.is_ok() { "success" } else { "fail" };
        self.metrics.load_attempt_count.with_label_values(&[&path, result]).inc();
        self.metrics.load_latency.with_label_values(&[&path]).inc_by(start.elapsed().as_micros() as u64);
        outcome
    }

    /// Returns at once. The version is freed when its last request has ended, and not on that request's thread.
    pub fn unload(self: &Arc<Self>, servable: Arc<Servable>, then: impl FnOnce() + Send + 'static) {
        let loader = self.clone();
        self.metrics.retire(servable.folder.origin.clone());
        // Without a thread, it is freed by whoever holds it last.
        _ = host::spawn("unload", move || {
            while Arc::strong_count(&servable) > 1 {
                thread::sleep(Duration::from_millis(5));
            }
            let _turn = loader.runtime.block_on(loader.unloads.acquire());
            _ = host::in_background(move || {
                drop(servable);
                host::release_freed_memory();
                Ok(())
            });
            then();
        });
    }
}
