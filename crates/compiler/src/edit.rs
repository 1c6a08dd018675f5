//! Small edits of a module that several passes and front ends make.

use cranelift_entity::SecondaryMap;
use hashbrown::{HashMap, HashSet};
use ir::{Attributes, Block, Location, Module, Name, Op, OpData, Type, Value};
use ops::Declaration;
use ops::families::graph::{Const, Identity};
use tensor::{PartialShape, Tensor};

/// The ops of `block`, each before those of its regions.
pub fn ops_in(module: &Module, block: Block) -> Vec<Op> {
    let mut ops = Vec::new();
    module.walk(block, &mut |op| ops.push(op));
    ops
}

pub fn node_name(module: &Module, op: Op) -> String {
    match &module[op].location {
        Location::Node { name, .. } => name.to_string(),
        other => other.to_string(),
    }
}

/// The blocks of all functions, and those within them.
pub fn blocks_in_functions(module: &Module) -> Vec<Block> {
    let ops = function_ops(module)
        .into_iter()
        .flat_map(|function| [vec![function], ops_in(module, module[function].regions[0])].concat());
    ops.flat_map(|op| module[op].regions.clone()).collect()
}

pub fn function_ops(module: &Module) -> Vec<Op> {
    module.functions().map(|(_, function)| function).collect()
}

/// The functions and other symbols of a module.
pub fn symbols(module: &Module) -> HashMap<Name, Op> {
    let named = |&op: &Op| Some((module[op].symbol_name()?.into(), op));
    module[module.body()].ops.iter().filter_map(named).collect()
}

/// `wanted`, with as many underscores as make it a name that is not taken.
pub fn free_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> Name {
    let mut name = String::from(wanted);
    while is_taken(&name) {
        name.push('_');
    }
    name.into()
}

/// Appends an op that has one result.
pub fn append_one(module: &mut Module, block: Block, data: OpData, ty: Type) -> Value {
    let op = module.append(block, data, [ty]);
    module[op].results[0]
}

pub fn type_of(tensor: &Tensor) -> Type {
    Type::tensor(tensor.dtype(), PartialShape::known(tensor.shape()))
}

pub fn append_constant(module: &mut Module, block: Block, value: Tensor, location: &Location) -> Value {
    let ty = type_of(&value);
    append_one(module, block, OpData::new(Const::NAME, &[], Const { value }.write(), location.clone()), ty)
}

/// TensorFlow checks the element types of a call, but not the shapes that its function declares.
pub fn is_compatible(from: &Type, to: &Type) -> bool {
    let are_tensors = from.shape().is_some() && to.shape().is_some();
    from == to || are_tensors && from.dtype().is_some() && from.dtype() == to.dtype()
}

/// Calls and terminators need their operands' exact types, which an identity gives.
pub fn retype(module: &mut Module, block: Block, value: Value, ty: &Type, location: &Location) -> Value {
    if module[value].ty == *ty {
        return value;
    }
    let identity = OpData::new(Identity::NAME, &[value], Attributes::default(), location.clone());
    append_one(module, block, identity, ty.clone())
}

/// Copies functions from one module to the end of another.
pub struct Linker<'m> {
    from: &'m Module,
    symbols: HashMap<Name, Op>,
    copies: SecondaryMap<Value, Option<Value>>,
}

impl<'m> Linker<'m> {
    pub fn new(from: &'m Module) -> Self {
        Self { from, symbols: symbols(from), copies: SecondaryMap::new() }
    }

    /// Copies `root`, and as private ones the functions that it leads to and that are not yet `linked`.
    pub fn link(&mut self, root: Op, to: &mut Module, linked: &mut HashSet<Name>) -> Op {
        let copy = self.op(root, to, to.body());
        let mut pending = vec![root];
        while let Some(function) = pending.pop() {
            let (from, mut callees) = (self.from, Vec::new());
            for op in from[function].regions.iter().flat_map(|&body| ops_in(from, body)) {
                from[op].attributes.visit_symbols(&mut |name| {
                    callees.extend(self.symbols.get(name).copied().filter(|_| linked.insert(name.into())));
                });
            }
            for callee in callees {
                let copy = self.op(callee, to, to.body());
                to[copy].attributes.set("sym_visibility", ir::Attribute::string("private"));
                pending.push(callee);
            }
        }
        copy
    }

    fn op(&mut self, op: Op, to: &mut Module, block: Block) -> Op {
        let from = self.from;
        let mut data = from[op].clone();
        for operand in &mut data.operands {
            *operand = self.copies[*operand].expect("a value is defined before it is used");
        }
        for region in &mut data.regions {
            let source = &from[*region];
            *region = to.add_block(from.types(&source.arguments));
            self.record(&source.arguments, &to[*region].arguments);
            source.ops.iter().for_each(|&inner| _ = self.op(inner, to, *region));
        }
        let copy = to.append(block, data, from.types(&from[op].results));
        self.record(&from[op].results, &to[copy].results);
        copy
    }

    fn record(&mut self, originals: &[Value], copies: &[Value]) {
        originals.iter().zip(copies).for_each(|(&original, &copy)| self.copies[original] = Some(copy));
    }
}
