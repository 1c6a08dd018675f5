"""SavedModels that wrap StableHLO: three from Keras on JAX, and one from plain JAX. Each has an open batch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import keras
import numpy as np
import tensorflow as tf
from jax import numpy as jnp
from jax.experimental import jax2tf
from keras import layers
from numpy.random import Generator

from zoo.build import Builder, Requests


@dataclass
class Network:
    apply: Callable[[Any, Any], Any]
    """The JAX function of the weights and the input."""
    weights: Any
    export: Callable[[Path], None]
    requests: Requests


def of_keras(x: Any, y: Any, rng: Generator, draw: Callable[[int], np.ndarray], large: int) -> Network:
    model = keras.Model(x, y)
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign(weight.value + rng.uniform(0, 0.2, weight.shape).astype(np.float32))
    weights = [
        [v.value for v in group] for group in (model.trainable_variables, model.non_trainable_variables)
    ]
    return Network(
        lambda weights, x: model.stateless_call(*weights, x, training=False)[0],
        weights,
        lambda path: model.export(path, verbose=False),
        Requests(lambda batch: {"x": draw(batch)}, (1,), (large,)),
    )


def mlp(rng: Generator) -> Network:
    y = x = keras.Input((256,), name="x")
    for units in (1024, 512, 256):
        y = layers.Dropout(0.1)(layers.Dense(units, activation="relu")(y))
    y = layers.Dense(10, activation="softmax")(y)
    return of_keras(x, y, rng, lambda batch: rng.standard_normal((batch, 256), np.float32), 256)


def convnet(rng: Generator) -> Network:
    def convolve(y: Any, channels: int) -> Any:
        return layers.BatchNormalization()(layers.Conv2D(channels, 3, padding="same", use_bias=False)(y))

    y = x = keras.Input((64, 64, 3), name="x")
    for channels in (32, 64, 128):
        y = layers.ReLU()(convolve(y, channels))
        y = layers.ReLU()(y + convolve(layers.ReLU()(convolve(y, channels)), channels))
        y = layers.MaxPool2D()(y)
    y = layers.Dense(100, activation="softmax")(layers.GlobalAveragePooling2D()(y))
    return of_keras(x, y, rng, lambda batch: rng.standard_normal((batch, 64, 64, 3), np.float32), 16)


def transformer(rng: Generator) -> Network:
    x = keras.Input((64,), dtype="int32", name="x")
    y = layers.Embedding(8000, 256, embeddings_initializer=keras.initializers.RandomNormal(stddev=1))(x)
    for _ in range(4):
        y = layers.LayerNormalization()(y + layers.MultiHeadAttention(8, 32)(y, y))
        y = layers.LayerNormalization()(y + layers.Dense(256)(layers.Dense(1024, activation="gelu")(y)))
    y = layers.Dense(5, activation="softmax")(layers.GlobalAveragePooling1D()(y))
    return of_keras(x, y, rng, lambda batch: rng.integers(8000, size=(batch, 64), dtype=np.int32), 16)


def scan(rng: Generator) -> Network:
    """A GRU over 100 steps."""
    shapes = {"input": (64, 768), "state": (256, 768), "bias": (1, 768), "head": (256, 8)}
    weights = {name: jnp.float32(rng.standard_normal(shape) / 16) for name, shape in shapes.items()}

    def apply(weights: Any, x: Any) -> Any:
        def step(state: Any, x: Any) -> tuple[Any, Any]:
            new = jnp.split(x @ weights["input"] + weights["bias"], 3, axis=1)
            old = jnp.split(state @ weights["state"], 3, axis=1)
            update, reset = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
            state = update * state + (1 - update) * jnp.tanh(new[2] + reset * old[2])
            return state, state

        states = jax.lax.scan(step, jnp.zeros((x.shape[0], 256)), x.swapaxes(0, 1))[1]
        return jax.nn.softmax(states.swapaxes(0, 1) @ weights["head"])

    def export(path: Path) -> None:
        module = tf.Module()
        module.weights = {name: tf.Variable(value) for name, value in weights.items()}
        converted = jax2tf.convert(apply, polymorphic_shapes=[None, "batch, 100, 64"], with_gradient=False)
        serve = tf.function(lambda x: {"output_0": converted(dict(module.weights), x)}, autograph=False)
        tf.saved_model.save(
            module, str(path), serve.get_concrete_function(tf.TensorSpec((None, 100, 64), name="x"))
        )

    requests = Requests(lambda batch: {"x": rng.standard_normal((batch, 100, 64), np.float32)}, (1,), (32,))
    return Network(apply, weights, export, requests)


NETWORKS = {network.__name__: network for network in (mlp, convnet, transformer, scan)}


def builder(name: str) -> Builder:
    def build(path: Path, rng: Generator) -> Requests:
        network = NETWORKS[name](rng)
        network.export(path)
        return network.requests

    build.__name__ = name
    return build


MODELS = [builder(name) for name in NETWORKS]
