//! Runs ops in a real TensorFlow.

use std::path::PathBuf;
use std::sync::Arc;

use foreign::tensorflow::{Context, Handle, Library, Operand};
use formats::proto::attr_value::Value;
use formats::proto::{Attr, NodeDef};
use ops::families::foreign::{Delegate, Prepared, Provider, Remote};
use tensor::{DType, PartialShape, Result, Tensor, error};

/// Has a real TensorFlow run the ops that Ferroflow lacks. It declares the model trusted: those ops can do all that
/// the process can.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Fallback {
    /// libtensorflow, or the folder of a `tensorflow` package. By default it is that of `python3`, or else the system's.
    pub library: Option<PathBuf>,
    /// Shared libraries of custom ops.
    pub op_libraries: Vec<PathBuf>,
    /// Ops that TensorFlow is to run although Ferroflow has them, or `all`.
    pub ops: Vec<String>,
}

pub(crate) struct TensorFlow {
    pub library: Library,
    pub context: Arc<Context>,
    pub declared: formats::Declarations,
}

fn remote(handle: Handle) -> Remote {
    Remote { shape: handle.shape().into(), handle: Box::new(handle) }
}

fn handle(remote: &Remote) -> Result<&Handle> {
    remote.handle.downcast_ref().ok_or_else(|| error!(InvalidArgument, "a tensor is not TensorFlow's"))
}

impl Provider for TensorFlow {
    fn prepare(&self, node: &str, results: &[DType]) -> Result<Prepared> {
        let mut node = NodeDef::from_text(node.as_bytes())?;
        // Eager ops with equal attributes share a kernel, and would share its state, such as a random sequence.
        if self.declared.get(&node.op).is_some_and(|op| op.is_stateful) {
            node.attr.push(Attr::new("_node", Value::S(node.name.clone().into())));
        }
        let (op, dtypes) = (self.context.prepare(&node, results.len())?, results.to_vec());
        Ok(Box::new(move |operands| {
            let results = op.run(operands.iter().map(|operand| handle(operand.object()?)))?;
            results
                .into_iter()
                .zip(&dtypes)
                .map(|(result, &dtype)| Tensor::from_object(dtype, Arc::new(remote(result))))
                .collect()
        }))
    }

    fn result_shapes(
        &self,
        node: &str,
        operands: &[(DType, PartialShape, Option<Tensor>)],
    ) -> Result<Vec<PartialShape>> {
        let operands = operands.iter().cloned().map(|(dtype, shape, value)| Operand { dtype, shape, value });
        self.library.result_shapes(&NodeDef::from_text(node.as_bytes())?, &Vec::from_iter(operands))
    }
}

impl Delegate for TensorFlow {
    fn send(&self, tensor: Tensor) -> Result<Remote> {
        Handle::new(&self.context, tensor).map(remote)
    }

    fn receive(&self, remote: &Remote, dtype: DType) -> Result<Tensor> {
        handle(remote)?.to_tensor(dtype)
    }
}
