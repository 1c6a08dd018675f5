"""Models of the zoo's families with other architectures, sizes and spellings. They show whether speed carries over."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.random import Generator

from cases import Tensors
from zoo import data
from zoo.build import Requests
from zoo.parts import Outputs, calibrate, conv_block, dense, layer_norm, normal, randomize, save


def deep_cross(path: Path, rng: Generator) -> Requests:
    """DCN-v2 over named raw features, with Keras's preprocessing layers."""
    vocabularies = {
        f"word_{i}": data.words(rng, size) for i, size in enumerate([12, 90, 700, 3000, 15000] * 2)
    }
    hashed, numbers = [f"id_{i}" for i in range(4)], [f"number_{i}" for i in range(9)]
    inputs = {name: keras.Input([1], dtype="string", name=name) for name in [*vocabularies, *hashed]}
    inputs |= {name: keras.Input([1], name=name) for name in numbers}

    def embed(ids: keras.KerasTensor, size: int, width: int) -> keras.KerasTensor:
        return layers.Flatten()(layers.Embedding(size, width)(ids))

    parts = [
        embed(layers.StringLookup(vocabulary=words)(inputs[name]), len(words) + 1, 12)
        for name, words in vocabularies.items()
    ]
    parts += [embed(layers.Hashing(30_000)(inputs[name]), 30_000, 20) for name in hashed]
    parts += [
        embed(layers.Discretization([-1.0, -0.3, 0.3, 1.0])(inputs[name]), 5, 4) for name in numbers[:3]
    ]
    parts += [layers.Normalization(mean=0.2, variance=1.5)(inputs[name]) for name in numbers]
    x = first = deep = layers.Concatenate()(parts)
    for _ in range(3):
        x = x + 0.3 * first * layers.Dense(first.shape[1])(layers.Dense(48, use_bias=False)(x))
    for units in (200, 100):
        deep = layers.Dense(units, "swish")(deep)
    model = keras.Model(inputs, layers.Dense(1, "sigmoid")(layers.Concatenate()([x, deep])))
    randomize(model, rng)
    model.export(str(path), verbose=False)

    def draw(batch: int) -> Tensors:
        columns = {
            name: data.strings(words[i] for i in data.skewed(rng, len(words), batch))
            for name, words in vocabularies.items()
        }
        columns |= {name: data.strings(map(str, rng.integers(10**9, size=batch))) for name in hashed}
        columns |= {name: normal(rng, batch) for name in numbers}
        return {name: column[:, None] for name, column in columns.items()}

    return Requests(draw, (1,), (200,))


def session_gru(path: Path, rng: Generator) -> Requests:
    """The next item of a session: two Keras GRUs, whose state is scored against the item embeddings."""
    items, width = 37_000, 96
    clicks = keras.Input([None], dtype="int32")
    table = layers.Embedding(items, width, mask_zero=True)
    state = layers.GRU(160)(layers.GRU(160, return_sequences=True)(table(clicks)))
    encoder = keras.Model(clicks, layers.Dense(width, "tanh")(state))
    randomize(encoder, rng)

    def serve(clicks: tf.Tensor) -> Outputs:
        best = tf.math.top_k(tf.einsum("bd,id->bi", encoder(clicks), table.embeddings), 20)
        return {"scores": best.values, "items": best.indices}

    save(path, serve, clicks=tf.TensorSpec([None, None], tf.int32))
    return Requests(
        lambda *size: {"clicks": data.padded_tokens(rng, items, *size)}, (1, 15), (48, 30), "scores"
    )


def translator(path: Path, rng: Generator) -> Requests:
    """An LSTM encoder, and a decoder with additive attention that writes greedily into a TensorArray."""
    vocabulary, width, units, steps = 6000, 112, 224, 20
    source_words, target_words = (tf.Variable(normal(rng, vocabulary, width)) for _ in range(2))
    encoder, cell = layers.LSTM(units, return_sequences=True, return_state=True), layers.LSTMCell(units)
    encoder.build((None, None, width))
    cell.build((None, width + units))
    to_key, to_query, to_score = dense(rng, units, 96, 4), dense(rng, units, 96, 4), dense(rng, 96, 1, 3)
    head = dense(rng, 2 * units, vocabulary, gain=12)

    def serve(source: tf.Tensor) -> Outputs:
        memory, *state = encoder(tf.nn.embedding_lookup(source_words, source))
        keys, batch = to_key(memory), tf.shape(source)[0]

        def step(
            i: tf.Tensor, word: tf.Tensor, state: list, words: tf.TensorArray, total: tf.Tensor
        ) -> tuple:
            weights = tf.nn.softmax(to_score(tf.tanh(keys + tf.expand_dims(to_query(state[0]), 1))), axis=1)
            context = tf.reduce_sum(weights * memory, axis=1)
            output, state = cell(tf.concat([tf.gather(target_words, word), context], -1), state)
            logits = head(tf.concat([output, context], -1))
            word = tf.argmax(logits, -1, tf.int32)
            return i + 1, word, state, words.write(i, word), total + tf.reduce_max(logits, -1)

        start = (0, tf.ones([batch], tf.int32), state, tf.TensorArray(tf.int32, steps), tf.zeros([batch]))
        *_, words, total = tf.while_loop(lambda i, *_: i < steps, step, start)
        return {"words": tf.transpose(words.stack()), "score": total}

    save(path, serve, source=tf.TensorSpec([None, None], tf.int32))
    return Requests(lambda *size: {"source": rng.integers(0, vocabulary, size, np.int32)}, (1, 17), (12, 25))


