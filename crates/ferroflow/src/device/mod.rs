//! Runs a model's clusters on the device of a PJRT plugin.

mod cache;
mod runner;
mod values;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use compiler::device::{Cluster, Placement, Rounding, Split};
use compiler::passes::{Assumed, Context};
use foreign::pjrt::Client;
use ops::Target;
use ops::families::foreign::{Prepared, Remote};
use ops::families::gpurt;
use tensor::{Error, Result, Tensor, error};

use self::runner::Runner;
use self::values::{Held, Weights};
use crate::source::Source;
use crate::{Function, Model, Precision};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Device {
    /// The library of a PJRT plugin, or `cuda` for that of Python's `jax-cuda*-pjrt` package.
    pub plugin: PathBuf,
    pub placement: Placement,
    /// A folder that keeps compiled programs from one process to the next.
    pub cache: Option<PathBuf>,
    /// Whether a call with new shapes runs on the CPU while they are compiled for, and does not wait.
    pub compiles_in_background: bool,
}

impl Device {
    pub fn new(plugin: impl Into<PathBuf>) -> Self {
        Self { plugin: plugin.into(), ..Self::default() }
    }

    /// Opens it as loading a model would, and gives its platform's name and version.
    pub fn platform(&self) -> Result<String> {
        Ok(self.client()?.platform.clone())
    }

    fn client(&self) -> Result<&'static Client> {
        let is_cuda = self.plugin.as_os_str().eq_ignore_ascii_case("cuda");
        Client::open(&if is_cuda { Client::find_cuda()? } else { self.plugin.clone() })
    }
}

/// What a model has done on its device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceCounters {
    pub executions: u64,
    /// Of clusters whose shapes were too small for the device, did not suit it, or were still being compiled for.
    pub host_executions: u64,
    /// Not counting the programs that came from [`Device::cache`].
    pub compilations: u64,
    pub weight_uploads: u64,
    /// Of all models on the device.
    pub live_buffers: u64,
}

impl DeviceCounters {
    pub fn named(self) -> [(&'static str, u64); 5] {
        let Self { executions, host_executions, compilations, weight_uploads, live_buffers } = self;
        [
            ("executions", executions),
            ("host_executions", host_executions),
            ("compilations", compilations),
            ("weight_uploads", weight_uploads),
            ("live_buffers", live_buffers),
        ]
    }
}

/// What the clusters of a model share.
struct Shared {
    client: &'static Client,
    settings: Device,
    rounding: Rounding,
    target: Target,
    executions: AtomicU64,
    host_executions: AtomicU64,
    compilations: AtomicU64,
    weight_uploads: AtomicU64,
}

pub(crate) struct Accelerator {
    shared: Arc<Shared>,
    weights: Weights,
    /// Those of the plans that are being compiled, until their kernels are bound.
    pending: Mutex<HashMap<String, Cluster>>,
    registered: AtomicU64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Accelerator {
    pub fn open(settings: &Device, precision: Precision, target: Target) -> Result<Self> {
        let create =
            |folder: &Path| std::fs::create_dir_all(folder).map_err(|cause| Error::io(folder, cause));
        let (client, _) = (settings.client()?, settings.cache.as_deref().map(create).transpose()?);
        let rounding = match precision {
            Precision::F32 => Rounding::None,
            Precision::Tf32 => Rounding::Tf32,
            Precision::Bf16 => Rounding::Bf16,
        };
        let [executions, host_executions, compilations, weight_uploads, registered] = Default::default();
        let shared = Shared {
            client,
            settings: settings.clone(),
            rounding,
            target,
            executions,
            host_executions,
            compilations,
            weight_uploads,
        };
        Ok(Self { shared: shared.into(), weights: Weights::default(), pending: Mutex::default(), registered })
    }

    pub fn register(&self, cluster: Cluster) -> String {
        let name = format!("cluster_{}", self.registered.fetch_add(1, Relaxed));
        lock(&self.pending).insert(name.clone(), cluster);
        name
    }
}

impl gpurt::Device for Accelerator {
    fn send(&self, tensor: Tensor, is_weight: bool) -> Result<Arc<Remote>> {
        Ok(if is_weight { self.weights.share(tensor) } else { Held::on_host(tensor, false) })
    }

    fn receive(&self, remote: &Remote, allocate: &dyn Fn() -> Result<Tensor>) -> Result<Tensor> {
        Held::of(remote)?.tensor(allocate)
    }

    fn prepare(&self, name: &str) -> Result<Prepared> {
        let cluster =
            lock(&self.pending).remove(name).ok_or_else(|| error!(Internal, "there is no {name}"))?;
        let runner = Runner::new(self.shared.clone(), cluster);
        Ok(Box::new(move |operands| runner.run(operands)))
    }
}

impl Model {
    /// `None` without a device.
    pub fn device_counters(&self) -> Option<DeviceCounters> {
        let shared = &self.source.accelerator.as_ref()?.shared;
        Some(DeviceCounters {
            executions: shared.executions.load(Relaxed),
            host_executions: shared.host_executions.load(Relaxed),
            compilations: shared.compilations.load(Relaxed),
            weight_uploads: shared.weight_uploads.load(Relaxed),
            live_buffers: shared.client.live_buffers(),
        })
    }
}

impl Function {
    /// How it is split between the host and the model's device, for its declared shapes. `None` without a device.
    pub fn split(&self) -> Result<Option<Split>> {
        let source @ Source { extensions, state, target, .. } = self.source();
        let Some(placement) = extensions.placement else { return Ok(None) };
        let (cut, _shared) = (self.declared_cut()?, state.wait_for(Some(compiler::passes::Access::Read)));
        let mut module = source.load_for(&cut).and_then(|()| source.import(&cut))?;
        let premises = std::cell::RefCell::new(crate::premises::Premises::new(state, None));
        let assume =
            |name: &str, access| -> Result<Assumed> { premises.borrow_mut().assume(state, name, access) };
        let cx = Context {
            extensions: Some(extensions),
            placement: Some(placement),
            ..Context::new(*target, &assume)
        };
        compiler::pipeline::lower(&mut module, &cx).map(|()| Some(Split::of(&module)))
    }
}
