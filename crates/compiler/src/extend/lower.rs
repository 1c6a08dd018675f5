//! `delegate`: replaces each op that is not ours with one that runs its foreign kernel.
//!
//! Each of TensorFlow's ops moves its operands there and converts its results. Between two of them those fold away.

use std::sync::PoisonError;

use formats::proto::NodeDef;
use ir::{Attribute, Attributes, Block, Location, Module, Op, OpData, Type, Value};
use ops::families::foreign::{Convert, Custom, CustomInOrder, Execute, ExecuteInOrder, Move};
use ops::families::state::tables::{AnonymousHashTable, LookupTableExportV2, LookupTableImportV2};
use ops::{AttributeValue, Declaration};
use tensor::{DType, Result, ensure, error};

use super::placement::{Side, is_object};
use super::{Extensions, declared};
use crate::derived;
use crate::edit::{append_one, blocks_in_functions, node_name};
use crate::mlrt::node_def;
use crate::passes::{self, Context, Replacements};

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    let Some(extensions) = cx.extensions.filter(|extensions| extensions.has_kernels()) else { return Ok(()) };
    let placement = extensions.place(module)?;
    for (name, is_theirs) in placement.resources {
        let mut placed = extensions.resources.lock().unwrap_or_else(PoisonError::into_inner);
        ensure!(
            *placed.entry(name.clone()).or_insert(is_theirs) == is_theirs,
            FailedPrecondition,
            "TensorFlow needs {name:?}, which an earlier call has made without it: name its op in --fallback-ops"
        );
    }
    let mut replacements = Replacements::default();
    for block in blocks_in_functions(module) {
        for op in std::mem::take(&mut module[block].ops) {
            let Some(&side) = placement.sides.get(&op) else {
                module[block].ops.push(op);
                continue;
            };
            let mut writer = Writer { location: module[op].location.clone(), module, block, extensions };
            let results = writer.lower(op, side).map_err(|error| error.at(&writer.location))?;
            replacements.insert(&module[op].results, &results);
        }
    }
    replacements.apply_within(module, module.body());
    // The functions of delegated ops are TensorFlow's to run.
    passes::run(module, &["symbol-dce"], cx)
}

struct Writer<'a> {
    module: &'a mut Module,
    block: Block,
    location: Location,
    extensions: &'a Extensions,
}

impl Writer<'_> {
    fn dtype(&self, value: Value) -> DType {
        self.module[value].ty.dtype().unwrap_or(DType::Variant)
    }

    fn op(&mut self, name: &str, attributes: Attributes, operands: &[Value], results: &[DType]) -> Op {
        let data = OpData::new(name, operands, attributes, self.location.clone());
        self.module.append(self.block, data, results.iter().copied().map(Type::unranked))
    }

    fn one<T: Declaration>(&mut self, op: T, operands: &[Value], result: DType) -> Value {
        let data = OpData::new(T::NAME, operands, op.write(), self.location.clone());
        append_one(self.module, self.block, data, Type::unranked(result))
    }

    fn lower(&mut self, op: Op, side: Side) -> Result<Vec<Value>> {
        if side == Side::Both {
            return self.fill_table(op);
        }
        let (is_remote, is_stateful) =
            (side == Side::TensorFlow, self.extensions.is_stateful(&self.module[op].name));
        let node_def = self.node_def(op)?;
        let OpData { mut operands, results, .. } = self.module[op].clone();
        let element_types = operands.iter().map(|&operand| self.dtype(operand)).collect();
        for operand in &mut operands {
            if is_remote && !is_object(self.module, *operand) {
                // A variant or a resource may hold on to what it is made from.
                let lasts = is_stateful || results.iter().any(|&result| is_object(self.module, result));
                *operand = self.one(Move { lasts }, &[*operand], DType::Variant);
            }
        }
        let declared = Vec::from_iter(results.iter().map(|&result| self.dtype(result)));
        let held = |&dtype: &DType| if is_remote && !dtype.holds_objects() { DType::Variant } else { dtype };
        let call = Execute {
            node_def,
            element_types,
            Tout: declared.iter().map(held).collect(),
            shapes: Vec::new(),
            same_sizes: Vec::new(),
        };
        let names = [[Custom::NAME, CustomInOrder::NAME], [Execute::NAME, ExecuteInOrder::NAME]];
        let call = self.op(
            names[usize::from(is_remote)][usize::from(is_stateful)],
            call.write(),
            &operands,
            &call.Tout,
        );
        let results = self.module[call].results.clone().into_iter().zip(declared);
        let own = |(result, dtype)| {
            if self.dtype(result) == dtype { result } else { self.one(Convert { dtype }, &[result], dtype) }
        };
        Ok(results.map(own).collect())
    }

    fn node_def(&mut self, op: Op) -> Result<String> {
        let kind = self.module[op].name.trim_start_matches("tf.").to_owned();
        let theirs = self.extensions.declared.get(&kind).or(self.extensions.tensorflow.get(&kind));
        let theirs = theirs.ok_or_else(|| error!(Internal, "{kind} is not declared"))?;
        let stated = self.module[op].attributes.clone();
        derived::recover(self.module, op, declared::intern(theirs))?;
        // What we have added for our own kernels is no concern of theirs.
        let is_declared = |name: &str| theirs.attr.iter().any(|attribute| attribute.name == name);
        let is_kept = |name: &str| is_declared(name) || stated.get(name).is_some() && name != "container";
        let kept = self.module[op].attributes.iter().filter(|(name, _)| is_kept(name));
        let mut attributes: Attributes = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        // TensorFlow keeps such names for itself, and we give them to the tables of functions.
        if let Some(name) =
            attributes.get("shared_name").and_then(Attribute::as_str).filter(|name| name.starts_with('_'))
        {
            attributes.set("shared_name", Attribute::string(format!("private{name}")));
        }
        node_def::with_attributes(
            &NodeDef { name: node_name(self.module, op), op: kind, ..NodeDef::default() },
            &attributes,
        )
    }

    /// Reads the file into a table of ours, and hands its entries over.
    fn fill_table(&mut self, op: Op) -> Result<Vec<Value>> {
        let OpData { name, attributes, operands, .. } = self.module[op].clone();
        let makers = std::iter::successors(self.module.defining_op(operands[0]), |&maker| {
            self.module.defining_op(*self.module[maker].operands.first()?)
        });
        let maker = makers.last().map(|maker| &self.module[maker].attributes);
        let dtype = |key| maker.and_then(|maker| DType::read(maker.get(key)?));
        let (key_dtype, value_dtype) = (dtype("key_dtype").zip(dtype("value_dtype"))).ok_or_else(|| {
            error!(Unimplemented, "its table is TensorFlow's, and of types that are not known")
        })?;
        let own = self.one(AnonymousHashTable { key_dtype, value_dtype }, &[], DType::Resource);
        self.op(&name, attributes, &[own, operands[1]], &[]);
        let export = LookupTableExportV2 { Tkeys: key_dtype, Tvalues: value_dtype }.write();
        let export = self.op(LookupTableExportV2::NAME, export, &[own], &[key_dtype, value_dtype]);
        let operands = [&operands[..1], &self.module[export].results].concat();
        let import =
            OpData::new(LookupTableImportV2::NAME, &operands, Attributes::default(), self.location.clone());
        let import = self.module.add_op(import, []);
        self.lower(import, Side::TensorFlow)
    }
}
