use std::fs;

use ferroflow::Tensor;
use serde_json::Value;

use crate::{COLOURS, Scratch, assert_refused, command, json, recorded};

/// The flags that compare with TensorFlow's recorded answer, of which one confidence is scaled.
fn against_recorded(scratch: &Scratch, scale: f32) -> String {
    let (inputs, outputs) = recorded("colours");
    let tensor = |value: &Value, dtype| formats::json::to_tensor(value, dtype).unwrap();
    let mut confidence =
        tensor(&outputs["confidence"], ferroflow::DType::F32).values::<f32>().unwrap().to_vec();
    confidence[3] *= scale;
    let (colour, confidence) =
        (tensor(&outputs["colour"], ferroflow::DType::String), Tensor::new(&[4], &confidence).unwrap());
    let request =
        formats::predict::encode_request("m", "", [("rgb", tensor(&inputs["rgb"], ferroflow::DType::F32))]);
    let response = formats::predict::encode_response("", [("colour", &colour), ("confidence", &confidence)]);
    let [request, response] = [("request.pb", request), ("response.pb", response)]
        .map(|(name, bytes)| scratch.file(name, bytes.unwrap()));
    format!("verify {COLOURS} --requests {request} --responses {response}")
}

#[test]
fn recorded_answers_pass_and_an_altered_one_fails() {
    let scratch = Scratch::new();
    assert_eq!(json(&against_recorded(&scratch, 1.0))["passed"], true);
    let output = command(&(against_recorded(&scratch, 1.001) + " --json")).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), &report["outputs"][0]["passed"], &report["outputs"][1]["passed"]),
        (Some(1), &true.into(), &false.into())
    );
    assert!(report["outputs"][1]["detail"].as_str().unwrap().starts_with("element 3 is 0.470"));
}

#[test]
fn what_cannot_be_compared_is_refused() {
    let scratch = Scratch::new();
    assert_refused(&format!("verify {COLOURS} --against recorded"), &["no recorded answer"]);
    assert_refused(&format!("verify {COLOURS} --against elsewhere"), &["HOST:PORT"]);
    assert_refused(&format!("verify {COLOURS} --fallback={}", scratch.file("empty.so", "")), &["empty.so"]);
}

#[test]
fn a_models_names_stay_text_in_the_profile_page() {
    let scratch = Scratch::new();
    let (model, page) = (scratch.colours("<!--<script>", "", |_| ()), scratch.path("page.html"));
    json(&format!("profile '{model}' --seconds 0.01 --html {page}"));
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains(r"\u003c!--\u003cscript>") && !page.contains("<!--"));
}
