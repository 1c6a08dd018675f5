//! A version's signatures, just as they are stored.

use bytes::Bytes;
use formats::proto::serving::{GetModelMetadataResponse, SignatureDefMap};
use formats::reflect;
use prost::Message;
use prost_reflect::prost_types::Any;
use prost_reflect::{DynamicMessage, SerializeOptions};
use serde_json::{Value, json};
use tensor::{Result, error};

use super::Servable;

const MAP: &str = "tensorflow.serving.SignatureDefMap";

impl Servable {
    fn signature_map(&self) -> Vec<u8> {
        let defs = self.model.signature_defs().map(|(name, def)| (name.into(), Bytes::copy_from_slice(def)));
        SignatureDefMap { signature_def: defs.collect() }.encode_to_vec()
    }

    pub fn metadata(&self) -> GetModelMetadataResponse {
        let packed = Any { type_url: format!("type.googleapis.com/{MAP}"), value: self.signature_map() };
        GetModelMetadataResponse {
            model_spec: Some(self.spec("")),
            metadata: [("signature_def".into(), packed)].into(),
        }
    }

    pub fn metadata_json(&self) -> Result<Value> {
        let failed = |cause: &dyn std::fmt::Display| {
            error!(Internal, "Failed to convert signature def proto to json: {cause}")
        };
        let map = DynamicMessage::decode(reflect::built_in(MAP)?, &self.signature_map()[..])
            .map_err(|cause| failed(&cause))?;
        let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
        let map = map
            .serialize_with_options(serde_json::value::Serializer, &options)
            .map_err(|cause| failed(&cause))?;
        let spec = json!({ "name": self.name, "signature_name": "", "version": self.version.to_string() });
        Ok(json!({ "model_spec": spec, "metadata": { "signature_def": map } }))
    }
}
