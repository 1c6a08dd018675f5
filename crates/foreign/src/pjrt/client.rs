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
    /// The kind of device, and the plugin's size and date. A serialized program suits only the same.
    pub build: (Vec<u8>, u64, Option<std::time::SystemTime>),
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
        // Else it opens every GPU, and takes three quarters of the memory at once, and never more.
        let (first, [integers, float, flag]) = (0_i64, [2, 3, 4]);
        let option =
            |name: &[u8], kind, value| Sized::new(NamedValue { name: span(name), kind, value, size: 1 });
        let for_cuda = [
            option(b"preallocate", flag, 0),
            option(b"memory_fraction", float, 0.95_f32.to_bits().into()),
            option(b"visible_devices", integers, (&raw const first).expose_provenance() as u64),
        ];
        let options = if file.ends_with("xla_cuda_plugin.so") { &for_cuda[..] } else { &[] };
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
            let description = api.call(GetDescription { device, ..Default::default() })?.description;
            let kind = api.call(DeviceKind { description, ..Default::default() })?.kind.to_vec();
            let plugin = file.metadata().map_err(|cause| Error::io(file, cause))?;
            Ok(Self {
                api,
                raw: client,
                device,
                buffers: 0.into(),
                platform,
                build: (kind, plugin.len(), plugin.modified().ok()),
            })
        }
    }

    pub fn live_buffers(&self) -> u64 {
        self.buffers.load(Ordering::Relaxed)
    }
}
