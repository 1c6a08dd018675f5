//! Builds the ops and regions of the lowered program, and guards them against errors.

use hashbrown::HashMap;
use ir::{Attributes, Block, Location, Module, Op, OpData, Value};
use ops::Declaration;
use ops::families::control::{TryRegion, Yield};
use ops::families::graph::Const;
use ops::families::tfrt::print::{PrintLine, Style};
use ops::families::tfrt::{Cancellation, FailIf, ReportFailure};
use tensor::{Bool, Result, Tensor};

use super::Lowering;
use super::kind::{Item, Kind, kinds, values};

/// What the ops that stand for one TFRT op may do, besides giving results.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    #[default]
    None,
    Failure,
    /// They may pass the limit on the depth of calls. That cancels the run, since a function that calls
    /// itself twice would otherwise go on failing for ages.
    Recursion,
}

/// The function that is being built.
pub struct Cursor {
    block: Block,
    /// They go to the top of the function, so that every region can use them.
    constants: Vec<Op>,
    known_constants: HashMap<Tensor, Item>,
    pub location: Location,
    pub risk: Risk,
    /// Whether upstream would finish the current op later, on its work queue.
    pub is_async: bool,
}

impl Cursor {
    pub fn new(block: Block, location: Location) -> Self {
        let (constants, known_constants) = <_>::default();
        Self { block, constants, known_constants, location, risk: Risk::None, is_async: false }
    }
}

pub type Items = Result<Vec<Item>>;

