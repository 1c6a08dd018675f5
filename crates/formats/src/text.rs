//! Protobuf's text format. `prost-reflect` parses it, but can neither skip a field nor bound its own recursion,
//! so a first pass blanks the fields that our messages reserve and checks the depth.

use std::ops::Range;

use bytes::Bytes;
use miette::Diagnostic;
use prost::Message;
use prost_reflect::text_format::FormatOptions;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use tensor::{Result, ensure, error};

/// Real files nest about a dozen deep.
const MAX_DEPTH: usize = 64;

/// Translates the binary form of a message into its text form, on one line.
pub(crate) fn from_binary(bytes: &[u8], descriptor: &MessageDescriptor) -> Result<String> {
    let parsed = DynamicMessage::decode(descriptor.clone(), bytes);
    let parsed = parsed.map_err(|cause| error!(DataLoss, "not a valid {}: {cause}", descriptor.name()))?;
    let lines = parsed.to_text_format_with_options(&FormatOptions::new().pretty(true));
    Ok(Vec::from_iter(lines.lines().map(str::trim_start)).join(" "))
}

/// Translates the text form of a message into its binary form.
pub fn to_binary(mut text: Vec<u8>, descriptor: &MessageDescriptor) -> Result<Bytes> {
    let message = descriptor.name();
    for range in ignored_ranges(&text, descriptor)? {
        text[range].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
    }
    let invalid = |offset: usize, cause: &dyn std::fmt::Display| {
        let line = 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count();
        error!(DataLoss, "line {line}: not a valid {message} in text format: {cause}")
    };
    let source = str::from_utf8(&text).map_err(|cause| invalid(cause.valid_up_to(), &"it is not UTF-8"))?;
    let parsed = DynamicMessage::parse_text_format(descriptor.clone(), source).map_err(|cause| {
        let label = cause.labels().and_then(|mut labels| labels.next());
        invalid(label.map_or(text.len(), |label| label.offset()), &cause)
    })?;
    Ok(parsed.encode_to_vec().into())
}

/// Where the text has a byte order mark or a field that is not read. Bad syntax is left to the parser.
fn ignored_ranges(text: &[u8], root: &MessageDescriptor) -> Result<Vec<Range<usize>>> {
    let start = text.len() - crate::files::without_bom(text).len();
    let mut ranges = Vec::from_iter(Some(0..start));
    let mut tokens = Tokens { text, position: start };
    // For each open message: its type, and that of the field named last in it.
    let mut open = vec![(Some(root.clone()), None)];
    while let Some(token) = tokens.next() {
        let (token_start, depth) = (tokens.position - token.len(), open.len());
        let (message, field_type) = &mut open[depth - 1];
        match token {
            b"{" | b"<" => {
                ensure!(depth < MAX_DEPTH, ResourceExhausted, "messages nest more than {MAX_DEPTH} deep");
                let inner = field_type.clone();
                open.push((inner, None));
            }
            b"}" | b">" if depth > 1 => drop(open.pop()),
            // The contents of an `Any`, as in `[type.googleapis.com/tensorflow.AssetFileDef] { ... }`.
            b"[" if message.as_ref().is_some_and(|message| message.name() == "Any") => {
                let url = String::from_utf8_lossy(tokens.next().unwrap_or_default());
                *field_type =
                    url.rsplit('/').next().and_then(|name| root.parent_pool().get_message_by_name(name));
                if tokens.eat(&[b"]"]) && field_type.is_none() && tokens.skip_value() {
                    ranges.push(token_start..tokens.position);
                }
            }
            _ if !is_string(token) && matches!(tokens.clone().next(), Some(b":" | b"{" | b"<")) => {
                let (Some(message), Ok(name)) = (message, str::from_utf8(token)) else { continue };
                if let Some(field) = message.get_field_by_name(name) {
                    *field_type = field.kind().as_message().cloned();
                } else if message.reserved_names().any(|reserved| reserved == name) && tokens.skip_value() {
                    ranges.push(token_start..tokens.position);
                }
            }
            _ => {}
        }
    }
    Ok(ranges)
}

fn is_string(token: &[u8]) -> bool {
    matches!(token, [b'"' | b'\'', ..])
}

/// Splits text into strings, words and single marks.
#[derive(Clone)]
struct Tokens<'a> {
    text: &'a [u8],
    position: usize,
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let mut rest = self.text[self.position..].trim_ascii_start();
        while rest.first() == Some(&b'#') {
            rest = rest[rest.iter().take_while(|&&byte| byte != b'\n').count()..].trim_ascii_start();
        }
        let &first = rest.first()?;
        let mut length = 1;
        if is_string(rest) {
            while let Some(&byte) = rest.get(length).filter(|&&byte| byte != first) {
                length += if byte == b'\\' { 2 } else { 1 };
            }
            length = rest.len().min(length + 1);
        } else {
            let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_.+-/".contains(byte);
            length = rest.iter().take_while(in_word).count().max(1);
        }
        self.position = self.text.len() - rest.len() + length;
        Some(&rest[..length])
    }
}

impl Tokens<'_> {
    fn eat(&mut self, marks: &[&[u8]]) -> bool {
        self.clone().next().is_some_and(|token| marks.contains(&token)) && self.next().is_some()
    }

    /// Moves past what follows a field's name. Returns false if the text ends first.
    fn skip_value(&mut self) -> bool {
        self.eat(&[b":"]);
        let mut depth = 0_isize;
        while let Some(token) = self.next() {
            match token {
                b"{" | b"<" | b"[" => depth += 1,
                b"}" | b">" | b"]" => depth -= 1,
                _ => {}
            }
            if depth <= 0 && !(is_string(token) && self.clone().next().is_some_and(is_string)) {
                self.eat(&[b",", b";"]);
                return depth == 0;
            }
        }
        false
    }
}
