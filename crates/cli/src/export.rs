//! `ferroflow export`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferroflow::{Model, Result, Stage};

use crate::model::Source;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// How far to compile
    #[arg(long, value_name = "STAGE")]
    #[arg(value_parser = PossibleValuesParser::new(Stage::ALL.map(Stage::name)).try_map(|name| name.parse::<Stage>()))]
    to: Stage,
    /// The .mlir file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// A signature to export [default: all]
    #[arg(long = "signature", value_name = "KEY", conflicts_with_all = ["feeds", "fetches"])]
    signatures: Vec<String>,
    /// A tensor that becomes an input of serving_default [default: the placeholders that the outputs need]
    #[arg(long = "feed", value_name = "TENSOR")]
    feeds: Vec<String>,
    /// A tensor that becomes an output of serving_default [default: those that nothing uses, in a GraphDef]
    #[arg(long = "fetch", value_name = "TENSOR")]
    fetches: Vec<String>,
}

pub fn export(args: &Args) -> Result<String> {
    let model = args.source.load(None)?;
    let mut chosen = Vec::new();
    for name in &args.signatures {
        chosen.push((name.as_str(), model.signature(name)?));
    }
    if !(args.feeds.is_empty() && args.fetches.is_empty()) {
        let fetches = if args.fetches.is_empty() { model.sinks() } else { args.fetches.clone() };
        let feeds =
            if args.feeds.is_empty() { model.placeholders_for(&fetches)? } else { args.feeds.clone() };
        chosen.push((Model::DEFAULT_SIGNATURE, model.function(&feeds, &fetches)?));
    }
    match chosen.is_empty() {
        true => model.export(args.to, &args.output)?,
        false => model.export_functions(&chosen, args.to, &args.output)?,
    }
    Ok(String::new())
}
