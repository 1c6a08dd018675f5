//! Keeps a lone request on the thread that read it.
//!
//! The parts of a connection wake each other several times a request. The runtime takes each wake for a reason to
//! rouse another thread, which then costs more than a small model.

use std::pin::Pin;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;

use crate::lock;

/// After so many polls in a row, other connections get their turn.
const MOST_ROUNDS: usize = 4;

const ASLEEP: u8 = 0;
const POLLED: u8 = 1;
const WOKEN: u8 = 2;

/// A connection's waker, and the executor of its HTTP/2 streams.
#[derive(Clone, Default)]
pub struct Poller(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: AtomicU8,
    task: AtomicWaker,
    /// The streams that the current poll has opened.
    opened: Mutex<Vec<BoxFuture<'static, ()>>>,
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        if self.state.compare_exchange(POLLED, WOKEN, SeqCst, SeqCst) == Err(ASLEEP) {
            self.task.wake();
        }
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Poller {
    fn execute(&self, stream: F) {
        lock(&self.0.opened).push(Box::pin(stream));
    }
}

impl Poller {
    /// Runs a connection to its end. While it `is_idle`, a stream that comes alone starts on its task.
    pub async fn run<C: Future>(&self, mut connection: Pin<&mut C>, is_idle: impl Fn() -> bool) {
        let (Shared { state, task, opened }, waker) = (&*self.0, Waker::from(self.0.clone()));
        let poll = |outer: &mut Context| {
            task.register(outer.waker());
            for _ in 0..MOST_ROUNDS {
                state.store(POLLED, SeqCst);
                let (was_idle, outcome) =
                    (is_idle(), connection.as_mut().poll(&mut Context::from_waker(&waker)));
                let streams = std::mem::take(&mut *lock(opened));
                let is_alone = was_idle && streams.len() == 1;
                for mut stream in streams {
                    // A new task is polled at once, and so replaces this waker.
                    if !is_alone || stream.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
                    {
                        tokio::spawn(stream);
                    }
                }
                if state.swap(ASLEEP, SeqCst) != WOKEN || outcome.is_ready() {
                    return outcome.map(drop);
                }
            }
            outer.waker().wake_by_ref();
            Poll::Pending
        };
        std::future::poll_fn(poll).await
    }
}
