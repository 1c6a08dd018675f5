//! The flags that supply ops which Ferroflow lacks. The command has them too.

use std::path::PathBuf;

use ferroflow::{Composites, Fallback, Options, Result};

const HEADING: &str = "Ops that Ferroflow lacks";

#[derive(clap::Args, Clone, Default)]
pub struct Extensions {
    /// Have TensorFlow run them, which declares the model trusted [default PATH: Python's tensorflow package]
    #[arg(help_heading = HEADING, long, value_name = "PATH", require_equals = true, num_args = 0..=1)]
    fallback: Option<Option<PathBuf>>,
    /// A library of custom ops for TensorFlow to load; implies --fallback
    #[arg(help_heading = HEADING, long, alias = "op_library", value_name = "X.so")]
    op_library: Vec<PathBuf>,
    /// Have TensorFlow run these ops too, or "all"; implies --fallback
    #[arg(help_heading = HEADING, long, alias = "fallback_ops", value_name = "A,B", value_delimiter = ',')]
    fallback_ops: Vec<String>,
    /// Ops that are defined by other ops, in MLIR's tfr dialect
    #[arg(help_heading = HEADING, long, value_name = "FILE.mlir")]
    composites: Vec<PathBuf>,
}

impl Extensions {
    pub fn apply(&self, options: &mut Options) -> Result<()> {
        if self.fallback.is_some() || !self.op_library.is_empty() || !self.fallback_ops.is_empty() {
            let fallback = options.fallback.insert(Fallback::default());
            fallback.library = self.fallback.clone().flatten();
            (fallback.op_libraries, fallback.ops) = (self.op_library.clone(), self.fallback_ops.clone());
        }
        options.composites = self.composites.iter().map(Composites::read).collect::<Result<_>>()?;
        Ok(())
    }

    /// The flags as they would be typed.
    pub fn words(&self) -> Vec<String> {
        let path = |flag: &str, path: &PathBuf| format!("--{flag}={}", path.display());
        (self
            .fallback
            .iter()
            .map(|library| library.as_ref().map_or("--fallback".into(), |library| path("fallback", library))))
        .chain(self.op_library.iter().map(|library| path("op-library", library)))
        .chain(self.fallback_ops.iter().map(|op| format!("--fallback-ops={op}")))
        .chain(self.composites.iter().map(|file| path("composites", file)))
        .collect()
    }
}
