//! `ferroflow._native`. What is not on the path of a call is in Python, in `python/ferroflow`.

mod arrays;
mod function;
mod pace;
mod signals;
mod tables;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use ferroflow::{Composites, Device, Error, Fallback, Options};
use pyo3::prelude::*;

use crate::function::Function;

/// The subclass of `ferroflow.Error` for the error's code.
#[cold]
fn raise(error: Error) -> PyErr {
    Python::attach(|py| {
        let arguments = (format!("{:?}", error.code()), error.message());
        let made =
            py.import("ferroflow._errors").and_then(|errors| errors.call_method1("from_code", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// The arguments of `load`, as the attributes of an object.
#[derive(FromPyObject)]
struct Settings {
    tags: Option<Vec<String>>,
    threads: Option<NonZeroUsize>,
    precision: String,
    allow_read: Vec<PathBuf>,
    allow_write: Vec<PathBuf>,
    /// The library, the libraries of custom ops, and the ops that are forced.
    fallback: Option<(Option<PathBuf>, Vec<PathBuf>, Vec<String>)>,
    /// The plugin, the placement and the cache.
    device: Option<(PathBuf, String, Option<PathBuf>)>,
    /// Each a file, or else the name of the text that follows.
    composites: Vec<(PathBuf, Option<String>)>,
}

impl Settings {
    fn options(self) -> ferroflow::Result<Options> {
        let mut options = Options::default();
        (options.tags, options.threads, options.precision) =
            (self.tags, self.threads, self.precision.parse()?);
        (options.allow_read, options.allow_write) = (self.allow_read, self.allow_write);
        if let Some(parts) = self.fallback {
            let fallback = options.fallback.insert(Fallback::default());
            (fallback.library, fallback.op_libraries, fallback.ops) = parts;
        }
        if let Some((plugin, placement, cache)) = self.device {
            let device = options.device.insert(Device::new(plugin));
            (device.placement, device.cache) = (placement.parse()?, cache);
        }
        for (path, text) in self.composites {
            let parse = |text: String| Composites::parse(&text, &path.to_string_lossy());
            options.composites.push(text.map_or_else(|| Composites::read(&path), parse)?);
        }
        Ok(options)
    }
}

/// The inputs and the outputs of one of our ops, each with whether it is a list.
#[pyfunction]
fn op_ports(name: &str) -> Option<[Vec<(&'static str, bool)>; 2]> {
    ferroflow::op_ports(name)
}

#[pyclass(frozen, module = "ferroflow._native")]
struct Model(ferroflow::Model);

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, path: PathBuf, settings: Settings) -> PyResult<Self> {
        py.detach(|| ferroflow::Model::load_with(path, &settings.options()?)).map(Self).map_err(raise)
    }

    fn precision(&self) -> String {
        self.0.precision().to_string()
    }

    fn device_counters(&self) -> Vec<(&'static str, u64)> {
        self.0.device_counters().into_iter().flat_map(|counters| counters.named()).collect()
    }

    fn tags(&self) -> &[String] {
        self.0.tags()
    }

    fn signature_names(&self) -> Vec<&str> {
        self.0.signature_names().collect()
    }

    fn signature(&self, py: Python, name: &str) -> PyResult<Function> {
        let function = self.0.signature(name).map_err(raise)?;
        // A signature's inputs have no order of their own, so a mix-up would go unnoticed.
        let positional = function.inputs().len() == 1;
        Ok(Function::new(py, function, positional))
    }

    fn function(&self, py: Python, feeds: Vec<String>, fetches: Vec<String>) -> PyResult<Function> {
        Ok(Function::new(py, self.0.function(&feeds, &fetches).map_err(raise)?, true))
    }

    fn export(
        &self,
        py: Python,
        stage: &str,
        path: PathBuf,
        signatures: Option<Vec<(String, PyRef<Function>)>>,
    ) -> PyResult<()> {
        let stage = stage.parse().map_err(raise)?;
        let chosen =
            signatures.iter().flatten().map(|(name, function)| (name.as_str(), function.function.clone()));
        let chosen = signatures.is_some().then(|| Vec::from_iter(chosen));
        let export = || match &chosen {
            Some(chosen) => self.0.export_functions(chosen, stage, &path),
            None => self.0.export(stage, &path),
        };
        py.detach(export).map_err(raise)
    }

    /// Returns why each signature was left out.
    fn compile(
        &self,
        py: Python,
        path: PathBuf,
        signatures: Option<Vec<(String, PyRef<Function>)>>,
    ) -> PyResult<Vec<String>> {
        let chosen = signatures.map(|all| {
            Vec::from_iter(all.into_iter().map(|(name, function)| (name, function.function.clone())))
        });
        let compile = || {
            let (mut interface, left_out) =
                if chosen.is_some() { Default::default() } else { self.0.interface()? };
            interface.signatures.extend(chosen.unwrap_or_default());
            self.0
                .compile(&interface, path)
                .map(|()| left_out.iter().map(|error| error.message().into()).collect())
        };
        py.detach(compile).map_err(raise)
    }

    fn save_variables(&self, py: Python, prefix: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save_variables(prefix)).map_err(raise)
    }

    fn restore_variables(&self, py: Python, prefix: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.restore_variables(prefix)).map_err(raise)
    }
}

#[pyfunction]
fn command(py: Python, words: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| cli::main(words))
}

#[pymodule(name = "_native", gil_used = true)]
fn native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(op_ports, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_class::<Model>()?;
    module.add_class::<Function>()?;
    module.add_class::<tables::Plan>()?;
    module.add_class::<function::TensorSpec>()
}
