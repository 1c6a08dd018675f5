//! What a connection is doing, so that one that stalls or idles can be closed.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::Request;
use bytes::Bytes;

use super::transfer_time;
use crate::limits::Ticket;
use crate::lock;

pub struct Watch(Mutex<State>);

struct State {
    exchanges: usize,
    idle_since: Instant,
    /// Since when the client has owed the rest of a request's head, or its first bytes.
    owes_since: Option<Instant>,
    unsent_bytes: usize,
    /// When a response was last taken, or became the only one to be.
    sending_since: Instant,
}

impl Watch {
    pub fn new() -> Arc<Self> {
        let now = Instant::now();
        Self(
            State {
                exchanges: 0,
                idle_since: now,
                owes_since: Some(now),
                unsent_bytes: 0,
                sending_since: now,
            }
            .into(),
        )
        .into()
    }

    /// In HTTP/1, bytes between exchanges start a request. In HTTP/2 they need not.
    pub fn heard(&self, starts_request: bool) {
        let mut state = lock(&self.0);
        if !starts_request {
            state.owes_since = None;
        } else if state.exchanges == 0 {
            state.owes_since.get_or_insert_with(Instant::now);
        }
    }

    pub fn begin(self: &Arc<Self>) -> Exchange {
        let mut state = lock(&self.0);
        (state.exchanges, state.owes_since) = (state.exchanges + 1, None);
        Exchange(Arc::new(Open(self.clone())))
    }

    pub fn has_stalled(&self, patience: Duration) -> bool {
        let state = lock(&self.0);
        let unread = state.sending_since.elapsed().saturating_sub(transfer_time(state.unsent_bytes));
        state.owes_since.is_some_and(|since| since.elapsed() > patience)
            || state.unsent_bytes > 0 && unread > patience
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.0).exchanges == 0
    }

    pub fn idle_time(&self) -> Duration {
        let state = lock(&self.0);
        if state.exchanges == 0 { state.idle_since.elapsed() } else { Duration::ZERO }
    }
}

/// A request, until the last byte of its response has been handed to the system.
#[derive(Clone)]
pub struct Exchange(Arc<Open>);

struct Open(Arc<Watch>);

impl Drop for Open {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        (state.exchanges, state.idle_since) = (state.exchanges - 1, Instant::now());
    }
}

struct Unsent {
    bytes: Vec<u8>,
    exchange: Exchange,
    _ticket: Option<Ticket>,
}

impl Exchange {
    pub fn of(request: &Request) -> Self {
        request.extensions().get().cloned().unwrap_or_else(|| Watch::new().begin())
    }

    /// The body of a response, which holds its ticket for as long as the client leaves it unread.
    pub fn send(&self, mut bytes: Vec<u8>, mut ticket: Option<Ticket>) -> Bytes {
        if bytes.capacity() > 1 << 20 {
            bytes.shrink_to_fit();
            ticket.iter_mut().for_each(|ticket| ticket.keep_only(bytes.len()));
        }
        let mut state = lock(&self.0.0.0);
        if state.unsent_bytes == 0 {
            state.sending_since = Instant::now();
        }
        state.unsent_bytes += bytes.len();
        Bytes::from_owner(Unsent { bytes, exchange: self.clone(), _ticket: ticket })
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        let mut state = lock(&self.exchange.0.0.0);
        (state.unsent_bytes, state.sending_since) = (state.unsent_bytes - self.bytes.len(), Instant::now());
    }
}
