//! The process's count of large allocations. Linux grants memory that it does not have and later kills the
//! process, so a server sets a limit here, past which an allocation is an error like any other.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Result, bail};

static USED: AtomicUsize = AtomicUsize::new(0);
static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

/// There is none at first.
pub fn set_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
}

/// Whether idle buffers should be freed and not kept.
#[inline]
pub(crate) fn is_short() -> bool {
    USED.load(Relaxed) > LIMIT.load(Relaxed) / 2
}

/// Bytes that count as used until it is dropped.
#[derive(Debug, Default)]
pub struct Reservation(usize);

impl Reservation {
    pub fn new(bytes: usize) -> Result<Self> {
        let mut reservation = Self(0);
        reservation.grow(bytes).map(|()| reservation)
    }

    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        let limit = LIMIT.load(Relaxed);
        let fits = |used: usize| used.checked_add(bytes).filter(|&total| total <= limit);
        if let Err(used) = USED.fetch_update(Relaxed, Relaxed, fits) {
            bail!(
                ResourceExhausted,
                "cannot allocate {bytes} bytes: {used} are in use, of a limit of {limit}"
            );
        }
        self.0 += bytes;
        Ok(())
    }

    pub fn shrink(&mut self, bytes: usize) {
        let bytes = bytes.min(self.0);
        USED.fetch_sub(bytes, Relaxed);
        self.0 -= bytes;
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.0
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        if self.0 > 0 {
            USED.fetch_sub(self.0, Relaxed);
        }
    }
}
