"""An op's inputs, attributes and outputs, from the strings that TensorFlow's `REGISTER_OP` takes."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass

from ferroflow._errors import InvalidArgumentError
from ferroflow.composites import spelling
from ferroflow.composites.spelling import ATTRIBUTE, BOOL, FLOAT, INT, LIST, TENSOR, DType

SCALARS = {"int": INT, "float": FLOAT, "bool": BOOL}
KEY = "_ferroflow_composite"


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: str
    default: str | None
    """As MLIR spells it."""

    @staticmethod
    def parse(spec: str) -> "Attribute":
        found = re.fullmatch(
            r"\s*([A-Za-z]\w*)\s*:\s*(list\(.*?\)|\{.*?\}|\w+)\s*(?:>=\s*-?\d+\s*)?(?:=(.*))?", spec
        )
        if not found:
            raise InvalidArgumentError(f"{spec!r} is no attribute, such as 'alpha: float = 0.2'")
        name, kind, text = found.groups()
        kind = kind.replace(" ", "")
        if text is None:
            return Attribute(name, kind, None)
        try:
            default = spelling.constant(_value(ast.parse(text.strip(), mode="eval").body, "float" in kind))
        except (SyntaxError, ValueError):
            default = None
        if default is None:
            raise InvalidArgumentError(f"the default in {spec!r} cannot be read")
        return Attribute(name, kind, default[0])

    @property
    def type(self) -> str:
        return SCALARS.get(self.kind, ATTRIBUTE)

    @property
    def element_type(self) -> str:
        return SCALARS.get(self.kind.removeprefix("list(").removesuffix(")"), ATTRIBUTE)

    def parameter(self) -> str:
        default = f", tfr.default = {self.default}" if self.default else ""
        return f'{self.type} {{tfr.name = "{self.name}"{default}}}'


def _value(node: ast.expr, is_float: bool) -> object:
    match node:
        case ast.Name("true" | "false" as flag):
            return flag == "true"
        case ast.Name(name):
            return DType.named(name.removeprefix("DT_").lower())
        case ast.List(items):
            return [_value(item, is_float) for item in items]
    value = ast.literal_eval(node)
    return float(value) if is_float and isinstance(value, int) else value


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    type: str
    keys: tuple[str, ...]
    """The attributes that give its length and its element type. A fixed type is its name and an underscore."""

    @staticmethod
    def parse(spec: str, attributes: dict[str, Attribute]) -> "Port":
        found = re.fullmatch(r"\s*([A-Za-z]\w*)\s*:\s*(?:([A-Za-z]\w*)\s*\*\s*)?([A-Za-z]\w*)\s*", spec)
        if not found:
            raise InvalidArgumentError(f"{spec!r} is no input or output, such as 'x: T' or 'xs: N * float'")
        name, count, element = found.groups()
        fixed = DType.named(element)
        for key in filter(None, [count, not fixed and element]):
            if key not in attributes:
                raise InvalidArgumentError(f"{spec!r} needs {key} among attrs or derived_attrs")
        is_list = count or (not fixed and attributes[element].kind.startswith("list"))
        keys = filter(None, [count, f"{fixed.name}_" if fixed else element])
        return Port(name, LIST if is_list else TENSOR, tuple(keys))

    def parameter(self) -> str:
        return f'{self.type}<[{", ".join(self.keys)}]> {{tfr.name = "{self.name}"}}'


@dataclass(frozen=True)
class Declaration:
    op: str
    inputs: list[Port]
    attributes: list[Attribute]
    derived: list[Attribute]
    outputs: list[Port]

    @staticmethod
    def parse(
        op: str, inputs: Iterable[str], attrs: Iterable[str], derived: Iterable[str], outputs: Iterable[str]
    ) -> "Declaration":
        if not re.fullmatch(r"[A-Z][A-Za-z0-9>]*", op):
            raise InvalidArgumentError(f"{op!r} is no name for a composite op, such as 'MyOp'")
        given, following = list(map(Attribute.parse, attrs)), list(map(Attribute.parse, derived))
        known = {attribute.name: attribute for attribute in given + following}
        ins, outs = ([Port.parse(spec, known) for spec in specs] for specs in (inputs, outputs))
        return Declaration(op, ins, given, following, outs)

    def attach(self, function: object) -> None:
        setattr(function, KEY, self)

    def text(self) -> str:
        attributes = self.attributes + [attribute for attribute in self.derived if attribute.default]
        parameters = ", ".join(
            [port.parameter() for port in self.inputs] + [a.parameter() for a in attributes]
        )
        results = ", ".join(port.parameter() for port in self.outputs)
        keys = ", ".join(sorted({key for port in self.inputs + self.outputs for key in port.keys}))
        return f"tfr.func {spelling.symbol(self.op, '_')}({parameters})\n    -> ({results}) attributes {{{keys}}}\n"


def declaration_of(function: object) -> Declaration | None:
    found = getattr(function, KEY, None)
    return found if isinstance(found, Declaration) else None
