//! Stretches of rows that are all zeros, such as the padding of sequences. A product takes no steps for them.

use std::ops::Range;

use smallvec::SmallVec;

use super::Matrix;
use crate::Isa;
use crate::isa::vectorized;

/// Fewer rows do not repay the lower tiles around them.
const MIN_ROWS: usize = 3;

/// Whether a row takes so long to multiply by such weights that a look at it first is free.
pub fn skips_zero_rows(depth: usize, columns: usize) -> bool {
    depth.saturating_mul(columns) >= 1 << 14
}

/// Some rows of a product's left operand, numbered as in the whole of it.
pub(crate) struct Gapped<'a> {
    pub(super) part: Matrix<'a>,
    gaps: SmallVec<[Range<usize>; 8]>,
}

impl<'a> Gapped<'a> {
    /// `None` if there is no gap. The rows of `a` must be contiguous.
    pub(super) fn find(isa: Isa, a: Matrix<'a>, rows: Range<usize>) -> Option<Self> {
        let mut gaps = SmallVec::new();
        vectorized!(isa, _simd => {
            let mut start = rows.start;
            for row in rows.start..rows.end + 1 {
                if row == rows.end || !is_zero(a.row(row)) {
                    if row - start >= MIN_ROWS {
                        gaps.push(start..row);
                    }
                    start = row + 1;
                }
            }
        });
        (!gaps.is_empty()).then(|| Self { part: a.part(rows, 0..a.columns), gaps })
    }

    pub(super) fn skipped(&self) -> usize {
        self.gaps.iter().map(Range::len).sum()
    }

    /// Whether `row` is in a gap, and the first row after it for which that changes.
    pub(super) fn stretch(&self, row: usize) -> (bool, usize) {
        match self.gaps.get(self.gaps.partition_point(|gap| gap.end <= row)) {
            Some(gap) if gap.start <= row => (true, gap.end),
            Some(gap) => (false, gap.start),
            None => (false, usize::MAX),
        }
    }
}

#[inline(always)]
fn is_zero(row: &[f32]) -> bool {
    let (chunks, rest) = row.as_chunks::<32>();
    for chunk in chunks {
        if chunk.iter().fold(0, |bits, value| bits | value.to_bits()) << 1 != 0 {
            return false;
        }
    }
    rest.iter().all(|&value| value == 0.0)
}
