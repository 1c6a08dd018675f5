//! Kernels that the user writes in Rust.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use formats::proto::attr_value::Value;
use formats::proto::op_def::ArgDef;
use formats::proto::{self, NodeDef, OpDef};
use ops::families::foreign::{Prepared, Provider};
use tensor::{DType, PartialShape, Result, Tensor, error};

/// An op of your own, or one of TensorFlow's that Ferroflow lacks. Register it in
/// [`Options::custom_ops`](crate::Options::custom_ops). `examples/custom_op.rs` has a whole program.
///
/// ```
/// use ferroflow::{CustomKernel, CustomOp, Node, Port, Result, Tensor};
///
/// struct Scale;
///
/// impl CustomOp for Scale {
///     fn name(&self) -> &str {
///         "Scale"
///     }
///
///     fn inputs(&self) -> Vec<Port> {
///         vec![Port::one("x", "float32")]
///     }
///
///     fn outputs(&self) -> Vec<Port> {
///         vec![Port::one("y", "float32")]
///     }
///
///     fn prepare(&self, node: &Node) -> Result<CustomKernel> {
///         let factor = node.float("factor")?.unwrap_or(1.0);
///         Ok(Box::new(move |inputs| {
///             let scaled = Vec::from_iter(inputs[0].values::<f32>()?.iter().map(|x| x * factor));
///             Ok(vec![Tensor::new(inputs[0].shape(), &scaled)?])
///         }))
///     }
/// }
/// ```
pub trait CustomOp: Send + Sync {
    /// As the graph has it, such as `ZeroOut`. It cannot be that of one of Ferroflow's ops.
    fn name(&self) -> &str;

    fn inputs(&self) -> Vec<Port>;

    /// They need the names that TensorFlow's registration gives them, by which functions refer to them.
    fn outputs(&self) -> Vec<Port>;

    /// A stateful op always runs, and in the graph's order. Any other is dropped if nothing uses its outputs.
    fn is_stateful(&self) -> bool {
        false
    }

    /// What is certain of the outputs' shapes, one for each tensor. With it, the ops that follow are compiled better.
    fn output_shapes(&self, _node: &Node, _inputs: &[PartialShape]) -> Option<Vec<PartialShape>> {
        None
    }

    /// Runs once for each node whenever a function is compiled.
    fn prepare(&self, node: &Node) -> Result<CustomKernel>;
}

/// Takes the tensors of all inputs in order, which have their declared types and any shapes, and gives those of all
/// outputs. Many threads may call it at once.
pub type CustomKernel = Prepared;

impl fmt::Debug for dyn CustomOp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// An input or an output. Its type is the name of a [`DType`], such as `float32`, or of an attribute, such as `T`.
#[derive(Clone, Debug)]
pub struct Port(ArgDef);

impl Port {
    pub fn one(name: &str, ty: &str) -> Self {
        let arg = ArgDef { name: name.into(), ..ArgDef::default() };
        Self(match DType::from_name(ty) {
            Some(dtype) => ArgDef { r#type: dtype as i32, ..arg },
            None => ArgDef { type_attr: ty.into(), ..arg },
        })
    }

    /// As many tensors as the attribute `count` says.
    pub fn repeated(name: &str, count: &str, ty: &str) -> Self {
        Self(ArgDef { number_attr: count.into(), ..Self::one(name, ty).0 })
    }

    /// A tensor for each entry of the attribute `types`.
    pub fn list(name: &str, types: &str) -> Self {
        Self(ArgDef { name: name.into(), type_list_attr: types.into(), ..ArgDef::default() })
    }
}

/// A use of a custom op. An attribute is `None` where the model leaves it to its default, and an error if it is of
/// another kind.
#[derive(Debug)]
pub struct Node(NodeDef);

macro_rules! attributes {
    ($($method:ident -> $type:ty { $pattern:pat => $value:expr })*) => {$(
        pub fn $method(&self, name: &str) -> Result<Option<$type>> {
            match self.0.attribute(name)? {
                None => Ok(None),
                Some($pattern) => Ok(Some($value)),
                Some(_) => Err(error!(InvalidArgument, "attribute {name} is no {}", stringify!($method))),
            }
        }
    )*};
}

impl Node {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    attributes! {
        bool -> bool { Value::B(flag) => flag }
        int -> i64 { Value::I(int) => int }
        float -> f32 { Value::F(float) => float }
        string -> Vec<u8> { Value::S(bytes) => bytes.into() }
        dtype -> DType { Value::Type(number) => proto::dtype(number)? }
        shape -> PartialShape { Value::Shape(shape) => shape.to_partial()? }
        tensor -> Tensor { Value::Tensor(tensor) => tensor.to_tensor()? }
        ints -> Vec<i64> { Value::List(list) => list.i }
        floats -> Vec<f32> { Value::List(list) => list.f }
        strings -> Vec<Vec<u8>> { Value::List(list) => list.s.into_iter().map(Vec::from).collect() }
    }
}

pub(crate) fn declaration(op: &dyn CustomOp) -> OpDef {
    let [input_arg, output_arg] =
        [op.inputs(), op.outputs()].map(|ports| ports.into_iter().map(|port| port.0).collect());
    OpDef {
        control_output: Vec::new(),
        name: op.name().into(),
        input_arg,
        output_arg,
        attr: Vec::new(),
        is_stateful: op.is_stateful(),
    }
}

pub(crate) struct CustomOps(pub HashMap<String, Arc<dyn CustomOp>>);

impl CustomOps {
    fn find(&self, node: &str) -> Result<(&dyn CustomOp, Node)> {
        let node = NodeDef::from_text(node.as_bytes())?;
        let op =
            self.0.get(&node.op).ok_or_else(|| error!(NotFound, "no custom op {} is registered", node.op))?;
        Ok((&**op, Node(node)))
    }
}

impl Provider for CustomOps {
    fn prepare(&self, node: &str, _: &[DType]) -> Result<Prepared> {
        self.find(node).and_then(|(op, node)| op.prepare(&node))
    }

    fn result_shapes(
        &self,
        node: &str,
        operands: &[(DType, PartialShape, Option<Tensor>)],
    ) -> Result<Vec<PartialShape>> {
        let (op, node) = self.find(node)?;
        Ok(op
            .output_shapes(&node, &Vec::from_iter(operands.iter().map(|operand| operand.1.clone())))
            .unwrap_or_default())
    }
}
