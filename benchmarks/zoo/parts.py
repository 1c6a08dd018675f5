"""Shared pieces of the models: weights that behave as trained ones do, and ways to save."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.random import Generator

from zoo.build import SIGNATURE

Outputs = Mapping[str, tf.Tensor]
v1 = tf.compat.v1


def normal(rng: Generator, *shape: int, scale: float = 1.0) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) * np.float32(scale)


def dense(rng: Generator, inputs: int, units: int, gain: float = 1.0) -> Callable[[tf.Tensor], tf.Tensor]:
    """An affine map of the last axis that scales the size of its input by `gain`."""
    kernel = tf.Variable(normal(rng, inputs, units, scale=gain / inputs**0.5))
    bias = tf.Variable(normal(rng, units, scale=0.1))
    return lambda x: tf.nn.bias_add(tf.tensordot(x, kernel, 1) if x.shape.rank > 2 else x @ kernel, bias)


def mlp(rng: Generator, *widths: int) -> Callable[[tf.Tensor], tf.Tensor]:
    """Dense layers with ReLU between them."""
    *hidden, last = (dense(rng, a, b, gain=1.3) for a, b in itertools.pairwise(widths))

    def apply(x: tf.Tensor) -> tf.Tensor:
        for layer in hidden:
            x = tf.nn.relu(layer(x))
        return last(x)

    return apply


def layer_norm(rng: Generator, width: int) -> Callable[[tf.Tensor], tf.Tensor]:
    gamma = tf.Variable(1 + normal(rng, width, scale=0.1))
    beta = tf.Variable(normal(rng, width, scale=0.1))

    def apply(x: tf.Tensor) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-5) * gamma + beta

    return apply


def conv_block(x: keras.KerasTensor, filters: int, kernel: Any = 3, strides: int = 1) -> keras.KerasTensor:
    x = layers.Conv2D(filters, kernel, strides, padding="same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization()(x))


def separable_block(x: keras.KerasTensor, filters: int, strides: int = 1) -> keras.KerasTensor:
    x = layers.DepthwiseConv2D(3, strides, padding="same", use_bias=False)(x)
    return conv_block(layers.ReLU()(layers.BatchNormalization()(x)), filters, 1)


def randomize(model: keras.Layer, rng: Generator) -> None:
    """Moves biases, scales and embeddings off their initial values, so that none is a no-op."""
    for weight in model.weights:
        if weight.name in ("bias", "beta"):
            weight.assign_add(normal(rng, *weight.shape, scale=0.1))
        elif weight.name == "gamma":
            weight.assign(1 + normal(rng, *weight.shape, scale=0.1))
        elif weight.name == "embeddings":
            weight.assign(normal(rng, *weight.shape))
        elif weight.name == "kernel" and weight.ndim == 4:
            weight.assign(normal(rng, *weight.shape, scale=(2 / np.prod(weight.shape[:3])) ** 0.5))


def calibrate(model: keras.Model, rng: Generator, sample: Any, branch_ends: Sequence[str] = ()) -> None:
    """Randomizes a model and fits its BatchNormalization statistics to `sample`.

    A deep random network amplifies rounding errors. To tame it, ReLUs are biased towards their
    linear side, and the normalizations whose names end in one of `branch_ends` are damped.
    """
    randomize(model, rng)
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
            if layer.name.endswith(tuple(branch_ends)):
                layer.gamma.assign(0.3 * layer.gamma)
            else:
                layer.beta.assign(layer.beta + 0.6)
    model(sample, training=True)


def save(
    path: Path, serve: Callable[..., Outputs], tables: Iterable[Any] = (), **inputs: tf.TensorSpec
) -> None:
    """Saves a function as a TF2 SavedModel, with the variables and lookup `tables` it uses."""
    specs = {key: tf.TensorSpec.from_spec(spec, key) for key, spec in inputs.items()}
    root = tf.Module()
    root.serve = tf.function(serve, autograph=False)
    function = root.serve.get_concrete_function(**specs)
    root.weights, root.tables = list(function.variables), list(tables)
    tf.saved_model.save(root, str(path), {SIGNATURE: function})


def save_v1(path: Path, inputs: Outputs, outputs: Outputs) -> None:
    """Initializes the default graph and saves it as an Estimator would."""
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {SIGNATURE: v1.saved_model.predict_signature_def(inputs, outputs)},
            assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
        )
        builder.save()
