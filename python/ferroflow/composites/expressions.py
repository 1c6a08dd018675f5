"""Translates Python's expressions."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

from ferroflow.composites.declaration import Declaration, declaration_of
from ferroflow.composites.spelling import ATTRIBUTE, BOOL, FLOAT, INT, LIST, TENSOR, DType
from ferroflow.composites.writer import SHAPE, TUPLE, UnsupportedError, Value, Writer

# Each on tensors, on integers and on floats.
OPERATORS: dict[type[ast.AST], tuple[str, str | None, str | None]] = {
    ast.Add: ("AddV2", "addi", "addf"),
    ast.Sub: ("Sub", "subi", "subf"),
    ast.Mult: ("Mul", "muli", "mulf"),
    ast.Div: ("RealDiv", None, "divf"),
    ast.FloorDiv: ("FloorDiv", "floordivsi", None),
    ast.Mod: ("FloorMod", None, None),
    ast.Pow: ("Pow", None, None),
    ast.MatMult: ("BatchMatMulV2", None, None),
    ast.Eq: ("Equal", "cmpi eq,", "cmpf oeq,"),
    ast.NotEq: ("NotEqual", "cmpi ne,", "cmpf une,"),
    ast.Lt: ("Less", "cmpi slt,", "cmpf olt,"),
    ast.LtE: ("LessEqual", "cmpi sle,", "cmpf ole,"),
    ast.Gt: ("Greater", "cmpi sgt,", "cmpf ogt,"),
    ast.GtE: ("GreaterEqual", "cmpi sge,", "cmpf oge,"),
}


class Expressions(Writer):
    def __init__(self, outer: Mapping[str, Any], require: Callable[[Any], None]) -> None:
        """`outer` are the function's globals, and `require` is told of each composite that it calls."""
        super().__init__()
        self.variables: dict[str, Value] = {}
        self._outer, self._require = outer, require

    def expression(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(literal):
                return self.constant(literal)
            case ast.Name(name) if name in self.variables:
                return self.variables[name]
            case ast.Name(name) if name in self._outer:
                return self.constant(self._outer[name])
            case ast.Name(name):
                raise UnsupportedError(f"{name} has no value here on every path")
            case ast.List(items) | ast.Tuple(items):
                return Value("", TUPLE, tuple(map(self.expression, items)))
            case ast.Attribute(ast.Name(module), name) if module not in self.variables and DType.named(name):
                return self.constant(DType.named(name))
            case ast.Attribute(owner, "shape"):
                return Value(self.converted(owner, TENSOR).name, SHAPE)
            case ast.Attribute(owner, "dtype"):
                return self.generic("tfr.get_element_type", [self.converted(owner, TENSOR)], ATTRIBUTE)
            case ast.Attribute(ast.Attribute(_, "shape") as shape, "rank"):
                return self.length(self.expression(shape))
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return self.constant(-number)
            case ast.UnaryOp(ast.USub(), operand):
                value = self.expression(operand)
                return (
                    self.raw_op("Neg", {"x": value})
                    if value.type == TENSOR
                    else self.binary(ast.Mult(), self.constant(-1), value)
                )
            case ast.UnaryOp(ast.Not(), operand):
                return self.negation(self.converted(operand, BOOL))
            case ast.BinOp(left, operator, right):
                return self.binary(operator, self.expression(left), self.expression(right))
            case ast.Compare(
                left, [ast.In() | ast.NotIn() as test], [ast.List(items) | ast.Tuple(items)]
            ) if items:
                found = self.expression(
                    ast.BoolOp(ast.Or(), [ast.Compare(left, [ast.Eq()], [item]) for item in items])
                )
                return found if isinstance(test, ast.In) else self.negation(found)
            case ast.Compare(left, [comparison], [right]):
                return self.binary(comparison, self.expression(left), self.expression(right))
            case ast.BoolOp(_, [only]):
                return self.converted(only, BOOL)
            case ast.BoolOp(connective, [first, *others]):
                is_and, rest = isinstance(connective, ast.And), ast.BoolOp(connective, others)
                settled = ast.Constant(not is_and)
                return self.expression(
                    ast.IfExp(first, rest, settled) if is_and else ast.IfExp(first, settled, rest)
                )
            case ast.IfExp(condition, yes, no):
                return self.branch(
                    condition, lambda: {"": self.expression(yes)}, lambda: {"": self.expression(no)}
                )[""]
            case ast.Subscript(owner, ast.Constant(int() as index)) if (
                value := self.expression(owner)
            ).items[index:]:
                return value.items[index]
            case ast.Subscript(owner, position) if not isinstance(position, ast.Slice | ast.Tuple):
                return self.element(self.expression(owner), self.converted(position, INT))
            case ast.Call():
                return self.invocation(node)
        raise UnsupportedError(f"`{ast.unparse(node)}` is not supported in a composite")

    def converted(self, node: ast.expr, of_type: str) -> Value:
        return self.convert(self.expression(node), of_type)

    def negation(self, flag: Value) -> Value:
        return self.one(f"arith.xori {flag.name}, {self.constant(True).name} : {BOOL}", BOOL)

    def single(self, value: Value) -> Value:
        """As one value of MLIR. A list that is still empty is taken for one of tensors."""
        if value.type == SHAPE:
            return self.convert(value, TENSOR)
        is_of_tensors = not value.items or any(item.type == TENSOR for item in value.items)
        return self.convert(value, LIST if is_of_tensors else ATTRIBUTE) if value.type == TUPLE else value

    def length(self, value: Value) -> Value:
        if value.type == SHAPE:
            shape = self.generic("tfr.get_shape", [Value(value.name, TENSOR)], "!shape.shape")
            return self.convert(self.generic("shape.rank", [shape], "index"), INT)
        if value.type not in (LIST, ATTRIBUTE, TUPLE):
            raise UnsupportedError("only a list and a shape have a length that is known when compiling")
        return self.convert(self.generic("tfr.get_length", [self.single(value)], "index"), INT)

    def element(self, owner: Value, index: Value) -> Value:
        if owner.type in (TENSOR, SHAPE):
            one = self.constant(1)
            bounds = [
                Value("", TUPLE, (bound,)) for bound in (index, self.binary(ast.Add(), index, one), one)
            ]
            return self.raw_op("StridedSlice", {"shrink_axis_mask": one}, [owner, *bounds])
        owner = self.single(owner)
        of_type = TENSOR if owner.type == LIST else owner.element_type
        return self.generic("tfr.get_element", [owner, self.convert(index, "index")], of_type)

    def binary(self, operator: ast.AST, left: Value, right: Value) -> Value:
        types = {left.type, right.type}
        on_tensors, on_integers, on_floats = OPERATORS.get(type(operator), (None, None, None))
        if on_tensors and TENSOR in types:
            return self.raw_op(on_tensors, {"x": left, "y": right})
        if isinstance(operator, ast.Add) and types == {TUPLE}:
            return Value("", TUPLE, left.items + right.items)
        if isinstance(operator, ast.Add) and types <= {LIST, TUPLE}:
            return self.generic("tfr.build_list", [self.convert(left, LIST), self.convert(right, LIST)], LIST)
        if isinstance(operator, ast.Mod) and types == {INT}:
            return self.binary(
                ast.Sub(), left, self.binary(ast.Mult(), self.binary(ast.FloorDiv(), left, right), right)
            )
        of_type, op = (INT, on_integers) if types == {INT} and on_integers else (FLOAT, on_floats)
        if op and types <= {INT, FLOAT}:
            left, right = self.convert(left, of_type), self.convert(right, of_type)
            return self.one(
                f"arith.{op} {left.name}, {right.name} : {of_type}", BOOL if "cmp" in op else of_type
            )
        if isinstance(operator, ast.Eq | ast.NotEq):
            equal = self.generic("tfr.equal", [self.attribute(left), self.attribute(right)], BOOL)
            return equal if isinstance(operator, ast.Eq) else self.negation(equal)
        raise UnsupportedError(f"{type(operator).__name__} is not supported on these operands")

    def invocation(self, node: ast.Call) -> Value:
        if any(keyword.arg is None for keyword in node.keywords):
            raise UnsupportedError("** is not supported in a composite")
        positional = [self.expression(argument) for argument in node.args]
        named = {str(keyword.arg): self.expression(keyword.value) for keyword in node.keywords}
        match node.func, positional:
            case ast.Name("len"), [value]:
                return self.length(value)
            case ast.Attribute(ast.Attribute(_, "shape") as shape, "as_list"), []:
                return self.expression(shape)
            case ast.Attribute(ast.Name(module) | ast.Attribute(_, module), op), _ if module.endswith("_ops"):
                return self.raw_op(
                    "".join(word[:1].upper() + word[1:] for word in op.split("_")), named, positional
                )
            case ast.Name(name), _ if declaration := declaration_of(self._outer.get(name)):
                self._require(self._outer[name])
                return self.composite(declaration, positional, named)
        raise UnsupportedError(f"`{ast.unparse(node.func)}` is neither one of raw_ops nor a composite")

    def composite(self, callee: Declaration, positional: list[Value], named: dict[str, Value]) -> Value:
        ports = [(port.name, port.type) for port in callee.inputs] + [
            (a.name, a.type) for a in callee.attributes
        ]
        given = dict(zip((name for name, _ in ports), positional, strict=False)) | named
        for attribute in callee.attributes:
            if attribute.name not in given and attribute.default:
                given[attribute.name] = self.one(
                    f"tfr.constant {attribute.default} -> {attribute.type}", attribute.type
                )
        if given.keys() != dict(ports).keys() or len(positional) + len(named) > len(ports):
            raise UnsupportedError(f"{callee.op} takes {', '.join(dict(ports))}")
        operands = [self.convert(given[name], of_type) for name, of_type in ports]
        return self.call(callee.op, operands, [port.type for port in callee.outputs])

    def branch(self, condition: ast.expr, *arms: Callable[[], dict[str, Value]]) -> dict[str, Value]:
        """Each of the two arms gives values by name. Those that both have go on."""
        test, before = self.converted(condition, BOOL), self.variables
        blocks: list[tuple[list[str], dict[str, Value]]] = []
        for arm in arms:
            lines: list[str] = []
            self.variables = dict(before)
            with self.within(lines):
                blocks.append((lines, arm()))
        self.variables = before
        (_, yes), (_, no) = blocks
        names = [name for name in yes if name in no and yes[name] != no[name]]
        for lines, values in blocks:
            with self.within(lines):
                values.update({name: self.single(values[name]) for name in names})
        types = [common_type(yes[name].type, no[name].type) for name in names]
        for lines, values in blocks:
            with self.within(lines):
                self.end(
                    "scf.yield", [self.convert(values[name], t) for name, t in zip(names, types, strict=True)]
                )
        regions = " else ".join(region(lines) for lines, _ in blocks)
        results = self.op(f"scf.if {test.name} -> ({', '.join(types)}) {regions}", *types)
        merged = {
            name: Value(r.name, r.type, (), yes[name].element_type)
            for name, r in zip(names, results, strict=True)
        }
        return {name: value for name, value in yes.items() if name in no} | merged


def common_type(a: str, b: str) -> str:
    return next((wider for wider in (TENSOR, FLOAT) if wider in (a, b)), a)


def region(lines: list[str]) -> str:
    return "{\n" + "".join(f"  {line}\n" for line in "\n".join(lines).splitlines()) + "}"
