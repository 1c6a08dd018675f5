//! Keeps a worker off its caller's CPU.
//!
//! Linux, above all in a virtual machine, often wakes a thread on the CPU of its waker although another
//! is idle, and can leave the two there for a second. The worker would then be of no use. Pinning it for
//! good would be worse on a shared machine, so it only shuns one CPU for a while.

#[cfg(not(target_os = "linux"))]
pub use elsewhere::*;
#[cfg(target_os = "linux")]
pub use linux::*;

#[cfg(target_os = "linux")]
mod linux {
    use libc::cpu_set_t;

    pub fn current_cpu() -> Option<usize> {
        // SAFETY: It has no requirements.
        unsafe { libc::sched_getcpu() }.try_into().ok()
    }

    /// Runs `body` on some CPU other than `cpu`, if this thread may use another.
    pub fn away_from(cpu: usize, body: impl FnOnce()) {
        let Some(allowed) = affinity().filter(|_| cpu < libc::CPU_SETSIZE as usize) else { return body() };
        let mut others = allowed;
        // SAFETY: These only use the sets that they are given, in which `cpu` is in range.
        unsafe {
            libc::CPU_CLR(cpu, &mut others);
            // This fails, and changes nothing, if no CPU is left.
            libc::sched_setaffinity(0, size_of::<cpu_set_t>(), &others);
            body();
            // A mask that someone else has set in the meantime stays.
            if affinity().is_some_and(|now| libc::CPU_EQUAL(&now, &others)) {
                libc::sched_setaffinity(0, size_of::<cpu_set_t>(), &allowed);
            }
        }
    }

    fn affinity() -> Option<cpu_set_t> {
        // SAFETY: Zeros are an empty set, and the call writes no more than its size.
        unsafe {
            let mut set = std::mem::zeroed();
            (libc::sched_getaffinity(0, size_of::<cpu_set_t>(), &mut set) == 0).then_some(set)
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    pub fn current_cpu() -> Option<usize> {
        None
    }

    pub fn away_from(_: usize, body: impl FnOnce()) {
        body();
    }
}
