"""Convolutions with the ops around them, at sizes for which the compiler picks other algorithms."""

import numpy as np
import tensorflow as tf
from kit import graph


def weights(draw, *shape):
    return draw(*shape) / np.float32(np.sqrt(np.prod(shape[:-1])))


def sequence(x, first, second, bias):
    x = tf.tile(x, [1, 15, 1])
    y = tf.nn.relu(tf.nn.bias_add(tf.nn.conv1d(x, first, 1, "SAME"), bias) + x)
    return tf.nn.softmax(tf.nn.conv1d(y, second, 2, "VALID") * bias)[:, ::7]


def reshaped(x, kernel, row, other):
    y = tf.nn.conv2d(x, kernel, 1, "SAME")
    flat = tf.reshape(y, [2, -1, 4])
    return (
        tf.tanh(flat + row) * other,
        tf.reshape(y, [2, -1, 2]) + row[:2],
        tf.expand_dims(y, 1) * tf.reshape(row, [1, 1, 1, 1, 4]),
    )


def image(x, kernel, bias):
    return tf.nn.silu(tf.nn.conv2d(tf.tile(x, [1, 4, 5, 1]), kernel, 1, "SAME") + bias)[:, ::3, ::3]


def outliers(x, kernel):
    return tf.nn.conv2d(tf.tile(x, [1, 4, 5, 1]), kernel, 1, "VALID")[:, :13, :13]


def spectrogram(x):
    return tf.abs(tf.signal.stft(x, frame_length=20, frame_step=7, fft_length=32))


def inverted_residual(pixels, stem, expand, depthwise, project, bias):
    x = tf.nn.conv2d(tf.cast(tf.tile(pixels, [1, 7, 5, 1]), tf.float32) / 255, stem, 2, "SAME")
    y = tf.nn.silu(tf.nn.conv2d(x, expand, 1, "SAME") + bias)
    y = tf.nn.relu6(tf.nn.depthwise_conv2d(y, depthwise, [1] * 4, "SAME"))
    y = tf.nn.conv2d(y, project, 1, "SAME") + x
    y = tf.nn.max_pool2d(tf.nn.conv2d(y, expand, 1, "VALID"), 3, 2, "SAME")
    return tf.nn.avg_pool2d(y, [4, 9], [3, 9], "VALID")


def cases(draw):
    filters = [weights(draw, 5, 32, outputs) for outputs in (32, 32)]
    yield graph("sequence", sequence, draw(1, 50, 32), *filters, draw(32))
    yield graph("reshaped", reshaped, draw(2, 3, 2, 2), draw(2, 2, 2, 4), draw(4), draw(2, 6, 4))
    x, kernel = draw(1, 12, 11, 16), weights(draw, 3, 3, 16, 24)
    yield graph("image", image, x, kernel, draw(24))
    x = x.copy()
    x[0, 2, 3, 1], x[0, 9, 9, 0], x[0, 9, 1] = np.inf, np.nan, 1e9
    yield graph("outliers", outliers, x, kernel)
    shapes = (3, 3, 3, 8), (1, 1, 8, 24), (3, 3, 24, 1), (1, 1, 24, 8)
    filters = [weights(draw, *shape) for shape in shapes]
    pixels = draw.integers(0, 256, 2, 13, 15, 3, dtype=np.uint8)
    yield graph("inverted_residual", inverted_residual, pixels, *filters, draw(24))
    yield graph("spectrogram", spectrogram, draw(2, 60))
