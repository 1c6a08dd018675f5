//! `compile`, and its files as models. TensorFlow's answers for graphs come from `tests/fixtures/make_tfcompile.py`.

use serde_json::json;

use crate::*;

const GRAPHS: &str = "tests/fixtures/tfcompile";

#[test]
fn a_bundle_is_shown_run_and_timed() {
    let scratch = Scratch::new();
    let file = scratch.path("model.ffb");
    printed(&format!("compile {COLOURS} -o {file}"));
    let [theirs, ours] =
        [COLOURS, &file].map(|model| json(&format!("show {model}"))["signatures"][0].clone());
    assert_eq!((&theirs["inputs"], &theirs["outputs"]), (&ours["inputs"], &ours["outputs"]));
    let (inputs, outputs) = recorded("colours");
    for model in [file.clone(), scratch.path("")] {
        assert_close(&json(&format!("run {model} --input {}", inputs["rgb"])), &outputs);
    }
    let chosen = json(&format!("run {file} --input [[255,140,0]] --output colour"));
    assert_eq!(chosen, json!({ "colour": ["orange"] }));
    printed(&format!("bench {file} --seconds 0.01"));
    printed(&format!("profile {file} --seconds 0.01"));
}

#[test]
fn weights_are_repacked_for_another_instruction_set() {
    let (scratch, (inputs, outputs)) = (Scratch::new(), recorded("wide"));
    let file = scratch.path("model.ffb");
    let compile = format!("compile {TOOLBOX} -o {file}");
    let run = format!("run {file} --signature wide --input {} --json", inputs["x"]);
    for portable in [&compile, &run] {
        let [_, answer] = [&compile, &run].map(|line| {
            let isa = (line == portable).then_some(("FERROFLOW_ISA", "portable"));
            command(line).envs(isa).output().unwrap().stdout
        });
        assert_close(&serde_json::from_slice(&answer).unwrap(), &outputs);
    }
}

#[test]
fn a_config_cuts_a_graph_and_a_checkpoint_fills_its_variables() {
    let scratch = Scratch::new();
    let answers: Value =
        serde_json::from_slice(&fs::read(root().join(GRAPHS).join("answers.json")).unwrap()).unwrap();
    let config = fs::read_to_string(root().join(GRAPHS).join("config.pbtxt")).unwrap();
    let from_windows = format!("\u{feff}{}", config.replace('\n', "\r\n"));
    for (checkpoint, config) in [("v1.ckpt", &config), ("v2.ckpt", &from_windows), ("v2.ckpt.index", &config)]
    {
        let (config, file) = (scratch.file("config.pbtxt", config), scratch.path("model.ffb"));
        printed(&format!(
            "compile {GRAPHS}/graph.pb --config {config} --checkpoint {GRAPHS}/{checkpoint} -o {file}"
        ));
        assert_close(&json(&format!("run {file} --input rows={}", answers["rows"])), &answers["outputs"]);
    }
}

#[test]
fn a_refusal_names_the_cause_and_spares_the_old_file() {
    let scratch = Scratch::new();
    let file = scratch.file("model.ffb", "kept");
    assert_refused(&format!("compile {UNSUPPORTED} -o {file}"), &["Frobnicate", "Transmogrify"]);
    let (feed, fetch) = (r#"feed { id { node_name: "x" } }"#, r#"fetch { id { node_name: "counted" } }"#);
    for (config, cause) in [
        (feed.into(), "no fetch"),
        ("fetch { id { node: 1 } }".into(), "config.pbtxt"),
        (fetch.replace("counted", "countd"), "\"counted\""),
        (fetch.replace("counted", "y"), "not fed"),
        (format!(r#"feed {{ id {{ node_name: "x" }} type: DT_INT32 }} {fetch}"#), "the config says int32"),
        (format!("{feed} {feed} {fetch}"), "two feeds"),
        (format!(r#"{fetch} variable {{ node_name: "x" }}"#), "no variable \"x\""),
        (format!(r#"{fetch} variable {{ node_name: "calls" type: DT_FLOAT }}"#), "is declared float32"),
        (format!(r#"{fetch} variable {{ node_name: "calls" type: DT_INT32 readonly: true }}"#), "writes it"),
    ] {
        let config = scratch.file("config.pbtxt", config);
        let line =
            format!("compile {GRAPHS}/graph.pb --config {config} --checkpoint {GRAPHS}/v2.ckpt -o {file}");
        assert_refused(&line, &[cause]);
    }
    assert_refused(
        &format!("compile {GRAPHS}/graph.pb --fetch y --feed x -o {file}"),
        &["\"bias\"", "--checkpoint"],
    );
    assert_refused(
        &format!("compile {COLOURS} --emit library -o {}", scratch.path("a-b")),
        &["C identifier"],
    );
    assert_refused(&format!("run {file}"), &["not a bundle"]);
    assert_eq!(fs::read(&file).unwrap(), b"kept");
    assert_eq!(scratch.0.path().read_dir().unwrap().count(), 2);
}

#[test]
fn a_models_names_stay_text_in_generated_source() {
    let scratch = Scratch::new();
    let name = r#"a\"); */ @name@ \\\n#error ??/"#;
    let config =
        format!(r#"feed {{ id {{ node_name: "x" }} name: "{name}" }} fetch {{ id {{ node_name: "z" }} }}"#);
    let (config, folder) = (scratch.file("config.pbtxt", config), scratch.path("twice"));
    printed(&format!("compile {DOUBLE} --config {config} --emit library --cpp-class a::B -o {folder}"));
    let header = fs::read_to_string(scratch.path("twice/twice.hpp")).unwrap();
    assert_eq!(
        header.matches(r#""a\042)\073 \052/ \100name\100 \134\012\043error \077\077/""#).count(),
        2,
        "{header}"
    );
    assert!(header.contains("namespace a {") && header.contains("class B final"), "{header}");
}
