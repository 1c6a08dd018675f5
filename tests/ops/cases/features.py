"""Whole feature pipelines, from serialized examples or sparse inputs to embeddings, in their usual spellings."""

import numpy as np
import tensorflow as tf
import tf_keras
from kit import f32, graph, i32, i64, refused, strings
from tensorflow.python.feature_column import feature_column

v1, fc = tf.compat.v1, tf.feature_column
WORDS = ["red", "green", "blue", "a rather long word"]


def examples(draw, count, ids=5):
    """Has single and repeated features of each type, of which some are empty or absent."""

    def example():
        message, repeats = tf.train.Example(), draw.rng.integers(4, size=2)
        feature = message.features.feature
        words = lambda count: [word.encode() for word in draw.rng.choice([*WORDS, "", "other"], count)]
        if draw.rng.random() < 0.8:
            feature["word"].bytes_list.value.extend(words(1))
            feature["x"].float_list.value.extend(draw(1))
        feature["y"].float_list.value.extend(draw(2))
        feature["id"].int64_list.value.extend(draw.integers(0, ids, 1))
        feature["words"].bytes_list.value.extend(words(repeats[0]))
        feature["ids"].int64_list.value.extend(draw.integers(0, ids, repeats[1]))
        feature["weights"].float_list.value.extend(draw.rng.choice([0.5, 2, 3, 0, -1], repeats[1]))
        return message.SerializeToString(deterministic=True)

    return strings([example() for _ in range(count)])


def closed(draw, function):
    """Makes variables constants, fills tables before they are read, and leaves the batch size open."""

    def build(*inputs):
        inputs = [v1.placeholder_with_default(x, [None, *x.shape[1:]]) if x.shape else x for x in inputs]
        constant = lambda *_, shape, **__: tf.constant(draw(*tf.TensorShape(shape)))
        with v1.variable_scope("model", custom_getter=constant):
            results = function(*inputs)
        fills = v1.get_collection(v1.GraphKeys.TABLE_INITIALIZERS)
        for node in v1.get_default_graph().get_operations():
            if node.type.startswith(("LookupTableFind", "LookupTableSize")):
                node._add_control_inputs(fills)
        return results

    return build


