"""The spec as a run keeps it: resolved, free of secrets, and pointing at the data that was really read."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphdsl import catalog
from graphdsl.config import Definition

_SOURCES = ("table", "arrays", "files", "dataset")
# A user name and password, and a query or fragment, which is where signed links keep their tokens.
_URL = re.compile(r"(?P<scheme>://)(?:[^/\s]*@)?(?P<place>[^\s?#]*)\S*")


def portable_document(definition: Definition, data: object, run: Path) -> dict[str, Any]:
    """The spec's document, such that training it from inside the run reads the same data."""
    section = dict(definition.document.get("data") or {})
    folder = definition.data.base
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        folder = path if path.is_dir() else path.parent
        section.pop("download", None)
        if not path.is_dir():
            section = _with_source_file(section, path)
    if "dataset" not in section or {*map(type, (section.get("test"), section.get("validation")))} & {dict, str}:
        section["folder"] = Path(os.path.relpath(folder.resolve(), run.resolve())).as_posix()
    return _without_secrets({"name": definition.name, **definition.document, "data": section})


def _with_source_file(section: dict[str, Any], file: Path) -> dict[str, Any]:
    table = section.get("table")
    source = {"table": {**table, "path": file.name} if isinstance(table, dict) else file.name}
    if file.suffix.lower() == ".npz":
        source = {"arrays": file.name}
    return source | {key: value for key, value in section.items() if key not in _SOURCES}


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item) for item in value]
    return _URL.sub(r"\g<scheme>\g<place>", value) if isinstance(value, str) else value


def differences(saved: dict[str, Any], given: dict[str, Any]) -> list[str]:
    """The paths at which two specs would train differently. Where the data lies is for its fingerprint to judge."""
    where_data_lies = {f"data.{key}" for key in (*_SOURCES, "folder", "download")}
    return [path for path in _differences(saved, given, "") if path not in {*where_data_lies, "description"}]


def _differences(old: Any, new: Any, path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict) and path.removeprefix("data.") not in _SOURCES:
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), f"{path}.{key}" if path else str(key))
    elif old != new:
        yield path


def plugins_needed(document: dict[str, Any]) -> list[str]:
    """The plugins' names without which the saved model cannot be opened or scored."""
    words = set(_words(document))
    return [name for name in catalog.plugins() if name in words and not catalog.lookup("callback", name)]


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _words(item)
