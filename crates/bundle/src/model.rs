//! Runs a bundle's compiled part, with no compiler to fall back on.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use formats::{Files, Signature, TensorInfo};
use kernels::{Isa, Threads};
use ops::Target;
use ops::families::state::files;
use runtime::{Executable, Resources};
use tensor::{Result, Tensor, bail, ensure, error};

use crate::{BUILD, Bundle, Plan, Use};

/// A bundle, with variables and tables. Clones share those, and many threads may call it at once.
#[derive(Clone)]
pub struct Model(Arc<State>);

struct State {
    bundle: Arc<Bundle>,
    resources: Resources,
    /// Requests that write variables run alone.
    turn: RwLock<()>,
}

/// A signature of a [`Model`].
pub struct Function {
    model: Model,
    signature: Signature,
    /// Each is loaded when it is first needed.
    plans: Vec<(Plan, OnceLock<Result<Executable>>)>,
}

fn target(threads: Option<NonZeroUsize>) -> Result<Target> {
    Ok(Target { isa: Isa::selected()?, threads: Threads::new(threads) })
}

impl Model {
    /// Maps a file. `threads` is the most that one call uses, by default one for each core.
    pub fn open(path: impl AsRef<Path>, threads: Option<NonZeroUsize>) -> Result<Self> {
        Self::new(Bundle::open(path.as_ref(), true, target(threads)?)?.into())
    }

    /// Uses a bundle in place, such as one of `include_bytes!`. That is fastest if it starts on a multiple of 64.
    pub fn from_bytes(
        bytes: impl AsRef<[u8]> + Send + 'static,
        threads: Option<NonZeroUsize>,
    ) -> Result<Self> {
        Self::new(Bundle::from_bytes(bytes, target(threads)?)?.into())
    }

    /// The same model with the variables and tables that it started with. The weights are shared.
    pub fn fresh(&self) -> Result<Self> {
        Self::new(self.0.bundle.clone())
    }

    fn new(bundle: Arc<Bundle>) -> Result<Self> {
        let (resources, mut assets) = (Resources::default(), Files::default());
        bundle.furnish(&resources, &mut assets)?;
        files::allow(&resources, assets);
        ensure!(
            bundle.initialize(&resources)?,
            FailedPrecondition,
            "the bundle was compiled by Ferroflow {:?}, and this library is {BUILD}: renew it with `ferroflow compile OLD.ffb -o NEW.ffb`",
            bundle.build()
        );
        Ok(Self(State { bundle, resources, turn: RwLock::default() }.into()))
    }

    pub fn function(&self, signature: &str) -> Result<Function> {
        let bundle = &self.0.bundle;
        ensure!(
            bundle.signatures.contains_key(signature),
            NotFound,
            "there is no signature {signature:?}; the signatures are {:?}",
            bundle.signatures.keys()
        );
        Ok(Function {
            model: self.clone(),
            signature: bundle.signatures[signature].clone(),
            plans: bundle.plans(signature).map(|plan| (plan.clone(), OnceLock::new())).collect(),
        })
    }

    /// The value of a variable that the bundle's config names, or that a signature writes.
    pub fn variable(&self, name: &str) -> Result<Tensor> {
        let _shared = self.0.turn.read().unwrap_or_else(PoisonError::into_inner);
        self.live(name)?.read()
    }

    /// The value must have the variable's type and shape.
    pub fn set_variable(&self, name: &str, value: &Tensor) -> Result<()> {
        let (_alone, variable) =
            (self.0.turn.write().unwrap_or_else(PoisonError::into_inner), self.live(name)?);
        variable.read().and_then(|_| variable.assign(value.duplicate()?, true)).map(drop)
    }

    fn live(&self, name: &str) -> Result<Arc<runtime::Variable>> {
        let live = self.0.bundle.live_variables();
        ensure!(
            live.iter().any(|live| live == name),
            NotFound,
            "there is no variable {name:?} that can change; those are {live:?}"
        );
        Ok(self.0.resources.variable(name))
    }
}

impl Function {
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.signature.inputs
    }

    pub fn outputs(&self) -> &[TensorInfo] {
        &self.signature.outputs
    }

    /// Runs the function on inputs in the order of [`Self::inputs`], and gives [`Self::outputs`] in theirs.
    pub fn call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (State { bundle, resources, turn }, signature) = (&*self.model.0, &self.signature);
        ensure!(
            inputs.len() == signature.inputs.len(),
            "expected {} inputs, got {}",
            signature.inputs.len(),
            inputs.len()
        );
        for (TensorInfo { name, dtype, .. }, input) in signature.inputs.iter().zip(inputs) {
            let dtype = dtype
                .ok_or_else(|| error!(Unimplemented, "input {name:?} has a type that is not supported"))?;
            ensure!(input.dtype() == dtype, "input {name:?} must be {dtype}, got {}", input.dtype());
        }
        let admits = |(plan, _): &&(Plan, _)| {
            plan.guard.iter().zip(inputs).all(|(shape, input)| shape.admits(input.shape()))
        };
        let Some((plan, executable)) = self.plans.iter().find(admits) else {
            bail!(DataLoss, "the bundle has no plan for inputs of these shapes")
        };
        let executable = executable.get_or_init(|| bundle.load(plan, signature.outputs.len(), resources));
        let _shared =
            (plan.variables == Use::Reads).then(|| turn.read().unwrap_or_else(PoisonError::into_inner));
        let _alone =
            (plan.variables == Use::Writes).then(|| turn.write().unwrap_or_else(PoisonError::into_inner));
        executable.as_ref().map_err(Clone::clone)?.run(inputs, bundle.target.threads)
    }
}
