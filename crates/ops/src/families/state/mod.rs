//! What outlasts a request: variables, tables and files.

pub mod files;
pub mod optimizers;
pub mod scatter;
pub mod tables;
pub mod variables;

use ir::Attributes;

/// The shared name that gives a resource of its own to each run of an op.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// What a resource is filed under, unless it is anonymous.
pub fn resource_name(container: &str, shared_name: &str) -> Option<String> {
    match (container, shared_name) {
        (_, ANONYMOUS) => None,
        ("" | "localhost", _) => Some(shared_name.into()),
        _ => Some(format!("{shared_name} in container {container}")),
    }
}

/// The resource that an op with these attributes names.
pub fn named_by(attributes: &Attributes) -> Option<String> {
    let text = |name| attributes.get(name)?.as_str();
    resource_name(text("container").unwrap_or_default(), text("shared_name")?)
}
