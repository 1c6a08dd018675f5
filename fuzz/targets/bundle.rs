//! A bundle, whatever its checksums.

#![no_main]

use ferroflow_fuzz::{load, run_on_zeros};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(check(bytes)));

fn check(bytes: &[u8]) -> ferroflow::Result<()> {
    run_on_zeros(&load("model.ffb", bytes)?)
}
