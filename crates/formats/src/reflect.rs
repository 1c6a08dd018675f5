//! Protobuf messages whose types are known only at run time.

use std::sync::LazyLock;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{bytes as delimited, message, string};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use tensor::{Result, error};

pub use crate::text::to_binary as from_text;

/// One of protobuf's well-known types, or of the TensorFlow messages that Ferroflow reads.
pub fn built_in(name: &str) -> Result<MessageDescriptor> {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        let (mut pool, set) =
            (DescriptorPool::global(), include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.pb")));
        pool.decode_file_descriptor_set(&set[..]).expect("the build script has checked the descriptors");
        pool
    });
    POOL.get_message_by_name(name).ok_or_else(|| {
        error!(
            InvalidArgument,
            "the message type {name:?} is not built in; give its descriptors with bytes://"
        )
    })
}

/// A type from a serialized `FileDescriptorSet`.
pub fn described(set: &[u8], name: &str) -> Result<MessageDescriptor> {
    let pool = DescriptorPool::decode(set)
        .map_err(|cause| error!(InvalidArgument, "the descriptors are not valid: {cause}"))?;
    pool.get_message_by_name(name)
        .ok_or_else(|| error!(InvalidArgument, "no message type {name:?} is described"))
}

/// Parses a message and writes it again, which merges what is repeated and drops what is overridden.
pub fn sanitize(bytes: &[u8], descriptor: &MessageDescriptor) -> Result<Bytes> {
    let parsed = DynamicMessage::decode(descriptor.clone(), bytes)
        .map_err(|cause| error!(DataLoss, "not a valid {}: {cause}", descriptor.name()))?;
    Ok(parsed.encode_to_vec().into())
}

/// The binary form of a `tf.Example` in JSON, with its features in order of name.
pub fn example_from_json(json: &[u8]) -> Result<Vec<u8>> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let example = DynamicMessage::deserialize(built_in("tensorflow.Example")?, &mut reader)
        .and_then(|example| reader.end().map(|()| example))
        .map_err(|cause| error!(InvalidArgument, "not a valid tf.Example in JSON: {cause}"))?;

    // The library would shuffle the features, and leave out the empty keys and values that parsers need.
    let mut out = Vec::new();
    for features in example.fields().filter_map(|(_, features)| features.as_message()) {
        let entries = features.fields().filter_map(|(_, map)| map.as_map()).flatten();
        let mut entries: Vec<_> = entries
            .filter_map(|(name, feature)| Some((name.as_str()?.to_owned(), feature.as_message()?)))
            .collect();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut map = Vec::new();
        for (name, feature) in entries {
            let mut entry = Vec::new();
            string::encode(1, &name, &mut entry);
            message::encode(2, feature, &mut entry);
            delimited::encode(1, &entry, &mut map);
        }
        delimited::encode(1, &map, &mut out);
    }
    Ok(out)
}
