"""What a feature reads from rows, before it has learned anything."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class RawValues:
    """What a feature reads from some rows, before it has learned anything."""

    values: np.ndarray  # an entry for each row, or with `counts`, every row's entries end to end
    words: Sequence[str] = ()  # where the values are codes, what they stand for; -1 is a missing cell
    counts: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values if self.counts is None else self.counts)

    def looked_up(self, ids: Iterable[int], missing: int) -> np.ndarray:
        """The values with each code replaced, given an id for each word."""
        return np.array([*ids, missing], np.int32)[self.values]

    def owners(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of the entries that lie end to end: its row, and its place in that row."""
        assert self.counts is not None
        return np.repeat(np.arange(len(self.counts)), self.counts), places_in_rows(self.counts)


def word_counts(parts: Iterable[RawValues]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for cells in parts:
        counts = np.bincount(cells.values[cells.values >= 0])
        present = np.flatnonzero(counts)
        totals.update(dict(zip(map(cells.words.__getitem__, present.tolist()), counts[present].tolist(), strict=True)))
    return totals


def places_in_rows(counts: np.ndarray) -> np.ndarray:
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
