//! A tensor of the program, as another that has yet to be broadcast, transposed or given its axes of size one.
//!
//! StableHLO spells each of those out. Putting them off lets elementwise ops broadcast by themselves, reductions keep
//! their axes, and products take any order of axes, so most are never done.

use ir::Value;
use tensor::{DType, Result, ensure};

use super::size::{ONE, Size, axes_vector};
use crate::Builder;
use crate::families::permute::transpose;
use crate::families::repeat::{BroadcastTo, Fill, Range};
use crate::families::shape::{EnsureShape, ExpandDims, Reshape, Squeeze};

/// For each axis of a value, the axis of the program's tensor that it is, or `None` for one of size one.
pub type Layout = Vec<Option<usize>>;

#[derive(Clone, Debug)]
pub struct View {
    pub value: Value,
    pub layout: Layout,
    /// Of the program's tensor. An axis that is known to have size one is not in the layout.
    pub sizes: Vec<Size>,
    /// Along which of those axes the value may have size one, and need broadcasting.
    thin: Vec<bool>,
}

impl View {
    pub fn scalar(value: Value) -> Self {
        Self::dense(value, Vec::new())
    }

    pub fn dense(value: Value, sizes: Vec<Size>) -> Self {
        Self::laid_out(value, (0..sizes.len()).map(Some).collect(), sizes)
    }

    pub fn laid_out(value: Value, layout: Layout, sizes: Vec<Size>) -> Self {
        let layout = layout.into_iter().map(|axis| axis.filter(|&axis| sizes[axis] != ONE)).collect();
        Self { value, layout, thin: vec![false; sizes.len()], sizes }
    }

    /// Of a value whose sizes are left for its type to tell.
    pub fn open(value: Value, rank: usize) -> Self {
        Self::dense(value, (0..rank).map(|axis| Size::Of(value, axis)).collect())
    }

    pub fn iota(b: &mut Builder, sizes: &[Size], axis: usize) -> Result<Self> {
        let bounds = [b.integer(0), sizes[axis].value(b)?, b.integer(1)];
        Ok(Self::dense(b.op(Range {}, &bounds)?, vec![sizes[axis]]).broadcast(&[axis], sizes))
    }

    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// The axis of the value that is this one of the tensor, if nothing is left to broadcast.
    pub fn place_of(&self, axis: usize) -> Option<usize> {
        self.layout.iter().position(|&own| own == Some(axis)).filter(|_| !self.thin.contains(&true))
    }

    pub fn with(&self, value: Value) -> Self {
        Self { value, ..self.clone() }
    }

    pub fn cast(&self, b: &mut Builder, dtype: DType) -> Result<Self> {
        Ok(self.with(b.cast(self.value, dtype)?))
    }

    /// Takes on the sizes of a type, which must agree with its own.
    pub fn refined(mut self, b: &mut Builder, dims: &[Option<usize>]) -> Result<Self> {
        let agrees =
            |(size, dim): (&Size, &Option<usize>)| size.known().zip(*dim).is_none_or(|(a, b)| a == b as i64);
        let own = Vec::from_iter(self.sizes.iter().map(|size| size.known()));
        ensure!(
            dims.len() == own.len() && self.sizes.iter().zip(dims).all(agrees),
            "a tensor of sizes {own:?} is declared to have {dims:?}"
        );
        if own.iter().zip(dims).all(|(own, dim)| own.is_some() || dim.is_none()) {
            return Ok(self);
        }
        for (size, dim) in self.sizes.iter_mut().zip(dims) {
            *size = dim.map_or(*size, |dim| Size::Known(dim as i64));
        }
        let thin = self.thin.iter().zip(&self.sizes).map(|(&thin, &size)| thin && size != ONE).collect();
        Self { thin, ..Self::laid_out(self.value, self.layout, self.sizes) }.checked(b)
    }

    /// Tells later passes the sizes that are known, where they could not infer them.
    pub fn checked(self, b: &mut Builder) -> Result<Self> {
        let size = |axis: &Option<usize>| {
            axis.map_or(Some(1), |axis| {
                self.sizes[axis].known().filter(|_| !self.thin[axis])?.try_into().ok()
            })
        };
        let value = b.op(EnsureShape { shape: self.layout.iter().map(size).collect() }, &[self.value])?;
        let moved = |&size: &Size| match size {
            Size::Of(x, axis) if x == self.value => Size::Of(value, axis),
            _ => size,
        };
        Ok(Self { value, sizes: self.sizes.iter().map(moved).collect(), ..self })
    }

