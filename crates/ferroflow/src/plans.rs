//! A function's compiled forms, each for the input shapes that its guard admits.
//!
//! TensorFlow does not enforce declared shapes, so neither do we. A plan relies on the ranks of the inputs
//! and on those declared sizes that they have, and never on a batch size or a length.

use std::sync::{Mutex, OnceLock, PoisonError};

use runtime::Executable;
use tensor::{PartialShape, Result, Tensor};

use crate::TensorSpec;

/// The last plan assumes nothing, so it takes whatever the others do not.
const MAX_PLANS: usize = 8;

pub type Guard = Vec<PartialShape>;

#[derive(Default)]
pub struct Plans {
    /// Filled in order.
    slots: [OnceLock<(Guard, Executable)>; MAX_PLANS],
    compiling: Mutex<()>,
}

impl Plans {
    #[inline]
    pub fn find(&self, inputs: &[Tensor]) -> Option<&Executable> {
        let admits =
            |guard: &Guard| guard.iter().zip(inputs).all(|(shape, input)| shape.admits(input.shape()));
        self.slots.iter().map_while(OnceLock::get).find(|plan| admits(&plan.0)).map(|plan| &plan.1)
    }

    pub fn get_or_compile(
        &self,
        mut guard: Guard,
        compile: impl FnOnce(&Guard) -> Result<Executable>,
    ) -> Result<&Executable> {
        let _one_at_a_time = self.compiling.lock().unwrap_or_else(PoisonError::into_inner);
        let [specialized @ .., general] = &self.slots;
        let slot = specialized
            .iter()
            .find(|slot| slot.get().is_none_or(|plan| plan.0 == guard))
            .unwrap_or_else(|| {
                guard.fill(PartialShape::UNRANKED);
                general
            });
        if let Some(plan) = slot.get() {
            return Ok(&plan.1);
        }
        let executable = compile(&guard)?;
        Ok(&slot.get_or_init(|| (guard, executable)).1)
    }
}

/// What a plan for these inputs may assume.
pub fn guard_for(specs: &[TensorSpec], inputs: &[Tensor]) -> Guard {
    let assumed = |(spec, input): (&TensorSpec, &Tensor)| match spec.shape.dims() {
        Some(declared) if declared.len() == input.rank() => {
            declared.iter().zip(input.shape()).map(|(dim, size)| dim.filter(|dim| dim == size)).collect()
        }
        _ => input.shape().iter().map(|_| None).collect(),
    };
    specs.iter().zip(inputs).map(assumed).collect()
}
