//! The ops that have a syntax or rules of their own: a file and a table for each dialect.
//!
//! All other ops are read and printed in the generic form, and only their values are verified.

mod builtin;
mod func;
mod tf;
pub mod tf_executor;

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use hashbrown::HashMap;
use tensor::Result;

use crate::parse::Parser;
use crate::print::Printer;
use crate::verify::Verifier;
use crate::{OpData, Type};

const DIALECTS: &[&[OpForm]] = &[builtin::OPS, func::OPS, tf::OPS, tf_executor::OPS];

/// Reads what follows the op's name into the op, and returns the types of its results.
type Parse = fn(&mut Parser, &mut OpData) -> Result<Vec<Type>>;

/// Prints what follows the op's name. If the syntax cannot express the op, it returns `None` before it prints
/// a region, and the generic form is used. The op may be invalid in all but its number of regions.
type Print = for<'p, 'a> fn(&'p mut Printer<'a>, &OpData) -> Printed<'p, 'a>;
type Printed<'p, 'a> = Option<&'p mut Printer<'a>>;

/// Its message continues a sentence that starts with the op's name.
type Verify = fn(&Verifier, &OpData) -> Result<()>;

pub(crate) struct OpForm {
    pub name: &'static str,
    pub syntax: Option<(Parse, Print)>,
    pub verify: Verify,
    pub regions: RangeInclusive<usize>,
    pub is_terminator: bool,
    /// Whether its regions cannot use values from outside.
    pub is_isolated: bool,
}

impl OpForm {
    const fn generic(name: &'static str, verify: Verify) -> Self {
        Self { name, syntax: None, verify, regions: 0..=0, is_terminator: false, is_isolated: false }
    }

    const fn custom(name: &'static str, parse: Parse, print: Print, verify: Verify) -> Self {
        Self { syntax: Some((parse, print)), ..Self::generic(name, verify) }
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

pub(crate) fn find(name: &str) -> Option<&'static OpForm> {
    static FORMS: LazyLock<HashMap<&str, &OpForm>> =
        LazyLock::new(|| DIALECTS.iter().copied().flatten().map(|form| (form.name, form)).collect());
    FORMS.get(name).copied()
}

/// Whether an op only declares something, as a function does.
fn has_no_values(op: &OpData) -> bool {
    op.operands.is_empty() && op.results.is_empty()
}