    /// Each of its axes becomes that of `places` in a tensor of `sizes`.
    pub fn broadcast(&self, places: &[usize], sizes: &[Size]) -> Self {
        let mut thin = Vec::from_iter(sizes.iter().map(|&size| size != ONE));
        for &axis in self.layout.iter().flatten() {
            let (own, new) = (self.sizes[axis], sizes[places[axis]]);
            thin[places[axis]] &= self.thin[axis] || own != new && own.known().is_none();
        }
        let layout = self.layout.iter().map(|axis| axis.map(|axis| places[axis])).collect();
        Self { thin, ..Self::laid_out(self.value, layout, sizes.into()) }
    }

    /// Has its axes in this order. Those that are left out must have size one, and `None` adds one.
    pub fn rearranged(&self, order: &[Option<usize>]) -> Self {
        let place = |axis: &Option<usize>| axis.and_then(|_| order.iter().position(|other| other == axis));
        Self {
            value: self.value,
            layout: self.layout.iter().map(place).collect(),
            sizes: order.iter().map(|axis| axis.map_or(ONE, |axis| self.sizes[axis])).collect(),
            thin: order.iter().map(|axis| axis.is_some_and(|axis| self.thin[axis])).collect(),
        }
    }

    pub fn transposed(&self, order: impl IntoIterator<Item = usize>) -> Self {
        self.rearranged(&Vec::from_iter(order.into_iter().map(Some)))
    }

