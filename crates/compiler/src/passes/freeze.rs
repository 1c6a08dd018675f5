//! `freeze-variables`: turns each variable that is only read into a constant, and tells the others' shapes to
//! the reads that nothing before them can have reshaped. It works before `expand` too, and then makes only `tf` ops.

use hashbrown::{HashMap, HashSet};
use ir::{Block, Location, Module, Op, OpData, Value};
use ops::families::gather::{GatherNd, GatherV2};
use ops::families::graph::Identity;
use ops::families::shape::Shape as ShapeOp;
use ops::families::state::named_by;
use ops::families::state::variables::{
    AssignVariableOp, ReadVariableOp, ResourceGather, ResourceGatherNd, VarHandleOp, VarIsInitializedOp,
    Variable, VariableShape, VariableV2, keeps_shape,
};
use ops::{AttributeValue, Behavior, Declaration};
use tensor::{Bool, DType, PartialShape, Result, Shape, Tensor, ensure};

use super::replacements::Replacements;
use super::{Context, for_each_body};
use crate::edit::{append_constant, function_ops};

/// What a program does with a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

/// What a program may take a variable to be whenever it starts.
pub enum Assumed {
    /// Only for [`Access::Read`].
    Value(Tensor),
    Shape(Shape),
    Nothing,
}

fn variable_of(module: &Module, handle: Value) -> Option<String> {
    let data = Some(&module[module.defining_op(handle)?])
        .filter(|data| matches!(&*data.name, VarHandleOp::NAME | Variable::NAME | VariableV2::NAME))?;
    named_by(&data.attributes)
}

/// Whether a variable is a TF1 reference, which has the type of its value.
fn is_reference(module: &Module, variable: Value) -> bool {
    module[variable].ty.dtype() != Some(DType::Resource)
}

/// Whether an op that is given a reference as this operand only takes its value.
fn takes_value(op: &OpData, operand: usize) -> bool {
    let input = ops::find(&op.name).and_then(|def| def.inputs.get(operand));
    op.name != Identity::NAME && input.is_none_or(|input| !input.is_reference)
}

/// Any other use of a handle may write through it, or pass it to something that does.
fn only_reads(op: &OpData) -> bool {
    matches!(
        &*op.name,
        ReadVariableOp::NAME
            | VarIsInitializedOp::NAME
            | VariableShape::NAME
            | ResourceGather::NAME
            | ResourceGatherNd::NAME
    )
}

#[derive(Default)]
struct Uses {
    /// In the order of their first use.
    variables: Vec<String>,
    access: HashMap<String, Access>,
    /// The reads that see the shape which their variable had at the start.
    unreshaped: HashSet<Op>,
    /// Whether a handle may come from outside, and so be that of any variable.
    has_foreign_handles: bool,
    writes_in_region: bool,
    has_composites: bool,
}

impl Uses {
    fn of(module: &Module) -> Self {
        let mut uses = Self::default();
        module.functions().for_each(|(_, function)| uses.add(module, module[function].regions[0]));
        uses
    }

    fn add(&mut self, module: &Module, body: Block) {
        let holds_objects = |&value: &Value| module[value].ty.dtype().is_some_and(DType::holds_objects);
        self.has_foreign_handles |= module[body].arguments.iter().any(holds_objects);
        let mut reshaped = HashSet::new();
        for &outer in &module[body].ops {
            // A loop may come back to a read after a write that stands below it.
            let (mut ops, mut reads) = (vec![outer], Vec::new());
            module[outer].regions.iter().for_each(|&region| module.walk(region, &mut |op| ops.push(op)));
            for (op, data) in ops.into_iter().map(|op| (op, &module[op])) {
                self.has_foreign_handles |= only_reads(data) && data.results.iter().any(holds_objects);
                self.has_composites |=
                    ops::find(&data.name).is_some_and(|def| matches!(def.behavior, Behavior::Composite(_)));
                for (index, &operand) in data.operands.iter().enumerate() {
                    let Some(name) = variable_of(module, operand) else { continue };
                    let access = self.access.entry(name.clone()).or_insert_with(|| {
                        self.variables.push(name.clone());
                        Access::Read
                    });
                    if if is_reference(module, operand) { takes_value(data, index) } else { only_reads(data) }
                    {
                        reads.push((op, name));
                    } else {
                        *access = Access::Write;
                        self.writes_in_region |= op != outer;
                        reshaped.extend((!keeps_shape(data)).then_some(name));
                    }
                }
            }
            self.unreshaped
                .extend(reads.into_iter().filter(|read| !reshaped.contains(&read.1)).map(|read| read.0));
        }
    }
}

