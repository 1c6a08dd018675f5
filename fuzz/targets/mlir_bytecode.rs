//! StableHLO's bytecode: read, printed and run.

#![no_main]

use ferroflow_fuzz::{load, run_on_zeros};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(check(bytes)));

fn check(bytes: &[u8]) -> ferroflow::Result<()> {
    run_on_zeros(&load("model.mlir", ir::stablehlo::read(bytes, "bytecode")?.to_string().as_bytes())?)
}
