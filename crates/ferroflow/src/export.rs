//! Writes a model as MLIR.

use std::path::Path;

use compiler::export::{self, Entry, Stage};
use compiler::passes::Access;
use tensor::{Result, ensure};

use crate::source::Program;
use crate::{Function, Model};

impl Model {
    /// Writes all signatures to one `.mlir` file, which stands alone and can be loaded in the model's place.
    /// It holds variables and tables as they are now. Of a model without signatures it holds the way from
    /// its placeholders to the tensors that nothing uses, as `serving_default`.
    pub fn export(&self, stage: Stage, path: impl AsRef<Path>) -> Result<()> {
        let names = self.signature_names();
        let mut signatures =
            names.map(|name| Ok((name, self.signature(name)?))).collect::<Result<Vec<_>>>()?;
        if signatures.is_empty() {
            signatures.push((Self::DEFAULT_SIGNATURE, self.function(&self.placeholders(), &self.sinks())?));
        }
        self.export_functions(&signatures, stage, path)
    }

    /// As [`Self::export`], with these functions of the model as the signatures.
    pub fn export_functions(
        &self,
        signatures: &[(&str, Function)],
        stage: Stage,
        path: impl AsRef<Path>,
    ) -> Result<()> {
        let source = &self.source;
        if let Program::Module(stored) = &source.program {
            let reached = stored.stage;
            ensure!(
                reached <= stage,
                FailedPrecondition,
                "the model is at stage {reached}, which comes after {stage}"
            );
        }
        ensure!(!signatures.is_empty(), "there is no signature to export");
        let turn = source.state.wait_for(Some(Access::Read));
        let mut entries = Vec::<Entry>::new();
        for (name, function) in signatures {
            ensure!(entries.iter().all(|entry| entry.name != *name), "signature {name:?} is given twice");
            let entry = function.entry(name, source);
            entries.push(entry.map_err(|error| error.at(format_args!("signature {name:?}")))?);
        }
        let state = export::State {
            resources: &source.state.resources,
            files: &source.state.files,
            assets: source.assets(),
        };
        let module = export::model(entries, &state, stage, source.target)?;
        drop(turn);
        let style = ir::Style { locations: true, ..ir::Style::default() };
        formats::stream_atomically(path.as_ref(), &mut |file| module.write_text(style, file))
    }
}
