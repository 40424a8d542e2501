"""Files that appear whole or not at all."""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphdsl.core.diagnostics import DataError, Span, error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write to, which takes the name `path` once it is complete and on the disk."""
    draft = path.with_name(f".draft-{path.name}")
    try:
        with write_faults(path):
            draft.unlink(missing_ok=True)  # a killed process may have left one, and a stranger a link
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
    finally:
        if draft.exists():
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")  # a file's name may hold bytes that are no text


def strict_json(value: object, indent: int | None = None) -> str:
    """JSON has no NaN or infinity; they become null."""
    return json.dumps(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None), indent=indent)


class WriteError(DataError):
    """The disk would not take a file."""


@contextmanager
def write_faults(path: Path) -> Iterator[None]:
    """Tell the system's refusal to write `path` as a diagnostic."""
    try:
        yield
    except OSError as fault:
        cause = os.strerror(fault.errno) if fault.errno else str(fault)
        hint = "free some space" if fault.errno in (errno.ENOSPC, errno.EDQUOT) else None
        raise WriteError(error("cannot-write", f"cannot write `{path}`: {cause}", Span(str(path)), hint)) from fault
