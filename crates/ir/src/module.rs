//! Ops, values and blocks, held in arenas and named by 32-bit ids.
//!
//! A region is a single block, since no dialect here branches between blocks. There are no use lists: a pass
//! sweeps a block once, mapping operands through the replacements that it has made so far.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;

use crate::{Attribute, Attributes, FunctionType, Name, Type};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Op(u32);
entity_impl!(Op, "op");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
entity_impl!(Value, "v");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Block(u32);
entity_impl!(Block, "block");

#[derive(Clone, Debug, Default)]
pub struct OpData {
    /// With its dialect, as in `tf.AddV2`.
    pub name: Name,
    pub operands: SmallVec<[Value; 4]>,
    pub results: SmallVec<[Value; 2]>,
    pub attributes: Attributes,
    pub regions: SmallVec<[Block; 2]>,
    pub location: Location,
}

impl OpData {
    /// An op without results or regions. [`Module::add_op`] gives it its results.
    pub fn new(
        name: impl Into<Name>,
        operands: &[Value],
        attributes: Attributes,
        location: Location,
    ) -> Self {
        Self { name: name.into(), operands: operands.into(), attributes, location, ..Self::default() }
    }

    /// `tf` for `tf.AddV2`.
    pub fn dialect(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    /// The name of the function or other symbol that the op defines.
    pub fn symbol_name(&self) -> Option<&str> {
        self.attributes.get("sym_name")?.as_str()
    }

    /// Whether the op defines a symbol that nothing outside the module may refer to.
    pub fn is_private(&self) -> bool {
        self.attributes.get("sym_visibility").and_then(Attribute::as_str) == Some("private")
    }

    /// The declared type of a function.
    pub fn function_type(&self) -> Option<&FunctionType> {
        match self.attributes.get("function_type")? {
            Attribute::Type(Type::Function(ty)) => Some(ty),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ValueData {
    pub ty: Type,
    pub origin: Origin,
}

/// What defines a value, and which of its results or arguments the value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Result(Op, usize),
    Argument(Block, usize),
}

#[derive(Clone, Debug, Default)]
pub struct BlockData {
    pub arguments: Vec<Value>,
    /// In program order, the terminator last.
    pub ops: Vec<Op>,
}

/// Where an op came from, for errors and profiles.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Location {
    #[default]
    Unknown,
    /// A node of a graph: its op type and its name.
    Node { op: Name, name: Name },
    /// A place in MLIR text, counted from 1.
    Text { file: Name, line: u32, column: u32 },
    /// The sources of an op that replaced several. None of them is itself `Fused`.
    Fused(Arc<[Location]>),
}

impl Location {
    pub fn fuse<'a>(locations: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut parts: Vec<Self> = locations.into_iter().flat_map(Self::parts).cloned().collect();
        parts.dedup();
        if parts.len() > 1 { Self::Fused(parts.into()) } else { parts.pop().unwrap_or_default() }
    }

    fn parts(&self) -> &[Self] {
        match self {
            Self::Unknown => &[],
            Self::Fused(parts) => parts,
            single => std::slice::from_ref(single),
        }
    }
}

/// As an error message names it: `MatMul "dense/MatMul", BiasAdd "dense/BiasAdd"`.
impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        const SHOWN: usize = 4;
        match self {
            Self::Unknown => f.write_str("an unnamed op"),
            Self::Node { op, name } => write!(f, "{op} {name:?}"),
            Self::Text { file, line, column } => write!(f, "{file}:{line}:{column}"),
            Self::Fused(parts) => {
                let shown: Vec<_> = parts.iter().take(SHOWN).map(Self::to_string).collect();
                f.write_str(&shown.join(", "))?;
                if parts.len() > SHOWN { write!(f, " and {} more", parts.len() - SHOWN) } else { Ok(()) }
            }
        }
    }
}

/// A whole program: a block of functions and other symbols.
#[derive(Clone, Debug)]
pub struct Module {
    ops: PrimaryMap<Op, OpData>,
    values: PrimaryMap<Value, ValueData>,
    blocks: PrimaryMap<Block, BlockData>,
    body: Block,
    pub attributes: Attributes,
}

impl Default for Module {
    fn default() -> Self {
        let mut blocks = PrimaryMap::new();
        let body = blocks.push(BlockData::default());
        Self {
            ops: PrimaryMap::new(),
            values: PrimaryMap::new(),
            blocks,
            body,
            attributes: Attributes::default(),
        }
    }
}

