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

use binary::{
    DecodeBase64, DecodeCompressed, DecodePaddedRaw, DecodeRaw, EncodeBase64, ParseTensor, SerializeTensor,
};
use example::{
    ParseExample, ParseExampleV2, ParseSequenceExample, ParseSequenceExampleV2, ParseSingleExample,
    ParseSingleSequenceExample,
};
pub use features::{Layout, ParseFeatures};
use fields::{DecodeCSV, StringToNumber};
use message::{DecodeJSONExample, DecodeProtoV2, EncodeProto};

family! {
    DecodeBase64, DecodeCompressed, DecodePaddedRaw, DecodeRaw, EncodeBase64, ParseTensor, SerializeTensor,
    ParseExample, ParseExampleV2, ParseSequenceExample, ParseSequenceExampleV2, ParseSingleExample,
    ParseSingleSequenceExample, ParseFeatures, DecodeCSV, StringToNumber, DecodeJSONExample, DecodeProtoV2,
    EncodeProto,
}
