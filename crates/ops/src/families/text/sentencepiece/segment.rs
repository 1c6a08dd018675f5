//! The algorithms that cut a normalized text into pieces.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashMap;

use super::model::Model;
use super::normalizer::{SPACE, character_length};
use super::proto::{Algorithm, Kind};
use crate::families::text::trie::Trie;

/// How much less likely than the rarest piece an unknown character is, as a logarithm.
const UNKNOWN_PENALTY: f32 = 10.0;

/// The best way to spell a text up to some offset.
#[derive(Clone, Copy, Default)]
struct Path {
    score: f32,
    /// Of the last piece. It is zero while no way is known.
    length: u32,
    id: u32,
}

/// What BPE has made of the text at some offset.
#[derive(Clone, Copy, Default)]
struct Symbol {
    /// Zero inside another symbol.
    length: usize,
    previous: Option<usize>,
    is_frozen: bool,
}

/// A possible merge: its score, where it starts, and its length. The leftmost of the best comes first.
type Merge = (i32, Reverse<usize>, usize);

#[derive(Default)]
pub struct Segmenter {
    /// The length and the number of each piece.
    pub pieces: Vec<(usize, u32)>,
    paths: Vec<Path>,
    symbols: Vec<Symbol>,
    merges: BinaryHeap<Merge>,
    /// Where each unused piece that has been made is cut in two again.
    seams: HashMap<u32, usize>,
}

/// An integer that sorts as the float does.
fn ordered(score: f32) -> i32 {
    let bits = (score + 0.0).to_bits() as i32;
    bits ^ ((bits >> 31) & i32::MAX)
}

impl Segmenter {
    pub fn segment(&mut self, model: &Model, text: &[u8]) {
        self.pieces.clear();
        match model.proto.trainer.algorithm() {
            Algorithm::Unigram => self.unigram(model, text),
            Algorithm::Bpe => self.bpe(model, text),
            Algorithm::Char => self.cut(model, text, |rest| first_symbol(model, rest).length),
            Algorithm::Word => self.cut(model, text, |rest| {
                memchr::memmem::find(&rest[1..], SPACE).map_or(rest.len(), |at| at + 1)
            }),
        }
    }

    fn cut(&mut self, model: &Model, mut rest: &[u8], length: impl Fn(&[u8]) -> usize) {
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(length(rest));
            self.pieces.push((piece.len(), model.id(piece)));
        }
    }

    /// Viterbi's search. Ties depend on the precision of each sum, which is SentencePiece's.
    fn unigram(&mut self, model: &Model, text: &[u8]) {
        let (paths, trie) = (&mut self.paths, Trie::new(&model.trie));
        paths.clear();
        paths.resize(text.len() + 1, Path::default());
        let mut start = 0;
        while start < text.len() {
            let (before, character) = (paths[start].score, character_length(&text[start..]));
            let mut offer = |length: usize, id, score: f64| {
                let best = &mut paths[start + length];
                if best.length == 0 || score > best.score.into() {
                    *best = Path { score: score as f32, length: length as u32, id };
                }
            };
            let mut is_known = false;
            for (length, id) in trie.prefixes(Trie::ROOT, &text[start..]) {
                offer(length, id, model.scores[id as usize] + f64::from(before));
                is_known |= length == character;
            }
            if !is_known {
                offer(character, model.unknown, (model.least_score - UNKNOWN_PENALTY + before).into());
            }
            start += character;
        }
        let mut end = text.len();
        while end > 0 {
            self.pieces.push((paths[end].length as usize, paths[end].id));
            end -= paths[end].length as usize;
        }
        self.pieces.reverse();
    }

    /// Notes that the symbol at `start` and the next could be merged, if they spell a piece.
    fn offer_merge(&mut self, model: &Model, text: &[u8], start: usize) {
        let left = self.symbols[start];
        let Some(right) = self.symbols.get(start + left.length) else { return };
        let length = left.length + right.length;
        let id = model.id(&text[start..start + length]);
        let kind = model.kind(id);
        if !(left.is_frozen || right.is_frozen)
            && matches!(kind, Kind::Normal | Kind::UserDefined | Kind::Unused)
        {
            self.merges.push((ordered(model.proto.pieces[id as usize].score), Reverse(start), length));
            if kind == Kind::Unused {
                self.seams.insert(id, left.length);
            }
        }
    }

    fn bpe(&mut self, model: &Model, text: &[u8]) {
        self.symbols.clear();
        self.symbols.resize(text.len(), Symbol::default());
        self.seams.clear();
        let (mut start, mut previous) = (0, None);
        while start < text.len() {
            self.symbols[start] = Symbol { previous, ..first_symbol(model, &text[start..]) };
            previous.inspect(|&previous| self.offer_merge(model, text, previous));
            (previous, start) = (Some(start), start + self.symbols[start].length);
        }
        while let Some((_, Reverse(start), length)) = self.merges.pop() {
            let Symbol { length: left, previous, .. } = self.symbols[start];
            // Either symbol may have changed since the merge was noted.
            if left == 0 || self.symbols.get(start + left).is_none_or(|right| left + right.length != length) {
                continue;
            }
            (self.symbols[start].length, self.symbols[start + left].length) = (length, 0);
            if let Some(next) = self.symbols.get_mut(start + length) {
                next.previous = Some(start);
            }
            previous.into_iter().chain([start]).for_each(|start| self.offer_merge(model, text, start));
        }
        let mut start = 0;
        while let Some(&Symbol { length, .. }) = self.symbols.get(start) {
            self.emit(model, &text[start..start + length]);
            start += length;
        }
    }

    fn emit(&mut self, model: &Model, piece: &[u8]) {
        let id = model.id(piece);
        match self.seams.get(&id) {
            Some(&seam) => {
                [&piece[..seam], &piece[seam..]].into_iter().for_each(|half| self.emit(model, half))
            }
            None => self.pieces.push((piece.len(), id)),
        }
    }
}

/// A piece that the user defined, which is never merged, or else one character.
fn first_symbol(model: &Model, text: &[u8]) -> Symbol {
    let defined = Trie::new(&model.user_defined).longest_prefix(Trie::ROOT, text);
    let length = defined.map_or(character_length(text), |(length, _)| length);
    Symbol { length, previous: None, is_frozen: defined.is_some() }
}
