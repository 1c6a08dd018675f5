//! Writes a model as MLIR.

use std::path::Path;

use compiler::export::{self, Bindings, Entry, Stage};
use compiler::legalize::Report;
use compiler::passes::Access;
use tensor::{Result, ensure};

use crate::{Function, Model};

/// A model that has been lowered to StableHLO as far as it can be.
pub struct StableHlo {
    module: ir::Module,
    report: Report,
}

impl StableHlo {
    /// A line for each type of op: how it was lowered or why it was not, and whether its shape depends on the data.
    pub fn report(&self) -> String {
        self.report.to_string()
    }

    /// Writes nothing unless the lowering is whole. The error then lists every op that blocks it.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        self.report.check().and_then(|()| write(&self.module, path.as_ref()))
    }
}

fn write(module: &ir::Module, path: &Path) -> Result<()> {
    let style = ir::Style { locations: true, ..ir::Style::default() };
    formats::stream_atomically(path, &mut |file| module.write_text(style, file))
}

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
        if stage == Stage::StableHlo {
            return self.lower_to_stablehlo(signatures, &Bindings::default())?.write(path);
        }
        let reached = self.source.stage()?;
        ensure!(
            reached <= stage,
            FailedPrecondition,
            "the model is at stage {reached}, which comes after {stage}"
        );
        let module = self
            .with_entries(signatures, |entries, state| export::model(entries, state, stage, self.target()))?;
        write(&module, path.as_ref())
    }

    /// Lowers these functions of the model, or with none its signatures.
    pub fn lower_to_stablehlo(
        &self,
        signatures: &[(&str, Function)],
        bindings: &Bindings,
    ) -> Result<StableHlo> {
        let stage = self.source.stage()?;
        ensure!(
            stage < Stage::Mlrt,
            FailedPrecondition,
            "a model at stage {stage} cannot be lowered: export the one that it came from"
        );
        let signatures = if signatures.is_empty() { &self.all_signatures()? } else { signatures };
        let (module, report) = self.with_entries(signatures, |entries, state| {
            export::stablehlo(entries, state, bindings, self.target())
        })?;
        Ok(StableHlo { module, report })
    }

    /// Each signature by name. A model without any has the way from its placeholders to the tensors that nothing uses.
    pub fn all_signatures(&self) -> Result<Vec<(&str, Function)>> {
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
        source.check_state_is_ours()?;
        body(
            entries,
            &export::State {
                resources: &source.state.resources,
                files: &source.state.files,
                assets: source.assets(),
                extensions: &source.extensions,
            },
        )
    }
}
