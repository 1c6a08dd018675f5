//! The conditions under which values are alive.

use cranelift_entity::{PrimaryMap, entity_impl};
use hashbrown::HashMap;
use ir::{MAX_NESTING, Value};
use tensor::{Result, ensure};

/// Leaves room for the function, the graph and the island around the regions.
const MAX_DEPTH: usize = MAX_NESTING - 8;

/// A list of choices that all hold. Each choice's selector is alive if those before it hold.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Guard(u32);
entity_impl!(Guard);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Selector {
    pub value: Value,
    /// How many branches an index selects from. A predicate has `None`.
    pub cases: Option<usize>,
}

impl Selector {
    pub fn branch_count(self) -> usize {
        self.cases.unwrap_or(2)
    }
}

/// That a selector picks a branch. A true predicate picks the first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Choice {
    pub selector: Selector,
    pub branch: usize,
}

impl Choice {
    pub fn of_predicate(value: Value, holds: bool) -> Self {
        Self { selector: Selector { value, cases: None }, branch: usize::from(!holds) }
    }
}

struct Link {
    parent: Option<Guard>,
    /// The inside of a loop has none.
    choice: Option<Choice>,
    depth: usize,
}

/// A tree of guards, each one choice longer than its parent. `None` stands for a guard that never holds.
#[derive(Default)]
pub struct Guards {
    links: PrimaryMap<Guard, Link>,
    children: HashMap<(Guard, Choice), Guard>,
}

impl Guards {
    pub fn root(&mut self) -> Guard {
        self.links.push(Link { parent: None, choice: None, depth: 0 })
    }

    /// A new guard under `parent`. With no choice, it is that of a loop's inside.
    pub fn nest(&mut self, parent: Guard, choice: Option<Choice>) -> Result<Guard> {
        let depth = self.links[parent].depth + 1;
        ensure!(
            depth <= MAX_DEPTH,
            ResourceExhausted,
            "branches and loops nest deeper than the limit of {MAX_DEPTH}"
        );
        Ok(self.links.push(Link { parent: Some(parent), choice, depth }))
    }

    /// The guard without its last choice, and that choice.
    pub fn split(&self, guard: Guard) -> Option<(Guard, Choice)> {
        self.links[guard].parent.zip(self.links[guard].choice)
    }

    /// The guard, and then ever shorter ones.
    fn prefixes(&self, guard: Guard) -> impl Iterator<Item = Guard> {
        std::iter::successors(Some(guard), |&guard| self.links[guard].parent)
    }

    pub fn starts_with(&self, guard: Guard, prefix: Guard) -> bool {
        let surplus = self.links[guard].depth.checked_sub(self.links[prefix].depth);
        surplus.and_then(|surplus| self.prefixes(guard).nth(surplus)) == Some(prefix)
    }

    pub fn common_prefix(&self, a: Guard, b: Guard) -> Guard {
        let depth = self.links[a].depth.min(self.links[b].depth);
        let from_depth = |guard: Guard| self.prefixes(guard).skip(self.links[guard].depth - depth);
        from_depth(a).zip(from_depth(b)).find(|(a, b)| a == b).expect("all guards have one root").0
    }

    pub fn with(&mut self, guard: Guard, choice: Choice) -> Result<Option<Guard>> {
        if let Some(&child) = self.children.get(&(guard, choice)) {
            return Ok(Some(child));
        }
        let same_selector = |made: &Choice| made.selector == choice.selector;
        let made = self.prefixes(guard).filter_map(|prefix| self.links[prefix].choice).find(same_selector);
        if let Some(made) = made {
            return Ok((made == choice).then_some(guard));
        }
        let child = self.nest(guard, Some(choice))?;
        self.children.insert((guard, choice), child);
        Ok(Some(child))
    }

    /// The guard that holds where both do.
    pub fn both(&mut self, a: Option<Guard>, b: Option<Guard>) -> Result<Option<Guard>> {
        let (Some(mut guard), Some(b)) = (a, b) else { return Ok(None) };
        let shared = self.common_prefix(guard, b);
        if shared == guard {
            return Ok(Some(b));
        }
        let own = self.prefixes(b).take_while(|&prefix| prefix != shared);
        for choice in Vec::from_iter(own.filter_map(|prefix| self.links[prefix].choice)).into_iter().rev() {
            let Some(longer) = self.with(guard, choice)? else { return Ok(None) };
            guard = longer;
        }
        Ok(Some(guard))
    }
}
