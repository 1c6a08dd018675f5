//! Copies of short runs, for which calling `memcpy` would take longer than the copy.

use std::ptr::copy_nonoverlapping;

/// Evaluates `$body` with `$copy` as a function like [`copy_nonoverlapping`] that suits `$bytes` bytes.
/// The choice of moves is thus made once, outside the body's loops.
macro_rules! with_copier {
    ($bytes:expr, $copy:ident => $body:expr) => {{
        macro_rules! using {
            ($mover:expr) => {{
                let $copy = $mover;
                $body
            }};
        }
        use $crate::movement::runs::{copy_ends, copy_exactly};
        match $bytes {
            0 => using!(copy_exactly::<0>),
            1 => using!(copy_exactly::<1>),
            2..4 => using!(copy_ends::<2>),
            4 => using!(copy_exactly::<4>),
            8 => using!(copy_exactly::<8>),
            5..8 => using!(copy_ends::<4>),
            9..=16 => using!(copy_ends::<8>),
            17..=32 => using!(copy_ends::<16>),
            33..=64 => using!(copy_ends::<32>),
            65..=128 => using!(copy_ends::<64>),
            _ => using!(std::ptr::copy_nonoverlapping::<u8>),
        }
    }};
}

pub(super) use with_copier;

#[inline(always)]
pub unsafe fn copy_exactly<const N: usize>(source: *const u8, target: *mut u8, _: usize) {
    // SAFETY: The run has `N` bytes.
    unsafe { copy_nonoverlapping(source, target, N) }
}

/// Copies `N` to `2 * N` bytes as two moves, which may overlap.
#[inline(always)]
pub unsafe fn copy_ends<const N: usize>(source: *const u8, target: *mut u8, bytes: usize) {
    // SAFETY: Both moves lie within the run.
    unsafe {
        copy_nonoverlapping(source, target, N);
        copy_nonoverlapping(source.add(bytes - N), target.add(bytes - N), N);
    }
}

/// # Safety
/// As [`copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy_bytes(source: *const u8, target: *mut u8, bytes: usize) {
    // SAFETY: As the caller promises.
    unsafe { with_copier!(bytes, copy => copy(source, target, bytes)) }
}

/// Copies `rows` runs of `bytes` bytes. The strides are the source's and the target's, in bytes.
///
/// # Safety
/// All runs must be valid, and no run of the target may overlap one of the source.
pub unsafe fn copy_rows(source: *const u8, target: *mut u8, strides: [isize; 2], rows: usize, bytes: usize) {
    let (rows, bytes) = if strides == [bytes as isize; 2] { (1, rows * bytes) } else { (rows, bytes) };
    // SAFETY: As the caller promises.
    unsafe {
        with_copier!(bytes, copy => for row in 0..rows as isize {
            copy(source.offset(row * strides[0]), target.offset(row * strides[1]), bytes);
        })
    }
}

/// Writes the `bytes` bytes at `pattern` to `target`, `count` times over.
///
/// # Safety
/// Both must be valid for that, and must not overlap.
pub unsafe fn fill(pattern: *const u8, bytes: usize, target: *mut u8, count: usize) {
    /// What is written is copied in ever longer runs, up to this length, at which they still come from L1.
    const LONGEST_RUN: usize = 8 << 10;
    let total = bytes * count;
    // SAFETY: All writes lie within `total` bytes, and each copy reads only what is already written.
    unsafe {
        let seeded = count.min(if bytes <= 128 { 16 } else { 1 });
        copy_rows(pattern, target, [0, bytes as isize], seeded, bytes);
        let (mut done, mut run) = (seeded * bytes, seeded * bytes);
        while done < total {
            copy_nonoverlapping(target, target.add(done), run.min(total - done));
            done += run;
            run = if done <= LONGEST_RUN { done } else { run };
        }
    }
}
