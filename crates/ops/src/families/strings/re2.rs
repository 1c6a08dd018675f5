//! RE2's regular expressions, respelled for the `regex` crate.
//!
//! The two match alike, but differ in what is literal, in the classes `\d \s \w \b`, and in what they refuse.
//! So a pattern is read by RE2's rules, and each literal is written out as its number.

use std::fmt::Write;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, HirKind};
use tensor::{Result, error};

use super::column::quoted;

/// RE2's own limit on a counted repetition.
const MAX_REPEAT: u32 = 1000;

const MAX_COMPILED_BYTES: usize = 64 << 20;

const NOTHING: &str = "[a&&b]";

const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space",
    "upper", "word", "xdigit",
];

/// What is wrong with a pattern.
type Fault = &'static str;

struct Translator<'a> {
    rest: &'a str,
    out: String,
}

impl<'a> Translator<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|next| self.rest = &self.rest[next.len_utf8()..])
    }

    /// Takes the text up to `end`, and drops `end`.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(taken)
    }

    /// Writes a class of the characters from `low` to `high`. Surrogates are in no string.
    fn range(&mut self, low: u32, high: u32) {
        let outside = |code, edge| if char::from_u32(code).is_some() { code } else { edge };
        match (outside(low, 0xE000), outside(high, 0xD7FF)) {
            (low, high) if low > high => self.out.push_str(NOTHING),
            (low, high) if low == high => _ = write!(self.out, r"\x{{{low:X}}}"),
            (low, high) => _ = write!(self.out, r"[\x{{{low:X}}}-\x{{{high:X}}}]"),
        }
    }

    fn character(&mut self) -> Result<u32, Fault> {
        const INVALID: Fault = "invalid escape sequence";
        let is_octal = |digit: &u8| (b'0'..=b'7').contains(digit);
        let first = self.next().ok_or("missing ]")?;
        if first != '\\' {
            return Ok(first.into());
        }
        let octal_digits = self.rest.bytes().take(3).take_while(is_octal).count();
        let (digits, radix) = if octal_digits > 1 || self.rest.starts_with('0') {
            (self.take(octal_digits), 8)
        } else if self.eat("x{") {
            (self.until("}"), 16)
        } else if self.eat("x") {
            (self.take(2), 16)
        } else {
            let escaped = self.next().ok_or("trailing backslash")?;
            let punctuation = (escaped.is_ascii() && !escaped.is_alphanumeric()).then_some(escaped.into());
            return "abtnvfr"
                .find(escaped)
                .filter(|&at| at != 1)
                .map(|at| 7 + at as u32)
                .or(punctuation)
                .ok_or(INVALID);
        };
        let code =
            digits.filter(|digits| !digits.starts_with('+')).map(|digits| u32::from_str_radix(digits, radix));
        code.and_then(Result::ok).filter(|&code| code <= char::MAX.into()).ok_or(INVALID)
    }

    fn take(&mut self, bytes: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(bytes)?;
        self.rest = rest;
        Some(taken)
    }

    /// Translates a class such as `\d` or `\p{Greek}`, if one is next.
    fn named_class(&mut self) -> Result<bool, Fault> {
        let &[b'\\', letter, ..] = self.rest.as_bytes() else { return Ok(false) };
        let mut negated = letter.is_ascii_uppercase();
        let members = match letter.to_ascii_lowercase() {
            b'd' => "0-9",
            b's' => r"\t\n\f\r\x20",
            b'w' => "0-9A-Za-z_",
            b'p' => "",
            _ => return Ok(false),
        };
        self.take(2);
        let members = if members.is_empty() {
            let name = if self.eat("{") {
                negated ^= self.eat("^");
                self.until("}")
            } else {
                self.take(1)
            };
            let is_name = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            match name.filter(is_name).filter(|name| name.starts_with(char::is_uppercase)) {
                Some("Any") => r"\x00-\x{10FFFF}".into(),
                Some("C") => r"\p{gc=Cc}\p{gc=Cf}\p{gc=Co}".into(),
                Some("Cs") => NOTHING.into(),
                Some(name) if name.len() <= 2 && name != "Yi" => format!(r"\p{{gc={name}}}"),
                Some(name) => format!(r"\p{{sc={name}}}"),
                None => return Err("invalid character class"),
            }
        } else {
            String::from(members)
        };
        _ = write!(self.out, "[{}{members}]", if negated { "^" } else { "" });
        Ok(true)
    }

    /// Translates what follows a `[`.
    fn class(&mut self) -> Result<(), Fault> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        loop {
            if self.rest.strip_prefix("[:").is_some_and(|rest| rest.contains(":]")) {
                let name = &self.until(":]").and_then(|name| name.get(2..)).unwrap_or_default();
                if !POSIX_CLASSES.contains(&name.strip_prefix('^').unwrap_or(name)) {
                    return Err("invalid character class");
                }
                _ = write!(self.out, "[:{name}:]");
            } else if !self.named_class()? {
                let low = self.character()?;
                let high =
                    if !self.rest.starts_with("-]") && self.eat("-") { self.character()? } else { low };
                if high < low {
                    return Err("invalid range of characters");
                }
                self.range(low, high);
            }
            if self.eat("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    /// Translates what follows a `(`, and tells whether it opens a group or only sets flags.
    fn group(&mut self) -> Result<bool, Fault> {
        const UNSUPPORTED: Fault = "invalid or unsupported syntax after (?";
        self.out.push('(');
        if self.eat("?P<") || self.eat("?<") {
            let is_name =
                |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
            self.until(">").filter(is_name).ok_or(UNSUPPORTED)?;
        } else if self.eat("?") {
            let count = self.rest.bytes().take_while(|flag| b"imsU-".contains(flag)).count();
            let flags =
                self.take(count + 1).filter(|flags| flags.ends_with([':', ')'])).ok_or(UNSUPPORTED)?;
            _ = write!(self.out, "?{flags}");
            return Ok(flags.ends_with(':'));
        }
        Ok(true)
    }

    /// Translates a repetition, if one is next. Braces that hold anything but counts are literal.
    fn repetition(&mut self) -> Result<bool, Fault> {
        let mut length = usize::from(self.rest.starts_with(['*', '+', '?']));
        if let Some((counts, _)) = self.rest.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
            let count = |text: &str| text.parse::<u32>().ok().filter(|count| count.to_string() == text);
            let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
            if let Some((least, most)) = count(least).zip(if most.is_empty() { Some(0) } else { count(most) })
            {
                if least.max(most) > MAX_REPEAT {
                    return Err("a repetition is over the limit of 1000");
                }
                length = counts.len() + 2;
            }
        }
        let lazy = length > 0 && self.rest[length..].starts_with('?');
        let repetition = self.take(length + usize::from(lazy)).unwrap_or_default();
        self.out.push_str(repetition);
        Ok(length > 0)
    }

    fn pattern(&mut self) -> Result<(), Fault> {
        const VERBATIM: [(&str, &str); 9] = [
            (".", "."),
            ("^", "^"),
            ("$", "$"),
            ("|", "|"),
            (r"\A", r"\A"),
            (r"\z", r"\z"),
            (r"\b", r"(?-u:\b)"),
            (r"\B", r"(?-u:\B)"),
            (r"\C", r"(?s-u:.)"),
        ];
        let mut depth = 0_usize;
        while !self.rest.is_empty() {
            if self.repetition()? {
                if self.repetition()? {
                    return Err("a repetition is repeated");
                }
            } else if let Some((_, spelling)) = VERBATIM.iter().find(|(theirs, _)| self.eat(theirs)) {
                self.out.push_str(spelling);
            } else if self.eat("(") {
                depth += usize::from(self.group()?);
            } else if self.eat(")") {
                depth = depth.checked_sub(1).ok_or("unexpected )")?;
                self.out.push(')');
            } else if self.eat("[") {
                self.class()?;
            } else if self.eat(r"\Q") {
                let literal = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
                literal.chars().for_each(|character| self.range(character.into(), character.into()));
            } else if !self.named_class()? {
                let character = self.character()?;
                self.range(character, character);
            }
        }
        if depth == 0 { Ok(()) } else { Err("missing )") }
    }
}

