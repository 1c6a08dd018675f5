//! Libraries that are opened at run time, and only when the user asks. Building needs none of them.

#![allow(unsafe_code)]

pub mod pjrt;
mod python;
pub mod tensorflow;

use std::path::Path;

use tensor::{Result, error};

/// The library is never closed.
///
/// # Safety
/// Its initializers run, so the user must trust it.
unsafe fn open(file: &Path) -> Result<&'static libloading::Library> {
    // SAFETY: As the caller promised.
    let library = unsafe { libloading::Library::new(file) }.map_err(|cause| {
        let cause = std::error::Error::source(&cause).unwrap_or(&cause);
        error!(FailedPrecondition, "{cause}")
    })?;
    Ok(Box::leak(Box::new(library)))
}
