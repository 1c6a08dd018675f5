"""Attention in several spellings, with enough scores to be taken in blocks."""

import tensorflow as tf
from kit import graph


def sequences(x, length):
    """Queries, keys and values as [batch, position, head, depth], made from a small input."""
    positions = tf.range(length, dtype=tf.float32)[:, None, None]
    return [tf.sin(x * (positions + offset)) for offset in (0.3, 1.7, 2.9)]


def keras_style(x, visible):
    q, k, v = sequences(x, 70)
    logits = tf.einsum("btnh,bsnh->bnts", q, k) * 0.5
    mask = tf.logical_and(tf.ones_like(logits, tf.bool), visible[:, None, None, :])
    return tf.einsum("bnts,bsnh->btnh", tf.nn.softmax(tf.where(mask, logits, -1e30)), v)


def transposed(x, length):
    q, k, v = (tf.transpose(part, [0, 2, 1, 3]) for part in sequences(x, length))
    future = tf.cast(tf.range(length)[:, None] < tf.range(length), tf.float32)
    return tf.nn.softmax(-1e9 * future + tf.matmul(q, k, transpose_b=True) / 2) @ v


def shared_keys(x):
    q, k, v = (tf.transpose(part, [0, 2, 1, 3]) for part in sequences(x, 50))
    return tf.nn.relu(tf.matmul(q, k[:, :1], transpose_b=True)) @ v[:1, :1]


def wider_mask(x, mask):
    q, k, v = (part[0, :, 0] for part in sequences(x, 100))
    return tf.tanh(tf.matmul(q, k, transpose_b=True) + mask) @ v


def row_maxima(x, v):
    q, k, _ = (part[:, :, 0] for part in sequences(x, 80))
    return tf.reduce_max(tf.matmul(q, k, transpose_b=True), -1, keepdims=True) @ v


def cases(draw):
    yield graph("keras_style", keras_style, draw(3, 1, 2, 4), draw(3, 70) > -0.5)
    yield graph("heads", lambda x: transposed(x, 40), draw(1, 1, 7, 3))
    yield graph("rows", lambda x: transposed(x, 333), draw(1, 1, 1, 5))
    yield graph("few", lambda x: transposed(x, 5), draw(2, 1, 2, 3))
    yield graph("shared_keys", shared_keys, draw(2, 1, 3, 4))
    yield graph("wider_mask", wider_mask, draw(1, 1, 1, 4), draw(2, 1, 100))
    yield graph("row_maxima", row_maxima, draw(2, 1, 1, 4), draw(1, 3))
