//! Ops that measure, recase or shorten each string.

use runtime::Kernel;
use tensor::{Result, bail, ensure, error};

use super::column::{
    is_trailing, map_strings, map_values, quoted, same_shape, spread, spread_index, trim, until_nul,
};
use crate::framework::operand::integers;
use crate::{Bind, Dim, Extent, Fact, Primitive};

fn counts_characters(unit: &str) -> Result<bool> {
    match unit {
        "BYTE" => Ok(false),
        "UTF8_CHAR" => Ok(true),
        _ => bail!("unit must be BYTE or UTF8_CHAR, got {unit:?}"),
    }
}

op! {
    primitive tf.StringLength(input: string) -> (output: int32);
    attrs { unit: String = "BYTE".into() }
}

impl Primitive for StringLength {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let characters = counts_characters(&self.unit)?;
        let length = move |string: &[u8]| {
            if characters { string.iter().filter(|&&byte| !is_trailing(byte)).count() } else { string.len() }
        };
        Ok(Kernel::new(move |frame| frame.finish(map_values(frame, 2, |string| length(string) as i32)?)))
    }
}

fn recase(encoding: &str, ascii: fn(&mut [u8]), unicode: fn(&str) -> String) -> Result<Kernel> {
    ensure!(matches!(encoding, "" | "utf-8"), "encoding must be empty or utf-8, got {encoding:?}");
    let is_utf8 = !encoding.is_empty();
    Ok(Kernel::new(move |frame| {
        map_strings(frame, usize::from(is_utf8), |string, text| {
            // TensorFlow hands UTF-8 to ICU as a C string.
            let (string, start) = (if is_utf8 { until_nul(string) } else { string }, text.len());
            if is_utf8 && !string.is_ascii() {
                text.extend_from_slice(unicode(&String::from_utf8_lossy(string)).as_bytes());
            } else {
                text.extend_from_slice(string);
                ascii(&mut text[start..]);
            }
            Ok(())
        })
    }))
}

op! {
    primitive tf.StringLower(input: string) -> (output: string);
    attrs { encoding: String = String::new() }
}

impl Primitive for StringLower {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        recase(&self.encoding, <[u8]>::make_ascii_lowercase, str::to_lowercase)
    }
}

op! {
    primitive tf.StringUpper(input: string) -> (output: string);
    attrs { encoding: String = String::new() }
}

impl Primitive for StringUpper {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        recase(&self.encoding, <[u8]>::make_ascii_uppercase, str::to_uppercase)
    }
}

op! {
    primitive tf.StringStrip(input: string) -> (output: string);
}

impl Primitive for StringStrip {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let input = frame.input(0);
            let stripped = input.substrings(input.shape(), &Vec::from_iter(input.strings()?.map(trim)))?;
            frame.finish(stripped)
        }))
    }
}

op! {
    /// A negative `pos` counts from the end.
    primitive tf.Substr(input: string, pos: T, len: T) -> (output: string);
    attrs { unit: String = "BYTE".into() }
}

/// A negative length takes all the rest.
fn byte_range(string: &[u8], position: i64, length: i64) -> Option<&[u8]> {
    let start = if position < 0 { position + string.len() as i64 } else { position };
    let rest = string.get(usize::try_from(start).ok()?..)?;
    Some(&rest[..rest.len().min(length as usize)])
}

/// A negative length takes nothing.
fn character_range(string: &[u8], position: i64, length: i64) -> Option<&[u8]> {
    fn boundaries(string: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
        (0..=string.len()).filter(|&at| at == 0 || string.get(at).is_none_or(|&byte| !is_trailing(byte)))
    }
    let start = match usize::try_from(position) {
        Ok(position) => boundaries(string).nth(position)?,
        Err(_) if length < 0 => return None,
        Err(_) => boundaries(string).nth_back(position.unsigned_abs() as usize)?,
    };
    let rest = &string[start..];
    Some(&rest[..boundaries(rest).nth(length.max(0) as usize).unwrap_or(rest.len())])
}

impl Primitive for Substr {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(Dim::broadcast_shapes(operands[0].dims()?, operands[1].dims()?).ok()?)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        let range = if counts_characters(&self.unit)? { character_range } else { byte_range };
        Ok(Kernel::new(move |frame| {
            let [input, pos, len] = [0, 1, 2].map(|at| frame.input(at).shape());
            ensure!(pos == len, "pos and len must have one shape, got {pos:?} and {len:?}");
            let shape = usize::broadcast_shapes(input, pos)?;
            let operand = |at| spread(frame, isa, frame.input(at), &shape);
            let (input, pos) = (operand(0)?, operand(1)?);
            let (strings, positions) = (input.indexed_strings()?, integers(&pos)?);
            let lengths = integers(&operand(2)?)?;
            let pieces = (0..usize::product(&shape)).map(|index| {
                let (string, at) = (strings.get(spread_index(&input, index)), spread_index(&pos, index));
                range(string, positions[at], lengths[at]).ok_or_else(|| {
                    error!(InvalidArgument, "pos {} is out of range for {}", positions[at], quoted(string))
                })
            });
            frame.finish(input.substrings(&shape, &pieces.collect::<Result<Vec<_>>>()?)?)
        }))
    }
}
