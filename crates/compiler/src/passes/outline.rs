//! Copying ops into functions of their own, and `tf-region-control-flow-to-functional`, which does that to the
//! regions of branches and loops.

use hashbrown::{HashMap, HashSet};
use ir::{Attribute, Attributes, Block, Module, Name, Op, Value};
use ops::families::control::{Case, Flow, If, While, yielded};
use ops::{Declaration, Symbol};
use tensor::Result;

use super::Context;
use super::replacements::Replacements;
use super::users::{captured, captured_by};
use crate::schedule::constant_behind;

/// The names that a module's symbols have taken.
pub struct Symbols {
    taken: HashSet<Name>,
    /// How often each name has been asked for in vain.
    clashes: HashMap<Name, usize>,
}

impl Symbols {
    pub fn of(module: &Module) -> Self {
        let names = module[module.body()].ops.iter().filter_map(|&op| module[op].symbol_name());
        Self { taken: names.map(Name::new).collect(), clashes: HashMap::new() }
    }

    pub fn fresh(&mut self, wanted: &str) -> Name {
        let mut name = Name::new(wanted);
        while !self.taken.insert(name.clone()) {
            let clashes = self.clashes.entry(wanted.into()).or_default();
            name = format!("{wanted}_{clashes}").into();
            *clashes += 1;
        }
        name
    }
}

/// A function that stands in no block yet.
pub fn private_function(module: &mut Module, name: &str, body: Block) -> Op {
    let (function, symbols) = (module.add_function(name, body), module.body());
    module[symbols].ops.pop();
    module[function].attributes.set("sym_visibility", Attribute::string("private"));
    function
}

/// Appends copies of ops to a block. A constant is copied too, before its first use, and any other value stands
/// for itself until it is mapped.
pub struct Copier {
    target: Block,
    copies: HashMap<Value, Value>,
    aliases: Replacements,
}

impl Copier {
    pub fn new(target: Block) -> Self {
        Self { target, copies: HashMap::new(), aliases: Replacements::default() }
    }

    pub fn map(&mut self, old: Value, new: Value) {
        self.copies.insert(old, new);
    }

    /// Has values of the source stand for others of the source.
    pub fn look_through(&mut self, aliases: Replacements) {
        self.aliases = aliases;
    }

    pub fn take_as_argument(&mut self, module: &mut Module, value: Value) -> Value {
        let argument = module.add_argument(self.target, module[value].ty.clone());
        self.map(value, argument);
        argument
    }

    pub fn value(&mut self, module: &mut Module, value: Value) -> Value {
        let value = self.aliases.get(value);
        if let Some(constant) = constant_behind(module, value).filter(|_| !self.copies.contains_key(&value)) {
            self.copy_into(module, constant, self.target);
        }
        self.copies.get(&value).copied().unwrap_or(value)
    }

    pub fn copy(&mut self, module: &mut Module, op: Op) -> Op {
        captured(module, op).into_iter().for_each(|value| _ = self.value(module, value));
        self.copy_into(module, op, self.target)
    }

    fn copy_into(&mut self, module: &mut Module, op: Op, target: Block) -> Op {
        let mut data = module[op].clone();
        self.aliases.apply(&mut data);
        data.operands
            .iter_mut()
            .for_each(|operand| *operand = self.copies.get(operand).copied().unwrap_or(*operand));
        for region in &mut data.regions {
            let source =
                std::mem::replace(region, module.add_block(module.types(&module[*region].arguments)));
            self.copies.extend(
                module[source].arguments.iter().copied().zip(module[*region].arguments.iter().copied()),
            );
            module[source]
                .ops
                .clone()
                .into_iter()
                .for_each(|inner| _ = self.copy_into(module, inner, *region));
        }
        let copy = module.append(target, data, module.types(&module[op].results));
        self.copies.extend(module[op].results.iter().copied().zip(module[copy].results.iter().copied()));
        copy
    }
}

pub fn regions_to_functions(module: &mut Module, _: &Context) -> Result<()> {
    let mut symbols = Symbols::of(module);
    let mut ops = Vec::new();
    module.walk(module.body(), &mut |op| ops.push(op));
    // Inner ops go first, so that each is copied only once.
    for op in ops.into_iter().rev() {
        if let Some(flow) = Flow::of(module, op).filter(|&flow| !matches!(flow, Flow::Try | Flow::Rows)) {
            outline(module, op, flow, &mut symbols);
        }
    }
    Ok(())
}

fn outline(module: &mut Module, op: Op, flow: Flow, symbols: &mut Symbols) {
    let regions = std::mem::take(&mut module[op].regions);
    let mut outer = captured_by(module, &regions);
    outer.retain(|&value| constant_behind(module, value).is_none());
    let mut functions = Vec::new();
    for (index, region) in regions.into_iter().enumerate() {
        let (body, location) = (module.add_block([]), module[op].location.clone());
        let mut copier = Copier::new(body);
        for value in [module[region].arguments.clone(), outer.clone()].concat() {
            copier.take_as_argument(module, value);
        }
        let carried = if (flow, index) == (Flow::While, 1) { &outer[..] } else { &[] };
        let returned = [yielded(module, region), carried].concat();
        let ops = std::mem::take(&mut module[region].ops);
        ops[..ops.len() - 1].iter().for_each(|&inner| _ = copier.copy(module, inner));
        let returned = Vec::from_iter(returned.into_iter().map(|value| copier.value(module, value)));
        module.append(body, ir::OpData::new(Module::RETURN, &returned, Attributes::default(), location), []);
        ops.into_iter().for_each(|inner| module.erase(inner));

        let role = match flow {
            Flow::If => ["then", "else"][index],
            Flow::While => ["cond", "body"][index],
            _ => "branch",
        };
        let name = symbols.fresh(&format!("{}_{role}", module[op].name));
        let (function, top) = (private_function(module, &name, body), module.body());
        module[top].ops.push(function);
        functions.push(Symbol(name));
    }
    let (name, attributes) = match (flow, &functions[..]) {
        (Flow::If, [yes, no]) => (If::NAME, If { then_branch: yes.clone(), else_branch: no.clone() }.write()),
        (Flow::While, [cond, body]) => {
            (While::NAME, While { cond: cond.clone(), body: body.clone() }.write())
        }
        _ => (Case::NAME, Case { branches: functions }.write()),
    };
    for &value in outer.iter().filter(|_| flow == Flow::While) {
        module.add_result(op, module[value].ty.clone());
    }
    let data = &mut module[op];
    data.operands.extend(outer);
    data.name = Name::new_static(name);
    attributes.iter().for_each(|(name, value)| data.attributes.set(name.clone(), value.clone()));
    data.attributes.set("is_stateless", Attribute::Bool(false));
}
