//! Ops that cut strings at separators. The pieces share the text of the operand.

use memchr::memmem::Finder;
use runtime::{Frame, Kernel};
use tensor::{Result, Tensor};

use super::column::{self, in_parts, is_space, scalar_string, sparse_matrix, trim_start};
use crate::framework::operand::require_rank;
use crate::{Bind, Contents, Dim, Fact, Primitive};

/// The sparse matrix with a row of pieces for each string of the first operand.
fn split_all<'a>(
    frame: &'a Frame,
    split: impl Fn(&'a [u8], &mut Vec<&'a [u8]>) + Sync,
) -> Result<[Tensor; 3]> {
    let input = require_rank(frame.input(0), 1, "input")?;
    let strings = input.indexed_strings()?;
    let parts = in_parts(frame.threads, input.len(), column::nanos(input, 10, 2)?, |rows| {
        let mut pieces = Vec::new();
        let ends = Vec::from_iter(rows.map(|row| {
            split(strings.get(row), &mut pieces);
            pieces.len()
        }));
        Ok((pieces, ends))
    })?;
    let (mut pieces, mut splits) = (Vec::new(), vec![0]);
    for (more, ends) in parts {
        splits.extend(ends.iter().map(|end| pieces.len() + end));
        if pieces.is_empty() { pieces = more } else { pieces.extend(more) }
    }
    let [indices, shape] = sparse_matrix(&splits)?;
    Ok([indices, input.substrings(&[pieces.len()], &pieces)?, shape])
}

fn infer_split(operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
    column::sparse_shapes(results.get_disjoint_mut([0, 1, 2]).ok()?, 2);
    results[2].contents = Contents::Symbolic([*operands[0].dims()?.first()?, Dim::UNKNOWN][..].into());
    Some(())
}

op! {
    /// Splits at each of the bytes in `delimiter`, or into bytes if there are none.
    primitive tf.StringSplit(input: string, delimiter: string)
        -> (indices: int64, values: string, shape: int64);
    attrs { skip_empty: bool = true }
}

impl Primitive for StringSplit {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_split(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let delimiters = scalar_string(frame.input(1), "delimiter")?;
            let mut splits_at = [false; 256];
            delimiters.iter().for_each(|&byte| splits_at[usize::from(byte)] = true);
            let results = split_all(frame, |string, pieces| {
                if delimiters.is_empty() || string.is_empty() {
                    return pieces.extend(string.chunks(1));
                }
                let all = string.split(|&byte| splits_at[usize::from(byte)]);
                pieces.extend(all.filter(|piece| !(self.skip_empty && piece.is_empty())));
            })?;
            frame.finish_all(results)
        }))
    }
}

op! {
    /// Python's `str.split`.
    primitive tf.StringSplitV2(input: string, sep: string) -> (indices: int64, values: string, shape: int64);
    attrs { maxsplit: i64 = -1 }
}

/// Finds the edges of words among the bits of a mask, so that no branch depends on a word's length.
fn split_at_all_spaces<'a>(string: &'a [u8], pieces: &mut Vec<&'a [u8]>) {
    /// Moves the low bit of each byte into the top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut start = None;
    for (block, first) in string.chunks(64).zip((0..).step_by(64)) {
        let mut flags = [0_u8; 64];
        flags.iter_mut().zip(block).for_each(|(flag, byte)| *flag = u8::from(!is_space(byte)));
        let eights =
            flags.as_chunks().0.iter().map(|&eight| u64::from_le_bytes(eight).wrapping_mul(GATHER) >> 56);
        let in_word = eights.rfold(0, |mask, eight| mask << 8 | eight);
        let mut edges = in_word ^ (in_word << 1 | u64::from(start.is_some()));
        while edges != 0 {
            let edge = first + edges.trailing_zeros() as usize;
            match start.take() {
                Some(start) => pieces.push(&string[start..edge]),
                None => start = Some(edge),
            }
            edges &= edges - 1;
        }
    }
    pieces.extend(start.map(|start| &string[start..]));
}

fn split_at_spaces<'a>(string: &'a [u8], max_splits: usize, pieces: &mut Vec<&'a [u8]>) {
    if max_splits > string.len() {
        return split_at_all_spaces(string, pieces);
    }
    let mut rest = trim_start(string);
    for _ in 0..max_splits {
        if rest.is_empty() {
            return;
        }
        let (word, after) = rest.split_at(rest.iter().position(is_space).unwrap_or(rest.len()));
        pieces.push(word);
        rest = trim_start(after);
    }
    pieces.push(if max_splits == 0 { string } else { rest });
}

impl Primitive for StringSplitV2 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_split(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let max_splits = usize::try_from(self.maxsplit).unwrap_or(usize::MAX);
        Ok(Kernel::new(move |frame| {
            let separator = scalar_string(frame.input(1), "sep")?;
            let finder = Finder::new(separator);
            let results = split_all(frame, |string, pieces| {
                if separator.is_empty() {
                    return split_at_spaces(string, max_splits, pieces);
                }
                let mut start = 0;
                for end in finder.find_iter(string).take(max_splits) {
                    pieces.push(&string[start..end]);
                    start = end + separator.len();
                }
                pieces.push(&string[start..]);
            })?;
            frame.finish_all(results)
        }))
    }
}
