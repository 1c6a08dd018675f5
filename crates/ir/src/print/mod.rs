//! Prints modules.

mod display;
mod names;
mod output;

use std::fmt::{self, Display, Write};
use std::io;

use cranelift_entity::SecondaryMap;
pub(crate) use display::{identifier, list, quoted};

use self::names::{Taken, ValueName};
use self::output::Output;
use crate::{Attributes, Block, Module, OpData, Value, dialects};

/// How a module is printed. The default is what [`Display`] gives.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// Print each op in the generic form, even if it has a syntax of its own.
    pub generic: bool,
    /// Print a `loc(...)` after each op.
    pub locations: bool,
}

impl Module {
    pub fn to_text(&self, style: Style) -> String {
        Printer::print(self, style, Output::default()).text
    }

    /// Writes the text piece by piece, so that that of the weights is never held whole.
    pub fn write_text(&self, style: Style, sink: &mut dyn io::Write) -> io::Result<()> {
        Printer::print(self, style, Output::to(sink)).finish()
    }

    pub fn to_string_with_locations(&self) -> String {
        self.to_text(Style { locations: true, ..Style::default() })
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.to_text(Style::default()))
    }
}

pub(crate) struct Printer<'a> {
    pub module: &'a Module,
    pub style: Style,
    output: Output<'a>,
    names: SecondaryMap<Value, ValueName>,
    taken: Taken,
    indent: usize,
    /// Whether `func.` may be left out.
    in_function: bool,
}

impl<'a> Printer<'a> {
    fn print(module: &'a Module, style: Style, output: Output<'a>) -> Output<'a> {
        let mut printer = Self {
            module,
            style,
            output,
            names: SecondaryMap::new(),
            taken: Taken::default(),
            indent: 0,
            in_function: false,
        };
        let mut root = OpData { name: Module::NAME.into(), ..OpData::default() };
        root.attributes = module.attributes.clone();
        root.regions.push(module.body());
        printer.op(&root);
        printer.output
    }

    pub fn put(&mut self, item: impl Display) -> &mut Self {
        write!(self.output, "{item}").expect("the output keeps its errors for the end");
        self
    }

    pub fn position(&self) -> usize {
        self.output.position()
    }

    /// Takes back all that was printed after `position`.
    pub fn rewind(&mut self, position: usize) {
        self.output.rewind(position);
    }

    pub fn values(&mut self, values: &[Value]) -> &mut Self {
        let names: Vec<_> = values.iter().map(|&value| self.names[value]).collect();
        self.put(list(&names))
    }

    /// ` %a, %b : T, U`, or nothing.
    pub fn typed_values(&mut self, values: &[Value]) -> &mut Self {
        if values.is_empty() {
            return self;
        }
        let types = self.module.types(values);
        self.put(" ").values(values).put(" : ").put(list(&types))
    }

    /// ` : (T, U) -> V`.
    pub fn signature(&mut self, op: &OpData) -> &mut Self {
        let signature = self.module.signature(op);
        self.put(" : ").put(signature)
    }

    /// `prefix` and the attributes that the op's syntax has not shown already, or nothing.
    pub fn attributes_after(&mut self, prefix: &str, op: &OpData, shown: &[&str]) -> &mut Self {
        let rest = op.attributes.iter().filter(|(name, _)| !shown.contains(&name.as_str()));
        let rest: Attributes = rest.map(|(name, value)| (name.clone(), value.clone())).collect();
        if rest.is_empty() { self } else { self.put(prefix).put(rest) }
    }

    pub fn attributes(&mut self, op: &OpData, shown: &[&str]) -> &mut Self {
        self.attributes_after(" ", op, shown)
    }

    /// `%arg0: T`, for an argument of the block that [`Self::region`] or [`Self::body`] prints next.
    pub fn argument(&mut self, block: Block, index: usize) -> &mut Self {
        let name = self.taken.argument(index);
        let module = self.module;
        self.put(name).put(": ").put(&module[module[block].arguments[index]].ty)
    }

    /// A region of `op` in braces, with a label if it has arguments.
    pub fn region(&mut self, op: &OpData, block: Block) -> &mut Self {
        self.put("{\n");
        let count = self.module[block].arguments.len();
        if count > 0 {
            self.indent().put("^bb0(");
            for index in 0..count {
                self.put(if index == 0 { "" } else { ", " }).argument(block, index);
            }
            self.put("):\n");
        }
        self.ops(op, block)
    }

    /// A region of `op` in braces, whose arguments the op's syntax has shown.
    pub fn body(&mut self, op: &OpData, block: Block) -> &mut Self {
        self.put("{\n").ops(op, block)
    }

    fn ops(&mut self, parent: &OpData, block: Block) -> &mut Self {
        let (module, outer) = (self.module, (self.taken.clone(), self.indent, self.in_function));
        self.indent += 2;
        self.in_function = parent.name == Module::FUNCTION;
        self.name_values(block);
        module[block].ops.iter().for_each(|&op| self.op(&module[op]));
        (self.taken, self.indent, self.in_function) = outer;
        self.indent().put("}")
    }

    fn indent(&mut self) -> &mut Self {
        self.output.text.extend(std::iter::repeat_n(' ', self.indent));
        self
    }

    fn op(&mut self, op: &OpData) {
        let start = self.indent().results(op).position();
        if self.style.generic || self.custom_op(op).is_none() {
            self.rewind(start);
            self.generic_op(op);
        }
        if self.style.locations {
            self.put(" loc(").put(display::location(&op.location)).put(")");
        }
        self.put("\n");
    }

    fn custom_op(&mut self, op: &OpData) -> Option<()> {
        let form = dialects::find(&op.name)?;
        let implied = if self.in_function { "func." } else { "builtin." };
        form.print(self.put(op.name.strip_prefix(implied).unwrap_or(&op.name)), op).map(drop)
    }

    /// The generic form, from the op's name to its type. What its signature declares goes in `<{...}>`.
    pub fn generic_op(&mut self, op: &OpData) -> &mut Self {
        self.put(quoted(op.name.as_bytes())).put("(").values(&op.operands).put(")");
        let signature = dialects::find(&op.name).and_then(|form| form.signature.as_ref());
        let declared = signature.iter().flat_map(|signature| &signature.properties);
        let declared: Vec<_> = declared.map(|property| property.name).collect();
        let properties = declared.iter().filter_map(|&name| Some((name, op.attributes.get(name)?.clone())));
        let properties = Attributes::from_iter(properties);
        if !properties.is_empty() {
            self.put(" <").put(properties).put(">");
        }
        for (index, &region) in op.regions.iter().enumerate() {
            self.put(if index == 0 { " (" } else { ", " }).region(op, region);
        }
        match op.regions[..] {
            // A declaration has an empty region in this form.
            [] if op.name == Module::FUNCTION => self.put(" ({\n").indent().put("})"),
            [] => self,
            _ => self.put(")"),
        };
        self.attributes(op, &declared).signature(op)
    }
}
