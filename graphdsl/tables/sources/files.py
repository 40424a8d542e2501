"""`files`: a row for each file that matches a pattern, with its `path` and each capture as columns."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from graphdsl.core.config import Files
from graphdsl.core.diagnostics import DataError, Span, error, listing, warning
from graphdsl.core.feature import TEMPLATE_FIELD
from graphdsl.tables.names import natural_key
from graphdsl.tables.rows import Rows
from graphdsl.tables.sources.request import Request, missing_file

PATH = "path"

_STRAY = re.compile(r"\..*|__MACOSX|thumbs\.db|desktop\.ini", re.IGNORECASE | re.DOTALL)
_WILDCARD = re.compile(r"(\{[^{}]+\}|\*+|\?)")
_MOST_WILDCARDS = 8  # in one name; matching takes time that grows as a power of this

Match = tuple[str, tuple[str, ...]]  # a path as the pattern spells it, and its captures


def _is_wanted(source: Files, path: str) -> bool:
    return Path(path).suffix.lower() in source.suffixes


def files_under(folder: Path) -> list[Path]:
    return [folder / path for path, _ in matching_files(Files("**/*", Span(str(folder))), folder)]


def listed_rows(paths: Sequence[Path], suffixes: frozenset[str], request: Request) -> Rows:
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise missing_file(path, None)
        found += [file for file in files_under(path) if file.suffix.lower() in suffixes] if path.is_dir() else [path]
    file = replace(request, base=Path()).file("the files given", [PATH])
    return request.rows(file, lambda _: _text_column([str(path) for path in found]), len(found))


def read_files(source: Files, request: Request, taken: frozenset[Path]) -> Rows:
    found = matching_files(source, request.base)
    matches = [match for match in found if request.base / match[0] not in taken] if taken else found
    if not matches:
        raise _nothing_matches(source, request.base)
    fields = TEMPLATE_FIELD.findall(source.pattern)
    file = request.file(request.base / source.pattern, [PATH, *dict.fromkeys(fields)])

    def column_at(index: int) -> pa.ChunkedArray:
        capture = fields.index(file.header[index]) if index else None
        return _text_column([path if capture is None else captures[capture] for path, captures in matches])

    rows = request.rows(file, column_at, len(matches))
    if not _is_wanted(source, source.pattern):
        return rows
    any_format = replace(source, pattern=source.pattern.rpartition(".")[0] + ".*")
    known = {Path(path).with_suffix("") for path, _ in found}
    near = (path for path, _ in matching_files(any_format, request.base))
    if others := [path for path in near if _is_wanted(source, path) and Path(path).with_suffix("") not in known]:
        message = f"files of other formats are left out: {listing(others, 3)}"
        hint = f"to read them too, write `{any_format.pattern}`"
        return replace(rows, warnings=(warning("images-left-out", message, source.span, hint),))
    return rows


def _text_column(cells: list[str]) -> pa.ChunkedArray:
    try:
        return pa.chunked_array([cells], pa.string())
    except UnicodeError as fault:
        message = f"the name of {os.fsencode(fault.object)!r} is not UTF-8"  # type: ignore[attr-defined]
        raise DataError(error("unreadable-file", message, None, "rename it")) from None


def matching_files(source: Files, base: Path) -> list[Match]:
    """In natural order. Case is ignored beside a wildcard, and what systems leave in folders is passed over."""
    parts = Path(source.pattern).parts
    if any(len(_WILDCARD.findall(part)) > _MOST_WILDCARDS for part in parts):
        message = f"a name in this pattern has more than {_MOST_WILDCARDS} wildcards and captures"
        raise DataError(error("too-large", message, source.span))
    fields = TEMPLATE_FIELD.findall(source.pattern)
    matches = [
        (path, captures)
        for path, captures in dict(_walk(base, "", parts, ()) if parts else ()).items()
        if len(set(zip(fields, captures, strict=True))) == len(set(fields))  # a capture used twice has one value
    ]
    if 2 * sum(_is_wanted(source, path) for path, _ in matches) > len(matches):  # a stray note among the rows' files
        matches = [match for match in matches if _is_wanted(source, match[0])]
    return sorted(matches, key=lambda match: natural_key(match[0]))


def _walk(base: Path, prefix: str, parts: Sequence[str], captures: tuple[str, ...]) -> Iterator[Match]:
    part, rest = parts[0], parts[1:]
    if rest and not _WILDCARD.search(part):
        yield from _walk(base, f"{prefix}{part.rstrip('/')}/", rest, captures)
        return
    if not (base / prefix).is_dir():
        return
    entries = [entry for entry in os.scandir(base / prefix) if not _STRAY.fullmatch(entry.name)]
    if part == "**":
        yield from _walk(base, prefix, rest or ["*"], captures)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(base, f"{prefix}{entry.name}/", parts, captures)
        return
    pattern = _compiled(part)
    for entry in entries:
        if match := pattern.fullmatch(entry.name):
            if rest and entry.is_dir():
                yield from _walk(base, f"{prefix}{entry.name}/", rest, captures + match.groups())
            elif not rest and not entry.is_dir():
                yield prefix + entry.name, captures + match.groups()


def _compiled(part: str) -> re.Pattern[str]:
    pieces = _WILDCARD.split(part)
    pieces[::2] = [re.sub(r"(?i)\\\.jpe?g$", r"\\.jpe?g", re.escape(piece)) for piece in pieces[::2]]
    pieces[1::2] = [{"{": "(.+?)", "*": ".*", "?": "."}[piece[0]] for piece in pieces[1::2]]
    return re.compile("".join(pieces), re.IGNORECASE | re.DOTALL)


def _nothing_matches(source: Files, base: Path) -> DataError:
    fixed = base / _WILDCARD.split(source.pattern)[0].rpartition("/")[0]
    if not fixed.is_dir():
        return missing_file(fixed, source.span)
    near = (path for pattern in ("*", "*/*", "*/*/*") for path, _ in matching_files(Files(pattern, source.span), fixed))
    kinds = Counter("*/" * path.count("/") + "*" + Path(path).suffix for path in near)
    hint = f"{fixed} holds {listing((kind for kind, _ in kinds.most_common(4))) or 'no files'}"
    return DataError(error("missing-file", f"no file in {base} matches `{source.pattern}`", source.span, hint))
