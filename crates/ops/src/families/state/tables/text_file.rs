//! Reads a table's keys and values from the lines of a vocabulary file.

use std::str::FromStr;

use tensor::{DType, Result, StringsBuilder, Tensor, bail, ensure, error};

use super::InitializeTableFromTextFileV2;

const LINE_NUMBER: i64 = -1;
const WHOLE_LINE: i64 = -2;

impl InitializeTableFromTextFileV2 {
    /// The keys and the values. A byte order mark stays part of the first line, as it does in TensorFlow.
    pub(super) fn parse(&self, text: &[u8], dtypes: [DType; 2]) -> Result<[Tensor; 2]> {
        let &[delimiter] = self.delimiter.as_bytes() else {
            bail!("the delimiter must be one byte, got {:?}", self.delimiter)
        };
        let limit = usize::try_from(self.vocab_size).ok();
        let lines = text.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        let mut lines = Vec::from_iter(lines);
        lines.pop_if(|last| last.is_empty());
        ensure!(!lines.is_empty(), OutOfRange, "the file is empty");
        lines.truncate(limit.unwrap_or(usize::MAX));
        if let Some(at) = lines.iter().position(|line| line.is_empty()) {
            bail!("line {} is empty", at + 1);
        }
        ensure!(
            limit.is_none_or(|limit| limit == lines.len()),
            "vocab_size is {}, but there are {} lines",
            self.vocab_size,
            lines.len()
        );
        let column = |index, dtype| self.column(&lines, delimiter, index, dtype);
        Ok([column(self.key_index, dtypes[0])?, column(self.value_index, dtypes[1])?])
    }

    fn column(&self, lines: &[&[u8]], delimiter: u8, index: i64, dtype: DType) -> Result<Tensor> {
        let shape = [lines.len()];
        if index == LINE_NUMBER {
            ensure!(dtype == DType::I64, "line numbers are int64, but the table needs {dtype}");
            let numbers = (0..lines.len() as i64).map(|number| number.wrapping_add(self.offset));
            return Tensor::new(&shape, &Vec::from_iter(numbers));
        }
        ensure!(index >= WHOLE_LINE, "a column's index must be -2 or more, got {index}");
        let is_whole = index == WHOLE_LINE;
        ensure!(!is_whole || dtype.is_integer() || dtype == DType::String, "a whole line cannot be {dtype}");
        let fields = lines.iter().zip(1..).map(|(&line, number): (_, usize)| {
            let field =
                if is_whole { Some(line) } else { line.split(|&byte| byte == delimiter).nth(index as usize) };
            let missing =
                || error!(InvalidArgument, "line {number} has fewer than {} columns", index as u64 + 1);
            Ok((field.ok_or_else(missing)?, number))
        });
        match dtype {
            DType::String => {
                let mut builder = StringsBuilder::default();
                for field in fields {
                    builder.push(field?.0);
                }
                builder.finish(&shape)
            }
            // TensorFlow adds the offset to fields of this type alone.
            DType::I32 => {
                let shifted =
                    numbers(fields, dtype)?.into_iter().map(|x: i32| x.wrapping_add(self.offset as i32));
                Tensor::new(&shape, &Vec::from_iter(shifted))
            }
            DType::I64 => Tensor::new::<i64>(&shape, &numbers(fields, dtype)?),
            DType::F32 => Tensor::new::<f32>(&shape, &numbers(fields, dtype)?),
            DType::F64 => Tensor::new::<f64>(&shape, &numbers(fields, dtype)?),
            _ => bail!("a column cannot be {dtype}"),
        }
    }
}

fn numbers<'a, T: FromStr>(
    fields: impl Iterator<Item = Result<(&'a [u8], usize)>>,
    dtype: DType,
) -> Result<Vec<T>> {
    let parse = |(field, line): (&[u8], usize)| {
        let number = str::from_utf8(field.trim_ascii()).ok().and_then(|text| text.parse().ok());
        number.ok_or_else(|| {
            error!(InvalidArgument, "\"{}\" in line {line} is not {dtype}", field.escape_ascii())
        })
    };
    fields.map(|field| parse(field?)).collect()
}
