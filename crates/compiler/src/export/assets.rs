//! Puts into a module the assets whose paths it holds, and makes those paths relative.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use hashbrown::{HashMap, HashSet};
use ir::{Attribute, Attributes, Location, Module, OpData};
use ops::AttributeValue;
use tensor::{DType, Result, Tensor};

use super::State;
use crate::conventions::{ASSET, CONTENTS};
use crate::edit::{free_name, ops_in};
use crate::passes::outline::Symbols;

pub struct Assets<'a> {
    state: &'a State<'a>,
    /// For each path, the asset's place in the list and its name in the module.
    names: HashMap<&'a [u8], (usize, String)>,
    used: RefCell<BTreeSet<(usize, String)>>,
}

impl<'a> Assets<'a> {
    pub fn new(state: &'a State) -> Self {
        let (mut names, mut taken) = (HashMap::new(), HashSet::new());
        for (index, path) in state.assets.iter().enumerate() {
            names.entry(path.as_os_str().as_encoded_bytes()).or_insert_with(|| {
                let name = format!("assets/{}", path.file_name().unwrap_or_default().display());
                (index, taken.get_or_insert(free_name(&name, |name| taken.contains(name))).to_string())
            });
        }
        Self { state, names, used: RefCell::default() }
    }

    /// The tensor with each path of an asset replaced by the asset's name.
    pub fn relocate(&self, tensor: Tensor) -> Result<Tensor> {
        if tensor.dtype() != DType::String || !tensor.strings()?.any(|text| self.names.contains_key(text)) {
            return Ok(tensor);
        }
        let relocated = tensor.strings()?.map(|text| match self.names.get(text) {
            Some(asset) => {
                self.used.borrow_mut().insert(asset.clone());
                asset.1.as_bytes()
            }
            None => text,
        });
        Tensor::from_strings(tensor.shape(), Vec::from_iter(relocated))
    }

    pub fn relocate_constants(&self, module: &mut Module) -> Result<()> {
        for op in ops_in(module, module.body()) {
            if let Some(value) = module[op].attributes.get("value").and_then(Tensor::read) {
                module[op].attributes.set("value", self.relocate(value)?.write());
            }
        }
        Ok(())
    }

    pub fn embed(&self, module: &mut Module) -> Result<()> {
        let mut symbols = Symbols::of(module);
        for (index, name) in self.used.take() {
            let file = Path::new(&name).file_name().unwrap_or_default().display();
            let symbol = format!("__tf_saved_model_asset{index}_{file}");
            let attributes = Attributes::from_iter([
                ("sym_name", Attribute::string(symbols.fresh(&symbol).as_str())),
                ("filename", Attribute::string(&name)),
                (CONTENTS, Attribute::string(self.state.files.read(&self.state.assets[index])?)),
            ]);
            module.append(module.body(), OpData::new(ASSET, &[], attributes, Location::Unknown), []);
        }
        Ok(())
    }
}
