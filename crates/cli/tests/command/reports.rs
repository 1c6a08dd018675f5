//! `show`, `bench` and `profile`.

use ferroflow::Tensor;
use serde_json::json;

use crate::*;

#[test]
fn show_gives_signatures_and_a_command_that_works() {
    let report = json(&format!("show {COLOURS}"));
    assert_eq!(report["tags"], json!(["serve"]));
    assert!(report["size"]["file_bytes"].as_u64().unwrap() > 30_000);
    let signature = &report["signatures"][0];
    assert_eq!(signature["inputs"], json!([{ "name": "rgb", "dtype": "float32", "shape": [null, 3] }]));
    assert_eq!(signature["outputs"][0], json!({ "name": "colour", "dtype": "string", "shape": [null] }));
    assert_eq!(signature["unsupported"], json!([]));

    let scratch = Scratch::new();
    let file = scratch.npy("orange.npy", Tensor::new(&[1, 3], &[255_u8, 140, 0]));
    let text = printed(&format!("show {COLOURS}"));
    let (_, line) = text.split_once("$ ferroflow ").unwrap();
    assert_eq!(json(&line.replace("FILE.npy", &file))["colour"], json!(["orange"]));
}

#[test]
fn show_lists_every_unsupported_op_at_once() {
    let text = printed(&format!("show {UNSUPPORTED}"));
    assert!(
        text.contains("Frobnicate: 2 x") && text.contains("Transmogrify: 1 x") && !text.contains('$'),
        "{text}"
    );
    let ops = &json(&format!("show {UNSUPPORTED}"))["signatures"][0]["unsupported"];
    assert_eq!(ops[1], json!({ "op": "Transmogrify", "count": 1, "example_node": "third" }));
}

#[test]
fn bench_makes_up_the_inputs_that_are_not_given() {
    let bench = |flags: String| json(&format!("bench {flags} --seconds 0.01"));
    let report = bench(format!("{TOOLBOX} --signature lookup --batch 7 --input scale=2 --threads 1"));
    assert_eq!((&report["inputs"], &report["threads"]), (&json!({ "ids": [7], "scale": [] }), &json!(1)));
    let times = ["best", "mean_of_best", "median", "p90", "p99", "worst"]
        .map(|name| report["steady"][name].as_f64().unwrap());
    assert!(times[0] > 0.0 && times.is_sorted(), "{times:?}");

    assert_eq!(bench(format!("{DOUBLE} --shape 2,5"))["inputs"], json!({ "x:0": [2, 5] }));
    assert_refused(&format!("bench {DOUBLE}"), &["--shape x:0="]);
    assert_refused(&format!("bench {COLOURS} --batch 99999999999999"), &["limit"]);
    assert!(printed(&format!("bench {COLOURS} --seconds 0.01")).contains("rgb: float32 [1, 3]"));
}

#[test]
fn profile_counts_arithmetic_under_the_names_of_nodes() {
    let scratch = Scratch::new();
    let trace = scratch.path("trace.json");
    let report = json(&format!("profile {COLOURS} --batch 10 --seconds 0.01 --trace {trace}"));
    let kernels = report["kernels"].as_array().unwrap();
    let first = kernels.iter().find(|kernel| kernel["name"] == "Linear").unwrap();
    let columns = first["shape"][1].as_u64().unwrap();
    assert_eq!(first["operations"], 2 * 10 * 3 * columns);
    assert!(first["nodes"].as_str().unwrap().contains("MatMul"), "{first}");
    assert!(report["peak"]["operations_per_second"].as_f64().unwrap() > 0.0);

    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(trace).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert_eq!(events.len(), kernels.len());
    assert!(events.iter().any(|event| event["ph"] == "X" && event["name"] == first["nodes"]));
}
