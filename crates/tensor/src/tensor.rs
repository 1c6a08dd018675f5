use std::fmt;
use std::hash::{Hash, Hasher};

use triomphe::Arc;

use crate::buffer::Buffer;
use crate::payload::Payload;
use crate::{DType, Element, Result, Shape, bail, dispatch, element_count, ensure};

/// The largest tensor, 64 GiB.
pub const MAX_TENSOR_BYTES: usize = 1 << 36;

/// Scalars and shape vectors of up to this size live in the tensor itself, off the heap.
pub(crate) const INLINE_BYTES: usize = 32;

/// A dense, row-major array. Clones, reshapes and contiguous slices share its memory.
///
/// Equality compares bits, so a NaN equals itself and `0.0` differs from `-0.0`.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Shape,
    len: usize,
    pub(crate) data: Data,
    pub(crate) payload: Option<Arc<Payload>>,
}

#[derive(Clone)]
pub(crate) enum Data {
    Inline([u64; INLINE_BYTES / 8]),
    Shared { buffer: Arc<Buffer>, offset: usize },
}

impl Data {
    #[inline]
    pub fn whole(buffer: Arc<Buffer>) -> Self {
        Self::Shared { offset: buffer.start(), buffer }
    }
}

impl Tensor {
    /// Checks the size, and calls `allocate` with it if the data does not fit inline.
    #[inline]
    pub(crate) fn allocate(
        dtype: DType,
        shape: &[usize],
        allocate: impl FnOnce(usize) -> Result<Arc<Buffer>>,
    ) -> Result<Self> {
        let len = element_count(shape)?;
        let data = match len.saturating_mul(dtype.size()) {
            ..=INLINE_BYTES => Data::Inline(Default::default()),
            size @ ..=MAX_TENSOR_BYTES => Data::whole(allocate(size)?),
            _ => bail!(ResourceExhausted, "a {dtype} tensor of shape {shape:?} is over the limit of 64 GiB"),
        };
        Ok(Self { dtype, shape: Shape::from_slice(shape), len, data, payload: None })
    }

    /// A tensor of zeros, or of empty strings.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::allocate(dtype, shape, |size| Buffer::zeroed(size).map(Arc::new))
    }

    /// Copies `values`, which are in row-major order.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new(&[], &[value]).expect("a scalar is stored inline")
    }

    /// The bytes of a scalar that is held inline, followed by arbitrary ones.
    #[inline]
    pub fn word(&self) -> Option<u64> {
        match &self.data {
            Data::Inline(words) if self.shape.is_empty() => Some(words[0]),
            _ => None,
        }
    }

    /// Becomes the plain scalar whose bytes start `word`. This is quickest for a tensor that was one before.
    #[inline]
    pub fn set_word(&mut self, dtype: DType, word: u64) {
        match &mut self.data {
            Data::Inline(words) if self.shape.is_empty() && self.payload.is_none() => {
                (self.dtype, words[0]) = (dtype, word);
            }
            _ => {
                *self = Self {
                    dtype,
                    shape: Shape::new(),
                    len: 1,
                    data: Data::Inline([word, 0, 0, 0]),
                    payload: None,
                }
            }
        }
    }

    /// Copies elements in the machine's byte order.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        check_plain_bytes(dtype, shape, bytes)?;
        let mut tensor = Self::zeros(dtype, shape)?;
        tensor.bytes_mut().copy_from_slice(bytes);
        Ok(tensor)
    }

    /// Views the bytes of `owner`, which are never written. They are copied only if tiny or misaligned.
    pub fn from_owner(
        dtype: DType,
        shape: &[usize],
        owner: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Self> {
        if owner.as_ref().len() <= INLINE_BYTES {
            return Self::from_bytes(dtype, shape, owner.as_ref());
        }
        let buffer = Buffer::foreign(Box::new(owner));
        if !buffer.bytes().as_ptr().addr().is_multiple_of(dtype.size()) {
            return Self::from_bytes(dtype, shape, buffer.bytes());
        }
        check_plain_bytes(dtype, shape, buffer.bytes())?;
        Self::allocate(dtype, shape, |_| Ok(Arc::new(buffer)))
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let size = self.len * self.dtype.size();
        match &self.data {
            Data::Inline(words) => &bytemuck::bytes_of(words)[..size],
            Data::Shared { buffer, offset } => &buffer.bytes()[*offset..][..size],
        }
    }

    /// Whether the memory is that of an owner given to [`Self::from_owner`].
    pub fn is_borrowed(&self) -> bool {
        matches!(&self.data, Data::Shared { buffer, .. } if buffer.is_foreign())
    }

    /// Whether nothing else refers to the memory, so that it can be written.
    #[inline]
    pub fn is_writable(&self) -> bool {
        match &self.data {
            Data::Inline(_) => true,
            Data::Shared { buffer, .. } => buffer.is_unique() && !buffer.is_foreign(),
        }
    }

    /// # Panics
    /// Unless [`Self::is_writable`], which holds for every newly allocated tensor.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let size = self.len * self.dtype.size();
        match &mut self.data {
            Data::Inline(words) => &mut bytemuck::bytes_of_mut(words)[..size],
            Data::Shared { buffer, offset } => {
                let bytes = Arc::get_mut(buffer).and_then(Buffer::bytes_mut).expect("a writable tensor");
                &mut bytes[*offset..][..size]
            }
        }
    }

    /// The elements in row-major order, or an error if they are of another type.
    #[inline]
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        self.check_element(T::DTYPE)?;
        Ok(bytemuck::cast_slice(self.bytes()))
    }

    /// # Panics
    /// As [`Self::bytes_mut`].
    #[inline]
    pub fn values_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.check_element(T::DTYPE)?;
        Ok(bytemuck::cast_slice_mut(self.bytes_mut()))
    }

    #[inline]
    fn check_element(&self, element: DType) -> Result<()> {
        ensure!(self.dtype.storage() == element, "expected a tensor of {element}, got {}", self.dtype);
        Ok(())
    }

    /// The same elements in another shape.
    #[inline]
    pub fn reshape(mut self, shape: &[usize]) -> Result<Self> {
        let len = element_count(shape)?;
        ensure!(
            len == self.len,
            "cannot reshape {:?} ({} elements) to {shape:?} ({len})",
            self.shape,
            self.len
        );
        self.shape = Shape::from_slice(shape);
        Ok(self)
    }

    /// The run of elements that starts at the flat index `first`, as a view of the given shape.
    #[inline]
    pub fn subrange(mut self, first: usize, shape: &[usize]) -> Result<Self> {
        let len = element_count(shape)?;
        ensure!(
            first.saturating_add(len) <= self.len,
            "a view at {first} of {shape:?} exceeds {:?}",
            self.shape
        );
        let skipped = first * self.dtype.size();
        match &mut self.data {
            Data::Inline(words) => bytemuck::bytes_of_mut(words).copy_within(skipped.., 0),
            Data::Shared { offset, .. } => *offset += skipped,
        }
        (self.shape, self.len) = (Shape::from_slice(shape), len);
        Ok(self)
    }

    /// Takes a larger shape, with arbitrary new elements at the end, if the tensor is writable and its buffer has room.
    pub fn try_grow(&mut self, shape: &[usize]) -> bool {
        let Data::Shared { buffer, offset } = &self.data else { return false };
        let has_room = |len: &usize| *len <= (buffer.bytes().len() - offset) / self.dtype.size();
        let len = element_count(shape)
            .ok()
            .filter(|len| self.is_writable() && self.dtype.is_plain() && has_room(len));
        len.map(|len| (self.shape, self.len) = (Shape::from_slice(shape), len)).is_some()
    }

    /// A writable copy in memory of its own.
    pub fn duplicate(&self) -> Result<Self> {
        let mut copy = Self::zeros(self.dtype, &self.shape)?;
        copy.bytes_mut().copy_from_slice(self.bytes());
        copy.payload.clone_from(&self.payload);
        Ok(copy)
    }
}

