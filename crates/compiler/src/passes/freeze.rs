//! `freeze-variables`: turns each variable that is only read into a constant, and tells the others' shapes to
//! the reads that nothing before them can have reshaped.

use hashbrown::{HashMap, HashSet};
use ir::{Block, Module, Op, OpData, Value};
use ops::families::shape::Shape as ShapeOp;
use ops::families::state::named_by;
use ops::families::state::variables::{
    ReadVariableOp, VarHandleOp, VarIsInitializedOp, VariableShape, keeps_shape,
};
use ops::{Builder, Declaration, Mode, Values};
use tensor::{Bool, DType, PartialShape, Result, Shape, Tensor};

use super::{Context, for_each_body};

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
    let data = Some(&module[module.defining_op(handle)?]).filter(|data| data.name == VarHandleOp::NAME)?;
    named_by(&data.attributes)
}

/// Any other use of a handle may write through it, or pass it to something that does.
fn only_reads(op: &OpData) -> bool {
    matches!(&*op.name, ReadVariableOp::NAME | VarIsInitializedOp::NAME | VariableShape::NAME)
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
                for name in data.operands.iter().filter_map(|&operand| variable_of(module, operand)) {
                    let access = self.access.entry(name.clone()).or_insert_with(|| {
                        self.variables.push(name.clone());
                        Access::Read
                    });
                    if only_reads(data) {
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

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    let mut uses = Uses::of(module);
    // A training branch that is never taken must not keep its variables from being frozen.
    if uses.writes_in_region {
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
        let mut constants = HashMap::new();
        Builder::rewrite(module, body, cx.target, Mode::Verbatim, |b, op| {
            let data = Some(&b.module()[op]).filter(|_| uses.unreshaped.contains(&op));
            let Some(&handle) = data.and_then(|data| data.operands.first()) else { return Ok(None) };
            let Some(name) = variable_of(b.module(), handle) else { return Ok(None) };
            let read = b.read::<ReadVariableOp>(op).map(|(read, _)| read);
            let result = match (&assumed[&name], read) {
                (Assumed::Value(value), Some(read)) => {
                    let (dtype, held) = (read.dtype, value.dtype());
                    tensor::ensure!(dtype == held, "variable {name:?} is read as {dtype}, but holds {held}");
                    *constants.entry(name).or_insert_with(|| b.constant(value.clone()))
                }
                (Assumed::Value(value), None) => match b.read::<VariableShape>(op) {
                    Some((VariableShape { out_type }, _)) => {
                        let value = b.constant(value.clone());
                        b.op(ShapeOp { out_type }, &[value])?
                    }
                    None => b.constant(Tensor::scalar(Bool::from(true))),
                },
                (Assumed::Shape(shape), Some(read)) => {
                    b.op(ReadVariableOp { _shape: PartialShape::known(shape), ..read }, &[handle])?
                }
                _ => return Ok(None),
            };
            Ok(Some(Values::from_slice(&[result])))
        })
    })
}
