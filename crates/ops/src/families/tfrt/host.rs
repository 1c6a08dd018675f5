//! What the kernels of one TFRT program share: its output, its failures and the values that it keeps by name.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hashbrown::HashMap;
use runtime::Resources;
use tensor::{Error, Result, Tensor};

/// What a running TFRT program tells of itself.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// Text, without its final line break.
    Printed(&'a str),
    /// An op has failed, and the ops that depend on it are skipped. An error that repeats is told once.
    Failed(&'a Error),
}

type Listener = dyn Fn(Event) -> Result<()> + Send + Sync;

pub struct Host {
    listener: Box<Listener>,
    is_cancelled: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// The poison that every op gives until the next function starts.
    cancellation: Option<Tensor>,
    /// The message of each failure so far, and the length of the location in front of it.
    failures: HashMap<String, usize>,
    /// The values that last as long as the program, and as long as one function's run.
    pub kept: [HashMap<String, Tensor>; 2],
    pub logged_ops: usize,
}

impl Host {
    /// The first call settles who listens, so it must come before the program is loaded. An error of the
    /// listener cancels the function that is running.
    pub fn attach(
        resources: &Resources,
        listener: impl Fn(Event) -> Result<()> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let create =
            || Self { listener: Box::new(listener), is_cancelled: false.into(), state: <_>::default() };
        resources.get_or_create("", create)
    }

    pub(super) fn of(resources: &Resources) -> Arc<Self> {
        Self::attach(resources, |_| Ok(()))
    }

    /// How many different errors there have been.
    pub fn failure_count(&self) -> usize {
        self.state().failures.len()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn begin_run(&self) {
        let mut state = self.state();
        state.kept[1].clear();
        state.cancellation = None;
        self.is_cancelled.store(false, Ordering::Relaxed);
    }

    pub(super) fn print(&self, text: &[u8]) {
        if let Err(error) = (self.listener)(Event::Printed(&String::from_utf8_lossy(text))) {
            self.report(&error, "");
            self.cancel(error);
        }
    }

    pub(super) fn report(&self, error: &Error, location: &str) {
        let message = error.message();
        let cause =
            message.strip_prefix(location).and_then(|rest| rest.strip_prefix(": ")).unwrap_or(message);
        let is_new = self.state().failures.insert(message.into(), message.len() - cause.len()).is_none();
        if is_new {
            // There is nowhere left to report a failure of this.
            _ = (self.listener)(Event::Failed(error));
        }
    }

    /// An error's message without its location.
    pub(super) fn cause<'e>(&self, error: &'e Error) -> &'e str {
        &error.message()[self.state().failures.get(error.message()).copied().unwrap_or(0)..]
    }

    pub(super) fn cancel(&self, error: Error) {
        self.state().cancellation.get_or_insert_with(|| runtime::poison(error));
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    pub(super) fn cancellation(&self) -> Option<Tensor> {
        self.is_cancelled.load(Ordering::Relaxed).then(|| self.state().cancellation.clone())?
    }
}
