//! Lets Ctrl-C end a model's loop.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ferroflow::Result;
use pyo3::prelude::*;
use tensor::error;

use crate::raise;

/// Asking Python takes the GIL, so it is done only this often.
const INTERVAL: Duration = Duration::from_millis(50);

/// Runs `call` with an interrupt that fails once a signal handler has raised, and then raises the same.
#[inline]
pub fn watch<T>(call: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<T>) -> PyResult<T> {
    let (due, raised) = (Cell::new(None), Cell::new(None));
    let interrupt = || {
        let now = Instant::now();
        if due.get().is_some_and(|due| now < due) || due.replace(Some(now + INTERVAL)).is_none() {
            return Ok(());
        }
        Python::attach(|py| py.check_signals()).map_err(|exception| {
            raised.set(Some(exception));
            error!(Internal, "a signal handler raised an exception")
        })
    };
    call(&interrupt).map_err(|error| raised.take().unwrap_or_else(|| raise(error)))
}
