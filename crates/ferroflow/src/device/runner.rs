//! Runs one cluster: on the device if it has been compiled for these shapes, and else with our own kernels.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};

use compiler::device::{Argument, Cluster, Placement};
use compiler::passes::{Assumed, Context};
use compiler::{Weights, pipeline};
use foreign::pjrt;
use indexmap::IndexMap;
use ops::families::foreign::Remote;
use runtime::{Executable, Resources};
use tensor::{Code, DType, Result, Shape, Tensor};

use super::values::Held;
use super::{Shared, cache, lock};

/// The programs that a cluster keeps. The one that was used longest ago makes room.
const MAX_PROGRAMS: usize = 64;

struct Program {
    executable: pjrt::Executable,
    results: Vec<(DType, Shape)>,
}

/// `None` for shapes that stay on the host.
type Slot = Arc<OnceLock<Result<Option<Program>>>>;

pub struct Runner {
    shared: Arc<Shared>,
    cluster: Arc<Cluster>,
    programs: Mutex<IndexMap<Vec<Argument>, Slot>>,
    on_host: OnceLock<Result<Executable>>,
    background: Mutex<Option<JoinHandle<()>>>,
}

fn compile(shared: &Shared, cluster: &Cluster, arguments: &[Argument]) -> Result<Option<Program>> {
    let must_pay = shared.settings.placement == Placement::Auto;
    let lowered = cluster.for_device(arguments, must_pay, shared.rounding, shared.target);
    lowered
        .map(|lowered| {
            Ok(Program { executable: cache::compile(shared, &lowered.text)?, results: lowered.results })
        })
        .transpose()
}

fn remote(operand: &Tensor) -> Option<&Remote> {
    operand.dtype().holds_objects().then(|| operand.object().ok()).flatten()
}

impl Runner {
    pub(super) fn new(shared: Arc<Shared>, cluster: Cluster) -> Self {
        Self {
            shared,
            cluster: cluster.into(),
            programs: Mutex::default(),
            on_host: OnceLock::new(),
            background: Mutex::default(),
        }
    }

    pub fn run(&self, operands: &[&Tensor]) -> Result<Vec<Tensor>> {
        let argument = |&operand: &&Tensor| match remote(operand) {
            Some(remote) => Ok(Argument::Shape(remote.shape.clone())),
            None => operand.duplicate().map(Argument::Value),
        };
        let arguments = operands.iter().map(argument).collect::<Result<Vec<_>>>()?;
        let slot = self.slot(&arguments);
        if !self.shared.settings.compiles_in_background {
            slot.get_or_init(|| compile(&self.shared, &self.cluster, &arguments));
        } else if slot.get().is_none() {
            self.start(&slot, &arguments);
        }
        let results = match slot.get() {
            Some(Ok(Some(program))) => self.on_device(program, operands)?,
            Some(Ok(None)) | None => self.on_host(operands)?,
            Some(Err(error)) => {
                if error.code() == Code::ResourceExhausted {
                    lock(&self.programs).shift_remove(&arguments);
                }
                // If the shapes are wrong, our kernels say so in the model's own terms.
                return self
                    .on_host(operands)
                    .and(Err(error.clone().at("the compilation for the device failed")));
            }
        };
        results.into_iter().map(|result| Tensor::from_object(DType::Variant, result)).collect()
    }

    fn slot(&self, arguments: &[Argument]) -> Slot {
        let mut programs = lock(&self.programs);
        let entry =
            programs.shift_remove_entry(arguments).unwrap_or_else(|| (arguments.into(), Slot::default()));
        if programs.len() == MAX_PROGRAMS {
            programs.shift_remove_index(0);
        }
        programs.entry(entry.0).or_insert(entry.1).clone()
    }

    /// One compilation runs at a time. Shapes that have to wait ask again with their next call.
    fn start(&self, slot: &Slot, arguments: &[Argument]) {
        let mut background = lock(&self.background);
        if background.as_ref().is_none_or(JoinHandle::is_finished) {
            let (shared, cluster, slot, arguments) =
                (self.shared.clone(), self.cluster.clone(), slot.clone(), arguments.to_vec());
            let work = move || _ = slot.get_or_init(|| compile(&shared, &cluster, &arguments));
            *background =
                thread::Builder::new().name("compiler".into()).stack_size(16 << 20).spawn(work).ok();
        }
    }

    fn on_device(&self, program: &Program, operands: &[&Tensor]) -> Result<Vec<Arc<Remote>>> {
        let buffers =
            operands.iter().copied().filter_map(remote).map(|remote| Held::of(remote)?.buffer(&self.shared));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let results = program.executable.execute(&Vec::from_iter(buffers.iter().map(|buffer| &**buffer)))?;
        self.shared.executions.fetch_add(1, Relaxed);
        let typed = results.into_iter().zip(&program.results);
        Ok(typed.map(|(buffer, (dtype, shape))| Held::on_device(buffer, *dtype, shape.clone())).collect())
    }

    fn on_host(&self, operands: &[&Tensor]) -> Result<Vec<Arc<Remote>>> {
        let target = self.shared.target;
        let executable = self.on_host.get_or_init(|| {
            let cx = Context::new(target, &|_, _| Ok(Assumed::Nothing));
            pipeline::compile(self.cluster.for_host(), &cx, &Weights::default(), &Resources::default())
        });
        let tensor = |(_, &operand): (usize, &&Tensor)| match remote(operand) {
            Some(remote) => {
                Held::of(remote).and_then(|held| held.tensor(&|| Tensor::zeros(held.dtype, &remote.shape)))
            }
            None => Ok(operand.clone()),
        };
        let inputs =
            operands.iter().enumerate().filter(|(index, _)| !self.cluster.is_constant(*index)).map(tensor);
        let results = executable
            .as_ref()
            .map_err(Clone::clone)?
            .run(&inputs.collect::<Result<Vec<_>>>()?, target.threads)?;
        self.shared.host_executions.fetch_add(1, Relaxed);
        Ok(results.into_iter().map(|result| Held::on_host(result, false)).collect())
    }
}

/// A process must not end while the plugin is compiling.
impl Drop for Runner {
    fn drop(&mut self) {
        lock(&self.background).take().map(JoinHandle::join);
    }
}
