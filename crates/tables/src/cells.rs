//! The values of a column, in the type that a model takes.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray};
use arrow_schema::DataType;
use formats::json::Value;
use tensor::{Bool, DType, Result, StringsBuilder, Tensor, bail, ensure, error};

use crate::of_arrow;

/// Arrow's numbers.
pub const NUMBERS: [(DType, DataType); 11] = [
    (DType::F32, DataType::Float32),
    (DType::F64, DataType::Float64),
    (DType::F16, DataType::Float16),
    (DType::I8, DataType::Int8),
    (DType::I16, DataType::Int16),
    (DType::I32, DataType::Int32),
    (DType::I64, DataType::Int64),
    (DType::U8, DataType::UInt8),
    (DType::U16, DataType::UInt16),
    (DType::U32, DataType::UInt32),
    (DType::U64, DataType::UInt64),
];

/// How a file spells its cells.
#[derive(Clone, Copy, Default)]
pub struct Spelling {
    pub has_decimal_comma: bool,
    /// Otherwise a cell without a value differs from empty text.
    pub lacks_nulls: bool,
}

#[derive(Clone, Copy)]
pub struct Wanted {
    pub dtype: DType,
    /// Whether text in brackets is a list, even for strings.
    pub takes_lists: bool,
    pub may_be_absent: bool,
    pub spelling: Spelling,
}

pub struct Flat {
    pub values: Tensor,
    /// Where each row's values end, unless each has one.
    pub ends: Option<Vec<usize>>,
}

impl Flat {
    pub fn range(&self, row: usize) -> std::ops::Range<usize> {
        match &self.ends {
            Some(ends) => row.checked_sub(1).map_or(0, |before| ends[before])..ends[row],
            None => row..row + 1,
        }
    }

    /// Joins its rows: each new one ends before one of these.
    fn grouped(self, ends: impl Iterator<Item = usize>) -> Self {
        let ends = ends.map(|end| end.checked_sub(1).map_or(0, |last| self.range(last).end)).collect();
        Self { ends: Some(ends), ..self }
    }
}

pub fn is_text(column: &dyn Array) -> bool {
    use DataType::*;
    matches!(column.data_type(), Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView)
}

pub fn cast(column: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    arrow_cast::cast_with_options(column, to, &arrow_cast::CastOptions { safe: false, ..Default::default() })
        .map_err(of_arrow)
}

pub fn flatten(column: &dyn Array, wanted: Wanted) -> Result<Flat> {
    if let Some(nulls) = column.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
        ensure!(wanted.may_be_absent, "it has no value");
        let flat = match nulls.null_count() == column.len() {
            true => Flat { values: Tensor::zeros(wanted.dtype, &[0])?, ends: None },
            false => flatten(
                &arrow_select::filter::filter(column, &BooleanArray::new(nulls.inner().clone(), None))
                    .map_err(of_arrow)?,
                wanted,
            )?,
        };
        return Ok(flat.grouped(nulls.iter().scan(0, |count, is_valid| {
            *count += usize::from(is_valid);
            Some(*count)
        })));
    }
    let numbers = match column.data_type() {
        DataType::LargeList(_) => {
            let (list, offsets) = (column.as_list::<i64>(), column.as_list::<i64>().value_offsets());
            let items = list.values().slice(offsets[0] as usize, (offsets[list.len()] - offsets[0]) as usize);
            let flat = flatten(&items, Wanted { takes_lists: false, may_be_absent: false, ..wanted })?;
            return Ok(flat.grouped(offsets[1..].iter().map(|end| (end - offsets[0]) as usize)));
        }
        DataType::List(item) | DataType::FixedSizeList(item, _) => {
            return flatten(&cast(column, &DataType::LargeList(item.clone()))?, wanted);
        }
        DataType::Dictionary(_, values) => return flatten(&cast(column, values)?, wanted),
        _ if is_text(column) => return parse(cast(column, &DataType::Binary)?.as_binary(), wanted),
        // Such as a postcode.
        own if own.is_integer() && wanted.dtype == DType::String => {
            return flatten(&cast(column, &DataType::Utf8)?, wanted);
        }
        DataType::Boolean => return flatten(&cast(column, &DataType::UInt8)?, wanted),
        own => match NUMBERS.iter().find(|row| row.1 == *own) {
            Some(&(dtype, _)) => {
                let (data, size) = (column.to_data(), dtype.size());
                Tensor::from_bytes(
                    dtype,
                    &[data.len()],
                    &data.buffers()[0][data.offset() * size..][..data.len() * size],
                )?
            }
            None if own.is_numeric() => return flatten(&cast(column, &DataType::Float64)?, wanted),
            None => bail!("expected {}, got {own}", wanted.dtype),
        },
    };
    Ok(Flat { values: converted(numbers, wanted.dtype)?, ends: None })
}

/// Tables hold integers as floats where some are missing, and flags as integers.
fn converted(numbers: Tensor, dtype: DType) -> Result<Tensor> {
    if dtype == DType::Bool || dtype.is_integer() && numbers.dtype().is_float() {
        let wide = formats::convert(numbers, DType::F64)?;
        let is_exact = |x: f64| {
            x.fract() == 0.0
                && x.abs() < (1_u64 << 53) as f64
                && (dtype != DType::Bool || x == 0.0 || x == 1.0)
        };
        let whole = |&x: &f64| {
            is_exact(x)
                .then_some(x as i64)
                .ok_or_else(|| error!(InvalidArgument, "expected {dtype}, got {x}"))
        };
        let integers = wide.values()?.iter().map(whole).collect::<Result<Vec<_>>>()?;
        return match dtype {
            DType::Bool => {
                Tensor::new(wide.shape(), &Vec::from_iter(integers.iter().map(|&x| Bool::from(x == 1))))
            }
            _ => formats::convert(Tensor::new(wide.shape(), &integers)?, dtype),
        };
    }
    formats::convert(numbers, dtype)
}

