//! The same model in a real TensorFlow, to compare with.

use std::path::Path;

use foreign::tensorflow::{Library, Session};
use tensor::{Result, Tensor, bail, error};

use crate::source::Program;
use crate::{Fallback, Function, Model, TensorSpec};

/// A `tf.Session` with Grappler, as TF Serving has it. Opening one declares the model trusted.
pub struct TensorFlowSession(Session);

impl Model {
    /// For a SavedModel or a GraphDef. The fallback's library and custom ops are used.
    pub fn open_in_tensorflow(&self, fallback: &Fallback) -> Result<TensorFlowSession> {
        let (library, path): (_, &Path) = (Library::open(fallback.library.as_deref())?, &self.source.path);
        fallback.op_libraries.iter().try_for_each(|path| library.load_ops(path))?;
        Ok(TensorFlowSession(match &self.source.program {
            Program::SavedModel(model) => Session::of_saved_model(library, path, &model.tags)?,
            Program::GraphDef(_) => Session::of_graph(library, &formats::proto::read(path, "GraphDef")?)?,
            _ => bail!(
                FailedPrecondition,
                "TensorFlow cannot load {}, which is no SavedModel or GraphDef",
                path.display()
            ),
        }))
    }
}

impl TensorFlowSession {
    /// As [`Function::call`], for a function of the model that was opened.
    pub fn call(&self, function: &Function, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let typed = |(spec, input): (&TensorSpec, &Tensor)| {
            formats::convert(
                input.clone(),
                spec.dtype.ok_or_else(|| error!(Unimplemented, "the type of {spec} is not known"))?,
            )
        };
        let names = |specs: &[TensorSpec]| Vec::from_iter(specs.iter().map(|spec| spec.tensor.clone()));
        let inputs = function.inputs().iter().zip(inputs).map(typed).collect::<Result<_>>()?;
        let outputs = self.0.run(&names(function.inputs()), inputs, &names(function.outputs()))?;
        outputs.into_iter().map(|output| formats::convert(output.clone(), output.dtype().storage())).collect()
    }
}
