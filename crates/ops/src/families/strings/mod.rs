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

use self::regex::{RegexFullMatch, RegexReplace, StaticRegexFullMatch, StaticRegexReplace};
use compare::{Comparable, OnStrings};
pub use format::AsString;
use format::StringFormat;
use join::{ReduceJoin, StringJoin, UnsortedSegmentJoin};
use ngrams::StringNGrams;
use script::UnicodeScript;
pub use split::{StringSplit, StringSplitV2};
use transform::{StringLength, StringLower, StringStrip, StringUpper, Substr};
use unicode::{UnicodeDecode, UnicodeDecodeWithOffsets, UnicodeEncode, UnicodeTranscode};

family! {
    Comparable, OnStrings, AsString, StringFormat, ReduceJoin, StringJoin, UnsortedSegmentJoin, StringNGrams,
    RegexFullMatch, RegexReplace, StaticRegexFullMatch, StaticRegexReplace, UnicodeScript, StringSplit,
    StringSplitV2, StringLength, StringLower, StringStrip, StringUpper, Substr, UnicodeDecode,
    UnicodeDecodeWithOffsets, UnicodeEncode, UnicodeTranscode,
}
