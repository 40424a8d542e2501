"""Atomic writing of files and folders, and the check that keeps generated text from replacing a user's own."""

from __future__ import annotations

import errno
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphdsl.core.diagnostics import DataError, Span, SpecError, error

DRAFT_PREFIX = ".draft-"


class WriteError(DataError):
    """The system refused to write a file."""


@contextmanager
def write_faults(path: Path) -> Iterator[None]:
    """Report an `OSError` as a failure to write `path`."""
    try:
        yield
    except OSError as fault:
        cause = os.strerror(fault.errno) if fault.errno else str(fault)
        hint = "free some space" if fault.errno in (errno.ENOSPC, errno.EDQUOT) else None
        raise WriteError(error("cannot-write", f"cannot write `{path}`: {cause}", Span(str(path)), hint)) from fault


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft to write a file or folder to, which replaces `path` if the block ends without an error.

    The draft has `path`'s name, in a private folder. Whatever is written beside it moves too, and moves first.
    """
    with write_faults(path):
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise OSError("it is a device or a pipe")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f"{DRAFT_PREFIX}{path.name[:40]}-", dir=path.parent) as scratch:
            drafts = Path(scratch, "new")
            drafts.mkdir()
            yield drafts / path.name
            for draft in sorted(drafts.iterdir(), key=lambda draft: draft.name == path.name):
                _move(draft, path.with_name(draft.name), aside=Path(scratch, f"old-{draft.name[:40]}"))


def _move(draft: Path, path: Path, aside: Path) -> None:
    if draft.is_file():
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # a private file stays private; a new one has no mode to keep
            shutil.copymode(path, draft)
    if not (draft.is_dir() and path.is_dir()):
        draft.replace(path)
        return
    path.rename(aside)  # one folder cannot take another's place in a single step
    try:
        draft.rename(path)
    except BaseException:
        if not path.exists():
            aside.rename(path)
        raise


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")  # a file's name may hold bytes that are no text


def strict_json(value: object, indent: int | None = None) -> str:
    """JSON has no NaN or infinity; they become null."""
    return json.dumps(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None), indent=indent)


def stamped(text: str, comment: str = "# {}") -> str:
    """Add a last line with the text's checksum, which shows later whether the file has been edited."""
    checksum = zlib.crc32(text.encode(errors="replace"))
    return text + comment.format(f"Written by graphdsl. Checksum, to notice edits: {checksum:08x}") + "\n"


def is_edited(path: Path, comment: str = "# {}") -> bool:
    """Whether `path` holds anything but a text as graphdsl stamped it, line endings aside."""
    text = path.read_text("utf-8", "surrogateescape") if path.is_file() else ""
    return bool(text) and text != stamped(text[: text.rfind("\n", 0, -1) + 1], comment)


def unused(default: Path, force: bool) -> Path:
    """Give a default path, if it is free. A file that the user did not name is replaced only with `force`."""
    if default.exists() and not force:
        raise file_exists(default, "exists already")
    return default


def file_exists(path: Path, reason: str) -> SpecError:
    hint = "choose another path, or replace it with --force (in Python, `force=True`)"
    return SpecError(error("file-exists", f"`{path}` {reason}, so it is not replaced", Span(str(path)), hint))


def write_source(path: Path, text: str, force: bool) -> None:
    """Write a stamped spec or Python file. Only `force` replaces a file that holds the user's own work."""
    if not force and is_edited(path):
        raise file_exists(path, "has been edited, or was not written by graphdsl")
    write_text(path.resolve() if path.is_symlink() else path, text)
