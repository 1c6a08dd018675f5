//! Moving elements without looking at them. All is on bytes, and compiled per size rather than per type.

mod gather;
mod runs;
mod strided;
#[cfg(test)]
mod tests;
mod transpose;

use crate::Threads;
pub use gather::{BadIndex, Gather, gather, prefetch};
pub(crate) use runs::{copy_rows, fill};
pub use strided::{View, copy};
pub(crate) use {strided::Axis, transpose::transpose};

/// About what one core copies between its caches.
const BYTES_PER_NANO: usize = 32;

/// Makes each of the `rows` rows of `out` from that row of each part in turn.
///
/// # Panics
/// Unless each part has whole rows, and `out` is as long as all of them together.
pub fn concat(threads: Threads, rows: usize, parts: &[&[u8]], out: &mut [u8]) {
    /// Parts take turns on a band of rows that stays in L1.
    const BAND_BYTES: usize = 16 << 10;
    assert_eq!(parts.iter().map(|part| part.len()).sum::<usize>(), out.len());
    if out.is_empty() {
        return;
    }
    if rows == 1 {
        return threads.for_each_chunk(out, 4096, out.len() / BYTES_PER_NANO, |mut skipped, mut out| {
            for part in parts {
                let start = skipped.min(part.len());
                let len = (part.len() - start).min(out.len());
                // SAFETY: Both have that many bytes left.
                unsafe { runs::copy_bytes(part[start..].as_ptr(), out.as_mut_ptr(), len) };
                (skipped, out) = (skipped - start, &mut out[len..]);
            }
        });
    }
    assert!(parts.iter().all(|part| part.len() % rows == 0));
    let row_bytes = out.len() / rows;
    let band_rows = (BAND_BYTES / row_bytes).max(16);
    let nanos = out.len() / BYTES_PER_NANO + rows * parts.len() / 2;
    threads.for_each_chunk(out, row_bytes, nanos, |first, out| {
        let mut row = first / row_bytes;
        for band in out.chunks_mut(band_rows * row_bytes) {
            let (height, mut column) = (band.len() / row_bytes, 0);
            for part in parts {
                let width = part.len() / rows;
                let strides = [width as isize, row_bytes as isize];
                // SAFETY: The part has these rows, and the widths add up to a row of the band.
                unsafe {
                    copy_rows(
                        part[row * width..].as_ptr(),
                        band[column..].as_mut_ptr(),
                        strides,
                        height,
                        width,
                    )
                };
                column += width;
            }
            row += height;
        }
    });
}
