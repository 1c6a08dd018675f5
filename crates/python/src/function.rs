//! Calling a function of a model.

use std::time::Duration;

use ferroflow::{Result, Tensor};
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyString, PyTuple};
use smallvec::SmallVec;
use tensor::{DType, ensure, error};

use crate::pace::Pace;
use crate::{arrays, raise, signals};

type Arguments = SmallVec<[Tensor; 4]>;

/// A signature, or another cut of a model's graph. Call it with arrays, and get a dict of arrays.
#[pyclass(frozen, module = "ferroflow")]
pub struct Function {
    pub function: ferroflow::Function,
    /// Python keeps a string's hash, so these are looked up and stored without hashing.
    input_keys: Vec<Py<PyString>>,
    output_keys: Vec<Py<PyString>>,
    /// Whether inputs may be given by position.
    positional: bool,
    pace: Pace,
}

impl Function {
    pub fn new(py: Python, function: ferroflow::Function, positional: bool) -> Self {
        let keys = |specs: &[ferroflow::TensorSpec]| {
            specs.iter().map(|spec| PyString::intern(py, &spec.name).unbind()).collect()
        };
        let (input_keys, output_keys) = (keys(function.inputs()), keys(function.outputs()));
        Self { function, input_keys, output_keys, positional, pace: Pace::default() }
    }

    #[inline]
    fn argument(&self, index: usize, value: &Bound<PyAny>) -> PyResult<Tensor> {
        let spec = &self.function.inputs()[index];
        // The call refuses an input of no known type, and says why.
        let Some(dtype) = spec.dtype else { return Ok(Tensor::default()) };
        let mut tensor = arrays::to_tensor(value, dtype)?;
        // One string or one column stands for as many axes as the input has, since neither can spell them.
        if let (Ok(own), Some(dims)) = (&tensor, spec.shape.dims())
            && own.rank() < dims.len()
            && !arrays::is_array(value)
            && (own.rank() == 0 && dtype == DType::String
                || own.rank() == 1 && dims[1..].iter().all(|&size| size == Some(1)))
        {
            tensor = own.clone().reshape(&[own.shape(), &vec![1; dims.len() - own.rank()]].concat());
        }
        tensor.map_err(|error| raise(error.at(format_args!("input {:?}", spec.name))))
    }

