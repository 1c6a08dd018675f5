//! Runs a plan over a grid, one cache-sized tile at a time.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::{ptr, slice};

use tensor::Tensor;

use super::chain;
use super::lower::Extent;
use super::plan::{Instruction, Plan, Temporary, Work};
use crate::Isa;
use crate::isa::{Vectors, vectorized};
use crate::lanes::Lanes;
use crate::movement::{copy_rows, fill};
use crate::reduce::reduce_rows;
use crate::scratch::with_scratch;

/// The elements in a tile, so that a few `f32` temporaries, the inputs and the output fit in L1.
const TILE: usize = 1536;

const LINE_BYTES: usize = 64;

/// Enough memory for most small calls, which then need not reach for the thread's.
#[repr(align(64))]
struct SmallScratch {
    _bytes: [u8; 3072],
}

thread_local!(static SCRATCH: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

/// Where a tile's rows are.
#[derive(Clone, Copy)]
pub struct Place {
    pub start: *mut u8,
    /// In bytes, and zero if all rows are the same.
    pub row_stride: usize,
}

impl Place {
    #[inline(always)]
    pub fn row(self, index: usize) -> *mut u8 {
        self.start.wrapping_add(index * self.row_stride)
    }
}

/// The first element of an input or of the output.
#[derive(Clone, Copy)]
pub struct Stream {
    pub start: *mut u8,
    pub element_size: usize,
}

impl Stream {
    /// An input, from the element `first` on.
    #[inline]
    pub fn of(tensor: &Tensor, first: usize) -> Self {
        let element_size = tensor.dtype().size();
        Self { start: tensor.bytes()[first * element_size..].as_ptr().cast_mut(), element_size }
    }
}

// SAFETY: Threads only read the inputs, and write different tiles of the output.
unsafe impl Sync for Stream {}

/// An axis of the iteration, with a bit for each tensor that is not broadcast along it.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub size: usize,
    pub varying: u32,
}

/// Planes of rows and columns, and the size of the tiles that cover each.
pub struct Grid<'a> {
    /// The axes that number the planes, innermost first.
    pub planes: &'a [Axis],
    pub rows: usize,
    pub columns: usize,
    /// The elements from one row to the next in tensors that vary both ways.
    pub row_stride: usize,
    tile_rows: usize,
    tile_columns: usize,
}

impl<'a> Grid<'a> {
    /// `rows` is not zero. Reductions need `whole_rows` in a tile, however long they are.
    #[inline]
    pub fn new(planes: &'a [Axis], rows: usize, columns: usize, whole_rows: bool) -> Self {
        let (tile_rows, tile_columns) = if rows * columns.max(1) <= TILE {
            (rows, columns)
        } else if columns <= 2 * TILE || whole_rows {
            // A multiple of 16 short rows is a whole number of vectors.
            let fitting = (TILE / columns.max(1)).max(1);
            (if fitting > 32 { fitting & !15 } else { fitting }, columns)
        } else {
            (1, TILE)
        };
        Self { planes, rows, columns, row_stride: columns, tile_rows, tile_columns }
    }

    /// Whether going row by row would leave much of the accumulator unused.
    #[inline]
    pub fn has_short_rows(&self, lanes: usize) -> bool {
        let is_even = self.columns.is_multiple_of(4 * lanes);
        self.tile_rows > 1 && self.columns < 16 * lanes && !is_even
    }

    /// The tiles across a plane, and down it.
    #[inline]
    fn tiling(&self) -> (usize, usize) {
        let count = |all: usize, each: usize| if all == each { 1 } else { all.div_ceil(each) };
        (count(self.columns, self.tile_columns), count(self.rows, self.tile_rows))
    }

    #[inline]
    pub fn tiles(&self) -> usize {
        let (across, down) = self.tiling();
        self.planes.iter().fold(across * down, |tiles, axis| tiles * axis.size)
    }

    pub fn elements(&self) -> usize {
        self.planes.iter().fold(self.rows * self.columns, |elements, axis| elements * axis.size)
    }

    /// The elements that a tensor has in each plane.
    #[inline]
    fn plane_len(&self, extent: Extent) -> usize {
        (if extent.by_row { self.rows } else { 1 }) * if extent.by_column { self.columns } else { 1 }
    }

    /// Which of a tensor's own planes is broadcast to the given one.
    fn own_plane(&self, tensor: usize, mut plane: usize) -> usize {
        let (mut offset, mut stride) = (0, 1);
        for axis in self.planes {
            if axis.varying >> tensor & 1 == 1 {
                offset += plane % axis.size * stride;
                stride *= axis.size;
            }
            plane /= axis.size;
        }
        offset
    }
}

