//! `ferroflow export`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferroflow::{Function, Model, Result, Stage};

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
    #[command(flatten)]
    choice: Choice,
}

/// The flags that `export` and `compile` share.
#[derive(clap::Args)]
pub struct Choice {
    /// A signature to write [default: all]
    #[arg(long = "signature", value_name = "KEY", conflicts_with_all = ["feeds", "fetches"])]
    signatures: Vec<String>,
    /// A tensor that becomes an input of serving_default [default: the placeholders that the outputs need]
    #[arg(long = "feed", value_name = "TENSOR")]
    feeds: Vec<String>,
    /// A tensor that becomes an output of serving_default [default: those that nothing uses, in a GraphDef]
    #[arg(long = "fetch", value_name = "TENSOR")]
    fetches: Vec<String>,
}

impl Choice {
    /// None if no flag is given.
    pub fn functions(&self, model: &Model) -> Result<Vec<(&str, Function)>> {
        if self.feeds.is_empty() && self.fetches.is_empty() {
            return self.signatures.iter().map(|name| Ok((name.as_str(), model.signature(name)?))).collect();
        }
        let fetches = if self.fetches.is_empty() { model.sinks() } else { self.fetches.clone() };
        let feeds =
            if self.feeds.is_empty() { model.placeholders_for(&fetches)? } else { self.feeds.clone() };
        Ok(vec![(Model::DEFAULT_SIGNATURE, model.function(&feeds, &fetches)?)])
    }
}

pub fn export(args: &Args) -> Result<String> {
    let model = args.source.load()?;
    match &args.choice.functions(&model)?[..] {
        [] => model.export(args.to, &args.output)?,
        chosen => model.export_functions(chosen, args.to, &args.output)?,
    }
    Ok(String::new())
}
