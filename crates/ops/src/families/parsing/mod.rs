//! Ops that read tensors out of strings: `tf.Example`, other protobuf messages, CSV, numbers, raw bytes
//! and encodings of them.

mod binary;
mod columns;
mod example;
mod features;
mod fields;
mod message;
mod wire;

use binary::{
    DecodeBase64, DecodeCompressed, DecodePaddedRaw, DecodeRaw, EncodeBase64, ParseTensor, SerializeTensor,
};
use example::{
    ParseExample, ParseExampleV2, ParseSequenceExample, ParseSequenceExampleV2, ParseSingleExample,
    ParseSingleSequenceExample,
};
use features::ParseFeatures;
use fields::{DecodeCSV, StringToNumber};
use message::{DecodeJSONExample, DecodeProtoV2, EncodeProto};

family! {
    DecodeBase64, DecodeCompressed, DecodePaddedRaw, DecodeRaw, EncodeBase64, ParseTensor, SerializeTensor,
    ParseExample, ParseExampleV2, ParseSequenceExample, ParseSequenceExampleV2, ParseSingleExample,
    ParseSingleSequenceExample, ParseFeatures, DecodeCSV, StringToNumber, DecodeJSONExample, DecodeProtoV2,
    EncodeProto,
}
