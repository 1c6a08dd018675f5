//! Walks JSON text. A copy of a scanner remembers a place.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use tensor::{Error, Result, bail, error};

use super::number::Number;

#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    /// Checks a request's syntax. `member` gets each key, and may read the value, which is otherwise skipped.
    pub fn request(text: &'a [u8], mut member: impl FnMut(&[u8], &mut Self)) -> Result<Self> {
        let mut scanner = Self { text: formats::without_bom(text), at: 0 };
        let start = scanner;
        match scanner.peek() {
            b'{' => {}
            _ if scanner.at == scanner.text.len() => bail!("JSON Parse error: The document is empty"),
            0xfe | 0xff => bail!("JSON Parse error: The document is in UTF-16, and must be in UTF-8"),
            _ => return scanner.skip().and(Err(start.fault("Is not object"))),
        }
        scanner.members(|key, value| {
            let before = value.at;
            member(key, value);
            if value.at == before { value.skip() } else { Ok(()) }
        })?;
        Ok(start)
    }

    /// The next byte that is not white space, or zero at the end.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.text.get(self.at) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                byte => return byte.copied().unwrap_or(0),
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == byte;
        self.at += usize::from(is_next);
        is_next
    }

    /// How many arrays open here, one in another, if that is not above `most`.
    pub fn depth(mut self, most: usize) -> usize {
        (0..most).take_while(|_| self.eat(b'[')).count()
    }

    /// Has `item` read each element of the array that comes next, and counts them.
    #[inline(always)]
    pub fn items(&mut self, mut item: impl FnMut(usize, &mut Self) -> Result<()>) -> Result<usize> {
        let mut count = 0;
        if !self.eat(b'[') {
            return Err(self.fault("Is not a list"));
        }
        let mut has_more = !self.eat(b']');
        while has_more {
            item(count, self)?;
            count += 1;
            has_more = self.goes_on(b']')?;
        }
        Ok(count)
    }

    /// Has `member` read the value of each key of the object that comes next.
    #[inline]
    pub fn members(&mut self, mut member: impl FnMut(&[u8], &mut Self) -> Result<()>) -> Result<()> {
        if !self.eat(b'{') {
            return Err(self.fault("Is not object"));
        }
        let mut has_more = !self.eat(b'}');
        while has_more {
            member(&self.key()?, self)?;
            has_more = self.goes_on(b'}')?;
        }
        Ok(())
    }

    #[inline(always)]
    fn goes_on(&mut self, closer: u8) -> Result<bool> {
        match self.peek() {
            next if next == b',' || next == closer => {
                self.at += 1;
                Ok(next == b',')
            }
            _ if closer == b']' => Err(self.syntax("Missing a comma or ']' after an array element.")),
            _ => Err(self.syntax("Missing a comma or '}' after an object member.")),
        }
    }

    fn key(&mut self) -> Result<Cow<'a, [u8]>> {
        let Some(key) = self.string()? else { return Err(self.syntax("Missing a name for object member.")) };
        if self.eat(b':') {
            Ok(key)
        } else {
            Err(self.syntax("Missing a colon after a name of object member."))
        }
    }

    /// Like the readers below, it stays where it is if something else comes next.
    #[inline(always)]
    pub fn number<T>(&mut self, convert: impl FnOnce(Number<'a>) -> Option<T>) -> Option<T> {
        self.peek();
        let number = Number::scan(&self.text[self.at..])?;
        convert(number).inspect(|_| self.at += number.text.len())
    }

    pub fn boolean(&mut self) -> Option<bool> {
        if self.word(b"true") { Some(true) } else { self.word(b"false").then_some(false) }
    }

    fn word(&mut self, word: &[u8]) -> bool {
        self.peek();
        let is_next = self.text[self.at..].starts_with(word);
        self.at += if is_next { word.len() } else { 0 };
        is_next
    }

    #[inline(always)]
    pub fn string(&mut self) -> Result<Option<Cow<'a, [u8]>>> {
        if self.peek() != b'"' {
            return Ok(None);
        }
        let (string, length) = match short_string(&self.text[self.at + 1..]) {
            Some(string) => (string.into(), string.len() + 2),
            None => self.any_string()?,
        };
        self.at += length;
        Ok(Some(string))
    }

    /// The string that starts here, and the length of its text.
    fn any_string(self) -> Result<(Cow<'a, [u8]>, usize)> {
        let (mut end, mut has_escapes) = (self.at + 1, false);
        loop {
            let next = self.text.get(end..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest));
            end += next.ok_or_else(|| self.syntax("Missing a closing quotation mark in string."))?;
            if self.text[end] == b'"' {
                break;
            }
            (end, has_escapes) = (end + 2, true);
        }
        let quoted = &self.text[self.at..=end];
        let string = if has_escapes {
            let string = serde_json::from_slice::<String>(quoted);
            string.map_err(|_| self.syntax("Invalid escape or encoding in string."))?.into_bytes().into()
        } else if quoted.iter().fold(u8::MAX, |least, &byte| least.min(byte)) < b' ' {
            return Err(self.syntax("Invalid encoding in string."));
        } else {
            quoted[1..quoted.len() - 1].into()
        };
        Ok((string, quoted.len()))
    }

    /// The code in an object whose only member is the string `b64`.
    fn base64(&mut self) -> Option<Cow<'a, [u8]>> {
        let mut ahead = *self;
        let is_b64 = ahead.eat(b'{') && ahead.key().is_ok_and(|key| *key == *b"b64");
        let code = is_b64.then(|| ahead.string())?.ok()??;
        ahead.eat(b'}').then(|| *self = ahead).map(|()| code)
    }

    /// Whether an object comes next that is not one binary value.
    pub fn is_at_record(mut self) -> bool {
        self.peek() == b'{' && self.base64().is_none()
    }

    /// Appends a string, or the bytes of a `b64` object. Returns whether there was one.
    #[inline(always)]
    pub fn bytes(&mut self, out: &mut Vec<u8>) -> Result<bool> {
        if let Some(string) = self.string()? {
            out.extend_from_slice(&string);
            return Ok(true);
        }
        self.binary(out)
    }

    fn binary(&mut self, out: &mut Vec<u8>) -> Result<bool> {
        let Some(mut code) = self.base64() else { return Ok(false) };
        // Some encoders break lines.
        if memchr::memchr2(b'\n', b' ', &code).is_some() {
            code.to_mut().retain(|byte| !byte.is_ascii_whitespace());
        }
        let decoded = STANDARD_PAD_INDIFFERENT.decode_vec(code, out);
        decoded.map(|()| true).map_err(|cause| error!(InvalidArgument, "Unable to base64 decode: {cause}"))
    }

    /// Moves past a value of any depth.
    pub fn skip(&mut self) -> Result<()> {
        let mut closers = Vec::new();
        loop {
            let mut is_open = false;
            if let Some((_, closer)) =
                [(b'[', b']'), (b'{', b'}')].into_iter().find(|&(opener, _)| self.eat(opener))
            {
                is_open = !self.eat(closer);
                closers.extend(is_open.then_some(closer));
            } else if self.number(Some).is_none()
                && self.string()?.is_none()
                && self.boolean().is_none()
                && !self.word(b"null")
            {
                return Err(self.syntax("Invalid value."));
            }
            while !is_open {
                let Some(&closer) = closers.last() else { return Ok(()) };
                is_open = self.goes_on(closer)?;
                closers.truncate(closers.len() - usize::from(!is_open));
            }
            if closers.last() == Some(&b'}') {
                self.key()?;
            }
        }
    }

    pub fn kind(mut self) -> &'static str {
        match self.peek() {
            b'{' => "Object",
            b'[' => "Array",
            b'"' => "String",
            b't' => "True",
            b'f' => "False",
            b'n' => "Null",
            _ => "Number",
        }
    }

    /// The start of the value that comes next.
    #[cold]
    pub fn quote(mut self) -> Cow<'a, str> {
        self.peek();
        let mut start = Self { text: &self.text[self.at..self.text.len().min(self.at + 256)], at: 0 };
        let end = start.skip().map_or(start.text.len(), |()| start.at);
        String::from_utf8_lossy(&start.text[..end])
    }

    /// An error about the value that comes next.
    #[cold]
    pub fn fault(self, what: impl std::fmt::Display) -> Error {
        error!(InvalidArgument, "JSON Value: {} {what}", self.quote())
    }

    #[cold]
    fn syntax(self, what: &str) -> Error {
        error!(InvalidArgument, "JSON Parse error: {what} at offset: {}", self.at)
    }
}

/// What comes before the closing quote, if that is within 16 bytes and nothing is escaped. Keys and words are.
#[inline(always)]
fn short_string(text: &[u8]) -> Option<&[u8]> {
    const EACH: u128 = u128::MAX / 0xff;
    let word = u128::from_le_bytes(*text.first_chunk()?);
    // The lowest byte that is marked is truly below the bound.
    let below = |word: u128, bound: u128| word.wrapping_sub(EACH * bound) & !word;
    let marks = below(word ^ (EACH * 0x22), 1) | below(word ^ (EACH * 0x5c), 1) | below(word, 0x20);
    let length = (marks & (EACH * 0x80)).trailing_zeros() as usize / 8;
    (text.get(length) == Some(&b'"')).then(|| &text[..length])
}

/// The `signature_name` of the request at `whole`, whose value is at `name`.
pub fn signature_name(whole: Scanner, name: Option<Scanner>) -> Result<String> {
    let Some(mut name) = name else { return Ok(String::new()) };
    let refusal = || whole.fault("not formatted correctly. 'signature_name' key must be a string value.");
    Ok(String::from_utf8_lossy(&name.string()?.ok_or_else(refusal)?).into())
}
