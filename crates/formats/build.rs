//! Generates the protobuf messages, and the descriptors that the text format and reflection need.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

/// Messages that stay encoded until something asks for them, since most are never needed.
const LAZY: [&str; 3] = [".tensorflow.GraphDef", ".tensorflow.FunctionDef", ".tensorflow.AttrValue"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let roots = ["saved_model.proto", "checkpoint.proto", "predict.proto", "example.proto"];
    let mut set = protox::compile(roots, ["proto"])?;
    set.file.iter_mut().for_each(|file| file.source_code_info = None);
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.pb"), set.encode_to_vec())?;

    set.file.retain(|file| file.name() != "example.proto");
    let messages = set.file.iter_mut().flat_map(|file| &mut file.message_type);
    for field in messages.flat_map(|message| &mut message.field) {
        if LAZY.contains(&field.type_name()) {
            field.set_type(protox::prost_reflect::prost_types::field_descriptor_proto::Type::Bytes);
            field.type_name = None;
        }
    }
    prost_build::Config::new()
        .bytes(["."])
        .btree_map(["."])
        .prost_types_path("::prost_reflect::prost_types")
        .compile_fds(set)?;
    Ok(())
}
