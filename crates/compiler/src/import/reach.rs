//! Finds the nodes and functions that a cut needs, and an order to run them in.

use std::cell::RefCell;
use std::collections::VecDeque;

use formats::Graph;
use formats::proto::NodeDef;
use ops::Behavior;
use tensor::{Result, bail, error};

use super::scope::{Scope, Source, control_inputs, data_inputs, signature};
use super::{Cut, at, attributes, dataflow, declaration};
use crate::order::post_order;

pub(super) struct Reach<'g> {
    pub main: Body<'g>,
    pub functions: Vec<Body<'g>>,
    /// A function that calls itself, maybe through others.
    pub recursive: Option<&'g str>,
}

/// What is needed of a graph or a function.
pub(super) struct Body<'g> {
    pub scope: Scope<'g>,
    pub results: Vec<Source<'g>>,
    /// The nodes that are run for their effects.
    pub targets: Vec<usize>,
    /// Each node after its inputs, but for a `NextIteration`, which closes a loop.
    pub order: Vec<usize>,
    cyclic: Option<usize>,
}

impl<'g> Reach<'g> {
    pub fn new(graph: &'g Graph, cut: &'g Cut) -> Result<Self> {
        let scope = Scope::of_graph(graph, cut.feeds.iter().map(|feed| &*feed.tensor))?;
        let main = Body::new(scope, &cut.fetches, &cut.targets)?;
        let mut functions = Vec::new();
        let (_, recursive) = post_order(main.callees(graph)?, |name| {
            let body = Body::of_function(graph, name)?;
            let callees = body.callees(graph);
            functions.push(body);
            callees
        })?;
        Ok(Self { main, functions, recursive })
    }

    pub fn nodes(&self) -> impl Iterator<Item = &'g NodeDef> {
        [&self.main].into_iter().chain(&self.functions).flat_map(Body::nodes)
    }
}

impl<'g> Body<'g> {
    pub fn new(
        scope: Scope<'g>,
        results: impl IntoIterator<Item = &'g String>,
        targets: impl IntoIterator<Item = &'g String>,
    ) -> Result<Self> {
        let producer = |source| if let Source::Output(node, _) = source { Some(node) } else { None };
        let inputs = |index: usize| {
            let node = &scope.nodes[index];
            let data = data_inputs(node).map(|input| scope.source(input).map(producer));
            let all = data.chain(control_inputs(node).map(|input| scope.control(input)));
            all.filter_map(Result::transpose).collect::<Result<Vec<_>>>().map_err(at(node))
        };
        let walk = || {
            let results = results.into_iter().map(|name| scope.source(name)).collect::<Result<Vec<_>>>()?;
            let targets = targets.into_iter().filter_map(|name| scope.control(name).transpose());
            let mut targets = targets.collect::<Result<Vec<_>>>()?;
            targets.sort_unstable();
            targets.dedup();
            let roots = results.iter().copied().filter_map(producer).chain(targets.iter().copied());
            // The inputs of a `NextIteration` are walked after all that has been begun.
            let pending = RefCell::new(VecDeque::from_iter(roots));
            let order = post_order(std::iter::from_fn(|| pending.borrow_mut().pop_front()), |index| {
                let mut needed = inputs(index)?;
                if dataflow::is_back_edge(&scope.nodes[index]) {
                    pending.borrow_mut().extend(needed.drain(..));
                }
                Ok(needed)
            })?;
            Ok((order, results, targets))
        };
        let ((order, cyclic), results, targets) = walk().map_err(|error| scope.locate(error))?;
        Ok(Self { scope, results, targets, order, cyclic })
    }

    pub fn of_function(graph: &'g Graph, name: &str) -> Result<Self> {
        let (function, outputs) = (graph.function(name)?, &signature(graph, name)?.output_arg);
        let results = outputs.iter().map(|output| {
            let missing = || error!(InvalidArgument, "function {name:?} does not return {:?}", output.name);
            function.ret.get(&output.name).ok_or_else(missing)
        });
        // Functions from before control returns rely on TensorFlow running every op that has an effect.
        let has_effect = |node: &&NodeDef| {
            declaration(graph, node)
                .is_some_and(|op| op.effects.must_run() && !matches!(op.behavior, Behavior::Call))
        };
        let effects = function.node_def.iter().filter(has_effect).map(|node| &node.name);
        let targets = function.control_ret.values().chain(effects);
        Self::new(Scope::of_function(graph, name)?, results.collect::<Result<Vec<_>>>()?, targets)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &'g NodeDef> {
        self.order.iter().map(|&index| &self.scope.nodes[index])
    }

    pub fn check_acyclic(&self) -> Result<()> {
        match self.cyclic {
            Some(index) => bail!("the graph has a cycle through node {:?}", self.scope.nodes[index].name),
            None => Ok(()),
        }
    }

    fn callees(&self, graph: &'g Graph) -> Result<Vec<&'g str>> {
        let mut all = Vec::new();
        for node in self.nodes() {
            all.extend(callees(graph, node).map_err(|error| self.scope.locate(at(node)(error)))?);
        }
        Ok(all)
    }
}

/// The functions that a node names, as its op type or in its attributes.
pub(super) fn callees<'g>(graph: &'g Graph, node: &'g NodeDef) -> Result<Vec<&'g str>> {
    let mut names = Vec::from_iter(graph.has_function(&node.op).then_some(&*node.op));
    for attribute in attributes::significant(&node.attr) {
        // An optional function, such as an initializer, is left out by giving it no name.
        for function in attribute.functions()?.iter().filter(|function| !function.name.is_empty()) {
            names.push(&signature(graph, &function.name)?.name);
        }
    }
    Ok(names)
}
