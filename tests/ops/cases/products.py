"""Matrix products, convolutions and pooling, alone and as the layers that the passes rewrite."""

from dataclasses import replace

import numpy as np
import tensorflow as tf
from kit import graph, op, refused

EQUATIONS = {
    "abc,cde->abde": [(2, 3, 4), (4, 2, 3)],
    "abcd,cde->abe": [(2, 3, 2, 3), (2, 3, 5)],
    "aecd,abcd->acbe": [(2, 5, 3, 4), (2, 6, 3, 4)],
    "acbe,aecd->abcd": [(2, 3, 6, 5), (2, 5, 3, 4)],
    "abc,edc->abde": [(2, 3, 4), (2, 3, 4)],
    "ajk,kjb->ba": [(2, 3, 4), (4, 3, 5)],
    "aib,ajb->aijb": [(2, 3, 4), (2, 2, 4)],
    "...ij,...jk->...ik": [(2, 1, 2, 3), (3, 3, 2)],
    "ij,k->k": [(2, 3), (4,)],
    "i,j->ij": [(3,), (4,)],
    "ii->i": [(3, 3)],
    "i->ii": [(3,)],
    "ijk->kj": [(2, 3, 4)],
}


def matrix_products(draw):
    for left in (False, True):
        for right in (False, True):
            a, b = draw(7, 9), draw(9, 18)
            yield op(
                "MatMul", a=a.T if left else a, b=b.T if right else b, transpose_a=left, transpose_b=right
            )
    for dtype in (np.float64, np.int32, np.complex64):
        yield op("MatMul", a=draw(2, 3, dtype=dtype), b=draw(3, 4, dtype=dtype))
    yield op("MatMul", a=draw(2, 0), b=draw(0, 3))
    yield op("MatMul", a=draw(0, 2), b=draw(2, 3))
    yield op("BatchMatMul", x=draw(2, 3, 4), y=draw(2, 5, 4), adj_y=True)
    yield op("BatchMatMulV2", x=draw(2, 3, 4), y=draw(4, 5))
    yield op("BatchMatMulV2", x=draw(2, 1, 4, 3), y=draw(3, 4, 2), adj_x=True)
    yield op("BatchMatMulV3", x=draw(2, 3, dtype=np.int8), y=draw(3, 2, dtype=np.int8), Tout=np.int32)
    for equation, shapes in EQUATIONS.items():
        yield op("Einsum", inputs=[draw(*shape) for shape in shapes], equation=equation)
    yield refused(op("MatMul", a=draw(2, 3), b=draw(4, 2)))
    yield refused(op("MatMul", a=draw(1, 2, 3), b=draw(3, 2)))
    yield refused(op("BatchMatMulV2", x=draw(2, 2, 3), y=draw(3, 3, 2)))
    yield refused(op("Einsum", inputs=[draw(2, 3), draw(1, 2)], equation="ij,jk->ik"))


def through_channels_last(kernel, x):
    return tf.transpose(tf.nn.conv2d(tf.transpose(x, [0, 2, 3, 1]), kernel, [2, 1], "SAME"), [0, 3, 1, 2])


def windows(draw):
    x, ones, twos = draw(2, 7, 6, 4), [1, 1, 1, 1], [1, 2, 2, 1]
    explicit = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0]}
    for padding in ({"padding": "SAME"}, {"padding": "VALID"}, explicit):
        for strides in (ones, twos):
            yield op("Conv2D", input=x, filter=draw(3, 2, 4, 5), strides=strides, **padding)
            yield op(
                "DepthwiseConv2dNative", input=x, filter=draw(3, 3, 4, strides[1]), strides=strides, **padding
            )
            yield op("MaxPool", input=x, ksize=[1, 3, 2, 1], strides=strides, **padding)
    yield op("Conv2D", input=x, filter=draw(2, 2, 2, 6), strides=ones, padding="SAME", dilations=[1, 2, 3, 1])
    nchw = op(
        "Conv2D", input=x, filter=draw(2, 1, 7, 3), strides=[1, 1, 2, 1], padding="SAME", data_format="NCHW"
    )
    yield replace(nchw, equivalent=through_channels_last)
    yield op("Conv2D", input=x[:0], filter=draw(1, 1, 4, 3), strides=ones, padding="VALID")
    volume, steps = draw(1, 4, 5, 3, 2), [1, 2, 1, 2, 1]
    yield op("Conv3D", input=volume, filter=draw(2, 3, 2, 2, 3), strides=steps, padding="SAME")
    for padding in ("SAME", "VALID"):
        yield op("AvgPool", value=x, ksize=[1, 3, 3, 1], strides=twos, padding=padding)
        for name in ("MaxPool3D", "AvgPool3D"):
            yield op(name, input=volume, ksize=[1, 2, 3, 2, 1], strides=steps, padding=padding)
    yield refused(op("Conv2D", input=x, filter=draw(1, 1, 3, 2), strides=ones, padding="SAME"))
    yield refused(op("Conv2D", input=x[0], filter=draw(1, 1, 4, 2), strides=ones, padding="SAME"))
    yield refused(op("Conv2D", input=x, filter=draw(9, 1, 4, 2), strides=ones, padding="VALID"))
    yield refused(op("MaxPool", input=x[0], ksize=ones, strides=ones, padding="SAME"))


