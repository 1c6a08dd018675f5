//! The ops of the `tensorflow-text` library: normalizers and tokenizers.

mod fast_bert;
mod flatbuffer;
mod normalize;
mod sentencepiece;
mod splitters;
mod tokens;
mod trie;
mod trim;
mod wordpiece;

use fast_bert::{FastBertNormalize, FastWordpieceDetokenize, FastWordpieceTokenizeWithOffsets};
use normalize::{CaseFoldUTF8, FindSourceOffsets, NormalizeUTF8, NormalizeUTF8WithOffsetsMap};
use sentencepiece::{
    SentencepieceDetokenizeOp, SentencepieceIdToStringOp, SentencepieceOp, SentencepieceStringToIdOp,
    SentencepieceTokenizeOp, SentencepieceTokenizeWithOffsetsOp, SentencepieceVocabSizeOp,
};
use splitters::{
    RegexSplitWithOffsets, UnicodeScriptTokenizeWithOffsets, WhitespaceTokenizeWithOffsets,
    WhitespaceTokenizeWithOffsetsV2,
};
use trim::{RoundRobinGenerateMasks, RoundRobinTrim};
use wordpiece::WordpieceTokenizeWithOffsets;

family! {
    FastBertNormalize, FastWordpieceDetokenize, FastWordpieceTokenizeWithOffsets, CaseFoldUTF8,
    FindSourceOffsets, NormalizeUTF8, NormalizeUTF8WithOffsetsMap, SentencepieceDetokenizeOp,
    SentencepieceIdToStringOp, SentencepieceOp, SentencepieceStringToIdOp, SentencepieceTokenizeOp,
    SentencepieceTokenizeWithOffsetsOp, SentencepieceVocabSizeOp, RegexSplitWithOffsets,
    UnicodeScriptTokenizeWithOffsets, WhitespaceTokenizeWithOffsets, WhitespaceTokenizeWithOffsetsV2,
    RoundRobinGenerateMasks, RoundRobinTrim, WordpieceTokenizeWithOffsets,
}
