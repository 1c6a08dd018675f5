//! `cse`: replaces a pure op by an equal one that stands before it, in its block or an enclosing one.

use std::hash::{BuildHasher, Hash, Hasher};

use hashbrown::hash_map::Entry;
use hashbrown::{DefaultHashBuilder, HashMap};
use ir::{Attribute, Block, Module, Name, Op, OpData, Type};
use ops::Effects;
use tensor::Result;

use super::Context;
use super::replacements::Replacements;

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    sweep(module, module.body(), &mut Visible::default(), &mut Replacements::default());
    Ok(())
}

fn sweep(module: &mut Module, block: Block, visible: &mut Visible, replacements: &mut Replacements) {
    let (ops, outer) = (std::mem::take(&mut module[block].ops), visible.keys.len());
    for op in ops {
        replacements.apply(&mut module[op]);
        let data = &module[op];
        let is_pure = ops::find(&data.name).is_some_and(|def| def.effects == Effects::Pure);
        if is_pure
            && data.regions.is_empty()
            && !data.results.is_empty()
            && let Some(equal) = visible.find_or_add(module, op)
        {
            replacements.insert(&data.results, &module[equal].results);
            module.erase(op);
            continue;
        }
        // The regions of any other dialect's op may be isolated, as a function's body is.
        let captures = matches!(data.dialect(), "tf" | "tf_executor" | "ff");
        for region in data.regions.clone() {
            let mut isolated = Visible::default();
            sweep(module, region, if captures { visible } else { &mut isolated }, replacements);
        }
        module[block].ops.push(op);
    }
    for key in visible.keys.drain(outer..) {
        visible.ops.remove(&key);
    }
}

/// The pure ops in scope, by their hashes.
#[derive(Default)]
struct Visible {
    ops: HashMap<u64, Op>,
    /// In the order in which they were added.
    keys: Vec<u64>,
    hasher: DefaultHashBuilder,
}

impl Visible {
    /// A tensor's own hash reads only its ends, which tells most weights apart at no cost. Constants that it
    /// confuses, such as one-hot rows, are hashed in full, so that they are not all compared with each other.
    fn find_or_add(&mut self, module: &Module, op: Op) -> Option<Op> {
        for reads_all in [false, true] {
            let mut hasher = self.hasher.build_hasher();
            hash(module, &module[op], reads_all, &mut hasher);
            match self.ops.entry(hasher.finish()) {
                Entry::Occupied(entry) if are_equal(module, &module[op], &module[*entry.get()]) => {
                    return Some(*entry.get());
                }
                Entry::Occupied(_) => {}
                Entry::Vacant(entry) => {
                    self.keys.push(*entry.key());
                    entry.insert(op);
                    break;
                }
            }
        }
        None
    }
}

/// Attributes whose names start with `_` are annotations.
fn meaningful(op: &OpData) -> impl Iterator<Item = (&Name, &Attribute)> {
    op.attributes.iter().filter(|(name, _)| !name.starts_with('_'))
}

fn result_types<'m>(module: &'m Module, op: &'m OpData) -> impl Iterator<Item = &'m Type> {
    op.results.iter().map(|&result| &module[result].ty)
}

fn are_equal(module: &Module, a: &OpData, b: &OpData) -> bool {
    (&a.name, &a.operands) == (&b.name, &b.operands)
        && result_types(module, a).eq(result_types(module, b))
        && meaningful(a).eq(meaningful(b))
}

fn hash(module: &Module, op: &OpData, reads_all: bool, hasher: &mut impl Hasher) {
    (&op.name, &op.operands).hash(hasher);
    result_types(module, op).for_each(|ty| ty.hash(hasher));
    for (name, attribute) in meaningful(op) {
        (name, attribute).hash(hasher);
        if reads_all && let Attribute::Dense(tensor) = attribute {
            match tensor.strings() {
                Ok(strings) => strings.for_each(|string| string.hash(hasher)),
                Err(_) => tensor.bytes().hash(hasher),
            }
        }
    }
}
