//! Ops between strings and code points.

use ir::Value;
use runtime::{Frame, Kernel};
use tensor::{DType, Result, Tensor, bail, ensure, error};

use super::column::{build, nanos, offsets_tensor, quoted, row_splits, same_shape};
use super::encodings::{Source, Target};
use crate::framework::operand::require_rank;
use crate::{Bind, Builder, Composite, Declaration, Dim, Extent, Fact, Primitive, Values};

/// What becomes of a malformed character.
#[derive(Clone, Copy)]
struct Errors {
    is_strict: bool,
    /// `None` to leave it out.
    replacement: Option<char>,
    replaces_controls: bool,
}

impl Errors {
    fn new(errors: &str, replacement: i64, replaces_controls: bool) -> Result<Self> {
        ensure!(
            matches!(errors, "strict" | "replace" | "ignore"),
            "errors must be strict, replace or ignore, got {errors:?}"
        );
        let Some(replacement) = u32::try_from(replacement).ok().and_then(char::from_u32) else {
            bail!("replacement_char {replacement} is not a character")
        };
        let replacement = (errors != "ignore").then_some(replacement);
        Ok(Self { is_strict: errors == "strict", replacement, replaces_controls })
    }

    fn keeps(self, character: &char) -> bool {
        !self.replaces_controls || *character >= ' '
    }

    fn mend(self, character: Option<char>) -> Option<char> {
        character.filter(|character| self.keeps(character)).or(self.replacement)
    }

    fn check(self, string: &[u8], first_fault: Option<usize>) -> Result<()> {
        match first_fault {
            Some(at) if self.is_strict => bail!("invalid character at byte {at} of {}", quoted(string)),
            _ => Ok(()),
        }
    }
}

op! {
    primitive tf.UnicodeDecodeWithOffsets(input: string)
        -> (row_splits: Tsplits, char_values: int32, char_to_byte_starts: int64);
    attrs {
        input_encoding: String,
        errors: String = "replace".into(),
        replacement_char: i64 = 0xFFFD,
        replace_control_characters: bool = false,
        Tsplits: DType = DType::I64,
    }
}

fn decode_all(frame: &Frame, source: Source, errors: Errors, splits_type: DType) -> Result<[Tensor; 3]> {
    let (mut splits, mut codes, mut offsets) = (vec![0], Vec::new(), Vec::new());
    let source = source.by_index(frame.input(0))?;
    for (index, string) in frame.input(0).strings()?.enumerate() {
        let mut first_fault = None;
        source(index).decode(string, |offset, character| {
            first_fault = first_fault.or(character.is_none().then_some(offset));
            if let Some(character) = errors.mend(character) {
                codes.push(character as i32);
                offsets.push(offset as i64);
            }
        });
        errors.check(string, first_fault)?;
        splits.push(codes.len());
    }
    let shape = [codes.len()];
    Ok([offsets_tensor(splits_type, &splits)?, Tensor::new(&shape, &codes)?, Tensor::new(&shape, &offsets)?])
}

impl Primitive for UnicodeDecodeWithOffsets {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results.iter_mut().try_for_each(|result| result.set_rank(1));
        results[0].set_shape([Dim::of(operands[0].count()? + 1)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let source = Source::named(&self.input_encoding)?;
        let errors = Errors::new(&self.errors, self.replacement_char, self.replace_control_characters)?;
        Ok(Kernel::new(move |frame| frame.finish_all(decode_all(frame, source, errors, self.Tsplits)?)))
    }
}

op! {
    composite tf.UnicodeDecode(input: string) -> (row_splits: Tsplits, char_values: int32);
    attrs {
        input_encoding: String,
        errors: String = "replace".into(),
        replacement_char: i64 = 0xFFFD,
        replace_control_characters: bool = false,
        Tsplits: DType = DType::I64,
    }
}

impl Composite for UnicodeDecode {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        Ok(b.build(&UnicodeDecodeWithOffsets::DEF, &self.write(), operands)?[..2].into())
    }
}

op! {
    primitive tf.UnicodeTranscode(input: string) -> (output: string);
    attrs {
        input_encoding: String,
        output_encoding: String,
        errors: String = "replace".into(),
        replacement_char: i64 = 0xFFFD,
        replace_control_characters: bool = false,
    }
}

impl Primitive for UnicodeTranscode {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let (source, target) = (Source::named(&self.input_encoding)?, Target::named(&self.output_encoding)?);
        let errors = Errors::new(&self.errors, self.replacement_char, self.replace_control_characters)?;
        Ok(Kernel::new(move |frame| {
            let input = frame.input(0);
            let (strings, source) = (input.indexed_strings()?, source.by_index(input)?);
            frame.finish(build(frame, input.shape(), nanos(input, 0, 3)?, |index, text| {
                let (string, mut first_fault) = (strings.get(index), None);
                source(index).decode(string, |offset, character| {
                    let is_kept = character.is_some_and(|character| errors.keeps(&character));
                    first_fault = first_fault.or((!is_kept).then_some(offset));
                    errors.mend(character).inspect(|&character| target.encode(character, text));
                });
                errors.check(string, first_fault)
            })?)
        }))
    }
}

op! {
    primitive tf.UnicodeEncode(input_values: int32, input_splits: Tsplits) -> (output: string);
    attrs { errors: String = "replace".into(), output_encoding: String, replacement_char: i64 = 0xFFFD }
}

impl Primitive for UnicodeEncode {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(1);
        results[0].set_shape([Dim::of(operands[1].count()?.checked_sub(1)?)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let target = Target::named(&self.output_encoding)?;
        let errors = Errors::new(&self.errors, self.replacement_char, false)?;
        Ok(Kernel::new(move |frame| {
            let codes = require_rank(frame.input(0), 1, "input_values")?.values::<i32>()?;
            let splits = row_splits(require_rank(frame.input(1), 1, "input_splits")?, codes.len())?;
            frame.finish(build(frame, &[splits.len() - 1], 2 * codes.len(), |row, text| {
                for &code in &codes[splits[row]..splits[row + 1]] {
                    let character = char::from_u32(code as u32);
                    if character.is_none() && errors.is_strict {
                        return Err(error!(InvalidArgument, "code point {code} is not a character"));
                    }
                    errors.mend(character).inspect(|&character| target.encode(character, text));
                }
                Ok(())
            })?)
        }))
    }
}
