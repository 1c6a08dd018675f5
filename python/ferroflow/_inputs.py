"""What users hold, as arrays. No library is imported that the user has not."""

from typing import Any

import numpy as np


def as_array(value: Any) -> Any:
    """Something that `numpy.asarray` reads rightly."""
    if hasattr(value, "column_names"):
        return np.stack([as_array(column) for column in value.columns], 1)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__") and not hasattr(value, "null_count"):
        return np.from_dlpack(value)
    if hasattr(value, "detach"):
        return np.from_dlpack(value.detach())
    if not hasattr(value, "to_numpy"):
        return value
    # NumPy would make NaN of a missing value.
    if isinstance(nulls := getattr(value, "null_count", 0), int) and nulls:
        raise ValueError(f"{nulls} values are missing")
    if hasattr(value, "to_pylist") and value.type.num_fields:
        return value.to_pylist()
    array = np.asarray(value)
    # A column of arrays, or of numbers in one of pandas' own types.
    return array.tolist() if array.dtype == object else array


def by_columns(table: Any, inputs: list[str]) -> Any:
    """The columns that are named as inputs, or the table itself if it is the only input's."""
    names = [name for name in getattr(table, "column_names", None) or list(table.columns) if name in inputs]
    return {name: table[name] for name in names} if names or len(inputs) > 1 else table
