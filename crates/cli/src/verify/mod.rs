//! `ferroflow verify`.

mod departure;
mod reference;
mod serving;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ferroflow::{Model, Result};
use serde_json::{Value, json};
use tensor::{bail, ensure};

use self::departure::Departure;
use self::reference::Reference;
use crate::export::Choice;
use crate::model::Source;
use crate::requests::{self, Named, Request, Signatures};
use crate::run::Machine;
use crate::score::Reading;
use crate::{terminal, workload};

const WARMUP_FILE: &str = "assets.extra/tf_serving_warmup_requests";
const MADE_UP_REQUESTS: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// What to compare with; a server's is its gRPC port [default: the answers in the logs, or else tensorflow]
    #[arg(long, value_name = "tensorflow|recorded|HOST:PORT")]
    against: Option<String>,
    /// Logs, a PredictRequest (.pb), .npy, .npz, or any input of `score` [default: the warmup file, or made-up inputs]
    #[arg(long, value_name = "FILE", num_args = 1..)]
    requests: Vec<PathBuf>,
    /// A serialized PredictResponse for each request, as its recorded answer
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "requests")]
    responses: Vec<PathBuf>,
    /// The most requests to take from each file
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    /// The SavedModel or GraphDef that TensorFlow runs [default: MODEL]
    #[arg(long, value_name = "MODEL")]
    reference: Option<PathBuf>,
    /// The model's name on the server
    #[arg(long, alias = "model_name", value_name = "NAME", default_value = "default")]
    model_name: String,
    /// A float may be off by this times the sum of its size and its tensor's median size
    #[arg(long, value_name = "X", default_value_t = 1e-4)]
    tolerance: f64,
    /// Print one JSON object, with times in seconds
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    machine: Machine,
}

#[derive(Default)]
struct Report {
    /// By signature and output, the worst departure and the number of its request.
    outputs: BTreeMap<(String, String), (Departure, usize)>,
    /// Of each request that both have answered: our time, and theirs if that is known.
    times: Vec<(Duration, Option<Duration>)>,
    /// The requests that only one side has refused.
    refusals: Vec<String>,
    refused_by_both: usize,
    first_departure: Option<String>,
}

fn gather<'a>(args: &Args, signatures: &'a Signatures) -> Result<(Vec<Request<'a>>, String)> {
    let warmup =
        Some(args.source.path.join(WARMUP_FILE)).filter(|file| args.requests.is_empty() && file.exists());
    let (files, mut all) = (Vec::from_iter(args.requests.iter().chain(&warmup)), Vec::new());
    for file in &files {
        all.extend(requests::read(file, signatures, &args.reading, args.limit)?);
    }
    ensure!(
        [0, all.len()].contains(&args.responses.len()),
        "there are {} requests, but {} responses",
        all.len(),
        args.responses.len()
    );
    for (request, file) in all.iter_mut().zip(&args.responses) {
        request.answer = Some(
            formats::predict::decode_response(formats::read(file)?)
                .map_err(|error| error.at(file.display()))?,
        );
    }
    let mut random = fastrand::Rng::with_seed(0);
    for (signature, function) in signatures.iter().filter(|_| files.is_empty()) {
        for batch in 1..=MADE_UP_REQUESTS.min(args.limit) {
            all.push(Request {
                signature,
                function,
                inputs: workload::made_up(function, batch, &mut random)?,
                answer: None,
            });
        }
    }
    let names = Vec::from_iter(files.iter().map(|file| file.display().to_string()));
    Ok((
        all,
        if files.is_empty() {
            "made-up inputs; give --requests for real ones".into()
        } else {
            names.join(", ")
        },
    ))
}

/// Gives the first answer and the least time. A call that may write is made only once.
fn timed(may_repeat: impl Fn() -> bool, call: impl Fn() -> Result<Named>) -> Result<(Named, Duration)> {
    let start = Instant::now();
    let (answer, mut least) = (call()?, start.elapsed());
    for _ in (0..3).take_while(|_| may_repeat()) {
        let start = Instant::now();
        least = least.min(call().map(|_| start.elapsed())?);
    }
    Ok((answer, least))
}