/// Where a pattern may match.
#[derive(Clone, Copy)]
pub enum Anchor {
    Anywhere,
    Whole,
}

pub fn compile(pattern: &[u8], anchor: Anchor) -> Result<Regex> {
    let invalid = |fault: &str| error!(InvalidArgument, "invalid pattern {}: {fault}", quoted(pattern));
    let rest = str::from_utf8(pattern).map_err(|_| invalid("it is not UTF-8"))?;
    let mut translator = Translator { rest, out: String::new() };
    translator.pattern().map_err(invalid)?;
    let respelled = match anchor {
        Anchor::Anywhere => translator.out,
        Anchor::Whole => format!(r"\A(?:{})\z", translator.out),
    };
    // The last line of the message names the cause. The others show the respelled pattern.
    RegexBuilder::new(&respelled).size_limit(MAX_COMPILED_BYTES).build().map_err(|cause| {
        invalid(cause.to_string().lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

/// Whether each byte matches, for a pattern that is one class of ASCII characters, such as punctuation.
fn byte_class(regex: &Regex) -> Option<[bool; 256]> {
    let HirKind::Class(Class::Unicode(class)) = regex_syntax::parse(regex.as_str()).ok()?.into_kind() else {
        return None;
    };
    let mut matches = [false; 256];
    for range in class.to_byte_class()?.iter() {
        matches[range.start().into()..=range.end().into()].fill(true);
    }
    Some(matches)
}

pub struct Pattern {
    regex: Regex,
    pub byte_class: Option<[bool; 256]>,
}

impl Deref for Pattern {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        &self.regex
    }
}

/// The last pattern that a kernel was given as an operand, compiled.
#[derive(Default)]
pub struct Cache(Mutex<Option<(Vec<u8>, Arc<Pattern>)>>);

impl Cache {
    pub fn get(&self, pattern: &[u8], anchor: Anchor) -> Result<Arc<Pattern>> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match &*last {
            Some((source, regex)) if source == pattern => Ok(regex.clone()),
            _ => {
                let regex = compile(pattern, anchor)?;
                let compiled = Pattern { byte_class: byte_class(&regex), regex };
                Ok(last.insert((pattern.into(), compiled.into())).1.clone())
            }
        }
    }
}
