//! Dividing products of one shape into tasks.

use std::ops::Range;

use super::Epilogue;
use super::pack::Layout;
use super::product::Blocking;
use super::tile::HEIGHT;
use crate::threads::MIN_TASK_NANOS;
use crate::{Isa, Threads};

/// With this many rows, computing hides the fetching of weights, so each thread may read all of them.
const ROWS_THAT_HIDE_WEIGHTS: usize = 96;

/// The rows that a task multiplies by one block of weights after another should stay in L2.
pub(super) const MAX_ROWS: usize = 256;

/// Spare tasks let a thread make up for a slower one.
const TASKS_PER_THREAD: usize = 6;
/// A thread idles for half a task at the end, so long products get twice as many.
const LONG_NANOS: usize = 1_000_000;

/// The epilogue's hook pays for each row of a block, so it gets rows of this length if there are.
const FINISH_COLUMNS: usize = 256;

pub(crate) struct Grid {
    threads: Threads,
    nanos: usize,
    products: usize,
    rows: usize,
    layout: Layout,
    row_parts: usize,
    column_parts: usize,
    /// Whether a thread's neighboring tasks share their rows, or else their columns.
    by_rows: bool,
}

impl Grid {
    #[inline]
    pub fn new(
        isa: Isa,
        threads: Threads,
        products: usize,
        rows: usize,
        layout: Layout,
        epilogue: &Epilogue,
    ) -> Self {
        // A core does some six vector FMAs in a nanosecond. Loading an operand or storing a sum costs several.
        let work = (rows + 3).saturating_mul(layout.padded_columns() + 2).saturating_mul(layout.depth + 8);
        let nanos = (work.saturating_mul(products) >> isa.lanes().ilog2()) / 6;
        let products = if rows == 0 || layout.columns == 0 { 0 } else { products };
        let mut grid =
            Self { threads, nanos, products, rows, layout, row_parts: 1, column_parts: 1, by_rows: true };
        if nanos >= 2 * MIN_TASK_NANOS && products > 0 {
            grid.divide(isa, epilogue.finish.is_some());
        }
        grid
    }

    fn divide(&mut self, isa: Isa, has_finish: bool) {
        let Self { rows, layout, products, .. } = *self;
        let worthwhile = self.nanos / MIN_TASK_NANOS;
        let all_threads = self.threads.count().min(worthwhile);
        // Each product is cut into a multiple of this many parts, so that all threads get as many.
        let threads = if products >= TASKS_PER_THREAD * all_threads {
            1
        } else {
            all_threads / gcd(all_threads, products)
        };
        let spare = if all_threads == 1 || rows < HEIGHT {
            1
        } else {
            (worthwhile / (4 * all_threads))
                .clamp(1, TASKS_PER_THREAD << usize::from(self.nanos > LONG_NANOS))
        };
        let tasks = (all_threads * spare).div_ceil(products).next_multiple_of(threads);

        let (tiles, panels) = (rows.div_ceil(HEIGHT), layout.columns.div_ceil(layout.width));
        let block_columns = Blocking::new(isa, layout, rows.min(MAX_ROWS)).columns;
        let min_columns = if has_finish { FINISH_COLUMNS } else { layout.width };
        self.by_rows = rows >= (ROWS_THAT_HIDE_WEIGHTS * threads).min(layout.columns);
        if self.by_rows {
            let blocks = layout.columns.div_ceil(block_columns);
            let row_parts = if blocks == 1 { 1 } else { rows.div_ceil(MAX_ROWS) }.next_multiple_of(threads);
            self.column_parts =
                tasks.div_ceil(row_parts).min(blocks).min(layout.columns / min_columns).max(1);
            // More row parts are free only while the weights stay in L2.
            let is_free = blocks == 1 && layout.len() <= Blocking::len(isa);
            let most = if is_free { tiles } else { rows / ROWS_THAT_HIDE_WEIGHTS };
            let wanted = tasks.div_ceil(self.column_parts).min(most) / threads * threads;
            self.row_parts = row_parts.max(wanted).min(tiles);
        } else {
            let wanted = tasks.min(layout.columns / min_columns) / threads * threads;
            self.column_parts = wanted.max(threads).min(panels);
            // Where whole panels would leave some threads short, the rows are cut as well.
            if panels < TASKS_PER_THREAD * threads && !panels.is_multiple_of(threads) && tiles > 1 {
                self.column_parts = panels;
                self.row_parts = (threads / gcd(threads, panels)).min(tiles);
                // That also shares out a narrow last panel, if the rows are enough to repay more weights.
                self.by_rows = rows / self.row_parts >= ROWS_THAT_HIDE_WEIGHTS / 4;
            }
        }
    }

    #[inline]
    pub fn is_one_task(&self) -> bool {
        self.products * self.row_parts * self.column_parts == 1
    }

    /// Calls `task` with a product's index, and some of its rows and columns. The columns start a panel.
    #[inline]
    pub fn for_each(&self, task: impl Fn(usize, Range<usize>, Range<usize>) + Sync) {
        let Layout { columns, width, .. } = self.layout;
        let parts = self.row_parts * self.column_parts;
        if parts == 1 {
            return self.threads.for_each_range(self.products, self.nanos, |products| {
                products.for_each(|product| task(product, 0..self.rows, 0..columns));
            });
        }
        self.threads.for_each(self.products * parts, |index| {
            let (product, index) = (index / parts, index % parts);
            let (row_part, column_part) = match self.by_rows {
                true => (index / self.column_parts, index % self.column_parts),
                false => (index % self.row_parts, index / self.row_parts),
            };
            let row = |part: usize| part * self.rows / self.row_parts;
            let column =
                |part: usize| columns.min(part * columns.div_ceil(width) / self.column_parts * width);
            task(product, row(row_part)..row(row_part + 1), column(column_part)..column(column_part + 1));
        });
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
