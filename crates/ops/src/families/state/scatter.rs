//! Ops that change some elements of a tensor or a variable, in place where nothing else holds it.

use std::num::Wrapping;

use ir::{Attribute, Value};
use kernels::Isa;
use kernels::movement::View;
use runtime::{Frame, Kernel};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};
use tensor::{Bool, C64, C128, DType, Element, Result, Tensor, bail, dispatch, ensure, error};

use super::variables::{procedures, variable};
use crate::families::repeat::Fill;
use crate::families::slice::{StridedSlice, op_with_masks};
use crate::framework::layout::{self, Strides, strides_of};
use crate::framework::operand::{integers, zero};
use crate::{AttributeValue, Bind, Builder, Declaration, Fact, Primitive, Values};

/// Declares an enum that is an attribute, spelled as the name of its variant.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name { $($(#[$variant_doc])* $variant),* }

        impl AttributeValue for $name {
            fn read(attribute: &Attribute) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|choice| choice.write() == *attribute)
            }

            fn write(&self) -> Attribute {
                Attribute::string(format!("{self:?}"))
            }
        }
    };
}

choices! {
    /// What an element becomes, given its update. Updates of one element are applied in order.
    Combine { Update, Add, Sub, Mul, Div, Min, Max }
}

choices! {
    Indexing {
        /// Each index picks a row, and one scalar may update them all.
        Rows,
        /// As `Rows`, from a vector in which no index may be repeated.
        DistinctRows,
        /// The last axis of the indices holds a prefix of coordinates. A vector of indices picks rows.
        Prefixes,
        /// As `Prefixes`, where those out of range are skipped.
        ValidPrefixes,
    }
}

impl Indexing {
    fn of_policy(policy: &str) -> Result<Self> {
        match policy {
            "" | "DEFAULT" | "ERROR" => Ok(Self::Prefixes),
            "IGNORE" => Ok(Self::ValidPrefixes),
            other => bail!("bad_indices_policy must be DEFAULT, ERROR or IGNORE, got {other:?}"),
        }
    }
}

/// Combines a run of elements with their updates.
type CombineRun = fn(&mut [u8], &[u8]);

fn each<T: Element>(target: &mut [u8], updates: &[u8], combine: impl Fn(T, T) -> T) {
    let pairs = bytemuck::cast_slice_mut(target).iter_mut().zip(bytemuck::cast_slice(updates));
    pairs.for_each(|(element, &update)| *element = combine(*element, update));
}

impl Combine {
    fn for_type(self, dtype: DType) -> Result<CombineRun> {
        macro_rules! run {
            ($type:ty, $combine:expr) => {
                Some((|target, updates| each::<$type>(target, updates, $combine)) as CombineRun)
            };
        }
        macro_rules! arithmetic {
            ($operator:tt) => {
                dispatch!(dtype, integers, T => run!(T, |a, b| (Wrapping(a) $operator Wrapping(b)).0),
                    _ => dispatch!(dtype, [tensor::f16, tensor::bf16, f32, f64, C64, C128],
                        T => run!(T, |a, b| a $operator b), _ => None))
            };
        }
        let run = match (self, dtype) {
            (Self::Update, _) | (Self::Add, DType::String) => Some(<[u8]>::copy_from_slice as CombineRun),
            (Self::Add, DType::Bool) => run!(Bool, |a, b| (a.get() || b.get()).into()),
            (Self::Sub, DType::Bool) => run!(Bool, |a, b| (a != b).into()),
            (Self::Add, _) => arithmetic!(+),
            (Self::Sub, _) => arithmetic!(-),
            (Self::Mul, _) => arithmetic!(*),
            (Self::Div, _) => arithmetic!(/),
            (Self::Min, _) => {
                dispatch!(dtype, reals, T => run!(T, |a, b| if b < a { b } else { a }), _ => None)
            }
            (Self::Max, _) => {
                dispatch!(dtype, reals, T => run!(T, |a, b| if b > a { b } else { a }), _ => None)
            }
        };
        run.ok_or_else(|| error!(Unimplemented, "{self:?} cannot scatter {dtype}"))
    }
}

/// Where each run of updates goes, counted in runs. `None` skips it.
type Places = SmallVec<[Option<usize>; 8]>;

