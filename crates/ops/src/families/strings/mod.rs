//! Ops on strings: joining, splitting, formatting, regular expressions and Unicode.

pub mod column;
pub mod compare;
pub mod encodings;
pub(super) mod format;
pub mod join;
mod ngrams;
pub mod re2;
mod regex;
pub mod script;
mod split;
mod transform;
mod unicode;

pub use format::AsString;
pub use split::{StringSplit, StringSplitV2};

family! {
    compare: Comparable, OnStrings;
    format: AsString, StringFormat;
    join: ReduceJoin, StringJoin, UnsortedSegmentJoin;
    ngrams: StringNGrams;
    regex: RegexFullMatch, RegexReplace, StaticRegexFullMatch, StaticRegexReplace;
    script: UnicodeScript;
    split: StringSplit, StringSplitV2;
    transform: StringLength, StringLower, StringStrip, StringUpper, Substr;
    unicode: UnicodeDecode, UnicodeDecodeWithOffsets, UnicodeEncode, UnicodeTranscode;
}
