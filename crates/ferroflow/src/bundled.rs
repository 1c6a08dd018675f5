//! A bundle as the source of a model. Its stable part is read only when no stored plan will do.

use std::sync::{Arc, OnceLock};

use bundle::{Bundle, Use};
use compiler::export;
use compiler::import::{Cut, Stored};
use runtime::{Executable, Resources};
use tensor::{Result, error};

pub struct Bundled {
    pub bundle: Arc<Bundle>,
    stored: OnceLock<Result<Stored>>,
}

impl Bundled {
    pub fn new(bundle: Bundle) -> Self {
        Self { bundle: bundle.into(), stored: OnceLock::new() }
    }

    pub fn stored(&self) -> Result<&Stored> {
        let read = || export::together(&self.bundle.program()?, &|index| self.bundle.tensor(index));
        self.stored.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    /// A bundle's cuts name a signature, and the module's a function.
    pub fn cut_of_module(&self, cut: &Cut) -> Result<Cut> {
        let signatures = &self.stored()?.signatures;
        let function = |name: &String| {
            let function = signatures.get(name).map(|(function, _)| function.clone());
            function.ok_or_else(|| error!(DataLoss, "the bundle's program has no signature {name:?}"))
        };
        Ok(Cut { targets: cut.targets.iter().map(function).collect::<Result<_>>()?, ..cut.clone() })
    }

    /// The stored plan that is just what compiling the cut would give. One that reads variables is not, since it
    /// has to allow for writes that may never come.
    pub fn stored_plan(&self, cut: &Cut, resources: &Resources) -> Result<Option<Executable>> {
        let Some((name, signature)) =
            cut.targets.first().and_then(|name| self.bundle.signatures.get_key_value(name))
        else {
            return Ok(None);
        };
        let is_whole = cut.fetches.iter().eq(signature.outputs.iter().map(|output| &output.tensor));
        let mut plans = self.bundle.plans(name).filter(|plan| is_whole && plan.variables == Use::Nothing);
        let plan = plans.find(|plan| plan.guard.iter().eq(cut.feeds.iter().map(|feed| &feed.shape)));
        plan.map(|plan| self.bundle.load(plan, cut.fetches.len(), resources)).transpose()
    }
}
