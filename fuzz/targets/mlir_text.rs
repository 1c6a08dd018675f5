//! MLIR text: read, printed and run.

#![no_main]

use ferroflow_fuzz::{load, run_on_zeros};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(check(bytes)));

fn check(bytes: &[u8]) -> ferroflow::Result<()> {
    ir::read(&String::from_utf8_lossy(bytes), "text")?.to_string_with_locations();
    run_on_zeros(&load("model.mlir", bytes)?)
}
