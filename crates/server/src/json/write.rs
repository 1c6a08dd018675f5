//! Writes the bodies of responses.

use std::io::Write;

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use ferroflow::TensorSpec;
use formats::proto::serving::inference_result::Result as Answer;
use tensor::{Bool, DType, Element, Result, Tensor, bail, bf16, dispatch, ensure, f16};

use super::Layout;
use super::number::{write_f32, write_f64};
use super::predict::type_name;
use crate::inference::size_of_tensors;
use crate::limits::Ticket;

/// Writes the element with a flat index.
type Leaf<'a> = Box<dyn Fn(&mut Vec<u8>, usize) + 'a>;

pub fn write_outputs(
    layout: Layout,
    specs: &[TensorSpec],
    outputs: &[Tensor],
    ticket: &mut Ticket,
) -> Result<Vec<u8>> {
    ensure!(!outputs.is_empty(), "Cannot convert empty tensor map to JSON");
    let named = || specs.iter().map(|spec| &*spec.name).zip(outputs);
    let leaves = named().map(|(name, tensor)| leaf(name, tensor)).collect::<Result<Vec<_>>>()?;
    let bytes = named().map(|(name, tensor)| likely_bytes(name, tensor)).fold(32, usize::saturating_add);
    ticket.charge(bytes)?;
    let mut out = Vec::with_capacity(bytes);
    // The outputs' values at `index` once so many dimensions are taken off.
    let values = |out: &mut Vec<u8>, taken: usize, index: usize| {
        let value = |out: &mut Vec<u8>, output: usize| {
            nest(out, &outputs[output].shape()[taken..], index, &leaves[output])
        };
        if outputs.len() == 1 {
            return value(out, 0);
        }
        separated(out, *b"{}", 0..outputs.len(), |out, output| {
            string(out, specs[output].name.as_bytes());
            out.push(b':');
            value(out, output);
        });
    };
    if layout == Layout::Columns {
        out.extend(br#"{"outputs":"#);
        values(&mut out, 0, 0);
    } else {
        let mut rows = None;
        for (name, tensor) in named() {
            let Some(&own) = tensor.shape().first() else {
                bail!("Tensor name: {name} has no shape information ")
            };
            let first = *rows.get_or_insert(own);
            ensure!(
                own == first,
                "Tensor name: {name} has inconsistent batch size: {own} expecting: {first}"
            );
        }
        out.extend(br#"{"predictions":"#);
        separated(&mut out, *b"[]", 0..rows.unwrap_or(0), |out, row| values(out, 1, row));
    }
    out.extend(b"}\n");
    Ok(out)
}

/// Only strings full of escapes take more. Even a tensor without elements may be a great many brackets.
fn likely_bytes(name: &str, tensor: &Tensor) -> usize {
    let lists = tensor.shape().iter().scan(1, |lists, size| Some(std::mem::replace(lists, *lists * size)));
    let brackets = lists.fold(0, usize::saturating_add).saturating_mul(3);
    let keys = (name.len() + 6).saturating_mul(tensor.shape().first().map_or(1, |&rows| rows.max(1)));
    let elements = match tensor.dtype() {
        DType::String => 2 * size_of_tensors(std::slice::from_ref(tensor)),
        dtype if dtype.is_float() => tensor.len() * (4 * dtype.size()).clamp(16, 25),
        dtype => tensor.len() * (3 + 5 * dtype.size() / 2),
    };
    brackets.saturating_add(keys).saturating_add(elements)
}

fn leaf<'a>(name: &str, tensor: &'a Tensor) -> Result<Leaf<'a>> {
    fn of<T: Element>(tensor: &Tensor, write: impl Fn(&mut Vec<u8>, T) + 'static) -> Result<Leaf<'_>> {
        let values = tensor.values()?;
        Ok(Box::new(move |out, index| write(out, values[index])))
    }
    match tensor.dtype() {
        DType::String => {
            let (strings, is_binary) = (tensor.indexed_strings()?, name.ends_with("_bytes"));
            Ok(Box::new(move |out, index| match strings.get(index) {
                bytes if is_binary => {
                    _ = write!(out, r#"{{"b64":"{}"}}"#, Base64Display::new(bytes, &STANDARD))
                }
                bytes => string(out, bytes),
            }))
        }
        DType::F32 => of(tensor, write_f32),
        DType::F64 => of(tensor, write_f64),
        DType::F16 => of(tensor, |out, number: f16| write_f32(out, number.into())),
        DType::BF16 => of(tensor, |out, number: bf16| write_f32(out, number.into())),
        DType::Bool => of(tensor, |out, truth: Bool| _ = write!(out, "{truth}")),
        dtype => dispatch!(dtype, integers,
            T => of(tensor, |out, number: T| out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes())),
            _ => bail!("Failed to write JSON value for tensor type: {}", type_name(dtype))),
    }
}

/// Writes the block of this shape that has the flat `index` among its like.
fn nest(out: &mut Vec<u8>, shape: &[usize], index: usize, leaf: &Leaf) {
    match shape.split_first() {
        None => leaf(out, index),
        Some((&size, inner)) => separated(out, *b"[]", index * size..(index + 1) * size, |out, index| {
            nest(out, inner, index, leaf)
        }),
    }
}

fn separated<T>(
    out: &mut Vec<u8>,
    [opener, closer]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(opener);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item);
    }
    out.push(closer);
}

/// As upstream, bytes that are not UTF-8 go out as they are.
fn string(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    for chunk in bytes.split_inclusive(|&byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        match chunk {
            [plain @ .., last @ (b'"' | b'\\')] => out.extend(plain.iter().chain([&b'\\', last])),
            [plain @ .., control @ ..b' '] => {
                _ = out.write_all(plain).and_then(|()| write!(out, "\\u{control:04X}"))
            }
            plain => out.extend_from_slice(plain),
        }
    }
    out.push(b'"');
}

pub fn write_answer(answer: &Answer) -> Vec<u8> {
    let mut out = Vec::from(br#"{"results":"#);
    match answer {
        Answer::RegressionResult(result) => {
            separated(&mut out, *b"[]", &result.regressions, |out, regression| {
                write_f32(out, regression.value)
            })
        }
        Answer::ClassificationResult(result) => {
            separated(&mut out, *b"[]", &result.classifications, |out, example| {
                separated(out, *b"[]", &example.classes, |out, class| {
                    out.push(b'[');
                    string(out, &class.label);
                    out.push(b',');
                    write_f32(out, class.score);
                    out.push(b']');
                })
            })
        }
    }
    out.extend(b"}\n");
    out
}
