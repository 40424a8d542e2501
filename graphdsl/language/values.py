"""`$` values: the names in scope at a place in a spec, and the evaluation of expressions there."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from graphdsl.core import expressions
from graphdsl.core.diagnostics import BlockUse, Diagnostic, Origin, Span, SpecError, choices_hint, error
from graphdsl.core.expressions import Dialect, ExpressionError
from graphdsl.core.graph import UNKNOWN, Late, Ref, SizeLookup, Unknown, Value, find, in_order, substitute
from graphdsl.language.documents.placed import FAULTY, Placed, place
from graphdsl.language.limits import Budget

DOLLAR_NAME = re.compile(r"(?<![\w$])\$([A-Za-z_]\w*)")
SHAPE_OF = re.compile(r"\$([A-Za-z_]\w*(?:\.\d+)?)\.shape\b")
_ESCAPED = re.compile(r"\$\$(?=[A-Za-z_])")

TensorLookup = Callable[[str, Origin], Ref]


class Binding:
    """What a name stands for. It is kept as written, since it may be a step, and worked out when first needed."""

    def __init__(self, name: str, written: Placed, names: Names) -> None:
        self.name, self.written, self.names = name, written, names
        self._values: list[Value] = []
        self._mistakes: tuple[Diagnostic, ...] | None = None

    def value(self) -> Value:
        if self._values:
            return self._values[0]
        if self._mistakes is None:
            # Until the value is known, whatever asks for it again is part of a cycle.
            message = f"`{self.name}` is defined in terms of itself"
            self._mistakes = (error("cycle", message, self.names.origin(self.written.span)),)
            try:
                self._values.append(self.names.resolve(self.written).frozen())
                return self._values[0]
            except SpecError as fault:
                self._mistakes = fault.diagnostics
        raise SpecError(*self._mistakes)


@dataclass(frozen=True)
class Names:
    """Everything that `$name` can mean at one place in a spec."""

    budget: Budget
    params: Mapping[str, Binding]
    local: Mapping[str, Binding] = field(default_factory=dict)  # `each` names over a block's arguments
    used_at: tuple[BlockUse, ...] = ()
    tensor: TensorLookup | None = None  # the nodes in scope
    output: str | None = None  # whose width `$target` is
    feeding: Set[str] | None = None  # the inputs whose ids `$vocabulary` counts

    def origin(self, span: Span, arg_spans: dict[str, Span] | None = None) -> Origin:
        return Origin(span, arg_spans or {}, self.used_at)

    def binding(self, name: str) -> Binding | None:
        return self.local.get(name) or self.params.get(name)

    def inside(self, step: str, span: Span) -> Names:
        """In a block or shared step, which sees `params` but not the names around its use."""
        return replace(self, local={}, tensor=None, used_at=(BlockUse(step, span), *self.used_at))

    def follow(self, written: Placed) -> tuple[Placed, Names]:
        """What a bare `$name` was written as, with the names in force there, so that a step keeps its place."""
        names, seen = self, set()
        while isinstance(written.value, str) and (match := DOLLAR_NAME.fullmatch(written.value)):
            binding = names.binding(match[1])
            if binding is None or binding in seen:
                break
            seen.add(binding)
            written, names = binding.written, binding.names
        return (names.resolve(written) if isinstance(written.value, str) else written), names

    def evaluate(self, written: Placed) -> Placed:
        return place(ValueDialect(self, written.value, written.span).evaluate(), written.span)

    def resolve(self, written: Placed) -> Placed:
        """A copy with every expression worked out. Raises all its mistakes at once, or none if told already."""
        mistakes: list[Diagnostic] = []
        resolved = self.resolve_into(written, mistakes)
        if mistakes or resolved.is_faulty():
            raise SpecError(*mistakes)
        return resolved

    def resolve_into(self, written: Placed, mistakes: list[Diagnostic]) -> Placed:
        """Like `resolve`, but an expression that fails becomes FAULTY and its mistake is added to `mistakes`."""
        value = written.value
        self.budget.spend(1, written.span)
        if isinstance(value, dict):
            return written.with_entries({key: self.resolve_into(item, mistakes) for key, item in value.items()})
        if isinstance(value, list):
            return Placed([self.resolve_into(item, mistakes) for item in value], written.span)
        if not isinstance(value, str) or "$" not in value:
            return Placed(value, written.span, spelling=written.spelling)
        if not DOLLAR_NAME.search(value):
            return Placed(_ESCAPED.sub("$", value), written.span)
        try:
            return self.evaluate(written)
        except SpecError as fault:
            mistakes += fault.diagnostics
            return Placed(FAULTY, written.span)


def top_level_names(params: Mapping[str, Placed]) -> Names:
    bindings: dict[str, Binding] = {}
    names = Names(Budget(), bindings)
    bindings.update({name: Binding(name, written, names) for name, written in params.items()})
    needs = {name: DOLLAR_NAME.findall(str(written.plain())) for name, written in params.items()}
    # In this order, no parameter has to recurse through a long chain of others.
    for name in in_order(needs, lambda name: filter(needs.__contains__, needs[name])):
        with suppress(SpecError):  # told where it is used; a step may use names that are only known there
            bindings[name].value()
    return names


def _range(*bounds: int) -> tuple[int, ...]:
    numbers = range(*bounds)
    expressions.require_few(len(numbers))
    return tuple(numbers)


def _round(number: float, digits: int | None = None) -> float:
    return round(number, digits and max(-100, min(100, digits)))


FUNCTIONS: dict[str, Callable[..., Value]] = {"min": min, "max": max, "len": len, "range": _range, "round": _round}


@dataclass(frozen=True)
class _Shaped:
    """`$x` on its way to `.shape`."""

    ref: Ref


class ValueDialect(Dialect):
    """Plain values. Whatever is made from a size that is known later is itself a Late value."""

    def __init__(self, names: Names, text: str, span: Span) -> None:
        self.names, self.text, self.origin = names, text, names.origin(span)

    def evaluate(self) -> Value:
        self.names.budget.spend(len(self.text) // 8, self.origin)
        with self.placing_faults():
            return expressions.evaluate(expressions.parse(self.text), self)

    @contextmanager
    def placing_faults(self) -> Iterator[None]:
        try:
            with expressions.explaining_faults(self.text):
                yield
        except ExpressionError as fault:
            raise SpecError(error(fault.code, str(fault), self.origin, fault.hint)) from None

    def name(self, name: str) -> Value:
        names, bare = self.names, name.removeprefix("$")
        if bare == name:
            hint: str | None = (
                f"write `${name}`" if names.binding(name) else f"text in an expression needs quotes: '{name}'"
            )
            raise ExpressionError(f"`{name}` means nothing here", hint, "unknown-name")
        if names.tensor and bare in SHAPE_OF.findall(self.text):
            return _Shaped(names.tensor(bare, self.origin))
        if binding := names.binding(bare):
            return self.counted(binding.value())
        if bare == "target" and (output := names.output):
            return Late(name, lambda sizes: sizes.target(output))
        if bare == "vocabulary" and (feeding := names.feeding) is not None:
            return Late(name, lambda sizes: sizes.vocabulary(feeding))
        hint = {
            "target": "`$target` is known only to the layers of an output that has a target and a loss",
            "vocabulary": "`$vocabulary` is known only to a layer's own arguments",
        }.get(bare) or names.budget.hint(_dollar_hint, name, self.origin.span, names.local, names.params)
        raise ExpressionError(f"there is no `{name}` here", hint, "unknown-name")

    def counted(self, value: Value) -> Value:
        self.names.budget.spend(expressions.weight(value), self.origin)
        return value

    def lift(self, function: Callable[..., Value], *operands: Value) -> Value:
        if next(find(operands, Late), None) is None:
            return self.counted(function(*operands))
        latest: list[Value] = [None, None]  # a late value may be used many times over in one larger one

        def resolve(sizes: SizeLookup) -> Value:
            if latest[0] is not sizes:
                known = substitute(operands, lambda leaf: leaf.resolve(sizes) if isinstance(leaf, Late) else leaf)
                latest[:] = sizes, self.late_result(function, known)
            return latest[1]

        return Late(self.text, resolve)

    def late_result(self, function: Callable[..., Value], operands: tuple[Value, ...]) -> Value:
        # One axis of a shape is known even where another is not.
        needed = operands[1:] if function is operator.getitem else operands
        if operands[0] is UNKNOWN or any(find(needed, Unknown)):
            return UNKNOWN
        with self.placing_faults():
            return function(*operands)

    def call(self, function: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        if function not in FUNCTIONS:
            rounds = function in ("int", "floor", "ceil")
            hint = "`//` and `round` give whole numbers" if rounds else choices_hint(function, FUNCTIONS)
            raise ExpressionError(f"there is no function `{function}`", hint, "unknown-name")
        if keywords:
            raise ExpressionError(f"`{function}` takes no keyword arguments")
        return self.lift(FUNCTIONS[function], *arguments)

    def binary(self, symbol: str, left: Value, right: Value) -> Value:
        return self.lift(super().binary, symbol, left, right)

    def unary(self, symbol: str, operand: Value) -> Value:
        return self.lift(super().unary, symbol, operand)

    def logic(self, symbol: str, left: Value, right: Callable[[], Value]) -> Value:
        return self.choose(left, *((right, lambda: left) if symbol == "and" else (lambda: left, right)))

    def choose(self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        if isinstance(condition, Late):
            return self.lift(lambda holds, first, second: first if holds else second, condition, then(), otherwise())
        return super().choose(condition, then, otherwise)

    def index(self, value: Value, key: Value) -> Value:
        return self.lift(operator.getitem, value, key)

    def attribute(self, value: Value, name: str) -> Value:
        if isinstance(value, _Shaped) and name == "shape":
            return Late(self.text, lambda sizes: sizes.shape(value.ref))
        if isinstance(value, dict):
            return value[name]
        hint = "the shape of a node is known only to a layer's own arguments" if name == "shape" else None
        raise ExpressionError(f"there is no `.{name}` here", hint)


def _dollar_hint(word: str, known: list[str]) -> str:
    return choices_hint(word, [f"${name}" for name in known]) or "define it under `params`"
