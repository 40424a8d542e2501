"""Rows as windows and `lag` need them: each series in order of time, with exactly one row for each step.

An absent moment becomes a row of blank cells, so that nothing after this can treat the two differently.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from graphdsl.core.config import DataConfig
from graphdsl.core.diagnostics import DataError, error, listing
from graphdsl.core.slots import Slot
from graphdsl.datasets.counts import Count, What
from graphdsl.datasets.partitioning import groups_of
from graphdsl.datasets.row_hashes import row_hashes
from graphdsl.datasets.time_steps import HOUR, Step, Times, find_step
from graphdsl.features.base import places_in_rows
from graphdsl.features.kinds.window import Window
from graphdsl.tables import formulas
from graphdsl.tables.cells import labels, numbers, scalars
from graphdsl.tables.column_dialect import Counts
from graphdsl.tables.names import Need, folded, needs_of
from graphdsl.tables.rows import Column, Rows

# Columns that it adds: each row's series, and whether the row stands for an absent moment.
SERIES, ABSENT, BEYOND = "\0series", "\0absent", "\0beyond"

_LONGEST_GAP = 1000  # blank rows for one gap, unless a window reaches further; no window can tell more from that
_MOST_BLANKS_PER_ROW, _MOST_BLANKS = 20, 10**5
_RARE_GAPS = 0.002


@dataclass(frozen=True, eq=False)
class Timeline:
    rows: Rows
    step: Step
    places: np.ndarray  # where each of the given rows lies in `rows`
    counts: tuple[Count, ...]


def is_series(config: DataConfig, slots: Sequence[Slot]) -> bool:
    return bool(config.lags) or any(feature.is_window for slot in slots for feature in slot.features)


def carried_needs(slots: Sequence[Slot]) -> list[Need]:
    """The columns that cannot be blank. An absent moment borrows them, and is then only history for other rows."""
    features = (feature for slot in slots for feature in slot.features)
    needs = [need for it in features if not (it.is_window or it.is_for_steps) for need in needs_of(it)]
    return needs + [Need(slot.sample_weight) for slot in slots if slot.sample_weight]


def timeline_of(
    config: DataConfig,
    slots: Sequence[Slot],
    rows: Rows,
    step: Step | None = None,
    counts: Counts | None = None,
    beyond: int = 0,
    ignored: Container[str] = (),
) -> Timeline:
    """`step` and `counts` are those of a run. `beyond` adds that many steps to the end of each series.

    Copies of a row may differ in the `ignored` columns.
    """
    if not config.time:
        hint = "add `split: {time: COLUMN}` under `data`"
        raise DataError(error("window-without-time", "a `window` needs rows in order of time", config.origin, hint))
    features = [feature for slot in slots for feature in slot.features]
    every = step.every if step else config.every
    ordered = _Ordered(config, rows, Times.of(config, rows, every))
    if every != "row":
        ordered.merge_copies([name for name in rows.columns if name.isprintable() and folded(name) not in ignored])
    step = step or ordered.step(every)
    reach = max((it.length + (it.ahead or 1) for it in features if isinstance(it, Window)), default=0)
    absent, gaps = ordered.absent_after(step), np.zeros(len(ordered.indices), np.int64)
    ends = np.append(~ordered.follows, True)
    if step.is_even:
        gaps = np.minimum(absent, max(_LONGEST_GAP, 2 * (reach + sum(config.lags))))
        _refuse_too_fine(config, step, int(gaps.sum()), len(rows))
        absent, gaps = (np.where(ends, beyond, it) for it in (absent, gaps))
    owners, nth = np.repeat(np.arange(len(gaps)), gaps + 1), places_in_rows(gaps + 1)
    laid, is_absent = rows.take(ordered.indices[owners]), nth > 0
    if is_absent.any():
        owner, nth = owners[is_absent], nth[is_absent]
        nth = np.where(2 * nth > gaps[owner], nth + absent[owner] - gaps[owner], nth)  # a long gap loses its middle
        cells = step.after(ordered.times.take(owner), nth).cells(config, laid.only(config.time).take(is_absent))
        laid = _blanked(config, laid, is_absent, cells, _columns_of(config, rows, carried_needs(slots)))
    series = ordered.series[owners]
    laid = replace(laid, columns={**laid.columns, SERIES: series, ABSENT: is_absent, BEYOND: is_absent & ends[owners]})
    counts = formulas.learn_counts(config, rows) if counts is None else counts
    if is_absent.any() or counts or config.lags:
        laid = formulas.derived(config, laid, counts, partial(_lagged, series))
    found: dict[What, int] = {
        "repeated": len(rows) - len(gaps),
        "absent": int(absent[:-1][ordered.follows].sum()),
    }
    tallied = tuple(Count(what, config.time, count) for what, count in found.items() if count)
    return Timeline(laid, step, np.flatnonzero(~is_absent)[ordered.places], tallied)


class _Ordered:
    """The rows' indices by series and time. A test file, or any source of its own, continues no series of another."""

    def __init__(self, config: DataConfig, rows: Rows, times: Times) -> None:
        self._config, self._rows = config, rows
        groups = groups_of(config.group, rows) if config.group else np.zeros(len(rows), np.int32)
        sources = np.unique([file.role for file in rows.files], return_inverse=True)[1][rows.file_indices]
        series = sources * (int(groups.max()) + 1) + groups
        self.indices = np.lexsort((times.exact, series))
        self.times, self.series = times.take(self.indices), series[self.indices]
        self.places = np.argsort(self.indices)
        self._is_newest_first = bool(times.exact[0] > times.exact[-1])
        self._again = np.zeros(len(rows), bool)  # the second time through the hour that clocks repeat in autumn

    @property
    def follows(self) -> np.ndarray:
        """For each row but the first, whether it continues a series."""
        return np.diff(self.series) == 0

    def merge_copies(self, columns: Sequence[str]) -> None:
        """Keep one of the rows that agree about a moment in these columns, and refuse rows that do not."""
        repeats = np.append(False, self.follows & (np.diff(self.times.exact) == 0))
        if not repeats.any():
            return
        among = np.flatnonzero(repeats | np.append(repeats[1:], False))
        rows, moments = self._rows.take(self.indices[among]), np.cumsum(~repeats)[among]
        codes = {column: _codes(rows, column) for column in columns if not _is_same(rows, column, self._config.time)}
        table = np.column_stack([moments, *codes.values()])
        _, firsts, copies = np.unique(table, axis=0, return_index=True, return_inverse=True)
        kept, stands_for = np.sort(firsts), np.arange(len(repeats))
        stands_for[among] = among[firsts[copies]]
        earlier, later = (it[np.diff(moments[kept]) == 0] for it in (kept[:-1], kept[1:]))
        wrong = ~self.times.at_clock_change(is_back=True)[among[later]] | np.isin(earlier, later)
        if wrong.any():
            one, other = earlier[wrong][0], later[wrong][0]
            differing = [column for column, found in codes.items() if found[one] != found[other]]
            raise self._disagreement(rows, one, other, differing, int(wrong.sum()))
        self._again[among[earlier if self._is_newest_first else later]] = True
        order = np.flatnonzero(stands_for == np.arange(len(repeats)))
        if self._again.any():
            order = order[np.lexsort((self._again[order], self.times.exact[order] // HOUR, self.series[order]))]
        ranks = np.zeros(len(repeats), np.int64)
        ranks[order] = np.arange(len(order))
        self.places, self.times = ranks[stands_for[self.places]], self.times.take(order)
        self.indices, self.series, self._again = self.indices[order], self.series[order], self._again[order]

    def _disagreement(self, rows: Rows, one: int, other: int, columns: Sequence[str], count: int) -> DataError:
        time, group = self._config.time, self._config.group
        message = f"this row has the time of row {rows.positions[one]}, but differs from it in {listing(columns, 4)}"
        apart = "a `group` that tells the series apart" if group else f"`split: {{time: {time}, group: COLUMN}}`"
        hint = f"remove the wrong row; for several series, use {apart}; for events that may share a time, `every: row`"
        fault = rows.fault("repeated-times", message, other, time, hint)
        return DataError(replace(fault, notes=(f"{count:,} rows disagree with another",) if count > 1 else ()))

    def step(self, every: str | float | None) -> Step:
        step = Step(every) if every else find_step(self.times, self.follows)
        step.check(self._config, self.times)
        if step.months:
            return step.with_day_of_month(self.times)
        if not step.is_even or not (skips := step.skips(self.times) & self.follows).any():
            return step
        other_gaps = (self.absent_after(step)[:-1] > 0) & ~skips
        return replace(step, is_local=bool(self._again.any() or other_gaps.mean() < _RARE_GAPS))

    def absent_after(self, step: Step) -> np.ndarray:
        """How many steps are absent between each row and the next of its series."""
        if not step.is_even:
            return np.zeros(len(self.indices), np.int64)
        step.check(self._config, self.times)
        distances = step.distances(self.times)
        if self._again.any() and step.size <= HOUR:
            went_back = self._again[1:] & ~self._again[:-1]
            distances[went_back] = (np.diff(self.times.exact)[went_back] + HOUR) / step.size
        steps = np.where(self.follows, np.rint(np.minimum(distances, 2**53)), 1).astype(np.int64)
        if (steps < 1).any():
            one, other = self.indices[np.argmax(steps < 1) :][:2]
            message = f"this row falls in the same step of {step.every} as row {self._rows.positions[one]}"
            hint = "leave one of them out; or give `split` a finer step, or `every: row` to count rows as they come"
            raise DataError(self._rows.fault("bad-step", message, int(other), self._config.time, hint))
        return np.append(steps - 1, 0)


def _refuse_too_fine(config: DataConfig, step: Step, blanks: int, rows: int) -> None:
    if blanks > _MOST_BLANKS + _MOST_BLANKS_PER_ROW * rows:
        message = f"at a step of {step.every}, {rows:,} rows leave more than {blanks:,} steps absent"
        hint = "give `split` a longer step, or `every: row` to count rows as they come"
        raise DataError(error("bad-step", message, config.origin.at("every"), hint))


def _columns_of(config: DataConfig, rows: Rows, needs: Sequence[Need]) -> list[str]:
    sources = (need.column for need in formulas.made_from(config, needs))
    return list(dict.fromkeys(rows.expand(filter(rows.covers, sources))))


def _is_same(rows: Rows, column: str, other: str | None) -> bool:
    return other is not None and rows.column(column) is rows.column(other)


def _codes(rows: Rows, column: str) -> np.ndarray:
    """The same integer for cells that hold the same, however it is written."""
    cells = rows.column(column)
    if isinstance(cells, np.ndarray) and cells.ndim > 1:
        return row_hashes(cells).view(np.int64)
    if isinstance(cells, np.ndarray) and cells.dtype == object:
        return np.array([hash(np.asarray(cell).tobytes()) for cell in cells])
    try:
        return np.unique(numbers(rows, column), return_inverse=True)[1]
    except DataError:
        return labels(rows, column).codes


def _blanked(config: DataConfig, rows: Rows, absent: np.ndarray, times: Column, carried: Sequence[str]) -> Rows:
    """Empty the cells of the absent moments, which so far repeat the row before them, and give them their times."""
    own, columns = np.arange(len(rows)), dict(rows.columns)
    for name, cells in rows.columns.items():
        if _is_same(rows, name, config.time):
            cells = scalars(rows, name).cast(times.type)  # type: ignore[union-attr]
            joined = pa.chunked_array([*cells.chunks, *times.chunks])  # type: ignore[union-attr]
            columns[name] = joined.take(np.where(absent, len(rows) + np.cumsum(absent) - 1, own))
        elif not any(_is_same(rows, name, other) for other in (config.group, *carried)):
            columns[name] = _taken(cells, own, absent)
    return replace(rows, columns=columns)


def _lagged(series: np.ndarray, cells: Column, steps: int) -> Column:
    earlier = np.arange(len(series)) - steps
    return _taken(cells, earlier.clip(0), (earlier < 0) | (series[earlier.clip(0)] != series))


def _taken(cells: Column, indices: np.ndarray, blank: np.ndarray) -> Column:
    if isinstance(cells, np.ndarray):
        if cells.dtype == object or cells.size != len(cells):
            return cells[indices]  # no window or formula reads such cells
        cells = pa.chunked_array([pa.array(cells.reshape(-1), from_pandas=True)])
    return cells.take(pa.array(indices, mask=blank))
