//! A drop-in for TF Serving: its flags, its configuration files, and its gRPC and REST interfaces.
//!
//! A request comes in through `net`, is decoded by `grpc` or `rest` on a [`limits::Ticket`], finds its version in
//! `models`, is checked against a signature by `servable`, and is run by `inference`.

mod batching;
mod flags;
mod grpc;
mod host;
mod inference;
pub mod json;
pub mod limits;
mod metrics;
mod models;
mod net;
mod rest;
mod servable;
mod settings;
mod startup;
mod status;
mod storage;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio::sync::Semaphore;

pub use flags::extensions::Extensions;
pub use flags::upstream::{UPSTREAM_NAME, run_as_upstream};
pub use flags::{Args, serve};
pub use host::{limit_tensors, memory, share_heaps};

/// What all requests share.
struct Server {
    settings: Arc<settings::Settings>,
    limits: Arc<limits::Limits>,
    metrics: Arc<metrics::Metrics>,
    models: models::Models,
    executor: Arc<inference::Executor>,
    /// For requests that are not quick, and for batches.
    grpc_turns: Arc<Semaphore>,
    rest_turns: Arc<Semaphore>,
    batch_turns: Arc<Semaphore>,
    is_stopping: AtomicBool,
}

/// A panic in one request must not fail the next.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
