"""Writes the ops of one `tfr.func`."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ferroflow import _native
from ferroflow.composites import spelling
from ferroflow.composites.spelling import ATTRIBUTE, FLOAT, INT, LIST, TENSOR

SHAPE, TUPLE = "shape", "tuple"
RENAMED = {
    "reduction_indices": "axis",
    "dim": "axis",
    "split_dim": "axis",
    "t": "x",
    "e": "y",
    "input": "condition",
}
"""Inputs that `tf.raw_ops` calls otherwise than the ops themselves do."""


class UnsupportedError(Exception):
    """The translator adds the file and the line."""


@dataclass(frozen=True)
class Value:
    name: str
    type: str
    """That of MLIR, or `SHAPE` for the shape of the tensor `name`, or `TUPLE` for `items`."""
    items: tuple["Value", ...] = ()
    element_type: str = ATTRIBUTE
    """For an attribute that is a list."""


def typed(values: Sequence[Value]) -> tuple[str, str]:
    return ", ".join(value.name for value in values), ", ".join(value.type for value in values)


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.location = ""
        self._numbers = itertools.count()

    def fresh(self, of_type: str) -> Value:
        return Value(f"%v{next(self._numbers)}", of_type)

    def op(self, text: str, *types: str) -> list[Value]:
        results = [self.fresh(of_type) for of_type in types]
        self.lines.append(f"{typed(results)[0]}{' = ' if results else ''}{text} loc({self.location})")
        return results

    def one(self, text: str, of_type: str) -> Value:
        return self.op(text, of_type)[0]

    def generic(self, name: str, operands: Sequence[Value], of_type: str) -> Value:
        names, types = typed(operands)
        return self.one(f'"{name}"({names}) : ({types}) -> {of_type}', of_type)

    @contextmanager
    def within(self, lines: list[str]) -> Iterator[None]:
        outer, self.lines = (self.lines, self.location), lines
        yield
        self.lines, self.location = outer

    def end(self, terminator: str, values: Sequence[Value]) -> None:
        names, types = typed(values)
        self.op(f"{terminator} {names} : {types}" if values else terminator)

    def constant(self, value: object) -> Value:
        spelled = spelling.constant(value)
        if spelled is None:
            raise UnsupportedError(f"{value!r} cannot be a constant")
        text, of_type = spelled
        if isinstance(value, list | tuple):
            return Value("", TUPLE, tuple(map(self.constant, value)))
        return self.one(
            f"tfr.constant {text} -> {of_type}" if of_type == ATTRIBUTE else f"arith.constant {text}", of_type
        )

    def convert(self, value: Value, of_type: str) -> Value:
        if value.type == of_type:
            return value
        if of_type == TENSOR and value.type == SHAPE:
            return self.raw_op("Shape", {"input": Value(value.name, TENSOR)})
        if of_type == TENSOR:
            if has_tensors(value):
                return self.raw_op("Pack", {"values": value})
            return self.generic("tfr.constant_tensor", [self.attribute(value)], TENSOR)
        if of_type == LIST and value.type == TUPLE:
            return self.generic("tfr.build_list", [self.convert(item, TENSOR) for item in value.items], LIST)
        if of_type == ATTRIBUTE and value.type == TUPLE:
            return self.attribute(value)
        if (value.type, of_type) == (INT, FLOAT):
            return self.one(f"arith.sitofp {value.name} : {INT} to {FLOAT}", FLOAT)
        if {value.type, of_type} == {INT, "index"}:
            return self.one(f"arith.index_cast {value.name} : {value.type} to {of_type}", of_type)
        raise UnsupportedError(f"{DESCRIPTIONS[value.type]} stands where {DESCRIPTIONS[of_type]} must")

    def attribute(self, value: Value) -> Value:
        if has_tensors(value):
            raise UnsupportedError("an attribute must be known when compiling, which a tensor is not")
        if value.type != TUPLE:
            return value
        items = [self.attribute(item) for item in value.items]
        element_type = items[0].type if items else ATTRIBUTE
        return Value(self.generic("tfr.build_list", items, ATTRIBUTE).name, ATTRIBUTE, (), element_type)

    def call(
        self, op: str, operands: Sequence[Value], results: Sequence[str], names: Sequence[str] = ()
    ) -> Value:
        listed, types = typed(operands)
        named = f" {{tfr.names = [{', '.join(map(spelling.string, names))}]}}" if names else ""
        values = self.op(
            f"tfr.call {spelling.symbol(op)}({listed}){named} : ({types}) -> ({', '.join(results)})", *results
        )
        return values[0] if len(values) == 1 else Value("", TUPLE, tuple(values))

    def raw_op(self, op: str, arguments: dict[str, Value], positional: Sequence[Value] = ()) -> Value:
        ports = _native.op_ports(op)
        if ports is None:
            raise UnsupportedError(f"{op} is not one of Ferroflow's ops")
        inputs, outputs = ([(name, LIST if is_list else TENSOR) for name, is_list in side] for side in ports)
        names = [name for name, _ in inputs]
        renamed = {new: old for old, new in RENAMED.items() if old in names and new not in names}
        renamed |= {"axis": "squeeze_dims"} if op == "Squeeze" else {}
        given = dict(zip(names, positional, strict=False))
        given |= {renamed.get(name, name): value for name, value in arguments.items()}
        if len(given) != len(positional) + len(arguments) or not given.keys() >= set(names):
            raise UnsupportedError(
                f"{op} takes the inputs {', '.join(names) or 'none'}, and then attributes by name"
            )
        operands = [self.convert(given.pop(name), of_type) for name, of_type in inputs]
        given.pop("name", None)
        operands += [self.attribute(value) for value in given.values()]
        return self.call(op, operands, [of_type for _, of_type in outputs], list(given))


def has_tensors(value: Value) -> bool:
    return value.type in (TENSOR, LIST, SHAPE) or any(map(has_tensors, value.items))


DESCRIPTIONS = {
    TENSOR: "a tensor",
    LIST: "a list of tensors",
    ATTRIBUTE: "an attribute",
    INT: "an integer",
    "index": "an integer that is known when compiling",
    FLOAT: "a float",
    spelling.BOOL: "a boolean that is known when compiling",
    SHAPE: "a shape",
    TUPLE: "a list",
}
