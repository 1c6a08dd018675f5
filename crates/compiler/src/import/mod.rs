//! Turns the part of a model that a cut reaches into a module: a graph into the `tf_executor` and `tf` dialects,
//! and a [`Stored`] module as it stands.

pub(crate) mod attributes;
mod build;
mod dataflow;
mod describe;
mod front_end;
mod loading;
mod reach;
mod scope;
pub mod stablehlo;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use formats::Graph;
use formats::proto::NodeDef;
use ir::{Attributes, Module};
use ops::families::xla::XlaCallModule;
use ops::{Declaration, OpDef};
use tensor::{DType, Error, PartialShape, Result, bail, ensure};

pub use self::describe::{describe, placeholders, sinks};
pub use self::front_end::FrontEnd;
pub use self::loading::{Loading, Origin, Step};
use self::reach::Reach;
pub use self::stored::{Asset, Stored};

/// The name of the function that computes a cut.
pub const MAIN: &str = "main";

/// The tensors that are given, and what is asked for. `x` means `x:0`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cut {
    pub feeds: Vec<Feed>,
    pub fetches: Vec<String>,
    /// Nodes that are run for their effects, or the function of a [`Stored`] module that the cut is of.
    pub targets: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Feed {
    pub tensor: String,
    pub dtype: DType,
    pub shape: PartialShape,
}

/// An op type that has no declaration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    pub op: String,
    /// How many nodes have it. Those of a function count once, however often it is called.
    pub count: usize,
    pub example_node: String,
}

/// A module in which [`MAIN`] takes the feeds and returns the fetches, and each function it reaches follows.
pub fn graph(graph: &Graph, cut: &Cut) -> Result<Module> {
    let reach = Reach::new(graph, cut)?;
    check_runnable(&unsupported_in(graph, &reach), &unfed_in(&reach))?;
    build::module(graph, cut, &reach)
}

fn unfed_in(reach: &Reach) -> Vec<String> {
    reach.nodes().filter(|node| is_placeholder(node)).map(|node| node.name.clone()).collect()
}

fn check_runnable(unsupported: &[Unsupported], unfed: &[String]) -> Result<()> {
    if !unsupported.is_empty() {
        let list = unsupported.iter().map(|Unsupported { op, count, example_node }| match count {
            1 => format!("{op} (node {example_node:?})"),
            _ => format!("{op} ({count} nodes, such as {example_node:?})"),
        });
        let advice = "TensorFlow can run them (--fallback, --op-library), other ops can stand for them \
            (--composites), or a kernel of your own (CustomOp, in Rust)";
        bail!(Unimplemented, "these ops are not supported: {}. {advice}", Vec::from_iter(list).join(", "));
    }
    ensure!(unfed.is_empty(), "the outputs need placeholders that are not fed: {unfed:?}");
    Ok(())
}

/// Every op that the cut reaches and that has no declaration, in the order of their names.
pub fn unsupported(graph: &Graph, cut: &Cut) -> Result<Vec<Unsupported>> {
    let reach = Reach::new(graph, cut)?;
    let calls = reach.nodes().filter(|node| node.op == "XlaCallModule");
    let calls = calls.map(|node| Ok((attributes::convert(graph, &node.attr)?, node.name.clone())));
    Ok([unsupported_in(graph, &reach), unsupported_within(calls)?].concat())
}

/// The nodes of the main graph that are variables, each with the name of its resource.
pub fn variables(graph: &Graph) -> Result<Vec<(String, String)>> {
    let nodes =
        graph.nodes.iter().filter(|node| matches!(&*node.op, "VarHandleOp" | "VariableV2" | "Variable"));
    let named =
        nodes.map(|node| Ok(loading::resource(graph, node, None)?.map(|name| (node.name.clone(), name))));
    named.filter_map(Result::transpose).collect()
}

/// The names of the variables and tables that the cut reaches.
pub fn resources(graph: &Graph, cut: &Cut) -> Result<BTreeSet<String>> {
    let (reach, mut names) = (Reach::new(graph, cut)?, BTreeSet::new());
    for body in [&reach.main].into_iter().chain(&reach.functions) {
        let function = body.scope.function.map(|(_, signature)| &*signature.name);
        body.nodes()
            .try_for_each(|node| loading::resource(graph, node, function).map(|name| names.extend(name)))?;
    }
    Ok(names)
}

fn unsupported_in(graph: &Graph, reach: &Reach) -> Vec<Unsupported> {
    let nodes =
        reach.nodes().filter(|node| declaration(graph, node).is_none() && !graph.has_function(&node.op));
    tally(nodes.map(|node| (&*node.op, node.name.clone())))
}

/// The ops and custom calls that the modules of `XlaCallModule`s, each given with its node's name, have no rule for.
fn unsupported_within(calls: impl Iterator<Item = Result<(Attributes, String)>>) -> Result<Vec<Unsupported>> {
    let mut found = Vec::new();
    for call in calls {
        let (attributes, node) = call?;
        found.extend(
            XlaCallModule::read(&attributes)?.unsupported()?.into_iter().map(|op| (op, node.clone())),
        );
    }
    Ok(tally(found.iter().map(|(op, node)| (&**op, node.clone()))))
}

/// Counts nodes, each given as its op and its name, by op.
pub(crate) fn tally<'a>(nodes: impl Iterator<Item = (&'a str, String)>) -> Vec<Unsupported> {
    let mut found = BTreeMap::new();
    for (op, example_node) in nodes {
        found.entry(op).or_insert_with(|| Unsupported { op: op.into(), count: 0, example_node }).count += 1;
    }
    found.into_values().collect()
}

fn declaration(graph: &Graph, node: &NodeDef) -> Option<&'static OpDef> {
    crate::extend::declared::find(&graph.declared, &["tf.", &node.op].concat())
}

fn is_placeholder(node: &NodeDef) -> bool {
    matches!(node.op.as_str(), "Placeholder" | "PlaceholderV2")
}

/// Names the node in an error.
fn at(node: &NodeDef) -> impl Fn(Error) -> Error {
    |error| error.at(format_args!("{} {:?}", node.op, node.name))
}
