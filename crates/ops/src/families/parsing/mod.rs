//! Ops that read tensors out of strings: `tf.Example`, CSV, numbers, raw bytes and encodings of them.

mod binary;
mod columns;
mod example;
mod features;
mod fields;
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

family! {
    DecodeBase64, DecodeCompressed, DecodePaddedRaw, DecodeRaw, EncodeBase64, ParseTensor, SerializeTensor,
    ParseExample, ParseExampleV2, ParseSequenceExample, ParseSequenceExampleV2, ParseSingleExample,
    ParseSingleSequenceExample, ParseFeatures, DecodeCSV, StringToNumber,
}
