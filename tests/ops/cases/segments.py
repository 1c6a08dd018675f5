"""Reductions by id, and counts."""

from dataclasses import replace

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, i64, op, refused


def reductions(draw):
    ids, scattered = i32([1, 1, 1, 3, 4, 4]), i64([[3, -1, 0], [3, 0, 3]])
    for name in ("Sum", "Mean", "Prod", "Max", "Min"):
        for data in (draw(6, 2, 2), draw(6, dtype=np.int32), draw(6, dtype=np.float64)):
            yield op(f"Segment{name}", data=data, segment_ids=ids)
        yield op(f"Segment{name}", data=draw(0, 3), segment_ids=i64([]))
        if name != "Mean":
            unsorted = f"UnsortedSegment{name}"
            for data in (draw(2, 3, 2), draw(2, 3, dtype=np.int16), draw(2, 3, dtype=np.float16)):
                yield op(unsorted, data=data, segment_ids=scattered, num_segments=i32(5))
            arguments = {"data": draw(6, 2), "segment_ids": ids, "num_segments": i64(6)}
            yield replace(op(f"Segment{name}V2", **arguments), equivalent=op(unsorted, **arguments).function)
    yield op("SegmentMean", data=draw(6, dtype=np.complex64), segment_ids=ids)
    yield op("SegmentMax", data=f32([1, np.nan, 2, -np.inf, -1, -2]), segment_ids=ids)
    yield op("UnsortedSegmentSum", data=draw(3), segment_ids=i32(1), num_segments=i32(2))
    for bad in ([1, 0, 1], [-1, 0, 0], [0, 0], [[0, 0, 0]], [-3, -2, -2]):
        yield refused(op("SegmentSum", data=draw(3), segment_ids=i32(bad)))
    for bad, count in (([0, 2, 1], 2), ([0, 1], 2), ([0, 0, 0], -1), ([0, 0, 0], [1])):
        yield refused(op("UnsortedSegmentMax", data=draw(3), segment_ids=i32(bad), num_segments=i32(count)))


def picked(draw):
    picks = {"indices": i32([4, 0, 4, 2, 1]), "segment_ids": i64([0, 0, 0, 2, 2])}
    for name in ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"):
        for dtype in (np.float32, np.float16):
            yield op(name, data=draw(5, 3, dtype=dtype), **picks)
            yield op(f"{name}Grad", grad=draw(3, 2, dtype=dtype), **picks, output_dim0=i32(6))
        yield op(f"{name}WithNumSegments", data=draw(5), **picks, num_segments=i32(5))
        yield op(f"{name}GradV2", grad=draw(3, 2), **picks, dense_output_dim0=i32(6))
        yield refused(op(name, data=draw(4, 3), **picks))
        yield refused(op(f"{name}WithNumSegments", data=draw(5), **picks, num_segments=i32(2)))
        yield refused(op(f"{name}Grad", grad=draw(2, 2), **picks, output_dim0=i32(6)))
    yield op("SparseSegmentSum", data=draw(5, 2, dtype=np.int64), **picks)
    yield op("SparseSegmentSum", data=draw(5, 2), indices=i32([]), segment_ids=i32([]))
    yield refused(op("SparseSegmentSumGradV2", grad=draw(3, 2), **picks, dense_output_dim0=i32(4)))
    for indices, ids in (([0, 1], [1, 0]), ([0, 1], [0]), ([-1], [0]), ([[0]], [0])):
        yield refused(op("SparseSegmentSum", data=draw(2), indices=i32(indices), segment_ids=i32(ids)))

    def lookup(ids, table, rows):
        distinct, positions = tf.unique(ids)
        return tf.sparse.segment_mean(tf.gather(table, distinct), positions, rows)

    yield graph("Lookup", lookup, i64([5, 2, 5, 0]), draw(6, 3), i32([0, 0, 2, 2]))
    yield refused(graph("Lookup", lookup, i64([6]), draw(6, 3), i32([0])))


def counts(draw):
    values, none = i32([3, 0, 3, 9, 1, 1]), f32([])
    sparse = {"indices": i64([[0, 0], [2, 1], [0, 2], [2, 0], [3, 0], [3, 1]]), "dense_shape": i64([5, 3])}
    ragged = {"splits": i64([0, 3, 3, 6])}
    for weights, binary in ((none, False), (draw(6), False), (i64([]), True)):
        common = {"weights": weights, "binary_output": binary}
        matrix = common | {"weights": weights.reshape(2, -1)}
        yield op("Bincount", arr=values.reshape(2, 3), size=i32(5), weights=weights)
        yield op("DenseBincount", input=values, size=i32(5), **common)
        yield op("DenseBincount", input=i64(values).reshape(2, 3), size=i64(4), **matrix)
        yield op("SparseBincount", values=values - 1, size=i32(4), **sparse, **common)
        yield op("RaggedBincount", values=values, size=i32(4), **ragged, **common)
        yield op("DenseCountSparseOutput", values=values, minlength=12, **common)
        yield op("DenseCountSparseOutput", values=values.reshape(2, 3), maxlength=4, **matrix)
        yield op("SparseCountSparseOutput", values=values, **sparse, **common)
        yield op("RaggedCountSparseOutput", values=i64(values), **ragged, **common)
    yield op("DenseBincount", input=i32(2), size=i32(3), weights=none)
    yield op("DenseBincount", input=i32([[], []]), size=i32(0), weights=none)
    yield op(
        "SparseBincount", indices=i64([[1]]), values=i32([2]), dense_shape=i64([2]), size=i32(3), weights=none
    )
    for x, size, weights in (([-1], 2, none), ([1], -1, none), ([1], [2], none), ([1], 2, draw(2))):
        yield refused(op("Bincount", arr=i32(x), size=i32(size), weights=weights))
    yield refused(op("DenseBincount", input=i32([[[1]]]), size=i32(2), weights=none))
    yield refused(
        op(
            "SparseBincount",
            values=values,
            size=i32(4),
            weights=none,
            **sparse | {"dense_shape": i64([3, 3])},
        )
    )
    for splits in ([], [1, 6], [0, 5]):
        yield refused(op("RaggedBincount", splits=i64(splits), values=values, size=i32(4), weights=none))
    for x in ([-1], 1, np.zeros((0, 2))):
        yield refused(op("DenseCountSparseOutput", values=i32(x), weights=none, binary_output=False))

    yield op("HistogramFixedWidth", values=draw(4, 9), value_range=f32([-1, 1]), nbins=i32(5))
    yield op(
        "HistogramFixedWidth",
        values=draw(30, dtype=np.int64),
        value_range=i64([0, 10]),
        nbins=i32(4),
        dtype=np.int64,
    )
    for x, bounds, bins in (([0], [1, 1], 2), ([0], [0, 1], 0), ([0], [0, 1, 2], 2), ([np.nan], [0, 1], 2)):
        yield refused(op("HistogramFixedWidth", values=f32(x), value_range=f32(bounds), nbins=i32(bins)))


def cases(draw):
    for group in (reductions, picked, counts):
        yield from group(draw)
