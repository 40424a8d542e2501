"""Columns that give the answer away."""

from __future__ import annotations

import numpy as np

from graphdsl.features.profile import ColumnProfile
from graphdsl.starter.plan import Task

_FEWEST_ROWS = 20


def restates(column: ColumnProfile, target: ColumnProfile, task: Task) -> bool:
    """Whether this is the target under other names or in other units. A column that only predicts well is not."""
    both = (column.labels.codes >= 0) & (target.labels.codes >= 0)
    if both.sum() < _FEWEST_ROWS:
        return False
    ours, theirs = column.labels.codes[both], target.labels.codes[both]
    if task == "category":
        return 1 < _pairs(ours, theirs) == len(np.unique(ours)) == len(np.unique(theirs))
    if not isinstance(column.numbers, np.ndarray) or not isinstance(target.numbers, np.ndarray):
        return False
    known = ~np.isnan(column.numbers) & ~np.isnan(target.numbers)
    values = column.numbers[known], target.numbers[known]
    ranks = [np.unique(side, return_inverse=True)[1] for side in values]
    if min(side.max(initial=0) for side in ranks) < _FEWEST_ROWS:
        return False
    in_step = (ranks[0] == ranks[1]).all() or (ranks[0] == ranks[1].max() - ranks[1]).all()
    return bool(in_step or abs(np.corrcoef(*values)[0, 1]) > 1 - 1e-7)


def settles(column: ColumnProfile, target: ColumnProfile) -> bool:
    """Whether rows that share a value here always share the target, in enough rows to rule out chance."""
    known = target.labels.codes >= 0
    ours, theirs = column.labels.codes[known], target.labels.codes[known]
    different = len(np.unique(ours))
    agreement_by_chance = np.sum((target.counts / target.counts.sum()) ** 2)
    return bool(_pairs(ours, theirs) == different and agreement_by_chance ** (len(ours) - different) < 1e-9)


def _pairs(ours: np.ndarray, theirs: np.ndarray) -> int:
    return len(np.unique(ours.astype(np.int64) * (theirs.max() + 1) + theirs))
