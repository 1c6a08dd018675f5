//! Tokenizers that need no vocabulary: they split at spaces, patterns or changes of script.

use runtime::{Frame, Kernel};
use tensor::{DType, Result, Tensor, ensure};

use super::tokens::{Tokenized, vectors};
use crate::families::strings::column::{offsets_tensor, quoted, row_splits, scalar_string, until_nul};
use crate::families::strings::encodings::characters;
use crate::families::strings::re2::{Anchor, Cache};
use crate::families::strings::script::script_code;
use crate::{Bind, Fact, Primitive};

op! {
    /// The delimiter is the first group of its pattern. It is a token too if the other pattern matches it.
    primitive tf.RegexSplitWithOffsets(
        input: string, delim_regex_pattern: string, keep_delim_regex_pattern: string,
    ) -> (tokens: string, begin_offsets: int64, end_offsets: int64, row_splits: int64);
}

fn split_by_regex(frame: &Frame, [delimiters, kept]: &[Cache; 2]) -> Result<Tokenized> {
    let pattern = scalar_string(frame.input(1), "delim_regex_pattern")?;
    // The group is usually the whole pattern, and a search is much faster without groups.
    let inner = pattern.strip_prefix(b"(").and_then(|rest| rest.strip_suffix(b")"));
    let (regex, is_whole) = match inner.map(|inner| delimiters.get(inner, Anchor::Anywhere)) {
        Some(Ok(regex)) => (regex, true),
        _ => (delimiters.get(pattern, Anchor::Anywhere)?, false),
    };
    // The delimiter, and the end of the match.
    let find = |text: &[u8]| match is_whole {
        true => regex.find(text).map(|found| (found.range(), found.end())),
        false => regex.captures(text).and_then(|found| Some((found.get(1)?.range(), found.get(0)?.end()))),
    };
    let keep = scalar_string(frame.input(2), "keep_delim_regex_pattern")?;
    let keep = (!keep.is_empty()).then(|| kept.get(keep, Anchor::Whole)).transpose()?;
    Tokenized::new(frame, frame.input(0), 10, |string, (), tokens| {
        let (string, mut at) = (until_nul(string), 0);
        let mut push = |start, end| tokens.push([&string[start..end]], 0, start..end);
        while let Some((delimiter, length)) = find(&string[at..]) {
            ensure!(length > 0, "the delimiter {} matches the empty string", quoted(pattern));
            let (start, end) = (at + delimiter.start, at + delimiter.end);
            if at < start {
                push(at, start);
            }
            if keep.as_ref().is_some_and(|keep| keep.is_match(&string[start..end])) {
                push(start, end);
            }
            at += length;
        }
        if at < string.len() {
            push(at, string.len());
        }
        Ok(())
    })
}

impl Primitive for RegexSplitWithOffsets {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        vectors(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let caches = Default::default();
        Ok(Kernel::new(move |frame| {
            let tokens = split_by_regex(frame, &caches)?;
            let [splits, starts, ends] = tokens.places(DType::I64, DType::I64)?;
            frame.finish_all([tokens.texts, starts, ends, splits])
        }))
    }
}

op! {
    /// `input_config` has a bit for each code point, set for spaces.
    primitive TFText.WhitespaceTokenizeWithOffsetsV2(input_values: string, input_config: string) -> (
        output_tokens: string, output_row_splits: int64, output_start_offsets: int32,
        output_end_offsets: int32,
    );
}

impl Primitive for WhitespaceTokenizeWithOffsetsV2 {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        vectors(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let bits = scalar_string(frame.input(1), "input_config")?;
            let is_space =
                |c: &char| bits.get(*c as usize / 8).is_some_and(|byte| byte >> (*c as u8 % 8) & 1 == 1);
            let tokens = Tokenized::new(frame, frame.input(0), 2, |string, (), tokens| {
                let spaces =
                    characters(string).filter_map(|(at, c)| Some((at, c.filter(is_space)?.len_utf8())));
                let mut start = 0;
                for (at, length) in spaces.chain([(string.len(), 1)]) {
                    // As in tensorflow-text, a token ends one byte before the end of the space after it.
                    let end = at + length - 1;
                    if start < at {
                        tokens.push([&string[start..end]], 0, start..end);
                    }
                    start = end + 1;
                }
                Ok(())
            })?;
            let places = tokens.places(DType::I64, DType::I32)?;
            frame.finish_all([tokens.texts].into_iter().chain(places))
        }))
    }
}

fn is_space(code: i32) -> bool {
    char::from_u32(code as u32).is_some_and(char::is_whitespace)
}

/// Makes a token of each run of code points of one class.
fn split_code_points(
    frame: &mut Frame,
    keeps_spaces: bool,
    class: impl Fn(i32) -> (i32, bool),
) -> Result<()> {
    let (codes, splits_type) = (frame.input(0).values::<i32>()?, frame.input(1).dtype());
    let (mut values, mut starts, mut ends) = (Vec::new(), Vec::new(), Vec::new());
    let (mut inner, mut outer) = (vec![0], vec![0]);
    for row in row_splits(frame.input(1), codes.len())?.windows(2) {
        let mut at = 0;
        for run in codes[row[0]..row[1]].chunk_by(|&a, &b| class(a) == class(b)) {
            let is_kept = |&code: &i32| keeps_spaces || !is_space(code);
            if let Some((first, last)) = run.iter().position(is_kept).zip(run.iter().rposition(is_kept)) {
                values.extend(run.iter().copied().filter(is_kept));
                inner.push(values.len());
                starts.push(at + first);
                ends.push(at + last + 1);
            }
            at += run.len();
        }
        outer.push(starts.len());
    }
    frame.set(0, Tensor::new(&[values.len()], &values)?);
    let offsets = [(splits_type, inner), (DType::I64, starts), (DType::I64, ends), (splits_type, outer)];
    for ((dtype, offsets), index) in offsets.into_iter().zip(1..) {
        frame.set(index, offsets_tensor(dtype, &offsets)?);
    }
    Ok(())
}

op! {
    primitive tf.WhitespaceTokenizeWithOffsets(input_values: int32, input_splits: Tsplits) -> (
        output_values: int32, output_values_inner_splits: Tsplits, output_offset_starts: int64,
        output_offset_limits: int64, output_outer_splits: Tsplits,
    );
}

impl Primitive for WhitespaceTokenizeWithOffsets {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        vectors(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| split_code_points(frame, false, |code| (0, is_space(code)))))
    }
}

op! {
    primitive tf.UnicodeScriptTokenizeWithOffsets(input_values: int32, input_splits: Tsplits) -> (
        output_values: int32, output_values_inner_splits: Tsplits, output_offset_starts: int64,
        output_offset_limits: int64, output_outer_splits: Tsplits,
    );
    attrs { keep_whitespace: bool = false }
}

impl Primitive for UnicodeScriptTokenizeWithOffsets {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        vectors(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let keeps = self.keep_whitespace;
        let class = move |code| (script_code(code), keeps && is_space(code));
        Ok(Kernel::new(move |frame| split_code_points(frame, keeps, class)))
    }
}
