//! The initializer: a function that gives each variable and table the contents that it has now.

use std::collections::BTreeMap;

use ir::{Attribute, Attributes, Block, Location, Module, OpData, Type, Value};
use ops::families::state::named_by;
use ops::families::state::tables::{self, LookupTableImport, LookupTableImportV2};
use ops::families::state::variables::{Assign, AssignVariableOp};
use ops::{AttributeValue, Declaration};
use runtime::Resources;
use tensor::{DType, Result, Tensor, ensure};

use super::assets::Assets;
use crate::conventions::{EXPORTED_NAMES, INITIALIZER_TYPE, SESSION_INITIALIZER};
use crate::edit::{append_constant, append_one, ops_in};
use crate::passes::outline::Symbols;

const INITIALIZER: &str = "__tf_saved_model_session_initializer";

/// For each resource, an op that names it and the type of its result.
pub type NamingOps = BTreeMap<String, (OpData, Type)>;

pub fn naming_ops(module: &Module) -> NamingOps {
    let naming = |op: ir::Op| {
        let (data, &[result]) = (&module[op], &module[op].results[..]) else { return None };
        ops::find(&data.name)?.attributes.iter().find(|attribute| attribute.name == "shared_name")?;
        Some((named_by(&data.attributes)?, (data.clone(), module[result].ty.clone())))
    };
    ops_in(module, module.body()).into_iter().filter_map(naming).collect()
}

/// Covers those resources of `imported` that the module still names. If none has contents, nothing is added.
/// Variables go into `apart` instead, if that is given.
pub fn add_initializer(
    module: &mut Module,
    imported: &NamingOps,
    resources: &Resources,
    assets: &Assets,
    mut apart: Option<&mut BTreeMap<String, Tensor>>,
) -> Result<()> {
    let (remaining, body) = (naming_ops(module), module.add_block([]));
    for (name, (naming, ty)) in imported.iter().filter(|(name, _)| remaining.contains_key(*name)) {
        let is_reference = ty.dtype() != Some(DType::Resource);
        let (markers, contents, writer) = if let Some(table) = tables::snapshot(resources, name)? {
            (
                table.markers,
                table.entries,
                if is_reference { LookupTableImport::NAME } else { LookupTableImportV2::NAME },
            )
        } else if let Some(value) = resources.variable(name).peek()? {
            if let Some(apart) = apart.as_mut().filter(|_| !value.dtype().holds_objects()) {
                apart.insert(name.clone(), assets.relocate(value)?);
                continue;
            }
            (Vec::new(), vec![value], if is_reference { Assign::NAME } else { AssignVariableOp::NAME })
        } else {
            continue;
        };
        let location = &naming.location;
        let constants = |module: &mut Module, tensors| {
            constants(module, body, tensors, location, assets).map_err(|error| error.at(location))
        };
        let handle = OpData { operands: constants(module, markers)?.into(), ..naming.clone() };
        let handle = append_one(module, body, handle, ty.clone());
        let operands = [vec![handle], constants(module, contents)?].concat();
        let results = (writer == Assign::NAME).then(|| ty.clone());
        module.append(body, OpData::new(writer, &operands, Attributes::default(), location.clone()), results);
    }
    if module[body].ops.is_empty() {
        return Ok(());
    }
    module.append(body, OpData::new(Module::RETURN, &[], Attributes::default(), Location::Unknown), []);
    let symbol = Symbols::of(module).fresh(INITIALIZER);
    let function = module.add_function(&symbol, body);
    module[function].attributes.set(EXPORTED_NAMES, vec![symbol.to_string()].write());
    module[function].attributes.set(INITIALIZER_TYPE, Attribute::string("restore_op"));
    let list =
        Attributes::from_iter([("initializers", Attribute::Array([Attribute::Symbol(symbol)].into()))]);
    module.append(module.body(), OpData::new(SESSION_INITIALIZER, &[], list, Location::Unknown), []);
    Ok(())
}

fn constants(
    module: &mut Module,
    body: Block,
    tensors: Vec<Tensor>,
    at: &Location,
    assets: &Assets,
) -> Result<Vec<Value>> {
    let constant = |tensor: Tensor| {
        let dtype = tensor.dtype();
        ensure!(!dtype.holds_objects(), Unimplemented, "it holds {dtype} values, which cannot be written");
        Ok(append_constant(module, body, assets.relocate(tensor)?, at))
    };
    tensors.into_iter().map(constant).collect()
}
