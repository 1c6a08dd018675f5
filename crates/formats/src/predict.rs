//! TF Serving's PredictRequest and PredictResponse.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use tensor::memory::Reservation;
use tensor::{Result, Tensor};

use crate::measure::decoded_size;
use crate::proto::serving::{ModelSpec, PredictRequest, PredictResponse};
use crate::proto::{self, TensorProto};

#[derive(Debug)]
pub struct Request {
    /// `None` asks for the default signature.
    pub signature: Option<String>,
    pub inputs: BTreeMap<String, Tensor>,
    /// Empty for all outputs.
    pub output_filter: Vec<String>,
}

pub fn decode_request(bytes: impl Into<Bytes>) -> Result<Request> {
    let bytes = bytes.into();
    let _room = Reservation::new(bytes.len() + decoded_size(&bytes, "PredictRequest", isize::MAX as usize)?)?;
    Request::of(proto::decode(bytes, "PredictRequest")?)
}

impl Request {
    pub fn of(request: PredictRequest) -> Result<Self> {
        Ok(Self {
            signature: request.model_spec.map(|spec| spec.signature_name).filter(|name| !name.is_empty()),
            inputs: tensors(request.inputs, "input")?,
            output_filter: request.output_filter,
        })
    }
}

pub fn decode_response(bytes: impl Into<Bytes>) -> Result<BTreeMap<String, Tensor>> {
    tensors(proto::decode::<PredictResponse>(bytes.into(), "PredictResponse")?.outputs, "output")
}

fn tensors(protos: BTreeMap<String, TensorProto>, side: &str) -> Result<BTreeMap<String, Tensor>> {
    let named = |(name, proto): (String, TensorProto)| {
        let tensor = proto.to_tensor().map_err(|error| error.at(format_args!("{side} {name:?}")))?;
        Ok((name, tensor))
    };
    protos.into_iter().map(named).collect()
}

pub fn encode_response<'a>(
    signature: &str,
    outputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<Vec<u8>> {
    let model_spec = Some(ModelSpec { signature_name: signature.into(), ..ModelSpec::default() });
    Ok(PredictResponse { outputs: protos(outputs, "output")?, model_spec }.encode_to_vec())
}

pub fn encode_request<'a>(
    model: &str,
    signature: &str,
    inputs: impl IntoIterator<Item = (&'a str, Tensor)>,
) -> Result<Vec<u8>> {
    let model_spec =
        Some(ModelSpec { name: model.into(), signature_name: signature.into(), ..ModelSpec::default() });
    Ok(PredictRequest { inputs: protos(inputs, "input")?, model_spec, output_filter: Vec::new() }
        .encode_to_vec())
}

fn protos<'a>(
    tensors: impl IntoIterator<Item = (&'a str, impl std::borrow::Borrow<Tensor>)>,
    side: &str,
) -> Result<BTreeMap<String, TensorProto>> {
    let mut room = Reservation::default();
    let named = tensors.into_iter().map(|(name, tensor)| {
        // For this copy, and for the message.
        room.grow(2 * tensor.borrow().bytes().len())
            .map_err(|error| error.at(format_args!("{side} {name:?}")))?;
        let proto = TensorProto::from_tensor(tensor.borrow())
            .map_err(|error| error.at(format_args!("{side} {name:?}")))?;
        Ok((name.into(), proto))
    });
    named.collect()
}
