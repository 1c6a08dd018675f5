//! String tensors. Each element is a span of one shared text.

use bytemuck::{Pod, Zeroable};
use triomphe::Arc;

use crate::buffer::MIN_COUNTED;
use crate::memory::Reservation;
use crate::payload::Payload;
use crate::{DType, Result, Tensor, element_count, ensure};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Span {
    start: u32,
    end: u32,
}

/// Collects the elements of a string tensor, with no allocation for each.
#[derive(Default)]
pub struct StringsBuilder {
    /// What is appended here belongs to the next element, until [`Self::end_string`].
    pub text: Vec<u8>,
    spans: Vec<Span>,
    /// Twice [`Self::bytes`] as they were last checked, which covers the next growth of both vectors.
    room: Reservation,
}

impl StringsBuilder {
    #[inline]
    pub fn push(&mut self, string: &[u8]) {
        self.text.extend_from_slice(string);
        self.end_string();
    }

    #[inline]
    pub fn end_string(&mut self) {
        let start = self.spans.last().map_or(0, |span| span.end);
        self.spans.push(Span { start, end: self.text.len() as u32 });
    }

    /// The number of strings so far.
    #[inline]
    pub fn count(&self) -> usize {
        self.spans.len()
    }

    /// Refuses a text of over 4 GiB, or one that memory cannot take again. A kernel whose output can dwarf its input asks as it goes.
    #[inline]
    pub fn check_size(&mut self) -> Result<()> {
        if self.bytes() > self.room.bytes() / 2 + MIN_COUNTED { self.check_growth() } else { Ok(()) }
    }

    /// What the strings take, with their spans.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.spans[..])
    }

    #[cold]
    fn check_growth(&mut self) -> Result<()> {
        ensure!(
            u32::try_from(self.text.len()).is_ok(),
            ResourceExhausted,
            "a tensor's strings are over 4 GiB in all"
        );
        self.room.grow((2 * self.bytes()).saturating_sub(self.room.bytes()))
    }

    pub fn finish(mut self, shape: &[usize]) -> Result<Tensor> {
        if self.bytes() > MIN_COUNTED {
            self.check_growth()?;
        }
        let needed = element_count(shape)?;
        ensure!(needed == self.count(), "shape {shape:?} needs {needed} strings, got {}", self.count());
        let mut tensor = Tensor::zeros(DType::String, shape)?;
        tensor.bytes_mut().copy_from_slice(bytemuck::cast_slice(&self.spans));
        if self.room.bytes() > self.text.capacity() {
            self.room.shrink(self.room.bytes() - self.text.capacity());
        }
        tensor.payload = Some(Arc::new(Payload::Text { text: self.text, _room: self.room }));
        Ok(tensor)
    }
}

/// The elements of a string tensor, by flat index.
#[derive(Clone, Copy)]
pub struct Strings<'a> {
    text: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Strings<'a> {
    #[inline]
    pub fn get(self, index: usize) -> &'a [u8] {
        let span = self.spans[index];
        &self.text[span.start as usize..span.end as usize]
    }
}

impl Tensor {
    /// Copies byte strings, which are in row-major order. They may total 4 GiB.
    pub fn from_strings<S: AsRef<[u8]>>(
        shape: &[usize],
        strings: impl IntoIterator<Item = S>,
    ) -> Result<Self> {
        let mut builder = StringsBuilder::default();
        for string in strings {
            builder.push(string.as_ref());
            builder.check_size()?;
        }
        builder.finish(shape)
    }

    /// A string tensor of `pieces`, which must be parts of this one's strings. No text is copied.
    pub fn substrings<'a>(&'a self, shape: &[usize], pieces: &[&'a [u8]]) -> Result<Self> {
        let text = self.indexed_strings()?.text;
        ensure!(
            element_count(shape)? == pieces.len(),
            "shape {shape:?} cannot hold {} strings",
            pieces.len()
        );
        let mut tensor = Self::zeros(DType::String, shape)?;
        let spans: &mut [Span] = bytemuck::cast_slice_mut(tensor.bytes_mut());
        for (span, piece) in spans.iter_mut().zip(pieces).filter(|(_, piece)| !piece.is_empty()) {
            let start = piece.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
            ensure!(start < text.len(), Internal, "a substring lies outside its tensor");
            *span = Span { start: start as u32, end: (start + piece.len()) as u32 };
        }
        tensor.payload.clone_from(&self.payload);
        Ok(tensor)
    }

    /// The strings in row-major order, or an error if the elements are of another type.
    #[inline]
    pub fn strings(&self) -> Result<impl ExactSizeIterator<Item = &[u8]> + Clone> {
        let strings = self.indexed_strings()?;
        Ok((0..self.len()).map(move |index| strings.get(index)))
    }

    #[inline]
    pub fn indexed_strings(&self) -> Result<Strings<'_>> {
        ensure!(self.dtype() == DType::String, "expected a tensor of string, got {}", self.dtype());
        let text = match self.payload.as_deref() {
            Some(Payload::Text { text, .. }) if !text.is_empty() => &text[..],
            // At an address that is not mapped, `memcmp` of no bytes takes 200 ns with AVX-512.
            _ => &b" "[..0],
        };
        Ok(Strings { text, spans: bytemuck::cast_slice(self.bytes()) })
    }
}
