//! `ferroflow profile`.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ferroflow::{KernelProfile, Peak, Profile, Result};
use formats::write_atomically;
use serde_json::{Value, json};

use crate::terminal;
use crate::workload::Workload;

const GIGA: f64 = 1e9;
const PAGE: &str = include_str!("profile.html");
const MAX_DRAWN_RUNS: usize = 20_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    workload: Workload,
    /// How many kernels to list, the slowest first
    #[arg(long, value_name = "N", default_value_t = 25)]
    top: usize,
    /// List every kernel, in the order in which they ran
    #[arg(long, conflicts_with = "top")]
    all: bool,
    /// Write one call as a Chrome trace, which Perfetto opens too
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write one page, with the timeline, the costliest kernels and the graph of kernels
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print one JSON object with every kernel, and times in seconds
    #[arg(long)]
    json: bool,
}

pub fn profile(args: &Args) -> Result<String> {
    let model = args.workload.load()?;
    let (function, inputs) = args.workload.prepare(&model)?;
    function.call(&inputs)?;
    let (start, mut fastest) = (Instant::now(), Duration::MAX);
    while fastest == Duration::MAX || start.elapsed() < args.workload.seconds / 4 {
        let start = Instant::now();
        function.call(&inputs)?;
        fastest = fastest.min(start.elapsed());
    }
    let profile = function.profile(&inputs, args.workload.seconds * 3 / 4)?;
    let peak = model.measure_peak();
    if let Some(path) = &args.trace {
        write_atomically(path, trace(&profile).to_string().as_bytes())?;
    }
    if let Some(path) = &args.html {
        let mut data = as_json(&profile, peak, fastest);
        let spans = profile.timeline.iter().take(MAX_DRAWN_RUNS);
        data["timeline"] = spans
            .map(|span| {
                json!([span.kernel, span.thread, span.start.as_secs_f64(), span.duration.as_secs_f64()])
            })
            .collect();
        (data["model"], data["isa"], data["threads"]) =
            (args.workload.name().into(), model.isa().into(), model.threads().into());
        // No name can then end the script that holds it.
        write_atomically(
            path,
            PAGE.replace("PROFILE_AS_JSON", &data.to_string().replace('<', "\\u003c")).as_bytes(),
        )?;
    }
    if args.json {
        return Ok(format!("{:#}\n", as_json(&profile, peak, fastest)));
    }

    let total: Duration = profile.kernels.iter().map(|kernel| kernel.time).sum();
    let mut listed = Vec::from_iter(&profile.kernels);
    if !args.all {
        listed.sort_by_key(|kernel| Reverse(kernel.time));
    }
    let rest = listed.split_off(if args.all { listed.len() } else { args.top.min(listed.len()) });
    let runs: usize = profile.kernels.iter().map(|kernel| kernel.runs).sum();
    let mut lines = vec![
        format!("machine  {}, threads: {}", model.isa(), model.threads()),
        format!(
            "peak     {:.0} GFLOP/s, and {:.1} GB/s from main memory",
            peak.operations_per_second / GIGA,
            peak.bytes_per_second / GIGA
        ),
        format!(
            "call     {fastest:.2?} at best, untimed; {} kernels in {runs} runs add up to {total:.2?}",
            profile.kernels.len()
        ),
        String::new(),
        "     time  share   runs  GFLOP/s  of peak    GB/s  kernel and nodes".into(),
    ];
    lines.extend(
        listed
            .into_iter()
            .map(|kernel| row(kernel, total, peak.operations_per_second / model.threads() as f64)),
    );
    if !rest.is_empty() {
        let time: Duration = rest.iter().map(|kernel| kernel.time).sum();
        lines.push(format!("{time:>9.2?} {:>5.1}%  in {} other kernels", percent(time, total), rest.len()));
    }
    lines.extend((profile.left_out > 0).then(|| format!("{} later runs are left out", profile.left_out)));
    Ok(terminal::lines(lines))
}

fn percent(part: Duration, whole: Duration) -> f64 {
    100.0 * part.div_duration_f64(whole.max(Duration::from_nanos(1)))
}

fn row(kernel: &KernelProfile, total: Duration, peak_per_thread: f64) -> String {
    let KernelProfile { name, nodes, shape, runs, time, operations, bytes, .. } = kernel;
    let [operations, bytes] = [operations, bytes].map(|&amount| amount as f64 / time.as_secs_f64().max(1e-9));
    let arithmetic = match kernel.operations {
        0 => String::new(),
        _ => format!(
            "{:.1} {:>7.0}%",
            operations / GIGA,
            100.0 * operations / peak_per_thread / kernel.threads as f64
        ),
    };
    format!(
        "{time:>9.2?} {:>5.1}% {runs:>6} {arithmetic:>17} {:>7.1}  {name} {shape:?}  {nodes}",
        percent(*time, total),
        bytes / GIGA
    )
}

fn as_json(profile: &Profile, peak: Peak, fastest: Duration) -> Value {
    let kernels = profile.kernels.iter().map(|KernelProfile { name, nodes, shape, runs, time, operations, bytes, threads, .. }| {
        json!({"name": name, "threads": threads, "nodes": nodes, "shape": shape, "runs": runs, "time": time.as_secs_f64(), "operations": operations, "bytes": bytes})
    });
    json!({
        "peak": {"operations_per_second": peak.operations_per_second, "bytes_per_second": peak.bytes_per_second},
        "fastest_call": fastest.as_secs_f64(),
        "kernels": kernels.collect::<Value>(),
        "edges": profile.edges,
        "runs_left_out": profile.left_out,
    })
}

/// Complete events of the Trace Event Format, whose unit is the microsecond.
fn trace(profile: &Profile) -> Value {
    let events = profile.timeline.iter().map(|span| {
        let KernelProfile { name, nodes, .. } = &profile.kernels[span.kernel];
        let [start, duration] = [span.start, span.duration].map(|time| time.as_secs_f64() * 1e6);
        json!({"ph": "X", "name": nodes, "cat": name, "pid": 0, "tid": span.thread, "ts": start, "dur": duration})
    });
    json!({"traceEvents": events.collect::<Value>(), "displayTimeUnit": "ns"})
}
