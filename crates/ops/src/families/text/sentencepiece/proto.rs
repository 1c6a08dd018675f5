//! The fields of SentencePiece's `ModelProto` that bear on tokens, under its numbers.

use prost::{Enumeration, Message};

#[derive(Message)]
pub struct ModelProto {
    #[prost(message, repeated, tag = "1")]
    pub pieces: Vec<Piece>,
    #[prost(message, required, tag = "2")]
    pub trainer: TrainerSpec,
    #[prost(message, required, tag = "3")]
    pub normalizer: NormalizerSpec,
    #[prost(message, required, tag = "5")]
    pub denormalizer: NormalizerSpec,
}

#[derive(Message)]
pub struct Piece {
    #[prost(bytes, required, tag = "1")]
    pub text: Vec<u8>,
    #[prost(float, required, tag = "2")]
    pub score: f32,
    #[prost(enumeration = "Kind", optional, tag = "3")]
    pub kind: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Enumeration)]
pub enum Kind {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

#[derive(Clone, Copy, Debug, PartialEq, Enumeration)]
pub enum Algorithm {
    Unigram = 1,
    Bpe = 2,
    Word = 3,
    Char = 4,
}

#[derive(Message)]
pub struct TrainerSpec {
    #[prost(enumeration = "Algorithm", optional, tag = "3")]
    pub algorithm: Option<i32>,
    #[prost(bool, required, tag = "24")]
    pub treat_whitespace_as_suffix: bool,
    #[prost(bool, required, tag = "35")]
    pub byte_fallback: bool,
    #[prost(string, required, tag = "44", default = " \u{2047} ")]
    pub unk_surface: String,
    #[prost(string, required, tag = "46", default = "<s>")]
    pub bos_piece: String,
    #[prost(string, required, tag = "47", default = "</s>")]
    pub eos_piece: String,
}

#[derive(Message)]
pub struct NormalizerSpec {
    /// The size of a trie in four bytes, the trie, and the strings that its values point to.
    #[prost(bytes, required, tag = "2")]
    pub precompiled_charsmap: Vec<u8>,
    #[prost(bool, required, tag = "3", default = "true")]
    pub add_dummy_prefix: bool,
    #[prost(bool, required, tag = "4", default = "true")]
    pub remove_extra_whitespaces: bool,
    #[prost(bool, required, tag = "5", default = "true")]
    pub escape_whitespaces: bool,
}
