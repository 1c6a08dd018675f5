//! Follows a restore op or an init op through its functions, to learn what it does to which resource.

use std::rc::Rc;
use std::sync::Arc;

use formats::Graph;
use formats::proto::attr_value::Value;
use formats::proto::{self, NodeDef};
use hashbrown::{HashMap, HashSet};
use ir::MAX_NESTING;
use ops::{Behavior, Effects};
use tensor::{DType, Result, Tensor, ensure};

use super::{Origin, resource};
use crate::import::reach::{Body, callees};
use crate::import::scope::{Scope, Source, data_inputs, signature};
use crate::import::{Cut, at, declaration};

/// Functions that each call the next twice would otherwise take for ever.
const MAX_STEPS: usize = 1 << 23;

/// A use of a resource.
#[derive(Debug)]
pub(super) struct Touch {
    pub resource: Arc<str>,
    pub effect: Effect,
    /// The calls that lead to the node, and the node: each as its function's name, or none, and its index.
    pub path: Vec<(Arc<str>, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Reads,
    Writes,
    /// The handle goes where it is not followed, so any node may write through it.
    Escapes,
}

/// What is known of a tensor without running anything.
#[derive(Clone, Default)]
enum Known<'g> {
    #[default]
    Nothing,
    Resource(Rc<Resource>),
    /// The value of a `Const`, which is decoded only if it is needed.
    Constant(&'g NodeDef),
    CheckpointPrefix,
    /// A key and a slice of the checkpoint.
    Restored(Rc<(String, String)>),
}

struct Resource {
    name: Arc<str>,
    /// That of a variable's value.
    dtype: Option<DType>,
    /// Whether this is a TF1 reference, which ops may also take as a value, and not a handle.
    is_reference: bool,
}

impl Known<'_> {
    fn tensor(&self) -> Option<Tensor> {
        let Self::Constant(node) = self else { return None };
        let Value::Tensor(proto) = node.attribute("value").ok()?? else { return None };
        proto.to_tensor().ok()
    }

    fn strings(&self) -> Option<Vec<String>> {
        self.tensor()?.strings().ok()?.map(|bytes| Some(str::from_utf8(bytes).ok()?.into())).collect()
    }
}

/// The nodes that depend on TF1 control flow, which may skip them or repeat them.
pub(super) fn guarded(body: &Body) -> HashSet<usize> {
    let mut guarded = HashSet::new();
    for (&index, node) in body.order.iter().zip(body.nodes()) {
        let mut producers = node.input.iter().filter_map(|input| body.scope.control(input).ok()?);
        let steers =
            ["Switch", "Enter", "Merge", "NextIteration"].contains(&node.op.trim_start_matches("Ref"));
        if steers || !guarded.is_empty() && producers.any(|producer| guarded.contains(&producer)) {
            guarded.insert(index);
        }
    }
    guarded
}

pub(super) fn is_call(graph: &Graph, node: &NodeDef) -> bool {
    graph.has_function(&node.op)
        || declaration(graph, node).is_some_and(|op| matches!(op.behavior, Behavior::Call))
}

pub(super) struct Tracer<'g> {
    graph: &'g Graph,
    writes: HashMap<String, Origin>,
    touches: Vec<Touch>,
    /// Where the trace is.
    path: Vec<(Arc<str>, usize)>,
    steps: usize,
}

impl<'g> Tracer<'g> {
    /// The cut's feed, if it has one, is the checkpoint's prefix.
    pub fn trace(graph: &'g Graph, cut: &'g Cut) -> Result<(HashMap<String, Origin>, Vec<Touch>)> {
        let body =
            Body::new(Scope::of_graph(graph, cut.feeds.iter().map(|feed| &*feed.tensor))?, [], &cut.targets)?;
        let mut tracer =
            Self { graph, writes: HashMap::new(), touches: Vec::new(), path: Vec::new(), steps: 0 };
        tracer.run(&body, &[Known::CheckpointPrefix], true)?;
        Ok((tracer.writes, tracer.touches))
    }

