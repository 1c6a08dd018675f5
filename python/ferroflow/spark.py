"""Scores Spark DataFrames. It needs PySpark 4.1 or later, and `ferroflow` on the executors."""

import functools
import os
import tarfile
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyspark import SparkFiles, TaskContext
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from ferroflow._model import Path, load
from ferroflow.tables import Scorer

_LOAD = ("tags", "precision", "device", "placement")


def _open(
    path: str, signature: str | None, outputs: tuple[str, ...], threads: int, options: dict[str, Any]
) -> Scorer:
    model = load(path, threads=threads, **{key: value for key, value in options.items() if key in _LOAD})
    only = next(iter(model.signatures)) if len(model.signatures) == 1 else "serving_default"
    function = model.signatures[signature or only]
    return Scorer(
        function.select(*outputs) if outputs else function,
        **{k: v for k, v in options.items() if k not in _LOAD},
    )


@functools.lru_cache(maxsize=4)
def _on_worker(name: str) -> dict[int, Scorer]:
    """By the task's cores. Spark keeps a Python worker from task to task, and this with it."""
    return {}


def _ship(spark: SparkSession, path: str, folder: str) -> str:
    """Executors fetch the copy once. Its name is new, since Spark refuses to replace a file."""
    name = f"ferroflow-{uuid.uuid4().hex}"
    with tarfile.open(archive := os.path.join(folder, f"{name}.tar"), "w", dereference=True) as tar:
        tar.add(path, os.path.basename(path))
    spark.sparkContext.addArchive(f"{archive}#{name}")
    return os.path.join(name, os.path.basename(path))


class Udf:
    """A model as a function of columns, whose result is a struct of its outputs.

    `path` is on the driver. `options` are `tags`, `precision`, `device` and `placement` as for `ferroflow.load`, and
    `columns` and `pixel_range` as for `ferroflow.tables.Scorer`.

        predict = ferroflow.spark.Udf(spark, "models/ranker")
        scored = frame.withColumn("scores", predict(*frame.columns))
    """

    def __init__(
        self,
        spark: SparkSession,
        path: Path,
        signature: str | None = None,
        outputs: tuple[str, ...] = (),
        **options: Any,
    ) -> None:
        path, outputs = os.path.abspath(os.fsdecode(path)), tuple(outputs)
        self.schema = from_arrow_schema(_signed(_open(path, signature, outputs, 1, options).outputs))
        """That of the result, which follows from the signature."""
        shipped = _ship(spark, path, tempfile.mkdtemp(dir=spark.sparkContext._temp_dir))
        wanted = to_arrow_schema(self.schema)

        def score(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
            context = TaskContext.get()
            cores, loaded = context.cpus() if context else 1, _on_worker(shipped)
            if cores not in loaded:
                loaded[cores] = _open(SparkFiles.get(shipped), signature, outputs, cores, options)
            for batch in batches:
                yield (
                    loaded[cores](pa.RecordBatch.from_struct_array(batch))
                    .cast(wanted)
                    .to_batches()[0]
                    .to_struct_array()
                )

        self._udf = sql.arrow_udf(score, self.schema)

    def __call__(self, *columns: str | Column) -> Column:
        """They are matched to the inputs by their names, as in `ferroflow score`."""
        return self._udf(sql.struct(*columns))


def _signed(schema: pa.Schema) -> pa.Schema:
    """Spark has no unsigned integers."""

    def widened(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_list(kind):
            return pa.list_(widened(kind.value_type))
        return pa.int64() if pa.types.is_unsigned_integer(kind) else kind

    return pa.schema([field.with_type(widened(field.type)) for field in schema])
