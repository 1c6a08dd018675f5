//! Writes a module of `tf` ops as a SavedModel in TF1's style, which both TensorFlow's loaders take.
//!
//! Signatures and the initializer stand in the main graph. Large constants become variables, so the graph stays small.

use std::collections::BTreeMap;

use formats::proto::op_def::ArgDef;
use formats::proto::{self, Attr, FunctionDef, NodeDef, TensorProto, TensorShapeProto};
use hashbrown::{HashMap, HashSet};
use ir::{Attribute, Attributes, Block, Module, Op, OpData, Value};
use ops::families::graph::Const;
use ops::families::state::named_by;
use ops::families::state::variables::{AssignVariableOp, VarHandleOp};
use ops::{AttributeValue, Behavior, Declaration, Effects, Target};
use prost::Message;
use tensor::{DType, PartialShape, Result, Tensor, error};

use crate::edit::{free_name, node_name, symbols};
use crate::extend::declared;
use crate::import::Stored;
use crate::mlrt::node_def::value_of;
use crate::passes::{self, Assumed, Context};
use crate::writer::attrs;
use crate::{derived, schedule};

const MIN_VARIABLE_BYTES: usize = 1024;
/// That of TensorFlow 2.12, the first to have all uniform ops.
const PRODUCER: i32 = 1395;

/// Gives the MetaGraph without its tags, and the tensors of its checkpoint by key.
pub fn saved_model(
    stored: &Stored,
    target: Target,
) -> Result<(proto::MetaGraphDef, BTreeMap<String, Tensor>)> {
    let mut module = stored.module().clone();
    passes::run(
        &mut module,
        &["tf-region-control-flow-to-functional"],
        &Context::new(target, &|_, _| Ok(Assumed::Nothing)),
    )?;
    let stored = &stored.edited(module)?;
    let (module, mut meta) = (stored.module(), proto::MetaGraphDef::default());
    let (mut functions, mut variables) = (symbols(module), Variables::default());
    let mut main = Nodes::new(stored, &mut variables, false);
    for (name, (symbol, signature)) in &stored.signatures {
        let def = main.signature(name, module[functions[symbol.as_str()]].regions[0], signature)?;
        meta.signature_def.insert(name.clone(), def.encode_to_vec().into());
    }
    for symbol in stored.initializers.iter().flat_map(|cut| &cut.targets) {
        main.initializer(module[functions[symbol.as_str()]].regions[0])?;
    }
    let (init, mut nodes) =
        (main.node("init", "NoOp", Vec::from_iter(main.control()), attrs!())?, main.nodes);
    let node_list = Some(proto::collection_def::NodeList { value: vec![init] });
    meta.collection_def
        .insert("saved_model_main_op".into(), proto::CollectionDef { node_list, any_list: None });

    let entries = stored
        .signatures
        .values()
        .map(|entry| &entry.0)
        .chain(stored.initializers.iter().flat_map(|cut| &cut.targets));
    entries.for_each(|symbol| _ = functions.remove(symbol.as_str()));
    let mut library = proto::FunctionDefLibrary::default();
    for (name, function) in module.functions().filter(|(name, _)| functions.contains_key(*name)) {
        let def = Nodes::new(stored, &mut variables, true).function(name, module[function].regions[0])?;
        library.function.push(def.encode_to_vec().into());
    }
    let all = std::mem::take(&mut variables.all);
    let mut saver = Nodes::new(stored, &mut variables, false);
    saver.taken.extend(nodes.iter().map(|node| node.name.clone()));
    meta.saver_def = (!all.is_empty()).then(|| saver.saver(&all)).transpose()?;
    nodes.extend(saver.nodes);
    let graph = proto::GraphDef {
        node: nodes,
        library: Some(library),
        versions: Some(proto::VersionDef { producer: PRODUCER }),
    };
    meta.graph_def = graph.encode_to_vec().into();
    Ok((meta, all.into_iter().map(|(key, (_, value))| (key, value)).collect()))
}

/// By key, the attributes of each one's handle and its value.
type Saved = BTreeMap<String, (Attributes, Tensor)>;

#[derive(Default)]
struct Variables {
    all: Saved,
    of_constants: HashMap<Tensor, Attributes>,
}

