//! Prints modules. Values are numbered as upstream does: a block's own first, then those of its regions.

mod display;

use std::fmt::{self, Display, Write};

use cranelift_entity::SecondaryMap;
pub(crate) use display::{identifier, list, quoted};

use crate::{Attributes, Block, Module, OpData, Value, dialects};

impl Module {
    /// The module's text, with a `loc(...)` after each op. [`Display`] leaves them out.
    pub fn to_string_with_locations(&self) -> String {
        Printer::print(self, true)
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Printer::print(self, false))
    }
}

#[derive(Clone, Copy, Default)]
enum ValueName {
    #[default]
    Undefined,
    Argument(usize),
    Result(usize),
    /// One of several results.
    Member(usize, usize),
}

impl Display for ValueName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Undefined => f.write_str("%undefined"),
            Self::Argument(number) => write!(f, "%arg{number}"),
            Self::Result(number) => write!(f, "%{number}"),
            Self::Member(number, index) => write!(f, "%{number}#{index}"),
        }
    }
}

/// What the enclosing blocks have settled.
#[derive(Clone, Copy, Default)]
struct Scope {
    arguments: usize,
    results: usize,
    indent: usize,
    /// Whether `func.` may be left out.
    in_function: bool,
}

pub(crate) struct Printer<'a> {
    pub module: &'a Module,
    text: String,
    pub with_locations: bool,
    names: SecondaryMap<Value, ValueName>,
    scope: Scope,
}

impl<'a> Printer<'a> {
    fn print(module: &'a Module, with_locations: bool) -> String {
        let mut printer = Self {
            module,
            text: String::new(),
            with_locations,
            names: SecondaryMap::new(),
            scope: Scope::default(),
        };
        let mut root = OpData { name: Module::NAME.into(), ..OpData::default() };
        root.attributes = module.attributes.clone();
        root.regions.push(module.body());
        printer.op(&root);
        printer.text
    }

    pub fn put(&mut self, item: impl Display) -> &mut Self {
        write!(self.text, "{item}").expect("writing to a string succeeds");
        self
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
        let name = ValueName::Argument(self.scope.arguments + index);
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
        let (module, outer) = (self.module, self.scope);
        self.scope.indent += 2;
        self.scope.in_function = parent.name == Module::FUNCTION;
        for &argument in &module[block].arguments {
            self.names[argument] = ValueName::Argument(self.scope.arguments);
            self.scope.arguments += 1;
        }
        for results in module[block].ops.iter().map(|&op| &module[op].results) {
            let number = self.scope.results;
            for (index, &result) in results.iter().enumerate() {
                self.names[result] = if results.len() == 1 {
                    ValueName::Result(number)
                } else {
                    ValueName::Member(number, index)
                };
            }
            self.scope.results += usize::from(!results.is_empty());
        }
        module[block].ops.iter().for_each(|&op| self.op(&module[op]));
        self.scope = outer;
        self.indent().put("}")
    }

    fn indent(&mut self) -> &mut Self {
        self.text.extend(std::iter::repeat_n(' ', self.scope.indent));
        self
    }

    fn op(&mut self, op: &OpData) {
        self.indent();
        match op.results.first().map(|&first| self.names[first]) {
            Some(ValueName::Member(number, _)) => self.put(format_args!("%{number}:{} = ", op.results.len())),
            Some(name) => self.put(name).put(" = "),
            None => self,
        };
        let start = self.text.len();
        if self.custom_op(op).is_none() {
            self.text.truncate(start);
            self.generic_op(op);
        }
        if self.with_locations {
            self.put(" loc(").put(display::location(&op.location)).put(")");
        }
        self.put("\n");
    }

    fn custom_op(&mut self, op: &OpData) -> Option<()> {
        let form = dialects::find(&op.name)?;
        let (_, print) = form.syntax.filter(|_| form.regions.contains(&op.regions.len()))?;
        let implied = if self.scope.in_function { "func." } else { "builtin." };
        self.put(op.name.strip_prefix(implied).unwrap_or(&op.name));
        print(self, op).map(drop)
    }

    /// The generic form, from the op's name to its type.
    pub fn generic_op(&mut self, op: &OpData) -> &mut Self {
        self.put(quoted(op.name.as_bytes())).put("(").values(&op.operands).put(")");
        for (index, &region) in op.regions.iter().enumerate() {
            self.put(if index == 0 { " (" } else { ", " }).region(op, region);
        }
        self.put(if op.regions.is_empty() { "" } else { ")" }).attributes(op, &[]).signature(op)
    }
}
