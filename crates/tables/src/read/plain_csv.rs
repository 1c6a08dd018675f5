//! The quick way through CSV as programs write it, which reads each number where it lies.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{ArrayRef, Float32Array, RecordBatch};
use arrow_schema::Schema;

use super::lines::Block;
use super::{Rows, decimal};
use crate::binding::Binding;

/// Where a cell starts is known only once the one before is read, so several rows are read side by side.
const ROWS_AT_ONCE: usize = 8;

enum Column {
    Unused,
    Singles(Vec<f32>),
    Text(StringBuilder),
}

/// `None` for a block with a quote, a blank row or anything wrong, which the general reader then takes.
pub fn decode(
    Block { bytes, first_line }: &Block,
    separator: u8,
    width: usize,
    binding: &Binding,
    schema: &Schema,
) -> Option<Rows> {
    // A blank row then fails as a number.
    (binding.are_singles.contains(&true) && memchr::memchr(b'"', bytes).is_none()).then_some(())?;
    let starts = [0].into_iter().chain(memchr::memchr_iter(b'\n', bytes).map(|at| at + 1));
    let mut rows = Vec::from_iter(starts.map(|start| &bytes[start..]).filter(|rest| !rest.is_empty()));
    let mut columns = Vec::from_iter((0..width).map(|_| Column::Unused));
    for (&column, &is_single) in binding.used.iter().zip(&binding.are_singles) {
        columns[column] = if is_single {
            Column::Singles(Vec::with_capacity(rows.len()))
        } else {
            Column::Text(StringBuilder::new())
        };
    }
    for rows in rows.chunks_mut(ROWS_AT_ONCE) {
        for (index, column) in columns.iter_mut().enumerate() {
            for rest in rows.iter_mut() {
                let len = if let Column::Singles(values) = column {
                    let (value, len) = decimal::parse(rest)?;
                    values.push(value);
                    len
                } else {
                    let len = memchr::memchr3(separator, b'\n', b'\r', rest).unwrap_or(rest.len());
                    if let Column::Text(texts) = column {
                        texts.append_value(str::from_utf8(&rest[..len]).ok()?);
                    }
                    len
                };
                *rest = match (&rest[len..], index + 1 == width) {
                    ([next, after @ ..], false) if *next == separator => after,
                    ([b'\n', after @ ..] | [b'\r', b'\n', after @ ..] | after @ [], true) => after,
                    _ => return None,
                };
            }
        }
    }
    let finish = |&column: &usize| match std::mem::replace(&mut columns[column], Column::Unused) {
        Column::Singles(values) => Some(Arc::new(Float32Array::from(values)) as ArrayRef),
        Column::Text(mut texts) => Some(Arc::new(texts.finish()) as ArrayRef),
        Column::Unused => None,
    };
    let arrays = binding.used.iter().map(finish).collect::<Option<Vec<_>>>()?;
    let batch =
        RecordBatch::try_from_iter(schema.fields().iter().map(|field| field.name()).zip(arrays)).ok()?;
    Some(Rows { numbers: (*first_line..).take(batch.num_rows()).collect(), batch, bad: Vec::new() })
}
