"""Ops that only move data."""

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, i64, op, refused, strings

MOVED = [np.float32, np.uint8, np.float16, np.complex128, object]


def shapes(draw):
    x = draw(2, 1, 3)
    yield op("Shape", input=x, out_type=np.int64)
    yield op("ShapeN", input=[x, draw()])
    yield op("Size", input=draw(0, 3))
    yield op("Rank", input=x)
    for shape in ([6], [-1, 2], [3, -1, 1, 2]):
        yield op("Reshape", tensor=x, shape=i32(shape))
    yield op("Reshape", tensor=draw(0, 4), shape=i64([2, -1]))
    yield op("Reshape", tensor=draw(0, 4), shape=i64([0, -1]))
    for shape in ([4], [-1, 4], [-1, -1], [-2, 3], [[6]]):
        yield refused(op("Reshape", tensor=x, shape=i32(shape)))
    for axis in (0, 3, -1, -4):
        yield op("ExpandDims", input=x, axis=i32(axis))
    yield refused(op("ExpandDims", input=x, axis=i32(4)))
    yield op("Squeeze", input=draw(1, 3, 1))
    yield op("Squeeze", input=draw(1, 3, 1), axis=[-1])
    yield refused(op("Squeeze", input=x, axis=[0]))
    yield op("BroadcastArgs", s0=i32([2, 1, 3]), s1=i32([4, 1]))
    yield refused(op("BroadcastArgs", s0=i32([2]), s1=i32([3])))
    yield op("EnsureShape", input=x, shape=[None, 1, 3])
    yield refused(op("EnsureShape", input=x, shape=[None, 2, 3]))


def strided_slices(draw):
    x = draw(3, 4, 5)
    for _ in range(40):
        count = int(draw.integers(0, 4))
        masks = {f"{name}_mask": int(draw.integers(0, 8)) for name in ("begin", "end")}
        roles = draw.rng.choice(["range", "range", "new_axis", "shrink_axis"], count).tolist()
        if count and draw.rng.random() < 0.4:
            roles[draw.integers(0, count)] = "ellipsis"
        begin, strides = draw.integers(-6, 6, count), i32(draw.rng.choice([1, 1, 2, -1, -3], count))
        for at, role in enumerate(roles):
            if role != "range":
                masks[f"{role}_mask"] = masks.get(f"{role}_mask", 0) | 1 << at
                begin[at], strides[at] = draw.integers(-3, 3), 1
        yield op(
            "StridedSlice", input=x, begin=begin, end=draw.integers(-6, 6, count), strides=strides, **masks
        )
    one = {"end": i32([4]), "strides": i32([1])}
    yield refused(op("StridedSlice", input=x, begin=i32([3]), shrink_axis_mask=1, **one))
    yield refused(op("StridedSlice", input=x, begin=i32([0, 0]), **one))
    yield refused(op("StridedSlice", input=x, begin=i32([0]), end=i32([1]), strides=i32([0])))


def pieces(draw):
    for dtype in MOVED:
        x = draw(4, 6, dtype=dtype)
        yield op("Slice", input=x, begin=i32([1, 2]), size=i32([-1, 3]))
        yield op("Split", axis=i32(-1), value=x, num_split=3)
        yield op("ReverseV2", tensor=x, axis=i32([1]))
    x = draw(4, 6)
    yield op("Slice", input=x, begin=i64([4, 0]), size=i64([0, -1]))
    yield op("SplitV", value=x, size_splits=i64([1, -1, 0]), axis=i32(0), num_split=3)
    yield op("Unpack", value=x, num=6, axis=-1)
    yield refused(op("Slice", input=x, begin=i32([1, 2]), size=i32([4, 1])))
    yield refused(op("Split", axis=i32(0), value=x, num_split=3))
    yield refused(op("SplitV", value=x, size_splits=i64([1, 2]), axis=i32(0), num_split=2))
    yield refused(op("Unpack", value=x, num=5))
    yield refused(op("ReverseV2", tensor=x, axis=i32([1, -1])))


