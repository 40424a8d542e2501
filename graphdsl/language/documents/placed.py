"""Values that remember where they were written."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from graphdsl.core.diagnostics import Span, SpecError, error
from graphdsl.core.graph import Late, Value, Yaml

MAX_NESTING = 64
MAX_VALUES = 2_000_000

# Stands for a value whose mistake has been reported, so that it causes no further diagnostics.
FAULTY: Value = type("Faulty", (), {"__repr__": lambda self: "FAULTY"})()


@dataclass(slots=True, eq=False)
class Placed:
    value: Yaml  # a scalar, a list of Placed, or a dict of Placed by text key
    span: Span
    key_spans: dict[str, Span] = field(default_factory=dict)
    spelling: str | None = None  # a scalar as typed, so that a column `007` keeps its name

    def get(self, key: str) -> Placed | None:
        """The value of a key, unless it is absent or empty."""
        found = self.value.get(key) if isinstance(self.value, dict) else None
        return None if found is None or found.value is None else found

    def entries(self, key: str) -> dict[str, Placed]:
        """The mapping under a key, or an empty one."""
        found = self.get(key)
        return found.value if found and isinstance(found.value, dict) else {}

    def each(self, key: str) -> list[Placed]:
        """What a key holds, where it may hold one thing or a list of them."""
        found = self.get(key)
        return found.items() if found else []

    def setting(self, key: str, default: Yaml = None) -> Yaml:
        found = self.get(key)
        return default if found is None or found.value is FAULTY else found.frozen()

    def items(self) -> list[Placed]:
        return self.value if isinstance(self.value, list) else [self]

    def value_spans(self) -> dict[str, Span]:
        return {key: item.span for key, item in self.value.items()} if isinstance(self.value, dict) else {}

    def text(self) -> str:
        return self.spelling if self.spelling is not None else str(self.value)

    def with_entries(self, entries: dict[str, Placed]) -> Placed:
        return Placed(entries, self.span, dict.fromkeys(entries, self.span) | self.key_spans)

    def leaves(self) -> Iterator[Placed]:
        if isinstance(self.value, dict | list):
            for item in self.value.values() if isinstance(self.value, dict) else self.value:
                yield from item.leaves()
        else:
            yield self

    def is_faulty(self) -> bool:
        return any(leaf.value is FAULTY for leaf in self.leaves())

    def plain(self, sequence: type = list) -> Yaml:
        if isinstance(self.value, dict):
            return {key: item.plain(sequence) for key, item in self.value.items()}
        if isinstance(self.value, list):
            return sequence(item.plain(sequence) for item in self.value)
        return self.value

    def frozen(self) -> Value:
        return self.plain(tuple)


def place(value: Yaml, span: Span) -> Placed:
    """A Python value with one place for all of it."""
    count = 0

    def convert(item: Yaml, depth: int) -> Placed:
        nonlocal count
        count += 1
        if depth > MAX_NESTING or count > MAX_VALUES:
            limits = f"nests more than {MAX_NESTING} deep or holds more than {MAX_VALUES:,} values"
            raise SpecError(error("too-large", f"this value {limits}", span))
        if hasattr(item, "tolist"):  # numpy's scalars and arrays
            item = item.tolist()
        if isinstance(item, Mapping):
            entries = {str(key): convert(inner, depth + 1) for key, inner in item.items()}
            return Placed(entries, span, dict.fromkeys(entries, span))
        if isinstance(item, list | tuple | range):
            return Placed([convert(inner, depth + 1) for inner in item], span)
        if isinstance(item, os.PathLike):
            return Placed(os.fspath(item), span)
        if item is None or isinstance(item, str | int | float | Late):
            return Placed(item, span)
        hint = "a spec holds only text, numbers, lists and mappings; name a Keras object as in `{Adam: 0.01}`"
        raise SpecError(error("wrong-type", f"a spec cannot hold a Python {type(item).__name__}", span, hint))

    return convert(value, 0)


def describe(value: Value) -> str:
    """A value as a message names it."""
    if isinstance(value, dict | list | tuple):
        return ("a mapping" if isinstance(value, dict) else "a list") if value else "an empty one"
    if value is None or isinstance(value, bool):
        return {None: "nothing", True: "`true`", False: "`false`"}[value]
    return f"`{value.text if isinstance(value, Late) else str(value)[:60]}`"
