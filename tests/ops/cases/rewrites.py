"""Whole graphs that the optimizer restructures: recurrences, caches, invariants, sizes and sliced batches."""

import tensorflow as tf
from kit import graph, i32, refused

WIDTH, UNITS = 96, 48


def weights(*shape, seed=0.0):
    """Made in the graph, which keeps the recording small."""
    count = tf.reduce_prod(shape)
    return tf.reshape(tf.sin(tf.range(count, dtype=tf.float32) * 0.37 + seed), shape) / shape[-2] ** 0.5


def widened(x):
    return tf.tanh(tf.ensure_shape(x, [None, None, 2]) @ weights(2, WIDTH, seed=3.0))


def batch_major(xs):
    ys = tf.transpose(xs, [1, 0, 2])
    return lambda i: ys[:, i]


READERS = {
    "gather": lambda xs: lambda i: tf.gather(xs, i),
    "slice": lambda xs: lambda i: xs[i],
    "batch_major": batch_major,
    "list": lambda xs: tf.TensorArray(tf.float32, tf.shape(xs)[0]).unstack(xs).read,
}


def recurrence(reader, joined):
    def build(x, first, trips):
        xs = widened(x)
        read = READERS[reader](xs)
        kernel, bias = weights(WIDTH + UNITS, UNITS), weights(1, UNITS, seed=1.0)[0]

        def step(i, h):
            if joined:
                return i + 1, tf.tanh(tf.concat([h, read(i)], 1) @ kernel + bias)
            return i + 1, tf.tanh(read(i) @ kernel[:WIDTH] + h @ kernel[WIDTH:] + bias)

        state = tf.zeros([tf.shape(xs)[1], UNITS])
        shapes = [tf.TensorShape([]), tf.TensorShape([None, UNITS])]
        return tf.while_loop(lambda i, _: i < trips, step, [first, state], shapes)[1][:, :3]

    return build


def from_zero(build):
    return lambda x, trips: build(x, 0, trips)


def old_array(x):
    xs = widened(x)
    array = tf.raw_ops.TensorArrayV3(size=tf.shape(xs)[0], dtype=tf.float32)
    flow = tf.raw_ops.TensorArrayScatterV3(
        handle=array.handle, indices=tf.range(tf.shape(xs)[0]), value=xs, flow_in=array.flow
    )
    kernel = weights(WIDTH + UNITS, UNITS)

    def step(i, h):
        row = tf.raw_ops.TensorArrayReadV3(handle=array.handle, index=i, flow_in=flow, dtype=tf.float32)
        return i + 1, tf.tanh(tf.concat([row, h], 1) @ kernel)

    shapes = [tf.TensorShape([]), tf.TensorShape([None, UNITS])]
    state = tf.zeros([tf.shape(xs)[1], UNITS])
    return tf.while_loop(lambda i, _: i < tf.shape(xs)[0], step, [0, state], shapes)[1][:, :3]


def decoding(keys, query, trips):
    def step(i, query, keys):
        keys = tf.concat([keys, tf.sin(query)], 2)
        return i + 1, tf.nn.softmax(tf.matmul(query, keys, transpose_b=True)) @ keys, keys

    shapes = [tf.TensorShape([]), *[tf.TensorShape([None] * 4)] * 2]
    return tf.while_loop(lambda i, *_: i < trips, step, [0, query, keys], shapes)[1:]


def invariant(x, index, trips):
    """The gather may fail, but only if the loop runs."""
    step = lambda i, total: (i + 1, total * 0.5 + tf.exp(tf.gather(x, index)))
    return tf.while_loop(lambda i, _: i < trips, step, [0, tf.zeros([])], [tf.TensorShape(None)] * 2)[1]


def sizes(x):
    y = tf.transpose(tf.exp(x), [1, 0, 2])
    length, batch = tf.shape(y)[0], tf.shape(y)[1]
    flat = tf.reshape(y, [length * batch, -1])
    return tf.reshape(flat, [batch, length, tf.shape(x)[2]]), tf.stack([2 * batch, tf.size(flat), 7])


def network(x, ids, scale):
    hidden = tf.nn.relu(tf.ensure_shape(x, [None, 2]) @ weights(2, 128))
    looked_up = tf.gather(weights(5, 32), tf.ensure_shape(ids, [None]))
    hidden = tf.concat([hidden, looked_up], 1) @ weights(160, 128, seed=1.0)
    hidden = tf.nn.relu(hidden * tf.ensure_shape(scale, [None, 1])) @ weights(128, 128, seed=2.0)
    pairs = tf.reduce_max(tf.reshape(hidden, [tf.shape(hidden)[0], 2, 64]), 2)
    return tf.nn.softmax(pairs), pairs[:, 0] * tf.reduce_mean(pairs)


def cases(draw):
    for reader in READERS:
        for joined in (False, True):
            build = from_zero(recurrence(reader, joined))
            for shape, trips in (((5, 1, 2), 5), ((7, 40, 2), 5), ((3, 2, 2), 0)):
                yield graph(f"recurrence_{reader}", build, draw(*shape), i32(trips))
        yield refused(graph(f"recurrence_{reader}", build, draw(3, 2, 2), i32(4)))
    yield graph("recurrence_late", recurrence("slice", False), draw(5, 2, 2), i32(-2), i32(3))
    yield graph("old_array", old_array, draw(4, 3, 2))
    for trips in (0, 1, 12):
        yield graph("decoding", decoding, draw(2, 2, 3, 8), draw(2, 2, 1, 8), i32(trips))
    yield graph("invariant", invariant, draw(3), i32(1), i32(3))
    yield graph("invariant", invariant, draw(3), i32(7), i32(0))
    yield refused(graph("invariant", invariant, draw(3), i32(7), i32(1)))
    for shape in ((2, 3, 4), (1, 1, 1)):
        yield graph("sizes", sizes, draw(*shape))
    for rows, scales in ((1, 1), (101, 101), (101, 1)):
        yield graph("network", network, draw(rows, 2), draw.integers(0, 5, rows), draw(scales, 1))
    yield refused(graph("network", network, draw(101, 2), i32([0] * 100 + [5]), draw(101, 1)))
