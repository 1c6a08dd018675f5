//! JSON Lines. A string becomes its text, and any other value stays as it is spelled.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use regex::bytes::{Captures, Regex};
use serde_json::value::RawValue;
use tensor::{Result, ensure, error};

use super::lines::{Block, Lines, after_last_line, count_lines};
use super::{Builder, Chunk, Table, schema_of, text_field};
use crate::binding::{Binding, Guess};
use crate::{Plan, normalized};

fn members(line: &[u8]) -> Result<BTreeMap<String, &RawValue>> {
    serde_json::from_slice(line)
        .map_err(|cause| error!(InvalidArgument, "it is not a JSON object on one line: {cause}"))
}

/// Python writes `NaN` and `Infinity` as bare words, which become strings here.
fn strict(block: Block) -> Block {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)"(?:[^"\\\r\n]|\\.)*"|(NaN|-?Infinity)"#).expect("a valid pattern")
    });
    if ["NaN", "Infinity"].iter().all(|word| memchr::memmem::find(&block.bytes, word.as_bytes()).is_none()) {
        return block;
    }
    let quoted = |found: &Captures| {
        found.get(1).map_or(found[0].to_vec(), |word| [b"\"", word.as_bytes(), b"\""].concat())
    };
    Block { bytes: WORDS.replace_all(&block.bytes, quoted).into(), ..block }
}

/// Those that are not blank, with their numbers.
fn lines_of(block: &Block) -> impl Iterator<Item = (u64, &[u8])> {
    let (mut line, mut counted, mut start) = (block.first_line, 0, 0);
    let ends = memchr::memchr2_iter(b'\n', b'\r', &block.bytes).chain([block.bytes.len()]);
    ends.filter_map(move |end| {
        let (own, text) = (start, block.bytes[std::mem::replace(&mut start, end + 1)..end].trim_ascii());
        (!text.is_empty()).then(|| {
            (line, counted) = (line + count_lines(&block.bytes[counted..own]), own);
            (line, text)
        })
    })
}

fn cell(value: &RawValue) -> Result<Option<Cow<'_, [u8]>>> {
    Ok(match value.get() {
        "null" => None,
        text if text.starts_with('"') => Some(
            serde_json::from_str::<String>(text)
                .map_err(|cause| error!(InvalidArgument, "{cause}"))?
                .into_bytes()
                .into(),
        ),
        text if text.starts_with('{')
            && let Ok(bytes) = formats::json::parse(text.as_bytes())
                .and_then(|value| formats::json::to_tensor(&value, tensor::DType::String)) =>
        {
            Some(bytes.indexed_strings()?.get(0).to_vec().into())
        }
        text => Some(text.as_bytes().into()),
    })
}

pub fn open(mut lines: Lines, plan: &Plan) -> Result<Table> {
    let first =
        lines.next(after_last_line)?.map(strict).ok_or_else(|| error!(InvalidArgument, "it is empty"))?;
    // By its loose form, each name and whether none of its values is a string.
    let mut seen = BTreeMap::<String, (String, bool)>::new();
    for (key, value) in lines_of(&first).filter_map(|(_, line)| members(line).ok()).flatten() {
        seen.entry(normalized(&key)).or_insert((key, true)).1 &= !value.get().starts_with('"');
    }
    if let Some((number, line)) = lines_of(&first).next().filter(|_| seen.is_empty()) {
        members(line).map_err(|error| error.at(format_args!("row {number}")))?;
    }
    // A rare feature may first show later.
    let has_features = plan.features.iter().any(|(key, _)| seen.contains_key(&normalized(key)));
    plan.features
        .iter()
        .filter(|_| has_features)
        .for_each(|(key, _)| _ = seen.entry(normalized(key)).or_insert((key.clone(), false)));
    let (names, is_json): (Vec<_>, Vec<_>) = seen.into_values().unzip();
    let binding = Arc::new(Binding::new(plan, &names, Guess::Nothing)?);
    let kept = &binding.used[..plan.settings.keep.len()];
    let schema = schema_of(&names, &binding, |column, name| match kept.contains(&column) {
        true => text_field(name, is_json[column]),
        false => arrow_schema::Field::new(name, arrow_schema::DataType::Binary, true),
    });
    let mut places = HashMap::new();
    for (place, &column) in binding.used.iter().enumerate() {
        places.extend([(names[column].clone(), place), (normalized(&names[column]), place)]);
    }
    lines.put_back(first);
    let (places, own) = (Arc::new(places), schema.clone());
    let chunk = move |block: Block| {
        let (places, schema) = (places.clone(), own.clone());
        Box::new(move || {
            let block = strict(block);
            let mut rows = Builder::new(schema, block.bytes.len());
            for (number, line) in lines_of(&block) {
                match row(line, &places, rows.columns.len()) {
                    Ok(cells) => rows.push(number, cells.iter().map(Option::as_deref)),
                    Err(error) => rows.refuse(number, error, line),
                }
            }
            rows.finish()
        }) as Chunk
    };
    let blocks = std::iter::from_fn(move || lines.next(after_last_line).transpose());
    Ok(Table { binding, schema, chunks: Box::new(blocks.map(move |block| block.map(&chunk))) })
}

fn row<'a>(
    line: &'a [u8],
    places: &HashMap<String, usize>,
    count: usize,
) -> Result<Vec<Option<Cow<'a, [u8]>>>> {
    let mut cells = vec![None; count];
    for (key, value) in members(line)? {
        if let Some(&place) = places.get(&key).or_else(|| places.get(&normalized(&key))) {
            ensure!(cells[place].is_none(), "{key:?} and another key differ only in their spelling");
            cells[place] = cell(value).map_err(|error| error.at(format_args!("column {key:?}")))?;
        }
    }
    Ok(cells)
}
