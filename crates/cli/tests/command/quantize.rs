//! `tests/tensorflow/test_quantize.py` has TensorFlow run the results.

use std::fs;

use crate::{Scratch, TOOLBOX, assert_refused, json, printed, recorded};

#[test]
fn each_method_stays_near_tensorflows_floats() {
    let (scratch, (inputs, outputs)) = (Scratch::new(), recorded("wide"));
    let calibration = scratch.file("requests.jsonl", inputs.to_string());
    for method in ["weight-only", "dynamic-range", &format!("static --calibration {calibration}")] {
        let folder = scratch.path(&method[..6]);
        printed(&format!("quantize {TOOLBOX} --signature wide -o {folder} --method {method}"));
        let got = json(&format!("run {folder} --input '{}'", inputs["x"]));
        let [got, wanted] =
            [&got, &outputs].map(|all| formats::json::to_tensor(&all["y"], ferroflow::DType::F32).unwrap());
        let errors = got
            .values::<f32>()
            .unwrap()
            .iter()
            .zip(wanted.values::<f32>().unwrap())
            .map(|(a, b)| (a - b).abs());
        let worst = errors.fold(0.0, f32::max);
        assert!((1e-5..0.05).contains(&worst), "{method}: {worst}");
    }
}

#[test]
fn it_overwrites_nothing_and_leaves_no_half_folder() {
    let scratch = Scratch::new();
    let line = format!("quantize {TOOLBOX} --signature wide -o");
    assert_refused(&format!("{line} {TOOLBOX}"), &["exists"]);
    let (folder, unfit) = (scratch.path("out"), scratch.file("unfit.jsonl", "{\"x\": [[\"a\"]]}"));
    assert_refused(&format!("{line} {folder} --method static --calibration {unfit}"), &["\"x\""]);
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 1);
}
