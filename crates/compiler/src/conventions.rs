//! The names by which a module holds a whole model. Those that start with `ff.` say what upstream's cannot.

use ir::{Attribute, Attributes, OpData};

pub const SEMANTICS: &str = "tf_saved_model.semantics";
pub const EXPORTED_NAMES: &str = "tf_saved_model.exported_names";
pub const INDEX_PATH: &str = "tf_saved_model.index_path";
pub const BOUND_INPUT: &str = "tf_saved_model.bound_input";
pub const INITIALIZER_TYPE: &str = "tf_saved_model.initializer_type";
pub const ENTRY_FUNCTION: &str = "tf.entry_function";

pub const ASSET: &str = "tf_saved_model.asset";
pub const GLOBAL_TENSOR: &str = "tf_saved_model.global_tensor";
pub const SESSION_INITIALIZER: &str = "tf_saved_model.session_initializer";

/// What stands before the text form of a `TensorProto` in a `#tf_type<tensor_proto>`.
pub const MANGLED_TENSOR: &str = "tftensor$";

/// An attribute of `StringFormat`, and its name in the dialect, where it would be a C++ keyword.
pub const TEMPLATE: [&str; 2] = ["template", "strtemplate"];

/// On an input or an output: the type that the model declares, where the value has another.
pub const DECLARED_TYPE: &str = "ff.type";
/// On an input: its value if a request leaves it out.
pub const DEFAULT: &str = "ff.default";
/// On an asset: the bytes of its file.
pub const CONTENTS: &str = "ff.contents";

/// The attributes of a function's argument (`arg_attrs`) or result (`res_attrs`).
pub fn port<'a>(function: &'a OpData, side: &str, index: usize) -> Option<&'a Attributes> {
    match function.attributes.get(side)?.as_array()?.get(index)? {
        Attribute::Dictionary(attributes) => Some(attributes),
        _ => None,
    }
}
