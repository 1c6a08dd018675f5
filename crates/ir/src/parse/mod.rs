//! Parses MLIR text. This file has ops, values and regions; the custom forms are in [`crate::dialects`].

mod attributes;
pub(crate) mod dense;
mod scanner;
mod source;
mod types;

use cranelift_entity::{EntityRef, SecondaryMap};
use hashbrown::HashMap;
pub use source::{parse, read, read_sections, with_source_line};
use tensor::{Code, Error, Result};

use crate::{Block, FunctionType, Location, Module, Name, Op, OpData, Type, Value, dialects};

/// How much the splat constants of one file may expand to.
pub(crate) const MAX_SPLAT_BYTES: usize = 1 << 32;
/// How much text the uses of aliases may stand for, in a small file.
const MAX_ALIAS_BYTES: usize = 1 << 24;
/// More than a result takes in memory, with the copies of its type that are made on the way.
const BYTES_PER_RESULT: usize = 1024;

/// The `@name` that `text` starts with.
pub(crate) fn leading_symbol(text: &str) -> Option<Name> {
    Parser { text, ..Parser::default() }.symbol().ok()
}

/// The type that `text` spells.
pub(crate) fn whole_type(text: &str) -> Option<Type> {
    let mut parser = Parser { text, ..Parser::default() };
    parser.ty().ok().filter(|_| parser.rest().is_empty())
}

/// The attribute that `text` spells.
pub(crate) fn whole_attribute(text: &str) -> Option<crate::Attribute> {
    let mut parser = Parser { text, ..Parser::default() };
    parser.attribute().ok().filter(|_| parser.rest().is_empty())
}

#[derive(Default)]
pub(crate) struct Parser<'a> {
    pub module: Module,
    text: &'a str,
    file: Name,
    /// Where the module starts, in a file that holds several.
    start: usize,
    at: usize,
    depth: usize,
    lines: Lines,
    /// Where the name of each op stands, which its location need not tell.
    positions: SecondaryMap<Op, Option<usize>>,
    /// For each name in scope, the first of its consecutive values and their number.
    values: HashMap<&'a str, (Value, usize)>,
    /// The names in scope, in the order of their definitions.
    defined: Vec<&'a str>,
    aliases: Option<HashMap<&'a str, usize>>,
    alias_bytes: usize,
    splat_bytes: usize,
}

/// The line breaks before the latest op, so that each is counted once.
#[derive(Clone, Copy, Default)]
struct Lines {
    scanned: usize,
    breaks: usize,
    last_start: usize,
}

/// A use of a value, whose type is yet to be checked.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub value: Value,
    start: usize,
}

/// A name that is about to be defined, and where it stands.
#[derive(Clone, Copy)]
pub(crate) struct Binding<'a>(&'a str, usize);

impl<'a> Parser<'a> {
    /// Reads all up to the end of the text into [`Self::module`].
    fn whole_module(&mut self) -> Result<()> {
        self.advance(0);
        let mut ops = Vec::new();
        while !self.rest().is_empty() {
            if self.sees("#") || self.sees("!") {
                self.alias_definition()?;
            } else {
                ops.push(self.op()?);
            }
        }
        let module = &mut self.module;
        if let [root] = ops[..]
            && module[root].name == Module::NAME
            && let [region] = module[root].regions[..]
            && module[region].arguments.is_empty()
        {
            module.attributes = std::mem::take(&mut module[root].attributes);
            ops = std::mem::take(&mut module[region].ops);
        }
        let body = module.body();
        module[body].ops = ops;
        Ok(())
    }

    fn alias_definition(&mut self) -> Result<()> {
        let (start, name) = (self.at, self.advance(self.peek_sigil_name().len()));
        self.expect("=")?;
        if name.contains('.') {
            return Err(self.error_at(start, "the name of an alias cannot hold a dot"));
        }
        if self.aliases().get(name).copied().is_some_and(|first| first != self.at) {
            return Err(self.error_at(start, format_args!("the alias {name} is defined twice")));
        }
        // Stack traces are long chains of locations, of which a use reads only the head.
        if self.eat_keyword("loc") { self.skip_group() } else { self.attribute().map(drop) }
    }

    fn here(&mut self) -> Location {
        let lines = &mut self.lines;
        for offset in memchr::memchr_iter(b'\n', &self.text.as_bytes()[lines.scanned..self.at]) {
            (lines.breaks, lines.last_start) = (lines.breaks + 1, lines.scanned + offset + 1);
        }
        lines.scanned = self.at;
        let (line, column) = (lines.breaks + 1, self.at - lines.last_start + 1);
        Location::Text { file: self.file.clone(), line: line as u32, column: column as u32 }
    }

