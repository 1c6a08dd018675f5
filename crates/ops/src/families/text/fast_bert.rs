//! BERT's normalizer and WordPiece, from models that hold their tables as tries in a FlatBuffer.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;
use runtime::Kernel;
use tensor::{DType, Result, Tensor, ensure, error};

use super::flatbuffer::Table;
use super::tokens::{Tokenized, Tokens, vectors};
use super::trie::Trie;
use super::wordpiece::{Pieces, cut};
use crate::families::strings::column::{build, nanos, offsets_tensor, row_splits};
use crate::families::strings::encodings::characters;
use crate::{Bind, Fact, Primitive};

/// What each character is replaced with.
#[derive(Clone, Copy)]
struct Replacements<'a> {
    trie: Trie<'a>,
    /// A trie cannot hold the zero byte.
    of_zero: u32,
    pool: &'a [u8],
}

impl<'a> Replacements<'a> {
    fn read(model: &'a Tensor) -> Result<Self> {
        let table = Table::root(model.bytes())?;
        Ok(Self { trie: Trie::new(table.bytes(1, 4)), of_zero: table.number(2), pool: table.bytes(3, 1) })
    }

    /// Calls `emit` with each part of the result, the offset of its source, and whether it is that source.
    fn apply(self, string: &[u8], mut emit: impl FnMut(&[u8], usize, bool)) {
        const CHANGES: u32 = 1 << 30;
        let (mut copied, mut at) = (0, 0);
        while at < string.len() {
            let found = match string[at] {
                0 => Some((1, self.of_zero)),
                _ => self.trie.prefixes(Trie::ROOT, &string[at..]).next(),
            };
            let (length, entry) = found.unwrap_or((1, 0));
            if entry & CHANGES != 0 {
                let (start, size) = (((entry & (CHANGES - 1)) >> 6) as usize, entry as usize & 63);
                emit(&string[copied..at], copied, true);
                emit(self.pool.get(start..start + size).unwrap_or_default(), at, false);
                copied = at + length;
            }
            at += length;
        }
        emit(&string[copied..], copied, true);
    }
}

op! {
    /// The offsets are those of the source of each byte, and then of the end.
    primitive tf.FastBertNormalize(input_values: string, fast_bert_normalizer_model: uint8)
        -> (output_values: string, output_offsets: int64, output_row_splits: int64);
    attrs { get_offsets: bool = false }
}

impl Primitive for FastBertNormalize {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        vectors(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let (input, replacements) = (frame.input(0), Replacements::read(frame.input(1))?);
            let strings = input.indexed_strings()?;
            let out = build(frame, &[input.len()], nanos(input, 0, 3)?, |index, text| {
                replacements.apply(strings.get(index), |part, _, _| text.extend_from_slice(part));
                Ok(())
            })?;
            let (mut offsets, mut splits) = (Vec::new(), vec![0]);
            for string in input.strings()? {
                if self.get_offsets {
                    replacements.apply(string, |part, source, is_copy| {
                        offsets.extend((0..part.len()).map(|at| source + if is_copy { at } else { 0 }));
                    });
                    offsets.push(string.len());
                }
                splits.push(offsets.len());
            }
            frame.finish_all([
                out,
                offsets_tensor(DType::I64, &offsets)?,
                offsets_tensor(DType::I64, &splits)?,
            ])
        }))
    }
}

/// Whether BERT makes a word of a character: punctuation, ASCII symbols and Chinese characters.
fn stands_alone(character: char) -> bool {
    static PUNCTUATION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\pP").expect("the pattern is valid"));
    match u32::from(character) {
        ..0x80 => character.is_ascii_punctuation(),
        0x3400..=0x4DBF | 0x4E00..=0x9FFF | 0xF900..=0xFAFF => true,
        0x20000..=0x2A6DF | 0x2A700..=0x2CEAF | 0x2F800..=0x2FA1F => true,
        _ => PUNCTUATION.is_match(character.encode_utf8(&mut [0; 4]).as_bytes()),
    }
}

/// The model also has failure links, which bound the work for each byte. Words are too short to need them.
struct Wordpiece<'a> {
    table: Table<'a>,
    trie: Trie<'a>,
    suffix_root: u32,
    max_bytes: usize,
    suffix_indicator: &'a [u8],
    unknown: &'a [u8],
    unknown_id: u32,
    splits_words: bool,
}