fn check_plain_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<()> {
    ensure!(dtype.is_plain(), "a {dtype} tensor cannot be made from raw bytes");
    let (needed, size) = (element_count(shape)?, dtype.size());
    ensure!(
        needed.checked_mul(size) == Some(bytes.len()),
        "shape {shape:?} needs {needed} {dtype} values, but the data holds {}",
        bytes.len() as f64 / size as f64
    );
    Ok(())
}

/// An empty vector, which owns no memory.
impl Default for Tensor {
    #[inline]
    fn default() -> Self {
        let shape = Shape::from_buf_and_len([0; 5], 1);
        Self { dtype: DType::F32, shape, len: 0, data: Data::Inline(Default::default()), payload: None }
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        if self.dtype != other.dtype || self.shape != other.shape {
            return false;
        }
        let address =
            |object: Option<&crate::Object>| object.map(|object| std::sync::Arc::as_ptr(object).addr());
        match self.dtype {
            DType::String => self.strings().into_iter().flatten().eq(other.strings().into_iter().flatten()),
            dtype if dtype.holds_objects() => {
                let [ours, theirs] =
                    [self, other].map(|tensor| tensor.objects().into_iter().flatten().map(address));
                ours.eq(theirs)
            }
            _ => std::ptr::eq(self.bytes(), other.bytes()) || self.bytes() == other.bytes(),
        }
    }
}

impl Eq for Tensor {}

/// Reads only the ends of a large tensor, so that hashing weights takes constant time.
impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        const SAMPLE: usize = 128;
        (self.dtype, &self.shape).hash(state);
        if self.dtype == DType::String {
            self.strings().into_iter().flatten().take(SAMPLE).for_each(|string| string.hash(state));
        } else if self.dtype.is_plain() {
            let bytes = self.bytes();
            let sample = bytes.len().min(SAMPLE);
            (&bytes[..sample], &bytes[bytes.len() - sample..]).hash(state);
        }
    }
}

/// The type, the shape and the first few elements.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 16;
        let shown: Vec<String> = match self.strings() {
            Ok(strings) => {
                strings.take(SHOWN).map(|string| format!("\"{}\"", string.escape_ascii())).collect()
            }
            Err(_) => dispatch!(self.dtype.storage(), elements,
                T => self.values::<T>().into_iter().flatten().take(SHOWN).map(T::to_string).collect(),
                _ => Vec::new()),
        };
        let rest = if self.len > shown.len() { ", ..." } else { "" };
        write!(f, "{}{:?} [{}{rest}]", self.dtype, self.shape, shown.join(", "))
    }
}