def fast_text(path: Path, rng: Generator) -> Requests:
    """The mean of the embeddings of a text's hashed words and word pairs, in ragged tensors."""
    buckets, lexicon = 150_000, data.words(rng, 9000)
    table, hidden, head = tf.Variable(normal(rng, buckets, 40)), dense(rng, 40, 96, 8), dense(rng, 96, 30)

    def serve(text: tf.Tensor) -> Outputs:
        words = tf.strings.split(tf.strings.regex_replace(tf.strings.lower(text), "[^a-z0-9 ]", ""))
        ids = tf.strings.to_hash_bucket_fast(tf.strings.ngrams(words, [1, 2]), buckets)
        mean = tf.reduce_mean(tf.gather(table, ids), axis=1)
        return {"probabilities": tf.nn.softmax(head(tf.nn.relu(hidden(mean))))}

    save(path, serve, text=tf.TensorSpec([None], tf.string))
    return Requests(lambda batch: {"text": data.documents(rng, lexicon, batch, 60)}, (1,), (100,))


def classifier(path: Path, rng: Generator, application: str, size: tuple[int, int], batch: int) -> Requests:
    def draw(batch: int) -> Tensors:
        return {"images": 255 * data.images(rng, batch, *size)}

    images = keras.Input([*size, 3], name="images")
    model = getattr(keras.applications, application)(weights=None, input_tensor=images, classes=101)
    calibrate(model, rng, draw(8)["images"], branch_ends=["project_bn"])
    model.export(str(path), verbose=False)
    return Requests(draw, (1,), (batch,))


def inception(path: Path, rng: Generator) -> Requests:
    return classifier(path, rng, "InceptionV3", (171, 203), 3)


def densenet(path: Path, rng: Generator) -> Requests:
    return classifier(path, rng, "DenseNet121", (150, 182), 3)


def convnext(path: Path, rng: Generator) -> Requests:
    return classifier(path, rng, "ConvNeXtTiny", (132, 164), 3)


def efficientnet(path: Path, rng: Generator) -> Requests:
    return classifier(path, rng, "EfficientNetB0", (190, 190), 6)


def unet(path: Path, rng: Generator) -> Requests:
    """A segmenter that grows its images by transposed convolutions and by resizing."""
    x = images = keras.Input([144, 176, 3], name="images")
    skipped = []
    for filters in (16, 32, 64):
        skipped.append(conv_block(conv_block(x, filters), filters))
        x = layers.MaxPooling2D()(skipped[-1])
    x = layers.Conv2D(128, 3, padding="same", dilation_rate=2, activation="relu")(x)
    for skip in reversed(skipped):
        filters = skip.shape[-1]
        if filters == 32:
            x = layers.UpSampling2D(interpolation="bilinear")(x)
        else:
            x = layers.Conv2DTranspose(filters, 3, 2, padding="same")(x)
        x = conv_block(layers.Concatenate()([x, skip]), filters)
    model = keras.Model(images, layers.Conv2D(3, 1, activation="softmax")(x))
    calibrate(model, rng, data.images(rng, 4, 144, 176))
    model.export(str(path), verbose=False)
    return Requests(lambda batch: {"images": data.images(rng, batch, 144, 176)}, (1,), (5,))


def wide_encoder(path: Path, rng: Generator) -> Requests:
    """A pre-norm transformer of width 640, spelled with reshapes, transposes and an additive mask."""
    vocabulary, width, heads = 12_000, 640, 10
    words, positions = (tf.Variable(normal(rng, size, width)) for size in (vocabulary, 512))
    sizes = [(width, width)] * 4 + [(width, 4 * width), (4 * width, width)]
    blocks = [
        [layer_norm(rng, width), layer_norm(rng, width), *(dense(rng, *s) for s in sizes)] for _ in range(3)
    ]
    head = dense(rng, width, 9, gain=0.3)

    def serve(tokens: tf.Tensor) -> Outputs:
        batch, length = tf.shape(tokens)[0], tf.shape(tokens)[1]
        x = tf.gather(words, tokens) + positions[:length]
        mask = -10000.0 * tf.cast(tf.equal(tokens, 0), tf.float32)[:, None, None, :]
        for attention_norm, feed_norm, *projections, merge, up, down in blocks:
            q, k, v = (
                tf.transpose(tf.reshape(project(attention_norm(x)), [batch, -1, heads, 64]), [0, 2, 1, 3])
                for project in projections
            )
            attended = tf.matmul(tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 8 + mask), v)
            x += merge(tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [batch, -1, width]))
            x += down(tf.nn.gelu(up(feed_norm(x))))
        return {"tags": tf.nn.softmax(head(x))}

    save(path, serve, tokens=tf.TensorSpec([None, None], tf.int32))
    return Requests(lambda *size: {"tokens": data.padded_tokens(rng, vocabulary, *size)}, (1, 45), (2, 333))


MODELS = [deep_cross, session_gru, translator, fast_text]
MODELS += [inception, densenet, convnext, efficientnet, unet, wide_encoder]
