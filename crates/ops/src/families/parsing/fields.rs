//! Ops that read numbers and records from text.

use std::borrow::Cow;

use runtime::{Frame, Kernel};
use tensor::{DType, Result, StringsBuilder, Tensor, bail, dispatch, ensure, error};

use crate::families::strings::column::{Text, quoted, same_shape, trim};
use crate::{Bind, Fact, Primitive};

/// C's hexadecimal notation, such as `-0x1.8p3`.
fn hexadecimal(text: &str) -> Option<f64> {
    let (sign, text) =
        text.strip_prefix('-').map_or((1.0, text.strip_prefix('+').unwrap_or(text)), |rest| (-1.0, rest));
    let text = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))?;
    let (mantissa, exponent) = text.split_once(['p', 'P']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = whole.chars().chain(fraction.chars()).map(|digit| digit.to_digit(16).map(f64::from));
    let value = digits.reduce(|value, digit| Some(value? * 16.0 + digit?))??;
    let exponent = exponent.parse::<i32>().ok()?.saturating_sub(4 * fraction.len().min(1 << 20) as i32);
    Some(sign * value * f64::from(exponent / 2).exp2() * f64::from(exponent - exponent / 2).exp2())
}

/// Reads a number, which may have spaces around it, into the bytes of an element.
#[inline]
fn read_number(dtype: DType, string: &[u8], element: &mut [u8]) -> Result<()> {
    let text = str::from_utf8(trim(string)).unwrap_or_default();
    let done = match dtype {
        DType::F32 => (text.parse().ok().or_else(|| Some(hexadecimal(text)? as f32)))
            .map(|value| element.copy_from_slice(&value.to_ne_bytes())),
        DType::F64 => (text.parse().ok().or_else(|| hexadecimal(text)))
            .map(|value| element.copy_from_slice(&value.to_ne_bytes())),
        _ => dispatch!(dtype, [i32, i64, u32, u64],
            T => text.parse::<T>().ok().map(|value| element.copy_from_slice(&value.to_ne_bytes())),
            _ => bail!("strings cannot be read as {dtype}")),
    };
    done.ok_or_else(|| error!(InvalidArgument, "{} is not a valid {dtype}", quoted(string)))
}

op! {
    primitive tf.StringToNumber(string_tensor: string) -> (output: out_type);
    attrs { out_type: DType = DType::F32 }
}

impl Primitive for StringToNumber {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let dtype = self.out_type;
        Ok(Kernel::new(move |frame| {
            let mut out = frame.allocate(dtype, frame.input(0).shape())?;
            for (element, string) in
                out.bytes_mut().chunks_exact_mut(dtype.size()).zip(frame.input(0).strings()?)
            {
                read_number(dtype, string, element)?;
            }
            frame.finish(out)
        }))
    }
}

op! {
    /// Each string is one record. A default that is empty makes its field required.
    primitive tf.DecodeCSV(records: string, record_defaults: [OUT_TYPE]) -> (output: [OUT_TYPE]);
    attrs {
        field_delim: Text = Text(",".into()),
        use_quote_delim: bool = true,
        na_value: Text = Text::default(),
        select_cols: Vec<usize> = Vec::new(),
    }
}

/// The text of a quoted field that starts `rest`, after its opening quote, and what follows its closing one.
fn quoted_field(rest: &[u8], delimiter: u8) -> Result<(Cow<'_, [u8]>, &[u8])> {
    let (mut unescaped, mut start) = (Vec::new(), 0);
    while let Some(quote) = memchr::memchr(b'"', &rest[start..]).map(|at| start + at) {
        let (text, after) = (&rest[start..quote], &rest[quote + 1..]);
        if after.first().is_none_or(|&next| next == delimiter) {
            return Ok((if start == 0 { text.into() } else { [&unescaped, text].concat().into() }, after));
        }
        ensure!(after[0] == b'"', "a quote inside a quoted field must be doubled");
        unescaped.extend_from_slice(&rest[start..=quote]);
        start = quote + 2;
    }
    bail!("a quoted field has no closing quote")
}

