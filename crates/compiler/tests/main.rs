//! Runs each `passes/*.mlir` through the passes that it names, and compares the outcome with its `.expected`.
//!
//! A file starts with `// passes: a,b`. A line `// print: locations` adds those to the output. The module is
//! verified at the start and after each pass. With `FERROFLOW_BLESS=1`, the `.expected` files are rewritten.

mod large;
mod random;
mod recorded;
mod variants;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use ferroflow_compiler::passes::{self, Access, Assumed, Context, CostModel};
use ir::Module;
use kernels::{Isa, Threads};
use libtest_mimic::{Arguments, Failed, Trial};
use ops::Target;
use tensor::{Result, Tensor};

fn main() -> ExitCode {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passes");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut trials: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "mlir"))
        .map(|path| Trial::test(path.file_stem().unwrap().display().to_string(), move || check(&path)))
        .collect();
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    trials.extend(large::trials());
    trials.extend(recorded::trials());
    trials.push(random::trial());
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// A pass may refuse a module, but must never leave an invalid one.
fn compile(text: &str, file: &str, names: &str) -> Result<Module> {
    let assume_variable = |name: &str, access| match (name, access) {
        ("weights", Access::Read) => Tensor::new(&[2], &[1.5_f32, -2.0]).map(Assumed::Value),
        ("weights" | "counter", _) => Ok(Assumed::Shape([2][..].into())),
        _ => Ok(Assumed::Nothing),
    };
    let target = Target { isa: Isa::PORTABLE, threads: Threads::ONE };
    let cx = Context { costs: CostModel::Upstream, ..Context::new(target, &assume_variable) };
    let mut module = ir::parse(text, file)?;
    ir::verify(&module)?;
    for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        passes::run(&mut module, &[name], &cx)?;
        ir::verify(&module).unwrap_or_else(|error| panic!("after {name}: {error}\n{module}"));
    }
    Ok(module)
}

fn check(path: &Path) -> Result<(), Failed> {
    let text = fs::read_to_string(path)?;
    let names = text.lines().next().and_then(|line| line.strip_prefix("// passes:"));
    let names = names.ok_or("the first line must be `// passes: a,b`")?;
    let actual = match compile(&text, &path.file_name().unwrap().to_string_lossy(), names) {
        Ok(module) if text.lines().any(|line| line == "// print: locations") => {
            module.to_string_with_locations()
        }
        Ok(module) => module.to_string(),
        Err(error) => format!("error: {error}\n"),
    };
    let path = path.with_extension("expected");
    if std::env::var_os("FERROFLOW_BLESS").is_some() {
        return Ok(fs::write(path, actual)?);
    }
    let expected = fs::read_to_string(&path).unwrap_or_default();
    if actual.lines().eq(expected.lines()) {
        return Ok(());
    }
    let line = 1 + actual.lines().zip(expected.lines()).take_while(|(a, b)| a == b).count();
    Err(format!("{}:{line} differs from this, which FERROFLOW_BLESS=1 accepts:\n{actual}", path.display())
        .into())
}
