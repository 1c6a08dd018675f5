use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;

use ferroflow::Tensor;
use formats::{npy, predict};
use serde_json::json;

use crate::*;

#[test]
fn answers_are_tensorflows() {
    for (case, model) in [
        ("colours", COLOURS.into()),
        ("lookup", format!("{TOOLBOX} --signature lookup --output rows")),
        ("wide", format!("{TOOLBOX} --signature wide --tags serve --threads 3")),
    ] {
        let (inputs, outputs) = recorded(case);
        let flags =
            inputs.as_object().unwrap().iter().map(|(name, value)| format!(" --input {name}={value}"));
        assert_close(&json(&format!("run {model}{}", flags.collect::<String>())), &outputs);
    }
}

#[test]
fn sparse_and_ragged_tensors_go_by_their_components() {
    let answers = fs::read(root().join(COMPOSITES).join("answers.json")).unwrap();
    let answers: serde_json::Value = serde_json::from_slice(&answers).unwrap();
    for (signature, case) in answers.as_object().unwrap() {
        let inputs = case["inputs"].as_object().unwrap();
        let flags: String = inputs.iter().map(|(name, value)| format!(" --input {name}={value}")).collect();
        assert_close(&json(&format!("run {COMPOSITES} --signature {signature}{flags}")), &case["outputs"]);
    }
    assert_refused(&format!("run {COMPOSITES} --signature sparse --input x=[1]"), &["x.indices"]);
}

#[test]
fn every_spelling_of_an_input_gives_the_same_answer() {
    let scratch = Scratch::new();
    let (inputs, outputs) = recorded("colours");
    let rgb = &inputs["rgb"];
    let array = |dtype| formats::json::to_tensor(rgb, dtype);
    let windows = format!("\u{feff}{rgb:#}\n").replace('\n', "\r\n");
    for input in [
        rgb.to_string().replace(".0", ""),
        format!("rgb=@{}", scratch.file("rgb.JSON", windows)),
        format!("@{}", scratch.file("a=b", rgb.to_string())),
        format!("rgb=@{}", scratch.npy("single.npy", array(ferroflow::DType::F32))),
        format!("rgb=@{}", scratch.npy("double.npy", array(ferroflow::DType::F64))),
        format!("rgb=@{}", scratch.npy("bytes", array(ferroflow::DType::U8))),
    ] {
        assert_close(&json(&format!("run {COLOURS} --input {input}")), &outputs);
    }
}

#[test]
fn every_way_to_name_a_model_gives_the_same_answer() {
    let scratch = Scratch::new();
    scratch.colours("versions/9", "saved_model", Vec::clear);
    scratch.colours("versions/10", "", |_| ());
    let (inputs, outputs) = recorded("colours");
    for model in [format!("{COLOURS}/saved_model.pb"), scratch.path("versions")] {
        assert_close(&json(&format!("run {model} --input {}", inputs["rgb"])), &outputs);
    }
}