enum Parsed {
    Strings(StringsBuilder),
    Singles(Vec<f32>),
    Doubles(Vec<f64>),
    Integers(Vec<i64>),
}

fn parse(cells: &BinaryArray, wanted: Wanted) -> Result<Flat> {
    let mut parsed = match wanted.dtype {
        DType::String => Parsed::Strings(StringsBuilder::default()),
        DType::F32 => Parsed::Singles(Vec::with_capacity(cells.len())),
        dtype if dtype.is_float() => Parsed::Doubles(Vec::new()),
        _ => Parsed::Integers(Vec::new()),
    };
    let (is_string, mut ends) = (wanted.dtype == DType::String, Vec::with_capacity(cells.len()));
    for cell in (0..cells.len()).map(|row| cells.value(row)) {
        let is_absent = if is_string {
            wanted.spelling.lacks_nulls && cell.is_empty()
        } else {
            cell.trim_ascii().is_empty()
        };
        let list = (cell.starts_with(b"[") && (wanted.takes_lists || !is_string))
            .then(|| leaves(cell, is_string))
            .flatten();
        match list {
            Some(leaves) => leaves.iter().try_for_each(|leaf| parsed.push(leaf.as_bytes(), false))?,
            None if is_absent && wanted.may_be_absent => {}
            None => parsed.push(cell, wanted.spelling.has_decimal_comma)?,
        }
        ends.push(parsed.len());
    }
    let values = match parsed {
        Parsed::Strings(strings) => strings.finish(&[ends.last().copied().unwrap_or(0)])?,
        Parsed::Singles(values) => Tensor::new(&[values.len()], &values)?,
        Parsed::Doubles(values) => Tensor::new(&[values.len()], &values)?,
        Parsed::Integers(values) => Tensor::new(&[values.len()], &values)?,
    };
    let is_plain = ends.iter().enumerate().all(|(row, &end)| end == row + 1);
    Ok(Flat { values: converted(values, wanted.dtype)?, ends: (!is_plain).then_some(ends) })
}

/// The texts of the items of nested JSON arrays.
fn leaves(cell: &[u8], must_be_strings: bool) -> Option<Vec<String>> {
    let (mut pending, mut leaves) = (vec![serde_json::from_slice(cell).ok()?], Vec::new());
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items.into_iter().rev()),
            Value::String(text) => leaves.push(text),
            _ if must_be_strings => return None,
            other => leaves.push(other.to_string()),
        }
    }
    Some(leaves)
}

impl Parsed {
    fn len(&self) -> usize {
        match self {
            Self::Strings(strings) => strings.count(),
            Self::Singles(values) => values.len(),
            Self::Doubles(values) => values.len(),
            Self::Integers(values) => values.len(),
        }
    }

    fn push(&mut self, cell: &[u8], has_decimal_comma: bool) -> Result<()> {
        if let Self::Strings(strings) = self {
            strings.push(cell);
            return Ok(());
        }
        let text = str::from_utf8(cell).unwrap_or("\u{fffd}");
        if !has_decimal_comma && self.push_number(text).is_some() {
            return Ok(());
        }
        let trimmed = text.trim();
        ensure!(!trimmed.is_empty(), "it has no value");
        ensure!(
            !has_decimal_comma || !text.contains('.'),
            "{text:?} has a point, where other numbers have a decimal comma"
        );
        let plain = if has_decimal_comma { trimmed.replace(',', ".") } else { trimmed.into() }
            .replace('\u{2212}', "-");
        let hint =
            if plain.contains(',') { "; if its comma is a decimal one, give --decimal-comma" } else { "" };
        let kind = if let Self::Integers(_) = self { "an integer" } else { "a number" };
        self.push_number(&plain).ok_or_else(|| {
            error!(
                InvalidArgument,
                "{:?} is not {kind} that fits{hint}",
                String::from_iter(text.chars().take(60))
            )
        })
    }

    fn push_number(&mut self, text: &str) -> Option<()> {
        let is_meant = |is_infinite: bool| !is_infinite || text.contains(['i', 'I']);
        match self {
            Self::Singles(values) => {
                values.push(text.parse().ok().filter(|x: &f32| is_meant(x.is_infinite()))?)
            }
            Self::Doubles(values) => {
                values.push(text.parse().ok().filter(|x: &f64| is_meant(x.is_infinite()))?)
            }
            Self::Integers(values) => {
                let digits = text
                    .split_once('.')
                    .filter(|(_, rest)| rest.bytes().all(|digit| digit == b'0'))
                    .map_or(text, |parts| parts.0);
                let flag = || {
                    ["false", "true"]
                        .iter()
                        .position(|flag| text.eq_ignore_ascii_case(flag))
                        .map(|flag| flag as i64)
                };
                values.push(digits.parse().ok().or_else(flag)?);
            }
            Self::Strings(_) => return None,
        }
        Some(())
    }
}
