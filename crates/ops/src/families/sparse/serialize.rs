//! Sparse tensors as three elements of a string or variant tensor.

use std::sync::Arc;

use formats::proto::TensorProto;
use ir::Value;
use runtime::Kernel;
use tensor::{DType, Object, Result, Shape, StringsBuilder, Tensor, bail, element_count, ensure, error};

use super::view::{Sparse, index_rows, set_sparse, shape_tensor};
use crate::families::rows::{kernel, stated};
use crate::framework::layout::join;
use crate::framework::operand::require_rank;
use crate::{Bind, Builder, Composite, Dim, Extent, Fact, Primitive, Values};

/// A tensor whose elements are the tensors that `part` gives for each position.
fn pack(dtype: DType, shape: &[usize], part: &mut dyn FnMut(usize) -> Result<Tensor>) -> Result<Tensor> {
    /// Each element takes about two hundred bytes, however few entries it has.
    const MAX_PARTS: usize = 3 << 22;
    let count = element_count(shape)?;
    ensure!(
        count <= MAX_PARTS,
        ResourceExhausted,
        "{} sparse tensors are over the limit of {}",
        count / 3,
        MAX_PARTS / 3
    );
    if dtype == DType::Variant {
        let objects = (0..count).map(|at| Ok(Some(Arc::new(part(at)?) as Object)));
        return Tensor::from_objects(dtype, shape, objects.collect::<Result<_>>()?);
    }
    ensure!(dtype == DType::String, "out_type must be string or variant, got {dtype}");
    let mut strings = StringsBuilder::default();
    for at in 0..count {
        strings.push(&TensorProto::serialize(&part(at)?)?);
        strings.check_size()?;
    }
    strings.finish(shape)
}

fn unpack(packed: &Tensor) -> Result<Vec<Tensor>> {
    if packed.dtype() == DType::String {
        return packed.strings()?.map(TensorProto::parse).collect();
    }
    let tensors = packed.objects()?.map(|object| object?.downcast_ref::<Tensor>().cloned());
    tensors
        .collect::<Option<_>>()
        .ok_or_else(|| error!(InvalidArgument, "an element is no part of a sparse tensor"))
}

op! {
    primitive tf.SerializeSparse(sparse_indices: int64, sparse_values: T, sparse_shape: int64)
        -> (serialized_sparse: out_type);
    attrs { out_type: DType = DType::String }
}

impl Primitive for SerializeSparse {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([Dim::of(3)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        const PARTS: [(usize, &str); 3] = [(2, "sparse_indices"), (1, "sparse_values"), (1, "sparse_shape")];
        kernel(move |frame| {
            Ok([pack(self.out_type, &[3], &mut |at| {
                require_rank(frame.input(at), PARTS[at].0, PARTS[at].1).cloned()
            })?])
        })
    }
}

op! {
    /// Serializes each slice along the first axis.
    primitive tf.SerializeManySparse(sparse_indices: int64, sparse_values: T, sparse_shape: int64)
        -> (serialized_sparse: out_type);
    attrs { out_type: DType = DType::String }
}

impl Primitive for SerializeManySparse {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape([stated(operands[2]), Dim::of(3)])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let sparse = Sparse::read(frame, 0)?.with_rank(2)?;
            let (dims, rows) = (sparse.dims()?, Vec::from_iter(sparse.column(0)));
            sparse.check_order()?;
            Ok([pack(self.out_type, &[dims[0], 3], &mut |at| {
                let [first, end] =
                    [at / 3, at / 3 + 1].map(|row| rows.partition_point(|&other| other < row as i64));
                match at % 3 {
                    0 => index_rows(frame, end - first, dims.len() - 1, |entry, index| {
                        index.copy_from_slice(&sparse.index(first + entry)[1..]);
                    }),
                    1 => sparse.values.clone().subrange(first, &[end - first]),
                    _ => shape_tensor(frame, &dims[1..]),
                }
            })?])
        })
    }
}

op! {
    /// Stacks the tensors, in a shape that holds each of them.
    primitive tf.DeserializeSparse(serialized_sparse: Tserialized)
        -> (sparse_indices: int64, sparse_values: dtype, sparse_shape: int64);
    attrs { dtype: DType }
}

impl Primitive for DeserializeSparse {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        set_sparse(results, Dim::UNKNOWN, Dim::UNKNOWN)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        kernel(move |frame| {
            let packed = frame.input(0);
            let Some((3, outer)) = packed.shape().split_last().filter(|_| !packed.is_empty()) else {
                bail!(
                    "serialized_sparse must have one or more rows of 3 elements, got shape {:?}",
                    packed.shape()
                );
            };
            let parts = unpack(packed)?;
            let mut all: Vec<Sparse> = Vec::new();
            for [indices, values, shape] in parts.as_chunks().0 {
                let (needed, got) =
                    ([DType::I64, self.dtype, DType::I64], [indices, values, shape].map(Tensor::dtype));
                ensure!(got == needed, "the parts of a tensor must have types {needed:?}, got {got:?}");
                all.push(Sparse::new(indices, values, shape)?);
                ensure!(
                    shape.len() == all[0].rank(),
                    "the tensors must have one rank, got {} and {}",
                    all[0].rank(),
                    shape.len()
                );
            }
            if outer.is_empty() {
                return Ok(parts.clone());
            }

            let mut shape: Shape = outer.iter().copied().chain(all[0].dims()?).collect();
            let mut coordinates = Vec::new();
            for (number, sparse) in all.iter().enumerate() {
                shape[outer.len()..]
                    .iter_mut()
                    .zip(sparse.dims()?)
                    .for_each(|(size, needed)| *size = needed.max(*size));
                let coordinate =
                    |axis: usize| (number / outer[axis + 1..].iter().product::<usize>() % outer[axis]) as i64;
                for entry in 0..sparse.count() {
                    coordinates.extend((0..outer.len()).map(coordinate));
                    coordinates.extend_from_slice(sparse.index(entry));
                }
            }
            let (count, values) =
                (coordinates.len() / shape.len(), Vec::from_iter(all.iter().map(|sparse| sparse.values)));
            let indices = Tensor::new(&[count, shape.len()], &coordinates)?;
            Ok(vec![indices, join(frame, &values, 0, &[count])?, shape_tensor(frame, &shape)?])
        })
    }
}

op! {
    composite tf.DeserializeManySparse(serialized_sparse: string)
        -> (sparse_indices: int64, sparse_values: dtype, sparse_shape: int64);
    attrs { dtype: DType }
}

impl Composite for DeserializeManySparse {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        b.op_results(DeserializeSparse { dtype: self.dtype }, operands)
    }
}
