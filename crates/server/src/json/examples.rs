//! Reads the body of a classify or regress request into serialized examples.

use formats::example::{Kind, push_bytes, push_feature, push_integer};
use tensor::{Result, StringsBuilder, Tensor, bail, ensure};

use super::number::Number;
use super::scanner::{Scanner, signature_name};
use crate::limits::Ticket;
use crate::servable::examples_tensor;

/// The name of the signature, and the examples.
pub fn read_examples(text: &[u8], ticket: &mut Ticket) -> Result<(String, Tensor)> {
    let [mut name, mut context, mut examples] = [None; 3];
    let whole = Scanner::request(text, |key, value| match key {
        b"signature_name" => name = name.or(Some(*value)),
        b"context" => context = context.or(Some(*value)),
        b"examples" => examples = examples.or(Some(*value)),
        _ => {}
    })?;
    let name = signature_name(whole, name)?;
    // `-1,` takes ten bytes, and a list is copied into each message around it.
    ticket.charge(12 * text.len())?;
    let (mut shared, mut all) = (Vec::new(), StringsBuilder::default());
    context.iter_mut().try_for_each(|context| example(context, &mut shared))?;
    let Some(mut examples) = examples else {
        return Err(whole.fault("When method is classify, key 'examples' is expected and was not found"));
    };
    if examples.peek() != b'[' {
        return Err(whole.fault("Expecting 'examples' value to be an list/array"));
    }
    let all = match examples.items(|_, item| example(item, &mut all.text).map(|()| all.end_string()))? {
        0 => return Err(whole.fault("'examples' value is an empty array")),
        count => all.finish(&[count])?,
    };
    Ok((name, if shared.is_empty() { all } else { examples_tensor(&shared, all.strings()?, ticket)? }))
}

fn example(object: &mut Scanner, out: &mut Vec<u8>) -> Result<()> {
    ensure!(object.peek() == b'{', "Example must be JSON object but got JSON {}", object.kind());
    let (mut features, mut list) = (Vec::new(), Vec::new());
    object.members(|name, value| {
        let mut kind = None;
        list.clear();
        if value.peek() == b'[' {
            value.items(|_, item| element(item, name, &mut kind, &mut list))?;
        } else {
            element(value, name, &mut kind, &mut list)?;
        }
        push_feature(name, kind, &list, &mut features);
        Ok(())
    })?;
    push_bytes(&features, out);
    Ok(())
}

/// A value's spelling sets its kind, which must be that of the others.
fn element(value: &mut Scanner, name: &[u8], kind: &mut Option<Kind>, list: &mut Vec<u8>) -> Result<()> {
    let (name, mut bytes) = (|| String::from_utf8_lossy(name), Vec::new());
    let own = if let Some(integer) =
        value.number(Number::to_integer::<i64>).or_else(|| value.boolean().map(i64::from))
    {
        push_integer(integer, list);
        Kind::Int64
    } else if let Some(number) = value.number(Some) {
        ensure!(!number.is_integer, "Feature: {} has uint64_t element. Only int64_t is supported.", name());
        list.extend(number.to_f32().to_le_bytes());
        Kind::Float
    } else if value.bytes(&mut bytes)? {
        push_bytes(&bytes, list);
        Kind::Bytes
    } else {
        bail!("Feature: {} has element with unexpected JSON type: {}", name(), value.kind())
    };
    let first = *kind.get_or_insert(own);
    ensure!(
        own == first,
        "Unexpected element type in feature: {} expecting type: {}",
        name(),
        ["bytes", "float", "int64"][first as usize - 1]
    );
    Ok(())
}
