//! `tf.Example`, written a feature at a time and read whole. The ops that parse them have a quicker reader.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};
use tensor::{Result, error};

/// The numbers are those of the fields of a `Feature`.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Bytes = 1,
    Float = 2,
    Int64 = 3,
}

pub fn push_integer(integer: i64, list: &mut Vec<u8>) {
    encode_varint(integer as u64, list);
}

/// Adds a string to a list, or makes an example of all its features.
pub fn push_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    open_field(1, bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// A list of floats has their bytes.
pub fn push_feature(name: &[u8], kind: Option<Kind>, list: &[u8], features: &mut Vec<u8>) {
    // Strings are fields already. Numbers are packed into one.
    let is_packed = kind.is_some_and(|kind| kind != Kind::Bytes);
    let of_list = if is_packed { field_len(list.len()) } else { list.len() };
    let of_feature = kind.map_or(0, |_| field_len(of_list));
    open_field(1, field_len(name.len()) + field_len(of_feature), features);
    push_bytes(name, features);
    open_field(2, of_feature, features);
    kind.into_iter().for_each(|kind| open_field(kind as u32, of_list, features));
    if is_packed {
        open_field(1, list.len(), features);
    }
    features.extend_from_slice(list);
}

fn field_len(bytes: usize) -> usize {
    1 + encoded_len_varint(bytes as u64) + bytes
}

fn open_field(number: u32, bytes: usize, out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(bytes as u64, out);
}

pub enum Values {
    Bytes(Vec<Bytes>),
    Floats(Vec<f32>),
    Integers(Vec<i64>),
}

pub fn decode(bytes: &[u8]) -> Result<BTreeMap<String, Values>> {
    use crate::proto::feature::Kind::*;
    let example = crate::proto::Example::decode(bytes)
        .map_err(|cause| error!(DataLoss, "not a valid tf.Example: {cause}"))?;
    let values = |kind| match kind {
        BytesList(list) => Values::Bytes(list.value),
        FloatList(list) => Values::Floats(list.value),
        Int64List(list) => Values::Integers(list.value),
    };
    let features = example.features.unwrap_or_default().feature.into_iter();
    Ok(features.filter_map(|(key, feature)| Some((key, values(feature.kind?)))).collect())
}
