//! A SentencePiece model: from a text to its tokens, and back.

use std::ops::Range;

use hashbrown::HashMap;
use prost::Message;
use tensor::{Result, bail, ensure, error};

use super::normalizer::{Normalized, SPACE, first_character};
use super::proto::{Algorithm, Kind, ModelProto};
use super::segment::Segmenter;
use crate::families::strings::column::quoted;
use crate::families::text::trie::{self, MAX_KEY_BYTES, Trie};

pub struct Model {
    pub proto: ModelProto,
    ids: HashMap<Box<[u8]>, u32>,
    pub unknown: u32,
    /// The piece of each byte, if unknown characters are spelled in bytes.
    byte_ids: Vec<u32>,
    /// The units of two tries. Only the unigram algorithm has the first.
    pub trie: Vec<u8>,
    pub user_defined: Vec<u8>,
    /// As the unigram algorithm weighs pieces.
    pub scores: Vec<f64>,
    pub least_score: f32,
}

/// What is done to a row of tokens after encoding, or before decoding.
#[derive(Clone, Copy)]
pub struct Extras {
    pub first: Option<u32>,
    pub last: Option<u32>,
    pub reverses: bool,
}

impl Extras {
    fn apply<T>(self, tokens: &mut Vec<T>, marker: impl Fn(u32) -> T) {
        tokens.splice(..0, self.first.map(&marker));
        tokens.extend(self.last.map(&marker));
        if self.reverses {
            tokens.reverse();
        }
    }
}

struct Token {
    id: u32,
    /// Where the text of an unknown token lies in the normalized text.
    unknown: Range<usize>,
    source: Range<usize>,
}

#[derive(Default)]
pub struct Scratch {
    normalized: Normalized,
    segmenter: Segmenter,
    tokens: Vec<Token>,
}

impl Model {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        ensure!(!bytes.is_empty(), "the SentencePiece model is empty");
        let invalid = |cause: &str| error!(Internal, "the SentencePiece model is invalid: {cause}");
        let proto = ModelProto::decode(bytes).map_err(|cause| invalid(&cause.to_string()))?;
        let pieces = || proto.pieces.iter().zip(0_u32..);
        let mut ids = HashMap::with_capacity(proto.pieces.len());
        for (piece, id) in pieces() {
            if !(1..=MAX_KEY_BYTES).contains(&piece.text.len())
                || ids.insert(piece.text[..].into(), id).is_some()
            {
                return Err(invalid(&format!(
                    "piece {} is empty, too long or repeated",
                    quoted(&piece.text)
                )));
            }
        }
        let of_kind = |kind| pieces().filter(move |(piece, _)| piece.kind() == kind);
        let [(_, unknown)] = Vec::from_iter(of_kind(Kind::Unknown))[..] else {
            return Err(invalid("it must have one unknown piece"));
        };
        let byte_id = |byte| ids.get(format!("<0x{byte:02X}>").as_bytes()).copied();
        let byte_ids: Option<_> =
            (0..if proto.trainer.byte_fallback { 256 } else { 0 }).map(byte_id).collect();
        let byte_ids = byte_ids.ok_or_else(|| invalid("it lacks the piece of some byte"))?;
        proto
            .normalizer
            .replacements()
            .and(proto.denormalizer.replacements())
            .ok_or_else(|| invalid("its map of characters is corrupt"))?;

