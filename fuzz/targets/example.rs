//! One record, for each op that parses examples.

#![no_main]

use std::sync::LazyLock;

use ferroflow::{Function, Model, Tensor};

/// `seeds.py` writes it.
static PARSERS: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/parsers.pb")).expect("the seeds");
    model.sinks().iter().map(|sink| model.function(&["records:0"], &[sink]).expect("a function")).collect()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(check(bytes)));

fn check(bytes: &[u8]) -> ferroflow::Result<()> {
    let records = [
        Tensor::from_strings(&[2], [bytes, &bytes[..bytes.len() / 2]])?,
        Tensor::from_strings(&[1], [bytes])?,
    ];
    for batch in records.chunks(1) {
        PARSERS.iter().for_each(|parser| _ = parser.call(batch));
    }
    formats::example::decode(bytes).map(drop)
}
