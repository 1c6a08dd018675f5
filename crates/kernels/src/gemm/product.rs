//! One task's part of a product, in blocks that fit the cache.
//!
//! A block of the right operand stays in L2 while all rows pass over it, and meanwhile the next is fetched.

use std::cell::Cell;
use std::ops::Range;

use super::Matrix;
use super::gaps::Gapped;
use super::integers::Integers;
use super::output::{FINISH_LEN, Output};
use super::pack::{Layout, copy, ranges};
use super::pairs::Pairs;
use super::tile::{FEW_ROWS, HEIGHT, Panels, Prefetch, Run, Strip};
use crate::Isa;
use crate::conv::Patches;
use crate::conv::quantized::finish::Coding;
use crate::scratch::with_scratch;

/// The most depth in a block, and so in a run.
pub(crate) const MAX_DEPTH: usize = 1024;

/// So much depth is never cut into blocks.
pub(crate) const UNCUT_DEPTH: usize = 256;

/// So many weights stay in any cache, however they are walked.
const CACHED_LEN: usize = 1 << 15;

thread_local! {
    static TURNS: Cell<u64> = const { Cell::new(0) };
    static LEFT: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
    static RIGHT: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
    static RUNS: Cell<Vec<Run>> = const { Cell::new(Vec::new()) };
}

