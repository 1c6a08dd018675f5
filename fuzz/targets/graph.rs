//! A GraphDef, and a PredictRequest to it.

#![no_main]

use ferroflow_fuzz::{hurried, load, parts};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(check(bytes)));

fn check(bytes: &[u8]) -> ferroflow::Result<()> {
    let (graph, request) = parts(bytes);
    let (model, request) = (load("graph.pb", graph)?, formats::predict::decode_request(request.to_vec())?);
    let function = model.function(&Vec::from_iter(request.inputs.keys()), &request.output_filter)?;
    hurried(function).run(request.inputs).map(drop)
}
