"""What cases are written with."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf


@dataclass
class Case:
    name: str
    function: Callable
    inputs: list
    fails: bool = False
    equivalent: Callable | None = None
    """Gives the answer, where TensorFlow has no CPU kernel for `function` itself."""


def graph(name, function, *inputs):
    """A case of several ops. `function` gets a placeholder for each input."""
    return Case(name, function, [np.asarray(x) for x in inputs])


def op(op_name, /, **arguments):
    """A case of one op. NumPy values, and lists of them, are its inputs; the rest are its attributes."""
    flat = tf.nest.flatten(arguments)
    fed = [at for at, value in enumerate(flat) if isinstance(value, np.ndarray | np.generic)]

    def build(*placeholders):
        values = dict(enumerate(flat)) | dict(zip(fed, placeholders, strict=True))
        return getattr(tf.raw_ops, op_name)(**tf.nest.pack_sequence_as(arguments, list(values.values())))

    return graph(op_name, build, *(flat[at] for at in fed))


def refused(case):
    """A case that TensorFlow refuses. Ferroflow must give the same status code."""
    return replace(case, fails=True)


def i32(value):
    return np.array(value, np.int32)


def i64(value):
    return np.array(value, np.int64)


def f32(value):
    return np.array(value, np.float32)


def strings(value):
    return np.array(value, object)


@dataclass
class Draw:
    """Seeded arrays of a given shape."""

    rng: np.random.Generator

    def __call__(self, *shape, dtype=np.float32):
        dtype = np.dtype(dtype)
        if dtype.kind in "iu":
            return self.integers(-20 if dtype.kind == "i" else 0, 20, *shape, dtype=dtype)
        if dtype.kind == "O":
            return strings(np.char.encode(self.integers(0, 5000, *shape).astype(str)).tolist()).reshape(shape)
        values = self.rng.standard_normal(shape)
        if dtype.kind == "c":
            values = values + 1j * self.rng.standard_normal(shape)
        return np.asarray(values > 0 if dtype.kind == "b" else values, dtype)

    def integers(self, low, high, *shape, dtype=np.int32):
        return np.asarray(self.rng.integers(low, high, shape), dtype)

    def uniform(self, low, high, *shape, dtype=np.float32):
        return np.asarray(self.rng.uniform(low, high, shape), dtype)
