"""New rows of a time series, laid out as the training rows were, and forecasts past the end of each series."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphdsl.core import expressions
from graphdsl.core.config import DataConfig, Formula
from graphdsl.core.diagnostics import DataError, error, listing
from graphdsl.core.slots import Slot
from graphdsl.datasets.counts import Count
from graphdsl.datasets.time_steps import Step, Times, find_step
from graphdsl.datasets.timeline import ABSENT, SERIES, Timeline, timeline_of
from graphdsl.datasets.windows import Windows
from graphdsl.features.base import Encoder
from graphdsl.features.preprocessor import Preprocessor
from graphdsl.serving.answering import kept_columns
from graphdsl.tables import formulas
from graphdsl.tables.cells import blanks, numbers
from graphdsl.tables.names import Need, folded
from graphdsl.tables.rows import Rows

_ORDER = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


@dataclass(frozen=True, eq=False)
class Future:
    """What turns the answers for each series' last known row into a row for each step ahead."""

    offsets: Mapping[str, range]  # by output
    steps: np.ndarray  # all that some output has
    keys: Mapping[str, np.ndarray]  # the group and the time, for each series and step

    def spread(self, output: str, answer: np.ndarray) -> np.ndarray:
        """An output is NaN at the steps that only others reach."""
        offsets = self.offsets[output]
        answer = answer[:, None] if len(offsets) == 1 else answer
        spread = np.full((len(answer), len(self.steps), *answer.shape[2:]), np.nan, answer.dtype)
        spread[:, np.isin(self.steps, offsets)] = answer
        return spread.reshape(-1, *answer.shape[2:])


