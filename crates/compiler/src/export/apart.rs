//! A model as text, with its weights, variables and assets apart from that, as a bundle holds it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use ir::{Attribute, Module, Style};
use ops::{AttributeValue, Target};
use tensor::{Result, Tensor, error};

use super::{Entry, Stage, State};
use crate::conventions::{ASSET, CONTENTS};
use crate::edit::ops_in;
use crate::import::Stored;

/// As in `#ff.tensor<3>`, which stands for a constant that is held apart.
const REFERENCE: &str = "#ff.tensor<";
/// Smaller constants stay in the text.
const MIN_APART_BYTES: usize = 128;

#[derive(Default)]
pub struct Apart {
    pub text: String,
    /// By the names of their resources. The text's initializer leaves them out.
    pub variables: BTreeMap<String, Tensor>,
    /// By the paths that the text has for them.
    pub assets: BTreeMap<String, Arc<[u8]>>,
}

/// `keep` takes a constant, and gives the number that the text is to call it by.
pub fn apart(
    entries: Vec<Entry>,
    state: &State,
    stage: Stage,
    target: Target,
    keep: &mut dyn FnMut(Tensor) -> u32,
) -> Result<Apart> {
    let mut apart = Apart::default();
    let mut module = super::build(entries, state, stage, target, Some(&mut apart.variables))?;
    let body = module.body();
    for op in std::mem::take(&mut module[body].ops) {
        let get = |name| module[op].attributes.get(name).filter(|_| module[op].name == ASSET);
        match (get("filename").and_then(Attribute::as_str), get(CONTENTS)) {
            (Some(path), Some(Attribute::String(contents))) => {
                _ = apart.assets.insert(path.into(), contents.clone())
            }
            _ => module[body].ops.push(op),
        }
    }
    for op in ops_in(&module, body) {
        let value = module[op].attributes.get("value").and_then(Tensor::read);
        if let Some(value) =
            value.filter(|value| value.bytes().len() >= MIN_APART_BYTES || !value.dtype().is_plain())
        {
            module[op]
                .attributes
                .set("value", Attribute::Opaque(format!("{REFERENCE}{}>", keep(value)).into()));
        }
    }
    Ok(Apart { text: module.to_text(Style { locations: true, ..Style::default() }), ..apart })
}

/// Reads the text of [`apart`]. `tensor` gives a constant by its number.
pub fn together(text: &str, tensor: &dyn Fn(u32) -> Result<Tensor>) -> Result<Stored> {
    let mut module: Module = ir::parse(text, "the bundle's program")?;
    for op in ops_in(&module, module.body()) {
        let Some(Attribute::Opaque(text)) = module[op].attributes.get("value") else { continue };
        let Some(rest) = text.strip_prefix(REFERENCE) else { continue };
        let number = rest.strip_suffix('>').and_then(|digits| digits.parse().ok());
        let value = tensor(number.ok_or_else(|| error!(DataLoss, "{text} names no tensor"))?)?;
        module[op].attributes.set("value", value.write());
    }
    ir::verify(&module)?;
    Stored::new(module, Path::new(""))
}
