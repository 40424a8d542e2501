"""YAML 1.2's core schema, read and written. PyYAML follows 1.1, where `1e-3` is text and `no` is false."""

import re
from collections.abc import Callable
from typing import Any

import yaml

_CORE: tuple[tuple[str, str, Callable[[str], Any]], ...] = (
    ("null", r"null|Null|NULL|~|", lambda text: None),
    ("bool", r"true|True|TRUE|false|False|FALSE", lambda text: text[0] in "tT"),
    ("int", r"[-+]?[0-9]{1,77}", int),
    ("int", r"0o[0-7]{1,64}|0x[0-9a-fA-F]{1,64}", lambda text: int(text, 0)),
    ("float", r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?", float),
    ("float", r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)", lambda text: float(text.replace(".", ""))),
)
_ANY_CORE = re.compile("|".join(f"({pattern})" for _, pattern, _ in _CORE))


def read_scalar(text: str) -> Any:
    """The value of an unquoted scalar."""
    match = _ANY_CORE.fullmatch(text)
    return _CORE[match.lastindex - 1][2](text) if match and match.lastindex else text


class _Dumper(yaml.SafeDumper):
    """Quotes text that either version of YAML would read as something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Unquoted, these would be taken for one of YAML's traps.
        needs_quotes = data.count("(") != data.count(")") or data.startswith("(")
        return self.represent_scalar("tag:yaml.org,2002:str", data, style='"' if needs_quotes else None)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(tuple, _Dumper.represent_list)
for _tag, _pattern, _ in _CORE:
    _Dumper.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def write_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
