"""Values and tensor arithmetic as Python syntax trees, which serve both `compute` and exported Python."""

import ast
import math
import re
import unicodedata
from collections.abc import Container, Mapping, Sequence

from graphdsl.compiler.signatures import parameters_of
from graphdsl.core.graph import Value

_OPERATORS = {
    "ops.add": ast.Add,
    "ops.subtract": ast.Sub,
    "ops.multiply": ast.Mult,
    "ops.divide": ast.Div,
    "ops.floor_divide": ast.FloorDiv,
    "ops.mod": ast.Mod,
    "ops.power": ast.Pow,
    "ops.matmul": ast.MatMult,
}


def identifier(text: str, fallback: str) -> str:
    """The nearest ASCII identifier."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"\W+", "_", plain).strip("_")
    return name if name[:1].isalpha() else f"{fallback}_{name}".rstrip("_")


def unique(name: str, taken: Container[str]) -> str:
    count, candidate = 1, name
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate


def literal(value: Value) -> ast.expr:
    """A value, which may hold syntax already. Text only ever becomes a string."""
    match value:
        case ast.expr():
            return value
        case str():
            quoted = ascii(value) if not value.isprintable() else repr(value)
            return ast.Name(quoted if '"' in value or "'" in value else f'"{quoted[1:-1]}"')
        case tuple():
            return ast.Tuple([literal(item) for item in value])
        case list():
            return ast.List([literal(item) for item in value])
        case dict():
            return ast.Dict([literal(key) for key in value], [literal(item) for item in value.values()])
        case slice():
            return invocation("slice", [value.start, value.stop, value.step])
        case int() | float() if value < 0 and math.isfinite(value):
            return ast.UnaryOp(ast.USub(), ast.Constant(-value))  # so that `(-2) ** x` keeps its brackets
    return ast.Constant(value)


def invocation(
    function: str | ast.expr, positional: Sequence[Value] = (), keywords: Mapping[str, Value] | None = None
) -> ast.Call:
    return ast.Call(
        ast.Name(function) if isinstance(function, str) else function,
        [literal(value) for value in positional],
        [ast.keyword(key, literal(value)) for key, value in (keywords or {}).items()],
    )


def arithmetic(op: str, arguments: Mapping[str, Value], function: str) -> ast.expr:
    """An op as an operator or an index where it has that form, and otherwise as a call of `function`."""
    if op in _OPERATORS and any(isinstance(operand, ast.expr) for operand in arguments.values()):
        return ast.BinOp(literal(arguments["x1"]), _OPERATORS[op](), literal(arguments["x2"]))
    if op == "ops.get_item" and isinstance(arguments["x"], ast.expr):
        return ast.Subscript(arguments["x"], _index(arguments["key"]))
    positional: list[Value] = []
    keywords = dict(arguments)
    for name, parameter in parameters_of("op", op).items():
        if name not in keywords or not (parameter.required or parameter.tensor):
            break
        positional += keywords.pop(name) if parameter.variadic else [keywords.pop(name)]
    return invocation(function, positional, keywords)


def _index(key: Value) -> ast.expr:
    if isinstance(key, slice):
        return ast.Slice(*(None if part is None else literal(part) for part in (key.start, key.stop, key.step)))
    return ast.Tuple([_index(item) for item in key]) if isinstance(key, tuple | list) else literal(key)
