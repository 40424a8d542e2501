"""The one small language behind `$` values, `compute`, `derive` and `where`: a whitelist over Python's `ast`.

`parse` decides what may be written. A `Dialect` decides what names, calls and operators mean.
"""

import ast
import functools
import keyword
import operator
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

MAX_LENGTH = 10_000
MAX_DEPTH = 100
MAX_INTEGER_BITS = 256
MAX_ITEMS = 100_000

_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.MatMult: "@",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.USub: "-",
    ast.UAdd: "+",
    ast.Not: "not",
    ast.And: "and",
    ast.Or: "or",
}
_SYNTAX = (
    *(ast.Constant, ast.Name, ast.List, ast.Tuple, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.Subscript, ast.Slice, ast.Attribute, ast.Call, ast.keyword, ast.Load, *_OPERATORS),
)
_WORDS = {"true": True, "false": False, "null": None}

# Strings pass through; `$name`, `quoted name` and `node.1` are not Python, and become placeholders.
_SPECIAL = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|`(?P<quoted>[^`]+)`"""
    r"|(?P<name>\$[A-Za-z_]\w*(?:\.\d+\b)?|(?<![\w.])[^\W\d]\w*(?:\.\d+\b)+)"
)


class ExpressionError(ValueError):
    def __init__(self, message: str, hint: str | None = None, code: str = "bad-expression") -> None:
        super().__init__(message)
        self.hint = hint
        self.code = code


@dataclass(frozen=True)
class Expression:
    text: str
    tree: ast.expr
    names: tuple[str, ...]  # what it reads, in order, without function names; `$width` keeps its `$`


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"this expression is longer than {MAX_LENGTH:,} characters", code="too-large")
    placeholders: dict[str, str] = {}

    def hide(match: re.Match[str]) -> str:
        if match["string"]:
            return match["string"]
        placeholder = f"__name{len(placeholders)}__"
        placeholders[placeholder] = match["quoted"] or match["name"]
        return f" {placeholder} "

    source = _SPECIAL.sub(hide, text)
    if "#" in _SPECIAL.sub("", text):  # Python would drop all that follows it, on later lines too
        raise ExpressionError("an expression cannot hold a `#`", "put a comment outside it")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source.replace("\n", " ").strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        lone_equals = re.search(r"(?<![=!<>])=(?!=)", text) and "(" not in text
        raise ExpressionError(f"`{text}` is not an expression", "compare with `==`" if lone_equals else None) from None
    names: list[str] = []
    return Expression(text, _checked(tree, placeholders, names, 0), tuple(dict.fromkeys(names)))


def spelling(name: str) -> str:
    """A node as an expression names it: in backticks, where the word has a meaning of its own."""
    word = name.partition(".")[0]
    return f"`{name}`" if keyword.iskeyword(word) or word in _WORDS else name


def _checked(node: Any, placeholders: dict[str, str], names: list[str], depth: int) -> Any:
    """The node with its placeholders restored, once all of it is known to be permitted."""
    if depth > MAX_DEPTH:
        raise ExpressionError(f"this expression nests more than {MAX_DEPTH} deep", code="too-large")
    _require_permitted(node)
    if isinstance(node, ast.Name):
        if node.id in _WORDS:
            return ast.Constant(_WORDS[node.id])
        node.id = placeholders.get(node.id, node.id)
        names.append(node.id)
    for field, child in ast.iter_fields(node):
        if field == "func":
            _function_name(child)
        elif isinstance(child, ast.AST):
            setattr(node, field, _checked(child, placeholders, names, depth + 1))
        elif isinstance(child, list):
            child[:] = [_checked(item, placeholders, names, depth + 1) for item in child]
    return node


def _require_permitted(node: ast.AST) -> None:
    if isinstance(node, ast.BitAnd | ast.BitOr | ast.Invert | ast.BitXor):
        raise ExpressionError("an expression has no `&`, `|`, `~` or `^`", "write `and`, `or`, `not` or `**`")
    if (
        not isinstance(node, _SYNTAX)
        or (isinstance(node, ast.keyword) and node.arg is None)
        or (isinstance(node, ast.Constant) and isinstance(node.value, bytes | complex))
    ):
        hint = "it may hold arithmetic, comparisons, `and or not`, `a if c else b`, indexing, lists and functions"
        raise ExpressionError(f"an expression cannot hold Python's `{type(node).__name__}` syntax", hint)
    if isinstance(node, ast.Constant):
        _bounded(node.value)


def _function_name(node: ast.expr) -> str:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    if not isinstance(node, ast.Name) or node.id.startswith("__name"):
        raise ExpressionError("only a function can be called, by its name")
    return ".".join(reversed([*parts, node.id]))


def _bounded(value: Any) -> Any:
    if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
        raise ExpressionError(f"a number here grows past 2 ** {MAX_INTEGER_BITS}", code="too-large")
    if isinstance(value, complex):
        raise ExpressionError("a negative number has no such power")
    return value


