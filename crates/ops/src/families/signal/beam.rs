//! Prefix beam search, which prunes as TensorFlow's does. All probabilities are logarithms.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashMap;
use tensor::memory::Reservation;

use super::ctc::{Path, log_add};

const MAX_PREFIXES: usize = 1 << 22;
/// What a prefix takes in all collections, just after they have grown.
const PREFIX_BYTES: usize = 320;
const NEVER: f64 = f64::NEG_INFINITY;

/// The probability of a prefix, and its parts that end in a blank and in the last label.
#[derive(Clone, Copy)]
struct Odds {
    total: f64,
    blank: f64,
    label: f64,
}

impl Odds {
    const NONE: Self = Self { total: NEVER, blank: NEVER, label: NEVER };

    /// An integer with the order of the total.
    fn rank(self) -> i64 {
        let bits = self.total.to_bits() as i64;
        if bits < 0 { bits ^ i64::MAX } else { bits }
    }
}

struct Prefix {
    /// The prefix before the last label, and that label. The empty prefix has none.
    last: Option<(usize, usize)>,
    before: Odds,
    /// [`Odds::NONE`] unless the prefix is in the beam.
    now: Odds,
}

impl Prefix {
    /// The probability, at the step before, of the paths that `label` would extend rather than repeat.
    fn extended_by(&self, label: usize) -> f64 {
        if self.last.is_some_and(|(_, own)| own == label) { self.before.blank } else { self.before.total }
    }
}

pub struct Search {
    width: usize,
    prefixes: Vec<Prefix>,
    children: HashMap<(usize, usize), usize>,
    /// Ranks and prefixes, the worst on top.
    beam: BinaryHeap<Reverse<(i64, usize)>>,
    room: Reservation,
    /// Its paths then mean nothing.
    pub is_too_large: bool,
}

impl Search {
    pub fn new(width: usize) -> Self {
        let now = Odds { total: 0.0, blank: 0.0, label: NEVER };
        let prefixes = vec![Prefix { last: None, before: Odds::NONE, now }];
        Self {
            width,
            prefixes,
            children: HashMap::new(),
            beam: [Reverse((now.rank(), 0))].into(),
            room: Reservation::default(),
            is_too_large: false,
        }
    }

    /// Whether the search may go on to add this many prefixes.
    fn make_room(&mut self, more: usize) -> bool {
        let lacking = ((self.prefixes.len() + more) * PREFIX_BYTES).saturating_sub(self.room.bytes());
        self.is_too_large |= self.prefixes.len() > MAX_PREFIXES
            || (lacking > 0 && self.room.grow(lacking.next_multiple_of(1 << 20)).is_err());
        !self.is_too_large
    }

    fn take_best_first(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.beam).into_sorted_vec().into_iter().map(|entry| entry.0.1).collect()
    }

    /// What a prefix must beat to enter the beam.
    fn bar(&self) -> f64 {
        let worst = self.beam.peek().filter(|_| self.beam.len() >= self.width);
        worst.map_or(NEVER, |worst| self.prefixes[worst.0.1].now.total)
    }

    /// Takes the probabilities of the labels, and last that of the blank.
    pub fn step(&mut self, odds: &[f64]) {
        let Some((blank, labels)) = odds.split_last().filter(|_| !self.is_too_large) else { return };
        let branches = self.take_best_first();
        branches.iter().for_each(|&at| self.prefixes[at].before = self.prefixes[at].now);
        for &at in &branches {
            let Prefix { last, before, .. } = self.prefixes[at];
            let label = last.map_or(NEVER, |(parent, label)| {
                let parent = &self.prefixes[parent];
                let extended = if parent.now.total == NEVER { NEVER } else { parent.extended_by(label) };
                log_add(before.label, extended) + labels[label]
            });
            let blank = before.total + blank;
            self.prefixes[at].now = Odds { total: log_add(blank, label), blank, label };
            self.beam.push(Reverse((self.prefixes[at].now.rank(), at)));
        }
        // Only prefixes that this step has dropped need looking up when they fail to get back in.
        let mut has_dropped_child = hashbrown::HashSet::new();
        for &parent in &branches {
            if self.prefixes[parent].before.total > self.bar() && self.make_room(labels.len()) {
                for (label, odds) in labels.iter().enumerate() {
                    let total = odds + self.prefixes[parent].extended_by(label);
                    if total > self.bar() {
                        has_dropped_child.extend(self.admit((parent, label), total));
                    } else if has_dropped_child.contains(&(parent, label)) {
                        self.prefixes[self.children[&(parent, label)]].before = Odds::NONE;
                    }
                }
            }
        }
    }

    /// Puts a prefix in the beam unless it is there, and gives the last step of the one that makes room.
    fn admit(&mut self, last: (usize, usize), total: f64) -> Option<(usize, usize)> {
        let at = *self.children.entry(last).or_insert_with(|| {
            self.prefixes.push(Prefix { last: Some(last), before: Odds::NONE, now: Odds::NONE });
            self.prefixes.len() - 1
        });
        if self.prefixes[at].now.total != NEVER {
            return None;
        }
        self.prefixes[at].now = Odds { total, blank: NEVER, label: total };
        self.beam.push(Reverse((self.prefixes[at].now.rank(), at)));
        let Reverse((_, dropped)) = (self.beam.len() > self.width).then(|| self.beam.pop())??;
        self.prefixes[dropped].now = Odds::NONE;
        self.prefixes[dropped].last
    }

    /// The paths in the beam, best first.
    pub fn paths(mut self) -> impl Iterator<Item = Path> {
        self.take_best_first().into_iter().map(move |at| {
            let steps =
                std::iter::successors(self.prefixes[at].last, |&(parent, _)| self.prefixes[parent].last);
            let mut labels: Vec<_> = steps.map(|(_, label)| label as i64).collect();
            labels.reverse();
            (labels, self.prefixes[at].now.total)
        })
    }
}
