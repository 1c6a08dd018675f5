"""Ops that find, rank and regroup elements, and running totals."""

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, i64, op, refused, strings


def positions(draw):
    yield refused(op("Where", condition=np.array(True)))
    for shape in ([0], [9], [3, 4], [2, 0, 3], [2, 3, 1, 2]):
        yield op("Where", condition=draw(*shape, dtype=bool))
    yield op("Where", condition=f32([[0, -0.0, np.nan], [1, 0, 2]]))
    yield op("Where", condition=np.array([0, 1j, 0], np.complex64))
    for name in ("LowerBound", "UpperBound"):
        rows = np.sort(draw.integers(0, 6, 2, 9))
        yield op(name, sorted_inputs=rows, values=draw.integers(-1, 7, 2, 5))
        yield op(name, sorted_inputs=f32(rows), values=f32([[2, np.nan], [-np.inf, 3.5]]), out_type=np.int64)
        yield op(name, sorted_inputs=draw(2, 0), values=draw(2, 3))
        yield refused(op(name, sorted_inputs=rows, values=draw.integers(0, 6, 3, 2)))
    yield op("InvertPermutation", x=i32([3, 0, 2, 1]))
    yield op("InvertPermutation", x=i64([]))
    for x in ([0, 0], [1, 2], [-1, 0], [[0]]):
        yield refused(op("InvertPermutation", x=i32(x)))


def ranks(draw):
    for length, k in ((7, 0), (7, 1), (7, 3), (7, 7), (40, 6), (40, 11), (330, 2)):
        yield op("TopKV2", input=f32(draw.integers(-9, 9, 2, length)), k=i32(k))
        yield op("TopKV2", input=draw(2, length, dtype=np.int8), k=i32(k), sorted=False)
    for dtype in (np.float16, np.float64, np.uint64, np.int64):
        yield op("TopKV2", input=draw(2, 1, 6, dtype=dtype), k=i64(2), index_type=np.int64)
    yield op("TopKV2", input=f32([0.0, -0.0, 0.0, -np.inf, np.inf]), k=i32(4), index_type=np.int16)
    yield op("TopKV2", input=f32([[1, np.nan, 3, 2, 5, 0], [1, 4, 3, 2, np.nan, 7]]), k=i32(3))
    yield op("TopKV2", input=draw(0, 4), k=i32(2))
    yield op("ApproxTopK", input=draw(2, 9), k=3)
    for x, k in ((draw(3), 4), (draw(3), -1), (draw(), 0), (draw(3), [1])):
        yield refused(op("TopKV2", input=x, k=i32(k)))
    for reverse in (False, True):
        yield op("NthElement", input=draw(2, 3, 8), n=i32(2), reverse=reverse)
    yield op("NthElement", input=draw(5, dtype=np.int64), n=i32(4))
    for x, n in ((draw(3), 3), (draw(3), -1), (draw(), 0)):
        yield refused(op("NthElement", input=x, n=i32(n)))
    scores = f32([[1, 3, 3, 2], [4, 3, 2, 1], [np.nan, 9, 0, 0], [1, 2, 3, 4]])
    yield op("InTopK", predictions=scores, targets=i32([2, 1, 1, 4]), k=1)
    yield op("InTopKV2", predictions=scores, targets=i64([3, 1, 1, -1]), k=i64(2))
    yield refused(op("InTopKV2", predictions=scores, targets=i32([0]), k=i32(1)))
    yield refused(op("InTopKV2", predictions=scores[0], targets=i32([0]), k=i32(1)))


