//! `ferroflow export`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferroflow::{Bindings, Function, Model, Result, Stage};
use tensor::{PartialShape, ensure};

use crate::inputs::{self, Named};
use crate::model::Source;
use crate::terminal;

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
    /// For StableHLO: an input's shape, such as image=1x224x224x3. A size of ? stays open
    #[arg(long = "shape", value_name = "NAME=AxB", value_parser = Named::shape)]
    shapes: Vec<Named<PartialShape>>,
    /// For StableHLO: an input that becomes a constant, given as for run's --input
    #[arg(long = "constant", value_name = "NAME=JSON", value_parser = Named::parse, allow_negative_numbers = true)]
    constants: Vec<Named<String>>,
    /// For StableHLO: print how each type of op is lowered
    #[arg(long)]
    report: bool,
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
    pub fn or_all<'a>(&'a self, model: &'a Model) -> Result<Vec<(&'a str, Function)>> {
        self.functions(model)
            .and_then(|chosen| if chosen.is_empty() { model.all_signatures() } else { Ok(chosen) })
    }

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
    let chosen = args.choice.or_all(&model)?;
    if args.to == Stage::StableHlo {
        return to_stablehlo(args, &model, &chosen).map(|()| String::new());
    }
    ensure!(
        args.shapes.is_empty() && args.constants.is_empty() && !args.report,
        "--shape, --constant and --report need --to stablehlo"
    );
    model.export_functions(&chosen, args.to, &args.output).map(|()| String::new())
}

/// As for `run`, a graph's `x` is its `x:0`.
fn with_full_names<T: Clone>(all: &[Named<T>], functions: &[Function]) -> Vec<Named<T>> {
    let exists = |name: &String| functions.iter().any(|function| function.input_index(name).is_ok());
    let full = |name: &String| Some(format!("{name}:0")).filter(exists).unwrap_or_else(|| name.clone());
    all.iter()
        .map(|named| Named { name: named.name.as_ref().map(full), value: named.value.clone() })
        .collect()
}

fn to_stablehlo(args: &Args, model: &Model, chosen: &[(&str, Function)]) -> Result<()> {
    let functions = Vec::from_iter(chosen.iter().map(|(_, function)| function.clone()));
    let owner = |name: &Option<String>| {
        let has_input =
            |function: &&Function| name.as_ref().is_some_and(|name| function.input_index(name).is_ok());
        functions.iter().find(has_input).unwrap_or(&functions[0])
    };
    let mut bindings = Bindings::default();
    for shape in &with_full_names(&args.shapes, &functions) {
        bindings.shapes.insert(shape.spec(owner(&shape.name))?.name.clone(), shape.value.clone());
    }
    for constant in &with_full_names(&args.constants, &functions) {
        bindings.constants.extend(inputs::read_all(owner(&constant.name), std::slice::from_ref(constant))?);
    }
    let lowered = model.lower_to_stablehlo(chosen, &bindings)?;
    if args.report {
        terminal::print(&lowered.report())?;
    }
    lowered.write(&args.output)
}
