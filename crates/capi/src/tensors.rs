//! Tensors as C has them.

use std::ffi::c_void;

use tensor::{
    DType, MAX_RANK, Recycler, Result, Shape, StringsBuilder, Tensor, bail, element_count, ensure, error,
};

#[repr(C)]
pub struct Text {
    data: *const u8,
    size: usize,
}

#[repr(C)]
pub struct View {
    dtype: i32,
    rank: usize,
    shape: *const i64,
    data: *const c_void,
}

/// The caller's memory. It is read only at times when the header says that it must be there.
pub struct Lent(*const [u8]);

// SAFETY: The bytes are only read.
unsafe impl Send for Lent {}
// SAFETY: As above.
unsafe impl Sync for Lent {}

impl Lent {
    /// # Safety
    /// The bytes are there, and do not change, whenever they are being read through the result.
    pub unsafe fn new(bytes: &[u8]) -> Self {
        Self(bytes)
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: The caller of `new` has promised it.
        unsafe { &*self.0 }
    }
}

/// # Safety
/// `start` is NULL, or leads to `count` elements that outlive the result.
pub unsafe fn slice<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    ensure!(!start.is_null() && start.is_aligned(), "{name} is NULL or misaligned");
    ensure!(
        count.checked_mul(size_of::<T>()).is_some_and(|size| size <= isize::MAX as usize),
        "{name} is larger than any memory"
    );
    // SAFETY: See above.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

impl View {
    /// # Safety
    /// The view is as the header describes it, and its memory outlives the result and all views of that.
    unsafe fn to_tensor(&self) -> Result<Tensor> {
        let dtype =
            DType::ALL.iter().copied().find(|&dtype| dtype as i32 == self.dtype && !dtype.holds_objects());
        let dtype =
            dtype.ok_or_else(|| error!(InvalidArgument, "{} is not the number of a type", self.dtype))?;
        ensure!(self.rank <= MAX_RANK, "rank {} is over the limit of {MAX_RANK}", self.rank);
        // SAFETY: A view has a size for each axis.
        let sizes = unsafe { slice(self.shape, self.rank, "the shape") }?;
        let Some(shape) = sizes.iter().map(|&size| size.try_into().ok()).collect::<Option<Shape>>() else {
            bail!("the shape {sizes:?} has a negative size")
        };
        let count = element_count(&shape)?;
        if dtype != DType::String {
            // SAFETY: A view has the elements that its shape counts.
            let bytes = unsafe {
                Lent::new(slice(self.data.cast(), count.saturating_mul(dtype.size()), "the data")?)
            };
            return Tensor::from_owner(dtype, &shape, bytes);
        }
        let mut strings = StringsBuilder::default();
        // SAFETY: As above.
        for text in unsafe { slice::<Text>(self.data.cast(), count, "the data") }? {
            // SAFETY: A string has the bytes that it counts.
            strings.push(unsafe { slice(text.data, text.size, "a string") }?);
            strings.check_size()?;
        }
        strings.finish(&shape)
    }
}

/// The inputs of the last run. Callers mostly give the same buffers again, whose tensors then need not be made anew.
#[derive(Default)]
pub struct Inputs {
    pub tensors: Vec<Tensor>,
    addresses: Vec<*const c_void>,
}

impl Inputs {
    /// # Safety
    /// As for [`View::to_tensor`], until the next call of this.
    pub unsafe fn set(&mut self, index: usize, view: &View) -> Result<()> {
        if self.tensors.len() <= index {
            self.tensors.resize(index + 1, Tensor::default());
            self.addresses.resize(index + 1, std::ptr::null());
        }
        let (tensor, address) = (&mut self.tensors[index], &mut self.addresses[index]);
        // Booleans are checked as their tensor is made.
        let is_alike = (*address, tensor.dtype() as i32, tensor.rank()) == (view.data, view.dtype, view.rank)
            && tensor.is_borrowed()
            && tensor.dtype() != DType::Bool;
        // SAFETY: As the caller promised.
        unsafe {
            if !is_alike
                || !slice(view.shape, view.rank, "the shape")?
                    .iter()
                    .zip(tensor.shape())
                    .all(|(&given, &size)| given == size as i64)
            {
                (*tensor, *address) = (view.to_tensor()?, view.data);
            }
        }
        Ok(())
    }
}

/// The outputs of a run, and all that their views point to.
#[derive(Default)]
pub struct Outputs {
    pub views: Vec<View>,
    tensors: Vec<Tensor>,
    sizes: Vec<i64>,
    texts: Vec<Text>,
}

impl Outputs {
    /// Sends the buffers back to the model, for its next run.
    pub fn clear(&mut self, recycler: &mut Recycler) {
        self.tensors.drain(..).for_each(|tensor| recycler.release(tensor));
        self.views.clear();
        self.sizes.clear();
        self.texts.clear();
    }

    /// Nothing is kept of an input or a weight, which the caller might free or overwrite.
    pub fn fill(&mut self, tensors: Vec<Tensor>) -> Result<()> {
        self.tensors = tensors;
        for tensor in &mut self.tensors {
            ensure!(
                !tensor.dtype().holds_objects(),
                Unimplemented,
                "a {} output has no form in C",
                tensor.dtype()
            );
            if !tensor.is_writable() {
                *tensor = tensor.duplicate()?;
            }
            self.sizes.extend(tensor.shape().iter().map(|&size| size as i64));
            if tensor.dtype() == DType::String {
                self.texts
                    .extend(tensor.strings()?.map(|bytes| Text { data: bytes.as_ptr(), size: bytes.len() }));
            }
        }
        // The lists are complete, so they no longer move.
        let (mut sizes, mut texts) = (0, 0);
        for tensor in &mut self.tensors {
            let (dtype, rank) = (tensor.dtype(), tensor.rank());
            let data = if dtype == DType::String {
                self.texts[texts..].as_ptr().cast()
            } else {
                tensor.bytes_mut().as_mut_ptr().cast_const().cast()
            };
            self.views.push(View { dtype: dtype as i32, rank, shape: self.sizes[sizes..].as_ptr(), data });
            (sizes, texts) = (sizes + rank, texts + if dtype == DType::String { tensor.len() } else { 0 });
        }
        Ok(())
    }
}
