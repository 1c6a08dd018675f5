//! Ops that read tensors out of strings: `tf.Example`, other protobuf messages, CSV, numbers, raw bytes
//! and encodings of them.

mod binary;
pub(super) mod columns;
mod example;
mod features;
mod fields;
mod message;
pub(super) mod parser;
mod wire;

pub use features::{Layout, ParseFeatures};

family! {
    binary: DecodeBase64, DecodeCompressed, DecodePaddedRaw, DecodeRaw, EncodeBase64, ParseTensor,
        SerializeTensor;
    example: ParseExample, ParseExampleV2, ParseSequenceExample, ParseSequenceExampleV2, ParseSingleExample,
        ParseSingleSequenceExample;
    features: ParseFeatures;
    fields: DecodeCSV, StringToNumber;
    message: DecodeJSONExample, DecodeProtoV2, EncodeProto;
}
