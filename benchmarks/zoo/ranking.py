"""Recommendation, click prediction and tabular models."""

from pathlib import Path
from tempfile import TemporaryDirectory

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.random import Generator

from cases import Tensors
from zoo import data
from zoo.build import Requests
from zoo.parts import Outputs, calibrate, mlp, normal, save, save_v1, v1


def wide_deep(path: Path, rng: Generator) -> Requests:
    """Wide & Deep over 40 features of serialized tf.Examples, made of feature columns."""
    fc = tf.feature_column
    numbers = [f"number_{i}" for i in range(14)]
    listed = {f"listed_{i}": size for i, size in enumerate([8, 24, 50, 200, 500, 1000, 5000, 20000] * 2)}
    hashed = {f"hashed_{i}": size for i, size in enumerate([1000, 10000, 10000, 50000, 100000])}
    counted = {"hour": 24, "weekday": 7}
    bags = {f"bag_{i}": size for i, size in enumerate([2000, 20000, 50000])}

    with TemporaryDirectory() as assets, tf.Graph().as_default():
        v1.set_random_seed(int(rng.integers(2**31)))
        categories = []
        for name, size in listed.items():
            file = Path(assets, f"{name}.txt")
            file.write_text("".join(f"{name}:{i}\n" for i in range(size)))
            categories.append(fc.categorical_column_with_vocabulary_file(name, str(file), num_oov_buckets=1))
        categories += [fc.categorical_column_with_identity(name, size) for name, size in counted.items()]
        hashes = [fc.categorical_column_with_hash_bucket(*item) for item in (hashed | bags).items()]
        numeric = [fc.numeric_column(name, default_value=0.0) for name in numbers]
        buckets = [fc.bucketized_column(column, [-1.5, -1, -0.5, 0, 0.5, 1, 1.5]) for column in numeric[:6]]
        crosses = [fc.crossed_column(pair, 100000) for pair in zip(buckets, categories, strict=False)]
        embedded = categories[2:-2] + hashes
        wide = categories + buckets + crosses
        deep = [
            *numeric,
            *map(fc.indicator_column, categories[:2] + categories[-2:]),
            *(fc.embedding_column(column, 16, combiner="mean") for column in embedded),
        ]

        examples = v1.placeholder(tf.string, [None], name="input_example_tensor")
        features = tf.io.parse_example(examples, fc.make_parse_example_spec(wide + deep))
        with v1.variable_scope("dnn"):
            x = v1.feature_column.input_layer(features, deep)
        logits = mlp(rng, x.shape[1], 512, 256, 128, 1)(x)
        with v1.variable_scope("linear"):
            weight = v1.truncated_normal_initializer(stddev=0.15)
            for column in wide:
                embedding = fc.embedding_column(column, 1, combiner="sum", initializer=weight)
                logits += v1.feature_column.input_layer(features, [embedding])
        save_v1(path, {"examples": examples}, {"logits": logits, "probability": tf.sigmoid(logits)})

    def example() -> bytes:
        def values(name: str, size: int, count: int) -> list[str]:
            return [f"{name}:{i}" for i in data.skewed(rng, size + size // 8, count)]

        def present() -> int:
            return int(rng.random() < 0.95)

        return data.example(
            {name: normal(rng, present()) for name in numbers}
            | {name: values(name, size, present()) for name, size in (listed | hashed).items()}
            | {name: rng.integers(size, size=1) for name, size in counted.items()}
            | {name: values(name, size, int(rng.integers(20))) for name, size in bags.items()}
        )

    return Requests(lambda batch: {"examples": data.strings(example() for _ in range(batch))}, (1,), (256,))


def dlrm(path: Path, rng: Generator) -> Requests:
    """DLRM: 13 counts, 26 embedding tables and their pairwise dot products."""
    width = 32
    sizes = np.geomspace(4, 200_000, 26).astype(np.int64)
    tables = [tf.Variable(normal(rng, size, width, scale=width**-0.25)) for size in sizes]
    rows, columns = np.tril_indices(27, -1)
    bottom, top = mlp(rng, 13, 512, 256, width), mlp(rng, width + len(rows), 512, 256, 1)

    def serve(counts: tf.Tensor, ids: tf.Tensor) -> Outputs:
        x = tf.nn.relu(bottom(0.3 * tf.math.log1p(counts)))
        vectors = tf.stack([x, *(tf.nn.embedding_lookup(t, ids[:, i]) for i, t in enumerate(tables))], 1)
        dots = tf.reshape(tf.matmul(vectors, vectors, transpose_b=True), [-1, 27 * 27])
        pairs = tf.gather(dots, rows * 27 + columns, axis=1)
        return {"probability": tf.sigmoid(top(tf.concat([x, pairs], 1)))}

    def draw(batch: int) -> Tensors:
        counts = data.skewed(rng, 1000, batch, 13).astype(np.float32)
        return {"counts": counts, "ids": data.skewed(rng, sizes, batch, 26)}

    save(path, serve, counts=tf.TensorSpec([None, 13]), ids=tf.TensorSpec([None, 26], tf.int64))
    return Requests(draw, (1,), (512,))


def two_tower(path: Path, rng: Generator) -> Requests:
    """Retrieval: a query tower against the 100,000 candidates that the item tower has indexed."""
    users = [f"user-{i:07d}" for i in range(50_000)]
    items = [f"item-{i:07d}" for i in range(100_000)]
    user_index, item_index = layers.StringLookup(vocabulary=users), layers.StringLookup(vocabulary=items)
    user_table, item_table = (tf.Variable(normal(rng, len(ids) + 1, 32)) for ids in (users, items))
    query_tower, item_tower = mlp(rng, 64, 256, 128, 64), mlp(rng, 32, 256, 128, 64)
    encoded = item_tower(item_table[1:])
    candidates = tf.Variable(tf.math.l2_normalize(encoded - tf.reduce_mean(encoded, 0), 1))
    identifiers = tf.Variable(items)

    def serve(user: tf.Tensor, history: tf.Tensor) -> Outputs:
        seen = tf.reduce_mean(tf.gather(item_table, item_index(history)), 1)
        query = query_tower(tf.concat([tf.gather(user_table, user_index(user)), seen], 1))
        scores = tf.matmul(tf.math.l2_normalize(query, 1), candidates, transpose_b=True)
        best, indices = tf.math.top_k(scores, 50)
        return {"scores": best, "items": tf.gather(identifiers, indices)}

    def draw(batch: int, length: int) -> Tensors:
        history = data.strings(items[i] for i in data.skewed(rng, len(items), batch * length))
        user = data.strings(f"user-{i:07d}" for i in rng.integers(55_000, size=batch))
        return {"user": user, "history": history.reshape(batch, length)}

    save(
        path,
        serve,
        tables=[user_index.lookup_table, item_index.lookup_table],
        user=tf.TensorSpec([None], tf.string),
        history=tf.TensorSpec([None, None], tf.string),
    )
    return Requests(draw, (1, 20), (32, 20), ranked="scores")


def tabular_mlp(path: Path, rng: Generator) -> Requests:
    """A small Keras classifier, where the cost of a call is mostly overhead."""
    mean, spread = normal(rng, 30, scale=20), np.exp(normal(rng, 30))

    def draw(batch: int) -> Tensors:
        return {"features": mean + spread * normal(rng, batch, 30)}

    features = keras.Input([30], name="features")
    x = layers.Normalization(mean=mean, variance=spread**2)(features)
    for units in (128, 64, 32):
        x = layers.Dropout(0.1)(layers.BatchNormalization()(layers.Dense(units, "relu")(x)))
    model = keras.Model(features, layers.Dense(5, "softmax")(x))
    calibrate(model, rng, draw(1024)["features"])
    model.export(str(path), verbose=False)
    return Requests(draw, (1,), (256,))


MODELS = [wide_deep, dlrm, two_tower, tabular_mlp]