impl Variables {
    fn add(&mut self, key: String, mut handle: Attributes, value: Tensor) -> Attributes {
        handle.set("dtype", value.dtype().write());
        handle
            .set("shape", handle.get("shape").cloned().unwrap_or(PartialShape::known(value.shape()).write()));
        self.all.insert(key, (handle.clone(), value));
        handle
    }

    fn holding(&mut self, value: Tensor) -> Attributes {
        if let Some(handle) = self.of_constants.get(&value) {
            return handle.clone();
        }
        let key = free_name(&format!("frozen_weight_{}", self.of_constants.len()), |name| {
            self.all.contains_key(name)
        });
        let handle = self.add(key.to_string(), attrs!(shared_name = key.to_string()), value.clone());
        self.of_constants.entry(value).or_insert(handle).clone()
    }
}

/// The nodes of the main graph or of one function.
struct Nodes<'a> {
    stored: &'a Stored,
    variables: &'a mut Variables,
    is_function: bool,
    nodes: Vec<NodeDef>,
    taken: HashSet<String>,
    tensors: HashMap<Value, String>,
    /// The last node with an effect, which the next must wait for.
    last_effect: Option<String>,
}

/// What TensorFlow allows in the name of a node or a function.
fn plain(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '/', "_");
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) { name } else { format!("n{name}") }
}

fn with_plain_symbols(attribute: &Attribute) -> Attribute {
    match attribute {
        Attribute::Array(items) => Attribute::Array(items.iter().map(with_plain_symbols).collect()),
        _ => attribute
            .as_symbol()
            .map_or_else(|| attribute.clone(), |name| Attribute::Symbol(plain(name).into())),
    }
}

impl<'a> Nodes<'a> {
    fn new(stored: &'a Stored, variables: &'a mut Variables, is_function: bool) -> Self {
        let (nodes, taken, tensors, last_effect) = Default::default();
        Self { stored, variables, is_function, nodes, taken, tensors, last_effect }
    }

    fn control(&self) -> Option<String> {
        self.last_effect.as_ref().map(|name| format!("^{name}"))
    }

    fn node(&mut self, name: &str, op: &str, input: Vec<String>, attributes: Attributes) -> Result<String> {
        let mut name = plain(name);
        while !self.taken.insert(name.clone()) {
            name += &format!("_{}", self.nodes.len());
        }
        let attr = |(key, value): (&ir::Name, &Attribute)| {
            let unfit = || error!(Unimplemented, "attribute {key} of {op} {name:?} cannot be written");
            Ok(Attr::new(key, value_of(&with_plain_symbols(value)).ok_or_else(unfit)?))
        };
        let is_kept = |(key, _): &(&ir::Name, _)| {
            !key.starts_with('_') && *key != "is_stateless" && *key != ops::families::random::STREAM
        };
        let attr = attributes.iter().filter(is_kept).map(attr).collect::<Result<_>>()?;
        self.nodes.push(NodeDef { name: name.clone(), op: op.into(), input, attr });
        Ok(name)
    }

    /// A function names a tensor by its argument too.
    fn tensor(&self, node: &str, argument: &str, within: usize, index: usize) -> String {
        if self.is_function { format!("{node}:{argument}:{within}") } else { format!("{node}:{index}") }
    }

    fn single(
        &mut self,
        name: &str,
        [op, argument]: [&str; 2],
        input: Vec<String>,
        attributes: Attributes,
    ) -> Result<String> {
        self.node(name, op, input, attributes).map(|node| self.tensor(&node, argument, 0, 0))
    }

    fn constant(&mut self, name: &str, value: Tensor) -> Result<String> {
        self.single(name, ["Const", "output"], Vec::new(), attrs!(dtype = value.dtype(), value = value))
    }

    fn handle(&mut self, name: &str, attributes: Attributes) -> Result<String> {
        self.single(&format!("{name}/variable"), ["VarHandleOp", "resource"], Vec::new(), attributes)
    }

    fn read(&mut self, name: &str, handle: String, dtype: DType) -> Result<String> {
        self.single(name, ["ReadVariableOp", "value"], vec![handle], attrs!(dtype = dtype))
    }

