//! The memory under tensors.

use std::mem::{replace, take};

use memmap2::MmapMut;

use crate::memory::Reservation;
use crate::recycler::Home;
use crate::{Result, error};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// Smaller allocations are not worth counting against the limit on memory.
pub(crate) const MIN_COUNTED: usize = 16 << 10;

pub(crate) struct Buffer {
    memory: Memory,
    /// The recycler that allocated it.
    pub home: Option<Home>,
    _counted: Reservation,
}

enum Memory {
    Heap(Vec<u8>),
    /// Goes back to the system as soon as it is dropped, which a heap block need not.
    Pages(MmapMut),
    /// Someone else's memory, which is never written.
    Foreign(Box<dyn AsRef<[u8]> + Send + Sync>),
}

/// A result leaves its recycler, and fresh pages for the next one would cost more than most kernels do.
impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if let Some(home) = self.home.take_if(|home| home.wants_back()) {
            let (memory, counted) =
                (replace(&mut self.memory, Memory::Heap(Vec::new())), take(&mut self._counted));
            home.receive(Self { memory, home: None, _counted: counted });
        }
    }
}

impl Buffer {
    /// A buffer with room for `size` bytes, all zero, from [`Self::start`] on.
    pub fn zeroed(size: usize) -> Result<Self> {
        let counted = if size < MIN_COUNTED { Reservation::default() } else { Reservation::new(size)? };
        let memory = if size < HUGE_PAGE {
            bytemuck::try_zeroed_vec(size + ALIGNMENT).ok().map(Memory::Heap)
        } else {
            MmapMut::map_anon(size + HUGE_PAGE).ok().map(Memory::Pages)
        };
        let memory = memory.ok_or_else(|| error!(ResourceExhausted, "cannot allocate {size} bytes"))?;
        let buffer = Self { memory, home: None, _counted: counted };
        #[cfg(target_os = "linux")]
        if let Memory::Pages(pages) = &buffer.memory {
            // Only a hint, which saves page faults and TLB misses. The tail stays in small pages.
            let _ = pages.advise_range(memmap2::Advice::HugePage, buffer.start(), size - size % HUGE_PAGE);
        }
        Ok(buffer)
    }

    pub fn foreign(owner: Box<dyn AsRef<[u8]> + Send + Sync>) -> Self {
        Self { memory: Memory::Foreign(owner), home: None, _counted: Reservation::default() }
    }

    /// The first aligned offset.
    #[inline]
    pub fn start(&self) -> usize {
        let padding = |memory: &[u8], alignment: usize| memory.as_ptr().addr().wrapping_neg() % alignment;
        match &self.memory {
            Memory::Heap(bytes) => padding(bytes, ALIGNMENT),
            Memory::Pages(pages) => padding(pages, HUGE_PAGE),
            Memory::Foreign(_) => 0,
        }
    }

    #[inline]
    pub fn is_foreign(&self) -> bool {
        matches!(self.memory, Memory::Foreign(_))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.memory {
            Memory::Heap(bytes) => bytes,
            Memory::Pages(pages) => pages,
            Memory::Foreign(owner) => (**owner).as_ref(),
        }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        match &mut self.memory {
            Memory::Heap(bytes) => Some(bytes),
            Memory::Pages(pages) => Some(pages),
            Memory::Foreign(_) => None,
        }
    }
}