def columns(draw):
    word = fc.categorical_column_with_vocabulary_list("word", WORDS, num_oov_buckets=2)
    known = fc.categorical_column_with_vocabulary_list("words", WORDS)
    hashed = fc.categorical_column_with_hash_bucket("words", 11)
    number, ids = fc.categorical_column_with_identity("id", 5), fc.categorical_column_with_identity("ids", 5)
    clamped = fc.categorical_column_with_identity("ids", 3, default_value=1)
    hashed_ids = fc.categorical_column_with_hash_bucket("ids", 7, tf.int64)
    weighted = fc.weighted_categorical_column(ids, "weights")
    x, y = fc.numeric_column("x", default_value=0.25), fc.numeric_column("y", 2)
    bucket, buckets = (fc.bucketized_column(column, [-1, 0, 0.5]) for column in (x, y))
    crosses = [fc.crossed_column([bucket, word], 13), fc.crossed_column(["words", ids, buckets], 17)]
    keys = fc.crossed_column(["word", "words"], 9)

    def case(name, layer, chosen, *batches):
        def build(serialized):
            return layer(tf.io.parse_example(serialized, fc.make_parse_example_spec(chosen)), chosen)

        return graph(name, closed(draw, build), batches[0] if batches else examples(draw, 9))

    def embedded(*chosen, width=3, **options):
        return [fc.embedding_column(column, width, **options) for column in chosen]

    def linear(parsed, chosen):
        """As `linear_model`, which insists on variables."""
        builder, sums = feature_column._LazyBuilder(parsed), []
        for column in chosen:
            is_sparse = isinstance(column, feature_column._CategoricalColumn)
            weights = tf.constant(draw(column._num_buckets if is_sparse else 1, 2))
            sums.append(feature_column._create_weighted_sum(column, builder, 2, "sum", None, False, weights))
        return tf.nn.bias_add(tf.add_n(sums), [0.5, 1.0])

    dense = v1.feature_column.input_layer
    for combiner in ("mean", "sum", "sqrtn"):
        yield case(combiner, dense, [x, y, *embedded(known, combiner=combiner)])
        yield case("weighted", dense, embedded(weighted, combiner=combiner))
    yield case("wide_rows", dense, embedded(word, width=37))
    yield case("kinds", dense, embedded(clamped, buckets))
    yield case("hashed_ids", dense, embedded(hashed_ids))
    yield case("crosses", dense, embedded(crosses[1], keys))
    yield case("max_norm", dense, embedded(ids, max_norm=1.0))
    yield case("indicators", dense, [bucket, *map(fc.indicator_column, (word, known, number, weighted))])
    yield case("linear", linear, [x, word, known, bucket, weighted, crosses[0]])
    for count in (0, 1):
        yield case("few", dense, [x, *embedded(hashed), fc.indicator_column(known)], examples(draw, count))
    yield refused(case("bad_id", dense, embedded(ids), examples(draw, 9, ids=9)))

    def both(parsed, _):
        """The deep part has an input that no program computes, and the wide part has other terms."""
        deep = tf.concat([dense(parsed, embedded(number)), tf.tanh(parsed["y"])], 1)
        wide = [dense(parsed, embedded(column, width=1)) for column in (bucket, word)]
        return deep, wide[0] + tf.reduce_max(deep, 1, keepdims=True) + wide[1]

    yield case("both", both, [y, number, bucket, word], examples(draw, 70))
    yield refused(case("empty_linear", linear, [ids], examples(draw, 0)))
    yield refused(
        case("unread", lambda parsed, _: dense(parsed, embedded(ids)), [ids, fc.numeric_column("x")])
    )

    def from_tensors(words, numbers, x_values):
        inputs = {"words": words, "id": numbers, "x": x_values}
        return dense(inputs, [x, *embedded(hashed, number, bucket), fc.indicator_column(known)])

    words = strings([["red", ""], ["", ""], ["other", "blue"]])
    yield graph("tensors", closed(draw, from_tensors), words, i64([4, -1, 0]), draw(3))


def lookups(draw):
    table = draw(6, 5)
    indices, ids = i64([[0, 0], [0, 1], [2, 0], [2, 1], [2, 3], [3, 0]]), i64([1, 5, 2, -1, 2, -3])
    weights, shape = f32([1, 2, 0.5, 1, -1, 4]), i64([5, 4])

    def safe(weighted=False, **options):
        def build(indices, ids, weights, shape):
            weights = tf.SparseTensor(indices, weights, shape) if weighted else None
            sparse = tf.SparseTensor(indices, ids, shape)
            return tf.nn.safe_embedding_lookup_sparse(tf.constant(table), sparse, weights, **options)

        return build

    def plain(weighted=False, **options):
        def build(indices, ids, weights, shape):
            weights = tf.SparseTensor(indices, weights, shape) if weighted else None
            sparse = tf.SparseTensor(indices, ids, shape)
            return tf.nn.embedding_lookup_sparse(tf.constant(table), sparse, weights, **options)

        return build

    for weighted in (False, True):
        for combiner in ("sum", "mean", "sqrtn"):
            yield graph("safe", safe(weighted, combiner=combiner), indices, ids, weights, shape)
            yield graph("plain", plain(weighted, combiner=combiner), indices, abs(ids), weights, shape)
        yield graph("default_id", safe(weighted, default_id=3), indices, ids, weights, shape)
        yield graph("unsorted", safe(weighted), indices[::-1], ids, weights, shape)
        yield refused(graph("past_table", safe(weighted), indices, ids + 1, weights, shape))
        yield refused(graph("past_rows", safe(weighted), indices, ids, weights, i64([2, 4])))
        yield refused(graph("negative", plain(weighted), indices, ids, weights, shape))
    yield graph("rank_3", safe(), np.insert(indices, 1, [0, 1, 0, 0, 1, 1], 1), ids, weights, i64([5, 2, 4]))
    yield graph("past_columns", safe(), indices, ids, weights, i64([5, 3]))
    yield graph("int32", safe(), indices, i32(ids), weights, shape)
    yield refused(graph("unsorted", plain(), indices[::-1], abs(ids), weights, shape))