/// The places of the updates, and the number of elements in a run.
fn locate(
    indexing: Indexing,
    shape: &[usize],
    indices: &Tensor,
    updates: &Tensor,
) -> Result<(Places, usize)> {
    let by_rows = matches!(indexing, Indexing::Rows | Indexing::DistinctRows);
    let (outer, depth) = match indices.shape().split_last() {
        Some((&depth, outer)) if !by_rows && !outer.is_empty() => (outer, depth),
        _ => (indices.shape(), 1),
    };
    let takes_rank =
        if indexing == Indexing::DistinctRows { outer.len() == 1 } else { by_rows || !outer.is_empty() };
    ensure!(
        takes_rank && (1..=shape.len()).contains(&depth),
        "indices of shape {:?} cannot index shape {shape:?}",
        indices.shape()
    );
    let expected = tensor::Shape::from_iter(outer.iter().chain(&shape[depth..]).copied());
    ensure!(
        *updates.shape() == *expected || by_rows && updates.rank() == 0,
        "updates must have shape {expected:?} for indices of shape {:?} into shape {shape:?}, got {:?}",
        indices.shape(),
        updates.shape()
    );
    let indices = integers(indices)?;
    let places = indices.chunks_exact(depth).enumerate().map(|(row, index)| {
        let place = index.iter().zip(shape).try_fold(0, |flat, (&index, &size)| {
            usize::try_from(index).ok().filter(|&index| index < size).map(|index| flat * size + index)
        });
        let is_valid = place.is_some() || indexing == Indexing::ValidPrefixes;
        ensure!(is_valid, "indices[{row}] = {index:?} is not within shape {shape:?}");
        Ok(place)
    });
    let places: Places = places.collect::<Result<_>>()?;
    if indexing == Indexing::DistinctRows {
        let mut sorted = indices;
        sorted.sort_unstable();
        if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            bail!(Unimplemented, "index {} is repeated; sum the gradients of each row first", pair[0]);
        }
    }
    Ok((places, shape[depth..].iter().product()))
}

/// Makes `target` writable, and returns `updates` in a form whose elements can be moved into it.
fn prepare(target: &mut Tensor, updates: &Tensor) -> Result<Tensor> {
    let (held, given) = (target.dtype(), updates.dtype());
    ensure!(held == given, "a tensor of {held} cannot be updated with {given}");
    if held.is_plain() {
        if !target.is_writable() {
            *target = target.duplicate()?;
        }
        return Ok(updates.clone());
    }
    let mut both = Tensor::with_common_payload(&[target, updates])?;
    *target = both[0].duplicate()?;
    Ok(both.remove(1))
}

/// Applies the frame's inputs 1 and 2, which are indices and updates. If it fails, no element has changed.
fn scatter(
    frame: &Frame,
    target: &mut Tensor,
    combine: Combine,
    run: CombineRun,
    by: Indexing,
) -> Result<()> {
    let (places, width) = locate(by, target.shape(), frame.input(1), frame.input(2))?;
    if combine == Combine::Add && target.dtype() == DType::String {
        return append_strings(target, &places, width, frame.input(2));
    }
    let updates = prepare(target, frame.input(2))?;
    let size = updates.dtype().size();
    let is_zero = |element: &[u8]| element.iter().all(|&byte| byte == 0);
    let divides = combine == Combine::Div && updates.dtype().is_integer();
    ensure!(!(divides && updates.bytes().chunks_exact(size).any(is_zero)), "updates must not contain 0");
    let (target, width) = (target.bytes_mut(), width * size);
    for (row, place) in places.into_iter().enumerate() {
        let Some(place) = place else { continue };
        let target = &mut target[place * width..][..width];
        if updates.rank() == 0 {
            target.chunks_exact_mut(size).for_each(|element| run(element, updates.bytes()));
        } else {
            run(target, &updates.bytes()[row * width..][..width]);
        }
    }
    Ok(())
}

/// Adding strings joins them.
fn append_strings(target: &mut Tensor, places: &Places, width: usize, updates: &Tensor) -> Result<()> {
    let mut joined = Vec::from_iter(target.strings()?.map(<[u8]>::to_vec));
    for (at, update) in updates.strings()?.enumerate() {
        if let Some(&Some(place)) = places.get(at / width.max(1)) {
            joined
                .get_mut(place * width + at % width.max(1))
                .into_iter()
                .for_each(|text| text.extend(update));
        }
    }
    *target = Tensor::from_strings(target.shape(), joined)?;
    Ok(())
}

fn check_index_type(dtype: DType) -> Result<()> {
    ensure!(matches!(dtype, DType::I16 | DType::I32 | DType::I64), "indices cannot be {dtype}");
    Ok(())
}

