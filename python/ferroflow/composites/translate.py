"""Translates the statements of a composite, and gathers the composites that call each other."""

import ast
import inspect
from collections.abc import Callable
from typing import Any

from ferroflow._errors import InvalidArgumentError, UnimplementedError
from ferroflow.composites import spelling
from ferroflow.composites.declaration import Declaration, declaration_of
from ferroflow.composites.expressions import Expressions, region
from ferroflow.composites.spelling import INT, LIST
from ferroflow.composites.writer import TUPLE, UnsupportedError, Value


class Library:
    def __init__(self) -> None:
        self._texts: dict[Callable[..., Any], str] = {}

    def text(self) -> str:
        return "\n".join(self._texts.values())

    def add(self, function: Callable[..., Any]) -> None:
        declaration = declaration_of(function)
        if declaration is None or self._texts.get(function):
            return
        if function in self._texts:
            raise UnsupportedError(f"{declaration.op} calls itself, and recursion is not supported")
        self._texts[function] = ""
        self._texts[function] = Translator(function, declaration, self.add).text()


def _stored(statements: list[ast.stmt]) -> set[str]:
    names = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Name(name, ast.Store()) | ast.Attribute(ast.Name(name), "append"):
                names.add(name)
    return names


def _returns(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Return) for node in ast.walk(statement))


