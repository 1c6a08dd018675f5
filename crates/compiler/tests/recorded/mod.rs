//! Runs the cases that `tests/ops/record.py` had TensorFlow answer.

mod features;
mod stablehlo;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use base64::Engine;
use ferroflow_compiler::export::{self, Entry, Stage};
use ferroflow_compiler::import::{self, Cut, Feed, FrontEnd, Stored};
use formats::{Graph, TensorInfo};
use ir::Module;
use kernels::{Isa, Threads};
use libtest_mimic::{Failed, Trial};
use ops::Target;
use serde::Deserialize;
use tensor::{PartialShape, Result, Tensor};

use crate::variants::{self, Variant};

#[derive(Clone, Deserialize)]
struct Case {
    name: String,
    graph: String,
    inputs: String,
    fetches: Vec<String>,
    outputs: Option<String>,
    /// The status code with which TensorFlow refused the case.
    code: Option<i32>,
}

pub fn trials() -> Vec<Trial> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/ops/recorded");
    let mut trials = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        for line in fs::read_to_string(&path).unwrap().lines() {
            let case: Case = serde_json::from_str(line).unwrap();
            let name = format!("recorded::{}::{}", path.file_stem().unwrap().display(), case.name);
            trials.extend(features::trial(&name, &case));
            trials.extend(stablehlo::trial(&name, &case));
            trials.push(Trial::test(name, move || check(&case)));
        }
    }
    trials
}

fn decode(text: &str) -> Vec<u8> {
    base64::prelude::BASE64_STANDARD.decode(text).unwrap()
}

fn tensors(text: &str) -> BTreeMap<String, Tensor> {
    formats::predict::decode_request(decode(text)).unwrap().inputs
}

const TARGET: Target = Target { isa: Isa::PORTABLE, threads: Threads::ONE };

fn entry(module: Module, cut: &Cut) -> Entry {
    let info = |name: &String, dtype| TensorInfo {
        name: name.clone(),
        tensor: name.clone(),
        dtype,
        shape: PartialShape::UNRANKED,
        default: None,
    };
    let inputs = cut.feeds.iter().map(|feed| info(&feed.tensor, Some(feed.dtype))).collect();
    let outputs = cut.fetches.iter().map(|name| info(name, None)).collect();
    Entry { name: "case".into(), inputs, outputs, module }
}

fn with_empty_state<T>(export: impl FnOnce(&export::State) -> T) -> T {
    export(&export::State {
        resources: &Default::default(),
        files: &Default::default(),
        assets: Vec::new(),
        extensions: &Default::default(),
    })
}

/// An exported module as it is imported from its text.
fn reimported(module: &Module, cut: &Cut) -> Result<Module> {
    let stored = Stored::new(ir::read(&module.to_string_with_locations(), "case.mlir")?, Path::new(""))?;
    let (target, signature) = &stored.signatures["case"];
    let fetches = signature.outputs.iter().map(|output| output.tensor.clone()).collect();
    FrontEnd::Module(&stored).import(&Cut { fetches, targets: vec![target.clone()], ..cut.clone() })
}

fn imported(case: &Case) -> Result<(Module, Cut, Vec<Tensor>)> {
    let mut inputs = Vec::from_iter(tensors(&case.inputs));
    // `x2` comes before `x10`.
    inputs.sort_by_key(|(name, _)| name.len());
    let feed = |(name, x): &(String, Tensor)| Feed {
        tensor: name.clone(),
        dtype: x.dtype(),
        shape: PartialShape::UNRANKED,
    };
    let cut =
        Cut { feeds: inputs.iter().map(feed).collect(), fetches: case.fetches.clone(), targets: Vec::new() };
    let module = import::graph(&Graph::decode(decode(&case.graph).into())?, &cut)?;
    Ok((module, cut, inputs.into_iter().map(|(_, tensor)| tensor).collect()))
}

fn check(case: &Case) -> Result<(), Failed> {
    let (module, cut, inputs) = imported(case)?;
    let expected = case.outputs.as_deref().map(tensors);

    let runs = Variant::all().map(|variant| (format!("{variant:?}"), variant.run(module.clone(), &inputs)));
    let through_text = [Stage::Tf, Stage::Mlrt].map(|stage| {
        let entries = vec![entry(module.clone(), &cut)];
        let module =
            with_empty_state(|state| reimported(&export::model(entries, state, stage, TARGET)?, &cut));
        (format!("through {stage}"), module.and_then(|module| Variant::PLAIN.run(module, &inputs)))
    });
    // StableHLO checks nothing, so a case without an answer is only exported. It might not even end.
    let through_stablehlo = [false, true].into_iter().filter_map(|is_open| {
        let exported = stablehlo::exported(&module, &cut, &inputs, is_open).transpose();
        let exported = exported.filter(|_| expected.is_some())?;
        let outcome = exported.and_then(|(module, inputs)| Variant::usual().run(module, &inputs));
        Some((format!("through StableHLO, {}", if is_open { "open" } else { "fixed" }), outcome))
    });
    for (variant, outcome) in runs.chain(through_text).chain(through_stablehlo) {
        let verdict = match (outcome, &expected) {
            (Ok(got), Some(expected)) => case
                .fetches
                .iter()
                .zip(&got)
                .try_for_each(|(name, got)| variants::compare(got, &expected[name])),
            (Err(error), _) if Some(error.code() as i32) == case.code => Ok(()),
            (Err(error), _) => Err(format!("{error}; TensorFlow's status is {:?}", case.code)),
            (Ok(got), None) => Err(format!("got {got:?}, but TensorFlow refuses the case")),
        };
        verdict.map_err(|fault| format!("{variant}: {fault}"))?;
    }
    Ok(())
}
