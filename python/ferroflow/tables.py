"""Scores tables as `ferroflow score` does. It needs `pyarrow`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ferroflow import _native


class Scorer:
    """Matches a table's columns to a function's inputs by name, or builds `tf.Example`s of them.

    `keep` are columns to carry through, and `columns` those of inputs whose names match none. `pixel_range` is what black
    and white become, where an input takes the pixels of a column of image files. Many threads may share it.
    """

    def __init__(
        self,
        function: _native.Function,
        *,
        keep: Iterable[str] = (),
        columns: Mapping[str, Sequence[str]] | None = None,
        pixel_range: tuple[float, float] | None = None,
    ) -> None:
        self._plan = _native.Plan(function, list(keep), list((columns or {}).items()), pixel_range)
        self.outputs: pa.Schema = pa.record_batch(self._plan.outputs()).schema
        """The columns that follow the kept ones."""

    def __call__(self, table: Any) -> pa.Table:
        """Takes whatever `pyarrow.table` does, such as a DataFrame of pandas or Polars."""
        table = pa.table(table).combine_chunks()
        batches = table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
        return pa.Table.from_batches([pa.record_batch(self._plan.score(batch)) for batch in batches])