impl Module {
    pub const NAME: &str = "builtin.module";
    pub const CALL: &str = "func.call";
    pub const FUNCTION: &str = "func.func";
    pub const RETURN: &str = "func.return";

    pub fn body(&self) -> Block {
        self.body
    }

    pub fn add_block(&mut self, arguments: impl IntoIterator<Item = Type>) -> Block {
        let block = self.blocks.push(BlockData::default());
        for ty in arguments {
            self.add_argument(block, ty);
        }
        block
    }

    pub fn add_argument(&mut self, block: Block, ty: Type) -> Value {
        let arguments = &mut self.blocks[block].arguments;
        let value = self.values.push(ValueData { ty, origin: Origin::Argument(block, arguments.len()) });
        arguments.push(value);
        value
    }

    /// Creates an op with results of the given types. It stands in no block yet.
    pub fn add_op(&mut self, mut data: OpData, results: impl IntoIterator<Item = Type>) -> Op {
        let op = self.ops.next_key();
        let result = |(index, ty)| self.values.push(ValueData { ty, origin: Origin::Result(op, index) });
        data.results = results.into_iter().enumerate().map(result).collect();
        self.ops.push(data)
    }

    pub fn add_result(&mut self, op: Op, ty: Type) -> Value {
        let results = &mut self.ops[op].results;
        let value = self.values.push(ValueData { ty, origin: Origin::Result(op, results.len()) });
        results.push(value);
        value
    }

    /// Creates an op at the end of `block`.
    pub fn append(&mut self, block: Block, data: OpData, results: impl IntoIterator<Item = Type>) -> Op {
        let op = self.add_op(data, results);
        self[block].ops.push(op);
        op
    }

    /// Frees what an op holds, its weights above all. The caller takes it out of its block.
    pub fn erase(&mut self, op: Op) {
        for region in std::mem::take(&mut self[op]).regions {
            std::mem::take(&mut self[region].ops).into_iter().for_each(|inner| self.erase(inner));
        }
    }

    pub fn defining_op(&self, value: Value) -> Option<Op> {
        if let Origin::Result(op, _) = self[value].origin { Some(op) } else { None }
    }

    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self[value].ty.clone()).collect()
    }

    /// The types of an op's operands and results.
    pub fn signature(&self, op: &OpData) -> FunctionType {
        FunctionType { inputs: self.types(&op.operands), results: self.types(&op.results) }
    }

    /// Visits the ops of `block` in order, each before those of its regions.
    pub fn walk(&self, block: Block, visit: &mut impl FnMut(Op)) {
        for &op in &self[block].ops {
            visit(op);
            self[op].regions.iter().for_each(|&region| self.walk(region, visit));
        }
    }

    /// Appends a function whose `body` ends in a `func.return`.
    pub fn add_function(&mut self, name: &str, body: Block) -> Op {
        let attributes = Attributes::from_iter([("sym_name", Attribute::string(name))]);
        let mut data = OpData::new(Self::FUNCTION, &[], attributes, Location::Unknown);
        data.regions.push(body);
        let function = self.append(self.body, data, []);
        self.update_function_type(function);
        function
    }

    /// Makes a function's type that of its body's arguments and returned values.
    pub fn update_function_type(&mut self, function: Op) {
        let body = &self[self[function].regions[0]];
        let types = |values: &[Value]| values.iter().map(|&value| self[value].ty.clone()).collect();
        let returned = body.ops.last().map_or(&[][..], |&last| &self[last].operands);
        let ty = FunctionType { inputs: types(&body.arguments), results: types(returned) };
        self[function].attributes.set("function_type", Attribute::Type(Type::Function(ty.into())));
    }

    /// The name and the op of each function that has a body. A declaration has no region.
    pub fn functions(&self) -> impl Iterator<Item = (&str, Op)> {
        self[self.body].ops.iter().filter_map(|&op| {
            let data = &self[op];
            let name = data.attributes.get("sym_name")?.as_str()?;
            (data.name == Self::FUNCTION && !data.regions.is_empty()).then_some((name, op))
        })
    }
}

macro_rules! arenas {
    ($($field:ident: $id:ty => $data:ty),*) => {$(
        impl Index<$id> for Module {
            type Output = $data;

            #[inline]
            fn index(&self, id: $id) -> &$data {
                &self.$field[id]
            }
        }

        impl IndexMut<$id> for Module {
            #[inline]
            fn index_mut(&mut self, id: $id) -> &mut $data {
                &mut self.$field[id]
            }
        }
    )*};
}

arenas!(ops: Op => OpData, values: Value => ValueData, blocks: Block => BlockData);
