//! Decides whose kernel runs each op.
//!
//! A resource or a variant means nothing to the other side, so all ops that one passes through go together.

use std::sync::PoisonError;

use hashbrown::{HashMap, HashSet};
use indexmap::IndexMap;
use ir::{Module, Op, OpData, Value};
use ops::families::control::{Dead, Flow, Yield, yielded};
use ops::families::graph::is_identity;
use ops::families::state::files::touches_files;
use ops::families::state::named_by;
use ops::families::state::tables::InitializeTableFromTextFileV2;
use ops::{Behavior, Declaration};
use tensor::{DType, Result, bail, ensure};

use super::Extensions;
use crate::edit::{ops_in, symbols};
use crate::import::MAIN;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    TensorFlow,
    Custom,
    /// We read a file into a table of TensorFlow's.
    Both,
}

pub struct Placement {
    /// Of the ops that are not simply ours.
    pub sides: IndexMap<Op, Side>,
    /// Whether each named resource is TensorFlow's.
    pub resources: Vec<(String, bool)>,
}

/// Sets of the values that are resources or variants.
#[derive(Default)]
struct Groups(HashMap<Value, Value>);

impl Groups {
    fn find(&mut self, value: Value) -> Value {
        let root =
            std::iter::successors(Some(value), |value| self.0.get(value).copied()).last().unwrap_or(value);
        self.0.extend((root != value).then_some((value, root)));
        root
    }

    fn join(&mut self, a: Value, b: Value) {
        let (a, b) = (self.find(a), self.find(b));
        self.0.extend((a != b).then_some((b, a)));
    }

    fn of(module: &Module, ops: &[Op]) -> Self {
        let mut groups = Self::default();
        for &op in ops {
            let data = &module[op];
            if !only_passes_on(module, op) {
                objects(module, data).reduce(|first, other| (first, groups.join(first, other)).0);
                continue;
            }
            let regions =
                data.regions.iter().map(|&region| (&module[region].arguments[..], yielded(module, region)));
            let (arguments, yields): (Vec<_>, Vec<_>) = regions.unzip();
            let sources = match Flow::of(module, op) {
                Some(Flow::While) => [&arguments[..], &[&data.operands[..], yields[1]]].concat(),
                Some(_) => yields,
                None => vec![&data.operands[..]],
            };
            let pairs = sources.into_iter().flat_map(|values| data.results.iter().zip(values));
            pairs.filter(|(result, _)| is_object(module, **result)).for_each(|(&a, &b)| groups.join(a, b));
        }
        groups
    }
}

pub fn is_object(module: &Module, value: Value) -> bool {
    module[value].ty.dtype().is_some_and(DType::holds_objects)
}

fn objects<'m>(module: &'m Module, op: &'m OpData) -> impl Iterator<Item = Value> + 'm {
    op.results.iter().chain(&op.operands).copied().filter(|&value| is_object(module, value))
}

fn only_passes_on(module: &Module, op: Op) -> bool {
    let name = &*module[op].name;
    Flow::of(module, op).is_some() || is_identity(name) || matches!(name, Yield::NAME | Dead::NAME)
}

/// The resource that an op makes, if it has a name.
fn made_by(module: &Module, op: &OpData) -> Option<String> {
    named_by(&op.attributes)
        .filter(|_| matches!(op.results[..], [only] if module[only].ty.dtype() == Some(DType::Resource)))
}

