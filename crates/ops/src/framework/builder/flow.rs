//! Facts that hold whichever branch is taken, and on every trip of a loop.

use ir::{Block, Op};
use tensor::Result;

use super::Builder;
use crate::families::control::{Flow, yielded};
use crate::{Behavior, Effects, Fact, OpDef};

/// Each loop's body is read a few times for each reading of the one around it, so the depth must be bounded.
const MAX_ANALYZED_DEPTH: usize = 3;
/// Facts can creep through a loop's values one per round.
const MAX_ROUNDS: usize = 8;
/// Shapes and axes are folded while a loop is analyzed. Weights wait until it is rewritten.
const MAX_ANALYZED_CONSTANT: usize = 64;

impl Builder<'_> {
    pub(super) fn taken_branch(&self, op: Op, flow: Flow) -> Option<Block> {
        let data = &self.module[op];
        let selector = self
            .fact(self.current(*data.operands.first().filter(|_| matches!(flow, Flow::If | Flow::Case))?));
        let index = match flow {
            Flow::If => usize::from(!runtime::is_true(selector.constant()?).ok()?),
            _ => selector.integer().filter(|_| selector.rank() == Some(0))?.try_into().unwrap_or(usize::MAX),
        };
        data.regions.get(index).or(data.regions.last()).copied()
    }

    fn yielded_facts(&self, region: Block) -> impl Iterator<Item = &Fact> {
        yielded(self.module, region).iter().map(|&value| self.fact(self.current(value)))
    }

    pub(super) fn joined_branches(&self, op: Op) -> Result<Vec<Fact>> {
        let data = &self.module[op];
        let first = self.yielded_facts(data.regions[0]).cloned().collect();
        let joined = data.regions[1..].iter().try_fold(first, |facts: Vec<_>, &region| {
            facts.iter().zip(self.yielded_facts(region)).map(|(a, b)| a.join(b)).collect::<Result<_>>()
        });
        joined.map_err(|error| error.at(&data.location))
    }

    /// What is true of a loop's values at the start of every trip. It begins with their first facts, and
    /// forgets whatever a trip does not keep.
    pub(super) fn carried_facts(&mut self, op: Op, depth: usize) -> Result<Vec<Fact>> {
        let (body, outer_symbols) = (self.module[op].regions[1], self.symbols);
        let first = self.module[op].operands.iter().map(|&value| self.fact(self.current(value)).varying());
        let mut carried: Vec<_> = first.collect();
        for _ in (0..MAX_ROUNDS).take_while(|_| depth < MAX_ANALYZED_DEPTH) {
            let arguments = self.module[body].arguments.clone();
            arguments
                .into_iter()
                .zip(&carried)
                .for_each(|(argument, fact)| self.record(argument, fact.clone()));
            self.analyze(body, depth + 1)?;
            // A symbol that was made in the body stands for another size on each trip.
            let next = carried.iter().zip(self.yielded_facts(body));
            let next = next
                .map(|(before, after)| before.join(&after.varying().without_symbols_after(outer_symbols)));
            let next =
                next.collect::<Result<Vec<_>>>().map_err(|error| error.at(&self.module[op].location))?;
            if next.iter().zip(&carried).all(|(next, before)| next.tells_as_much_as(before)) {
                return Ok(carried);
            }
            carried = next;
        }
        Ok(carried.iter().map(|fact| Fact::unknown(fact.dtype)).collect())
    }

    /// Records the facts of a block's values, and changes nothing in it.
    fn analyze(&mut self, block: Block, depth: usize) -> Result<()> {
        for op in self.module[block].ops.clone() {
            let facts = match Flow::of(self.module, op) {
                Some(Flow::While) => Some(self.carried_facts(op, depth)?),
                Some(_) => {
                    self.module[op]
                        .regions
                        .clone()
                        .into_iter()
                        .try_for_each(|region| self.analyze(region, depth))?;
                    Some(self.joined_branches(op)?)
                }
                None => self.analyzed_results(op).map_err(|error| error.at(&self.module[op].location))?,
            };
            match facts {
                Some(facts) => self.module[op]
                    .results
                    .clone()
                    .into_iter()
                    .zip(facts)
                    .for_each(|(value, fact)| self.record(value, fact)),
                None => self.record_declared_results(op),
            }
        }
        Ok(())
    }

    fn analyzed_results(&self, op: Op) -> Result<Option<Vec<Fact>>> {
        let (data, facts) = (&self.module[op], self.inferred_results(op)?);
        let is_small = |fact: &Fact| fact.count().is_some_and(|count| count <= MAX_ANALYZED_CONSTANT);
        if let Some(OpDef { behavior: Behavior::Primitive(hooks), effects: Effects::Pure, .. }) =
            crate::find(&data.name)
            && let Some(facts) = facts.as_ref().filter(|facts| facts.iter().all(is_small))
            && let operands = Vec::from_iter(data.operands.iter().map(|&value| self.current(value)))
            && let Some(constants) = self.fold(hooks, &data.attributes, &operands, facts)
        {
            return Ok(Some(constants.into_iter().map(Fact::of_constant).collect()));
        }
        Ok(facts)
    }
}
