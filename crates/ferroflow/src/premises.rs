//! What a plan assumes of the model's variables, and whether that still holds.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use compiler::passes::{Access, Assumed};
use hashbrown::HashMap;
use runtime::{Variable, Version};
use tensor::Result;

use crate::state::State;

/// After a variable has ended this many plans, the next reads it as it runs.
const MAX_BREAKS: u64 = 2;
/// After this many calls without a write, a plan tries freezing such variables again. It doubles each time.
const FIRST_PATIENCE: u64 = 1000;

struct Premise {
    name: String,
    variable: Arc<Variable>,
    version: Version,
    /// Otherwise only the shape is assumed.
    is_frozen: bool,
}

#[derive(Default)]
pub struct Premises {
    /// What the plan does with the variables that it has not frozen.
    pub access: Option<Access>,
    /// Whether it runs a stateful op of TensorFlow's or of the user's, which may write anything of theirs.
    pub has_foreign_state: bool,
    premises: Vec<Premise>,
    restores: u64,
    /// The model's count of changes when the premises were last found to hold.
    checked: AtomicU64,
    /// How many of the plans before this one ended by a change to each variable's value, and to its shape.
    breaks: HashMap<String, Version>,
    /// Whether a variable that the plan only reads has been left unfrozen.
    is_waiting: bool,
    quiet_calls: AtomicU64,
    patience: u64,
}

impl Premises {
    /// Begins those of a plan that replaces `before`. No variable may be written until it is compiled.
    pub fn new(state: &State, before: Option<&Self>) -> Self {
        let (restores, checked) = (state.restores(), state.resources.changes().into());
        let mut new = Self { restores, checked, patience: FIRST_PATIENCE, ..Self::default() };
        match before.filter(|before| before.restores == restores) {
            Some(before) if before.quiet_calls.load(Relaxed) > before.patience => {
                new.patience = 2 * before.patience
            }
            Some(before) => {
                (new.patience, new.breaks) = (before.patience, before.breaks.clone());
                for Premise { name, variable, version, .. } in &before.premises {
                    let (now, breaks) = (variable.version(), new.breaks.entry_ref(name).or_default());
                    breaks.value += u64::from(now.value != version.value);
                    breaks.shape += u64::from(now.shape != version.shape);
                }
            }
            None => {}
        }
        new
    }

    pub fn assume(&mut self, state: &State, name: &str, access: Access) -> Result<Assumed> {
        let (variable, breaks) =
            (state.resources.variable(name), self.breaks.get(name).copied().unwrap_or_default());
        let may_freeze = access == Access::Read && breaks.value < MAX_BREAKS;
        let assumed = match may_freeze.then(|| variable.peek()).transpose()?.flatten() {
            Some(value) => Assumed::Value(value),
            None if variable.is_initialized() && breaks.shape < MAX_BREAKS => {
                Assumed::Shape(variable.read()?.shape().into())
            }
            None => Assumed::Nothing,
        };
        let is_frozen = matches!(assumed, Assumed::Value(_));
        if !is_frozen {
            self.access = self.access.max(Some(access));
            self.is_waiting |= access == Access::Read && !may_freeze;
        }
        if !matches!(assumed, Assumed::Nothing) {
            self.premises.push(Premise {
                name: name.into(),
                version: variable.version(),
                variable,
                is_frozen,
            });
        }
        Ok(assumed)
    }

    /// Whether the plan should serve a call that has its turn.
    #[inline]
    pub fn hold(&self, state: &State) -> bool {
        let changes = state.resources.changes();
        if changes != self.checked.load(Relaxed) {
            return self.check(state, changes);
        }
        !self.is_waiting || self.quiet_calls.fetch_add(1, Relaxed) < self.patience
    }

    fn check(&self, state: &State, changes: u64) -> bool {
        let holds = |premise: &Premise| {
            let now = premise.variable.version();
            now == premise.version || !premise.is_frozen && now.shape == premise.version.shape
        };
        let all_hold = state.restores() == self.restores && self.premises.iter().all(holds);
        if all_hold {
            self.checked.store(changes, Relaxed);
            self.quiet_calls.store(0, Relaxed);
        }
        all_hold
    }
}
