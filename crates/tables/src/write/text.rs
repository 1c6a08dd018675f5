//! Rows as CSV and as JSON.

use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field, Schema};
use serde_json::value::RawValue;
use tensor::{Result, Tensor};

use crate::cells::is_text;
use crate::of_arrow;
use crate::read::IS_JSON;

/// A column that is ready to be printed.
struct Printer<'a> {
    column: &'a dyn Array,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Number(ArrayFormatter<'a>),
    /// With whether it is JSON already.
    Text(bool),
    List(Box<Printer<'a>>),
    /// Such as a date.
    Other(ArrayFormatter<'a>),
}

impl<'a> Printer<'a> {
    fn new(column: &'a ArrayRef, field: &Field) -> Result<Self> {
        let formatter = || ArrayFormatter::try_new(column, &FormatOptions::new()).map_err(of_arrow);
        let kind = match column.data_type() {
            DataType::List(item) => Kind::List(Self::new(column.as_list::<i32>().values(), item)?.into()),
            DataType::LargeList(item) => {
                Kind::List(Self::new(column.as_list::<i64>().values(), item)?.into())
            }
            DataType::FixedSizeList(item, _) => {
                Kind::List(Self::new(column.as_fixed_size_list().values(), item)?.into())
            }
            own if own.is_numeric() || *own == DataType::Boolean => Kind::Number(formatter()?),
            _ if is_text(column) => Kind::Text(field.metadata().contains_key(IS_JSON)),
            _ => Kind::Other(formatter()?),
        };
        Ok(Self { column, kind })
    }

    fn all(batch: &'a RecordBatch) -> Result<Vec<Self>> {
        batch
            .columns()
            .iter()
            .zip(batch.schema_ref().fields())
            .map(|(column, field)| Self::new(column, field))
            .collect()
    }

    fn bytes(&self, row: usize) -> &[u8] {
        match self.column.data_type() {
            DataType::Utf8 => self.column.as_string::<i32>().value(row).as_bytes(),
            DataType::LargeUtf8 => self.column.as_string::<i64>().value(row).as_bytes(),
            DataType::Utf8View => self.column.as_string_view().value(row).as_bytes(),
            DataType::LargeBinary => self.column.as_binary::<i64>().value(row),
            DataType::BinaryView => self.column.as_binary_view().value(row),
            _ => self.column.as_binary::<i32>().value(row),
        }
    }

    fn items(&self, row: usize) -> std::ops::Range<usize> {
        match self.column.data_type() {
            DataType::List(_) => {
                self.column.as_list::<i32>().offsets()[row] as usize
                    ..self.column.as_list::<i32>().offsets()[row + 1] as usize
            }
            DataType::LargeList(_) => {
                self.column.as_list::<i64>().offsets()[row] as usize
                    ..self.column.as_list::<i64>().offsets()[row + 1] as usize
            }
            _ => {
                row * self.column.as_fixed_size_list().value_length() as usize
                    ..(row + 1) * self.column.as_fixed_size_list().value_length() as usize
            }
        }
    }

    fn json(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        match &self.kind {
            _ if self.column.is_null(row) => out.extend(b"null"),
            Kind::Number(formatter) => {
                _ = write!(out, "{}", formatter.value(row));
                let spelled = [("NaN", "\"NaN\""), ("inf", "\"Infinity\""), ("-inf", "\"-Infinity\"")];
                if let Some((_, quoted)) = spelled.iter().find(|own| own.0.as_bytes() == &out[start..]) {
                    out.splice(start.., quoted.bytes());
                }
            }
            Kind::Text(true) if serde_json::from_slice::<&RawValue>(self.bytes(row)).is_ok() => {
                out.extend(self.bytes(row))
            }
            Kind::Text(_) => match str::from_utf8(self.bytes(row)) {
                Ok(text) => _ = serde_json::to_writer(out, text),
                Err(_) => {
                    _ = serde_json::to_writer(
                        out,
                        &formats::json::from_tensor(&Tensor::from_strings(&[], [self.bytes(row)])?)?,
                    )
                }
            },
            Kind::List(inner) => {
                for item in self.items(row) {
                    out.push(if out.len() == start { b'[' } else { b',' });
                    inner.json(item, out)?;
                }
                out.extend(if out.len() == start { &b"[]"[..] } else { b"]" });
            }
            Kind::Other(formatter) => _ = serde_json::to_writer(out, &formatter.value(row).to_string()),
        }
        Ok(())
    }

    /// Each cell is followed by the separator.
    fn csv(&self, row: usize, is_spread: bool, separator: u8, out: &mut Vec<u8>) -> Result<()> {
        match &self.kind {
            _ if self.column.is_null(row) => {}
            Kind::List(inner) if is_spread => {
                return self.items(row).try_for_each(|item| inner.csv(item, true, separator, out));
            }
            Kind::Number(formatter) => _ = write!(out, "{}", formatter.value(row)),
            Kind::Text(_) if str::from_utf8(self.bytes(row)).is_ok() => csv_text(self.bytes(row), out),
            Kind::Other(formatter) => csv_text(formatter.value(row).to_string().as_bytes(), out),
            Kind::List(_) | Kind::Text(_) => {
                let mut text = Vec::new();
                self.json(row, &mut text).map(|()| csv_text(&text, out))?;
            }
        }
        out.push(separator);
        Ok(())
    }
}

/// What a spreadsheet would run as a formula gets an apostrophe, whichever separator that splits at.
fn csv_text(text: &[u8], out: &mut Vec<u8>) {
    let is_number = || str::from_utf8(text).is_ok_and(|text| text.parse::<f64>().is_ok_and(f64::is_finite));
    let is_formula = (text.trim_ascii_start().first()).is_some_and(|first| b"=+-@".contains(first))
        && !is_number()
        || text.starts_with(b"\t")
        || text.starts_with(b"\r");
    let quote =
        &b"\""[..usize::from(text.is_empty() || text.iter().any(|byte| b"\",;\t\r\n".contains(byte)))];
    out.extend(quote);
    out.extend(is_formula.then_some(b'\''));
    text.split_inclusive(|&byte| byte == b'"')
        .for_each(|piece| out.extend(piece.iter().chain(piece.last().filter(|&&last| last == b'"'))));
    out.extend(quote);
}

pub fn csv_header(schema: &Schema, widths: &[Option<usize>], separator: u8) -> Vec<u8> {
    let mut out = Vec::new();
    for (field, width) in schema.fields().iter().zip(widths) {
        for index in 0..width.unwrap_or(1) {
            csv_text(
                width.map_or(field.name().clone(), |_| format!("{}_{index}", field.name())).as_bytes(),
                &mut out,
            );
            out.push(separator);
        }
    }
    end_line(&mut out);
    out
}

fn end_line(out: &mut Vec<u8>) {
    out.pop();
    out.push(b'\n');
}

pub fn csv_rows(batch: &RecordBatch, widths: &[Option<usize>], separator: u8) -> Result<Vec<u8>> {
    let (printers, mut out) = (Printer::all(batch)?, Vec::new());
    for row in 0..batch.num_rows() {
        printers
            .iter()
            .zip(widths)
            .try_for_each(|(printer, width)| printer.csv(row, width.is_some(), separator, &mut out))?;
        end_line(&mut out);
    }
    Ok(out)
}

pub fn json_rows(batch: &RecordBatch) -> Result<Vec<u8>> {
    let (printers, mut out) = (Printer::all(batch)?, Vec::new());
    let keys = Vec::from_iter(
        batch
            .schema_ref()
            .fields()
            .iter()
            .map(|field| format!("{}:", serde_json::Value::from(&**field.name()))),
    );
    for row in 0..batch.num_rows() {
        out.push(b'{');
        for (index, (printer, key)) in printers.iter().zip(&keys).enumerate() {
            out.extend((index > 0).then_some(b',').into_iter().chain(key.bytes()));
            printer.json(row, &mut out)?;
        }
        out.extend(b"}\n");
    }
    Ok(out)
}
