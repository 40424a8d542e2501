"""The row of totals that spreadsheets have under their data, which is no example to learn from."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from graphdsl.data.cells import numbers
from graphdsl.data.rows import Rows
from graphdsl.diagnostics import DataError, warning

_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|totale|totaal)\s*:?\s*", re.IGNORECASE)


def without_totals(rows: Rows, fields: Sequence[pa.ChunkedArray]) -> Rows:
    """Leaves out a last row that says it is a total and has a column's sum. `fields` are all of the file's columns."""
    if len(rows) < 3 or not any(_TOTAL.fullmatch(field[-1].as_py()) for field in fields):
        return rows
    for field in fields:
        with suppress(DataError):
            values = numbers(replace(rows, columns={"": field}), "")
            if np.count_nonzero(np.nan_to_num(values[:-1])) > 1 and np.isclose(
                np.nansum(values[:-1]), values[-1], 1e-3
            ):
                note = warning("totals-row", "the last row holds totals, and is left out", rows.span(len(rows) - 1))
                return replace(rows.take(slice(-1)), warnings=(note,), empty_lines=rows.empty_lines)
    return rows
