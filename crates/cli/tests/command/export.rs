//! `export`, and its files as models.

use serde_json::json;

use crate::*;

#[test]
fn each_stage_is_shown_run_and_timed() {
    let scratch = Scratch::new();
    let file = scratch.path("model.mlir");
    for stage in ["tf-executor", "tf", "mlrt"] {
        printed(&format!("export {COLOURS} --to {stage} -o {file}"));
        let [theirs, ours] =
            [COLOURS, &file].map(|model| json(&format!("show {model}"))["signatures"][0].clone());
        assert_eq!((&theirs["inputs"], &theirs["outputs"]), (&ours["inputs"], &ours["outputs"]));
        let answer = json(&format!("run {file} --input [[255,140,0]] --output colour"));
        assert_eq!(answer, json!({ "colour": ["orange"] }));
        printed(&format!("bench {file} --seconds 0.01"));
    }
}

#[test]
fn a_graph_is_cut_by_feeds_and_fetches() {
    let scratch = Scratch::new();
    let file = scratch.path("model.mlir");
    for (flags, answer) in [
        ("", json!({ "z:0": -6.0 })),
        ("--feed y:0", json!({ "z:0": -3.0 })),
        ("--fetch y:0", json!({ "y:0": 6.0 })),
        ("--feed x --fetch x --fetch z", json!({ "x": 3.0, "z": -6.0 })),
    ] {
        printed(&format!("export {DOUBLE} {flags} --to tf-executor -o {file}"));
        assert_eq!(json(&format!("run {file} --input 3")), answer, "{flags}");
    }
}

#[test]
fn bad_models_and_files_are_refused() {
    let scratch = Scratch::new();
    let file = scratch.file("model.mlir", "kept");
    assert_refused(&format!("export {UNSUPPORTED} --to tf -o {file}"), &["Frobnicate", "Transmogrify"]);
    assert_eq!(fs::read(&file).unwrap(), b"kept");
    let function = |op: &str| {
        format!("func.func @f(%x: tensor<f32>) -> tensor<f32> {{\n%0 = {op}\nreturn %0 : tensor<f32> }}")
    };
    for (text, cause) in [
        ("kept".into(), "model.mlir:1:1"),
        (String::new(), "no public function"),
        (function(r#""tf.Frobnicate"(%x) : (tensor<f32>) -> tensor<f32>"#), "not supported: Frobnicate"),
        (function(r#""tf.AddV2"(%x) : (tensor<f32>) -> tensor<f32>"#), "model.mlir:2:6"),
        (function("call @f(%x) : (tensor<f32>) -> tensor<f32>"), "recursion"),
    ] {
        assert_refused(&format!("run {} --input 1", scratch.file("model.mlir", text)), &[cause]);
    }
}
