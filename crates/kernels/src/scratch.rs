//! Memory that each thread keeps between calls, so that warm kernels allocate nothing.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::thread::LocalKey;

/// A thread keeps no more than this, so that one huge call does not pin its memory.
const KEPT_BYTES: usize = 8 << 20;

pub const LINE_BYTES: usize = size_of::<Line>();

#[repr(align(64))]
pub struct Line(#[expect(dead_code, reason = "only its size matters")] MaybeUninit<[u8; 64]>);

/// The type of a thread-local variable for [`with`].
pub type Scratch = Cell<Vec<Line>>;

/// Calls `body` with `bytes` of uninitialized memory that is aligned to a cache line.
#[inline]
pub fn with<R>(scratch: &'static LocalKey<Scratch>, bytes: usize, body: impl FnOnce(*mut u8) -> R) -> R {
    const ON_STACK: usize = 32;
    let (mut near, mut far) = (MaybeUninit::<[Line; ON_STACK]>::uninit(), Vec::new());
    let is_far = bytes > ON_STACK * LINE_BYTES;
    if is_far {
        far = scratch.take();
        if far.capacity() * LINE_BYTES < bytes {
            far = Vec::with_capacity(bytes.div_ceil(LINE_BYTES));
        }
    }
    let result = body(if is_far { far.as_mut_ptr().cast() } else { near.as_mut_ptr().cast() });
    if is_far && bytes <= KEPT_BYTES {
        scratch.set(far);
    }
    result
}
