//! Compiles and runs TensorFlow models without TensorFlow.
//!
//! ```no_run
//! use ferroflow::{Model, Tensor};
//!
//! let model = Model::load("path/to/saved_model")?;
//! let predict = model.signature("serving_default")?;
//! let outputs = predict.run([("features", Tensor::new(&[1, 3], &[0.5_f32, 1.0, 2.0])?)])?;
//! println!("{:?}", outputs["scores"].values::<f32>()?);
//! # Ok::<(), ferroflow::Error>(())
//! ```
//!
//! A [`Model`] and its [`Function`]s are cheap to clone, and many threads may call them at once.

mod bundled;
mod checkpoints;
mod compile;
mod custom;
mod device;
mod exec;
mod export;
mod extensions;
mod fallback;
mod function;
mod inspect;
pub mod mlir;
mod model;
mod plans;
mod precision;
mod premises;
mod profile;
mod quantize;
mod session;
mod source;
mod state;
mod tfcompile;

pub use compile::{Interface, Variable};
pub use compiler::device::{Placement, Split};
pub use compiler::export::{Bindings, Stage};
pub use compiler::import::Unsupported;
pub use custom::{CustomKernel, CustomOp, Node, Port};
pub use device::{Device, DeviceCounters};
pub use exec::{ExecOptions, exec};
pub use export::StableHlo;
pub use extensions::Composites;
pub use fallback::Fallback;
pub use function::{Function, TensorSpec};
pub use model::{BundleInfo, Model, Options, Size};
pub use ops::families::tfrt::Event;
pub use precision::Precision;
pub use profile::{KernelProfile, Peak, Profile, Span};
pub use quantize::{Method, QuantizedLayer};
pub use session::TensorFlowSession;
pub use tensor::{Bool, C64, C128, Code, DType, Element, Error, PartialShape, Result, Tensor, bf16, f16};

/// The names of the TensorFlow ops that Ferroflow runs, in alphabetical order.
pub fn supported_ops() -> Vec<&'static str> {
    let mut names: Vec<_> = ops::all().filter_map(|op| op.name.strip_prefix("tf.")).collect();
    names.sort_unstable();
    names
}

/// The names of the inputs and of the outputs of one of those ops, each with whether it is a list.
pub fn op_ports(name: &str) -> Option<[Vec<(&'static str, bool)>; 2]> {
    let op = ops::find(&format!("tf.{name}"))?;
    Some(
        [op.inputs, op.outputs]
            .map(|args| args.iter().map(|arg| (arg.name, arg.count != ops::Count::One)).collect()),
    )
}

/// A list for an error message: `"a", "b"`, or `none`.
fn quoted<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("{name:?}")).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
