//! What a graph tells of its tensors without being imported, for ops that have no declaration too.

use formats::Graph;
use formats::proto::attr_value::Value;
use formats::proto::{self, NodeDef};
use hashbrown::HashSet;
use ir::Attributes;
use ops::{Arg, Count, OpDef};
use tensor::{DType, PartialShape, Result};

use super::build::{dtypes, no_output};
use super::scope::{Port, Scope, data_inputs, signature};
use super::{at, attributes, declaration, is_placeholder};
use crate::derived::stated;

/// Before this version of GraphDef, a Placeholder of unknown shape had the shape `[]`.
const SCALAR_PLACEHOLDERS_SINCE: i32 = 22;

/// The type of a tensor, if its producer or a consumer tells it, and the shape that a placeholder declares.
pub fn describe(graph: &Graph, tensor: &str) -> Result<(Option<DType>, PartialShape)> {
    let scope = Scope::of_graph(graph, [])?;
    let (types, (index, port)) = (Types::new(graph, &scope), scope.output(tensor)?);
    let dtype = types.produced(tensor)?.or_else(|| types.consumed(index, port));
    let node = &graph.nodes[index];
    let shape = match node.attribute("shape").map_err(at(node))? {
        Some(Value::Shape(shape)) if is_placeholder(node) || node.op == "PlaceholderWithDefault" => {
            let is_old = node.op == "Placeholder" && graph.producer < SCALAR_PLACEHOLDERS_SINCE;
            if is_old && shape.dim.is_empty() { PartialShape::UNRANKED } else { shape.to_partial()? }
        }
        _ => PartialShape::UNRANKED,
    };
    Ok((dtype, shape))
}

/// The tensors that have no value unless they are fed: a GraphDef's likely inputs.
pub fn placeholders(graph: &Graph) -> Vec<String> {
    graph.nodes.iter().filter(|node| is_placeholder(node)).map(|node| format!("{}:0", node.name)).collect()
}

/// The computed tensors that nothing uses: a GraphDef's likely outputs.
pub fn sinks(graph: &Graph) -> Vec<String> {
    let inputs = graph.nodes.iter().flat_map(|node| &node.input);
    let used: HashSet<_> =
        inputs.filter_map(|input| input.trim_start_matches('^').split(':').next()).collect();
    let is_sink = |node: &&NodeDef| {
        !used.contains(&*node.name)
            && data_inputs(node).next().is_some()
            && declaration(graph, node).is_none_or(|op| !op.outputs.is_empty())
    };
    graph.nodes.iter().filter(is_sink).map(|node| format!("{}:0", node.name)).collect()
}

pub(super) struct Types<'a, 'g> {
    graph: &'g Graph,
    scope: &'a Scope<'g>,
}

impl<'a, 'g> Types<'a, 'g> {
    pub fn new(graph: &'g Graph, scope: &'a Scope<'g>) -> Self {
        Self { graph, scope }
    }

    /// The type that a tensor's producer gives it. One that is left out is followed to the operand that has it.
    pub fn produced(&self, tensor: &str) -> Result<Option<DType>> {
        let (mut index, mut port) = self.scope.output(tensor)?;
        // No path without a cycle is longer.
        for _ in self.scope.nodes {
            let node = &self.scope.nodes[index];
            let Some(op) = declaration(self.graph, node) else {
                return self.undeclared(node, port).map_err(at(node));
            };
            let attributes = self.signature_attributes(node, op)?;
            let mut outputs = Vec::new();
            for output in op.outputs {
                let Some(len) = output.len(&attributes).map_err(at(node))? else { return Ok(None) };
                outputs.extend((0..len).map(|offset| (output, offset)));
            }
            let &(output, offset) =
                outputs.get(port.index).ok_or_else(|| no_output(node, port, outputs.len()))?;
            if let Some(dtype) = stated(output, offset, &attributes) {
                return Ok(Some(dtype));
            }
            let inputs = op.inputs_of(&attributes, data_inputs(node).count()).map_err(at(node))?;
            match inputs.iter().zip(data_inputs(node)).find(|(input, _)| input.ty == output.ty) {
                Some((_, operand)) => (index, port) = self.scope.output(operand)?,
                None => return Ok(op.attribute(&attributes, output.ty).and_then(|ty| ty.as_dtype())),
            }
        }
        Ok(None)
    }

    /// Functions have a signature, and the ops that start input pipelines list their types.
    fn undeclared(&self, node: &NodeDef, port: Port) -> Result<Option<DType>> {
        if self.graph.has_function(&node.op) {
            return Ok(dtypes(&signature(self.graph, &node.op)?.output_arg)?.get(port.index).copied());
        }
        let list = match node.op.as_str() {
            "IteratorGetNext" => node.attribute("output_types")?,
            op if op.starts_with("QueueDequeue") => node.attribute("component_types")?,
            _ => None,
        };
        let Some(Value::List(list)) = list else { return Ok(None) };
        list.r#type.get(port.index).map(|&number| proto::dtype(number)).transpose()
    }

    /// The type that the first consumer to state one takes an output as.
    fn consumed(&self, producer: usize, port: Port) -> Option<DType> {
        let is_it =
            |input| self.scope.output(input).is_ok_and(|(n, p)| (n, p.index) == (producer, port.index));
        self.scope.nodes.iter().find_map(|node| {
            let position = data_inputs(node).position(is_it)?;
            let op = declaration(self.graph, node)?;
            let attributes = self.signature_attributes(node, op).ok()?;
            let inputs = op.inputs_of(&attributes, data_inputs(node).count()).ok()?;
            let first = inputs.iter().position(|input| input.name == inputs[position].name)?;
            stated(inputs[position], position - first, &attributes)
        })
    }

    /// Only the attributes that give the types and counts of operands and results.
    fn signature_attributes(&self, node: &NodeDef, op: &OpDef) -> Result<Attributes> {
        let describes =
            |arg: &Arg, key: &str| arg.ty == key || matches!(arg.count, Count::Attribute(n) if n == key);
        let mut kept = node.attr.clone();
        kept.retain(|attribute| op.inputs.iter().chain(op.outputs).any(|arg| describes(arg, &attribute.key)));
        attributes::convert(self.graph, &kept).map_err(at(node))
    }
}
