//! Ops that take the last axis of a tensor as a set, or as a sequence.

use std::ops::Range;

use ir::Value;
use runtime::{Frame, Kernel};
use tensor::{DType, Error, Result, Shape, Tensor, bail, ensure, error};

use super::view::{Sparse, index_rows, position_in, set_sparse, shape_tensor};
use crate::families::rows::{as_size, dim, kernel, merged, take_rows, zeros};
use crate::families::search::{Key, keys_of};
use crate::framework::layout::join;
use crate::framework::operand::Integers;
use crate::{Bind, Builder, Composite, Dim, Extent, Fact, Primitive, Values};

/// The rows along the last axis of a tensor that have any values.
struct Rows<'a> {
    values: &'a Tensor,
    /// Without the last axis.
    shape: Shape,
    /// The flat position of each row in `shape`, and its values.
    rows: Vec<(usize, Range<usize>)>,
}

impl<'a> Rows<'a> {
    fn dense(values: &'a Tensor) -> Result<Self> {
        let Some((&width, shape @ [_, ..])) = values.shape().split_last() else {
            bail!("sets must have rank 2 or more, got shape {:?}", values.shape());
        };
        let rows = (0..values.len() / width.max(1)).map(|row| (row, row * width..(row + 1) * width));
        Ok(Self { values, shape: shape.into(), rows: rows.collect() })
    }

    fn sparse(frame: &'a Frame, first: usize, validate: bool) -> Result<Self> {
        let sparse = Sparse::read(frame, first)?.with_rank(2)?;
        if validate {
            sparse.check_order()?;
        }
        Self::within(&sparse, &sparse.dims()?[..sparse.rank() - 1])
    }

    /// TensorFlow calls a row outside `shape` an internal error.
    fn within(sparse: &Sparse<'a>, shape: &[usize]) -> Result<Self> {
        let sizes: Integers = shape.iter().map(|&size| size as i64).collect();
        let internal = |cause: Error| error!(Internal, "{}", cause.message());
        let row = |entries: Range<usize>| {
            Ok((position_in(sparse.index(entries.start), &sizes).map_err(internal)?, entries))
        };
        Ok(Self {
            values: sparse.values,
            shape: shape.into(),
            rows: sparse.groups(shape.len()).map(row).collect::<Result<_>>()?,
        })
    }

    /// Each position at which either has a row, and the values of both. Those of `other` count on from ours.
    fn paired(&self, other: &Self) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
        let steps = merged([self.rows.len(), other.rows.len()], |a, b| self.rows[a].0.cmp(&other.rows[b].0));
        steps.map(|[a, b]| {
            let (ours, first) = a.map(|a| self.rows[a].clone()).unwrap_or_default();
            let (theirs, second) = b.map(|b| other.rows[b].clone()).unwrap_or_default();
            (ours.max(theirs), first, second.start + self.values.len()..second.end + self.values.len())
        })
    }
}

/// Leaves in `set` the positions of the distinct keys among `values`, in the order of the keys.
fn distinct(keys: &[Key], values: Range<usize>, set: &mut Vec<usize>) {
    set.clear();
    set.extend(values);
    set.sort_unstable_by_key(|&at| keys[at]);
    set.dedup_by_key(|at| keys[*at]);
}

op! {
    /// Each operand is one dense tensor or the three of a sparse one, and the dense come first.
    primitive ff.SetOperation(sets: [Types]) -> (indices: int64, values: T, shape: int64);
    attrs { operation: String, validate: bool, T: DType }
}

impl Primitive for SetOperation {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let last = operands.last()?;
        let rank = if operands.len() == 2 { last.rank().map_or(Dim::UNKNOWN, Dim::of) } else { dim(last, 0) };
        set_sparse(results, Dim::UNKNOWN, rank)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let keeps: fn(bool, bool) -> bool = match &*self.operation.to_lowercase() {
            "a-b" => |_, in_b| !in_b,
            "b-a" => |in_a, _| !in_a,
            "intersection" => |in_a, in_b| in_a && in_b,
            "union" => |_, _| true,
            other => bail!("set_operation must be a-b, b-a, intersection or union, got {other:?}"),
        };
        ensure!(matches!(cx.operand_types.len(), 2 | 4 | 6), "the operands are not two sets");
        kernel(move |frame| {
            let (a, b) = match frame.input_count() {
                2 => (Rows::dense(frame.input(0))?, Rows::dense(frame.input(1))?),
                4 => (Rows::dense(frame.input(0))?, Rows::sparse(frame, 1, self.validate)?),
                _ => (Rows::sparse(frame, 0, self.validate)?, Rows::sparse(frame, 3, self.validate)?),
            };
            ensure!(
                a.shape == b.shape,
                "the sets must agree in all axes but the last, got {:?} and {:?}",
                a.shape,
                b.shape
            );
            let values = join(frame, &[a.values, b.values], 0, &[a.values.len() + b.values.len()])?;
            let keys = keys_of(&[&values])?;

            let [mut first, mut second, mut chosen] = [(); 3].map(|()| Vec::new());
            let (mut places, mut width) = (Vec::new(), 0);
            for (position, ours, theirs) in a.paired(&b) {
                distinct(&keys, ours, &mut first);
                distinct(&keys, theirs, &mut second);
                let steps = merged([first.len(), second.len()], |i, j| keys[first[i]].cmp(&keys[second[j]]));
                let kept = steps.filter(|[i, j]| keeps(i.is_some(), j.is_some()));
                chosen.extend(kept.filter_map(|[i, j]| i.map(|i| first[i]).or(j.map(|j| second[j]))));
                let size = chosen.len() - places.len();
                places.extend((0..size).map(|column| (position, column)));
                width = width.max(size);
            }
            let indices = index_rows(frame, places.len(), a.shape.len() + 1, |entry, index| {
                let (mut position, column) = places[entry];
                index[a.shape.len()] = column as i64;
                for (coordinate, &size) in index.iter_mut().zip(&a.shape).rev() {
                    (*coordinate, position) = ((position % size) as i64, position / size);
                }
            })?;
            Ok([
                indices,
                take_rows(frame, &values, &chosen)?,
                shape_tensor(frame, &[&a.shape[..], &[width]].concat())?,
            ])
        })
    }
}