def joins(draw):
    for dtype in MOVED:
        x, y = draw(2, 3, 2, dtype=dtype), draw(2, 1, 2, dtype=dtype)
        yield op("ConcatV2", values=[x, y, x[:, :0]], axis=i32(-2))
        yield op("Pack", values=[x, x[::-1]], axis=2)
        yield op("PadV2", input=x, paddings=i32([[1, 0], [2, 1], [0, 3]]), constant_values=draw(dtype=dtype))
        yield op("Tile", input=y, multiples=i32([2, 3, 1]))
    x = draw(3, 4)
    yield op("Concat", concat_dim=i32(0), values=[x, x])
    yield op("Pad", input=draw(0, 2), paddings=i64([[1, 1], [0, 1]]))
    yield op("MirrorPad", input=x, paddings=i32([[2, 1], [0, 3]]), mode="REFLECT")
    yield op("MirrorPad", input=x, paddings=i32([[3, 0], [1, 4]]), mode="SYMMETRIC")
    yield refused(op("ConcatV2", values=[x, x.T], axis=i32(0)))
    yield refused(op("Pack", values=[x, x.T]))
    yield refused(op("Pad", input=x, paddings=i32([[1, -1], [0, 0]])))
    yield refused(op("MirrorPad", input=x, paddings=i32([[3, 0], [0, 0]]), mode="REFLECT"))
    yield refused(op("Tile", input=x, multiples=i32([2])))


def repeats(draw):
    yield op("BroadcastTo", input=draw(3, 1), shape=i32([2, 3, 4]))
    yield op("Fill", dims=i32([2, 3]), value=strings(b"ab"))
    yield op("ZerosLike", x=draw(2, 2, dtype=object))
    yield op("OnesLike", x=draw(3, dtype=bool))
    yield op("Range", start=i32(7), limit=i32(-4), delta=i32(-3))
    yield op("Range", start=i64(0), limit=i64(5), delta=i64(1))
    yield op("Range", start=f32(0.1), limit=f32(1), delta=f32(0.15))
    for axis in (-1, 0, 1):
        yield op(
            "OneHot",
            indices=i64([[0, 3], [-1, 2]]),
            depth=i32(3),
            on_value=f32(2),
            off_value=f32(-1),
            axis=axis,
        )
    yield refused(op("BroadcastTo", input=draw(3), shape=i32([2, 4])))
    yield refused(op("Fill", dims=i32([-1]), value=f32(0)))
    yield refused(op("Range", start=i32(0), limit=i32(3), delta=i32(0)))
    yield refused(op("Range", start=i32(3), limit=i32(0), delta=i32(1)))


def permutations(draw):
    for dtype in MOVED:
        yield op("Transpose", x=draw(2, 9, 10, dtype=dtype), perm=i32([2, 0, 1]))
    yield refused(op("Transpose", x=draw(2, 3), perm=i32([0, 0])))
    yield op("DepthToSpace", input=draw(2, 2, 3, 8), block_size=2)
    yield op("SpaceToDepth", input=draw(2, 3, 6, 2), block_size=3)
    yield refused(op("DepthToSpace", input=draw(1, 2, 2, 6), block_size=2))
    yield op(
        "SpaceToBatchND", input=draw(2, 3, 4, 2), block_shape=i32([2, 3]), paddings=i32([[1, 0], [1, 1]])
    )
    yield op("BatchToSpaceND", input=draw(12, 2, 2, 2), block_shape=i32([2, 3]), crops=i32([[1, 0], [1, 1]]))
    yield refused(op("SpaceToBatchND", input=draw(1, 3, 1), block_shape=[2], paddings=i32([[0, 0]])))


def gathers(draw):
    for dtype in MOVED:
        yield op("GatherV2", params=draw(2, 5, 3, dtype=dtype), indices=i64([[4, 0], [1, 1]]), axis=i32(1))
    x = draw(2, 3, 4)
    yield op("Gather", params=x, indices=i32(1))
    yield op("GatherV2", params=x, indices=i32([[3, 0], [2, 2]]), axis=i32(-1), batch_dims=1)
    yield op("GatherV2", params=x, indices=i32([]), axis=i32(0))
    yield op("GatherNd", params=x, indices=i32([[1, 2], [0, 0]]))
    yield op("GatherNd", params=x, indices=np.zeros([2, 0], np.int32))
    for index in (2, -1):
        yield refused(op("GatherV2", params=x, indices=i32([0, index]), axis=i32(0)))
    yield refused(op("GatherNd", params=x, indices=i32([[0, 3]])))


def parallel_joins(draw):
    for dtype in (np.float32, object):
        yield op("ParallelConcat", values=[draw(1, 2, dtype=dtype) for _ in range(3)], shape=[3, 2])

    def misfed(x):
        # The op wants shapes to be known, and a session takes this one on trust.
        x = tf.identity(x)
        x.set_shape([1, 2])
        return tf.raw_ops.ParallelConcat(values=[x, x], shape=[2, 2])

    for wrong in (draw(2, 2), draw(1, 3), draw(2)):
        yield refused(graph("ParallelConcat", misfed, wrong))


def cases(draw):
    for group in (shapes, strided_slices, pieces, joins, repeats, permutations, gathers, parallel_joins):
        yield from group(draw)
