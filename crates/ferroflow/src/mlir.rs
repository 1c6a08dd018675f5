//! Runs the compiler's passes on MLIR text, as `ferroflow opt` does.
//!
//! ```
//! use ferroflow::mlir::Opt;
//!
//! let text = "func.func private @unused() { return }";
//! let output = Opt::new("symbol-dce")?.run(text, "example.mlir", &mut |log| eprint!("{log}"))?;
//! assert_eq!(output, "module {\n}\n");
//! # Ok::<(), ferroflow::Error>(())
//! ```

use compiler::passes::{self, Assumed, Context, CostModel, PASSES, Pass};
use hashbrown::HashMap;
pub use ir::Style;
use ir::{MAX_NESTING, Module};
use kernels::{Isa, Threads};
use ops::Target;
use tensor::{Result, ensure, error};

/// The name of each pass, and a line on what it does.
pub fn passes() -> impl Iterator<Item = (&'static str, &'static str)> {
    PASSES.iter().map(|pass| (pass.name, pass.summary))
}

/// Passes to run, and how to read and print the text.
pub struct Opt {
    passes: Vec<&'static Pass>,
    pub style: Style,
    /// Log the module after each pass.
    pub print_after_all: bool,
    /// Take each part of the text between lines of `// -----` as a module of its own.
    pub split_input: bool,
}

impl Opt {
    /// `pipeline` has names of passes with commas between them. It may be empty.
    ///
    /// MLIR's `builtin.module(...)` and `func.func(...)` may stand around any of them, and change nothing.
    pub fn new(pipeline: &str) -> Result<Self> {
        let passes = pass_names(pipeline)?.into_iter().map(passes::find).collect::<Result<_>>()?;
        Ok(Self { passes, style: Style::default(), print_after_all: false, split_input: false })
    }

    /// Gives the text of the module after the passes. It is verified at the start and after each pass.
    ///
    /// `file` names the text in errors. `log` takes whole lines: remarks, and modules between passes.
    pub fn run(&self, text: &str, file: &str, log: &mut dyn FnMut(&str)) -> Result<String> {
        let mut run =
            |module| self.transform(module, log).map_err(|error| ir::with_source_line(error, text, file));
        if !self.split_input {
            return run(ir::read(text, file)?);
        }
        let outputs = ir::read_sections(text, file).map(|module| run(module?));
        Ok(outputs.collect::<Result<Vec<_>>>()?.join("\n// -----\n"))
    }

    fn transform(&self, mut module: Module, log: &mut dyn FnMut(&str)) -> Result<String> {
        // The output must not depend on the machine.
        let target = Target { isa: Isa::PORTABLE, threads: Threads::ONE };
        let cx = Context { costs: CostModel::Upstream, ..Context::new(target, &|_, _| Ok(Assumed::Nothing)) };
        for Pass { name, run, .. } in &self.passes {
            run(&mut module, &cx)?;
            loosen_calls(&mut module);
            cx.remarks.take().iter().for_each(|remark| log(remark));
            if self.print_after_all {
                log(&format!("// -----// IR Dump After {name} //----- //\n{}\n", module.to_text(self.style)));
            }
            ir::verify(&module).map_err(|error| error!(Internal, "{} (after {name})", error.message()))?;
        }
        Ok(module.to_text(self.style))
    }
}

/// A pass may refine the types on one side of a call. Then it is no `func.call`, whose types must be equal.
fn loosen_calls(module: &mut Module) {
    let functions = module[module.body()].ops.iter().map(|&op| &module[op]);
    let types: HashMap<_, _> =
        functions.filter_map(|op| Some((op.symbol_name()?, op.function_type()?))).collect();
    let mut calls = Vec::new();
    for (_, function) in module.functions() {
        module.walk(module[function].regions[0], &mut |op| {
            let data = &module[op];
            if data.name == Module::CALL
                && let Some(callee) = data.attributes.get("callee")
                && let Some(&ty) = callee.as_symbol().and_then(|name| types.get(name.as_str()))
                && *ty != module.signature(data)
            {
                calls.push((op, callee.clone()));
            }
        });
    }
    drop(types);
    for (call, callee) in calls {
        module[call].name = "tf.LegacyCall".into();
        module[call].attributes.remove("callee");
        module[call].attributes.set("f", callee);
    }
}

fn pass_names(pipeline: &str) -> Result<Vec<&str>> {
    ensure!(!pipeline.contains('{'), Unimplemented, "passes take no options, but {pipeline:?} has some");
    let (mut names, mut depth) = (Vec::new(), 0);
    for part in pipeline.split_inclusive(['(', ',', ')']) {
        let word = part.trim_end_matches(['(', ',', ')']).trim();
        if part.ends_with('(') {
            let is_anchor = matches!(word, Module::NAME | Module::FUNCTION | "any");
            ensure!(is_anchor, "passes nest only in builtin.module(...) and func.func(...), not in {word:?}");
            ensure!(
                depth < MAX_NESTING,
                ResourceExhausted,
                "passes nest deeper than the limit of {MAX_NESTING}"
            );
            depth += 1;
            continue;
        }
        names.extend((!word.is_empty()).then_some(word));
        if part.ends_with(')') {
            ensure!(depth > 0, "the passes {pipeline:?} have a ')' too many");
            depth -= 1;
        }
    }
    ensure!(depth == 0, "the passes {pipeline:?} lack a ')'");
    Ok(names)
}
