//! `ferroflow run`.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, process, thread};

use ferroflow::{Error, Function, Model, Options, Precision, Result, Tensor};
use formats::{json, npy, predict, write_atomically};
use tensor::error;

use crate::inputs::{self, Named};
use crate::model::{Selection, Source, has_signatures};
use crate::{summary, terminal};

type Outputs = BTreeMap<String, Tensor>;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    call: Call,
    /// Write a serialized PredictResponse instead of printing a summary
    #[arg(long, value_name = "FILE")]
    response: Option<PathBuf>,
    /// Write each output to DIR/NAME.npy
    #[arg(long, value_name = "DIR")]
    outdir: Option<PathBuf>,
    /// Give up if loading and running take longer
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Print the outputs in full, as one JSON object
    #[arg(long)]
    json: bool,
}

/// The flags that `run`, `bench` and `profile` share.
#[derive(clap::Args)]
pub struct Call {
    #[command(flatten)]
    pub source: Source,
    /// An input as JSON, @FILE.npy or @FILE.json; a string also as bare text or @ANY_FILE.
    /// A lone input needs no name
    #[arg(long = "input", value_name = "NAME=VALUE", value_parser = Named::parse, allow_negative_numbers = true)]
    pub inputs: Vec<Named<String>>,
    /// Read the signature, inputs and outputs from a serialized PredictRequest
    #[arg(long, value_name = "FILE", conflicts_with = "inputs")]
    pub request: Option<PathBuf>,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    machine: Machine,
}

#[derive(clap::Args)]
pub struct Machine {
    /// The most threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// What products may round their operands to, where that is faster
    #[arg(long, value_name = "f32|tf32|bf16", default_value_t)]
    precision: Precision,
}

/// What the flags ask to be called.
pub struct Given {
    pub signature: String,
    pub function: Function,
    pub inputs: Vec<(String, Tensor)>,
}

impl Machine {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        (options.threads, options.precision) = (self.threads, self.precision);
        options
    }
}

impl Call {
    pub fn load(&self) -> Result<Model> {
        self.source.load_with(self.machine.options())
    }

    /// A graph without signatures is cut at the inputs of the request, or else at `feeds`.
    pub fn given(&self, model: &Model, feeds: &[String]) -> Result<Given> {
        let mut selection = self.selection.clone();
        let (function, inputs) = if let Some(path) = &self.request {
            let request = predict::decode_request(inputs::read_file(path)?);
            let request = request.map_err(|error| error.at(path.display()))?;
            selection.signature = selection.signature.or(request.signature.filter(|_| has_signatures(model)));
            if selection.outputs.is_empty() {
                selection.outputs = request.output_filter;
            }
            let feeds: Vec<_> = request.inputs.keys().cloned().collect();
            (selection.function(model, &feeds)?, request.inputs.into_iter().collect())
        } else {
            let function = selection.function(model, feeds)?;
            let inputs = inputs::read_all(&function, &self.inputs)?;
            (function, inputs)
        };
        Ok(Given { signature: selection.signature.unwrap_or_default(), function, inputs })
    }
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a positive number of seconds")
}

pub fn run(args: &Args) -> Result<String> {
    let (signature, outputs) = match args.timeout {
        Some(limit) => within(limit, || answer(args))?,
        None => answer(args)?,
    };
    // Everything is encoded before anything is written, so that a refusal leaves no files.
    let mut files = Vec::new();
    if let Some(folder) = &args.outdir {
        files.extend(file_names(folder, &outputs).zip(each(&outputs, npy::encode)?));
    }
    let report = if args.json {
        let values = outputs.keys().cloned().zip(each(&outputs, json::from_tensor)?);
        format!("{}\n", json::Value::Object(values.collect()))
    } else if args.response.is_none() {
        let written = files.iter().map(|(path, _)| format!("wrote {}", path.display()));
        let summaries = outputs.iter().map(|(name, tensor)| summary::summarize(name, tensor));
        terminal::lines(summaries.collect::<Result<Vec<_>>>()?.into_iter().flatten().chain(written))
    } else {
        String::new()
    };
    if let Some(path) = &args.response {
        let outputs = outputs.iter().map(|(name, tensor)| (name.as_str(), tensor));
        files.push((path.clone(), predict::encode_response(&signature, outputs)?));
    }
    if let Some(folder) = &args.outdir {
        fs::create_dir_all(folder).map_err(|cause| Error::io(folder, cause))?;
    }
    files.iter().try_for_each(|(path, bytes)| write_atomically(path, bytes))?;
    Ok(report)
}

/// The name of the signature that was asked for, and its outputs.
fn answer(args: &Args) -> Result<(String, Outputs)> {
    let model = args.call.load()?;
    let names = args.call.inputs.iter().map(|input| &input.name);
    let feeds = if args.call.inputs.is_empty() { Vec::new() } else { inputs::feeds(&model, names) };
    let Given { signature, function, inputs } = args.call.given(&model, &feeds)?;
    Ok((signature, function.run(inputs)?))
}

/// Ends the process if `work` overruns, wherever it is. It must write no files.
fn within<T>(limit: Duration, work: impl FnOnce() -> Result<T>) -> Result<T> {
    thread::scope(|scope| {
        let (_working, finished) = mpsc::channel::<()>();
        let watch = move || {
            if finished.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                terminal::print_error(&error!(DeadlineExceeded, "no answer within --timeout of {limit:?}"));
                process::exit(1);
            }
        };
        let watcher = thread::Builder::new().spawn_scoped(scope, watch);
        watcher.map_err(|cause| error!(ResourceExhausted, "cannot start a thread for --timeout: {cause}"))?;
        work()
    })
}

fn each<T>(outputs: &Outputs, encode: fn(&Tensor) -> Result<T>) -> Result<Vec<T>> {
    let encoded = outputs
        .iter()
        .map(|(name, tensor)| encode(tensor).map_err(|error| error.at(format_args!("output {name:?}"))));
    encoded.collect()
}

/// A path for each output that stays inside `folder`, and is distinct even where letter case is ignored.
fn file_names(folder: &Path, outputs: &Outputs) -> impl Iterator<Item = PathBuf> {
    const MAX_CHARACTERS: usize = 200;
    let mut taken = HashSet::new();
    outputs.keys().map(move |name| {
        let safe = |(index, c): (usize, char)| {
            if c.is_ascii_alphanumeric() || (index > 0 && ".-".contains(c)) { c } else { '_' }
        };
        let stem: String = name.chars().take(MAX_CHARACTERS).enumerate().map(safe).collect();
        let (mut file, mut copy) = (format!("{stem}.npy"), 1);
        while !taken.insert(file.to_ascii_lowercase()) {
            copy += 1;
            file = format!("{stem}-{copy}.npy");
        }
        folder.join(file)
    })
}
