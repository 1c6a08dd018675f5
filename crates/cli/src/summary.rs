//! A tensor in a few lines, for people.

use ferroflow::{DType, Result, Tensor};
use formats::json;

/// Tensors of up to this many elements are printed in full.
const SMALL: usize = 64;
const ENTRIES: usize = 5;
const MAX_STRING_CHARACTERS: usize = 200;

pub fn summarize(name: &str, tensor: &Tensor) -> Result<Vec<String>> {
    let dtype = tensor.dtype().storage();
    let body = match tensor.len() {
        0 => Vec::new(),
        1..=SMALL => rows(tensor)?,
        _ if dtype.is_float() || dtype.is_integer() => statistics(tensor)?,
        _ => vec![format!("first: {}, ...", elements(tensor, 0..ENTRIES)?)],
    };
    let head = format!("{name}: {} {:?}", tensor.dtype(), tensor.shape());
    Ok(std::iter::once(head).chain(body.iter().map(|line| format!("  {line}"))).collect())
}

fn element(tensor: &Tensor, index: usize) -> Result<String> {
    let text = json::from_tensor(&tensor.clone().subrange(index, &[])?)?.to_string();
    let rest = if text.chars().nth(MAX_STRING_CHARACTERS).is_some() { "..." } else { "" };
    let text = if tensor.dtype().is_float() { text.trim_matches('"') } else { &text };
    Ok(format!("{text:.MAX_STRING_CHARACTERS$}{rest}"))
}

fn elements(tensor: &Tensor, indices: std::ops::Range<usize>) -> Result<String> {
    Ok(indices.map(|index| element(tensor, index)).collect::<Result<Vec<_>>>()?.join(", "))
}

/// The position of the element at a flat index.
fn position(shape: &[usize], mut index: usize) -> Vec<usize> {
    let mut position = shape.to_vec();
    for size in position.iter_mut().rev() {
        (index, *size) = (index / *size, index % *size);
    }
    position
}

/// Nested brackets, with a line for each innermost row.
fn rows(tensor: &Tensor) -> Result<Vec<String>> {
    let Some((&width, outer)) = tensor.shape().split_last() else { return Ok(vec![element(tensor, 0)?]) };
    let count = tensor.len() / width;
    let opened = |row| 1 + position(outer, row).iter().rev().take_while(|&&index| index == 0).count();
    let row = |row: usize| {
        let (open, close) = ("[".repeat(opened(row)), "]".repeat(opened((row + 1) % count)));
        let (values, rank) = (elements(tensor, row * width..(row + 1) * width)?, tensor.rank());
        Ok(format!("{open:>rank$}{values}{close}{}", if row + 1 < count { "," } else { "" }))
    };
    (0..count).map(row).collect()
}

fn statistics(tensor: &Tensor) -> Result<Vec<String>> {
    let doubles = formats::convert(tensor.clone(), DType::F64)?;
    let values = doubles.values::<f64>()?;
    let numbers = || (0..values.len()).filter(|&index| !values[index].is_nan());
    let Some(least) = numbers().min_by(|&a, &b| values[a].total_cmp(&values[b])) else {
        return Ok(vec!["all NaN".into()]);
    };
    let mut top: Vec<usize> = Vec::new();
    for index in numbers() {
        top.insert(top.partition_point(|&other| values[other] >= values[index]), index);
        top.truncate(ENTRIES);
    }
    let count = numbers().count();
    let mean = (numbers().map(|index| values[index]).sum::<f64>() / count as f64) as f32;
    let mut range =
        format!("min {}, mean {mean:?}, max {}", element(tensor, least)?, element(tensor, top[0])?);
    if count < values.len() {
        range += &format!(", {} NaN", values.len() - count);
    }
    let entry = |&index| Ok(format!("{} at {:?}", element(tensor, index)?, position(tensor.shape(), index)));
    Ok(vec![range, format!("top: {}", top.iter().map(entry).collect::<Result<Vec<_>>>()?.join(", "))])
}
