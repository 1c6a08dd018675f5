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

family! {
    fast_bert: FastBertNormalize, FastWordpieceDetokenize, FastWordpieceTokenizeWithOffsets;
    normalize: CaseFoldUTF8, FindSourceOffsets, NormalizeUTF8, NormalizeUTF8WithOffsetsMap;
    sentencepiece: SentencepieceDetokenizeOp, SentencepieceIdToStringOp, SentencepieceOp,
        SentencepieceStringToIdOp, SentencepieceTokenizeOp, SentencepieceTokenizeWithOffsetsOp,
        SentencepieceVocabSizeOp;
    splitters: RegexSplitWithOffsets, UnicodeScriptTokenizeWithOffsets, WhitespaceTokenizeWithOffsets,
        WhitespaceTokenizeWithOffsetsV2;
    trim: RoundRobinGenerateMasks, RoundRobinTrim;
    wordpiece: WordpieceTokenizeWithOffsets;
}
