//! Declarations of ops that are made at run time.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use formats::Declarations;
use formats::proto::op_def::ArgDef;
use formats::proto::{self, Attr};
use ops::{Arg, AttributeDef, Behavior, Count, Effects, OpDef};
use prost::Message;
use tensor::DType;

/// As [`ops::find`], and then among those that the user has supplied.
pub fn find(declared: &Declarations, name: &str) -> Option<&'static OpDef> {
    ops::find(name).or_else(|| declared.get(name.strip_prefix("tf.")?).map(intern))
}

pub fn defaults(op: &proto::OpDef) -> Vec<Attr> {
    let default = |attribute: &proto::op_def::AttrDef| {
        Some(Attr { key: attribute.name.clone(), value: attribute.default_value.clone() })
            .filter(|attr| !attr.value.is_empty())
    };
    op.attr.iter().filter_map(default).collect()
}

/// Each distinct declaration is kept for the life of the process, as an op's library is.
pub(super) fn intern(op: &proto::OpDef) -> &'static OpDef {
    static KEPT: Mutex<BTreeMap<Vec<u8>, &OpDef>> = Mutex::new(BTreeMap::new());
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    kept.entry(op.encode_to_vec())
        .or_insert_with(|| Box::leak(Box::new(convert(Box::leak(Box::new(op.clone()))))))
}

fn convert(op: &'static proto::OpDef) -> OpDef {
    let args = |args: &'static [ArgDef]| &*Vec::from_iter(args.iter().map(argument)).leak();
    let (inputs, outputs) = (args(&op.input_arg), args(&op.output_arg));
    // The loader takes an op with a shared name for the maker of a resource.
    let makes_resource = matches!(outputs, [only] if only.ty == DType::Resource.name());
    let names = op
        .attr
        .iter()
        .map(|attribute| &*attribute.name)
        .filter(|&name| makes_resource || name != "shared_name");
    OpDef {
        name: format!("tf.{}", op.name).leak(),
        inputs,
        outputs,
        attributes: Vec::from_iter(names.clone().map(|name| AttributeDef { name, default: None })).leak(),
        hints: Vec::from_iter(names).leak(),
        effects: if op.is_stateful { Effects::Write } else { Effects::Pure },
        behavior: Behavior::Intrinsic,
    }
}

fn argument(arg: &'static ArgDef) -> Arg {
    let attribute = [&arg.type_list_attr, &arg.type_attr].into_iter().find(|name| !name.is_empty());
    let count = match (&*arg.type_list_attr, &*arg.number_attr) {
        ("", "") => Count::One,
        ("", number) => Count::Attribute(number),
        _ => Count::PerType,
    };
    let ty = attribute.map_or_else(
        || proto::dtype(arg.r#type).map_or("of an unsupported type", DType::name),
        String::as_str,
    );
    Arg { name: &arg.name, ty, count, is_reference: arg.is_ref }
}
