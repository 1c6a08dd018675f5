//! What requests may take, each and together. Past that they are refused at once, and never queued.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tensor::memory::Reservation;
use tensor::{Result, bail, ensure, error};

/// What any request is taken to cost before its body, for its headers and its task.
const BASE_BYTES: usize = 16 << 10;
/// Larger requests leave an eighth of the total free, so that they cannot shut small ones out.
const SMALL_BYTES: usize = 256 << 10;

pub struct Limits {
    /// Of one request's body, and of the tensors that it declares.
    pub request_bytes: usize,
    /// Of all that is held for requests and their responses.
    pub total_bytes: usize,
    requests: usize,
    used_bytes: AtomicUsize,
    open_requests: AtomicUsize,
}

/// A request's place in the server, and the memory that is held for it.
pub struct Ticket(Charge);

/// Memory that counts as held for requests until this is dropped.
pub struct Charge {
    limits: Arc<Limits>,
    held: Reservation,
}

impl Limits {
    pub fn new(request_bytes: usize, total_bytes: usize, requests: usize) -> Arc<Self> {
        Self { request_bytes, total_bytes, requests, used_bytes: 0.into(), open_requests: 0.into() }.into()
    }

    pub fn admit(self: &Arc<Self>) -> Result<Ticket> {
        let others = self.open_requests.fetch_add(1, Relaxed);
        let mut ticket = Ticket(self.no_charge());
        ensure!(
            others < self.requests,
            Unavailable,
            "the server is overloaded: it has {} requests already (--max_pending_requests)",
            self.requests
        );
        ticket.charge(BASE_BYTES).map(|()| ticket)
    }

    fn no_charge(self: &Arc<Self>) -> Charge {
        Charge { limits: self.clone(), held: Reservation::default() }
    }

    /// Refuses `what` if it has more bytes than one request may.
    pub fn check_size(&self, what: &str, bytes: usize) -> Result<()> {
        let limit = self.request_bytes;
        ensure!(
            bytes <= limit,
            ResourceExhausted,
            "{what} is over the limit of {limit} bytes (--max_request_bytes)"
        );
        Ok(())
    }
}

impl Ticket {
    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// Passes on what has been charged so far, to work that may outlast the request.
    pub fn hand_over(&mut self) -> Charge {
        let fresh = self.0.limits.no_charge();
        std::mem::replace(&mut self.0, fresh)
    }

    /// Must come before the allocation that it stands for.
    pub fn charge(&mut self, bytes: usize) -> Result<()> {
        let Charge { limits, held } = &mut self.0;
        let (Limits { total_bytes, used_bytes, .. }, own) = (&**limits, held.bytes().saturating_add(bytes));
        let most = if own <= SMALL_BYTES { *total_bytes } else { total_bytes / 8 * 7 };
        ensure!(
            own <= most,
            ResourceExhausted,
            "the request needs {own} bytes of memory, and may have {most} (--max_pending_bytes)"
        );
        let fits = |used: usize| Some(used + bytes).filter(|&total| total <= most);
        if used_bytes.fetch_update(Relaxed, Relaxed, fits).is_err() {
            bail!(
                Unavailable,
                "the server is overloaded: other requests hold its memory (--max_pending_bytes)"
            );
        }
        held.grow(bytes).map_err(|cause| {
            used_bytes.fetch_sub(bytes, Relaxed);
            error!(Unavailable, "the server is overloaded: {}", cause.message())
        })
    }

    /// Gives back all but so many bytes.
    pub fn keep_only(&mut self, bytes: usize) {
        let surplus = self.0.held.bytes().saturating_sub(bytes);
        self.0.held.shrink(surplus);
        self.0.limits.used_bytes.fetch_sub(surplus, Relaxed);
    }

    /// Makes room for `more` bytes in a buffer that grows by doubling.
    pub fn reserve(&mut self, buffer: &mut Vec<u8>, more: usize, most: usize) -> Result<()> {
        let needed = buffer.len() + more;
        if needed > buffer.capacity() {
            let capacity = (2 * buffer.capacity()).min(most).max(needed);
            self.charge(capacity - buffer.capacity())?;
            let room = buffer.try_reserve_exact(capacity - buffer.len());
            room.map_err(|cause| error!(Unavailable, "the server is overloaded: {cause}"))?;
        }
        Ok(())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.limits.open_requests.fetch_sub(1, Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.limits.used_bytes.fetch_sub(self.held.bytes(), Relaxed);
    }
}
