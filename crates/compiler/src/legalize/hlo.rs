//! Appends StableHLO's ops to a module, and knows the sizes of their results.

use std::cell::{Cell, RefCell};

use hashbrown::HashMap;
use ir::{Attribute, Attributes, Block, Location, Module, Op, OpData, Type, Value};
use ops::AttributeValue;
pub use ops::families::xla::{ONE, Size, ZERO};
use tensor::{DType, Result, Tensor};

/// Larger constants stand once, at the start of their function.
pub const MAX_LOCAL_LEN: usize = 64;

pub type Named<'a> = &'a [(&'a str, Attribute)];

pub struct Hlo {
    pub module: RefCell<Module>,
    pub block: Cell<Block>,
    pub location: RefCell<Location>,
    /// For the start of the function.
    pub weights: RefCell<Vec<Op>>,
    sizes: RefCell<HashMap<Value, Vec<Size>>>,
    small_constants: RefCell<HashMap<Value, Tensor>>,
}

pub fn type_of(dtype: DType, sizes: &[Size]) -> Type {
    Type::tensor(dtype, sizes.iter().map(|size| size.known().map(|size| size.max(0) as usize)).collect())
}

pub fn int(value: usize) -> Attribute {
    value.write()
}

impl Hlo {
    pub fn new() -> Self {
        let module = Module::default();
        let (location, weights, sizes, small_constants) = Default::default();
        Self {
            block: Cell::new(module.body()),
            module: module.into(),
            location,
            weights,
            sizes,
            small_constants,
        }
    }

    pub fn ty(&self, x: Value) -> Type {
        self.module.borrow()[x].ty.clone()
    }

    pub fn dtype(&self, x: Value) -> DType {
        self.ty(x).dtype().unwrap_or(DType::Variant)
    }

    pub fn sizes(&self, x: Value) -> Vec<Size> {
        let of_type = || {
            let (ty, size) = (self.ty(x), |(axis, dim): (usize, &Option<usize>)| {
                dim.map_or(Size::Of(x, axis), |dim| Size::Known(dim as i64))
            });
            ty.shape()
                .and_then(|shape| shape.dims())
                .unwrap_or_default()
                .iter()
                .enumerate()
                .map(size)
                .collect()
        };
        self.sizes.borrow().get(&x).cloned().unwrap_or_else(of_type)
    }

    pub fn rank(&self, x: Value) -> usize {
        self.sizes(x).len()
    }

    /// Notes what the open sizes of a value are equal to.
    pub fn note(&self, x: Value, sizes: impl IntoIterator<Item = Option<Size>>) -> Value {
        let merged = self.sizes(x).into_iter().zip(sizes).map(|(own, new)| new.unwrap_or(own)).collect();
        self.sizes.borrow_mut().insert(x, merged);
        x
    }

    /// A name without a dialect is StableHLO's.
    pub fn append(
        &self,
        name: &str,
        operands: &[Value],
        attributes: Named,
        regions: &[Block],
        types: Vec<Type>,
    ) -> Vec<Value> {
        let name = if name.contains('.') { name.into() } else { format!("stablehlo.{name}") };
        let mut data = OpData::new(
            name,
            operands,
            Attributes::from_iter(attributes.iter().cloned()),
            self.location.borrow().clone(),
        );
        data.regions = regions.into();
        let mut module = self.module.borrow_mut();
        let op = module.append(self.block.get(), data, types);
        module[op].results.to_vec()
    }

    pub fn op(
        &self,
        name: &str,
        operands: &[Value],
        attributes: Named,
        dtype: DType,
        sizes: &[Size],
    ) -> Value {
        self.with_regions(name, operands, attributes, &[], dtype, sizes)
    }

    pub fn with_regions(
        &self,
        name: &str,
        operands: &[Value],
        attributes: Named,
        regions: &[Block],
        dtype: DType,
        sizes: &[Size],
    ) -> Value {
        let result = self.append(name, operands, attributes, regions, vec![type_of(dtype, sizes)])[0];
        self.note(result, sizes.iter().copied().map(Some))
    }

    pub fn within<T>(&self, block: Block, build: impl FnOnce() -> T) -> T {
        let outer = self.block.replace(block);
        let built = build();
        self.block.set(outer);
        built
    }

    /// A new block, and its arguments.
    pub fn open(&self, types: impl IntoIterator<Item = Type>) -> (Block, Vec<Value>) {
        let mut module = self.module.borrow_mut();
        let block = module.add_block(types);
        (block, module[block].arguments.clone())
    }

    pub fn region(&self, types: Vec<Type>, build: impl FnOnce(&[Value]) -> Vec<Value>) -> Block {
        let (block, arguments) = self.open(types);
        self.within(block, || self.append("return", &build(&arguments), &[], &[], Vec::new()));
        block
    }

    /// A region of two scalars.
    pub fn combiner(&self, dtype: DType, build: impl FnOnce(Value, Value) -> Value) -> Block {
        self.region(vec![type_of(dtype, &[]); 2], |pair| vec![build(pair[0], pair[1])])
    }

    /// A loop of `trips` trips that keeps the type of `first`. `body` gets the number of the trip.
    pub fn repeat(&self, trips: Size, first: Value, body: impl FnOnce(Value, Value) -> Value) -> Value {
        let (types, sizes) = (vec![type_of(DType::I64, &[]), self.ty(first)], self.sizes(first));
        let same = |x| self.note(x, sizes.iter().copied().map(Some));
        let condition =
            self.region(types.clone(), |carried| vec![self.compare("LT", carried[0], self.number(trips))]);
        let body = self.region(types.clone(), |carried| {
            vec![self.with("add", carried[0], 1.0), body(carried[0], same(carried[1]))]
        });
        same(self.append("while", &[self.number(ZERO), first], &[], &[condition, body], types)[1])
    }

    pub fn constant(&self, value: &Tensor) -> Value {
        let sizes = Vec::from_iter(value.shape().iter().map(|&size| Size::Known(size as i64)));
        let constant = self.op("constant", &[], &[("value", value.write())], value.dtype(), &sizes);
        if value.len() > MAX_LOCAL_LEN {
            self.weights.borrow_mut().extend(self.module.borrow_mut()[self.block.get()].ops.pop());
        } else {
            self.small_constants.borrow_mut().insert(constant, value.clone());
        }
        constant
    }

    pub fn small_constant(&self, x: Value) -> Option<Tensor> {
        self.small_constants.borrow().get(&x).cloned()
    }

    pub fn integers(&self, shape: &[usize], values: &[i64]) -> Result<Value> {
        Ok(self.constant(&Tensor::new(shape, values)?))
    }

    /// The nearest value of a type of numbers or booleans.
    pub fn scalar(&self, dtype: DType, value: f64) -> Value {
        self.constant(&ops::scalar(dtype, value).unwrap_or_default())
    }

    /// As an `i64` scalar.
    pub fn number(&self, size: Size) -> Value {
        match size {
            Size::Known(size) => self.constant(&Tensor::scalar(size)),
            Size::Given(size) => size,
            Size::Of(x, axis) => self.cast(
                self.op("get_dimension_size", &[x], &[("dimension", int(axis))], DType::I32, &[]),
                DType::I64,
            ),
        }
    }

    pub fn vector(&self, sizes: &[Size]) -> Value {
        match Size::all_known(sizes).and_then(|known| self.integers(&[known.len()], &known).ok()) {
            Some(known) => known,
            None => self.concatenate(
                &Vec::from_iter(sizes.iter().map(|&size| self.reshape(self.number(size), &[ONE]))),
                0,
            ),
        }
    }

    /// `name` is that of an op such as `add`. A quotient is rounded towards zero.
    pub fn compute(&self, name: &str, x: Size, y: Size) -> Size {
        let known = x.known().zip(y.known()).and_then(|(x, y)| match name {
            "add" => x.checked_add(y),
            "subtract" => x.checked_sub(y),
            "multiply" => x.checked_mul(y),
            "divide" => x.checked_div(y),
            "maximum" => Some(x.max(y)),
            _ => Some(x.min(y)),
        });
        match (name, x, y) {
            ("add" | "subtract", x, ZERO)
            | ("add", ZERO, x)
            | ("multiply" | "divide", x, ONE)
            | ("multiply", ONE, x) => x,
            ("subtract", ..) if x == y => ZERO,
            ("maximum" | "minimum", ..) if x == y => x,
            ("maximum", Size::Of(..), ZERO) => x,
            _ => known
                .map_or_else(|| Size::Given(self.binary(name, self.number(x), self.number(y))), Size::Known),
        }
    }

    /// Applies each op in turn.
    pub fn steps(&self, x: Size, steps: &[(&str, Size)]) -> Size {
        steps.iter().fold(x, |x, &(name, y)| self.compute(name, x, y))
    }

    pub fn product(&self, sizes: &[Size]) -> Size {
        sizes.iter().fold(ONE, |product, &size| self.compute("multiply", product, size))
    }

    /// `yes` where `x` is negative.
    pub fn if_negative(&self, x: Size, yes: impl FnOnce() -> Size, no: Size) -> Size {
        match x {
            Size::Known(..0) => yes(),
            Size::Known(_) | Size::Of(..) => no,
            Size::Given(x) => {
                Size::Given(self.select(self.test("LT", x, 0.0), self.number(yes()), self.number(no)))
            }
        }
    }
}
