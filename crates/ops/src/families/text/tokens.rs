//! What every tokenizer gives: rows of tokens, each with a text, a number and a place in its string.

use std::ops::Range;

use runtime::Frame;
use tensor::{DType, Result, StringsBuilder, Tensor};

use crate::Fact;
use crate::families::strings::column::{in_parts, nanos, offsets_tensor};
use crate::framework::layout;

/// The tokens of the strings that one thread has taken.
#[derive(Default)]
pub struct Tokens {
    texts: StringsBuilder,
    ids: Vec<i64>,
    starts: Vec<usize>,
    ends: Vec<usize>,
}

impl Tokens {
    /// Adds a token whose text is `parts`, joined.
    #[inline]
    pub fn push<const N: usize>(&mut self, parts: [&[u8]; N], id: u32, place: Range<usize>) {
        parts.into_iter().for_each(|part| self.texts.text.extend_from_slice(part));
        self.texts.end_string();
        self.ids.push(id.into());
        self.starts.push(place.start);
        self.ends.push(place.end);
    }
}

pub struct Tokenized {
    pub texts: Tensor,
    pub ids: Vec<i64>,
    starts: Vec<usize>,
    ends: Vec<usize>,
    pub splits: Vec<usize>,
}

impl Tokenized {
    /// Calls `tokenize` with each string of `input`, and with scratch memory that lasts between them.
    pub fn new<S: Default>(
        frame: &Frame,
        input: &Tensor,
        nanos_per_byte: usize,
        tokenize: impl Fn(&[u8], &mut S, &mut Tokens) -> Result<()> + Sync,
    ) -> Result<Self> {
        let strings = input.indexed_strings()?;
        let parts = in_parts(frame.threads, input.len(), nanos(input, 10, nanos_per_byte)?, |rows| {
            let (mut scratch, mut tokens, mut splits) = (S::default(), Tokens::default(), Vec::new());
            for row in rows {
                tokenize(strings.get(row), &mut scratch, &mut tokens)?;
                tokens.texts.check_size()?;
                splits.push(tokens.ids.len());
            }
            let Tokens { texts, ids, starts, ends } = tokens;
            Ok(Self { texts: texts.finish(&[ids.len()])?, ids, starts, ends, splits })
        })?;
        let (mut ids, mut starts, mut ends, mut splits) = (Vec::new(), Vec::new(), Vec::new(), vec![0]);
        for part in &parts {
            splits.extend(part.splits.iter().map(|end| ids.len() + end));
            ids.extend(&part.ids);
            starts.extend(&part.starts);
            ends.extend(&part.ends);
        }
        let texts = match &parts[..] {
            [only] => only.texts.clone(),
            _ => layout::join(frame, &Vec::from_iter(parts.iter().map(|part| &part.texts)), 0, &[ids.len()])?,
        };
        Ok(Self { texts, ids, starts, ends, splits })
    }

    /// The row splits, and the offsets at which tokens start and end.
    pub fn places(&self, splits: DType, offsets: DType) -> Result<[Tensor; 3]> {
        let [starts, ends] = [&self.starts, &self.ends].map(|places| offsets_tensor(offsets, places));
        Ok([offsets_tensor(splits, &self.splits)?, starts?, ends?])
    }
}

/// The shape rule of an op all of whose results are vectors.
pub fn vectors(results: &mut [Fact]) -> Option<()> {
    results.iter_mut().try_for_each(|result| result.set_rank(1))
}
