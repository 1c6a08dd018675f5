//! A `Merge` gives whichever of its inputs is alive, and that input's position.

use hashbrown::HashSet;
use ir::tf_executor::SOURCE;
use ir::{Op, Type, Value};
use tensor::{Result, Tensor};

use super::Converter;
use super::guards::{Choice, Guard};
use super::loops::Trip;
use super::places::Place;

/// An input that may be alive.
struct Candidate {
    input: Value,
    guard: Guard,
    /// The results if it is the one.
    results: Vec<Value>,
}

impl Converter<'_> {
    pub(super) fn merge(&mut self, node: Op, trip: &mut Trip) -> Result<()> {
        let (module, data) = (&*self.nest.module, &self.nest.module[node]);
        let (controls, inputs): (Vec<_>, Vec<_>) =
            data.operands.iter().partition(|&&operand| module[operand].ty == Type::CONTROL);
        let is_next = |&input: &Value| module.defining_op(input).is_some_and(|op| module[op].name == SOURCE);
        if let Some(position) = inputs.iter().position(is_next) {
            self.follow(&controls, trip.guard, trip)?;
            return self.carry(node, &inputs, position, trip);
        }
        let mut candidates = Vec::new();
        for (position, input) in inputs.into_iter().enumerate() {
            let signal = self.signal(input, trip);
            let Some(guard) = signal.guard else { continue };
            let results = [signal.value].into_iter().chain(self.value_index(node, position)).collect();
            candidates.push(Candidate { input, guard, results });
        }
        let guards = candidates.iter().map(|candidate| candidate.guard);
        let Some(outer) = guards.reduce(|a, b| self.nest.guards.common_prefix(a, b)) else {
            self.define(node, &[], None, trip.place);
            return Ok(());
        };
        // A control is waited for, but it does not matter whether it is dead.
        self.follow(&controls, outer, trip)?;
        let (results, guard, after) = match &candidates[..] {
            [only] => (only.results.clone(), Some(outer), self.follow(&[only.input], outer, trip)?),
            _ if self.are_all_branches(&candidates, outer) => {
                let (results, after) = self.merge_branches(candidates, trip)?;
                (results, Some(outer), after)
            }
            _ => self.merge_any(candidates, outer, trip)?,
        };
        self.define(node, &results, guard, after);
        Ok(())
    }

    /// The second result for the input at `position`, if anything uses it.
    pub(super) fn value_index(&mut self, merge: Op, position: usize) -> Option<Value> {
        let is_used = (self.is_used)(self.nest.module[merge].results[1]);
        is_used.then(|| self.nest.constant(Tensor::scalar(position as i32)))
    }

    /// Whether there is one candidate for each branch of one selector.
    fn are_all_branches(&self, candidates: &[Candidate], outer: Guard) -> bool {
        let last_choice = |candidate: &Candidate| {
            self.nest
                .guards
                .split(candidate.guard)
                .filter(|&(parent, _)| parent == outer)
                .map(|split| split.1)
        };
        let Some(choices) = candidates.iter().map(last_choice).collect::<Option<HashSet<_>>>() else {
            return false;
        };
        let selectors: HashSet<_> = choices.iter().map(|choice| choice.selector).collect();
        let is_covered = selectors.iter().all(|selector| selector.branch_count() == choices.len());
        selectors.len() == 1 && is_covered && choices.len() == candidates.len()
    }

    /// Makes the results those of the branching op, which stays open for its other `Merge`s.
    fn merge_branches(&mut self, mut candidates: Vec<Candidate>, trip: &Trip) -> Result<(Vec<Value>, Place)> {
        candidates
            .sort_by_key(|candidate| self.nest.guards.split(candidate.guard).map(|split| split.1.branch));
        for candidate in &candidates {
            self.nest.order(self.signal(candidate.input, trip).after, candidate.guard);
        }
        let first = self.nest.enter(candidates[0].guard)?;
        let fork = self.nest.places[first].owner.expect("a choice is made by a branching op");
        let results = (0..candidates[0].results.len()).map(|index| {
            let values = candidates
                .iter()
                .map(|candidate| self.nest.import(candidate.results[index], candidate.guard));
            let values = Vec::from_iter(values);
            self.nest.add_result(fork, &values)
        });
        Ok((results.collect(), self.nest.forks[fork].after))
    }

    /// Picks the first candidate that is alive. Whether any is becomes a predicate of its own.
    fn merge_any(
        &mut self,
        candidates: Vec<Candidate>,
        outer: Guard,
        trip: &Trip,
    ) -> Result<(Vec<Value>, Option<Guard>, Place)> {
        let is_certain = candidates.iter().any(|candidate| candidate.guard == outer);
        let (place, mut picked) = (self.nest.enter(outer)?, Vec::new());
        for Candidate { input, guard, results } in candidates.into_iter().rev() {
            let is_alive = self.nest.truth(Some(guard), outer)?;
            self.follow(&[input], outer, trip)?;
            let mut own = Vec::from_iter(results.into_iter().map(|value| self.nest.import(value, outer)));
            own.push(is_alive);
            picked = if picked.is_empty() { own } else { self.nest.select(place, is_alive, [&own, &picked]) };
        }
        let guard = match picked.pop() {
            Some(any) if !is_certain => self.nest.guards.with(outer, Choice::of_predicate(any, true))?,
            _ => Some(outer),
        };
        Ok((picked, guard, place))
    }
}
