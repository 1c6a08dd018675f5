"""Compiles and runs TensorFlow models without TensorFlow.

model = ferroflow.load("path/to/saved_model")
outputs = model.signatures["serving_default"](features=array)
"""

from ferroflow._errors import (
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    MissingFileError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnimplementedError,
)
from ferroflow._model import Model, load
from ferroflow._native import Function, TensorSpec, __version__
from ferroflow.composites import Composite, raw_ops

__all__ = [
    "Composite",
    "DataLossError",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "Function",
    "InvalidArgumentError",
    "MissingFileError",
    "Model",
    "NotFoundError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "TensorSpec",
    "UnimplementedError",
    "__version__",
    "load",
    "raw_ops",
]