impl DecodeCSV {
    /// Adds the selected fields of a record. What follows the last of them is not read.
    fn split<'a>(&self, record: &'a [u8], fields: &mut Vec<Cow<'a, [u8]>>) -> Result<()> {
        let (delimiter, selected) = (self.field_delim[0], &self.select_cols);
        let is_quote = |byte: &u8| self.use_quote_delim && *byte == b'"';
        let is_newline = |byte: &u8| matches!(byte, b'\n' | b'\r');
        let is_wanted = |column, taken: usize| selected.is_empty() || selected.get(taken) == Some(&column);
        let (mut rest, mut column) = (record, 0);
        while selected.is_empty() || fields.len() < selected.len() {
            rest = &rest[rest.iter().take_while(|byte| is_newline(byte)).count()..];
            let (field, after) = match rest {
                [] => break,
                [first, rest @ ..] if is_quote(first) => quoted_field(rest, delimiter)?,
                _ => {
                    let end =
                        rest.iter().position(|byte| *byte == delimiter || is_quote(byte) || is_newline(byte));
                    let (field, after) = rest.split_at(end.unwrap_or(rest.len()));
                    let is_whole = after.first().is_none_or(|&next| next == delimiter);
                    ensure!(is_whole, "field {column} has a quote or a line break, but is not quoted");
                    (field.into(), after)
                }
            };
            fields.extend(is_wanted(column, fields.len()).then_some(field));
            (rest, column) = (after.get(1..).unwrap_or_default(), column + 1);
        }
        if record.last() == Some(&delimiter) && is_wanted(column, fields.len()) {
            fields.push(Cow::default());
        }
        Ok(())
    }

    fn decode(&self, frame: &Frame) -> Result<Vec<Tensor>> {
        let (records, defaults) = (frame.input(0), frame.inputs(1..frame.input_count()));
        let mut columns = Vec::new();
        for default in &defaults {
            ensure!(
                default.rank() <= 1 && default.len() <= 1,
                "a default must be one value or none, got {default:?}"
            );
            columns.push((Tensor::zeros(default.dtype(), records.shape())?, StringsBuilder::default()));
        }
        let mut fields = Vec::new();
        let mut decode_record = |row: usize, record| {
            fields.clear();
            self.split(record, &mut fields)?;
            ensure!(fields.len() == columns.len(), "it has {} fields, not {}", fields.len(), columns.len());
            for (at, ((numbers, strings), field)) in columns.iter_mut().zip(&fields).enumerate() {
                let (default, dtype) = (defaults[at], numbers.dtype());
                let is_missing = field.is_empty() || **field == *self.na_value;
                ensure!(!(is_missing && default.is_empty()), "field {at} is required, but missing");
                let element = &mut numbers.bytes_mut()[row * dtype.size()..][..dtype.size()];
                match (dtype, is_missing) {
                    (DType::String, true) => strings.push(default.indexed_strings()?.get(0)),
                    (DType::String, false) => strings.push(field),
                    (_, true) => element.copy_from_slice(default.bytes()),
                    _ => read_number(dtype, field, element)
                        .map_err(|error| error.at(format_args!("field {at}")))?,
                }
                strings.check_size()?;
            }
            Ok(())
        };
        for (row, record) in records.strings()?.enumerate() {
            decode_record(row, record).map_err(|error| error.at(format_args!("record {row}")))?;
        }
        let finish = |(numbers, strings): (Tensor, StringsBuilder)| {
            if numbers.dtype() == DType::String { strings.finish(records.shape()) } else { Ok(numbers) }
        };
        columns.into_iter().map(finish).collect()
    }
}

impl Primitive for DecodeCSV {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (selected, count) = (&self.select_cols, cx.operand_types.len() - 1);
        ensure!(
            self.field_delim.len() == 1,
            "field_delim must be one byte, got {}",
            quoted(&self.field_delim)
        );
        ensure!(
            selected.is_empty() || selected.len() == count && selected.is_sorted_by(usize::lt),
            "select_cols must be {count} ascending columns, got {selected:?}"
        );
        Ok(Kernel::new(move |frame| frame.finish_all(self.decode(frame)?)))
    }
}