macro_rules! set_operations {
    ($($name:ident($($inputs:tt)*);)*) => {$(
        op! {
            composite tf.$name($($inputs)*) -> (result_indices: int64, result_values: T, result_shape: int64);
            attrs { set_operation: String, validate_indices: bool = true }
        }

        impl Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let dtype = b.dtype(operands[operands.len() - 2]);
                let operation = self.set_operation.clone();
                b.op_results(SetOperation { operation, validate: self.validate_indices, T: dtype }, operands)
            }
        }
    )*};
}

set_operations! {
    DenseToDenseSetOperation(set1: T, set2: T);
    DenseToSparseSetOperation(set1: T, set2_indices: int64, set2_values: T, set2_shape: int64);
    SparseToSparseSetOperation(
        set1_indices: int64, set1_values: T, set1_shape: int64,
        set2_indices: int64, set2_values: T, set2_shape: int64,
    );
}

op! {
    primitive tf.SetSize(set_indices: int64, set_values: T, set_shape: int64) -> (size: int32);
    attrs { validate_indices: bool = true }
}

impl Primitive for SetSize {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[2].elements()?.split_last()?.1.iter().copied().map(as_size))
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let sets = Rows::sparse(frame, 0, self.validate_indices)?;
            let (keys, mut set) = (keys_of(&[sets.values])?, Vec::new());
            let mut out = zeros(frame, DType::I32, &sets.shape)?;
            let sizes = out.values_mut::<i32>()?;
            for (position, values) in sets.rows {
                distinct(&keys, values, &mut set);
                sizes[position] = set.len() as i32;
            }
            Ok([out])
        })
    }
}

op! {
    /// Levenshtein's distance, which `normalize` divides by the length of the truth.
    primitive tf.EditDistance(
        hypothesis_indices: int64, hypothesis_values: T, hypothesis_shape: int64,
        truth_indices: int64, truth_values: T, truth_shape: int64,
    ) -> (output: float32);
    attrs { normalize: bool = true }
}

fn edit_distance(a: &[Key], b: &[Key], costs: &mut Vec<usize>) -> usize {
    costs.clear();
    costs.extend(0..=b.len());
    for (done, from) in a.iter().enumerate() {
        let mut diagonal = std::mem::replace(&mut costs[0], done + 1);
        for (at, to) in b.iter().enumerate() {
            let cost = (diagonal + usize::from(from != to)).min(costs[at].min(costs[at + 1]) + 1);
            diagonal = std::mem::replace(&mut costs[at + 1], cost);
        }
    }
    costs[b.len()]
}

impl Primitive for EditDistance {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(operands[5].count()?.checked_sub(1)?)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let (hypothesis, truth) = (Sparse::read(frame, 0)?, Sparse::read(frame, 3)?.with_rank(2)?);
            let (ours, theirs) = (hypothesis.dims()?, truth.dims()?);
            ensure!(ours.len() == theirs.len(), "the shapes {ours:?} and {theirs:?} must have one rank");
            let shape: Shape = (0..ours.len() - 1).map(|axis| ours[axis].max(theirs[axis])).collect();
            ensure!(!shape.contains(&0), "the shapes {ours:?} and {theirs:?} have no sequences");
            let mut out = zeros(frame, DType::F32, &shape)?;
            let (distances, mut costs) = (out.values_mut::<f32>()?, Vec::new());
            let keys = keys_of(&[hypothesis.values, truth.values])?;
            let (hypothesis, truth) = (Rows::within(&hypothesis, &shape)?, Rows::within(&truth, &shape)?);
            for (position, guessed, actual) in hypothesis.paired(&truth) {
                let divisor = if self.normalize { actual.len() } else { 1 };
                distances[position] =
                    edit_distance(&keys[guessed], &keys[actual], &mut costs) as f32 / divisor as f32;
            }
            Ok([out])
        })
    }
}