    /// The usual calls: every input by keyword, or every input by position. Gives false for any other.
    #[inline]
    fn bind_plainly(
        &self,
        args: &Bound<PyTuple>,
        keywords: Option<&Bound<PyDict>>,
        bound: &mut Arguments,
    ) -> PyResult<bool> {
        let count = self.input_keys.len();
        match keywords {
            Some(keywords) if keywords.len() == count && args.is_empty() => {
                for (index, key) in self.input_keys.iter().enumerate() {
                    let Some(value) = keywords.get_item(key)? else { return Ok(false) };
                    bound.push(self.argument(index, &value)?);
                }
            }
            None if self.positional && args.len() == count => {
                for (index, value) in args.iter_borrowed().enumerate() {
                    if !arrays::is_array(&value) {
                        return Ok(false);
                    }
                    bound.push(self.argument(index, &value)?);
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Any mix of positions, mappings and keywords, with defaults for the rest.
    fn bind(&self, args: &Bound<PyTuple>, keywords: Option<&Bound<PyDict>>) -> PyResult<Arguments> {
        let mut given = vec![None; self.input_keys.len()];
        let mut give = |index: Result<usize>, value: &Bound<PyAny>| {
            let index = index.map_err(raise)?;
            if given[index].replace(self.argument(index, value)?).is_some() {
                let name = &self.function.inputs()[index].name;
                return Err(raise(error!(InvalidArgument, "input {name:?} is given twice")));
            }
            Ok(())
        };
        for (position, value) in
            args.iter().chain(keywords.map(|keywords| keywords.as_any().clone())).enumerate()
        {
            let is_table = !arrays::is_array(&value) && value.hasattr("columns")?;
            let value = match is_table {
                true => args
                    .py()
                    .import("ferroflow._inputs")?
                    .call_method1("by_columns", (value, &self.input_keys))?,
                false => value,
            };
            if let Ok(mapping) = value.cast::<PyMapping>() {
                for item in mapping.items()? {
                    let (name, value): (Bound<PyAny>, Bound<PyAny>) = item.extract()?;
                    give(self.function.input_index(&name.to_string()), &value)?;
                }
            } else {
                give(self.check_position(position), &value)?;
            }
        }
        Ok(self.function.complete(given).map_err(raise)?.into())
    }

    fn check_position(&self, position: usize) -> Result<usize> {
        let names: Vec<_> = self.function.inputs().iter().map(|spec| &spec.name).collect();
        ensure!(position < names.len(), "too many inputs; the inputs are {names:?}");
        ensure!(self.positional, "a signature takes its inputs by name; they are {names:?}");
        Ok(position)
    }
}

#[pymethods]
impl Function {
    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, mut inputs) = (args.py(), Arguments::new());
        if !self.bind_plainly(args, keywords, &mut inputs)? {
            inputs = self.bind(args, keywords)?;
        }
        let size = inputs.iter().map(size_of_input).sum();
        let outputs = self
            .pace
            .run(py, size, || signals::watch(|interrupt| self.function.call_until(&inputs, interrupt)))?;
        let results = PyDict::new(py);
        for (key, tensor) in self.output_keys.iter().zip(outputs) {
            results.set_item(key, arrays::from_tensor(py, tensor)?)?;
        }
        Ok(results)
    }

    /// The inputs by name.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        by_name(py, self.function.inputs())
    }

    /// The outputs by name.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        by_name(py, self.function.outputs())
    }

    /// The function that computes only these outputs.
    #[pyo3(signature = (*outputs))]
    fn select(&self, py: Python, outputs: Vec<String>) -> PyResult<Self> {
        Ok(Self::new(py, self.function.select(&outputs).map_err(raise)?, self.positional))
    }

    /// The same function, whose calls fail if a loop is still running after so many seconds.
    fn with_timeout(&self, py: Python, seconds: f64) -> PyResult<Self> {
        let invalid = |_| raise(error!(InvalidArgument, "a timeout cannot be {seconds} seconds"));
        let timeout = Duration::try_from_secs_f64(seconds).map_err(invalid)?;
        Ok(Self::new(py, self.function.with_timeout(timeout), self.positional))
    }

    /// Compiles now, so that the first call is fast.
    fn prepare(&self, py: Python) -> PyResult<()> {
        py.detach(|| self.function.prepare()).map_err(raise)
    }

    fn __repr__(&self) -> String {
        format!("<ferroflow.Function {:?}>", self.function)
    }
}

fn size_of_input(tensor: &Tensor) -> usize {
    let text = (tensor.dtype() == DType::String)
        .then(|| tensor.strings().into_iter().flatten().map(<[u8]>::len).sum());
    tensor.len() + text.unwrap_or(0)
}

fn by_name<'py>(py: Python<'py>, specs: &[ferroflow::TensorSpec]) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    specs.iter().try_for_each(|spec| dict.set_item(&spec.name, TensorSpec(spec.clone())))?;
    Ok(dict)
}

/// An input or an output, as the model declares it.
#[pyclass(frozen, module = "ferroflow")]
pub struct TensorSpec(ferroflow::TensorSpec);

#[pymethods]
impl TensorSpec {
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// The type of its arrays, which is `object` for strings. None where the model does not tell.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyArrayDescr>> {
        arrays::descriptor(py, self.0.dtype?)
    }

    /// An open dimension is None, and so is a shape of unknown rank.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.0.shape.dims().map(|dims| PyTuple::new(py, dims)).transpose()
    }

    fn __repr__(&self) -> String {
        format!("<ferroflow.TensorSpec {}>", self.0)
    }
}
