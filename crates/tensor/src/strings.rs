//! String tensors. Each element is a span of one shared text, so ops that only move elements treat strings
//! as eight-byte values and copy no text.

use bytemuck::{Pod, Zeroable};
use triomphe::Arc;

use crate::{DType, Result, Tensor, element_count, ensure};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Span {
    start: u32,
    end: u32,
}

impl Tensor {
    /// Copies byte strings, which are in row-major order. They may total 4 GiB.
    pub fn from_strings<S: AsRef<[u8]>>(
        shape: &[usize],
        strings: impl IntoIterator<Item = S>,
    ) -> Result<Self> {
        let (mut text, mut spans) = (Vec::new(), Vec::new());
        for string in strings {
            let (start, end) = (text.len(), text.len() + string.as_ref().len());
            ensure!(
                u32::try_from(end).is_ok(),
                ResourceExhausted,
                "a tensor's strings are over 4 GiB in all"
            );
            text.extend_from_slice(string.as_ref());
            spans.push(Span { start: start as u32, end: end as u32 });
        }
        let needed = element_count(shape)?;
        ensure!(needed == spans.len(), "shape {shape:?} needs {needed} strings, got {}", spans.len());
        let mut tensor = Self::zeros(DType::String, shape)?;
        tensor.bytes_mut().copy_from_slice(bytemuck::cast_slice(&spans));
        tensor.text = Some(Arc::new(text));
        Ok(tensor)
    }

    /// The strings in row-major order, or an error if the elements are of another type.
    pub fn strings(&self) -> Result<impl ExactSizeIterator<Item = &[u8]> + Clone> {
        ensure!(self.dtype() == DType::String, "expected a tensor of string, got {}", self.dtype());
        let text = self.text.as_ref().map_or(&[][..], |text| text);
        let spans: &[Span] = bytemuck::cast_slice(self.bytes());
        Ok(spans.iter().map(move |span| &text[span.start as usize..span.end as usize]))
    }

    /// Copies string tensors into one text, so that elements can be moved from all of them into one result.
    pub fn with_common_text(tensors: &[&Self]) -> Result<Vec<Self>> {
        let strings = tensors.iter().map(|tensor| tensor.strings()).collect::<Result<Vec<_>>>()?;
        let total = strings.iter().map(ExactSizeIterator::len).sum();
        let all = Self::from_strings(&[total], strings.into_iter().flatten())?;
        let mut end = 0;
        let views = tensors.iter().map(|tensor| {
            end += tensor.len();
            all.clone().subrange(end - tensor.len(), tensor.shape())
        });
        views.collect()
    }
}
