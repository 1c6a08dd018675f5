"""Ragged tensors."""

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, i64, op, refused, strings

SPLITS = [i64([0, 2, 2, 3, 5]), i64([0, 1, 4, 4, 6, 7])]


def building(draw):
    yield op("RaggedRange", starts=i32([0, 5, 8, 3]), limits=i32([3, 0, 1, 3]), deltas=i32([2, 1, -3, 1]))
    yield op("RaggedRange", starts=f32(0.5), limits=f32([2, 0]), deltas=f32(0.4), Tsplits=np.int32)
    yield op("RaggedRange", starts=i64(1), limits=i64(4), deltas=i64(1))
    yield op("RaggedRange", starts=i64([]), limits=i64(4), deltas=i64(1))
    for starts, limits, deltas in (([0], [1], [0]), ([0, 1], [1], 1), ([[0]], 1, 1), (0, 1e30, 1e-8)):
        yield refused(op("RaggedRange", starts=f32(starts), limits=f32(limits), deltas=f32(deltas)))

    def gather(splits, values, indices):
        rank = len(splits) + indices.ndim - 1
        return op(
            "RaggedGather",
            params_nested_splits=splits,
            params_dense_values=values,
            indices=indices,
            OUTPUT_RAGGED_RANK=rank,
        )

    for indices in (3, [], [3, 1, 0, 3], [[0, 2], [1, 0]]):
        yield gather(SPLITS, draw(7, 2), i32(indices))
        yield gather([i32(SPLITS[1])], draw(7, dtype=object), i64(indices))
    for splits, index in (([0, 2], 1), ([0, 2], -1), ([0, 9], 0), ([0, 2, 1, 2], 0)):
        yield refused(gather([i64(splits)], draw(2), i32([index])))


def converting(draw):
    def to_tensor(shape, values, default, partitions, kinds):
        return op(
            "RaggedTensorToTensor",
            shape=i64(shape) if shape != -1 else shape,
            values=values,
            default_value=default,
            row_partition_tensors=partitions,
            row_partition_types=kinds,
        )

    by_splits = SPLITS, ["ROW_SPLITS"] * 2
    ids = [np.repeat(i64(range(len(splits) - 1)), np.diff(splits)) for splits in SPLITS]
    by_ids = [i64(4), *ids], ["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"]
    for partition in (by_splits, by_ids):
        for shape in (-1, [-1, 1, 2], [6, -1, 4], [3, 3, -1], [2, 0, 1]):
            yield to_tensor(shape, draw(7), f32(9), *partition)
        for default in (b"", b"pad"):
            yield to_tensor(-1, draw(7, dtype=object), strings(default), *partition)
    for default in (draw(2, 3), draw(2, 1), draw()):
        yield to_tensor([3, 2, -1, 3], draw(7, 2, 3), default, SPLITS[1:], ["ROW_SPLITS"])
    yield to_tensor([-1, 2], draw(0), f32(1), [i32([0, 0])], ["ROW_SPLITS"])
    for shape, default in (
        ([2, 2], draw()),
        ([2, 2, 2, 3], draw()),
        (-1, draw(3)),
        (-1, draw(1, 2)),
        ([-2, 1, 1, 2], draw()),
    ):
        yield refused(to_tensor(shape, draw(7, 2), default, *by_splits))
    yield refused(to_tensor(-1, draw(2), f32(0), [i64(1), i64([0, 1])], by_ids[1][:2]))
    yield refused(to_tensor(-1, draw(2), f32(0), [i64([])], ["ROW_SPLITS"]))

    for values in (draw(7, dtype=object), draw(7, 2, 2), draw(7, 0)):
        yield op("RaggedTensorToSparse", rt_nested_splits=SPLITS, rt_dense_values=values)
    yield op("RaggedTensorToSparse", rt_nested_splits=[i32([0])], rt_dense_values=draw(0))
    for splits in ([], [1, 2], [0, 1]):
        yield refused(op("RaggedTensorToSparse", rt_nested_splits=[i64(splits)], rt_dense_values=draw(2)))


def variants(draw):
    def round_trip(batched, rank, rearrange=tf.identity, dtype=None):
        def build(values, *splits):
            encoded = tf.raw_ops.RaggedTensorToVariant(
                rt_nested_splits=list(splits), rt_dense_values=values, batched_input=batched
            )
            return tf.raw_ops.RaggedTensorFromVariant(
                encoded_ragged=rearrange(encoded),
                input_ragged_rank=-1,
                output_ragged_rank=rank,
                Tvalues=dtype or values.dtype,
            )

        return build

    for values in (draw(7, dtype=object), draw(7, 2)):
        yield graph("Variant", round_trip(False, 2), values, *SPLITS)
        yield graph("Variant", round_trip(True, 2, lambda x: x[::-1]), values, *SPLITS)
        yield graph("Variant", round_trip(True, 1, lambda x: x[3]), values, *SPLITS)
        yield graph("Variant", round_trip(True, 3, lambda x: tf.reshape(x, [2, 2])), values, *SPLITS)
        yield graph("Variant", round_trip(True, 1), values, SPLITS[1])
        yield graph("Variant", round_trip(True, 0), values)
    yield refused(graph("Variant", round_trip(False, 1), draw(7), *SPLITS))
    yield refused(graph("Variant", round_trip(False, 2, dtype=tf.int32), draw(7), *SPLITS))
    yield refused(graph("Variant", round_trip(True, 0), draw(7), SPLITS[1]))
    yield refused(graph("Variant", round_trip(True, 1), draw(6), SPLITS[1]))

    def gradient(values, splits):
        rows = tf.raw_ops.RaggedTensorToVariant(
            rt_nested_splits=[splits], rt_dense_values=values, batched_input=True
        )
        return tf.raw_ops.RaggedTensorToVariantGradient(
            encoded_ragged_grad=rows,
            row_splits=splits,
            dense_values_shape=tf.shape(values),
            Tvalues=values.dtype,
        )

    yield graph("RaggedTensorToVariantGradient", gradient, draw(7, 2), SPLITS[1])


def cases(draw):
    for group in (building, converting, variants):
        yield from group(draw)
