//! One op of a program, as the rules that lower it see it.

use ir::{Attributes, Value};
use kernels::tile::Operation as To;
use tensor::{DType, PartialShape, Result, ensure, error};

use super::size::{Size, element};
use super::view::View;
use crate::families::elementwise::Elementwise;
use crate::families::repeat::BroadcastTo;
use crate::families::shape::{EnsureShape, Shape};
use crate::{AttributeValue, Builder};

pub type Rule = fn(&mut Builder, &Call) -> Result<Vec<View>>;

#[derive(Default)]
pub struct Call<'a> {
    /// As [`ir::stablehlo::fields`] gives them.
    pub fields: Attributes,
    pub operands: Vec<View>,
    pub bodies: Vec<Body<'a>>,
    /// The declared types.
    pub results: Vec<(DType, PartialShape)>,
    /// The order in which the result's axes are going to be used, if that is not their own.
    pub wanted_order: Option<Vec<usize>>,
    /// How many ops of its name take its first operand, itself included.
    pub siblings: usize,
}

impl Call<'_> {
    pub fn get<T: AttributeValue>(&self, name: &str) -> Result<T> {
        crate::framework::attribute::read(&self.fields, name, || None)
    }

    pub fn get_or<T: AttributeValue>(&self, name: &str, default: T) -> Result<T> {
        if self.fields.get(name).is_some() { self.get(name) } else { Ok(default) }
    }

    /// Bytecode has some flags as integers.
    pub fn flag(&self, name: &str) -> bool {
        self.get(name).unwrap_or_else(|_| self.get(name).is_ok_and(|flag: i64| flag != 0))
    }

    /// Distinct ones. A list that is left out is empty.
    pub fn axes(&self, name: &str, rank: usize) -> Result<Vec<usize>> {
        let axes = self.get_or(name, Vec::new())?;
        distinct(&axes, rank).map(|()| axes).map_err(|error| error.at(name))
    }

    pub fn axis(&self, name: &str, rank: usize) -> Result<usize> {
        tensor::resolve_axis(self.get(name)?, rank)
    }

    /// A list of `len` entries. One that is left out or empty has `default` in each.
    pub fn list(&self, name: &str, len: usize, default: i64) -> Result<Vec<i64>> {
        let list = Some(self.get_or(name, Vec::new())?).filter(|list| !list.is_empty());
        let list = list.unwrap_or_else(|| vec![default; len]);
        ensure!(list.len() == len, "{name} must have {len} entries, got {list:?}");
        Ok(list)
    }

    pub fn sizes(&self, name: &str, len: usize, default: i64) -> Result<Vec<Size>> {
        Ok(self.list(name, len, default)?.into_iter().map(Size::Known).collect())
    }

    pub fn take<const N: usize>(&self) -> Result<&[View; N]> {
        let count = self.operands.len();
        self.operands[..]
            .try_into()
            .map_err(|_| error!(InvalidArgument, "expected {N} operands, got {count}"))
    }

    pub fn first(&self) -> Result<(&View, &[View])> {
        self.operands.split_first().ok_or_else(|| error!(InvalidArgument, "it has no operand"))
    }

    pub fn body(&self, index: usize) -> Result<&Body<'_>> {
        self.bodies.get(index).ok_or_else(|| error!(InvalidArgument, "it lacks a region"))
    }

    pub fn dtype(&self) -> Result<DType> {
        Ok(self.results.first().ok_or_else(|| error!(InvalidArgument, "it has no result"))?.0)
    }

    /// Those that the result's type tells, and else those in `shape`.
    pub fn result_sizes(&self, b: &mut Builder, shape: Option<&View>) -> Result<Vec<Size>> {
        let dims = self.results.first().and_then(|(_, shape)| shape.dims());
        let dims = dims.ok_or_else(|| error!(Unimplemented, "its result must have a rank"))?;
        let given = shape.map(|shape| numbers(b, shape, dims.len())).transpose()?.unwrap_or_default();
        let size = |(axis, dim): (usize, &Option<usize>)| {
            dim.map(|dim| Size::Known(dim as i64)).or(given.get(axis).copied())
        };
        let sizes = dims.iter().enumerate().map(size).collect::<Option<_>>();
        sizes.ok_or_else(|| error!(InvalidArgument, "its result must have a static shape"))
    }
}

