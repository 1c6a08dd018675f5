//! The metrics, under the names and buckets that upstream's dashboards read.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TextEncoder};

use crate::lock;

const RETIRED_KEPT: usize = 64;

const SERVING: &str = ":tensorflow:serving:";
const LOADER: &str = ":tensorflow:cc:saved_model:";

/// The first bound, the factor and the count.
type Buckets = (f64, f64, i32);
const MICROSECONDS: Buckets = (10.0, 1.8, 33);
const BATCH_ROWS: Buckets = (1.0, 2.0, 14);

pub struct Metrics {
    registry: Registry,
    /// The paths of the versions that were unloaded last.
    retired: Mutex<VecDeque<String>>,
    pub request_count: IntCounterVec,
    pub request_latency: HistogramVec,
    pub runtime_latency: HistogramVec,
    pub example_counts: HistogramVec,
    pub example_count_total: IntCounterVec,
    pub warmup_latency: HistogramVec,
    pub warmup_records_read: IntCounterVec,
    pub queuing_latency: HistogramVec,
    pub wrapped_run_count: IntCounterVec,
    pub input_batch_size: HistogramVec,
    pub processed_batch_size: HistogramVec,
    pub padding_size: HistogramVec,
    pub load_attempt_count: IntCounterVec,
    pub load_latency: IntCounterVec,
}

pub const NO_LABELS: &[&str] = &[];

pub fn micros(time: Duration) -> f64 {
    time.as_micros() as f64
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |prefix: &str, name: &str, help: &str, labels: &[&str]| {
            let counter = IntCounterVec::new(Opts::new([prefix, name].concat(), help), labels)?;
            registry.register(Box::new(counter.clone())).map(|()| counter)
        };
        let histogram = |name: &str, help: &str, labels: &[&str], (first, factor, count): Buckets| {
            // Upstream prints six digits, and a query may name a bound.
            let bound = |index| format!("{:.5e}", first * factor.powi(index)).parse().ok();
            let options = HistogramOpts::new([SERVING, name].concat(), help);
            let histogram =
                HistogramVec::new(options.buckets((0..count).filter_map(bound).collect()), labels)?;
            registry.register(Box::new(histogram.clone())).map(|()| histogram)
        };
        let by_path = ["model_path", "status"];
        Ok(Self {
            request_count: counter(SERVING, "request_count", "Requests", &["model_name", "status"])?,
            request_latency: histogram(
                "request_latency",
                "Microseconds to answer a request that succeeds",
                &["model_name", "API", "entrypoint"],
                MICROSECONDS,
            )?,
            runtime_latency: histogram(
                "runtime_latency",
                "Microseconds to run the model",
                &["model_name", "API", "runtime"],
                MICROSECONDS,
            )?,
            example_counts: histogram(
                "request_example_counts",
                "Examples in a request",
                &["model"],
                (1.0, 2.0, 15),
            )?,
            example_count_total: counter(SERVING, "request_example_count_total", "Examples", &["model"])?,
            warmup_latency: histogram(
                "model_warmup_latency",
                "Microseconds to warm up",
                &by_path,
                MICROSECONDS,
            )?,
            warmup_records_read: counter(SERVING, "model_warmup_records_read", "Warmup records", &by_path)?,
            queuing_latency: histogram(
                "batching_session:queuing_latency",
                "Microseconds that a request waits for its batch",
                &["thread_pool_name"],
                (100.0, 1.2, 52),
            )?,
            wrapped_run_count: counter(SERVING, "batching_session:wrapped_run_count", "Batches run", &[])?,
            input_batch_size: histogram(
                "batching_session:input_batch_size",
                "Rows of a batch",
                &[],
                BATCH_ROWS,
            )?,
            processed_batch_size: histogram(
                "batching_session:processed_batch_size",
                "Rows of a batch, with its padding",
                &[],
                BATCH_ROWS,
            )?,
            padding_size: histogram(
                "batching_session:padding_size",
                "Rows of padding",
                &["execution_batch_size"],
                BATCH_ROWS,
            )?,
            load_attempt_count: counter(
                LOADER,
                "load_attempt_count",
                "Attempts to load a version",
                &by_path,
            )?,
            load_latency: counter(LOADER, "load_latency", "Microseconds to load a version", &["model_path"])?,
            registry,
            retired: Mutex::default(),
        })
    }

    pub fn count_request(&self, model: &str, api: &str, entry: &str, status: &str, time: Duration) {
        self.request_count.with_label_values(&[model, status]).inc();
        if status == "OK" {
            self.request_latency.with_label_values(&[model, api, entry]).observe(micros(time));
        }
    }

    /// Drops the series of versions that were unloaded long ago, which would otherwise pile up.
    pub fn retire(&self, path: String) {
        let mut retired = lock(&self.retired);
        retired.push_back(path);
        let Some(oldest) = (retired.len() > RETIRED_KEPT).then(|| retired.pop_front()).flatten() else {
            return;
        };
        // A series that is not there needs no removal.
        _ = self.load_latency.remove_label_values(&[&oldest]);
        for status in ["success", "fail"] {
            _ = self.load_attempt_count.remove_label_values(&[&oldest, status]);
        }
        _ = self.warmup_latency.remove_label_values(&[&oldest, "OK"]);
        _ = self.warmup_records_read.remove_label_values(&[&oldest, "OK"]);
    }

    pub fn page(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    /// The sums of counters over their labels. They are named as in TensorFlow, with slashes for colons.
    pub fn totals(&self, names: &[String]) -> Vec<i64> {
        let families = if names.is_empty() { Vec::new() } else { self.registry.gather() };
        let total = |name: &String| {
            let name = name.replace('/', ":");
            let series =
                families.iter().filter(|family| family.name() == name).flat_map(|family| family.get_metric());
            series.map(|series| series.get_counter().get_value() as i64).sum()
        };
        names.iter().map(total).collect()
    }
}
