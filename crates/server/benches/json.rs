//! Times large predict requests from JSON to tensors, against `serde_json` building a `Value` of the same text.

use std::hint::black_box;
use std::time::Instant;

use ferroflow::{Model, Result};
use ferroflow_server::json::read_predict;
use ferroflow_server::limits::Limits;
use serde_json::{Value, json};

fn main() -> Result<()> {
    let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/serving/1"))?;
    let (limits, mut random) = (Limits::new(usize::MAX, usize::MAX, 1), fastrand::Rng::with_seed(0));
    let mut array =
        |shape: &[usize], leaf: fn(&mut fastrand::Rng) -> Value| nested(shape, &mut || leaf(&mut random));
    let long_float: fn(&mut fastrand::Rng) -> Value = |random| f64::from(2.0 * random.f32() - 1.0).into();
    let row = |_| json!({ "ids": array(&[26], |random| random.u32(..100_000).into()), "pairs": array(&[13], long_float) });
    let records: Value = (0..10_000).map(row).collect();
    let cases = [
        ("records of ids and floats", "mixed", records),
        ("images, as Python prints floats", "echo_float32", array(&[4, 224, 224, 3], long_float)),
        (
            "rows of short floats",
            "echo_float32",
            array(&[1000, 500], |random| (f64::from(random.u32(..10_000)) / 100.0).into()),
        ),
        ("images of bytes", "echo_int32", array(&[4, 224, 224, 3], |random| random.u8(..).into())),
        ("token ids", "echo_int64", array(&[4000, 128], |random| random.u32(..30_000).into())),
        (
            "words",
            "echo_string",
            array(&[20_000, 20], |random| {
                (0..random.u8(2..12)).map(|_| random.lowercase()).collect::<String>().into()
            }),
        ),
    ];
    println!("| body | MB | serde_json, ms | Ferroflow, ms | ratio |\n|---|--:|--:|--:|--:|");
    for (name, signature, instances) in cases {
        let (text, function) = (
            format!(r#"{{"signature_name": "{signature}", "instances": {instances}}}"#),
            model.signature(signature)?,
        );
        let (mut theirs, mut ours) = (f64::MAX, f64::MAX);
        for _ in 0..15 {
            theirs = theirs
                .min(milliseconds(|| serde_json::from_slice::<Value>(text.as_bytes()).expect("valid JSON")));
            let mut ticket = limits.admit()?;
            let read = || {
                read_predict(text.as_bytes(), |_| Ok(function.inputs()), &mut ticket)
                    .expect("a valid request")
            };
            ours = ours.min(milliseconds(read));
        }
        println!(
            "| {name} | {:.1} | {theirs:.1} | {ours:.1} | {:.1}x |",
            text.len() as f64 / 1e6,
            theirs / ours
        );
    }
    Ok(())
}

fn nested(shape: &[usize], leaf: &mut dyn FnMut() -> Value) -> Value {
    match shape.split_first() {
        Some((&size, inner)) => (0..size).map(|_| nested(inner, leaf)).collect(),
        None => leaf(),
    }
}

/// Without the time to free the result.
fn milliseconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    let _result = black_box(work());
    start.elapsed().as_secs_f64() * 1e3
}
