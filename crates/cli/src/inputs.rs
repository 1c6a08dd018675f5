//! Inputs as they are given on the command line.

use std::convert::Infallible;
use std::fs::File;
use std::io::Read;
use std::num::ParseIntError;
use std::path::Path;

use ferroflow::{DType, Error, Function, Model, Result, Tensor, TensorSpec};
use formats::{json, npy};
use tensor::{PartialShape, bail, ensure, error};

pub const MAX_FILE_BYTES: u64 = 8 << 30;

/// `NAME=VALUE`, or a bare `VALUE` for a function's only input.
#[derive(Clone)]
pub struct Named<T> {
    pub name: Option<String>,
    pub value: T,
}

impl Named<String> {
    pub fn parse(text: &str) -> Result<Self, Infallible> {
        Ok(match text.split_once('=').filter(|_| !text.starts_with(['[', '{', '"', '@'])) {
            Some((name, value)) => Self { name: Some(name.trim().into()), value: value.into() },
            None => Self { name: None, value: text.into() },
        })
    }
}

impl Named<PartialShape> {
    /// Sizes such as `1x224` or `[1, 224]`, of which a `?` stays open.
    pub fn shape(text: &str) -> Result<Self, ParseIntError> {
        let Ok(Named { name, value }) = Named::parse(text);
        let sizes = value.split([',', 'x', ' ', '[', ']']).filter(|size| !size.is_empty());
        let sizes = sizes.map(|size| (size != "?").then(|| size.parse()).transpose());
        Ok(Self { name, value: sizes.collect::<Result<_, _>>()? })
    }
}

impl<T> Named<T> {
    pub fn spec<'a>(&self, function: &'a Function) -> Result<&'a TensorSpec> {
        match (&self.name, function.inputs()) {
            (Some(name), specs) => Ok(&specs[function.input_index(name)?]),
            (None, [only]) => Ok(only),
            (None, specs) => {
                let names: Vec<_> = specs.iter().map(|spec| &spec.name).collect();
                bail!("give each input as NAME=VALUE; the inputs are {names:?}")
            }
        }
    }
}

/// The tensors to feed in a model without signatures: those named, or else its placeholders.
pub fn feeds<'a>(model: &Model, names: impl IntoIterator<Item = &'a Option<String>>) -> Vec<String> {
    let named: Option<Vec<_>> = names.into_iter().cloned().collect();
    named.filter(|names| !names.is_empty()).unwrap_or_else(|| model.placeholders())
}

pub fn dtype_of(spec: &TensorSpec) -> Result<DType> {
    spec.dtype.ok_or_else(|| error!(Unimplemented, "the type of input {:?} is not known", spec.name))
}

/// Reads each input as the type that `function` takes.
pub fn read_all(function: &Function, inputs: &[Named<String>]) -> Result<Vec<(String, Tensor)>> {
    let mut tensors: Vec<(String, Tensor)> = Vec::new();
    for input in inputs {
        let spec @ TensorSpec { name, shape, .. } = input.spec(function)?;
        ensure!(tensors.iter().all(|(earlier, _)| earlier != name), "input {name:?} is given twice");
        let dtype = dtype_of(spec)?;
        let tensor = read(&input.value, dtype, shape.dims().map_or(0, <[_]>::len));
        let tensor = tensor.map_err(|error| error.at(format_args!("input {name:?} ({dtype} {shape})")))?;
        tensors.push((name.clone(), tensor));
    }
    Ok(tensors)
}

fn read(text: &str, dtype: DType, rank: usize) -> Result<Tensor> {
    // Bare text has no way to spell a shape, so it takes the declared rank.
    let one_string = |bytes: &[u8]| Tensor::from_strings(&vec![1; rank], [bytes]);
    let from_json = |bytes: &[u8]| json::to_tensor(&json::parse(bytes)?, dtype);
    let Some(path) = text.strip_prefix('@').map(Path::new) else {
        if dtype == DType::String && !text.trim_start().starts_with(['[', '{', '"']) {
            return one_string(text.as_bytes());
        }
        ensure!(
            !Path::new(text).is_file() || from_json(text.as_bytes()).is_ok(),
            "to read a file, write @{text}"
        );
        return from_json(text.as_bytes());
    };
    let bytes = read_file(path)?;
    let is = |kind: &str| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(kind));
    let tensor = if is("npy") || is("npz") || bytes.starts_with(npy::MAGIC) {
        npy::decode(&bytes).and_then(|tensor| formats::convert(tensor, dtype))
    } else if is("json") {
        from_json(&bytes)
    } else if dtype == DType::String {
        one_string(&bytes)
    } else {
        // A pipe has no extension.
        from_json(&bytes).map_err(|error| error.at("numbers are read from .npy or JSON"))
    };
    tensor.map_err(|error| error.at(path.display()))
}

/// Reads a file or a pipe.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let size = read.map_err(|cause| Error::io(path, cause))? as u64;
    ensure!(size <= MAX_FILE_BYTES, ResourceExhausted, "{}: the file is over 8 GiB", path.display());
    Ok(bytes)
}