/// Computes some of a grid's tiles.
///
/// # Safety
/// `streams` are the plan's inputs and its output, with its types, and as large as the grid and the plan's
/// layout imply. Nothing else may use these tiles of the output, and only an in-place plan may have it
/// as an input too.
#[inline(always)]
pub unsafe fn run(
    isa: Isa,
    plan: &Plan,
    grid: &Grid,
    streams: &[Stream],
    tiles: Range<usize>,
) -> Result<(), &'static str> {
    let (table_bytes, slot_bytes) = scratch_sizes(plan, grid, streams);
    // SAFETY: As the caller promises, with memory of that size.
    unsafe {
        match table_bytes + plan.slots * slot_bytes {
            bytes if bytes <= size_of::<SmallScratch>() => {
                let mut memory = MaybeUninit::<SmallScratch>::uninit();
                run_in(isa, plan, grid, streams, tiles, memory.as_mut_ptr().cast())
            }
            bytes => with_scratch(&SCRATCH, bytes / size_of::<f32>(), |memory| {
                run_in(isa, plan, grid, streams, tiles, memory.as_mut_ptr().cast())
            }),
        }
    }
}

/// The bytes of the table of places, and of each slot after it.
#[inline(always)]
fn scratch_sizes(plan: &Plan, grid: &Grid, streams: &[Stream]) -> (usize, usize) {
    let table_bytes = (streams.len() + plan.temporaries.len()) * size_of::<Place>();
    let slot_bytes = grid.tile_rows * grid.tile_columns.max(1) * plan.slot_element_size;
    // A line more than is needed keeps slots from falling on the same cache sets.
    [table_bytes, slot_bytes].map(|bytes| (bytes / LINE_BYTES + 1) * LINE_BYTES).into()
}

/// As [`run`], given aligned memory for the table and the slots.
#[inline(always)]
unsafe fn run_in(
    isa: Isa,
    plan: &Plan,
    grid: &Grid,
    streams: &[Stream],
    tiles: Range<usize>,
    memory: *mut u8,
) -> Result<(), &'static str> {
    let (table_bytes, slot_bytes) = scratch_sizes(plan, grid, streams);
    let count = streams.len() + plan.temporaries.len();
    let table = memory.cast::<Place>();
    for (index, stream) in streams.iter().enumerate() {
        let row_length = match plan.layout.extent(index) {
            Extent::FULL => grid.row_stride,
            extent => extent.by_row.into(),
        };
        let place = Place { start: stream.start, row_stride: row_length * stream.element_size };
        // SAFETY: The table has room for `count` places.
        unsafe { table.add(index).write(place) };
    }
    for (index, temporary) in plan.temporaries.iter().enumerate() {
        let place = match *temporary {
            Temporary::Constant(ref bits) => {
                Place { start: ptr::from_ref(bits).cast_mut().cast(), row_stride: 0 }
            }
            Temporary::Slot { index, element_size, extent } => {
                let row_length =
                    if extent == Extent::FULL { grid.tile_columns } else { extent.by_row.into() };
                Place {
                    start: memory.wrapping_add(table_bytes + index * slot_bytes),
                    row_stride: row_length * element_size,
                }
            }
        };
        // SAFETY: As above.
        unsafe { table.add(streams.len() + index).write(place) };
    }
    // SAFETY: All places were just written. Each slot holds a tile, and the caller vouches for the rest.
    unsafe {
        let places = slice::from_raw_parts_mut(table, count);
        if grid.planes.is_empty() && (grid.rows, grid.columns) == (grid.tile_rows, grid.tile_columns) {
            if !plan.setup.is_empty() {
                execute(isa, &plan.setup, places, grid.rows, grid.columns)?;
            }
            execute(isa, &plan.body, places, grid.rows, grid.columns)
        } else {
            run_tiles(isa, plan, grid, streams, places, tiles)
        }
    }
}

/// The loop of [`run`], with the same contract.
#[inline(never)]
unsafe fn run_tiles(
    isa: Isa,
    plan: &Plan,
    grid: &Grid,
    streams: &[Stream],
    places: &mut [Place],
    tiles: Range<usize>,
) -> Result<(), &'static str> {
    let (across, down) = grid.tiling();
    let mut plane = tiles.start / across / down;
    let (mut row, mut column) =
        (tiles.start / across % down * grid.tile_rows, tiles.start % across * grid.tile_columns);
    let mut offsets = [0; super::MAX_INPUTS + 1];
    // The planes that follow along the innermost axis are each one step further, which saves dividing.
    let (mut steps_left, mut setup_columns, mut is_new_plane) = (0, None, true);
    for _ in tiles {
        let (rows, columns) =
            (grid.tile_rows.min(grid.rows - row), grid.tile_columns.min(grid.columns - column));
        let mut needs_setup = setup_columns.replace(columns) != Some(columns);
        for (index, (stream, place)) in streams.iter().zip(&mut *places).enumerate() {
            let extent = plan.layout.extent(index);
            if is_new_plane && steps_left == 0 {
                offsets[index] = grid.plane_len(extent) * grid.own_plane(index, plane);
            } else if is_new_plane && grid.planes[0].varying >> index & 1 == 1 {
                offsets[index] += grid.plane_len(extent);
            }
            let offset = offsets[index] + if extent.by_column { column } else { 0 };
            let start = stream.start.wrapping_add(offset * stream.element_size + row * place.row_stride);
            needs_setup |= !extent.by_row && start != place.start;
            place.start = start;
        }
        if std::mem::take(&mut is_new_plane)
            && let Some(axis) = grid.planes.first()
        {
            steps_left = if steps_left == 0 { axis.size - plane % axis.size } else { steps_left } - 1;
        }
        // SAFETY: The places now hold this tile. Steady values read no tensor by row, so any height suits them.
        unsafe {
            if needs_setup {
                execute(isa, &plan.setup, places, grid.tile_rows, columns)?;
            }
            execute(isa, &plan.body, places, rows, columns)?;
        }
        column += columns;
        if column == grid.columns {
            (row, column) = (row + rows, 0);
            if row == grid.rows {
                (plane, row, is_new_plane) = (plane + 1, 0, true);
            }
        }
    }
    Ok(())
}

