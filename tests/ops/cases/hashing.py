"""Hashes, crosses and buckets."""

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, i64, op, refused, strings


def hashes(draw):
    def of_every_prefix(text, lengths):
        prefixes = tf.strings.substr(text, tf.zeros_like(lengths), lengths)
        return [
            tf.fingerprint(prefixes),
            tf.strings.to_hash_bucket(prefixes[:40], 2**62 + 1),
            tf.strings.to_hash_bucket_strong(prefixes[:40], 1000003, [7, -9]),
        ]

    yield graph(
        "every_length", of_every_prefix, strings(draw.rng.bytes(1024)), np.arange(1025, dtype=np.int32)
    )
    words, method = draw(2, 3, dtype=object), strings(b"farmhash64")
    yield op("StringToHashBucketFast", input=words, num_buckets=1000)
    yield refused(op("StringToHashBucketStrong", input=words, num_buckets=10, key=[1]))
    for data in (words, words[:, :1], words[:0], draw(3, 5), draw(2, 0), draw(4, dtype=np.int16)):
        yield op("Fingerprint", data=data, method=method)
    yield refused(op("Fingerprint", data=f32(1), method=method))
    yield refused(op("Fingerprint", data=words, method=strings(b"md5")))
    yield refused(op("Fingerprint", data=words, method=method[None]))


def buckets():
    boundaries = [-1, 0.1, 0.1, 3, 2**24 + 2]
    for dtype in (np.float32, np.float64):
        yield op(
            "Bucketize", input=np.array([[-2, -1, 0.1], [3, np.inf, np.nan]], dtype), boundaries=boundaries
        )
    yield op("Bucketize", input=i64([-1, 0, 2**24 + 1, 2**24 + 2, 2**62]), boundaries=boundaries)
    yield op("Bucketize", input=i32(5), boundaries=[])
    yield refused(op("Bucketize", input=f32(1), boundaries=[1, 0]))


def crosses(draw):
    indices = [i64([[0, 0], [0, 1], [2, 0]]), i64([[0, 0], [1, 0], [2, 0], [2, 3]])]
    values = [draw(3, dtype=object), i64([5, -6, 2**40, 8])]
    inputs = {"indices": indices, "values": values, "shapes": [i64([3, 2]), i64([3, 4])]}
    inputs["dense_inputs"] = [draw(3, 2, dtype=object)]

    def cross(hashed, num_buckets=0, internal_type=tf.int64, **changes):
        types = {"out_type": tf.int64 if hashed else tf.string, "internal_type": internal_type}
        hashing = {"hashed_output": hashed, "num_buckets": num_buckets, "hash_key": -12345}
        return op("SparseCross", **(inputs | changes), **types, **hashing)

    def hashed(strong, salt=(3, -4), **changes):
        hashing = {"num_buckets": i64(1009), "strong_hash": np.array(strong), "salt": i64(salt)}
        return op("SparseCrossHashed", **(inputs | changes), **hashing)

    numbers = [draw(3, 1, dtype=np.int64)]
    yield from (
        cross(False),
        cross(True),
        cross(True, 100, dense_inputs=numbers),
        cross(True, dense_inputs=[]),
    )
    yield cross(True, indices=[], values=[], shapes=[])
    yield cross(False, indices=[indices[0][::-1], indices[1]])
    yield from (hashed(True), hashed(False), hashed(False, dense_inputs=numbers))
    yield op("SparseCrossV2", **inputs, sep=strings(b"+"))
    yield refused(op("SparseCrossV2", **inputs, sep=strings([b"+"])))
    yield refused(hashed(True, salt=[1]))
    yield refused(cross(False, internal_type=tf.string))
    yield refused(cross(True, indices=[indices[0][:, :1], indices[1]]))
    yield refused(cross(True, values=[values[0][:2], values[1]]))
    yield refused(cross(True, shapes=[i64([3, 2]), i64([4, 4])]))
    yield refused(cross(True, shapes=[i64([3, 2]), i64([3])]))
    yield refused(cross(True, dense_inputs=[draw(2, 2, dtype=object)]))
    yield refused(cross(True, dense_inputs=[draw(3, dtype=object)]))

    def ragged(order, splits, hashed=False):
        return op(
            "RaggedCross",
            ragged_values=[draw(4, dtype=object)],
            ragged_row_splits=[splits],
            sparse_indices=indices,
            sparse_values=values,
            sparse_shape=inputs["shapes"],
            dense_inputs=numbers,
            input_order=order,
            hashed_output=hashed,
            num_buckets=1000,
            hash_key=99,
            out_values_type=tf.int64 if hashed else tf.string,
            out_row_splits_type=splits.dtype,
        )

    yield from (ragged("SDRS", i64([0, 1, 2, 4])), ragged("RSSD", i32([0, 3, 3, 4]), hashed=True))
    for order, splits in [
        ("RSSD", [0, 4]),
        ("RSSD", [0, 3, 2, 4]),
        ("RRSD", [0, 1, 2, 4]),
        ("RS", [0, 1, 2, 4]),
    ]:
        yield refused(ragged(order, i64(splits)))


def cases(draw):
    yield from hashes(draw)
    yield from buckets()
    yield from crosses(draw)