op! {
    primitive ff.Scatter(tensor: T, indices: Tindices, updates: T) -> (output: T);
    attrs {
        combine: Combine,
        indexing: Indexing,
        /// Whether a vector of indices is refused, unless it is empty.
        needs_matrix: bool,
    }
}

impl Primitive for Scatter {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        check_index_type(cx.operand_types[1])?;
        let run = self.combine.for_type(cx.operand_types[2])?;
        Ok(Kernel::new(move |frame| {
            let (mut target, indices) = (frame.take(0), frame.input(1));
            let is_idle = indices.is_empty() && frame.input(2).is_empty() && target.rank() > 0;
            if !is_idle {
                let is_valid = indices.rank() > 1 || !self.needs_matrix;
                ensure!(is_valid, "indices must have rank 2 or more, got shape {:?}", indices.shape());
                scatter(frame, &mut target, self.combine, run, self.indexing)?;
            }
            frame.finish(target)
        }))
    }
}

op! {
    primitive ff.ScatterVariable(resource: resource, indices: Tindices, updates: T) -> ();
    attrs { combine: Combine, indexing: Indexing }
    effects: Write;
}

impl Primitive for ScatterVariable {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        check_index_type(cx.operand_types[1])?;
        let run = self.combine.for_type(cx.operand_types[2])?;
        Ok(Kernel::new(move |frame| {
            variable(frame)?.update(|target| scatter(frame, target, self.combine, run, self.indexing))
        }))
    }
}

/// Broadcasts the frame's input 4 over the slice that its inputs 1 to 3 describe.
fn assign_slice(frame: &Frame, isa: Isa, slice: &StridedSlice, target: &mut Tensor) -> Result<()> {
    let (shape, offset, strides) = slice.view(frame, target.shape())?;
    if shape.contains(&0) {
        return Ok(());
    }
    let value = prepare(target, frame.input(4))?;
    let mut from = Strides::from_elem(0, shape.len());
    let mut axes = shape.iter().zip(&mut from).rev();
    for (&size, stride) in value.shape().iter().zip(strides_of(value.shape())).rev() {
        match axes.next() {
            Some((&wanted, step)) if wanted == size => *step = stride,
            _ => ensure!(
                size == 1,
                "shape {:?} cannot be assigned to a slice of shape {shape:?}",
                value.shape()
            ),
        }
    }
    let (from, to) = (View { offset: 0, strides: &from }, View { offset, strides: &strides });
    layout::copy(frame, isa, &shape, &value, from, target, to);
    Ok(())
}

macro_rules! slice_update {
    ($behavior:ident $dialect:ident . $name:ident($first:ident: $type:tt) -> $outputs:tt, $effects:ident) => {
        op_with_masks!([
            $behavior $dialect.$name($first: $type, begin: Index, end: Index, strides: Index, value: T) -> $outputs
        ] effects: $effects;);
    };
}

slice_update!(primitive tf.TensorStridedSliceUpdate(input: T) -> (output: T), Pure);
slice_update!(primitive tf.ResourceStridedSliceAssign(reference: resource) -> (), Write);
slice_update!(composite tf.StridedSliceAssign(reference: (ref T)) -> (output_ref: (ref T)), Write);

impl Primitive for TensorStridedSliceUpdate {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        let slice = StridedSlice::read(&self.write())?;
        Ok(Kernel::new(move |frame| {
            let mut target = frame.take(0);
            assign_slice(frame, isa, &slice, &mut target)?;
            frame.finish(target)
        }))
    }
}

impl Primitive for ResourceStridedSliceAssign {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        let slice = StridedSlice::read(&self.write())?;
        Ok(Kernel::new(move |frame| {
            variable(frame)?.update(|target| assign_slice(frame, isa, &slice, target))
        }))
    }
}

impl crate::Composite for StridedSliceAssign {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        b.build(&ResourceStridedSliceAssign::DEF, &self.write(), operands)?;
        Ok(smallvec![operands[0]])
    }
}

