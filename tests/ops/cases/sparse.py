"""Sparse tensors and sets."""

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, i64, op, refused, strings


def sparse(draw, *shape, dtype=np.float32, shuffled=False):
    """The indices, values and shape of a tensor that is about half full."""
    indices = i64(np.argwhere(draw(*shape) > 0))
    return draw.rng.permutation(indices) if shuffled else indices, draw(len(indices), dtype=dtype), i64(shape)


def named(prefix, parts):
    return dict(zip((f"{prefix}indices", f"{prefix}values", f"{prefix}shape"), parts, strict=True))


def filling(draw):
    def to_dense(indices, values, shape, default, **attributes):
        return op(
            "SparseToDense",
            sparse_indices=indices,
            output_shape=shape,
            sparse_values=values,
            default_value=default,
            **attributes,
        )

    def fill(indices, values, shape, default):
        return op(
            "SparseFillEmptyRows", indices=indices, values=values, dense_shape=shape, default_value=default
        )

    for default in (f32(7), strings(b""), strings(b"none"), np.array(True)):
        yield to_dense(*sparse(draw, 2, 3, 2, dtype=default.dtype), default)
        yield fill(*sparse(draw, 6, 2, dtype=default.dtype, shuffled=True), default)
    yield to_dense(i32([3, 1, 3]), draw(3), i32([5]), f32(0), validate_indices=False)
    yield to_dense(i32([1, 3]), f32(2), i32([5]), f32(0))
    yield to_dense(i32(1), f32(2), i32([3]), f32(-1))
    for indices, shape in (
        ([1, 1], [3]),
        ([2, 1], [3]),
        ([0, 3], [3]),
        ([-1, 0], [3]),
        ([0], [3]),
        ([0, 1], [3, 3]),
        ([0, 1], [-3]),
    ):
        yield refused(to_dense(i64(indices), draw(2), i64(shape), f32(0)))
    yield refused(to_dense(i64([0]), draw(1), i64([2]), f32([0])))

    yield fill(i64([[0, 1], [1, 0]]), draw(2), i64([2, 2]), f32(0))
    for rows in (0, 2):
        yield fill(i64([]).reshape(0, 3), draw(0), i64([rows, 2, 2]), f32(1))
    for indices, shape in (
        ([[2, 0]], [2, 2]),
        ([[-1, 0]], [2, 2]),
        ([[0, 0]], [0, 2]),
        ([0], [2]),
        ([[0], [1]], [2]),
    ):
        yield refused(fill(i64(indices), draw(1), i64(shape), f32(0)))
    yield op(
        "RaggedFillEmptyRows", value_rowids=i64([1, 1, 3]), values=draw(3), nrows=i64(5), default_value=f32(9)
    )
    yield refused(
        op("RaggedFillEmptyRows", value_rowids=i64([5]), values=draw(1), nrows=i64(5), default_value=f32(9))
    )
    for name in ("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad"):
        yield op(name, reverse_index_map=i64([3, 1]), grad_values=draw(5))
        yield refused(op(name, reverse_index_map=i64([5]), grad_values=draw(5)))


def rearranging(draw):
    indices, _, shape = sparse(draw, 2, 3, 4)
    for target in ([2, 3, 4], [2, -1, 4], [6, 4], [-1], [2, 1, -1, 2]):
        yield op("SparseReshape", input_indices=indices, input_shape=shape, new_shape=i64(target))
    for target in ([5, -1], [-1, -1], [25], [0, -1], [-2, -12], [[24]]):
        yield refused(op("SparseReshape", input_indices=indices, input_shape=shape, new_shape=i64(target)))
    for shuffled in (False, True):
        yield op("SparseReorder", **named("input_", sparse(draw, 3, 2, 3, dtype=object, shuffled=shuffled)))
    yield refused(op("SparseReorder", **named("input_", (indices, draw(1), shape))))

    def concat(axis, *parts):
        indices, values, shapes = map(list, zip(*parts, strict=True))
        return op("SparseConcat", indices=indices, values=values, shapes=shapes, concat_dim=axis)

    yield concat(0, sparse(draw, 2, 3), sparse(draw, 0, 3), sparse(draw, 3, 3))
    yield concat(-1, sparse(draw, 3, 2, dtype=object), sparse(draw, 3, 4, dtype=object))
    yield refused(concat(0, sparse(draw, 2, 3), sparse(draw, 2, 4)))
    yield refused(concat(2, sparse(draw, 2, 3), sparse(draw, 2, 3)))

    x = named("", sparse(draw, 4, 7))
    for start, size in (([1, 2], [2, 3]), ([2, 5], [9, 9]), ([4, 0], [1, 7])):
        yield op("SparseSlice", **x, start=i64(start), size=i64(size))
    yield refused(op("SparseSlice", **x, start=i64([0]), size=i64([1, 1])))
    yield refused(op("SparseSlice", **x, start=i64([0, 0]), size=i64([-1, 1])))
    whole = i64([[0, 0], [1, 1], [1, 2], [2, 0]])
    yield op(
        "SparseSliceGrad",
        backprop_val_grad=draw(2),
        input_indices=whole,
        input_start=i64([1, 1]),
        output_indices=whole[1:3] - 1,
    )
    for axis, parts in ((0, 1), (0, 4), (-1, 3)):
        yield op("SparseSplit", split_dim=i64(axis), **x, num_split=parts)
    for axis, parts in ((2, 1), (0, 5)):
        yield refused(op("SparseSplit", split_dim=i64(axis), **x, num_split=parts))


