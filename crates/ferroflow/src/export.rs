//! Writes a model as MLIR.

use std::path::Path;

use compiler::export::{self, Entry, Stage};
use compiler::passes::Access;
use tensor::{Result, ensure};

use crate::{Function, Model};

impl Model {
    /// Writes all signatures to one `.mlir` file, which stands alone and can be loaded in the model's place.
    /// It holds variables and tables as they are now. Of a model without signatures it holds the way from
    /// its placeholders to the tensors that nothing uses, as `serving_default`.
    pub fn export(&self, stage: Stage, path: impl AsRef<Path>) -> Result<()> {
        self.export_functions(&self.all_signatures()?, stage, path)
    }

    /// As [`Self::export`], with these functions of the model as the signatures.
    pub fn export_functions(
        &self,
        signatures: &[(&str, Function)],
        stage: Stage,
        path: impl AsRef<Path>,
    ) -> Result<()> {
        let reached = self.source.stage()?;
        ensure!(
            reached <= stage,
            FailedPrecondition,
            "the model is at stage {reached}, which comes after {stage}"
        );
        let module = self
            .with_entries(signatures, |entries, state| export::model(entries, state, stage, self.target()))?;
        let style = ir::Style { locations: true, ..ir::Style::default() };
        formats::stream_atomically(path.as_ref(), &mut |file| module.write_text(style, file))
    }

    pub(crate) fn all_signatures(&self) -> Result<Vec<(&str, Function)>> {
        if self.signature_names().len() == 0 {
            return Ok(vec![(Self::DEFAULT_SIGNATURE, self.function(&self.placeholders(), &self.sinks())?)]);
        }
        self.signature_names().map(|name| Ok((name, self.signature(name)?))).collect()
    }

    /// Imports the signatures, and calls `body` with them and the model's state, which no request writes meanwhile.
    pub(crate) fn with_entries<T>(
        &self,
        signatures: &[(&str, Function)],
        body: impl FnOnce(Vec<Entry>, &export::State) -> Result<T>,
    ) -> Result<T> {
        ensure!(!signatures.is_empty(), "there is no signature to export");
        let (source, mut entries) = (&self.source, Vec::<Entry>::new());
        let _shared = source.state.wait_for(Some(Access::Read));
        for (name, function) in signatures {
            ensure!(entries.iter().all(|entry| entry.name != *name), "signature {name:?} is given twice");
            let entry = function.entry(name, source);
            entries.push(entry.map_err(|error| error.at(format_args!("signature {name:?}")))?);
        }
        body(
            entries,
            &export::State {
                resources: &source.state.resources,
                files: &source.state.files,
                assets: source.assets(),
            },
        )
    }
}
