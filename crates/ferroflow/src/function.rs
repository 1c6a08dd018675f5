use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use compiler::export::Entry;
use compiler::import::{Cut, Feed, Unsupported};
use formats::TensorInfo;
use runtime::{Interrupt, Recorder};
use tensor::{DType, Error, PartialShape, Result, Tensor, bail, ensure, error};

use crate::plans::{Guard, Plans, guard_for};
use crate::quoted;
use crate::source::Source;

/// An input or an output, as the model declares it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorSpec {
    pub name: String,
    /// `None` where the model does not tell, or the type is not supported.
    pub dtype: Option<DType>,
    /// Like TensorFlow, Ferroflow takes any shape that the model's ops do.
    pub shape: PartialShape,
    /// The value of an input that a call leaves out.
    pub default: Option<Tensor>,
    pub(crate) tensor: String,
}

/// As in `images: float32 [?, 224, 224, 3]`.
impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {} {}", self.name, self.dtype.map_or("?", DType::name), self.shape)
    }
}

impl TensorSpec {
    /// The graph's tensor, such as `x:0`.
    pub fn tensor(&self) -> &str {
        &self.tensor
    }

    /// An input as the declared type, which it must have unless it holds the integers of a quantized one.
    fn admit(&self, input: &Tensor) -> Result<Tensor> {
        let (dtype, given) = (self.feed_type()?, input.dtype());
        ensure!(
            given == dtype || given == dtype.storage(),
            "input {:?} must be {dtype}, got {given}",
            self.name
        );
        formats::convert(input.clone(), dtype)
    }

    fn feed_type(&self) -> Result<DType> {
        self.dtype
            .ok_or_else(|| error!(Unimplemented, "input {:?} has a type that is not supported", self.name))
    }
}

/// A signature, or any other cut of a model's graph. It is compiled when it is first called.
#[derive(Clone)]
pub struct Function {
    inner: Arc<Inner>,
    timeout: Option<Duration>,
}

struct Inner {
    source: Arc<Source>,
    inputs: Vec<TensorSpec>,
    outputs: Vec<TensorSpec>,
    /// In a module, the function that it is, and in a bundle the signature.
    target: Option<String>,
    plans: Plans,
}

impl Function {
    pub(crate) fn new(
        source: Arc<Source>,
        inputs: Vec<TensorSpec>,
        outputs: Vec<TensorSpec>,
        target: Option<String>,
    ) -> Self {
        Self {
            inner: Arc::new(Inner { source, inputs, outputs, target, plans: Plans::default() }),
            timeout: None,
        }
    }

