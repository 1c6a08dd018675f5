use std::num::NonZeroUsize;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::Threads;
use crate::samples::three_threads;

fn each_task_runs_once(threads: Threads, tasks: usize) -> bool {
    let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    threads.for_each(tasks, |task| _ = runs[task].fetch_add(1, Relaxed));
    runs.into_iter().all(|runs| runs.into_inner() == 1)
}

/// Tries until some task runs on another thread, since other tests may be using the workers.
fn a_worker_helps() -> bool {
    let (caller, helped, start) = (thread::current().id(), AtomicBool::new(false), Instant::now());
    while !helped.load(Relaxed) && start.elapsed() < Duration::from_secs(60) {
        three_threads().for_each(8, |_| {
            helped.fetch_or(thread::current().id() != caller, Relaxed);
            thread::sleep(Duration::from_micros(200));
        });
    }
    helped.into_inner()
}

#[test]
fn concurrent_and_nested_calls_run_each_task_once() {
    thread::scope(|scope| {
        for caller in 0..4 {
            scope.spawn(move || {
                for round in 0..1000 {
                    let _request = (caller == 0 && round % 2 == 0).then(|| three_threads().enter());
                    three_threads()
                        .for_each(round % 4, |_| assert!(each_task_runs_once(three_threads(), round % 40)));
                }
            });
        }
    });
}

#[test]
fn parked_workers_wake() {
    assert!(a_worker_helps());
    thread::sleep(Duration::from_millis(20));
    assert!(a_worker_helps());
}

#[test]
fn chunks_cover_the_slice_in_whole_units() {
    for (len, unit, nanos) in
        [(0, 0, 1 << 20), (1, 8, 1 << 20), (1000, 7, 0), (1000, 7, 5000), (1000, 7, usize::MAX)]
    {
        let mut items = vec![0; len];
        three_threads().for_each_chunk(&mut items, unit, nanos, |first, chunk| {
            assert_eq!(first % unit, 0);
            chunk.iter_mut().zip(first..).for_each(|(item, index)| *item += index);
        });
        assert!(items.into_iter().eq(0..len));
    }
}

#[test]
fn a_panic_reaches_the_caller_and_spares_the_pool() {
    for failing in 0..6 {
        let fail = |task| {
            if task == failing {
                std::panic::resume_unwind(Box::new(task))
            }
        };
        let payload = catch_unwind(|| three_threads().for_each(6, fail)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&failing));
    }
    assert!(a_worker_helps());
}

#[test]
fn requests_that_fill_the_cores_stop_splitting() {
    let threads = Threads::new(NonZeroUsize::new(1000));
    assert_eq!(usize::from(threads.limit), Threads::MAX);
    let _requests: Vec<_> = (0..Threads::MAX).map(|_| threads.enter()).collect();
    assert_eq!(threads.count(), 1);
}

/// User-mode emulators, which run the tests for other processors, cannot start threads after a fork.
#[test]
#[cfg(all(unix, target_arch = "x86_64"))]
fn a_forked_child_gets_fresh_workers() {
    assert!(a_worker_helps());
    let stop = AtomicBool::new(false);
    let statuses = thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Relaxed) {
                three_threads().for_each(20, drop)
            }
        });
        let statuses = [0; 5].map(|_| {
            let mut status = -1;
            // SAFETY: The child uses only the pool and the allocator, and leaves without unwinding.
            unsafe {
                match libc::fork() {
                    0 => {
                        libc::_exit((!(each_task_runs_once(three_threads(), 100) && a_worker_helps())).into())
                    }
                    child => libc::waitpid(child, &mut status, 0),
                }
            };
            status
        });
        stop.store(true, Relaxed);
        statuses
    });
    assert_eq!(statuses, [0; 5]);
}
