"""Lines of generated Python: statements broken where they are too long, and comments."""

import ast
import re
import textwrap
from collections.abc import Iterator

WIDTH = 88
INDENT = "    "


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
