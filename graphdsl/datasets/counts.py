"""How many rows were filled, left out or held something new, to be shown to the user."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

What = Literal[
    "refused",
    "filled",
    "dropped",
    "no target",
    "one target",
    "unseen",
    "unknown class",
    "rare class",
    "no window",
    "absent",
    "repeated",
    "copy",
    "shared group",
    "trained",
    "gap",
    "outside",
    "short history",
    "no steps",
    "cut",
    "cut front",
    "unknown words",
]

_ACTIONS: dict[What, str] = {
    "refused": "left out",
    "filled": "missing, and filled",
    "dropped": "missing, and left out",
    "no target": "without a target, and left out",
    "one target": "without this target, and used for the others",
    "unseen": "with a label that training did not keep",
    "unknown class": "of a class that training did not see, and counted as wrong",
    "rare class": "of a class below `min_count`, and left out",
    "no steps": "without any step, and all padding",
    "no window": "without a whole window, and left out",
    "absent": "absent, and taken as blank",
    "repeated": "repeating an earlier one, and counted once",
    # These name a split where the others name a column.
    "copy": "with a copy in another split, and left out",
    "shared group": "of a group that another split has, and left out",
    "trained": "that the weights were trained on, and not scored",
    # `predict` leaves no row out.
    "gap": "missing, and given empty answers",
    "outside": "refused, and given empty answers",
    "short history": "without a whole window, and given empty answers",
    "cut": "too long, and cut at the end",
    "cut front": "too long, and cut to the last steps",
    "unknown words": "with words that training did not keep",
}


@dataclass(frozen=True)
class Count:
    what: What
    column: str
    rows: int

    @property
    def action(self) -> str:
        return _ACTIONS[self.what]

    def __str__(self) -> str:
        return f"{self.column}: {self.rows:,} {'row' if self.rows == 1 else 'rows'} {self.action}"


def total_counts(counts: Iterable[Count]) -> list[Count]:
    """Add up the counts of several chunks."""
    totals: Counter[Count] = Counter()
    for count in counts:
        totals[replace(count, rows=0)] += count.rows
    return [replace(count, rows=rows) for count, rows in totals.items()]


class Tally:
    def __init__(self) -> None:
        self._rows: Counter[tuple[What, str, str]] = Counter()

    def add(self, what: What, key: str, masks: Mapping[str, np.ndarray]) -> None:
        for column, mask in masks.items():
            self._rows[what, column, key] += int(np.count_nonzero(mask))

    def refused(self, rows: int) -> None:
        self._rows["refused", "where", ""] += rows

    def counts(self) -> tuple[Count, ...]:
        """A column that several features read is counted once."""
        most: dict[tuple[What, str], int] = {}
        for (what, column, _), rows in self._rows.items():
            most[what, column] = max(rows, most.get((what, column), 0))
        return tuple(Count(what, column, rows) for (what, column), rows in most.items() if rows)