def distinct(draw):
    for count in (0, 7, 60):
        yield op("UniqueWithCounts", x=draw.integers(0, 9, count, dtype=np.int64), out_idx=np.int64)
    yield op("Unique", x=strings([b"b", b"", b"a", b"b", b""]))
    yield op("Unique", x=f32([0.0, np.nan, -0.0, 2, np.nan, 2]))
    yield op("Unique", x=draw(20, dtype=bool))
    for axis in ([0], [1], [-1]):
        yield op("UniqueWithCountsV2", x=draw.integers(0, 2, 2, 6, 2)[:, :, [0, 1, 0]], axis=i32(axis))
    yield op("UniqueV2", x=draw.integers(0, 3, 5), axis=i64([]))
    yield refused(op("Unique", x=draw(2, 2)))
    for axis in ([2], [0, 1], 0):
        yield refused(op("UniqueV2", x=draw(2, 2), axis=i32(axis)))
    yield op("ListDiff", x=i32([5, 1, 5, 2, 3]), y=i32([2, 9, 1]))
    yield op("ListDiff", x=strings([b"a", b"b"]), y=strings([b"a"]), out_idx=np.int64)
    yield op("ListDiff", x=f32([np.nan, 0.0, 1]), y=f32([np.nan, -0.0]))
    yield refused(op("ListDiff", x=draw(1, 2), y=draw(2)))


def partitions(draw):
    for dtype in (np.float32, object):
        data = draw(2, 3, 2, dtype=dtype)
        yield op("DynamicPartition", data=data, partitions=draw.integers(0, 3, 2, 3), num_partitions=4)
        yield op("DynamicPartition", data=data, partitions=i32(1), num_partitions=2)
        parts = [draw(2, dtype=dtype), draw(2, 2, 2, dtype=dtype)]
        yield op("DynamicStitch", indices=[i32(2), i32([[0, 3], [2, 1]])], data=parts)
    yield op("ParallelDynamicStitch", indices=[i32([1]), i32([]), i32([0])], data=[draw(1), draw(0), draw(1)])
    yield graph(
        "StitchedShape", lambda x: tf.ones(tf.dynamic_stitch([[1, 0], [0]], [tf.shape(x), [1]])), draw(2, 3)
    )
    for ids in ([0, 2], [-1, 0], [0]):
        yield refused(op("DynamicPartition", data=draw(2), partitions=i32(ids), num_partitions=2))
    yield refused(op("DynamicStitch", indices=[i32([-1, 0])], data=[draw(2)]))
    yield refused(op("DynamicStitch", indices=[i32([0])], data=[draw(2)]))
    yield refused(op("DynamicStitch", indices=[i32([0]), i32([1])], data=[draw(1, 2), draw(1, 3)]))


def scans(draw):
    for name in ("Cumsum", "Cumprod", "CumulativeLogsumexp"):
        for exclusive, reverse in np.ndindex(2, 2):
            for axis in (1, -1):
                yield op(
                    name, x=draw(2, 3, 4), axis=i32(axis), exclusive=bool(exclusive), reverse=bool(reverse)
                )
        yield op(name, x=draw(0, 2), axis=i64(0))
        yield op(name, x=draw(5, dtype=np.float16), axis=i64(0))
        yield refused(op(name, x=draw(2), axis=i32(1)))
    for dtype in (np.int8, np.int64, np.complex64):
        yield op("Cumprod", x=draw(6, dtype=dtype), axis=i32(0))
    yield op("CumulativeLogsumexp", x=f32([-np.inf, -np.inf, 1, 200]), axis=i32(0))
    yield refused(op("Cumsum", x=draw(2), axis=i32([0])))


def neighbors(draw):
    for k in (0, 1, 3, 9):
        yield op("NearestNeighbors", points=draw(4, 3), centers=draw(6, 3), k=i64(k))
    yield op("NearestNeighbors", points=f32([[0], [2]]), centers=f32([[1], [-1], [1], [3]]), k=i64(3))
    for points, k in [(draw(4, 2), 1), (draw(4, 1), 1), (draw(3), 1), (draw(4, 3), [1])]:
        yield refused(op("NearestNeighbors", points=points, centers=draw(6, 3), k=i64(k)))


def cases(draw):
    for group in (positions, ranks, distinct, partitions, scans, neighbors):
        yield from group(draw)
