"""Python source for values, calls and tensor arithmetic: built as syntax trees, and broken into lines."""

import ast
import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from graphdsl import catalog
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


WIDTH = 88

INDENT = "    "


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
    for name, parameter in catalog.parameters("op", op).items():
        if name not in keywords or not (parameter.required or parameter.tensor):
            break
        positional += keywords.pop(name) if parameter.variadic else [keywords.pop(name)]
    return invocation(function, positional, keywords)


def _index(key: Value) -> ast.expr:
    if isinstance(key, slice):
        return ast.Slice(*(None if part is None else literal(part) for part in (key.start, key.stop, key.step)))
    return ast.Tuple([_index(item) for item in key]) if isinstance(key, tuple | list) else literal(key)


def lines(prefix: str, expression: ast.expr, suffix: str = "", depth: int = 1) -> Iterator[str]:
    indent = INDENT * depth
    whole = f"{indent}{prefix}{ast.unparse(expression)}{suffix}"
    opening, items, closing = _parts(expression)
    if len(whole) <= WIDTH or not items:
        yield whole
        return
    if isinstance(expression, ast.Call) and isinstance(expression.func, ast.Call):
        # `layers.Dense(...)(x)` breaks inside the constructor.
        yield from lines(prefix, expression.func, f"({_joined(items)}){suffix}", depth)
        return
    yield f"{indent}{prefix}{opening}"
    together = f"{indent}{INDENT}{_joined(items)}"
    if isinstance(expression, ast.Call) and len(together) <= WIDTH:
        yield together
    else:
        for label, item in items:
            yield from lines(label, item, ",", depth + 1)
    yield f"{indent}{closing}{suffix}"


def _joined(items: list[tuple[str, ast.expr]]) -> str:
    return ", ".join(label + ast.unparse(item) for label, item in items)


def _parts(expression: ast.expr) -> tuple[str, list[tuple[str, ast.expr]], str]:
    match expression:
        case ast.Call(func, args, keywords):
            items = [*(("", item) for item in args), *((f"{each.arg}=", each.value) for each in keywords)]
            return f"{ast.unparse(func)}(", items, ")"
        case ast.Dict(keys, values):
            return "{", [(f"{ast.unparse(key)}: ", item) for key, item in zip(keys, values, strict=True) if key], "}"
        case ast.List(elts):
            return "[", [("", item) for item in elts], "]"
        case ast.Tuple(elts):
            return "(", [("", item) for item in elts], ")"
    return "", [], ""


def comment(text: str, indent: str) -> list[str]:
    """On safe characters alone. Tools obey `noqa`, `type:` and `coding:` in a comment, so those are broken up."""
    safe = "".join(char if char.isprintable() and char != "#" else " " for char in text)
    safe = re.sub(r"(?i)\b(\w*coding|type|fmt|ruff|isort|flake8|yapf)\s*[:=]", r"\1 -", safe)
    safe = re.sub(r"(?i)noqa", "no-qa", safe)
    return textwrap.wrap(safe, WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
