//! Character encodings, as ICU names and reads them.

use encoding_rs::{DecoderResult, Encoding};
use tensor::{Result, Tensor, bail};

#[derive(Clone, Copy)]
pub enum Source {
    Utf8,
    /// UTF-16 or UTF-32. Without a stated order, a byte order mark gives it, or else it is big-endian.
    Wide {
        unit: usize,
        is_little_endian: Option<bool>,
    },
    /// Each byte up to `last` is its own code point.
    Bytes {
        last: u8,
    },
    Legacy(&'static Encoding),
}

/// ICU compares names by their letters and digits alone.
fn simplified(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

/// The web's table of labels is not asked, since it takes many an encoding for another that is close to it.
fn legacy(name: &str) -> Option<&'static Encoding> {
    use encoding_rs::*;
    let name = match name {
        "sjis" | "cp932" | "windows31j" | "mskanji" => "shiftjis".into(),
        "cp936" | "windows936" => "gbk".into(),
        "cp866" => "ibm866".into(),
        "latin2" => "iso88592".into(),
        "latin9" => "iso885915".into(),
        _ => name.replace("cp125", "windows125"),
    };
    #[rustfmt::skip]
    let known = [
        BIG5, EUC_JP, EUC_KR, GB18030, GBK, SHIFT_JIS, IBM866, KOI8_R, MACINTOSH, ISO_8859_2, ISO_8859_3,
        ISO_8859_4, ISO_8859_5, ISO_8859_6, ISO_8859_7, ISO_8859_8, ISO_8859_10, ISO_8859_13, ISO_8859_14,
        ISO_8859_15, WINDOWS_874, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252, WINDOWS_1253, WINDOWS_1254,
        WINDOWS_1255, WINDOWS_1256, WINDOWS_1257, WINDOWS_1258,
    ];
    known.into_iter().find(|encoding| simplified(encoding.name()) == name)
}

impl Source {
    pub fn named(name: &str) -> Result<Self> {
        let wide = |unit, is_little_endian| Self::Wide { unit, is_little_endian };
        Ok(match &*simplified(name) {
            "utf8" => Self::Utf8,
            "utf16" => wide(2, None),
            "utf16be" => wide(2, Some(false)),
            "utf16le" => wide(2, Some(true)),
            "utf32" => wide(4, None),
            "utf32be" => wide(4, Some(false)),
            "utf32le" => wide(4, Some(true)),
            "ascii" | "usascii" => Self::Bytes { last: 0x7F },
            "latin1" | "iso88591" | "l1" => Self::Bytes { last: 0xFF },
            other => match legacy(other) {
                Some(encoding) => Self::Legacy(encoding),
                None => bail!("input_encoding {name:?} is not known"),
            },
        })
    }

    /// The encoding of each string of a tensor. As in TensorFlow, the first settles the byte order of all.
    pub fn by_index(self, strings: &Tensor) -> Result<impl Fn(usize) -> Self + use<>> {
        let (string, first) =
            strings.strings()?.zip(0..).find(|(string, _)| !string.is_empty()).unwrap_or_default();
        let later = match self {
            Self::Wide { unit, is_little_endian: None } => {
                Self::Wide { unit, is_little_endian: Some(string.starts_with(&[0xFF, 0xFE, 0, 0][..unit])) }
            }
            other => other,
        };
        Ok(move |index| if index <= first { self } else { later })
    }

