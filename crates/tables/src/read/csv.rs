//! CSV as people save it. The separator and the header are those under which the columns match the inputs.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use csv::ByteRecord;
use tensor::{Result, bail, ensure, error};

use super::lines::{Block, Lines, after_last_line, count_lines};
use super::{Builder, Chunk, Rows, Table, schema_of, text_field};
use crate::Plan;
use crate::binding::{Binding, Guess};
use crate::cells::Spelling;

/// The rows in which the header and the spelling of numbers are sought.
const HEAD_ROWS: usize = 200;
const MAX_TITLE_ROWS: usize = 20;

#[derive(Clone, Copy)]
struct Dialect {
    separator: u8,
    width: usize,
    /// Whether a space follows each separator.
    is_padded: bool,
}

fn reader(bytes: &[u8], separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(bytes)
}

fn is_blank(record: &ByteRecord) -> bool {
    record.as_slice().trim_ascii().is_empty()
}

/// The first rows that are not blank, each with where it ends.
fn head(bytes: &[u8], separator: u8) -> Vec<(Vec<String>, usize)> {
    let (mut reader, mut record, mut rows) = (reader(bytes, separator), ByteRecord::new(), Vec::new());
    while rows.len() < HEAD_ROWS && reader.read_byte_record(&mut record).unwrap_or(false) {
        let cells = record.iter().map(|cell| String::from_utf8_lossy(cell).into()).collect();
        rows.extend((!is_blank(&record)).then(|| (cells, reader.position().byte() as usize)));
    }
    rows
}

fn is_number(cell: &str) -> bool {
    cell.trim().replace(',', ".").replace('\u{2212}', "-").parse::<f64>().is_ok()
}

/// Whether the cell is a number in which `mark` can only be the decimal one.
fn has_decimal(cell: &str, mark: char) -> bool {
    let may_be_thousands = |(whole, rest): (&str, &str)| {
        rest.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0')
    };
    is_number(cell)
        && cell
            .trim()
            .trim_start_matches(['-', '+'])
            .split_once(mark)
            .is_some_and(|parts| !may_be_thousands(parts))
}

struct Header {
    names: Vec<String>,
    binding: Binding,
    separator: u8,
    /// Where the data start.
    end: usize,
}

fn find_header(bytes: &[u8], plan: &Plan) -> Result<Header> {
    let mut heads = [b',', b';', b'\t', b'|'].map(|separator| (separator, head(bytes, separator)));
    // The separator that gives rows of one width goes first, and of those the one with the most columns.
    heads.sort_by_key(|(_, rows)| {
        let width = rows.get(rows.len() / 2).map_or(0, |row| row.0.len());
        std::cmp::Reverse((
            width > 1
                && rows
                    .iter()
                    .take(MAX_TITLE_ROWS)
                    .any(|row| row.0.len() == width && !row.0.iter().any(|cell| is_number(cell))),
            width,
        ))
    });
    for (separator, rows) in &heads {
        // A title may name some of the features, and the header names most.
        let bound = rows
            .iter()
            .take(MAX_TITLE_ROWS)
            .filter_map(|(names, end)| Some((Binding::new(plan, names, Guess::Nothing).ok()?, names, *end)));
        if let Some((binding, names, end)) = bound.rev().max_by_key(|(binding, ..)| binding.used.len()) {
            return Ok(Header { names: names.clone(), binding, separator: *separator, end });
        }
    }
    let [(separator, rows), ..] = heads;
    let filled = |cells: &[String]| cells.iter().filter(|cell| !cell.trim().is_empty()).count();
    let most = rows.iter().take(MAX_TITLE_ROWS).map(|row| filled(&row.0)).max().unwrap_or(0);
    let is_text = |row: &(Vec<String>, usize)| !row.0.iter().any(|cell| is_number(cell));
    let first = match rows.iter().take(MAX_TITLE_ROWS).take_while(|row| is_text(row)).count() {
        count @ 1.. if count < rows.len().min(MAX_TITLE_ROWS) => count - 1,
        _ => rows.iter().position(|row| filled(&row.0) + 1 >= most).unwrap_or(0),
    };
    let Some((cells, end)) = rows.get(first).cloned() else { bail!("it is empty") };
    // pandas names columns by their numbers.
    let is_counting = cells.len() > 1
        && cells
            .iter()
            .filter(|cell| !cell.is_empty())
            .enumerate()
            .all(|(index, cell)| *cell == index.to_string());
    let (names, end) = match cells.iter().all(|cell| is_number(cell)) && !is_counting {
        true => (
            (1..=cells.len()).map(|number| number.to_string()).collect(),
            first.checked_sub(1).map_or(0, |title| rows[title].1),
        ),
        false => (cells, end),
    };
    Ok(Header { binding: Binding::new(plan, &names, Guess::InOrder)?, names, separator, end })
}

