//! Makes one module of a whole model: its signatures, the state that they use, and its assets.

mod apart;
mod assets;
mod constants;
mod saved_model;
mod spelling;
mod stablehlo;
mod state;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use formats::{Files, TensorInfo};
use hashbrown::HashSet;
use ir::{Attribute, Attributes, Module, Name, Op, Type, Value, tf_executor};
use ops::{AttributeValue, Target};
use runtime::Resources;
use tensor::{Error, Result, Tensor, error};

pub use self::apart::{Apart, apart, together};
use self::assets::Assets;
pub use self::saved_model::saved_model;
pub use self::stablehlo::{Bindings, stablehlo};
use crate::conventions::*;
use crate::edit::{Linker, free_name, symbols};
use crate::extend::Extensions;
use crate::import::MAIN;
use crate::passes::{self, Access, Assumed, Context};
use crate::pipeline::{NORMALIZE, OPTIMIZE, SCHEDULE};

/// Packing and slicing suit one machine, fusion must follow packing, and feature programs have no text. All are done
/// when a file is loaded.
const FOR_ONE_MACHINE: [&str; 5] = ["pack-weights", "find-bags", "merge-features", "fuse", "slice-batches"];

/// How far a model has come through the compiler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Stage {
    /// Graphs of islands, as they are imported.
    #[default]
    TfExecutor,
    /// TensorFlow's ops in order, with regions for control flow. Variables that are only read are constants.
    Tf,
    /// Primitives in streams, in the `mlrt` and `tf_mlrt` dialects.
    Mlrt,
    /// For other compilers. It has only numbers, and takes only the declared shapes.
    StableHlo,
}

impl Stage {
    pub const ALL: [Self; 4] = [Self::TfExecutor, Self::Tf, Self::Mlrt, Self::StableHlo];

    pub fn name(self) -> &'static str {
        match self {
            Self::TfExecutor => "tf-executor",
            Self::Tf => "tf",
            Self::Mlrt => "mlrt",
            Self::StableHlo => "stablehlo",
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Stage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let names = Self::ALL.map(Self::name).join(", ");
        let stage = Self::ALL.into_iter().find(|stage| stage.name() == name);
        stage.ok_or_else(|| error!(InvalidArgument, "there is no stage {name:?}; the stages are {names}"))
    }
}

/// A signature to export.
pub struct Entry {
    pub name: String,
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    /// Its import, which assumes nothing of the shapes of the inputs.
    pub module: Module,
}

/// What a model has besides its functions.
pub struct State<'a> {
    /// All that the entries reach must have been loaded, and none may be written meanwhile.
    pub resources: &'a Resources,
    pub files: &'a Files,
    /// The paths by which the model reads its assets.
    pub assets: Vec<PathBuf>,
    pub extensions: &'a Extensions,
}

/// A module at `stage` that holds all that the entries need.
pub fn model(entries: Vec<Entry>, state: &State, stage: Stage, target: Target) -> Result<Module> {
    build(entries, state, stage, target, None)
}

