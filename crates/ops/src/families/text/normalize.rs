//! Unicode normalization and case folding. Malformed bytes pass through unchanged.

use std::iter::once;
use std::ops::Range;
use std::sync::Arc;

use caseless::Caseless;
use runtime::Kernel;
use tensor::{DType, Object, Result, StringsBuilder, Tensor, bail, ensure, error};
use unicode_normalization::char::canonical_combining_class;
use unicode_normalization::{self as unicode, IsNormalized, UnicodeNormalization};

use crate::families::strings::column::{map_strings, row_splits, same_shape};
use crate::{Bind, Dim, Extent, Fact, Primitive};

#[derive(Clone, Copy, PartialEq)]
enum Form {
    C,
    D,
    KC,
    KD,
    /// Unicode's `NFKC_Casefold`.
    Folded,
}

/// Unicode's `Default_Ignorable_Code_Point`.
fn is_ignorable(character: char) -> bool {
    matches!(u32::from(character),
        0xAD | 0x34F | 0x61C | 0x115F..=0x1160 | 0x17B4..=0x17B5 | 0x180B..=0x180F | 0x200B..=0x200F
        | 0x202A..=0x202E | 0x2060..=0x206F | 0x3164 | 0xFE00..=0xFE0F | 0xFEFF | 0xFFA0 | 0xFFF0..=0xFFF8
        | 0x1BCA0..=0x1BCA3 | 0x1D173..=0x1D17A | 0xE0000..=0xE0FFF)
}

impl Form {
    fn named(name: &str) -> Result<Self> {
        Ok(match &*name.to_ascii_uppercase() {
            "NFC" => Self::C,
            "NFD" => Self::D,
            "NFKC" => Self::KC,
            "NFKD" => Self::KD,
            _ => bail!("normalization_form must be NFC, NFD, NFKC or NFKD, got {name:?}"),
        })
    }

    fn composes(self) -> bool {
        !matches!(self, Self::D | Self::KD)
    }

    /// Whether a text is certain to stay as it is, but for the case of ASCII letters.
    fn keeps(self, text: impl Iterator<Item = char> + Clone) -> bool {
        let folds = |c: char| !c.is_ascii() && (is_ignorable(c) || once(c).default_case_fold().ne([c]));
        IsNormalized::Yes
            == match self {
                Self::C => unicode::is_nfc_quick(text),
                Self::D => unicode::is_nfd_quick(text),
                Self::KD => unicode::is_nfkd_quick(text),
                Self::Folded if text.clone().any(folds) => IsNormalized::No,
                Self::KC | Self::Folded => unicode::is_nfkc_quick(text),
            }
    }

    fn decompose(self, character: char, out: &mut Vec<char>) {
        match self {
            Self::C | Self::D => unicode::char::decompose_canonical(character, |part| out.push(part)),
            Self::KC | Self::KD => unicode::char::decompose_compatible(character, |part| out.push(part)),
            Self::Folded => {
                let folded = once(character).nfkd().default_case_fold().nfkd();
                out.extend(folded.filter(|&part| !is_ignorable(part)));
            }
        }
    }

    /// Whether nothing before a character can combine or trade places with it.
    fn starts_segment(self, character: char, scratch: &mut Vec<char>) -> bool {
        scratch.clear();
        self.decompose(character, scratch);
        scratch.first().is_some_and(|&first| {
            let may_combine = self.composes() && unicode::is_nfc_quick(once(first)) == IsNormalized::Maybe;
            canonical_combining_class(first) == 0 && !may_combine
        })
    }

