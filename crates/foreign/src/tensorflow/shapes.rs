//! Asks an op's own shape function, by importing a graph of that one node.

use formats::proto::attr_value::Value;
use formats::proto::{Attr, GraphDef, NodeDef, TensorProto, TensorShapeProto, VersionDef};
use prost::Message;
use tensor::{DType, PartialShape, Result, Tensor, ensure};

use super::Library;
use super::api::{Output, Status};

/// Late enough for a placeholder's `[]` to mean a scalar.
const PRODUCER: i32 = 27;

/// What is known of an operand.
pub struct Operand {
    pub dtype: DType,
    pub shape: PartialShape,
    pub value: Option<Tensor>,
}

impl Operand {
    fn node(&self, name: String) -> Result<NodeDef> {
        let (op, key, value) = match &self.value {
            Some(value) => ("Const", "value", Value::Tensor(TensorProto::from_tensor(value)?)),
            None => ("Placeholder", "shape", Value::Shape(TensorShapeProto::from_partial(&self.shape))),
        };
        let attr = vec![Attr::new("dtype", Value::Type(self.dtype as i32)), Attr::new(key, value)];
        Ok(NodeDef { name, op: op.into(), input: Vec::new(), attr })
    }
}

impl Library {
    pub fn result_shapes(self, node: &NodeDef, operands: &[Operand]) -> Result<Vec<PartialShape>> {
        let input = Vec::from_iter((0..operands.len()).map(|index| format!("operand_{index}")));
        let nodes = operands.iter().zip(&input).map(|(operand, name)| operand.node(name.clone()));
        let mut nodes = nodes.collect::<Result<Vec<_>>>()?;
        nodes.push(NodeDef { name: "op".into(), input, ..node.clone() });
        let versions = Some(VersionDef { producer: PRODUCER });
        let bytes = GraphDef { node: nodes, library: None, versions }.encode_to_vec();

        let (api, status) = (self.0, Status::new(self.0)?);
        // SAFETY: Each object is new and outlives its uses, and `dims` has room for the rank.
        unsafe {
            let graph = self.import(&bytes)?;
            let operation = (api.TF_GraphOperationByName)(graph.get(), c"op".as_ptr());
            ensure!(!operation.is_null(), Internal, "TensorFlow has lost the node");
            let shape = |index| {
                let output = Output { operation, index };
                let rank = status.check(|s| (api.TF_GraphGetTensorNumDims)(graph.get(), output, s))?;
                let Ok(mut dims) = usize::try_from(rank).map(|rank| vec![0; rank]) else {
                    return Ok(PartialShape::UNRANKED);
                };
                status.check(|s| {
                    (api.TF_GraphGetTensorShape)(graph.get(), output, dims.as_mut_ptr(), rank, s)
                })?;
                Ok(dims.into_iter().map(|dim| dim.try_into().ok()).collect())
            };
            (0..(api.TF_OperationNumOutputs)(operation)).map(shape).collect()
        }
    }
}