impl Report {
    fn add(&mut self, number: usize, request: &Request, reference: &Reference, tolerance: f64) -> Result<()> {
        let (Request { signature, function, .. }, may_repeat) = (request, || request.function.is_read_only());
        let ours = timed(may_repeat, || function.run(request.named()));
        let ((ours, own_time), (theirs, time)) = match (ours, timed(may_repeat, || reference.answer(request)))
        {
            (Ok(ours), Ok(theirs)) => (ours, theirs),
            (_, Err(error)) if !reference.has_refused(&error) => return Err(error),
            (Err(_), Err(_)) => {
                self.refused_by_both += 1;
                return Ok(());
            }
            (ours, theirs) => {
                self.refusals
                    .extend(ours.err().map(|error| format!("Ferroflow refuses request {number}: {error}")));
                self.refusals.extend(
                    theirs.err().map(|error| format!("{reference} refuses request {number}: {error}")),
                );
                return Ok(());
            }
        };
        self.times.push((own_time, reference.is_timed().then_some(time)));
        // A log may hold only some outputs.
        let unanswered = ours.keys().filter(|name| reference.is_timed() && !theirs.contains_key(*name));
        for name in theirs.keys().chain(unanswered) {
            let departure = Departure::of(ours.get(name), theirs.get(name))?;
            if departure.error > tolerance && self.outputs.values().all(|(worst, _)| worst.error <= tolerance)
            {
                self.first_departure = reference
                    .locate(request, tolerance)
                    .unwrap_or_else(|error| Some(format!("not found: {error}")));
            }
            let worst = self
                .outputs
                .entry((signature.to_string(), name.clone()))
                .or_insert((Departure::default(), number));
            if departure.error > worst.0.error {
                *worst = (departure, number);
            }
        }
        Ok(())
    }

    fn medians(&self) -> [Option<Duration>; 2] {
        [|pair: &(Duration, _)| Some(pair.0), |pair: &(_, Option<Duration>)| pair.1].map(|side| {
            let mut times = Vec::from_iter(self.times.iter().filter_map(side));
            times.sort_unstable();
            times.get(times.len() / 2).copied()
        })
    }

    fn json(&self, passes: bool, tolerance: f64) -> Value {
        let output = |((signature, name), (worst, request)): (&(String, String), &(Departure, usize))| json!({"signature": signature, "name": name, "passed": worst.error <= tolerance, "worst_error": worst.error, "request": request, "detail": worst.detail});
        let [ours, theirs] = self.medians().map(|time| time.map(|time| time.as_secs_f64()));
        json!({
            "passed": passes,
            "tolerance": tolerance,
            "compared": self.times.len(),
            "refused_by_both": self.refused_by_both,
            "refusals": self.refusals,
            "outputs": self.outputs.iter().map(output).collect::<Value>(),
            "latency": {"ferroflow": ours, "reference": theirs},
            "first_departure": self.first_departure,
        })
    }

    fn lines(&self, reference: &Reference, tolerance: f64) -> Vec<String> {
        let mut lines = Vec::from_iter(self.outputs.iter().map(
            |((signature, name), (Departure { error, detail }, request))| match *error <= tolerance {
                true => format!("same      {signature} {name}: worst error {error:.1e}"),
                false => format!(
                    "DIFFERS   {signature} {name}: worst error {error:.1e}, in request {request}: {detail}"
                ),
            },
        ));
        lines.extend(self.refusals.iter().take(5).map(|refusal| format!("DIFFERS   {refusal}")));
        lines.extend(self.first_departure.iter().map(|node| format!("first at  {node}")));
        lines.extend(match self.medians() {
            [Some(ours), Some(theirs)] => Some(format!(
                "latency   {ours:.2?}, {:.1}x as fast as {theirs:.2?} in {reference}",
                theirs.div_duration_f64(ours)
            )),
            [ours, _] => ours.map(|ours| format!("latency   {ours:.2?}")),
        });
        lines
    }
}

pub fn verify(args: &Args) -> Result<String> {
    let model: Model = args.source.load_with(args.machine.options())?;
    let signatures = args.choice.or_all(&model)?;
    let (requests, origin) = gather(args, &signatures)?;
    let (reference, mut report) = (Reference::new(args, &requests)?, Report::default());
    (1..)
        .zip(&requests)
        .try_for_each(|(number, request)| report.add(number, request, &reference, args.tolerance))?;
    if report.times.is_empty() && report.refusals.is_empty() {
        let cause = requests.first().and_then(|request| request.function.call(&request.inputs).err());
        bail!(
            "nothing was compared, since both refuse {origin}: {}",
            cause.map(|error| error.to_string()).unwrap_or_default()
        );
    }
    let passes =
        report.refusals.is_empty() && report.outputs.values().all(|(worst, _)| worst.error <= args.tolerance);
    let (compared, refused) = (report.times.len(), report.refused_by_both);
    let head =
        format!("requests  {compared} compared with {reference}, {refused} refused by both; from {origin}");
    terminal::print(&match args.json {
        true => format!("{:#}\n", report.json(passes, args.tolerance)),
        false => terminal::lines([head].into_iter().chain(report.lines(&reference, args.tolerance))),
    })?;
    ensure!(passes, FailedPrecondition, "the answers differ from those of {reference}");
    Ok(String::new())
}
