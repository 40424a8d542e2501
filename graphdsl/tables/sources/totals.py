"""What text files and sheets share: from rows with every field as text to the rows and columns that are meant."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from graphdsl.core.diagnostics import DataError, warning
from graphdsl.tables.cells import numbers
from graphdsl.tables.rows import DataFile, Rows
from graphdsl.tables.sources.request import Request

_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|totale|totaal)\b", re.IGNORECASE)


def grid_rows(
    file: DataFile, fields: Sequence[pa.ChunkedArray], lines: np.ndarray, empty_lines: Sequence[int], position: int
) -> Rows:
    """Every field, under its index. In a lone column, an empty line between the rows is how an empty cell looks."""
    if len(fields) == 1 and empty_lines and not _is_double_spaced(lines, empty_lines):
        lines = np.append(lines, empty_lines)
        cells = pa.chunked_array([*fields[0].chunks, [""] * len(empty_lines)], pa.string())
        fields, lines, empty_lines = [cells.take(np.argsort(lines))], np.sort(lines), ()
    columns = {str(index): field for index, field in enumerate(fields)}
    return replace(Rows.of(file, columns, range(position, position + len(lines)), lines), empty_lines=empty_lines)


def _is_double_spaced(lines: np.ndarray, empty_lines: Sequence[int]) -> bool:
    return len(empty_lines) > 1 and np.array_equal(empty_lines, lines[lines > 1] - 1)


def meant_rows(read: Callable[[], Iterator[Rows]], request: Request) -> Iterator[Rows]:
    """The needed columns of what `read` gives, without a last row that says it is a total and has a column's sum."""
    chunks = read()
    rows = next(chunks)
    wanted = request.wanted(rows.files[0])

    def named(rows: Rows) -> Rows:
        return replace(rows, columns={name: rows.columns[str(index)] for name, index in wanted.items()})

    for following in filter(len, chunks):
        yield named(rows)
        rows = following
    labelled = len(rows) and any(_TOTAL.match(str(field[-1])) for field in rows.columns.values())
    if labelled and _ends_in_a_sum(read()):
        note = warning("totals-row", "the last row holds totals, and is left out", rows.span(len(rows) - 1))
        rows = replace(rows.take(slice(-1)), warnings=(note,), empty_lines=rows.empty_lines)
    yield named(rows)


def _ends_in_a_sum(chunks: Iterable[Rows]) -> bool:
    sums = terms = last = np.zeros(1)
    for rows in filter(len, chunks):
        values = np.column_stack([_addends(rows, column) for column in rows.columns])
        sums, terms, last = sums + values.sum(axis=0), terms + np.count_nonzero(values, axis=0), values[-1]
    return bool(((terms > 2) & (last != 0) & np.isclose(sums - last, last, 1e-3)).any())


def _addends(rows: Rows, column: str) -> np.ndarray:
    try:
        return np.nan_to_num(numbers(rows, column))
    except DataError:
        return np.full(len(rows), np.nan)
