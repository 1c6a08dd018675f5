"""An exception for each of TensorFlow's status codes, which is also the builtin one that fits."""


class Error(Exception):
    """The base of all of Ferroflow's exceptions."""

    code: str = "Internal"
    """TensorFlow's status code, such as `InvalidArgument`."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError's would quote the message.


class InvalidArgumentError(Error, ValueError, TypeError):
    """An input is missing or unknown, or has a wrong type, shape or value."""

    code = "InvalidArgument"


class DeadlineExceededError(Error, TimeoutError):
    """A loop was still running when the function's timeout had passed."""

    code = "DeadlineExceeded"


class NotFoundError(Error, KeyError):
    """The model has no such tags, signature, tensor or part."""

    code = "NotFound"


class MissingFileError(NotFoundError, FileNotFoundError):
    """There is nothing at the path."""


class PermissionDeniedError(Error, PermissionError):
    """A file may not be read or written."""

    code = "PermissionDenied"


class ResourceExhaustedError(Error, MemoryError):
    """The job is past a stated limit, or memory ran out."""

    code = "ResourceExhausted"


class FailedPreconditionError(Error, RuntimeError):
    """The model cannot run as it is, as when a variable has no value."""

    code = "FailedPrecondition"


class OutOfRangeError(Error, IndexError):
    """The model has come to an end, as of a counter or a file."""

    code = "OutOfRange"


class UnimplementedError(Error, NotImplementedError):
    """The model is valid, but needs something that Ferroflow lacks."""

    code = "Unimplemented"


class DataLossError(Error, ValueError):
    """A file is truncated or corrupt."""

    code = "DataLoss"


def from_code(code: str, message: str) -> Error:
    """Called by the native module."""
    error = next((kind for kind in Error.__subclasses__() if kind.code == code), Error)(message)
    error.code = code
    return error
