//! `ferroflow bench`.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use ferroflow::{DeviceCounters, Result};
use serde_json::{Value, json};

use crate::terminal;
use crate::workload::Workload;

/// Bounds the memory that the times take.
const MAX_CALLS: usize = 10_000_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    workload: Workload,
    /// How many threads call at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    callers: u16,
    /// Print one JSON object, with times in seconds
    #[arg(long)]
    json: bool,
}

pub fn bench(args: &Args) -> Result<String> {
    let (model, load) = timed(|| args.workload.load())?;
    let (function, tensors) = args.workload.prepare(&model)?;
    let call = || timed(|| function.call(&tensors).map(|outputs| drop(black_box(outputs))));
    let first = call()?.1;

    let steady = || {
        let warm_up = Instant::now();
        while warm_up.elapsed() < args.workload.seconds / 10 {
            call()?;
        }
        let (start, mut times) = (Instant::now(), vec![call()?.1]);
        while start.elapsed() < args.workload.seconds && times.len() < MAX_CALLS / usize::from(args.callers) {
            times.push(call()?.1);
        }
        Ok(times)
    };
    let each: Vec<Vec<Duration>> = thread::scope(|scope| {
        let others = Vec::from_iter((1..args.callers).map(|_| scope.spawn(steady)));
        let own = steady();
        let others = others
            .into_iter()
            .map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        others.chain([own]).collect::<Result<_>>()
    })?;
    let rate: f64 =
        each.iter().map(|times| times.len() as f64 / times.iter().sum::<Duration>().as_secs_f64()).sum();
    let mut times = each.concat();
    times.sort_unstable();
    let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100).max(1) - 1];
    let steady = [("best", 0), ("median", 50), ("p90", 90), ("p99", 99), ("worst", 100)];
    let steady = steady.map(|(name, percent)| (name, percentile(percent)));
    let (count, mean) =
        (times.len(), |times: &[Duration]| times.iter().sum::<Duration>() / times.len() as u32);
    // As tfcompile's benchmark has them.
    let means = [
        ("mean", "of all", mean(&times)),
        ("trimmed_mean", "with 25% trimmed from each end", mean(&times[count / 4..count - count / 4])),
        ("mean_of_best", "of the best 10%", mean(&times[..(count / 10).max(1)])),
    ];

    let named = function.inputs().iter().map(|spec| &spec.name).zip(&tensors);
    let (isa, threads, precision) = (model.isa(), model.threads(), model.precision().to_string());
    let counters = model.device_counters().map(DeviceCounters::named);
    if args.json {
        let all = steady.into_iter().chain(means.map(|(name, _, time)| (name, time)));
        let report = json!({
            "inputs": named.map(|(name, tensor)| (name, tensor.shape())).collect::<Value>(),
            "isa": isa,
            "threads": threads,
            "precision": precision,
            "load": load.as_secs_f64(),
            "first_answer": first.as_secs_f64(),
            "steady": all.map(|(name, time)| (name, time.as_secs_f64())).collect::<Value>(),
            "calls": times.len(),
            "calls_per_second": rate,
            "device": counters.map(Value::from_iter),
        });
        return Ok(format!("{report:#}\n"));
    }
    let inputs =
        named.map(|(name, tensor)| format!("input         {name}: {} {:?}", tensor.dtype(), tensor.shape()));
    Ok(terminal::lines(
        inputs
            .chain([
                format!("machine       {isa}, threads: {threads}, precision: {precision}"),
                format!("load          {load:.2?}"),
                format!("first answer  {first:.2?}, with compiling"),
                format!(
                    "steady        {}",
                    steady.map(|(name, time)| format!("{name} {time:.2?}")).join(", ")
                ),
                format!(
                    "mean          {}",
                    means.map(|(_, how, time)| format!("{time:.2?} {how}")).join(", ")
                ),
                format!("calls         {}, {rate:.1} a second", times.len()),
            ])
            .chain(counters.map(|all| {
                format!("device        {}", all.map(|(name, count)| format!("{name} {count}")).join(", "))
            })),
    ))
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}
