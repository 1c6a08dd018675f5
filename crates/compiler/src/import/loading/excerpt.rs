//! Cuts out of a restore op or an init op what some resources need.
//!
//! Every other node becomes a `NoOp` that keeps its place in the order, so it need not be supported.

use formats::Graph;
use formats::proto::{FunctionDef, NodeDef};
use hashbrown::{HashMap, HashSet};
use tensor::Result;

use super::trace::{Effect, guarded, is_call};
use super::{Stage, Step};
use crate::import::reach::{Body, callees};
use crate::import::scope::{Scope, Source, data_inputs};

/// A function's name, or an empty one for the graph.
type Place = String;

struct Part<'g> {
    body: Body<'g>,
    /// The nodes under TF1 control flow, until they are needed.
    guarded: HashSet<usize>,
    is_needed: Vec<bool>,
}

pub(super) struct Selection<'g> {
    graph: &'g Graph,
    stage: &'g Stage,
    parts: HashMap<Place, Part<'g>>,
    /// The places of which every node is needed: branches, loops and all that they call.
    whole: HashSet<Place>,
    pending: Vec<(Place, usize)>,
}

impl<'g> Selection<'g> {
    /// Adds the resources that the selected nodes touch to `wanted`.
    pub fn new(graph: &'g Graph, stage: &'g Stage, wanted: &mut HashSet<String>) -> Result<Self> {
        let mut this =
            Self { graph, stage, parts: HashMap::new(), whole: HashSet::new(), pending: Vec::new() };
        let mut known = 0;
        while std::mem::replace(&mut known, wanted.len()) < wanted.len() {
            for touch in stage.touches.iter().filter(|touch| wanted.contains(&*touch.resource)) {
                match touch.effect {
                    Effect::Reads => {}
                    Effect::Writes => {
                        this.pending.extend(touch.path.iter().map(|(place, at)| (place.to_string(), *at)))
                    }
                    Effect::Escapes => this.need_all("")?,
                }
            }
            while let Some((place, index)) = this.pending.pop() {
                this.need(&place, index)?;
            }
            let is_needed =
                |place: &str, index: usize| this.parts.get(place).is_some_and(|part| part.is_needed[index]);
            let run = stage
                .touches
                .iter()
                .filter(|touch| touch.path.iter().all(|(place, at)| is_needed(place, *at)));
            wanted.extend(run.map(|touch| touch.resource.to_string()));
        }
        Ok(this)
    }

    fn part(&mut self, place: &str) -> Result<&mut Part<'g>> {
        if !self.parts.contains_key(place) {
            let cut = &self.stage.cut;
            let body = match place {
                "" => Body::new(
                    Scope::of_graph(self.graph, cut.feeds.iter().map(|feed| &*feed.tensor))?,
                    [],
                    &cut.targets,
                )?,
                function => Body::of_function(self.graph, function)?,
            };
            self.pending.extend(body.results.iter().filter_map(producer).map(|index| (place.into(), index)));
            let (guarded, is_needed) = (guarded(&body), vec![false; body.scope.nodes.len()]);
            self.parts.insert(place.into(), Part { body, guarded, is_needed });
        }
        Ok(self.parts.get_mut(place).expect("it has just been added"))
    }

    fn need_all(&mut self, place: &str) -> Result<()> {
        if self.whole.insert(place.into()) {
            for index in self.part(place)?.body.order.clone() {
                // A call that is needed already is visited again, since now all of its function is.
                self.part(place)?.is_needed[index] = false;
                self.pending.push((place.into(), index));
            }
        }
        Ok(())
    }

    fn need(&mut self, place: &str, index: usize) -> Result<()> {
        let Part { body: Body { scope, .. }, guarded, is_needed } = self.part(place)?;
        if std::mem::replace(&mut is_needed[index], true) {
            return Ok(());
        }
        let node: &'g NodeDef = &scope.nodes[index];
        let mut inputs = Vec::new();
        for input in data_inputs(node) {
            inputs.extend(producer(&scope.source(input)?));
        }
        // TF1 control flow stays whole or goes whole.
        if guarded.contains(&index) {
            inputs.extend(std::mem::take(guarded));
        }
        self.pending.extend(inputs.into_iter().map(|input| (place.into(), input)));
        for callee in callees(self.graph, node)? {
            self.part(callee)?;
            if self.whole.contains(place) || !is_call(self.graph, node) {
                self.need_all(callee)?;
            }
        }
        Ok(())
    }

    /// `None` if nothing is needed.
    pub fn into_step(self) -> Option<Step> {
        let (mut nodes, mut functions) = (None, Vec::new());
        for part in self.parts.values() {
            match part.body.scope.function {
                None => {
                    let feeds = self.stage.cut.feeds.iter().map(|feed| part.body.scope.output(&feed.tensor));
                    let fed = feeds.flatten().map(|(index, _)| self.graph.nodes[index].clone());
                    nodes = Some(part.nodes().into_iter().chain(fed).collect());
                }
                Some((function, signature)) => functions.push(FunctionDef {
                    attr: Vec::new(),
                    signature: Some(signature.clone()),
                    node_def: part.nodes(),
                    ret: function.ret.clone(),
                    // Nodes that have become `NoOp`s may be all that leads to one that has not.
                    control_ret: (part.body.targets.iter().map(|&index| &function.node_def[index].name))
                        .map(|name| (name.clone(), name.clone()))
                        .collect(),
                }),
            }
        }
        let mut graph = Graph::new(nodes?, functions, self.graph.producer);
        graph.declared = self.graph.declared.clone();
        Some(Step { graph, cut: self.stage.cut.clone() })
    }
}

fn producer(source: &Source) -> Option<usize> {
    if let Source::Output(node, _) = *source { Some(node) } else { None }
}

impl Part<'_> {
    fn nodes(&self) -> Vec<NodeDef> {
        let scope = &self.body.scope;
        let excerpt = |&index: &usize| {
            let node = &scope.nodes[index];
            if self.is_needed[index] {
                return node.clone();
            }
            // A loop that is gone must leave no cycle.
            let inputs = node.input.iter().filter(|_| !node.op.ends_with("NextIteration"));
            let inputs = inputs.filter_map(|input| scope.control(input).ok()?);
            let input = inputs.map(|input| format!("^{}", scope.nodes[input].name)).collect();
            NodeDef { name: node.name.clone(), op: "NoOp".into(), input, attr: Vec::new() }
        };
        self.body.order.iter().map(excerpt).collect()
    }
}