    pub fn binding(&mut self) -> Result<Binding<'a>> {
        if !self.sees("%") || self.peek_sigil_name().len() == 1 {
            return Err(self.expected("a value, such as %0"));
        }
        let start = self.at;
        Ok(Binding(self.advance(self.peek_sigil_name().len()), start))
    }

    fn define(&mut self, Binding(name, start): Binding<'a>, first: Value, count: usize) -> Result<()> {
        if self.values.insert(name, (first, count)).is_some() {
            return Err(self.error_at(start, format_args!("{name} is defined twice")));
        }
        self.defined.push(name);
        Ok(())
    }

    /// `%a` or `%a#1`.
    pub fn operand(&mut self) -> Result<Operand> {
        let Binding(name, start) = self.binding()?;
        let is_indexed = self.text[start + name.len()..].starts_with('#') && self.eat("#");
        let index = if is_indexed { self.count()? } else { 0 };
        match self.values.get(name) {
            Some(&(first, count)) if index < count => {
                Ok(Operand { value: Value::new(first.index() + index), start })
            }
            Some((_, count)) => Err(self.error_at(start, format_args!("{name} has only {count} results"))),
            None => Err(self.error_at(start, format_args!("{name} is not defined at this point"))),
        }
    }

    /// Any number of operands, without brackets.
    pub fn operands(&mut self) -> Result<Vec<Operand>> {
        if self.sees("%") { self.separated(Self::operand) } else { Ok(Vec::new()) }
    }

    /// A number of results that the text does not spell one by one.
    pub fn result_count(&mut self) -> Result<usize> {
        let count = self.count()?;
        self.charge_results(count).map(|()| count)
    }

    pub fn charge_results(&mut self, count: usize) -> Result<()> {
        self.charge_splat(count, BYTES_PER_RESULT)
    }

    /// Gives `op` its operands, which must have exactly the given types.
    pub fn resolve(&self, op: &mut OpData, operands: &[Operand], types: &[Type]) -> Result<()> {
        op.operands.extend(operands.iter().map(|operand| operand.value));
        self.check_types(op, operands, types)
    }

    pub fn check_types(&self, op: &OpData, operands: &[Operand], types: &[Type]) -> Result<()> {
        if operands.len() != types.len() {
            let start = operands.first().map_or(self.lines.scanned, |operand| operand.start);
            let message =
                format!("{} has {} operands, but types for {}", op.name, operands.len(), types.len());
            return Err(self.error_at(start, message));
        }
        for (&Operand { value, start }, used) in operands.iter().zip(types) {
            let defined = &self.module[value].ty;
            if defined != used {
                return Err(
                    self.error_at(start, format_args!("this value is {defined}, but is used as {used}"))
                );
            }
        }
        Ok(())
    }

    /// `%a, %b : T, U`, or nothing.
    pub fn typed_operands(&mut self, op: &mut OpData) -> Result<()> {
        let operands = self.operands()?;
        if operands.is_empty() {
            return Ok(());
        }
        self.expect(":")?;
        let types = self.separated(Self::ty)?;
        self.resolve(op, &operands, &types)
    }

    /// `: (T, U) -> V`, which settles the operands and tells the results.
    pub fn signature(&mut self, op: &mut OpData, operands: &[Operand]) -> Result<Vec<Type>> {
        let start = self.at;
        let Type::Function(signature) = self.colon_type()? else {
            return Err(self.error_at(start, "expected a function type, such as (i32) -> i32"));
        };
        let FunctionType { inputs, results } = std::sync::Arc::unwrap_or_clone(signature);
        self.resolve(op, operands, &inputs)?;
        Ok(results)
    }

    /// Adds an optional `{a = 1, b}` to the attributes of `op`.
    pub fn op_attributes(&mut self, op: &mut OpData) -> Result<()> {
        op.attributes = self.attributes_beside(&op.attributes)?;
        Ok(())
    }

    /// `{ ops }`. Its arguments are those given, or else those of a label such as `^bb0(%a: i32):`.
    pub fn region(&mut self, mut arguments: Vec<(Binding<'a>, Type)>) -> Result<Block> {
        self.expect("{")?;
        if arguments.is_empty() && self.sees("^") {
            arguments = self.label()?;
        }
        let (block, outer) = (self.module.add_block([]), self.defined.len());
        for (name, ty) in arguments {
            let value = self.module.add_argument(block, ty);
            self.define(name, value, 1)?;
        }
        while !self.eat("}") {
            let op = self.nested(Self::op)?;
            self.module[block].ops.push(op);
        }
        for name in self.defined.drain(outer..) {
            self.values.remove(name);
        }
        Ok(block)
    }

    /// `{ ops }`, whose arguments take the names of `operands`. No other name from outside is in scope.
    pub fn shadowing_region(&mut self, operands: &[Operand]) -> Result<Block> {
        let (resume, mut arguments) = (self.at, Vec::new());
        for &Operand { value, start } in operands {
            self.at = start;
            arguments.push((self.binding()?, self.module[value].ty.clone()));
            if self.sees("#") {
                return Err(
                    self.error_at(start, "a value that goes into this region needs a name of its own")
                );
            }
        }
        self.at = resume;
        let outer = std::mem::take(&mut self.values);
        self.region(arguments).inspect(|_| self.values = outer)
    }

    fn label(&mut self) -> Result<Vec<(Binding<'a>, Type)>> {
        self.advance(self.peek_sigil_name().len());
        let argument = |p: &mut Self| Ok(((p.binding()?, p.colon_type()?), p.location()?).0);
        let arguments = if self.sees("(") { self.delimited("()", argument)? } else { Vec::new() };
        self.expect(":")?;
        Ok(arguments)
    }

    fn op(&mut self) -> Result<Op> {
        let start = self.at;
        let mut names = Vec::new();
        if self.sees("%") {
            names = self.separated(|p| Ok((p.binding()?, if p.eat(":") { p.count::<u32>()? } else { 1 })))?;
            self.expect("=")?;
        }
        let op = if self.sees("\"") { self.generic_op()? } else { self.custom_op()? };
        self.bind_results(op, &names, start)?;
        Ok(op)
    }

    fn bind_results(&mut self, op: Op, names: &[(Binding<'a>, u32)], start: usize) -> Result<()> {
        let (named, results) =
            (names.iter().map(|name| name.1 as usize).sum::<usize>(), self.module[op].results.len());
        if !names.is_empty() && (named != results || names.iter().any(|name| name.1 == 0)) {
            let op = &self.module[op].name;
            return Err(
                self.error_at(start, format_args!("{op} has {results} results, but {named} are named"))
            );
        }
        let mut next = 0;
        for &(name, count) in names {
            self.define(name, self.module[op].results[next], count as usize)?;
            next += count as usize;
        }
        Ok(())
    }

    fn custom_op(&mut self) -> Result<Op> {
        let name = self.peek_word();
        let implied = |dialect| dialects::find(&format!("{dialect}.{name}"));
        let form = dialects::find(name).or_else(|| implied("builtin")).or_else(|| implied("func"));
        let Some(form) = form.filter(|form| form.has_syntax()) else {
            return Err(match name {
                "" if self.sees("^") => self.second_block(),
                "" => self.expected(if self.depth == 0 { "an op" } else { "an op or '}'" }),
                _ => {
                    self.error(format_args!("{name} has no custom syntax; write it as \"{name}\"(...) : ..."))
                }
            });
        };
        let start = self.at;
        let mut op = OpData { name: form.name.clone(), location: self.here(), ..OpData::default() };
        self.advance(name.len());
        let results = form.parse(self, &mut op)?;
        self.finish(op, results, start)
    }

    pub fn generic_op(&mut self) -> Result<Op> {
        if !self.sees("\"") || self.sees("\"\"") {
            return Err(self.expected("the name of an op in quotes"));
        }
        let start = self.at;
        let mut op = OpData { location: self.here(), name: self.name()?, ..OpData::default() };
        let operands = self.delimited("()", Self::operand)?;
        if self.sees("[") {
            return Err(self.second_block());
        }
        if self.eat("<") {
            self.op_attributes(&mut op)?;
            self.expect(">")?;
        }
        if self.sees("(") {
            op.regions = self.delimited("()", |p| p.region(Vec::new()))?.into();
        }
        // In the generic form, a declaration has an empty region.
        if let (Module::FUNCTION, &[body]) = (op.name.as_str(), &op.regions[..])
            && self.module[body].ops.is_empty()
            && self.module[body].arguments.is_empty()
        {
            op.regions.clear();
        }
        self.op_attributes(&mut op)?;
        let results = self.signature(&mut op, &operands)?;
        self.finish(op, results, start)
    }

    fn finish(&mut self, mut op: OpData, results: Vec<Type>, start: usize) -> Result<Op> {
        // Without an `"Op:"` before it, a name is a node's only on an op that can be a node.
        let op_type =
            op.name.strip_prefix("tf.").filter(|_| self.sees("loc")).map(|name| (name.into(), true));
        match self.location_of(op_type)? {
            Location::Unknown => {}
            location => op.location = location,
        }
        let op = self.module.add_op(op, results);
        self.positions[op] = Some(start);
        Ok(op)
    }

    fn second_block(&self) -> Error {
        Error::new(Code::Unimplemented, self.error("a region may have only one block").message())
    }
}
