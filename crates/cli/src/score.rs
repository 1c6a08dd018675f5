//! `ferroflow score`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use ferroflow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use tables::{InputFormat, Job, OutputFormat, Settings};

use crate::model::{Selection, Source};
use crate::run::Machine;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// CSV, JSON Lines or TFRecord files, plain or gzip; Parquet files; or folders of images
    #[arg(short, long, value_name = "FILE", required = true, num_args = 1..)]
    input: Vec<PathBuf>,
    /// A .csv, .tsv, .jsonl or .parquet file, which appears once it is whole
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Columns to carry through, such as an identifier
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    keep: Vec<String>,
    /// Set bad rows aside in this file, as JSON Lines, and go on
    #[arg(long, value_name = "FILE")]
    bad_rows: Option<PathBuf>,
    /// The signature to run [default: serving_default, or the only one]
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
    /// The outputs to write, or in a GraphDef any tensors [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    fetch: Vec<String>,
    #[command(flatten)]
    reading: Reading,
    /// The rows of one call [default: up to 512, or 2048 of a few floats]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,
    /// Where the files' names do not tell it
    #[arg(long, value_name = "csv|jsonl|parquet|tfrecord")]
    input_format: Option<InputFormat>,
    #[arg(long, value_name = "csv|tsv|jsonl|parquet")]
    output_format: Option<OutputFormat>,
    #[command(flatten)]
    machine: Machine,
}

/// How the rows of a data file become inputs.
#[derive(clap::Args)]
pub struct Reading {
    /// The columns of an input, where no name matches it
    #[arg(long, value_name = "INPUT=A,B", value_parser = columns)]
    columns: Vec<(String, Vec<String>)>,
    /// Read 1,234 in CSV as a little over one [default: if other numbers show it]
    #[arg(long)]
    decimal_comma: bool,
    /// What black and white become, where an input takes pixels
    #[arg(long, value_name = "LOW,HIGH", value_parser = range, allow_hyphen_values = true)]
    pixel_range: Option<[f32; 2]>,
}

fn columns(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let (input, columns) = text.split_once('=').ok_or("expected INPUT=A,B")?;
    Ok((input.into(), columns.split(',').map(String::from).collect()))
}

fn range(text: &str) -> Result<[f32; 2], &'static str> {
    let ends = text
        .split_once(',')
        .and_then(|(low, high)| Some([low.trim().parse().ok()?, high.trim().parse().ok()?]));
    ends.ok_or("expected two numbers, such as 0,1")
}

impl Reading {
    pub fn settings(&self, batch: Option<usize>) -> Settings {
        let mut settings = Settings::default();
        (settings.columns, settings.batch) = (self.columns.clone(), batch);
        (settings.decimal_comma, settings.pixel_range) = (self.decimal_comma, self.pixel_range);
        settings
    }
}

pub fn score(args: &Args) -> Result<String> {
    server::share_heaps();
    let (start, model) = (Instant::now(), args.source.load_with(args.machine.options())?);
    let feeds =
        if args.fetch.is_empty() { Ok(model.placeholders()) } else { model.placeholders_for(&args.fetch) };
    let selection = Selection { signature: args.signature.clone(), outputs: args.fetch.clone() };
    let function = selection.function(&model, &feeds.unwrap_or_default())?;
    let job = Job {
        inputs: args.input.clone(),
        input_format: args.input_format,
        output: args.output.clone(),
        output_format: args.output_format,
        bad_rows: args.bad_rows.clone(),
        threads: model.threads(),
    };
    let mut settings = args.reading.settings(args.batch.map(NonZeroUsize::get));
    settings.keep = args.keep.clone();

    let style = ProgressStyle::with_template("{wide_bar} {percent}%, {msg} rows, {eta} left");
    let (bar, mut told) =
        (ProgressBar::no_length().with_style(style.unwrap_or(ProgressStyle::default_bar())), 0);
    bar.set_length(if bar.is_hidden() { 0 } else { job.bytes() });
    let totals = job.run(function, settings, &mut |totals| {
        let notes = &totals.notes[std::mem::replace(&mut told, totals.notes.len())..];
        notes.iter().for_each(|note| bar.suspend(|| terminal::log(&format!("note: {note}\n"))));
        bar.set_message(totals.rows.to_string());
        bar.set_position(totals.bytes_read);
    });
    bar.finish_and_clear();
    let totals = totals?;
    let aside = args
        .bad_rows
        .as_ref()
        .map(|file| format!(", and set {} aside in {}", totals.bad_rows, file.display()));
    terminal::log(&format!(
        "scored {} rows in {:.2?}{}\n",
        totals.rows,
        start.elapsed(),
        aside.unwrap_or_default()
    ));
    Ok(String::new())
}
