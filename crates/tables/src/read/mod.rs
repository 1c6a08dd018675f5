//! Cuts files into chunks of rows. The cutting is quick and in order, and any thread may decode a chunk.

mod csv;
mod decimal;
pub mod folder;
mod json;
mod lines;
mod parquet;
mod plain_csv;
mod records;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow_array::builder::{ArrayBuilder, BinaryBuilder};
use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use tensor::{Error, Result, Tensor, bail, error};

use crate::binding::Binding;
use crate::{Plan, cells, of_arrow};

/// A chunk has about so many bytes.
const CHUNK_BYTES: usize = 1 << 20;
/// On a column whose cells are JSON text, and not strings.
pub const IS_JSON: &str = "ferroflow.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputFormat {
    Csv,
    JsonLines,
    Parquet,
    TfRecord,
}

impl FromStr for InputFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match &*name.to_ascii_lowercase() {
            "csv" | "tsv" | "txt" => Self::Csv,
            "jsonl" | "ndjson" | "json" => Self::JsonLines,
            "parquet" | "pq" => Self::Parquet,
            name if name.starts_with("tfrecord") => Self::TfRecord,
            _ => bail!("the formats are csv, jsonl, parquet and tfrecord"),
        })
    }
}

impl InputFormat {
    /// By the last extension that names one, as in `a.csv.gz` or `a.tfrecord-00001-of-00004`.
    pub fn of(path: &Path) -> Option<Self> {
        path.file_name()?
            .to_string_lossy()
            .split('.')
            .skip(1)
            .filter_map(|extension| extension.parse().ok())
            .last()
    }
}

pub struct BadRow {
    pub number: u64,
    pub error: Error,
    pub text: String,
}

pub struct Rows {
    /// The columns that the binding uses.
    pub batch: RecordBatch,
    /// Of each row: its line, or its place among the records, from 1.
    pub numbers: Vec<u64>,
    pub bad: Vec<BadRow>,
}

pub type Chunk = Box<dyn FnOnce() -> Result<Rows> + Send>;

pub struct Table {
    pub binding: Arc<Binding>,
    pub schema: SchemaRef,
    pub chunks: Box<dyn Iterator<Item = Result<Chunk>> + Send>,
}

/// Counts the bytes of the files that have been read.
pub type Progress = Arc<AtomicU64>;

pub fn open(path: &Path, format: Option<InputFormat>, plan: &Plan, progress: &Progress) -> Result<Table> {
    if path.is_dir() {
        return folder::open(path, plan, progress.clone());
    }
    let file = File::open(path).map_err(|cause| Error::io(path, cause))?;
    let unknown = || {
        error!(
            InvalidArgument,
            "its name tells no format: give --input-format csv, jsonl, parquet or tfrecord"
        )
    };
    let table = format.or(InputFormat::of(path)).ok_or_else(unknown).and_then(|format| {
        if format == InputFormat::Parquet {
            return parquet::open(file, plan, progress.clone());
        }
        let mut bytes = BufReader::with_capacity(64 << 10, Counted(file, progress.clone()));
        // The length of a TFRecord's first record may start as gzip does, but its checksum tells.
        let is_packed = bytes
            .fill_buf()
            .is_ok_and(|head| head.starts_with(&[0x1f, 0x8b]) && !formats::starts_record(head));
        let bytes: Stream = if is_packed {
            Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(bytes)))
        } else {
            Box::new(bytes)
        };
        match format {
            InputFormat::Csv => csv::open(lines::Lines::new(bytes), plan),
            InputFormat::JsonLines => json::open(lines::Lines::new(bytes), plan),
            _ => records::open(bytes, plan),
        }
    });
    table.map_err(|error| error.at(path.display()))
}

/// The inputs of the first calls that scoring a file would make, in batches of `rows`.
pub fn read_inputs(path: &Path, plan: &Plan, calls: usize) -> Result<Vec<Vec<Tensor>>> {
    let (mut table, mut all) = (open(path, None, plan, &Progress::default())?, Vec::new());
    while all.len() < calls
        && let Some(chunk) = table.chunks.next()
    {
        let Rows { batch, numbers, bad } = chunk?()?;
        if let Some(BadRow { number, error, .. }) = bad.into_iter().next() {
            return Err(error.at(format_args!("{}, row {number}", path.display())));
        }
        for first in (0..batch.num_rows()).step_by(plan.rows).take(calls - all.len()) {
            let inputs = table
                .binding
                .inputs(plan.function.inputs(), &batch.slice(first, plan.rows.min(batch.num_rows() - first)));
            all.push(inputs.map_err(|error| {
                error.at(format_args!("{}, from row {}", path.display(), numbers[first]))
            })?);
        }
    }
    Ok(all)
}

type Stream = Box<dyn Read + Send>;

struct Counted(File, Progress);

impl Read for Counted {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes).inspect(|&count| _ = self.1.fetch_add(count as u64, Relaxed))
    }
}

/// For columns of text or bytes.
fn schema_of(names: &[String], binding: &Binding, field: impl Fn(usize, &str) -> Field) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(binding.used.iter().map(|&column| field(column, &names[column])))))
}

fn text_field(name: &str, is_json: bool) -> Field {
    Field::new(name, DataType::Utf8, true)
        .with_metadata(std::collections::HashMap::from_iter(is_json.then(|| (IS_JSON.into(), String::new()))))
}

/// Gathers rows of text or bytes.
struct Builder {
    schema: SchemaRef,
    columns: Vec<BinaryBuilder>,
    numbers: Vec<u64>,
    bad: Vec<BadRow>,
}

impl Builder {
    fn new(schema: SchemaRef, bytes: usize) -> Self {
        let count = schema.fields().len();
        let columns =
            (0..count).map(|_| BinaryBuilder::with_capacity(bytes / count / 8, bytes / count)).collect();
        Self { schema, columns, numbers: Vec::new(), bad: Vec::new() }
    }

    fn push<'a>(&mut self, number: u64, cells: impl Iterator<Item = Option<&'a [u8]>>) {
        self.columns.iter_mut().zip(cells).for_each(|(column, cell)| column.append_option(cell));
        self.numbers.push(number);
    }

    fn refuse(&mut self, number: u64, error: Error, text: &[u8]) {
        self.bad.push(BadRow {
            number,
            error,
            text: String::from_utf8_lossy(text).trim_matches(['\r', '\n']).into(),
        });
    }

    fn finish(mut self) -> Result<Rows> {
        let columns = self
            .columns
            .iter_mut()
            .zip(self.schema.fields())
            .map(|(column, field)| cells::cast(&ArrayBuilder::finish(column), field.data_type()));
        let options = RecordBatchOptions::new().with_row_count(Some(self.numbers.len()));
        let batch =
            RecordBatch::try_new_with_options(self.schema.clone(), columns.collect::<Result<_>>()?, &options);
        Ok(Rows { batch: batch.map_err(of_arrow)?, numbers: self.numbers, bad: self.bad })
    }
}
