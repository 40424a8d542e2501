"""Text in a CSV file, which a spreadsheet must not run as a formula."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^ *[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)? *$"


def as_inert_text(cells: pa.Array) -> pa.Array:
    """A formula gets an apostrophe in front. A number such as `-1` needs none."""
    if not pa.types.is_string(cells.type):
        return cells
    runs = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER))
    return pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)


def csv_text(columns: Mapping[str, list[str]]) -> str:
    inert = (as_inert_text(pa.array([name, *cells])).to_pylist() for name, cells in columns.items())
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(zip(*inert, strict=False))
    return text.getvalue()
