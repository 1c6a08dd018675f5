//! Parquet, of which only the columns that are used are read.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tensor::{Error, Result, error};

use super::{CHUNK_BYTES, Chunk, Progress, Rows, Table};
use crate::binding::{Binding, Guess};
use crate::{Plan, of_arrow};

fn corrupt(cause: impl std::fmt::Display) -> Error {
    error!(DataLoss, "not a valid Parquet file: {cause}")
}

/// The library asserts some things of a file.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(corrupt("it is damaged")))
}

pub fn open(file: File, plan: &Plan, progress: Progress) -> Result<Table> {
    let size = file.metadata().map_or(0, |metadata| metadata.len());
    let builder = guarded(|| ParquetRecordBatchReaderBuilder::try_new(file).map_err(corrupt))?;
    // pandas stores an index without a name so.
    let name = |name: &String| if name.starts_with("__index_level_") { String::new() } else { name.clone() };
    let names = Vec::from_iter(builder.schema().fields().iter().map(|field| name(field.name())));
    let binding = Binding::new(plan, &names, Guess::InOrder)?;
    let schema = Arc::new(builder.schema().project(&binding.used).map_err(of_arrow)?);
    let order = Vec::from_iter(
        binding.used.iter().map(|column| binding.used.iter().filter(|&other| other < column).count()),
    );

    let groups = builder.metadata().row_groups();
    let total =
        groups.iter().fold(0_u64, |total, group| total.saturating_add(group.num_rows() as u64)).max(1);
    let bytes =
        groups.iter().fold(0_u64, |total, group| total.saturating_add(group.total_byte_size() as u64));
    let rows = (CHUNK_BYTES as u64 / (bytes / total).max(1)).clamp(1, 8192) as usize;
    let mask = ProjectionMask::roots(builder.parquet_schema(), binding.used.iter().copied());
    let rows = if rows > plan.rows { rows / plan.rows * plan.rows } else { rows };
    let (mut reader, mut done) =
        (guarded(|| builder.with_projection(mask).with_batch_size(rows).build().map_err(corrupt))?, 0);
    let next = move || {
        let batch = guarded(|| reader.next().transpose().map_err(corrupt)).transpose()?;
        Some(batch.and_then(|batch| batch.project(&order).map_err(of_arrow)).map(|batch| {
            let (first, count) = (done + 1, batch.num_rows() as u64);
            done += count;
            progress.fetch_add((size as f64 * count as f64 / total as f64) as u64, Relaxed);
            Box::new(move || Ok(Rows { batch, numbers: (first..first + count).collect(), bad: Vec::new() }))
                as Chunk
        }))
    };
    Ok(Table { binding: binding.into(), schema, chunks: Box::new(std::iter::from_fn(next)) })
}