/// Declares, for each way to combine, the ops that update rows of a resource and of a reference.
macro_rules! row_updates {
    ($($combine:ident: $resource:ident, $reference:ident;)*) => {procedures! {$(
        $resource(resource: resource, indices: Tindices, updates: dtype) -> () Write = |_, b| {
            let scatter = ScatterVariable { combine: Combine::$combine, indexing: Indexing::Rows };
            b.op_results(scatter, &[resource, indices, updates])
        };
        $reference(reference: (ref T), indices: Tindices, updates: T) -> (output_ref: (ref T)) Write
            hints { use_locking }
            = |_, b| b.op_results($resource {}, &[reference, indices, updates]).and(Ok(smallvec![reference]));
    )*}};
}

row_updates! {
    Update: ResourceScatterUpdate, ScatterUpdate;
    Add: ResourceScatterAdd, ScatterAdd;
    Sub: ResourceScatterSub, ScatterSub;
    Mul: ResourceScatterMul, ScatterMul;
    Div: ResourceScatterDiv, ScatterDiv;
    Min: ResourceScatterMin, ScatterMin;
    Max: ResourceScatterMax, ScatterMax;
}

/// As `row_updates!` for prefixes of coordinates, and with an op on tensors.
macro_rules! prefix_updates {
    ($($combine:ident: $resource:ident, $reference:ident, $pure:ident;)*) => {procedures! {$(
        $resource(resource: resource, indices: Tindices, updates: T) -> () Write
            attrs { bad_indices_policy: String = String::new() } hints { use_locking } = |op, b| {
            let (combine, indexing) = (Combine::$combine, Indexing::of_policy(&op.bad_indices_policy)?);
            b.op_results(ScatterVariable { combine, indexing }, &[resource, indices, updates])
        };
        $reference(reference: (ref T), indices: Tindices, updates: T) -> (output_ref: (ref T)) Write
            attrs { bad_indices_policy: String = String::new() } hints { use_locking } = |op, b| {
            b.build(&$resource::DEF, &op.write(), &[reference, indices, updates])?;
            Ok(smallvec![reference])
        };
        $pure(tensor: T, indices: Tindices, updates: T) -> (output: T) Pure
            attrs { bad_indices_policy: String = String::new() } = |op, b| {
            let (combine, indexing) = (Combine::$combine, Indexing::of_policy(&op.bad_indices_policy)?);
            b.op_results(Scatter { combine, indexing, needs_matrix: true }, &[tensor, indices, updates])
        };
    )*}};
}

prefix_updates! {
    Update: ResourceScatterNdUpdate, ScatterNdUpdate, TensorScatterUpdate;
    Add: ResourceScatterNdAdd, ScatterNdAdd, TensorScatterAdd;
    Sub: ResourceScatterNdSub, ScatterNdSub, TensorScatterSub;
    Min: ResourceScatterNdMin, ScatterNdMin, TensorScatterMin;
    Max: ResourceScatterNdMax, ScatterNdMax, TensorScatterMax;
}

procedures! {
    ScatterNdNonAliasingAdd(input: T, indices: Tindices, updates: T) -> (output: T) Pure
        attrs { bad_indices_policy: String = String::new() } = |op, b| {
        let (combine, indexing) = (Combine::Add, Indexing::of_policy(&op.bad_indices_policy)?);
        b.op_results(Scatter { combine, indexing, needs_matrix: false }, &[input, indices, updates])
    };
    ScatterNd(indices: Tindices, updates: T, shape: Tindices) -> (output: T) Pure
        attrs { bad_indices_policy: String = String::new() } = |op, b| {
        let zero = b.constant(zero(b.dtype(updates))?);
        let zeros = b.op(Fill {}, &[shape, zero])?;
        b.build(&TensorScatterAdd::DEF, &op.write(), &[zeros, indices, updates])
    };
}

family! {
    Scatter, ScatterVariable, TensorStridedSliceUpdate, ResourceStridedSliceAssign, StridedSliceAssign,
    ResourceScatterUpdate, ResourceScatterAdd, ResourceScatterSub, ResourceScatterMul, ResourceScatterDiv,
    ResourceScatterMin, ResourceScatterMax, ScatterUpdate, ScatterAdd, ScatterSub, ScatterMul, ScatterDiv,
    ScatterMin, ScatterMax, ResourceScatterNdUpdate, ResourceScatterNdAdd, ResourceScatterNdSub,
    ResourceScatterNdMin, ResourceScatterNdMax, ScatterNdUpdate, ScatterNdAdd, ScatterNdSub, ScatterNdMin,
    ScatterNdMax, TensorScatterUpdate, TensorScatterAdd, TensorScatterSub, TensorScatterMin, TensorScatterMax,
    ScatterNdNonAliasingAdd, ScatterNd,
}