    fn op(&mut self, op: Op) -> Result<()> {
        let module = self.stored.module();
        let (OpData { name: kind, operands, results, attributes, .. }, name) =
            (&module[op], node_name(module, op));
        if let Some(value) = attributes.get("value").and_then(Tensor::read).filter(|_| kind == Const::NAME)
            && value.dtype().is_plain()
            && value.bytes().len() >= MIN_VARIABLE_BYTES
        {
            let (dtype, handle) = (value.dtype(), self.variables.holding(value));
            let tensor = self.handle(&name, handle).and_then(|handle| self.read(&name, handle, dtype))?;
            self.tensors.insert(results[0], tensor);
            return Ok(());
        }
        let def = declared::find(&self.stored.declared, kind).zip(kind.strip_prefix("tf."));
        let (def, kind) =
            def.ok_or_else(|| error!(Unimplemented, "{kind} {name:?} is no op of TensorFlow's"))?;
        let is_pure_call = name.starts_with(crate::quantize::COMPOSITE) && kind == "PartitionedCall";
        let has_effect = !is_pure_call
            && (def.effects != Effects::Pure
                || matches!(def.behavior, Behavior::Call | Behavior::Intrinsic) && !operands.is_empty());
        let mut input = Vec::from_iter(operands.iter().map(|operand| self.tensors[operand].clone()));
        input.extend(self.control().filter(|_| has_effect));
        let node = self.node(&name, kind, input, attributes.clone())?;
        let lengths = derived::lengths(def.outputs, attributes, results.len())?;
        let places =
            def.outputs.iter().zip(lengths).flat_map(|(arg, len)| (0..len).map(|within| (arg.name, within)));
        for (index, (&result, (argument, within))) in results.iter().zip(places).enumerate() {
            self.tensors.insert(result, self.tensor(&node, argument, within, index));
        }
        self.last_effect = if has_effect { Some(node) } else { self.last_effect.take() };
        Ok(())
    }

    /// Gives the returned tensors, which wait for all effects.
    fn block(&mut self, block: Block, name: &str) -> Result<Vec<String>> {
        let module = self.stored.module();
        let Some((&last, ops)) = module[block].ops.split_last() else { return Ok(Vec::new()) };
        ops.iter().try_for_each(|&op| self.op(op))?;
        let identity = |&value: &Value| {
            let input = [self.tensors[&value].clone()].into_iter().chain(self.control()).collect();
            self.single(name, ["Identity", "output"], input, attrs!(T = dtype(module, value)))
        };
        module[last].operands.iter().map(identity).collect()
    }

    fn signature(
        &mut self,
        name: &str,
        body: Block,
        signature: &formats::Signature,
    ) -> Result<proto::SignatureDef> {
        let module = self.stored.module();
        let info = |own: &formats::TensorInfo, tensor| {
            let (dtype, tensor_shape) =
                (own.dtype.map_or(0, |dtype| dtype as i32), Some(TensorShapeProto::from_partial(&own.shape)));
            (
                own.name.clone(),
                proto::TensorInfo {
                    encoding: Some(proto::tensor_info::Encoding::Name(tensor)),
                    dtype,
                    tensor_shape,
                },
            )
        };
        let mut def = proto::SignatureDef { method_name: signature.method.clone(), ..Default::default() };
        for (&argument, own) in module[body].arguments.iter().zip(&signature.inputs) {
            let attributes = attrs!(dtype = dtype(module, argument), shape = own.shape);
            let tensor = self.single(
                &format!("{name}_{}", own.name),
                ["Placeholder", "output"],
                Vec::new(),
                attributes,
            )?;
            def.inputs.extend([info(own, self.tensors.entry(argument).or_insert(tensor).clone())]);
            def.defaults.extend(
                own.default
                    .as_ref()
                    .map(TensorProto::from_tensor)
                    .transpose()?
                    .map(|value| (own.name.clone(), value)),
            );
        }
        def.outputs = signature
            .outputs
            .iter()
            .zip(self.block(body, &format!("{name}_output"))?)
            .map(|(own, tensor)| info(own, tensor))
            .collect();
        self.last_effect = None;
        Ok(def)
    }

