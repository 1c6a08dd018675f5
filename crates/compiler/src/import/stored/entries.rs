//! Finds the ways into a module, and gives their bound inputs their variables and assets.

use std::path::Path;

use formats::{Signature, TensorInfo};
use hashbrown::{HashMap, HashSet};
use ir::{Attribute, Attributes, Module, Name, Op, OpData, Origin, Type, Value};
use ops::families::state::resource_name;
use ops::families::state::variables::VarHandleOp;
use ops::{AttributeValue, Declaration};
use tensor::{Result, Tensor, bail, ensure, error};

use super::{Asset, Stored, normalize};
use crate::conventions::*;
use crate::edit::{append_constant, append_one, free_name, function_ops, symbols};
use crate::import::{Cut, MAIN};
use crate::passes::Replacements;

/// Keeps global tensors apart from the variables that ops name.
const GLOBALS: &str = "global_tensor";

impl Stored {
    pub(super) fn find_entries(&mut self, folder: &Path) -> Result<()> {
        let (mut bound, mut initializers) = (HashMap::new(), Vec::new());
        for op in self.module[self.module.body()].ops.clone() {
            let OpData { name, attributes, location, .. } = self.module[op].clone();
            let symbol = Name::new(self.module[op].symbol_name().unwrap_or_default());
            match name.as_str() {
                GLOBAL_TENSOR => {
                    let value = attributes.get("value").and_then(Tensor::read);
                    self.variables.extend(resource_name(GLOBALS, &symbol).zip(value));
                    bound.insert(symbol, None);
                }
                ASSET => {
                    let asset = asset(&attributes, folder).map_err(|error| error.at(&location))?;
                    let path = Tensor::from_strings(&[], [asset.path.as_os_str().as_encoded_bytes()])?;
                    bound.insert(symbol, Some(path));
                    self.assets.push(asset);
                }
                SESSION_INITIALIZER => {
                    attributes.visit_symbols(&mut |name| initializers.push(Name::new(name)))
                }
                _ => {}
            }
        }
        let functions = symbols(&self.module);
        let mut initializers: Vec<_> =
            initializers.iter().filter_map(|name| functions.get(name).copied()).collect();
        initializers.extend(functions.get(crate::mlrt::SET_RESOURCES));
        // Variables are restored before tables are filled.
        let kind = |&op: &Op| self.module[op].attributes.get(INITIALIZER_TYPE).and_then(Attribute::as_str);
        initializers.sort_by_key(|op| kind(op) != Some("restore_op"));

        // No function may have the name that a cut's own takes.
        let main = free_name(MAIN, |name| name == MAIN || functions.contains_key(name));
        normalize::rename_symbol(&mut self.module, MAIN, &main);
        let is_saved_model = self.module.attributes.remove(SEMANTICS).is_some();
        for function in function_ops(&self.module) {
            let location = self.module[function].location.clone();
            bind_inputs(&mut self.module, function, &bound).map_err(|error| error.at(location))?;
            let data = &self.module[function];
            let symbol = data.symbol_name().unwrap_or_default();
            let names = match is_saved_model {
                true => data.attributes.get(EXPORTED_NAMES).and_then(Vec::<String>::read).unwrap_or_default(),
                false if data.is_private() => Vec::new(),
                false => vec![if symbol == main { MAIN } else { symbol }.into()],
            };
            let Some(signature) = signature(&self.module, function) else { continue };
            if names == [MAIN] && signature.inputs.is_empty() && signature.outputs.is_empty() {
                self.graph = Some(function);
            } else if !initializers.contains(&function) {
                self.signatures
                    .extend(names.into_iter().map(|name| (name, (symbol.into(), signature.clone()))));
            }
        }
        let cut = |function: Op| Cut {
            targets: Vec::from_iter(self.module[function].symbol_name().map(String::from)),
            ..Cut::default()
        };
        self.initializers = initializers.into_iter().map(cut).collect();
        ensure!(
            self.graph.is_some() || !self.signatures.is_empty(),
            "the module has no public function that takes and gives only tensors"
        );
        Ok(())
    }
}