        let normal_scores = || of_kind(Kind::Normal).map(|(piece, _)| piece.score);
        let (least_score, most) =
            (normal_scores().fold(f32::MAX, f32::min), normal_scores().fold(f32::MIN_POSITIVE, f32::max));
        let scores = proto.pieces.iter().map(|piece| match piece.kind() {
            Kind::UserDefined => f64::from(piece.text.len() as f32 * most) - 0.1,
            _ => piece.score.into(),
        });
        let trie_of = |kinds: &[Kind]| {
            trie::build(kinds.iter().flat_map(|&kind| of_kind(kind)).map(|(piece, id)| (&piece.text[..], id)))
        };
        let is_unigram = proto.trainer.algorithm() == Algorithm::Unigram;
        let trie = trie_of(if is_unigram { &[Kind::Normal, Kind::UserDefined] } else { &[] })?;
        let user_defined = trie_of(&[Kind::UserDefined])?;
        Ok(Self { scores: scores.collect(), proto, ids, unknown, byte_ids, trie, user_defined, least_score })
    }

    #[inline]
    pub fn id(&self, piece: &[u8]) -> u32 {
        self.ids.get(piece).copied().unwrap_or(self.unknown)
    }

    #[inline]
    pub fn kind(&self, id: u32) -> Kind {
        self.proto.pieces[id as usize].kind()
    }

    pub fn piece(&self, id: i32) -> Result<&[u8]> {
        match self.proto.pieces.get(id as u32 as usize) {
            Some(piece) => Ok(&piece.text),
            None => bail!(OutOfRange, "id {id} is not in [0, {})", self.proto.pieces.len()),
        }
    }

    pub fn extras(&self, [adds_first, adds_last, reverses]: [bool; 3]) -> Result<Extras> {
        let marker = |is_added: bool, piece: &str| {
            let id = self.id(piece.as_bytes());
            ensure!(!is_added || id != self.unknown, Internal, "the model has no piece {piece:?} to add");
            Ok(is_added.then_some(id))
        };
        let trainer = &self.proto.trainer;
        Ok(Extras {
            first: marker(adds_first, &trainer.bos_piece)?,
            last: marker(adds_last, &trainer.eos_piece)?,
            reverses,
        })
    }

    /// Calls `emit` with the text and the number of each token, and with where it lies in `string`.
    pub fn encode(
        &self,
        string: &[u8],
        extras: Extras,
        Scratch { normalized, segmenter, tokens }: &mut Scratch,
        mut emit: impl FnMut(&[u8], u32, Range<usize>),
    ) {
        let as_suffix = self.proto.trainer.treat_whitespace_as_suffix;
        self.proto.normalizer.normalize(string, Trie::new(&self.user_defined), as_suffix, normalized);
        let Normalized { text, sources } = normalized;
        segmenter.segment(self, text);
        let mut start = 0;
        for &(length, id) in &segmenter.pieces {
            let (end, is_unknown) = (start + length, id == self.unknown);
            let source = sources[start]..sources[end];
            match tokens.last_mut() {
                // The last byte of a character stands for all of its source.
                _ if is_unknown && !self.byte_ids.is_empty() => tokens.extend((start..end).map(|at| Token {
                    id: self.byte_ids[usize::from(text[at])],
                    unknown: 0..0,
                    source: source.start..if at + 1 == end { source.end } else { source.start },
                })),
                Some(last) if is_unknown && last.id == id => {
                    (last.unknown.end, last.source.end) = (end, source.end)
                }
                _ => tokens.push(Token { id, unknown: start..end, source }),
            }
            start = end;
        }
        extras.apply(tokens, |id| Token { id, unknown: 0..0, source: 0..0 });
        for Token { id, unknown, source } in tokens.drain(..) {
            emit(
                if id == self.unknown { &text[unknown] } else { &self.proto.pieces[id as usize].text },
                id,
                source,
            );
        }
    }

    /// Appends the text that some pieces spell.
    pub fn spell<'a>(&'a self, mut pieces: Vec<&'a [u8]>, extras: Extras, out: &mut Vec<u8>) {
        let ModelProto { trainer, normalizer, denormalizer, .. } = &self.proto;
        extras.apply(&mut pieces, |id| &self.proto.pieces[id as usize].text);
        let byte_of = |piece: &[u8]| {
            let digits =
                piece.strip_prefix(b"<0x")?.get(..2).filter(|_| self.kind(self.id(piece)) == Kind::Byte)?;
            u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
        };
        let first = out.len();
        for run in pieces.chunk_by(|a, b| byte_of(a).and(byte_of(b)).is_some()) {
            let (piece, id) = (run[0], self.id(run[0]));
            match self.kind(id) {
                Kind::Control => {}
                Kind::Unknown if piece == self.proto.pieces[id as usize].text => {
                    out.extend(trainer.unk_surface.bytes())
                }
                Kind::Unknown => out.extend_from_slice(piece),
                Kind::Byte => {
                    let (bytes, mut at) = (Vec::from_iter(run.iter().filter_map(|piece| byte_of(piece))), 0);
                    while at < bytes.len() {
                        let (character, length) = first_character(&bytes[at..]);
                        out.extend_from_slice(character);
                        at += length;
                    }
                }
                _ => {
                    let drops_space = out.len() == first
                        && (normalizer.add_dummy_prefix || normalizer.remove_extra_whitespaces);
                    let mut rest = piece.strip_prefix(SPACE).filter(|_| drops_space).unwrap_or(piece);
                    while let Some((&byte, after)) = rest.split_first() {
                        let (byte, after) =
                            rest.strip_prefix(SPACE).map_or((byte, after), |after| (b' ', after));
                        out.push(byte);
                        rest = after;
                    }
                }
            }
        }
        if !denormalizer.precompiled_charsmap.is_empty() {
            let mut restored = Normalized::default();
            denormalizer.normalize(&out[first..], Trie::new(&[]), false, &mut restored);
            out.splice(first.., restored.text);
        }
    }
}
