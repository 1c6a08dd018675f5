//! What the server asks of the operating system.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use kernels::Threads;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tensor::{Result, error};

use crate::status;

/// As much as a main thread has, for any thread that may compile or run a model.
pub const STACK_BYTES: usize = 8 << 20;

const NICEST: i32 = 19;

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// The least of the machine's memory, the caps of the process's control groups, and its `ulimit`.
#[expect(unsafe_code)]
pub fn memory() -> usize {
    // SAFETY: It has no requirements.
    let [pages, page] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    // These count address space, of which stacks and the allocator take much more than they touch.
    let ulimits = [Resource::Data, Resource::As].map(|kind| Some(getrlimit(kind).current? as usize / 3 * 2));
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let caps = groups.lines().flat_map(group_caps).chain(ulimits.into_iter().flatten());
    caps.fold(pages as usize * page as usize, usize::min)
}

pub fn limit_tensors(memory: usize) {
    // The rest is for the program, its connections, and what kernels allocate besides tensors.
    tensor::memory::set_limit(memory - (memory / 16 + (128 << 20)).min(memory / 4));
}

/// The caps of the group that a line of `/proc/self/cgroup` names, and of those above it.
fn group_caps(line: &str) -> Vec<usize> {
    let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
        [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
        _ => return Vec::new(),
    };
    let cap =
        |group: &Path| fs::read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok();
    Path::new(group.trim_start_matches('/')).ancestors().filter_map(cap).collect()
}

/// Raises the limit on open files as far as it goes, and returns it.
pub fn most_files() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize)
}

/// Has each large block go back to the system as it is freed. By default the allocator learns to keep them,
/// for each thread, and no limit on what is in use would then bound the process.
#[cfg_attr(all(target_os = "linux", target_env = "gnu"), expect(unsafe_code))]
pub fn keep_no_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: It has no requirements.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

/// Has threads share heaps. Each heap grows to its own peak, so with one for each thread a long job would creep up.
#[cfg_attr(all(target_os = "linux", target_env = "gnu"), expect(unsafe_code))]
pub fn share_heaps() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: It has no requirements.
    unsafe {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        libc::mallopt(libc::M_ARENA_MAX, cores.div_ceil(2) as i32);
    }
}

/// Gives freed memory back to the system. The allocator would keep what an old version held.
#[cfg_attr(all(target_os = "linux", target_env = "gnu"), expect(unsafe_code))]
pub fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: It has no requirements.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<thread::JoinHandle<T>> {
    let thread = thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(work);
    thread.map_err(|cause| error!(ResourceExhausted, "cannot start a thread: {cause}"))
}

/// Runs `work` on one thread that gives way to requests, and waits for it.
///
/// It takes little but idle time if there is any. On a saturated machine that would hardly end, and a thread
/// cannot raise its priority again, so there it takes a quarter of a core.
pub fn in_background<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let niceness = if has_idle_time() { NICEST } else { 5 };
    let thread = spawn("background", move || {
        lower_priority(niceness);
        Threads::alone(work)
    });
    thread?.join().unwrap_or_else(|_| Err(status::panicked()))
}

/// Whether a thread of the lowest priority gets a tenth of a core.
fn has_idle_time() -> bool {
    const WORK: Duration = Duration::from_millis(10);
    let (done, finished) = mpsc::channel();
    let probe = spawn("probe", move || {
        lower_priority(NICEST);
        let used = || rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
        while Duration::try_from(used()).is_ok_and(|used| used < WORK) {}
        done.send(())
    });
    probe.is_ok() && finished.recv_timeout(10 * WORK).is_ok()
}

/// Only on Linux is it the thread's and not the process's. A refusal does no harm.
///
/// `SCHED_IDLE` is worse than the lowest of these: Linux wakes other threads onto such a thread's core, and then
/// now and again lets it run on until the next tick.
fn lower_priority(niceness: i32) {
    if cfg!(target_os = "linux") {
        _ = rustix::process::nice(niceness);
    }
}
