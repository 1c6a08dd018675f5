//! Bundles: models that were compiled ahead of time, in one file that is mapped and not read.
//!
//! This crate runs them without the compiler. `ferroflow compile` makes them, and the crate `ferroflow` also runs
//! those of other releases.
//!
//! ```no_run
//! use ferroflow_bundle::{Model, Tensor};
//!
//! let model = Model::open("colours.ffb", None)?;
//! let rgb = Tensor::new(&[1, 3], &[255.0_f32, 140.0, 0.0])?;
//! let outputs = model.function("serving_default")?.call(&[rgb])?;
//! # Ok::<(), ferroflow_bundle::Error>(())
//! ```

mod bundle;
mod compiled;
mod container;
mod model;
mod tensors;
mod writer;

pub use bundle::Bundle;
pub use compiled::{BUILD, Plan, Use};
pub use container::VERSION;
pub use model::{Function, Model};
pub use tensor::{Code, DType, Error, Result, Tensor};
pub use writer::Writer;

/// The C library's header, and the base of the C++ classes that are generated, by their file names.
pub const HEADERS: [(&str, &str); 2] = [
    ("ferroflow.h", include_str!("../include/ferroflow.h")),
    ("ferroflow.hpp", include_str!("../include/ferroflow.hpp")),
];
