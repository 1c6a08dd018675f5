//! A GraphDef and its library of functions.

use std::collections::HashMap;
use std::path::Path;
use std::sync::OnceLock;

use bytes::Bytes;
use tensor::{Result, ensure, error};

use crate::proto::{self, FunctionDef, FunctionName, GraphDef, NodeDef};
use crate::text;

/// A graph's nodes, in the file's order, and its functions, each decoded when it is first asked for.
#[derive(Debug)]
pub struct Graph {
    pub nodes: Vec<NodeDef>,
    /// The GraphDef version of the TensorFlow that wrote it.
    pub producer: i32,
    functions: HashMap<String, (Bytes, OnceLock<Result<FunctionDef>>)>,
}

impl Graph {
    pub fn new(nodes: Vec<NodeDef>, functions: Vec<FunctionDef>, producer: i32) -> Self {
        let name =
            |function: &FunctionDef| function.signature.as_ref().map(|signature| signature.name.clone());
        let entry = |function| (name(&function).unwrap_or_default(), (Bytes::new(), Ok(function).into()));
        Self { nodes, producer, functions: functions.into_iter().map(entry).collect() }
    }

    /// Reads a `.pb` or `.pbtxt` file.
    pub fn read(path: &Path) -> Result<Self> {
        let graph = Self::decode(proto::read(path, "GraphDef")?).map_err(|error| error.at(path.display()))?;
        ensure!(!graph.nodes.is_empty(), "{}: not a GraphDef, or one without nodes", path.display());
        Ok(graph)
    }

    /// Parses a GraphDef in text format.
    pub fn parse(text: &str) -> Result<Self> {
        Self::decode(text::to_binary(text.into(), "GraphDef")?)
    }

    /// Decodes a GraphDef in binary format.
    pub fn decode(bytes: Bytes) -> Result<Self> {
        let graph: GraphDef = proto::decode(bytes, "GraphDef")?;
        let functions = graph.library.unwrap_or_default().function.into_iter().map(|bytes| {
            let head: FunctionName = proto::decode(bytes.clone(), "function")?;
            Ok((head.signature.unwrap_or_default().name, (bytes, OnceLock::new())))
        });
        let producer = graph.versions.unwrap_or_default().producer;
        Ok(Self { nodes: graph.node, producer, functions: functions.collect::<Result<_>>()? })
    }

    pub fn function_count(&self) -> usize {
        self.functions.len()
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    pub fn function(&self, name: &str) -> Result<&FunctionDef> {
        let (bytes, decoded) = (self.functions.get(name))
            .ok_or_else(|| error!(NotFound, "the graph's library has no function {name:?}"))?;
        let function = decoded.get_or_init(|| proto::decode(bytes.clone(), "function"));
        function.as_ref().map_err(|error| error.clone().at(format_args!("function {name:?}")))
    }
}
