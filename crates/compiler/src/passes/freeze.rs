//! `freeze-variables`: turns each variable that is only read into a constant.

use hashbrown::{HashMap, HashSet};
use ir::{Module, Value};
use ops::families::graph::{ReadVariableOp, VarHandleOp};
use ops::{Declaration, Mode, Values};
use tensor::{Result, ensure};

use super::{Context, for_each_body};

/// A container and a shared name.
type Variable = (String, String);

fn variable_of(module: &Module, handle: Value) -> Option<Variable> {
    let data = Some(&module[module.defining_op(handle)?]).filter(|data| data.name == VarHandleOp::NAME)?;
    VarHandleOp::read(&data.attributes).ok().map(|op| (op.container, op.shared_name))
}

pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    // Any other use of a handle may write through it, or pass it to something that does.
    let mut written = HashSet::new();
    module.walk(module.body(), &mut |op| {
        if module[op].name != ReadVariableOp::NAME {
            written.extend(module[op].operands.iter().filter_map(|&operand| variable_of(module, operand)));
        }
    });
    for_each_body(module, |module, body| {
        let mut constants = HashMap::new();
        ops::Builder::rewrite(module, body, cx.target, Mode::Verbatim, |b, op| {
            let Some((read, operands)) = b.read::<ReadVariableOp>(op) else { return Ok(None) };
            let variable = operands.first().and_then(|&handle| variable_of(b.module(), handle));
            let Some(variable) = variable.filter(|variable| !written.contains(variable)) else {
                return Ok(None);
            };
            let constant = match constants.get(&variable) {
                Some(&constant) => constant,
                None => b.constant((cx.read_variable)(&variable.0, &variable.1)?),
            };
            let (name, stored) = (&variable.1, b.dtype(constant));
            ensure!(stored == read.dtype, "variable {name:?} is read as {}, but holds {stored}", read.dtype);
            constants.insert(variable, constant);
            Ok(Some(Values::from_slice(&[constant])))
        })
    })
}