    pub(crate) fn source(&self) -> &Source {
        &self.inner.source
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inner, &other.inner)
    }

    pub fn inputs(&self) -> &[TensorSpec] {
        &self.inner.inputs
    }

    pub fn outputs(&self) -> &[TensorSpec] {
        &self.inner.outputs
    }

    /// The place of an input in [`Self::inputs`].
    pub fn input_index(&self, name: &str) -> Result<usize> {
        position(self.inputs(), name, "input")
    }

    /// The function that computes only these outputs.
    pub fn select(&self, outputs: &[impl AsRef<str>]) -> Result<Self> {
        let spec = |name: &str| Ok(self.outputs()[position(self.outputs(), name, "output")?].clone());
        let outputs = outputs.iter().map(|name| spec(name.as_ref())).collect::<Result<_>>()?;
        Ok(Self {
            timeout: self.timeout,
            ..Self::new(
                self.inner.source.clone(),
                self.inner.inputs.clone(),
                outputs,
                self.inner.target.clone(),
            )
        })
    }

    /// The same function, compiled once for both, whose calls fail if a loop is still running after `timeout`.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { inner: self.inner.clone(), timeout: Some(timeout) }
    }

    /// Every op that the function or the loading of its tables and variables needs, and Ferroflow lacks.
    pub fn unsupported(&self) -> Result<Vec<Unsupported>> {
        self.inner.source.unsupported(&self.declared_cut()?)
    }

    /// The ops that TensorFlow runs, through [`Options::fallback`](crate::Options::fallback).
    pub fn delegated(&self) -> Result<Vec<Unsupported>> {
        self.inner.source.foreign_ops(&self.declared_cut()?).map(|[delegated, _]| delegated)
    }

    pub(crate) fn declared_cut(&self) -> Result<Cut> {
        self.cut(&self.declared_shapes())
    }

    /// Compiles for the declared shapes now, so that the first call is fast. An input of unknown rank leaves
    /// that to the first call.
    pub fn prepare(&self) -> Result<()> {
        let shapes = self.declared_shapes();
        if shapes.iter().all(|shape| shape.dims().is_some()) {
            self.add_plan(shapes)
        } else {
            let cut = self.cut(&shapes)?;
            self.inner.source.import(&cut).and_then(|_| self.inner.source.load_for(&cut))
        }
    }

    /// Compiles now for the shapes that `other`, the same function of another version of the model, has met.
    pub fn prepare_like(&self, other: &Self) -> Result<()> {
        let is_alike = self.inputs().len() == other.inputs().len()
            && self.inputs().iter().zip(other.inputs()).all(|(a, b)| a.name == b.name && a.shape == b.shape);
        other.inner.plans.guards().into_iter().filter(|_| is_alike).try_for_each(|guard| self.add_plan(guard))
    }

    /// Whether it is known to write no variable, which it is only once it has been compiled.
    pub fn is_read_only(&self) -> bool {
        self.inner.plans.are_read_only()
    }

    pub(crate) fn read_resources(&self) -> Result<()> {
        self.declared_cut().map_or(Ok(()), |cut| self.inner.source.read_resources(&cut))
    }

    /// Runs the function on inputs by name.
    pub fn run(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor)>,
    ) -> Result<BTreeMap<String, Tensor>> {
        let mut given = vec![None; self.inputs().len()];
        for (name, tensor) in inputs {
            let name = name.as_ref();
            ensure!(
                given[self.input_index(name)?].replace(tensor).is_none(),
                "input {name:?} is given twice"
            );
        }
        let outputs = self.call(&self.complete(given)?)?;
        Ok(self.outputs().iter().map(|spec| spec.name.clone()).zip(outputs).collect())
    }

    /// The arguments for [`Self::call`]: those given, and the defaults of the others.
    pub fn complete(&self, mut given: Vec<Option<Tensor>>) -> Result<Vec<Tensor>> {
        given.resize(self.inputs().len(), None);
        let mut missing = Vec::new();
        for (tensor, spec) in given.iter_mut().zip(self.inputs()).filter(|(tensor, _)| tensor.is_none()) {
            spec.feed_type()?;
            tensor.clone_from(&spec.default);
            missing.extend(tensor.is_none().then(|| spec.to_string()));
        }
        ensure!(missing.is_empty(), "missing input {}", missing.join("; "));
        Ok(given.into_iter().flatten().collect())
    }

    /// Runs the function on inputs in the order of [`Self::inputs`], and gives [`Self::outputs`] in theirs.
    ///
    /// As in TensorFlow's Python API, quantized inputs may be plain integers, and such outputs always are.
    pub fn call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.call_until(inputs, &|| Ok(()))
    }

    /// As [`Self::call`], but asks `interrupt` before each trip of a loop, and ends with its error.
    pub fn call_until(&self, inputs: &[Tensor], interrupt: &dyn Fn() -> Result<()>) -> Result<Vec<Tensor>> {
        self.execute(inputs, interrupt, None)
    }

    pub(crate) fn execute(
        &self,
        inputs: &[Tensor],
        interrupt: Interrupt,
        recorder: Option<&Recorder>,
    ) -> Result<Vec<Tensor>> {
        let specs = self.inputs();
        ensure!(inputs.len() == specs.len(), "expected {} inputs, got {}", specs.len(), inputs.len());
        if specs.iter().zip(inputs).any(|(spec, input)| spec.dtype != Some(input.dtype())) {
            let admitted = specs.iter().zip(inputs).map(|(spec, input)| spec.admit(input));
            return self.execute(&admitted.collect::<Result<Vec<_>>>()?, interrupt, recorder);
        }
        let clock = self.timeout.map(|timeout| (Instant::now(), timeout));
        let interrupt = || match clock {
            Some((start, timeout)) if start.elapsed() > timeout => {
                bail!(DeadlineExceeded, "still running after {timeout:?}")
            }
            _ => interrupt(),
        };
        let Inner { source, plans, .. } = &*self.inner;
        loop {
            let outputs = plans.with(inputs, |plan| {
                let Some(plan) = plan else { return self.add_plan(guard_for(specs, inputs)).map(|()| None) };
                let turn = source.state.wait_for(plan.premises.access);
                if plan.premises.hold(&source.state) {
                    let outputs =
                        plan.executable.run_recorded(inputs, source.target.threads, &interrupt, recorder);
                    return outputs.map(Some).map_err(|error| self.with_odd_shapes(error, inputs));
                }
                drop(turn);
                plans.renew(source, plan, |guard| self.cut(guard)).map(|()| None)
            });
            if let Some(mut outputs) = outputs? {
                for output in outputs.iter_mut().filter(|output| output.dtype() != output.dtype().storage()) {
                    *output = Tensor::from_bytes(output.dtype().storage(), output.shape(), output.bytes())?;
                }
                return Ok(outputs);
            }
        }
    }

    /// Imports the function for export from `source`, and loads what it needs.
    pub(crate) fn entry(&self, name: &str, source: &Arc<Source>) -> Result<Entry> {
        ensure!(Arc::ptr_eq(source, &self.inner.source), "it is a function of another model");
        let cut = self.cut(&vec![PartialShape::UNRANKED; self.inputs().len()])?;
        let module = source.import(&cut)?;
        source.load_for(&cut)?;
        let info = |TensorSpec { name, dtype, shape, default, tensor }| TensorInfo {
            name,
            dtype,
            shape,
            default,
            tensor,
        };
        let infos = |specs: &[TensorSpec]| specs.iter().cloned().map(info).collect();
        Ok(Entry { name: name.into(), inputs: infos(self.inputs()), outputs: infos(self.outputs()), module })
    }

    /// An op deep in the model refuses a shape, but what the caller can mend is the input.
    fn with_odd_shapes(&self, error: Error, inputs: &[Tensor]) -> Error {
        let odd = self.inputs().iter().zip(inputs).filter(|(spec, input)| !spec.shape.admits(input.shape()));
        odd.fold(error, |error, (TensorSpec { name, shape, .. }, input)| {
            error.at(format_args!(
                "input {name:?} has shape {:?} where the model declares {shape}",
                input.shape()
            ))
        })
    }

    fn declared_shapes(&self) -> Guard {
        self.inputs().iter().map(|spec| spec.shape.clone()).collect()
    }

    #[cold]
    fn add_plan(&self, guard: Guard) -> Result<()> {
        self.inner.plans.add(&self.inner.source, guard, |guard| self.cut(guard))
    }

    pub(crate) fn cut(&self, shapes: &Guard) -> Result<Cut> {
        let feed = |(spec, shape): (&TensorSpec, &PartialShape)| {
            Ok(Feed { tensor: spec.tensor.clone(), dtype: spec.feed_type()?, shape: shape.clone() })
        };
        Ok(Cut {
            feeds: self.inputs().iter().zip(shapes).map(feed).collect::<Result<_>>()?,
            fetches: self.outputs().iter().map(|spec| spec.tensor.clone()).collect(),
            targets: Vec::from_iter(self.inner.target.clone()),
        })
    }
}

fn position(specs: &[TensorSpec], name: &str, kind: &str) -> Result<usize> {
    specs.iter().position(|spec| spec.name == name).ok_or_else(|| {
        let valid = quoted(specs.iter().map(|spec| &*spec.name));
        error!(InvalidArgument, "there is no {kind} {name:?}; the {kind}s are {valid}")
    })
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let list =
            |specs: &[TensorSpec]| specs.iter().map(TensorSpec::to_string).collect::<Vec<_>>().join(", ");
        write!(f, "({}) -> ({})", list(self.inputs()), list(self.outputs()))
    }
}
