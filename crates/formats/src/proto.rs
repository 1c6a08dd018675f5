//! TensorFlow's protobuf messages, cut down to the fields that Ferroflow reads.
//!
//! Byte fields are views of the buffer that was decoded, so weights are not copied. Graphs, functions and
//! attribute values stay encoded inside their parents until they are asked for.

use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tensor::{Result, ensure, error};

pub use self::generated::*;
pub use crate::tensor_proto::dtype;
use crate::{files, reflect, text};

mod generated {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));

    pub mod ferroflow {
        include!(concat!(env!("OUT_DIR"), "/tensorflow.ferroflow.rs"));
    }

    pub mod tf2xla {
        include!(concat!(env!("OUT_DIR"), "/tensorflow.tf2xla.rs"));
    }

    pub mod serving {
        include!(concat!(env!("OUT_DIR"), "/tensorflow.serving.rs"));
    }
}

/// Decodes the binary form of a message, which errors call `what`.
pub fn decode<M: Message + Default>(bytes: Bytes, what: &str) -> Result<M> {
    M::decode(bytes)
        .map_err(|cause| error!(DataLoss, "not a valid {what}: it may be truncated or corrupt ({cause})"))
}

/// The binary form of the `message` in a file, which holds the text form if its name ends in `.pbtxt`.
pub fn read(path: &Path, message: &str) -> Result<Bytes> {
    let bytes = files::read(path)?;
    ensure!(!bytes.is_empty(), DataLoss, "{}: the file is empty", path.display());
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pbtxt")) {
        let descriptor = reflect::built_in(&format!("tensorflow.{message}"))?;
        return text::to_binary(bytes, &descriptor).map_err(|error| error.at(path.display()));
    }
    Ok(bytes.into())
}

/// The messages that MLIR holds in strings.
macro_rules! text_forms {
    ($($message:ident),*) => {$(
        impl $message {
            fn descriptor() -> Result<prost_reflect::MessageDescriptor> {
                reflect::built_in(concat!("tensorflow.", stringify!($message)))
            }

            pub fn from_text(text: &[u8]) -> Result<Self> {
                decode(text::to_binary(text.into(), &Self::descriptor()?)?, stringify!($message))
            }

            pub fn to_text(&self) -> Result<String> {
                text::from_binary(&self.encode_to_vec(), &Self::descriptor()?)
            }
        }
    )*};
}

text_forms!(Attr, NodeDef, TensorProto);

impl Attr {
    pub fn new(key: &str, value: attr_value::Value) -> Self {
        Self { key: key.into(), value: AttrValue { value: Some(value) }.encode_to_vec().into() }
    }

    /// Decodes the value.
    pub fn get(&self) -> Result<attr_value::Value> {
        let attribute: AttrValue = decode(self.value.clone(), "attribute")?;
        attribute.value.ok_or_else(|| error!(InvalidArgument, "attribute {:?} has no value", self.key))
    }

    /// The functions that the value names, without decoding anything else.
    pub fn functions(&self) -> Result<Vec<NameAttrList>> {
        let AttrFunctions { list, func } = decode(self.value.clone(), "attribute")?;
        Ok(list.unwrap_or_default().func.into_iter().chain(func).collect())
    }
}

impl NodeDef {
    /// Decodes the value of an attribute, if the node has it.
    pub fn attribute(&self, name: &str) -> Result<Option<attr_value::Value>> {
        // As in any map, the last entry wins.
        self.attr.iter().rfind(|attr| attr.key == name).map(Attr::get).transpose()
    }
}