#[test]
fn a_string_is_json_or_bare_text_or_the_bytes_of_a_file() {
    let scratch = Scratch::new();
    let model = scratch.placeholder("DT_STRING");
    let echo = |input: &str| json(&format!("run {model} --input '{input}'"))["x:0"].clone();
    assert_eq!(echo(r#"["a=b", "é"]"#), json!(["a=b", "é"]));
    assert_eq!(echo("x:0=1 + 1 = 2"), json!("1 + 1 = 2"));
    assert_eq!(echo(&format!("@{}", scratch.file("cat.jpg", [0xff, 0xd8, 0]))), json!({ "b64": "/9gA" }));
}

#[test]
fn a_graph_def_is_cut_anywhere() {
    assert_eq!(json(&format!("run {DOUBLE} --input -1.5")), json!({ "z:0": 3.0 }));
    assert_eq!(json(&format!("run {DOUBLE} --input x:0=[1] --output y:0")), json!({ "y:0": [2.0] }));
    assert_eq!(json(&format!("run {DOUBLE} --input y:0=[1]")), json!({ "z:0": [-1.0] }));
}

#[test]
fn a_request_names_the_feeds_and_fetches_of_a_graph_def() {
    let scratch = Scratch::new();
    // A response's first field holds its tensors, and a request's second. The third is `output_filter`.
    let encoded = |name, value: f32| predict::encode_response("", [(name, &Tensor::scalar(value))]).unwrap();
    let mut request = encoded("x:0", 4.0);
    request[0] = 0x12;
    request.truncate(2 + usize::from(request[1]));
    request.extend(b"\x1a\x03y:0");
    let (request, response) = (scratch.file("request.pb", request), scratch.path("response.pb"));
    assert_eq!(printed(&format!("run {DOUBLE} --request {request} --response {response}")), "");
    assert_eq!(fs::read(response).unwrap(), encoded("y:0", 8.0));
}

#[test]
fn small_outputs_are_printed_in_full_and_large_ones_summed_up() {
    let model = Scratch::new();
    let model = model.placeholder("DT_FLOAT");
    let summary = |input: Value| printed(&format!("run {model} --input '{input}'"));
    assert_eq!(
        summary(json!([[[1, 2], [3, 4]], [[5, 6], [0.1, "NaN"]]])),
        "x:0: float32 [2, 2, 2]\n  [[[1.0, 2.0],\n    [3.0, 4.0]],\n   [[5.0, 6.0],\n    [0.1, NaN]]]\n"
    );
    let mut rows = json!(vec![vec![1; 41]; 2]);
    (rows[0][3], rows[1][0], rows[1][40]) = (json!(-7), json!("NaN"), json!(9));
    assert_eq!(
        summary(rows),
        "x:0: float32 [2, 41]\n  min -7.0, mean 1.0, max 9.0, 1 NaN\n  \
         top: 9.0 at [1, 40], 1.0 at [0, 0], 1.0 at [0, 1], 1.0 at [0, 2], 1.0 at [0, 4]\n"
    );
    assert_eq!(summary(json!([[]])), "x:0: float32 [1, 0]\n");
}

#[test]
fn output_files_stay_in_their_folder_and_apart() {
    let scratch = Scratch::new();
    let folder = scratch.path("new/outputs");
    printed(&format!("run {TOOLBOX} --signature odd_names --input 10 --outdir {folder}"));
    let read = |path: PathBuf| {
        let tensor = npy::decode(&fs::read(&path).unwrap()).unwrap();
        (path.file_name().unwrap().display().to_string(), tensor.values::<i32>().unwrap()[0])
    };
    let files: BTreeMap<_, _> =
        fs::read_dir(folder).unwrap().map(|entry| read(entry.unwrap().path())).collect();
    assert_eq!(json!(files), json!({ "_._up.npy": 10, "A.npy": 11, "a-2.npy": 12, "red__31m__.npy": 13 }));
}

#[test]
fn control_characters_in_names_are_escaped() {
    let run = format!("run {TOOLBOX} --signature odd_names --input 10");
    for line in
        [&run, &format!("{run} --json"), &format!("show {TOOLBOX}"), &format!("show {TOOLBOX} --json")]
    {
        let text = printed(line);
        assert!(text.contains(r"red\u001b[31m\u009b\"), "{text}");
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text}");
    }
    assert_eq!(json(&run)["red\x1b[31m\u{9b}\n"], 13);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = command(&format!("show {COLOURS}")).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}

#[test]
fn a_timeout_ends_a_run_that_would_never_end() {
    let mut waiting = command(&format!("run {COLOURS} --input @/dev/stdin --timeout 0.05"));
    let mut child = waiting.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _open = child.stdin.take();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("DeadlineExceeded"));
    assert_eq!(json(&format!("run {DOUBLE} --input 1 --timeout 1e9")), json!({ "z:0": -2.0 }));
}

#[test]
fn a_model_touches_only_the_folders_that_are_allowed() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().display();
    let run =
        format!(r#"run tests/fixtures/state/files.pb --input 'path="{folder}/note"' --input 'other="hi"'"#);
    crate::assert_refused(&format!("{run} --output write --allow-read {folder}"), &["--allow-write"]);
    printed(&format!("{run} --output write --allow-write {folder}"));
    crate::assert_refused(&format!("{run} --output read"), &["--allow-read"]);
    assert_eq!(json(&format!("{run} --output read --allow-read {folder}")), json!({ "read": "hi" }));
}