pub fn open(mut lines: Lines, plan: &Plan) -> Result<Table> {
    let mut first = lines.next(after_last_line)?.ok_or_else(|| error!(InvalidArgument, "it is empty"))?;
    ensure!(!first.bytes.starts_with(b"PK\x03\x04"), "it is a workbook or an archive: save the sheet as CSV");
    let Header { names, mut binding, separator, end } = find_header(&first.bytes, plan)?;
    let end = end + usize::from(first.bytes[..end].ends_with(b"\r") && first.bytes[end..].starts_with(b"\n"));
    first.first_line += count_lines(&first.bytes[..end]);
    first.bytes.drain(..end);

    let data = head(&first.bytes, separator);
    let has = |mark| {
        data.iter().any(|(cells, _)| {
            binding.used.iter().filter_map(|&column| cells.get(column)).any(|cell| has_decimal(cell, mark))
        })
    };
    binding.spelling = Spelling {
        has_decimal_comma: plan.settings.decimal_comma || has(',') && !has('.'),
        lacks_nulls: true,
    };
    let is_padded = names.len() > 1 && names[1..].iter().all(|name| name.starts_with(' '));
    let (dialect, schema) = (
        Dialect { separator, width: names.len(), is_padded },
        schema_of(&names, &binding, |_, name| text_field(name.trim(), false)),
    );
    // That block may have ended within quotes, so it is cut again.
    lines.put_back(first);
    let (binding, own) = (Arc::new(binding), schema.clone());
    let used = binding.clone();
    let chunk = move |block| {
        let (binding, schema) = (used.clone(), own.clone());
        Box::new(move || {
            let is_usual = !dialect.is_padded && !binding.spelling.has_decimal_comma;
            let plain = is_usual
                .then(|| super::plain_csv::decode(&block, separator, dialect.width, &binding, &schema));
            plain.flatten().map_or_else(|| dialect.decode(&block, &binding.used, schema), Ok)
        }) as Chunk
    };
    let blocks = std::iter::from_fn(move || lines.next(|bytes| dialect.after_last_row(bytes)).transpose());
    Ok(Table { binding, schema, chunks: Box::new(blocks.map(move |block| block.map(&chunk))) })
}

impl Dialect {
    fn after_last_row(self, bytes: &[u8]) -> usize {
        if memchr::memchr(b'"', bytes).is_none() {
            return after_last_line(bytes);
        }
        let (mut reader, mut record, mut last_start) = (reader(bytes, self.separator), ByteRecord::new(), 0);
        while reader.read_byte_record(&mut record).unwrap_or(false) {
            last_start = record.position().map_or(0, |position| position.byte() as usize);
        }
        last_start + usize::from(last_start > 0 && bytes[last_start - 1..].starts_with(b"\r\n"))
    }

    fn decode(self, Block { bytes, first_line }: &Block, used: &[usize], schema: SchemaRef) -> Result<Rows> {
        let (mut reader, mut record) = (reader(bytes, self.separator), ByteRecord::new());
        let (mut rows, is_utf8, mut line, mut counted) =
            (Builder::new(schema, bytes.len()), str::from_utf8(bytes).is_ok(), *first_line, 0);
        while reader.read_byte_record(&mut record).map_err(|cause| error!(DataLoss, "{cause}"))? {
            let text = &bytes[record.position().map_or(0, |position| position.byte() as usize)
                ..reader.position().byte() as usize];
            let text = &text[text.iter().take_while(|byte| b"\r\n".contains(byte)).count()..];
            let start = reader.position().byte() as usize - text.len();
            (line, counted) = (line + count_lines(&bytes[counted..start]), start);
            if is_blank(&record) && !(self.width == 1 && text.starts_with(b"\"")) {
                continue;
            }
            match self.check(&record, text, used, is_utf8, &rows.schema) {
                Ok(()) => rows.push(
                    line,
                    used.iter().map(|&column| {
                        Some(if self.is_padded { record[column].trim_ascii() } else { &record[column] })
                    }),
                ),
                Err(error) => rows.refuse(line, error, text),
            }
        }
        rows.finish()
    }

    fn check(
        self,
        record: &ByteRecord,
        text: &[u8],
        used: &[usize],
        is_utf8: bool,
        schema: &SchemaRef,
    ) -> Result<()> {
        // The reader would take all lines up to the next quote into one cell.
        if memchr::memchr2(b'\n', b'\r', record.as_slice()).is_some() {
            let mut pieces = text.split(|&byte| byte == b'"').step_by(2).skip(1);
            let is_closed = memchr::memchr_iter(b'"', text).count().is_multiple_of(2)
                && pieces.all(|after| {
                    after.first().is_none_or(|next| [self.separator, b'\r', b'\n'].contains(next))
                });
            ensure!(
                is_closed,
                "a quote is not closed, so {} lines are taken for one row",
                count_lines(text).max(1)
            );
        }
        let has_extra = (self.width..record.len()).any(|column| !record[column].trim_ascii().is_empty());
        ensure!(
            record.len() >= self.width && !has_extra,
            "it has {} cells, where the header has {}",
            record.len(),
            self.width
        );
        if !is_utf8
            && let Some(bad) = used.iter().position(|&column| str::from_utf8(&record[column]).is_err())
        {
            bail!("column {:?}: it is not UTF-8; save the file as UTF-8", schema.field(bad).name());
        }
        Ok(())
    }
}
