//! A model's variables and tables, and whose turn it is to use them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use compiler::import::{Loading, Origin};
use compiler::passes::Access;
use formats::{Checkpoint, Files};
use hashbrown::HashSet;
use ops::families::foreign::Providers;
use ops::families::state::files;
use runtime::Resources;
use tensor::{Code, Result};

use crate::source::Program;

#[derive(Default)]
pub struct State {
    pub resources: Resources,
    pub loading: Loading,
    pub files: Files,
    providers: Providers,
    /// The resources whose part of the restore op and the init op has yet to run, or a module's initializers.
    pub pending: Mutex<HashSet<String>>,
    /// How often resources have been replaced under the plans that were bound to them.
    restores: AtomicU64,
    turn: RwLock<()>,
}

/// Requests that write variables run alone. So each request sees the variables as they were between two of
/// those, no update is lost, and nothing holds a table that is being scattered into.
pub struct Turn<'a> {
    _shared: Option<RwLockReadGuard<'a, ()>>,
    _alone: Option<RwLockWriteGuard<'a, ()>>,
}

impl State {
    /// What is pending until a bundle's initializer has run.
    pub const BUNDLE: &str = "";

    /// Reads the checkpoint's index, and no tensor.
    pub fn new(program: &Program, mut files: Files, providers: Providers, in_memory: bool) -> Result<Self> {
        let mut state = Self::default();
        if let Program::Module(stored) = program {
            for (name, value) in &stored.variables {
                let value = value.clone();
                state.resources.variable(name).defer(move || Ok(value.clone()));
            }
            state.pending =
                Mutex::new(stored.initializers.iter().flat_map(|cut| cut.targets.clone()).collect());
        }
        if let Program::Bundle(bundled) = program {
            bundled.bundle.furnish(&state.resources, &mut files)?;
            state.pending = Mutex::new([Self::BUNDLE.into()].into());
        }
        if let Program::SavedModel(model) = program {
            state.loading = Loading::of(model)?;
            // A model may lack its checkpoint as long as nothing is read from it.
            let share =
                |checkpoint: Checkpoint| Arc::new(if in_memory { checkpoint.unmapped() } else { checkpoint });
            let checkpoint = match model.saver.as_ref().map(|_| model.checkpoint().map(share)) {
                Some(Err(error)) if error.code() != Code::NotFound => return Err(error),
                checkpoint => checkpoint,
            };
            if let Some(Ok(checkpoint)) = &checkpoint {
                files = files.with_checkpoint(checkpoint.clone());
            }
            state.pending = state.defer(checkpoint.as_ref()).into();
        }
        files::allow(&state.resources, files.clone());
        providers.attach(&state.resources);
        Ok(Self { files, providers, ..state })
    }

    /// Tells each variable where to fetch its value, and returns the resources for which that is not enough.
    fn defer(&self, checkpoint: Option<&Result<Arc<Checkpoint>>>) -> HashSet<String> {
        let mut pending = HashSet::new();
        for (name, origin) in &self.loading.origins {
            match (origin.clone(), checkpoint.cloned()) {
                (Origin::Constant(value), _) => {
                    self.resources.variable(name).defer(move || Ok(value.clone()))
                }
                (Origin::Checkpoint { key, slice, dtype }, Some(checkpoint)) => {
                    self.resources
                        .variable(name)
                        .defer(move || checkpoint.clone()?.read_as(&key, &slice, dtype));
                }
                _ => _ = pending.insert(name.clone()),
            }
        }
        pending
    }

    /// A plan whose variables are all frozen has no access, and waits for nothing.
    #[inline]
    pub fn wait_for(&self, access: Option<Access>) -> Turn<'_> {
        let wants = |wanted| access == Some(wanted);
        Turn {
            _shared: wants(Access::Read).then(|| self.turn.read().unwrap_or_else(PoisonError::into_inner)),
            _alone: wants(Access::Write).then(|| self.turn.write().unwrap_or_else(PoisonError::into_inner)),
        }
    }

    /// Resources that start out empty, and may touch these files.
    pub fn sandbox(&self, files: Files) -> Resources {
        let resources = self.resources.sibling();
        files::allow(&resources, files);
        self.providers.attach(&resources);
        resources
    }

    pub fn restores(&self) -> u64 {
        self.restores.load(Ordering::Acquire)
    }

    /// Replaces resources with those of a sandbox, which ends every plan.
    pub fn replace<'a>(&self, sandbox: &Resources, names: impl IntoIterator<Item = &'a str>) {
        let _alone = self.wait_for(Some(Access::Write));
        let mut pending = self.pending.lock().unwrap_or_else(PoisonError::into_inner);
        self.restores.fetch_add(1, Ordering::Release);
        for name in names {
            pending.remove(name);
            self.resources.adopt(sandbox, name);
        }
    }
}
