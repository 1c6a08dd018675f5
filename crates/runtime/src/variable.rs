use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tensor::{Result, Tensor, bail, ensure};

/// A tensor that outlasts requests. Readers share its memory, and a write copies it only if one still does.
pub struct Variable {
    name: String,
    state: Mutex<State>,
    /// Shared by all of a model's variables.
    changes: Arc<AtomicU64>,
}

/// How often a variable has been written, and how many of those writes may have changed its shape.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version {
    pub value: u64,
    pub shape: u64,
}

#[derive(Default)]
struct State {
    value: Option<Tensor>,
    /// Gives the value that the variable has while `value` is `None`.
    stored: Option<Box<dyn Fn() -> Result<Tensor> + Send>>,
    version: Version,
}

impl Variable {
    pub(crate) fn new(name: &str, changes: Arc<AtomicU64>) -> Self {
        Self { name: name.into(), state: Mutex::default(), changes }
    }

    /// A variable that only its handles lead to.
    pub fn anonymous() -> Self {
        Self::new("anonymous", Arc::default())
    }

    /// Gives a new variable a value that is fetched when it is needed.
    pub fn defer(&self, fetch: impl Fn() -> Result<Tensor> + Send + 'static) {
        self.state().stored = Some(Box::new(fetch));
    }

    pub fn version(&self) -> Version {
        self.state().version
    }

    pub fn is_initialized(&self) -> bool {
        let state = self.state();
        state.value.is_some() || state.stored.is_some()
    }

    pub fn read(&self) -> Result<Tensor> {
        self.loaded(&mut self.state()).cloned()
    }

    /// The value, if there is one. A deferred one is not kept, so that a weight is freed once it is packed.
    pub fn peek(&self) -> Result<Option<Tensor>> {
        let state = self.state();
        state.value.clone().map(Ok).or_else(|| state.stored.as_ref().map(|fetch| fetch())).transpose()
    }

    /// Returns the old value, whose buffer may be reused.
    pub fn assign(&self, value: Tensor, must_keep_shape: bool) -> Result<Option<Tensor>> {
        let (mut state, name) = (self.state(), &self.name);
        if must_keep_shape && state.stored.is_some() {
            self.loaded(&mut state)?;
        }
        let keeps_shape = state.value.as_ref().is_some_and(|old| old.shape() == value.shape());
        if let Some(old) = &state.value {
            let (held, given) = (old.dtype(), value.dtype());
            ensure!(held == given, "variable {name:?} holds {held}, and cannot be assigned {given}");
            ensure!(
                keeps_shape || !must_keep_shape,
                "variable {name:?} has shape {:?}, and cannot be assigned shape {:?}",
                old.shape(),
                value.shape()
            );
        }
        state.stored = None;
        self.count_write(&mut state, keeps_shape);
        Ok(state.value.replace(value))
    }

    /// Changes elements in place. `change` must keep the type and the shape.
    pub fn update<R>(&self, change: impl FnOnce(&mut Tensor) -> Result<R>) -> Result<R> {
        let mut state = self.state();
        let value = self.loaded(&mut state)?;
        if !value.is_writable() {
            *value = value.duplicate()?;
        }
        let result = change(value);
        self.count_write(&mut state, true);
        result
    }

    /// Leaves the variable without a value.
    pub fn clear(&self) {
        let mut state = self.state();
        (state.value, state.stored) = (None, None);
        self.count_write(&mut state, false);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn loaded<'s>(&self, state: &'s mut State) -> Result<&'s mut Tensor> {
        if let Some(fetch) = &state.stored {
            (state.value, state.stored) = (Some(fetch()?), None);
        }
        let Some(value) = &mut state.value else {
            bail!(
                FailedPrecondition,
                "variable {:?} has no value: no checkpoint restores it (a GraphDef has none), and nothing has \
                 assigned it",
                self.name
            )
        };
        Ok(value)
    }

    fn count_write(&self, state: &mut State, keeps_shape: bool) {
        state.version.value += 1;
        state.version.shape += u64::from(!keeps_shape);
        self.changes.fetch_add(1, Ordering::Release);
    }
}
