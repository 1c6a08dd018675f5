"""Python's values and TensorFlow's names as MLIR spells them."""

import re
import struct
from dataclasses import dataclass

TENSOR, LIST, ATTRIBUTE = "!tfr.tensor", "!tfr.tensor_list", "!tfr.attr"
INT, FLOAT, BOOL = "i64", "f64", "i1"

DTYPES = {
    "bool": "i1",
    "bfloat16": "bf16",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{f"complex{2 * bits}": f"complex<f{bits}>" for bits in (32, 64)},
    **{name: f"!tf_type.{name}" for name in ("string", "resource", "variant", "qint8", "quint8", "qint32")},
}
ALIASES = {"float": "float32", "double": "float64", "half": "float16"}


@dataclass(frozen=True)
class DType:
    name: str

    @staticmethod
    def named(name: str) -> "DType | None":
        name = ALIASES.get(name, name)
        return DType(name) if name in DTYPES else None


def string(text: str | bytes) -> str:
    """Quoted, with all but plain characters escaped."""
    data = text.encode() if isinstance(text, str) else text
    return '"' + "".join(chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}" for c in data) + '"'


def constant(value: object) -> tuple[str, str] | None:
    """A value as an attribute, and its type."""
    match value:
        case bool():
            return str(value).lower(), BOOL
        case int() if -(2**63) <= value < 2**63:
            return f"{value} : {INT}", INT
        case float():
            return f"0x{struct.pack('>d', value).hex().upper()} : {FLOAT}", FLOAT
        case str() | bytes():
            return string(value), ATTRIBUTE
        case DType(name):
            return DTYPES[name], ATTRIBUTE
        case list() | tuple() if all(items := [constant(item) for item in value]):
            return f"[{', '.join(item[0] for item in items if item)}]", ATTRIBUTE
    return None


def symbol(op: str, suffix: str = "") -> str:
    """`@"tf__my_op"` for `MyOp`."""
    return "@" + string("tf_" + re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), op) + suffix)
