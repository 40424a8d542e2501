"""Read YAML 1.2's scalars, and write YAML. PyYAML follows 1.1, where `1e-3` is text and `no` is false."""

import math
import re
from collections.abc import Callable, Iterator, Mapping

import yaml

from graphdsl.core.graph import Yaml

_CORE: tuple[tuple[str, str, Callable[[str], Yaml]], ...] = (
    ("null", r"null|Null|NULL|~|", lambda text: None),
    ("bool", r"true|True|TRUE|false|False|FALSE", lambda text: text[0] in "tT"),
    ("int", r"[-+]?[0-9]{1,77}", int),
    ("int", r"0o[0-7]{1,64}|0x[0-9a-fA-F]{1,64}", lambda text: int(text, 0)),
    ("float", r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?", float),
    ("float", r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)", lambda text: float(text.replace(".", ""))),
)
_ANY_CORE = re.compile("|".join(f"({pattern})" for _, pattern, _ in _CORE))


_WIDTH = 120

_PLAIN = re.compile(r"[\w$]([\w$.*/+ -]*\w)?", re.ASCII)

_PLAIN_FORMULA = re.compile(r"\w[\w$.*/+@%=,()\[\] -]*", re.ASCII)


def read_scalar(text: str) -> Yaml:
    """The value of an unquoted scalar."""
    match = _ANY_CORE.fullmatch(text)
    return _CORE[match.lastindex - 1][2](text) if match and match.lastindex else text


def write_yaml(document: Mapping[str, Yaml]) -> str:
    """A step to a line, a short node on one line, and a blank line between sections."""
    return "\n\n".join("\n".join(_entry(key, value, 0)) for key, value in document.items()) + "\n"


def _scalar(value: Yaml) -> str:
    if isinstance(value, str):
        # YAML 1.1 readers, editors among them, take more words for something else than 1.2 does.
        if _PLAIN.fullmatch(value) and read_scalar(value) == value and _is_text(value):
            return value
        quote = "'" if '"' in value and value.isprintable() else '"'
        return yaml.safe_dump(value, default_style=quote, allow_unicode=True, width=math.inf).rstrip("\n")
    if isinstance(value, float):
        return {"inf": ".inf", "-inf": "-.inf", "nan": ".nan"}.get(repr(value), repr(value).replace("e-0", "e-"))
    return {"None": "null", "True": "true", "False": "false"}.get(repr(value), repr(value))


def _is_text(plain: str) -> bool:
    return yaml.resolver.Resolver().resolve(yaml.ScalarNode, plain, (True, False)).endswith(":str")


def _is_plain_formula(value: Yaml) -> bool:
    return isinstance(value, str) and bool(_PLAIN_FORMULA.fullmatch(value)) and read_scalar(value) == value.strip()


def _flow(value: Yaml) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_scalar(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        # `[Add, Dropout: 0.5]`
        return "[" + ", ".join(_flow(item)[1:-1] if _is_pair(item) else _flow(item) for item in value) + "]"
    return _scalar(value)


def _is_pair(value: Yaml) -> bool:
    return isinstance(value, dict) and len(value) == 1


def _is_tall(key: str, value: Yaml) -> bool:
    """Whether it is spread over lines however short it is."""
    if isinstance(value, dict):
        return key == "layers" or "args" in value or any(_is_tall(*entry) for entry in value.items())
    steps = value if isinstance(value, list) and key == "apply" else []
    return sum(isinstance(step, dict) for step in steps) > 1 or any(isinstance(s, dict) and len(s) > 1 for s in steps)


def _entry(key: str, value: Yaml, indent: int) -> Iterator[str]:
    head = f"{' ' * indent}{_scalar(key)}:"
    line = f"{head} {value if key == 'compute' and _is_plain_formula(value) else _flow(value)}"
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
