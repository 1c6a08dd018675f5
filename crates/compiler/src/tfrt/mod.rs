//! The front end for TFRT programs. It lowers them to the primitives and regions that models end in.
//!
//! Scalars become tensors of rank 0, and chains become dummies, since the ops then run in order. An error is
//! a value: an op that may meet or make one stands in an `ff.TryRegion`. A tensor handle's type does not tell
//! its element type, so that is followed through the program, and a function is lowered for each set that it
//! gets.

mod attributes;
mod build;
pub(crate) mod copies;
mod execute;
mod expand;
mod flow;
mod functions;
mod kernels;
mod kind;
pub(crate) mod round_trips;
mod streams;
mod testing;

use hashbrown::HashMap;
use ir::{Location, Module, Op, OpData, Type};
use ops::Target;
use ops::families::tfrt::BeginRun;
use ops::families::tfrt::print::Style;
use tensor::{DType, Result, bail, ensure, error};

use self::build::{Cursor, Items};
use self::functions::Version;
use self::kind::{Item, Kind};
use crate::import::MAIN;
use crate::passes::Context;

/// How often each op may be lowered on average, for other element types.
const MAX_GROWTH: usize = 256;

/// The functions to run.
#[derive(Clone, Copy, Default)]
pub struct Entries<'a> {
    /// Runs first, and only then.
    pub init: Option<&'a str>,
    /// If there are none, all public functions.
    pub functions: &'a [String],
}

/// Gives a module whose `main` runs the entries in turn, and prints their names and results as TFRT's
/// executor does.
pub fn lower(source: &Module, entries: Entries, target: Target) -> Result<Module> {
    let (mut size, mut can_cancel, mut has_once) = (0, false, false);
    source.walk(source.body(), &mut |op| {
        size += 1;
        can_cancel |= source[op].name == testing::CANCEL;
        has_once |= source[op].name == ir::tfrt::ONCE;
    });
    let lowered = Module::default();
    let mut lowering = Lowering {
        source,
        functions: source.functions().collect(),
        can_cancel,
        // A later `once` cannot wait for the first, so the first must have ended.
        uses_streams: target.threads.count() > 1 && !has_once,
        target,
        at: Cursor::new(lowered.body(), Location::Unknown),
        lowered,
        versions: Vec::new(),
        version_numbers: HashMap::new(),
        depth: 0,
        budget: size * MAX_GROWTH,
    };
    let entries = lowering.select(entries)?;
    // After an error, the cursor stays at the op that caused it.
    lowering.program(&entries).map_err(|error| error.at(&lowering.at.location))?;
    Ok(lowering.lowered)
}

/// `tfrt-to-ff`: [`lower`], for all public functions.
pub fn run(module: &mut Module, cx: &Context) -> Result<()> {
    *module = lower(module, Entries::default(), cx.target)?;
    Ok(())
}

struct Lowering<'s> {
    source: &'s Module,
    functions: HashMap<&'s str, Op>,
    /// Whether some op cancels the run, so that all others must ask.
    can_cancel: bool,
    uses_streams: bool,
    target: Target,
    lowered: Module,
    at: Cursor,
    versions: Vec<Version>,
    version_numbers: HashMap<(Op, Vec<Kind>, bool), usize>,
    /// How many blocks are being lowered, one within the other.
    depth: usize,
    /// How many more ops may be lowered.
    budget: usize,
}

impl Lowering<'_> {
    fn select(&self, Entries { init, functions }: Entries) -> Result<Vec<Op>> {
        let public = self.source.functions().filter(|&(_, function)| !self.source[function].is_private());
        let public: Vec<_> = public.map(|(name, _)| name).collect();
        let names = if functions.is_empty() {
            public.clone()
        } else {
            functions.iter().map(String::as_str).collect()
        };
        let names = init.into_iter().chain(names.into_iter().filter(|&name| Some(name) != init));
        let missing =
            |name| error!(NotFound, "there is no function {name:?}; the public ones are {public:?}");
        let entries = names.map(|name| self.functions.get(name).copied().ok_or_else(|| missing(name)));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        ensure!(!entries.is_empty(), NotFound, "there is no public function to run");
        Ok(entries)
    }

    fn program(&mut self, entries: &[Op]) -> Result<()> {
        let source = self.source;
        let (main, ..) = self.function_body(&[], |l, _| {
            entries.iter().try_for_each(|&entry| l.entry(&source[entry]).map(drop))?;
            Ok(Vec::new())
        })?;
        self.lowered.add_function(MAIN, main);
        self.finish_functions()
    }

    fn entry(&mut self, function: &OpData) -> Items {
        self.at.location = function.location.clone();
        let (Some(name), Some(ty)) = (function.symbol_name(), function.function_type()) else {
            bail!("a function needs a name and a type")
        };
        let mut shown = vec![self.text(name)?];
        if !ty.inputs.is_empty() {
            return self.print("--- Not running '{}' because it has arguments.", &shown, Style::Plain);
        }
        self.print("--- Running '{}':", &shown, Style::Plain)?;
        self.kernel(BeginRun {}, &[], &[]);
        let results = self.guarded(&[], |l, _| l.call(name, &[]))?;
        for (&result, ty) in results.iter().zip(&ty.results) {
            shown.push(match ty {
                Type::Scalar(DType::Bool | DType::I32 | DType::I64 | DType::F32 | DType::F64) => result,
                _ => self.label(result, &format!("{ty} value"))?,
            });
        }
        if results.is_empty() {
            return Ok(results);
        }
        self.print(&format!("'{{}}' returned {}", vec!["{}"; results.len()].join(",")), &shown, Style::Plain)
    }

    /// `text`, unless the value is an error.
    fn label(&mut self, value: Item, text: &str) -> Result<Item> {
        // Results that were ready before a cancellation stand.
        let can_cancel = std::mem::take(&mut self.can_cancel);
        let label = self.guarded(&[value], |l, _| Ok(vec![l.text(text)?]))?;
        self.can_cancel = can_cancel;
        Ok(label[0])
    }

    fn dispatch(&mut self, op: &OpData, operands: &[Item]) -> Items {
        match op.name.split('.').collect::<Vec<_>>()[..] {
            ["func", "call"]
            | ["tfrt", "call" | "if" | "cond" | "case" | "while" | "once"]
            | ["tfrt", "repeat" | "parallel_for" | "parallel_call", _]
            | ["corert", "cond" | "while" | "make_composite_op" | "execute_crt_op"]
            | ["tfrt_fallback_async", "batch_function"]
            | ["tfrt_test", "do", "async"] => self.flow(op, operands),
            ["tfrt", ref name @ ..] => self.basic(op, name, operands),
            ["ts", ref name @ ..] => self.shape(op, name, operands),
            ["tfrt_dht", ref name @ ..] => self.host_tensor(op, name, operands),
            ["corert", ref name @ ..] => self.corert(op, name, operands),
            ["tfd", ref name @ ..] => self.delegate(op, name, operands),
            ["tfrt_fallback_async", ref name @ ..] => self.fallback(op, name, operands),
            ["tfrt_test" | "tfrt_tutorial", ref name @ ..] => self.test_kernel(op, name, operands),
            ["tf", _] => self.expand(&op.name, &op.attributes, operands),
            _ => unsupported(op),
        }
    }
}

fn unsupported<T>(op: &OpData) -> Result<T> {
    bail!(Unimplemented, "there is no kernel {} that takes {} operands", op.name, op.operands.len())
}
