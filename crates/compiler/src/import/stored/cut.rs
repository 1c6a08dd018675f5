//! Makes a function take the feeds of a cut and return its fetches.

use hashbrown::{HashMap, HashSet};
use ir::{Attribute, Block, Location, Module, Name, Op, Origin, Type, Value, tf_executor};
use tensor::{DType, PartialShape, Result, bail, ensure, error};

use super::is_placeholder;
use crate::edit::{free_name, ops_in};
use crate::hint;
use crate::import::Cut;
use crate::passes::{Replacements, graph_pruning};

/// A node of a plain graph.
struct Node {
    name: Name,
    /// The op that computes it, and the one whose results others use, which is its island if it has one.
    op: Op,
    outer: Op,
    /// What a placeholder declares.
    shape: PartialShape,
}

#[derive(Default)]
pub struct Nodes {
    list: Vec<Node>,
    by_name: HashMap<Name, usize>,
}

/// The block of a function's `tf_executor.graph`, or else its own.
fn node_block(module: &Module, function: Op) -> Block {
    let body = module[function].regions[0];
    graphs(module, body).first().map_or(body, |&graph| module[graph].regions[0])
}

fn graphs(module: &Module, body: Block) -> Vec<Op> {
    module[body].ops.iter().copied().filter(|&op| module[op].name == tf_executor::GRAPH).collect()
}

fn terminator(module: &Module, block: Block) -> Op {
    *module[block].ops.last().expect("a verified block ends in a terminator")
}

impl Nodes {
    /// A node whose location has no name is named as TensorFlow would name it: `Add`, `Add_1` and so on.
    pub fn of(module: &Module, function: Op) -> Self {
        let (mut nodes, mut counts) = (Self::default(), HashMap::<&str, usize>::new());
        let ops = &module[node_block(module, function)].ops;
        for &outer in &ops[..ops.len() - 1] {
            let op = match module[outer].regions.first().map(|&region| &module[region].ops[..]) {
                Some(&[op, last])
                    if module[outer].name == tf_executor::ISLAND
                        && module[last].operands[..] == module[op].results[..] =>
                {
                    op
                }
                _ => outer,
            };
            let wanted = if let Location::Node { name, .. } = &module[op].location {
                name.to_string()
            } else {
                let kind = module[op].name.split_once('.').map_or("", |(_, kind)| kind);
                let count = counts.entry(kind).and_modify(|count| *count += 1).or_default();
                if *count == 0 { kind.into() } else { format!("{kind}_{count}") }
            };
            let is_repeated = nodes.by_name.contains_key(wanted.as_str());
            let wanted = if is_repeated { format!("{wanted}_{}", nodes.list.len()) } else { wanted };
            let name = free_name(&wanted, |name| nodes.by_name.contains_key(name));
            let shape = match module[op].attributes.get("shape") {
                Some(Attribute::Shape(shape)) if module[op].name.starts_with("tf.Placeholder") => {
                    shape.clone()
                }
                _ => PartialShape::UNRANKED,
            };
            nodes.by_name.insert(name.clone(), nodes.list.len());
            nodes.list.push(Node { name, op, outer, shape });
        }
        nodes
    }

    /// Makes each node's name its location, so that errors show it and copies keep it.
    pub fn name_locations(&self, module: &mut Module) {
        for Node { name, op, .. } in &self.list {
            let kind = module[*op].name.split_once('.').map_or("", |(_, kind)| kind).into();
            module[*op].location = Location::Node { op: kind, name: name.clone() };
        }
    }

    fn output(&self, module: &Module, tensor: &str) -> Result<(&Node, Value)> {
        let (name, index) = tensor.split_once(':').unwrap_or((tensor, "0"));
        let Some(node) = self.by_name.get(name).map(|&at| &self.list[at]) else {
            let hint = hint::nearest(name, self.list.iter().map(|node| node.name.as_str()));
            bail!(NotFound, "the graph has no node {name:?}{hint}")
        };
        let value = index.parse().ok().and_then(|index: usize| module[node.outer].results.get(index));
        let value = value.filter(|&&value| module[value].ty.shape().is_some());
        Ok((node, *value.ok_or_else(|| error!(InvalidArgument, "node {name:?} has no output {index}"))?))
    }

    pub fn describe(&self, module: &Module, tensor: &str) -> Result<(Option<DType>, PartialShape)> {
        self.output(module, tensor).map(|(node, value)| (module[value].ty.dtype(), node.shape.clone()))
    }

    pub fn placeholders(&self, module: &Module) -> Vec<String> {
        let nodes = self.list.iter().filter(|node| is_placeholder(module, node.op));
        nodes.map(|node| format!("{}:0", node.name)).collect()
    }