/// The values of variables go into `variables` if that is given, and else into the initializer.
fn build(
    mut entries: Vec<Entry>,
    state: &State,
    stage: Stage,
    target: Target,
    variables: Option<&mut BTreeMap<String, Tensor>>,
) -> Result<Module> {
    let (mut module, functions) = link(&mut entries);
    let assets = Assets::new(state);
    assets.relocate_constants(&mut module)?;
    let named = state::naming_ops(&module);

    // A split between devices is not for loading, so it may count on shapes as a running plan does.
    let is_split = stage == Stage::Mlrt && state.extensions.placement.is_some();
    let assume_variable = |name: &str, access| {
        let value = (access == Access::Read || is_split).then(|| state.resources.variable(name).peek());
        match value.transpose()?.flatten() {
            Some(value) if access == Access::Read => assets.relocate(value).map(Assumed::Value),
            Some(value) => Ok(Assumed::Shape(value.shape().into())),
            None => Ok(Assumed::Nothing),
        }
    };
    let cx = Context {
        extensions: Some(state.extensions),
        placement: state.extensions.placement,
        ..Context::new(target, &assume_variable)
    };
    let run = |module: &mut Module, names: &[&[&str]]| passes::run(module, &names.concat(), &cx);
    match stage {
        Stage::TfExecutor => {}
        Stage::StableHlo => return Err(error!(Internal, "StableHLO has an export of its own")),
        Stage::Tf => run(&mut module, &[NORMALIZE, &["freeze-variables", "dce"]])?,
        Stage::Mlrt => {
            let portable = |names: &[&'static str]| {
                Vec::from_iter(names.iter().copied().filter(|name| !FOR_ONE_MACHINE.contains(name)))
            };
            // Ops can be placed only if their ranks are known.
            for (entry, &function) in entries.iter().zip(&functions).filter(|_| is_split) {
                declare_inputs(&mut module, function, entry);
            }
            crate::pipeline::lower(&mut module, &cx)?;
            run(&mut module, &[&portable(OPTIMIZE)])?;
            // The declared shapes tell the costs, and no op is changed by them.
            entries
                .iter()
                .zip(&functions)
                .for_each(|(entry, &function)| declare_inputs(&mut module, function, entry));
            run(
                &mut module,
                &[&["infer-shapes"], &portable(SCHEDULE), &["tf-region-control-flow-to-functional"]],
            )?;
        }
    }
    state::add_initializer(&mut module, &named, state.resources, &assets, variables)?;
    constants::share(&mut module);
    module.attributes.set(SEMANTICS, Attribute::Unit);
    if stage == Stage::Mlrt {
        run(&mut module, &[&["tf-mlrt-assign-op-key", "tf-to-mlrt", "tf-mlrt-fuse"]])?;
    } else {
        spelling::as_upstream(&mut module)?;
        entries
            .iter()
            .zip(&functions)
            .for_each(|(entry, &function)| declare_inputs(&mut module, function, entry));
    }
    entries.iter().zip(functions).for_each(|(entry, function)| describe(&mut module, function, entry));
    assets.embed(&mut module)?;
    ir::verify(&module).map(|()| module)
}

/// Moves the entries' functions into one module, and gives the one that each starts at.
fn link(entries: &mut [Entry]) -> (Module, Vec<Op>) {
    let library = entries.iter().flat_map(|entry| symbols(&entry.module).into_keys());
    let mut taken: HashSet<Name> = library.filter(|name| name != MAIN).collect();
    let (mut module, mut linked, mut functions) = (Module::default(), HashSet::new(), Vec::new());
    for entry in entries {
        let own = std::mem::take(&mut entry.module);
        let function = Linker::new(&own).link(symbols(&own)[MAIN], &mut module, &mut linked);
        let symbol = free_name(&entry.name, |name| name.is_empty() || taken.contains(name));
        module[function].attributes.set("sym_name", Attribute::string(symbol.as_str()));
        taken.insert(symbol);
        functions.push(function);
    }
    (module, functions)
}

fn declared_type(info: &TensorInfo) -> Option<Type> {
    Some(Type::tensor(info.dtype?, info.shape.clone()))
}

/// Gives the arguments their declared shapes. Nothing has relied on those, since a request need not have them.
fn declare_inputs(module: &mut Module, function: Op, entry: &Entry) {
    let body = module[function].regions[0];
    for (argument, info) in module[body].arguments.clone().into_iter().zip(&entry.inputs) {
        declared_type(info).into_iter().for_each(|ty| module[argument].ty = ty);
    }
    for graph in module[body].ops.clone() {
        if module[graph].name == tf_executor::GRAPH
            && let Some(&fetch) = module[module[graph].regions[0]].ops.last()
        {
            for (result, fetched) in
                module[graph].results.clone().into_iter().zip(module[fetch].operands.clone())
            {
                module[result].ty = module[fetched].ty.clone();
            }
        }
    }
    module.update_function_type(function);
}

/// Names a function and its inputs and outputs as the signature does.
fn describe(module: &mut Module, function: Op, entry: &Entry) {
    let body = &module[module[function].regions[0]];
    let returned = body.ops.last().map_or(&[][..], |&last| &module[last].operands);
    let port = |(info, &value): (&TensorInfo, &Value)| {
        let declared = declared_type(info).filter(|ty| *ty != module[value].ty);
        let attributes = [
            Some((INDEX_PATH, vec![info.name.clone()].write())),
            declared.map(|ty| (DECLARED_TYPE, Attribute::Type(ty))),
            info.default.as_ref().map(|default| (DEFAULT, default.write())),
        ];
        Attribute::Dictionary(Attributes::from_iter(attributes.into_iter().flatten()))
    };
    let inputs = entry.inputs.iter().zip(&body.arguments).map(port).collect();
    let outputs = entry.outputs.iter().zip(returned).map(port).collect();
    let attributes = &mut module[function].attributes;
    attributes.set("arg_attrs", Attribute::Array(inputs));
    attributes.set("res_attrs", Attribute::Array(outputs));
    attributes.set(EXPORTED_NAMES, vec![entry.name.clone()].write());
}
