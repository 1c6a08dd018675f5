//! The public API, on the models that the scripts in `tests/fixtures` write.

mod bundles;
mod calls;
mod custom;
mod files;
mod loading;
mod stages;
mod state;
mod tflite;

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use ferroflow::{Code, Model, Result, Tensor};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

fn load(name: &str) -> Model {
    Model::load(fixture(name)).unwrap()
}

fn text(text: impl AsRef<Path>) -> Tensor {
    Tensor::from_strings(&[], [text.as_ref().to_str().unwrap()]).unwrap()
}

/// A signature's output `y`.
fn call(model: &Model, signature: &str, inputs: &[Tensor]) -> Result<Tensor> {
    Ok(model.signature(signature)?.call(inputs)?.pop().unwrap())
}

#[track_caller]
fn refused(result: Result<impl Debug>, code: Code, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.code() == code && error.message().contains(cause), "{error}");
}