def arithmetic(draw):
    for dtype, threshold in ((np.float32, f32(1)), (np.int32, i32(0)), (np.complex64, f32(1.5))):
        pair = named("a_", sparse(draw, 4, 5, dtype=dtype)) | named("b_", sparse(draw, 4, 5, dtype=dtype))
        yield op("SparseAdd", **pair, thresh=threshold)
    pair = named("a_", sparse(draw, 3, 4)) | named("b_", sparse(draw, 3, 4))
    yield refused(op("SparseAdd", **pair, thresh=f32([0])))
    yield refused(op("SparseAdd", **pair | {"b_shape": i64([3, 5])}, thresh=f32(0)))
    yield op(
        "SparseAddGrad",
        backprop_val_grad=draw(2),
        a_indices=i64([[0], [2]]),
        b_indices=i64([[2], [3]]),
        sum_indices=i64([[0], [3]]),
    )
    for name in ("SparseSparseMaximum", "SparseSparseMinimum"):
        yield op(name, **pair)
        yield op(name, **pair | {"a_values": pair["a_values"] * np.nan})
        yield refused(op(name, **pair | {"b_shape": i64([4, 4])}))

    x = named("sp_", sparse(draw, 2, 3, 4))
    for name, shape in (("Add", [2, 3, 4]), ("Mul", [3, 1]), ("Mul", []), ("Div", [4])):
        yield op(f"SparseDenseCwise{name}", **x, dense=draw(*shape))
    yield op("SparseDenseCwiseDiv", **named("sp_", sparse(draw, 6, dtype=np.int32)), dense=i32([-3]))
    for name, dense in (("Add", draw(3)), ("Mul", draw(1, 2, 3, 4)), ("Div", f32(0))):
        yield refused(op(f"SparseDenseCwise{name}", **x, dense=dense))
    yield op("SparseTensorDenseAdd", **named("a_", sparse(draw, 2, 3)), b=draw(2, 3))
    yield op("SparseTensorDenseAdd", **named("a_", (i32([[1], [1]]), draw(2), i32([3]))), b=draw(3))
    yield refused(op("SparseTensorDenseAdd", **named("a_", sparse(draw, 2, 3)), b=draw(3, 2)))
    yield refused(op("SparseTensorDenseAdd", **named("a_", (i32([[3]]), draw(1), i32([3]))), b=draw(3)))

    for dtype in (np.float32, np.complex64):
        for flip_a, flip_b in np.ndindex(2, 2):
            a = named("a_", sparse(draw, *([4, 3] if flip_a else [3, 4]), dtype=dtype, shuffled=True))
            b = draw(*([2, 4] if flip_b else [4, 2]), dtype=dtype)
            yield op("SparseTensorDenseMatMul", **a, b=b, adjoint_a=bool(flip_a), adjoint_b=bool(flip_b))
    for dtype in (np.float16, np.int32):
        yield op(
            "SparseTensorDenseMatMul",
            **named("a_", sparse(draw, 3, 4, dtype=dtype)),
            b=draw(4, 1, dtype=dtype),
        )
    for index, b in (([0, 0], draw(3, 2)), ([2, 0], draw(2, 2)), ([0, 2], draw(2, 2)), ([0, 0], draw(2))):
        yield refused(op("SparseTensorDenseMatMul", **named("a_", (i64([index]), draw(1), i64([2, 2]))), b=b))
    yield op("SparseMatMul", a=draw(3, 2), b=draw(3, 4), transpose_a=True, a_is_sparse=True)
    yield refused(op("SparseMatMul", a=draw(3, 2), b=draw(3, 4)))


