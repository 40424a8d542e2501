"""A model's answers as named columns, a row out for each row in."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

    from graphdsl.data.counts import Count
    from graphdsl.diagnostics import Diagnostic


@dataclass(frozen=True)
class Predictions:
    columns: Mapping[str, np.ndarray]  # a column's cells may be arrays
    # Outputs that have no column of their own name, only `output.part` for each of these parts.
    parts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    pictures: Sequence[str] = ()  # the columns whose cells are pixels
    probabilities: Container[str] = ()  # the columns that hold them
    counts: Sequence[Count] = ()  # what was filled or unseen in these rows
    diagnostics: Sequence[Diagnostic] = ()  # warnings of the lines of a file that were not taken as rows

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        columns = {name: list(cells) if cells.ndim > 1 else cells for name, cells in self.columns.items()}
        return pd.DataFrame(columns, copy=False)

    def records(self) -> list[dict[str, Any]]:
        """An object for each row, as JSON can hold it, with a key for every output."""
        columns = {name: _plain(cells) for name, cells in self.columns.items()}
        for output, parts in self.parts.items():
            rows = zip(*(columns.pop(f"{output}.{part}") for part in parts), strict=True)
            columns[output] = [dict(zip(parts, row, strict=True)) for row in rows]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _plain(cells: np.ndarray) -> list[Any]:
    if cells.dtype.kind == "f":
        return np.where(np.isfinite(cells), cells.astype(object), np.array(None)).tolist()
    return [_plain_cell(cell) for cell in cells] if cells.dtype == object else cells.tolist()


def _plain_cell(cell: Any) -> Any:
    if isinstance(cell, np.ndarray):
        return _plain(cell)
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell
