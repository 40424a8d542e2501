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
from typing import IO, Any

from graphdsl.config import Table
from graphdsl.data.progress import progress
from graphdsl.diagnostics import DataError, Span, error

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def format_suffix(path: Path) -> str:
    """`.csv` for `Sales.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in _DECOMPRESSORS else path).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[tuple[Any, Callable[[], None]]]:
    """The file's content, and a function to call now and then so that a long read shows its progress."""
    with path.open("rb") as raw, progress(f"Reading {path.name}", path.stat().st_size) as advance:
        shown = 0

        def report() -> None:
            nonlocal shown
            advance(raw.tell() - shown)
            shown = raw.tell()

        try:
            yield _DECOMPRESSORS.get(path.suffix.lower(), lambda plain: plain)(raw), report
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as reason:
            raise unreadable(path, str(reason)) from None


@contextmanager
def open_text(path: Path, table: Table) -> Iterator[tuple[IO[str], Callable[[], None]]]:
    """Reads what Excel writes: UTF-16 after its mark, else UTF-8, with Windows-1252 for bytes that are not UTF-8."""
    codecs.register_error("windows-1252", _as_windows_1252)
    with open_bytes(path) as (content, report):
        marked = "utf-16" if content.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
        try:
            text = io.TextIOWrapper(content, table.encoding or marked, "strict" if table.encoding else "windows-1252")
        except LookupError:
            message = f"there is no text encoding `{table.encoding}`"
            raise DataError(
                error("bad-encoding", message, table.span, "try `utf-8`, `cp1252` or `shift_jis`")
            ) from None
        try:
            yield text, report
        except UnicodeError:
            message = f"this file is not {table.encoding or 'UTF-8, UTF-16 or Windows-1252'} text"
            raise DataError(
                error("bad-encoding", message, Span(str(path)), "name its `encoding` under `table`")
            ) from None


def _as_windows_1252(fault: Any) -> tuple[str, int]:
    return fault.object[fault.start : fault.end].decode("cp1252"), fault.end


def unreadable(path: Path, reason: str, hint: str | None = None, line: int | None = None) -> DataError:
    return DataError(error("unreadable-file", f"cannot read {path.name}: {reason}", Span(str(path), line), hint))
