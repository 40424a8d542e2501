"""Lay a spec out as people write one: a step to a line, and a short node on one line."""

import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

from graphdsl.language.documents.yaml_text import read_scalar

_WIDTH = 120
_PLAIN = re.compile(r"[\w$]([\w$.*/+ -]*\w)?", re.ASCII)
_PLAIN_FORMULA = re.compile(r"\w[\w$.*/+@%=,()\[\] -]*", re.ASCII)


def spec_text(document: dict[str, Any], comment: str) -> str:
    sections = ["\n".join(_entry(key, value, 0)) for key, value in document.items()]
    return f"# {comment}\n" + "\n\n".join(sections) + "\n"


def _scalar(value: Any) -> str:
    if isinstance(value, str):
        # YAML 1.1 readers, editors among them, take more words for something else than 1.2 does.
        if _PLAIN.fullmatch(value) and read_scalar(value) == value == yaml.safe_load(value):
            return value
        quote = "'" if '"' in value and value.isprintable() else '"'
        return yaml.safe_dump(value, default_style=quote, allow_unicode=True, width=math.inf).rstrip("\n")
    if isinstance(value, float):
        return {"inf": ".inf", "-inf": "-.inf", "nan": ".nan"}.get(repr(value), repr(value).replace("e-0", "e-"))
    return {"None": "null", "True": "true", "False": "false"}.get(repr(value), repr(value))


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_scalar(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        # `[Add, Dropout: 0.5]`
        return "[" + ", ".join(_flow(item)[1:-1] if _is_pair(item) else _flow(item) for item in value) + "]"
    return _scalar(value)


def _is_pair(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1


def _is_tall(key: str, value: Any) -> bool:
    """Whether it is spread over lines however short it is."""
    if isinstance(value, dict):
        return key == "layers" or "args" in value or any(_is_tall(*entry) for entry in value.items())
    steps = value if isinstance(value, list) and key == "apply" else []
    return sum(isinstance(step, dict) for step in steps) > 1 or any(isinstance(s, dict) and len(s) > 1 for s in steps)


def _entry(key: str, value: Any, indent: int) -> Iterator[str]:
    head = f"{' ' * indent}{_scalar(key)}:"
    line = f"{head} {value if key == 'compute' and _PLAIN_FORMULA.fullmatch(value) else _flow(value)}"
    is_short = indent > 0 and len(line) <= _WIDTH and not _is_tall(key, value)
    if is_short or not value or not isinstance(value, dict | list):
        yield line
    elif isinstance(value, dict):
        yield head
        for entry in value.items():
            yield from _entry(*entry, indent + 2)
    elif not any(isinstance(item, dict) for item in value) and key != "apply":
        yield from _wrapped(head, [_flow(item) for item in value], indent + 2)
    else:
        yield head
        for item in value:
            entries = item.items() if isinstance(item, dict) else ()
            lines = [line for entry in entries for line in _entry(*entry, indent + 4)] or [_flow(item)]
            yield f"{' ' * indent}  - {lines[0].lstrip()}"
            yield from lines[1:]


def _wrapped(head: str, items: list[str], indent: int) -> Iterator[str]:
    line = f"{head} [{items[0]}"
    for item in items[1:]:
        if len(line) + len(item) + 3 > _WIDTH:
            yield f"{line},"
            line = " " * indent + item
        else:
            line += f", {item}"
    yield f"{line}]"