/// # Safety
/// Each place must hold its value's extent of a tile of this size.
unsafe fn execute(
    isa: Isa,
    instructions: &[Instruction],
    places: &[Place],
    rows: usize,
    columns: usize,
) -> Result<(), &'static str> {
    for instruction in instructions {
        let Instruction { extent, is_by_row, operands, target, .. } = *instruction;
        let (height, width) =
            (if extent.by_row { rows } else { 1 }, if extent.by_column { columns } else { 1 });
        let (runs, len) = if is_by_row { (height, width) } else { (1, height * width) };
        let place = |index: u16| places[usize::from(index)];
        // SAFETY: The plan matches each kind of work with places of its types, and lets them overlap only
        // where that work allows it.
        unsafe {
            match instruction.work {
                Work::Chain(ref links) => chain::run(isa, links, places, runs, len),
                Work::Function(function) => {
                    for row in 0..runs {
                        function(isa, place(operands[0]).row(row).cast(), place(target).row(row).cast(), len);
                    }
                }
                Work::Loop(function) => {
                    for row in 0..runs {
                        function(
                            isa,
                            operands.map(|index| place(index).row(row).cast_const()),
                            place(target).row(row),
                            len,
                        )?;
                    }
                }
                Work::Reduce(reduction) => {
                    let values = slice::from_raw_parts(place(operands[0]).start.cast(), height * columns);
                    let results = slice::from_raw_parts_mut(place(target).start.cast(), height);
                    reduce_rows(isa, reduction, values, columns, results);
                }
                Work::Spread { from, element_size } => {
                    spread(isa, from, element_size, place(operands[0]), place(target), height, width);
                }
            }
        }
    }
    Ok(())
}

/// # Safety
/// `target` must hold `rows` rows of `columns` elements, and `source` the extent `from` of them.
#[inline(never)]
unsafe fn spread(
    isa: Isa,
    from: Extent,
    element_size: usize,
    source: Place,
    target: Place,
    rows: usize,
    columns: usize,
) {
    let row_bytes = columns * element_size;
    let is_dense = rows == 1 || target.row_stride == row_bytes;
    // SAFETY: All accesses keep within those rows.
    unsafe {
        if source.start == target.start {
            // An in-place program that returns its input has nothing to do.
        } else if !from.by_row && is_dense {
            let (pattern, count) =
                if from.by_column { (row_bytes, rows) } else { (element_size, rows * columns) };
            fill(source.start, pattern, target.start, count);
        } else if from.by_column || columns == 1 {
            let strides = [source.row_stride as isize, target.row_stride as isize];
            copy_rows(source.start, target.start, strides, rows, row_bytes);
        } else if from.by_row && is_dense && element_size == size_of::<f32>() {
            let out = slice::from_raw_parts_mut(target.start.cast(), rows * columns);
            vectorized!(isa, simd => repeat_each(simd, slice::from_raw_parts(source.start.cast(), rows), columns, out));
        } else {
            (0..rows).for_each(|row| fill(source.row(row), element_size, target.row(row), columns));
        }
    }
}

/// Stores whole vectors while there is room. What runs over a row is overwritten by the next.
#[inline(always)]
fn repeat_each<S: Vectors>(simd: S, values: &[f32], times: usize, out: &mut [f32]) {
    let mut row = 0;
    while times <= S::LANES
        && row < values.len()
        && let Some(room) = out.get_mut(row * times..row * times + S::LANES)
    {
        Lanes::<S, 1>::splat(simd, values[row]).store(room);
        row += 1;
    }
    for (row, &value) in values.iter().enumerate().skip(row) {
        for at in (row * times..(row + 1) * times).step_by(S::LANES) {
            Lanes::<S, 1>::splat(simd, value).store(&mut out[at..]);
        }
    }
}
