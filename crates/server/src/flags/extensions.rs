//! The flags that bring in other kernels than Ferroflow's. The command has them too.

use std::path::PathBuf;

use ferroflow::{Composites, Device, Fallback, Options, Placement, Result};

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
    /// Run on a GPU through Python's jax-cuda*-pjrt package, or on the device of any PJRT plugin
    #[arg(help_heading = "Devices", long, value_name = "cuda|PATH")]
    device: Option<PathBuf>,
    /// What goes to the device: clusters that pay for their transfers, or all that can [default: auto]
    #[arg(help_heading = "Devices", long, value_name = "auto|all", requires = "device")]
    placement: Option<Placement>,
    /// A folder that keeps what has been compiled for the device
    #[arg(help_heading = "Devices", long, alias = "device_cache", value_name = "DIR", requires = "device")]
    device_cache: Option<PathBuf>,
}

impl Extensions {
    pub fn apply(&self, options: &mut Options) -> Result<()> {
        if self.fallback.is_some() || !self.op_library.is_empty() || !self.fallback_ops.is_empty() {
            let fallback = options.fallback.insert(Fallback::default());
            fallback.library = self.fallback.clone().flatten();
            (fallback.op_libraries, fallback.ops) = (self.op_library.clone(), self.fallback_ops.clone());
        }
        if let Some(plugin) = &self.device {
            let device = options.device.insert(Device::new(plugin));
            (device.placement, device.cache) =
                (self.placement.unwrap_or_default(), self.device_cache.clone());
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
        .chain(self.device.iter().map(|plugin| path("device", plugin)))
        .chain(
            self.placement.filter(|&placement| placement == Placement::All).map(|_| "--placement=all".into()),
        )
        .collect()
    }
}
