//! The nodes of a graph or a function, and the names by which they refer to each other.

use formats::Graph;
use formats::proto::{FunctionDef, NodeDef, OpDef};
use hashbrown::HashMap;
use tensor::{Error, Result, ensure, error};

pub(super) struct Scope<'g> {
    pub nodes: &'g [NodeDef],
    pub function: Option<(&'g FunctionDef, &'g OpDef)>,
    by_name: HashMap<&'g str, usize>,
    /// A function's arguments by name.
    arguments: HashMap<&'g str, usize>,
    /// The argument that replaces each fed output, by node and then by output.
    feeds: HashMap<usize, HashMap<usize, usize>>,
}

/// Where a tensor comes from.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    /// A feed, or an argument of the function.
    Argument(usize),
    Output(usize, Port<'a>),
}

/// An output of a node. A graph counts through all of them, and a function through those of one name.
#[derive(Clone, Copy)]
pub(super) struct Port<'a> {
    pub name: Option<&'a str>,
    pub index: usize,
}

impl<'g> Scope<'g> {
    fn new(nodes: &'g [NodeDef]) -> Result<Self> {
        let mut by_name = HashMap::with_capacity(nodes.len());
        for (index, node) in nodes.iter().enumerate() {
            ensure!(by_name.insert(&*node.name, index).is_none(), "two nodes are named {:?}", node.name);
        }
        Ok(Self { nodes, function: None, by_name, arguments: HashMap::new(), feeds: HashMap::new() })
    }

    pub fn of_graph<'a>(graph: &'g Graph, feeds: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut scope = Self::new(&graph.nodes)?;
        for (argument, tensor) in feeds.into_iter().enumerate() {
            let (node, port) = scope.output(tensor)?;
            let earlier = scope.feeds.entry(node).or_default().insert(port.index, argument);
            ensure!(earlier.is_none(), "tensor {tensor:?} is fed twice");
        }
        Ok(scope)
    }

    pub fn of_function(graph: &'g Graph, name: &str) -> Result<Self> {
        let function = graph.function(name)?;
        let signature = signature(graph, name)?;
        let arguments =
            signature.input_arg.iter().enumerate().map(|(index, arg)| (&*arg.name, index)).collect();
        Ok(Self { function: Some((function, signature)), arguments, ..Self::new(&function.node_def)? })
    }

    /// The node and output that `node`, `node:1` or, in a function, `node:name:1` means, even if it is fed.
    pub fn output<'a>(&self, tensor: &'a str) -> Result<(usize, Port<'a>)> {
        let (node, port) = tensor.split_once(':').unwrap_or((tensor, "0"));
        let (name, index) = match port.split_once(':') {
            Some((name, index)) if self.function.is_some() => (Some(name), index),
            _ => (None, port),
        };
        let index =
            index.parse().map_err(|_| error!(InvalidArgument, "{tensor:?} is not a tensor's name"))?;
        Ok((self.node(node)?, Port { name, index }))
    }

    pub fn source<'a>(&self, tensor: &'a str) -> Result<Source<'a>> {
        if let Some(&argument) = self.arguments.get(tensor) {
            return Ok(Source::Argument(argument));
        }
        let (node, port) = self.output(tensor)?;
        let fed = self.feeds.get(&node).and_then(|outputs| outputs.get(&port.index));
        Ok(fed.map_or(Source::Output(node, port), |&argument| Source::Argument(argument)))
    }

    /// The node that must run for `^node`, `node` or `node:0`. An argument or a fed node need not.
    pub fn control(&self, name: &str) -> Result<Option<usize>> {
        let name = name.trim_start_matches('^').split(':').next().unwrap_or_default();
        if self.arguments.contains_key(name) && !self.by_name.contains_key(name) {
            return Ok(None);
        }
        Ok(Some(self.node(name)?).filter(|node| !self.feeds.contains_key(node)))
    }

    fn node(&self, name: &str) -> Result<usize> {
        self.by_name.get(name).copied().ok_or_else(|| self.unknown(name))
    }

    fn unknown(&self, name: &str) -> Error {
        let hint = crate::hint::nearest(name, self.nodes.iter().map(|node| node.name.as_str()));
        error!(NotFound, "the graph has no node {name:?}{hint}")
    }

    /// Names the function, if this is one, in an error.
    pub fn locate(&self, error: Error) -> Error {
        match self.function {
            Some((_, signature)) => error.at(format_args!("function {:?}", signature.name)),
            None => error,
        }
    }
}

pub(super) fn signature<'g>(graph: &'g Graph, function: &str) -> Result<&'g OpDef> {
    graph
        .function(function)?
        .signature
        .as_ref()
        .ok_or_else(|| error!(DataLoss, "a function has no signature"))
}

pub(super) fn data_inputs(node: &NodeDef) -> impl Iterator<Item = &str> {
    node.input.iter().map(String::as_str).filter(|input| !input.starts_with('^'))
}

pub(super) fn control_inputs(node: &NodeDef) -> impl Iterator<Item = &str> {
    node.input.iter().map(String::as_str).filter(|input| input.starts_with('^'))
}
