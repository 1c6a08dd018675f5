//! The way of a decoded request through a model, which gRPC and REST share.

mod executor;

use std::sync::Arc;
use std::time::Instant;

use formats::proto::serving::inference_result::Result as Answer;
use tensor::{Result, Tensor, error};
use tokio::sync::Semaphore;

pub use self::executor::{Call, Executor, Runner, size_of_tensors};
use crate::limits::Ticket;
use crate::metrics::micros;
use crate::servable::{Servable, Tasks};
use crate::{Server, batching};

/// A request that has been let in.
pub struct Visit<'a> {
    pub server: &'a Arc<Server>,
    pub ticket: Ticket,
    /// Those of its port.
    pub turns: &'a Arc<Semaphore>,
    pub deadline: Option<Instant>,
}

impl Visit<'_> {
    /// `api` is the name of the call in the metrics.
    pub async fn run(
        &mut self,
        api: &str,
        servable: &Arc<Servable>,
        runner: Arc<Runner>,
        inputs: Vec<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let (start, held) = (Instant::now(), vec![self.ticket.hand_over().into()]);
        let call = Call { runner, inputs, patience: None, held, servable: servable.clone() };
        let outputs = if servable.queue.is_some() {
            until(self.deadline, Box::pin(batching::run(self, call))).await?
        } else {
            until(self.deadline, self.server.executor.run(call, Some(self.turns))).await?
        };
        let latency = self.server.metrics.runtime_latency.with_label_values(&[&servable.name, api, "TF1"]);
        latency.observe(micros(start.elapsed()));
        Ok(outputs)
    }

    /// Answers the tasks, and has `encode` write the answers.
    pub async fn run_tasks(
        &mut self,
        api: &str,
        servable: &Arc<Servable>,
        runs: &[Tasks],
        examples: Tensor,
        encode: impl FnOnce(Vec<Answer>) -> Vec<u8>,
    ) -> Result<Vec<u8>> {
        /// For an element as a struct, and as text.
        const BYTES_PER_ELEMENT: usize = 96;
        let (count, metrics) = (examples.len(), &self.server.metrics);
        let (mut outputs, mut bytes) = (Vec::new(), 0);
        for tasks in runs {
            outputs.push(
                self.run(api, servable, tasks.runner.clone(), tasks.arguments(examples.clone())).await?,
            );
        }
        metrics.example_counts.with_label_values(&[&servable.name]).observe(count as f64);
        metrics.example_count_total.with_label_values(&[&servable.name]).inc_by(count as u64);
        for outputs in &outputs {
            let (own, elements) = (size_of_tensors(outputs), outputs.iter().map(Tensor::len).sum::<usize>());
            self.ticket.charge(3 * own + BYTES_PER_ELEMENT * (count + elements))?;
            bytes += own;
        }
        let answers = || {
            runs.iter()
                .zip(&outputs)
                .map(|(tasks, outputs)| tasks.answers(outputs, count))
                .collect::<Result<Vec<_>>>()
        };
        self.server.executor.code(4 * bytes, || Ok(encode(answers()?.into_iter().flatten().collect()))).await
    }
}

/// Drops `work` at the deadline, and does not start it after.
pub async fn until<T>(deadline: Option<Instant>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let expired = || Err(error!(DeadlineExceeded, "Deadline Exceeded"));
    match deadline {
        None => work.await,
        Some(deadline) if deadline <= Instant::now() => expired(),
        Some(deadline) => tokio::time::timeout_at(deadline.into(), work).await.unwrap_or_else(|_| expired()),
    }
}