    /// `runs_once` is false in a branch or a loop.
    fn run(&mut self, body: &Body<'g>, arguments: &[Known<'g>], runs_once: bool) -> Result<Vec<Known<'g>>> {
        self.steps += 1 + body.scope.nodes.len();
        ensure!(self.steps <= MAX_STEPS, ResourceExhausted, "it runs more than {MAX_STEPS} nodes");
        ensure!(self.path.len() <= MAX_NESTING, ResourceExhausted, "calls nest more than {MAX_NESTING} deep");
        let function = body.scope.function.map(|(_, signature)| &*signature.name);
        let (place, guarded) = (Arc::<str>::from(function.unwrap_or_default()), guarded(body));
        let mut outputs = vec![Vec::new(); body.scope.nodes.len()];
        for &index in &body.order {
            let node = &body.scope.nodes[index];
            let operands = data_inputs(node)
                .map(|input| self.lookup(body, arguments, &outputs, body.scope.source(input)?));
            let operands = operands.collect::<Result<Vec<_>>>()?;
            self.path.push((place.clone(), index));
            let known = self.step(node, function, operands, runs_once && !guarded.contains(&index));
            outputs[index] = known.map_err(at(node))?;
            self.path.pop();
        }
        body.results.iter().map(|&source| self.lookup(body, arguments, &outputs, source)).collect()
    }

    fn lookup(
        &self,
        body: &Body,
        arguments: &[Known<'g>],
        outputs: &[Vec<Known<'g>>],
        source: Source,
    ) -> Result<Known<'g>> {
        let known = match source {
            Source::Argument(index) => arguments.get(index),
            Source::Output(node, port) => match (port.name, &body.scope.nodes[node].op) {
                (Some(name), function) if self.graph.has_function(function) => {
                    let results = &signature(self.graph, function)?.output_arg;
                    results
                        .iter()
                        .position(|result| result.name == name)
                        .and_then(|index| outputs[node].get(index))
                }
                // The other ops that are followed have one output, or one list of them.
                _ => outputs[node].get(port.index),
            },
        };
        Ok(known.cloned().unwrap_or_default())
    }

    /// Records what a node does, and returns what is known of its outputs.
    fn step(
        &mut self,
        node: &'g NodeDef,
        function: Option<&str>,
        mut operands: Vec<Known<'g>>,
        runs_once: bool,
    ) -> Result<Vec<Known<'g>>> {
        let op = declaration(self.graph, node);
        let gives_reference = op.and_then(|op| op.outputs.first()).is_some_and(|output| output.is_reference);
        if let Some(name) = resource(self.graph, node, function)? {
            let dtype = if let Some(Value::Type(number)) = node.attribute("dtype")? {
                proto::dtype(number).ok()
            } else {
                None
            };
            let resource = Resource { name: name.into(), dtype, is_reference: gives_reference };
            return Ok(vec![Known::Resource(resource.into())]);
        }
        match (node.op.as_str(), &operands[..]) {
            ("Const", _) => return Ok(vec![Known::Constant(node)]),
            ("Identity" | "IdentityN" | "RefIdentity" | "PlaceholderWithDefault", _) => return Ok(operands),
            ("Switch" | "RefSwitch" | "Enter" | "RefEnter", [data, rest @ ..]) => {
                rest.iter().for_each(|predicate| self.touch(predicate, Effect::Reads, &Known::Nothing));
                return Ok(vec![data.clone(); 2]);
            }
            ("RestoreV2", [Known::CheckpointPrefix, keys, slices]) => {
                let entries =
                    keys.strings().unwrap_or_default().into_iter().zip(slices.strings().unwrap_or_default());
                return Ok(entries.map(|entry| Known::Restored(entry.into())).collect());
            }
            ("Assign" | "AssignVariableOp", [target, value]) => {
                self.touch(target, Effect::Writes, if runs_once { value } else { &Known::Nothing });
                self.touch(value, Effect::Reads, &Known::Nothing);
                return Ok(vec![target.clone()]);
            }
            _ => {}
        }
        let callees = callees(self.graph, node)?;
        for &callee in &callees {
            let body = Body::of_function(self.graph, callee)?;
            if is_call(self.graph, node) {
                return self.run(&body, &operands, runs_once);
            }
            self.run(&body, &[], false)?;
        }
        for (index, operand) in operands.iter().enumerate() {
            let Known::Resource(resource) = operand else { continue };
            let is_read = |op: &ops::OpDef| op.inputs.get(index).is_none_or(|input| !input.is_reference);
            let effect = match op {
                Some(op) if resource.is_reference && is_read(op) => Effect::Reads,
                Some(op) if op.effects == Effects::Pure || !callees.is_empty() => Effect::Escapes,
                Some(op) if op.effects == Effects::Read => Effect::Reads,
                _ => Effect::Writes,
            };
            self.touch(operand, effect, &Known::Nothing);
        }
        operands.truncate(gives_reference.into());
        Ok(operands)
    }

    /// `value` is what a write leaves in the resource.
    fn touch(&mut self, operand: &Known, effect: Effect, value: &Known) {
        let Known::Resource(resource) = operand else { return };
        self.touches.push(Touch { resource: resource.name.clone(), effect, path: self.path.clone() });
        if effect == Effect::Reads {
            return;
        }
        let origin = match (value, resource.dtype) {
            (Known::Restored(entry), Some(dtype)) => {
                Some(Origin::Checkpoint { key: entry.0.clone(), slice: entry.1.clone(), dtype })
            }
            _ => value.tensor().filter(|value| Some(value.dtype()) == resource.dtype).map(Origin::Constant),
        };
        // Two different writes need not be ordered.
        let origin =
            origin.filter(|origin| self.writes.get(&*resource.name).is_none_or(|earlier| earlier == origin));
        self.writes.insert(resource.name.to_string(), origin.unwrap_or(Origin::Computed));
    }
}
