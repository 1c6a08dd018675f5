//! Writes a model as a SavedModel with eight-bit weights.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use compiler::export::{self, Stage};
use compiler::import::Stored;
use compiler::quantize::{Form, Probe, Quantizer};
use formats::Files;
use formats::proto::{self, meta_graph_def::MetaInfoDef};
use prost::Message;
use tensor::{Error, Result, Tensor, ensure};

use crate::source::{Program, Source};
use crate::{Function, Model, Options};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// The file is smaller, and the model computes in floats.
    WeightOnly,
    /// Products are in integers. Each row or image gets the codes for its own range.
    DynamicRange,
    /// Products are in integers, at ranges that samples have shown.
    Static,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizedLayer {
    pub node: String,
    pub weights: usize,
    /// Relative to the size of its result on the samples, or of its weights if no sample reaches it.
    pub error: f32,
}

impl Model {
    /// Quantizes these functions of the model, or with none its signatures, into `folder`, which must be new or empty.
    ///
    /// A sample has the name of a signature, and inputs for [`Function::call`]. Only [`Method::Static`] needs any.
    /// The layers come back with the worst first.
    pub fn quantize(
        &self,
        signatures: &[(&str, Function)],
        method: Method,
        samples: &[(&str, &[Tensor])],
        folder: impl AsRef<Path>,
    ) -> Result<Vec<QuantizedLayer>> {
        let (folder, target) = (folder.as_ref(), self.target());
        let is_free =
            !folder.exists() || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
        ensure!(is_free, FailedPrecondition, "{}: it exists already; give a new folder", folder.display());
        ensure!(
            method != Method::Static || !samples.is_empty(),
            "static quantization needs calibration data"
        );
        ensure!(
            self.source.stage()? <= Stage::Tf,
            FailedPrecondition,
            "quantize the model that this one was exported from"
        );
        let signatures = if signatures.is_empty() { &self.all_signatures()? } else { signatures };
        let module =
            self.with_entries(signatures, |entries, state| export::model(entries, state, Stage::Tf, target))?;
        let mut float = Stored::new(module, Path::new(""))?;
        float.declared = self.source.extensions.declared.clone();
        let quantizer = Quantizer::new(&float, target)?;
        ensure!(
            quantizer.spots().next().is_some(),
            "the model has no product, convolution or table with 1,024 float32 weights or more"
        );

        let mut forms = Vec::from_iter(
            quantizer
                .spots()
                .map(|_| if method == Method::WeightOnly { Form::WeightOnly } else { Form::DynamicRange }),
        );
        if method == Method::Static {
            for ((form, range), (node, _)) in
                forms.iter_mut().zip(self.gather(&quantizer, Probe::Ranges, samples)?).zip(quantizer.spots())
            {
                ensure!(
                    (range[0] + range[1]).is_finite(),
                    "the calibration data give {node:?} an input that is not finite"
                );
                // A layer that no sample has reached finds its range as it runs.
                *form = if range == [0.0; 2] { *form } else { Form::Static(range) };
            }
        }
        let errors = self
            .gather(&quantizer, Probe::Errors(&forms), samples)?
            .into_iter()
            .zip(quantizer.weight_errors()?);
        let errors = errors
            .map(|([error, size], of_weights)| if size > 0.0 { (error / size).sqrt() } else { of_weights });
        let mut layers =
            Vec::from_iter(quantizer.spots().zip(errors).map(|((node, weights), error)| QuantizedLayer {
                node,
                weights,
                error,
            }));
        layers.sort_by(|a, b| b.error.total_cmp(&a.error));
        self.write_saved_model(quantizer.quantized(&forms, target)?, folder).map(|()| layers)
    }

    /// Runs the samples through a copy of the model that has probes.
    fn gather(
        &self,
        quantizer: &Quantizer,
        probe: Probe,
        samples: &[(&str, &[Tensor])],
    ) -> Result<Vec<[f32; 2]>> {
        let ((stored, names), own) = (quantizer.probed(probe)?, &self.source);
        let options = Options { checkpoint: None, in_memory: false, ..own.options.clone() };
        let model =
            Self::of(Source::new(Program::Module(stored.into()), own.path.clone(), own.target, &options)?)?;
        for (index, (signature, inputs)) in samples.iter().enumerate() {
            model
                .signature(signature)?
                .call(inputs)
                .map_err(|error| error.at(format_args!("sample {}", index + 1)))?;
        }
        let read = |name: &String| match model.source.state.resources.variable(name).peek()? {
            Some(totals) => Ok(totals.values()?.try_into().unwrap_or_default()),
            None => Ok([0.0; 2]),
        };
        names.iter().map(read).collect()
    }

    fn write_saved_model(&self, mut stored: Stored, folder: &Path) -> Result<()> {
        for (name, (_, signature)) in &mut stored.signatures {
            let own = self
                .source
                .saved_model()
                .and_then(|model| model.signatures.get(name))
                .filter(|own| !own.method.is_empty());
            signature.method = own.map_or("tensorflow/serving/predict", |own| &own.method).into();
        }
        let (mut meta, variables) = export::saved_model(&stored, self.target())?;
        let tags =
            if self.source.saved_model().is_some() { self.tags().into() } else { vec!["serve".into()] };
        meta.meta_info_def = Some(MetaInfoDef { tags, ..MetaInfoDef::default() });
        let model = proto::SavedModel { saved_model_schema_version: 1, meta_graphs: vec![meta] };

        let failed = |cause| Error::io(folder, cause);
        let whole = std::path::absolute(folder).map_err(failed)?;
        let parent = whole.parent().unwrap_or(&whole);
        fs::create_dir_all(parent).map_err(failed)?;
        let draft = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o777))
            .tempdir_in(parent)
            .map_err(failed)?;
        fs::create_dir(draft.path().join("variables")).map_err(failed)?;
        let (mut files, tensors) =
            (Files::default(), Vec::from_iter(variables.iter().map(|(key, value)| (&**key, "", value))));
        files.allow_write(draft.path())?;
        files.save(&draft.path().join("variables/variables"), &tensors)?;
        fs::write(draft.path().join("saved_model.pb"), model.encode_to_vec()).map_err(failed)?;
        fs::rename(draft.path(), &whole).map_err(failed)
    }
}
