"""Encoders over padded sequences, with products wide enough to skip the tokens that nothing reads."""

import numpy as np
import tensorflow as tf
from kit import graph

WIDTH, HEADS, LENGTH = 128, 2, 12


def weights(seed, rows=WIDTH, columns=WIDTH):
    steps = tf.range(rows, dtype=tf.float32)[:, None] * tf.range(columns, dtype=tf.float32)
    return tf.sin(steps % 97 + seed) / rows**0.5


def dense(x, seed):
    return x @ weights(seed)


def norm(x):
    mean, variance = tf.nn.moments(x, -1, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-12)


def attend(x, hide):
    q, k, v = (tf.reshape(dense(x, seed), [-1, LENGTH, HEADS, WIDTH // HEADS]) for seed in (1, 2, 3))
    q, k, v = (tf.transpose(part, [0, 2, 1, 3]) for part in (q, k, v))
    mixed = tf.nn.softmax(hide(tf.matmul(q, k, transpose_b=True) / 8)) @ v
    return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, LENGTH, WIDTH])


def encode(x, hide, flatten=lambda x: x):
    x = flatten(x * weights(0, 1) + weights(7, LENGTH))
    for _ in range(2):
        x = norm(x + dense(flatten(attend(x, hide)), 4))
        x = norm(x + dense(tf.nn.gelu(dense(x, 5)), 6))
    return tf.reshape(x, [-1, LENGTH, WIDTH])


def selected(visible):
    return lambda scores: tf.where(visible[:, None, None, :], scores, -1e9)


def added(visible, low=-1e9):
    return lambda scores: scores + low * (1 - tf.cast(visible, tf.float32))[:, None, None, :]


def pooled(x, visible):
    return tf.reduce_sum(x * tf.cast(visible, tf.float32)[..., None], 1)


def flat(x, visible):
    return encode(x, added(visible), lambda x: tf.reshape(x, [-1, WIDTH]))[:, 0:1]


def causal(x, visible):
    """With padding on the left, the first queries see nothing, and so weigh all keys alike."""
    seen = visible[:, None, None, :] & (tf.range(LENGTH)[:, None] >= tf.range(LENGTH))
    return encode(x, lambda scores: tf.where(seen, scores, -1e9))[:, 1]


def unit_rows(x, visible):
    """A row of zeros would become NaN."""
    y = dense(x * weights(0, 1), 1)
    return pooled(y / tf.sqrt(tf.reduce_sum(tf.square(y), -1, keepdims=True)), visible)


def cases(draw):
    x, visible = draw(3, LENGTH, 1), np.arange(LENGTH) < np.array([[LENGTH], [4], [7]])
    encoders = {
        "mean": lambda x, visible: pooled(encode(x, selected(visible)), visible),
        "largest": lambda x, visible: tf.reduce_max(
            tf.where(visible[..., None], encode(x, added(visible)), -9), 1
        ),
        "first": lambda x, visible: encode(x, added(visible))[:, 0],
        "last": lambda x, visible: encode(x, selected(visible))[:, -1],
        "gathered": lambda x, visible: tf.gather(encode(x, added(visible)), [9, 2], axis=1),
        "weak_mask": lambda x, visible: pooled(encode(x, added(visible, -2.0)), visible),
        "unmasked": lambda x, visible: pooled(encode(x, tf.identity), visible),
        "all_read": lambda x, visible: tf.reduce_max(encode(x, added(visible)), 1),
        "flat": flat,
        "unit_rows": unit_rows,
    }
    for name, encoder in encoders.items():
        yield graph(name, encoder, x, visible)
    yield graph("causal", causal, x, visible[:, ::-1])
    yield graph("nothing_visible", encoders["last"], x, visible & [[True], [False], [True]])
    yield graph("one_mask", encoders["mean"], x, visible[1:2])
    yield graph("one_sequence", encoders["mean"], x[:1], visible)
    yield graph("not_finite", encoders["mean"], np.where(visible[..., None], x, np.float32("nan")), visible)