impl Extensions {
    /// Looks at the public functions of a normalized module.
    pub(super) fn place(&self, module: &Module) -> Result<Placement> {
        let functions =
            module.functions().filter(|&(name, function)| name == MAIN || !module[function].is_private());
        let all =
            Vec::from_iter(functions.flat_map(|(_, function)| ops_in(module, module[function].regions[0])));
        let mut groups = Groups::of(module, &all);
        let ops = all.into_iter().filter(|&op| !only_passes_on(module, op));
        let ops = Vec::from_iter(
            ops.map(|op| (op, objects(module, &module[op]).next().map(|value| groups.find(value)))),
        );

        // Under `all`, resources stay ours, since loading and saving a model must reach them.
        let (mut theirs, mut ours) = (HashSet::new(), HashSet::new());
        let placed = self.resources.lock().unwrap_or_else(PoisonError::into_inner).clone();
        for &(op, group) in &ops {
            let (data, Some(group)) = (&module[op], group) else { continue };
            if self.is_wanted(data)
                || made_by(module, data).is_some_and(|name| placed.get(&name) == Some(&true))
            {
                theirs.insert(group);
            }
            let has_resource =
                objects(module, data).any(|value| module[value].ty.dtype() == Some(DType::Resource));
            if has_resource || self.obstacle(data).is_some() {
                ours.insert(group);
            }
        }

        let mut placement = Placement { sides: IndexMap::new(), resources: Vec::new() };
        for (op, group) in ops {
            let data = &module[op];
            let is_theirs = match group {
                Some(group) => theirs.contains(&group) || self.forced.all && !ours.contains(&group),
                None => self.is_wanted(data) || self.forced.all && self.obstacle(data).is_none(),
            };
            placement.resources.extend(made_by(module, data).map(|name| (name, is_theirs)));
            let side = self.side(module, data, is_theirs).map_err(|error| error.at(&data.location))?;
            placement.sides.extend(side.map(|side| (op, side)));
        }
        Ok(placement)
    }

    /// Notes the resources that a normalized module gives to TensorFlow, so that all other functions do too. Says whether
    /// any is new.
    pub fn claim_resources(&self, module: &Module) -> Result<bool> {
        let claimed = self.place(module)?.resources.into_iter().filter(|(_, is_theirs)| *is_theirs);
        let mut placed = self.resources.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(claimed.fold(false, |is_new, (name, _)| placed.insert(name, true).is_none() | is_new))
    }

    fn side(&self, module: &Module, op: &OpData, is_theirs: bool) -> Result<Option<Side>> {
        Ok(match self.obstacle(op) {
            _ if !is_theirs => {
                self.custom.contains(op.name.trim_start_matches("tf.")).then_some(Side::Custom)
            }
            None => check_functions(module, op).map(|()| Some(Side::TensorFlow))?,
            Some(_) if op.name == InitializeTableFromTextFileV2::NAME => Some(Side::Both),
            Some(why) => bail!(Unimplemented, "it would have to run in TensorFlow, but {why}"),
        })
    }

    /// Whether only TensorFlow has the op, or the user has named it.
    fn is_wanted(&self, op: &OpData) -> bool {
        let name = op.name.trim_start_matches("tf.");
        let is_lacking = self.declared.contains_key(name) && !self.custom.contains(name);
        is_lacking || self.forced.names.contains(name) && self.obstacle(op).is_none()
    }

    /// Why an op cannot run in TensorFlow.
    fn obstacle(&self, op: &OpData) -> Option<&'static str> {
        let name = op.name.trim_start_matches("tf.");
        let Some(theirs) = self.tensorflow.get(name).filter(|_| !self.custom.contains(name)) else {
            return Some("TensorFlow lacks it");
        };
        if theirs.input_arg.iter().chain(&theirs.output_arg).any(|arg| arg.is_ref) {
            return Some("TF1 references do not exist there");
        }
        match ops::find(&op.name)?.behavior {
            _ if touches_files(&op.name, &op.attributes) => Some("file ops are never delegated"),
            Behavior::Primitive(_) | Behavior::Composite(_) => None,
            Behavior::Call | Behavior::Intrinsic => Some("it has no kernel"),
        }
    }
}

/// TensorFlow runs the whole of a function that a delegated op names.
fn check_functions(module: &Module, op: &OpData) -> Result<()> {
    let (mut pending, mut seen, mut functions) = (vec![op], HashSet::new(), None);
    while let Some(op) = pending.pop() {
        let is_file_op = ops::find(&op.name).is_some() && touches_files(&op.name, &op.attributes);
        ensure!(
            !is_file_op,
            PermissionDenied,
            "its function has {}, and file ops are never delegated",
            op.location
        );
        op.attributes.visit_symbols(&mut |name| {
            let function = functions
                .get_or_insert_with(|| symbols(module))
                .get(name)
                .filter(|&&function| seen.insert(function));
            let bodies = function.into_iter().flat_map(|&function| &module[function].regions);
            pending.extend(bodies.flat_map(|&body| ops_in(module, body)).map(|op| &module[op]));
        });
    }
    Ok(())
}
