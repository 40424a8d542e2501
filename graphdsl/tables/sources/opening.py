"""Opening a file that may be compressed, as bytes or as text."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from graphdsl.core.config import Table
from graphdsl.core.diagnostics import DataError, Span, error
from graphdsl.tables.progress import progress

_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_DECOMPRESSORS: dict[str, Callable[..., io.BufferedIOBase]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def format_suffix(path: Path) -> str:
    """`.csv` for `Sales.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in _DECOMPRESSORS else path).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[tuple[io.BufferedReader, Callable[[], None]]]:
    """The file's content, and a function to call now and then so that a long read shows its progress."""
    with path.open("rb") as raw, progress(f"Reading {path.name}", path.stat().st_size) as advance:
        shown = 0

        def report() -> None:
            nonlocal shown
            advance(raw.tell() - shown)
            shown = raw.tell()

        try:
            yield cast(io.BufferedReader, _DECOMPRESSORS.get(path.suffix.lower(), lambda plain: plain)(raw)), report
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as reason:
            raise unreadable(path, str(reason)) from None


@contextmanager
def open_text(path: Path, table: Table) -> Iterator[tuple[IO[str], Callable[[], None]]]:
    """Decode by the byte-order mark or `encoding`; else as UTF-8, with Windows-1252 for other bytes."""
    codecs.register_error("windows-1252", _as_windows_1252)
    with open_bytes(path) as (content, report):
        marked = next((name for mark, name in _MARKS.items() if content.peek(3).startswith(mark)), None)
        encoding = marked or table.encoding
        try:
            text = io.TextIOWrapper(content, encoding or "utf-8", "strict" if encoding else "windows-1252")
        except LookupError:
            message, hint = f"there is no text encoding `{table.encoding}`", "try `utf-8`, `cp1252` or `shift_jis`"
            raise DataError(error("bad-encoding", message, table.span, hint)) from None
        try:
            yield text, report
        except UnicodeError:
            message = f"this file is not {encoding or 'UTF-8 or Windows-1252'} text"
            hint = "name its `encoding` under `table`"
            raise DataError(error("bad-encoding", message, Span(str(path)), hint)) from None


def _as_windows_1252(fault: UnicodeError) -> tuple[str, int]:
    assert isinstance(fault, UnicodeDecodeError)
    return fault.object[fault.start : fault.end].decode("cp1252"), fault.end


def unreadable(path: Path, reason: str, hint: str | None = None, line: int | None = None) -> DataError:
    return DataError(error("unreadable-file", f"cannot read {path.name}: {reason}", Span(str(path), line), hint))
