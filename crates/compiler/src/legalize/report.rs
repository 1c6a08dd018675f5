//! How each op of a model was lowered.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ir::{Location, Name, OpData};
use ops::Behavior;
use tensor::{Result, bail};

/// The primitives whose results have sizes that depend on their operands' values.
pub const DATA_DEPENDENT: [&str; 4] =
    ["tf.DynamicPartition", "ff.Distinct", "tf.Where", "tf.XlaSetDynamicDimensionSize"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lowered {
    ByRule,
    ByPositions,
    /// With the reason.
    Blocked(String),
}

#[derive(Clone, Debug)]
struct Entry {
    /// The type of the model's op that the primitive came from.
    op: Name,
    location: Location,
    how: Lowered,
    is_data_dependent: bool,
}

/// It prints a line for each type of op. Ops that were folded into constants are not in it.
#[derive(Clone, Debug, Default)]
pub struct Report(Vec<Entry>);

impl Report {
    pub(super) fn add(&mut self, op: &OpData, how: Lowered) {
        let own = match &op.location {
            Location::Node { op, .. } => op.clone(),
            _ => op.name.trim_start_matches("tf.").into(),
        };
        let is_data_dependent = DATA_DEPENDENT.contains(&&*op.name);
        self.0.push(Entry { op: own, location: op.location.clone(), how, is_data_dependent });
    }

    pub(super) fn block(&mut self, what: &str, reason: String) {
        self.0.push(Entry {
            op: what.into(),
            location: Location::Unknown,
            how: Lowered::Blocked(reason),
            is_data_dependent: false,
        });
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    /// An error that lists each op that cannot be lowered, if there is one.
    pub fn check(&self) -> Result<()> {
        let mut blockers = BTreeMap::<_, (BTreeSet<_>, _)>::new();
        for Entry { op, location, how, .. } in &self.0 {
            if let Lowered::Blocked(reason) = how {
                blockers
                    .entry((op, reason))
                    .or_insert((BTreeSet::new(), location))
                    .0
                    .insert(location.to_string());
            }
        }
        let line = |((op, reason), (all, first)): ((&Name, &String), (BTreeSet<_>, &Location))| match (
            all.len(),
            first,
        ) {
            (_, Location::Unknown) => format!("\n  {op}: {reason}"),
            (1, Location::Node { .. }) => format!("\n  {first}: {reason}"),
            (1, _) => format!("\n  {op} at {first}: {reason}"),
            (count, _) => format!("\n  {op} ({count} nodes, such as {first}): {reason}"),
        };
        if blockers.is_empty() {
            Ok(())
        } else {
            bail!(
                Unimplemented,
                "these cannot be lowered to StableHLO:{}",
                String::from_iter(blockers.into_iter().map(line))
            )
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // A node counts as the worst of its primitives.
        let (mut nodes, mut rows) = (BTreeMap::new(), BTreeMap::<_, usize>::new());
        for Entry { op, location, how, is_data_dependent } in &self.0 {
            let worst = nodes.entry((op, location.to_string())).or_insert((how, false));
            *worst = (worst.0.max(how), worst.1 | is_data_dependent);
        }
        nodes.into_iter().for_each(|((op, _), worst)| *rows.entry((op, worst)).or_default() += 1);
        for ((op, (how, is_data_dependent)), count) in rows {
            let is_primitive = ops::find(&format!("tf.{op}"))
                .is_some_and(|def| matches!(def.behavior, Behavior::Primitive(_)));
            let how = match how {
                Lowered::ByRule if is_primitive => "native".into(),
                Lowered::ByRule => "through its expansion".into(),
                Lowered::ByPositions => "fallback: a gather of fixed positions".into(),
                Lowered::Blocked(reason) => format!("not lowered: {reason}"),
            };
            writeln!(
                f,
                "{count:>6}  {op:<32}  {how}{}",
                if is_data_dependent { "; its shape depends on the data" } else { "" }
            )?;
        }
        Ok(())
    }
}
