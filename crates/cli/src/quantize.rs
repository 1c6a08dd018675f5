//! `ferroflow quantize`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use ferroflow::{DType, Function, Method, Model, Result, Tensor};

use crate::export::Choice;
use crate::model::Source;
use crate::requests::{self, Request};
use crate::score::Reading;
use crate::{terminal, workload};

/// Of each file. Ranges settle long before.
const MAX_REQUESTS: usize = 1000;
const WORST_LAYERS: usize = 5;

#[derive(Clone, Copy, clap::ValueEnum)]
enum MethodName {
    /// A smaller file, at the same speed
    WeightOnly,
    /// Products in integers, with no need of data
    DynamicRange,
    /// Products in integers, at ranges that the calibration data show
    Static,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// The SavedModel to write, a new folder
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[arg(long, default_value = "dynamic-range")]
    method: MethodName,
    /// Typical requests: .npy, .npz, a PredictRequest (.pb), prediction logs, or any input of `score`
    #[arg(long, value_name = "FILE", required_if_eq("method", "static"))]
    calibration: Vec<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    reading: Reading,
}

pub fn quantize(args: &Args) -> Result<String> {
    let model = args.source.load()?;
    let (signatures, mut requests) = (args.choice.or_all(&model)?, Vec::new());
    args.calibration.iter().try_for_each(|file| {
        requests::read(file, &signatures, &args.reading, MAX_REQUESTS).map(|more| requests.extend(more))
    })?;
    let basis = if requests.is_empty() { "made-up inputs" } else { "the calibration data" };
    if requests.is_empty()
        && let Ok((signature, function)) = requests::pick(&signatures, None)
    {
        let inputs = workload::made_up(function, 1, &mut fastrand::Rng::with_seed(0)).ok();
        let runs = |inputs: &Vec<_>| function.with_timeout(Duration::from_secs(10)).call(inputs).is_ok();
        requests.extend(inputs.filter(runs).map(|inputs| Request {
            signature,
            function,
            inputs,
            answer: None,
        }));
    }
    let method = match args.method {
        MethodName::WeightOnly => Method::WeightOnly,
        MethodName::DynamicRange => Method::DynamicRange,
        MethodName::Static => Method::Static,
    };
    let samples = Vec::from_iter(requests.iter().map(|request| (request.signature, &request.inputs[..])));
    let layers = model.quantize(&signatures, method, &samples, &args.output)?;

    let quantized = args.source.load_other(&args.output)?;
    let [before, after] = [&model, &quantized].map(|model| model.size().file_bytes as f64 / 1e6);
    let mut lines = vec![format!("size    {after:.2} MB, {:.0}% of {before:.2} MB", 100.0 * after / before)];
    match &requests[..] {
        [] => lines.push("give --calibration to measure the speed and the error".into()),
        _ => lines.extend(compare(&quantized, &requests, basis)?),
    }
    lines.push(format!("layers  {} quantized; these lose most:", layers.len()));
    lines.extend(
        layers
            .iter()
            .take(WORST_LAYERS)
            .map(|layer| format!("  {:6.2}%  {}", 100.0 * layer.error, layer.node)),
    );
    Ok(terminal::lines(lines))
}

fn compare(quantized: &Model, requests: &[Request], basis: &str) -> Result<Vec<String>> {
    let twin = |request: &Request| {
        let function = quantized.signature(request.signature)?;
        request.inputs_for(&function).map(|inputs| (function, inputs))
    };
    let mut errors = std::collections::BTreeMap::<&str, Departure>::new();
    for request in requests {
        let ((function, inputs), exact) = (twin(request)?, request.function.call(&request.inputs)?);
        let outputs = function.run(function.inputs().iter().map(|spec| &spec.name).zip(inputs))?;
        for (spec, exact) in request.function.outputs().iter().zip(&exact) {
            errors.entry(&spec.name).or_default().add(&outputs[&spec.name], exact)?;
        }
    }
    let ((function, inputs), first) = (twin(&requests[0])?, &requests[0]);
    let (before, after) = (median_time(first.function, &first.inputs)?, median_time(&function, &inputs)?);
    let speed = format!(
        "speed   {after:.2?} for a request, {:.2}x as fast as {before:.2?}",
        before.div_duration_f64(after)
    );
    Ok([speed]
        .into_iter()
        .chain(errors.iter().map(|(name, own)| format!("error   {name}: {own}, on {basis}")))
        .collect())
}

fn median_time(function: &Function, inputs: &[Tensor]) -> Result<Duration> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed() < Duration::from_millis(300) {
        let start = Instant::now();
        times.push(function.call(inputs).map(|_| start.elapsed())?);
    }
    times.sort_unstable();
    Ok(times[times.len() / 2])
}

/// Floats are judged by the size of their error, and all else by how many elements differ.
#[derive(Default)]
struct Departure {
    squared_error: f64,
    squared_size: f64,
    differing: usize,
    counted: usize,
}

impl Departure {
    fn add(&mut self, got: &Tensor, exact: &Tensor) -> Result<()> {
        if got.shape() == exact.shape() && exact.dtype().is_float() {
            let [got, exact] = [got, exact].map(|tensor| formats::convert(tensor.clone(), DType::F64));
            for (got, exact) in
                got?.values::<f64>()?.iter().zip(exact?.values::<f64>()?).filter(|pair| pair.1.is_finite())
            {
                self.squared_error += (got - exact).powi(2);
                self.squared_size += exact.powi(2);
            }
            return Ok(());
        }
        let is_same = |&at: &usize| {
            got.shape() == exact.shape()
                && got.clone().subrange(at, &[]).ok() == exact.clone().subrange(at, &[]).ok()
        };
        self.differing += exact.len() - (0..exact.len()).filter(is_same).count();
        self.counted += exact.len();
        Ok(())
    }
}

impl std::fmt::Display for Departure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.counted {
            0 => write!(
                f,
                "{:.2}% of its size",
                100.0 * (self.squared_error / self.squared_size.max(f64::MIN_POSITIVE)).sqrt()
            ),
            counted => write!(f, "{} of {counted} values differ", self.differing),
        }
    }
}
