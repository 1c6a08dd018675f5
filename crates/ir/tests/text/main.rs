//! MLIR text in and out, and the verifier.

mod dialects;
mod errors;
mod random;
mod round_trip;

use ferroflow_ir::Module;
use tensor::Result;

/// Programs in the very form that the printer gives them.
const PROGRAMS: [&str; 6] = [
    include_str!("../programs/attributes.mlir"),
    include_str!("../programs/executor.mlir"),
    include_str!("../programs/functions.mlir"),
    include_str!("../programs/tfrt.mlir"),
    include_str!("../programs/runtimes.mlir"),
    include_str!("../programs/tf.mlir"),
];

fn read(text: &str) -> Result<Module> {
    let module = ferroflow_ir::parse(text, "test.mlir")?;
    ferroflow_ir::verify(&module)?;
    Ok(module)
}

#[track_caller]
fn assert_prints_a_fixed_point(module: &Module) {
    let text = module.to_string();
    let again = ferroflow_ir::parse(&text, "again.mlir").unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert_eq!(again.to_string(), text);
}
