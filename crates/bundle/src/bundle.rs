//! An open bundle, which holds no state and may be shared.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use formats::proto::{self, ferroflow as stored};
use formats::{Files, Signature, TensorInfo};
use ops::Target;
use runtime::{Executable, Resources};
use tensor::{Result, Tensor, ensure, error};

use crate::compiled::{BUILD, Compiled, Plan};
use crate::container::Container;
use crate::tensors;

pub struct Bundle {
    container: Container,
    /// The tensors of each are named by their places.
    pub signatures: BTreeMap<String, Signature>,
    /// `None` if another build has made it.
    compiled: Option<Compiled>,
    pub target: Target,
}

impl Bundle {
    /// Unless it `may_map` the file, it reads and verifies all of it.
    pub fn open(path: &Path, may_map: bool, target: Target) -> Result<Self> {
        Self::new(Container::open(path, may_map, target.threads)?, target)
            .map_err(|error| error.at(path.display()))
    }

    /// The bytes are used in place, which is fastest if they start on a multiple of 64.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static, target: Target) -> Result<Self> {
        Self::new(Container::parse(Bytes::from_owner(bytes), None, target.threads)?, target)
    }

    fn new(container: Container, target: Target) -> Result<Self> {
        let info = |(place, port): (usize, &stored::signature::Port)| {
            Ok(TensorInfo {
                name: port.name.clone(),
                tensor: place.to_string(),
                dtype: proto::dtype(port.dtype).ok(),
                shape: port.shape.clone().unwrap_or_default().to_partial()?,
                default: port.default.map(|index| tensors::read(&container, index, true)).transpose()?,
            })
        };
        let infos = |ports: &[_]| ports.iter().enumerate().map(info).collect::<Result<_>>();
        let signature = |(name, stored): (&String, &stored::Signature)| {
            Ok((
                name.clone(),
                Signature {
                    inputs: infos(&stored.inputs)?,
                    outputs: infos(&stored.outputs)?,
                    method: String::new(),
                },
            ))
        };
        let signatures = container.manifest.signatures.iter().map(signature).collect::<Result<_>>()?;
        let compiled = (container.manifest.build == BUILD).then(|| Compiled::read(&container)).transpose()?;
        Ok(Self { container, signatures, compiled, target })
    }

    /// Checks all the data, of which otherwise each part is checked when it is first used.
    pub fn verify(&self) -> Result<()> {
        self.container.verify_all()
    }

    /// The build that made it.
    pub fn build(&self) -> &str {
        &self.container.manifest.build
    }

    /// The instruction set of its compiled part, if this build can run that.
    pub fn isa(&self) -> Option<&str> {
        self.compiled.as_ref().map(|compiled| &*compiled.index.isa)
    }

    pub fn tags(&self) -> &[String] {
        &self.container.manifest.tags
    }

    pub fn signature_defs(&self) -> &BTreeMap<String, Bytes> {
        &self.container.manifest.signature_defs
    }

    /// The variables that no plan has frozen.
    pub fn live_variables(&self) -> &[String] {
        &self.container.manifest.live_variables
    }

    /// The paths by which the model reads its assets.
    pub fn assets(&self) -> impl Iterator<Item = &str> {
        self.container.manifest.assets.keys().map(String::as_str)
    }

    /// The stable program, as MLIR text.
    pub fn program(&self) -> Result<String> {
        let text = self.container.read(self.container.manifest.program, true)?;
        String::from_utf8(text.into())
            .map_err(|cause| error!(DataLoss, "the bundle's program is not text: {cause}"))
    }

    pub fn tensor(&self, index: u32) -> Result<Tensor> {
        tensors::read(&self.container, index, false)
    }

    /// Tells new resources where to fetch the variables, and gives `files` the assets.
    pub fn furnish(self: &Arc<Self>, resources: &Resources, files: &mut Files) -> Result<()> {
        for (name, &index) in &self.container.manifest.variables {
            let bundle = self.clone();
            resources.variable(name).defer(move || bundle.tensor(index));
        }
        for (path, &span) in &self.container.manifest.assets {
            files.embed(path.into(), self.container.read(Some(span), true)?[..].into());
        }
        Ok(())
    }

    /// Fills the tables. Returns false, and does nothing, if that needs the compiler.
    pub fn initialize(&self, resources: &Resources) -> Result<bool> {
        if let Some(plan) = self.compiled.as_ref().and_then(|compiled| compiled.index.initializer.as_ref()) {
            ensure!(plan.guard.is_empty(), DataLoss, "the bundle's initializer takes arguments");
            let run = self.load(plan, 0, resources)?.run(&[], self.target.threads);
            run.map_err(|error| error.at("the model's initializer"))?;
        }
        Ok(self.compiled.is_some())
    }

    /// The plans of a signature that this build can run, the more specific first.
    pub fn plans(&self, signature: &str) -> impl Iterator<Item = &Plan> {
        let inputs = self.signatures.get(signature).map(|signature| signature.inputs.len());
        let plans = self.compiled.as_ref().and_then(|compiled| compiled.index.plans.get(signature));
        plans.into_iter().flatten().filter(move |plan| Some(plan.guard.len()) == inputs)
    }

    /// Makes one of [`Self::plans`], which gives so many results, ready to run.
    pub fn load(&self, plan: &Plan, results: usize, resources: &Resources) -> Result<Executable> {
        let compiled = self.compiled.as_ref().ok_or_else(|| error!(Internal, "the bundle has no plans"))?;
        compiled.load(&self.container, plan, results, self.target, resources)
    }
}