impl<'a> Wordpiece<'a> {
    fn read(model: &'a Tensor) -> Result<Self> {
        let table = Table::root(model.bytes())?;
        ensure!(!table.bytes(0, 4).is_empty(), "the model has no vocabulary");
        Ok(Self {
            table,
            trie: Trie::new(table.bytes(0, 4)),
            suffix_root: table.number(3),
            max_bytes: table.number(4) as usize,
            suffix_indicator: table.bytes(5, 1),
            unknown: table.bytes(6, 1),
            unknown_id: table.number(7),
            splits_words: table.flag(10),
        })
    }

    fn tokenize_word(&self, string: &[u8], place: Range<usize>, pieces: &mut Pieces, tokens: &mut Tokens) {
        let word = &string[place.clone()];
        let longest = |start: usize| {
            let root = if start == 0 { Trie::ROOT } else { self.suffix_root };
            let (length, entry) = self.trie.longest_prefix(root, &word[start..])?;
            Some((length, Some((entry >> 8) & 0x3F_FFFF)))
        };
        if word.len() > self.max_bytes || cut(word.len(), pieces, longest).is_none() {
            return tokens.push([self.unknown], self.unknown_id, place);
        }
        for (Range { start, end }, id) in pieces.drain(..) {
            let id = id.unwrap_or(self.unknown_id);
            let prefix = if start > 0 { self.suffix_indicator } else { b"" };
            let text = if id == self.unknown_id { self.unknown } else { &word[start..end] };
            tokens.push([prefix, text], id, place.start + start..place.start + end);
        }
    }

    fn tokenize(&self, string: &[u8], pieces: &mut Pieces, tokens: &mut Tokens) {
        let mut start = 0;
        if self.splits_words {
            for (at, character) in characters(string) {
                let Some(mark) = character.filter(|&c| c.is_whitespace() || stands_alone(c)) else {
                    continue;
                };
                self.tokenize_word(string, start..at, pieces, tokens);
                start = at + mark.len_utf8();
                if !mark.is_whitespace() {
                    self.tokenize_word(string, at..start, pieces, tokens);
                }
            }
        }
        self.tokenize_word(string, start..string.len(), pieces, tokens);
    }

    fn detokenize(&self, ids: &[i32], text: &mut Vec<u8>) -> Result<()> {
        ensure!(
            self.table.flag(11),
            FailedPrecondition,
            "the model was built without support_detokenization"
        );
        for (at, &id) in ids.iter().enumerate() {
            let index = id as u32 as usize;
            let piece = self.table.string_at(12, index).zip(self.table.bytes(13, 1).get(index));
            let (piece, &is_suffix) = piece.ok_or_else(|| error!(OutOfRange, "there is no piece {id}"))?;
            text.extend_from_slice(match (at, is_suffix) {
                (0, 1..) => self.suffix_indicator,
                (1.., 0) => b" ",
                _ => b"",
            });
            text.extend_from_slice(piece);
        }
        Ok(())
    }
}

op! {
    primitive tf.FastWordpieceTokenizeWithOffsets(input_values: string, wp_model: uint8) -> (
        output_subwords: string, output_ids: int64, output_row_splits: int64, start_values: int64,
        end_values: int64,
    );
}

impl Primitive for FastWordpieceTokenizeWithOffsets {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        vectors(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let model = Wordpiece::read(frame.input(1))?;
            let tokens = Tokenized::new(frame, frame.input(0), 8, |string, pieces, tokens| {
                model.tokenize(string, pieces, tokens);
                Ok(())
            })?;
            let (ids, places) =
                (Tensor::new(&[tokens.ids.len()], &tokens.ids)?, tokens.places(DType::I64, DType::I64)?);
            frame.finish_all([tokens.texts, ids].into_iter().chain(places))
        }))
    }
}

op! {
    primitive TFText.FastWordpieceDetokenize(input_values: int32, input_row_splits: int64, wp_model: uint8)
        -> (output_words: string);
}

impl Primitive for FastWordpieceDetokenize {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        vectors(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let (ids, model) = (frame.input(0).values::<i32>()?, Wordpiece::read(frame.input(2))?);
            let splits = row_splits(frame.input(1), ids.len())?;
            frame.finish(build(frame, &[splits.len() - 1], 10 * ids.len(), |row, text| {
                model.detokenize(&ids[splits[row]..splits[row + 1]], text)
            })?)
        }))
    }
}
