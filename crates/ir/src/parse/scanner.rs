//! Tokens, aliases and errors. The cursor always rests on a token: taking one skips the blanks after it.

use hashbrown::HashMap;
use tensor::{Code, Error, Result};

use super::{MAX_ALIAS_BYTES, Parser};
use crate::MAX_NESTING;
use crate::spelling::{is_identifier_byte, starts_identifier};

impl<'a> Parser<'a> {
    pub(super) fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub fn position(&self) -> usize {
        self.at
    }

    /// Takes `length` bytes, and skips the blanks and comments after them.
    pub(super) fn advance(&mut self, length: usize) -> &'a str {
        let (token, mut rest) = self.rest().split_at(length);
        rest = rest.trim_ascii_start();
        while rest.starts_with("//") {
            rest = rest[rest.find(['\n', '\r']).unwrap_or(rest.len())..].trim_ascii_start();
        }
        self.at = self.text.len() - rest.len();
        token
    }

    pub fn sees(&self, punctuation: &str) -> bool {
        self.rest().starts_with(punctuation)
    }

    pub fn eat(&mut self, punctuation: &str) -> bool {
        self.sees(punctuation) && !self.advance(punctuation.len()).is_empty()
    }

    pub fn expect(&mut self, punctuation: &str) -> Result<()> {
        if self.eat(punctuation) { Ok(()) } else { Err(self.expected(format_args!("'{punctuation}'"))) }
    }

    /// The length of the next `skipped` bytes and the run after them that `accept` takes.
    pub(super) fn run(&self, skipped: usize, accept: impl Fn(u8) -> bool) -> usize {
        skipped + self.rest().bytes().skip(skipped).take_while(|&byte| accept(byte)).count()
    }

    /// The identifier at the cursor, which stays where it is. Empty if there is none.
    pub fn peek_word(&self) -> &'a str {
        if starts_identifier(self.rest()) { &self.rest()[..self.run(0, is_identifier_byte)] } else { "" }
    }

    /// As [`Self::peek_word`], for a name after `%`, `^`, `#` or `!`, which the caller has seen.
    pub(super) fn peek_sigil_name(&self) -> &'a str {
        &self.rest()[..self.run(1, |byte| is_identifier_byte(byte) || byte == b'-')]
    }

    pub fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.peek_word() == keyword && self.eat(keyword)
    }

    pub fn expect_keyword(&mut self, keyword: &str) -> Result<()> {
        if self.eat_keyword(keyword) { Ok(()) } else { Err(self.expected(format_args!("'{keyword}'"))) }
    }

    /// A decimal number without a sign.
    pub fn count<T: std::str::FromStr>(&mut self) -> Result<T> {
        let (start, length) = (self.at, self.run(0, |byte| byte.is_ascii_digit()));
        if length == 0 {
            return Err(self.expected("a number"));
        }
        self.advance(length).parse().map_err(|_| self.error_at(start, "this number is too large"))
    }

    /// The text of a number or a boolean.
    pub(super) fn literal(&mut self) -> Result<&'a str> {
        let sign = usize::from(self.sees("-"));
        let is_number = self.rest()[sign..].starts_with(|first: char| first.is_ascii_digit());
        if !is_number && !matches!(self.peek_word(), "true" | "false") {
            return Err(self.expected("a number"));
        }
        Ok(self.advance(self.run(sign, |byte| byte.is_ascii_alphanumeric() || b".+-".contains(&byte))))
    }

    /// The length of the string at the cursor, with its quotes.
    fn string_length(&self) -> Result<usize> {
        let (bytes, mut end) = (self.rest().as_bytes(), 1);
        while let Some(found) = bytes.get(end..).and_then(|rest| memchr::memchr3(b'"', b'\\', b'\n', rest)) {
            match bytes[end + found..] {
                [b'"', ..] => return Ok(end + found + 1),
                [b'\\', escaped, ..] if escaped != b'\n' => end += found + 2,
                _ => break,
            }
        }
        Err(self.error("this string does not end on its line"))
    }

    /// What stands between quotes, with its escapes as they are.
    pub(super) fn raw_string(&mut self) -> Result<&'a str> {
        if !self.sees("\"") {
            return Err(self.expected("a string"));
        }
        let token = self.advance(self.string_length()?);
        Ok(&token[1..token.len() - 1])
    }

    pub fn string(&mut self) -> Result<Vec<u8>> {
        let start = self.at + 1;
        let raw = self.raw_string()?.as_bytes();
        let (mut rest, mut bytes) = (raw, Vec::with_capacity(raw.len()));
        while let Some(backslash) = memchr::memchr(b'\\', rest) {
            bytes.extend_from_slice(&rest[..backslash]);
            rest = &rest[backslash..];
            let digit = |index: usize| rest.get(index).and_then(|&byte| char::from(byte).to_digit(16));
            let (byte, length) = match (rest[1], digit(1), digit(2)) {
                (b'n', ..) => (b'\n', 2),
                (b't', ..) => (b'\t', 2),
                (byte @ (b'"' | b'\\'), ..) => (byte, 2),
                (_, Some(high), Some(low)) => ((high * 16 + low) as u8, 3),
                _ => return Err(self.error_at(start + raw.len() - rest.len(), "unknown escape in a string")),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        bytes.extend_from_slice(rest);
        Ok(bytes)
    }

    /// An identifier, or a string that stands for one.
    pub fn name(&mut self) -> Result<crate::Name> {
        match self.peek_word() {
            "" if self.sees("\"") => Ok(String::from_utf8_lossy(&self.string()?).into()),
            "" => Err(self.expected("a name")),
            word => Ok(self.advance(word.len()).into()),
        }
    }

    /// One item or more, with commas between them.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items between a pair of brackets, such as `"()"`.
    pub fn delimited<T>(&mut self, pair: &str, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let (open, close) = pair.split_at(1);
        self.expect(open)?;
        let items = if self.sees(close) { Vec::new() } else { self.separated(item)? };
        if self.eat(close) { Ok(items) } else { Err(self.expected(format_args!("',' or '{close}'"))) }
    }

    /// Runs `parse` one level deeper. All recursion goes through here.
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(self.over_limit(format_args!("nesting is deeper than the limit of {MAX_NESTING}")));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    /// Takes a string, an arrow, a name with its sigil, a word or one character.
    fn any_token(&mut self) -> Result<&'a str> {
        let length = match self.rest().as_bytes() {
            [] => return Err(self.expected("a closing bracket")),
            [b'"', ..] => self.string_length()?,
            [b'-', b'>', ..] => 2,
            [b'#' | b'!' | b'%', ..] => self.peek_sigil_name().len(),
            _ => self.run(0, is_identifier_byte).max(self.rest().ceil_char_boundary(1)),
        };
        Ok(self.advance(length))
    }

    /// Takes one token, or the bracket at the cursor with all up to its partner. `visit` sees where each
    /// token starts, with the cursor after it.
    fn group(&mut self, mut visit: impl FnMut(&mut Self, usize, &'a str) -> Result<()>) -> Result<()> {
        let mut closers = Vec::new();
        loop {
            let start = self.at;
            let token = self.any_token()?;
            match (token, closers.last()) {
                ("(", _) => closers.push(")"),
                ("[", _) => closers.push("]"),
                ("{", _) => closers.push("}"),
                ("<", _) if !self.sees("=") => closers.push(">"),
                (_, Some(&closer)) if token == closer => drop(closers.pop()),
                (")" | "]" | "}", _) => {
                    return Err(self.error_at(start, format_args!("unbalanced '{token}'")));
                }
                _ => {}
            }
            visit(self, start, token)?;
            if closers.is_empty() {
                return Ok(());
            }
        }
    }

    pub(super) fn skip_group(&mut self) -> Result<()> {
        self.group(|_, _, _| Ok(()))
    }

    /// The text of a group, on one line and with its aliases written out.
    pub fn group_text(&mut self) -> Result<String> {
        let mut text = String::new();
        self.group(|p, start, token| {
            let is_spaced = p.at > start + token.len();
            if token.starts_with(['#', '!']) && p.aliases().contains_key(token) {
                p.at = start;
                text += &p.attribute()?.to_string();
            } else {
                text += token;
            }
            text += if is_spaced { " " } else { "" };
            Ok(())
        })?;
        text.truncate(text.trim_end().len());
        Ok(text)
    }

    /// Where the value of each alias starts. Those of locations follow their uses, hence the look ahead.
    pub(super) fn aliases(&mut self) -> &HashMap<&'a str, usize> {
        if self.aliases.is_none() {
            let (resume, mut aliases) = (std::mem::replace(&mut self.at, self.start), HashMap::new());
            // A malformed token ends the search. The parser reports it when it gets there.
            while let Ok(token) = self.any_token() {
                if token.starts_with(['#', '!']) && self.eat("=") {
                    aliases.entry(token).or_insert(self.at);
                }
            }
            (self.at, self.aliases) = (resume, Some(aliases));
        }
        self.aliases.get_or_insert_default()
    }

    /// Whether the `#name` or `!name` at the cursor is an alias. A dialect's has a dot or a body.
    pub(super) fn sees_alias(&self) -> bool {
        let name = self.peek_sigil_name();
        !name.contains('.') && !self.rest()[name.len()..].starts_with('<')
    }

    /// Takes an alias, and runs `parse` on the text that defines it.
    pub(super) fn expand_alias<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let name = self.peek_sigil_name();
        let Some(&definition) = self.aliases().get(name) else {
            return Err(self.error(format_args!("the alias {name} is not defined")));
        };
        let start = std::mem::replace(&mut self.at, definition);
        let value = self.nested(parse)?;
        self.alias_bytes += std::mem::replace(&mut self.at, start) - definition;
        if self.alias_bytes > MAX_ALIAS_BYTES.max(self.text.len().saturating_mul(16)) {
            return Err(self.over_limit("aliases expand to over 16 MiB and 16 times the size of the file"));
        }
        self.advance(name.len());
        Ok(value)
    }

    pub fn expected(&self, what: impl std::fmt::Display) -> Error {
        let end = if self.rest().is_empty() { ", but the file ends" } else { "" };
        self.error(format_args!("expected {what}{end}"))
    }

    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        self.error_at(self.at, message)
    }

    pub(super) fn over_limit(&self, message: impl std::fmt::Display) -> Error {
        Error::new(Code::ResourceExhausted, self.error(message).message())
    }

    pub fn error_at(&self, position: usize, message: impl std::fmt::Display) -> Error {
        Error::new(Code::InvalidArgument, super::source::describe(self.text, &self.file, position, message))
    }
}
