//! Replays the requests that a version comes with, before it goes live.

use std::path::Path;
use std::time::Instant;

use formats::proto::serving::prediction_log::{ExamplesLog, LogType};
use formats::proto::serving::{Input, PredictionLog};
use prost::Message;
use tensor::{Result, bail, ensure, error};

use super::{Method, Servable, Tasks};
use crate::limits::{Limits, Ticket};
use crate::metrics::{Metrics, micros};
use crate::status;

const FILE: &str = "assets.extra/tf_serving_warmup_requests";
const MAX_RECORDS: u64 = 1000;

impl Servable {
    pub fn warm_up(&self, metrics: &Metrics) -> Result<()> {
        let (file, start, mut count) = (self.folder.path.join(FILE), Instant::now(), 0);
        if self.settings.warmup_iterations == 0 || !file.exists() {
            return Ok(());
        }
        let outcome = self
            .replay_all(&file, &mut count)
            .map_err(|error| error.at(format_args!("record {count} of {FILE}")));
        let labels = [&self.folder.origin, status::name_of(&outcome)];
        metrics.warmup_latency.with_label_values(&labels).observe(micros(start.elapsed()));
        metrics.warmup_records_read.with_label_values(&labels).inc_by(count);
        outcome
    }

    fn replay_all(&self, file: &Path, count: &mut u64) -> Result<()> {
        // The operator chose these, so only the memory of the process bounds them.
        let limits = Limits::new(usize::MAX, usize::MAX, 1);
        for record in formats::read_records(file)? {
            *count += 1;
            ensure!(*count <= MAX_RECORDS, "Number of warmup records exceeds the maximum ({MAX_RECORDS})");
            let log = PredictionLog::decode(record?)
                .map_err(|cause| error!(InvalidArgument, "Failed to parse warmup record: {cause}"))?;
            for log in log.log_type.iter().cycle().take(self.settings.warmup_iterations) {
                self.replay(log, &mut limits.admit()?)?;
            }
        }
        Ok(())
    }

    fn replay(&self, log: &LogType, ticket: &mut Ticket) -> Result<()> {
        let mut single = |method, ExamplesLog { request }: &ExamplesLog| {
            let request = request.clone().unwrap_or_default();
            let tasks = self.task(method, &request.model_spec.unwrap_or_default().signature_name)?;
            run(&tasks, request.input.as_ref(), ticket)
        };
        match log {
            LogType::ClassifyLog(log) => single(Method::Classify, log),
            LogType::RegressLog(log) => single(Method::Regress, log),
            LogType::MultiInferenceLog(log) => {
                let request = log.request.clone().unwrap_or_default();
                self.tasks(&request.tasks)?
                    .iter()
                    .try_for_each(|tasks| run(tasks, request.input.as_ref(), ticket))
            }
            LogType::PredictLog(log) => {
                let (runner, inputs) = self.predict(&log.request.clone().unwrap_or_default(), ticket)?;
                runner.function.call(&inputs).map(drop)
            }
            LogType::SessionRunLog(_) | LogType::PredictStreamedLog(_) => {
                bail!(Unimplemented, "Unsupported log_type for warmup: a streamed or raw run")
            }
        }
    }
}

fn run(tasks: &Tasks, input: Option<&Input>, ticket: &mut Ticket) -> Result<()> {
    let examples = Tasks::examples(input, ticket)?;
    let count = examples.len();
    tasks.answers(&tasks.runner.function.call(&tasks.arguments(examples))?, count).map(drop)
}
