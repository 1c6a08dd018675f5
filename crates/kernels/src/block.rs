use std::marker::PhantomData;
use std::slice;

/// A mutable window of a row-major matrix. Other threads may hold the columns beside it.
pub struct Block<'a> {
    start: *mut f32,
    row_stride: usize,
    first: [usize; 2],
    size: [usize; 2],
    matrix: PhantomData<&'a mut [f32]>,
}

impl<'a> Block<'a> {
    /// The `size` rows and columns of `matrix` that begin at the row and column `first`.
    pub fn new(matrix: &'a mut [f32], row_stride: usize, first: [usize; 2], size: [usize; 2]) -> Self {
        let [rows, columns] = [0, 1].map(|axis| first[axis].strict_add(size[axis]));
        assert!(columns <= row_stride && rows.strict_mul(row_stride) <= matrix.len());
        // SAFETY: The window lies in the slice, which stays borrowed.
        unsafe { Self::from_raw(matrix.as_mut_ptr(), row_stride, first, size) }
    }

    /// # Safety
    /// The window must lie in `matrix`, and nothing else may use it for `'a`.
    pub(crate) unsafe fn from_raw(
        matrix: *mut f32,
        row_stride: usize,
        first: [usize; 2],
        size: [usize; 2],
    ) -> Self {
        let start = matrix.wrapping_add(first[0] * row_stride + first[1]);
        Self { start, row_stride, first, size, matrix: PhantomData }
    }

    #[inline]
    pub fn first_row(&self) -> usize {
        self.first[0]
    }

    #[inline]
    pub fn first_column(&self) -> usize {
        self.first[1]
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.size[0]
    }

    #[inline]
    pub fn columns(&self) -> usize {
        self.size[1]
    }

    /// The number of columns in the whole matrix.
    #[inline]
    pub fn row_stride(&self) -> usize {
        self.row_stride
    }

    /// The window's first element.
    #[inline]
    pub(crate) fn as_mut_ptr(&mut self) -> *mut f32 {
        self.start
    }

    /// One row of the window, counted from its first.
    #[inline]
    pub fn row(&mut self, index: usize) -> &mut [f32] {
        assert!(index < self.rows());
        // SAFETY: The row lies in the window, which only `self` may use.
        unsafe { slice::from_raw_parts_mut(self.start.add(index * self.row_stride), self.columns()) }
    }

    /// All rows as one slice, if the window is as wide as the matrix.
    #[inline]
    pub fn whole_rows(&mut self) -> Option<&mut [f32]> {
        // SAFETY: Such rows have no gaps between them.
        (self.columns() == self.row_stride)
            .then(|| unsafe { slice::from_raw_parts_mut(self.start, self.rows() * self.columns()) })
    }
}
