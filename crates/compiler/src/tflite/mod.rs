//! Makes a module of `tf` ops of a TFLite model, so that no later pass knows of TFLite.
//!
//! A quantized op dequantizes its operands and quantizes its result, unless it only moves codes. Products of bytes are
//! summed as integers.

mod builtins;
mod custom;
mod graph;
mod layers;
mod recurrent;
pub(crate) mod sparse;

use std::path::Path;

use formats::tflite::{File, Model, Signature};
use hashbrown::HashSet;
use ir::{Attribute, Attributes, Location, Module, OpData, Type};
use ops::{AttributeValue, Symbol};
use tensor::{Result, Tensor, error};

use self::graph::Graph;
use crate::conventions::{DECLARED_TYPE, EXPORTED_NAMES, INDEX_PATH, SEMANTICS, SESSION_INITIALIZER};
use crate::import::Stored;

/// A subgraph, and whether a loop tests its result.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Callee {
    subgraph: usize,
    is_condition: bool,
}

impl Callee {
    fn symbol(self) -> Symbol {
        Symbol(
            format!("{}_{}", if self.is_condition { "condition" } else { "subgraph" }, self.subgraph).into(),
        )
    }
}

/// What the ops so far ask of the module.
#[derive(Default)]
struct Needs {
    callees: Vec<Callee>,
    initializers: Vec<Callee>,
    /// The states of recurrent ops.
    variables: Vec<(String, Tensor)>,
}

pub fn read(bytes: &[u8]) -> Result<Stored> {
    let file = File::new(bytes);
    let mut model = Model::read(&file)?;
    if model.signatures.is_empty() {
        let main = &model.subgraphs[0];
        let ports = |all: &[usize]| all.iter().map(|&at| (main.tensors[at].name.clone(), at)).collect();
        let (inputs, outputs) = (ports(&main.inputs), ports(&main.outputs));
        model.signatures.push(Signature { name: "serving_default".into(), subgraph: 0, inputs, outputs });
    }
    let (mut module, mut needs, mut done) = (Module::default(), Needs::default(), HashSet::new());
    for (index, signature) in model.signatures.iter().enumerate() {
        add_signature(&mut module, &mut needs, &model, signature, &format!("signature_{index}"))?;
    }
    while let Some(callee) = needs.callees.pop() {
        let missing = || error!(DataLoss, "there is no subgraph {}", callee.subgraph);
        let subgraph = model.subgraphs.get(callee.subgraph).ok_or_else(missing)?;
        if done.insert(callee) {
            let graph = Graph::new(&mut module, &mut needs, &model, callee.subgraph, &subgraph.inputs);
            graph.lower(&callee.symbol().0, &subgraph.outputs, callee.is_condition)?;
        }
    }
    let initializers = Vec::from_iter(
        needs.initializers.iter().filter(|&callee| done.remove(callee)).map(|callee| callee.symbol()),
    );
    let list = Attributes::from_iter([("initializers", initializers.write())]);
    module.append(module.body(), OpData::new(SESSION_INITIALIZER, &[], list, Location::Unknown), []);
    module.attributes.set(SEMANTICS, Attribute::Unit);
    let mut stored = Stored::new(module, Path::new(""))?;
    stored.variables = needs.variables;
    Ok(stored)
}

fn add_signature(
    module: &mut Module,
    needs: &mut Needs,
    model: &Model,
    signature: &Signature,
    symbol: &str,
) -> Result<()> {
    let indices = |ports: &[(String, usize)]| Vec::from_iter(ports.iter().map(|port| port.1));
    let graph = Graph::new(module, needs, model, signature.subgraph, &indices(&signature.inputs));
    let function = graph.lower(symbol, &indices(&signature.outputs), false)?;
    let port = |(name, index): &(String, usize)| {
        let tensor = &model.subgraphs[signature.subgraph].tensors[*index];
        let declared = (DECLARED_TYPE, Attribute::Type(Type::tensor(tensor.dtype, tensor.shape.clone())));
        let path = (!name.is_empty()).then(|| (INDEX_PATH, vec![name.clone()].write()));
        Attribute::Dictionary(path.into_iter().chain([declared]).collect())
    };
    let attributes = &mut module[function].attributes;
    attributes.set("arg_attrs", Attribute::Array(signature.inputs.iter().map(port).collect()));
    attributes.set("res_attrs", Attribute::Array(signature.outputs.iter().map(port).collect()));
    attributes.set(EXPORTED_NAMES, vec![signature.name.clone()].write());
    Ok(())
}
