use formats::proto::serving::{ReloadConfigRequest, ReloadConfigResponse};
use formats::{proto, reflect};

use super::*;

const DATA: &str = "variables/variables.data-00000-of-00001";

/// Each model is given as its name, its base path and any further fields.
fn config(models: &[(&str, &str, &str)]) -> String {
    let entry = |(name, path, more): &(&str, &str, &str)| {
        format!("config {{ name: {name:?} base_path: {path:?} model_platform: \"tensorflow\" {more} }}")
    };
    format!("model_config_list {{ {} }}", String::from_iter(models.iter().map(entry)))
}

fn reload(server: &Server, models: &[(&str, &str, &str)]) -> Result<ReloadConfigResponse, Refusal> {
    let binary = reflect::from_text(
        config(models).into(),
        &reflect::built_in("tensorflow.serving.ModelServerConfig").unwrap(),
    );
    let metric_names = vec!["/tensorflow/cc/saved_model/load_attempt_count".into()];
    let request =
        ReloadConfigRequest { config: Some(proto::decode(binary.unwrap(), "config").unwrap()), metric_names };
    server.call("/tensorflow.serving.ModelService/HandleReloadConfigRequest", &request)
}

#[test]
fn the_newest_version_serves_and_deleting_it_rolls_back() {
    let scratch = Scratch::new();
    publish(&scratch, "m/007", 1);
    let server = Server::start(&scratch.path("m"));
    publish(&scratch, "m/10", 2);
    eventually(|| server.answering("m").unwrap() == 2 && server.states("m") == "10 AVAILABLE OK, 7 END OK");

    fs::rename(scratch.path("m/10"), scratch.path("m/withdrawn")).unwrap();
    eventually(|| server.answering("m").unwrap() == 1 && server.states("m") == "10 END OK, 7 AVAILABLE OK");

    fs::rename(scratch.path("m"), scratch.path("away")).unwrap();
    eventually(|| server.log().contains("cannot look for versions"));
    assert_eq!(server.answering("m"), Some(1));
    fs::create_dir(scratch.path("m")).unwrap();
    eventually(|| server.states("m") == "10 END OK, 7 END OK");
    assert_eq!((server.answering("m"), server.get("/readyz").0), (None, 503));
}

#[test]
fn a_half_copied_version_waits_for_its_files() {
    let scratch = Scratch::new();
    publish(&scratch, "m/1", 1);
    publish(&scratch, "whole", 2);
    let server = Server::start(&format!("{} --max_num_load_retries=0", scratch.path("m")));
    let bytes = |file: &str| fs::read(scratch.path(&format!("whole/{file}"))).unwrap();
    for (file, length, state) in [
        ("saved_model.pb", 1000, "DATA_LOSS"),
        ("saved_model.pb", usize::MAX, "NOT_FOUND"),
        ("variables/variables.index", usize::MAX, "NOT_FOUND"),
        (DATA, 2, "DATA_LOSS"),
    ] {
        scratch.file(&format!("m/2/{file}"), Vec::from_iter(bytes(file).into_iter().take(length)));
        eventually(|| {
            server.answering("m").unwrap() == 1
                && server.states("m") == format!("2 END {state}, 1 AVAILABLE OK")
        });
    }
    // A server that starts now serves the same.
    assert_eq!(Server::start(&scratch.path("m")).answering("m"), Some(1));
    scratch.file(&format!("m/2/{DATA}"), bytes(DATA));
    eventually(|| server.answering("m").unwrap() == 2);
}

#[test]
fn a_version_outlives_its_files() {
    let scratch = Scratch::new();
    install("tests/fixtures/interfaces/toolbox", &scratch.path("toolbox"));
    install("tests/fixtures/state/shop", &scratch.path("shop"));
    let servers = ["toolbox", "shop"].map(|name| Server::start(&scratch.path(name)));
    let entries =
        ["toolbox", "shop"].into_iter().flat_map(|name| WalkDir::new(scratch.path(name))).map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).for_each(|file| fs::write(file.path(), "").unwrap());

    // Another rank makes it compile anew.
    let (inputs, outputs) = crate::recorded("lookup");
    let inputs = json!({ "ids": [inputs["ids"]], "scale": inputs["scale"] });
    let answer =
        servers[0].answer("toolbox:predict", json!({ "signature_name": "lookup", "inputs": inputs }));
    crate::assert_close(&answer["outputs"]["rows"][0], &outputs["rows"]);
    assert_eq!(
        servers[1].answer("shop:predict", r#"{"signature_name": "price", "inputs": "plum"}"#)["outputs"],
        2.0
    );
}

