//! `inline`: replaces each call by a copy of the function's body.
//!
//! A private function that only calls refer to is left as it is, for `symbol-dce`. The others get new bodies,
//! copied from the old ones top-down, so the work is in proportion to the result.

use hashbrown::{HashMap, HashSet};
use ir::{Block, MAX_NESTING, Module, Name, Op, OpData, Value};
use ops::Behavior;
use tensor::{Result, bail, ensure};

use super::Context;
use super::replacements::Replacements;
use crate::edit::{is_compatible, retype};

/// How deep calls may nest.
const MAX_CALL_DEPTH: usize = 200;
/// How many ops may be copied from called functions, over the whole module.
const MAX_INLINED_OPS: usize = 2_000_000;
/// An op counts once more for every so many of its operands, results and attributes.
const PARTS_PER_OP: usize = 32;

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    let functions = Functions::of(module);
    let (mut sizes, mut total, mut callers) = (HashMap::new(), 0, Vec::new());
    for function in functions.that_stay(module) {
        let size = functions.measure(module, module[function].regions[0], &mut Vec::new(), &mut sizes)?;
        total = size.inlined.saturating_add(total);
        ensure!(
            total <= MAX_INLINED_OPS,
            ResourceExhausted,
            "inlining the calls of @{} would copy more than the limit of {MAX_INLINED_OPS} ops",
            module[function].symbol_name().unwrap_or_default()
        );
        callers.extend((size.depth > 0).then_some(function));
    }

    let mut copier = Copier { module, functions, copies: Replacements::default() };
    let bodies = callers.iter().map(|&caller| copier.copy_region(copier.module[caller].regions[0], 1));
    let bodies = bodies.collect::<Result<Vec<_>>>()?;
    for (caller, body) in callers.into_iter().zip(bodies) {
        let old = std::mem::replace(&mut module[caller].regions[0], body);
        std::mem::take(&mut module[old].ops).into_iter().for_each(|op| module.erase(op));
    }
    Ok(())
}

/// The bodies that can be inlined, by the names of their functions.
struct Functions(HashMap<Name, Block>);

#[derive(Clone, Copy, Default)]
struct Size {
    own: usize,
    inlined: usize,
    depth: usize,
}

impl Functions {
    fn of(module: &Module) -> Self {
        let returns =
            |body: Block| module[body].ops.last().is_some_and(|&op| module[op].name == Module::RETURN);
        let bodies = module.functions().map(|(name, function)| (name.into(), module[function].regions[0]));
        Self(bodies.filter(|&(_, body)| returns(body)).collect())
    }

    /// The function that `op` calls, if that can be inlined.
    fn callee(&self, op: &OpData) -> Option<(&Name, Block)> {
        let is_call = || ops::find(&op.name).is_some_and(|def| matches!(def.behavior, Behavior::Call));
        let attribute = if op.name == Module::CALL { "callee" } else { is_call().then_some("f")? };
        let (name, &body) = self.0.get_key_value(op.attributes.get(attribute)?.as_symbol()?)?;
        Some((name, body))
    }

    /// All functions but the private ones that are called and not otherwise referred to.
    fn that_stay(&self, module: &Module) -> Vec<Op> {
        let (mut called, mut referred) = (HashSet::new(), HashSet::new());
        let mut refer = |name: &str| referred.extend([Name::new(name)]);
        module.attributes.visit_symbols(&mut refer);
        module.walk(module.body(), &mut |op| match self.callee(&module[op]) {
            Some((name, _)) => called.extend([name.as_str()]),
            None => module[op].attributes.visit_symbols(&mut refer),
        });
        let stays =
            |name, op: Op| !module[op].is_private() || referred.contains(name) || !called.contains(name);
        module.functions().filter_map(|(name, op)| stays(name, op).then_some(op)).collect()
    }

