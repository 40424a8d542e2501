"""The values that an argument may take, and the error for one that it may not."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from graphdsl.core.diagnostics import Diagnostic, error, listing, near_match
from graphdsl.core.graph import UNKNOWN, Obj, Value
from graphdsl.core.tensors import is_integer, is_number
from graphdsl.language.hints import number_hint


@dataclass(frozen=True)
class Expected:
    wording: str
    allows: Callable[[Value], bool]
    choices: tuple[str, ...] = ()


def whole(value: Value, least: int) -> bool:
    return value is UNKNOWN or (is_integer(value) and value >= least)


def optional(expected: Expected) -> Expected:
    return Expected(expected.wording, lambda value: value is None or expected.allows(value), expected.choices)


def choice(*choices: str) -> Expected:
    return Expected(f"one of {listing(choices)}", lambda value: value in choices, choices)


COUNT = Expected("a whole number of at least 1", lambda value: whole(value, 1))
FRACTION = Expected("a number from 0 to 1", lambda value: is_number(value) and 0 <= value <= 1)
NOT_NEGATIVE = Expected("a number of at least 0", lambda value: is_number(value) and value >= 0)


def unexpected_values(obj: Obj, expectations: Mapping[str, Expected]) -> Iterator[Diagnostic]:
    for name, value in obj.args.items():
        expected = expectations.get(name)
        if expected and value is not UNKNOWN and not expected.allows(value):
            message = f"`{name}` of {obj.name} must be {expected.wording}, not {_written(value)}"
            yield error("invalid-argument", message, obj.origin.at(name), _hint(expected, value))


def _hint(expected: Expected, value: Value) -> str | None:
    if expected.choices:
        return near_match(value, expected.choices)
    if isinstance(value, str):
        return number_hint(value)
    if is_integer(value) and expected.allows((value,)):
        return f"write `[{value}]`"
    if isinstance(value, float) and expected.allows(1) and not expected.allows(0.5):
        return "a whole number has no point or exponent; `//` and `round` give one, and `/` does not"
    if expected is FRACTION and is_number(value) and 5 <= value <= 100:
        return f"for {value:g}%, write {value / 100:g}"
    return None


def _written(value: Value) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_written, value[:8]))}{', ...' if len(value) > 8 else ''}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return f"`{value[:60]}`" if isinstance(value, str) else str(getattr(value, "name", value))[:60]
