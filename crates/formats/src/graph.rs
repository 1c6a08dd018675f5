//! A GraphDef and its library of functions.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use tensor::{Result, ensure, error};

use crate::proto::attr_value::Value;
use crate::proto::{self, FunctionDef, FunctionName, GraphDef, NodeDef, OpDef};
use crate::text;

/// Ops that the user has supplied, by name.
pub type Declarations = Arc<HashMap<String, OpDef>>;

/// A graph's nodes, in the file's order, and its functions, each decoded when it is first asked for.
#[derive(Debug)]
pub struct Graph {
    pub nodes: Vec<NodeDef>,
    /// The GraphDef version of the TensorFlow that wrote it.
    pub producer: i32,
    pub declared: Declarations,
    functions: HashMap<String, (Bytes, OnceLock<Result<FunctionDef>>)>,
    /// For each function that is meant for another device, the one that implements the same API on a CPU.
    cpu_twins: HashMap<String, Bytes>,
}

impl Graph {
    pub fn new(nodes: Vec<NodeDef>, functions: Vec<FunctionDef>, producer: i32) -> Self {
        let name =
            |function: &FunctionDef| function.signature.as_ref().map(|signature| signature.name.clone());
        let entry = |function| (name(&function).unwrap_or_default(), (Bytes::new(), Ok(function).into()));
        Self {
            nodes,
            producer,
            declared: Arc::default(),
            functions: functions.into_iter().map(entry).collect(),
            cpu_twins: HashMap::new(),
        }
    }

    /// Reads a `.pb` or `.pbtxt` file.
    pub fn read(path: &Path) -> Result<Self> {
        let graph = Self::decode(proto::read(path, "GraphDef")?).map_err(|error| error.at(path.display()))?;
        ensure!(!graph.nodes.is_empty(), "{}: not a GraphDef, or one without nodes", path.display());
        Ok(graph)
    }

    /// Parses a GraphDef in text format.
    pub fn parse(text: &str) -> Result<Self> {
        Self::decode(text::to_binary(text.into(), &crate::reflect::built_in("tensorflow.GraphDef")?)?)
    }

    /// Decodes a GraphDef in binary format.
    pub fn decode(bytes: Bytes) -> Result<Self> {
        let graph: GraphDef = proto::decode(bytes, "GraphDef")?;
        let (mut functions, mut on_cpu, mut elsewhere) = (HashMap::new(), HashMap::new(), Vec::new());
        for bytes in graph.library.unwrap_or_default().function {
            let head: FunctionName = proto::decode(bytes.clone(), "function")?;
            let text = |key: &str| match head.attr.iter().find(|attribute| attribute.key == key)?.get() {
                Ok(Value::S(text)) => Some(text.to_vec()),
                _ => None,
            };
            // The forward and backward halves of a gradient each name the other, and have twins of their own.
            let role = ["forward_function_name", "backward_function_name"].map(|key| text(key).is_some());
            let (api, device) = (text("api_implements"), text("api_preferred_device"));
            let name = head.signature.unwrap_or_default().name;
            match api.zip(device) {
                Some((api, device)) if device == b"CPU" => _ = on_cpu.insert((api, role), bytes.clone()),
                Some((api, _)) => elsewhere.push((name.clone(), (api, role))),
                None => {}
            }
            functions.insert(name, (bytes, OnceLock::new()));
        }
        let twins = elsewhere.into_iter().filter_map(|(name, api)| Some((name, on_cpu.get(&api)?.clone())));
        let producer = graph.versions.unwrap_or_default().producer;
        Ok(Self {
            nodes: graph.node,
            producer,
            declared: Arc::default(),
            functions,
            cpu_twins: twins.collect(),
        })
    }

    pub fn function_count(&self) -> usize {
        self.functions.len()
    }

    /// Each FunctionDef, as the file has it.
    pub fn encoded_functions(&self) -> Vec<Bytes> {
        self.functions.values().map(|(bytes, _)| bytes.clone()).collect()
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    /// A function that has a twin for the CPU is given that one's body.
    pub fn function(&self, name: &str) -> Result<&FunctionDef> {
        let (bytes, decoded) = (self.functions.get(name))
            .ok_or_else(|| error!(NotFound, "the graph's library has no function {name:?}"))?;
        let function = decoded.get_or_init(|| {
            let own = proto::decode(bytes.clone(), "function")?;
            let twin =
                self.cpu_twins.get(name).map(|twin| proto::decode(twin.clone(), "function")).transpose()?;
            Ok(twin.and_then(|twin| in_place_of(twin, &own)).unwrap_or(own))
        });
        function.as_ref().map_err(|error| error.clone().at(format_args!("function {name:?}")))
    }
}

/// `twin` under the name of `own`, if whatever calls the one can call the other.
fn in_place_of(mut twin: FunctionDef, own: &FunctionDef) -> Option<FunctionDef> {
    let (theirs, ours) = twin.signature.as_mut().zip(own.signature.as_ref())?;
    let types = |arguments: &[proto::op_def::ArgDef]| {
        Vec::from_iter(arguments.iter().map(|argument| argument.r#type))
    };
    let fits = types(&theirs.input_arg) == types(&ours.input_arg) && theirs.output_arg == ours.output_arg;
    theirs.name.clone_from(&ours.name);
    fits.then_some(twin)
}
