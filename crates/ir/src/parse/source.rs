//! Whole files: their sections, and errors that quote their lines.

use std::fmt::Display;
use std::ops::Range;

use tensor::{Error, Result};

use super::{Lines, Parser};
use crate::Module;
use crate::verify::find_fault;

/// Reads MLIR text, without verifying it. `file` names it in errors and locations.
///
/// Nesting may be [`MAX_NESTING`](crate::MAX_NESTING) deep, splat constants may expand to 4 GiB in all, and
/// aliases to 16 MiB or 16 times the size of the text. A region has one block.
pub fn parse(text: &str, file: &str) -> Result<Module> {
    let mut parser = Parser { text: without_bom(text), file: file.into(), ..Parser::default() };
    parser.whole_module().map(|()| parser.module)
}

/// [`parse`] and [`verify`](crate::verify). Any error shows its place in the text, with that line.
pub fn read(text: &str, file: &str) -> Result<Module> {
    let text = without_bom(text);
    read_range(text, file, 0..text.len(), &mut Lines::default())
}

/// [`read`] for each part of the text between lines of `// -----`.
pub fn read_sections<'a>(text: &'a str, file: &'a str) -> impl Iterator<Item = Result<Module>> + 'a {
    let (text, mut start, mut lines) = (without_bom(text), 0, Lines::default());
    let marks = line_starts(text).filter(move |&at| {
        text[at..]
            .strip_prefix("// -----")
            .and_then(|rest| rest.lines().next())
            .is_some_and(|rest| rest.trim().is_empty())
    });
    marks
        .chain([text.len()])
        .map(move |end| read_range(text, file, std::mem::replace(&mut start, end)..end, &mut lines))
}

fn read_range(
    text: &str,
    file: &str,
    Range { start, end }: Range<usize>,
    lines: &mut Lines,
) -> Result<Module> {
    let text = &text[..end];
    let mut parser = Parser { text, file: file.into(), start, at: start, lines: *lines, ..Parser::default() };
    parser.whole_module()?;
    *lines = parser.lines;
    let Err((op, error)) = find_fault(&parser.module) else { return Ok(parser.module) };
    Err(match parser.positions[op] {
        Some(position) => Error::new(error.code(), describe(text, file, position, error.message())),
        None => with_source_line(error.at(&parser.module[op].location), text, file),
    })
}

/// Adds the line of `text` to an error whose message starts with a place in `file`, as those of passes do.
pub fn with_source_line(error: Error, text: &str, file: &str) -> Error {
    let text = without_bom(text);
    let quote = || {
        let (line, rest) = error.message().strip_prefix(file)?.strip_prefix(':')?.split_once(':')?;
        let (column, message) = rest.split_once(": ")?;
        let [line, column] = [line, column].map(|number| number.parse::<usize>().ok()?.checked_sub(1));
        let position = line_starts(text).nth(line?)?.checked_add(column?)?;
        text.is_char_boundary(position).then(|| describe(text, file, position, message))
    };
    quote().map(|message| Error::new(error.code(), message)).unwrap_or(error)
}

fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    [0].into_iter().chain(memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at + 1))
}

/// `file:line:column: message`, over the source line and a caret. A long line is cut.
pub(super) fn describe(text: &str, file: &str, position: usize, message: impl Display) -> String {
    const CONTEXT: usize = 120;
    let (before, after) = text.split_at(position);
    let line = line_starts(before).count();
    let before = before.rsplit('\n').next().unwrap_or_default();
    let after = after[..after.floor_char_boundary(CONTEXT)].split(['\n', '\r']).next().unwrap_or_default();
    let column = before.len() + 1;
    let before = &before[before.ceil_char_boundary(before.len().saturating_sub(CONTEXT))..];
    let source = format!("{before}{after}").replace(char::is_control, " ");
    let margin = " ".repeat(before.chars().count());
    format!("{file}:{line}:{column}: {message}\n{source}\n{margin}^")
}