#[test]
fn warmup_runs_before_a_version_goes_live() {
    let (scratch, warmup) = (Scratch::new(), fs::read(root().join(FIXTURE).join("warmup")).unwrap());
    let publish_with = |version: u32, records: &[u8]| {
        scratch.file(&format!("m/{version}.draft/assets.extra/tf_serving_warmup_requests"), records);
        publish(&scratch, &format!("m/{version}"), 1);
    };
    publish_with(1, &warmup);
    let count = |server: &Server| {
        server.answer("m:predict", r#"{"signature_name": "count", "inputs": [0]}"#)["outputs"][0].clone()
    };
    assert_eq!(count(&Server::start(&format!("{} --enable_model_warmup=false", scratch.path("m")))), 1);
    let server = Server::start(&format!(
        "{} --num_request_iterations_for_warmup=3 --max_num_load_retries=0",
        scratch.path("m")
    ));
    assert_eq!(count(&server), 7);

    publish_with(2, &warmup[..warmup.len() - 1]);
    eventually(|| server.states("m") == "2 END DATA_LOSS, 1 AVAILABLE OK");
    publish_with(3, &warmup.repeat(251));
    eventually(|| server.states("m").starts_with("3 END INVALID_ARGUMENT"));
}

#[test]
fn a_reload_sets_policies_and_labels_or_changes_nothing() {
    let scratch = Scratch::new();
    [("a/1", 1), ("a/2", 2), ("extra/b/5", 2), ("outside/1", 1)]
        .into_iter()
        .for_each(|(path, version)| publish(&scratch, path, version));
    let [a, b] = ["a", "extra/b"].map(|path| scratch.path(path));
    let file = scratch.file("config", config(&[("a", &a, "model_version_policy { all {} }")]));
    let server = Server::start(&format!(
        "--model_config_file={file} --reload_root={} --max_num_load_retries=0",
        scratch.path("extra")
    ));
    assert_eq!(["a", "a/versions/1"].map(|model| server.answering(model)), [Some(2), Some(1)]);

    let pinned =
        r#"model_version_policy { specific { versions: [1, 9] } } version_labels { key: "stable" value: 1 }"#;
    let response = reload(&server, &[("a", &a, pinned), ("b", &b, "")]).unwrap();
    assert_eq!((server.answering("b"), response.metric[0].int64_value_increase), (Some(2), Some(1)));
    eventually(|| server.states("a") == "2 END OK, 1 AVAILABLE OK");

    std::os::unix::fs::symlink(scratch.path("outside"), scratch.path("extra/link")).unwrap();
    for (models, code, cause) in [
        (&[("c", &*scratch.path("outside"), "")][..], 7, "is not under a base path"),
        (&[("c", &scratch.path("extra/link"), "")], 7, "is not under a base path"),
        (&[("c", &scratch.path("extra/absent/../../outside"), "")], 7, "is not under a base path"),
        (&[("c", &format!("{a}b"), "")], 7, "is not under a base path"),
        (&[("c", "a", "")], 3, "absolute path or URI"),
        (&[("c", &a, ""), ("c", &a, "")], 3, "multiple times"),
        (&[("c", &a, "model_type: TENSORFLOW")], 3, "Illegal setting both"),
        (&[("c", &a, "logging_config { sampling_config { sampling_rate: 1 } }")], 3, "logging_config"),
        (&[("a", &a, r#"version_labels { key: "new" value: 2 }"#)], 9, "not currently available"),
    ] {
        assert_refusal(reload(&server, models).unwrap_err(), code, cause);
    }
    assert_eq!(["a/labels/stable", "b"].map(|model| server.answering(model)), [Some(1), Some(2)]);

    scratch.file("extra/broken/1/saved_model.pb", "no model");
    let outcome = reload(&server, &[("a", &a, pinned), ("c", &scratch.path("extra/broken"), "")]);
    assert_refusal(outcome.unwrap_err(), 2, "model c did not become available");
    eventually(|| server.states("b") == "5 END OK");
    reload(&server, &[("b", &b, "")]).unwrap();
    assert_eq!(server.answering("b"), Some(2));
}

#[test]
fn a_polled_config_is_followed_while_it_is_valid() {
    let scratch = Scratch::new();
    publish(&scratch, "a/1", 1);
    let (a, labelled) = (scratch.path("a"), r#"version_labels { key: "stable" value: 1 }"#);
    let file = scratch.file("config", config(&[("a", &a, labelled), ("late", &scratch.path("late"), "")]));
    let flags = "--model_config_file_poll_wait_seconds=1 --allow_version_labels_for_unavailable_models --allow_partial_start";
    let server = Server::start(&format!("--model_config_file={file} {flags}"));
    assert_eq!(["a/labels/stable", "late"].map(|model| server.answering(model)), [Some(1), None]);
    publish(&scratch, "late/1", 2);
    eventually(|| server.answering("late") == Some(2));

    scratch.file("config", "");
    eventually(|| server.log().contains("the models stay as they are"));
    assert_eq!(server.answering("a"), Some(1));
    scratch.file("config", config(&[("b", &a, "")]));
    eventually(|| ["a", "b"].map(|model| server.answering(model)) == [None, Some(1)]);
}

#[test]
fn a_bundle_is_served_alone_or_as_a_version() {
    let scratch = Scratch::new();
    let bundle = scratch.path("m.ffb");
    crate::printed(&format!("compile {FIXTURE}/2 -o {bundle}"));
    assert_eq!(Server::start(&bundle).answering("m"), Some(2));

    publish(&scratch, "m/1", 1);
    let (server, whole) = (Server::start(&scratch.path("m")), fs::read(&bundle).unwrap());
    let (path, metadata) =
        ("/v1/models/m/metadata", |text: &str| text.split_once("signature_def").unwrap().1.len());
    let before = metadata(&server.get(path).1);
    scratch.file("m/2/model.ffb", &whole[..whole.len() / 2]);
    eventually(|| server.log().contains("truncated"));
    assert_eq!(server.answering("m"), Some(1));
    scratch.file("m/3/model.ffb", &whole);
    eventually(|| server.answering("m") == Some(2));
    assert_eq!(metadata(&server.get(path).1), before);
}
