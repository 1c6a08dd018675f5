"""Times `ferroflow score` and `ferroflow.spark` against TensorFlow, from file to file.

python scoring.py files|spark ZOO --binary FERROFLOW

Our time is that of the whole command. TensorFlow's leaves out importing it and loading the model.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

ROWS = 1_000_000
BATCHES = (1024, 8192)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def command(binary: Path, model: Path, inputs: list[Path], output: Path) -> list[str]:
    return list(map(str, [binary, "score", model, "-i", *inputs, "-o", output]))


def run(line: list[str]) -> bytes:
    return subprocess.run(line, check=True, capture_output=True).stdout


def peak_mib(line: list[str]) -> float:
    """A child starts with its parent's memory, so a lean process stands between."""
    peak = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1)[2])"
    return int(run([sys.executable, "-IS", "-c", peak, *line])) / 1024


def examples(zoo: Path) -> list[bytes]:
    import cases

    return list(cases.Case.read(zoo / "wide_deep").request("large").inputs["examples"].string_val)


def numbers(rows: int) -> pa.Table:
    values = np.random.default_rng(0).standard_normal((30, rows), np.float32)
    return pa.table({f"features_{index}": column for index, column in enumerate(values)})


def files(zoo: Path, binary: Path, scratch: Path) -> None:
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(scratch / "rows.tfrecord")) as writer:
        for example in itertools.islice(itertools.cycle(examples(zoo)), ROWS):
            writer.write(example)
    pyarrow.csv.write_csv(numbers(ROWS), scratch / "rows.csv")
    pyarrow.parquet.write_table(numbers(ROWS), scratch / "rows.parquet")

    def with_tf_data(function: Any, path: Path, batch: int) -> None:
        batches = tf.data.TFRecordDataset(str(path), buffer_size=1 << 20).batch(batch).prefetch(2)
        parts = [function(examples=rows) for rows in batches]
        columns = {name: np.concatenate([part[name] for part in parts])[:, 0] for name in sorted(parts[0])}
        pd.DataFrame(columns).to_parquet(scratch / "theirs.parquet")

    def with_pandas(function: Any, path: Path, batch: int) -> None:
        frame = pd.read_csv(path, dtype=np.float32) if path.suffix == ".csv" else pd.read_parquet(path)
        x = frame.to_numpy()
        parts = [function(features=x[first : first + batch])["output_0"] for first in range(0, ROWS, batch)]
        pd.DataFrame(np.concatenate(parts)).to_parquet(scratch / "theirs.parquet")

    for name, suffix, theirs in (
        ("wide_deep", "tfrecord", with_tf_data),
        ("tabular_mlp", "csv", with_pandas),
        ("tabular_mlp", "parquet", with_pandas),
    ):
        model, path, output = zoo / name / "model", scratch / f"rows.{suffix}", scratch / "ours.parquet"
        loaded = tf.saved_model.load(str(model))
        function = loaded.signatures["serving_default"]
        if name == "wide_deep":
            function(examples=examples(zoo))
        peer = min(seconds(theirs, function, path, batch) for batch in BATCHES)
        own = min(seconds(run, command(binary, model, [path], output)) for _ in BATCHES)
        got = np.column_stack([np.array(column.to_pylist()) for column in pyarrow.parquet.read_table(output)])
        np.testing.assert_allclose(got, pd.read_parquet(scratch / "theirs.parquet"), rtol=1e-4, atol=1e-4)
        peaks = [peak_mib(command(binary, model, [path] * times, output)) for times in (1, 10)]
        print(
            f"{name} from {suffix}: {own:.2f} s, {peer / own:.1f}x; {peaks[0]:.0f} MiB, {peaks[1]:.0f} at 10x"
        )


def cluster() -> Any:
    """Two executors of one core each."""
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    paths = os.pathsep.join(map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    settings = {"driver.host": "127.0.0.1", "ui.enabled": "false", "executorEnv.PYTHONPATH": paths}
    settings |= {"ui.showConsoleProgress": "false", "log.level": "ERROR"}
    builder = SparkSession.builder.master("local-cluster[2,1,1024]")
    return builder.config(map={f"spark.{key}": value for key, value in settings.items()}).getOrCreate()


def spark(zoo: Path, _: Path, scratch: Path) -> None:
    from pyspark.ml.functions import predict_batch_udf
    from pyspark.sql.types import ArrayType, FloatType

    from ferroflow.spark import Udf

    session = cluster()
    tables = {
        "wide_deep": pa.table({"examples": list(itertools.islice(itertools.cycle(examples(zoo)), ROWS))}),
        "tabular_mlp": pa.table(
            {"features": pa.FixedSizeListArray.from_arrays(numbers(ROWS).to_pandas().to_numpy().ravel(), 30)}
        ),
    }
    for name, table in tables.items():
        model, (column,) = str(zoo / name / "model"), table.column_names
        output, shapes = ("probability", None) if name == "wide_deep" else ("output_0", [[30]])

        def load(model: str = model, column: str = column, output: str = output) -> Callable[..., np.ndarray]:
            import tensorflow as tf

            loaded = tf.saved_model.load(model)
            return lambda x: loaded.signatures["serving_default"](**{column: tf.constant(x)})[output].numpy()

        pyarrow.parquet.write_table(table, scratch / name, row_group_size=ROWS // 8)
        frame = session.read.parquet(str(scratch / name)).repartition(4).cache()
        kind = FloatType() if shapes is None else ArrayType(FloatType())
        theirs = predict_batch_udf(load, return_type=kind, batch_size=4096, input_tensor_shapes=shapes)
        jobs = [
            frame.select(udf(column)).write.mode("overwrite").format("noop")
            for udf in (Udf(session, model, outputs=(output,)), theirs)
        ]
        own, peer = (min(seconds(job.save) for _ in range(2)) for job in jobs)
        print(f"{name} on Spark: {own:.2f} s, {peer / own:.1f}x predict_batch_udf")
        frame.unpersist()
    session.stop()


def main() -> None:
    races = {race.__name__: race for race in (files, spark)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=races)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--binary", type=Path, default="target/release/ferroflow")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        races[args.what](args.zoo.resolve(), args.binary, Path(scratch))


if __name__ == "__main__":
    main()