def layers(draw):
    layers, table = tf_keras.layers, tf.constant(draw(8, 4)).numpy()
    ragged = {
        "words": tf.io.RaggedFeature(tf.string),
        "ids": tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64),
    }
    fixed = {
        "word": tf.io.FixedLenFeature([1], tf.string, ""),
        "id": tf.io.FixedLenFeature([], tf.int64),
        "x": tf.io.FixedLenFeature([1], tf.float32, 0),
    }

    def pooled(serialized):
        parsed = tf.io.parse_example(serialized, ragged)
        ids = [layers.StringLookup(vocabulary=WORDS)(parsed["words"]), layers.Hashing(8)(parsed["ids"])]
        rows = [tf.nn.embedding_lookup(table, each) for each in ids]
        safe = tf.nn.safe_embedding_lookup_sparse(table, parsed["ids"])
        return tf.concat([tf.reduce_mean(rows[0], 1), tf.reduce_sum(rows[1], 1), safe], 1)

    def encoded(serialized):
        parsed = tf.io.parse_example(serialized, fixed)
        word = layers.StringLookup(vocabulary=WORDS, num_oov_indices=2)(parsed["word"])
        number = layers.IntegerLookup(vocabulary=[3, 1])(parsed["id"])
        bucket = layers.Discretization([-1.0, 0.0, 1.0])(parsed["x"])
        crossed = layers.HashedCrossing(8)((word, bucket))
        parts = [
            tf.reshape(tf.gather(table, word), [-1, 4]),
            tf.gather(table, number),
            tf.squeeze(tf.gather(table, crossed), 1),
            tf.reduce_mean(tf.gather(table, tf.concat([word, bucket], 1)), 1),
            layers.CategoryEncoding(4, "one_hot")(bucket),
            layers.CategoryEncoding(8, "multi_hot")(word),
            parsed["x"],
        ]
        return tf.concat(parts, 1)

    def words(text):
        ids = tf.strings.to_hash_bucket_fast(tf.strings.split(text), 8)
        return tf.reduce_mean(tf.nn.embedding_lookup(table, ids), 1)

    yield graph("words", closed(draw, words), strings(["a b c", "", "d"]))
    yield graph("pooled", closed(draw, pooled), examples(draw, 9))
    yield graph("encoded", closed(draw, encoded), examples(draw, 9))


def fields(draw):
    tables = [draw(size, 4) for size in (3, 9, 5)]

    def looked_up(ids):
        return [tf.gather(table, ids[:, at]) for at, table in enumerate(tables)]

    def stacked(x, ids):
        return tf.stack([x, *looked_up(ids)], 1)

    def joined(x, ids):
        return tf.concat([*looked_up(ids), x], -1)

    def split(x, ids):
        parts = [tf.gather(table, each) for table, each in zip(tables, tf.split(ids, 3, 1), strict=True)]
        return tf.concat([*parts, x[:, None]], 1)

    def unstacked(x, ids):
        return tf.add_n(
            [x, *(tf.gather(t, each) for t, each in zip(tables, tf.unstack(ids, 3, 1), strict=True))]
        )

    def pairs(x, ids):
        return tf.concat([x, tf.gather(tf.concat(looked_up(ids), 1), [7, 8, 9, 10, 11, 0, 1, 2], axis=1)], 1)

    for build in (stacked, joined, split, unstacked, pairs):
        for count, dtype in ((7, np.int64), (1, np.int32), (0, np.int64)):
            yield graph(build.__name__, build, draw(count, 4), draw.integers(0, 3, count, 3, dtype=dtype))
        yield refused(graph(build.__name__, build, draw(2, 4), i64([[0, 8, 4], [0, 9, 4]])))
        yield refused(graph(build.__name__, build, draw(2, 4), i64([[0, 0, -1], [0, 0, 0]])))
        yield refused(graph(build.__name__, build, draw(3, 4), i64([[0, 0, 0], [0, 0, 0]])))
        yield refused(graph(build.__name__, build, draw(2, 4), i64([[0, 0], [0, 0]])))


def cases(draw):
    for family in (columns, lookups, layers, fields):
        yield from family(draw)
