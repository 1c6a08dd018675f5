//! `ferroflow compile`.

use std::path::PathBuf;

use ferroflow::{Interface, Result};
use tensor::ensure;

use crate::export::Choice;
use crate::library::{self, ClassName};
use crate::model::Source;
use crate::terminal;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Emit {
    /// One .ffb file
    Bundle,
    /// A folder with the bundle, its C header, a C++ class, a test and a benchmark
    Library,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// The .ffb file to write, or the folder of a library, whose files get its name
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    choice: Choice,
    /// tfcompile's feeds, fetches and variables, which become serving_default
    #[arg(long, value_name = "FILE.pbtxt", conflicts_with_all = ["signatures", "feeds", "fetches"])]
    config: Option<PathBuf>,
    /// What to write
    #[arg(long, value_enum, default_value = "bundle")]
    emit: Emit,
    /// The name of a library's class, such as models::Ranker [default: the folder's, in CamelCase]
    #[arg(long, alias = "cpp_class", value_name = "NAME")]
    cpp_class: Option<ClassName>,
}

pub fn compile(args: &Args) -> Result<String> {
    ensure!(args.cpp_class.is_none() || args.emit == Emit::Library, "--cpp-class needs --emit library");
    let model = args.source.load()?;
    let (chosen, mut interface) = (args.choice.functions(&model)?, Interface::default());
    if let Some(config) = &args.config {
        interface = model.configure(config)?;
    } else if chosen.is_empty() {
        let left_out;
        (interface, left_out) = model.interface()?;
        left_out.iter().for_each(|cause| terminal::log(&format!("warning: left out {}\n", cause.message())));
    }
    interface.signatures.extend(chosen.into_iter().map(|(name, function)| (name.into(), function)));
    match args.emit {
        Emit::Bundle => model.compile(&interface, &args.output)?,
        Emit::Library => library::write(&model, &interface, &args.output, args.cpp_class.as_ref())?,
    }
    Ok(String::new())
}