class NewSeries:
    def __init__(self, config: DataConfig, slots: Sequence[Slot], preprocessor: Preprocessor) -> None:
        self._config, self._slots, self._layout = config, slots, preprocessor.layout
        self._step = Step(**self._layout.step) if self._layout.step else Step("row")
        self._inputs, self._targets = [*preprocessor.input_encoders.values()], preprocessor.targets
        self._target_columns = [column for it in preprocessor.target_encoders.values() for column in it.columns]
        self._ahead = [it for it in self._inputs if it.offsets and it.offsets[-1] > 0]
        conditions = formulas.conditions_of(config.where) if config.where and self._layout.step else []
        self._conditions = list(filter(self._shapes_windows, conditions))

    @property
    def needs(self) -> list[Need]:
        return [Need(column) for condition in self._conditions for column, _ in condition.reads]

    def _shapes_windows(self, condition: Formula) -> bool:
        """A condition that only chose the series, the period or the targets to train on does not bind new rows."""
        names, tree = {folded(column) for column, _ in condition.reads}, expressions.parse(condition.text).tree
        is_period = isinstance(tree, ast.Compare) and all(isinstance(it, _ORDER) for it in tree.ops)
        is_period &= not any(isinstance(it, ast.BinOp | ast.Call | ast.Subscript) for it in ast.walk(tree))
        if names <= {folded(self._config.group or "")} or (is_period and names == {folded(self._config.time or "")}):
            return False
        unread = self._sources(self._target_columns) - self._sources(_columns(self._inputs))
        return not self._sources(list(names)) & unread

    def _sources(self, columns: Sequence[str]) -> set[str]:
        return {folded(need.column) for need in formulas.made_from(self._config, [*map(Need, columns)])}

    def to_score(self, rows: Rows) -> Timeline:
        return timeline_of(self._config, self._slots, rows, self._step, self._layout.counts)

    def to_predict(self, rows: Rows, keep: Sequence[str] = (), future: bool = False) -> Timeline:
        """A row that `where` refuses has the place -1. Steps past the end are added where they need no cells."""
        targets = [column for column in self._target_columns if rows.has(column)]
        kept = np.ones(len(rows), bool)
        for condition in self._conditions:
            # A row that only brings what is known in advance cannot meet a condition on its target.
            is_of_target = self._sources([column for column, _ in condition.reads]) & self._sources(targets)
            excused = ~_has_any(rows, targets) if self._ahead and is_of_target else np.zeros(len(rows), bool)
            asked = kept & ~excused
            kept[asked] = formulas.holds(self._config, condition, rows.take(asked), self._layout.counts)
        if not kept.any():
            message = f"`where` keeps none of the {len(rows):,} rows, and windows hold only the rows that it keeps"
            raise DataError(error("no-rows", message, self._conditions[0].span))
        beyond = 0 if self._unknown_ahead else max((it.offsets[-1] for it in self._ahead if it.offsets), default=0)
        ignored = set(map(folded, keep)) - self._sources([*_columns(self._inputs), *targets])
        given = rows if kept.all() else rows.take(kept)
        timeline = timeline_of(self._config, self._slots, given, self._step, self._layout.counts, beyond, ignored)
        places = np.full(len(rows), -1)
        places[kept] = timeline.places
        refused = [Count("refused" if future else "outside", "where", int((~kept).sum()))] * (not kept.all())
        return replace(timeline, places=places, counts=(*refused, *timeline.counts))

    @property
    def _unknown_ahead(self) -> list[str]:
        """The columns that an input looks ahead at, and that do not follow from the time and the group."""
        given = self._sources([column for column in (self._config.time, self._config.group) if column])
        return [column for column in _columns(self._ahead) if not self._sources([column]) <= given]

    def future(self, rows: Rows, keep: Sequence[str]) -> tuple[np.ndarray, Future]:
        """Find each series' last known row among a timeline's rows, and the moments that the outputs then reach."""
        config, windows = self._config, Windows(np.asarray(rows.column(SERIES)))
        offsets = {node: it.encoder.offsets for node, it in self._targets.items() if it.encoder and it.encoder.offsets}
        if not offsets:
            raise no_future()
        forecast = _columns([it.encoder for node, it in self._targets.items() if node in offsets and it.encoder])
        past = [it for it in self._inputs if it.offsets and it not in self._ahead and it.scaling]
        known = _has_any(rows, list(filter(rows.has, forecast)) or _columns(past or self._inputs))
        if self._unknown_ahead and (sources := list(filter(rows.has, self._sources(forecast)))):
            known &= _has_any(formulas.as_read(rows), sources)  # `derive` may have filled the planned rows' blanks
        ends = np.flatnonzero(np.diff(windows.series, append=-1))
        origins = windows.latest(known & ~np.asarray(rows.column(ABSENT)))[ends]
        origins = np.where(origins < 0, ends, origins)
        reach = max((it.offsets[-1] for it in self._ahead if it.offsets), default=0)
        if self._unknown_ahead and (short := origins + reach > ends).any():
            message = f"the model reads {listing(self._unknown_ahead)} for {reach:,} steps after this last known value"
            hint = f"add those rows, with {listing(forecast)} left blank"
            raise DataError(rows.fault("unknown-future", message, int(origins[short][0]), hint=hint))
        times = Times.of(config, rows, self._step.every)
        step = self._step if self._layout.step else find_step(times, np.diff(windows.series) == 0)
        if not step.is_even:
            hint = "train with a step, as in `split: {time: COLUMN, every: 1d}`; plain `predict` answers by row"
            raise DataError(error("unknown-future", "this series has no step, so its future has no dates", hint=hint))
        steps = np.unique(np.concatenate(list(offsets.values())))
        each = np.repeat(origins, len(steps))
        dated = step.after(times.take(each), np.tile(steps, len(origins))).cells(config, rows.take(each))
        names = [column for column in (config.group, config.time) if column]
        stamped = replace(rows.take(each), columns={str(config.time): dated})
        keys = kept_columns(rows.take(each), [*names, *keep]) | kept_columns(stamped, names[-1:])
        return origins, Future(offsets, steps, keys)


def no_future() -> DataError:
    hint = "give an output a target such as `{window: {columns: COLUMN, length: 7}}`"
    return DataError(error("unknown-future", "this model forecasts no later steps of a series", hint=hint))


def _columns(encoders: Sequence[Encoder]) -> list[str]:
    return list(dict.fromkeys(column for encoder in encoders for column in encoder.columns))


def _has_any(rows: Rows, columns: Sequence[str]) -> np.ndarray:
    def present(column: str) -> np.ndarray:
        try:
            return ~np.isnan(numbers(rows, column))
        except DataError:
            return ~blanks(rows, column)

    return np.any([np.zeros(len(rows), bool), *map(present, columns)], axis=0)