/// Alternates from one walk over these weights to the next. Walked the same way each time, weights that
/// exceed a cache would each be evicted just before their use.
#[inline]
pub(super) fn turns_back(weights: *const f32) -> bool {
    let bit = 1 << ((weights.addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58);
    TURNS.replace(TURNS.get() ^ bit) & bit != 0
}

#[derive(Clone, Copy)]
pub(crate) enum Left<'a> {
    Matrix(Matrix<'a>),
    Patches(&'a Patches<'a>),
    Gapped(&'a Gapped<'a>),
}

#[derive(Clone, Copy)]
pub(crate) enum Right<'a> {
    Packed(&'a [f32]),
    /// Packed too, and the left operand holds pairs as well.
    Pairs(&'a [f32], Pairs),
    /// Likewise, with integers in both operands. Their sums go to the output, or else become codes at once.
    Integers(&'a [f32], Integers, Option<&'a Coding<'a>>),
    Matrix(Matrix<'a>),
}

pub(crate) struct Product<'a> {
    pub isa: Isa,
    pub layout: Layout,
    pub left: Left<'a>,
    pub right: Right<'a>,
    pub output: Output<'a>,
    /// Where the product's columns start in the output.
    pub first_column: usize,
}

/// The size of a block of the right operand.
pub(crate) struct Blocking {
    pub depth: usize,
    pub columns: usize,
}

impl Blocking {
    /// Two blocks and the rows must fit in L2, which is 1 MiB or more beside AVX-512, and else often half.
    pub fn len(isa: Isa) -> usize {
        (if isa.lanes() == 16 { 192 << 10 } else { 128 << 10 }) / size_of::<f32>()
    }

    #[inline]
    pub fn new(isa: Isa, layout: Layout, rows: usize) -> Self {
        let whole = Self { depth: layout.depth.clamp(1, MAX_DEPTH), columns: layout.columns };
        if rows <= FEW_ROWS || layout.width == 1 {
            return whole;
        }
        // Nothing fetches the first block ahead of time, so it is small where it serves few rows.
        let len = Self::len(isa).min(rows.max(32) * 2 * UNCUT_DEPTH);
        if layout.depth <= MAX_DEPTH && layout.len() <= len {
            return whole;
        }
        // Deep blocks reload fewer sums, but with fewer columns the rows would take too much bandwidth.
        let min_columns = layout.width.max(32);
        let max_depth = (len / layout.padded_columns().min(min_columns)).min(MAX_DEPTH);
        let depth = layout.depth.div_ceil(layout.depth.div_ceil(max_depth)).next_multiple_of(16);
        Self { depth, columns: (len / depth).max(min_columns) & !(layout.width - 1) }
    }
}

/// Skips the blocking, which would double the time of a tiny product.
///
/// # Safety
/// `a` must be one tile high with contiguous rows, and `packed` and `output` must fit it and the layout.
#[inline]
pub(super) unsafe fn multiply_one_strip(isa: Isa, a: Matrix, packed: &[f32], layout: Layout, output: Output) {
    let strip = Strip {
        runs: &[Run::of_matrix(a, 0, 0..layout.depth)],
        tile_stride: 0,
        tiles: 1,
        height: a.rows,
        panels: layout.panels(packed, 0, 0),
        prefetch: Prefetch::nothing(),
        output,
        first_row: 0,
        first_column: 0,
        columns: layout.columns,
        resume: false,
        complete: true,
        backwards: packed.len() > CACHED_LEN && turns_back(packed.as_ptr()),
    };
    // SAFETY: As the caller promised.
    unsafe {
        strip.multiply(isa, layout.width);
        output.finish(0..a.rows, 0..layout.columns);
    }
}

impl Product<'_> {
    /// # Safety
    /// The operands and the output must hold these rows and columns, and no other thread may use those
    /// outputs. The columns must start a panel.
    pub unsafe fn compute(&self, rows: Range<usize>, columns: Range<usize>) {
        let depth = self.layout.depth;
        match self.left {
            Left::Matrix(a) if a.column_stride != 1 && depth > 1 => {
                let width = depth.next_multiple_of(8);
                for rows in ranges(rows, (Blocking::len(self.isa) / width).max(16 * HEIGHT)) {
                    with_scratch(&LEFT, rows.len() * width, |scratch| {
                        copy(self.isa, a.part(rows.clone(), 0..depth), scratch, width);
                        let left = Left::Matrix(Matrix::row_major(scratch, rows.len(), width));
                        // SAFETY: As the caller promised, and `left` holds these rows.
                        unsafe { self.compute_blocks(left, rows, columns.clone()) };
                    });
                }
            }
            // SAFETY: As the caller promised.
            Left::Matrix(a) => unsafe {
                self.compute_blocks(Left::Matrix(a.part(rows.clone(), 0..depth)), rows, columns)
            },
            // SAFETY: As the caller promised.
            Left::Patches(_) | Left::Gapped(_) => unsafe { self.compute_blocks(self.left, rows, columns) },
        }
    }

    /// # Safety
    /// As [`Self::compute`]. A matrix on the `left` starts at the first of the `rows`, each of which is contiguous.
    pub unsafe fn compute_blocks(&self, left: Left, rows: Range<usize>, task_columns: Range<usize>) {
        let (isa, layout) = (self.isa, self.layout);
        let mut blocking = Blocking::new(isa, layout, rows.len());
        let in_place = self.in_place(rows.len());
        if let Right::Matrix(b) = self.right {
            if in_place.is_none() {
                blocking = Blocking::new(isa, layout, rows.len().max(128));
            } else if layout.width > 1 && layout.len() > Blocking::len(isa) && b.row_stride > 4 * layout.width
            {
                // Hardware prefetches along only so many rows at once.
                blocking = Blocking { depth: 16, columns: layout.columns };
            }
        }
        for columns in ranges(task_columns.clone(), blocking.columns) {
            for depth in ranges(0..layout.depth.max(1), blocking.depth) {
                let depth = depth.start..depth.end.min(layout.depth);
                let is_last = depth.end == layout.depth && columns.end == task_columns.end;
                let multiply = |panels: Panels, next_block: Option<*const f32>| {
                    let finish =
                        (is_last && self.output.epilogue.finish.is_some()).then(|| task_columns.clone());
                    let block =
                        Block { panels, next_block, depth: depth.clone(), columns: columns.clone(), finish };
                    // SAFETY: The panels hold this block, and the outputs are this task's.
                    unsafe { self.compute_strips(left, rows.clone(), &block) }
                };
                match (self.right, in_place) {
                    (Right::Packed(packed) | Right::Pairs(packed, _) | Right::Integers(packed, ..), _) => {
                        let next_block = if depth.end < layout.depth {
                            packed.get(columns.start * layout.depth + depth.end * layout.width)
                        } else {
                            packed.get(columns.end * layout.depth).filter(|_| columns.end < layout.columns)
                        };
                        let next_block = next_block.map(std::ptr::from_ref);
                        multiply(layout.panels(packed, depth.start, columns.start), next_block);
                    }
                    (Right::Matrix(b), Some(panels)) => {
                        let start = panels.start.wrapping_add(columns.start * b.column_stride);
                        multiply(Panels { start, skip: depth.start, ..panels }, None);
                    }
                    (Right::Matrix(b), None) => {
                        let layout = layout.part(depth.clone(), columns.clone());
                        with_scratch(&RIGHT, layout.len(), |scratch| {
                            layout.fill(isa, b.part(depth.clone(), columns.clone()), None, scratch);
                            multiply(layout.panels(scratch, 0, 0), None);
                        });
                    }
                }
            }
        }
    }

    /// The right operand's own memory as panels, if tiles can read it and packing would not pay.
    #[inline]
    fn in_place(&self, rows: usize) -> Option<Panels> {
        let (Right::Matrix(b), Layout { depth, width, .. }) = (self.right, self.layout) else { return None };
        let Matrix { row_stride, column_stride, .. } = b;
        let is_usable = if width == 1 {
            row_stride == 1
        } else {
            let has_whole_vectors =
                depth > 0 && (depth - 1) * row_stride + self.layout.padded_columns() <= b.data.len();
            column_stride == 1
                && has_whole_vectors
                && (rows <= FEW_ROWS || row_stride == self.layout.padded_columns() && row_stride <= width)
        };
        let (start, panel_stride) = (b.data.as_ptr(), width * column_stride);
        is_usable.then_some(Panels { start, skip: 0, panel_stride, row_stride: Some(row_stride) })
    }

    unsafe fn compute_strips(&self, left: Left, rows: Range<usize>, block: &Block) {
        let Block { panels, next_block, depth, columns, finish } = block;
        let width = self.layout.width;
        let prefetch = match (*next_block, left) {
            (Some(start), Left::Gapped(a)) => {
                Prefetch::weights(start, self.layout, depth.len(), (rows.len() - a.skipped()).max(1))
            }
            (Some(start), _) => Prefetch::weights(start, self.layout, depth.len(), rows.len()),
            (None, Left::Matrix(a)) if a.row_stride == depth.len() => Prefetch::rows(a),
            _ => Prefetch::nothing(),
        };
        let strip_columns = finish.as_ref().unwrap_or(columns).len();
        let max_tiles = ((FINISH_LEN / HEIGHT) >> strip_columns.ilog2()).max(1);
        let mut patch_runs = if matches!(left, Left::Patches(_)) { RUNS.take() } else { Vec::new() };
        let (mut row, mut unfinished, mut multiplied) = (rows.start, rows.start, 0);
        while row < rows.end {
            let (is_gap, end) = if let Left::Gapped(a) = left { a.stretch(row) } else { (false, rows.end) };
            // Tiles of nearly equal height, since a last one of one or two rows would be slow.
            let rest = end.min(rows.end) - row;
            let all_tiles = rest.div_ceil(HEIGHT);
            let height = if all_tiles == 1 { rest } else { rest.div_ceil(all_tiles) };
            let tiles = (rest - (height - 1) * all_tiles).min(max_tiles);
            let matrix_run;
            let (runs, tiles, tile_stride) = match left {
                Left::Matrix(a) | Left::Gapped(&Gapped { part: a, .. }) => {
                    matrix_run = [Run::of_matrix(a, row - rows.start, depth.clone())];
                    (&matrix_run[..usize::from(!is_gap)], tiles, height * a.row_stride)
                }
                Left::Patches(patches) => {
                    let (tiles, tile_stride) =
                        patches.runs(row, height, tiles, depth.clone(), &mut patch_runs);
                    (&patch_runs[..], tiles, tile_stride)
                }
            };
            let strip = Strip {
                runs,
                tile_stride,
                tiles,
                height,
                panels: *panels,
                prefetch: prefetch.after_rows(multiplied),
                output: self.output,
                first_row: row,
                first_column: self.first_column + columns.start,
                columns: columns.len(),
                resume: depth.start > 0,
                complete: depth.end == self.layout.depth,
                backwards: rows.len() <= FEW_ROWS && turns_back(panels.start),
            };
            // SAFETY: The strip lies in the caller's block and rows.
            unsafe {
                match self.right {
                    Right::Pairs(_, pairs) => pairs.multiply(&strip),
                    Right::Integers(_, integers, coding) => integers.multiply(&strip, coding),
                    _ => strip.multiply(self.isa, width),
                }
            };
            row += tiles * height;
            multiplied += if is_gap { 0 } else { tiles * height };
            if let Some(columns) = finish
                && (row == rows.end || (row - unfinished) * columns.len() >= FINISH_LEN / 2)
            {
                let columns = self.first_column + columns.start..self.first_column + columns.end;
                // SAFETY: These are the task's outputs.
                unsafe { self.output.finish(unfinished..row, columns) };
                unfinished = row;
            }
        }
        if patch_runs.capacity() > 0 {
            RUNS.set(patch_runs);
        }
    }
}

/// A block of the right operand.
struct Block {
    panels: Panels,
    /// Where the next block starts, if it is packed.
    next_block: Option<*const f32>,
    depth: Range<usize>,
    columns: Range<usize>,
    /// The columns to hand to the epilogue's hook, if this block completes them.
    finish: Option<Range<usize>>,
}