def weight(value: Any) -> int:
    """How many items a value holds at all depths, counted no further than the limit."""
    if not isinstance(value, tuple | dict):
        return max(1, len(value)) if isinstance(value, str) else 1
    total = 1
    for item in value.values() if isinstance(value, dict) else value:
        total += weight(item)
        if total > MAX_ITEMS:
            break
    return total


def require_few(count: int) -> None:
    if count > MAX_ITEMS:
        raise ExpressionError(f"a value here grows past {MAX_ITEMS:,} items", code="too-large")


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, str | tuple):
        require_few(weight(left) + weight(right))
    return left + right


def _multiply(left: Any, right: Any) -> Any:
    for items, times in ((left, right), (right, left)):
        if isinstance(items, str | tuple) and isinstance(times, int):
            require_few(weight(items) * times)
    return left * right


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
        _bounded(1 << min(max(0, (abs(base).bit_length() - 1) * exponent), MAX_INTEGER_BITS))
    return base**exponent


def _modulo(left: Any, right: Any) -> Any:
    if isinstance(left, str):
        raise TypeError("`%` does not apply to text")
    return left % right


class Dialect:
    """Plain values, with Python's meaning. A subclass supplies names and functions, and may lift the operators."""

    BINARY: ClassVar[dict[str, Callable[[Any, Any], Any]]] = {
        "+": _add,
        "-": operator.sub,
        "*": _multiply,
        "/": operator.truediv,
        "//": operator.floordiv,
        "%": _modulo,
        "**": _power,
        "@": operator.matmul,
        "==": operator.eq,
        "!=": operator.ne,
        "<": operator.lt,
        "<=": operator.le,
        ">": operator.gt,
        ">=": operator.ge,
        "in": lambda item, items: item in items,
        "not in": lambda item, items: item not in items,
    }

    def name(self, name: str) -> Any:
        raise NotImplementedError

    def call(self, function: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        raise NotImplementedError

    def binary(self, symbol: str, left: Any, right: Any) -> Any:
        """Arithmetic and comparisons."""
        return _bounded(self.BINARY[symbol](left, right))

    def unary(self, symbol: str, operand: Any) -> Any:
        return not operand if symbol == "not" else -operand if symbol == "-" else +operand

    def logic(self, symbol: str, left: Any, right: Callable[[], Any]) -> Any:
        return (left and right()) if symbol == "and" else (left or right())

    def choose(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        return then() if condition else otherwise()

    def index(self, value: Any, key: Any) -> Any:
        return value[key]

    def attribute(self, value: Any, name: str) -> Any:
        raise ExpressionError(f"there is no `.{name}` here")


@contextmanager
def explaining_faults(text: str) -> Iterator[None]:
    """Whatever Python raises while working this text out becomes an ExpressionError."""
    try:
        yield
    except ExpressionError:
        raise
    except (TypeError, ValueError, ArithmeticError, LookupError) as fault:
        reason = f"it has no {fault}" if isinstance(fault, KeyError) else str(fault.args[-1] if fault.args else fault)
        hint = "null is no number, and an axis of any length has no size" if "NoneType" in reason else None
        raise ExpressionError(f"cannot work out `{text}`: {reason.replace('tuple', 'list')}", hint) from None


def evaluate(expression: Expression, dialect: Dialect) -> Any:
    """The expression's value, with lists as tuples. Every fault is an ExpressionError."""
    with explaining_faults(expression.text):
        return _Evaluator(dialect).visit(expression.tree)


class _Evaluator(ast.NodeVisitor):
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def later(self, node: ast.expr) -> Callable[[], Any]:
        return lambda: self.visit(node)

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def visit_Name(self, node: ast.Name) -> Any:
        return self.dialect.name(node.id)

    def visit_List(self, node: ast.List | ast.Tuple) -> Any:
        items = tuple(self.visit(item) for item in node.elts)
        require_few(weight(items) - 1)
        return items

    visit_Tuple = visit_List

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self.dialect.binary(_OPERATORS[type(node.op)], self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return self.dialect.unary(_OPERATORS[type(node.op)], self.visit(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        result = self.visit(node.values[0])
        for operand in node.values[1:]:
            result = self.dialect.logic(_OPERATORS[type(node.op)], result, self.later(operand))
        return result

    def visit_Compare(self, node: ast.Compare) -> Any:
        operands = [self.visit(operand) for operand in (node.left, *node.comparators)]
        first, *rest = (
            functools.partial(self.dialect.binary, _OPERATORS[type(symbol)], left, right)
            for symbol, left, right in zip(node.ops, operands, operands[1:], strict=False)
        )
        return functools.reduce(functools.partial(self.dialect.logic, "and"), rest, first())

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return self.dialect.choose(self.visit(node.test), self.later(node.body), self.later(node.orelse))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        return self.dialect.index(self.visit(node.value), self.visit(node.slice))

    def visit_Slice(self, node: ast.Slice) -> Any:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        return self.dialect.attribute(self.visit(node.value), node.attr)

    def visit_Call(self, node: ast.Call) -> Any:
        arguments = [self.visit(argument) for argument in node.args]
        keywords = {str(given.arg): self.visit(given.value) for given in node.keywords}
        return self.dialect.call(_function_name(node.func), arguments, keywords)