    /// What inlining would make of `body`, which the calls in `path` have led to. Each body is read once.
    fn measure<'f>(
        &'f self,
        module: &Module,
        body: Block,
        path: &mut Vec<&'f str>,
        sizes: &mut HashMap<Block, Size>,
    ) -> Result<Size> {
        if let Some(&size) = sizes.get(&body) {
            return Ok(size);
        }
        let (mut size, mut calls) = (Size::default(), Vec::new());
        module.walk(body, &mut |op| {
            let op = &module[op];
            size.own +=
                1 + (op.operands.len() + op.results.len() + op.attributes.iter().len()) / PARTS_PER_OP;
            calls.extend(self.callee(op).map(|callee| (&op.location, callee)));
        });
        for (location, (name, callee)) in calls {
            if let Some(first) = path.iter().position(|caller| caller == name) {
                let cycle = path[first..].join(" calls @");
                bail!(Unimplemented, "{location}: recursion is not supported, but @{cycle} calls @{name}");
            }
            path.push(name);
            let known_depth = sizes.get(&callee).map_or(0, |size| size.depth);
            ensure!(
                path.len() + known_depth <= MAX_CALL_DEPTH,
                ResourceExhausted,
                "{location}: calls nest deeper than the limit of {MAX_CALL_DEPTH}"
            );
            let inner = self.measure(module, callee, path, sizes)?;
            path.pop();
            size.inlined = size.inlined.saturating_add(inner.own).saturating_add(inner.inlined);
            size.depth = size.depth.max(inner.depth + 1);
        }
        sizes.insert(body, size);
        Ok(size)
    }
}

struct Copier<'m> {
    module: &'m mut Module,
    functions: Functions,
    /// The latest copy of each value. Without recursion, no function is being copied twice at once.
    copies: Replacements,
}

impl Copier<'_> {
    fn copy_region(&mut self, source: Block, nesting: usize) -> Result<Block> {
        ensure!(
            nesting <= MAX_NESTING,
            ResourceExhausted,
            "inlining nests regions deeper than the limit of {MAX_NESTING}"
        );
        let target = self.module.add_block(self.module.types(&self.module[source].arguments));
        self.copies.insert(&self.module[source].arguments, &self.module[target].arguments);
        self.module[source].ops.clone().into_iter().try_for_each(|op| self.copy_op(op, target, nesting))?;
        Ok(target)
    }

    fn copy_op(&mut self, op: Op, target: Block, nesting: usize) -> Result<()> {
        let mut data = self.module[op].clone();
        self.copies.apply(&mut data);
        if let Some((_, body)) = self.functions.callee(&data) {
            return self.copy_call(&data, body, target, nesting);
        }
        for region in &mut data.regions {
            *region = self.copy_region(*region, nesting + 1)?;
        }
        let copy = self.module.append(target, data, self.module.types(&self.module[op].results));
        self.copies.insert(&self.module[op].results, &self.module[copy].results);
        Ok(())
    }

    fn copy_call(&mut self, call: &OpData, body: Block, target: Block, nesting: usize) -> Result<()> {
        let (arguments, mut ops) = (self.module[body].arguments.clone(), self.module[body].ops.clone());
        let mut terminator = ops.pop().map(|last| self.module[last].clone()).unwrap_or_default();
        self.bind(call, "argument", &call.operands, &arguments, target)?;
        ops.into_iter().try_for_each(|op| self.copy_op(op, target, nesting))?;
        self.copies.apply(&mut terminator);
        self.bind(call, "result", &terminator.operands, &call.results, target)
    }

    /// Makes the `given` values stand for the `expected` ones.
    fn bind(
        &mut self,
        call: &OpData,
        role: &str,
        given: &[Value],
        expected: &[Value],
        target: Block,
    ) -> Result<()> {
        let name = self.functions.callee(call).map(|(name, _)| name.clone()).unwrap_or_default();
        let (location, counts) = (&call.location, (given.len(), expected.len()));
        ensure!(
            counts.0 == counts.1,
            "{location}: expected {} {role}s of @{name}, got {}",
            counts.1,
            counts.0
        );
        for (index, (&given, &expected)) in given.iter().zip(expected).enumerate() {
            let (from, to) = (&self.module[given].ty, &self.module[expected].ty);
            ensure!(
                is_compatible(from, to),
                "{location}: expected {to} as {role} {index} of @{name}, got {from}"
            );
            let value = retype(self.module, target, given, &to.clone(), location);
            self.copies.insert(&[expected], &[value]);
        }
        Ok(())
    }
}