fn asset(attributes: &Attributes, folder: &Path) -> Result<Asset> {
    let Some(name) = attributes.get("filename").and_then(Attribute::as_str) else {
        bail!("an asset needs a filename")
    };
    Ok(match attributes.get(CONTENTS) {
        Some(Attribute::String(contents)) => Asset { path: name.into(), contents: Some(contents.clone()) },
        _ => Asset { path: folder.join(name), contents: None },
    })
}

/// Replaces the arguments that are bound to symbols: an asset's with its path, and any other with a handle.
fn bind_inputs(module: &mut Module, function: Op, bound: &HashMap<Name, Option<Tensor>>) -> Result<()> {
    let (data, body) = (module[function].clone(), module[function].regions[0]);
    let (ops, mut replacements) = (std::mem::take(&mut module[body].ops), Replacements::default());
    for (index, argument) in std::mem::take(&mut module[body].arguments).into_iter().enumerate() {
        let symbol = port(&data, "arg_attrs", index).and_then(|port| port.get(BOUND_INPUT)?.as_symbol());
        let Some(symbol) = symbol else {
            ensure!(
                module[body].arguments.len() == index,
                "argument {index} must come before the bound ones"
            );
            module[argument].origin = Origin::Argument(body, index);
            module[body].arguments.push(argument);
            continue;
        };
        let missing = || error!(InvalidArgument, "@{symbol} is no global tensor or asset");
        let value = match bound.get(symbol).ok_or_else(missing)? {
            Some(path) => append_constant(module, body, path.clone(), &data.location),
            None => {
                let attributes = VarHandleOp { container: GLOBALS.into(), shared_name: symbol.to_string() };
                let handle = OpData::new(VarHandleOp::NAME, &[], attributes.write(), data.location.clone());
                append_one(module, body, handle, module[argument].ty.clone())
            }
        };
        replacements.insert(&[argument], &[value]);
    }
    module[body].ops.extend(ops);
    replacements.apply_within(module, body);
    Ok(())
}

/// `None` unless the function takes and gives only tensors.
fn signature(module: &Module, function: Op) -> Option<Signature> {
    let (data, body) = (&module[function], &module[module[function].regions[0]]);
    let returned = &module[*body.ops.last()?].operands;
    let side = |values: &[Value], attributes: &str, noun: &str| {
        let listed = match data.attributes.get(ENTRY_FUNCTION) {
            Some(Attribute::Dictionary(entry)) => entry.get(&format!("{noun}s")).and_then(Attribute::as_str),
            _ => None,
        };
        let mut listed = listed.unwrap_or_default().split(',');
        let mut taken = HashSet::new();
        let info = |(index, &value): (usize, &Value)| {
            let get = |key| port(data, attributes, index)?.get(key);
            let ty = if let Some(Attribute::Type(ty)) = get(DECLARED_TYPE) { ty } else { &module[value].ty };
            let listed = listed.next().filter(|name| !name.is_empty());
            let name = get(INDEX_PATH).and_then(path_name);
            let name = name.or_else(|| {
                get("tf._user_specified_name").and_then(Attribute::as_str).or(listed).map(Into::into)
            });
            let name =
                free_name(&name.unwrap_or_else(|| format!("{noun}_{index}")), |name| taken.contains(name));
            taken.insert(name.clone());
            Some(TensorInfo {
                name: name.into(),
                tensor: index.to_string(),
                dtype: ty.dtype(),
                shape: Type::shape(ty)?.clone(),
                default: get(DEFAULT).and_then(Tensor::read),
            })
        };
        values.iter().enumerate().map(info).collect::<Option<Vec<_>>>()
    };
    let (inputs, outputs) =
        (side(&body.arguments, "arg_attrs", "input")?, side(returned, "res_attrs", "output")?);
    Some(Signature { inputs, outputs, method: String::new() })
}

/// `a.0` for the path `[1, "a", 0]`. The positions that lead a path make no name.
fn path_name(path: &Attribute) -> Option<String> {
    let parts = path.as_array()?.iter().skip_while(|part| part.as_str().is_none());
    let text = |part: &Attribute| part.as_str().map(String::from).or(part.as_int().map(|at| at.to_string()));
    let parts = Vec::from_iter(parts.filter_map(text));
    (!parts.is_empty()).then(|| parts.join("."))
}