    /// Calls `visit` with the offset of each character, and the character, or `None` for a malformed one.
    pub fn decode(self, string: &[u8], mut visit: impl FnMut(usize, Option<char>)) {
        match self {
            Self::Utf8 => characters(string).for_each(|(offset, character)| visit(offset, character)),
            Self::Wide { unit, is_little_endian } => decode_wide(string, unit, is_little_endian, &mut visit),
            Self::Bytes { last } => {
                string
                    .iter()
                    .zip(0..)
                    .for_each(|(&byte, at)| visit(at, (byte <= last).then_some(byte.into())));
            }
            Self::Legacy(encoding) => decode_legacy(string, encoding, &mut visit),
        }
    }
}

/// The characters of UTF-8 with their offsets, and `None` for each malformed sequence.
pub fn characters(string: &[u8]) -> impl Iterator<Item = (usize, Option<char>)> {
    let mut end = 0;
    string.utf8_chunks().flat_map(move |chunk| {
        let (start, valid) = (end, chunk.valid());
        end += valid.len() + chunk.invalid().len();
        let malformed = (!chunk.invalid().is_empty()).then_some((start + valid.len(), None));
        valid.char_indices().map(move |(at, character)| (start + at, Some(character))).chain(malformed)
    })
}

type Visit<'a> = &'a mut dyn FnMut(usize, Option<char>);

fn decode_wide(string: &[u8], unit: usize, is_little_endian: Option<bool>, visit: Visit) {
    const BYTE_ORDER_MARK: Option<u32> = Some(0xFEFF);
    let read = |at: usize, is_little_endian: bool| {
        let (bytes, append) = (string.get(at..at + unit)?.iter(), |code, &byte| code << 8 | u32::from(byte));
        Some(if is_little_endian { bytes.rfold(0, append) } else { bytes.fold(0, append) })
    };
    let order = is_little_endian.unwrap_or(read(0, true) == BYTE_ORDER_MARK);
    let has_mark = is_little_endian.is_none() && read(0, order) == BYTE_ORDER_MARK;
    // A mark counts as part of the first character.
    let (mut start, mut at) = (0, if has_mark { unit } else { 0 });
    while at < string.len() {
        let (code, units) = match (read(at, order), read(at + unit, order)) {
            (Some(high @ 0xD800..0xDC00), Some(low @ 0xDC00..0xE000)) if unit == 2 => {
                (Some(0x10000 + ((high - 0xD800) << 10) + low - 0xDC00), 2)
            }
            (Some(0xD800..0xDC00), None) if unit == 2 => (None, 2),
            (code, _) => (code, 1),
        };
        visit(start, code.and_then(char::from_u32));
        at += units * unit;
        start = at;
    }
}

/// Feeds the decoder a byte at a time, to learn where each character starts.
fn decode_legacy(string: &[u8], encoding: &'static Encoding, visit: Visit) {
    // ICU takes these two from IBM, whose tables rotate three control characters.
    let is_ibm = encoding == encoding_rs::SHIFT_JIS || encoding == encoding_rs::IBM866;
    let mut visit = |at, character| match character {
        Some('\x1A') if is_ibm => visit(at, Some('\x1C')),
        Some('\x1C') if is_ibm => visit(at, Some('\x7F')),
        Some('\x7F') if is_ibm => visit(at, Some('\x1A')),
        _ => visit(at, character),
    };
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let (mut start, mut at, mut units) = (0, 0, [0; 8]);
    while at < string.len() {
        let is_last = at + 1 == string.len();
        let (result, read, written) =
            decoder.decode_to_utf16_without_replacement(&string[at..=at], &mut units, is_last);
        at += read;
        char::decode_utf16(units[..written].iter().copied()).for_each(|decoded| visit(start, decoded.ok()));
        if let DecoderResult::Malformed(length, _) = result {
            visit(start, None);
            at = start + usize::from(length);
            decoder = encoding.new_decoder_without_bom_handling();
        } else if written == 0 {
            continue;
        }
        start = at;
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    Utf8,
    Utf16,
    Utf32,
}

impl Target {
    pub fn named(name: &str) -> Result<Self> {
        match name {
            "UTF-8" => Ok(Self::Utf8),
            "UTF-16-BE" => Ok(Self::Utf16),
            "UTF-32-BE" => Ok(Self::Utf32),
            _ => bail!("output_encoding must be UTF-8, UTF-16-BE or UTF-32-BE, got {name:?}"),
        }
    }

    pub fn encode(self, character: char, text: &mut Vec<u8>) {
        match self {
            Self::Utf8 => text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            Self::Utf16 => {
                text.extend(character.encode_utf16(&mut [0; 2]).iter().flat_map(|u| u.to_be_bytes()))
            }
            Self::Utf32 => text.extend(u32::from(character).to_be_bytes()),
        }
    }
}
