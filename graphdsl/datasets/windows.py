"""Which rows make up each row's window. The rows are those of a timeline, so a window is a run of neighbours."""

from __future__ import annotations

import numpy as np

_LONGEST_SEASON, _MOST_SEARCHED = 400, 20_000
_DIP = 0.8  # a season's error, as a share of the mean error of the lags up to it


class Windows:
    def __init__(self, series: np.ndarray) -> None:
        self.series = series  # each row's

    def complete(self, offsets: range, allowed: np.ndarray | None = None) -> np.ndarray:
        """For each row, whether its window lies within its series and holds only `allowed` rows."""
        count = len(self.series)
        first, last = np.arange(count) + offsets[0], np.arange(count) + offsets[-1]
        inside = (first >= 0) & (last < count)
        first, last = first.clip(0, count - 1), last.clip(0, count - 1)
        inside &= (self.series[first] == self.series) & (self.series[last] == self.series)
        if allowed is None:
            return inside
        barred = np.concatenate([[0], np.cumsum(~allowed)])
        return inside & (barred[last + 1] == barred[first])

    def sums(self, values: np.ndarray, offsets: range) -> np.ndarray:
        """Add up `values` over each row's window. A row whose window is not complete has only its own."""
        totals = np.concatenate([np.zeros(1, values.dtype), np.cumsum(values)])
        first, last = ((np.arange(len(values)) + end).clip(0, len(values)) for end in (offsets[0], offsets[-1] + 1))
        return np.where(self.complete(offsets), totals[last] - totals[first], values)

    def members(self, indices: np.ndarray, offsets: range) -> np.ndarray:
        """The rows of these rows' windows, which must be complete, end to end."""
        return (indices[:, None] + np.array(offsets)).reshape(-1)

    def covered(self, indices: np.ndarray, offsets: range) -> np.ndarray:
        """Each row that lies in any of these rows' windows, once."""
        starts, ends = (
            np.bincount(indices + it, minlength=len(self.series) + 1) for it in (offsets[0], offsets[-1] + 1)
        )
        return np.flatnonzero(np.cumsum(starts - ends))

    def latest(self, marks: np.ndarray) -> np.ndarray:
        """For each row, the last marked row of its series up to and including it, or -1."""
        latest = np.maximum.accumulate(np.where(marks, np.arange(len(marks)), -1))
        return np.where(self.series[latest] == self.series, latest, -1)

    def until_last(self, marks: np.ndarray) -> np.ndarray:
        """Which rows come no later than the last marked row of their series."""
        ends = np.searchsorted(self.series, self.series, "right") - 1
        return np.arange(len(marks)) <= self.latest(marks)[ends]

    def season(self, values: np.ndarray) -> int:
        """The shortest lag at which values are again about as alike as they ever get, or 1 if they only drift apart."""
        rows = np.flatnonzero(~np.isnan(values))[-_MOST_SEARCHED:]
        errors = []
        for lag in range(1, _LONGEST_SEASON + 1):
            own = rows[rows >= lag]
            apart = (values[own] - values[own - lag])[self.series[own] == self.series[own - lag]]
            if 2 * len(apart := apart[np.isfinite(apart)]) <= len(rows):
                break
            errors.append(np.abs(apart - apart.mean()).mean())  # without the trend, which grows with the lag
        dip = min(_DIP, 1 - 3 / np.sqrt(len(rows) + 1))  # few rows dip by chance
        dips = np.where(errors < dip * np.cumsum(errors) / np.arange(1, len(errors) + 1), errors, np.inf)
        if not np.isfinite(dips).any():
            return 1
        is_lowest_nearby = dips <= np.append(dips[1:], np.inf)
        return int(np.argmax(is_lowest_nearby & (dips <= 1.25 * dips.min()))) + 1
