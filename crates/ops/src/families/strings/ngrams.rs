//! Runs of neighbouring tokens.

use std::iter::repeat_n;

use runtime::Kernel;
use tensor::{DType, Result, StringsBuilder, Tensor, ensure};

use super::column::{Text, offsets_tensor, row_splits};
use super::join::join;
use crate::{Bind, Fact, Primitive};

/// The widest n-gram and the widest padding.
const MAX_WIDTH: i64 = 1 << 16;

op! {
    primitive tf.StringNGrams(data: string, data_splits: Tsplits) -> (ngrams: string, ngrams_splits: Tsplits);
    attrs {
        separator: Text,
        ngram_widths: Vec<i64>,
        left_pad: Text,
        right_pad: Text,
        /// Negative for as much as an n-gram can hold.
        pad_width: i64,
        preserve_short_sequences: bool,
    }
}

impl StringNGrams {
    /// Adds the n-grams of a row that has `padding` pads on either side.
    fn add(&self, row: &[&[u8]], width: usize, padding: usize, out: &mut StringsBuilder) -> Result<()> {
        for start in 0..(row.len() + 2 * padding + 1).saturating_sub(width) {
            let tokens = &row[start.saturating_sub(padding)..(start + width - padding).min(row.len())];
            let left = padding.saturating_sub(start);
            let right = repeat_n(&*self.right_pad, width - left - tokens.len());
            let parts = repeat_n(&*self.left_pad, left).chain(tokens.iter().copied()).chain(right);
            join(parts, &self.separator, &mut out.text)?;
            out.end_string();
            out.check_size()?;
        }
        Ok(())
    }

    fn add_row(&self, row: &[&[u8]], out: &mut StringsBuilder) -> Result<()> {
        let (before, padding) = (out.count(), usize::try_from(self.pad_width));
        for width in self.ngram_widths.iter().map(|&width| width as usize) {
            self.add(row, width, padding.unwrap_or(usize::MAX).min(width - 1), out)?;
        }
        if self.preserve_short_sequences && out.count() == before && !row.is_empty() {
            let padding = self.pad_width;
            ensure!((0..=MAX_WIDTH).contains(&padding), "a short sequence cannot have {padding} pads");
            self.add(row, row.len() + 2 * padding as usize, padding as usize, out)?;
        }
        Ok(())
    }
}

impl Primitive for StringNGrams {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[1].shape.clone_from(&operands[1].shape);
        results[0].set_rank(operands[0].rank().filter(|&rank| rank == 1)?)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let widths = &self.ngram_widths;
            ensure!(
                widths.iter().all(|width| (1..=MAX_WIDTH).contains(width)),
                "ngram_widths must be in [1, {MAX_WIDTH}], got {widths:?}"
            );
            let (data, splits) = (frame.input(0), frame.input(1));
            let rows = if splits.is_empty() { Vec::new() } else { row_splits(splits, data.len())? };
            if data.is_empty() || splits.is_empty() {
                return frame.finish_all([Tensor::zeros(DType::String, data.shape())?, splits.clone()]);
            }
            let tokens = Vec::from_iter(data.strings()?);
            let (mut out, mut ends) = (StringsBuilder::default(), vec![0]);
            for bounds in rows.windows(2) {
                self.add_row(&tokens[bounds[0]..bounds[1]], &mut out)?;
                ends.push(out.count());
            }
            let (count, ends) =
                (out.count(), offsets_tensor(splits.dtype(), &ends)?.reshape(splits.shape())?);
            frame.finish_all([out.finish(&[count])?, ends])
        }))
    }
}