/// Keras on JAX assigns each variable that a call leaves alone to itself. Where nothing else writes one, that is dropped.
fn drop_assignments_to_self(module: &mut Module) {
    let (mut idle, mut written) = (Vec::new(), HashSet::new());
    module.walk(module.body(), &mut |op| {
        let data = &module[op];
        let source = || {
            Some(&module[module.defining_op(*data.operands.get(1)?)?])
                .filter(|read| read.name == ReadVariableOp::NAME)
        };
        for name in data
            .operands
            .iter()
            .filter(|_| !only_reads(data))
            .filter_map(|&handle| variable_of(module, handle))
        {
            let read = source().and_then(|read| variable_of(module, *read.operands.first()?));
            match data.name == AssignVariableOp::NAME && read.as_ref() == Some(&name) {
                true => idle.push((op, name)),
                false => drop(written.insert(name)),
            }
        }
    });
    let idle = HashSet::<Op>::from_iter(
        idle.into_iter().filter(|(_, name)| !written.contains(name)).map(|(op, _)| op),
    );
    if !idle.is_empty() && !Uses::of(module).has_foreign_handles {
        for function in function_ops(module) {
            let body = module[function].regions[0];
            module[body].ops.retain(|op| !idle.contains(op));
        }
    }
}

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    drop_assignments_to_self(module);
    let mut uses = Uses::of(module);
    // A training branch that is never taken must not keep its variables from being frozen.
    if uses.writes_in_region && !uses.has_composites {
        super::run(module, &["fold-constants", "dce"], cx)?;
        uses = Uses::of(module);
    }
    if uses.has_foreign_handles {
        uses.access.values_mut().for_each(|access| *access = Access::Write);
        uses.unreshaped.clear();
    }
    let assume = |name: String| Ok((name.clone(), (cx.assume_variable)(&name, uses.access[&name])?));
    let assumed: HashMap<_, _> = uses.variables.iter().cloned().map(assume).collect::<Result<_>>()?;
    for_each_body(module, |module, body| {
        let (constants, replacements) = Default::default();
        Freezer { module, body, uses: &uses, assumed: &assumed, constants, replacements }.block(body)
    })
}

struct Freezer<'a> {
    module: &'a mut Module,
    /// The function's own block, which holds the constants.
    body: Block,
    uses: &'a Uses,
    assumed: &'a HashMap<String, Assumed>,
    constants: HashMap<String, Value>,
    replacements: Replacements,
}

impl Freezer<'_> {
    fn block(&mut self, block: Block) -> Result<()> {
        for op in std::mem::take(&mut self.module[block].ops) {
            self.replacements.apply(&mut self.module[op]);
            self.module[op].regions.clone().into_iter().try_for_each(|region| self.block(region))?;
            let location = self.module[op].location.clone();
            match self.freeze(op, &location).map_err(|error| error.at(&location))? {
                Some(value) => self.replacements.insert(&self.module[op].results, &[value]),
                None => self.module[block].ops.push(op),
            }
        }
        Ok(())
    }

    /// Changes an op that reads variables, or gives the constant that replaces it.
    fn freeze(&mut self, op: Op, location: &Location) -> Result<Option<Value>> {
        if !self.uses.unreshaped.contains(&op) {
            return Ok(None);
        }
        for (index, operand) in self.module[op].operands.clone().into_iter().enumerate() {
            let Some(name) = variable_of(self.module, operand) else { continue };
            let value = match self.assumed.get(&name) {
                Some(Assumed::Value(value)) => value,
                Some(Assumed::Shape(shape)) if self.module[op].name == ReadVariableOp::NAME => {
                    self.module[op].attributes.set("_shape", PartialShape::known(shape).write());
                    continue;
                }
                _ => continue,
            };
            let is_reference = is_reference(self.module, operand);
            let read_as = match is_reference {
                true => self.module[operand].ty.dtype(),
                false => self.module[op].attributes.get("dtype").and_then(DType::read),
            };
            let (dtype, held) = (read_as.unwrap_or(value.dtype()), value.dtype());
            ensure!(dtype == held, "variable {name:?} is read as {dtype}, but holds {held}");
            let constant = self.constants.entry(name);
            let constant =
                *constant.or_insert_with(|| append_constant(self.module, self.body, value.clone(), location));
            self.module[op].operands[index] = constant;
            if !is_reference {
                return self.read_constant(op, constant, location);
            }
        }
        Ok(None)
    }

    /// Makes an op that read a variable through its handle take the value.
    fn read_constant(&mut self, op: Op, constant: Value, location: &Location) -> Result<Option<Value>> {
        let data = self.module[op].clone();
        let mut scalar = |value| append_constant(self.module, self.body, value, location);
        let (name, attributes) = match &*data.name {
            ReadVariableOp::NAME => return Ok(Some(constant)),
            VarIsInitializedOp::NAME => return Ok(Some(scalar(Tensor::scalar(Bool::from(true))))),
            ResourceGather::NAME => {
                let batch_dims = ResourceGather::read(&data.attributes)?.batch_dims;
                ensure!(batch_dims >= 0, "batch_dims cannot be negative, got {batch_dims}");
                let axis = scalar(Tensor::scalar(batch_dims));
                self.module[op].operands.push(axis);
                (GatherV2::NAME, GatherV2 { batch_dims }.write())
            }
            ResourceGatherNd::NAME => (GatherNd::NAME, Default::default()),
            _ => {
                (ShapeOp::NAME, ShapeOp { out_type: VariableShape::read(&data.attributes)?.out_type }.write())
            }
        };
        (self.module[op].name, self.module[op].attributes) = (name.into(), attributes);
        Ok(None)
    }
}
