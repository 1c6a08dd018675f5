//! SentencePiece's normalizer: a table of replacements, and rules for spaces.

use super::proto::NormalizerSpec;
use crate::families::strings::column::until_nul;
use crate::families::text::trie::Trie;

/// What stands for a space in a piece.
pub const SPACE: &[u8] = "\u{2581}".as_bytes();

#[derive(Default)]
pub struct Normalized {
    pub text: Vec<u8>,
    /// The offset in the source of each byte, and then of the end.
    pub sources: Vec<usize>,
}

impl Normalized {
    #[inline]
    fn push(&mut self, text: &[u8], source: usize) {
        for &byte in text {
            self.text.push(byte);
            self.sources.push(source);
        }
    }
}

/// The first character of a text, or U+FFFD for its first byte, and the number of bytes that it stands for.
#[inline]
pub fn first_character(text: &[u8]) -> (&[u8], usize) {
    let length = character_length(text);
    match &text[..length] {
        valid if valid.is_ascii() || str::from_utf8(valid).is_ok() => (valid, length),
        _ => ("\u{FFFD}".as_bytes(), 1),
    }
}

/// The length of the first character, as its first byte tells it.
#[inline]
pub fn character_length(text: &[u8]) -> usize {
    (text[0].leading_ones() as usize).clamp(1, 4).min(text.len())
}

impl NormalizerSpec {
    /// The trie and its strings, unless the map is corrupt.
    pub fn replacements(&self) -> Option<(Trie<'_>, &[u8])> {
        let Some((size, rest)) = self.precompiled_charsmap.split_first_chunk() else {
            return self.precompiled_charsmap.is_empty().then_some((Trie::new(&[]), &[]));
        };
        let (trie, strings) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
        Some((Trie::new(trie), strings))
    }

    /// The keys of `protected` stay as they are. The dummy space goes last if `as_suffix`.
    pub fn normalize(&self, source: &[u8], protected: Trie, as_suffix: bool, out: &mut Normalized) {
        let (replacements, strings) = self.replacements().unwrap_or((Trie::new(&[]), &[]));
        // What the text at an offset becomes, and how much of it does.
        let step = |at: usize| {
            let rest = &source[at..];
            if let Some((length, _)) = protected.longest_prefix(Trie::ROOT, rest) {
                return (&rest[..length], length);
            }
            match replacements.longest_prefix(Trie::ROOT, rest) {
                Some((length, at)) => (until_nul(strings.get(at as usize..).unwrap_or_default()), length),
                None => first_character(rest),
            }
        };
        let (trims, space) =
            (self.remove_extra_whitespaces, if self.escape_whitespaces { SPACE } else { b" " });
        out.text.clear();
        out.sources.clear();
        let mut at = 0;
        while trims && at < source.len() && step(at).0 == b" " {
            at += step(at).1;
        }
        if at == source.len() {
            return;
        }
        if self.add_dummy_prefix && !as_suffix {
            out.push(space, at);
        }
        let mut drops_spaces = trims;
        while at < source.len() {
            let (text, length) = step(at);
            let text = &text[text.iter().take_while(|&&byte| drops_spaces && byte == b' ').count()..];
            for byte in text {
                out.push(if *byte == b' ' { space } else { std::slice::from_ref(byte) }, at);
                drops_spaces = trims && *byte == b' ';
            }
            at += length;
        }
        while let Some(kept) = out.text.strip_suffix(space).filter(|_| trims).map(<[u8]>::len) {
            at = out.sources[kept];
            out.text.truncate(kept);
            out.sources.truncate(kept);
        }
        if self.add_dummy_prefix && as_suffix {
            out.push(space, at);
        }
        out.sources.push(at);
    }
}