    pub fn sinks(&self, module: &Module, function: Op) -> Vec<String> {
        let used = used_in(module, module[function].regions[0]);
        let is_sink = |node: &&Node| {
            let results = &module[node.outer].results;
            !module[node.op].operands.is_empty()
                && results.first().is_some_and(|&first| module[first].ty.shape().is_some())
                && !results.iter().any(|result| used.contains(result))
        };
        self.list.iter().filter(is_sink).map(|node| format!("{}:0", node.name)).collect()
    }
}

fn used_in(module: &Module, block: Block) -> HashSet<Value> {
    ops_in(module, block).into_iter().flat_map(|op| module[op].operands.iter().copied()).collect()
}

/// As in a session, not even a check runs unless a fetch needs it.
fn prune(module: &mut Module, graph: Op) {
    graph_pruning::prune(module, module[graph].regions[0], |_, _| false);
}

/// Cuts a plain graph between any of its tensors.
pub fn between_tensors(module: &mut Module, function: Op, cut: &Cut) -> Result<()> {
    let (nodes, body) = (Nodes::of(module, function), module[function].regions[0]);
    let (mut arguments, mut fed) = (HashMap::new(), HashSet::new());
    for feed in &cut.feeds {
        let (node, value) = nodes.output(module, &feed.tensor)?;
        let dtype = module[value].ty.dtype().unwrap_or(feed.dtype);
        ensure!(dtype == feed.dtype, "tensor {:?} is {dtype}, but is fed {}", feed.tensor, feed.dtype);
        let argument = module.add_argument(body, Type::tensor(feed.dtype, feed.shape.clone()));
        ensure!(arguments.insert(value, argument).is_none(), "tensor {:?} is fed twice", feed.tensor);
        fed.extend(
            module[node.outer].results.last().copied().filter(|&last| module[last].ty == Type::CONTROL),
        );
    }
    let mut fetched = Vec::new();
    for tensor in &cut.fetches {
        fetched.push(nodes.output(module, tensor)?.1);
    }
    let mut results = fetched.clone();
    if let Some(&graph) = graphs(module, body).first() {
        module[graph].results.clear();
        results = fetched.iter().map(|&value| module.add_result(graph, module[value].ty.clone())).collect();
        let fetch = terminator(module, module[graph].regions[0]);
        module[fetch].operands = fetched.into();
    }
    let last = terminator(module, body);
    module[last].operands = results.into();

    // A node that is fed need not run, so nothing waits for it.
    let mut replacements = Replacements::default();
    arguments.into_iter().for_each(|(value, argument)| replacements.insert(&[value], &[argument]));
    for op in ops_in(module, body) {
        module[op].operands.retain(|operand| !fed.contains(operand));
        replacements.apply(&mut module[op]);
    }
    graphs(module, body).into_iter().for_each(|graph| prune(module, graph));
    Ok(())
}

/// Gives a function's arguments the shapes of the feeds, and leaves it only the results that are fetched.
pub fn of_function(module: &mut Module, function: Op, cut: &Cut) -> Result<()> {
    let body = module[function].regions[0];
    let (arguments, last) = (module[body].arguments.clone(), terminator(module, body));
    ensure!(arguments.len() == cut.feeds.len(), "{:?} takes {} inputs", cut.targets[0], arguments.len());
    for (argument, feed) in arguments.into_iter().zip(&cut.feeds) {
        let ty = &mut module[argument].ty;
        ensure!(
            ty.dtype() == Some(feed.dtype),
            "input {} is declared {}, but is {ty}",
            feed.tensor,
            feed.dtype
        );
        *ty = Type::tensor(feed.dtype, feed.shape.clone());
    }
    let result = |name: &String| module[last].operands.get(name.parse::<usize>().ok()?).copied();
    let results = cut.fetches.iter().map(result).collect::<Option<_>>();
    module[last].operands =
        results.ok_or_else(|| error!(NotFound, "there are no results {:?}", cut.fetches))?;

    // What only the other results need must not run, since it may write or fail.
    let used = used_in(module, body);
    for graph in graphs(module, body) {
        let (fetch, results) = (terminator(module, module[graph].regions[0]), module[graph].results.clone());
        let mut is_kept = results.iter().map(|result| used.contains(result));
        module[fetch].operands.retain(|_| is_kept.next().unwrap_or(true));
        module[graph].results.retain(|result| used.contains(result));
        for (index, result) in module[graph].results.clone().into_iter().enumerate() {
            module[result].origin = Origin::Result(graph, index);
        }
        if module[graph].results.len() < results.len() {
            prune(module, graph);
        }
    }
    Ok(())
}