class Translator(Expressions):
    def __init__(
        self, function: Callable[..., Any], declaration: Declaration, require: Callable[[Any], None]
    ) -> None:
        scopes = inspect.getclosurevars(function)
        super().__init__({**scopes.globals, **scopes.nonlocals}, require)
        self._declaration, self._file = declaration, inspect.getfile(function)
        try:
            lines, first = inspect.getsourcelines(function)
        except OSError:
            raise InvalidArgumentError(
                f"the source of {declaration.op} is not available: define it in a file"
            ) from None
        # A function that is indented parses as the body of an `if`.
        tree = ast.parse(("if 1:\n" if lines[0][0].isspace() else "\n") + "".join(lines))
        self._tree = next(
            node
            for node in ast.walk(ast.increment_lineno(tree, first - 2))
            if isinstance(node, ast.FunctionDef)
        )

    def text(self) -> str:
        op, inputs, attributes = self._declaration.op, self._declaration.inputs, self._declaration.attributes
        names = [argument.arg for argument in self._tree.args.posonlyargs + self._tree.args.args]
        if len(names) != len(inputs) + len(attributes):
            wanted = ", ".join([port.name for port in inputs] + [attribute.name for attribute in attributes])
            raise InvalidArgumentError(
                f"{self._file}:{self._tree.lineno}: the function of {op} must take ({wanted})"
            )
        values = [self.fresh(port.type) for port in inputs]
        parameters = [f"{value.name}: {value.type}" for value in values]
        for attribute in attributes:
            values.append(Value(self.fresh(attribute.type).name, attribute.type, (), attribute.element_type))
            parameters.append(f"{values[-1].name}: {attribute.parameter()}")
        self.variables = dict(zip(names, values, strict=True))
        self.end("tfr.return", list(self.until_return(self._tree.body).values()))
        results = ", ".join(port.type for port in self._declaration.outputs)
        head = f"tfr.func {spelling.symbol(op)}({', '.join(parameters)}) -> ({results})"
        return f"{self._declaration.text()}\n{head} {region(self.lines)}\n"

    def located(self, node: ast.stmt, translate: Callable[[], dict[str, Value]]) -> dict[str, Value]:
        self.location = f"{spelling.string(self._file)}:{node.lineno}:{node.col_offset + 1}"
        try:
            return translate()
        except UnsupportedError as error:
            raise UnimplementedError(f"{self._file}:{node.lineno}: {error}") from None

    def until_return(self, statements: list[ast.stmt]) -> dict[str, Value]:
        """The op's outputs by name. What follows an `if` that may return goes into both of its arms."""
        index = next(
            (index for index, statement in enumerate(statements) if _returns(statement)), len(statements)
        )
        self.run(statements[:index])
        match statements[index:]:
            case [ast.If(condition, yes, no) as node, *rest]:
                arms = (lambda: self.until_return(yes + rest)), (lambda: self.until_return(no + rest))
                return self.located(node, lambda: self.branch(condition, *arms))
            case [ast.Return(value) as node, *_]:
                return self.located(node, lambda: self.outputs(value))
            case [node, *_]:
                self.run([node])
        return self.located(self._tree, lambda: self.outputs(None))

    def outputs(self, node: ast.expr | None) -> dict[str, Value]:
        ports = self._declaration.outputs
        if node is None and ports:
            raise UnsupportedError(f"not every path returns the outputs of {self._declaration.op}")
        values = self.unpacked(self.expression(node), len(ports), len(ports) == 1) if node else []
        return {port.name: self.convert(value, port.type) for port, value in zip(ports, values, strict=True)}

    def unpacked(self, value: Value, count: int, is_whole: bool = False) -> list[Value]:
        if is_whole:
            return [value]
        if value.type == LIST:
            return [self.element(value, self.constant(index)) for index in range(count)]
        if value.type != TUPLE or len(value.items) != count:
            raise UnsupportedError(f"{count} values are needed here")
        return list(value.items)

    def run(self, statements: list[ast.stmt]) -> dict[str, Value]:
        for statement in statements:
            self.located(statement, lambda node=statement: self.statement(node))  # type: ignore[misc]
        return self.variables

    def statement(self, node: ast.stmt) -> dict[str, Value]:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.expression(value))
            case ast.AugAssign(ast.Name(name), operator, value):
                self.variables[name] = self.binary(
                    operator, self.expression(ast.Name(name)), self.expression(value)
                )
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name) as target, "append"), [item])):
                self.variables[name] = self.expression(ast.BinOp(target, ast.Add(), ast.List([item])))
            case ast.Expr(ast.Call() as call):
                self.expression(call)
            case ast.If(condition, yes, no):
                self.variables = self.branch(condition, lambda: self.run(yes), lambda: self.run(no))
            case ast.For(ast.Name(name), source, body, []):
                self.loop(name, source, body)
            case _:
                raise UnsupportedError(
                    f"`{ast.unparse(node).splitlines()[0]}` is not supported here in a composite"
                )
        return self.variables

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.variables[name] = value
            case ast.Tuple(targets) | ast.List(targets):
                for part, item in zip(targets, self.unpacked(value, len(targets)), strict=True):
                    self.assign(part, item)
            case _:
                raise UnsupportedError(f"`{ast.unparse(target)}` cannot be assigned to")

    def loop(self, name: str, source: ast.expr, body: list[ast.stmt]) -> None:
        items, zero, one = None, self.constant(0), self.constant(1)
        match source:
            case ast.Call(ast.Name("range"), [_] | [_, _] | [_, _, _] as bounds, []):
                values = [self.converted(bound, INT) for bound in bounds]
                first, end, step = [zero, *values, one] if len(values) == 1 else [*values, one][:3]
            case _:
                items = self.expression(source)
                first, end, step = zero, self.length(items), one
        # `scf.for` counts only upwards, so it counts the trips.
        minus_trips = self.binary(ast.FloorDiv(), self.binary(ast.Sub(), first, end), step)
        start, stop, stride = (
            self.convert(v, "index").name for v in (zero, self.binary(ast.Sub(), zero, minus_trips), one)
        )

        before, lines = self.variables, list[str]()
        carried = {key: self.single(before[key]) for key in sorted(_stored(body) & before.keys() - {name})}
        counter, inner = self.fresh("index"), {key: self.fresh(value.type) for key, value in carried.items()}
        with self.within(lines):
            index = self.binary(ast.Add(), first, self.binary(ast.Mult(), self.convert(counter, INT), step))
            self.variables = before | inner | {name: self.element(items, index) if items else index}
            after = self.run(body)
            self.end("scf.yield", [self.convert(after[key], value.type) for key, value in inner.items()])
        pairs = ", ".join(f"{inner[key].name} = {value.name}" for key, value in carried.items())
        types = [value.type for value in carried.values()]
        head = f"scf.for {counter.name} = {start} to {stop} step {stride} iter_args({pairs}) -> ({', '.join(types)})"
        results = dict(zip(carried, self.op(f"{head} {region(lines)}", *types), strict=True))
        self.variables = {key: value for key, value in before.items() if key != name} | results
