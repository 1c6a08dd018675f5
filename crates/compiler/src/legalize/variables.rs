//! Variables that are written. Each is one of the function's states.

use ir::Value;
use ops::families::state::named_by;
use tensor::{DType, Result, bail};

use super::held::Held;
use super::hlo::Hlo;
use super::lists::Rule;
use super::source::{self, Source};
use super::{indexing, movement};

pub fn rule(name: &str) -> Option<Rule> {
    Some(match name {
        "VarHandleOp" => |_, s| {
            let name = named_by(&s.op.attributes);
            Ok(Vec::from_iter(
                s.function.variables.iter().position(|known| Some(known) == name.as_ref()).map(Held::Handle),
            ))
        },
        "ReadVariableOp" => |_, s| Ok(vec![Held::Tensor(s.variable()?)]),
        "AssignVariableOp" => |_, s| s.assign(Held::Tensor(s.x(1)?)).map(|()| Vec::new()),
        "DestroyResourceOp" => |_, s| s.assign(Held::Nothing).map(|()| Vec::new()),
        "VarIsInitializedOp" => {
            |h, s| Ok(vec![Held::Tensor(h.scalar(DType::Bool, (s.state()? != Held::Nothing).into()))])
        }
        "VariableShape" => {
            |h, s| Ok(vec![Held::Tensor(h.cast(h.vector(&h.sizes(s.variable()?)), s.dtype()))])
        }
        "ScatterVariable" => |h, s| update(h, s, indexing::scatter),
        "ResourceStridedSliceAssign" => |h, s| update(h, s, movement::update_slice),
        _ => return None,
    })
}

/// Applies the rule of the same op on a tensor.
fn update(h: &Hlo, s: &Source, rule: source::Rule) -> Result<Vec<Held>> {
    let updated = rule(h, &Source { given: &[(0, s.variable()?)], ..*s })?;
    s.assign(Held::Tensor(updated[0])).map(|()| Vec::new())
}

/// These are about the resource that the first operand is a handle of.
impl Source<'_> {
    fn place(&self) -> Result<usize> {
        match self.held(0)? {
            Held::Handle(place) if place < self.function.states.borrow().len() => Ok(place),
            _ => bail!(Unimplemented, "it must be known which resource a handle stands for"),
        }
    }

    pub fn state(&self) -> Result<Held> {
        Ok(self.function.states.borrow()[self.place()?])
    }

    pub fn assign(&self, held: Held) -> Result<()> {
        self.place().map(|place| self.function.states.borrow_mut()[place] = held)
    }

    fn variable(&self) -> Result<Value> {
        if let Held::Tensor(value) = self.state()? {
            Ok(value)
        } else {
            bail!(FailedPrecondition, "the variable has no value")
        }
    }
}
