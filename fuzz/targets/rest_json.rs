//! The body of a REST request.

#![no_main]

use std::collections::HashMap;
use std::sync::LazyLock;

use ferroflow::Function;
use server::json::{read_examples, read_predict};
use server::limits::Limits;
use tensor::error;

static SIGNATURES: LazyLock<HashMap<String, Function>> = LazyLock::new(|| {
    let model = ferroflow_fuzz::fixture();
    model.signature_names().map(|name| (name.into(), model.signature(name).expect("a signature"))).collect()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(check(bytes)));

fn check(bytes: &[u8]) -> ferroflow::Result<()> {
    let limits = Limits::new(16 << 20, 64 << 20, 2);
    let inputs = |name: &str| {
        SIGNATURES
            .get(name)
            .or(SIGNATURES.get("mixed"))
            .map(Function::inputs)
            .ok_or_else(|| error!(NotFound, "none"))
    };
    _ = read_predict(bytes, inputs, &mut limits.admit()?);
    read_examples(bytes, &mut limits.admit()?).map(drop)
}
