//! Workers that join a call while it goes on, as the streams of a request need.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use super::Threads;
use super::pool::{Panic, Pool, Share};

/// See [`Threads::with_helpers`].
pub struct Helpers<'a> {
    threads: Threads,
    pool: &'static Pool,
    job: &'a Share<'a>,
    /// A bit for each worker that has been offered the job.
    hired: &'a AtomicU64,
}

impl Threads {
    /// Runs `body`, during which it, or the job itself, may have workers run `job`. Returns when all have.
    pub fn with_helpers<R>(self, job: &(dyn Fn(&Helpers) + Sync), body: impl FnOnce(&Helpers) -> R) -> R {
        let (panic, hired, helpers) = (Panic::default(), AtomicU64::new(0), AtomicPtr::<()>::default());
        // SAFETY: The pointer is set before the job can be offered, to a value that outlasts every offer.
        let task = |_| job(unsafe { &*helpers.load(Acquire).cast::<Helpers>() });
        let share = Share::job(&task, &panic);
        let team = Helpers { threads: self, pool: Pool::get(), job: &share, hired: &hired };
        helpers.store(std::ptr::from_ref(&team).cast_mut().cast(), Release);
        let outcome = catch_unwind(AssertUnwindSafe(|| body(&team)));
        team.dismiss();
        panic.resume();
        outcome.unwrap_or_else(|payload| resume_unwind(payload))
    }
}

impl Helpers<'_> {
    /// Offers the job to one idle worker, if there is any. It may never get round to it.
    pub fn call(&self) {
        // SAFETY: `dismiss` withdraws the job from each worker whose bit is set here.
        let offer = |&worker: &usize| unsafe { self.pool.offer(worker, self.job) };
        if let Some(worker) = self.pool.reach(self.threads).find(offer) {
            self.hired.fetch_or(1 << worker, AcqRel);
        }
    }

    /// Waits until `is_over`, and meanwhile helps the kernels of other threads. Whoever ends the wait should
    /// unpark this thread.
    pub fn wait_until(&self, mut is_over: impl FnMut() -> bool) {
        self.pool.visit(&mut is_over);
    }

    /// A helper that is still at work may call others, whom the next round finds.
    fn dismiss(&self) {
        while let hired @ 1.. = self.hired.swap(0, AcqRel) {
            let workers = (0..Threads::MAX).filter(|worker| hired >> worker & 1 == 1);
            workers.for_each(|worker| self.pool.withdraw(worker, self.job));
        }
    }
}