    /// Appends the normal form of `string`, and reports each part that it had to replace, and the new part.
    fn apply(self, string: &[u8], text: &mut Vec<u8>, mut report: impl FnMut(Range<usize>, Range<usize>)) {
        let (first, mut parts) = (text.len(), Vec::new());
        let is_plain = |c: char| c.is_ascii() || canonical_combining_class(c) == 0 && self.keeps(once(c));
        let mut offset = 0;
        for chunk in string.utf8_chunks() {
            let mut rest = chunk.valid();
            while let Some((at, odd)) = rest.char_indices().find(|&(_, character)| !is_plain(character)) {
                let joins_last = self.composes() && !self.starts_segment(odd, &mut parts);
                let start = if joins_last { rest.floor_char_boundary(at.saturating_sub(1)) } else { at };
                let mut later = rest[at..].char_indices().skip(1);
                let end = later.find(|&(_, next)| next.is_ascii() || self.starts_segment(next, &mut parts));
                let end = end.map_or(rest.len(), |(length, _)| at + length);
                text.extend_from_slice(&rest.as_bytes()[..start]);
                let (segment, before) = (&rest[start..end], text.len());
                if self.keeps(segment.chars()) {
                    text.extend_from_slice(segment.as_bytes());
                } else {
                    parts.clear();
                    segment.chars().for_each(|character| self.decompose(character, &mut parts));
                    let append = |c: char| text.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
                    let parts = parts.iter().copied();
                    if self.composes() {
                        parts.nfc().for_each(append)
                    } else {
                        parts.nfd().for_each(append)
                    }
                    report(offset + start..offset + end, before - first..text.len() - first);
                }
                (rest, offset) = (&rest[end..], offset + end);
            }
            text.extend_from_slice(rest.as_bytes());
            text.extend_from_slice(chunk.invalid());
            offset += rest.len() + chunk.invalid().len();
        }
        if self == Self::Folded {
            text[first..].make_ascii_lowercase();
        }
    }

    fn kernel(self) -> Kernel {
        Kernel::new(move |frame| {
            map_strings(frame, 3, |string, text| {
                self.apply(string, text, |_, _| ());
                Ok(())
            })
        })
    }
}

op! {
    primitive tf.CaseFoldUTF8(input: string) -> (output: string);
}

impl Primitive for CaseFoldUTF8 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Form::Folded.kernel())
    }
}

op! {
    primitive tf.NormalizeUTF8(input: string) -> (output: string);
    attrs { normalization_form: String }
}

impl Primitive for NormalizeUTF8 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Form::named(&self.normalization_form)?.kernel())
    }
}

/// How a normalized string came from its source.
struct OffsetsMap {
    /// A part of the source and the part that it became, in order.
    changes: Vec<(Range<usize>, Range<usize>)>,
    source_length: usize,
}

impl OffsetsMap {
    /// An offset inside a changed part belongs to the end of its source.
    fn source_offset(&self, offset: i64) -> i64 {
        let offset = offset.max(0) as usize;
        let earlier = &self.changes[..self.changes.partition_point(|(_, new)| new.start < offset)];
        let source = earlier.last().map_or(offset, |(old, new)| old.end + offset.saturating_sub(new.end));
        source.min(self.source_length) as i64
    }
}

op! {
    primitive tf.NormalizeUTF8WithOffsetsMap(input: string) -> (output: string, offsets_map: variant);
    attrs { normalization_form: String }
}

impl Primitive for NormalizeUTF8WithOffsetsMap {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let form = Form::named(&self.normalization_form)?;
        Ok(Kernel::new(move |frame| {
            let (input, mut out, mut maps) = (frame.input(0), StringsBuilder::default(), Vec::new());
            for string in input.strings()? {
                let mut changes = Vec::new();
                form.apply(string, &mut out.text, |old, new| changes.push((old, new)));
                out.end_string();
                out.check_size()?;
                maps.push(Some(Arc::new(OffsetsMap { changes, source_length: string.len() }) as Object));
            }
            let maps = Tensor::from_objects(DType::Variant, input.shape(), maps)?;
            frame.finish_all([out.finish(input.shape())?, maps])
        }))
    }
}

op! {
    /// As in tensorflow-text, there is one map for each row that has offsets.
    primitive tf.FindSourceOffsets(
        offsets_map: variant, input_offsets_values: int64, input_offsets_splits: Tsplits,
    ) -> (output_offsets_values: int64);
}

impl Primitive for FindSourceOffsets {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([operands[1].dims().map_or(Dim::UNKNOWN, Dim::product)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let (maps, offsets) = (frame.input(0), frame.input(1));
            let mut splits = row_splits(frame.input(2), offsets.len())?;
            splits.dedup();
            let rows = splits.len() - 1;
            ensure!(maps.len() == rows, "there are {} maps for {rows} rows of offsets", maps.len());
            let mut out = offsets.duplicate()?.reshape(&[offsets.len()])?;
            for (map, row) in maps.objects()?.zip(splits.windows(2)) {
                let map = map.and_then(|map| map.downcast_ref::<OffsetsMap>());
                let map = map.ok_or_else(|| error!(InvalidArgument, "offsets_map holds another variant"))?;
                out.values_mut()?[row[0]..row[1]].iter_mut().for_each(|at| *at = map.source_offset(*at));
            }
            frame.finish(out)
        }))
    }
}
