//! Writes scored rows. Any thread encodes text, and Parquet is encoded in order.

pub mod text;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::str::FromStr;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use tensor::{Error, Result, bail, error};

use crate::binding::row_len;
use crate::{InputFormat, Plan};

/// A row group is held until it is whole.
const GROUP_BYTES: usize = 8 << 20;
/// What a spreadsheet takes.
const MAX_COLUMNS: usize = 16_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputFormat {
    Csv,
    Tsv,
    JsonLines,
    Parquet,
}

impl FromStr for OutputFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name.parse() {
            _ if name.eq_ignore_ascii_case("tsv") => Self::Tsv,
            Ok(InputFormat::Csv) => Self::Csv,
            Ok(InputFormat::JsonLines) => Self::JsonLines,
            Ok(InputFormat::Parquet) => Self::Parquet,
            _ => bail!("the output must be csv, tsv, jsonl or parquet"),
        })
    }
}

pub enum Encoded {
    Text(Vec<u8>),
    Batch(RecordBatch),
}

pub struct Encoder {
    format: OutputFormat,
    pub schema: SchemaRef,
    /// For each column, how many cells it is spread over in CSV, if its lists have one length.
    widths: Vec<Option<usize>>,
}

impl Encoder {
    pub fn new(format: OutputFormat, schema: SchemaRef, plan: &Plan) -> Self {
        let outputs = plan
            .function
            .outputs()
            .iter()
            .map(|spec| row_len(spec).filter(|len| (2..=MAX_COLUMNS).contains(len)));
        Self { format, schema, widths: plan.settings.keep.iter().map(|_| None).chain(outputs).collect() }
    }

    fn separator(&self) -> u8 {
        if self.format == OutputFormat::Tsv { b'\t' } else { b',' }
    }

    pub fn encode(&self, batch: RecordBatch) -> Result<Encoded> {
        match self.format {
            OutputFormat::Csv | OutputFormat::Tsv => {
                text::csv_rows(&batch, &self.widths, self.separator()).map(Encoded::Text)
            }
            OutputFormat::JsonLines => text::json_rows(&batch).map(Encoded::Text),
            OutputFormat::Parquet => Ok(Encoded::Batch(batch)),
        }
    }

    pub fn begin<'a>(&self, file: &'a mut File, path: &'a Path) -> Result<Sink<'a>> {
        if self.format != OutputFormat::Parquet {
            let header = (self.format != OutputFormat::JsonLines)
                .then(|| text::csv_header(&self.schema, &self.widths, self.separator()));
            file.write_all(&header.unwrap_or_default()).map_err(|cause| Error::io(path, cause))?;
            return Ok(Sink { path, to: To::Text(file) });
        }
        // Scores rarely repeat, so a dictionary would only cost time, and so would compressing floats.
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        let leaves =
            ArrowSchemaConverter::new().convert(&self.schema).map_err(|cause| unwritten(path, cause))?;
        let floats = leaves.columns().iter().filter(|leaf| leaf.physical_type() == Type::FLOAT);
        let properties = floats
            .fold(properties, |all, leaf| {
                all.set_column_compression(leaf.path().clone(), Compression::UNCOMPRESSED)
            })
            .build();
        let writer = ArrowWriter::try_new(file, self.schema.clone(), Some(properties))
            .map_err(|cause| unwritten(path, cause))?;
        Ok(Sink { path, to: To::Parquet(writer.into()) })
    }
}

fn unwritten(path: &Path, cause: impl std::fmt::Display) -> Error {
    error!(ResourceExhausted, "{}: {cause}", path.display())
}

enum To<'a> {
    Text(&'a mut File),
    Parquet(Box<ArrowWriter<&'a mut File>>),
}

pub struct Sink<'a> {
    path: &'a Path,
    to: To<'a>,
}

impl Sink<'_> {
    pub fn write(&mut self, rows: Encoded) -> Result<()> {
        match (&mut self.to, rows) {
            (To::Text(file), Encoded::Text(bytes)) => {
                file.write_all(&bytes).map_err(|cause| Error::io(self.path, cause))
            }
            (To::Parquet(writer), Encoded::Batch(batch)) => {
                let written = writer.write(&batch).and_then(|()| {
                    if writer.in_progress_size() > GROUP_BYTES { writer.flush() } else { Ok(()) }
                });
                written.map_err(|cause| unwritten(self.path, cause))
            }
            _ => bail!(Internal, "the rows were encoded for another format"),
        }
    }

    pub fn finish(self) -> Result<()> {
        let To::Parquet(writer) = self.to else { return Ok(()) };
        writer.close().map(drop).map_err(|cause| unwritten(self.path, cause))
    }
}
