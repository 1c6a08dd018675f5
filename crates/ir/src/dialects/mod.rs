//! The ops that have a syntax or rules of their own: a file and a table for each dialect.
//!
//! All other ops are read and printed in the generic form, and only their values are verified.

mod arith;
mod builtin;
mod corert;
mod func;
pub mod mlrt;
mod scf;
pub(crate) mod signature;
mod stablehlo;
mod syntax;
mod tf;
mod tf_device;
pub mod tf_executor;
pub mod tf_mlrt;
pub(crate) mod tf_saved_model;
pub mod tfr;
pub mod tfrt;
mod tfrt_dht;
mod tfrt_fallback;

use std::ops::{Deref, RangeInclusive};
use std::sync::LazyLock;

use hashbrown::HashMap;
use tensor::{Result, ensure};

use self::signature::Signature;
use self::syntax::Syntax;
use crate::parse::Parser;
use crate::print::Printer;
use crate::verify::Verifier;
use crate::{Attributes, Block, Module, Name, OpData, Type, Value};

const DIALECTS: &[&[OpForm]] = &[
    arith::OPS,
    builtin::OPS,
    corert::OPS,
    func::OPS,
    mlrt::OPS,
    scf::OPS,
    stablehlo::OPS,
    tf::OPS,
    tf_device::OPS,
    tf_executor::OPS,
    tf_mlrt::OPS,
    tf_saved_model::OPS,
    tfr::OPS,
    tfrt::OPS,
    tfrt_dht::OPS,
    tfrt_fallback::OPS,
];

/// Reads what follows the op's name into the op, and returns the types of its results.
type Parse = fn(&mut Parser, &mut OpData) -> Result<Vec<Type>>;

/// Prints what follows the op's name. If the syntax cannot express the op, it returns `None` before it prints
/// a region, and the generic form is used. The op may be invalid in all but its number of regions.
type Print = for<'p, 'a> fn(&'p mut Printer<'a>, &OpData) -> Printed<'p, 'a>;
type Printed<'p, 'a> = Option<&'p mut Printer<'a>>;

/// Its message continues a sentence that starts with the op's name.
type Verify = fn(&Verifier, &OpData) -> Result<()>;

/// A row of a dialect's table.
pub(crate) struct OpForm {
    /// `tfrt.add.{i32,f32}` declares an op for each choice. In its signature, `T` is the first one made.
    pattern: &'static str,
    declaration: Option<&'static str>,
    template: &'static str,
    by_hand: Option<(Parse, Print)>,
    rules: Verify,
    pub regions: RangeInclusive<usize>,
    pub is_terminator: bool,
    /// Whether its regions cannot use values from outside.
    pub is_isolated: bool,
}

impl OpForm {
    const fn generic(pattern: &'static str, rules: Verify) -> Self {
        Self {
            pattern,
            declaration: None,
            template: "",
            by_hand: None,
            rules,
            regions: 0..=0,
            is_terminator: false,
            is_isolated: false,
        }
    }

    /// An op with a [`signature`] and a [`syntax`]. If the syntax is empty, it has only the generic form.
    const fn declared(pattern: &'static str, signature: &'static str, template: &'static str) -> Self {
        Self { template, ..Self::generic(pattern, |_, _| Ok(())) }.signature(signature)
    }

    /// An op whose syntax no template can express.
    const fn custom(pattern: &'static str, parse: Parse, print: Print, rules: Verify) -> Self {
        Self { by_hand: Some((parse, print)), ..Self::generic(pattern, rules) }
    }

    const fn signature(self, signature: &'static str) -> Self {
        Self { declaration: Some(signature), ..self }
    }

    /// Further rules, which are checked only once the op fits its signature.
    const fn verify(self, rules: Verify) -> Self {
        Self { rules, ..self }
    }

    const fn regions(self, regions: RangeInclusive<usize>) -> Self {
        Self { regions, ..self }
    }

    const fn terminator(self) -> Self {
        Self { is_terminator: true, ..self }
    }

