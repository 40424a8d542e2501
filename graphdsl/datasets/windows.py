"""Which rows make up each row's window. A window stays within its series."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from graphdsl.core.config import DataConfig
from graphdsl.core.diagnostics import DataError, error
from graphdsl.datasets.partitioning import groups_of, times_of
from graphdsl.features.base import Encoder
from graphdsl.tables.rows import Rows


def has_windows(encoders: Iterable[Encoder]) -> bool:
    return any(encoder.offsets for encoder in encoders)


class Windows:
    def __init__(self, config: DataConfig, rows: Rows) -> None:
        if not config.time:
            hint = "add `split: {time: COLUMN}` under `data`"
            raise DataError(error("window-without-time", "a `window` needs rows in order of time", config.origin, hint))
        series = groups_of(config.group, rows) if config.group else np.zeros(len(rows), np.int32)
        times = times_of(config, rows)
        # Rows from a source of their own, such as a test file, continue no series of the training file.
        sources = np.unique([file.role for file in rows.files], return_inverse=True)[1][rows.file_indices]
        self._order = np.lexsort((times, series, sources))
        self._rank = np.argsort(self._order)
        changes = (np.diff(series[self._order]) != 0) | (np.diff(sources[self._order]) != 0)
        self._series = np.concatenate([[0], np.cumsum(changes)])
        in_order = times[self._order]
        self._refuse_mingled_series(rows, config.time, ~changes & (in_order[1:] == in_order[:-1]))

    def _refuse_mingled_series(self, rows: Rows, time: str, repeats: np.ndarray) -> None:
        """A few repeated times are a clock change or a double entry. Many are several series in one table."""
        if repeats.sum() > max(1, len(rows) // 10):
            message = f"{repeats.sum():,} rows have the time of another, so a window would not follow one series"
            hint = f"name what tells the series apart, as in `split: {{time: {time}, group: COLUMN}}`, or a finer time"
            raise DataError(rows.fault("repeated-times", message, int(self._order[np.argmax(repeats) + 1]), time, hint))

    def complete(self, offsets: range, allowed: np.ndarray | None = None) -> np.ndarray:
        """For each row, whether its window lies within its series and holds only `allowed` rows."""
        count = len(self._order)
        first, last = self._rank + offsets[0], self._rank + offsets[-1]
        inside = (first >= 0) & (last < count)
        first, last = first.clip(0, count - 1), last.clip(0, count - 1)
        own = self._series[self._rank]
        inside &= (self._series[first] == own) & (self._series[last] == own)
        if allowed is None:
            return inside
        barred = np.concatenate([[0], np.cumsum(~allowed[self._order])])
        return inside & (barred[last + 1] == barred[first])

    def sums(self, values: np.ndarray, offsets: range) -> np.ndarray:
        """Add up `values` over each row's window. A row whose window is not complete has only its own."""
        totals = np.concatenate([np.zeros(1, values.dtype), np.cumsum(values[self._order])])
        first, last = ((self._rank + end).clip(0, len(values)) for end in (offsets[0], offsets[-1] + 1))
        return np.where(self.complete(offsets), totals[last] - totals[first], values)

    def members(self, indices: np.ndarray, offsets: range) -> np.ndarray:
        """The rows of these rows' windows, which must be complete, end to end."""
        return self._order[self._rank[indices, None] + np.array(offsets)].reshape(-1)

    def covered(self, indices: np.ndarray, offsets: range) -> np.ndarray:
        """Each row that lies in any of these rows' windows, once."""
        ranks, count = self._rank[indices], len(self._order) + 1
        edges = np.bincount(ranks + offsets[0], minlength=count) - np.bincount(ranks + offsets[-1] + 1, minlength=count)
        return np.sort(self._order[np.cumsum(edges)[:-1] > 0])
