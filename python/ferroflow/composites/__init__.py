"""Ops that are defined by other ops. A Python function is translated to MLIR's `tfr` dialect, and never run.

The translator is imported at its first use, since it takes longer to import than all the rest of the package.
"""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

from ferroflow._errors import InvalidArgumentError

F = TypeVar("F", bound=Callable[..., Any])


class Composite:
    """Marks a function as the definition of an op. It takes the op's inputs and then its `attrs`.

    The lists are spelled as in TensorFlow's `REGISTER_OP`, as in `inputs=["xs: N * T"]` and
    `attrs=["alpha: float = 0.2"]`. `derived_attrs` are those that follow from the inputs, such as `T`.
    """

    def __init__(
        self,
        op_name: str,
        inputs: Iterable[str] | None = None,
        attrs: Iterable[str] | None = None,
        derived_attrs: Iterable[str] | None = None,
        outputs: Iterable[str] | None = None,
    ) -> None:
        from ferroflow.composites.declaration import Declaration

        self._declaration = Declaration.parse(
            op_name, inputs or (), attrs or (), derived_attrs or (), outputs or ()
        )

    def __call__(self, function: F) -> F:
        self._declaration.attach(function)
        return function


def to_mlir(functions: Iterable[Callable[..., Any]]) -> str:
    """The text of these composites and of all that they call, for `--composites`."""
    from ferroflow.composites.declaration import declaration_of
    from ferroflow.composites.translate import Library

    library = Library()
    for function in functions:
        if declaration_of(function) is None:
            raise InvalidArgumentError(f"{function!r} lacks the decorator @ferroflow.Composite")
        library.add(function)
    return library.text()


class RawOps:
    """Stands for `tf.raw_ops` in a composite, where TensorFlow is not installed."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        def refuse(*_: object, **__: object) -> NoReturn:
            raise InvalidArgumentError(
                f"raw_ops.{name} only has a meaning in a composite, which is never run"
            )

        return refuse


raw_ops = RawOps()