    const fn isolated(self) -> Self {
        Self { is_isolated: true, ..self }
    }
}

/// One op of a table, with its declarations read.
pub(crate) struct Known {
    pub name: Name,
    form: &'static OpForm,
    pub signature: Option<Signature>,
    syntax: Option<Syntax>,
}

impl Deref for Known {
    type Target = OpForm;

    fn deref(&self) -> &OpForm {
        self.form
    }
}

impl Known {
    fn new(form: &'static OpForm, name: String, variant: &'static str) -> Self {
        let signature = form.declaration.map(|text| Signature::new(text, variant));
        let syntax = signature.as_ref().filter(|_| !form.template.is_empty());
        let syntax = syntax.map(|signature| Syntax::new(form.template, signature));
        Self { name: name.into(), form, signature, syntax }
    }

    pub fn has_syntax(&self) -> bool {
        self.by_hand.is_some() || self.syntax.is_some()
    }

    /// See [`Parse`]. The op must have a syntax.
    pub fn parse(&self, p: &mut Parser, op: &mut OpData) -> Result<Vec<Type>> {
        match (self.by_hand, &self.syntax, &self.signature) {
            (Some((parse, _)), ..) => parse(p, op),
            (_, Some(syntax), Some(signature)) => syntax.parse(signature, p, op),
            _ => unreachable!("{} has no syntax", self.name),
        }
    }

    /// See [`Print`].
    pub fn print<'p, 'a>(&self, p: &'p mut Printer<'a>, op: &OpData) -> Printed<'p, 'a> {
        self.regions.contains(&op.regions.len()).then_some(())?;
        match self.by_hand {
            Some((_, print)) => print(p, op),
            None => self.syntax.as_ref()?.print(self.signature.as_ref()?, p, op),
        }
    }

    pub fn check(&self, v: &Verifier, op: &OpData) -> Result<()> {
        self.signature.as_ref().map_or(Ok(()), |signature| signature.verify(v, op))?;
        (self.rules)(v, op)
    }
}

/// Each name that a pattern stands for, with the first choice that was made for it.
fn expand(pattern: &'static str) -> Vec<(String, &'static str)> {
    let Some((head, rest)) = pattern.split_once('{') else { return vec![(pattern.into(), "")] };
    let (choices, tail) = rest.split_once('}').expect("braces are balanced");
    let names =
        |choice| expand(tail).into_iter().map(move |(tail, _)| (format!("{head}{choice}{tail}"), choice));
    choices.split(',').map(str::trim).flat_map(names).collect()
}

pub(crate) fn find(name: &str) -> Option<&'static Known> {
    static KNOWN: LazyLock<HashMap<Name, Known>> = LazyLock::new(|| {
        let ops = DIALECTS.iter().copied().flatten().flat_map(|form| {
            expand(form.pattern).into_iter().map(move |(name, variant)| Known::new(form, name, variant))
        });
        ops.map(|op| (op.name.clone(), op)).collect()
    });
    KNOWN.get(name)
}

/// Whether an op only declares something, as a function does.
fn has_no_values(op: &OpData) -> bool {
    op.operands.is_empty() && op.results.is_empty()
}

fn last_op(module: &Module, block: Block) -> Option<&OpData> {
    module[block].ops.last().map(|&last| &module[last])
}

/// Adds the terminator that the text of the op's one region may leave out, and returns its operands.
fn ensure_terminator(module: &mut Module, op: &OpData, terminator: &str) -> Vec<Value> {
    match last_op(module, op.regions[0]) {
        Some(last) if find(&last.name).is_some_and(|form| form.is_terminator) => last.operands.to_vec(),
        _ => {
            let data = OpData::new(terminator, &[], Attributes::default(), op.location.clone());
            module.append(op.regions[0], data, []);
            Vec::new()
        }
    }
}

fn verify_result_for_each_operand(_: &Verifier, op: &OpData) -> Result<()> {
    ensure!(op.operands.len() == op.results.len(), "needs a result for each operand");
    Ok(())
}
