//! `ferroflow bench`.

use std::hint::black_box;
use std::num::ParseIntError;
use std::time::{Duration, Instant};

use ferroflow::{Function, Result, Tensor, TensorSpec};
use serde_json::{Value, json};
use tensor::{DType, Shape, error};

use crate::inputs::{self, Named};
use crate::run::{Call, seconds};
use crate::terminal;

/// Bounds the memory that the times take.
const MAX_CALLS: usize = 10_000_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    call: Call,
    /// The first dimension of made-up inputs, where the model leaves it open
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: usize,
    /// The whole shape of a made-up input, such as ids=1,128
    #[arg(long = "shape", value_name = "NAME=A,B", value_parser = named_shape)]
    shapes: Vec<Named<Shape>>,
    /// How long to measure
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "2")]
    seconds: Duration,
    /// Print one JSON object, with times in seconds
    #[arg(long)]
    json: bool,
}

fn named_shape(text: &str) -> Result<Named<Shape>, ParseIntError> {
    let Ok(Named { name, value }) = Named::parse(text);
    let sizes = value.split([',', 'x', ' ', '[', ']']).filter(|size| !size.is_empty());
    Ok(Named { name, value: sizes.map(str::parse).collect::<Result<_, _>>()? })
}

pub fn bench(args: &Args) -> Result<String> {
    let Call { source, inputs, selection, threads } = &args.call;
    let (model, load) = timed(|| source.load(*threads))?;
    let names = inputs.iter().map(|input| &input.name).chain(args.shapes.iter().map(|shape| &shape.name));
    let function = selection.function(&model, &inputs::feeds(&model, names))?;
    let tensors = arguments(args, &function)?;
    let call = || timed(|| function.call(&tensors).map(|outputs| drop(black_box(outputs))));
    let first = call()?.1;

    let warm_up = Instant::now();
    while warm_up.elapsed() < args.seconds / 10 {
        call()?;
    }
    let (start, mut times) = (Instant::now(), vec![call()?.1]);
    while start.elapsed() < args.seconds && times.len() < MAX_CALLS {
        times.push(call()?.1);
    }
    times.sort_unstable();
    let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100).max(1) - 1];
    let steady = [("min", 0), ("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)];
    let steady = steady.map(|(name, percent)| (name, percentile(percent)));
    let rate = times.len() as f64 / times.iter().sum::<Duration>().as_secs_f64();

    let named = function.inputs().iter().map(|spec| &spec.name).zip(&tensors);
    let (isa, threads) = (model.isa(), model.threads());
    if args.json {
        let report = json!({
            "inputs": named.map(|(name, tensor)| (name, tensor.shape())).collect::<Value>(),
            "isa": isa,
            "threads": threads,
            "load": load.as_secs_f64(),
            "first_answer": first.as_secs_f64(),
            "steady": steady.iter().map(|&(name, time)| (name, time.as_secs_f64())).collect::<Value>(),
            "calls": times.len(),
            "calls_per_second": rate,
        });
        return Ok(format!("{report:#}\n"));
    }
    let inputs =
        named.map(|(name, tensor)| format!("input         {name}: {} {:?}", tensor.dtype(), tensor.shape()));
    Ok(terminal::lines(inputs.chain([
        format!("machine       {isa}, threads: {threads}"),
        format!("load          {load:.2?}"),
        format!("first answer  {first:.2?}, with compiling"),
        format!("steady        {}", steady.map(|(name, time)| format!("{name} {time:.2?}")).join(", ")),
        format!("calls         {}, {rate:.1} a second", times.len()),
    ])))
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}

/// The inputs that were given, and made-up ones for the rest, in the function's order.
fn arguments(args: &Args, function: &Function) -> Result<Vec<Tensor>> {
    let given = inputs::read_all(function, &args.call.inputs)?;
    let shapes = args.shapes.iter().map(|shape| Ok((&shape.spec(function)?.name, &shape.value)));
    let shapes = shapes.collect::<Result<Vec<_>>>()?;
    let mut random = fastrand::Rng::with_seed(0);
    let argument = |spec: &TensorSpec| {
        if let Some((_, tensor)) = given.iter().find(|(name, _)| *name == spec.name) {
            return Ok(tensor.clone());
        }
        let shape = match (shapes.iter().find(|(name, _)| **name == spec.name), &spec.default) {
            (Some(&(_, shape)), _) => shape.clone(),
            (None, Some(default)) => return Ok(default.clone()),
            (None, None) => batch_shape(spec, args.batch)?,
        };
        make_up(inputs::dtype_of(spec)?, &shape, &mut random)
    };
    function.inputs().iter().map(argument).collect()
}

fn batch_shape(TensorSpec { name, shape, .. }: &TensorSpec, batch: usize) -> Result<Shape> {
    let size = |(axis, size): (usize, &Option<usize>)| size.or((axis == 0).then_some(batch));
    shape.dims().and_then(|dims| dims.iter().enumerate().map(size).collect()).ok_or_else(|| {
        error!(
            InvalidArgument,
            "input {name:?} has the open shape {shape}: give --shape {name}=A,B or --input"
        )
    })
}

/// Floats are random in [0, 1). All else is zero, the one index that is always in range.
fn make_up(dtype: DType, shape: &[usize], random: &mut fastrand::Rng) -> Result<Tensor> {
    if !dtype.is_float() {
        return Tensor::zeros(dtype, shape);
    }
    let mut tensor = Tensor::zeros(DType::F32, shape)?;
    tensor.values_mut()?.fill_with(|| random.f32());
    formats::convert(tensor, dtype)
}
