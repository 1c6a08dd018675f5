//! WordPiece: a word is the longest pieces of a vocabulary that spell it, from the left.

use std::ops::Range;

use runtime::Kernel;
use tensor::{DType, Result, bail};

use super::tokens::{Tokenized, Tokens, vectors};
use crate::families::state::tables::{Table, Vocabulary};
use crate::families::strings::column::{Text, offsets_tensor};
use crate::families::strings::encodings::characters;
use crate::{Bind, Fact, Primitive};

/// Where each piece of a word lies, and its number. `None` is a character that is in no piece.
pub type Pieces = Vec<(Range<usize>, Option<u32>)>;

/// Cuts a word into the pieces that `longest` finds at an offset, given as their length and number.
#[inline]
pub fn cut(
    length: usize,
    pieces: &mut Pieces,
    mut longest: impl FnMut(usize) -> Option<(usize, Option<u32>)>,
) -> Option<()> {
    pieces.clear();
    let mut start = 0;
    while start < length {
        let (length, id) = longest(start)?;
        pieces.push((start..start + length, id));
        start += length;
    }
    Some(())
}

op! {
    /// The vocabulary is the keys of the table whose values are not -1.
    primitive tf.WordpieceTokenizeWithOffsets(input_values: string, vocab_lookup_table: resource)
        -> (output_values: string, output_row_lengths: int64, start_values: int64, limit_values: int64);
    attrs {
        suffix_indicator: Text,
        max_bytes_per_word: usize,
        max_chars_per_token: i64 = 0,
        use_unknown_token: bool,
        unknown_token: Text,
        split_unknown_characters: bool = false,
        output_row_partition_type: String = "row_lengths".into(),
    }
    effects: Read;
}

#[derive(Default)]
struct Scratch {
    pieces: Pieces,
    key: Vec<u8>,
    ends: Vec<usize>,
}

impl WordpieceTokenizeWithOffsets {
    fn prefix(&self, start: usize) -> &[u8] {
        if start > 0 { &self.suffix_indicator } else { b"" }
    }

    fn tokenize(&self, word: &[u8], contains: Vocabulary, scratch: &mut Scratch, tokens: &mut Tokens) {
        let unknown = |text| if self.use_unknown_token { &*self.unknown_token } else { text };
        if word.len() > self.max_bytes_per_word {
            // As in tensorflow-text, this token ends where its own text does.
            return tokens.push([unknown(word)], 0, 0..unknown(word).len());
        }
        let Scratch { pieces, key, ends } = scratch;
        let most = if self.max_chars_per_token > 0 { self.max_chars_per_token as usize } else { usize::MAX };
        ends.clear();
        if word.is_ascii() {
            ends.extend(1..=word.len());
        } else {
            ends.extend(characters(word).skip(1).map(|(start, _)| start).chain([word.len()]));
        }
        let is_cut = cut(word.len(), pieces, |start| {
            let (prefix, ends) = (self.prefix(start), &ends[ends.partition_point(|&end| end <= start)..]);
            key.clear();
            key.extend_from_slice(prefix);
            key.extend_from_slice(&word[start..]);
            let mut lengths = ends.iter().take(most).rev().map(|end| end - start);
            match lengths.find(|length| contains(&key[..prefix.len() + length])) {
                Some(length) => Some((length, Some(0))),
                None => self.split_unknown_characters.then(|| (ends[0] - start, None)),
            }
        });
        if is_cut.is_none() {
            return tokens.push([unknown(word)], 0, 0..word.len());
        }
        for (place, id) in pieces.drain(..) {
            let text = &word[place.clone()];
            tokens.push([self.prefix(place.start), id.map_or(unknown(text), |_| text)], 0, place);
        }
    }
}

impl Primitive for WordpieceTokenizeWithOffsets {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        vectors(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let gives_lengths = match &*self.output_row_partition_type {
            "row_lengths" => true,
            "row_splits" => false,
            other => bail!("output_row_partition_type must be row_lengths or row_splits, got {other:?}"),
        };
        Ok(Kernel::new(move |frame| {
            let tokens = frame.input(1).object::<Table>()?.with_vocabulary(|contains| {
                Tokenized::new(frame, frame.input(0), 8, |word, scratch, tokens| {
                    self.tokenize(word, contains, scratch, tokens);
                    Ok(())
                })
            })?;
            let [mut rows, starts, ends] = tokens.places(DType::I64, DType::I64)?;
            if gives_lengths {
                let lengths = Vec::from_iter(tokens.splits.windows(2).map(|row| row[1] - row[0]));
                rows = offsets_tensor(DType::I64, &lengths)?;
            }
            frame.finish_all([tokens.texts, rows, starts, ends])
        }))
    }
}
