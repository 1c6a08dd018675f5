//! The questions that any form of model answers.

use formats::Graph;
use ir::Module;
use tensor::{DType, PartialShape, Result};

use super::{Cut, Stored, Unsupported};

/// Where a model's functions are imported from. Each method is as the function of its name in this module.
#[derive(Clone, Copy)]
pub enum FrontEnd<'a> {
    Graph(&'a Graph),
    Module(&'a Stored),
}

impl FrontEnd<'_> {
    /// As [`graph`](super::graph).
    pub fn import(self, cut: &Cut) -> Result<Module> {
        match self {
            Self::Graph(graph) => super::graph(graph, cut),
            Self::Module(stored) => stored.import(cut),
        }
    }

    pub fn unsupported(self, cut: &Cut) -> Result<Vec<Unsupported>> {
        match self {
            Self::Graph(graph) => super::unsupported(graph, cut),
            Self::Module(stored) => stored.unsupported(cut),
        }
    }

    /// The names of the placeholders that a cut needs and does not feed.
    pub fn unfed(self, cut: &Cut) -> Result<Vec<String>> {
        match self {
            Self::Graph(graph) => Ok(super::unfed_in(&super::Reach::new(graph, cut)?)),
            Self::Module(stored) => stored.unfed(cut),
        }
    }

    pub fn describe(self, tensor: &str) -> Result<(Option<DType>, PartialShape)> {
        match self {
            Self::Graph(graph) => super::describe(graph, tensor),
            Self::Module(stored) => stored.describe(tensor),
        }
    }

    pub fn placeholders(self) -> Vec<String> {
        match self {
            Self::Graph(graph) => super::placeholders(graph),
            Self::Module(stored) => stored.placeholders(),
        }
    }

    pub fn sinks(self) -> Vec<String> {
        match self {
            Self::Graph(graph) => super::sinks(graph),
            Self::Module(stored) => stored.sinks(),
        }
    }

    /// The number of nodes, and that of functions.
    pub fn size(self) -> (usize, usize) {
        match self {
            Self::Graph(graph) => (graph.nodes.len(), graph.function_count()),
            Self::Module(stored) => stored.size(),
        }
    }
}
