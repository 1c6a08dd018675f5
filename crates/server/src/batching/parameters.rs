use std::time::Duration;

use formats::proto::serving::BatchingParameters;
use tensor::{Result, ensure};

/// Sizes are in rows.
pub struct Parameters {
    pub largest_request: usize,
    pub largest_batch: usize,
    pub splits: bool,
    pub timeout: Duration,
    pub most_batches: usize,
    pub allowed_sizes: Vec<usize>,
    pub pads: bool,
}

impl Parameters {
    pub fn new(given: &BatchingParameters) -> Result<Self> {
        let positive = |name: &str, value: i64| {
            ensure!(value > 0, "{name} must be positive; was {value}");
            Ok(value as usize)
        };
        let splits = given.enable_large_batch_splitting.unwrap_or(false);
        let largest_request = positive("max_batch_size", given.max_batch_size.unwrap_or(1000))?;
        let execution = given.max_execution_batch_size.filter(|_| splits);
        let largest_batch =
            execution.map_or(Ok(largest_request), |rows| positive("max_execution_batch_size", rows))?;
        ensure!(
            largest_batch <= largest_request,
            "max_execution_batch_size must not be larger than max_batch_size"
        );
        let allowed_sizes =
            given.allowed_batch_sizes.iter().map(|&rows| positive("allowed_batch_sizes", rows));
        let allowed_sizes = allowed_sizes.collect::<Result<Vec<_>>>()?;
        ensure!(allowed_sizes.is_sorted(), "allowed_batch_sizes entries must be monotonically increasing");
        ensure!(
            allowed_sizes
                .last()
                .is_none_or(|&last| last == largest_batch || splits && last == largest_request),
            "Last entry in allowed_batch_sizes must match max_batch_size, or max_execution_batch_size with \
             splitting; that is {largest_batch}, and the entries are {allowed_sizes:?}"
        );
        let micros = given.batch_timeout_micros.unwrap_or(0);
        ensure!(micros >= 0, "batch_timeout_micros must be non-negative; was {micros}");
        positive("num_batch_threads", given.num_batch_threads.unwrap_or(1))?;
        Ok(Self {
            largest_request,
            largest_batch,
            splits,
            timeout: Duration::from_micros(micros.min(1 << 50) as u64),
            most_batches: positive("max_enqueued_batches", given.max_enqueued_batches.unwrap_or(10))?,
            allowed_sizes,
            pads: given.pad_variable_length_inputs,
        })
    }

    /// The size that a batch is filled up to.
    pub fn rounded(&self, rows: usize) -> usize {
        self.allowed_sizes.iter().copied().find(|&allowed| allowed >= rows).unwrap_or(rows)
    }
}
