//! Makes a function of each cluster, and moves values to the side that uses them.

use hashbrown::{HashMap, HashSet};
use indexmap::IndexSet;
use ir::{Block, Location, Module, Op, OpData, Value};
use ops::Declaration;
use ops::families::gpurt::{CompileAndExecute, FromDevice, MaybeTransferVariable, ToDevice};
use ops::families::state::variables::ReadVariableOp;
use tensor::DType;

use super::eligible::{reads_only_shapes, shaping_operands};
use super::stages::Stages;
use crate::edit::ops_in;
use crate::passes::captured;
use crate::passes::outline::{Copier, Symbols};
use crate::schedule::constant_behind;
use crate::writer::{Writer, attrs};

/// Smaller constants are part of the program.
const MIN_WEIGHTS: usize = 64;

struct Sides<'a> {
    w: Writer<'a>,
    /// The device's copy of each value that has one.
    remote: HashMap<Value, Value>,
    /// The results of clusters, with the host's copies of those that have come back.
    placed: HashMap<Value, Option<Value>>,
}

pub fn rebuild(module: &mut Module, block: Block, stages: Stages, symbols: &mut Symbols) {
    let mut last_use = HashMap::new();
    for (index, stage) in stages.iter().enumerate() {
        last_use.extend(stage.iter().flat_map(|&op| captured(module, op)).map(|value| (value, index)));
    }
    module[block].ops.clear();
    let w = Writer { module, block, location: Location::Unknown };
    let mut sides = Sides { w, remote: HashMap::new(), placed: HashMap::new() };
    for (index, stage) in stages.iter().enumerate() {
        if index % 2 == 0 {
            stage.iter().for_each(|&op| sides.keep(op));
        } else if !stage.is_empty() {
            let results = stage.iter().flat_map(|&op| sides.w.module[op].results.clone());
            let results = Vec::from_iter(results.filter(|result| last_use.get(result) > Some(&index)));
            sides.cluster(stage, &results, &symbols.fresh("cluster"));
        }
    }
}

impl Sides<'_> {
    fn on_host(&mut self, value: Value, only_shape: bool) -> Value {
        let Some(None) = self.placed.get(&value) else {
            return self.placed.get(&value).copied().flatten().unwrap_or(value);
        };
        let (dtype, ty) = (self.w.dtype(value), self.w.module[value].ty.clone());
        let op = FromDevice { dtype, shape: ty.shape().cloned().unwrap_or_default(), only_shape };
        let copy = self.w.typed(FromDevice::NAME, &[self.remote[&value]], op.write(), dtype);
        self.w.module[copy].ty = ty;
        self.placed.insert(value, Some(copy).filter(|_| !only_shape));
        copy
    }

    fn is_weight(&self, value: Value) -> bool {
        let module = &*self.w.module;
        constant_behind(module, value).is_some()
            || module.defining_op(value).is_some_and(|op| module[op].name == ReadVariableOp::NAME)
    }

    fn on_device(&mut self, value: Value) -> Value {
        let name = if self.is_weight(value) { MaybeTransferVariable::NAME } else { ToDevice::NAME };
        *self.remote.entry(value).or_insert_with(|| self.w.typed(name, &[value], attrs!(), DType::Variant))
    }

    fn keep(&mut self, op: Op) {
        let OpData { regions, location, .. } = self.w.module[op].clone();
        self.w.location = location;
        for user in
            Vec::from_iter(regions.iter().flat_map(|&region| ops_in(self.w.module, region)).chain([op]))
        {
            let (operands, only_shape) =
                (self.w.module[user].operands.clone(), reads_only_shapes(&self.w.module[user]));
            self.w.module[user].operands =
                operands.into_iter().map(|operand| self.on_host(operand, only_shape)).collect();
        }
        let block = self.w.block;
        self.w.module[block].ops.push(op);
    }

    fn cluster(&mut self, ops: &[Op], results: &[Value], name: &str) {
        let module = &mut *self.w.module;
        let inner = HashSet::<Value>::from_iter(ops.iter().flat_map(|&op| module[op].results.clone()));
        let shaping =
            HashSet::<Value>::from_iter(ops.iter().flat_map(|&op| shaping_operands(&module[op]).to_vec()));
        let is_small = |value: Value| {
            module[value]
                .ty
                .shape()
                .and_then(|shape| shape.to_shape())
                .is_some_and(|shape| ops::Work::elements(&shape) < MIN_WEIGHTS)
        };
        let is_copied = |&value: &Value| {
            constant_behind(module, value).is_some() && (shaping.contains(&value) || is_small(value))
        };
        let arguments = ops.iter().flat_map(|&op| module[op].operands.clone());
        let arguments = IndexSet::<Value>::from_iter(
            arguments.filter(|value| !inner.contains(value) && !is_copied(value)),
        );

        let (block, location) =
            (module.add_block([]), Location::fuse(ops.iter().map(|&op| &module[op].location)));
        let mut copier = Copier::new(block);
        arguments.iter().for_each(|&value| _ = copier.take_as_argument(module, value));
        ops.iter().for_each(|&op| _ = copier.copy(module, op));
        let returned = Vec::from_iter(results.iter().map(|&value| copier.value(module, value)));
        Writer { module, block, location: Location::Unknown }.finish(name, &returned);

        self.w.location = location;
        let is_resource = |(_, value): &(usize, &Value)| !shaping.contains(*value) && self.is_weight(**value);
        let call = CompileAndExecute {
            func_name: name.into(),
            Tout: vec![DType::Variant; results.len()],
            resource_indices: arguments
                .iter()
                .enumerate()
                .filter(is_resource)
                .map(|(index, _)| index)
                .collect(),
            used_output_indices: (0..results.len()).collect(),
        };
        let operand = |&value: &Value| {
            if shaping.contains(&value) { self.on_host(value, false) } else { self.on_device(value) }
        };
        let operands = Vec::from_iter(arguments.iter().map(operand));
        let remote = self.w.results(CompileAndExecute::NAME, &operands, call.write(), &call.Tout);
        self.remote.extend(results.iter().copied().zip(remote));
        self.placed.extend(results.iter().map(|&result| (result, None)));
    }
}
