//! Generates the protobuf messages, and the descriptors that the text format and reflection need.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;
use protox::prost_reflect::prost_types::DescriptorProto;
use protox::prost_reflect::prost_types::field_descriptor_proto::Type;

/// Messages that stay encoded until something asks for them. Most are never needed, and a server gives out
/// signatures just as they are stored.
const LAZY: [&str; 4] =
    [".tensorflow.GraphDef", ".tensorflow.FunctionDef", ".tensorflow.AttrValue", ".tensorflow.SignatureDef"];

/// Fields that only reflection reads, by message.
const UNREAD: [(&str, &str); 7] = [
    ("Dim", "name"),
    ("TensorProto", "version_number"),
    ("TensorProto", "resource_handle_val"),
    ("TensorProto", "float8_val"),
    ("TypeSpecProto", "type_state"),
    ("TypeSpecProto", "type_spec_class_name"),
    ("TypeSpecProto", "num_flat_components"),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let roots = ["checkpoint", "serving", "bundle", "tfcompile", "xla", "example"]
        .map(|name| format!("{name}.proto"));
    let mut set = protox::compile(roots, ["proto"])?;
    set.file.iter_mut().for_each(|file| file.source_code_info = None);
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.pb"), set.encode_to_vec())?;

    for file in &mut set.file {
        file.message_type
            .retain(|message| !["StructuredValue", "ResourceHandleProto"].contains(&message.name()));
        file.message_type.iter_mut().for_each(trim);
    }
    prost_build::Config::new()
        .bytes(["."])
        .btree_map(["."])
        .prost_types_path("::prost_reflect::prost_types")
        .compile_fds(set)?;
    Ok(())
}

fn trim(message: &mut DescriptorProto) {
    let name = message.name().to_owned();
    message.field.retain(|field| !UNREAD.contains(&(&name, field.name())));
    for field in message.field.iter_mut().filter(|field| LAZY.contains(&field.type_name())) {
        field.set_type(Type::Bytes);
        field.type_name = None;
    }
    message.nested_type.iter_mut().for_each(trim);
}