pub fn distinct(axes: &[usize], rank: usize) -> Result<()> {
    let is_valid = |(at, axis): (usize, &usize)| *axis < rank && !axes[..at].contains(axis);
    ensure!(
        axes.iter().enumerate().all(is_valid),
        "{axes:?} are not distinct axes of a tensor of rank {rank}"
    );
    Ok(())
}

/// The `len` integers of a tensor.
pub fn numbers(b: &mut Builder, tensor: &View, len: usize) -> Result<Vec<Size>> {
    let fits = Size::product(b, &tensor.sizes)?.known().is_none_or(|count| count == len as i64);
    ensure!(fits && b.dtype(tensor.value).is_integer(), "expected {len} integers");
    if len == 1 {
        let scalar = tensor.cast(b, DType::I64)?.reshaped(b, Vec::new())?.whole(b)?;
        return Ok(vec![settled(b, scalar)]);
    }
    let vector = tensor.cast(b, DType::I64)?.reshaped(b, vec![Size::Known(len as i64)])?.whole(b)?;
    match b.folded(vector) {
        Some(known) => Ok(known.values::<i64>()?.iter().copied().map(Size::Known).collect()),
        None => (0..len).map(|index| element(b, vector, index).map(|size| settled(b, size))).collect(),
    }
}

fn settled(b: &Builder, size: Value) -> Size {
    b.folded(size)
        .and_then(|known| crate::Fact::of_constant(known).integer())
        .map_or(Size::Given(size), Size::Known)
}

/// As [`numbers`], for what must be known before the program runs.
pub fn constants(b: &mut Builder, tensor: &View, len: usize) -> Result<Vec<i64>> {
    let known = numbers(b, tensor, len)?.into_iter().map(Size::known).collect::<Option<_>>();
    known.ok_or_else(|| error!(Unimplemented, "its sizes must be constants"))
}

pub type Build<'a> = dyn Fn(&mut Builder, &[Value]) -> Result<Vec<Value>> + 'a;

/// A function of scalars. It is built on whole tensors, and so applied to all their elements at once.
pub struct Body<'a>(pub Box<Build<'a>>);

impl Body<'_> {
    /// Gives `count` results, with the shape of the first argument.
    pub fn apply(&self, b: &mut Builder, arguments: &[Value], count: usize) -> Result<Vec<Value>> {
        let results = self.0(b, arguments)?;
        ensure!(results.len() == count, "its region must give {count} values, not {}", results.len());
        let shape = b.op(Shape { out_type: DType::I64 }, &arguments[..1])?;
        results.into_iter().map(|result| b.op(BroadcastTo {}, &[result, shape])).collect()
    }

    /// Builds it on stand-ins for the arguments, and gives those and its one result, to see what it is made of.
    pub fn trace(&self, b: &mut Builder, arguments: &[Value]) -> Result<Option<(Vec<Value>, Value)>> {
        let stand_in = |&x: &Value| b.op(EnsureShape { shape: PartialShape::UNRANKED }, &[x]);
        let arguments = arguments.iter().map(stand_in).collect::<Result<Vec<_>>>()?;
        Ok(if let [result] = self.0(b, &arguments)?[..] { Some((arguments, result)) } else { None })
    }

    /// The one operation that it applies to two values like `x`. `Select` stands for taking the second.
    pub fn operation(&self, b: &mut Builder, x: Value) -> Result<Option<To>> {
        let Some((pair, result)) = self.trace(b, &[x, x])? else { return Ok(None) };
        Ok(match b.producer::<Elementwise>(result) {
            _ if result == pair[1] => Some(To::Select),
            Some((op, operands)) if operands[..] == pair => Some(op.operation),
            _ => None,
        })
    }
}
