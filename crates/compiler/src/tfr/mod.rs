//! Composite ops: an op that we lack, defined in the `tfr` dialect by ops that we have.

mod decompose;
mod evaluate;
mod raise;
mod signature;

use std::sync::Arc;

use formats::proto::OpDef;
use hashbrown::HashMap;
use ir::{Attribute, Module, Name, OpData, tfr};
use tensor::{Result, ensure};

use self::signature::Signature;
use crate::passes::Context;

/// The `tfr.func`s of some modules. `@tf__my_op` composes `tf.MyOp`, and `@tf__my_op_` declares it.
#[derive(Clone, Debug, Default)]
pub struct Composites(HashMap<Name, (Arc<Module>, ir::Op)>);

impl Composites {
    /// `module` has been verified.
    pub fn of(module: Module) -> Self {
        let module = Arc::new(module);
        let functions = module[module.body()].ops.iter().filter(|&&op| module[op].name == tfr::FUNCTION);
        Self(
            functions
                .filter_map(|&op| Some((module[op].symbol_name()?.into(), (module.clone(), op))))
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Files may each declare an op, and calls get the declaration of their own file. Only one may compose it.
    pub fn add(&mut self, other: &Self) -> Result<()> {
        for (name, function) in &other.0 {
            ensure!(
                self.composition(name).and(other.composition(name)).is_none(),
                "two composites define {}",
                op_name(name)
            );
            self.0.insert(name.clone(), function.clone());
        }
        Ok(())
    }

    /// The ops that have a composition.
    pub fn declarations(&self) -> impl Iterator<Item = OpDef> {
        let composed = self.0.keys().filter(|name| self.composition(name).is_some() && !name.ends_with('_'));
        composed.filter_map(|name| {
            Some(self.signature(name)?.declaration(op_name(name).trim_start_matches("tf.")))
        })
    }

    /// Replaces the ops that have a composition and no kernel.
    pub fn expand(&self, module: &mut Module, has_kernel: &dyn Fn(&str) -> bool) -> Result<()> {
        if decompose::run(module, self, has_kernel)? { raise::run(module, self, true) } else { Ok(()) }
    }

    fn composition(&self, function: &str) -> Option<(&Module, &OpData)> {
        self.0
            .get(function)
            .map(|(module, op)| (&**module, &module[*op]))
            .filter(|(_, op)| !op.regions.is_empty())
    }

    /// That of the op which a function stands for.
    fn signature(&self, function: &str) -> Option<Signature<'_>> {
        let (module, op) = self.0.get(format!("{function}_").as_str()).or(self.0.get(function))?;
        Signature::of(&module[*op])
    }
}

/// `tfr-decompose`, with the compositions that the module itself has.
pub fn decompose(module: &mut Module, _: &Context) -> Result<()> {
    decompose::run(module, &Composites::of(module.clone()), &|_| false).map(drop)
}

/// `tfr-raise-to-tf`.
pub fn raise(module: &mut Module, _: &Context) -> Result<()> {
    raise::run(module, &Composites::of(module.clone()), false)
}

/// `tf__my_op` for `tf.MyOp`.
fn function_name(op: &str) -> String {
    let letter = |c: char| match c {
        '.' => "_".into(),
        'A'..='Z' => format!("_{}", c.to_ascii_lowercase()),
        _ => c.to_string(),
    };
    op.chars().map(letter).collect()
}

fn op_name(function: &str) -> String {
    let (dialect, words) = function.split_once("__").unwrap_or(("tf", function));
    let capitalized =
        |word: &str| word.get(..1).unwrap_or_default().to_ascii_uppercase() + word.get(1..).unwrap_or(word);
    format!("{dialect}.{}", String::from_iter(words.split('_').map(capitalized)))
}

/// The value of an `arith.constant` or a `tfr.constant`. An `index` is a plain integer.
fn constant_value(op: &OpData) -> Option<Attribute> {
    let value = op.attributes.get("value")?;
    let Attribute::Opaque(text) = value else { return Some(value.clone()) };
    let index = text.strip_suffix(" : index").and_then(|digits| digits.parse().ok());
    Some(index.map_or(value.clone(), |index| Attribute::Int(index, tensor::DType::I64)))
}

fn callee(call: &OpData) -> &str {
    call.attributes.get("callee").and_then(Attribute::as_symbol).map_or("", Name::as_str)
}
