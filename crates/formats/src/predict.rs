//! TF Serving's PredictRequest and PredictResponse.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use tensor::{Result, Tensor};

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
    let request: PredictRequest = proto::decode(bytes.into(), "PredictRequest")?;
    let inputs = request.inputs.into_iter().map(|(name, proto)| {
        let tensor = proto.to_tensor().map_err(|error| error.at(format_args!("input {name:?}")))?;
        Ok((name, tensor))
    });
    Ok(Request {
        signature: request.model_spec.map(|spec| spec.signature_name).filter(|name| !name.is_empty()),
        inputs: inputs.collect::<Result<_>>()?,
        output_filter: request.output_filter,
    })
}

pub fn encode_response<'a>(
    signature: &str,
    outputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<Vec<u8>> {
    let outputs = outputs.into_iter().map(|(name, tensor)| {
        let proto =
            TensorProto::from_tensor(tensor).map_err(|error| error.at(format_args!("output {name:?}")))?;
        Ok((name.into(), proto))
    });
    let model_spec = Some(ModelSpec { signature_name: signature.into(), ..ModelSpec::default() });
    Ok(PredictResponse { outputs: outputs.collect::<Result<_>>()?, model_spec }.encode_to_vec())
}