    /// Variables get their values from the checkpoint instead.
    fn initializer(&mut self, body: Block) -> Result<()> {
        let module = self.stored.module();
        let (mut left, mut needed) = (Vec::new(), HashSet::new());
        for &op in module[body].ops.iter().rev().skip(1) {
            let source = |at: usize| Some(&module[module.defining_op(*module[op].operands.get(at)?)?]);
            if module[op].name == AssignVariableOp::NAME
                && let Some(handle) = source(0).filter(|handle| handle.name == VarHandleOp::NAME)
                && let Some(value) = schedule::constant_behind(module, module[op].operands[1])
                    .and_then(|constant| Tensor::read(module[constant].attributes.get("value")?))
                && let Some(key) = named_by(&handle.attributes)
            {
                self.variables.add(key, handle.attributes.clone(), value);
            } else if !module[op].operands.is_empty()
                || module[op].results.iter().any(|result| needed.contains(result))
            {
                needed.extend(module[op].operands.iter().copied());
                left.push(op);
            }
        }
        left.into_iter().rev().try_for_each(|op| self.op(op))
    }

    fn function(mut self, name: &str, body: Block) -> Result<FunctionDef> {
        let module = self.stored.module();
        let arg =
            |name: String, value| ArgDef { name, r#type: dtype(module, value) as i32, ..ArgDef::default() };
        let mut signature = proto::OpDef { name: plain(name), ..proto::OpDef::default() };
        for (index, &argument) in module[body].arguments.iter().enumerate() {
            let name = self.tensors.entry(argument).or_insert(format!("arg{index}"));
            self.taken.insert(name.clone());
            signature.input_arg.push(arg(name.clone(), argument));
        }
        let (tensors, returned) = (
            self.block(body, "result")?,
            module[body].ops.last().map_or(&[][..], |&last| &module[last].operands),
        );
        signature
            .output_arg
            .extend(returned.iter().enumerate().map(|(index, &value)| arg(format!("out{index}"), value)));
        let ret = signature.output_arg.iter().map(|arg| arg.name.clone()).zip(tensors).collect();
        signature.is_stateful =
            self.last_effect.is_some() || self.nodes.iter().any(|node| node.op == "VarHandleOp");
        signature.control_output.extend(self.last_effect.clone());
        let control_ret = self.last_effect.iter().map(|node| (node.clone(), node.clone())).collect();
        Ok(FunctionDef {
            signature: Some(signature),
            node_def: self.nodes,
            ret,
            attr: Vec::new(),
            control_ret,
        })
    }

    fn saver(&mut self, all: &Saved) -> Result<proto::SaverDef> {
        let prefix = self.constant("save/filename", Tensor::from_strings(&[], [b"model"])?)?;
        let keys = self
            .constant("save/keys", Tensor::from_strings(&[all.len()], all.keys().map(String::as_bytes))?)?;
        let operands = vec![
            prefix.clone(),
            keys,
            self.constant("save/slices", Tensor::zeros(DType::String, &[all.len()])?)?,
        ];
        let dtypes = attrs!(dtypes = Vec::from_iter(all.values().map(|(_, value)| value.dtype())));
        let restored = self.node("save/RestoreV2", "RestoreV2", operands.clone(), dtypes.clone())?;
        let (mut assignments, mut saved) = (Vec::new(), operands);
        for (index, (attributes, value)) in all.values().enumerate() {
            let (name, dtype) = (format!("save/{index}"), value.dtype());
            let handle = self.handle(&name, attributes.clone())?;
            let operands = vec![handle.clone(), format!("{restored}:{index}")];
            assignments.push(format!(
                "^{}",
                self.node(&format!("{name}/assign"), "AssignVariableOp", operands, attrs!(dtype = dtype))?
            ));
            saved.push(self.read(&name, handle, dtype)?);
        }
        let done = vec![prefix.clone(), format!("^{}", self.node("save/SaveV2", "SaveV2", saved, dtypes)?)];
        Ok(proto::SaverDef {
            save_tensor_name: self.single(
                "save/done",
                ["Identity", "output"],
                done,
                attrs!(T = DType::String),
            )?,
            restore_op_name: self.node("save/restore_all", "NoOp", assignments, attrs!())?,
            filename_tensor_name: prefix,
            version: proto::saver_def::CheckpointFormatVersion::V2.into(),
        })
    }
}

fn dtype(module: &Module, value: Value) -> DType {
    module[value].ty.dtype().unwrap_or(DType::Variant)
}
