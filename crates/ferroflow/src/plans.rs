//! A function's compiled forms, each for the input shapes that its guard admits.
//!
//! TensorFlow does not enforce declared shapes, so neither do we. A plan relies on the ranks of the inputs
//! and on those declared sizes that they have, and never on a batch size or a length.

use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;
use compiler::import::Cut;
use compiler::passes::Access;
use runtime::Executable;
use tensor::{PartialShape, Result, Tensor};

use crate::TensorSpec;
use crate::premises::Premises;
use crate::source::Source;

/// The last plan assumes nothing, so it takes whatever the others do not.
const MAX_PLANS: usize = 8;

pub type Guard = Vec<PartialShape>;

pub struct Plan {
    guard: Guard,
    pub executable: Executable,
    pub premises: Premises,
}

#[derive(Default)]
pub struct Plans {
    /// Calls read it without a lock, and a replaced plan is freed when the last of them ends.
    list: ArcSwap<Vec<Arc<Plan>>>,
    compiling: Mutex<()>,
}

impl Plans {
    /// Calls `body` with the plan that admits `inputs`, if there is one.
    #[inline]
    pub fn with<R>(&self, inputs: &[Tensor], body: impl FnOnce(Option<&Arc<Plan>>) -> R) -> R {
        let admits =
            |guard: &Guard| guard.iter().zip(inputs).all(|(shape, input)| shape.admits(input.shape()));
        body(self.list.load().iter().find(|plan| admits(&plan.guard)))
    }

    pub fn guards(&self) -> Vec<Guard> {
        self.list.load().iter().map(|plan| plan.guard.clone()).collect()
    }

    pub fn are_read_only(&self) -> bool {
        let list = self.list.load();
        !list.is_empty()
            && list
                .iter()
                .all(|plan| plan.premises.access != Some(Access::Write) && !plan.premises.has_foreign_state)
    }

    /// Compiles a plan for `guard`, unless there is one.
    pub fn add(&self, source: &Source, mut guard: Guard, cut: impl Fn(&Guard) -> Result<Cut>) -> Result<()> {
        let _one_at_a_time = self.compiling.lock().unwrap_or_else(PoisonError::into_inner);
        let mut list = Vec::clone(&self.list.load());
        if list.len() < MAX_PLANS && list.iter().all(|plan| plan.guard != guard) {
            if list.len() == MAX_PLANS - 1 {
                guard.fill(PartialShape::UNRANKED);
            }
            let (executable, premises) = source.compile(&cut(&guard)?, None)?;
            list.push(Plan { guard, executable, premises }.into());
            self.list.store(list.into());
        }
        Ok(())
    }

    /// Compiles a plan anew, unless another call has.
    pub fn renew(&self, source: &Source, old: &Arc<Plan>, cut: impl Fn(&Guard) -> Result<Cut>) -> Result<()> {
        let _one_at_a_time = self.compiling.lock().unwrap_or_else(PoisonError::into_inner);
        let mut list = Vec::clone(&self.list.load());
        if let Some(plan) = list.iter_mut().find(|plan| Arc::ptr_eq(plan, old)) {
            let (executable, premises) = source.compile(&cut(&old.guard)?, Some(&old.premises))?;
            *plan = Plan { guard: old.guard.clone(), executable, premises }.into();
            self.list.store(list.into());
        }
        Ok(())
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
