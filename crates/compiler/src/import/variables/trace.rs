//! Follows a restore op or an init op through its functions, to learn what it assigns to which variable.

use std::rc::Rc;

use formats::Graph;
use formats::proto::NodeDef;
use formats::proto::attr_value::Value;
use hashbrown::HashMap;
use ir::MAX_NESTING;
use ops::{Behavior, Effects};
use tensor::{DType, Result, Tensor, ensure};

use super::{Origin, VariableName, dtype_attribute};
use crate::import::reach::{Body, callees};
use crate::import::scope::{Scope, Source, data_inputs, signature};
use crate::import::{at, declaration};

/// Functions that each call the next twice would otherwise take for ever.
const MAX_STEPS: usize = 1 << 23;

/// What is known of a tensor without running anything.
#[derive(Clone, Default)]
pub(super) enum Known<'g> {
    #[default]
    Nothing,
    Variable(Rc<Variable>),
    /// The value of a `Const`, which is decoded only if it is needed.
    Constant(&'g NodeDef),
    Tensor(Tensor),
    CheckpointPrefix,
    /// A key and a slice of the checkpoint.
    Restored(Rc<(String, String)>),
}

pub(super) struct Variable {
    name: VariableName,
    dtype: Option<DType>,
    /// Whether this is a TF1 reference, which ops may also take as a value, and not a handle.
    is_reference: bool,
}

impl Known<'_> {
    fn tensor(&self) -> Option<Tensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor.clone()),
            Self::Constant(node) => match node.attribute("value").ok()?? {
                Value::Tensor(proto) => proto.to_tensor().ok(),
                _ => None,
            },
            _ => None,
        }
    }

    fn strings(&self) -> Option<Vec<String>> {
        self.tensor()?.strings().ok()?.map(|bytes| Some(str::from_utf8(bytes).ok()?.into())).collect()
    }
}

pub(super) struct Tracer<'g> {
    graph: &'g Graph,
    writes: HashMap<VariableName, Origin>,
    steps: usize,
}

/// Where in the trace a body is run.
#[derive(Clone, Copy)]
struct Context {
    depth: usize,
    /// False in a branch or a loop.
    runs_once: bool,
}

impl<'g> Tracer<'g> {
    pub fn writes(
        graph: &'g Graph,
        target: &'g String,
        feeds: HashMap<&str, Known<'g>>,
    ) -> Result<HashMap<VariableName, Origin>> {
        let (tensors, arguments): (Vec<_>, Vec<_>) = feeds.into_iter().unzip();
        let body = Body::new(Scope::of_graph(graph, tensors)?, [], [target])?;
        let mut tracer = Self { graph, writes: HashMap::new(), steps: 0 };
        tracer.run(&body, &arguments, Context { depth: 0, runs_once: true })?;
        Ok(tracer.writes)
    }

    fn run(&mut self, body: &Body<'g>, arguments: &[Known<'g>], context: Context) -> Result<Vec<Known<'g>>> {
        self.steps += 1 + body.scope.nodes.len();
        ensure!(self.steps <= MAX_STEPS, ResourceExhausted, "it runs more than {MAX_STEPS} nodes");
        let mut outputs = vec![Vec::new(); body.scope.nodes.len()];
        // Whether a node depends on TF1 control flow, which may skip it or repeat it.
        let mut is_guarded = vec![false; body.scope.nodes.len()];
        for &index in &body.order {
            let node = &body.scope.nodes[index];
            let operands = data_inputs(node)
                .map(|input| self.lookup(body, arguments, &outputs, body.scope.source(input)?));
            let operands = operands.collect::<Result<Vec<_>>>()?;
            let mut producers = node.input.iter().filter_map(|input| body.scope.control(input).ok()?);
            is_guarded[index] = node.op.contains("Switch") || producers.any(|producer| is_guarded[producer]);
            let context = Context { runs_once: context.runs_once && !is_guarded[index], ..context };
            outputs[index] = self.step(node, operands, context).map_err(at(node))?;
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

    /// Records what a node writes, and returns what is known of its outputs.
    fn step(
        &mut self,
        node: &'g NodeDef,
        operands: Vec<Known<'g>>,
        context: Context,
    ) -> Result<Vec<Known<'g>>> {
        if let Some(name) = VariableName::of(node)? {
            let (dtype, is_reference) = (dtype_attribute(node, "dtype")?, node.op != "VarHandleOp");
            return Ok(vec![Known::Variable(Variable { name, dtype, is_reference }.into())]);
        }
        match (node.op.as_str(), &operands[..]) {
            ("Const", _) => Ok(vec![Known::Constant(node)]),
            ("Identity", [Known::Variable(variable)]) if variable.is_reference => Ok(Vec::new()),
            ("Identity" | "IdentityN" | "RefIdentity" | "PlaceholderWithDefault", _) => Ok(operands),
            ("RestoreV2", [Known::CheckpointPrefix, keys, slices]) => {
                let entries =
                    keys.strings().unwrap_or_default().into_iter().zip(slices.strings().unwrap_or_default());
                Ok(entries.map(|entry| Known::Restored(entry.into())).collect())
            }
            ("Assign" | "AssignVariableOp", [target @ Known::Variable(variable), value]) => {
                self.write(node, variable, if context.runs_once { value } else { &Known::Nothing });
                Ok(vec![target.clone()])
            }
            ("IsVariableInitialized" | "VarIsInitializedOp", _) => Ok(Vec::new()),
            _ => self.step_other(node, &operands, context),
        }
    }

    fn step_other(
        &mut self,
        node: &'g NodeDef,
        operands: &[Known<'g>],
        context: Context,
    ) -> Result<Vec<Known<'g>>> {
        let op = declaration(node);
        let is_call =
            self.graph.has_function(&node.op) || op.is_some_and(|op| matches!(op.behavior, Behavior::Call));
        for callee in callees(self.graph, node)? {
            let depth = context.depth + 1;
            ensure!(depth <= MAX_NESTING, ResourceExhausted, "calls nest more than {MAX_NESTING} deep");
            let body = Body::of_function(self.graph, callee)?;
            if is_call {
                return self.run(&body, operands, Context { depth, ..context });
            }
            self.run(&body, &[], Context { depth, runs_once: false })?;
        }
        // A variable that goes anywhere else counts as written, unless the op is known only to read it.
        for operand in operands {
            let Known::Variable(variable) = operand else { continue };
            match op.map(|op| op.effects) {
                Some(Effects::Read) => {}
                Some(Effects::Pure) if variable.is_reference => {}
                _ => self.write(node, variable, &Known::Nothing),
            }
        }
        Ok(Vec::new())
    }

    fn write(&mut self, node: &NodeDef, variable: &Variable, value: &Known) {
        let origin = match (value, variable.dtype) {
            (Known::Restored(entry), Some(dtype)) => {
                Some(Origin::Checkpoint { key: entry.0.clone(), slice: entry.1.clone(), dtype })
            }
            _ => value.tensor().filter(|value| Some(value.dtype()) == variable.dtype).map(Origin::Constant),
        };
        // Two different writes need not be ordered.
        let origin =
            origin.filter(|origin| self.writes.get(&variable.name).is_none_or(|earlier| earlier == origin));
        let computed = || Origin::Computed { node: format!("{} {:?}", node.op, node.name) };
        self.writes.insert(variable.name.clone(), origin.unwrap_or_else(computed));
    }
}
