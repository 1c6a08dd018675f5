//! TFRecord. Its columns are the record itself and, if that is a `tf.Example`, the features.

use std::sync::Arc;

use arrow_schema::{DataType, Field};
use formats::example::{self, Values};
use formats::{Records, json};
use tensor::{DType, Result, Tensor};

use super::{Builder, CHUNK_BYTES, Chunk, Stream, Table, schema_of, text_field};
use crate::Plan;
use crate::binding::{Binding, Guess};

const RECORD: &str = "record";

/// One string stands as it is, and all else as JSON.
fn cell(values: &Values) -> Result<Vec<u8>> {
    let tensor = match values {
        Values::Bytes(all) if all.len() == 1 => return Ok(all[0].to_vec()),
        Values::Bytes(all) => Tensor::from_strings(&[all.len()], all)?,
        Values::Floats(all) => Tensor::new(&[all.len()], all)?,
        Values::Integers(all) => Tensor::new(&[all.len()], all)?,
    };
    let tensor = if tensor.len() == 1 { tensor.reshape(&[])? } else { tensor };
    Ok(match json::from_tensor(&tensor)? {
        json::Value::String(not_finite) => not_finite.into_bytes(),
        value => value.to_string().into_bytes(),
    })
}

/// Records end to end, and where each ends.
fn next_block(records: &mut Records<Stream>, rows: usize) -> Result<(Vec<u8>, Vec<usize>)> {
    let (mut bytes, mut ends) = (Vec::with_capacity(2 * CHUNK_BYTES), vec![0]);
    let is_full = |bytes: usize, count: usize| {
        bytes >= 4 * CHUNK_BYTES
            || (bytes >= CHUNK_BYTES / 2 || count >= 1 << 16) && count.is_multiple_of(rows)
    };
    while !is_full(bytes.len(), ends.len() - 1) && records.append_next(&mut bytes)? {
        ends.push(bytes.len());
    }
    Ok((bytes, ends))
}

pub fn open(bytes: Stream, plan: &Plan) -> Result<Table> {
    let (mut records, rows) = (Records::new(bytes), plan.rows);
    let first = next_block(&mut records, rows)?;
    let head = first
        .1
        .array_windows()
        .take(100)
        .filter_map(|&[start, end]| example::decode(&first.0[start..end]).ok());
    let seen = std::collections::BTreeMap::from_iter(
        head.flatten().map(|(key, values)| (key, !matches!(values, Values::Bytes(_)))),
    );
    let names =
        Vec::from_iter([RECORD.into()].into_iter().chain(seen.keys().filter(|key| *key != RECORD).cloned()));
    let takes_records = !plan.features.is_empty()
        || seen.is_empty() && plan.function.inputs().iter().all(|spec| spec.dtype == Some(DType::String));
    let binding =
        Arc::new(Binding::new(plan, &names, if takes_records { Guess::Files(0) } else { Guess::Nothing })?);
    let schema = schema_of(&names, &binding, |column, name| match column > 0 && seen[name] {
        true => text_field(name, true),
        false => Field::new(name, DataType::Binary, true),
    });
    let (mut pending, mut count, (used, own)) = (Some(first), 0, (binding.clone(), schema.clone()));
    let next = move || {
        let block = pending.take().map_or_else(|| next_block(&mut records, rows), Ok);
        let (bytes, ends) = match block {
            Ok(block) => Some(block).filter(|(_, ends)| ends.len() > 1)?,
            Err(error) => return Some(Err(error)),
        };
        let (first, binding, schema) = (count + 1, used.clone(), own.clone());
        count += ends.len() as u64 - 1;
        Some(Ok(Box::new(move || {
            let mut rows = Builder::new(schema.clone(), bytes.len());
            for (number, record) in
                (first..).zip(ends.array_windows().map(|&[start, end]| &bytes[start..end]))
            {
                let features =
                    if binding.used == [0] { Ok(Default::default()) } else { example::decode(record) };
                let cells = features.and_then(|features| {
                    let own = |field: &Arc<Field>| features.get(field.name()).map(cell).transpose();
                    schema.fields().iter().map(own).collect::<Result<Vec<_>>>()
                });
                match cells {
                    Ok(cells) => {
                        rows.push(
                            number,
                            binding.used.iter().zip(&cells).map(|(&column, cell)| {
                                if column == 0 { Some(record) } else { cell.as_deref() }
                            }),
                        )
                    }
                    Err(error) => rows.refuse(number, error, record.escape_ascii().to_string().as_bytes()),
                }
            }
            rows.finish()
        }) as Chunk))
    };
    Ok(Table { binding, schema, chunks: Box::new(std::iter::from_fn(next)) })
}
