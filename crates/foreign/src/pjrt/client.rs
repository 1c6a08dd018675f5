//! Opens a plugin, and its first device.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use tensor::{Error, Result, error};

use super::api::*;

/// A process has one for each plugin, which lasts as long as it does.
pub struct Client {
    pub(super) api: Api,
    pub(super) raw: Raw,
    pub(super) device: Raw,
    pub(super) buffers: AtomicU64,
    /// Its name and its version.
    pub platform: String,
}

// SAFETY: PJRT's clients and devices may be used from many threads at once.
unsafe impl Send for Client {}
// SAFETY: As above.
unsafe impl Sync for Client {}

impl Client {
    /// The plugin of Python's `jax-cuda13-pjrt` or `jax-cuda12-pjrt` package.
    pub fn find_cuda() -> Result<PathBuf> {
        let folder =
            ["jax_plugins.xla_cuda13", "jax_plugins.xla_cuda12"].into_iter().find_map(crate::python::package);
        let advice = "install `jax[cuda13]` or `jax[cuda12]` for python3, or give the plugin's path";
        Ok(folder
            .ok_or_else(|| error!(NotFound, "there is no PJRT plugin for CUDA: {advice}"))?
            .join("xla_cuda_plugin.so"))
    }

    pub fn open(path: &Path) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<(PathBuf, &Client)>> = Mutex::new(Vec::new());
        let file = std::fs::canonicalize(path).map_err(|cause| Error::io(path, cause).at("PJRT plugin"))?;
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, client)) = open.iter().find(|(known, _)| *known == file) {
            return Ok(client);
        }
        let client = Self::new(&file)
            .map_err(|error| error.at(format_args!("cannot use the PJRT plugin {}", path.display())))?;
        let client = Box::leak(Box::new(client));
        open.push((file, client));
        Ok(client)
    }

    fn new(file: &Path) -> Result<Self> {
        // Else it takes three quarters of the GPU's memory at once.
        let as_needed = [Sized::new(NamedValue { name: span(b"preallocate"), kind: 4, value: 0, size: 1 })];
        let options = &as_needed[..usize::from(file.ends_with("xla_cuda_plugin.so"))];
        // SAFETY: The user has named this library as a plugin, and so trusts its code. The options outlive the call, and the
        // lists and texts that the client owns are copied.
        unsafe {
            let entry = crate::open(file)?.get::<unsafe extern "C" fn() -> *const Sized<Table>>("GetPjrtApi");
            let api = Api::of(entry.map_err(|_| error!(FailedPrecondition, "it lacks GetPjrtApi"))?())?;
            api.call(PluginInitialize {})?;
            let client = api.call(ClientCreate { options: span(options), ..Default::default() })?.client;
            let devices = api.call(AddressableDevices { client, ..Default::default() })?.devices.to_vec();
            let device = *devices.first().ok_or_else(|| error!(FailedPrecondition, "it has no device"))?;
            let name = api.call(PlatformName { client, ..Default::default() })?.name.to_vec();
            let version = api.call(PlatformVersion { client, ..Default::default() })?.version.to_vec();
            let platform = String::from_utf8_lossy(&[name, version].join(&b' ')).into();
            Ok(Self { api, raw: client, device, buffers: 0.into(), platform })
        }
    }

    pub fn live_buffers(&self) -> u64 {
        self.buffers.load(Ordering::Relaxed)
    }
}
