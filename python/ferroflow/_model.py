import contextlib
import importlib.util
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, Literal

from ferroflow import _native
from ferroflow._errors import InvalidArgumentError, MissingFileError, NotFoundError
from ferroflow._native import Function
from ferroflow.composites import to_mlir

Path = str | os.PathLike[str]
Definition = Path | Callable[..., Any]
Stage = Literal["tf-executor", "tf", "mlrt", "stablehlo"]


class Signatures(Mapping[str, Function]):
    """A read-only mapping whose KeyError lists the valid names."""

    def __init__(self, model: _native.Model) -> None:
        self._model = model
        self._functions = {name: model.signature(name) for name in model.signature_names()}

    def __getitem__(self, name: str) -> Function:
        return self._functions.get(name) or self._model.signature(str(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def __repr__(self) -> str:
        return repr(self._functions)


class Model:
    """A SavedModel, a GraphDef or an MLIR module, as `load` returns it. Many threads may call it at once."""

    def __init__(self, path: str, model: _native.Model) -> None:
        self._path, self._model = path, model
        self.tags: tuple[str, ...] = tuple(model.tags())
        self.precision: str = model.precision()
        self.signatures: Mapping[str, Function] = Signatures(model)
        """The functions that the model was saved with. A GraphDef has none."""

    def function(self, feeds: str | Iterable[str], fetches: str | Iterable[str]) -> Function:
        """The function from any tensors of the graph to any others. They are named like `x:0`.

        It is compiled on its first call, so keep it for later ones.
        """
        return self._model.function(_names(feeds), _names(fetches))

    def export(self, path: Path, to: Stage, signatures: Mapping[str, Function] | None = None) -> None:
        """Writes the model as one `.mlir` file, with its variables and tables as they are now.

        `signatures` are functions of this model, by name. By default they are all of its own or, in a GraphDef,
        the way from the placeholders to the tensors that nothing uses.
        """
        self._model.export(to, os.fsdecode(path), None if signatures is None else list(signatures.items()))

    def compile(self, path: Path, signatures: Mapping[str, Function] | None = None) -> None:
        """Writes the model as a bundle (`.ffb`), which `load` takes and starts at once.

        `signatures` are as for `export`. Of the model's own, one that cannot be run is left out with a warning.
        """
        for cause in self._model.compile(
            os.fsdecode(path), None if signatures is None else list(signatures.items())
        ):
            warnings.warn(f"left out of the bundle: {cause}", stacklevel=2)

    def device_counters(self) -> dict[str, int]:
        """Executions, compilations, uploads of weights and live buffers. It is empty without a device."""
        return dict(self._model.device_counters())

    def save_variables(self, prefix: Path) -> None:
        """Writes the variables and mutable tables as a TensorFlow checkpoint, under the model's own keys."""
        self._model.save_variables(os.fsdecode(prefix))

    def restore_variables(self, prefix: Path) -> None:
        """Replaces the variables and mutable tables with a checkpoint's, or fails and changes nothing."""
        self._model.restore_variables(os.fsdecode(prefix))

    def __repr__(self) -> str:
        return f"<ferroflow.Model {self._path!r} with signatures {list(self.signatures)}>"


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _paths(paths: Path | Iterable[Path]) -> list[str]:
    return list(map(os.fsdecode, [paths] if isinstance(paths, str | os.PathLike) else paths))


def _package(name: str) -> str | None:
    """The folder of one of this interpreter's packages, which is not imported."""
    with contextlib.suppress(ModuleNotFoundError):
        if (package := importlib.util.find_spec(name)) and package.origin:
            return os.path.dirname(package.origin)
    return None


def _plugin(device: Path) -> str:
    folders = (_package(f"jax_plugins.xla_cuda{version}") for version in (13, 12) if device == "cuda")
    return next(
        (os.path.join(folder, "xla_cuda_plugin.so") for folder in folders if folder), os.fsdecode(device)
    )


def _tensorflow(fallback: bool | Path) -> str | None:
    return _package("tensorflow") if isinstance(fallback, bool) else os.fsdecode(fallback)


def _composites(given: Definition | Iterable[Definition]) -> list[tuple[str, str | None]]:
    items = [given] if isinstance(given, str | os.PathLike) or callable(given) else list(given)
    functions = [item for item in items if callable(item)]
    files: list[tuple[str, str | None]] = [(os.fsdecode(item), None) for item in items if not callable(item)]
    return [*files, ("composites", to_mlir(functions))] if functions else files


def load(
    path: Path,
    tags: str | Iterable[str] | None = None,
    threads: int | None = None,
    *,
    precision: Literal["f32", "tf32", "bf16"] = "f32",
    device: Path | None = None,
    placement: Literal["auto", "all"] = "auto",
    device_cache: Path | None = None,
    allow_read: Path | Iterable[Path] = (),
    allow_write: Path | Iterable[Path] = (),
    fallback: bool | Path = False,
    op_libraries: Path | Iterable[Path] = (),
    fallback_ops: str | Iterable[str] = (),
    composites: Definition | Iterable[Definition] = (),
) -> Model:
    """Opens a SavedModel's folder, a folder of its versions, a GraphDef (`.pb`, `.pbtxt`), `.mlir`, `.tflite` or `.ffb`.

    `tags` choose a MetaGraph. By default it is the only one, or the one tagged `serve`.
    `threads` is the most that one call uses. By default it is one for each core.
    `precision` is what products may round their operands to, where that is faster.
    `device` is `"cuda"` or a PJRT plugin's path. It gets the clusters that pay for their transfers, or with
    `placement="all"` all that it can run. `device_cache` is a folder that keeps what has been compiled for it.
    The model's ops may read its own folder and those of `allow_read`, and write only those of `allow_write`.

    With `fallback`, which may be a library's path, TensorFlow runs the ops that Ferroflow lacks, those of
    `op_libraries` among them, and the `fallback_ops` (or `"all"`). Each of the three declares the model trusted.
    `composites` are `.mlir` files, or functions with the decorator `Composite`.
    """
    path = os.fsdecode(path)
    if threads is not None and threads < 1:
        raise InvalidArgumentError(f"threads must be at least 1, or None for all cores; got {threads}")
    libraries, forced = _paths(op_libraries), [op for ops in _names(fallback_ops) for op in ops.split(",")]
    settings = SimpleNamespace(
        tags=None if tags is None else _names(tags),
        threads=threads,
        precision=precision,
        device=None if device is None else (_plugin(device), placement, device_cache),
        allow_read=_paths(allow_read),
        allow_write=_paths(allow_write),
        fallback=(_tensorflow(fallback or True), libraries, forced)
        if fallback or libraries or forced
        else None,
        composites=_composites(composites),
    )
    try:
        return Model(path, _native.Model(path, settings))
    except NotFoundError as error:
        if os.path.exists(path):
            raise
        raise MissingFileError(str(error)) from None
