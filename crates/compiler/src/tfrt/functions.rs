//! Lowers blocks op by op, and each function once for every set of kinds that it is called with.

use hashbrown::HashMap;
use ir::tfrt::{ASYNC, RETURN};
use ir::{Attribute, Attributes, Block, Location, Module, Name, Op, OpData, Value};
use tensor::{Result, bail, ensure, error};

use super::Lowering;
use super::build::{Items, Risk};
use super::kind::{Element, Item, Kind, is_chain, join, kinds, values};

/// A callee is lowered before its caller goes on, to learn what it returns. Below this many blocks it waits.
const MAX_DEPTH: usize = 48;

/// A function, lowered for arguments of certain kinds.
#[derive(Default)]
pub struct Version {
    name: Name,
    /// There is none for the code of a stream, which is lowered where it stands.
    source: Option<Block>,
    arguments: Vec<Kind>,
    uses_streams: bool,
    /// While the function is being lowered, what its recursive calls are taken to give.
    results: Vec<Kind>,
    body: Option<Block>,
    is_recursive: bool,
    is_async: bool,
}

impl Lowering<'_> {
    pub fn call(&mut self, name: &str, arguments: &[Item]) -> Items {
        let function = self.functions.get(name).copied();
        let function =
            function.ok_or_else(|| error!(NotFound, "there is no function @{name} with a body"))?;
        let (uses_streams, next) = (self.uses_streams, self.versions.len());
        let key = (function, kinds(arguments), uses_streams);
        let index = *self.version_numbers.entry(key.clone()).or_insert(next);
        if index == next {
            let waits = self.depth >= MAX_DEPTH;
            let types = self.source[function].function_type().into_iter().flat_map(|ty| &ty.results);
            let results =
                types.map(|ty| Kind::declared(ty).unwrap_or(if waits { Kind::MIXED } else { Kind::NEVER }));
            let (arguments, results) = (key.1, results.collect());
            let (name, source) = (format!("{name}_{index}").into(), Some(self.source[function].regions[0]));
            self.versions.push(Version {
                name,
                source,
                arguments,
                uses_streams,
                results,
                ..Version::default()
            });
            if !waits {
                self.lower_version(index)?;
            }
        }
        let version = &mut self.versions[index];
        version.is_recursive |= version.body.is_none();
        (self.at.risk, self.at.is_async) = (Risk::Recursion, self.at.is_async || version.is_async);
        let (results, callee) = (version.results.clone(), Attribute::Symbol(version.name.clone()));
        let attributes = Attributes::from_iter([("callee", callee)]);
        Ok(self
            .append(OpData::new(Module::CALL, &values(arguments), attributes, Location::Unknown), &results))
    }

    /// Makes a function for a stream to run, which returns nothing. It tells the kinds of what `body` gives.
    pub fn outline(
        &mut self,
        arguments: &[Kind],
        body: impl FnOnce(&mut Self, &[Item]) -> Items,
    ) -> Result<(Attribute, Vec<Kind>)> {
        let (mut given, uses_streams) = (Vec::new(), std::mem::take(&mut self.uses_streams));
        let (body, ..) = self.function_body(arguments, |l, arguments| {
            given = kinds(&body(l, arguments)?);
            Ok(Vec::new())
        })?;
        self.uses_streams = uses_streams;
        let name = Name::from(format!("stream_{}", self.versions.len()));
        self.versions.push(Version { name: name.clone(), body: Some(body), ..Version::default() });
        Ok((Attribute::Symbol(name), given))
    }

    /// Starts again for as long as a recursive call was taken to give less than the function does.
    fn lower_version(&mut self, index: usize) -> Result<()> {
        let Some(source) = self.versions[index].source else { return Ok(()) };
        let arguments = self.versions[index].arguments.clone();
        let known = self.versions.len();
        loop {
            let (body, results, is_async) =
                self.function_body(&arguments, |l, arguments| l.block(source, arguments))?;
            let version = &mut self.versions[index];
            ensure!(
                results.len() == version.results.len(),
                "the function returns the wrong number of values"
            );
            let results = if version.is_recursive { join(&version.results, &results) } else { results };
            if std::mem::replace(&mut version.results, results.clone()) == results || !version.is_recursive {
                (version.body, version.is_async) = (Some(body), is_async);
                return Ok(());
            }
            self.versions.truncate(known);
            self.version_numbers.retain(|_, number| *number < known);
        }
    }

    /// Lowers the functions that have waited, and adds all to the module.
    pub fn finish_functions(&mut self) -> Result<()> {
        let mut index = 0;
        while let Some(version) = self.versions.get(index) {
            let Some(body) = version.body else {
                self.uses_streams = version.uses_streams;
                self.lower_version(index)?;
                continue;
            };
            let function = self.lowered.add_function(&version.name, body);
            self.lowered[function].attributes.set("sym_visibility", Attribute::string("private"));
            index += 1;
        }
        Ok(())
    }

    /// Lowers a block into the current one, and gives what it returns.
    ///
    /// Ops keep their order, except that those which wait for an asynchronous op come after those which do
    /// not. That is how upstream's single-threaded queue runs them.
    pub fn block(&mut self, block: Block, arguments: &[Item]) -> Items {
        let (source, location) = (self.source, self.at.location.clone());
        let expected = source[block].arguments.len();
        ensure!(arguments.len() == expected, "expected {expected} arguments, got {}", arguments.len());
        let is_return = |op: &Op| matches!(&*source[*op].name, RETURN | Module::RETURN);
        let Some((&terminator, ops)) = source[block].ops.split_last().filter(|(last, _)| is_return(last))
        else {
            bail!("a block must end in tfrt.return")
        };

        // Each value, and the number of asynchronous ops that it waits for one after the other.
        let mut known = HashMap::new();
        known.extend(source[block].arguments.iter().zip(arguments).map(|(&value, &item)| (value, (item, 0))));
        let (mut waves, mut is_async) = (vec![self.take_ops()], self.at.is_async);
        self.depth += 1;
        for op in ops.iter().map(|&op| &source[op]) {
            (self.at.location, self.at.is_async) = (op.location.clone(), false);
            let (operands, wave) = look_up(&known, op)?;
            let (results, waits) = if self.uses_streams && op.name == ASYNC {
                self.spawn(&operands, op.results.len(), |l, operands| l.op(op, operands))?
            } else {
                (self.op(op, &operands)?, Vec::new())
            };
            let ready = wave + usize::from(self.at.is_async);
            waves.resize(waves.len().max(ready + 1), Vec::new());
            waves[wave].extend(self.take_ops());
            waves[ready].extend(waits);
            known.extend(op.results.iter().zip(results).map(|(&value, item)| (value, (item, ready))));
            is_async |= self.at.is_async;
        }
        self.depth -= 1;
        self.put_ops(waves.into_iter().flatten());
        let (results, _) = look_up(&known, &source[terminator])?;
        (self.at.location, self.at.is_async) = (location, is_async);
        Ok(results)
    }

    fn op(&mut self, op: &OpData, operands: &[Item]) -> Items {
        let exhausted =
            || error!(ResourceExhausted, "functions are used with too many different element types");
        self.budget = self.budget.checked_sub(1).ok_or_else(exhausted)?;
        if let Some(&error) = operands.iter().find(|item| item.kind.element == Element::Never) {
            return Ok(vec![error; op.results.len()]);
        }
        self.guarded(operands, |l, operands| {
            let results = l.dispatch(op, operands)?;
            l.declared_results(op, results)
        })
    }

    /// Adds the chains, if a kernel has left them out, and checks the types.
    fn declared_results(&mut self, op: &OpData, mut results: Vec<Item>) -> Items {
        let types = self.source.types(&op.results);
        if results.len() + types.iter().filter(|ty| is_chain(ty)).count() == types.len() {
            for (index, _) in types.iter().enumerate().filter(|(_, ty)| is_chain(ty)) {
                results.insert(index, self.chain());
            }
        }
        ensure!(results.len() == types.len(), "{} cannot have {} results", op.name, types.len());
        for (result, ty) in results.iter().zip(&types) {
            if let (Some(dtype), Some(declared)) = (result.kind.dtype(), ty.dtype()) {
                ensure!(dtype == declared, "{} gives {dtype}, not {ty}", op.name);
            }
        }
        Ok(results)
    }
}

fn look_up(known: &HashMap<Value, (Item, usize)>, op: &OpData) -> Result<(Vec<Item>, usize)> {
    let found: Option<Vec<_>> = op.operands.iter().map(|value| known.get(value).copied()).collect();
    let Some(found) = found else { bail!("{} uses a value from outside its region", op.name) };
    let wave = found.iter().map(|found| found.1).max().unwrap_or(0);
    Ok((found.into_iter().map(|found| found.0).collect(), wave))
}
