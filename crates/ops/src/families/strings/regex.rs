//! Matching and replacing with regular expressions.

use std::ops::Range;

use ::regex::bytes::Regex;
use runtime::Kernel;
use tensor::{Bool, Result, Tensor};

use super::column::{Text, append, build, map_values, nanos, same_shape, scalar_string};
use super::re2::{Anchor, Cache};
use crate::{Bind, Fact, Primitive};

op! {
    primitive tf.RegexFullMatch(input: string, pattern: string) -> (output: bool);
}

impl Primitive for RegexFullMatch {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let cache = Cache::default();
        Ok(Kernel::new(move |frame| {
            let regex = cache.get(scalar_string(frame.input(1), "pattern")?, Anchor::Whole)?;
            frame.finish(map_values(frame, 20, |string| Bool::from(regex.is_match(string)))?)
        }))
    }
}

enum Piece<'a> {
    Literal(&'a [u8]),
    Group(usize),
}

/// What a match is replaced with: text in which `\0` to `\9` stand for groups.
struct Rewrite<'a> {
    pieces: Vec<Piece<'a>>,
    last_group: usize,
    /// After an unknown escape, RE2 drops the rest of the text.
    is_whole: bool,
}

impl<'a> Rewrite<'a> {
    fn parse(mut rest: &'a [u8]) -> Self {
        let mut rewrite = Self { pieces: Vec::new(), last_group: 0, is_whole: true };
        while !rest.is_empty() {
            let (piece, length) = match rest {
                [b'\\', digit @ b'0'..=b'9', ..] => (Piece::Group(usize::from(digit - b'0')), 2),
                [b'\\', b'\\', ..] => (Piece::Literal(b"\\"), 2),
                [b'\\', ..] => {
                    rewrite.is_whole = false;
                    (Piece::Literal(b""), 1)
                }
                _ => {
                    let length = memchr::memchr(b'\\', rest).unwrap_or(rest.len());
                    (Piece::Literal(&rest[..length]), length)
                }
            };
            if let Piece::Group(group) = piece {
                rewrite.last_group = rewrite.last_group.max(group);
            }
            rewrite.pieces.extend(rewrite.is_whole.then_some(piece));
            rest = &rest[length..];
        }
        rewrite
    }
}

fn replace(regex: &Regex, rewrite: &Rewrite, all: bool, string: &[u8], text: &mut Vec<u8>) -> Result<()> {
    let mut groups = (rewrite.last_group > 0).then(|| regex.capture_locations());
    let (mut at, mut last_end) = (0, None);
    while at <= string.len() {
        let found = match &mut groups {
            Some(groups) => regex.captures_read_at(groups, string, at),
            None => regex.find_at(string, at),
        };
        let Some(Range { start, end }) = found.map(|found| found.range()) else { break };
        append(text, &string[at..start])?;
        if start == end && last_end == Some(end) {
            // No empty match counts where the last match ended.
            let next = &string[at..string.len().min(at + 4)];
            let character = next.utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
            let length = character.map_or(1, char::len_utf8);
            text.extend(next.iter().take(length));
            at += length;
            continue;
        }
        for piece in &rewrite.pieces {
            let piece = match *piece {
                Piece::Literal(literal) => literal,
                Piece::Group(0) => &string[start..end],
                Piece::Group(group) => {
                    let (start, end) = groups.as_ref().and_then(|groups| groups.get(group)).unwrap_or((0, 0));
                    &string[start..end]
                }
            };
            append(text, piece)?;
        }
        (at, last_end) = (end, Some(end));
        if !all {
            break;
        }
    }
    append(text, string.get(at..).unwrap_or_default())
}

/// Drops each byte of a class, or puts another in its place, without a branch.
fn replace_bytes(class: &[bool; 256], new: Option<u8>, string: &[u8], text: &mut Vec<u8>) {
    let mut end = text.len();
    text.resize(end + string.len(), 0);
    let out = &mut text[..];
    for &byte in string {
        let matches = class[usize::from(byte)];
        out[end] = std::hint::select_unpredictable(matches, new.unwrap_or(0), byte);
        end += usize::from(!matches | new.is_some());
    }
    text.truncate(end);
}

op! {
    primitive tf.RegexReplace(input: string, pattern: string, rewrite: string) -> (output: string);
    attrs { replace_global: bool = true }
}

impl Primitive for RegexReplace {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let (cache, all) = (Cache::default(), self.replace_global);
        Ok(Kernel::new(move |frame| {
            let regex = cache.get(scalar_string(frame.input(1), "pattern")?, Anchor::Anywhere)?;
            let (input, rewrite) =
                (frame.input(0), Rewrite::parse(scalar_string(frame.input(2), "rewrite")?));
            // RE2 reports these as a failure to match, which TensorFlow takes as such.
            if rewrite.last_group >= regex.captures_len() || !(all || rewrite.is_whole) {
                return frame.finish(input.clone());
            }
            let strings = input.indexed_strings()?;
            let class = regex.byte_class.as_ref().filter(|_| all);
            frame.finish(build(frame, input.shape(), nanos(input, 20, 2)?, |index, text| {
                match (class, &rewrite.pieces[..]) {
                    (Some(class), []) => replace_bytes(class, None, strings.get(index), text),
                    (Some(class), [Piece::Literal([byte])]) => {
                        replace_bytes(class, Some(*byte), strings.get(index), text);
                    }
                    _ => replace(&regex, &rewrite, all, strings.get(index), text)?,
                }
                Ok(())
            })?)
        }))
    }
}

formulas! {
    StaticRegexFullMatch(input: string) -> (output: bool) attrs { pattern: Text } = |op, b| {
        let pattern = b.constant(Tensor::from_strings(&[], [&*op.pattern])?);
        b.op(RegexFullMatch {}, &[input, pattern])
    };
    StaticRegexReplace(input: string) -> (output: string)
        attrs { pattern: Text, rewrite: Text, replace_global: bool = true } = |op, b| {
        let pattern = b.constant(Tensor::from_strings(&[], [&*op.pattern])?);
        let rewrite = b.constant(Tensor::from_strings(&[], [&*op.rewrite])?);
        b.op(RegexReplace { replace_global: op.replace_global }, &[input, pattern, rewrite])
    };
}