impl Lowering<'_> {
    pub fn append(&mut self, mut data: OpData, results: &[Kind]) -> Vec<Item> {
        data.location = self.at.location.clone();
        let op = self.lowered.append(self.at.block, data, results.iter().map(|kind| kind.to_type()));
        items(&self.lowered[op].results, results)
    }

    pub fn kernel<T: Declaration>(&mut self, op: T, operands: &[Item], results: &[Kind]) -> Vec<Item> {
        self.append(OpData::new(T::NAME, &values(operands), op.write(), Location::Unknown), results)
    }

    /// As [`Self::kernel`], for one that may fail.
    pub fn risky<T: Declaration>(&mut self, op: T, operands: &[Item], results: &[Kind]) -> Vec<Item> {
        self.at.risk = self.at.risk.max(Risk::Failure);
        self.kernel(op, operands, results)
    }

    pub fn with_regions(
        &mut self,
        name: &str,
        operands: &[Item],
        regions: &[Block],
        results: &[Kind],
    ) -> Vec<Item> {
        let mut data = OpData::new(name, &values(operands), Attributes::default(), Location::Unknown);
        data.regions = regions.into();
        self.append(data, results)
    }

    pub fn constant(&mut self, value: Tensor) -> Item {
        *self.at.known_constants.entry(value).or_insert_with_key(|value| {
            let (kind, attributes) = (Kind::of(value.dtype()), Const { value: value.clone() }.write());
            let data = OpData::new(Const::NAME, &[], attributes, self.at.location.clone());
            let op = self.lowered.add_op(data, [kind.to_type()]);
            self.at.constants.push(op);
            Item { value: self.lowered[op].results[0], kind }
        })
    }

    pub fn flag(&mut self, value: bool) -> Item {
        self.constant(Tensor::scalar(Bool::from(value)))
    }

    /// A chain holds nothing, unless it is an error.
    pub fn chain(&mut self) -> Item {
        self.flag(false)
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> Result<Item> {
        Ok(self.constant(Tensor::from_strings(&[], [text])?))
    }

    /// Prints `template` with a value in place of each `{}`.
    pub fn print(&mut self, template: &str, shown: &[Item], style: Style) -> Items {
        let mut parts = Vec::new();
        for (index, text) in template.splitn(shown.len() + 1, "{}").enumerate() {
            if !text.is_empty() {
                parts.push((self.text(text)?, Style::Plain));
            }
            parts.extend(shown.get(index).map(|&item| (item, style)));
        }
        let (operands, styles): (Vec<_>, _) = parts.into_iter().unzip();
        Ok(self.kernel(PrintLine { styles }, &operands, &[]))
    }

    pub fn fail_if(&mut self, condition: Item, message: &str) {
        self.risky(FailIf { message: message.into() }, &[condition], &[]);
    }

    /// Fails when it runs, and gives stand-ins for `count` results.
    pub fn fail(&mut self, message: &str, count: usize) -> Vec<Item> {
        let always = self.flag(true);
        self.fail_if(always, message);
        vec![Item { kind: Kind::NEVER, ..always }; count]
    }

    /// Builds ops in a new block, which still lacks its terminator.
    pub fn open(
        &mut self,
        arguments: &[Kind],
        body: impl FnOnce(&mut Self, &[Item]) -> Items,
    ) -> Result<(Block, Vec<Item>)> {
        let block = self.lowered.add_block(arguments.iter().map(|kind| kind.to_type()));
        let outer = std::mem::replace(&mut self.at.block, block);
        let results = body(self, &items(&self.lowered[block].arguments, arguments))?;
        self.at.block = outer;
        Ok((block, results))
    }

    fn close(&mut self, block: Block, terminator: &str, results: &[Item]) {
        let data = OpData::new(terminator, &values(results), Attributes::default(), self.at.location.clone());
        self.lowered.append(block, data, []);
    }

    /// A region, and the kinds of what it yields.
    pub fn region(
        &mut self,
        arguments: &[Kind],
        body: impl FnOnce(&mut Self, &[Item]) -> Items,
    ) -> Result<(Block, Vec<Kind>)> {
        let (block, results) = self.open(arguments, body)?;
        self.close(block, Yield::NAME, &results);
        Ok((block, kinds(&results)))
    }

    /// The body of a function, the kinds of its results, and whether it has an asynchronous op.
    pub fn function_body(
        &mut self,
        arguments: &[Kind],
        body: impl FnOnce(&mut Self, &[Item]) -> Items,
    ) -> Result<(Block, Vec<Kind>, bool)> {
        let cursor = Cursor::new(self.at.block, self.at.location.clone());
        let outer = std::mem::replace(&mut self.at, cursor);
        let (block, results) = self.open(arguments, body)?;
        self.close(block, Module::RETURN, &results);
        let inner = std::mem::replace(&mut self.at, outer);
        self.lowered[block].ops.splice(..0, inner.constants);
        Ok((block, kinds(&results), inner.is_async))
    }

    /// Takes out the ops that the current block has so far.
    pub fn take_ops(&mut self) -> Vec<Op> {
        std::mem::take(&mut self.lowered[self.at.block].ops)
    }

    pub fn put_ops(&mut self, ops: impl IntoIterator<Item = Op>) {
        self.lowered[self.at.block].ops.extend(ops);
    }

    /// Builds ops as TFRT runs a kernel: they are skipped if an operand is an error or the run is cancelled,
    /// and their own error becomes their results. Where none of that can happen, it costs nothing.
    pub fn guarded(&mut self, operands: &[Item], body: impl FnOnce(&mut Self, &[Item]) -> Items) -> Items {
        let sound = |item: &Item| Item { kind: Kind { may_fail: false, ..item.kind }, ..*item };
        let outer = std::mem::take(&mut self.at.risk);
        let (block, mut results) =
            self.open(&[], |l, _| body(l, &Vec::from_iter(operands.iter().map(sound))))?;
        let risk = std::mem::replace(&mut self.at.risk, outer);

        let mut guards: Vec<_> = operands.iter().copied().filter(|item| item.kind.may_fail).collect();
        let is_constant = operands.is_empty() && self.lowered[block].ops.is_empty();
        if risk == Risk::Recursion || self.can_cancel && !is_constant {
            guards.extend(self.kernel(Cancellation {}, &[], &[Kind::BOOL]));
        }
        if guards.is_empty() && risk == Risk::None {
            let ops = std::mem::take(&mut self.lowered[block].ops);
            self.put_ops(ops);
            return Ok(results);
        }
        // One more result tells the region's own failure from an error that it only passes on.
        let count = results.len();
        results.extend((risk != Risk::None).then(|| self.chain()));
        self.close(block, Yield::NAME, &results);
        let failing = Vec::from_iter(results.iter().map(|item| item.kind.failing()));
        let mut results = self.with_regions(TryRegion::NAME, &guards, &[block], &failing);
        if let [outcome] = results.split_off(count)[..] {
            let report =
                ReportFailure { location: self.at.location.to_string(), cancels: risk == Risk::Recursion };
            guards.insert(0, outcome);
            self.kernel(report, &guards, &[]);
        }
        Ok(results)
    }
}

fn items(values: &[Value], kinds: &[Kind]) -> Vec<Item> {
    values.iter().zip(kinds).map(|(&value, &kind)| Item { value, kind }).collect()
}