def reducing(draw):
    x = sparse(draw, 3, 2, 3, shuffled=True)
    for name in ("SparseReduceSum", "SparseReduceMax", "SparseReduceSumSparse", "SparseReduceMaxSparse"):
        for axes, keep in ((1, False), ([0, -1], True), ([], False), ([0, 1, 2], False)):
            yield op(name, **named("input_", x), reduction_axes=i32(axes), keep_dims=keep)
        yield refused(op(name, **named("input_", x), reduction_axes=i32([3])))
    yield op("SparseSoftmax", **named("sp_", x))
    yield op("SparseSoftmax", **named("sp_", sparse(draw, 3, 4, dtype=np.float64)))
    yield refused(op("SparseSoftmax", **named("sp_", sparse(draw, 4))))


def serializing(draw):
    def round_trip(serialize, out_type, shape):
        def build(indices, values, dense_shape):
            packed = serialize(
                sparse_indices=indices, sparse_values=values, sparse_shape=dense_shape, out_type=out_type
            )
            return tf.raw_ops.DeserializeSparse(
                serialized_sparse=tf.reshape(packed, shape), dtype=values.dtype
            )

        return build

    for dtype in (np.float32, object):
        x = sparse(draw, 4, 2, dtype=dtype)
        yield op("SerializeSparse", **named("sparse_", x))
        yield op("SerializeManySparse", **named("sparse_", x))
        for out_type in (tf.string, tf.variant):
            yield graph("DeserializeSparse", round_trip(tf.raw_ops.SerializeSparse, out_type, [3]), *x)
            yield graph(
                "DeserializeSparse", round_trip(tf.raw_ops.SerializeManySparse, out_type, [2, 2, 3]), *x
            )
    yield refused(op("SerializeSparse", **named("sparse_", (i64([0]), draw(1), i64([2])))))
    yield refused(op("SerializeManySparse", **named("sparse_", sparse(draw, 4))))
    yield refused(
        op("SerializeManySparse", **named("sparse_", (i64([[1, 0], [0, 0]]), draw(2), i64([2, 2]))))
    )

    def rows(*tensors):
        return strings([[tf.make_tensor_proto(part).SerializeToString() for part in x] for x in tensors])

    unequal = rows(sparse(draw, 2, 5), sparse(draw, 4, 3))
    yield op("DeserializeManySparse", serialized_sparse=unequal, dtype=np.float32)
    yield refused(op("DeserializeSparse", serialized_sparse=unequal, dtype=np.int32))
    for packed in (
        rows(sparse(draw, 3), sparse(draw, 2, 2)),
        unequal[:, :2],
        unequal[:0],
        strings([b"?"] * 3),
    ):
        yield refused(op("DeserializeSparse", serialized_sparse=packed, dtype=np.float32))


def sets(draw):
    def members(*shape, dtype=np.int32):
        indices, _, dense_shape = sparse(draw, *shape)
        values = draw.integers(-2, 3, len(indices))
        return indices, strings([b"%d" % x for x in values]) if dtype is object else values, dense_shape

    for operation in ("a-b", "b-a", "intersection", "union"):
        dense = draw.integers(-2, 3, 2, 2, 3)
        yield op(
            "DenseToDenseSetOperation", set1=dense, set2=draw.integers(0, 4, 2, 2, 2), set_operation=operation
        )
        yield op(
            "DenseToSparseSetOperation",
            set1=dense,
            **named("set2_", members(2, 2, 4)),
            set_operation=operation,
        )
        pair = named("set1_", members(5, 3, dtype=object)) | named("set2_", members(5, 4, dtype=object))
        yield op("SparseToSparseSetOperation", **pair, set_operation=operation)
    for other, operation in ((dense[0], "union"), (dense[:1], "union"), (dense, "xor")):
        yield refused(op("DenseToDenseSetOperation", set1=dense, set2=other, set_operation=operation))
    yield op("SetSize", **named("set_", members(2, 3, 6)))
    yield refused(op("SetSize", **named("set_", members(6))))
    yield refused(op("SetSize", **named("set_", (i64([[0, 1], [0, 0]]), i32([1, 2]), i64([1, 2])))))

    for normalize in (False, True):
        for dtype, length in ((np.int32, 9), (object, 2)):
            pair = named("hypothesis_", members(3, 2, length, dtype=dtype)) | named(
                "truth_", members(2, 3, length, dtype=dtype)
            )
            yield op("EditDistance", **pair, normalize=normalize)
    yield refused(
        op("EditDistance", **named("hypothesis_", members(2, 2)), **named("truth_", members(2, 2, 2)))
    )
    yield refused(op("EditDistance", **named("hypothesis_", members(0, 2)), **named("truth_", members(0, 2))))


def cases(draw):
    for group in (filling, rearranging, arithmetic, reducing, serializing, sets):
        yield from group(draw)