def residual_block(x, kernel, scale, offset, mean, variance):
    y = tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), kernel, 1, "VALID")
    y = tf.raw_ops.FusedBatchNormV3(
        x=y, scale=scale, offset=offset, mean=mean, variance=variance, is_training=False
    )
    return tf.nn.relu6(y[0] + x)


def feed_forward(x, kernel, bias, positions):
    rows = tf.reshape(x, [tf.reduce_prod(tf.shape(x)[:2]), 6]) @ kernel
    y = tf.nn.gelu(tf.reshape(rows, tf.concat([tf.shape(x)[:2], [6]], 0)) + bias) + positions
    mean, variance = tf.nn.moments(x + y, [-1], keepdims=True)
    return (x + y - mean) * tf.math.rsqrt(variance + 1e-5)


def attention(x, query, key):
    heads = [tf.transpose(tf.reshape(x @ w, [-1, 5, 2, 3]), [0, 2, 1, 3]) for w in (query, key)]
    scores = heads[0] @ tf.transpose(heads[1], [0, 1, 3, 2])
    return tf.nn.softmax(tf.where(x[:, None, None, :, 0] > -1, 0.5 * scores, -1e9))


def layers(draw):
    statistics = [draw(4), draw(4), draw(4), draw.uniform(0.5, 2, 4)]
    yield graph("residual_block", residual_block, draw(2, 5, 4, 4), draw(3, 3, 4, 4), *statistics)
    yield graph("feed_forward", feed_forward, draw(2, 5, 6), draw(6, 6), draw(6), draw(5, 6))
    yield graph("attention", attention, draw(2, 5, 6), draw(6, 6), draw(6, 6))
    dense = [draw(3, 4), draw(4, 5)]
    yield graph("shared_weights", lambda x, w, s: [x @ w * s, 1 - x @ w, x @ w], *dense, draw(5))
    yield graph("growing_epilogue", lambda x, w, y: tf.nn.relu(x @ w + y) > 1, *dense, draw(2, 1, 1))
    yield graph("crossed_bounds", lambda x, w: tf.minimum(tf.maximum(x @ w, 1), -1), *dense)
    yield graph("infinite_scale", lambda x, w: (x @ w) / 0.0, *dense)


def scaled_inputs(draw):
    def normalized(x, w, scale, shift, v):
        return (tf.nn.relu(x @ w) * scale + shift) @ v

    x, w = draw(3, 4), draw(4, 5)
    yield graph("norm_before_product", normalized, x, w, draw(5), draw(5), draw(5, 2))
    yield graph("norm_that_broadcasts", normalized, x, w[:, :1], draw(5), draw(5), draw(5, 2))
    for mean in (draw(4), 3000 * draw(4)):
        inputs = [x + mean, mean, draw.uniform(0.5, 2, 4), w.T]
        yield graph("standardized", lambda x, m, s, w: tf.matmul((x - m) / s, w, transpose_b=True), *inputs)


def rankings(draw):
    def items(count):
        """Made in the graph, to keep the recording small. Their values are exact, and no two are alike."""
        column, k = tf.range(count)[:, None], tf.range(8)
        return tf.cast((column * (k * 58 + 37) + k * 411) % (1031 + 6 * k) - 500, tf.float32) / 512

    def scores(x):
        return tf.matmul(x, items(1280), transpose_b=True)

    def biased(x):
        return 0.5 * (x @ tf.transpose(items(1280))) + items(1280)[:, 3]

    x = np.round(draw(6, 8) * 16) / 16
    hard = x.copy()
    hard[1], hard[3, 2], hard[4, 5] = 0, np.nan, 1e30
    for name, activation in {
        "plain": tf.identity,
        "sigmoid": lambda y: tf.sigmoid(y / 4),
        "saturated": lambda y: tf.nn.relu6(y + 2) * 3,
        "falling": lambda y: tf.nn.relu(y + 20) * -2,
    }.items():
        yield graph(f"top_k_{name}", lambda x, f=activation: tf.math.top_k(f(scores(x)), 4), x)
        yield graph(f"argmax_{name}", lambda x, f=activation: tf.argmax(f(biased(x)), -1), hard)
    yield graph("top_k_of_hard_rows", lambda x: tf.math.top_k(scores(x), 3), hard)
    yield graph("top_k_of_no_rows", lambda x: tf.math.top_k(scores(x), 3), x[:0])
    yield graph("top_k_of_sequences", lambda x: tf.math.top_k(biased(x), 2), x.reshape(2, 3, 8))
    yield graph("argmax_of_columns", lambda x: tf.argmax(scores(x), 0, tf.int32)[:20], x)
    # A `k` that depends on the rows is not known to the compiler.
    for factor in (0, 1, 20, 641):
        case = graph(
            "top_k_at_run_time", lambda x, f=factor: tf.math.top_k(scores(x), f * tf.shape(x)[0]), x[:2]
        )
        yield refused(case) if factor > 640 else case
    yield refused(graph("top_k_of_wrong_depth", lambda x: tf.math.top_k(scores(x), 3), x[:, :7]))


def cases(draw):
    for group in (matrix_products, windows, layers, scaled_inputs, rankings):
        yield from group(draw)
