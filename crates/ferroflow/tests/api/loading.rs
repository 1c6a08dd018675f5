//! Restore ops, init ops and assets.

use std::fs;

use ferroflow::{Code, Model, Options, Tensor};
use serde_json::Value;
use walkdir::WalkDir;

use crate::{call, fixture, load, refused, text};

fn answers() -> Value {
    serde_json::from_slice(&fs::read(fixture("state/answers.json")).unwrap()).unwrap()
}

fn elements(tensor: &Tensor) -> Vec<Value> {
    let json = formats::json::from_tensor(&tensor.clone().reshape(&[tensor.len()]).unwrap()).unwrap();
    json.as_array().unwrap().clone()
}

fn fetch(model: &Model, tensor: &str) -> ferroflow::Result<Tensor> {
    Ok(model.function(&[""; 0], &[tensor])?.call(&[])?.remove(0))
}

#[test]
fn tf1_variables_are_as_tensorflow_loads_them() {
    for name in ["formats/tf1", "formats/tf1_text"] {
        let loaded = fs::read(fixture(&format!("{name}.variables.pb"))).unwrap();
        let (loaded, model) = (formats::predict::decode_request(loaded).unwrap().inputs, load(name));
        assert_eq!(loaded.len(), 5);
        for (name, value) in loaded {
            let read =
                fetch(&model, &format!("{name}/Read/ReadVariableOp")).or_else(|_| fetch(&model, &name));
            assert_eq!(read.unwrap(), value, "{name}");
        }
        // The init op adds one to the checkpoint's 1.
        assert_eq!(fetch(&model, "steps").unwrap(), Tensor::scalar(2.0_f32));
        refused(fetch(&model, "unset"), Code::FailedPrecondition, "variable \"unset\" has no value");
    }
}

#[test]
fn the_init_op_sees_the_checkpoint_however_late_it_runs() {
    let (model, answers) = (load("state/legacy"), &answers()["legacy"]);
    for signature in ["bump", "derived", "table", "note"] {
        assert_eq!(elements(&call(&model, signature, &[]).unwrap()), [answers[signature].clone()]);
    }
}

#[test]
fn an_unsupported_op_in_the_init_op_stops_only_what_needs_it() {
    let model = load("state/legacy");
    let unsupported = |name| model.signature(name).unwrap().unsupported().unwrap();
    assert_eq!(Vec::from_iter(unsupported("foreign").iter().map(|found| &*found.op)), ["PyFunc"]);
    refused(call(&model, "foreign", &[]), Code::Unimplemented, "PyFunc");
    assert_eq!(unsupported("derived"), []);
    call(&model, "derived", &[]).unwrap();
}

#[test]
fn a_model_outlives_its_folder() {
    let (source, copy) = (fixture("state/shop"), tempfile::tempdir().unwrap());
    for entry in WalkDir::new(&source).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let target = copy.path().join(entry.path().strip_prefix(&source).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(entry.path(), target).unwrap();
    }
    let model = Model::load(copy.path()).unwrap();
    fs::remove_dir_all(copy.path().join("variables")).unwrap();
    refused(call(&Model::load(copy.path()).unwrap(), "total", &[]), Code::NotFound, "index is missing");
    copy.close().unwrap();
    assert_eq!(call(&model, "price", &[text("plum")]).unwrap(), Tensor::scalar(2.0_f32));
    assert_eq!(call(&model, "deliver", &[text("pear")]).unwrap(), Tensor::scalar(17_i64));
}

#[test]
fn vocabulary_files_are_read_as_tensorflow_reads_them() {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), Options::default());
    options.allow_read.push(folder.path().into());
    let model = Model::load_with(fixture("state/vocabularies.pb"), &options).unwrap();
    for (index, case) in answers()["vocabularies"].as_array().unwrap().iter().enumerate() {
        let path = folder.path().join("words");
        fs::write(&path, case["text"].as_str().unwrap()).unwrap();
        let export = model.function(&["path"], &[0, 1].map(|port| format!("t{index}:{port}"))).unwrap();
        match export.call(&[text(&path)]) {
            Ok(columns) => {
                let entries = elements(&columns[0]).into_iter().zip(elements(&columns[1]));
                let (entries, expected) = (Vec::from_iter(entries), case["entries"].as_array().unwrap());
                let is_expected = |(key, value)| expected.contains(&Value::Array(vec![key, value]));
                assert!(entries.len() == expected.len() && entries.into_iter().all(is_expected), "{case}");
            }
            Err(error) => assert_eq!(case["code"], error.code() as i32, "{case}: {error}"),
        }
    }
}
