//! Transposes of four-byte elements, a square at a time in vector registers.

use super::strided::Axis;
use crate::Isa;
#[cfg(target_arch = "x86_64")]
use crate::isa::Set;

/// Copies a plane if it is a transpose that this module is good for, and tells whether it was.
///
/// # Safety
/// The runs of `run` bytes that the two axes reach must be valid, and the target's must be the caller's alone.
pub unsafe fn transpose(
    isa: Isa,
    source: *const u8,
    target: *mut u8,
    rows: Axis,
    columns: Axis,
    run: usize,
) -> bool {
    let side = rows.size.min(columns.size);
    if run != 4 || rows.strides[0] != 4 || columns.strides[1] != 4 || side < 4 {
        return false;
    }
    // SAFETY: Both sides are at least as long as a square's.
    unsafe {
        match isa.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Avx512(simd) if side >= 8 => transpose_avx(*simd, source, target, rows, columns),
            #[cfg(target_arch = "x86_64")]
            Set::Avx2(simd) if side >= 8 => transpose_avx(simd, source, target, rows, columns),
            _ => by_squares(source, target, rows, columns, |lines: [[u32; 4]; 4]| {
                [0, 1, 2, 3].map(|index| lines.map(|line| line[index]))
            }),
        }
    }
    true
}

#[cfg(target_arch = "x86_64")]
unsafe fn transpose_avx(simd: pulp::x86::V3, source: *const u8, target: *mut u8, rows: Axis, columns: Axis) {
    use std::arch::x86_64::__m256;
    let avx = simd.avx;
    simd.vectorize(
        #[inline(always)]
        // SAFETY: As the caller promises.
        || unsafe {
            by_squares(
                source,
                target,
                rows,
                columns,
                #[inline(always)]
                |lines: [[u32; 8]; 8]| {
                    let mut lines: [__m256; 8] = pulp::cast(lines);
                    // Interleaving twice transposes each 4 by 4 quarter, and then two quarters change places.
                    for _ in 0..2 {
                        let old = lines;
                        for (from, to) in [(0, 0), (1, 2), (4, 4), (5, 6)] {
                            lines[to] = avx._mm256_unpacklo_ps(old[from], old[from + 2]);
                            lines[to + 1] = avx._mm256_unpackhi_ps(old[from], old[from + 2]);
                        }
                    }
                    for index in 0..4 {
                        let (upper, lower) = (lines[index], lines[index + 4]);
                        lines[index] = avx._mm256_permute2f128_ps::<0x20>(upper, lower);
                        lines[index + 4] = avx._mm256_permute2f128_ps::<0x31>(upper, lower);
                    }
                    pulp::cast(lines)
                },
            )
        },
    );
}

/// Covers the plane with squares of `N` by `N`. Those at the edges move back to overlap their neighbours.
#[inline(always)]
unsafe fn by_squares<const N: usize>(
    source: *const u8,
    target: *mut u8,
    rows: Axis,
    columns: Axis,
    flip: impl Fn([[u32; N]; N]) -> [[u32; N]; N],
) {
    /// Squares are visited in blocks, so that both sides use whole cache lines and few pages.
    const BLOCK: usize = 32;
    let (source_stride, target_stride) = (columns.strides[0], rows.strides[1]);
    for first_row in (0..rows.size).step_by(BLOCK) {
        for first_column in (0..columns.size).step_by(BLOCK) {
            for row in (first_row..rows.size.min(first_row + BLOCK)).step_by(N) {
                for column in (first_column..columns.size.min(first_column + BLOCK)).step_by(N) {
                    let (row, column) =
                        (row.min(rows.size - N) as isize, column.min(columns.size - N) as isize);
                    let mut lines = [[0; N]; N];
                    // SAFETY: The square lies in the plane.
                    unsafe {
                        for (line, column) in lines.iter_mut().zip(column..) {
                            *line = source
                                .offset(column * source_stride + row * 4)
                                .cast::<[u32; N]>()
                                .read_unaligned();
                        }
                        for (line, row) in flip(lines).iter().zip(row..) {
                            target
                                .offset(row * target_stride + column * 4)
                                .cast::<[u32; N]>()
                                .write_unaligned(*line);
                        }
                    }
                }
            }
        }
    }
}
