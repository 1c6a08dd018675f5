"""Seeded random graphs with broadcasting and control flow.

Floats stay small, and every branch depends on integers or on the inputs alone, so rounding cannot change a path.
"""

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
SIZES = [1, 1, 2, 3, 5, 8, 17]
UNARY = [tf.tanh, tf.sigmoid, tf.nn.relu, tf.nn.relu6, tf.negative, tf.abs, tf.math.erf, tf.nn.elu, tf.cos]
BINARY = [tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum]
REDUCTIONS = [tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min]
MAX_ELEMENTS = 4000


class Generator:
    """Builds a graph in the default one. `feeds` and `fetches` are its inputs and outputs."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.feeds = {}
        self.depth = 0
        self.number = self.feed(self.rng.integers(0, 4, (), np.int32))
        shape = self.rng.choice(SIZES, self.rng.integers(1, 5))
        self.data = self.feed(self.values(shape if shape.prod() < MAX_ELEMENTS else shape[:2]))
        self.visible = [self.data, self.feed(self.values(self.broadcastable(self.data.shape)))]
        last = self.chain(self.data, self.rng.integers(3, 12), [*self.SAME_SHAPE, *self.NEW_SHAPE])
        self.fetches = [tf.identity(x) for x in (last, self.pick(self.visible), tf.shape(last))]

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def values(self, shape):
        return np.asarray(self.rng.uniform(-1, 1, tuple(shape)), np.float32)

    def feed(self, value):
        placeholder = v1.placeholder(value.dtype, value.shape)
        self.feeds[placeholder] = value
        return placeholder

    def broadcastable(self, shape):
        return [1 if self.rng.random() < 0.3 else size for size in shape[self.rng.integers(len(shape) + 1) :]]

    def axis(self, x):
        return int(self.rng.integers(-x.shape.rank, x.shape.rank))

    def chain(self, x, length, steps):
        for _ in range(length):
            y = self.pick(steps)(self, x)
            if y.shape.rank and 0 < y.shape.num_elements() <= MAX_ELEMENTS:
                x = y
                self.visible.append(x)
        return x

    def nested(self, x):
        """A region's body. It keeps the shape of `x`, and its values are not visible outside."""
        outer = list(self.visible)
        self.depth += 1
        x = self.chain(x, self.rng.integers(1, 4), self.SAME_SHAPE)
        self.depth -= 1
        self.visible = outer
        return x

    def partner(self, x):
        def fits(y):
            pairs = zip(y.shape[::-1], x.shape[::-1], strict=False)
            return y.shape.rank <= x.shape.rank and all(a in (1, b) for a, b in pairs)

        earlier = [y for y in self.visible if y is not x and fits(y)]
        return (
            self.pick(earlier)
            if earlier and self.rng.random() < 0.6
            else tf.constant(self.values(self.broadcastable(x.shape)))
        )

    def unary(self, x):
        return self.pick(UNARY)(x)

    def binary(self, x):
        operands = [x, self.partner(x)]
        return self.pick(BINARY)(*operands[:: self.pick([1, -1])])

    def select(self, x):
        mask = self.rng.integers(0, 4, self.broadcastable(x.shape), np.int32) < self.number
        return tf.where(mask, x, self.partner(x))

    def normalize(self, x):
        if self.rng.random() < 0.5:
            return tf.nn.softmax(x, self.axis(x))
        mean, variance = tf.nn.moments(x, [self.axis(x)], keepdims=True)
        return (x - 0.5 * mean) * tf.math.rsqrt(variance + 1)

    def mix(self, x):
        width = x.shape[-1]
        return tf.tensordot(x, self.values([width, width]) / width**0.5, 1) + self.values([width])

    def reverse(self, x):
        return tf.reverse(x, [self.axis(x)])

    def branch(self, x):
        if self.depth >= 2:
            return self.unary(x)
        flag = self.pick(
            [lambda: self.number > 1, lambda: tf.reshape(self.data, [-1])[0] > 0, lambda: tf.constant(True)]
        )()
        if self.rng.random() < 0.7:
            return tf.cond(flag, lambda: self.nested(x), lambda: self.nested(x))
        return tf.switch_case(self.number, [lambda: self.nested(x)] * 3)

    def loop(self, x):
        if self.depth >= 2:
            return self.binary(x)
        if self.rng.random() < 0.3 and x.shape.rank > 1:
            return tf.ensure_shape(tf.map_fn(self.nested, x), x.shape)

        def body(trip, a, b):
            return trip + 1, tf.tanh(self.nested(a) + b), a

        return self.pick(tf.while_loop(lambda trip, *_: trip < self.number, body, [0, x, 0.5 * x])[1:])

    def reduce(self, x):
        return self.pick(REDUCTIONS)(x, self.axis(x), keepdims=self.rng.random() < 0.5)

    def transpose(self, x):
        return tf.transpose(x, self.rng.permutation(x.shape.rank))

    def reshape(self, x):
        if x.shape.rank < 4 and self.rng.random() < 0.5:
            return tf.expand_dims(x, self.axis(x))
        flat = tf.reshape(x, tf.stack([tf.shape(x)[0], -1]))
        return tf.ensure_shape(flat, [x.shape[0], x.shape.num_elements() // x.shape[0]])

    def slice(self, x):
        cuts = [slice(None), slice(None), slice(1, None), slice(None, None, -2), slice(-2, 9), 0, -1]
        return x[tuple(self.pick(cuts) for _ in x.shape)]

    def gather(self, x):
        axis = self.axis(x)
        return tf.gather(x, self.rng.integers(0, x.shape[axis], 3), axis=axis)

    def join(self, x):
        if self.rng.random() < 0.3:
            return tf.pad(x, self.rng.integers(0, 2, (x.shape.rank, 2)))
        return tf.concat([x, self.binary(x)], self.axis(x))

    def window(self, x):
        if x.shape.rank != 4:
            return self.reshape(x)
        kernel, stride = self.rng.integers(1, 4, 2).tolist(), self.pick([1, 2])
        if self.rng.random() < 0.3:
            return self.pick([tf.nn.max_pool2d, tf.nn.avg_pool2d])(x, kernel, stride, "SAME")
        return tf.nn.conv2d(x, 0.3 * self.values([*kernel, x.shape[3], self.pick(SIZES)]), stride, "SAME")

    SAME_SHAPE = (unary, binary, binary, select, normalize, mix, reverse, branch, loop)
    NEW_SHAPE = (reduce, transpose, reshape, slice, gather, join, window)

    def graph_def(self):
        """With some of the inputs' sizes, or their ranks, left open."""
        graph = v1.get_default_graph().as_graph_def()
        for node in graph.node:
            if node.op == "Placeholder":
                shape = node.attr["shape"].shape
                for dim in shape.dim:
                    dim.size = dim.size if self.rng.random() < 0.6 else -1
                if self.rng.random() < 0.1:
                    shape.CopyFrom(tf.TensorShape(None).as_proto())
        return graph