    pub fn reshaped(&self, b: &mut Builder, sizes: Vec<Size>) -> Result<Self> {
        let wide = |sizes: &[Size]| Vec::from_iter((0..sizes.len()).filter(|&axis| sizes[axis] != ONE));
        let (old, new) = (wide(&self.sizes), wide(&sizes));
        let known =
            |sizes: &[Size], axes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| sizes[axis].known()));
        let own = known(&self.sizes, &old);
        // With the others equal, one open size must be too.
        if own == known(&sizes, &new)
            && own.iter().filter(|size| size.is_none_or(|size| size == 0)).count() <= 1
        {
            let source = |axis| new.iter().position(|&other| other == axis).map(|at| old[at]);
            return Ok(self.rearranged(&Vec::from_iter((0..sizes.len()).map(source))));
        }
        if self.layout.iter().all(Option::is_none) {
            return Ok(self.rearranged(&[]).broadcast(&[], &sizes));
        }
        let complete = self.completed(b)?;
        let x =
            if complete.layout.iter().flatten().is_sorted() { complete.value } else { complete.whole(b)? };
        let shape = Size::vector(b, &Vec::from_iter(new.iter().map(|&axis| sizes[axis])))?;
        Self::laid_out(b.op(Reshape {}, &[x, shape])?, new.into_iter().map(Some).collect(), sizes).checked(b)
    }

    /// The same tensor, with nothing left to broadcast.
    pub fn completed(&self, b: &mut Builder) -> Result<Self> {
        if !self.thin.contains(&true) {
            return Ok(self.clone());
        }
        let has_all =
            (0..self.rank()).all(|axis| self.sizes[axis] == ONE || self.layout.contains(&Some(axis)));
        let layout = if has_all { self.layout.clone() } else { (0..self.rank()).map(Some).collect() };
        let shape = Vec::from_iter(layout.iter().map(|axis| axis.map_or(ONE, |axis| self.sizes[axis])));
        let (x, shape) = (self.arranged(b, &layout, false)?, Size::vector(b, &shape)?);
        let value = if self.layout.is_empty() {
            b.op(Fill {}, &[shape, x])?
        } else {
            b.op(BroadcastTo {}, &[x, shape])?
        };
        Self::laid_out(value, layout, self.sizes.clone()).checked(b)
    }

    /// The program's tensor itself.
    pub fn whole(&self, b: &mut Builder) -> Result<Value> {
        self.completed(b)?.arranged(b, &Vec::from_iter((0..self.rank()).map(Some)), true)
    }

    /// A value that broadcasts against one with the layout `target`, which has all the axes of its own.
    pub fn arranged(&self, b: &mut Builder, target: &[Option<usize>], needs_rank: bool) -> Result<Value> {
        fn trimmed(layout: &[Option<usize>]) -> &[Option<usize>] {
            &layout[layout.iter().take_while(|axis| axis.is_none()).count()..]
        }
        let all = Vec::from_iter(target.iter().map(|axis| axis.filter(|_| self.layout.contains(axis))));
        let wanted = if needs_rank { &all } else { trimmed(&all) };
        if self.layout == wanted
            || self.layout.len() <= target.len() && !needs_rank && trimmed(&self.layout) == wanted
        {
            return Ok(self.value);
        }
        // A batch of one stays the first axis throughout, where passes look for it.
        let kept = usize::from([&self.layout[..], wanted].iter().all(|layout| layout.first() == Some(&None)));
        let units = |layout: &[Option<usize>]| {
            Vec::from_iter((0..).zip(layout).skip(kept).filter_map(|(at, axis)| axis.is_none().then_some(at)))
        };
        let (mut value, own) = (self.value, Vec::from_iter(self.layout.iter().flatten()));
        if !units(&self.layout).is_empty() {
            value = b.op(Squeeze { squeeze_dims: units(&self.layout) }, &[value])?;
        }
        let places = wanted.iter().flatten().filter_map(|axis| own.iter().position(|own| *own == axis));
        let order = Vec::from_iter((0..kept).chain(places.map(|place| kept + place)));
        if !order.is_sorted() {
            value = transpose(b, value, order)?;
        }
        for at in units(wanted) {
            let axis = b.integer(at);
            value = b.op(ExpandDims {}, &[value, axis])?;
        }
        Ok(value)
    }

    /// Applies `build`, which must work element by element and broadcast, to tensors of one shape. A scalar stands
    /// for any.
    pub fn combine(
        b: &mut Builder,
        views: &[&Self],
        build: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
    ) -> Result<Self> {
        let rank = views.iter().map(|view| view.rank()).max().unwrap_or(0);
        let tensors = Vec::from_iter(views.iter().filter(|view| view.rank() > 0));
        ensure!(tensors.iter().all(|view| view.rank() == rank), "the operands must have one rank");
        let mut sizes = Vec::new();
        for axis in 0..rank {
            let choices = tensors.iter().map(|view| (view.sizes[axis], view.thin[axis]));
            let best = choices.clone().min_by_key(|&(size, is_thin)| (size.known().is_none(), is_thin));
            let size = best.map_or(ONE, |(size, _)| size);
            ensure!(
                choices.clone().all(|(other, _)| other == size || other.known().is_none()),
                "the operands differ in the size of axis {axis}"
            );
            sizes.push(size);
        }
        let thin = (0..rank).map(|axis| tensors.iter().all(|view| view.thin[axis])).collect();
        let used = Vec::from_iter(
            (0..rank).map(Some).filter(|axis| views.iter().any(|view| view.layout.contains(axis))),
        );
        let fullest = views.iter().rev().filter(|view| used.iter().all(|axis| view.layout.contains(axis)));
        let layout =
            fullest.max_by_key(|view| view.layout.len()).map_or(used.clone(), |view| view.layout.clone());
        let operands =
            views.iter().map(|view| view.arranged(b, &layout, false)).collect::<Result<Vec<_>>>()?;
        Ok(Self { thin, ..Self::laid_out(build(b, &operands)?, layout, sizes) })
    }

    /// Has `build` reduce some axes of the value, given as a vector, and keep them with size one.
    pub fn reduced(
        &self,
        b: &mut Builder,
        axes: &[usize],
        build: impl FnOnce(&mut Builder, Value, Value) -> Result<Value>,
    ) -> Result<Self> {
        let complete = self.completed(b)?;
        let is_reduced = |&at: &usize| complete.layout[at].is_some_and(|axis| axes.contains(&axis));
        let own = axes_vector(b, (0..complete.layout.len()).filter(is_reduced))?;
        Ok(complete.with(build(b, complete.value, own)?).transposed(others(self.rank(), axes)))
    }
}

/// The axes that are not among `taken`.
pub fn others(rank: usize, taken: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !taken.contains(axis)).collect()
}
