//! The readers, on files that `tests/fixtures/make_formats.py` had TensorFlow and NumPy write.

mod checkpoints;
mod json;
mod models;
mod tensors;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use ferroflow_formats::proto::TensorProto;
use ferroflow_formats::proto::serving::PredictResponse;
use prost::Message;
use tempfile::TempDir;
use tensor::Result;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/formats").join(name)
}

fn read(name: &str) -> Vec<u8> {
    fs::read(fixture(name)).unwrap()
}

/// What TensorFlow read, each tensor as its plain bytes or strings.
fn expected(name: &str) -> BTreeMap<String, TensorProto> {
    PredictResponse::decode(&read(name)[..]).unwrap().outputs
}

fn copy(from: &Path, to: &Path) {
    if from.is_file() {
        fs::copy(from, to).unwrap();
        return;
    }
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        copy(&entry.path(), &to.join(entry.file_name()));
    }
}

fn scratch_copy(name: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    copy(&fixture(name), folder.path());
    folder
}

/// The bytes cut short, and with one of them changed, at about `places` places.
fn damaged(bytes: &[u8], places: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.len()).step_by(bytes.len().div_ceil(places)).flat_map(|index| {
        let mut changed = bytes.to_vec();
        changed[index] ^= 1 << (index % 8);
        [bytes[..index].to_vec(), changed]
    })
}

#[track_caller]
fn refused<T: Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
