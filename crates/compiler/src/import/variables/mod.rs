//! The value that each variable has once a model is loaded.
//!
//! TensorFlow runs the saver's restore op and then the init op. Here both are only traced, so that a tensor
//! is read when a plan needs it and no sooner.

mod trace;

use std::fmt;

use formats::proto::attr_value::Value;
use formats::proto::{self, NodeDef};
use formats::{Checkpoint, SavedModel};
use hashbrown::HashMap;
use tensor::{Code, DType, Result, Shape, Tensor, bail, ensure, error};

use self::trace::{Known, Tracer};
use super::at;

/// What identifies a variable: nodes with the same name share it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct VariableName {
    pub container: String,
    pub shared_name: String,
}

impl VariableName {
    /// The variable that a node stands for, if it stands for one.
    pub(super) fn of(node: &NodeDef) -> Result<Option<Self>> {
        if !matches!(node.op.as_str(), "VarHandleOp" | "Variable" | "VariableV2") {
            return Ok(None);
        }
        let text = |name| -> Result<_> {
            let Some(Value::S(bytes)) = node.attribute(name).map_err(at(node))? else { return Ok(None) };
            Ok((!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned()))
        };
        let shared_name = text("shared_name")?.unwrap_or_else(|| node.name.clone());
        Ok(Some(Self { container: text("container")?.unwrap_or_default(), shared_name }))
    }
}

impl fmt::Display for VariableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "variable {:?}", self.shared_name)?;
        if self.container.is_empty() { Ok(()) } else { write!(f, " in container {:?}", self.container) }
    }
}

/// Where a variable's value comes from.
#[derive(Clone, Debug, PartialEq)]
enum Origin {
    Checkpoint {
        key: String,
        slice: String,
        dtype: DType,
    },
    Constant(Tensor),
    /// From something that only running the node would tell.
    Computed {
        node: String,
    },
}

/// The variables of a model. The default, which suits a GraphDef, has a value for none.
#[derive(Debug)]
pub struct Variables {
    origins: HashMap<VariableName, Origin>,
    /// A model may lack its checkpoint as long as nothing is read from it.
    checkpoint: Result<Checkpoint>,
}

impl Default for Variables {
    fn default() -> Self {
        Self { origins: HashMap::new(), checkpoint: Err(error!(NotFound, "there is no checkpoint")) }
    }
}

impl Variables {
    /// Reads the checkpoint's index, and no tensor.
    pub fn of(model: &SavedModel) -> Result<Self> {
        let mut feeds = HashMap::new();
        for asset in &model.assets {
            let path = Tensor::from_strings(&[], [asset.path.as_os_str().as_encoded_bytes()])?;
            feeds.insert(asset.tensor.as_str(), Known::Tensor(path));
        }
        let mut variables = Self::default();
        if let Some(saver) = &model.saver {
            let mut feeds = feeds.clone();
            feeds.insert(&saver.filename_tensor, Known::CheckpointPrefix);
            let restored = Tracer::writes(&model.graph, &saver.restore_op, feeds);
            variables.origins = restored.map_err(|error| error.at("the model's restore op"))?;
            variables.checkpoint = match model.checkpoint() {
                Err(error) if error.code() != Code::NotFound => return Err(error),
                checkpoint => checkpoint,
            };
        }
        if let Some(init_op) = &model.init_op {
            let initialized = Tracer::writes(&model.graph, init_op, feeds);
            variables.origins.extend(initialized.map_err(|error| error.at("the model's init op"))?);
        }
        Ok(variables)
    }

    /// Reads a variable's value anew. Nothing is cached, so a weight is freed once it has been packed.
    pub fn read(&self, container: &str, shared_name: &str) -> Result<Tensor> {
        self.query(container, shared_name, Tensor::clone, Checkpoint::read)
    }

    /// The type and shape that [`Self::read`] would give, without reading.
    pub fn describe(&self, container: &str, shared_name: &str) -> Result<(DType, Shape)> {
        self.query(
            container,
            shared_name,
            |value| (value.dtype(), value.shape().into()),
            Checkpoint::describe,
        )
    }

    fn query<T>(
        &self,
        container: &str,
        shared_name: &str,
        of_constant: impl Fn(&Tensor) -> T,
        of_stored: impl Fn(&Checkpoint, &str, &str) -> Result<T>,
    ) -> Result<T> {
        let name = VariableName { container: container.into(), shared_name: shared_name.into() };
        match self.origins.get(&name) {
            Some(Origin::Constant(value)) => Ok(of_constant(value)),
            Some(Origin::Checkpoint { key, slice, dtype }) => {
                let checkpoint = self.checkpoint.as_ref().map_err(|error| error.clone().at(&name))?;
                let (stored, _) = checkpoint.describe(key, slice)?;
                ensure!(stored == *dtype, "{name} is {dtype}, but the checkpoint's {key:?} is {stored}");
                of_stored(checkpoint, key, slice)
            }
            Some(Origin::Computed { node }) => bail!(
                Unimplemented,
                "{name} is written by {node} while the model loads; only restored and constant values are supported"
            ),
            None => bail!(
                FailedPrecondition,
                "{name} has no value: no checkpoint restores it, and no init op assigns it"
            ),
        }
    }
}

fn dtype_attribute(node: &NodeDef, name: &str) -> Result<Option<DType>> {
    let Some(Value::Type(number)) = node.attribute(name)? else { return Ok(None) };
    Ok(proto::dtype(number).ok())
}
