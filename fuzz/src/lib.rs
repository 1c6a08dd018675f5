//! What the targets share. An error is always a fine outcome; a panic, a hang or a huge allocation is not.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, process};

use ferroflow::{DType, Function, Model, Options, Result, Tensor, TensorSpec};

/// Between the two files of an input. `seeds.py` has it too.
const SEPARATOR: &[u8] = b"\n--8<--\n";
const MAX_TENSOR_BYTES: usize = 32 << 20;

pub fn parts(bytes: &[u8]) -> (&[u8], &[u8]) {
    memchr::memmem::find(bytes, SEPARATOR)
        .map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + SEPARATOR.len()..]))
}

pub fn saved(name: &str, bytes: &[u8]) -> PathBuf {
    tensor::memory::set_limit(MAX_TENSOR_BYTES);
    let path = env::temp_dir().join(format!("ferroflow-fuzz-{}-{name}", process::id()));
    fs::write(&path, bytes).expect("room for a file");
    path
}

pub fn load(name: &str, bytes: &[u8]) -> Result<Model> {
    let mut options = Options::default();
    options.threads = Some(std::num::NonZeroUsize::MIN);
    Model::load_with(saved(name, bytes), &options)
}

pub fn fixture() -> Model {
    tensor::memory::set_limit(MAX_TENSOR_BYTES);
    Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/serving/1")).expect("the fixture")
}

pub fn hurried(function: Function) -> Function {
    function.with_timeout(Duration::from_millis(50))
}

pub fn run_on_zeros(model: &Model) -> Result<()> {
    let zeros = |spec: &TensorSpec| {
        let shape =
            Vec::from_iter(spec.shape.dims().unwrap_or_default().iter().map(|size| size.unwrap_or(2)));
        Tensor::zeros(spec.dtype.unwrap_or(DType::F32), &shape)
    };
    model.signature_names().try_for_each(|name| {
        let function = hurried(model.signature(name)?);
        function.call(&function.inputs().iter().map(zeros).collect::<Result<Vec<_>>>()?).map(drop)
    })
}
