"""Measures how loading grows with the number of feature columns, and the memory that a huge embedding table takes.

    python scaling.py FOLDER

FOLDER keeps the models of many columns. The huge one needs its size in memory and on disk, and is deleted.
Each model is loaded in a fresh process that has no TensorFlow.
"""

import argparse
import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ferroflow

WIDTH = 64


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def save_columns(path: Path, count: int) -> None:
    """A Wide & Deep model whose columns are hashed, listed, bucketized and numeric in turn."""
    import tensorflow as tf

    from zoo.parts import save_v1, v1

    fc, words = tf.feature_column, [f"word {at}" for at in range(50)]
    numbers = [fc.numeric_column(f"column_{at}", default_value=0.0) for at in range(count)]
    kinds = [
        lambda number: fc.categorical_column_with_hash_bucket(number.key, 100),
        lambda number: fc.categorical_column_with_vocabulary_list(number.key, words, num_oov_buckets=1),
        lambda number: fc.bucketized_column(number, [-1, 0, 1]),
    ]
    with tf.Graph().as_default():
        categories = [kinds[at % 4](number) for at, number in enumerate(numbers) if at % 4 < 3]
        deep = [*numbers[3::4], *(fc.embedding_column(column, 8) for column in categories[::2])]
        wide = [fc.embedding_column(column, 1, combiner="sum") for column in categories[1::2]]
        examples = v1.placeholder(tf.string, [None])
        features = tf.io.parse_example(examples, fc.make_parse_example_spec(deep + wide))
        logits = tf.reduce_sum(v1.feature_column.input_layer(features, deep), 1, keepdims=True)
        for column in wide:
            logits += v1.feature_column.input_layer(features, [column])
        save_v1(path, {"examples": examples}, {"logits": logits})


def serve_columns(path: Path) -> tuple[float, float, float]:
    """The seconds to the first answer, those for a later one, and the peak memory."""
    examples, start = np.array([b""], object), time.perf_counter()
    function = ferroflow.load(path).signatures["serving_default"]
    function(examples=examples)
    first = time.perf_counter()
    for _ in range(100):
        function(examples=examples)
    return first - start, (time.perf_counter() - first) / 100, mebibytes("VmHWM")


def marked_rows(rows: int) -> np.ndarray:
    return np.linspace(0, rows - 1, 256).astype(np.int64)


def save_table(path: Path, rows: int) -> None:
    """Each marked row holds its rank among those. The others are zeros."""
    import tensorflow as tf

    from zoo.parts import save

    table, marked = tf.Variable(tf.zeros([rows, WIDTH])), marked_rows(rows)
    table.scatter_nd_update(
        marked[:, None], tf.range(len(marked), dtype=tf.float32)[:, None] * tf.ones(WIDTH)
    )

    def serve(ids: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"mean": tf.reduce_mean(tf.nn.embedding_lookup(table, ids), 1)}

    save(path, serve, ids=tf.TensorSpec([None, None], tf.int64))


def serve_table(path: Path, rows: int) -> tuple[float, float, float, float]:
    """The seconds to the first answer, and the process's own memory before and after, and its peak in all."""
    before, start, marked = mebibytes("RssAnon"), time.perf_counter(), marked_rows(rows)
    function = ferroflow.load(path).signatures["serving_default"]
    means = function(ids=marked[:, None])["mean"]
    first = time.perf_counter() - start
    np.testing.assert_array_equal(means[:, -1], np.arange(len(marked)))
    peak, rng = mebibytes("VmHWM"), np.random.default_rng(0)
    for _ in range(20):
        function(ids=rng.integers(rows, size=(256, 20)))
    return first, before, mebibytes("RssAnon"), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--columns", type=int, nargs="*", default=[250, 500, 1000])
    parser.add_argument("--gigabytes", type=float, default=6, help="the table's size, or 0 to leave it out")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)

    print(
        "| Columns | First answer, s | Per column, ms | One example, µs | Peak, MiB |\n|--:|--:|--:|--:|--:|"
    )
    for count in args.columns:
        path = args.folder / f"columns_{count}"
        if not path.exists():
            apart(save_columns, path, count)
        runs = [apart(serve_columns, path) for _ in range(3)]
        first, later, peak = map(statistics.median, zip(*runs, strict=True))
        print(
            f"| {count} | {first:.3f} | {first / count * 1e3:.3f} | {later * 1e6:.0f} | {peak:.0f} |",
            flush=True,
        )

    if rows := int(args.gigabytes * 1e9) // (4 * WIDTH):
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            apart(save_table, Path(folder), rows)
            first, before, after, peak = apart(serve_table, Path(folder), rows)
        print(
            f"\nA table of {args.gigabytes} GB: the first answer in {first:.2f} s, at a peak of {peak:.0f} MiB."
        )
        print(f"Anonymous memory went from {before:.0f} MiB to {after:.0f} MiB after 100,000 random rows.")


if __name__ == "__main__":
    main()
