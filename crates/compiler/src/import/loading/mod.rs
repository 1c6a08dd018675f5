//! What loading a model does to its variables and tables.
//!
//! TensorFlow runs the saver's restore op and then the init op. Here both are first only traced, so that a
//! tensor is read when a plan needs it and no sooner. What takes more than reading is cut out and run.

mod excerpt;
mod trace;

use formats::proto::NodeDef;
use formats::proto::attr_value::Value;
use formats::{Graph, SavedModel};
use hashbrown::{HashMap, HashSet};
use ops::families::state::resource_name;
use tensor::{DType, PartialShape, Result, Tensor};

use self::excerpt::Selection;
use self::trace::{Effect, Touch, Tracer};
use super::{Cut, Feed, at, declaration};

/// The container and the shared name of the variable or table that a node stands for, if it stands for one.
pub(super) fn shared_name(
    graph: &Graph,
    node: &NodeDef,
    function: Option<&str>,
) -> Result<Option<[String; 2]>> {
    let has = |op: &ops::OpDef, name| op.attributes.iter().any(|attribute| attribute.name == name);
    let Some(op) = declaration(graph, node).filter(|op| has(op, "shared_name")) else { return Ok(None) };
    let attribute = |name| node.attribute(name).map_err(at(node));
    let text = |name| -> Result<_> {
        let Some(Value::S(bytes)) = attribute(name)? else { return Ok(None) };
        Ok((!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned()))
    };
    const BY_NODE: &str = "use_node_name_sharing";
    let is_private = op.hints.contains(&BY_NODE) && attribute(BY_NODE)? != Some(Value::B(true));
    let own =
        || function.filter(|_| is_private).map_or(node.name.clone(), |name| format!("{name}/{}", node.name));
    Ok(Some([text("container")?.unwrap_or_default(), text("shared_name")?.unwrap_or_else(own)]))
}

/// What the resource of a node is filed under.
pub(super) fn resource(graph: &Graph, node: &NodeDef, function: Option<&str>) -> Result<Option<String>> {
    Ok(shared_name(graph, node, function)?.and_then(|[container, name]| resource_name(&container, &name)))
}

/// Where the contents of a variable or a table come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Checkpoint {
        key: String,
        slice: String,
        dtype: DType,
    },
    Constant(Tensor),
    /// From something that only running [`Loading::steps`] tells.
    Computed,
}

/// The restore op or the init op.
#[derive(Debug)]
struct Stage {
    cut: Cut,
    touches: Vec<Touch>,
}

/// Part of a stage, as a graph of its own. Its only feed, if it has one, is the checkpoint's prefix.
pub struct Step {
    pub graph: Graph,
    pub cut: Cut,
}

/// The default, which suits a GraphDef, loads nothing.
#[derive(Debug, Default)]
pub struct Loading {
    pub origins: HashMap<String, Origin>,
    restore: Option<Stage>,
    init: Option<Stage>,
}

impl Loading {
    pub fn of(model: &SavedModel) -> Result<Self> {
        let mut origins = HashMap::new();
        let mut stage = |target: &String, feeds| {
            let cut = Cut { feeds, fetches: Vec::new(), targets: vec![target.clone()] };
            let (written, touches) = Tracer::trace(&model.graph, &cut)?;
            origins.extend(written);
            Ok::<_, tensor::Error>(Stage { cut, touches })
        };
        let restore = model.saver.as_ref().map(|saver| stage(&saver.restore_op, vec![Self::prefix(saver)]));
        let restore = restore.transpose().map_err(|error| error.at("the model's restore op"))?;
        let init = model.init_op.as_ref().map(|init_op| stage(init_op, Vec::new()));
        let init = init.transpose().map_err(|error| error.at("the model's init op"))?;
        Ok(Self { origins, restore, init })
    }

    /// The feed that tells a saver's ops where the checkpoint is.
    pub fn prefix(saver: &formats::Saver) -> Feed {
        Feed { tensor: saver.filename_tensor.clone(), dtype: DType::String, shape: PartialShape::known(&[]) }
    }

    /// What gives the `wanted` resources their contents, if it is run in order where none has any yet. It adds
    /// those that they are computed from to `wanted`.
    pub fn steps(&self, graph: &Graph, wanted: &mut HashSet<String>) -> Result<Vec<Step>> {
        loop {
            let (known, mut steps) = (wanted.len(), Vec::new());
            for stage in [&self.restore, &self.init].into_iter().flatten() {
                steps.extend(Selection::new(graph, stage, wanted)?.into_step());
            }
            if known == wanted.len() {
                return Ok(steps);
            }
        }
    }

    pub fn init(&self) -> Option<&Cut> {
        self.init.as_ref().map(|stage| &stage.cut)
    }

    /// The restore op, and the resources that it writes.
    pub fn restore(&self) -> Option<(&Cut, HashSet<&str>)> {
        let stage = self.restore.as_ref()?;
        Some((
            &stage.cut,
            stage
                .touches
                .iter()
                .filter(|touch| touch.effect != Effect::Reads)
                .map(|touch| &*touch.resource)
                .collect(),
        ))
    }
}
