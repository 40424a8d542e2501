"""Reading a table that no spec describes yet: whether it has a header, which column is meant, and a sample of rows."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphdsl.core.config import DataConfig, Table
from graphdsl.core.diagnostics import DataError, Origin, Span, error, listing
from graphdsl.features.profile import ColumnProfile
from graphdsl.tables.cells import MISSING, label_of, texts
from graphdsl.tables.names import EVERY_COLUMN, Names, Need
from graphdsl.tables.reading import read_chunks
from graphdsl.tables.rows import Rows, concatenate

_MOST_ROWS = 100_000
_POSITION = re.compile(r"c?(-?\d+)|last", re.IGNORECASE)


@dataclass(frozen=True)
class Sample:
    rows: Rows  # drawn from the whole file
    total: int
    has_header: bool
    target: str


def sample_table(path: Path, target: str | None) -> Sample:
    place = Span(str(path))

    def config(header: bool | None) -> DataConfig:
        return DataConfig(path.parent, Origin(place), Table(path.name, place, header=header))

    needs = [EVERY_COLUMN, *([Need(target, optional=True)] if target and not _POSITION.fullmatch(target) else [])]
    top = next(read_chunks(config(None), needs))
    named = target is not None and top.has(target) and not re.fullmatch(r"\d{1,3}", target)
    has_header = named or not _is_data(top.take(slice(2000)))
    random = np.random.default_rng(0)
    total, share, kept = 0, 1.0, list[Rows]()
    for chunk in read_chunks(config(None if has_header else False), needs):
        kept.append(chunk if share == 1 else chunk.take(random.random(len(chunk)) < share))
        total += len(chunk)
        while total * share > _MOST_ROWS:
            share /= 2
            kept = [part.take(random.random(len(part)) < 0.5) for part in kept]
    rows = concatenate(kept)
    if not has_header and not any(texts(rows, rows.names[-1])):  # a separator closes every row
        rows = rows.only(*rows.names[:-1])
    return Sample(rows, total, has_header, _target_column(rows, target, place))


def _is_data(rows: Rows) -> bool:
    """Whether the row that was taken for a header looks like the rows under it."""
    if not rows.lines.any() or rows.names == tuple(map(str, range(len(rows.names)))):
        return False
    alike = []
    for name in rows.columns:
        column = ColumnProfile(rows, name)
        if not column.is_plain:
            return False
        numeric = bool(re.fullmatch(r"[-+]?[.,]?\d[-+\d.,:/\seET]*", name.strip("$€£¥% ")))
        seen = label_of(name) in (*column.labels.names, *MISSING, "NA", "NaN", "nan")
        if not numeric and not seen and len(column.counts) > 2 and column.is_numeric:
            return False
        alike.append(numeric or seen)
    years = sum(bool(re.fullmatch(r"(19|20)\d\d", name)) for name in rows.columns) > max(2, len(alike) / 2)
    return 2 * sum(alike) >= len(alike) and not years


def _target_column(rows: Rows, target: str | None, place: Span) -> str:
    """By name; else by its number from 1, from the end if negative, or `last`."""
    names = Names(filter(rows.has, rows.names), rows.files[0].name)
    if target is None:
        hint = f"choose from {listing(names.all)}"
        raise DataError(error("no-target", "say which column to predict, with --target", place, hint))
    position = _POSITION.fullmatch(target)
    if target not in names and position and 0 < abs(number := int(position[1] or -1)) <= len(names.all):
        return names.all[number - 1 if number > 0 else number]
    if target not in names and names.all[0] == "c1":
        hint = f"it has no header, so give a column's number, from c1 to {names.all[-1]}"
        raise DataError(error("missing-column", f"{names.source} has no column `{target}`", place, hint))
    return names.all[names.index(target, place)]
