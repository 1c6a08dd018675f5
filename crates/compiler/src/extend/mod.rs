//! The ops that a user brings: compositions, custom kernels, and TensorFlow's own.

pub mod declared;
mod lower;
mod placement;
mod shapes;

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;

use formats::Declarations;
use ir::Module;
use ops::families::foreign::Providers;
use tensor::Result;

pub use self::lower::run as delegate;
use self::placement::Side;
use crate::edit::node_name;
use crate::import::{Unsupported, tally};
use crate::tfr::Composites;

/// The default brings nothing. Names are without their dialect.
#[derive(Default)]
pub struct Extensions {
    /// The ops that we lack, and that one of the three ways supplies.
    pub declared: Declarations,
    pub composites: Composites,
    pub custom: HashSet<String>,
    /// All that TensorFlow has.
    pub tensorflow: Declarations,
    pub forced: Forced,
    pub providers: Providers,
    /// If there is a device.
    pub placement: Option<crate::device::Placement>,
    /// For each variable or table that has been placed, whether it is TensorFlow's.
    pub resources: Mutex<BTreeMap<String, bool>>,
}

/// The ops that go to TensorFlow although we have them.
#[derive(Default)]
pub struct Forced {
    pub all: bool,
    pub names: HashSet<String>,
}

impl Extensions {
    pub fn has_kernels(&self) -> bool {
        self.providers.tensorflow.is_some() || self.providers.custom.is_some()
    }

    /// The ops of a normalized module that run in TensorFlow, and those that have custom kernels.
    pub fn foreign_ops(&self, module: &Module) -> Result<[Vec<Unsupported>; 2]> {
        let sides = self.place(module)?.sides;
        Ok([Side::TensorFlow, Side::Custom].map(|wanted| {
            let ops = sides.iter().filter(|&(_, &side)| side == wanted);
            tally(ops.map(|(&op, _)| (module[op].name.trim_start_matches("tf."), node_name(module, op))))
        }))
    }

    /// Whether a normalized module has foreign ops with state.
    pub fn has_foreign_state(&self, module: &Module) -> Result<bool> {
        Ok(self.place(module)?.sides.keys().any(|&op| self.is_stateful(&module[op].name)))
    }

    fn is_stateful(&self, name: &str) -> bool {
        let name = name.trim_start_matches("tf.");
        self.declared.get(name).or(self.tensorflow.get(name)).is_some_and(|op| op.is_stateful)
    }
}
